"""What a benchmark measured, as plain records, and the estimates that follow from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from offline_bandit_env.checks import Floats, Integers, unknown_name

RUN_SETTINGS = ("runs", "seed", "batch", "identify")  # the rest of a result's settings are the env's


class Estimate(NamedTuple):
    """A mean over runs with its 95% Student interval. One run has NaN for the last three."""

    mean: float
    standard_error: float
    low: float
    high: float


class Curve(NamedTuple):
    """What is kept of some runs' curves, so that memory does not grow with their number."""

    mean: Floats  # one value per checkpoint
    standard_error: Floats  # NaN for one run

    @classmethod
    def of(cls, curves: Floats) -> "Curve":
        """From one row per run."""
        return cls(curves.mean(axis=0), np.sqrt(curves.var(axis=0) / (len(curves) - 1 or math.nan)))


class AgentRecord(NamedTuple):
    """One agent's runs, and how they were played."""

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
        """Whether its first run has the same metrics as that run of the other."""
        return all(values[0] == other.metrics[name][run] for name, values in self.metrics.items())


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """Some agents' runs on the same seeds. `Result` documents the fields."""

    env_id: str
    settings: dict[str, Any]
    versions: dict[str, str]
    seeds: Sequence[int]
    rounds: Integers
    records: dict[str, AgentRecord]
    pull_columns: list[str]
    invalid_arms: list[str] | None

    @property
    def partial(self) -> bool:
        """Whether the benchmark stopped before all its runs were done. All agents have the same runs even so."""
        return len(self.seeds) < int(self.settings["runs"])

    @property
    def regret(self) -> dict[str, Floats]:
        """The final cumulative pseudo-regret by agent label, with one value per run."""
        return {label: self._metric(label, "regret") for label in self.records}

    @property
    def simple_regret(self) -> dict[str, Floats]:
        """The simple regret by agent label, with one value per run.

        It is the gap between the best arm and the arm that the agent recommends at the end. Only the K-armed env has
        it.
        """
        metrics = {label: self._full_record(label).metrics for label in self.records}
        if any("simple_regret" not in values for values in metrics.values()):
            raise ValueError(f"in {self.env_id} no one arm is the best, so there is no simple regret")
        return {label: values["simple_regret"] for label, values in metrics.items()}

    @property
    def stopping_time(self) -> dict[str, Floats]:
        """The number of pulls until the agent stopped, by agent label, with one value per run.

        It is the horizon if the agent did not stop. Only a benchmark with `identify` has it.
        """
        return {label: self._metric(label, "stopping_time") for label in self.records}

    @property
    def loops(self) -> dict[str, str]:
        """The loop that ran each agent, by label, which is "compiled" or the slower "gymnasium"."""
        return {label: record.loop for label, record in self.records.items()}

    def curve(self, agent: str) -> tuple[Floats, Floats, Floats]:
        """Return an agent's mean cumulative regret over time.

        Args:
            agent: The agent's label.

        Returns:
            Three arrays with one value per entry of `rounds`. They are the mean over the runs, and the lower and upper
            ends of its pointwise 95% confidence interval.
        """
        mean, standard_error = self._record(agent).curves["regret"]
        margin = critical_value(len(self.seeds)) * standard_error
        return mean, mean - margin, mean + margin

    def pulls(self, agent: str) -> dict[str, Floats]:
        """Return how often an agent has pulled each arm over time.

        Args:
            agent: The agent's label.

        Returns:
            The mean number of pulls up to each entry of `rounds`, by arm name. In a random K-armed scenario, or one
            with more than 50 arms, the arms are named by their true rank, and "rank 1" is each run's best.
        """
        return dict(zip(self.pull_columns, np.asarray(self._full_record(agent).mean_pulls).T, strict=True))

    def compare(self, agent: str, other: str, metric: str = "regret") -> Estimate:
        """Estimate the difference between two agents, paired by seed.

        Args:
            agent: The label of one agent.
            other: The label of the agent whose values are subtracted.
            metric: "regret", "simple_regret" or "best_arm_share", as far as the env has them. A benchmark with
                `identify` also has "stopping_time", "stopped" and "error".

        Returns:
            A named tuple with the `mean` difference, its `standard_error`, and the ends `low` and `high` of its 95%
            confidence interval. For regret, a negative difference favours `agent`.
        """
        return estimate(self._metric(agent, metric) - self._metric(other, metric))

    def _metric(self, agent: str, name: str) -> Floats:
        metrics = self._record(agent).metrics
        if name == "stopping_time" and name not in metrics:
            raise ValueError("only a benchmark with identify=True has stopping times")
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


def joined_notes(*notes: str | None) -> str | None:
    """As one remark on an agent."""
    return ", and ".join(filter(None, notes)) or None


def summary_rows(result: Runs) -> list[dict[str, Any]]:
    """The rows of `Result.to_frame`. A metric with no columns of its own gets one for its mean."""
    goal = "stopping_time" if result.settings.get("identify") else "regret"
    ranked = sorted(result.records.items(), key=lambda entry: entry[1].metrics[goal].mean())
    rows = []
    for label, record in ranked:
        regret = estimate(record.metrics["regret"])
        difference = result.compare(label, ranked[0][0])
        means = {name: float(values.mean()) for name, values in record.metrics.items()}
        row = {
            "agent": label,
            "mean_regret": regret.mean,
            "standard_error": regret.standard_error,
            "low": regret.low,
            "high": regret.high,
            "difference": difference.mean,
            "difference_low": difference.low,
            "difference_high": difference.high,
            "best_arm_share": means.get("best_arm_share"),
            "runs_with_dropped_log": record.runs_with_dropped_log,
            "level": record.level,
            "loop": record.loop,
            "median_regret": float(np.median(record.metrics["regret"])),
            "p95_regret": float(np.quantile(record.metrics["regret"], 0.95)),
            "simple_regret": means.get("simple_regret"),
            "note": record.note,
            **_identification(record.metrics),
        }
        rows.append(row | {name: mean for name, mean in means.items() if name not in (*row, "regret", "error")})
    return rows


def _identification(metrics: Mapping[str, Floats]) -> dict[str, float]:
    """The further columns of a benchmark with `identify`."""
    if "stopping_time" not in metrics:
        return {}
    estimates = {
        "stopping_time": estimate(metrics["stopping_time"]),
        "error_rate": estimate_share(metrics["error"]),
        "simple_regret": estimate(metrics["simple_regret"]),
    }
    columns = {"stopped": float(metrics["stopped"].mean())}
    for name, found in estimates.items():
        columns |= {name: found.mean, f"{name}_low": max(found.low, 0.0), f"{name}_high": found.high}
    return columns


def summary_by_agent(result: Runs) -> dict[str, dict[str, Any]]:
    """The same rows, by label."""
    return {row.pop("agent"): row for row in summary_rows(result)}


class Entry(NamedTuple):
    """One of the results that share a report: a cell of a sweep, or a lone benchmark."""

    swept: Mapping[str, object]  # the settings that differ between entries
    file: str
    result: Runs


def entry_rows(entries: Iterable[Entry]) -> list[dict[str, object]]:
    """The rows of table.csv: one per entry and agent."""
    rows: list[dict[str, object]] = []
    for swept, file, result in entries:
        invalid = None if result.invalid_arms is None else bool(result.invalid_arms)
        rows += [{**swept, **row, "invalid_bound": invalid, "file": file} for row in summary_rows(result)]
    return rows


def joined(earlier: Runs, later: Runs) -> Runs:
    """With the same agents' next runs. It needs only what is stored, so a resumed result has the same numbers."""
    sizes = len(earlier.seeds), len(later.seeds)
    records = {
        label: _joined(earlier.records[label], record, *sizes) if earlier.records else record
        for label, record in later.records.items()
    }
    seeds = range((earlier.seeds or later.seeds)[0], later.seeds[-1] + 1)
    invalid_arms = sorted({*(earlier.invalid_arms or ()), *(later.invalid_arms or ())})
    return replace(later, seeds=seeds, records=records, invalid_arms=invalid_arms)


def _joined(first: AgentRecord, second: AgentRecord, n_first: int, n_second: int) -> AgentRecord:
    pulls = None
    if first.mean_pulls is not None and second.mean_pulls is not None:
        pulls = (n_first * first.mean_pulls + n_second * second.mean_pulls) / (n_first + n_second)
    return first._replace(
        metrics={name: np.concatenate([values, second.metrics[name]]) for name, values in first.metrics.items()},
        runs_with_dropped_log=first.runs_with_dropped_log + second.runs_with_dropped_log,
        curves={name: _pooled(curve, second.curves[name], n_first, n_second) for name, curve in first.curves.items()},
        mean_pulls=pulls,
    )


def _pooled(first: Curve, second: Curve, n_first: int, n_second: int) -> Curve:
    """By the law of total variance."""
    runs = n_first + n_second
    step = second.mean - first.mean
    within = sum(n * (n - 1) * part.standard_error**2 for part, n in [(first, n_first), (second, n_second)] if n > 1)
    squares = within + step**2 * (n_first * n_second / runs)
    return Curve(first.mean + step * (n_second / runs), np.sqrt(squares / (runs * (runs - 1))))


def critical_value(runs: int) -> float:
    """Standard errors on each side of a 95% interval."""
    return float(stdtrit(runs - 1, 0.975))


def estimate(values: Floats) -> Estimate:
    """From one value per run."""
    mean = float(values.mean())
    error = float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    margin = critical_value(len(values)) * error
    return Estimate(mean, error, mean - margin, mean + margin)


def estimate_share(outcomes: Floats) -> Estimate:
    """Of runs that are 0 or 1, with Wilson's 95% interval, which has a width even if all are alike."""
    runs = len(outcomes)
    share = float(outcomes.mean())
    z_squared = 1.96**2
    centre = (runs * share + z_squared / 2) / (runs + z_squared)
    margin = math.sqrt(z_squared * (runs * share * (1 - share) + z_squared / 4)) / (runs + z_squared)
    return Estimate(share, math.sqrt(share * (1 - share) / runs), centre - margin, centre + margin)
