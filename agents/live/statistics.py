"""Sufficient statistics of rewards by period and arm, and the means and variances that they estimate."""

import math
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from agents.core import Info
from offline_bandit_env import Log
from offline_bandit_env.bandit.data import OfflineData, Recipe
from offline_bandit_env.checks import Flags, Floats
from offline_bandit_env.logs.log import aligned, samples_of
from offline_bandit_env.logs.periods import are_in_time_order, sorted_by_time

MIN_REWARDS_FOR_NOISE = 30


@dataclass
class Statistics:
    """The part of a `Log` that an experiment keeps and adds to. The fields' names are part of the stored format."""

    periods: list[str]  # a name repeats if the period is split into segments, or its shares changed
    counts: Floats  # one row per period, one column per arm
    totals: Floats
    squares: Floats  # each arm's sum of squared deviations from its mean; NaN if its log did not say
    binary: bool
    largest: Floats  # each arm's largest reward; NaN if its log did not say
    omitted_arms: list[str] = field(default_factory=list)  # they had traffic, and were left out
    may_be_negative: bool = False

    @classmethod
    def of(cls, log: Log | None, arms: list[str]) -> "Statistics":
        """Those of the log's rewards on these arms, in this order. Without a log they are empty."""
        if log is None or not log.counts.any():
            shape = 0, len(arms)
            return cls([], np.zeros(shape), np.zeros(shape), np.zeros(len(arms)), True, np.full(len(arms), -np.inf))
        counts = aligned(log, log.period_counts.astype(float), arms)
        totals = aligned(log, log.period_totals.astype(float), arms)
        squares = aligned(log, np.where(log.counts > 1, log.sds**2 * (log.counts - 1), 0.0), arms)
        largest = np.where(counts.any(axis=0), np.nan, -np.inf)
        may_be_negative = not log.binary
        if log.detail.events and not log.binary:
            largest = np.array([samples_of(log, arm).max(initial=-np.inf) for arm in arms])
            may_be_negative = bool(log.detail.events.rewards.min() < 0)
        omitted = sorted({*compress(log.arms, log.counts), *log.detail.omitted_arms} - set(arms))
        periods = list(log.detail.whole_periods or log.periods)
        return cls(periods, counts, totals, squares, log.binary, largest, omitted, may_be_negative)

    @property
    def sizes(self) -> Floats:
        return np.asarray(self.counts.sum(axis=-2))

    @property
    def means(self) -> Floats:
        return np.asarray(self.totals.sum(axis=0) / np.maximum(self.sizes, 1))

    @property
    def period_means(self) -> Floats:
        return self.totals / np.maximum(self.counts, 1)

    @property
    def period_names(self) -> list[str]:
        return sorted_by_time(list(dict.fromkeys(self.periods)))

    @property
    def could_be_rates(self) -> bool:
        """A log of rounded rates is not known to hold 0 and 1, but nothing in it says otherwise."""
        means = self.means
        too_wide = self.squares > 1.1 * self.sizes * means * (1 - means) + 1  # the slack is for rounded figures
        return self.binary or not ((means < 0) | (means > 1) | (self.largest > 1) | too_wide).any()

    def shows_noise(self, sigma: float | None) -> bool:
        return sigma is not None or not np.isnan(self.squares).any()

    def by_period(self, values: Floats) -> Floats:
        places = {name: place for place, name in enumerate(self.period_names)}
        sums = np.zeros((len(places), *values.shape[1:]))
        np.add.at(sums, [places[name] for name in self.periods], values)
        return sums

    def leader(self) -> int:
        sizes, means = self.adjusted()
        return int(np.where(sizes > 0, means, -np.inf).argmax())

    def add(self, period: str, arm: int, total: float, count: int, sd: float | None) -> None:
        """`count` rewards that sum to `total`. Without their `sd`, several rewards are 0 and 1."""
        row = self._last_row(period)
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

    def add_late(self, period: str, arm: int, reward: float, count: int) -> None:
        row = self._last_row(period) if period in self.periods else None
        if row is None or self.counts[row, arm] < count + (self.totals[row, arm] if self.binary else 0):
            raise ValueError(f"the arm has too few pulls in the period {period!r} that could still convert")
        if reward == 0 or count == 0:
            return
        gain = count * reward
        self.squares[arm] += gain * (reward - (2 * self.totals[:, arm].sum() + gain) / self.counts[:, arm].sum())
        self.totals[row, arm] += gain
        self.binary &= reward == 1
        self.may_be_negative |= reward < 0
        self.largest[arm] = np.maximum(self.largest[arm], reward)

    def _last_row(self, period: str) -> int:
        return -1 if self.periods[-1] == period else -1 - self.periods[::-1].index(period)

    def add_row(self, period: str) -> None:
        self.periods.append(period)
        self.counts = np.pad(self.counts, ((0, 1), (0, 0)))
        self.totals = np.pad(self.totals, ((0, 1), (0, 0)))

    def of_arms(self, kept: list[int] | Flags) -> "Statistics":
        counts = self.counts[:, kept]
        totals = self.totals[:, kept]
        return replace(self, counts=counts, totals=totals, squares=self.squares[kept], largest=self.largest[kept])

    def of_periods(self, kept: Flags) -> "Statistics":
        """Those of some rows. The squares stay those of all periods, which can only overstate the noise."""
        periods = list(compress(self.periods, kept))
        return replace(self, periods=periods, counts=self.counts[kept], totals=self.totals[kept])

    def oriented(self, goal: str) -> "Statistics":
        """So that higher is better: for the goal "min", each reward x is mirrored into 1 − x."""
        return replace(self, totals=self.counts - self.totals) if goal == "min" else self

    def add_arm(self) -> None:
        self.counts = np.pad(self.counts, ((0, 0), (0, 1)))
        self.totals = np.pad(self.totals, ((0, 0), (0, 1)))
        self.squares = np.append(self.squares, 0.0)
        self.largest = np.append(self.largest, -np.inf)

    def adjusted(self) -> tuple[Floats, Floats]:
        """Each arm's effective sample size and mean, by least squares on: reward = arm effect + period effect."""
        sizes = self.sizes
        means = self.means
        if len(self.periods) < 2 or np.count_nonzero(sizes) < 2:
            return sizes, means
        shares = self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)
        information = np.diag(sizes) - shares.T @ self.counts
        # Solved as a correction to the plain means, which then stand where the periods say nothing.
        residuals = (self.totals - self.counts * means).sum(axis=1)
        correction = np.linalg.lstsq(information, -shares.T @ residuals, rcond=1e-12)[0]
        adjusted = np.where(sizes > 0, means + correction - np.average(correction, weights=sizes), 0.0)
        if self.binary:
            adjusted = adjusted.clip(0, 1)
        effective_sizes = np.diag(information) / (1 - sizes / sizes.sum())  # lower if an arm ran at other times
        return np.where(effective_sizes > 1e-6, effective_sizes, 0.0), adjusted


def noise_variances(samples: list[Statistics], sigma: float | None) -> Floats:
    """The variance of one reward on each arm: NaN while unknown, and never below the pooled estimate."""
    sizes = np.sum([sample.sizes for sample in samples], axis=0)
    if all(sample.binary for sample in samples):
        rates = (np.sum([sample.totals.sum(axis=-2) for sample in samples], axis=0) + 0.5) / (sizes + 1)
        return np.asarray(rates * (1 - rates))
    if sigma is not None:
        return np.full(sizes.shape, sigma**2)
    squares = np.nansum([sample.squares for sample in samples], axis=0)
    freedom = np.sum([np.maximum(sample.sizes - 1, 0) * ~np.isnan(sample.squares) for sample in samples], axis=0)
    if not squares.sum():
        return np.full(sizes.shape, np.nan)
    return np.asarray(np.maximum(squares / np.maximum(freedom, 1), squares.sum() / max(freedom.sum(), 1)))


def reset_info(offline: Statistics, online: Statistics, sigma: float | None) -> Info:
    binary = offline.binary and online.binary
    in_time_order = are_in_time_order(offline.periods)
    recipe = Recipe(offline.counts.astype(np.int64), offline.period_means, "empirical", in_time_order=in_time_order)
    sizes, means = offline.adjusted()
    return {
        "offline_data": OfflineData(recipe),
        "offline_counts": sizes,
        "offline_sample_means": means,
        "sigma": 0.5 if binary else _policy_sigma(offline, online, sigma),
        "reward_law": "bernoulli" if binary else "gaussian",
    }


def _policy_sigma(offline: Statistics, online: Statistics, sigma: float | None) -> float:
    """σ from both logs, unless the online rewards are clearly noisier: a large, quiet log would drown them out."""
    pooled = noise_variances([offline, online], sigma).mean()
    own = noise_variances([online], sigma).mean()
    noisier = not online.binary and online.sizes.sum() >= MIN_REWARDS_FOR_NOISE and own > 2 * pooled
    return math.sqrt(np.nan_to_num(own if noisier else pooled, nan=1.0))


def capped(log: Log | None, cap: float | None) -> Log | None:
    if log is None or cap is None or cap == np.inf or not log.counts.any() or (log.binary and cap >= 1):
        return log
    if log.detail.events is None:
        raise ValueError(f"{log.source}: a cap needs a row for each reward. Cap the rewards before you add them up")
    arms = log.detail.events.arms.astype(np.intp)
    rewards = np.minimum(log.detail.events.rewards, cap)
    cells = arms + len(log.arms) * np.repeat(np.arange(len(log.periods)), log.period_counts.sum(axis=1))
    totals = np.bincount(cells, rewards, log.period_counts.size).reshape(log.period_counts.shape).astype(float)
    means = totals.sum(axis=0) / np.maximum(log.counts, 1)
    squares = np.bincount(arms, (rewards - means[arms]) ** 2, len(means))
    sds = np.where(log.counts > 1, np.sqrt(squares / np.maximum(log.counts - 1, 1)), np.nan)
    detail = replace(log.detail, events=log.detail.events._replace(rewards=rewards), splits=())
    return replace(log, means=means, sds=sds, binary=False, period_totals=totals, detail=detail)
