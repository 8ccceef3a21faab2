"""From the env's arguments to what each reset draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from offline_bandit_env.bandit.data import OfflineData, Recipe
from offline_bandit_env.bandit.given_log import pooled_means
from offline_bandit_env.bandit.instance import Instance, count_arms, unchecked_instance
from offline_bandit_env.bandit.recipes import recorded_log, simulated_log, subsampled_log
from offline_bandit_env.bandit.scenarios import DEFAULT_HORIZON, SCENARIOS, FixedScenario, RandomScenario
from offline_bandit_env.checks import (
    MAX_ARMS,
    BiasBound,
    Floats,
    load_scenario,
    resolve_bound,
    takes,
    unknown_name,
    whole_number,
)
from offline_bandit_env.contextual import scenarios as contextual_scenarios
from offline_bandit_env.distributions import Pool, check_reward_law
from offline_bandit_env.mdp import scenarios as mdp_scenarios

Family: TypeAlias = Callable[[Generator], Instance]
DEFAULT_ARMS = 4


@dataclass(frozen=True)
class Problem:
    """What an env keeps between resets: an instance or a family of them, and any real data."""

    source: Instance | Family
    horizon: int = DEFAULT_HORIZON
    log: Recipe | None = None  # a real log, which resets do not redraw
    pool: Pool | None = None
    mirrored: bool = False  # rewards are 1 − x, while a V in percent is a share of x

    def draw(
        self, rng: Generator, seed: int, bias_bound: BiasBound | None, bias_scale: float
    ) -> tuple[Instance, Floats, OfflineData]:
        """An instance, its offline sample means and its dataset, whose samples come from `seed`."""
        instance = self.source if isinstance(self.source, Instance) else self.source(rng)
        recorded = self.log
        if recorded is None and instance.offline_samples:
            recorded = recorded_log(instance.offline_samples, instance.period_counts)
        if recorded is None:
            log = simulated_log(instance, rng, seed)
        else:
            log = subsampled_log(recorded, instance.offline_counts, seed)
        sample_means = log.means[0].copy() if len(log.means) == 1 else pooled_means(log.counts, log.means)
        if bias_bound is not None or bias_scale != 1:
            given = instance.bias_bound if bias_bound is None else bias_bound
            shifts = np.where(instance.offline_counts > 0, instance.shifts, 0.0)
            bound = resolve_bound(given, instance.arms, 1 - sample_means if self.mirrored else sample_means, shifts)
            bound[np.isfinite(bound)] *= bias_scale
            instance = unchecked_instance(**vars(instance) | {"bias_bound": bound})
        return instance, sample_means, OfflineData(log)


def simulated_problem(
    scenario: str | Family | Instance | None, n_arms: int | None, overrides: dict[str, Any]
) -> Problem:
    """`overrides` holds the fields of `Instance` that the user gave."""
    if scenario is None:
        return Problem(_override(_own_instance(overrides), {}))
    scenario = load_scenario(scenario)
    if isinstance(scenario, Instance):
        return Problem(_override(scenario, overrides))
    if callable(scenario):
        if not takes(scenario, 1):
            raise ValueError(f"a scenario is a function of one NumPy Generator, which {scenario!r} is not")
        return Problem(partial(_draw_overridden, scenario, overrides))
    named = _named(scenario)
    if isinstance(named, RandomScenario):
        if n_arms is None:
            n_arms = count_arms(overrides["online_means"]) if "online_means" in overrides else DEFAULT_ARMS
        n_arms = whole_number("n_arms", n_arms, 2, MAX_ARMS)
        reward_law = check_reward_law(overrides.get("reward_law", "gaussian"))
        family = partial(_draw_overridden, partial(named.draw, n_arms=n_arms, reward_law=reward_law), overrides)
        return Problem(partial(named.gather, family) if named.gather else family)
    instance = _override(named.build(), overrides)
    if not named.recorded or overrides.keys() & {"offline_means", "offline_counts"}:
        return Problem(instance, named.horizon)
    assert instance.period_counts is not None  # a recorded scenario has periods
    assert instance.period_means is not None
    months = Recipe(instance.period_counts, instance.period_means, "bernoulli", in_time_order=True)
    return Problem(instance, named.horizon, months)


def _named(scenario: object) -> RandomScenario | FixedScenario:
    if str(scenario) in contextual_scenarios.SCENARIOS:
        raise ValueError(f"the scenario {scenario!r} has contexts, so it is for OfflineBiasedContextualBandit-v0")
    if str(scenario) in mdp_scenarios.SCENARIOS:
        raise ValueError(f"the scenario {scenario!r} has states, so it is for OfflineBiasedMDP-v0")
    if not isinstance(scenario, str) or scenario not in SCENARIOS:
        raise unknown_name("scenario", scenario, SCENARIOS)
    return SCENARIOS[scenario]


def problem_of(instance: object, n_arms: int) -> Problem:
    """For the option of `reset()`."""
    if not isinstance(instance, Instance):
        raise ValueError(f"the option 'instance' must be an Instance, not {instance!r:.80}")
    if len(instance.arms) != n_arms:
        raise ValueError(f"the option 'instance' has {len(instance.arms)} arms, and this env has {n_arms}")
    return Problem(_override(instance, {}))


def _own_instance(given: dict[str, Any]) -> Instance:
    if "offline_means" in given and "offline_counts" not in given:
        raise ValueError("offline_means needs offline_counts, the size of each arm's log")
    instance = Instance(**{"offline_means": given["online_means"], "offline_counts": 0, **given})
    if "offline_means" not in given and instance.offline_counts.any():
        raise ValueError("offline_counts needs offline_means, the true means behind the log")
    return instance


def _draw_overridden(family: Family, overrides: dict[str, Any], rng: Generator) -> Instance:
    instance: object = family(rng)
    if not isinstance(instance, Instance):
        raise ValueError(f"a scenario must return an Instance, not {type(instance).__name__}")
    return _override(instance, overrides)


def _override(instance: Instance, overrides: dict[str, Any]) -> Instance:
    if overrides.get("reward_law", instance.reward_law) != instance.reward_law:
        overrides = {"sigma": None, **overrides}
    if "offline_means" in overrides and instance.offline_samples:
        raise ValueError("offline_means cannot be given beside offline_samples, which set them")
    if overrides:
        instance = replace(instance, **overrides)
    if instance.reward_law == "empirical":
        raise ValueError("reward_law 'empirical' resamples an online_log; choose another, such as 'gaussian'")
    return instance
