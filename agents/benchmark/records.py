"""What a benchmark measured, as plain records, and the estimates that follow from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads its parts when they are used, which spares a worker a third of its start

from offline_bandit_env.checks import Floats, Integers, unknown_name
from offline_bandit_env.core import RETURNS

RUN_SETTINGS = ("runs", "seed", "batch", "identify")  # the rest of a result's settings are the env's


class Estimate(NamedTuple):
    """A mean over runs with its 95% Student interval. One run has NaN for the last three."""

    mean: float
    standard_error: float
    low: float
    high: float


class Curve(NamedTuple):
    """What is kept of some runs' curves, so that memory does not grow with their number."""

    mean: Floats  # one value per checkpoint; NaN if no run has one
    standard_error: Floats  # NaN for one run
    runs: Floats  # those that have a value there

    @classmethod
    def of(cls, curves: Floats) -> "Curve":
        runs = (~np.isnan(curves)).sum(axis=0).astype(float)
        with np.errstate(invalid="ignore"):
            mean = np.nansum(curves, axis=0) / runs
            return cls(mean, np.sqrt(np.nansum((curves - mean) ** 2, axis=0) / runs / (runs - 1)), runs)


class AgentRecord(NamedTuple):
    options: dict[str, object]  # of a built-in agent all of them, whether given or not
    level: str | None
    loop: str
    why_not_compiled: str | None
    runs_with_dropped_log: int
    metrics: dict[str, Floats]  # by name, each with one value per run
    curves: dict[str, Curve]  # by the name of the metric
    mean_pulls: Floats | None = None  # one row per checkpoint; if it is None, the note says why
    hindsight: bool | None = False  # whether it knew what no real experiment can; None if that is unknown
    note: str | None = None  # which follows its label
    policy: str | None = None  # its name, if it is built in
    replays: bool = True  # whether its seeds give its runs again; if not, the note says why

    def has_run(self, other: "AgentRecord", run: int) -> bool:
        pairs = [(values[0], other.metrics[name][run]) for name, values in self.metrics.items()]
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    env_id: str  #: The Gymnasium id of the env that was played.
    settings: dict[str, Any]  #: The env's arguments and wrappers, and the benchmark's `runs`, `seed` and `batch`.
    versions: dict[str, str]  #: The versions of Python and of the libraries that the numbers depend on.
    seeds: Sequence[int]  #: The seed of each run, which is the same for every agent.
    rounds: Integers  #: The rounds at which `curve` and `pulls` are sampled.
    records: dict[str, AgentRecord]
    pull_columns: list[str]
    invalid_arms: list[str] | None  #: The arms whose bias exceeded their bound in some run; None if not recorded.

    @property
    def partial(self) -> bool:
        """Whether the benchmark stopped before all its runs were done. All agents have the same runs even so."""
        return len(self.seeds) < int(self.settings["runs"])

    @property
    def regret(self) -> dict[str, Floats]:
        """The final cumulative pseudo-regret, or the reference return less `mean_return`, by agent label and run."""
        return {label: self._metric(label, "regret") for label in self.records}

    @property
    def mean_return(self) -> dict[str, Floats]:
        """The area under each run's learning curve, by agent label: each step carries its episode's return."""
        return {label: self._metric(label, "mean_return") for label in self.records}

    @property
    def final_return(self) -> dict[str, Floats]:
        """As `mean_return`, over the last tenth of each run."""
        return {label: self._metric(label, "final_return") for label in self.records}

    @property
    def simple_regret(self) -> dict[str, Floats]:
        """In the K-armed env, the gap of the arm that an agent recommends at the end of each run, by agent label."""
        metrics = {label: self._full_record(label).metrics for label in self.records}
        if any("simple_regret" not in values for values in metrics.values()):
            raise ValueError(f"in {self.env_id} no one arm is the best, so there is no simple regret")
        return {label: values["simple_regret"] for label, values in metrics.items()}

    @property
    def stopping_time(self) -> dict[str, Floats]:
        """With `identify`, the pulls until an agent stopped in each run, or else the horizon, by agent label."""
        return {label: self._metric(label, "stopping_time") for label in self.records}

    @property
    def loops(self) -> dict[str, str]:
        """The loop that takes each agent's long runs, by label, which is "compiled" or the slower "gymnasium"."""
        return {label: record.loop for label, record in self.records.items()}

    def curve(self, agent: str, name: str | None = None) -> tuple[Floats, Floats, Floats]:
        """Return the mean of the curves of the label `agent` at `rounds`, and both ends of its pointwise 95% interval.

        `name` is "regret", "return", or a curve that a learner recorded. None means the first of these that it has.
        """
        curves = self._record(agent).curves
        if name is not None and name not in curves:
            raise unknown_name("curve", name, curves)
        mean, standard_error, runs = curves[name or next(iter(curves))]
        margin = scipy.special.stdtrit(runs - 1, 0.975) * standard_error
        return mean, mean - margin, mean + margin

    def pulls(self, agent: str) -> dict[str, Floats]:
        """Return each arm's mean pulls up to `rounds`, by its name, for an agent as in `Result.curve`.

        In a random K-armed scenario, or above 50 arms, arms go by their true rank, and "rank 1" is each run's best.
        """
        return dict(zip(self.pull_columns, np.asarray(self._full_record(agent).mean_pulls).T, strict=True))

    def compare(self, agent: str, other: str, metric: str | None = None) -> Estimate:
        """Return the paired difference of two agents: its `mean`, `standard_error` and 95% interval, `low` to `high`.

        Args:
            agent: The label of one agent. For regret, a negative difference favours it.
            other: The label of the agent whose values are subtracted.
            metric: One of the env's, such as "final_return", "simple_regret" or "best_arm_share", or "stopping_time"
                with `identify`. None means "regret", or "mean_return" if there is none.
        """
        metric = metric or main_metric(self)
        return estimate(self._metric(agent, metric) - self._metric(other, metric))

    def _metric(self, agent: str, name: str) -> Floats:
        metrics = self._record(agent).metrics
        if name == "stopping_time" and name not in metrics:
            raise ValueError("only a benchmark with identify=True has stopping times")
        if name == "regret" and name not in metrics:
            raise ValueError("there is no regret, as the env has no reference_return; take mean_return")
        if name not in metrics:
            raise unknown_name("metric", name, metrics)
        return metrics[name]

    def _record(self, agent: str) -> AgentRecord:
        if agent not in self.records:
            raise unknown_name("agent", agent, self.records)
        return self.records[agent]

    def _full_record(self, agent: str) -> AgentRecord:
        record = self._record(agent)
        if record.mean_pulls is None:
            raise ValueError(f"{agent} {record.note}; run the benchmark again")
        return record


def main_metric(result: Runs) -> str:
    return "regret" if all("regret" in record.metrics for record in result.records.values()) else "mean_return"


def shared_goal(results: Iterable[Runs]) -> str:
    goals = {"stopping_time" if result.settings.get("identify") else main_metric(result) for result in results}
    return min(goals, key=["mean_return", "regret", "stopping_time"].index)


def joined_notes(*notes: str | None) -> str | None:
    return ", and ".join(filter(None, notes)) or None


def summary_by_agent(result: Runs) -> dict[str, dict[str, Any]]:
    """The rows of `Result.to_frame`, the best first. A metric with no columns of its own gets one for its mean."""
    metric = main_metric(result)
    goal = shared_goal([result])
    ranked = sorted(result.records.items(), key=lambda entry: entry[1].metrics[goal].mean(), reverse=goal in RETURNS)
    name = metric.removeprefix("mean_")
    bad_tail = 95 if metric == "regret" else 5
    rows = {}
    for label, record in ranked:
        found = estimate(record.metrics[metric])
        difference = result.compare(label, ranked[0][0])
        means = {name: float(values.mean()) for name, values in record.metrics.items()}
        row = {
            f"mean_{name}": found.mean,
            "standard_error": found.standard_error,
            "low": found.low,
            "high": found.high,
            "difference": difference.mean,
            "difference_low": difference.low,
            "difference_high": difference.high,
            "best_arm_share": means.get("best_arm_share"),
            "runs_with_dropped_log": record.runs_with_dropped_log,
            "level": record.level,
            "loop": record.loop,
            f"median_{name}": float(np.median(record.metrics[metric])),
            f"p{bad_tail}_{name}": float(np.percentile(record.metrics[metric], bad_tail)),
            "simple_regret": means.get("simple_regret"),
            "note": record.note,
            **(_identification(record.metrics) if result.settings.get("identify") else {}),
        }
        rows[label] = row | {name: mean for name, mean in means.items() if name not in (*row, "regret", "error")}
    return rows


def _identification(metrics: Mapping[str, Floats]) -> dict[str, float]:
    estimates = {
        "stopping_time": estimate(metrics["stopping_time"]),
        "error_rate": _estimate_share(metrics["error"]),
        "simple_regret": estimate(metrics["simple_regret"]),
    }
    columns = {"stopped": float(metrics["stopped"].mean())}
    for name, found in estimates.items():
        columns |= {name: found.mean, f"{name}_low": max(found.low, 0.0), f"{name}_high": found.high}
    return columns


class Entry(NamedTuple):
    swept: Mapping[str, object]  # the settings that differ between entries
    file: str
    result: Runs


def entry_rows(entries: Iterable[Entry]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for swept, file, result in entries:
        invalid = None if result.invalid_arms is None else bool(result.invalid_arms)
        for agent, row in summary_by_agent(result).items():
            rows.append({**swept, "agent": agent, **row, "invalid_bound": invalid, "file": file})
    return rows


def joined(earlier: Runs, later: Runs) -> Runs:
    """With the same agents' next runs. It needs only what is stored, so a resumed result has the same numbers."""
    records = dict(later.records)
    sizes = len(earlier.seeds), len(later.seeds)
    for label, first in earlier.records.items():
        second = records[label]
        shared = first.curves.keys() & second.curves.keys()  # a learner may record a curve in some runs only
        pooled = {name: _pooled(first.curves[name], second.curves[name]) for name in shared}
        records[label] = first._replace(
            metrics={name: np.concatenate([values, second.metrics[name]]) for name, values in first.metrics.items()},
            runs_with_dropped_log=first.runs_with_dropped_log + second.runs_with_dropped_log,
            curves=first.curves | second.curves | pooled,
            mean_pulls=np.average(np.array([first.mean_pulls, second.mean_pulls]), axis=0, weights=sizes),
        )
    seeds = range((earlier.seeds or later.seeds)[0], later.seeds[-1] + 1)
    invalid_arms = sorted({*(earlier.invalid_arms or ()), *(later.invalid_arms or ())})
    return replace(later, seeds=seeds, records=records, invalid_arms=invalid_arms)


def _pooled(first: Curve, second: Curve) -> Curve:
    runs = first.runs + second.runs
    start = np.where(first.runs > 0, first.mean, second.mean)
    step = np.nan_to_num(second.mean - start)
    within = sum(np.nan_to_num(part.runs * (part.runs - 1) * part.standard_error**2) for part in (first, second))
    with np.errstate(invalid="ignore"):
        squares = within + step**2 * (first.runs * second.runs / runs)
        return Curve(start + step * (second.runs / runs), np.sqrt(squares / (runs * (runs - 1))), runs)


def estimate(values: Floats) -> Estimate:
    mean = float(values.mean())
    error = float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    margin = float(scipy.special.stdtrit(len(values) - 1, 0.975)) * error
    return Estimate(mean, error, mean - margin, mean + margin)


def _estimate_share(outcomes: Floats) -> Estimate:
    """Of runs that are 0 or 1, with Wilson's 95% interval, which has a width even if all are alike."""
    from scipy.stats import binomtest  # slow to load

    wilson = binomtest(int(outcomes.sum()), len(outcomes)).proportion_ci(method="wilson")
    return estimate(outcomes)._replace(low=float(wilson.low), high=float(wilson.high))
