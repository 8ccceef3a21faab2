"""Measure decisions a second, all in one run, and print them as ratios.

Run it with the project installed. The peers go into .venv-peers, since they need older libraries.
"""

import argparse
import json
import math
import subprocess
import time
import tracemalloc
import venv
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from _environment import PROGRAMS, ROOT

from agents import State, index_policy
from agents.benchmark import benchmark

HORIZON, RUNS = 10_000, 1_000
PEERS = ("SMPyBandits==0.9.7", "mabwiser", "river", "scipy<1.14")  # SMPyBandits needs the old SciPy
Job = tuple[int, Callable[[], object]]  # decisions, and the call that makes them


def make(scenario: str = "figure-2", **arguments: Any) -> gymnasium.Env[Any, Any]:
    return gymnasium.make("offline_bandit_env:OfflineBiasedBandit-v0", scenario=scenario, **arguments)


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


def step_env(env: gymnasium.Env[Any, Any], steps: int) -> None:
    env.reset(seed=0)
    for step in range(steps):
        if any(env.step(step % 2)[2:4]):
            env.reset()


def fastest_seconds(calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The calls take turns, so that a busy spell of the machine hits all alike."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def peer_rates() -> dict[str, float]:
    folder = ROOT / ".venv-peers"
    python = folder / PROGRAMS.name / "python"
    if not folder.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS], check=True)
    output = subprocess.check_output([python, ROOT / "scripts" / "speed_peers.py"], text=True)
    return dict(json.loads(output.splitlines()[-1]))


def print_rates(with_peers: bool, repeats: int) -> None:
    for horizon in (HORIZON, 10 * HORIZON):
        env, decisions = make(horizon=horizon), RUNS * horizon
        jobs: dict[str, Job] = {
            "min-ucb, compiled": (decisions, partial(benchmark, env, ["min-ucb"], RUNS)),
            "thompson, compiled": (decisions, partial(benchmark, env, ["thompson"], RUNS)),
            "A user's UCB, compiled": (decisions, partial(benchmark, env, [users_ucb], RUNS)),
            "Drawing the noise alone": (decisions, partial(noise_alone, RUNS, horizon)),
            "min-ucb, NumPy batched over runs": (decisions, partial(batched_numpy_min_ucb, RUNS, horizon)),
        }
        if horizon == HORIZON:
            jobs |= {
                "min-ucb, Gymnasium loop": (2 * HORIZON, partial(benchmark, gymnasium.Wrapper(env), ["min-ucb"], 2)),
                "Env steps alone": (30_000, partial(step_env, env, 30_000)),
                "CartPole-v1 steps alone": (30_000, partial(step_env, gymnasium.make("CartPole-v1"), 30_000)),
            }
        seconds = fastest_seconds({name: call for name, (_, call) in jobs.items()}, repeats)
        rates = {name: jobs[name][0] / seconds[name] for name in jobs}
        if with_peers and horizon == HORIZON:
            rates |= peer_rates()
        print(f"| Loop, T = {horizon:,} | Decisions a second | Compiled min-ucb ÷ this |\n|---|--:|--:|")
        for name, rate in rates.items():
            print(f"| {name} | {rate:,.0f} | {rates['min-ucb, compiled'] / rate:,.2f} |")
        print()


def print_scaling(repeats: int) -> None:
    sizes = {"base": (HORIZON, 200, 4), "horizon": (10 * HORIZON, 200, 4), "runs": (HORIZON, 2000, 4)}
    sizes["arms"] = HORIZON, 200, 40
    calls = {
        name: partial(benchmark, make(scenario="tight", horizon=horizon, n_arms=arms), ["min-ucb"], runs)
        for name, (horizon, runs, arms) in sizes.items()
    }
    seconds = fastest_seconds(calls, repeats)
    print("| Ten times the | Costs this many times the time |\n|---|--:|")
    for name in list(sizes)[1:]:
        print(f"| {name} | {seconds[name] / seconds['base']:.1f} |")
    print()
    for horizon in (10**5, 10**7):
        tracemalloc.start()
        benchmark(make(horizon=horizon), ["min-ucb"], runs=1)
        print(f"Peak allocation at T = {horizon:,}: {tracemalloc.get_traced_memory()[1] / 1e6:.2f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="skip the other bandit libraries")
    parser.add_argument("--repeats", type=int, default=5, help="the fastest of this many is reported")
    options = parser.parse_args()
    print_rates(not options.no_peers, options.repeats)
    print_scaling(options.repeats)
