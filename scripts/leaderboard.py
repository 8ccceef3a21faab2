"""Run the flights suite and every scenario, and rewrite the tables of docs/leaderboard.md."""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np
from _environment import ROOT, call
from _tables import play, score_on, share_with_margin, sweep, table, write_part
from numpy.random import Generator

from agents.benchmark.records import Runs
from agents.registry import IDENTIFIERS, POLICIES
from agents.studies import run_suite
from offline_bandit_env import Instance, scenario_names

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
RUNS = 1_000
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


def flights_sections() -> list[str]:
    columns: dict[str, dict[str, str]] = {}
    leads = []
    for horizon in (1_000, 10_000):
        result = run_suite(agents=ON_FLIGHTS, horizon=horizon, out=ROOT / "results" / "flights", progress=True)
        oracle = run_suite(agents={f"{OURS}, V from hindsight": OURS}, bias_bound="oracle", horizon=horizon)
        suites = dict.fromkeys(ON_FLIGHTS, result) | {oracle.labels[0]: oracle}
        for title, skipped in [(f"T = {horizon:,}", ()), (f"T = {horizon:,}, JFK and LGA", (TUNING_AIRPORT,))]:
            kept = [not route.startswith(skipped) for route, _ in result.tasks]
            columns[title] = {agent: score_on(suite, agent, kept) for agent, suite in suites.items()}
        lead = result.compare("robust-thompson", "auto-ucb")
        leads.append(f"{lead.ratio:.2f} ({lead.low:.2f} to {lead.high:.2f}) at T = {horizon:,}")
    return [
        "### The flights suite",
        f"Each figure is a share of `{REFERENCE}`'s regret with its 95% interval, from {result.settings['runs']} runs "
        f"on each of {len(result.tasks)} tasks. Agents that read V get the advised one, except in the last row.",
        table("Agent", suites, columns, lambda agent, column: columns[column][agent]),
        f"Paired by task, `robust-thompson` trails `auto-ucb` by {' and by '.join(leads)}.",
    ]


def unbounded_sections(results: Mapping[str, Runs]) -> list[str]:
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


def regret_text(result: Runs, agent: str) -> str:
    means = {label: regret.mean() for label, regret in result.regret.items()}
    mean = f"**{means[agent]:,.1f}**" if means[agent] == min(means.values()) else f"{means[agent]:,.1f}"
    paired = result.compare(agent, OURS)
    return mean if agent == OURS else f"{mean} ±{paired.high - paired.mean:.1f}"


def bounded_sections(shipped: Mapping[str, Runs], stress: Mapping[str, Runs]) -> list[str]:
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


def network_sections() -> list[str]:
    for horizon in (200, 1_000):  # with the defaults of `offline-bandit train`
        folder = ROOT / "results" / f"ppo-{horizon}"
        if not (folder / "finished").exists():
            call("offline-bandit", "train", f"--horizon={horizon}", f"--out={folder}")
            (folder / "finished").touch()
    study = sweep("networks")
    results = {"K = {n_arms}, T = {horizon:,}".format_map(swept): result for swept, _, result in study.entries}
    return [
        "### Beside PPO",
        f"These are {study.runs:,} runs of `mixed`, shown as above. Both networks were [trained](agents/pretrained.md) "
        "on other instances of `mixed` with K = 4 alone, so they know that family, which the other agents do not.",
        table("Setting", results, study.labels, lambda name, agent: regret_text(results[name], agent)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", action="store_true", help="train PPO and rewrite its table, not the others")
    if parser.parse_args().networks:
        write_part("leaderboard.py --networks", network_sections())
    else:
        shipped = {name: {"scenario": name} for name in scenario_names() if name not in WITHOUT_V}
        unbounded = unbounded_sections(play(UNBOUNDED, [*NO_BOUND, REFERENCE], 5 * RUNS))
        bounded = bounded_sections(play(shipped, AGENTS, RUNS), play(STRESS, RIVALS, RUNS))
        write_part("leaderboard.py", [*flights_sections(), *unbounded, *bounded])
