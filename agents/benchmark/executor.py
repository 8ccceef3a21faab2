"""Where jobs are played, other than in this process: on local cores, or on a Dask cluster.

Workers write nothing. They send their runs back, and must have the same code as this process.
"""

import itertools
import logging
import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import psutil
from joblib import Parallel, delayed

from agents.benchmark.jobs import Job, source_digest
from agents.benchmark.records import Runs
from agents.engine.fingerprint import Code, Survey, is_importable, is_library

CONNECT_SECONDS = 10
MAX_JOBS_ON_DASK = 2000  # at a time

Outcome: TypeAlias = Runs | str  # or why there are none
Play: TypeAlias = Callable[[Job], Outcome]
_found_the_same: set[tuple[str, ...]] = set()  # on a worker


class SharedCode(NamedTuple):
    """The user's code that a worker imports for itself, and so may have in another version."""

    parts: list[tuple[Code, tuple[str, ...]]]
    digests: tuple[str, ...]

    @classmethod
    def of(cls, reached_from: object) -> "SharedCode":
        """As this process has it."""
        parts = [(code, names) for code, names in Survey(reached_from).code if is_importable(code)]
        parts = [(code, names) for code, names in parts if not is_library(code)]
        return cls(parts, _digests(parts))

    def is_the_same_here(self) -> bool:
        """A worker looks once, before the agents have run and perhaps changed their modules' variables."""
        if self.digests not in _found_the_same and _digests(self.parts) == self.digests:
            _found_the_same.add(self.digests)
        return self.digests in _found_the_same


def _digests(parts: list[tuple[Code, tuple[str, ...]]]) -> tuple[str, ...]:
    return tuple(sorted(Survey(code, names=names).digest for code, names in parts))


def on_local_cores(play: Play, jobs: Iterator[Job], cores: int, code: SharedCode) -> Iterator[tuple[Job, Outcome]]:
    """In the order in which they finish."""
    # New workers start whenever the code changes. Without max_nbytes, large arrays would arrive as read-only files.
    pool = partial(Parallel, cores, max_nbytes=None, initializer=_end_with_parent, initargs=(os.getpid(), code.digests))
    if code.parts and pool()([delayed(code.is_the_same_here)()]) != [True]:
        warnings.warn(
            "running in one process: the code of an agent or the env, or a variable that it reads, differs from its "
            "file",
            stacklevel=2,
        )
        pool = partial(Parallel, 1)
    numbered = enumerate(jobs)
    running: dict[int, Job] = {}

    def calls() -> Iterator[object]:
        for number, job in numbered:
            running[number] = job
            yield delayed(_numbered)(number, play, job)

    while True:
        try:
            # One job a task, so that none is finished but unsaved while its batch goes on.
            for number, outcome in pool(return_as="generator_unordered", batch_size=1)(calls()):
                yield running.pop(number), outcome
            return
        except BrokenProcessPool:  # one of the running jobs took its process down, and playing them singly finds which
            for job in map(running.pop, list(running)):
                try:
                    yield job, pool()([delayed(play)(job)])[0]
                except BrokenProcessPool as error:
                    yield job, f"its process died. {str(error).splitlines()[0]}"


def _numbered(number: int, play: Play, job: Job) -> tuple[int, Outcome]:
    return number, play(job)


def _end_with_parent(caller: int, code: object) -> None:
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
    sent: tuple[Play, Job, SharedCode] = pickle.loads(pickled)
    play, job, code = sent
    if our_code != source_digest() or not code.is_the_same_here():
        return "the worker has other code for the agents, the env or the scenario; update and restart it"
    return play(job)
