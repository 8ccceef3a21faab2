"""What a live experiment shows so far."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import polars as pl


class ArmReadout(NamedTuple):
    """One arm, from the online rewards alone. A figure that cannot be known yet is NaN."""

    count: int  # type: ignore[assignment]
    mean: float
    lift: float  # its mean less the control's, compared within periods
    low: float  # the lift's interval, which holds at every look and for all arms at once
    high: float
    chance_best: float  # no share of the traffic
    expected_loss: float  # for each pull, of choosing this arm over the best


@dataclass(frozen=True, eq=False)
class Readout:
    """The arms, and the verdict. `more_traffic` is about how many more pulls a winner needs, if the gaps are real."""

    arms: dict[str, ArmReadout]
    control: str
    beats_control: list[str]
    winner: str | None
    more_traffic: int | None  # None with a winner, a doubt, or no lead to go by
    goal: str
    alpha: float
    cap: float | None
    binary: bool
    periods: int
    open_pulls: int  # left out, as their window is still open
    doubts: tuple[str, ...]  # with any, no arm wins or beats the control
    log: dict[str, Any] | None  # what the old log contributed
    by: str | None = None
    segments: dict[str, "Readout"] = field(default_factory=dict)

    def to_frame(self) -> "pl.DataFrame":
        """A row for each arm. With segments, the whole experiment has a null `segment`, and they follow."""
        import polars as pl

        return pl.DataFrame(readout_rows(self), infer_schema_length=None)


def readout_rows(readout: Readout) -> list[dict[str, Any]]:
    return [
        ({"segment": segment} if readout.segments else {})
        | {"arm": arm, **figures._asdict(), "beats_control": arm in part.beats_control, "winner": arm == part.winner}
        for segment, part in [(None, readout), *readout.segments.items()]
        for arm, figures in part.arms.items()
    ]


def readout_document(readout: Readout) -> dict[str, Any]:
    arms = {arm: figures._asdict() for arm, figures in readout.arms.items()}
    return vars(readout) | {
        "arms": arms,
        "segments": {name: readout_document(p) for name, p in readout.segments.items()},
    }
