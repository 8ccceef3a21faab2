"""What `benchmark` returns: the runs, with their table, their plot and their replays."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agents.benchmark.jobs import Cell
from agents.benchmark.lineup import AgentSpec, Entrant
from agents.benchmark.records import Runs, main_metric, summary_by_agent
from agents.benchmark.replay import Replay, rebuilt_agent, rebuilt_env, replay_run
from agents.benchmark.store import FILE_NAME, read_runs
from agents.benchmark.tables import result_report
from agents.storage import find_latest
from offline_bandit_env.checks import unknown_name, whole_number
from offline_bandit_env.core import GymEnv

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result(Runs):
    """The outcome of `benchmark`, which prints as a table of the agents."""

    folder: Path | None = None  #: The folder in which the result is saved, or None.
    cell: Cell | None = None  # what was played, for replays; a loaded result has none

    def to_frame(self) -> "pl.DataFrame":
        """Return a Polars frame with a row for each agent, the best first.

        Its "difference" is that of `compare` from the best agent, and its "level" the exploration term.
        """
        import polars as pl

        types = {"level": pl.String, "simple_regret": pl.Float64, "note": pl.String}
        return pl.DataFrame(
            [{"agent": label} | row for label, row in summary_by_agent(self).items()], schema_overrides=types
        )

    def plot(self, name: str | None = None) -> "Figure":
        """Return a Matplotlib figure of the agents' mean curves of that `name`, or their main ones, with bands."""
        from agents.benchmark.plots import curve_figure, curve_names  # Matplotlib is slow to load

        if name is not None and name not in curve_names(self):
            raise unknown_name("curve", name, curve_names(self))
        return curve_figure(self, name)

    def replay(
        self, label: str, run: int | None = None, *, env: GymEnv | None = None, agent: AgentSpec | None = None
    ) -> Replay:
        """Play one run again, and record it round by round. It is refused unless it has the stored outcome.

        Args:
            label: The agent's label.
            run: The number of the run, counted from 0. None means the worst run.
            env: The env to play. A loaded result needs it if the problem was your own. None means the original.
            agent: The agent to play. A loaded result needs it if the agent was your own. None means the original.
        """
        record = self._record(label)
        if not record.replays:
            raise ValueError(f"there is no replay, as {label} {record.note}")
        losses = self.regret[label] if main_metric(self) == "regret" else -self.mean_return[label]
        run = int(losses.argmax()) if run is None else whole_number("run", run, 0, len(losses) - 1)
        if env is None:
            env = self.cell.env() if self.cell else rebuilt_env(self.settings)
        if agent is None and self.cell:
            return replay_run(self, label, run, env, self.cell.agents[label])
        return replay_run(self, label, run, env, Entrant(rebuilt_agent(label, record) if agent is None else agent, env))

    def __repr__(self) -> str:
        return result_report(self).text()

    def _repr_html_(self) -> str:
        return result_report(self).html()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cell": None}  # an env or an agent may not pickle


def load_result(path: str | os.PathLike[str]) -> Result:
    """Load a result that `benchmark` saved. It warns if the result is partial.

    `path` is the result's file or numbered folder, or the folder that was given as `out`, for its latest result.
    """
    file = find_latest(Path(path), FILE_NAME, "benchmark result")
    result = Result(**vars(read_runs(file)), folder=file.parent)
    if result.partial:
        runs = f"{len(result.seeds):,} of {result.settings['runs']:,} runs"
        warnings.warn(f"{file} is partial: it has {runs}", stacklevel=2)
    return result
