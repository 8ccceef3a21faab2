"""A multi-armed bandit that starts from a possibly biased log. Importing this registers both envs."""

import gymnasium

from offline_bandit_env import theory, wrappers
from offline_bandit_env.contextual.data import ContextualData
from offline_bandit_env.contextual.env import OfflineBiasedContextualBanditEnv
from offline_bandit_env.contextual.instance import ContextualInstance
from offline_bandit_env.env import OfflineBiasedBanditEnv
from offline_bandit_env.instance import Instance
from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.reading import read_log
from offline_bandit_env.offline_data import OfflineData
from offline_bandit_env.scenarios import scenario_names

__all__ = [
    "ContextualData",
    "ContextualInstance",
    "Instance",
    "Log",
    "OfflineBiasedBanditEnv",
    "OfflineBiasedContextualBanditEnv",
    "OfflineData",
    "read_log",
    "scenario_names",
    "theory",
    "wrappers",
]

# An env checks the order of calls itself, to raise a ValueError, and its horizon is an argument.
for _name in ("OfflineBiasedBandit", "OfflineBiasedContextualBandit"):
    gymnasium.register(f"{_name}-v0", entry_point=f"offline_bandit_env:{_name}Env", order_enforce=False)
