"""Every kind of env, and which of them a scenario or a stored file belongs to."""

import inspect
from collections.abc import Callable, Collection
from typing import NamedTuple

from offline_bandit_env.bandit import env, scenarios
from offline_bandit_env.bandit.instance import Instance
from offline_bandit_env.checks import load_scenario, takes, unknown_name
from offline_bandit_env.contextual import env as contextual_env
from offline_bandit_env.contextual import scenarios as contextual_scenarios
from offline_bandit_env.contextual.instance import ContextualInstance
from offline_bandit_env.core import OfflineEnv, private_generator
from offline_bandit_env.mdp import env as mdp_env
from offline_bandit_env.mdp import scenarios as mdp_scenarios
from offline_bandit_env.mdp.instance import MDPInstance


class Kind(NamedTuple):
    """One registered env."""

    env_id: str
    env_class: Callable[..., OfflineEnv]
    instance_class: type
    scenarios: Collection[str]
    description: str  # of its scenarios, for errors


K_ARMED = Kind(env.ENV_ID, env.OfflineBiasedBanditEnv, Instance, scenarios.SCENARIOS, "without contexts or states")
CONTEXTUAL = Kind(
    contextual_env.ENV_ID,
    contextual_env.OfflineBiasedContextualBanditEnv,
    ContextualInstance,
    contextual_scenarios.SCENARIOS,
    "with contexts",
)
MDP = Kind(mdp_env.ENV_ID, mdp_env.OfflineBiasedMDPEnv, MDPInstance, mdp_scenarios.SCENARIOS, "with states")
KINDS = (K_ARMED, CONTEXTUAL, MDP)
ALL_SCENARIOS = [name for kind in KINDS for name in kind.scenarios]


def make_env(scenario: object = None, **arguments: object) -> OfflineEnv:
    """The env of a scenario of any kind. Arguments of None are left out."""
    kind = _kind_of_scenario(load_scenario(scenario))
    given = {name: value for name, value in arguments.items() if value is not None}
    if str(given.get("goal")) == "max":
        del given["goal"]
    unknown = [name for name in given if name not in inspect.signature(kind.env_class).parameters]
    if unknown:
        raise ValueError(f"{unknown[0]} is not for a scenario {kind.description}")
    return kind.env_class(scenario, **given)


def _kind_of_scenario(scenario: object) -> Kind:
    if isinstance(scenario, str):
        if scenario not in ALL_SCENARIOS:
            raise unknown_name("scenario", scenario, ALL_SCENARIOS)
        return next(kind for kind in KINDS if scenario in kind.scenarios)
    # Only a draw shows what a user's function makes.
    instance = scenario(private_generator(0)) if callable(scenario) and takes(scenario, 1) else scenario
    return next((kind for kind in KINDS if isinstance(instance, kind.instance_class)), K_ARMED)
