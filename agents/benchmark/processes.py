"""Worker processes that run the same user code as this one, and end with it."""

import os
import threading
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil
from joblib import Parallel, delayed

from agents.core import Agent
from agents.engine.fingerprint import code_reached, fingerprint, is_importable, is_library, is_ours
from agents.engine.wrapped_log import wrappers_of
from offline_bandit_env.core import GymEnv, offline_env_in
from offline_bandit_env.scenarios import load_scenario


class Workers(NamedTuple):
    """How many processes to use, and for which code."""

    jobs: int
    code: object = None  # new processes start whenever it changes


def parallel(workers: Workers, **options: object) -> Parallel:
    """joblib's pool."""
    jobs, code = workers
    # Without max_nbytes, joblib would hand large arrays over as read-only files.
    return Parallel(jobs, max_nbytes=None, initializer=_end_with_parent, initargs=(os.getpid(), code), **options)


def _end_with_parent(caller: int, code: object) -> None:
    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(caller)
            # A killed process stays a zombie until its own parent waits for it.
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def usable_workers(jobs: int, env: GymEnv, agents: Iterable[Agent]) -> Workers:
    """Workers import a module once, from disk, so they miss a reload or a variable set since."""
    reached = code_reached(entry_points(env, agents)) if jobs > 1 else []
    code = [(part, names) for part, names in reached if _is_users(part) and is_importable(part)]
    if not code:
        return Workers(jobs)
    workers = Workers(jobs, _fingerprints(code))
    if parallel(workers)([delayed(_fingerprints)(code)]) == [workers.code]:
        return workers
    warnings.warn(
        "running in one process: the code of an agent or the env, or a variable that it reads, differs from its file",
        stacklevel=3,
    )
    return Workers(1)


def _fingerprints(code: list[tuple[object, tuple[str, ...]]]) -> list[str]:
    return sorted(fingerprint(*part) for part in code)


def _is_users(code: object) -> bool:
    return not (is_library(code) or is_ours(code))


def entry_points(env: GymEnv, agents: Iterable[Agent]) -> list[object]:
    """The user's own classes and functions."""
    wrappers = wrappers_of(env)
    classes = map(type, [*agents, *wrappers, env.unwrapped])
    scenario = load_scenario(offline_env_in(env).given_arguments.get("scenario"))
    functions = [scenario, *(vars(wrapper).get("means") for wrapper in wrappers)]
    return [*filter(_is_users, classes), *filter(callable, functions)]
