"""Run the flights suite and every scenario, and rewrite the tables of docs/leaderboard.md."""

import argparse
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from _environment import ROOT
from _tables import share_with_margin, table, with_interval, write_part
from numpy.random import Generator

from agents.benchmark import Result, benchmark
from agents.registry import IDENTIFIERS, POLICIES
from agents.studies import SuiteResult, run_suite
from agents.studies.scores import share_of
from offline_bandit_env import Instance, OfflineBiasedBanditEnv, scenario_names

REFERENCE = "ada-ucb"  # the strongest agent here that ignores the log
OURS = "ada-min-ucb"
UNTUNED = "[rounds_left=false,level_scale=1]"
GUARDED = "ada-min-ucb[guard=true]"
TUNED = "min-ucb[level=log-horizon,level_scale=0.5]"
NO_BOUND = ["auto-ucb", "auto-ucb[anytime=true]", "robust-thompson", "ada-ucb[level_scale=1]", REFERENCE + UNTUNED]
ON_FLIGHTS = [*NO_BOUND, OURS, OURS + UNTUNED, TUNED, "min-ucb", "anchor-thompson", "warm-thompson", "thompson"]
K_ARMED = [name for name, policy in POLICIES.items() if policy.__module__.startswith("agents.bandit")]
OTHERS = [name for name in K_ARMED if name not in (OURS, REFERENCE, *IDENTIFIERS.split(","))]
AGENTS = [OURS, OURS + UNTUNED, GUARDED, REFERENCE, TUNED, "min-ucb[level=log-t,level_scale=0.5]", *OTHERS]
RIVALS = [OURS, GUARDED, TUNED, "auto-ucb", REFERENCE, "power-thompson", "kl-ucb-transfer"]
TUNING_AIRPORT = "EWR"
VALID = ("aligned", "tight", "loose", "misleading", "patchy")
NETWORK_HORIZONS = 200, 1_000
WITHOUT_V = ("seasons", "break")


def bandit_log(rng: Generator) -> Instance:
    """The counts of 5,000 rounds of Thompson sampling on last season's means."""
    online = rng.random(4)
    offline = online + rng.uniform(-0.1, 0.1, 4)
    counts, totals = np.ones(4), rng.normal(offline)
    for _ in range(250):
        pulls = np.bincount(rng.normal(totals / counts, counts**-0.5, (20, 4)).argmax(axis=1), minlength=4)
        counts, totals = counts + pulls, totals + rng.normal(pulls * offline, np.sqrt(pulls))
    return Instance(online, offline, counts, 0.1)


def common_shift(rng: Generator) -> Instance:
    online = rng.random(4)
    return Instance(online, online + rng.choice([-0.2, 0.2]), 3000, 0.2)


def close_and_misleading(rng: Generator) -> Instance:
    online = 0.3 * rng.random(4)
    return Instance(online, online + np.where(online == online.max(), -0.1, 0.1), 10_000, 0.1)


def poor_arm_jumps(rng: Generator) -> Instance:
    logged = rng.random(4)
    online = np.where(logged == logged.min(), logged.max() + 0.2, logged)
    return Instance(online, period_means=[logged] * 8, period_counts=np.full((8, 4), 500))


def best_arm_is_new(rng: Generator) -> Instance:
    means = 0.1 * rng.random(4) + [0, 0, 0, 2]
    return Instance(means, period_means=[means] * 8, period_counts=np.tile([500, 500, 500, 0], (8, 1)))


CLICKS_JUMP = Instance(
    [0.05, 0.045, 0.04, 0.065],
    reward_law="bernoulli",
    period_means=[[0.05, 0.045, 0.04, 0.03]] * 8,
    period_counts=np.full((8, 4), 5000),
)
UNBOUNDED: dict[str, dict[str, Any]] = {
    **{name: {"scenario": name} for name in WITHOUT_V},
    "break, T = 100,000": {"scenario": "break", "horizon": 100_000},
    **{name: {"scenario": name} for name in (*VALID, "invalid")},
    "a far better arm that the log lacks": {"scenario": best_arm_is_new},
    "a poor arm jumps": {"scenario": poor_arm_jumps},
    "a poor click rate jumps": {"scenario": CLICKS_JUMP},
    "a poor click rate jumps, T = 100,000": {"scenario": CLICKS_JUMP, "horizon": 100_000},
}
STRESS: dict[str, dict[str, Any]] = {
    "mixed, K = 2": {"scenario": "mixed", "n_arms": 2},
    "mixed, K = 16": {"scenario": "mixed", "n_arms": 16},
    "tight, K = 200, T = 300": {"scenario": "tight", "n_arms": 200, "horizon": 300},
    "mixed, T = 1,000": {"scenario": "mixed", "horizon": 1_000},
    "mixed, T = 100,000": {"scenario": "mixed", "horizon": 100_000},
    "invalid, T = 100,000": {"scenario": "invalid", "horizon": 100_000},
    "log of an earlier bandit": {"scenario": bandit_log},
    "common shift": {"scenario": common_shift},
    "close and misleading": {"scenario": close_and_misleading},
}


def flights_sections(jobs: int) -> list[str]:
    columns: dict[str, dict[str, str]] = {}
    leads = []
    for horizon in (1_000, 10_000):
        shared: dict[str, Any] = {"reference": REFERENCE, "horizon": horizon, "jobs": jobs, "progress": True}
        result = run_suite(agents=ON_FLIGHTS, out=ROOT / "results" / f"flights-{horizon}", **shared)
        oracle = run_suite(agents={f"{OURS}, V from hindsight": OURS}, bias_bound="oracle", **shared)
        for title, skipped in [(f"T = {horizon:,}", ""), (f"T = {horizon:,}, JFK and LGA", TUNING_AIRPORT)]:
            columns[title] = _scores(result, skipped) | _scores(oracle, skipped)
        leads.append(f"{with_interval(result.compare('robust-thompson', 'auto-ucb'))} at T = {horizon:,}")
    return [
        "### The flights suite",
        f"Each figure is a share of `{REFERENCE}`'s regret with its 95% interval, from {result.settings['runs']} runs "
        f"on each of {len(result.tasks)} tasks. Agents that read V get the advised one, except in the last row.",
        table("Agent", columns[title], list(columns), lambda agent, column: columns[column][agent]),
        f"Paired by task, `robust-thompson` trails `auto-ucb` by {' and by '.join(leads)}.",
    ]


def _scores(result: SuiteResult, skipped_airport: str) -> dict[str, str]:
    routes = np.array([route for route, _ in result.tasks])
    kept = np.array([route.partition("-")[0] != skipped_airport for route in routes])
    return {
        agent: with_interval(share_of(regret[kept], result.regret[REFERENCE][kept], routes[kept].tolist()))
        for agent, regret in result.regret.items()
        if agent != REFERENCE
    }


def unbounded_sections(results: Mapping[str, Result]) -> list[str]:
    def ratio(name: str, agent: str) -> float:
        return float(results[name].regret[agent].mean() / results[name].regret[REFERENCE].mean())

    def text(name: str, agent: str) -> str:
        if name not in results:
            return f"{np.exp(np.mean([np.log(ratio(family, agent)) for family in VALID])):.2f}"
        return share_with_margin(results[name], agent, REFERENCE)

    runs = [len(result.seeds) for result in results.values()]
    rows = list(results)
    rows.insert(rows.index("invalid"), "geometric mean of those five")
    return [
        "### Simulated problems, with no V",
        f"Each figure is a share of `{REFERENCE}`'s regret with its paired 95% margin, from {max(runs):,} runs, or "
        f"{min(runs):,} at T = 100,000. The logs from `aligned` to `invalid` have no periods.",
        table("Problem", rows, NO_BOUND, text),
    ]


def regret_text(result: Result, agent: str) -> str:
    means = {label: regret.mean() for label, regret in result.regret.items()}
    mean = f"**{means[agent]:,.1f}**" if means[agent] == min(means.values()) else f"{means[agent]:,.1f}"
    paired = result.compare(agent, OURS)
    return mean if agent == OURS else f"{mean} ±{paired.high - paired.mean:.1f}"


def bounded_sections(shipped: Mapping[str, Result], stress: Mapping[str, Result]) -> list[str]:
    fixed = [name for name in shipped if name.startswith(("figure", "flights", "rare"))]
    runs = [len(result.seeds) for result in stress.values()]
    return [
        "### With V from hindsight",
        "In the tables below, V was set by someone who knew the true shifts, and it is valid except in `invalid`. "
        f"Each figure is the mean regret of {max(runs):,} runs, or {min(runs):,} at T = 100,000. After ± stands the "
        f"95% margin of the paired difference from `{OURS}`. Bold marks the lowest mean.",
        *(
            table("Agent", AGENTS, group, lambda agent, name: regret_text(shipped[name], agent))
            for group in ([name for name in shipped if name not in fixed], fixed)
        ),
        table("Setting", stress, RIVALS, lambda name, agent: regret_text(stress[name], agent)),
    ]


def trained_ppo(horizon: int) -> str:
    """With the defaults of `offline-bandit train`. A model that an earlier call finished is reused."""
    folder = ROOT / "results" / f"ppo-{horizon}"
    if not (folder / "finished").exists():
        subprocess.run(
            [sys.executable, "-m", "agents.cli", "train", f"--horizon={horizon}", f"--out={folder}"], check=True
        )
        (folder / "finished").touch()
    return f"rl:{folder}"


def network_sections(runs: int, jobs: int) -> list[str]:
    agents = {f"PPO trained at T = {horizon:,}": trained_ppo(horizon) for horizon in NETWORK_HORIZONS}
    agents |= {name: name for name in (OURS, "power-thompson", "min-ucb")}
    problems: dict[str, Any] = {
        f"K = {n_arms}{', never seen' * (n_arms != 4)}, T = {horizon:,}": {"n_arms": n_arms, "horizon": horizon}
        for n_arms in (4, 10)
        for horizon in NETWORK_HORIZONS
    }
    results = {
        name: benchmark(OfflineBiasedBanditEnv("mixed", **arguments), agents, runs, jobs=jobs)
        for name, arguments in problems.items()
    }
    return [
        "### Beside PPO",
        f"These are {runs:,} runs of `mixed`, shown as above. Both networks were [trained](agents/pretrained.md) "
        "on other instances of `mixed` with K = 4, so they know that family, which the other agents do not.",
        table("Setting", results, list(agents), lambda name, agent: regret_text(results[name], agent)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=1000, help="of the tables with V; those with none have five times more"
    )
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument(
        "--networks", action="store_true", help="train PPO and rewrite its table, in place of the others"
    )
    options = parser.parse_args()
    if options.networks:
        write_part("leaderboard.py --networks", network_sections(options.runs, options.jobs))
        return

    def play(problems: Mapping[str, dict[str, Any]], agents: list[str], runs: int) -> dict[str, Result]:
        results = {}
        for name, arguments in problems.items():
            print(name, flush=True)
            env = OfflineBiasedBanditEnv(**arguments)
            results[name] = benchmark(env, agents, runs // 4 if env.horizon > 10_000 else runs, jobs=options.jobs)
        return results

    shipped = {name: {"scenario": name} for name in scenario_names() if name not in WITHOUT_V}
    sections = [
        *flights_sections(options.jobs),
        *unbounded_sections(play(UNBOUNDED, [*NO_BOUND, REFERENCE], 5 * options.runs)),
        *bounded_sections(play(shipped, AGENTS, options.runs), play(STRESS, RIVALS, options.runs)),
    ]
    write_part("leaderboard.py", sections)


if __name__ == "__main__":
    main()
