"""Where finished runs go. The runner hands each piece of runs to every sink, and then the whole result."""

from pathlib import Path
from typing import NamedTuple

from agents.reporting.progress import Progress
from agents.results.outcome import Outcome
from agents.results.statistics import Moments
from agents.storage import check_writable
from offline_bandit_env.checks import Floats


class Job(NamedTuple):
    """What a benchmark is about to do."""

    pieces: int
    out: Path | None
    progress: bool


class Piece(NamedTuple):
    """Some consecutive runs of one agent."""

    label: str
    seeds: range
    regret: Floats
    best_arm_share: Floats
    dropped_logs: int
    curves: Moments


class Sink:
    """Made before the first run. A sink that the job does not ask for does nothing."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def take(self, piece: Piece) -> None:
        """Called for each finished piece, in the same order for any number of processes."""

    def finish(self, result: Outcome) -> None:
        """Called after the last piece."""

    def close(self) -> None:
        """Called however the benchmark ends."""


class ProgressBar(Sink):
    def __init__(self, job: Job) -> None:
        self._bar = Progress(job.pieces, "Running", job.progress)

    def take(self, piece: Piece) -> None:
        self._bar.advance()

    def close(self) -> None:
        self._bar.close()


class Folder(Sink):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.out is not None:
            check_writable(job.out)

    def finish(self, result: Outcome) -> None:
        if self.job.out is not None:
            from agents.reporting.outputs import save_run  # loads Matplotlib and TensorBoard

            save_run(result, self.job.out)


SINKS: list[type[Sink]] = [Folder, ProgressBar]
