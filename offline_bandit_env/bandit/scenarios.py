"""The named bandits: fixed instances, and families that draw a new one at each reset."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offline_bandit_env.bandit.data import MAX_DRAWN_AT_RESET
from offline_bandit_env.bandit.problem import Instance, pooled_means
from offline_bandit_env.checks import Integers, bound_for, whole_number
from offline_bandit_env.core import replaced
from offline_bandit_env.datasets import split_route
from offline_bandit_env.distributions import DISTRIBUTIONS
from offline_bandit_env.scenarios import Scenario, family

SEASONS = 8
SEASONAL_SHIFT = 0.3
MIN_FLIGHTS_PER_HALF = 250
LONGEST_LOOK = 1024  # the most rewards that the greedy policy draws at a time


class Bias(NamedTuple):
    summary: str
    shift: float
    slack: float = 1.0  # V over the shift
    # The best arm drops by the shift, and the others rise by this share of it. With None, shifts are uniform up to it.
    rise: float | None = None
    missing: float = 0.0  # the probability that an arm has no log


_VALID = {
    "aligned": Bias("No shift, V = 0", shift=0.0),
    "tight": Bias("Shifts up to 0.1, V = 0.1", shift=0.1),
    "loose": Bias("Shifts up to 0.2, V = 0.6", shift=0.2, slack=3),
    "misleading": Bias("Every shift goes against the best arm, V = 0.2", shift=0.2, rise=1),
    "patchy": Bias("As tight, and half of the arms have no log", shift=0.1, missing=0.5),
}
_INVALID = Bias("Shifts up to 0.4 against the best arm, yet V = 0.05", shift=0.4, slack=1 / 8, rise=0.5)


@cache
def _blank(n_arms: int, reward_law: str) -> Instance:
    return Instance(np.ones(n_arms), reward_law=reward_law)


def _offline_counts(rng: Generator, n_arms: int) -> Integers:
    return np.rint(10 ** rng.uniform(2, 4, n_arms)).astype(np.int64)


def _shifted(biases: list[Bias], rng: Generator, n_arms: int, reward_law: str, shift: float | None = None) -> Instance:
    online = rng.random(n_arms)
    counts = _offline_counts(rng, n_arms)
    bias = biases[rng.integers(len(biases))] if len(biases) > 1 else biases[0]
    shift = bias.shift if shift is None else shift
    if bias.rise is None:
        shifts = rng.uniform(-shift, shift, n_arms)
        counts[rng.random(n_arms) < bias.missing] = 0
    else:
        shifts = np.where(online == online.max(), -shift, bias.rise * shift)
    low, high = DISTRIBUTIONS[reward_law].support
    offline = np.minimum(np.maximum(online + shifts, low), high)  # quicker than clip
    bounds = np.full(n_arms, bound_for(shift, bias.slack))
    blank = _blank(n_arms, reward_law)
    return replaced(blank, online_means=online, offline_means=offline, offline_counts=counts, bias_bound=bounds)


def _seasons(
    rng: Generator, n_arms: int, reward_law: str, shift: float = SEASONAL_SHIFT, breaks: bool = False
) -> Instance:
    """Each period, and then the online one, shifts all arms together and each arm by itself."""
    base, later_base = rng.random((2, n_arms))
    counts = _offline_counts(rng, n_arms)
    scale = shift / SEASONAL_SHIFT
    drift = scale * np.exp(rng.uniform(np.log(0.01), np.log(SEASONAL_SHIFT)))
    means = base + rng.normal(0, shift, (SEASONS + 1, 1)) + rng.normal(0, drift, (SEASONS + 1, n_arms))
    if breaks:
        means[-1] += scale * (later_base - base)
    means = means.clip(*DISTRIBUTIONS[reward_law].support)
    period_counts = (counts + np.arange(SEASONS)[:, None]) // SEASONS
    return replaced(
        _blank(n_arms, reward_law),
        online_means=means[-1],
        offline_means=pooled_means(period_counts, means[:-1]),
        offline_counts=counts,
        period_counts=period_counts,
        period_means=means[:-1],
    )


def _before_gathering(rng: Generator, n_arms: int, reward_law: str, shift: float = 0.0) -> Instance:
    online = rng.random(n_arms)
    offline = online + rng.uniform(-shift, shift, n_arms) if shift else online
    return Instance(online, offline.clip(*DISTRIBUTIONS[reward_law].support), 250, shift, reward_law=reward_law)


def _greedy_log(instance: Instance, rng: Generator) -> Instance:
    left = whole_number("the size of an adaptive log", instance.offline_counts.sum(), 0, MAX_DRAWN_AT_RESET)
    means = instance.offline_means
    n_arms = len(means)
    distribution = DISTRIBUTIONS[instance.reward_law]
    assert distribution.draws is not None  # a simulated problem is never empirical
    shapes = np.broadcast_to(distribution.shapes(means, instance.sigma), n_arms)
    streaks = [[np.empty(0)] for _ in means]
    counts = np.zeros(n_arms, dtype=np.int64)
    totals = np.zeros(n_arms)
    scores = np.full(n_arms, np.inf)
    order = rng.permutation(n_arms)  # breaks ties
    while left:
        arm = order[scores[order].argmax()]
        scores[arm] = -np.inf
        rewards = distribution.draws(rng, means[arm], shapes[arm], min(left, 1 + counts[arm], LONGEST_LOOK))
        running = (totals[arm] + rewards.cumsum()) / (counts[arm] + np.arange(1, len(rewards) + 1))
        behind = running < scores.max()
        pulls = int(behind.argmax()) + 1 if behind.any() else len(rewards)
        streaks[arm].append(rewards[:pulls])
        counts[arm] += pulls
        totals[arm] += rewards[:pulls].sum()
        scores[arm] = running[pulls - 1]
        left -= pulls
    return replaced(instance, offline_counts=counts, offline_samples=tuple(map(np.concatenate, streaks)))


@cache
def _route(origin: str, destination: str) -> Instance:
    """January to June is the log, July to December the online pool. V is the largest true shift."""
    carriers, flights, on_time = split_route((origin, destination), slice(6), slice(6, 12), MIN_FLIGHTS_PER_HALF)
    rates = on_time / np.maximum(flights, 1)
    offline = on_time[:-1].sum(axis=0) / flights[:-1].sum(axis=0)
    bound = np.abs(offline - rates[-1]).max()
    route = Instance(rates[-1], offline, flights[:-1].sum(axis=0), bound, carriers, "bernoulli")
    return replace(route, period_counts=flights[:-1], period_means=rates[:-1])


def _flights(summary: str, origin: str, destination: str) -> Scenario[Instance]:
    make = partial(_route, origin, destination)
    return Scenario(f"Real on-time rates; {summary}", make, is_recorded=True, bound_is_hindsight=True)


_LARGE_LOG = partial(Instance, [0.8, 0.5, 0.5, 0.5], [0.4, 0.6, 0.6, 0.6], 10_000, [0.4, 0.1, 0.1, 0.1])
_SMALL_LOG = partial(Instance, [0.8, 0.5, 0.5, 0.5], [0.5, 0.6, 0.6, 0.6], 1_000, [0.3, 0.1, 0.1, 0.1])
_RARE_CLICKS = partial(
    Instance, [0.012, 0.010, 0.009, 0.008], [0.010, 0.011, 0.009, 0.007], 50_000, 0.002, reward_law="bernoulli"
)
BANDIT_SCENARIOS: dict[str, Scenario[Instance]] = {
    "figure-1": Scenario("The paper's Figure 1: a large log that hides the best arm", _LARGE_LOG),
    "figure-2": Scenario("The paper's Figure 2: a small log that hides the best arm", _SMALL_LOG),
    "flights-lga-atl": _flights("the log points to the best carrier", "LGA", "ATL"),
    "flights-lga-den": _flights("the log points to the wrong carrier", "LGA", "DEN"),
    "flights-jfk-lax": _flights("five close carriers, and the log misleads", "JFK", "LAX"),
    "rare-clicks": Scenario("Click rates near 1%, over 100,000 rounds", _RARE_CLICKS, horizon=100_000),
    **{name: family(bias.summary, _shifted, [bias]) for name, bias in (_VALID | {"invalid": _INVALID}).items()},
    "mixed": family("One of aligned, tight, loose, misleading and patchy", _shifted, list(_VALID.values())),
    "adaptive-log": replace(
        family("No shift, but a greedy policy made the log", _before_gathering), gather=_greedy_log
    ),
    "seasons": family("A log of eight periods that drift, together and apart; no V", _seasons),
    "break": family("As seasons, but the online means are drawn afresh", _seasons, breaks=True),
}
