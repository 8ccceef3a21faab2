"""Gymnasium environments with a possibly biased offline log. Importing this package registers all four."""

from offline_bandit_env import theory, wrappers
from offline_bandit_env.bandit.data import OfflineData
from offline_bandit_env.bandit.env import OfflineBiasedBanditEnv
from offline_bandit_env.bandit.problem import Instance
from offline_bandit_env.contextual.data import ContextualData
from offline_bandit_env.contextual.env import OfflineBiasedContextualBanditEnv
from offline_bandit_env.contextual.problem import ContextualInstance
from offline_bandit_env.control.data import ControlData
from offline_bandit_env.control.env import OfflineBiasedEnv
from offline_bandit_env.control.problem import ControlInstance
from offline_bandit_env.data import Transitions
from offline_bandit_env.logs import read_log
from offline_bandit_env.logs.log import Log
from offline_bandit_env.mdp.data import MDPData
from offline_bandit_env.mdp.env import OfflineBiasedMDPEnv
from offline_bandit_env.mdp.problem import MDPInstance
from offline_bandit_env.minari import to_minari
from offline_bandit_env.scenarios import scenario_names

__all__ = [
    "ContextualData", "ContextualInstance", "ControlData", "ControlInstance", "Instance", "Log", "MDPData",
    "MDPInstance", "OfflineBiasedBanditEnv", "OfflineBiasedContextualBanditEnv", "OfflineBiasedEnv",
    "OfflineBiasedMDPEnv", "OfflineData", "Transitions", "read_log", "scenario_names", "theory", "to_minari",
    "wrappers",
]  # fmt: skip
