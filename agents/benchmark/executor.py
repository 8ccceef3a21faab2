"""Work on local cores, on Dask or in a process on the side. Workers write nothing, and need the same code."""

import copy
import gc
import importlib
import itertools
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import psutil
from joblib import Parallel, cpu_count, delayed

from agents.benchmark.jobs import Cell, Job, source_digest
from agents.benchmark.lineup import TURN
from agents.benchmark.records import Runs
from agents.compiler.fingerprint import Code, Survey, is_importable

CONNECT_SECONDS = 10
MAX_JOBS_ON_DASK = 2000  # at a time

Outcome: TypeAlias = Runs | str  # or why there are none
Play: TypeAlias = Callable[[Job], Outcome]
_found_the_same: set[str] = set()  # on a worker


class SharedCode(NamedTuple):
    """The user's code that a worker imports for itself, and so may have in another version."""

    parts: list[Code]
    names: list[str]  # of the modules' members that count
    digest: str

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "SharedCode":
        survey = Survey([cell.code() for cell in cells])
        parts = [*filter(is_importable, survey.code)]
        names = [name for name in survey.names if name.isidentifier()]
        return cls(parts, names, Survey(parts, names=names).digest)

    def is_the_same_here(self) -> bool:
        """A worker looks once, before the agents have run and perhaps changed their modules' variables."""
        if self.digest not in _found_the_same and Survey(self.parts, names=self.names).digest == self.digest:
            _found_the_same.add(self.digest)
        return self.digest in _found_the_same


def error_text(error: BaseException) -> str:
    return " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


def on_local_cores(play: Play, jobs: Iterator[Job], cores: int, code: SharedCode) -> Iterator[tuple[Job, Outcome]]:
    # New workers start whenever any of these changes. Without max_nbytes, large arrays would arrive as read-only files.
    surroundings = code.digest, Path.cwd(), [*sys.path], dict(os.environ)
    pool = partial(Parallel, cores, max_nbytes=None, initializer=_end_with_parent, initargs=(os.getpid(), surroundings))
    if code.parts and pool()([delayed(code.is_the_same_here)()]) != [True]:
        cause = "the code of an agent or the env, or a variable that it reads, differs from its file"
        warnings.warn(f"running in one process: {cause}", stacklevel=2)
        pool = partial(Parallel, 1)
    numbered = enumerate(jobs)
    running: dict[int, Job] = {}

    def calls() -> Iterator[object]:
        for number, job in numbered:
            running[number] = job
            yield delayed(_play_on_core)(number, play, job)

    warnings.filterwarnings("ignore", r"\d+ tasks .* adjusting the input task iterator")  # after any stop
    while True:
        try:
            # One job a task, so that none is finished but unsaved while its batch goes on.
            for number, outcome in pool(return_as="generator_unordered", batch_size=1)(calls()):
                yield running.pop(number), outcome
            return
        except pickle.PicklingError as error:
            cause = str(error.__cause__).strip('"\n').rpartition("\n")[2]
            remedy = f"give jobs=1. {cause}"
            raise ValueError(f"an agent or the env cannot be sent to another process, so {remedy}") from error
        except BrokenProcessPool:  # one of the running jobs took its process down, and playing them singly finds which
            for job in map(running.pop, list(running)):
                try:
                    yield job, pool()([delayed(_play_on_core)(0, play, job)])[0][1]
                except BrokenProcessPool as error:
                    yield job, f"its process died. {str(error).splitlines()[0]}"


def _play_on_core(number: int, play: Play, job: Job) -> tuple[int, Outcome]:
    try:
        return number, play(job)
    except Exception as error:
        try:
            copy.copy(error)
        except TypeError:  # nor could the caller unpickle it
            return number, error_text(error)
        raise


def _end_with_parent(caller: int, surroundings: object) -> None:
    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(caller)
            # A killed process stays a zombie until its own parent waits for it.
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def on_dask(play: Play, jobs: Iterator[Job], scheduler: str, code: SharedCode) -> Iterator[tuple[Job, Outcome]]:
    """In the order in which they finish. Dask gives the jobs of a lost worker to another."""
    try:
        from distributed import Client, Future, KilledWorker, as_completed
        from distributed.protocol.pickle import dumps
    except ModuleNotFoundError as error:
        raise ValueError(
            '--scheduler needs the extra "cluster": in the project\'s folder, run  pip install ".[cluster]"'
        ) from error
    # Its client would log a traceback for each attempt to reach a lost scheduler.
    for name in ("distributed.client", "distributed.batched"):
        logging.getLogger(name).disabled = True
    with Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False) as client:
        if not client.nthreads():
            print(f"The scheduler at {scheduler} has no workers; waiting for one.", file=sys.stderr, flush=True)
        running: dict[Future, Job] = {}
        finished = as_completed(loop=client.loop, with_results=True, raise_errors=False)

        def submit(most: int) -> None:
            for job in itertools.islice(jobs, most):
                # As bytes, so that the scheduler need not import the user's modules.
                future = client.submit(_play_on_dask, dumps((play, job, code)), source_digest(), pure=False)
                running[future] = job
                finished.add(future)

        submit(MAX_JOBS_ON_DASK)
        for future, outcome in finished:
            if future.cancelled():
                raise ConnectionError(f"lost the Dask scheduler at {scheduler}")
            if future.status == "error":
                _, failure, traceback = outcome
                if not isinstance(failure, KilledWorker):
                    raise failure.with_traceback(traceback)
                outcome = f"its process died. {failure}"
            yield running.pop(future), outcome
            future.release()  # or Dask would compute it again when its worker is lost
            submit(1)


def _play_on_dask(pickled: bytes, our_code: str) -> Outcome:
    with TURN:
        sent: tuple[Play, Job, SharedCode] = pickle.loads(pickled)
        play, job, code = sent
        # As in the caller, a constructor may first have filled a variable of its module.
        has_agents = our_code == source_digest() and [entrant.example for entrant in job.cell.agents.values()]
        if not has_agents or not code.is_the_same_here():
            return "the worker has other code for the agents, the env or the scenario; update and restart it"
        return play(job)


class SideProcess:
    """Takes one call off a short command. It may fail for any reason, in silence, so the caller must cope without."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, *modules: str) -> None:
        if cpu_count() > 1:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *modules],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},  # the same code
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        if self._process and self._process.stdin:
            with suppress(Exception), self._process.stdin as pipe:  # a user's scenario may refuse to pickle in any way
                pickle.dump((function, arguments), pipe)

    def succeeded(self) -> bool:
        return self._process is not None and self._process.wait() == 0

    def close(self) -> None:
        """Its files are renamed into place when they are whole, so this leaves none half written."""
        if self._process:
            with self._process:
                self._process.kill()


if __name__ == "__main__":  # a side process
    gc.set_threshold(100_000)  # as in a command
    for module in sys.argv[1:]:
        importlib.import_module(module)
    function, arguments = pickle.load(sys.stdin.buffer)
    function(*arguments)
    gc.freeze()
