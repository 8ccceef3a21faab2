"""What the periods of a log say about the next one.

The model is: mean of a period and an arm = arm effect + period effect + drift + sampling noise, where the drift is
normal with the standard deviation τ. Rates are modelled as angles, 2·arcsin √rate, whose noise is 1 at any rate.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from agents.core import Floats, Info

MAX_FITTED_PERIODS = 100  # a longer log has its neighbouring periods merged
# Before any periods are seen, τ is half-Cauchy, with a median of this share of the spread of the arms' means.
TYPICAL_DRIFT = 0.65
LONE_SPREAD = 0.3  # in units of σ, for a log of one arm
_GRID = np.linspace(0, 1, 17)


class Periods(NamedTuple):
    """A log on the model's scale, with one row per period that has samples and one column per arm."""

    counts: Floats
    values: Floats
    noise: float  # σ, the standard deviation of one sample


class History(NamedTuple):
    effects: Floats  # each arm's mean in an average period
    variances: Floats  # of those estimates; inf for an arm with no samples
    spread: float  # how far the arms' means lie apart
    drift: float  # τ
    shifts: Floats  # the period effects
    common_drift: float  # their standard deviation, less their sampling noise; NaN with one period


class _TwoWayFit(NamedTuple):
    """The first axis of each is τ."""

    log_likelihood: Floats  # restricted
    effects: Floats  # of the arms
    variances: Floats  # of those
    shifts: Floats  # the period effects
    shift_covariance: Floats


def to_scale(mean: float, bernoulli: bool) -> float:
    return 2 * math.asin(math.sqrt(mean)) if bernoulli else mean


def from_scale(value: float, bernoulli: bool) -> float:
    return (1 - math.cos(min(max(value, 0.0), math.pi))) / 2 if bernoulli else value


def reward_unit(history: History, bernoulli: bool) -> float:
    rate = from_scale(float(history.effects[np.isfinite(history.variances)].mean()), bernoulli)
    return math.sqrt(rate * (1 - rate)) if bernoulli else 1.0


def periods_in(info: Info) -> Periods:
    data = info.get("offline_data")
    counts = getattr(data, "period_counts", [info["offline_counts"]])
    means = getattr(data, "period_means", [info["offline_sample_means"]])
    return periods_of(counts, means, float(info["sigma"]), info["reward_law"] == "bernoulli")


def periods_of(period_counts: ArrayLike, period_means: ArrayLike, sigma: float, bernoulli: bool) -> Periods:
    counts, means = np.array([period_counts, period_means], dtype=float)
    has_samples = counts.any(axis=1)
    counts = counts[has_samples]
    means = means[has_samples]
    if len(counts) > MAX_FITTED_PERIODS:
        starts = np.arange(MAX_FITTED_PERIODS) * len(counts) // MAX_FITTED_PERIODS
        totals = np.add.reduceat(counts * means, starts)
        counts = np.add.reduceat(counts, starts)
        means = totals / np.maximum(counts, 1)
    return Periods(counts, _angles(counts, means), 1.0) if bernoulli else Periods(counts, means, sigma)


def fit_history(periods: Periods, ageing: float = 0.0) -> History:
    """The log must have a sample. With `ageing`, a period's drift variance grows by that share for each later period.

    A real log is the same in every run, so recent fits are kept.
    """
    return _fit(periods.counts.tobytes(), periods.values.tobytes(), len(periods.counts), periods.noise, ageing)


@lru_cache(maxsize=4)
def _fit(count_bytes: bytes, value_bytes: bytes, n_periods: int, noise: float, ageing: float) -> History:
    counts, values = (np.frombuffer(table).reshape(n_periods, -1) for table in (count_bytes, value_bytes))
    effects = np.zeros(counts.shape[1])
    variances = np.full(counts.shape[1], np.inf)
    logged = counts.any(axis=0)
    precisions = counts[:, logged] / noise**2
    values = values[:, logged]
    totals = precisions.sum(axis=0)
    drift = TYPICAL_DRIFT * _spread((precisions * values).sum(axis=0) / totals, 1 / totals, noise)
    if n_periods == 1:
        effects[logged] = values[0]
        variances[logged] = drift**2 + 1 / totals
        shifts = np.zeros(1)
        common_drift = math.nan
    else:
        drift = _posterior_drift(precisions, values, drift, noise)
        growth = 1 + ageing * np.arange(n_periods)[::-1, None]
        # Scaled so that the periods together weigh as much as they would without ageing.
        fit = _two_way(precisions, values, drift * np.sqrt(growth * (1 / growth).mean())[None], noise)
        effects[logged] = fit.effects[0]
        variances[logged] = fit.variances[0]
        shifts = fit.shifts[0]
        errors = fit.shift_covariance[0]
        common_drift = math.sqrt(max(0, shifts @ shifts - errors.trace() + errors.sum() / n_periods) / (n_periods - 1))
    return History(effects, variances, _spread(effects[logged], variances[logged], noise), drift, shifts, common_drift)


def _posterior_drift(precisions: Floats, values: Floats, median: float, noise: float) -> float:
    low = -5.0  # of ln(τ/median)
    high = 5.0
    for _ in range(2):
        log_ratios = low + (high - low) * _GRID
        drifts = median * np.exp(log_ratios)[:, None, None]
        posterior = _two_way(precisions, values, drifts, noise).log_likelihood - np.log(np.cosh(log_ratios))
        posterior = np.exp(posterior - posterior.max())
        step = log_ratios[1] - log_ratios[0]
        low, high = log_ratios[posterior > 1e-3][[0, -1]] + np.array([-step, step])
    return median * math.exp(posterior @ log_ratios / posterior.sum())


def _two_way(precisions: Floats, values: Floats, drifts: Floats, noise: float) -> _TwoWayFit:
    """Weighted least squares for each τ along the first axis of `drifts`, whose second axis is the period."""
    weights = precisions / (1 + precisions * drifts**2)
    totals = weights.sum(axis=1)
    shares = weights / totals[:, None]
    arm_means = (shares * values).sum(axis=1)
    residuals = values - arm_means[:, None]
    # A weak prior on the period effects settles arms that never ran side by side.
    diagonal = weights.sum(axis=2) + np.maximum(1 / noise**2, 1e-9 * totals.max())
    information = np.eye(len(values)) * diagonal[:, None] - shares @ weights.transpose(0, 2, 1)
    covariance = np.linalg.inv(information)
    scores = (weights * residuals).sum(axis=2)
    shifts = (covariance @ scores[..., None])[..., 0]
    deviance = (weights * residuals**2).sum(axis=(1, 2)) - (scores * shifts).sum(axis=1)
    volume = np.log(totals).sum(axis=1) + np.linalg.slogdet(information)[1]
    likelihood = (np.log(np.where(weights > 0, weights, 1)).sum(axis=(1, 2)) - volume - deviance) / 2
    # An arm that ran at other times than the rest inherits the error of the period effects.
    unusual = shares - shares.mean(axis=2, keepdims=True)
    variances = 1 / totals + (unusual * (covariance @ unusual)).sum(axis=1)
    effects = arm_means - (shares * shifts[..., None]).sum(axis=1)
    return _TwoWayFit(likelihood, effects, variances, shifts, covariance)


def _spread(means: Floats, variances: Floats, noise: float) -> float:
    if len(means) < 2:
        return LONE_SPREAD * noise
    deviations = means - means.sum() / len(means)
    return math.sqrt(deviations @ deviations / (len(means) - 1) + variances.sum() / len(means))


def _angles(counts: Floats, rates: Floats) -> Floats:
    """Along the tangent at a smoothed rate, as the plain angle of a few successes is too low on average."""

    def smoothed(successes: Floats, size: Floats, towards: Floats | float, rare_outcomes: int) -> Floats:
        weight = rare_outcomes / np.minimum(towards, 1 - towards)
        return np.asarray((successes + weight * towards) / (size + weight))

    successes = counts * rates
    overall = smoothed(np.asarray(successes.sum()), np.asarray(counts.sum()), 0.5, 1)
    near = smoothed(successes, counts, smoothed(successes.sum(axis=0), counts.sum(axis=0), overall, 1), 10)
    return np.asarray(2 * np.arcsin(np.sqrt(near)) + (rates - near) / np.sqrt(near * (1 - near)))
