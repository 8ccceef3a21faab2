"""Measure our linear agents, Vowpal Wabbit and MABWiser on the same episodes, for the leaderboard."""

import argparse
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from _environment import ask_peers
from _tables import Row, by_column, row_of, rows_of, save, sweep
from scipy.stats import gmean

from agents.benchmark import benchmark
from agents.benchmark.jobs import run_seeds
from offline_bandit_env import OfflineBiasedContextualBanditEnv
from offline_bandit_env.contextual.domains import read_domains
from offline_bandit_env.suites import Task, domain_tasks, rental_tasks

OURS = "auto-lin-ucb"
PROBLEMS: dict[str, dict[str, Any]] = {
    **{name: {"scenario": f"linear-{name}"} for name in ("aligned", "tight", "loose", "misleading")},
    "flights-by-time": {"scenario": "flights-by-time"},
    **{f"digits, noise {noise:g}": {"scenario": "digits", "log_noise": noise} for noise in (0, 0.25, 0.5, 1)},
}
PEER_RUNS, SHUFFLES, TUNING_RUNS = 20, 30, 10
TABLE_PEER_RUNS = 5
WITHOUT_LOG = ["lin-greedy", "lin-thompson[beta=0.3]", *(f"lin-ucb[beta={beta}]" for beta in (0.5, 0.8, 1.3))]
ORDERED = {"bank", "electricity", "occupancy"}
TUNED_ON = {"heart", "posture"}


def export(env: OfflineBiasedContextualBanditEnv, seeds: Sequence[int], folder: Path, kind: str, task: int = 0) -> None:
    """A round's context and noise do not depend on the arms pulled, so an episode for each arm gives all rewards."""
    for run, seed in enumerate(seeds):
        by_arm = []
        for arm in range(len(env.instance.arms)):
            first, info = env.reset(seed=seed)
            steps = [env.step(arm) for _ in range(env.horizon)]
            by_arm.append([(float(step[1]), step[4]["regret"]) for step in steps])
        (rewards, regrets), log = np.transpose(by_arm), info["offline_data"]
        online: dict[str, Any] = {
            "contexts": [first, *(step[0] for step in steps[:-1])],
            "rewards": rewards,
            "regrets": regrets,
        }
        logged = {f"log_{part}": getattr(log, part) for part in ("contexts", "actions", "rewards")}
        np.savez(folder / f"{kind}-{run:03}-{task:03}", **online | logged)


def peer_rows() -> Iterator[Row]:
    for name, arguments in PROBLEMS.items():
        env, runs = OfflineBiasedContextualBanditEnv(**arguments), SHUFFLES if "digits" in name else PEER_RUNS
        with tempfile.TemporaryDirectory() as folder:
            export(env, run_seeds(0, runs), Path(folder), "run")
            export(env, run_seeds(1, TUNING_RUNS), Path(folder), "tuning")
            peers = ask_peers("contexts_peers.py", folder, arguments["scenario"])
        ours = benchmark(env, [OURS], runs).regret[OURS]
        yield row_of(name, OURS, ours, ours)
        for peer, found in peers.items():
            setting = ", ".join(f"{value:g}" for value in found["setting"])
            yield row_of(name, peer, np.array(found["regret"]), ours) | {"setting": setting}


def mistakes_on(tasks: list[Task]) -> dict[str, float]:
    """The mean mistakes on a task. The peers are tuned on other seeds, and play the first few of our runs."""
    envs = [OfflineBiasedContextualBanditEnv(**task.arguments) for task in tasks]
    results = [benchmark(env, [OURS, "warm-lin-ucb", *WITHOUT_LOG], SHUFFLES, seed) for seed, env in enumerate(envs)]
    regret = {agent: np.array([result.regret[agent] for result in results]) for agent in results[0].regret}
    with tempfile.TemporaryDirectory() as folder:
        for seed, env in enumerate(envs):
            export(env, run_seeds(seed, SHUFFLES)[:TABLE_PEER_RUNS], Path(folder), "run", seed)
            export(env, run_seeds(len(envs) + seed, math.ceil(TUNING_RUNS / len(envs))), Path(folder), "tuning", seed)
        peers = ask_peers("contexts_peers.py", folder, "table")
    best = min(regret[agent].mean() for agent in WITHOUT_LOG)
    row = {"No log": best} | {agent: regret[agent].mean() for agent in (OURS, "warm-lin-ucb")}
    return row | {peer: np.mean(found["regret"]) for peer, found in peers.items()}


def table_rows(folder: Path) -> Iterator[Row]:
    """Each file of the folder has the columns domain and label."""
    mistakes = {"rentals": mistakes_on(rental_tasks())}
    for file in sorted(folder.glob("*.csv")):
        labelled = read_domains(file, "domain", "label", None, None)
        mistakes[file.stem] = mistakes_on(domain_tasks("label", *labelled, ordered=file.stem in ORDERED))
    files = list(mistakes)[1:]
    groups = {name: [name] for name in mistakes} | {"Ten tables": files, "Eight not tuned on": [*{*files} - TUNED_ON]}
    for name, group in groups.items():
        for agent in mistakes["rentals"]:
            share = gmean([mistakes[table][agent] / mistakes[table]["No log"] for table in group])
            yield {"problem": name, "agent": agent, "regret": mistakes.get(name, {}).get(agent), "share": share}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["ours", "peers", "tables"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), help="of the labelled tables")
    given = parser.parse_args()
    if given.part == "ours":
        save("contexts", rows_of(by_column(sweep("linear")) | by_column(sweep("digits")), "lin-ucb"))
    elif given.part == "tables":
        save("labelled-tables", table_rows(given.folder))
    else:
        save("contexts-peers", peer_rows())
