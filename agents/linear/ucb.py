"""Index policies for rewards that are linear in the context x, with parameters θ for each arm.

`ridge.py` defines x, c, A, b, G, g and σ. Here P = A + G, and ‖x‖ in M is √(xᵀMx). V bounds the Euclidean distance
between an arm's offline and online θ, and β is the option `beta`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.arms import LogUse, init_arms, update_baseline
from agents.core import Floats, Info, Integers, Policy, Transition, best_action, context_reader
from agents.linear.ridge import Discounts, Fits, init_fits, learn, mean, set_context, variance
from agents.matrices import dot, multiply

ONLINE, POOLED = range(2)  # the fits of `lin-min-ucb`
DRIFTS = 0.0, 0.03, 0.1, 0.3, 1.0, 3.0  # τ, in units of σ; one more fit of `auto-lin-ucb` ignores the log


class LinearState(NamedTuple):
    fits: Fits
    bias_bound: Floats  # V; infinite for an arm with no log
    indices: Floats
    beta: float
    deviances: Floats  # −2 ln of the likelihood that each fit gave the online rewards before it saw them
    best_fit: Integers  # of length 1: that of the least deviance


LinearIndex: TypeAlias = Callable[[LinearState, int, Generator], float]  # (state, arm, rng)


def _upper_bound(state: LinearState, fit: int, arm: int) -> float:
    fits = state.fits
    return float(mean(fits, fit, arm) + state.beta * fits.sigma * math.sqrt(variance(fits, fit, arm)))


def ucb_index(state: LinearState, arm: int, rng: Generator) -> float:
    """Li, Chu, Langford and Schapire (2010), Algorithm 1: c + x·A⁻¹b + βσ‖x‖ in A⁻¹, with P and b + g if pooled."""
    return _upper_bound(state, state.best_fit[0], arm)


def thompson_index(state: LinearState, arm: int, rng: Generator) -> float:
    """Agrawal and Goyal (2013): c + x·θ, for θ drawn from N(A⁻¹b, β²σ²A⁻¹)."""
    spread = state.beta * state.fits.sigma * math.sqrt(variance(state.fits, 0, arm))
    return float(mean(state.fits, 0, arm) + spread * rng.standard_normal())


def min_index(state: LinearState, arm: int, rng: Generator) -> float:
    """Ours: c + min(x·A⁻¹b + βσ‖x‖ in A⁻¹, x·P⁻¹(b + g) + βσ‖x‖ in P⁻¹ + V‖GP⁻¹x‖₂)."""
    fits = state.fits
    online = _upper_bound(state, ONLINE, arm)
    if math.isinf(state.bias_bound[arm]):
        return online
    pooled = _upper_bound(state, POOLED, arm)
    if pooled >= online:
        return online
    multiply(fits.roots[POOLED, arm], fits.scaled, fits.gain)
    multiply(fits.grams[arm], fits.gain, fits.scaled)
    exposure = fits.scaled[:-1]  # the intercept is the agent's own, so no bias lies along it
    return float(min(online, pooled + state.bias_bound[arm] * math.sqrt(dot(exposure, exposure))))


@cache
def _largest_index(index: LinearIndex) -> Callable[[LinearState, Floats, int, Generator], int]:
    def select(state: LinearState, context: Floats, t: int, rng: Generator) -> int:
        set_context(state.fits, context)
        for arm in range(len(state.indices)):
            state.indices[arm] = index(state, arm, rng)
        return best_action(state.indices, rng)

    return select


def _update(state: LinearState, transition: Transition) -> None:
    fits = state.fits
    set_context(fits, transition.observation)
    best = 0
    for fit in range(len(state.deviances)):
        residual, spread = learn(fits, fit, transition.action, transition.reward, 1.0)
        state.deviances[fit] += residual * residual / (spread * fits.sigma * fits.sigma) + math.log(spread)
        if state.deviances[fit] < state.deviances[best]:
            best = fit
    state.best_fit[0] = best
    update_baseline(fits.baseline, transition.reward)


def _indices(state: LinearState) -> Floats:
    return state.indices


def _every_drift(eigenvalues: Floats) -> list[float | Floats]:
    """D = (I + τ²G/σ²)⁻¹ makes the prior of θ normal about the log's estimate, with the covariance σ²G⁻¹ + τ²I."""
    return [*(1 / (1 + drift**2 * eigenvalues) for drift in DRIFTS), 0.0]


@dataclass(kw_only=True, eq=False)
class LinUCB(PolicyAgent[LinearState]):
    """Contextual upper confidence bounds (UCB) from a linear model of the online rewards.

    Its name is "lin-ucb". It ignores the offline log, and fits a ridge regression of the reward on the context per arm.
    This is Algorithm 1 of Li, Chu, Langford and Schapire (2010), with an intercept added and the rewards centred.

    Args:
        beta: The width of the confidence bound, in standard errors of the estimated reward. It must be positive.
    """

    plays = ("contextual",)
    beta: float = option(1.5)

    def to_policy(self) -> Policy[LinearState]:
        return self._linear_policy(ucb_index, "ignores", lambda _: [0.0])

    def _linear_policy(self, index: LinearIndex, offline_use: LogUse, discounts: Discounts) -> Policy[LinearState]:
        return Policy(
            init=partial(self._init, offline_use, discounts),
            select=_largest_index(index),
            update=_update,
            reader=context_reader,
            indices=_indices,
            reads_bound=offline_use == "bounds",
        )

    def _init(self, offline_use: LogUse, discounts: Discounts, info: Info, rng: Generator) -> LinearState:
        arms = init_arms(info, offline_use)
        fits = init_fits(info, arms, discounts)
        return LinearState(
            fits=fits,
            bias_bound=np.where(arms.offline_counts > 0, arms.bias_bound, np.inf),
            indices=arms.indices,
            beta=float(self.beta),
            deviances=np.zeros(len(fits.roots)),
            best_fit=np.zeros(1, dtype=np.int64),
        )


class WarmLinUCB(LinUCB):
    """lin-ucb on the pooled data, as if the log had no bias.

    Its name is "warm-lin-ucb". It plays as `LinUCB`, but fits its regressions to the offline log too. This is the usual
    warm start in practice. It does not read the bias bound, so a biased log can keep it on a poor arm.
    """

    def to_policy(self) -> Policy[LinearState]:
        return self._linear_policy(ucb_index, "trusts", lambda _: [1.0])


@dataclass(kw_only=True, eq=False)
class LinThompson(LinUCB):
    """Contextual Thompson sampling from a linear model of the online rewards.

    Its name is "lin-thompson", after Agrawal and Goyal (2013). It fits the regressions of `LinUCB`, and pulls the arm
    with the largest draw from the posterior of its mean reward. `beta` multiplies that posterior's standard deviation.
    """

    beta: float = option(1.0)

    def to_policy(self) -> Policy[LinearState]:
        return self._linear_policy(thompson_index, "ignores", lambda _: [0.0])


class LinMinUCB(LinUCB):
    """The smaller of the lin-ucb index and a warm-start one widened by the bias bound.

    Its name is "lin-min-ucb". An arm's index is the smaller of that of `LinUCB`, and that of `WarmLinUCB` plus the
    largest bias that the log could cause. The bias bound V limits the Euclidean distance between an arm's offline and
    online parameters. This is our extension of MIN-UCB (Cheung and Lyu 2024), and has no proven regret bound.
    """

    def to_policy(self) -> Policy[LinearState]:
        return self._linear_policy(min_index, "bounds", lambda _: [0.0, 1.0])


class AutoLinUCB(LinUCB):
    """lin-ucb that learns how far to trust the log, with no bias bound.

    Its name is "auto-lin-ucb". It is our own, and has no proof. Of seven regressions per arm, which range from trusting
    the log to ignoring it, it plays as `LinUCB` on the one that has predicted the online rewards best.
    """

    def to_policy(self) -> Policy[LinearState]:
        return self._linear_policy(ucb_index, "weighs", _every_drift)
