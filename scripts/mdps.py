"""Measure the tabular agents: `tables` rewrites their part of the leaderboard, and `peer` times rlberry's UCBVI."""

import argparse
import itertools
import json
import time
from collections.abc import Mapping, Sequence

import gymnasium as gym
import numpy as np
from _environment import ask_peers
from _tables import share_with_margin, table, with_interval, write_part

from agents.benchmark import Result, benchmark
from agents.benchmark.records import estimate
from agents.studies import SuiteResult, run_suite
from agents.studies.scores import share_of
from offline_bandit_env import OfflineBiasedMDPEnv
from offline_bandit_env.mdp.scenarios import MDP_SCENARIOS
from offline_bandit_env.suites import LOG_AGES

TUNING_SEED = 7
AGENTS = ["auto-ucbvi", "min-ucbvi", "min-ucbvi[discount=true]", "warm-ucbvi", "offline-vi", "ucbvi", "psrl"]
TAXI_AGENTS = ["auto-ucbvi", "auto-ucbvi[rounds_left=false]", "warm-ucbvi", "offline-vi", "ucbvi"]
TAXI_RUNS = 20
RLBERRY = ("rlberry==0.7.3", "rlberry-scool==0.7.3", "numba")


def settings(agent: str, **options: Sequence[float]) -> list[str]:
    choices = itertools.product(*([f"{name}={value}" for value in values] for name, values in options.items()))
    return [f"{agent}[{','.join(choice)}]" for choice in choices]


GRIDS = {
    "`ucbvi`, tuned": settings("ucbvi", noise_bonus=[0.25, 0.5, 1, 1.25, 1.5], span_bonus=[0, 0.02, 0.1, 0.5, 1]),
    "`psrl`, tuned": settings("psrl", concentration=[0.05, 0.1, 0.3, 1], noise_scale=[0.25, 0.5, 0.7, 1]),
}


def best_of(regret: Mapping[str, np.ndarray], agents: Sequence[str]) -> str:
    return min(agents, key=lambda agent: regret[agent].mean())


def tuned_on(scenario: str) -> dict[str, str]:
    everyone = list(itertools.chain(*GRIDS.values()))
    regret = benchmark(OfflineBiasedMDPEnv(scenario), everyone, 300, TUNING_SEED, jobs=-1).regret
    return {label: best_of(regret, grid) for label, grid in GRIDS.items()}


def scenario_sections(runs: int) -> list[str]:
    on_families = tuned_on("mdp-tight")  # all five have the same online MDPs
    tuned = {name: on_families if scenario.is_family else tuned_on(name) for name, scenario in MDP_SCENARIOS.items()}
    results: dict[str, Result] = {}
    for name in MDP_SCENARIOS:
        lineup = {f"`{agent}`": agent for agent in AGENTS} | tuned[name]
        results[name] = benchmark(OfflineBiasedMDPEnv(name), lineup, runs, jobs=-1, progress=True)

    def text(agent: str, name: str) -> str:
        reference = best_of(results[name].regret, list(GRIDS))
        if agent not in results[name].regret:
            return f"{results[name].regret[reference].mean():.1f}"
        return share_with_margin(results[name], agent, reference)

    columns = {"The families": on_families, "riverswim": tuned["riverswim"], "bikes": tuned["bikes"]}
    return [
        "Each figure is a share of the regret of the better tuned baseline, with its paired 95% margin, from "
        f"{runs:,} runs. Only `min-ucbvi` reads the bounds, which were set with hindsight.",
        table("Agent", [*lineup, "The regret that counts as 1"], list(results), text),
        table("Setting", GRIDS, list(columns), lambda label, column: f"`{columns[column][label]}`"),
    ]


def suite_sections() -> list[str]:
    everyone = list(itertools.chain(*GRIDS.values()))
    trial = run_suite(tasks="bikes", agents=everyone, runs=3, seed=TUNING_SEED, progress=True)
    tuned = {label: best_of(trial.regret, grid) for label, grid in GRIDS.items()}
    lineup = {f"`{agent}`": agent for agent in AGENTS if "min-" not in agent} | tuned
    result = run_suite(tasks="bikes", agents=lineup, reference=next(iter(tuned)), runs=20, progress=True)
    ages = np.repeat(LOG_AGES, [2 * (12 - age) for age in LOG_AGES])
    columns = {f"Log {age} {'month' if age == 1 else 'months'} old": ages == age for age in LOG_AGES}
    columns["All tasks"] = ages > 0
    return [
        f"This is the bike suite, with no bounds, from {result.settings['runs']} runs on each of its {len(ages)} "
        "tasks. The demand is real, and the depot and its costs are ours. Each figure is a share of the tuned "
        f"`ucbvi`'s regret, with its 95% interval. The tuned settings are `{'` and `'.join(tuned.values())}`.",
        table("Agent", result.scores, list(columns), lambda agent, column: _share(result, agent, columns[column])),
    ]


def _share(result: SuiteResult, agent: str, kept: np.ndarray) -> str:
    months = np.array([month for month, _ in result.tasks])[kept].tolist()
    return with_interval(share_of(result.regret[agent][kept], result.regret[result.reference][kept], months))


def taxi_sections() -> list[str]:
    results: dict[str, Result] = {}
    for weather in ("Dry", "Rainy"):
        online = gym.make("Taxi-v4", is_rainy=weather == "Rainy")
        dry = gym.make("Taxi-v4")
        env = OfflineBiasedMDPEnv(transitions=online, offline_transitions=dry, episode_length=40, horizon=2000)
        results[weather] = benchmark(env, {f"`{agent}`": agent for agent in TAXI_AGENTS}, TAXI_RUNS, jobs=-1)

    def text(agent: str, weather: str) -> str:
        regret = estimate(results[weather].regret[agent])
        return f"{regret.mean:,.1f} ±{regret.high - regret.mean:,.1f}"

    return [
        "This is Gymnasium's Taxi, with the default log of the dry Taxi, H = 40 and T = 2,000. That is fewer steps "
        "than its 3,000 pairs of a state and an action. Each figure is a mean regret, with its 95% margin, from "
        f"{TAXI_RUNS} runs. No baseline is tuned.",
        table("Agent", results["Dry"].regret, list(results), text),
    ]


def print_peer() -> None:
    env = OfflineBiasedMDPEnv("riverswim")
    instance = env.instance
    river = {name: np.asarray(getattr(instance, name)).tolist() for name in ("transitions", "rewards", "gaps", "sigma")}
    peers = ask_peers("mdps_peer.py", json.dumps(river | {"steps": env.horizon}), packages=RLBERRY)
    benchmark(env, ["ucbvi"], 1)  # compiles it
    start = time.process_time()
    regret = benchmark(env, ["ucbvi"], 1000).regret["ucbvi"]
    rate = regret.size * env.horizon / (time.process_time() - start)
    print("| Agent | Regret | Steps a second | `ucbvi` ÷ this |\n|---|--:|--:|--:|")
    for name, measured in ({"`ucbvi`": {"regret": regret, "rate": rate}} | peers).items():
        mean = estimate(np.array(measured["regret"]))
        speed = f"{measured['rate']:,.0f} | {rate / measured['rate']:,.0f}"
        print(f"| {name} | {mean.mean:.1f} ±{mean.high - mean.mean:.1f} | {speed} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tables", "peer"])
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    if options.what == "peer":
        print_peer()
    else:
        write_part("mdps.py", [*scenario_sections(options.runs), *suite_sections(), *taxi_sections()])
