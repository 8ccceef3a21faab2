"""Measure the tabular agents: `tables` for the leaderboard, and `peer` times rlberry's UCBVI."""

import argparse
import calendar
import json
import time
import tomllib
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from _environment import ROOT, ask_peers
from _tables import Row, by_column, play, row_of, rows_of, save, suite_rows, sweep

from agents.benchmark import benchmark
from agents.reporting.wording import describe
from agents.studies import StudyResult, run_suite
from offline_bandit_env import OfflineBiasedMDPEnv
from offline_bandit_env.suites import LOG_AGES

TAXI_AGENTS = ["auto-ucbvi", "auto-ucbvi[rounds_left=false]", "warm-ucbvi", "offline-vi", "ucbvi"]
RLBERRY = ("rlberry==0.7.3", "rlberry-scool==0.7.3", "numba")


def scenario_rows() -> Iterator[Row]:
    for study in map(sweep, ("mdp-families", "riverswim", "bikes")):
        yield from (with_setting(row, study) for row in rows_of(by_column(study), study.reference))


def with_setting(row: Row, study: StudyResult) -> Row:
    return row | {"setting": describe(study.tuning[row["agent"]].chosen) if row["agent"] in study.tuning else None}


def bike_rows() -> Iterator[Row]:
    bikes = tomllib.loads((ROOT / "scripts/studies/bikes.toml").read_text(encoding="utf-8"))
    agents = {label: agent for label, agent in bikes["agents"].items() if "min-" not in agent}
    given = {"reference": bikes["reference"], "tune": bikes["tune"] | {"runs": 10}, "out": ROOT / "results/bike-suite"}
    result = run_suite(tasks="bikes", agents=agents, runs=20, progress=True, **given)
    months = list(calendar.month_name)
    ages = [months.index(month) - months.index(site.split()[-1]) for month, site in result.tasks]
    groups = {f"Bike suite, log {age} month{'s' * (age > 1)} old": [own == age for own in ages] for age in LOG_AGES}
    for name, kept in (groups | {"Bike suite": [True] * len(ages)}).items():
        yield from (with_setting(row, result) for row in suite_rows(name, result, kept))


def taxi_rows() -> Iterator[Row]:
    shared = {"offline_transitions": gym.make("Taxi-v4"), "episode_length": 40, "horizon": 2000}
    taxis = {
        name: shared | {"transitions": gym.make("Taxi-v4", is_rainy=name != "Taxi")} for name in ("Taxi", "Rainy Taxi")
    }
    return rows_of(play(taxis, TAXI_AGENTS, 20, OfflineBiasedMDPEnv), "ucbvi")


def peer_rows() -> Iterator[Row]:
    env = OfflineBiasedMDPEnv("riverswim")
    instance = env.instance
    river = {name: np.asarray(getattr(instance, name)).tolist() for name in ("transitions", "rewards", "gaps", "sigma")}
    peers = ask_peers("mdps_peer.py", json.dumps(river | {"steps": env.horizon}), packages=RLBERRY)
    benchmark(env, ["ucbvi"], 100)  # enough for it to be compiled
    start = time.process_time()
    regret = benchmark(env, ["ucbvi"], 1000).regret["ucbvi"]
    rate = regret.size * env.horizon / (time.process_time() - start)
    for name, measured in ({"ucbvi": {"regret": regret, "rate": rate}} | peers).items():
        own = np.array(measured["regret"])
        yield row_of("riverswim", name, own, np.full(len(own), regret.mean())) | {"steps_a_second": measured["rate"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tables", "peer"])
    if parser.parse_args().what == "peer":
        save("speed-rlberry", peer_rows())
    else:
        save("mdps", [*scenario_rows(), *bike_rows(), *taxi_rows()])
