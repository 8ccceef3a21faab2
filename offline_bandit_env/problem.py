"""From the env's arguments to what each reset draws."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from offline_bandit_env.bias_bound import BiasBound, resolve_bound
from offline_bandit_env.checks import MAX_ARMS, Floats, import_object, unknown_name, whole_number
from offline_bandit_env.instance import Instance, count_arms, unchecked_instance
from offline_bandit_env.laws import Pool, check_reward_law
from offline_bandit_env.offline_data import OfflineData, draw_sample_means
from offline_bandit_env.scenarios import DEFAULT_HORIZON, SCENARIOS, RandomScenario

Family: TypeAlias = Callable[[Generator], Instance]
DEFAULT_ARMS = 4


class RecordedLog(NamedTuple):
    """A real log, which resets do not redraw."""

    reward_law: str  # "bernoulli" if samples can be rebuilt from counts and means
    samples: Callable[[int], Floats] | None = None


@dataclass(frozen=True)
class Problem:
    source: Instance | Family
    horizon: int = DEFAULT_HORIZON
    log: RecordedLog | None = None
    pool: Pool | None = None

    def draw(
        self, rng: Generator, seed: int, bias_bound: BiasBound | None, bias_scale: float
    ) -> tuple[Instance, Floats, OfflineData]:
        """An instance, its offline sample means and its dataset, whose samples come from `seed`."""
        instance = self.source if isinstance(self.source, Instance) else self.source(rng)
        if self.log:
            sample_means, seed = np.where(instance.offline_counts > 0, instance.offline_means, 0.0), 0
        else:
            sample_means = draw_sample_means(instance, rng)
        if bias_bound is not None or bias_scale != 1:
            given = instance.bias_bound if bias_bound is None else bias_bound
            shifts = np.where(instance.offline_counts > 0, instance.shifts, 0.0)
            bound = resolve_bound(given, instance.arms, sample_means, shifts)
            bound[np.isfinite(bound)] *= bias_scale
            instance = unchecked_instance(**vars(instance) | {"bias_bound": bound})
        law, samples = self.log or (instance.reward_law, None)
        return (
            instance,
            sample_means,
            OfflineData(instance.offline_counts, sample_means, law, instance.sigma, seed, samples),
        )


def simulated_problem(scenario: str | Family | None, n_arms: int | None, overrides: dict[str, Any]) -> Problem:
    """`overrides` holds the fields of `Instance` that the user gave."""
    if scenario is None:
        return Problem(_override(_own_instance(overrides), {}))
    scenario = load_scenario(scenario)
    if callable(scenario):
        try:
            inspect.signature(scenario).bind("rng")
        except TypeError:
            raise ValueError(f"a scenario is a function of one NumPy Generator, which {scenario!r} is not") from None
        return Problem(partial(_draw_overridden, scenario, overrides))
    if not isinstance(scenario, str) or scenario not in SCENARIOS:
        raise unknown_name("scenario", scenario, SCENARIOS)
    named = SCENARIOS[scenario]
    if isinstance(named, RandomScenario):
        if n_arms is None:
            n_arms = count_arms(overrides["online_means"]) if "online_means" in overrides else DEFAULT_ARMS
        n_arms = whole_number("n_arms", n_arms, 2, MAX_ARMS)
        reward_law = check_reward_law(overrides.get("reward_law", "gaussian"))
        family = partial(named.draw, n_arms=n_arms, reward_law=reward_law)
        return Problem(partial(_draw_overridden, family, overrides))
    recorded = named.recorded and not overrides.keys() & {"offline_means", "offline_counts"}
    return Problem(_override(named.build(), overrides), named.horizon, RecordedLog("bernoulli") if recorded else None)


def load_scenario(scenario: object) -> Any:
    """What "module:function" points to; any other scenario as it is."""
    return import_object("scenario", scenario) if isinstance(scenario, str) and ":" in scenario else scenario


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
    if overrides:
        instance = replace(instance, **overrides)
    if instance.reward_law == "empirical":
        raise ValueError("reward_law 'empirical' resamples an online_log; choose 'gaussian' or 'bernoulli'")
    return instance
