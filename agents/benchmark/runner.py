"""The one runner: it plays the jobs that a study's cells still lack, and joins and stores their runs."""

import os
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from joblib import effective_n_jobs

from agents.adapter import PolicyAgent
from agents.benchmark.executor import Outcome, Play, SharedCode, SideProcess, error_text, on_dask, on_local_cores
from agents.benchmark.jobs import Cell, Job, SharedStateError
from agents.benchmark.lineup import Lineup, entrants
from agents.benchmark.records import Runs, joined
from agents.benchmark.result import Result
from agents.benchmark.store import Store, held_run_folder
from agents.compiler.native import on_cache_miss
from agents.engine.compiled_loop import CompiledLoop
from agents.engine.metrics import Place
from agents.reporting.report import Progress
from offline_bandit_env.checks import whole_number
from offline_bandit_env.core import GymEnv, offline_env_in

MAX_PROCESSES = 1024
# Between two saves of unfinished cells lie at least so many seconds, and so many times what the last save took.
SAVE_SECONDS = 2.0
SAVE_COSTS = 40


class Study:
    """Some cells, and their runs so far. All agents of a cell always have the same runs."""

    def __init__(self, cells: Sequence[Cell], store: Store | None = None) -> None:
        self._store = store
        self._unsaved: set[Cell] = set()
        self._save_at = time.monotonic() + SAVE_SECONDS
        self._early: defaultdict[tuple[Cell, int], list[Runs]] = defaultdict(list)  # by their first seed
        self._warn = cache(partial(warnings.warn, stacklevel=2))
        self.runs = {cell: (store.get(cell) if store else None) or cell.blank for cell in cells}
        self.reused = sum(not runs.partial for runs in self.runs.values())
        self.failures: dict[Cell, str] = {}

    def play(self, jobs: int = 1, scheduler: str | None = None, progress: str = "", keeps_going: bool = False) -> None:
        """Finish every cell, on so many processes or on Dask. `progress` is the title of a bar, if one is wanted.

        An error ends the study, with what it has saved. If it `keeps_going`, an error costs only its own cell.
        """
        outcomes = self._outcomes(partial(_outcome, keeps_going), check_jobs(jobs), scheduler, bool(progress))
        done = sum(len(runs.seeds) for runs in self.runs.values())
        total = sum(len(cell.seeds) for cell in self.runs)
        try:
            with closing(outcomes), closing(Progress(total, progress)) if progress else nullcontext() as bar:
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
            for part in {part for cell in self.runs for part in cell.unreadable}:
                self._warn(f"no later call can go on from here, as a {part} in an agent or env cannot be compared")
            raise
        finally:
            self.save_unfinished()

    def _outcomes(
        self, play: Play, cores: int, scheduler: str | None, is_watched: bool
    ) -> Generator[tuple[Job, Outcome], None, None]:
        lacking = {cell: len(runs.seeds) for cell, runs in self.runs.items() if runs.partial}
        every_job = (job for cell, done in lacking.items() for job in cell.jobs(done, len(self.runs) == 1, is_watched))
        jobs = (job for job in every_job if job.cell not in self.failures)
        if lacking and scheduler:
            yield from on_dask(play, jobs, scheduler, SharedCode.of(lacking))
        elif lacking and cores > 1:
            yield from on_local_cores(play, jobs, cores, SharedCode.of(lacking))
        else:
            with _sharing_the_compiling(next(iter(lacking))) if lacking and is_watched else nullcontext():
                yield from ((job, play(job)) for job in jobs)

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
            self._store.put(cell, self.runs[cell])
        self._unsaved.discard(cell)

    def save_unfinished(self) -> None:
        start = time.monotonic()
        with suppress(OSError):  # a full disk stops no run; the save of a finished cell reports it
            for cell in list(self._unsaved):
                self._save(cell)
        self._save_at = time.monotonic() + max(SAVE_SECONDS, SAVE_COSTS * (time.monotonic() - start))


def _outcome(keeps_going: bool, job: Job) -> Outcome:
    try:
        return job.play()
    except (Exception, SystemExit) as error:
        if keeps_going and not isinstance(error, SharedStateError):
            return error_text(error)
        if job.cell.name:
            error.add_note(f"That was in {job.cell.name}.")
        raise


@contextmanager
def _sharing_the_compiling(cell: Cell) -> Iterator[None]:
    """Someone who watches the progress is told why it has not begun, and gets the help of a second core."""

    @cache  # once is enough
    def share() -> None:
        print("Compiling the agents. Later runs load them from a cache.", file=sys.stderr, flush=True)
        if len(cell.compiled) > 1:
            helper.start()
            helper.call(_compile_last_first, cell)

    with closing(SideProcess()) as helper, on_cache_miss(share):
        yield


def _compile_last_first(cell: Cell) -> None:
    """Fill the disk cache, so as to meet another process that takes the same agents from the first on."""
    for label in reversed(cell.compiled[1:]):
        agent = cell.agents[label].example
        if isinstance(agent, PolicyAgent):
            CompiledLoop(offline_env_in(cell.env()), agent, cell.schedule, Place(label)).compile()


def check_jobs(jobs: int) -> int:
    if jobs == 0:
        raise ValueError("jobs must be a number of processes, or -1 for all cores, not 0")
    return int(effective_n_jobs(whole_number("jobs", jobs, -1, MAX_PROCESSES)))


def benchmark(
    env: GymEnv,
    agents: Lineup,
    runs: int | None = None,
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
        agents: A list, a dict by label, or one string with commas. An agent is an object to copy, a class, a function
            that makes one, or a text such as "min-ucb[level=log-t]", "module:Class", or "rl:DIR" for a trained network.
        runs: The number of runs per agent, each of the env's horizon. None means 100, or 5 on `OfflineBiasedEnv`.
        seed: The seed from which those of the runs are derived. Different values share no run.
        jobs: The number of processes, or -1 for one per core. It does not change the results.
        batch: The number of rounds between deliveries of the rewards to the agents. Only bandits allow more than 1.
        out: Where to make a numbered folder for the result, a report and TensorBoard logs. A stopped call resumes.
        progress: Whether to show a progress bar.
        identify: Whether a run of the K-armed env ends once the agent's `has_stopped()` is true, to compare the times.
    """
    cell = Cell(env, entrants(agents, env), runs, seed, batch, identify, stored=out is not None)
    with played_alone(cell, jobs, out, progress) as result:
        write_report(result)
    return result


@contextmanager
def played_alone(cell: Cell, jobs: int, out: str | os.PathLike[str] | None, progress: bool) -> Iterator[Result]:
    """A study of one cell. Its numbered folder is finished once the block, which writes the report, has ended."""
    check_jobs(jobs)
    with nullcontext() if out is None else held_run_folder(Path(out), cell) as store:
        folder = store.folder if store else None
        study = Study([cell], store)
        if progress and study.runs[cell].seeds:
            print(f"Resuming from the {len(study.runs[cell].seeds):,} runs in {folder}", file=sys.stderr)

        def so_far() -> Result:
            runs = replace(study.runs[cell], seeds=list(study.runs[cell].seeds))
            return Result(**vars(runs), folder=folder, cell=cell)

        with keeping_on_error(lambda: so_far() if study.runs[cell].seeds else None):
            study.play(jobs, progress="Running" if progress else "")
            if store and study.reused:  # it was stopped after its last run, perhaps before the curves
                store.put(cell, study.runs[cell])
            yield so_far()


@contextmanager
def keeping_on_error(so_far: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if result := so_far():
            vars(error)["partial_result"] = result
        raise


def write_report(result: Result, command: str | None = None) -> None:
    if result.folder:
        from agents.benchmark.pages import write_outputs  # loads Matplotlib

        write_outputs(result, result.folder, command)
