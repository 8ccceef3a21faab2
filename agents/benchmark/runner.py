"""Run every agent on the same seeds, in pieces that any number of processes can share."""

import dataclasses
import os
import platform
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from joblib import delayed, effective_n_jobs

from agents.benchmark.processes import parallel, usable_workers
from agents.benchmark.result import Result
from agents.benchmark.sinks import SINKS, Job, Piece
from agents.benchmark.specs import Lineup, resolve_agents
from agents.benchmark.wrapping import wrapper_settings
from agents.engine.compiled_loop import CompiledLoop, reason_not_to_compile
from agents.engine.compiler import NotCompilableError
from agents.engine.fingerprint import is_ours
from agents.engine.gym_loop import Run, run_gym_loop
from agents.policies.agent import Agent, Policy
from agents.results.outcome import AgentRecord
from agents.results.statistics import Moments, pool
from agents.storage import plain
from offline_bandit_env import OfflineBiasedBanditEnv
from offline_bandit_env.checks import Integers, whole_number

MAX_RUNS = 1_000_000
MAX_SEED = 2**32 - 1
MAX_BATCH = 10_000_000
MAX_JOBS = 1024
# Rounds in one piece of work. The cut ignores `jobs`, so that sums round alike on any machine.
COMPILED_PIECE, GYM_PIECE = 2_000_000, 50_000
_locks: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_locks_lock = threading.Lock()


class _Loop(NamedTuple):
    run: Callable[[Sequence[int]], list[Run]]
    why_not_compiled: str | None


def benchmark(
    env: gymnasium.Env[Any, Any],
    agents: Lineup,
    runs: int = 100,
    seed: int = 0,
    jobs: int = 1,
    *,
    batch: int = 1,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Play `runs` episodes of `env` with each agent, on paired seeds.

    `agents` is a list of names or agents, or a dict from labels to them. `jobs=-1` uses every core, and
    changes no number. With `batch`, rewards reach the agents every `batch` rounds. `out` saves the result
    in a new numbered folder there.
    """
    bandit = getattr(env, "unwrapped", None)
    if not isinstance(bandit, OfflineBiasedBanditEnv):
        raise ValueError(f"benchmark needs one env from gym.make('OfflineBiasedBandit-v0'), not {env!r:.80}")
    seeds, jobs, lineup = run_seeds(seed, runs), check_jobs(jobs), resolve_agents(agents)
    batch = whole_number("batch", batch, 1, MAX_BATCH)
    rounds, wrappers = checkpoints(bandit.horizon), wrapper_settings(env)
    with _sole_use(bandit, *lineup.values()), ExitStack() as open_sinks:
        loops = {label: _choose_loop(env, label, agent, rounds, batch) for label, agent in lineup.items()}
        work = []
        for label, loop in loops.items():
            size = max(1, (GYM_PIECE if loop.why_not_compiled else COMPILED_PIECE) // (bandit.horizon + 1000))
            work += [(label, seeds[first : first + size]) for first in range(0, len(seeds), size)]
        job = Job(len(work), None if out is None else Path(out), progress)
        sinks = [open_sinks.enter_context(closing(kind(job))) for kind in SINKS]
        workers = parallel(usable_workers(min(jobs, len(work)), env, lineup.values()), return_as="generator")
        pieces: dict[str, list[Piece]] = {label: [] for label in lineup}
        for piece in workers(delayed(_play)(label, loops[label].run, some) for label, some in work):
            pieces[piece.label].append(piece)
            for sink in sinks:
                sink.take(piece)
        records = {label: _record(lineup[label], loops[label].why_not_compiled, pieces[label]) for label in lineup}
        settings = _env_settings(bandit) | wrappers | {"runs": len(seeds), "seed": int(seed), "batch": batch}
        result = Result(settings, dict(library_versions()), list(seeds), rounds, records)
        for sink in sinks:
            sink.finish(result)
    return result


def run_seeds(seed: int, runs: int) -> range:
    """Each `seed` owns a block of run seeds. All lie above 2³¹, and training seeds below."""
    first = 2**31 + whole_number("seed", seed, 0, MAX_SEED) * 2**20
    return range(first, first + whole_number("runs", runs, 1, MAX_RUNS))


def check_jobs(jobs: int) -> int:
    if jobs == 0:
        raise ValueError("jobs must be a number of processes, or -1 for all cores, not 0")
    return int(effective_n_jobs(whole_number("jobs", jobs, -1, MAX_JOBS)))


def checkpoints(horizon: int) -> Integers:
    """Enough points for a linear or a logarithmic axis."""
    points = np.concatenate([np.geomspace(1, horizon, 30), np.linspace(0, horizon, 101)])
    return np.unique(np.rint(points).clip(1)).astype(np.int64)


@cache
def library_versions() -> dict[str, str]:
    libraries = ("offline-bandit-env", "gymnasium", "numpy", "numba")
    return {"python": platform.python_version(), **{name: version(name) for name in libraries}}


@contextmanager
def _sole_use(*players: object) -> Iterator[None]:
    """Threads that share an env or an agent take turns, as each holds the state of one episode."""
    with _locks_lock:
        locks = [_locks.setdefault(key, threading.RLock()) for key in sorted(set(map(id, players)))]
    with ExitStack() as held:
        for lock in locks:
            held.enter_context(lock)
        yield


def _choose_loop(env: gymnasium.Env[Any, Any], label: str, agent: Agent, rounds: Integers, batch: int) -> _Loop:
    obstacle = reason_not_to_compile(env, agent)
    if obstacle is None:
        try:
            compiled = CompiledLoop(env, agent, rounds, batch)
            if not is_ours(type(agent)):
                compiled.check_against_python()
            return _Loop(compiled, None)
        except NotCompilableError as error:
            obstacle = str(error)
            warnings.warn(f"{label} takes the slow Gymnasium loop. {obstacle}", stacklevel=4)
    return _Loop(partial(run_gym_loop, env, agent, checkpoints=rounds, batch=batch), obstacle)


def _play(label: str, run: Callable[[Sequence[int]], list[Run]], seeds: range) -> Piece:
    curves, shares, dropped = map(np.array, zip(*run(seeds), strict=True))
    return Piece(label, seeds, curves[:, -1].copy(), shares, int(dropped.sum()), Moments.of(curves))


def _record(agent: Agent, obstacle: str | None, pieces: list[Piece]) -> AgentRecord:
    *_, regret, shares, dropped, curves = zip(*pieces, strict=True)
    options, level = {}, None
    if isinstance(agent, Policy):
        options, level = plain(dataclasses.asdict(agent)), agent.to_rules().level
    loop = "gymnasium" if obstacle else "compiled"
    return AgentRecord(
        options, level, loop, obstacle, sum(dropped), np.concatenate(regret), np.concatenate(shares), *pool(curves)
    )


def _env_settings(bandit: OfflineBiasedBanditEnv) -> dict[str, Any]:
    return {**plain(bandit.given_arguments), "horizon": bandit.horizon, "n_arms": len(bandit.instance.arms)}
