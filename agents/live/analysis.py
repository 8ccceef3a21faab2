"""Inference from an experiment's counts: the winner, and the lifts with their confidence intervals."""

from typing import NamedTuple

import numpy as np

from agents.live.state import AnalysisSet
from agents.live.stopping import (
    NO_NOISE,
    contrast,
    find_winner,
    margin,
    shows_noise,
    winner_of_log,
)
from offline_bandit_env.checks import Floats


class Intervals(NamedTuple):
    """Per arm, an estimate and its always-valid confidence interval."""

    estimate: Floats
    low: Floats
    high: Floats


def online_winner(data: AnalysisSet) -> int | None:
    """The arm that beats every other in the online rewards, if any."""
    if not shows_noise(data.online, data.settings.sigma):
        return None
    return find_winner(data.online, data.offline, data.bound, data.settings.sigma, data.alpha)


def offline_winner(data: AnalysisSet) -> int | None:
    """The arm that beats every other in the old log by more than their bias bounds, if any."""
    return winner_of_log(data.offline, data.bound, data.settings.sigma, data.offline_alpha)


def current_winner(data: AnalysisSet) -> int | None:
    """The online winner, or before the first pull, the offline one."""
    if data.online.sizes.any():
        return online_winner(data)
    if data.open_pulls:
        return None
    return offline_winner(data)


def gains_over_control(data: AnalysisSet) -> Intervals:
    """The lifts, signed so that higher is better. Each lower limit has the level of the winner's test."""
    online = data.online
    sigma = data.settings.sigma
    control = data.control
    n_arms = len(data.arms)
    seen = contrast(online, control, sigma)
    gains = np.where(seen.size > 0, -seen.gap, np.nan)
    low = gains - margin(seen, data.alpha / n_arms)
    high = gains + margin(seen, data.alpha / n_arms / (n_arms - 1))  # the upper limits share the rest of α
    if online.binary:
        low = low.clip(-1, 1)
        high = high.clip(-1, 1)
    else:  # rewards that have all been the same say nothing of the noise either
        unknown = (seen.noise == NO_NOISE) | (not shows_noise(online, sigma))
        low[unknown] = high[unknown] = np.nan
    gains[control] = low[control] = high[control] = 0
    return Intervals(gains, low, high)


def relative_lifts(data: AnalysisSet, lifts: Intervals) -> Intervals:
    """As shares of the control's mean in the periods in which it met each arm.

    By Fieller's method, the interval holds each ratio r at which the arm's mean less (1 + r) times the control's is
    within its margin. It thus excludes 0 just when the interval of the difference does.
    """
    counts = data.raw_online.counts
    own = counts[:, [data.control]]
    weights = own * counts / np.maximum(own + counts, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        weights /= weights.sum(axis=0)
        base = (weights * data.raw_online.totals[:, [data.control]] / np.maximum(own, 1)).sum(axis=0)
        base[~(base > 0)] = np.nan
        share = (weights * counts / np.maximum(own + counts, 1)).sum(axis=0)  # of the variance, that is the control's
        estimate = lifts.estimate / base
        low = _fieller_end(estimate, (lifts.low - lifts.estimate) / base, share)
        high = _fieller_end(estimate, (lifts.high - lifts.estimate) / base, share)
    if not data.raw_online.may_be_negative:
        low = low.clip(min=-1)
    is_bounded = np.isfinite(low + high)
    return Intervals(estimate, np.where(is_bounded, low, np.nan), np.where(is_bounded, high, np.nan))


def _fieller_end(estimate: Floats, margin: Floats, share: Floats) -> Floats:
    """The r on the side of `margin` at which (estimate − r)² = margin²(1 − share + share·(1 + r)²)."""
    curvature = 1 - margin**2 * share
    middle = estimate + margin**2 * share
    reach = np.sqrt(np.maximum(middle**2 - curvature * (estimate**2 - margin**2), 0))
    return np.where(curvature > 0, (middle + np.sign(margin) * reach) / curvature, np.nan)
