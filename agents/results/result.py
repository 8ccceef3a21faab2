"""What a benchmark measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from agents.core import Agent
from agents.results.replay import Replay
from agents.results.statistics import Estimate, Means, critical_value, estimate, estimate_share, pool
from offline_bandit_env.checks import Floats, Integers, unknown_name, whole_number
from offline_bandit_env.core import GymEnv

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from agents.reporting.report import Report

RUN_SETTINGS = ("runs", "seed", "batch", "identify")  # the rest of a result's settings are the env's
# Parts of an agent's note, which follows its label. They are stored, and tables look for them.
HINDSIGHT = "was trained on the very instance or table that it plays here, so its regret is hindsight"
MAYBE_HINDSIGHT = "was trained on an unknown problem; if that was this instance or table, its regret is hindsight"
HINDSIGHT_BOUND = "is told a bound that comes from the true shifts, which only hindsight knows"
REMEMBERS = (
    "cannot be copied for each run, and a repeated run differs. Either its reset() does not forget earlier runs, "
    "which makes its regret wrong, or it does not follow its seed"
)


class AgentRecord(NamedTuple):
    """One agent's runs, and how they were played."""

    options: dict[str, object]  # of a built-in agent all of them, whether given or not
    level: str | None
    loop: str
    why_not_compiled: str | None
    runs_with_dropped_log: int
    metrics: dict[str, Floats]  # by name, each with one value per run
    curve_mean: Floats  # one value per checkpoint
    curve_standard_error: Floats
    mean_pulls: Floats | None = None  # one row per checkpoint; if it is None, the note says why
    note: str | None = None
    policy: str | None = None  # its name, if it is built in
    replays: bool = True  # whether its seeds still give its runs; if not, the note says why

    @property
    def regret(self) -> Floats:
        """The one metric that every env has."""
        return self.metrics["regret"]


class Chunk(NamedTuple):
    """One agent's runs on a block of seeds."""

    record: AgentRecord
    invalid_arms: set[str]


class Setup(NamedTuple):
    """What was played, for replays."""

    env: GymEnv
    agents: Mapping[str, Agent]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outcome of `benchmark`, which prints as a table of the agents.

    Attributes:
        env_id: The Gymnasium id of the env that was played.
        settings: The env's arguments and wrappers, and the benchmark's `runs`, `seed` and `batch`.
        versions: The versions of Python and of the libraries that the numbers depend on.
        seeds: The seed of each run, which is the same for every agent.
        rounds: The rounds at which `curve` and `pulls` are sampled.
        invalid_arms: The names of the arms whose bias exceeded their bias bound in some run. It is None if that was not
            recorded.
        folder: The folder in which the result is saved, or None.
    """

    env_id: str
    settings: dict[str, Any]
    versions: dict[str, str]
    seeds: Sequence[int]
    rounds: Integers
    records: dict[str, AgentRecord]
    pull_columns: list[str]
    invalid_arms: list[str] | None
    folder: Path | None = None
    setup: Setup | None = None  # a loaded result has none

    @property
    def partial(self) -> bool:
        """Whether the benchmark stopped before all its runs were done. All agents have the same runs even so."""
        return len(self.seeds) < int(self.settings["runs"])

    @property
    def regret(self) -> dict[str, Floats]:
        """The final cumulative pseudo-regret by agent label, with one value per run."""
        return {label: record.regret for label, record in self.records.items()}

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
        record = self._record(agent)
        margin = critical_value(len(self.seeds)) * record.curve_standard_error
        return record.curve_mean, record.curve_mean - margin, record.curve_mean + margin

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

    def to_frame(self) -> "pl.DataFrame":
        """Summarise the result as a Polars data frame.

        Returns:
            One row per agent, with the best first. The column "difference" is the paired difference in regret from the
            best agent, and "level" is the agent's exploration term.
        """
        import polars as pl

        types = {"level": pl.String, "simple_regret": pl.Float64, "note": pl.String}
        return pl.DataFrame(summary_rows(self), schema_overrides=types)

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of the mean regret curves, with their 95% confidence bands."""
        from agents.reporting.plots import regret_figure  # Matplotlib is slow to load

        return regret_figure(self)

    def replay(
        self,
        label: str,
        run: int | None = None,
        *,
        env: GymEnv | None = None,
        agent: str | Agent | type[Agent] | None = None,
    ) -> Replay:
        """Play one run again, and record it round by round.

        Args:
            label: The agent's label.
            run: The number of the run, counted from 0. None means the run with the largest regret.
            env: The env to play. A loaded result needs it if the problem was your own. None means the original.
            agent: The agent to play. A loaded result needs it if the agent was your own. None means the original.

        Raises:
            ValueError: If the replayed regret differs from the stored one.
        """
        from agents.benchmark.replay import replay_run

        record = self._record(label)
        if not record.replays:
            raise ValueError(f"{label} {record.note}; run the benchmark again")
        regret = record.regret
        run = int(regret.argmax()) if run is None else whole_number("run", run, 0, len(regret) - 1)
        return replay_run(self, label, run, env, agent)

    def __repr__(self) -> str:
        return self._display().text()

    def _repr_html_(self) -> str:
        return self._display().html()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"setup": None}  # an env or an agent may not pickle

    def _display(self) -> "Report":
        from agents.reporting.tables import result_report

        return result_report(self)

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


def summary_rows(result: Result) -> list[dict[str, Any]]:
    """The rows of `Result.to_frame`."""
    goal = "stopping_time" if result.settings.get("identify") else "regret"
    ranked = sorted(result.records.items(), key=lambda entry: entry[1].metrics[goal].mean())
    rows = []
    for label, record in ranked:
        regret = estimate(record.regret)
        difference = result.compare(label, ranked[0][0])
        means = {name: float(values.mean()) for name, values in record.metrics.items()}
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
                "best_arm_share": means.get("best_arm_share"),
                "runs_with_dropped_log": record.runs_with_dropped_log,
                "level": record.level,
                "loop": record.loop,
                "median_regret": float(np.median(record.regret)),
                "p95_regret": float(np.quantile(record.regret, 0.95)),
                "simple_regret": means.get("simple_regret"),
                "note": record.note,
                **_identification(record.metrics),
            }
        )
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


def summary_by_agent(result: Result) -> dict[str, dict[str, Any]]:
    """The same rows, by label."""
    return {row.pop("agent"): row for row in summary_rows(result)}


def extended(result: Result, seeds: Sequence[int], chunks: Mapping[str, Chunk]) -> Result:
    """With every agent's further runs. It needs only what is stored, so a resumed result has the same numbers."""
    records = {
        label: _joined(result.records[label], chunk.record) if result.records else chunk.record
        for label, chunk in chunks.items()
    }
    invalid = set(result.invalid_arms or ()).union(*(chunk.invalid_arms for chunk in chunks.values()))
    return replace(result, seeds=seeds, records=records, invalid_arms=sorted(invalid))


def _joined(first: AgentRecord, second: AgentRecord) -> AgentRecord:
    parts = first, second
    curve = pool(*(Means(len(part.regret), part.curve_mean, part.curve_standard_error) for part in parts))
    pulls = len(first.regret) * np.asarray(first.mean_pulls) + len(second.regret) * np.asarray(second.mean_pulls)
    return second._replace(
        metrics={name: np.concatenate([values, second.metrics[name]]) for name, values in first.metrics.items()},
        runs_with_dropped_log=first.runs_with_dropped_log + second.runs_with_dropped_log,
        curve_mean=curve.mean,
        curve_standard_error=curve.standard_error,
        mean_pulls=pulls / curve.runs,
    )
