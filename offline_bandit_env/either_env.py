"""The env that a scenario belongs to, for commands and files that may name either kind."""

import inspect
from typing import Any

from offline_bandit_env.base_env import BanditEnv, private_generator
from offline_bandit_env.checks import load_scenario, takes, unknown_name
from offline_bandit_env.contextual import scenarios
from offline_bandit_env.contextual.env import OfflineBiasedContextualBanditEnv
from offline_bandit_env.contextual.instance import ContextualInstance
from offline_bandit_env.env import OfflineBiasedBanditEnv
from offline_bandit_env.scenarios import SCENARIOS

ALL_SCENARIOS = [*SCENARIOS, *scenarios.SCENARIOS]


def either_env(scenario: Any = None, **arguments: Any) -> BanditEnv:
    """Arguments of None are left out."""
    source = load_scenario(scenario)
    if isinstance(source, str) and source not in ALL_SCENARIOS:
        raise unknown_name("scenario", source, ALL_SCENARIOS)
    drawn = source(private_generator(0)) if takes(source, 1) else source
    has_contexts = isinstance(drawn, ContextualInstance) or (isinstance(drawn, str) and drawn in scenarios.SCENARIOS)
    kind: Any = OfflineBiasedContextualBanditEnv if has_contexts else OfflineBiasedBanditEnv
    given = {
        name: value for name, value in arguments.items() if value is not None and (name, str(value)) != ("goal", "max")
    }
    for name in given.keys() - inspect.signature(kind).parameters.keys():
        raise ValueError(f"{name} is not for a scenario {'with' if has_contexts else 'without'} contexts")
    env: BanditEnv = kind(scenario, **given)
    return env
