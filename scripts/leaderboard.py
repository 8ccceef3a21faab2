"""Measure the K-armed agents for the leaderboard: on the flights suite, on simulated problems, and beside PPO."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from _environment import ROOT, call
from _tables import Row, play, rows_of, save, suite_rows, sweep
from numpy.random import Generator

from agents.registry import IDENTIFIERS, POLICIES
from agents.studies import run_suite
from offline_bandit_env import Instance, scenario_names

REFERENCE = "ada-ucb"  # the strongest agent here that ignores the log
OURS = "ada-min-ucb"
UNTUNED = "[rounds_left=false,level_scale=1]"
GUARDED = "ada-min-ucb[guard=true]"
TUNED = "min-ucb[level=log-horizon,level_scale=0.5]"
NO_BOUND = ["auto-ucb", "auto-ucb[anytime=true]", "robust-thompson", "warm-thompson", REFERENCE + UNTUNED, REFERENCE]
ON_FLIGHTS = [*NO_BOUND, OURS, OURS + UNTUNED, TUNED, "min-ucb", "anchor-thompson", "thompson"]
K_ARMED = [name for name, policy in POLICIES.items() if policy.__module__.startswith("agents.bandit")]
AGENTS = [*(name for name in K_ARMED if name not in IDENTIFIERS.split(",")), OURS + UNTUNED, GUARDED, TUNED]
RIVALS = [OURS, GUARDED, TUNED, "auto-ucb", REFERENCE, "power-thompson", "kl-ucb-transfer"]
TUNING_AIRPORT = "EWR"
RUNS = 1_000
WITHOUT_V = ("seasons", "break")
PUBLIC_STUDIES: dict[str, dict[str, Any]] = {
    **{name: {"runs": 40} for name in ("hillstrom", "voting", "many-labs-2", "stroke-trial")},
    "upworthy": {"ordered": True, "runs": 40},
    "asos": {"ordered": True, "runs": 1, "horizon": 10**6},
}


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
    **{name: {"scenario": name} for name in ("aligned", "tight", "loose", "misleading", "patchy", "invalid")},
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


def flights_rows() -> Iterator[Row]:
    out = ROOT / "results" / "flights"
    for horizon in (1_000, 10_000):
        advised = run_suite(agents=ON_FLIGHTS, horizon=horizon, out=out, progress=True)
        oracle = run_suite(agents={f"{OURS}, V from hindsight": OURS}, bias_bound="oracle", horizon=horizon, out=out)
        for title, skipped in [(f"T = {horizon:,}", ()), (f"T = {horizon:,}, JFK and LGA", (TUNING_AIRPORT,))]:
            kept = [not route.startswith(skipped) for route, _ in advised.tasks]
            yield from suite_rows(title, advised, kept)
            yield from (row for row in suite_rows(title, oracle, kept) if row["agent"] != REFERENCE)


def network_rows() -> Iterator[Row]:
    for horizon in (200, 1_000):  # with the defaults of `offline-bandit train`
        folder = ROOT / "results" / f"ppo-{horizon}"
        if not (folder / "finished").exists():
            call("offline-bandit", "train", f"--horizon={horizon}", f"--out={folder}")
            (folder / "finished").touch()
    entries = sweep("networks").entries
    return rows_of({"K = {n_arms}, T = {horizon:,}".format_map(swept): runs for swept, _, runs in entries}, REFERENCE)


def public_rows(folder: Path) -> Iterator[Row]:
    for name, options in PUBLIC_STUDIES.items():
        result = run_suite(folder / f"{name}.csv", ["auto-ucb", "robust-thompson"], **options)
        yield from suite_rows(name, result, [True] * len(result.tasks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["flights", "simulated", "networks", "public"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), help="of the public studies' tables")
    given = parser.parse_args()
    if given.part == "flights":
        save("flights", flights_rows())
    elif given.part == "networks":
        save("networks", network_rows())
    elif given.part == "public":
        save("public-studies", public_rows(given.folder))
    else:
        shipped = {name: {"scenario": name} for name in scenario_names() if name not in WITHOUT_V}
        save("bandits-without-bound", rows_of(play(UNBOUNDED, NO_BOUND, 5 * RUNS), REFERENCE))
        save("bandits-with-bound", rows_of(play(shipped, AGENTS, RUNS) | play(STRESS, RIVALS, RUNS), REFERENCE))
