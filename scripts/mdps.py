"""Measure the tabular agents: `tables` rewrites their part of the leaderboard, and `peer` times rlberry's UCBVI."""

import argparse
import calendar
import json
import time
import tomllib

import gymnasium as gym
import numpy as np
from _environment import ROOT, ask_peers
from _tables import by_column, play, regret_table, score_on, share_with_margin, sweep, table, with_margin, write_part

from agents.benchmark import benchmark
from agents.reporting.wording import describe
from agents.studies import run_suite
from offline_bandit_env import OfflineBiasedMDPEnv
from offline_bandit_env.suites import LOG_AGES

TAXI_AGENTS = ["auto-ucbvi", "auto-ucbvi[rounds_left=false]", "warm-ucbvi", "offline-vi", "ucbvi"]
RLBERRY = ("rlberry==0.7.3", "rlberry-scool==0.7.3", "numba")


def scenario_sections() -> list[str]:
    studies = {"The families": sweep("mdp-families"), "riverswim": sweep("riverswim"), "bikes": sweep("bikes")}
    results = {name: result for study in studies.values() for name, result in by_column(study).items()}
    study = studies["bikes"]

    def text(agent: str, name: str) -> str:
        if agent not in study.labels:
            return f"{results[name].regret[study.reference].mean():.1f}"
        return share_with_margin(results[name], agent, study.reference)

    return [
        f"Each figure is a share of the tuned `ucbvi`'s regret, with its paired 95% margin, from {study.runs:,} runs. "
        "Only `min-ucbvi` reads the bounds, which were set with hindsight.",
        table("Agent", [*study.labels, "The regret that counts as 1"], results, text),
        table("Setting", study.tuning, studies, lambda label, name: describe(studies[name].tuning[label].chosen)),
    ]


def suite_sections() -> list[str]:
    bikes = tomllib.loads((ROOT / "scripts/studies/bikes.toml").read_text(encoding="utf-8"))
    agents = {label: agent for label, agent in bikes["agents"].items() if "min-" not in agent}
    given = {"reference": bikes["reference"], "tune": bikes["tune"] | {"runs": 10}, "out": ROOT / "results/bike-suite"}
    result = run_suite(tasks="bikes", agents=agents, runs=20, progress=True, **given)
    months = list(calendar.month_name)
    ages = [months.index(month) - months.index(site.split()[-1]) for month, site in result.tasks]
    columns = {f"Log {age} month{'s' * (age > 1)} old": [own == age for own in ages] for age in LOG_AGES}
    columns["All tasks"] = [True] * len(ages)
    chosen = "; ".join(f"{label}: {describe(tuning.chosen)}" for label, tuning in result.tuning.items())
    return [
        f"This is the bike suite, with no bounds, from {result.runs} runs on each of the {len(ages)} tasks whose month "
        "did not serve for tuning. The demand is real, and the depot and its costs are ours. Each figure is a share of "
        f"the tuned `ucbvi`'s regret, with its 95% interval. The settings are these. {chosen}.",
        table("Agent", result.scores, columns, lambda agent, column: score_on(result, agent, columns[column])),
    ]


def taxi_sections() -> list[str]:
    shared = {"offline_transitions": gym.make("Taxi-v4"), "episode_length": 40, "horizon": 2000}
    taxis = {name: shared | {"transitions": gym.make("Taxi-v4", is_rainy=name == "Rainy")} for name in ("Dry", "Rainy")}
    return [
        "This is Gymnasium's Taxi, with the default log of the dry Taxi, H = 40 and T = 2,000. That is fewer steps "
        "than its 3,000 pairs of a state and an action. Each figure is a mean regret, with its 95% margin, from 20 "
        "runs. No baseline is tuned.",
        regret_table(play(taxis, TAXI_AGENTS, 20, OfflineBiasedMDPEnv), decimals=1),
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
        speed = f"{measured['rate']:,.0f} | {rate / measured['rate']:,.0f}"
        print(f"| {name} | {with_margin(np.array(measured['regret']), 1)} | {speed} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tables", "peer"])
    if parser.parse_args().what == "peer":
        print_peer()
    else:
        write_part("mdps.py", [*scenario_sections(), *suite_sections(), *taxi_sections()])
