"""Measure reading 10 million rows against Polars, and what a sweep gains from a second core."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from _environment import call
from _tables import Row, save
from speed import fastest_seconds

from offline_bandit_env import read_log

ROWS = 10**7
# Linux keeps a process's peak in /proc; getrusage would report the parent's.
PEAK_MEMORY = """
import sys, offline_bandit_env
offline_bandit_env.read_log(sys.argv[1])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def polars_alone(path: Path) -> None:
    pl.read_csv(path).group_by("arm").agg(pl.len(), pl.mean("reward"))


def log_rows(folder: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    arm = pl.Series(["control", "blue", "green", "red"]).gather(rng.integers(0, 4, ROWS))
    times = pl.Series(np.arange(ROWS) * 1000).cast(pl.Datetime("ms"))
    logs = {
        "Arm and 0/1 reward": {"arm": arm, "reward": rng.binomial(1, 0.1, ROWS)},
        "Arm and real reward": {"arm": arm, "reward": rng.normal(size=ROWS).round(4)},
        "User, time, arm, true/false": {
            "user_id": np.arange(ROWS),
            "time": times,
            "arm": arm,
            "reward": rng.random(ROWS) < 0.1,
        },
    }
    for name, columns in logs.items():
        pl.DataFrame(columns).write_csv(path := folder / "log.csv")
        seconds = fastest_seconds({"ours": partial(read_log, path), "polars": partial(polars_alone, path)}, repeats=7)
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path])) * 1024 / 1e6
        ratio = seconds["ours"] / seconds["polars"]
        yield {"columns": name, "file_mb": path.stat().st_size / 1e6, "share_of_polars": ratio, "peak_mb": peak}


def sweep_rows(folder: Path) -> Iterator[Row]:
    def sweep(runs: int, jobs: int) -> None:
        grid = folder / "grid.toml"
        grid.write_text(f'agents = ["min-ucb", "thompson"]\nscenario = "tight"\nruns = {runs}\nseed = {[*range(40)]}')
        call("offline-bandit", "sweep", str(grid), "--out", tempfile.mkdtemp(dir=folder), "--jobs", str(jobs))

    sweep(runs=1, jobs=1)  # compiles
    one, two = fastest_seconds({str(jobs): partial(sweep, 1000, jobs) for jobs in (1, 2)}, repeats=1).values()
    yield {"cells": 40, "seconds_on_one_core": one, "seconds_on_two": two, "ratio": one / two}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["logs", "sweeps"])
    part = parser.parse_args().part
    with tempfile.TemporaryDirectory() as scratch:
        save(f"speed-{part}", {"logs": log_rows, "sweeps": sweep_rows}[part](Path(scratch)))
