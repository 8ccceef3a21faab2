"""Measure decisions a second, all in one run, and print them as ratios.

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
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from _environment import ROOT, ask_peers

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


def print_agents(repeats: int) -> None:
    problems = {"mixed": 200, "flights-lga-den": 200, "mixed, K = 100": 10}  # with their runs
    envs = dict(zip(problems, (make("mixed"), make("flights-lga-den"), make("mixed", n_arms=100)), strict=True))
    noise, noise_rates = (200 * HORIZON, partial(noise_alone, 200, HORIZON)), []
    print(f"| Agent | {' | '.join(problems)} |\n|---|--:|--:|--:|")
    for agent in agent_names(envs["mixed"]):
        jobs = {name: playing(envs[name], agent, runs) for name, runs in problems.items()}
        rates = rates_of({**jobs, "noise": noise}, repeats)  # timed beside each agent, as the machine's speed drifts
        noise_rates.append(rates["noise"])
        cells = (f"{rates[name] / 1e6:.2f} ({rates[name] / rates['noise']:.3f})" for name in problems)
        print(f"| `{agent}` | {' | '.join(cells)} |")
    print(f"\nThe noise alone: {np.median(noise_rates) / 1e6:.1f} million a second, at the median\n")


def print_loops(with_peers: bool, repeats: int) -> None:
    env, short = make(), make("mixed", horizon=200)
    jobs: dict[str, Job] = {
        "Drawing the noise alone": (RUNS * HORIZON, partial(noise_alone, RUNS, HORIZON)),
        "`min-ucb`, compiled": playing(env, "min-ucb", RUNS),
        "`min-ucb`, compiled, T = 100,000": playing(make(horizon=10 * HORIZON), "min-ucb", RUNS // 10),
        "A user's UCB, compiled": playing(env, users_ucb, RUNS // 5),
        "`min-ucb`, NumPy batched over runs": (RUNS * HORIZON, partial(batched_numpy_min_ucb, RUNS, HORIZON)),
    }
    if importlib.util.find_spec("stable_baselines3"):
        jobs["A saved PPO network, on `mixed` at T = 200"] = playing(
            short, f"rl:{ROOT / 'tests/samples/model-v1'}", 512
        )
    rates = rates_of(jobs, repeats) | (ask_peers("speed_peers.py") if with_peers else {})
    print("| Loop | Decisions a second | Compiled `min-ucb` ÷ this |\n|---|--:|--:|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} | {rates['`min-ucb`, compiled'] / rate:,.2f} |")
    print()


def print_against(commit: str, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", "--format=zip", commit], cwd=ROOT)
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            files.extractall(earlier)
        print_rates_against(Path(earlier), repeats)
        print_first_runs(Path(earlier))


def print_rates_against(earlier: Path, repeats: int) -> None:
    """The two sides take turns. The first turn of each fills its cache."""
    turns = []
    for folder in [ROOT, earlier] * (repeats + 1):
        os.environ["PYTHONPATH"] = str(folder)
        turns.append(ask_peers("speed_rates.py", packages=("river", "--editable", str(ROOT))))
    del os.environ["PYTHONPATH"]
    print("| Problem | Loop | Steps a second | Share of `env.step` | Times the earlier rate |\n|---|---|--:|--:|--:|")
    for problem, loops in turns[0].items():
        now, then = (np.max([[*turn[problem].values()] for turn in turns[side::2]], axis=0) for side in (2, 3))
        for loop, own, old in zip(loops, now, then, strict=True):
            print(f"| {problem} | {loop} | {own:,.0f} | {own / now[0]:.2f} | {own / old:.2f} |")


def with_empty_cache(arguments: list[str], folder: Path = ROOT, compiling: str = "auto") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | {"NUMBA_CACHE_DIR": scratch, "OFFLINE_BANDIT_COMPILE": compiling}
        command = [sys.executable, *arguments, *(["--out", scratch] if "run" in arguments else [])]
        subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)


def print_first_runs(earlier: Path, repeats: int = 3) -> None:
    agents = "ada-min-ucb,min-ucb,pure-ucb,ucbs,hucb1,ucb1,thompson"  # as the defaults may differ
    run = partial(with_empty_cache, ["-m", "agents.cli", "run", "--scenario", "flights-lga-den", "--agents", agents])
    pairs = {"`run`, against the earlier commit": (run, partial(run, earlier))}
    example = (ROOT / "README.md").read_text(encoding="utf-8").split("```python")[1].partition("```")[0]
    for name, code in {"The README's example": example, "Three short runs": SHORT_BENCHMARK}.items():
        call = partial(with_empty_cache, ["-c", code])
        pairs[f"{name}, against plain Python"] = call, partial(call, compiling="never")
    print("\n| With an empty cache | Seconds | Ratio |\n|---|--:|--:|")
    for name, (own, other) in pairs.items():
        seconds, base = fastest_seconds({"own": own, "other": other}, repeats).values()
        print(f"| {name} | {seconds:.2f} | {seconds / base:.2f} |")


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
    parser.add_argument("--against", metavar="COMMIT", help="time a user's loop and first runs, beside this commit")
    options = parser.parse_args()
    if options.against:
        print_against(options.against, options.repeats)
    else:
        print_agents(options.repeats)
        print_loops(not options.no_peers, options.repeats)
        print_scaling(options.repeats)
