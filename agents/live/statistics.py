"""Sufficient statistics of rewards by period and arm, and the means and variances that they estimate."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agents.core import Info
from offline_bandit_env import Log
from offline_bandit_env.bandit.data import OfflineData, Recipe
from offline_bandit_env.checks import Floats
from offline_bandit_env.logs.log import aligned, samples_of
from offline_bandit_env.logs.periods import are_in_time_order

MIN_REWARDS_FOR_NOISE = 30


class Adjusted(NamedTuple):
    """Per arm, with the period effects taken out."""

    sizes: Floats  # effective sample sizes
    means: Floats


@dataclass
class Statistics:
    """The sufficient statistics of a log. The fields' names are part of the stored format."""

    periods: list[str]  # a name repeats if the period is split into segments, or its shares changed
    counts: Floats  # one row per period, one column per arm
    totals: Floats
    squares: Floats  # each arm's sum of squared deviations from its mean; NaN if its log did not say
    binary: bool
    largest: Floats  # each arm's largest reward; NaN if its log did not say
    omitted_arms: list[str] = field(default_factory=list)  # they had traffic in the log, and were left out
    may_be_negative: bool = False

    @classmethod
    def of(cls, log: Log | None, arms: list[str]) -> "Statistics":
        """Those of the log's rewards on these arms, in this order. Without a log they are empty."""
        if log is None or not log.counts.any():
            return cls(
                periods=[],
                counts=np.zeros((0, len(arms))),
                totals=np.zeros((0, len(arms))),
                squares=np.zeros(len(arms)),
                binary=True,
                largest=np.full(len(arms), -np.inf),
            )
        counts = aligned(log, log.period_counts.astype(float), arms)
        totals = aligned(log, log.period_totals.astype(float), arms)
        squares = aligned(log, np.where(log.counts > 1, log.sds**2 * (log.counts - 1), 0.0), arms)
        largest = np.where(counts.any(axis=0), np.nan, -np.inf)
        if log.detail.events and not log.binary:
            largest = np.array([samples_of(log, arm).max(initial=-np.inf) for arm in arms])
        in_play = set(arms)
        pulled = [arm for arm, count in zip(log.arms, log.counts, strict=True) if count]
        omitted = [arm for arm in (*pulled, *log.detail.omitted_arms) if arm not in in_play]
        periods = list(log.detail.whole_periods or log.periods)
        events = log.detail.events
        may_be_negative = not log.binary and (events is None or bool(events.rewards.min() < 0))
        return cls(periods, counts, totals, squares, log.binary, largest, omitted, may_be_negative)

    @property
    def sizes(self) -> Floats:
        """Each arm's number of rewards."""
        return np.asarray(self.counts.sum(axis=0))

    @property
    def means(self) -> Floats:
        """Each arm's mean reward over all periods, or 0 if it has none."""
        return np.asarray(self.totals.sum(axis=0) / np.maximum(self.sizes, 1))

    @property
    def could_be_rates(self) -> bool:
        """A log of rounded rates is not known to hold 0 and 1, but nothing in it says otherwise."""
        means = self.means
        too_wide = self.squares > 1.1 * self.sizes * means * (1 - means) + 1  # the slack is for rounded figures
        return self.binary or not ((means < 0) | (means > 1) | (self.largest > 1) | too_wide).any()

    def leader(self) -> int:
        """The arm of the highest adjusted mean, among those with data."""
        sizes, means = self.adjusted()
        return int(np.where(sizes > 0, means, -np.inf).argmax())

    def add(self, period: str, arm: int, total: float, count: int = 1, sd: float | None = None) -> None:
        """`count` rewards that sum to `total`. Without their `sd`, several rewards are 0 and 1."""
        row = self.row_of(period)
        size = self.counts[:, arm].sum()
        mean = total / count
        if count == 1:
            within = 0.0
            largest = mean
            self.binary &= total in (0, 1)
        elif sd is None:
            within = total * (1 - mean)
            largest = 1.0
        else:
            within = (count - 1) * sd**2
            largest = mean if sd == 0 else np.nan
            self.binary = False
        self.may_be_negative |= total < 0 or (count > 1 and bool(sd))
        between = size * count / (size + count) * (mean - self.totals[:, arm].sum() / max(size, 1)) ** 2
        self.squares[arm] += between + within
        self.counts[row, arm] += count
        self.totals[row, arm] += total
        self.largest[arm] = np.maximum(self.largest[arm], largest)

    def can_convert(self, period: str, arm: int, count: int) -> bool:
        """Whether the arm may have `count` pulls in this period whose reward is still 0."""
        if period not in self.periods:
            return False
        row = self.row_of(period)
        converted = self.totals[row, arm] if self.binary else 0
        return bool(self.counts[row, arm] >= count + converted)

    def add_late(self, period: str, arm: int, reward: float, count: int) -> None:
        """So many pulls that were counted with a reward of 0 now have this one."""
        gain = count * reward
        self.squares[arm] += gain * (reward - (2 * self.totals[:, arm].sum() + gain) / self.counts[:, arm].sum())
        self.totals[self.row_of(period), arm] += gain
        self.binary &= reward == 1
        self.may_be_negative |= reward < 0
        self.largest[arm] = np.maximum(self.largest[arm], reward)

    def row_of(self, period: str) -> int:
        """The period's last row, which is added if the period is new."""
        for row in reversed(range(len(self.periods))):
            if self.periods[row] == period:
                return row
        self.add_row(period)
        return len(self.periods) - 1

    def add_row(self, period: str) -> None:
        """Append a row with no rewards."""
        self.periods.append(period)
        self.counts = np.pad(self.counts, ((0, 1), (0, 0)))
        self.totals = np.pad(self.totals, ((0, 1), (0, 0)))

    def of_arms(self, kept: list[int] | list[bool] | NDArray[np.bool_]) -> "Statistics":
        """Those of some arms, given by their positions or by a mask."""
        return replace(
            self,
            counts=self.counts[:, kept],
            totals=self.totals[:, kept],
            squares=self.squares[kept],
            largest=self.largest[kept],
        )

    def of_periods(self, kept: list[int]) -> "Statistics":
        """Those of some rows. The squares stay those of all periods, which can only overstate the noise."""
        periods = [self.periods[row] for row in kept]
        return replace(self, periods=periods, counts=self.counts[kept], totals=self.totals[kept])

    def mirrored(self) -> "Statistics":
        """With each reward x turned into 1 − x."""
        return replace(self, totals=self.counts - self.totals)

    def add_arm(self) -> None:
        """Append a column with no rewards."""
        self.counts = np.pad(self.counts, ((0, 0), (0, 1)))
        self.totals = np.pad(self.totals, ((0, 0), (0, 1)))
        self.squares = np.append(self.squares, 0.0)
        self.largest = np.append(self.largest, -np.inf)

    def adjusted(self) -> Adjusted:
        """Each arm's effective sample size and mean, by least squares on: reward = arm effect + period effect.

        An arm's effective sample size falls below its count as far as it ran at other times than its rivals.
        """
        sizes = self.sizes
        means = self.means
        if len(self.periods) < 2 or np.count_nonzero(sizes) < 2:
            return Adjusted(sizes, means)
        shares = self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)
        information = np.diag(sizes) - shares.T @ self.counts
        # Solved as a correction to the plain means, which then stand where the periods say nothing.
        residuals = (self.totals - self.counts * means).sum(axis=1)
        correction = np.linalg.lstsq(information, -shares.T @ residuals, rcond=1e-12)[0]
        adjusted = np.where(sizes > 0, means + correction - np.average(correction, weights=sizes), 0.0)
        if self.binary:
            adjusted = adjusted.clip(0, 1)
        effective_sizes = np.diag(information) / (1 - sizes / sizes.sum())
        return Adjusted(np.where(effective_sizes > 1e-6, effective_sizes, 0.0), adjusted)


def noise_variances(samples: list[Statistics], sigma: float | None) -> Floats:
    """The variance of one reward on each arm: NaN while unknown, and never below the pooled estimate."""
    sizes = np.sum([sample.sizes for sample in samples], axis=0)
    if all(sample.binary for sample in samples):
        rates = (np.sum([sample.totals.sum(axis=0) for sample in samples], axis=0) + 0.5) / (sizes + 1)
        return np.asarray(rates * (1 - rates))
    if sigma is not None:
        return np.full(len(sizes), sigma**2)
    squares = np.nansum([sample.squares for sample in samples], axis=0)
    freedom = np.sum(
        [np.where(np.isnan(sample.squares), 0, np.maximum(sample.sizes - 1, 0)) for sample in samples], axis=0
    )
    if not squares.sum():
        return np.full(len(sizes), np.nan)
    return np.asarray(np.maximum(squares / np.maximum(freedom, 1), squares.sum() / max(freedom.sum(), 1)))


def lacks_noise_estimate(samples: list[Statistics], sigma: float | None) -> bool:
    """Whether a log gave no standard deviations, and nothing else makes up for them."""
    lacks_squares = np.isnan([sample.squares for sample in samples]).any()
    return bool(lacks_squares and np.isnan(noise_variances(samples, sigma)).any())


def policy_sigma(offline: Statistics, online: Statistics, sigma: float | None) -> float:
    """σ from both logs, unless the online rewards are clearly noisier: a large, quiet log would drown them out."""
    pooled = noise_variances([offline, online], sigma).mean()
    own = noise_variances([online], sigma).mean()
    noisier = not online.binary and online.sizes.sum() >= MIN_REWARDS_FOR_NOISE and own > 2 * pooled
    return math.sqrt(np.nan_to_num(own if noisier else pooled, nan=1.0))


def log_info(offline: Statistics, online: Statistics, sigma: float | None) -> Info:
    """What an env's `reset` would tell an agent about this log and its rewards."""
    binary = offline.binary and online.binary
    counts = offline.counts.astype(np.int64)
    means = offline.totals / np.maximum(counts, 1)
    adjusted = offline.adjusted()
    return {
        "kind": "bandit",
        "offline_data": OfflineData(
            Recipe(counts, means, "empirical", in_time_order=are_in_time_order(offline.periods))
        ),
        "offline_counts": adjusted.sizes,
        "offline_sample_means": adjusted.means,
        "sigma": 0.5 if binary else policy_sigma(offline, online, sigma),
        "reward_law": "bernoulli" if binary else "gaussian",
    }
