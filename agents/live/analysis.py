"""The winner and the lifts, from the e-values of `bandit/evidence.py`. Both are always-valid: any look is allowed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np

from agents.bandit import evidence
from agents.bandit.evidence import Contrast, Forecast
from agents.bandit.top_two import forecast_of, outlook_in
from agents.live.settings import Settings
from agents.live.statistics import Statistics, noise_variances, reset_info
from agents.matrices import NumbersT
from offline_bandit_env.checks import Flags, Floats

# The old log alone is looked at once, so its prior may follow its size: its scale is 3 standard errors.
OFFLINE_PRIOR_SHARE = 1 / 9
LEAST_OFFLINE_PRIOR = 100
NO_NOISE = np.finfo(float).tiny ** 0.5  # stands for a variance of 0, and can be divided by


class Interval(NamedTuple, Generic[NumbersT]):
    estimate: NumbersT
    low: NumbersT
    high: NumbersT


@dataclass(frozen=True)
class AnalysisSet:
    """What inference reads: the arms in play, in the periods whose window has closed."""

    settings: Settings
    arms: list[str]
    bound: Floats  # V, per arm
    offline: Statistics  # oriented, so that higher is always better
    online: Statistics  # likewise
    raw_online: Statistics  # never mirrored
    pulled: Statistics  # `raw_online`, with the periods whose window is open
    assumes_successes: bool

    @property
    def control(self) -> int:
        if self.settings.control:
            return self.arms.index(self.settings.control)
        return next((arm for arm, name in enumerate(self.arms) if name.casefold() == "control"), 0)

    @cached_property
    def winner(self) -> int | None:
        """Whatever the doubts, the arm that beats every other: online or, before the first pull, in the old log."""
        return _online_winner(self) if self.pulled.sizes.any() else _offline_winner(self)

    @cached_property
    def claims(self) -> set[tuple[int, int]]:
        """Pairs of a better arm and a worse one: the winner with each rival, and any arm that beats the control."""
        claims = {(int(arm), self.control) for arm in np.flatnonzero(gains_over_control(self).low > 0)}
        if self.winner is not None:
            claims |= {(self.winner, arm) for arm in range(len(self.arms)) if arm != self.winner}
        return claims

    def level(self, statistics: Statistics) -> float:
        """The α of a verdict from this log. Arms are left out after a look at the data, so they keep their part."""
        return self.settings.alpha * len(self.arms) / len({*self.arms, *statistics.omitted_arms})


def pair_weights(counts: Floats, arm: int) -> Floats:
    """n·n′/(n + n′), for the arm against each arm in each period."""
    own = counts[..., [arm]]
    return own * counts / np.maximum(own + counts, 1)


def contrast(statistics: Statistics, arm: int, sigma: float | None) -> Contrast[Floats]:
    """The arm against each, as the weighted mean of the periods' differences. Simulated runs may be a first axis.

    If the arms are equal, the weighted sum moves as a Brownian motion, provided that a period has one base rate,
    or that the split inside it does not follow the base rate. Totals or shares that change with it break that.
    """
    # A winner runs alone, and those periods must not move its verdict.
    is_compared = np.count_nonzero(statistics.counts, axis=-1, keepdims=True) > 1
    counts = statistics.counts * is_compared
    totals = statistics.totals * is_compared
    means = totals / np.maximum(counts, 1)
    weights = pair_weights(counts, arm)
    size = weights.sum(axis=-2)
    weights /= np.where(size > 0, size, 1)[..., None, :]
    gap = (weights * (means[..., [arm]] - means)).sum(axis=-2)
    if statistics.binary:  # the periods in which the two met may be the noisy ones
        variances = noise_variances([replace(statistics, counts=counts, totals=totals)], None)[..., None, :]
        both = np.maximum(counts[..., [arm]] + counts, 1)
        apart = (counts * variances[..., [arm]] + counts[..., [arm]] * variances) / both
        rates = ((totals[..., [arm]] + totals) / both).clip(0, 1)
        noise = np.maximum((weights * apart).sum(axis=-2), (weights * rates * (1 - rates)).sum(axis=-2))
    else:
        variances = np.fmax(noise_variances([statistics], None), 0 if sigma is None else sigma**2)
        noise = np.maximum(variances, variances[..., [arm]])
        # Adding up equal rewards leaves a rounding error, which is no gap.
        rounding = np.finfo(float).eps * (weights * (abs(totals[..., [arm]]) + abs(totals))).sum(axis=-2)
        gap = np.where((abs(gap) <= rounding) & (noise <= rounding**2), 0.0, gap)
    # If the arms are equal, their gap is noise too. This keeps a few like rewards from seeming certain.
    sizes = counts.sum(axis=-2)
    larger = np.maximum(sizes, sizes[..., [arm]]) / np.maximum(sizes + sizes[..., [arm]], 1)
    return Contrast(gap, size, np.maximum(noise + (larger * gap) ** 2, NO_NOISE))


def winner_test(data: AnalysisSet, arm: int) -> Callable[[Contrast[Floats]], Flags]:
    forecasts = _forecasts(data)
    stake = evidence.stakes_of(forecasts)[arm]
    threshold = -math.log(data.level(data.online))

    def wins(seen: Contrast[Floats]) -> Flags:
        against_each = evidence.staked_evidence(seen, forecasts[arm], stake, len(data.arms))
        return np.asarray((np.delete(against_each, arm, axis=-1) >= threshold).all(axis=-1))

    return wins


def _online_winner(data: AnalysisSet) -> int | None:
    if not data.online.shows_noise(data.settings.sigma):
        return None
    threshold = -math.log(data.level(data.online))
    is_behind = np.zeros(len(data.arms), dtype=bool)  # some arm, so it cannot win
    for arm in np.argsort(-data.online.means, kind="stable").tolist():
        if is_behind[arm]:
            continue
        seen = contrast(data.online, arm, data.settings.sigma)
        is_behind |= seen.gap > 0
        # No e-value exceeds exp(z²/2), which spares the forecasts at most looks.
        ceiling = np.delete(seen.size * seen.gap**2 / seen.noise / 2, arm).min()
        if (seen.gap >= 0).all() and ceiling >= threshold and winner_test(data, arm)(seen):
            return int(arm)
    return None


def _offline_winner(data: AnalysisSet) -> int | None:
    """The arm that leads every other by clearly more than both bounds. It is right only if V is."""
    if not (np.isfinite(data.bound).all() and data.offline.shows_noise(data.settings.sigma)):
        return None
    threshold = math.log(len(data.arms) / data.level(data.offline))
    for arm in range(len(data.arms)):
        gap, size, noise = contrast(data.offline, arm, data.settings.sigma)
        excess = Contrast(gap - data.bound - data.bound[arm], size, noise)
        prior = np.maximum(LEAST_OFFLINE_PRIOR, OFFLINE_PRIOR_SHARE * size)
        if (np.delete(evidence.log_evidence(excess, prior, 0.0), arm) >= threshold).all():
            return arm
    return None


def _forecasts(data: AnalysisSet) -> list[Forecast[Floats]]:
    """Each arm's gaps as the old log suggests them: by `auto-ucb`'s fit, or with shifts that are uniform within V."""
    sigma = data.settings.sigma
    if np.isinf(data.bound).all():
        outlook = outlook_in(reset_info(data.offline, data.offline, sigma))
        return [forecast_of(outlook, arm) for arm in range(len(data.arms))]
    forecasts = []
    for arm in range(len(data.arms)):
        gap, size, noise = contrast(data.offline, arm, sigma)
        with np.errstate(divide="ignore", over="ignore"):
            spread = np.sqrt(noise / size + (data.bound**2 + data.bound[arm] ** 2) / 3)
        forecasts.append(Forecast(np.where(np.isfinite(spread), gap, 0.0), np.maximum(spread, 1e-6 * abs(gap))))
    return forecasts


def gains_over_control(data: AnalysisSet) -> Interval[Floats]:
    """The lifts, signed so that higher is better. Each lower limit has the level of the winner's test."""
    control = data.control
    level = data.level(data.online) / len(data.arms)
    seen = contrast(data.online, control, data.settings.sigma)
    gains = np.where(seen.size > 0, -seen.gap, np.nan)
    low = gains - _margin(seen, level)
    high = gains + _margin(seen, level / (len(data.arms) - 1))  # the upper limits share the rest of α
    if data.online.binary:
        low = low.clip(-1, 1)
        high = high.clip(-1, 1)
    else:  # rewards that have all been the same say nothing of the noise either
        unknown = (seen.noise == NO_NOISE) | (not data.online.shows_noise(data.settings.sigma))
        low[unknown] = np.nan
        high[unknown] = np.nan
    for figures in (gains, low, high):
        figures[control] = 0
    return Interval(gains, low, high)


def _margin(seen: Contrast[Floats], level: float) -> Floats:
    """The width of a one-sided confidence sequence at `level`: the gap at which the e-value reaches 1/`level`."""
    size = np.maximum(seen.size, 1e-9)
    low = np.zeros(len(size))
    step = 20 * np.sqrt(size + evidence.NARROW_PRIOR) / size
    for _ in range(4):  # a grid that closes in on it
        step /= 32
        on_grid = evidence.plain_evidence(Contrast(low + step * np.arange(1, 32)[:, None], size, np.ones(1)))
        low += step * (on_grid < -math.log(level)).sum(axis=0)
    return np.where(seen.size > 0, (low + step) * np.sqrt(seen.noise), np.inf)


def relative_lifts(online: Statistics, control: int, lifts: Interval[Floats]) -> Interval[Floats]:
    """As shares of the control's mean in the periods in which it met each arm.

    By Fieller's method, the interval holds each ratio r at which the arm's mean less (1 + r) times the control's is
    within its margin. It thus excludes 0 just when the interval of the difference does.
    """
    own = online.counts[:, [control]]
    weights = pair_weights(online.counts, control)
    with np.errstate(divide="ignore", invalid="ignore"):
        weights /= weights.sum(axis=0)
        base = (weights * online.period_means[:, [control]]).sum(axis=0)
        base[~(base > 0)] = np.nan
        share = (weights * online.counts / np.maximum(own + online.counts, 1)).sum(axis=0)  # the control's, of variance
        estimate = lifts.estimate / base
        low = _fieller_end(estimate, (lifts.low - lifts.estimate) / base, share)
        high = _fieller_end(estimate, (lifts.high - lifts.estimate) / base, share)
    if not online.may_be_negative:
        low = low.clip(min=-1)
    is_bounded = np.isfinite(low + high)
    return Interval(estimate, np.where(is_bounded, low, np.nan), np.where(is_bounded, high, np.nan))


def _fieller_end(estimate: Floats, margin: Floats, share: Floats) -> Floats:
    """The r on the side of `margin` at which (estimate − r)² = margin²(1 − share + share·(1 + r)²)."""
    curvature = 1 - margin**2 * share
    middle = estimate + margin**2 * share
    reach = np.sqrt(np.maximum(middle**2 - curvature * (estimate**2 - margin**2), 0))
    return np.where(curvature > 0, (middle + np.sign(margin) * reach) / curvature, np.nan)
