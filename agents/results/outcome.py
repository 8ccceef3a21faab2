"""What a benchmark measured, and its stored form."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from agents.results.statistics import Estimate, critical_value, estimate
from agents.storage import check_format, find_latest, to_json
from offline_bandit_env.checks import Floats, Integers, unknown_name

if TYPE_CHECKING:
    import polars as pl

FORMAT, FORMAT_VERSION = "offline-bandit-result", 1
FILE_NAME = "result.json"


class AgentRecord(NamedTuple):
    options: dict[str, Any]
    level: str | None
    loop: str
    why_not_compiled: str | None
    runs_with_dropped_log: int
    regret: Floats  # one value a run
    best_arm_share: Floats
    curve_mean: Floats  # one value a checkpoint
    curve_standard_error: Floats


_ARRAYS = ("regret", "best_arm_share", "curve_mean", "curve_standard_error")


@dataclass(frozen=True, eq=False)
class Outcome:
    """Every agent's runs. Run i of each used `seeds[i]`."""

    settings: dict[str, Any]  # the env's arguments, and the runs, seed and batch
    versions: dict[str, str]
    seeds: list[int] = field(repr=False)
    rounds: Integers = field(repr=False)  # where the curves are sampled
    records: dict[str, AgentRecord] = field(repr=False)

    @property
    def regret(self) -> dict[str, Floats]:
        """Each agent's final pseudo-regret, one value a run."""
        return {label: record.regret for label, record in self.records.items()}

    @property
    def loops(self) -> dict[str, str]:
        """Which loop ran each agent: "compiled" or "gymnasium"."""
        return {label: record.loop for label, record in self.records.items()}

    def curve(self, agent: str) -> tuple[Floats, Floats, Floats]:
        """Mean cumulative regret at `rounds`, and the low and high edges of its 95% band."""
        record = self._record(agent)
        margin = critical_value(len(self.seeds)) * record.curve_standard_error
        return record.curve_mean, record.curve_mean - margin, record.curve_mean + margin

    def compare(self, agent: str, other: str) -> Estimate:
        """The regret of `agent` less that of `other`, paired by seed. Below zero favours `agent`."""
        return estimate(self._record(agent).regret - self._record(other).regret)

    def to_frame(self) -> "pl.DataFrame":
        """A row for each agent, the best first. `difference` is paired, and from the best."""
        import polars as pl

        return pl.DataFrame(summary_rows(self), schema_overrides={"level": pl.String})

    def _record(self, agent: str) -> AgentRecord:
        if agent not in self.records:
            raise unknown_name("agent", agent, self.records)
        return self.records[agent]


def summary_rows(result: Outcome) -> list[dict[str, Any]]:
    ranked = sorted(result.records.items(), key=lambda entry: entry[1].regret.mean())
    rows = []
    for label, record in ranked:
        regret, difference = estimate(record.regret), result.compare(label, ranked[0][0])
        rows.append(
            {
                "agent": label,
                "mean_regret": regret.mean,
                "standard_error": regret.standard_error,
                "low": regret.low,
                "high": regret.high,
                "difference": difference.mean,
                "difference_low": difference.low,
                "difference_high": difference.high,
                "best_arm_share": float(record.best_arm_share.mean()),
                "runs_with_dropped_log": record.runs_with_dropped_log,
                "level": record.level,
                "loop": record.loop,
            }
        )
    return rows


def summary_by_agent(result: Outcome) -> dict[str, dict[str, Any]]:
    return {row.pop("agent"): row for row in summary_rows(result)}


def encode_result(result: Outcome) -> bytes:
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "settings": result.settings,
        "versions": result.versions,
        "seeds": result.seeds,
        "rounds": result.rounds,
        "agents": {label: record._asdict() for label, record in result.records.items()},
    }
    return to_json(document).encode()


def read_outcome(path: str | os.PathLike[str]) -> Outcome:
    file = find_latest(Path(path), FILE_NAME, "benchmark result")
    try:
        document = json.loads(file.read_bytes())
        check_format(document, FORMAT, FORMAT_VERSION)
        records = {
            label: AgentRecord(**fields | {name: np.array(fields[name], dtype=float) for name in _ARRAYS})
            for label, fields in document["agents"].items()
        }
        rounds = np.array(document["rounds"], dtype=np.int64)
        result = Outcome(document["settings"], document["versions"], document["seeds"], rounds, records)
        _check_whole(result)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the result {file}: {error}") from error
    return result


def _check_whole(result: Outcome) -> None:
    runs, points = result.settings["runs"], len(result.rounds)
    if not result.records or len(result.seeds) != runs or result.rounds[-1:].tolist() != [result.settings["horizon"]]:
        raise ValueError("its agents, seeds or rounds do not fit its settings")
    for label, record in result.records.items():
        if [getattr(record, name).shape for name in _ARRAYS] != [(runs,), (runs,), (points,), (points,)]:
            raise ValueError(f"the arrays of {label!r} do not fit {runs:,} runs and {points:,} points of a curve")
        if not all(np.isfinite(values).all() for values in (record.regret, record.best_arm_share, record.curve_mean)):
            raise ValueError(f"a number of {label!r} is missing")
