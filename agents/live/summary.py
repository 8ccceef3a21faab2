"""The read-out: the lifts and the verdict, with the posterior figures for a choice that cannot wait."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from agents.bandit.auto import AutoState, AutoUCB, Hypothesis, Posterior, belief_of
from agents.bandit.top_two import common_shift, mean_given_shift, set_posterior_means, trust_and_posteriors
from agents.live import analysis
from agents.live.analysis import AnalysisSet, Interval
from agents.live.shares import contradicted_arms, resume
from agents.live.state import ExperimentState
from agents.live.statistics import Statistics, noise_variances
from offline_bandit_env.checks import Floats

if TYPE_CHECKING:
    import polars as pl

GRID_ARMS = 10  # the grid of the posterior's integral is fine around so many of the best arms,
GRID_SDS = 9  # within so many standard deviations
POSTERIOR_DRAWS = 10_000
_MORE_TRAFFIC = np.geomspace(1e-3, 1e4, 400)[:, None]  # as multiples of the traffic so far


class ArmReadout(NamedTuple):
    """The figures of one arm in a `Readout`, from the online rewards alone.

    A figure that cannot be known yet is NaN. So are the interval and the posterior figures while there is a doubt.
    """

    #: The number of rewards.
    count: int  # type: ignore[assignment]
    mean: float  #: Their mean.
    lift: float  #: The arm's mean minus the control's, compared within periods, in the units of the reward.
    low: float  #: The lower end of the lift's confidence interval, which holds at every look and for all arms at once.
    high: float  #: The upper end of that interval.
    chance_best: float  #: The posterior probability that this arm is the best, which is not its share of the traffic.
    expected_loss: float  #: The posterior mean of the reward lost per pull by choosing this arm over the best.


class Course(NamedTuple):
    """How an experiment went. Each array has one row per period, and one column per arm."""

    periods: list[str]
    shares: Floats  # of that period's pulls
    lifts: Floats  # over the control, in all periods up to that one
    is_relative: bool  # whether they are shares of the control's mean


@dataclass(frozen=True, eq=False)
class Readout:
    """Each arm's lift and the verdict so far. `goal`, `alpha` and `cap` are those of the `Experiment`."""

    arms: dict[str, ArmReadout]  #: An `ArmReadout` per arm, by name.
    control: str  #: The arm that lifts are measured from.
    beats_control: list[str]  #: The arms whose lift has its whole confidence interval on the better side of 0.
    winner: str | None  #: The arm that beats every other by the always-valid test, or None.
    recommended: str | None  #: The winner, or else the arm to take now, by both logs together, or None.
    more_traffic: int | None  #: About how many more pulls an even split needs for a winner, if the gaps are real.
    goal: str
    alpha: float
    cap: float | None
    binary: bool  #: Whether the rewards are 0 and 1.
    periods: int  #: The number of periods in the analysis.
    open_pulls: int  #: The number of pulls that are left out because their attribution window is still open.
    log: dict[str, Any] | None  #: What any offline log contributed, such as its "samples" and "favourite" arm.
    adjusted_means: dict[str, float]  #: Each arm's estimated mean, had all arms run in the same periods.
    chances_best_with_log: dict[str, float]  #: Each arm's probability of being the best, given any offline log too.
    relative_lifts: dict[str, Interval[float]]  #: Each lift over the control's mean: `estimate`, `low` and `high`.
    metric: str  #: The name of the reward, from the log's column headings.
    pulls_are: str  #: What the counts count, such as "visitors" or "emails", from those headings too.
    doubts: tuple[str, ...]  #: What withholds the verdict. While there are any, no arm wins or beats the control.
    course: Course = field(repr=False)  # for the page
    by: str | None = None  #: The column that the analysis is stratified by, or None.
    segments: dict[str, "Readout"] = field(default_factory=dict)  #: One for each value of that column.

    def to_frame(self) -> "pl.DataFrame":
        """Return a Polars frame with a row per arm: of the whole experiment, whose "segment" is null, then of each."""
        import polars as pl

        return pl.DataFrame(readout_rows(self), infer_schema_length=None)


def readout_rows(readout: Readout) -> list[dict[str, object]]:
    rows = []
    for segment, part in [(None, readout), *readout.segments.items()]:
        for arm, figures in part.arms.items():
            names = {"segment": segment, "arm": arm} if readout.segments else {"arm": arm}
            verdict = {"beats_control": arm in part.beats_control, "winner": arm == part.winner}
            rows.append({**names, **figures._asdict(), **verdict, **_further_figures(part, arm)})
    return rows


def readout_document(readout: Readout) -> dict[str, object]:
    by_arm = ("adjusted_means", "chances_best_with_log", "relative_lifts", "course")
    document = {name: value for name, value in vars(readout).items() if name not in by_arm}
    arms = {arm: figures._asdict() | _further_figures(readout, arm) for arm, figures in readout.arms.items()}
    segments = {name: readout_document(part) for name, part in readout.segments.items()}
    names = readout.course.periods or [""]
    return document | {"arms": arms, "segments": segments, "first_period": names[0], "last_period": names[-1]}


def _further_figures(readout: Readout, arm: str) -> dict[str, float]:
    lift, low, high = readout.relative_lifts[arm]
    relative = {"relative_lift": lift, "relative_low": low, "relative_high": high}
    with_log = readout.chances_best_with_log[arm]
    return {"adjusted_mean": readout.adjusted_means[arm], **relative, "chance_best_with_log": with_log}


def make_readout(state: ExperimentState, winner: int | None, doubts: tuple[str, ...]) -> Readout:
    """`winner` is that of the online rewards. Doubts leave only the counts, the means and the observed lifts."""
    data = state.analysis_set()
    settings = data.settings
    online = data.raw_online
    gains = analysis.gains_over_control(data)
    trust = math.nan
    if doubts:
        unknown = np.full(len(data.arms), np.nan)
        probabilities = unknown
        losses = unknown
        with_log = unknown
        gains = Interval(gains.estimate, unknown, unknown)
        choice = None
    else:
        probabilities, losses = _best_probabilities_and_losses(data.online, settings.sigma)
        with_log = probabilities
        choice = None if np.isnan(losses).all() else int(np.nanargmin(losses))
        if data.offline.sizes.any():
            choice, with_log, trust = _recommend_with_log(data)
    if winner is not None or not (_arms_differ(data.online) or _arms_differ(data.offline)):
        choice = winner
    needs_more = winner is None and not doubts and bool(online.sizes.any())
    lifts = Interval(-gains.estimate, low=-gains.high, high=-gains.low) if settings.goal == "min" else gains
    figures = _by_arm(data, np.where(online.sizes > 0, online.means, np.nan), *lifts, probabilities, losses)
    relative = _by_arm(data, *analysis.relative_lifts(online, data.control, lifts))
    effective_sizes, adjusted_means = online.adjusted()
    adjusted_means[effective_sizes == 0] = np.nan
    course = _course(online, data.control)
    return Readout(
        arms={arm: ArmReadout(int(size), *figures[arm]) for arm, size in zip(data.arms, online.sizes, strict=True)},
        control=data.arms[data.control],
        beats_control=[arm for arm, low in zip(data.arms, gains.low, strict=True) if low > 0],
        winner=None if winner is None else data.arms[winner],
        recommended=None if choice is None else data.arms[choice],
        more_traffic=more_traffic(data) if needs_more else None,
        goal=settings.goal,
        alpha=settings.alpha,
        cap=None if settings.cap == math.inf else settings.cap,
        binary=online.binary,
        periods=len(course.periods),
        open_pulls=int(data.pulled.sizes.sum() - online.sizes.sum()) + state.left_out,
        log=_contribution_of_log(data, winner, needs_more, trust) if data.offline.sizes.any() else None,
        adjusted_means=dict(zip(data.arms, adjusted_means.tolist(), strict=True)),
        chances_best_with_log=dict(zip(data.arms, with_log.tolist(), strict=True)),
        relative_lifts={arm: Interval(*row) for arm, row in relative.items()},
        metric=state.metric,
        pulls_are=state.pulls_are,
        course=course,
        doubts=doubts,
    )


def _by_arm(data: AnalysisSet, *columns: Floats) -> dict[str, list[float]]:
    rows = np.column_stack(columns) + 0.0  # adding 0 turns −0 into 0
    return dict(zip(data.arms, rows.tolist(), strict=True))


def _arms_differ(statistics: Statistics) -> bool:
    sizes, means = statistics.adjusted()
    return len(set(means[sizes > 0].tolist())) > 1


def more_traffic(data: AnalysisSet, shares: Floats | None = None) -> int | None:
    """The further pulls that a winner needs, if the gaps stay as they are. Without `shares`, they are split evenly."""
    leader = data.online.leader()
    if shares is None:
        shares = np.full(len(data.arms), 1 / len(data.arms))
    size_per_pull = shares[leader] * shares / np.maximum(shares[leader] + shares, 1e-300)
    more = _MORE_TRAFFIC * data.online.sizes.sum()
    seen = analysis.contrast(data.online, leader, data.settings.sigma)
    enough = more[analysis.winner_test(data, leader)(seen._replace(size=seen.size + more * size_per_pull))]
    return math.ceil(float(f"{enough[0, 0]:.2g}")) if len(enough) else None


def _contribution_of_log(data: AnalysisSet, winner: int | None, needs_more: bool, trust: float) -> dict[str, object]:
    offline = data.offline
    without = replace(data, offline=Statistics.of(None, data.arms), bound=np.full(len(data.arms), math.inf))
    return {
        "samples": int(offline.sizes.sum()),
        "favourite": data.arms[offline.leader()] if _arms_differ(offline) else None,
        "missing_arms": [arm for arm, size in zip(data.arms, offline.sizes, strict=True) if not size],
        "has_bound": bool(np.isfinite(data.bound).any()),
        "hastened_the_winner": winner is not None and without.winner != winner,
        "more_traffic_without": more_traffic(without) if needs_more else None,
        "contradicted_arms": contradicted_arms(data),
        "trust": trust,
    }


def _course(online: Statistics, control: int) -> Course:
    means = online.period_means
    weights = analysis.pair_weights(online.counts, control)
    sums = online.by_period(np.stack([online.counts, weights, weights * means, weights * means[:, [control]]], axis=1))
    counts = sums[:, 0]
    sizes, own, controls = sums[:, 1:].cumsum(axis=0).swapaxes(0, 1)
    is_relative = bool(controls[-1:, control].sum() > 0)
    scale = controls if is_relative else sizes
    lifts = np.divide(own - controls, scale, out=np.full(scale.shape, np.nan), where=scale > 0)
    return Course(online.period_names, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), lifts, is_relative)


def _best_probabilities_and_losses(statistics: Statistics, sigma: float | None) -> tuple[Floats, Floats]:
    from scipy.special import betainc, ndtr  # slow to load

    sizes, means = statistics.adjusted()
    variances = noise_variances([statistics], sigma)
    probabilities = np.full(len(sizes), np.nan)
    losses = np.full(len(sizes), np.nan)
    known = (sizes > 0) & np.isfinite(variances)
    if known.sum() < 2:
        return probabilities, losses
    sizes = sizes[known]
    means = means[known]
    sds = np.sqrt(variances[known] / sizes)
    if statistics.binary:
        # The prior has the rate of all arms together, and holds one rare outcome. A flat one would lie near 50%.
        pooled = (sizes @ means + 0.5) / (sizes.sum() + 1)
        prior_size = 1 / min(pooled, 1 - pooled)
        ones = prior_size * pooled + sizes * means
        zeros = prior_size * (1 - pooled) + sizes * (1 - means)
        means = ones / (ones + zeros)
        sds = np.sqrt(means * (1 - means) / (ones + zeros + 1))
    picks = np.union1d(np.argsort(means + 3 * sds)[-GRID_ARMS:], np.argmax(means - 3 * sds))
    grid = np.unique(means[picks] + sds[picks] * np.linspace(-GRID_SDS, GRID_SDS, 120)[:, None])[:, None]
    if statistics.binary:
        grid = grid.clip(0, 1)
        below = betainc(ones, zeros, grid)
    else:
        below = ndtr((grid - means) / sds)
    middles = np.maximum((below[1:] + below[:-1]) / 2, 1e-300)
    # In each cell of the grid: the probability that this arm lies there, and all others below.
    wins = np.diff(below, axis=0) * middles.prod(axis=1, keepdims=True) / middles
    probabilities[known] = wins.sum(axis=0) / wins.sum()
    best = np.average((grid[1:, 0] + grid[:-1, 0]) / 2, weights=np.diff(below.prod(axis=1)))
    losses[known] = np.maximum(best - means, 0)
    return probabilities, losses


def _recommend_with_log(data: AnalysisSet) -> tuple[int, Floats, float]:
    """By `auto-ucb`'s posterior: the arm of the best mean, each one's probability of being best, and the trust."""
    state, _ = resume(AutoUCB(anytime=True), data)
    means = np.zeros(len(data.arms))
    set_posterior_means(state, means)
    means[data.offline.sizes + data.online.sizes == 0] = -np.inf
    trust, if_holds, if_uninformative = trust_and_posteriors(state)
    held = _simulate_best(state, state.holds, if_holds)
    other = _simulate_best(state, state.uninformative, if_uninformative)
    belief = belief_of(state)
    assert belief is not None
    return int(means.argmax()), trust * held + (1 - trust) * other, belief.trust


def _simulate_best(state: AutoState, hypothesis: Hypothesis, posterior: Posterior) -> Floats:
    """Given the common shift, the arms are independent, and each one's mean is linear in that shift."""
    shift, shift_sd = common_shift(posterior)
    arms = range(len(state.scaled_means))
    means, sds = np.transpose([mean_given_shift(state, hypothesis, arm, shift) for arm in arms])
    slopes = np.array([mean_given_shift(state, hypothesis, arm, shift + shift_sd)[0] for arm in arms]) - means
    normals = np.random.default_rng(0).standard_normal((POSTERIOR_DRAWS, len(arms) + 1))
    draws = means + slopes * normals[:, :1] + sds * normals[:, 1:]
    return np.bincount(draws.argmax(axis=1), minlength=len(arms)) / POSTERIOR_DRAWS
