"""Measure by simulation how often a wrong winner is named, and how often the advised V covers the shift."""

import argparse
import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.random import Generator

from agents.live import Experiment, advise_bound

LOOKS = 50
# The log's means, its SD if rewards are normal, and V.
UNLIKE_LOGS = {
    "Quieter, with a valid V": ((0.02, 0.02), 0.03, 0.09),
    "Noisier, with a valid V": ((0.5, 0.45), 3.0, 0.45),
    "Quieter, with no V": ((0.01, 0.01), 0.03, math.inf),
    "Far from the truth, with V = 0.001": ((0.5, 0.01), 0.03, 0.001),
    "A false gap of 0.02, with V = 0.001": ((0.11, 0.09), 0.3, 0.001),
}


def looks_until_winner(
    rng: Generator,
    rates: Sequence[float],
    log_rates: Sequence[float] | None,
    bound: float,
    min_share: float,
    swing: float = 0,
) -> float:
    """One experiment with batches of 1,000. `swing` moves the base rate of each batch, which is then a period."""
    arms = [str(arm) for arm in range(len(rates))]
    log = log_rates and pl.DataFrame({"arm": arms, "views": 20_000, "clicks": rng.binomial(20_000, log_rates)})
    experiment = Experiment(log, bound, arms=arms, min_share=min_share, seed=int(rng.integers(2**32)))
    for look in range(1, LOOKS + 1):
        pulls = list(experiment.allocation().values())
        clicks = rng.binomial(pulls, np.add(rates, rng.uniform(-swing, swing)))
        for arm, views, clicked in zip(arms, pulls, clicks, strict=True):
            experiment.record(arm, clicked, period=look if swing else "", count=views)
        if experiment.winner() is not None:
            return look
    return math.inf


def names_a_winner(rng: Generator, binary: bool, log_means: Sequence[float], log_sd: float, bound: float) -> bool:
    """Two equal arms with the mean 0.1, and an SD of 0.3 either way; 20 looks of 500 an arm, after a log of 10⁶."""
    size = 10**6
    if binary:
        log = pl.DataFrame({"arm": ["a", "b"], "views": size, "clicks": rng.binomial(size, log_means)})
    else:
        log = pl.DataFrame({"arm": ["a", "b"], "n": size, "mean": rng.normal(log_means, log_sd / 1000), "sd": log_sd})
    experiment = Experiment(log, bound)
    for _ in range(20):
        for arm in "ab":
            rewards = rng.binomial(1, 0.1, 500) if binary else rng.normal(0.1, 0.3, 500)
            experiment.record(arm, rewards.sum(), count=500, sd=None if binary else rewards.std(ddof=1))
        if experiment.winner() is not None:
            return True
    return False


def covered_share(
    rng: Generator, n_arms: int, periods: int, size: int, binary: bool, jump: float, step: float, common: bool = False
) -> float:
    """The share of arms whose next true mean lies within the advised V of the log's true mean."""
    shape = periods + 1, 1 if common else n_arms
    truth = (
        np.full(n_arms, 0.02 if binary else 10) + rng.normal(0, jump, shape) + rng.normal(0, step, shape).cumsum(axis=0)
    )
    totals = rng.binomial(size, truth[:-1].clip(0, 1)) if binary else rng.normal(truth[:-1] * size, size**0.5)
    day, arm = np.indices(totals.shape).reshape(2, -1)
    log = pl.DataFrame({"day": day, "arm": arm, "users": size, "clicks" if binary else "total": totals.ravel()})
    bounds = list(advise_bound(log, "day", sigma=1).values())
    return float(np.mean(abs(truth[-1] - truth[:-1].mean(axis=0)) <= bounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="for equal arms; the other rows take a quarter")
    runs, rng = parser.parse_args().runs, np.random.default_rng(0)
    equal, rare, gap = [0.1] * 3, [0.01] * 3, [0.12, 0.1, 0.1]
    experiments = {
        "Two equal arms, `min_share=0.2`": (equal[:2], None, math.inf, 0.2, 0.0),
        "Equal arms at 1%, no log": (rare, None, math.inf, 0.0, 0.0),
        "Two equal arms, a log biased by the full V = 0.01, `min_share=0.2`": (equal[:2], [0.11, 0.09], 0.01, 0.2, 0.0),
        "Equal arms, base rate swings by ±0.05, periods, `min_share=0.1`": (equal, None, math.inf, 0.1, 0.05),
        "12% against 10%, no log, `min_share=0.2`": (gap, None, math.inf, 0.2, 0.0),
        "The same with a true log and V = 0.005": (gap, gap, 0.005, 0.2, 0.0),
        "12% against 10%, no log, no `min_share`": (gap, None, math.inf, 0.0, 0.0),
        "The same with a true log, no `min_share`": (gap, gap, 0.005, 0.0, 0.0),
    }
    print("| Experiment | A winner is named | Median batches to it |\n|---|--:|--:|")
    for name, settings in experiments.items():
        looks = np.array(
            [looks_until_winner(rng, *settings) for _ in range(runs if len(set(settings[0])) == 1 else runs // 4)]
        )
        median = f"{np.median(looks):.0f}" if np.median(looks) < math.inf else f"over {LOOKS}"
        print(f"| {name} | {np.isfinite(looks).mean():.1%} | {median} |", flush=True)
    print("\n| The log | A winner, with 0/1 rewards | With normal rewards |\n|---|--:|--:|")
    for name, log in UNLIKE_LOGS.items():
        rates = (np.mean([names_a_winner(rng, binary, *log) for _ in range(runs)]) for binary in (True, False))
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
    drifts = {
        "Independent jumps, 12 periods": (4, 12, 1000, False, 0.1, 0.0, False),
        "Independent jumps, 4 periods": (4, 4, 1000, False, 0.1, 0.0, False),
        "Jumps a third of the sampling noise": (4, 12, 1000, False, 0.01, 0.0, False),
        "A random walk, 12 periods": (4, 12, 1000, False, 0.0, 0.05, False),
        "Jumps shared by all arms": (4, 12, 1000, False, 0.1, 0.0, True),
        "Clicks near 2%, jumps and a walk": (4, 12, 5000, True, 0.002, 0.0005, False),
    }
    print("\n| Drift | Shifts within the advised V |\n|---|--:|")
    for name, drift in drifts.items():
        print(f"| {name} | {np.mean([covered_share(rng, *drift) for _ in range(runs // 4)]):.1%} |", flush=True)


if __name__ == "__main__":
    main()
