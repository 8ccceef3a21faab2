"""A bias bound from how each arm's mean moved between the periods of the log.

An arm's true mean is modelled as a random walk plus independent jumps, seen through sampling noise. A grid
gives the posterior of the drift's size, which is near that of the other arms unless the data say otherwise.
"""

import math
import warnings

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf, softmax

from agents.bandit.history import fit_history, periods_of, reward_unit
from agents.live.statistics import Statistics, noise_variances
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import Floats, check_sigma, real_number
from offline_bandit_env.logs.log import UNKNOWN_NOISE

MIN_PERIODS = 3
MAX_CELLS = 1_000_000
_SIZES = np.geomspace(1e-3, 30, 60)  # standard deviations of the drift, over the widest spread in the log
_WALK_SHARES = np.linspace(0, 1, 5)[:, None]  # how much of that variance is the walk's


def advise_bound(
    log: object, period: str | None = None, *, coverage: float = 0.95, sigma: float | None = None
) -> dict[str, float]:
    """Estimate a bias bound for each arm from the drift between the periods of a log.

    The bias bound V limits the distance between an arm's true mean in the log and in the next period. The estimate
    assumes that the next period drifts as the log's own periods did.

    Args:
        log: A `Log`, or anything that `read_log` takes.
        period: The column of periods, or None if `log` is a `Log` that was read with one.
        coverage: The posterior probability that an arm's shift is within its V, from 0.5 to 0.999. It holds for each
            arm separately.
        sigma: The standard deviation of a reward. With None, it is estimated from the log.

    Returns:
        V by arm name, which can be given as a `bias_bound`.

    Raises:
        ValueError: If the log has fewer than three periods, or no arm appears in more than one.
    """
    log = read_log(log, period=period)
    coverage = real_number("coverage", coverage, 0.5, 0.999)
    if len(log.periods) < MIN_PERIODS:
        raise ValueError(
            f"advice needs a period column with at least {MIN_PERIODS} periods; this log has {len(log.periods)}"
        )
    if log.period_counts.size > MAX_CELLS:
        raise ValueError(f"periods times arms is above the limit of {MAX_CELLS:,}; use longer periods")
    counts = log.period_counts.T
    means = log.period_totals.T / np.maximum(counts, 1)
    seen = np.count_nonzero(counts, axis=1) > 1
    if not seen.any():
        raise ValueError("no arm appears in more than one period, so the log shows no drift")
    if not seen.all():
        unseen = ", ".join(np.array(log.arms)[~seen][:10])
        warnings.warn(f"seen in fewer than two periods, so bounded by the other arms' drift: {unseen}", stacklevel=2)
    deviations = np.where(counts > 0, means - log.means[:, None], 0)
    noise = _period_variances(log, deviations, sigma) / np.maximum(counts, 1)
    weights = counts / np.maximum(log.counts, 1)[:, None]
    spreads = np.sqrt((weights * (deviations**2 + noise)).sum(axis=1))[seen]

    sizes = spreads.max() * _SIZES
    # Over P periods, a walk with steps of variance s shows a variance of about sP/6.
    jump = sizes**2 * (1 - _WALK_SHARES)
    step = sizes**2 * _WALK_SHARES * 6 / (len(log.periods) + 1)
    posterior = _posterior(_log_likelihood(deviations, noise, counts > 0, jump, step), sizes / np.median(spreads))
    # The variance of: next period's mean, less the count-weighted mean of the log's periods.
    jumps = 1 + (weights**2).sum(axis=1)
    steps = (weights.cumsum(axis=1) ** 2).sum(axis=1)
    shift_sds = np.sqrt(jumps[:, None, None] * jump + np.maximum(steps, 1)[:, None, None] * step)
    bounds = _quantile(posterior, shift_sds, coverage)
    if log.binary:
        bounds = bounds.clip(max=1)
    return dict(zip(log.arms, bounds.tolist(), strict=True))


def split_drift(log: Log, sigma: float | None) -> dict[str, float]:
    """The standard deviations by which all arms move together, and each by itself, from period to period."""
    means = log.period_totals / np.maximum(log.period_counts, 1)
    deviations = np.where(log.period_counts > 0, means - log.means, 0).T
    noise = math.sqrt(np.average(_period_variances(log, deviations, sigma).mean(axis=1), weights=log.counts))
    history = fit_history(periods_of(log.period_counts, means, noise, log.binary))
    unit = reward_unit(history, log.binary)
    return {"common": unit * history.common_drift, "arm_specific": unit * history.drift}


def reward_variances(log: Log, sigma: float | None) -> Floats:
    """The variance of one reward on each arm of the log."""
    variances = noise_variances([Statistics.of(log, list(log.arms))], None if sigma is None else check_sigma(sigma))
    if np.isnan(variances).any():
        raise ValueError(UNKNOWN_NOISE)
    return variances


def _period_variances(log: Log, deviations: Floats, sigma: float | None) -> Floats:
    """For each arm and period, without the drift that the arm's overall variance includes."""
    if log.binary:
        overall = (log.period_totals.sum() + 0.5) / (log.counts.sum() + 1)
        prior = 1 / min(overall, 1 - overall)  # about one rare outcome, for arms that have none
        rates = (log.period_totals.sum(axis=0) + prior * overall) / (log.counts + prior)
        # A third of the way to the period's own rate, the normal density best matches the binomial.
        rates = (2 * rates[:, None] + log.means[:, None] + deviations) / 3
        return np.asarray(rates * (1 - rates))
    variances = reward_variances(log, sigma)
    counts = log.period_counts.T
    freedom = log.counts - np.count_nonzero(counts, axis=1)
    within = log.sds**2 * (log.counts - 1) - (counts * deviations**2).sum(axis=1)
    known = (freedom >= 30) & (within > 1e-9 * variances * freedom) & (sigma is None)
    return np.where(known, within / np.maximum(freedom, 1), variances)[:, None]


def _log_likelihood(
    deviations: Floats, noise: Floats, present: NDArray[np.bool_], jump: Floats, step: Floats
) -> Floats:
    """A Kalman filter for every arm and grid point at once. The result has axes: arm, walk share, size."""
    level = np.zeros((len(deviations), *jump.shape))
    total = np.zeros_like(level)
    uncertainty = level + 1e4 * jump.max()  # all but unknown at first
    for period in range(deviations.shape[1]):
        variance = noise[:, period, None, None]
        is_present = present[:, period, None, None]
        residual = deviations[:, period, None, None] - level
        residual_variance = uncertainty + jump + variance
        total -= is_present * (np.log(residual_variance) + residual**2 / residual_variance) / 2
        level += is_present * uncertainty / residual_variance * residual
        uncertainty = uncertainty * np.where(is_present, (jump + variance) / residual_variance, 1) + step
    return np.asarray(total)


def _posterior(log_likelihood: Floats, sizes: Floats) -> Floats:
    """A half-Cauchy prior on the typical size, and a heavy-tailed one on each arm's ratio to it."""
    likelihood = softmax(log_likelihood, axis=(1, 2))
    ratios = np.log(sizes[:, None] / sizes)
    own_given_typical = (1 + ratios**2 / 0.75) ** -2  # Student's t with 3 degrees of freedom and scale 1/2
    own_given_typical /= own_given_typical.sum(axis=0)
    votes = np.log(likelihood.sum(axis=1) @ own_given_typical)
    typical_by_the_others = softmax(np.log(sizes / (1 + sizes**2)) + votes.sum(axis=0) - votes, axis=1)
    posterior = likelihood * (typical_by_the_others @ own_given_typical.T)[:, None, :]
    return np.asarray(posterior / posterior.sum(axis=(1, 2), keepdims=True))


def _quantile(weights: Floats, sds: Floats, coverage: float) -> Floats:
    """The `coverage` quantile of |shift| under each arm's mixture of normals, by bisection for all arms at once."""
    low = np.zeros(len(sds))
    high = 5 * sds.max(axis=(1, 2))
    for _ in range(40):
        middle = (low + high) / 2
        short = (weights * erf(middle[:, None, None] / (sds * 2**0.5))).sum(axis=(1, 2)) < coverage
        low = np.where(short, middle, low)
        high = np.where(short, high, middle)
    return np.asarray(high)
