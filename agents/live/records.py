"""What a live experiment shows so far, as plain records."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from agents.matrices import NumbersT
from offline_bandit_env.checks import Floats

if TYPE_CHECKING:
    import polars as pl


class ArmReadout(NamedTuple):
    """The figures of one arm in a `Readout`, from the online rewards alone.

    A figure that cannot be known yet is NaN. So are the interval and the posterior figures while there is a doubt.

    Attributes:
        count: The number of rewards.
        mean: Their mean.
        lift: The arm's mean minus the control's, compared within periods, in the units of the reward.
        low: The lower end of the lift's confidence interval, which holds at every look and for all arms at once.
        high: The upper end of that interval.
        chance_best: The posterior probability that this arm is the best. It is not the arm's share of the traffic.
        expected_loss: The posterior mean of the reward that is lost per pull by choosing this arm over the best.
    """

    count: int  # type: ignore[assignment]
    mean: float
    lift: float
    low: float
    high: float
    chance_best: float
    expected_loss: float


class Interval(NamedTuple, Generic[NumbersT]):
    """An estimate, with the two ends of its confidence interval."""

    estimate: NumbersT
    low: NumbersT
    high: NumbersT


class Course(NamedTuple):
    """How an experiment went. Each array has one row per period, and one column per arm."""

    periods: list[str]
    shares: Floats  # of that period's pulls
    lifts: Floats  # over the control, in all periods up to that one
    is_relative: bool  # whether they are shares of the control's mean


@dataclass(frozen=True, eq=False)
class Readout:
    """The analysis of a live experiment so far, with each arm's lift and the verdict.

    Attributes:
        arms: An `ArmReadout` per arm, by name.
        control: The arm that lifts are measured from.
        beats_control: The arms whose confidence interval for the lift lies wholly on the better side of 0.
        winner: The arm that beats every other by the always-valid test, or None.
        recommended: The winner, or else the arm to take if the choice cannot wait, by both logs together, or None.
        more_traffic: About how many more pulls a winner would take on an even split, if the gaps are real, or None.
        goal: "max" if a higher reward is better, or "min" if a lower one is.
        alpha: The significance level, which is the largest probability of a wrong winner.
        cap: The value at which rewards are capped (winsorised), or None.
        binary: Whether the rewards are 0 and 1.
        periods: The number of periods in the analysis.
        open_pulls: The number of pulls that are left out because their attribution window is still open.
        log: A dict of what the offline log contributed, such as its "samples" and its "favourite" arm, or None.
        adjusted_means: Each arm's estimated mean, had all arms run in the same periods.
        chances_best_with_log: Each arm's posterior probability of being the best, given any offline log too.
        relative_lifts: Each arm's lift as a share of the control's mean, with the fields `estimate`, `low` and `high`.
        metric: The name of the reward, from the log's column headings.
        pulls_are: What the counts count, such as "visitors" or "emails", from those headings too.
        first_period: The name of the earliest period in the analysis, such as its date, or "" if it has none.
        last_period: That of the latest.
        doubts: The problems that withhold the verdict. While there are any, no arm wins or beats the control.
        by: The column that the analysis is stratified by, or None.
        segments: A `Readout` for each value of that column.
    """

    arms: dict[str, ArmReadout]
    control: str
    beats_control: list[str]
    winner: str | None
    recommended: str | None
    more_traffic: int | None
    goal: str
    alpha: float
    cap: float | None
    binary: bool
    periods: int
    open_pulls: int
    log: dict[str, Any] | None
    adjusted_means: dict[str, float]
    chances_best_with_log: dict[str, float]
    relative_lifts: dict[str, Interval[float]]
    metric: str
    pulls_are: str
    first_period: str
    last_period: str
    doubts: tuple[str, ...]
    course: Course = field(repr=False)  # for the page
    by: str | None = None
    segments: dict[str, "Readout"] = field(default_factory=dict)

    def to_frame(self) -> "pl.DataFrame":
        """Return a Polars frame with a row per arm: of the whole experiment, whose "segment" is null, then of each."""
        import polars as pl

        return pl.DataFrame(readout_rows(self), infer_schema_length=None)


def readout_rows(readout: Readout) -> list[dict[str, object]]:
    """One row per arm, for the whole experiment and then for each segment."""
    rows = []
    for segment, part in [(None, readout), *readout.segments.items()]:
        for arm, figures in part.arms.items():
            names = {"segment": segment, "arm": arm} if readout.segments else {"arm": arm}
            verdict = {"beats_control": arm in part.beats_control, "winner": arm == part.winner}
            rows.append({**names, **figures._asdict(), **verdict, **_further_figures(part, arm)})
    return rows


def readout_document(readout: Readout) -> dict[str, object]:
    """The read-out as `readout --json` prints it."""
    by_arm = ("adjusted_means", "chances_best_with_log", "relative_lifts", "course")
    document = {name: value for name, value in vars(readout).items() if name not in by_arm}
    arms = {arm: figures._asdict() | _further_figures(readout, arm) for arm, figures in readout.arms.items()}
    segments = {name: readout_document(part) for name, part in readout.segments.items()}
    return document | {"arms": arms, "segments": segments}


def _further_figures(readout: Readout, arm: str) -> dict[str, float]:
    relative = readout.relative_lifts[arm]
    return {
        "adjusted_mean": readout.adjusted_means[arm],
        "relative_lift": relative.estimate,
        "relative_low": relative.low,
        "relative_high": relative.high,
        "chance_best_with_log": readout.chances_best_with_log[arm],
    }
