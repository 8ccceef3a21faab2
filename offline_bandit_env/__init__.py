"""Gymnasium environments for bandits and Markov decision processes (MDPs) with a possibly biased offline log.

Importing this package registers "OfflineBiasedBandit-v0", "OfflineBiasedContextualBandit-v0" and "OfflineBiasedMDP-v0".
"""

import gymnasium

from offline_bandit_env import scenarios, theory, wrappers
from offline_bandit_env.bandit.data import OfflineData
from offline_bandit_env.bandit.env import OfflineBiasedBanditEnv
from offline_bandit_env.bandit.instance import Instance
from offline_bandit_env.bandit.scenarios import scenario_names
from offline_bandit_env.contextual.data import ContextualData
from offline_bandit_env.contextual.env import OfflineBiasedContextualBanditEnv
from offline_bandit_env.contextual.instance import ContextualInstance
from offline_bandit_env.data import Transitions
from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.reading import read_log
from offline_bandit_env.mdp.data import MDPData
from offline_bandit_env.mdp.env import OfflineBiasedMDPEnv
from offline_bandit_env.mdp.instance import MDPInstance
from offline_bandit_env.minari import to_minari

__all__ = [
    "ContextualData",
    "ContextualInstance",
    "Instance",
    "Log",
    "MDPData",
    "MDPInstance",
    "OfflineBiasedBanditEnv",
    "OfflineBiasedContextualBanditEnv",
    "OfflineBiasedMDPEnv",
    "OfflineData",
    "Transitions",
    "read_log",
    "scenario_names",
    "theory",
    "to_minari",
    "wrappers",
]

# An env checks the order of calls itself, to raise a ValueError, and its horizon is an argument.
for _kind in scenarios.KINDS:
    gymnasium.register(_kind.env_id, f"offline_bandit_env:{_kind.env_class.__name__}", order_enforce=False)
