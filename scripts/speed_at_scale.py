"""Measure reading 10 million rows against Polars, and what sweeps gain from cores and lose to overhead."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from speed import fastest_seconds

from offline_bandit_env import read_log

ROWS = 10**7
# Linux keeps a process's peak in /proc; getrusage would report the parent's.
PEAK_MEMORY = """
import sys, offline_bandit_env
offline_bandit_env.read_log(sys.argv[1])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
TIMED_SIMULATION = """
import atexit, time
from agents.engine.compiled_loop import CompiledLoop
from agents.cli import main
run, seconds = CompiledLoop.__call__, [0.0]
def timed(*arguments):
    start = time.perf_counter()
    outcome = run(*arguments)
    seconds[0] += time.perf_counter() - start
    return outcome
CompiledLoop.__call__ = timed
atexit.register(lambda: print(seconds[0]))
main()
"""


def polars_alone(path: Path) -> None:
    pl.read_csv(path).group_by("arm").agg(pl.len(), pl.mean("reward"))


def print_log_reading(folder: Path) -> None:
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
    print("| Columns | File | `read_log` ÷ Polars | Peak memory |\n|---|--:|--:|--:|")
    for name, columns in logs.items():
        pl.DataFrame(columns).write_csv(path := folder / "log.csv")
        seconds = fastest_seconds({"ours": partial(read_log, path), "polars": partial(polars_alone, path)}, repeats=7)
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path])) * 1024 / 1e6
        ratio = seconds["ours"] / seconds["polars"]
        print(f"| {name} | {path.stat().st_size / 1e6:.0f} MB | {ratio:.2f} | {peak:.0f} MB |")


def sweep_seconds(folder: Path, settings: str, jobs: int) -> tuple[float, float]:
    """The whole command's time, and with one job, the part of it spent playing runs."""
    grid = folder / "grid.toml"
    grid.write_text(f'agents = ["min-ucb", "thompson"]\nscenario = ["tight", "misleading"]\n{settings}')
    arguments = ["sweep", str(grid), "--out", tempfile.mkdtemp(dir=folder), "--jobs", str(jobs)]
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", TIMED_SIMULATION, *arguments], stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, float(output.split()[-1])


def print_sweeps(folder: Path) -> None:
    sweep_seconds(folder, "runs = 1", jobs=1)  # compiles
    one, two = (sweep_seconds(folder, f"runs = 1000\nseed = {list(range(20))}", jobs)[0] for jobs in (1, 2))
    print(f"40 cells: {one:.0f} s on one core and {two:.0f} s on two, a ratio of {one / two:.2f}")
    for runs in (100, 20):
        whole, simulation = sweep_seconds(folder, f"runs = {runs}\nhorizon = 1000\nseed = {list(range(500))}", jobs=1)
        outside = 1 - simulation / whole
        print(f"1,000 cells of {runs} runs of 1,000 rounds: {whole:.0f} s, {outside:.0%} outside the simulation")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["logs", "sweeps"])
    with tempfile.TemporaryDirectory() as scratch:
        {"logs": print_log_reading, "sweeps": print_sweeps}[parser.parse_args().part](Path(scratch))
