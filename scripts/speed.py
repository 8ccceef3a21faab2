"""Measure decisions a second, all in one run, and save them with their ratios.

Run it with the project installed. The peers go into an environment of their own, since they need older libraries.
"""

import argparse
import importlib.util
import io
import math
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import gymnasium
import numpy as np
from _environment import ROOT, ask_peers
from _tables import Row, save

from agents import State, agent_names, index_policy
from agents.benchmark import benchmark
from agents.benchmark.lineup import AgentSpec
from offline_bandit_env.core import GymEnv, offline_env_in

HORIZON = 10_000
RUNS = 1_000
Job = tuple[int, Callable[[], object]]  # decisions, and the call that makes them
SHORT_BENCHMARK = """from agents.benchmark import benchmark; from offline_bandit_env import OfflineBiasedBanditEnv
benchmark(OfflineBiasedBanditEnv(horizon=1000), ["min-ucb", "auto-ucb"], runs=3)"""


def make(scenario: str = "figure-2", n_arms: int | None = None, horizon: int | None = None) -> GymEnv:
    return gymnasium.make(
        "offline_bandit_env:OfflineBiasedBandit-v0", scenario=scenario, n_arms=n_arms, horizon=horizon
    )


@index_policy
def users_ucb(state: State, arm: int, t: int, rng: np.random.Generator) -> float:
    return float(state.means[arm] + state.sigma * math.sqrt(2 * math.log(t) / state.pulls[arm]))


def batched_numpy_min_ucb(runs: int, horizon: int) -> float:
    """MIN-UCB on figure-2 as one would write it without a compiler: each round for all runs at once."""
    rng, every_run = np.random.default_rng(0), np.arange(runs)
    online, bound, m = np.array([0.8, 0.5, 0.5, 0.5]), np.array([0.3, 0.1, 0.1, 0.1]), 1000
    logged = m * (rng.normal([0.5, 0.6, 0.6, 0.6], m**-0.5, (runs, 4)) + bound)
    n, totals = np.ones((runs, 4)), rng.normal(online, 1, (runs, 4))
    for t in range(5, horizon + 1):
        level, pooled = 2 * math.log(16 * t**3), n + m
        indices = np.minimum(totals / n + np.sqrt(level / n), (totals + logged) / pooled + np.sqrt(level / pooled))
        arms = indices.argmax(axis=1)
        n[every_run, arms] += 1
        totals[every_run, arms] += online[arms] + rng.standard_normal(runs)
    return float((n @ (online.max() - online)).mean())


def noise_alone(runs: int, horizon: int) -> None:
    rng = np.random.Generator(np.random.SFC64(0))  # the env's, and NumPy's fastest
    for _ in range(runs):
        rng.standard_normal(horizon)


def fastest_seconds(calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The calls take turns, so that a busy spell of the machine hits all alike."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def rates_of(jobs: Mapping[str, Job], repeats: int) -> dict[str, float]:
    seconds = fastest_seconds({name: call for name, (_, call) in jobs.items()}, repeats)
    return {name: decisions / seconds[name] for name, (decisions, _) in jobs.items()}


def playing(env: GymEnv, agent: AgentSpec, runs: int) -> Job:
    return runs * offline_env_in(env).horizon, partial(benchmark, env, [agent], runs)


def agent_rows(repeats: int) -> Iterator[Row]:
    problems = {"mixed": 200, "flights-lga-den": 200, "mixed, K = 100": 10}  # with their runs
    envs = dict(zip(problems, (make("mixed"), make("flights-lga-den"), make("mixed", n_arms=100)), strict=True))
    noise = 200 * HORIZON, partial(noise_alone, 200, HORIZON)
    for agent in agent_names(envs["mixed"]):
        jobs = {name: playing(envs[name], agent, runs) for name, runs in problems.items()}
        rates = rates_of({**jobs, "noise": noise}, repeats)  # timed beside each agent, as the machine's speed drifts
        for name in problems:
            yield {"problem": name, "agent": agent, "rate": round(rates[name]), "share": rates[name] / rates["noise"]}


def loop_rows(with_peers: bool, repeats: int) -> Iterator[Row]:
    env, short = make(), make("mixed", horizon=200)
    jobs: dict[str, Job] = {
        "Drawing the noise alone": (RUNS * HORIZON, partial(noise_alone, RUNS, HORIZON)),
        "min-ucb, compiled": playing(env, "min-ucb", RUNS),
        "min-ucb, compiled, T = 100,000": playing(make(horizon=10 * HORIZON), "min-ucb", RUNS // 10),
        "A user's UCB, compiled": playing(env, users_ucb, RUNS // 5),
        "min-ucb, NumPy batched over runs": (RUNS * HORIZON, partial(batched_numpy_min_ucb, RUNS, HORIZON)),
    }
    if importlib.util.find_spec("stable_baselines3"):
        jobs["A saved PPO network, on mixed at T = 200"] = playing(short, f"rl:{ROOT / 'tests/samples/model-v1'}", 512)
    rates = rates_of(jobs, repeats) | (ask_peers("speed_peers.py") if with_peers else {})
    for name, rate in rates.items():
        yield {"loop": name, "rate": round(rate), "times_slower": rates["min-ucb, compiled"] / rate}


def print_against(commit: str, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", "--format=zip", commit], cwd=ROOT)
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            files.extractall(earlier)
        now, then = own_loop_rates([ROOT, Path(earlier)], repeats)
        for (problem, loop), rate in now.items():
            print(f"{problem}, {loop}: {rate / then[problem, loop]:.2f} times the earlier rate")
        agents = "ada-min-ucb,min-ucb,pure-ucb,ucbs,hucb1,ucb1,thompson"  # as the defaults may differ
        run = partial(with_empty_cache, ["-m", "agents.cli", "run", "--scenario=flights-lga-den", "--agents", agents])
        own, old = fastest_seconds({"now": run, "then": partial(run, Path(earlier))}, repeats=3).values()
        print(f"run, with an empty cache: {own / old:.2f} times the earlier time")


def own_loop_rates(folders: list[Path], repeats: int) -> list[dict[tuple[str, str], float]]:
    """The best rates of the code in each folder. The folders take turns, and the first turn of each fills its cache."""
    best: list[dict[tuple[str, str], float]] = [{} for _ in folders]
    for turn, (folder, rates) in product(range(repeats + 1), zip(folders, best, strict=True)):
        with patch.dict(os.environ, PYTHONPATH=str(folder)):
            measured = ask_peers("speed_rates.py", packages=("river", "--editable", str(ROOT)))
        for problem, loop, rate in measured if turn else []:
            rates[problem, loop] = max(rate, rates.get((problem, loop), 0))
    return best


def own_loop_rows(repeats: int) -> Iterator[Row]:
    (rates,) = own_loop_rates([ROOT], repeats)
    for (problem, loop), rate in rates.items():
        yield {"problem": problem, "agent": loop, "rate": round(rate), "share": rate / rates[problem, "env.step alone"]}


def with_empty_cache(arguments: list[str], folder: Path = ROOT, compiling: str = "auto") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | {"NUMBA_CACHE_DIR": scratch, "OFFLINE_BANDIT_COMPILE": compiling}
        command = [sys.executable, *arguments, *(["--out", scratch] if "run" in arguments else [])]
        subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)


def first_run_rows(repeats: int) -> Iterator[Row]:
    example = (ROOT / "README.md").read_text(encoding="utf-8").split("```python")[1].partition("```")[0]
    for name, code in {"The README's example": example, "Three short runs": SHORT_BENCHMARK}.items():
        call = partial(with_empty_cache, ["-c", code])
        own, plain = fastest_seconds({"own": call, "plain": partial(call, compiling="never")}, repeats).values()
        yield {"program": name, "seconds": own, "share_of_plain_python": own / plain}


def scaling_rows(repeats: int) -> Iterator[Row]:
    sizes = {"base": (HORIZON, 200, 4), "horizon": (10 * HORIZON, 200, 4), "runs": (HORIZON, 2000, 4)}
    sizes["arms"] = HORIZON, 200, 40
    calls = {
        name: partial(benchmark, make(scenario="tight", horizon=horizon, n_arms=arms), ["min-ucb"], runs)
        for name, (horizon, runs, arms) in sizes.items()
    }
    seconds = fastest_seconds(calls, repeats)
    for name in list(sizes)[1:]:
        yield {"quantity": f"The time of ten times the {name}, as a ratio", "value": seconds[name] / seconds["base"]}
    for horizon in (10**5, 10**7):
        tracemalloc.start()
        benchmark(make(horizon=horizon), ["min-ucb"], runs=1)
        yield {"quantity": f"Peak MB at T = {horizon:,}", "value": tracemalloc.get_traced_memory()[1] / 1e6}
        tracemalloc.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="skip the other bandit libraries")
    parser.add_argument("--repeats", type=int, default=5, help="the fastest of this many is reported")
    parser.add_argument(
        "--against", metavar="COMMIT", help="only compare a user's loop and a first run with this commit"
    )
    options = parser.parse_args()
    if options.against:
        print_against(options.against, options.repeats)
    else:
        save("speed-own-loop", own_loop_rows(options.repeats))
        save("speed-first-runs", first_run_rows(options.repeats))
        save("speed-agents", agent_rows(options.repeats))
        save("speed-loops", loop_rows(not options.no_peers, options.repeats))
        save("speed-scaling", scaling_rows(options.repeats))
