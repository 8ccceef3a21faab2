"""Thompson sampling, with the log left out, pooled in, discounted, anchored, or made into a robust prior.

For one arm, n online rewards have the mean x, and m offline samples have the mean y. V bounds the shift, and σ is
the noise of a reward. With the log counted as w samples, the index is a draw from N((nx + wy)/(n + w), σ²/(n + w)),
or for 0/1 rewards from Beta(1 + successes, 1 + failures).
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.arms import Arms, LogUse, bandit_policy, init_arms, largest_index
from agents.bandit.history import Periods, from_scale, periods_in
from agents.core import Floats, Info, Policy

VAGUE_WEIGHT = 0.1  # in the robust prior
_TAU_GRID = np.arange(0.025, 4, 0.05)  # τ, over its prior's scale


class ThompsonState(NamedTuple):
    arms: Arms
    offline_sizes: Floats  # w = 1/(1/m + V²/σ²), the log's effective sample size


def _normal_draw(arms: Arms, arm: int, count: float, total: float, rng: Generator) -> float:
    """A draw from the posterior of a normal mean, given a flat prior and `count` samples that add up to `total`."""
    if count > 0:
        return float(total / count + arms.sigma * rng.standard_normal() / math.sqrt(count))
    if arms.pulls[arm] == 0:
        return math.inf
    return float(arms.means[arm] + arms.sigma * rng.standard_normal())  # the first reward is pending


def _posterior_draw(state: ThompsonState, arm: int, t: int, rng: Generator) -> float:
    arms = state.arms
    count = arms.counts[arm] + state.offline_sizes[arm]
    total = arms.totals[arm] + state.offline_sizes[arm] * arms.offline_means[arm]
    if arms.bernoulli:
        return float(rng.beta(1 + total, 1 + count - total))
    return _normal_draw(arms, arm, count, total, rng)


def _anchored_draw(state: ThompsonState, arm: int, t: int, rng: Generator) -> float:
    """The median of x, a draw from N(x, σ²/n), and one from N((nx + m(y + V))/(n + m), σ²/(n + m))."""
    arms = state.arms
    n = max(arms.counts[arm], 1.0)  # the first reward may be pending
    x = arms.means[arm]
    m = arms.offline_counts[arm]
    online = x + arms.sigma * rng.standard_normal() / math.sqrt(n)
    pooled = x + arms.sigma * rng.standard_normal() / math.sqrt(n + m)
    if m > 0:  # V may be infinite
        pooled += m / (n + m) * (arms.offline_means[arm] + arms.bias_bound[arm] - x)
    return float(max(min(online, pooled), min(max(online, pooled), x)))


def _init(offline_use: LogUse, info: Info, rng: Generator) -> ThompsonState:
    arms = init_arms(info, offline_use)
    with np.errstate(divide="ignore", over="ignore"):
        return ThompsonState(arms, 1 / (1 / arms.offline_counts + (arms.bias_bound / arms.sigma) ** 2))


def _policy(offline_use: LogUse) -> Policy[ThompsonState]:
    select = largest_index(_posterior_draw, pull_each_arm_first=False)
    return bandit_policy(partial(_init, offline_use), select, reads_bound=offline_use == "bounds")


class Thompson(PolicyAgent[ThompsonState]):
    """Thompson sampling on the online rewards.

    Its name is "thompson", after Thompson (1933). It ignores the offline log, and pulls the arm with the largest draw
    from its posterior. The prior is flat, or uniform if rewards are Bernoulli.
    """

    def to_policy(self) -> Policy[ThompsonState]:
        return _policy("ignores")


class WarmThompson(PolicyAgent[ThompsonState]):
    """Thompson sampling with a warm start from the whole log.

    Its name is "warm-thompson". It plays as `Thompson`, but counts every offline sample as an online reward. This is
    the usual warm start in practice. It does not read the bias bound, so a biased log can keep it on a poor arm.
    """

    def to_policy(self) -> Policy[ThompsonState]:
        return _policy("trusts")


class PowerThompson(PolicyAgent[ThompsonState]):
    """Thompson sampling with the log discounted by the bias bound.

    Its name is "power-thompson". The offline log is a power prior (Ibrahim and Chen 2000) with the effective sample
    size 1/(1/m + V²/σ²), in the symbols of `MinUCB`. That follows from our choice of a prior N(0, V²) on the bias.
    """

    def to_policy(self) -> Policy[ThompsonState]:
        return _policy("bounds")


class AnchorThompson(PolicyAgent[ThompsonState]):
    """Thompson sampling that anchors a warm-start draw to the online mean.

    Its name is "anchor-thompson", and it is our reading of Li, Fu, Chen and Kong (2026). An arm's index is the median
    of its online mean, a draw from its online posterior, and a pooled draw with the log raised by the bias bound.
    """

    def to_policy(self) -> Policy[ThompsonState]:
        return bandit_policy(partial(_init, "bounds"), largest_index(_anchored_draw), reads_bound=True)


class RobustState(NamedTuple):
    """The two components of each arm's prior, as a mean and an effective sample size."""

    arms: Arms
    predicted_means: Floats
    predicted_sizes: Floats  # 0 for an arm with no log
    vague_means: Floats
    vague_size: float
    vague_probabilities: Floats  # given the online rewards


def predictive(periods: Periods, heterogeneity: float) -> tuple[Floats, Floats]:
    """The mean and variance of the next period's true mean, for arms that all have samples.

    An arm's periods have true means that are normal about one mean with the standard deviation τ, and τ is half-normal
    with the scale `heterogeneity`·σ.
    """
    precisions = periods.counts / periods.noise**2
    squares = (heterogeneity * periods.noise * _TAU_GRID[:, None]) ** 2
    weights = precisions / (1 + precisions * squares[..., None])
    totals = weights.sum(axis=1)
    means = (weights * periods.values).sum(axis=1) / totals
    residuals = periods.values - means[:, None]
    deviance = (weights * residuals**2 + np.log1p(precisions * squares[..., None])).sum(axis=1)
    log_posterior = -(_TAU_GRID[:, None] ** 2 + deviance + np.log(totals)) / 2
    posterior = np.exp(log_posterior - log_posterior.max(axis=0))
    posterior /= posterior.sum(axis=0)
    mean = (posterior * means).sum(axis=0)
    return mean, (posterior * (squares + 1 / totals + (means - mean) ** 2)).sum(axis=0)


def _log_likelihood(arms: Arms, arm: int, mean: float, size: float) -> float:
    n = arms.counts[arm]
    total = arms.totals[arm]
    if arms.bernoulli:
        ones = size * mean
        zeros = size * (1 - mean)
        return _log_beta(ones + total, zeros + max(n - total, 0.0)) - _log_beta(ones, zeros)
    gap = (arms.means[arm] - mean) / arms.sigma
    return -float(math.log(1 + n / size) + gap * gap * n * size / (n + size)) / 2


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _weigh_components(state: RobustState, arm: int) -> None:
    if state.predicted_sizes[arm] > 0:
        predicted = _log_likelihood(state.arms, arm, state.predicted_means[arm], state.predicted_sizes[arm])
        vague = _log_likelihood(state.arms, arm, state.vague_means[arm], state.vague_size)
        odds = math.exp(min(predicted - vague, 700.0)) * (1 - VAGUE_WEIGHT)
        state.vague_probabilities[arm] = VAGUE_WEIGHT / (VAGUE_WEIGHT + odds)


def _mixture_draw(state: RobustState, arm: int, t: int, rng: Generator) -> float:
    arms = state.arms
    if rng.random() < state.vague_probabilities[arm]:
        mean = state.vague_means[arm]
        size = state.vague_size
    else:
        mean = state.predicted_means[arm]
        size = state.predicted_sizes[arm]
    n = arms.counts[arm]
    total = arms.totals[arm]
    if arms.bernoulli:
        return float(rng.beta(size * mean + total, size * (1 - mean) + max(n - total, 0.0)))
    return _normal_draw(arms, arm, n + size, total + size * mean, rng)


@dataclass(kw_only=True, eq=False)
class RobustThompson(PolicyAgent[RobustState]):
    """Thompson sampling from a robust prior fitted to the log, with no bias bound.

    Its name is "robust-thompson". Each arm has the robust meta-analytic-predictive prior of Schmidli and others (2014).
    That gives the weight 0.9 to what a random-effects model of the arm's periods predicts, as one normal or Beta
    distribution. The rest goes to a vague one: a normal that holds one sample, or is flat with no log at all, or the
    uniform distribution for 0/1 rewards. Online rewards that conflict with the log move the weight to the vague part.

    Args:
        heterogeneity: The scale of the half-normal prior on the standard deviation of an arm's mean between periods, in
            units of the reward's noise level σ. It is above 0 and at most 100.
    """

    heterogeneity: float = option(0.06, high=100)

    def to_policy(self) -> Policy[RobustState]:
        select = largest_index(_mixture_draw, pull_each_arm_first=False)
        return bandit_policy(self._init, select, renew=_weigh_components)

    def _init(self, info: Info, rng: Generator) -> RobustState:
        arms = init_arms(info, "weighs")
        counts, values, noise = periods_in(info)
        is_logged = counts.any(axis=0)
        means = np.zeros(len(arms.pulls))
        sizes = np.zeros(len(arms.pulls))
        if is_logged.any():
            logged = Periods(counts[:, is_logged], values[:, is_logged], noise)
            means[is_logged], sizes[is_logged] = self._prediction(logged, arms.bernoulli)
            means[~is_logged] = means[is_logged].mean()
        return RobustState(
            arms=arms,
            predicted_means=means,
            predicted_sizes=sizes,
            vague_means=np.full(len(means), 0.5) if arms.bernoulli else means,
            vague_size=2.0 if arms.bernoulli else float(is_logged.any()),
            vague_probabilities=np.where(is_logged, VAGUE_WEIGHT, 1.0),
        )

    def _prediction(self, periods: Periods, bernoulli: bool) -> tuple[Floats, Floats]:
        means, variances = predictive(periods, self.heterogeneity)
        sizes = periods.noise**2 / variances
        if not bernoulli:
            return means, sizes
        # The quarters give a rate the mean that its angle's spread implies.
        rates = np.array([from_scale(angle, True) for angle in means])
        return (sizes * rates + 0.25) / (sizes + 0.5), sizes + 0.5
