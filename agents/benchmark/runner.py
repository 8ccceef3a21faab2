"""The one runner: it plays the jobs that a study's cells still lack, and joins and stores their runs."""

import os
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from weakref import WeakValueDictionary

from joblib import effective_n_jobs

from agents.adapter import PolicyAgent
from agents.benchmark.executor import Outcome, SharedCode, on_dask, on_local_cores
from agents.benchmark.jobs import Cell, Job, SharedStateError
from agents.benchmark.lineup import Lineup, entrants
from agents.benchmark.records import Runs, joined
from agents.benchmark.result import Result, Setup
from agents.benchmark.side_process import SideProcess
from agents.benchmark.store import Store
from agents.benchmark.tensorboard import CurveWriter
from agents.engine.compiled_loop import CompiledLoop
from agents.engine.compiler import on_cache_miss
from agents.engine.fingerprint import is_ours
from agents.engine.metrics import Place
from agents.reporting.progress import Progress
from offline_bandit_env.checks import whole_number
from offline_bandit_env.core import GymEnv, offline_env_in

MAX_PROCESSES = 1024
# Between two saves of unfinished cells lie at least so many seconds, and so many times what the last save took.
SAVE_SECONDS = 2.0
SAVE_COSTS = 40
# By the env's id. Threads that share an env take turns, as it holds the state of one episode.
_turns: "WeakValueDictionary[int, threading.RLock]" = WeakValueDictionary()


class Study:
    """Some cells, and their runs so far. All agents of a cell always have the same runs."""

    def __init__(
        self, cells: Sequence[Cell], store: Store | None = None, on_save: Callable[[Runs], None] | None = None
    ) -> None:
        self._store = store
        self._on_save = on_save
        self._unsaved: set[Cell] = set()
        self._save_at = time.monotonic() + SAVE_SECONDS
        self._early: defaultdict[tuple[Cell, int], list[Runs]] = defaultdict(list)  # by their first seed
        self._warn = cache(partial(warnings.warn, stacklevel=2))
        self.runs = {cell: self._stored(cell) or cell.blank for cell in cells}
        self.reused = sum(not runs.partial for runs in self.runs.values())
        self.failures: dict[Cell, str] = {}

    def play(
        self, jobs: int = 1, scheduler: str | None = None, progress: str | None = None, keeps_going: bool = False
    ) -> None:
        """Finish every cell, on so many processes or on Dask. `progress` is the title of a bar, if one is wanted.

        An error ends the study, with what it has saved. If it `keeps_going`, an error costs only its own cell.
        """
        with ExitStack() as held:
            outcomes = self._outcomes(check_jobs(jobs), scheduler, bool(progress), keeps_going, held)
            total = sum(len(cell.seeds) for cell in self.runs)
            bar = held.enter_context(closing(Progress(total, progress))) if progress else None
            done = sum(len(runs.seeds) for runs in self.runs.values())
            try:
                for job, outcome in outcomes:
                    if isinstance(outcome, Runs):
                        done += self._add(job.cell, outcome)
                    elif keeps_going:
                        self.failures.setdefault(job.cell, outcome)
                    else:
                        raise ChildProcessError(f"{job.cell.name or 'the benchmark'} failed: {outcome}")
                    if bar:
                        bar.reach(done)
            except BaseException:
                self.save_unfinished()
                for part in {part for cell in self.runs for part in cell.unreadable}:
                    self._warn(f"no later call can go on from here, as a {part} in an agent or env cannot be compared")
                raise

    def _stored(self, cell: Cell) -> Runs | None:
        """A key does not cover a file that an agent opens, so runs are added only if it repeats its last."""
        runs = self._store.get(cell.key) if self._store else None
        if runs is None or not runs.partial:
            return runs
        last = range(runs.seeds[-1], runs.seeds[-1] + 1)
        for label, record in runs.records.items():
            is_checked = record.replays and not is_ours(type(cell.agents[label].example))
            if is_checked and not Job(cell, (label,), last).play().records[label].has_run(record, -1):
                self._warn(f"starting afresh, as {label} does not repeat its last stored run")
                return None
        return runs

    def _outcomes(
        self, cores: int, scheduler: str | None, is_watched: bool, keeps_going: bool, held: ExitStack
    ) -> Iterator[tuple[Job, Outcome]]:
        lacking = {cell: len(runs.seeds) for cell, runs in self.runs.items() if runs.partial}
        every_job = (job for cell, done in lacking.items() for job in cell.jobs(done, len(self.runs) == 1, is_watched))
        jobs = (job for job in every_job if job.cell not in self.failures)
        play = partial(_outcome, keeps_going=keeps_going)
        if not lacking:
            return iter(())
        if scheduler or cores > 1:
            code = SharedCode.of([cell.code() for cell in lacking])
            return on_dask(play, jobs, scheduler, code) if scheduler else on_local_cores(play, jobs, cores, code)
        if is_watched:
            helper = held.enter_context(closing(SideProcess()))
            held.enter_context(on_cache_miss(cache(partial(_share_compiling, next(iter(lacking)), helper))))
        return ((job, play(job)) for job in jobs)

    def _add(self, cell: Cell, played: Runs) -> int:
        """Jobs finish in any order, and are joined in that of their seeds. Returns the number of runs gained."""
        for label, record in played.records.items():
            if label in cell.compiled and record.why_not_compiled:
                self._warn(f"{label} takes the slow Gymnasium loop. {record.why_not_compiled}")
            if not record.replays:
                self._warn(f"{label} {record.note}")
        self._early[cell, played.seeds[0]].append(played)
        before = len(self.runs[cell].seeds)
        while block := self._next_block(cell):
            self.runs[cell] = joined(self.runs[cell], block)
            self._unsaved.add(cell)
        if not self.runs[cell].partial:
            self._save(cell)
        elif time.monotonic() > self._save_at:
            self.save_unfinished()
        return len(self.runs[cell].seeds) - before

    def _next_block(self, cell: Cell) -> Runs | None:
        """All agents' runs on the cell's next seeds, if they are in."""
        key = cell, cell.seeds[0] + len(self.runs[cell].seeds)
        parts = self._early.get(key, [])
        records = {label: record for part in parts for label, record in part.records.items()}
        if len(records) < len(cell.agents):
            return None
        del self._early[key]
        invalid_arms = [arm for part in parts for arm in part.invalid_arms or ()]
        return replace(parts[0], records={label: records[label] for label in cell.agents}, invalid_arms=invalid_arms)

    def _save(self, cell: Cell) -> None:
        if self._store:
            self._store.put(cell.key, self.runs[cell])
            if self._on_save:
                self._on_save(self.runs[cell])
        self._unsaved.discard(cell)

    def save_unfinished(self) -> None:
        """Store the runs so far, as `play` does from time to time."""
        start = time.monotonic()
        with suppress(OSError):  # a full disk stops no run; the save of a finished cell reports it
            for cell in list(self._unsaved):
                self._save(cell)
        self._save_at = time.monotonic() + max(SAVE_SECONDS, SAVE_COSTS * (time.monotonic() - start))


def _outcome(job: Job, keeps_going: bool) -> Outcome:
    try:
        return job.play()
    except (Exception, SystemExit) as error:
        if keeps_going and not isinstance(error, SharedStateError):
            return " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
        if job.cell.name:
            error.add_note(f"That was in {job.cell.name}.")
        raise


def _share_compiling(cell: Cell, helper: SideProcess) -> None:
    """Someone who watches the progress is told why it has not begun, and gets the help of a second core."""
    print("Compiling the agents. Later runs load them from a cache.", file=sys.stderr, flush=True)
    if len(cell.compiled) > 1:
        helper.start()
        helper.call(_compile_last_first, cell)


def _compile_last_first(cell: Cell) -> None:
    """Fill the disk cache, so as to meet another process that takes the same agents from the first on."""
    for label in reversed(cell.compiled[1:]):
        agent = cell.agents[label].example
        if isinstance(agent, PolicyAgent):
            CompiledLoop(offline_env_in(cell.env()), agent, cell.schedule, Place(label))


def check_jobs(jobs: int) -> int:
    """The number of processes."""
    if jobs == 0:
        raise ValueError("jobs must be a number of processes, or -1 for all cores, not 0")
    return int(effective_n_jobs(whole_number("jobs", jobs, -1, MAX_PROCESSES)))


def benchmark(
    env: GymEnv,
    agents: Lineup,
    runs: int = 100,
    seed: int = 0,
    jobs: int = 1,
    *,
    batch: int = 1,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    identify: bool = False,
) -> Result:
    """Run each agent many times on an env, with the same seeds for all agents.

    Every run gets a new agent, so no run learns from an earlier one, and an object that you give never changes. If an
    exception stops the call after some runs have finished, it carries them as its attribute `partial_result`.

    Args:
        env: One of this package's envs, which may be wrapped.
        agents: A list of agents, a dict from labels to agents, or one string of names separated by commas. An agent is
            an object to copy, a class, a function that makes one, or a name such as "min-ucb", "min-ucb[level=log-t]",
            "module:Class", or "rl:DIR" for a trained network in the folder DIR.
        runs: The number of runs per agent, each of which lasts for the env's horizon.
        seed: The seed from which those of the runs are derived. Different values share no run.
        jobs: The number of processes, or -1 for one per core. It does not change the results.
        batch: The number of rounds between deliveries of the rewards to the agents. Only bandits allow more than 1.
        out: A folder in which to save the result, a report and TensorBoard logs, in a new numbered subfolder. If the
            same call was interrupted there, it is resumed. With None, nothing is saved.
        progress: Whether to show a progress bar.
        identify: Whether to measure best-arm identification. A run then ends once the agent's `has_stopped()` is true,
            and the result has its stopping time. It needs the K-armed env.

    Returns:
        Each agent's regret in every run, with its mean regret curve.

    Example:
        >>> from agents.benchmark import benchmark
        >>> from offline_bandit_env import OfflineBiasedBanditEnv
        >>> env = OfflineBiasedBanditEnv("aligned", horizon=1000)
        >>> result = benchmark(env, ["min-ucb", "pure-ucb"], runs=20)
        >>> result.regret["min-ucb"].shape
        (20,)
        >>> result.compare("min-ucb", "pure-ucb").high < 0  # the unbiased log clearly lowers the regret
        True
    """
    with _turns.setdefault(id(offline_env_in(env)), threading.RLock()):
        cell = Cell(env, entrants(agents, env), runs, seed, batch, identify, stored=out is not None)
        return play_alone(cell, jobs, out, progress, write_report)


def play_alone(
    cell: Cell, jobs: int, out: str | os.PathLike[str] | None, progress: bool, report: Callable[[Result, Path], None]
) -> Result:
    """A study of one cell. `report` fills its numbered folder, once all runs are stored there."""
    check_jobs(jobs)
    with ExitStack() as held:
        store = None if out is None else held.enter_context(Store.of_one_cell(Path(out), cell.key))
        folder = store.folder if store else None
        write_curves = CurveWriter(folder / "tensorboard").write if folder else None
        study = Study([cell], store, write_curves)
        if progress and study.runs[cell].seeds:
            print(f"Resuming from the {len(study.runs[cell].seeds):,} runs in {folder}", file=sys.stderr)

        def so_far() -> Result:
            runs = replace(study.runs[cell], seeds=list(study.runs[cell].seeds))
            return Result(**vars(runs), folder=folder, setup=Setup(cell.env(), cell.agents))

        try:
            study.play(jobs, progress="Running" if progress else None)
            if write_curves and study.reused:  # it was stopped after its last run
                write_curves(study.runs[cell])
            if folder:
                report(so_far(), folder)
        except BaseException as error:
            if study.runs[cell].seeds:
                vars(error)["partial_result"] = so_far()
            raise
        return so_far()


def write_report(result: Result, folder: Path, command: str | None = None) -> None:
    """The page, the plots and the tables."""
    from agents.benchmark.pages import write_outputs  # loads Matplotlib

    write_outputs(result, folder, command)
