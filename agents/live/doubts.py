"""The checks that can withhold a verdict, which `CHECKS` lists. A doubt names the option that settles it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agents.bandit.evidence import Contrast
from agents.live.analysis import AnalysisSet, contrast, pair_weights
from agents.live.statistics import Statistics, noise_variances
from agents.reporting.wording import amount, named
from offline_bandit_env import Log
from offline_bandit_env.checks import Floats, unknown_name
from offline_bandit_env.logs.log import UNKNOWN_NOISE, Split, aligned
from offline_bandit_env.logs.options import quoted

CHECK_LEVEL = 0.001  # strict, as the tests run at every look
CHANGING_LIFT = "changing-lift"
MOVED_SHARES = "moved-shares"

LONE_SHARE = 0.25  # one reward carries an arm if it makes up this share of the variance,
LONE_SDS = 4  # and lies this many SDs above the mean
SKEWED = 1.0  # an arm is suspect if its SD is this many times its mean,
UNLIKE = 2.0  # and that ratio this many times another arm's, as between arms of one shape the skew cancels
CLEARING_SHARE = 0.03  # a suspect is cleared once no reward is known to make up this share of its variance

BINOMIAL_ODDS = 20  # a verdict needs this likelihood ratio for the binomial variance,
OVERDISPERSION = 6  # against this many times that variance

STEADY_SDS = 3  # a lift that exceeds this many of its SDs between periods does not depend on their differences
MIN_OUTCOMES = 5  # a period counts once each arm can expect this many of the rarer outcome,
MIN_REWARDS = 30  # or has this many other rewards

MIN_PULLS_PER_CELL = 5  # with fewer, a column counts rows and holds no periods
AGAINST_A_CLAIM = 0.5  # the standard errors by which a column must cut a lead to put a claim in doubt,
AGAINST_THE_ORDER = 3  # or the mere order
LITTLE_OVERLAP = 0.1  # the share of the data that is left for comparing arms within a label

STRAY_SHARE = 0.01  # an arm with less than this share of the busiest arm's pulls may be a fault of the logging
UNEVEN = 1.1  # pulls in this ratio did not come from even shares


class Check(NamedTuple):
    """One reason to withhold a verdict. It reads the counts at every look, or the log once, or both."""

    of_counts: Callable[[AnalysisSet], str | None] | None = None
    of_log: Callable[[AnalysisSet, Log], str | None] | None = None
    name: str | None = None  # by which `accept` turns it off, if it may
    only_for_next: bool = False


def doubts_about_counts(data: AnalysisSet) -> list[str]:
    found = [check.of_counts(data) for check in CHECKS if check.of_counts and check.name not in data.settings.accept]
    return [doubt for doubt in found if doubt]


def doubt_about_log(data: AnalysisSet, log: Log, is_for_next: bool) -> str | None:
    """The first about the log on which the verdict rests. Only a new experiment has its other columns."""
    checks = [check for check in CHECKS if is_for_next or not check.only_for_next]
    found = (check.of_log(data, log) for check in checks if check.of_log and check.name not in data.settings.accept)
    return next(filter(None, found), None)


def names_of_checks(accept: str | Iterable[str] | None) -> tuple[str, ...]:
    names = tuple(accept.split(",") if isinstance(accept, str) else accept or ())
    known = sorted({check.name for check in CHECKS if check.name})
    for name in names:
        if name not in known:
            raise unknown_name("doubt to accept", name, known)
    return names


def _is_significant(chi_square: float, freedom: int, level: float = CHECK_LEVEL) -> bool:
    from scipy.special import chdtrc  # slow to load

    return bool(freedom > 0 and chdtrc(freedom, chi_square) < level)


def _unknown_noise(data: AnalysisSet, log: Log) -> str | None:
    return None if data.online.shows_noise(data.settings.sigma) else f"{log.source}: {UNKNOWN_NOISE}"


def _heavy_tails(data: AnalysisSet) -> str | None:
    """No test of two means holds its level where a total may rest on a few outliers, but one of capped means does."""
    rewards = data.raw_online
    if data.winner is not None and not rewards.sizes.any():
        rewards = data.offline.oriented(data.settings.goal)  # which undoes the mirroring
    if rewards.binary or data.settings.cap == math.inf:
        return None
    means = rewards.means
    with np.errstate(divide="ignore", invalid="ignore"):
        variances = rewards.squares / (rewards.sizes - 1)
        excess = np.maximum(rewards.largest - means, 0) ** 2
        ratios = np.where((means > 0) & (variances > 0), np.sqrt(variances) / means, np.nan)
    lone = (excess > LONE_SHARE * rewards.squares) & (excess > LONE_SDS**2 * variances) & (variances > 0)
    unlike = (ratios > SKEWED) & (ratios > UNLIKE * np.nan_to_num(ratios, nan=np.inf).min())
    suspects = np.flatnonzero(lone | (unlike & ~(excess <= CLEARING_SHARE * rewards.squares)))
    if len(suspects) == 0:
        return None
    arm = suspects[0]
    if lone[arm]:
        finding = f"carry the total of “{data.arms[arm]}”: one is {rewards.largest[arm]:,g}"
    else:
        finding = f"may carry the total of “{data.arms[arm]}”: their SD is {np.sqrt(variances[arm]):.3g}"
    cap = "a lower --cap" if data.settings.cap else "--cap X to compare rewards capped at X (cap= in Python)"
    remedy = f"Give {cap}, or --cap inf if you know that far larger ones cannot occur"
    return f"a few large rewards {finding}, and their mean is {means[arm]:.3g}. {remedy}"


def _overdispersion(data: AnalysisSet) -> str | None:
    """Totals that were taken as numbers of successes must vary as such, and not as sums of money do."""
    if not data.assumes_successes:
        return None
    chi_square, freedom = _binomial_misfit(data.raw_online.counts, data.raw_online.totals)
    remedy = "Give record(arm, successes=..., count=...) if each reward is 0 or 1, or else mean= and sd="
    if _is_significant(chi_square, freedom):
        ratio = f"{chi_square / freedom:.1f}"
        return f"the recorded totals have {ratio} times the variance of successes, and may be sums of amounts. {remedy}"
    log_odds = (freedom * math.log(OVERDISPERSION) - chi_square * (1 - 1 / OVERDISPERSION)) / 2
    if log_odds < math.log(BINOMIAL_ODDS) and data.claims:
        return f"the batches do not yet show whether the recorded totals are successes, or sums of amounts. {remedy}"
    return None


def _binomial_misfit(counts: Floats, totals: Floats) -> tuple[float, int]:
    """Pearson's χ² and its degrees of freedom, for rates that are an arm's effect times a period's."""
    arm_effects = np.ones(counts.shape[1])
    for _ in range(20):  # iterative proportional fitting
        period_effects = totals.sum(axis=1) / np.maximum(counts @ arm_effects, 1e-300)
        arm_effects = totals.sum(axis=0) / np.maximum(period_effects @ counts, 1e-300)
    rates = np.outer(period_effects, arm_effects)
    variances = counts * rates * (1 - rates)
    used = variances > 0
    chi_square = ((totals - counts * rates)[used] ** 2 / variances[used]).sum()
    freedom = used.sum() - used.any(axis=1).sum() - used.any(axis=0).sum() + used.any()
    return float(chi_square), max(int(freedom), 0)


def _sample_ratio_mismatch(data: AnalysisSet) -> str | None:
    """Pearson's test of the planned split, among the arms in play and any that were planned and never seen."""
    split = data.settings.split
    if split is None:
        return None
    if isinstance(split, str):
        split = dict.fromkeys(data.arms, 1.0)
    remedy = "Find the cause, or correct or omit --split"
    counts = dict(zip(data.arms, data.pulled.sizes.tolist(), strict=True))
    if unplanned := [arm for arm in data.arms if counts[arm] and not split.get(arm)]:
        return f"{named(*unplanned)} had traffic, which --split does not plan for. {remedy}"
    planned = {arm: share for arm, share in split.items() if share and arm not in data.pulled.omitted_arms}
    observed = np.array([counts.get(arm, 0.0) for arm in planned])
    if not observed.any():
        return None
    expected = observed.sum() * np.array(list(planned.values())) / sum(planned.values())
    excess = (observed - expected) ** 2 / expected
    if not _is_significant(excess.sum(), len(planned) - 1):
        return None
    short = int(np.where(observed < expected, excess, -1).argmax())
    finding = f"“{list(planned)[short]}” has {observed[short] / observed.sum():.2%} of the traffic"
    plan = f"--split plans {expected[short] / observed.sum():.2%}"
    return f"a sample ratio mismatch: {finding}, where {plan}. Users may be missing from its log. {remedy}"


def _changing_lift(data: AnalysisSet) -> str | None:
    """As after a novelty effect. A lift is steady if its difference or its ratio is, as the base rate may move."""
    if len(set(data.raw_online.periods)) < 2 or not data.online.sizes.any():
        return None
    for better, worse in sorted(data.claims):
        pair = data.raw_online.of_arms([better, worse])
        pair = pair.of_periods(pair.counts.min(axis=1) > 0)
        level = CHECK_LEVEL / len(data.claims)
        change = _change_of_lift(pair, data.settings.sigma, level, relative=False)
        if change and (pair.totals >= 0).all() and pair.totals.any(axis=0).all():
            change = _change_of_lift(pair, data.settings.sigma, level, relative=True)
        if change and not _overdispersion(data):  # sums of money would only seem to change
            finding = f"the lift of “{data.arms[better]}” over “{data.arms[worse]}” is changing: {change}"
            remedy = f"Leave out faulty or early periods with --since or --until, or give --accept {CHANGING_LIFT}"
            return f"{finding}. {remedy} for a verdict on the average of the periods run"
    return None


def _changing_lift_by_unnamed_time(data: AnalysisSet, log: Log) -> str | None:
    split = next((split for split in log.detail.splits if split.kind == "time"), None)
    if split is None or "period" in log.columns:
        return None
    doubt = _changing_lift(replace(data, raw_online=_statistics_of(log, data, split)))
    return doubt and f"{log.source}: by --period {quoted(split.heading)}, {doubt}"


def _change_of_lift(pair: Statistics, sigma: float | None, level: float, relative: bool) -> str | None:
    """In words, if Cochran's Q finds one, and DerSimonian and Laird's variance between periods is large."""
    periods, lifts, precisions = _lifts_by_period(pair, sigma, relative)
    freedom = len(periods) - 1
    if freedom < 1:
        return None
    mean = np.average(lifts, weights=precisions)
    residuals = precisions * (lifts - mean) ** 2
    between = (residuals.sum() - freedom) / (precisions.sum() - precisions @ precisions / precisions.sum())
    if not (_is_significant(residuals.sum(), freedom, level) and mean**2 < STEADY_SDS**2 * between):
        return None
    half = len(periods) // 2
    early = f"{_lift_as_text(pair, periods[:half])} in the first half of the periods"
    late = f"{_lift_as_text(pair, periods[half:])} in the second"
    return f"it averages {early} and {late}, and {periods[residuals.argmax()]} stands out most"


def _lifts_by_period(pair: Statistics, sigma: float | None, relative: bool) -> tuple[list[str], Floats, Floats]:
    counts = pair.counts
    means = pair.period_means
    shares = counts / counts.sum(axis=1, keepdims=True)
    weights = pair_weights(counts, 0)[:, 1]
    pooled = (shares * means).sum(axis=1)
    gaps = means[:, 0] - means[:, 1]
    units = np.ones(len(gaps))
    if relative:  # the second arm's mean, if the ratio is steady
        units = pooled / (shares[:, 0] * (weights @ means[:, 0]) / (weights @ means[:, 1]) + shares[:, 1])
    if pair.binary:
        steady_gaps = units * (weights @ gaps) / (weights @ units)
        fitted = (pooled[:, None] + steady_gaps[:, None] * shares[:, ::-1] * [1, -1]).clip(0, 1)
        noise = fitted * (1 - fitted)
        sufficiency = counts * np.minimum(fitted, 1 - fitted) / MIN_OUTCOMES
    else:
        noise = np.fmax(noise_variances([pair], None), 0 if sigma is None else sigma**2)
        sufficiency = counts / MIN_REWARDS
    gap = pair.by_period(weights * gaps)
    unit = pair.by_period(weights * units)
    variance = pair.by_period(weights**2 * (noise / counts).sum(axis=1))
    kept = (pair.by_period(sufficiency) >= 1).all(axis=1) & (variance > 0) & (unit > 0)
    return np.array(pair.period_names)[kept].tolist(), gap[kept] / unit[kept], unit[kept] ** 2 / variance[kept]


def _lift_as_text(pair: Statistics, periods: list[str]) -> str:
    part = pair.of_periods(np.isin(pair.periods, periods))
    own, rival = np.average(part.period_means, axis=0, weights=pair_weights(part.counts, 0)[:, 1])
    return f"{own / rival - 1:+.1%}" if min(own, rival) > 0 else f"{own - rival:+.3g}"


def moved_shares(data: AnalysisSet, log: Log, is_basis: bool = True) -> str | None:
    """Says so if comparing the arms within another column reverses their order, or undoes a claim based on the log."""
    for split in log.detail.splits:
        whole = _statistics_of(log, data).oriented(data.settings.goal)
        finer = _statistics_of(log, data, split).oriented(data.settings.goal)
        has_enough = whole.sizes.sum() >= MIN_PULLS_PER_CELL * np.count_nonzero(split.counts)
        if not (has_enough and _shares_differ(whole, finer, split)):
            continue
        lost = _claims_from(whole, data) - _claims_from(finer, data) if is_basis else set()
        for arm in sorted({whole.leader(), *(better for better, _ in lost)}):
            overall = contrast(whole, arm, data.settings.sigma)
            within = contrast(finer, arm, data.settings.sigma)
            cut = (overall.gap - within.gap) / np.sqrt(overall.noise)
            if _undermines(split, overall, within, cut, [worse for better, worse in lost if better == arm]):
                rival = int(cut.argmax())
                lead = f"“{data.arms[arm]}” over “{data.arms[rival]}” by {amount(overall.gap[rival], whole.binary)}"
                effect = "reverses the order" if (within.gap[overall.gap >= 0] < 0).any() else "leaves no winner"
                effect += f", with a lead of {amount(within.gap[rival], whole.binary)}"
                return f"{log.source}: the totals favour {lead}, but {_how_to_stratify(log, split, effect)}"
    return None


def _claims_from(rewards: Statistics, data: AnalysisSet) -> set[tuple[int, int]]:
    return (replace(data, online=rewards) if data.pulled.sizes.any() else replace(data, offline=rewards)).claims


def _undermines(
    split: Split, overall: Contrast[Floats], within: Contrast[Floats], cut: Floats, unproved: list[int]
) -> bool:
    """Whether the column cuts an arm's lead too far. The arm no longer beats the `unproved` rivals within it."""
    is_clear = cut * np.sqrt(within.size) > AGAINST_THE_ORDER
    is_shaken = cut * np.sqrt(overall.size) > AGAINST_A_CLAIM
    if split.kind in ("label", "joint"):
        if not within.size[overall.size > 0].all():  # it only describes the arms
            return False
        is_shaken &= is_clear | (within.size > LITTLE_OVERLAP * overall.size)  # else it leaves only noise
    return bool(is_shaken[unproved].any() or (is_clear & (overall.gap >= 0) & (within.gap < 0)).any())


def _statistics_of(log: Log, data: AnalysisSet, split: Split | None = None) -> Statistics:
    whole = replace(Statistics.of(log, data.arms), binary=log.binary and data.online.binary)
    if split is None:
        return whole
    periods = [split.values[value] for value in split.of_value]
    counts = aligned(log, split.counts, data.arms)
    return replace(whole, periods=periods, counts=counts, totals=aligned(log, split.totals, data.arms))


def _shares_differ(whole: Statistics, finer: Statistics, split: Split) -> bool:
    """Pearson's test that, within each period, the arm is independent of the column."""
    shares = whole.counts / np.maximum(whole.counts.sum(axis=1, keepdims=True), 1)
    expected = finer.counts.sum(axis=1, keepdims=True) * shares[split.of_period]
    possible = expected > 0
    chi_square = ((finer.counts - expected)[possible] ** 2 / expected[possible]).sum()
    parts = np.bincount(split.of_period, possible.any(axis=1), len(shares))
    return _is_significant(chi_square, (parts - 1).clip(0) @ (np.count_nonzero(shares, axis=1) - 1).clip(0))


def _how_to_stratify(log: Log, split: Split, effect: str) -> str:
    column = quoted(split.heading)
    accept = f"--accept {MOVED_SHARES}"
    if split.kind == "hour":
        remedy = f"Give --period {column} and --timezone with the time zone in which they were set, or shorter periods"
        return f"the arms' shares moved within the days, and comparing hour by hour {effect}. {remedy}, or {accept}"
    if split.kind == "day":
        return f"the arms' shares moved within the periods, and comparing day by day {effect}. Omit --period-length"
    if split.kind == "time" and ("period" not in log.columns or len(split.of_value) == len(split.values)):
        remedy = f"Give that option if it tells when the arms were shown, and {accept} if it comes later"
        return f"the arms' shares moved over time, and --period {column} {effect}. {remedy}"
    comparison = f"--by {column}, which compares within each,"
    remedy = "Give that option, or keep one value with --where"
    if split.kind == "joint" or "by" in log.columns:
        column = " and ".join(filter(None, [log.columns.get("by"), split.heading]))
        comparison = "comparing within them together"
        remedy = "Give any time as --period, and join the labels into one column for --by"
    finding = f"the arms' shares differ by {column}, and {comparison} {effect} (Simpson's paradox)"
    return f"{finding}. {remedy}. If the arm itself affects {column}, give {accept}"


def _undated_shares(data: AnalysisSet, log: Log) -> str | None:
    """`next` itself moves the shares, and a log of one period cannot show what that did to its winner."""
    if "period" in log.columns or data.settings.split or not data.pulled.sizes.any() or data.winner is None:
        return None
    counts = log.counts[log.counts > STRAY_SHARE * log.counts.max()]
    is_even = len(counts) > 1 and counts.max() <= UNEVEN * counts.min() + 3 * math.sqrt(counts.sum())
    if is_even or len(set(log.detail.whole_periods)) > 1 or log.doubts or doubts_about_counts(data):
        return None
    finding = f"{log.source} has no periods, and its arms had unequal shares. If those moved, a worse arm can lead"
    return f"{finding}. Add a column of dates, or give --accept {MOVED_SHARES} if they never did"


CHECKS = (
    Check(of_log=_unknown_noise),
    Check(_heavy_tails),
    Check(_overdispersion),
    Check(of_log=moved_shares, name=MOVED_SHARES),
    Check(_changing_lift, of_log=_changing_lift_by_unnamed_time, name=CHANGING_LIFT),
    Check(_sample_ratio_mismatch),
    Check(of_log=_undated_shares, name=MOVED_SHARES, only_for_next=True),
)
