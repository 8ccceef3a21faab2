"""Measure how often the 95% intervals of a study's aggregates and of a suite's score hold the truth."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
from _tables import Row, play, save

from agents.studies.aggregates import STATISTICS, aggregates_of, bootstrap, probability_of_less
from agents.studies.scores import share_of
from offline_bandit_env.checks import Floats

TASKS = 8


def lognormal_regrets(log_sd: float, shared_seeds: bool) -> Floats:
    """Of an agent and a reference, on 50,000 runs of each task. Half of a run's variance is its seed's."""
    rng = np.random.default_rng(0)
    levels = np.log([np.geomspace(0.5, 1.3, TASKS), np.ones(TASKS)])[..., None]
    luck = rng.normal(size=(1 if shared_seeds else TASKS, 50_000)) + rng.normal(size=(2, TASKS, 50_000))
    return np.asarray(np.exp(levels + log_sd * luck / math.sqrt(2)))


def aggregate_coverage(regrets: Floats, n_runs: int, shared_seeds: bool, studies: int) -> Floats:
    """Of the mean, the IQM, the median and the probability of improvement. Each study draws its runs from `regrets`."""
    own, base = regrets
    shares = own / base.mean(axis=1, keepdims=True)
    middle = np.sort(shares, axis=None)[shares.size // 4 : -shares.size // 4]
    truth = [shares.mean(), middle.mean(), np.median(shares.mean(axis=1)), np.mean(own < np.roll(base, 1, axis=1))]
    first_seeds = [0] * TASKS if shared_seeds else range(TASKS)
    covered = []
    for runs in np.random.default_rng(1).integers(own.shape[1], size=(studies, 1 if shared_seeds else TASKS, n_runs)):
        drawn = list(np.take_along_axis(regrets, runs[None], axis=-1))
        intervals = [bootstrap(statistic, drawn, first_seeds) for statistic in (aggregates_of, probability_of_less)]
        _, low, high = np.column_stack(intervals)
        covered.append((low <= truth) & (truth <= high))
    return np.asarray(np.mean(covered, axis=0))


def aggregate_rows() -> Iterator[Row]:
    cases = {("Lognormal", shared): lognormal_regrets(1, shared) for shared in (True, False)}
    cells = {
        f"{shift}, {size}": {"scenario": "misleading", "shift": shift, "offline_counts": size, "horizon": 1000}
        for shift, size in product((0, 0.1, 0.2, 0.4), (100, 1000))
    }
    played = play(cells, ["auto-ucb", "warm-thompson", "ada-ucb"], 5000).values()
    for agent in ("auto-ucb", "warm-thompson"):
        cases[agent, True] = np.array([[cell.regret[name] for cell in played] for name in (agent, "ada-ucb")])
    for ((name, shared), regrets), n_runs in product(cases.items(), (3, 10)):
        coverage = aggregate_coverage(regrets, n_runs, shared, studies=400)
        by_statistic = dict(zip([*STATISTICS, "Probability of improvement"], coverage, strict=True))
        yield {"regrets": name, "shared_seeds": shared, "runs": n_runs, "studies": 400, **by_statistic}


def score_rows() -> Iterator[Row]:
    """The reference's regret is lognormal, and the agent's is that times a lognormal factor with the mean 1."""
    rng = np.random.default_rng(0)
    for (base_sd, factor_sd), n_problems in product([(0.7, 0.5), (0.5, 0.7)], (5, 10, 20, 40)):
        problems, covered = list(map(str, range(n_problems))), []
        for base in rng.lognormal(0, base_sd, (4000, n_problems)):
            own = base * rng.lognormal(-(factor_sd**2) / 2, factor_sd, n_problems)
            score, difference = share_of(own, base, problems), share_of(own - base, base, problems, signed=True)
            covered.append((score.low <= 1 <= score.high, difference.low <= 0 <= difference.high))
        case = {"reference_log_sd": base_sd, "factor_log_sd": factor_sd, "problems": n_problems, "suites": len(covered)}
        yield case | dict(zip(("score", "difference"), np.mean(covered, axis=0), strict=True))


if __name__ == "__main__":
    save("coverage-scores", score_rows())
    save("coverage-aggregates", aggregate_rows())
