"""Whether a lift changes from period to period, as after a novelty effect or on a day whose data failed to load."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from agents.live.settings import CHANGING_LIFT
from agents.live.statistics import Statistics, noise_variances
from agents.live.stopping import Claim
from offline_bandit_env.checks import Floats
from offline_bandit_env.logs.periods import time_order

LEVEL = 0.001  # strict, as the test runs at every look
# A verdict depends on the change if the lift lies within this many of its standard deviations between periods of 0.
REACH = 3
# A period counts once each arm can expect this many of the rarer outcome, or has this many other rewards.
MIN_OUTCOMES = 5
MIN_REWARDS = 30


class Lifts(NamedTuple):
    """One arm's lift over another, as a difference or as a share of the other's mean, in each period that counts."""

    periods: list[str]
    values: Floats
    precisions: Floats

    @property
    def mean(self) -> float:
        """The inverse-variance weighted mean."""
        return float(np.average(self.values, weights=self.precisions))

    @property
    def squared_residuals(self) -> Floats:
        """Each period's term of Cochran's Q."""
        return self.precisions * (self.values - self.mean) ** 2


def changing_lift_doubt(
    statistics: Statistics, arms: list[str], sigma: float | None, claims: Collection[Claim]
) -> str | None:
    """A lift is steady if either its difference or its ratio is, as the base rate may move."""
    for claim in sorted(claims):
        pair = statistics.of_arms([claim.better, claim.worse])
        pair = pair.of_periods(np.flatnonzero(pair.counts.all(axis=1)).tolist())
        has_ratio = (pair.totals >= 0).all() and pair.totals.any(axis=0).all()
        scales = [_lifts(pair, sigma, relative=False)]
        if has_ratio:
            scales.append(_lifts(pair, sigma, relative=True))
        if all(_is_changing(lifts, LEVEL / len(claims)) for lifts in scales):
            return _in_words(pair, scales[-1], arms[claim.better], arms[claim.worse])
    return None


def _lifts(pair: Statistics, sigma: float | None, relative: bool) -> Lifts:
    """The rows of one period, which are its segments, are weighted as for the lift itself."""
    counts = pair.counts
    means = pair.totals / counts
    shares = counts / counts.sum(axis=1, keepdims=True)
    weights = counts[:, 0] * shares[:, 1]
    pooled = (shares * means).sum(axis=1)
    gaps = means[:, 0] - means[:, 1]
    units = np.ones(len(gaps))
    if relative:  # the second arm's mean, if the ratio is steady
        units = pooled / (shares[:, 0] * (weights @ means[:, 0]) / (weights @ means[:, 1]) + shares[:, 1])
    steady_gaps = units * (weights @ gaps) / (weights @ units)
    fitted = pooled[:, None] + steady_gaps[:, None] * shares[:, ::-1] * [1, -1]
    if pair.binary:
        fitted = fitted.clip(0, 1)
        noise = fitted * (1 - fitted)
        sufficiency = counts * np.minimum(fitted, 1 - fitted) / MIN_OUTCOMES
    else:
        noise = np.fmax(noise_variances([pair], None), 0 if sigma is None else sigma**2) * np.ones_like(counts)
        sufficiency = counts / MIN_REWARDS

    names = list(dict.fromkeys(pair.periods))
    order = time_order(names)
    if order:
        names = [names[position] for position in order]
    place = {name: position for position, name in enumerate(names)}
    period = [place[name] for name in pair.periods]
    gap = np.bincount(period, weights * gaps)
    unit = np.bincount(period, weights * units)
    variance = np.bincount(period, weights**2 * (noise / counts).sum(axis=1))
    is_large = (np.bincount(period, sufficiency[:, 0]) >= 1) & (np.bincount(period, sufficiency[:, 1]) >= 1)
    kept = np.flatnonzero(is_large & (variance > 0) & (unit > 0))
    return Lifts([names[position] for position in kept], gap[kept] / unit[kept], unit[kept] ** 2 / variance[kept])


def _is_changing(lifts: Lifts, level: float) -> bool:
    """Cochran's Q, and DerSimonian and Laird's estimate of the variance between periods."""
    freedom = len(lifts.periods) - 1
    if freedom < 1:
        return False
    q = lifts.squared_residuals.sum()
    total = lifts.precisions.sum()
    between = (q - freedom) / (total - lifts.precisions @ lifts.precisions / total)
    return bool(chdtrc(freedom, q) < level and lifts.mean**2 < REACH**2 * between)


def _in_words(pair: Statistics, lifts: Lifts, arm: str, rival: str) -> str:
    half = len(lifts.periods) // 2
    early = _lift_as_text(pair, lifts.periods[:half])
    late = _lift_as_text(pair, lifts.periods[half:])
    unusual = lifts.periods[int(lifts.squared_residuals.argmax())]
    return (
        f"the lift of “{arm}” over “{rival}” is changing: it averages {early} in the first half of the periods and "
        f"{late} in the second, and {unusual} stands out most. Leave out faulty or early periods with --since or "
        f"--until, or give --accept {CHANGING_LIFT} for a verdict on the average of the periods run"
    )


def _lift_as_text(pair: Statistics, periods: list[str]) -> str:
    """In percent, unless a mean is 0 or less."""
    part = pair.of_periods(np.flatnonzero(np.isin(pair.periods, periods)).tolist())
    weights = part.counts.prod(axis=1) / part.counts.sum(axis=1)
    own, rival = np.average(part.totals / part.counts, axis=0, weights=weights)
    return f"{own / rival - 1:+.1%}" if min(own, rival) > 0 else f"{own - rival:+.3g}"
