"""Compute cells on local cores or on a Dask cluster. Workers write nothing: they send their results back."""

import logging
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from typing import NamedTuple

from joblib import delayed

from agents.benchmark import benchmark
from agents.benchmark.processes import parallel
from agents.results.outcome import encode_result
from agents.studies.grid import Cell, code_fingerprint, make_env

CONNECT_SECONDS = 10


class Outcome(NamedTuple):
    file: str
    content: bytes = b""
    error: str = ""


# Taken once, before the agents have run and perhaps changed their module's variables.
_code_on_this_worker = cache(code_fingerprint)


def compute(cell: Cell, check_code: bool = False) -> Outcome:
    try:
        if check_code and _code_on_this_worker(cell.agents, cell.env.get("scenario")) != cell.code:
            raise ValueError("the worker has other code for the agents, the env or the scenario; update and restart it")
        return Outcome(cell.file, encode_result(benchmark(make_env(cell.env), cell.agents, **cell.run)))
    except (Exception, SystemExit) as error:  # any fault of an agent costs its cell and no more
        return Outcome(cell.file, error=f"{type(error).__name__}: {error}")


def on_local_cores(cells: Sequence[Cell], jobs: int) -> Iterator[Outcome]:
    waiting = {cell.file: cell for cell in cells}
    while waiting:
        try:
            # One cell a task, so that none is finished but unsaved while its batch goes on.
            pool = parallel(jobs, return_as="generator_unordered", batch_size=1, pre_dispatch=3 * jobs)
            for outcome in pool(delayed(compute)(cell) for cell in list(waiting.values())):
                del waiting[outcome.file]
                yield outcome
        except BrokenProcessPool:
            # One of the cells in flight took its process down. Running them singly finds which.
            for file in list(waiting)[: 3 * jobs]:
                yield _alone(waiting.pop(file), jobs)


def _alone(cell: Cell, jobs: int) -> Outcome:
    try:
        return Outcome(*parallel(jobs)([delayed(compute)(cell)])[0])
    except BrokenProcessPool:
        return Outcome(cell.file, error="its process died, perhaps for lack of memory")


def on_dask(cells: Sequence[Cell], scheduler: str) -> Iterator[Outcome]:
    """Dask gives the cells of a lost worker to another."""
    try:
        from distributed import Client, as_completed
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
        futures = client.map(compute, cells, check_code=True, pure=False)
        files = {future.key: cell.file for future, cell in zip(futures, cells, strict=True)}
        for future, outcome in as_completed(futures, loop=client.loop, with_results=True, raise_errors=False):
            if future.cancelled():
                raise ConnectionError(f"lost the Dask scheduler at {scheduler}")
            failure = f"Dask could not finish it: {outcome[1] if isinstance(outcome, tuple) else outcome}"
            yield outcome if isinstance(outcome, Outcome) else Outcome(files[future.key], error=failure)
            future.release()  # or Dask would compute it again when its worker is lost
