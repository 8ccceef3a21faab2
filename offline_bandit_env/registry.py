"""Every kind of env, and which of them a scenario or a stored file belongs to."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from gymnasium.spaces import Box

from offline_bandit_env.bandit import env, scenarios
from offline_bandit_env.bandit.instance import Instance
from offline_bandit_env.bandit.observation import observation_space
from offline_bandit_env.checks import MAX_ARMS, load_scenario, takes, unknown_name, whole_number
from offline_bandit_env.contextual import env as contextual_env
from offline_bandit_env.contextual import scenarios as contextual_scenarios
from offline_bandit_env.contextual.instance import MAX_FEATURES, ContextualInstance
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
# Their bounds were worked out from their true shifts.
_WITH_HINDSIGHT = ("flights-lga-atl", "flights-lga-den", "flights-jfk-lax", "flights-by-time")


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


def bound_is_hindsight(played: OfflineEnv) -> bool:
    """Whether a bound that the env tells its agents comes from the true shifts, which no real experiment knows."""
    if isinstance(played, mdp_env.OfflineBiasedMDPEnv):
        return played.instance.has_oracle_bound
    given = played.given_arguments
    default = "oracle" if str(given.get("scenario")) in _WITH_HINDSIGHT else None
    return "oracle" in str(given.get("bias_bound", default))


def kind_of_settings(settings: Mapping[str, object]) -> Kind:
    """For a stored result or model that does not name its env, which only those of the two bandits fail to do."""
    return CONTEXTUAL if "n_features" in settings else K_ARMED


def observation_space_of(settings: Mapping[str, object]) -> Box:
    """That of the bandit with these stored settings."""
    if kind_of_settings(settings) is CONTEXTUAL:
        return contextual_env.context_space(whole_number("n_features", settings["n_features"], 1, MAX_FEATURES))
    return observation_space(whole_number("n_arms", settings["n_arms"], 1, MAX_ARMS))


def _kind_of_scenario(scenario: object) -> Kind:
    if isinstance(scenario, str):
        if scenario not in ALL_SCENARIOS:
            raise unknown_name("scenario", scenario, ALL_SCENARIOS)
        return next(kind for kind in KINDS if scenario in kind.scenarios)
    # Only a draw shows what a user's function makes.
    instance = scenario(private_generator(0)) if callable(scenario) and takes(scenario, 1) else scenario
    return next((kind for kind in KINDS if isinstance(instance, kind.instance_class)), K_ARMED)
