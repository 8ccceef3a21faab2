"""Bandit agents that start from an offline log."""

from agents.policies.adaptive import AdaMinUCB, AdaUCB
from agents.policies.agent import Agent
from agents.policies.arrow import ArrowCB
from agents.policies.auto import AutoUCB, LogBelief
from agents.policies.custom import index_policy, joint_policy
from agents.policies.linear import AutoLinUCB, LinArrowCB, LinMinUCB, LinThompson, LinUCB, WarmLinUCB
from agents.policies.registry import agent_names, make_agent
from agents.policies.replay import ArtificialReplay, MonUCB
from agents.policies.robust import RobustThompson
from agents.policies.simple import EpsilonGreedy, OfflineGreedy, Uniform
from agents.policies.state import State
from agents.policies.thompson import PowerThompson, Thompson, WarmThompson
from agents.policies.transfer import KLUCBTransfer
from agents.policies.ucb import HUCB1, UCB1, UCBS, MinUCB, PureUCB

__all__ = [
    "HUCB1",
    "UCB1",
    "UCBS",
    "AdaMinUCB",
    "AdaUCB",
    "Agent",
    "ArrowCB",
    "ArtificialReplay",
    "AutoLinUCB",
    "AutoUCB",
    "EpsilonGreedy",
    "KLUCBTransfer",
    "LinArrowCB",
    "LinMinUCB",
    "LinThompson",
    "LinUCB",
    "LogBelief",
    "MinUCB",
    "MonUCB",
    "OfflineGreedy",
    "PowerThompson",
    "PureUCB",
    "RobustThompson",
    "State",
    "Thompson",
    "Uniform",
    "WarmLinUCB",
    "WarmThompson",
    "agent_names",
    "index_policy",
    "joint_policy",
    "make_agent",
]
