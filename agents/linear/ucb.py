"""Index policies for rewards that are linear in the context, with parameters θ for each arm.

`ridge.py` makes the fits. V bounds the Euclidean distance between an arm's offline and online θ, in the user's units.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.arms import LogUse, init_arms
from agents.core import Floats, Info, LogBelief, Policy, Transition, best_action, context_reader
from agents.linear import ridge
from agents.linear.ridge import INTERCEPT, SLOPES, Fits, Trust, mean, noise_variance, variance
from agents.matrices import multiply

CORRELATIONS = 1.0, 0.997, 0.97, 0.85, 0.5  # κ of each hypothesis of `auto-lin-ucb` under which the log informs
LEAST_ODDS = 0.05  # against the likeliest hypothesis, of one that an index is worth computing for
TIE_WIDTH = 1e-6  # the β of `lin-greedy`, by which a tie goes to the less known arm and not to a rounding error


class LinearState(NamedTuple):
    """The two sets of fits scale the contexts differently, so that a useless log does not harm through its scaling."""

    online: Fits  # one that ignores the log, or none
    pooled: Fits  # any that use it
    offline_counts: Floats
    bias_bound: Floats  # V; infinite for an arm with no log
    indices: Floats
    beta: float
    odds: Floats  # of each pooled fit and then the online one, against the likeliest


LinearIndex: TypeAlias = Callable[[LinearState, int, Generator], float]  # (state, arm, rng)


def _standard_error(fits: Fits, arm: int) -> float:
    return math.sqrt(noise_variance(fits, 0) * variance(fits, 0, arm))


def _upper_bound(fits: Fits, arm: int, beta: float) -> float:
    return float(mean(fits, 0, arm) + beta * _standard_error(fits, arm))


def ucb_index(state: LinearState, arm: int, rng: Generator) -> float:
    """Li, Chu, Langford and Schapire (2010), Algorithm 1: the estimate plus β standard errors."""
    return _upper_bound(state.pooled if len(state.pooled.roots) else state.online, arm, state.beta)


def thompson_index(state: LinearState, arm: int, rng: Generator) -> float:
    """Agrawal and Goyal (2013): a draw from the posterior, widened by β."""
    return float(mean(state.online, 0, arm) + state.beta * _standard_error(state.online, arm) * rng.standard_normal())


def min_index(state: LinearState, arm: int, rng: Generator) -> float:
    """Ours: the smaller of the online bound, and the pooled one plus the largest bias that the log can cause."""
    online = _upper_bound(state.online, arm, state.beta)
    if math.isinf(state.bias_bound[arm]):
        return online
    pooled = _upper_bound(state.pooled, arm, state.beta)
    if pooled >= online:
        return online
    return float(min(online, pooled + state.bias_bound[arm] * _exposure(state.pooled, arm)))


def _exposure(fits: Fits, arm: int) -> float:
    """‖Σwx‖ over the log, where w is a row's weight in the pooled estimate and x its context. It follows `variance`."""
    multiply(fits.roots[0, arm], fits.scaled, fits.gain)
    multiply(fits.grams[arm], fits.gain, fits.scaled)  # Σwz
    total_weight = fits.scaled[-1] / INTERCEPT
    squares = 0.0
    for feature in range(len(fits.scaling.factors)):
        factor = fits.scaling.factors[feature]
        total = total_weight * fits.scaling.centres[feature] + (fits.scaled[feature] / factor if factor > 0 else 0.0)
        squares += total * total
    return math.sqrt(squares)


def _hypothesis(state: LinearState, place: int) -> tuple[Fits, int]:
    return (state.pooled, place) if place < len(state.pooled.roots) else (state.online, 0)


def mixture_index(state: LinearState, arm: int, rng: Generator) -> float:
    """Ours: the mean plus β standard deviations of the mixture of the fits' posteriors."""
    total = 0.0
    average = 0.0
    squares = 0.0
    for place in range(len(state.odds)):
        odds = state.odds[place]
        if odds >= LEAST_ODDS:
            fits, fit = _hypothesis(state, place)
            total += odds
            deviation = mean(fits, fit, arm) - average
            average += deviation * (odds / total)
            between = (1 - odds / total) * deviation * deviation
            squares += odds * (noise_variance(fits, fit) * variance(fits, fit, arm) + between)
    return float(average + state.beta * math.sqrt(squares / total))


@cache
def _largest_index(index: LinearIndex) -> Callable[[LinearState, Floats, int, Generator], int]:
    def select(state: LinearState, context: Floats, t: int, rng: Generator) -> int:
        ridge.set_context(state.online, context)
        ridge.set_context(state.pooled, context)
        for arm in range(len(state.indices)):
            state.indices[arm] = index(state, arm, rng)
        return best_action(state.indices, rng)

    return select


def _update(state: LinearState, transition: Transition) -> None:
    for fits in (state.online, state.pooled):
        if len(fits.roots):
            ridge.learn(fits, transition.observation, transition.action, transition.reward, 1.0)


def _update_with_odds(state: LinearState, transition: Transition) -> None:
    """All fits are equally likely at first."""
    _update(state, transition)
    least = math.inf
    for place in range(len(state.odds)):
        fits, fit = _hypothesis(state, place)
        state.odds[place] = ridge.deviance(fits, fit)
        least = min(least, state.odds[place])
    for place in range(len(state.odds)):
        state.odds[place] = math.exp((least - state.odds[place]) / 2)


def _init(offline_use: LogUse, correlations: Sequence[float], beta: float, info: Info, rng: Generator) -> LinearState:
    arms = init_arms(info, offline_use)
    if offline_use == "bounds":
        arms.offline_counts[np.isinf(arms.bias_bound)] = 0
    pooled = [Trust(correlation) for correlation in correlations if arms.offline_counts.any()]
    online = [] if pooled and offline_use == "trusts" else [Trust(0.0)]
    ridge.check_memory(info, len(pooled) + len(online))
    online_fits = ridge.init_fits(info, init_arms(info, "ignores"), online)
    pooled_fits = ridge.init_fits(info, arms, pooled)
    online_fits.baseline.mean[:] = pooled_fits.baseline.mean  # until the first reward, only the log tells their level
    return LinearState(
        online=online_fits,
        pooled=pooled_fits,
        offline_counts=arms.offline_counts,
        bias_bound=np.where(arms.offline_counts > 0, arms.bias_bound, np.inf),
        indices=arms.indices,
        beta=float(beta),
        odds=np.ones(len(pooled) + len(online)),
    )


def _policy(index: LinearIndex, beta: float, offline_use: LogUse, *correlations: float) -> Policy[LinearState]:
    return Policy(
        init=partial(_init, offline_use, correlations, beta),
        select=_largest_index(index),
        update=_update_with_odds if index is mixture_index else _update,
        reader=context_reader,
        indices=lambda state: state.indices,
        reads_bound=offline_use == "bounds",
    )


@dataclass(kw_only=True, eq=False)
class LinUCB(PolicyAgent[LinearState]):
    """Contextual upper confidence bounds (UCB) from a linear model of the online rewards.

    Its name is "lin-ucb". It ignores the offline log, and fits a ridge regression of the reward on the context per arm.
    This is Algorithm 1 of Li, Chu, Langford and Schapire (2010), with an intercept, and with features and rewards
    that it centres and scales itself.

    Args:
        beta: The width of the confidence bound, in standard errors of the estimated reward. It must be positive.
    """

    plays = ("contextual",)
    beta: float = option(1.3)

    def to_policy(self) -> Policy[LinearState]:
        return _policy(ucb_index, self.beta, "ignores")


class LinGreedy(PolicyAgent[LinearState]):
    """The best arm by a linear model of the online rewards, with no exploration.

    Its name is "lin-greedy". It fits the regressions of `LinUCB`, and pulls the arm with the largest estimate. Where
    the contexts are diverse, they explore enough by themselves.
    """

    plays = ("contextual",)

    def to_policy(self) -> Policy[LinearState]:
        return _policy(ucb_index, TIE_WIDTH, "ignores")


class WarmLinUCB(LinUCB):
    """lin-ucb on the pooled data, as if the log had no bias.

    Its name is "warm-lin-ucb". It plays as `LinUCB`, but fits its regressions to the offline log too. This is the usual
    warm start in practice. It does not read the bias bound, so a biased log can keep it on a poor arm.
    """

    def to_policy(self) -> Policy[LinearState]:
        return _policy(ucb_index, self.beta, "trusts", 1.0)


@dataclass(kw_only=True, eq=False)
class LinThompson(LinUCB):
    """Contextual Thompson sampling from a linear model of the online rewards.

    Its name is "lin-thompson", after Agrawal and Goyal (2013). It fits the regressions of `LinUCB`, and pulls the arm
    with the largest draw from the posterior of its mean reward. `beta` multiplies that posterior's standard deviation.
    """

    beta: float = option(1.0)

    def to_policy(self) -> Policy[LinearState]:
        return _policy(thompson_index, self.beta, "ignores")


class LinMinUCB(LinUCB):
    """The smaller of the lin-ucb index and a warm-start one widened by the bias bound.

    Its name is "lin-min-ucb". An arm's index is the smaller of that of `LinUCB`, and that of `WarmLinUCB` plus the
    largest bias that the log could cause. The bias bound V limits the Euclidean distance between an arm's offline and
    online parameters. This is our extension of MIN-UCB (Cheung and Lyu 2024), and has no proven regret bound.
    """

    def to_policy(self) -> Policy[LinearState]:
        return _policy(min_index, self.beta, "bounds", 1.0)


@dataclass(kw_only=True, eq=False)
class AutoLinUCB(LinUCB):
    """lin-ucb that learns how far to trust the log, with no bias bound.

    Its name is "auto-lin-ucb". It is our own, and has no proof. It has six regressions per arm, which range from
    trusting the log to ignoring it, and averages them by how well each has predicted the online rewards.
    """

    beta: float = option(0.8)

    def to_policy(self) -> Policy[LinearState]:
        return _policy(mixture_index, self.beta, "weighs", *CORRELATIONS)

    def belief(self) -> LogBelief | None:
        """Return what the agent has inferred about the offline log so far, or None if the log is empty."""
        state = self._started()
        if not state.offline_counts.any():
            return None
        posterior = state.odds / state.odds.sum()
        noise = np.array([noise_variance(*_hypothesis(state, place)) for place in range(len(posterior))])
        squared_drifts = 2 * (1 - np.append(CORRELATIONS, 0)) * (SLOPES**2 + INTERCEPT**2) * noise
        return LogBelief(
            arm_drift=math.sqrt(posterior @ squared_drifts),
            common_drift=math.nan,
            shift=math.nan,
            trust=float(posterior[: len(posterior) // 2].sum()),
            worth=state.offline_counts * (posterior[:-1] @ state.pooled.offline_shares),
        )
