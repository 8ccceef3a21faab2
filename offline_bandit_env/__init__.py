"""A multi-armed bandit that starts from a possibly biased log. Importing this registers the env."""

import gymnasium

from offline_bandit_env import theory, wrappers
from offline_bandit_env.env import OfflineBiasedBanditEnv
from offline_bandit_env.instance import Instance
from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.reading import read_log
from offline_bandit_env.offline_data import OfflineData
from offline_bandit_env.scenarios import scenario_names

__all__ = [
    "Instance",
    "Log",
    "OfflineBiasedBanditEnv",
    "OfflineData",
    "read_log",
    "scenario_names",
    "theory",
    "wrappers",
]

# The env checks the order of calls itself, to raise a ValueError, and its horizon is an argument.
gymnasium.register(
    "OfflineBiasedBandit-v0",
    entry_point="offline_bandit_env:OfflineBiasedBanditEnv",
    order_enforce=False,
)
