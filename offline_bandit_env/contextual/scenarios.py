"""The named problems with contexts."""

from functools import cache, partial

import numpy as np
from numpy.random import Generator

from offline_bandit_env.checks import Floats, bound_for, whole_number
from offline_bandit_env.contextual.drawn_log import with_drawn_log
from offline_bandit_env.contextual.problem import MAX_CONTEXTUAL_ARMS, MAX_FEATURES, ContextualInstance, Rows
from offline_bandit_env.core import replaced
from offline_bandit_env.datasets import digits, flights_by_time
from offline_bandit_env.scenarios import Scenario, family


def _linear(
    rng: Generator, shift: float, slack: float = 1, n_arms: int = 4, n_features: int = 5, inwards: bool = False
) -> ContextualInstance:
    n_arms = whole_number("n_arms", n_arms, 2, MAX_CONTEXTUAL_ARMS)
    n_features = whole_number("n_features", n_features, 1, MAX_FEATURES)
    online, directions = rng.normal(0, 0.5, (2, n_arms, n_features))
    counts = np.rint(10 ** rng.uniform(2, 4, n_arms))
    if inwards:
        directions = online.mean(axis=0) - online
    offline = online + shift * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return ContextualInstance(online, offline, counts, bound_for(shift, slack))


@cache
def _digits() -> ContextualInstance:
    images, labels = digits()
    return ContextualInstance(features=images, labels=labels)


def _digit_images() -> Floats:
    return digits()[0]


def _flights_log() -> Rows:
    _, flights, on_time = flights_by_time()
    times, arms, late = np.indices((*flights[0].shape, 2)).reshape(3, -1)
    repeats = np.stack([on_time[0], flights[0] - on_time[0]], axis=-1).ravel()
    contexts = np.eye(len(flights[0]))[times.repeat(repeats)]
    return Rows(contexts, arms.repeat(repeats), np.where(late.repeat(repeats), 0.0, 1.0))


@cache
def _flights() -> ContextualInstance:
    """January to June is the log. Each later flight is a round, at that half's rates. V is the largest true shift."""
    carriers, flights, on_time = flights_by_time()
    rates: Floats = on_time / flights
    times = np.arange(len(rates[1])).repeat(flights[1].sum(axis=1))
    bound = np.linalg.norm(rates[1] - rates[0], axis=0).max()
    contexts = np.eye(len(rates[1]))[times]
    instance = ContextualInstance(features=contexts, labels=rates[1][times], arms=carriers, bias_bound=bound)
    return replaced(instance, offline_counts=flights[0].sum(axis=0), offline_log=_flights_log)


CONTEXTUAL_SCENARIOS = {
    "linear-aligned": family("Linear rewards; no shift, V = 0", _linear, shift=0.0),
    "linear-tight": family("Each arm's parameters shift by 0.2, V = 0.2", _linear, shift=0.2),
    "linear-loose": family("Each arm's parameters shift by 0.4, V = 1.2", _linear, shift=0.4, slack=3),
    "linear-misleading": family("Each arm shifts by 1 towards the arms' mean, V = 1", _linear, shift=1.0, inwards=True),
    "digits": Scenario(
        "Name the handwritten digit; log_noise spoils logged labels",
        _digits,
        horizon=1_300,
        gather=partial(with_drawn_log, offline_counts=400, shipped_features=_digit_images),
    ),
    "flights-by-time": Scenario(
        "Real on-time rates of five carriers, by time of day", _flights, horizon=5_000, bound_is_hindsight=True
    ),
}
