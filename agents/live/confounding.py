"""Simpson's paradox: whether comparing the arms within another column of the log would change the answer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from agents.live.settings import MOVED_SHARES
from agents.live.statistics import Statistics
from agents.live.stopping import Claim, contrast
from offline_bandit_env import Log
from offline_bandit_env.logs.log import Split, aligned, quoted

MIN_PULLS_PER_CELL = 5  # with fewer, the column counts rows and holds no periods
LEVEL = 0.001  # of the test that the arms' shares differ
# In standard errors: how far the column must cut a lead to put a claim, or the mere order, in doubt.
AGAINST_A_CLAIM = 0.5
AGAINST_THE_ORDER = 3
LITTLE_OVERLAP = 0.1  # the share of the data that is left for comparing arms within a label


def confounding_doubt(
    log: Log, arms: list[str], statistics: Statistics, sigma: float | None, claims: Callable[[Statistics], set[Claim]]
) -> str | None:
    """Where shares and the base rate both moved, totals can favour the worse arm. Higher rewards must be better."""
    for split in log.detail.splits:
        finer = stratified(log, split, arms, statistics)
        if statistics.sizes.sum() < MIN_PULLS_PER_CELL * np.count_nonzero(split.counts):
            continue
        if not _shares_differ(finer, statistics, split):
            continue
        is_label = split.kind in ("label", "joint")
        lost = claims(statistics) - claims(finer)
        for arm in sorted({statistics.leader(), *(claim.better for claim in lost)}):
            overall = contrast(statistics, arm, sigma)
            within = contrast(finer, arm, sigma)
            if is_label and not within.size[overall.size > 0].all():  # it only describes the arms
                continue
            cut = (overall.gap - within.gap) / np.sqrt(overall.noise)
            is_reversed = (overall.gap >= 0) & (within.gap < 0)
            rivals = [claim.worse for claim in lost if claim.better == arm]
            is_clear = cut * np.sqrt(within.size) > AGAINST_THE_ORDER
            is_shaken = cut * np.sqrt(overall.size) > AGAINST_A_CLAIM
            if is_label:  # one that all but names the arm leaves only noise
                is_shaken &= is_clear | (within.size > LITTLE_OVERLAP * overall.size)
            if is_shaken[rivals].any() or (is_reversed & is_clear).any():
                effect = "reverses the order" if is_reversed.any() else "leaves no winner"
                rival = int(cut.argmax())
                unit, points = (100, " points") if statistics.binary else (1, "")
                lead = f"“{arms[arm]}” over “{arms[rival]}” by {unit * overall.gap[rival]:.2g}{points}"
                effect += f", with a lead of {unit * within.gap[rival]:+.2g}{points}"
                return f"{log.source}: the totals favour {lead}, but {_advice(log, split, effect)}"
    return None


def stratified(log: Log, split: Split, arms: list[str], statistics: Statistics) -> Statistics:
    """The same rewards, with the column's values as the periods."""
    return replace(
        statistics,
        periods=[split.values[value] for value in split.of_value],
        counts=aligned(log, split.counts, arms),
        totals=aligned(log, split.totals, arms),
    )


def _shares_differ(finer: Statistics, statistics: Statistics, split: Split) -> bool:
    """Pearson's test that, within each period, the arm is independent of the column."""
    shares = statistics.counts / np.maximum(statistics.counts.sum(axis=1, keepdims=True), 1)
    expected = finer.counts.sum(axis=1, keepdims=True) * shares[split.of_period]
    possible = expected > 0
    statistic = ((finer.counts - expected)[possible] ** 2 / expected[possible]).sum()
    parts = np.bincount(split.of_period, possible.any(axis=1), len(shares))
    freedom = (parts - 1).clip(0) @ (np.count_nonzero(shares, axis=1) - 1).clip(0)
    return bool(freedom > 0 and chdtrc(freedom, statistic) < LEVEL)


def _advice(log: Log, split: Split, effect: str) -> str:
    column = quoted(split.heading)
    accept = f"--accept {MOVED_SHARES}"
    if split.kind == "hour":
        return (
            f"the arms' shares moved within the days, and comparing hour by hour {effect}. Give --period {column} and "
            f"--timezone with the zone in whose days the shares were set, or a column of shorter periods, or {accept}"
        )
    if split.kind == "day":
        return f"the arms' shares moved within the periods, and comparing day by day {effect}. Omit --period-length"
    if split.kind == "time" and ("period" not in log.columns or len(split.of_value) == len(split.values)):
        return (
            f"the arms' shares moved over time, and --period {column} {effect}. Give that option if it tells when the "
            f"arms were shown, and {accept} if it comes later"
        )
    if split.kind == "joint" or "by" in log.columns:
        headings = " and ".join(filter(None, [log.columns.get("by"), split.heading]))
        return (
            f"the arms' shares differ by {headings}, and comparing within them together {effect} (Simpson's paradox). "
            f"Give any time as --period, and join the labels into one column for --by. If the arm itself affects them, "
            f"give {accept}"
        )
    return (
        f"the arms' shares differ by {column}, and --by {column}, which compares within each, {effect} (Simpson's "
        f"paradox). Give that option, or keep one value with --where. If the arm itself affects {column}, give {accept}"
    )
