"""Naming a winner by an always-valid test, which allows a look after every batch.

`agents/bandit/evidence.py` has the test's e-values. This file gives them contrasts within periods, and forecasts.
"""

import math
from typing import NamedTuple

import numpy as np

from agents.bandit.evidence import (
    NARROW_PRIOR,
    Contrast,
    Forecast,
    log_evidence,
    plain_evidence,
    staked_evidence,
    stakes_of,
)
from agents.bandit.top_two import forecast_of, outlook_in
from agents.live.statistics import Statistics, log_info, noise_variances
from offline_bandit_env.checks import Floats

# The log alone is looked at once, so its prior may follow its size: its scale is 3 standard errors.
LOG_PRIOR_SHARE = 1 / 9
LEAST_LOG_PRIOR = 100
NO_NOISE = np.finfo(float).tiny ** 0.5  # stands for a variance of 0, and can be divided by


class Claim(NamedTuple):
    """A verdict says that one arm is better than another."""

    better: int
    worse: int


def contrast(statistics: Statistics, arm: int, sigma: float | None) -> Contrast[Floats]:
    """Each period's difference of means is weighted by n·n′/(n + n′).

    If the arms are equal, the weighted sum moves as a Brownian motion, provided that a period has one base rate,
    or that the split inside it does not follow the base rate. Totals or shares that change with it break that.
    """
    # A winner runs alone, and those periods must not move its verdict.
    compared = statistics.of_periods(np.flatnonzero(np.count_nonzero(statistics.counts, axis=1) > 1).tolist())
    counts = compared.counts
    totals = compared.totals
    means = totals / np.maximum(counts, 1)
    both = np.maximum(counts[:, [arm]] + counts, 1)
    weights = counts[:, [arm]] * counts / both
    size = weights.sum(axis=0)
    weights /= np.where(size > 0, size, 1)
    gap = (weights * (means[:, [arm]] - means)).sum(axis=0)
    own = np.nan_to_num(noise_variances([compared if statistics.binary else statistics], None))
    noise = np.maximum(np.maximum(own, own[arm]), 0 if sigma is None or statistics.binary else sigma**2)
    if statistics.binary:  # the periods in which the two met may be the noisy ones
        rates = ((totals[:, [arm]] + totals) / both).clip(0, 1)
        apart = (counts * own[arm] + counts[:, [arm]] * own) / both
        noise = np.maximum((weights * apart).sum(axis=0), (weights * rates * (1 - rates)).sum(axis=0))
    else:  # adding up equal rewards leaves a rounding error, which is no gap
        rounding = np.finfo(float).eps * (weights * (abs(totals[:, [arm]]) + abs(totals))).sum(axis=0)
        gap = np.where((abs(gap) <= rounding) & (noise <= rounding**2), 0.0, gap)
    # If the arms are equal, their gap is noise too. This keeps a few like rewards from seeming certain.
    sizes = compared.sizes
    larger = np.maximum(sizes, sizes[arm]) / np.maximum(sizes + sizes[arm], 1)
    return Contrast(gap, size, np.maximum(noise + (larger * gap) ** 2, NO_NOISE))


def shows_noise(statistics: Statistics, sigma: float | None) -> bool:
    """Whether the variance of a reward is given, or can be estimated on every arm."""
    return sigma is not None or not np.isnan(statistics.squares).any()


def find_winner(
    online: Statistics, offline: Statistics, bound: Floats, sigma: float | None, alpha: float
) -> int | None:
    """The arm whose online rewards beat those of every other with enough evidence."""
    n_arms = len(bound)
    threshold = -math.log(alpha)
    is_behind = np.zeros(n_arms, dtype=bool)  # some arm, so it cannot win
    for arm in np.argsort(-online.means, kind="stable").tolist():
        if is_behind[arm]:
            continue
        seen = contrast(online, arm, sigma)
        is_behind |= seen.gap > 0
        # No e-value exceeds exp(z²/2), which spares the forecasts at most looks.
        if (seen.gap < 0).any() or (np.delete(seen.size * seen.gap**2 / seen.noise, arm) < 2 * threshold).any():
            continue
        forecasts = forecasts_of(offline, bound, sigma)
        evidence = staked_evidence(seen, forecasts[arm], stakes_of(forecasts)[arm], n_arms)
        if (np.delete(evidence, arm) >= threshold).all():
            return int(arm)
    return None


def winner_of_log(offline: Statistics, bound: Floats, sigma: float | None, alpha: float) -> int | None:
    """The arm that leads every other in the log by clearly more than both bounds. It is right only if V is."""
    if not (np.isfinite(bound).all() and shows_noise(offline, sigma)):
        return None
    for arm in range(len(bound)):
        gap, size, noise = contrast(offline, arm, sigma)
        excess = Contrast(gap - bound - bound[arm], size, noise)
        evidence = log_evidence(excess, np.maximum(LEAST_LOG_PRIOR, LOG_PRIOR_SHARE * size), 0.0)
        if (np.delete(evidence, arm) >= math.log(len(bound) / alpha)).all():
            return arm
    return None


def margin(seen: Contrast[Floats], level: float) -> Floats:
    """The width of a one-sided confidence sequence at `level`: the gap at which the e-value reaches 1/`level`."""
    size = np.maximum(seen.size, 1e-9)
    low = np.zeros(len(size))
    step = 20 * np.sqrt(size + NARROW_PRIOR) / size
    for _ in range(4):  # a grid that closes in on it
        step /= 32
        evidence = plain_evidence(Contrast(low + step * np.arange(1, 32)[:, None], size, np.ones(1)))
        low += step * (evidence < -math.log(level)).sum(axis=0)
    return np.where(seen.size > 0, (low + step) * np.sqrt(seen.noise), np.inf)


def forecasts_of(offline: Statistics, bound: Floats, sigma: float | None) -> list[Forecast[Floats]]:
    """Each arm's online gaps as the log suggests them: within V if there is one, and else by the fit of `auto-ucb`."""
    arms = range(len(bound))
    if np.isfinite(bound).any():
        return [_forecast_within(bound, offline, arm, sigma) for arm in arms]
    outlook = outlook_in(log_info(offline, offline, sigma))
    return [forecast_of(outlook, arm) for arm in arms]


def _forecast_within(bound: Floats, offline: Statistics, arm: int, sigma: float | None) -> Forecast[Floats]:
    """For shifts that are uniform within V."""
    gap, size, noise = contrast(offline, arm, sigma)
    with np.errstate(divide="ignore", over="ignore"):
        spread = np.sqrt(noise / size + (bound**2 + bound[arm] ** 2) / 3)
    return Forecast(np.where(np.isfinite(spread), gap, 0.0), np.maximum(spread, 1e-6 * abs(gap)))
