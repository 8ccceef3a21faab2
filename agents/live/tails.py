"""Heavy-tailed rewards. No test of two means holds its level for them, but one of capped (winsorised) means does."""

from dataclasses import replace

import numpy as np

from agents.live.statistics import Statistics
from offline_bandit_env import Log

# One reward carries an arm if it makes up this share of the variance, and lies this many SDs above the mean.
LONE_SHARE = 0.25
LONE_SDS = 4
# Between arms of one shape the skew cancels. So an arm is suspect if its SD is this many times its mean, and that
# ratio is this many times another arm's.
SKEWED = 1.0
UNLIKE = 2.0
CLEARING_SHARE = 0.03  # a suspect is cleared once no reward is known to make up this share of its variance


def tail_doubt(statistics: Statistics, arms: list[str], cap: float | None) -> str | None:
    """The doubt about the first arm whose total may rest on a few outliers, if there is one."""
    if statistics.binary or cap == np.inf:
        return None
    means = statistics.means
    with np.errstate(divide="ignore", invalid="ignore"):
        variances = statistics.squares / (statistics.sizes - 1)
        excess = np.maximum(statistics.largest - means, 0) ** 2
        ratios = np.where((means > 0) & (variances > 0), np.sqrt(variances) / means, np.nan)
    lone = (excess > LONE_SHARE * statistics.squares) & (excess > LONE_SDS**2 * variances) & (variances > 0)
    unlike = (ratios > SKEWED) & (ratios > UNLIKE * np.nan_to_num(ratios, nan=np.inf).min())
    suspects = np.flatnonzero(lone | (unlike & ~(excess <= CLEARING_SHARE * statistics.squares)))
    if len(suspects) == 0:
        return None
    arm = suspects[0]
    if lone[arm]:
        finding = f"carry the total of “{arms[arm]}”: one is {statistics.largest[arm]:,g}"
    else:
        finding = f"may carry the total of “{arms[arm]}”: their SD is {np.sqrt(variances[arm]):.3g}"
    remedy = "Give a lower --cap" if cap else "Give --cap X to compare rewards capped at X (cap= in Python)"
    return (
        f"a few large rewards {finding}, and their mean is {means[arm]:.3g}. {remedy}, or --cap inf if you know that "
        "far larger ones cannot occur"
    )


def capped(log: Log | None, cap: float | None) -> Log | None:
    """The log with every reward above `cap` lowered to it."""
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
