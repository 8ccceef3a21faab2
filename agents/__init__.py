"""Agents for bandits and Markov decision processes (MDPs) that can warm start from an offline log."""

from agents.bandit.adaptive import AdaMinUCB, AdaUCB
from agents.bandit.auto import AutoUCB
from agents.bandit.greedy import ArrowCB, EpsilonGreedy, OfflineGreedy, Uniform
from agents.bandit.kl_ucb import KLUCBTransfer
from agents.bandit.lucb import LUCB, LUCBH
from agents.bandit.monotone import ArtificialReplay, MonUCB
from agents.bandit.thompson import AnchorThompson, PowerThompson, RobustThompson, Thompson, WarmThompson
from agents.bandit.top_two import AutoTopTwo
from agents.bandit.ucb import HUCB1, UCB1, UCBS, MinUCB, PureUCB
from agents.chooser import LogChooser
from agents.core import Agent, LogBelief
from agents.custom import State, index_policy, joint_policy, learner
from agents.linear.arrow import LinArrowCB
from agents.linear.ucb import AutoLinUCB, LinGreedy, LinMinUCB, LinThompson, LinUCB, WarmLinUCB
from agents.registry import agent_names, make_agent
from agents.tabular.auto import AutoUCBVI
from agents.tabular.psrl import PSRL
from agents.tabular.ucbvi import UCBVI, MinUCBVI, OfflineVI, WarmUCBVI

__all__ = [
    "HUCB1", "LUCB", "LUCBH", "PSRL", "UCB1", "UCBS", "UCBVI", "AdaMinUCB", "AdaUCB", "Agent", "AnchorThompson",
    "ArrowCB", "ArtificialReplay", "AutoLinUCB", "AutoTopTwo", "AutoUCB", "AutoUCBVI", "EpsilonGreedy", "KLUCBTransfer",
    "LinArrowCB", "LinGreedy", "LinMinUCB", "LinThompson", "LinUCB", "LogBelief", "LogChooser", "MinUCB", "MinUCBVI",
    "MonUCB", "OfflineGreedy", "OfflineVI", "PowerThompson", "PureUCB", "RobustThompson", "State", "Thompson",
    "Uniform", "WarmLinUCB", "WarmThompson", "WarmUCBVI", "agent_names", "index_policy", "joint_policy", "learner",
    "make_agent",
]  # fmt: skip
