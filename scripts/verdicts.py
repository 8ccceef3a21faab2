"""Simulate how soon each aim names a winner, how often it is wrong, and how well `plan` foresees it."""

import io
import json
import math
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from _tables import Row
from calibration import outcomes, save_tables
from numpy.random import Generator
from typer.main import get_command

from agents.benchmark import benchmark
from agents.benchmark.records import estimate
from agents.cli import app
from agents.live import Experiment, plan
from offline_bandit_env import Log
from offline_bandit_env.checks import MAX_HORIZON, Floats
from offline_bandit_env.scenarios import make_env
from offline_bandit_env.suites import flights_tasks

PERIODS = 8
BASE_RATE = 0.2
EVEN = "auto-top-two[even=true,use_log=false]"
DAYS = 21
DAILY = 8000
BASE_RATES = {
    "Rises from 2% to 4%": np.linspace(0.02, 0.04, DAYS),
    "Falls from 4% to 2%": np.linspace(0.04, 0.02, DAYS),
    "2% on weekdays, 4% at weekends": np.where(np.arange(DAYS) % 7 > 4, 0.04, 0.02),
}


def weekly_log(rng: Generator, rates: Floats, visitors: int) -> Log:
    """`rates` has one row per week. The log is made directly, as reading a table would take most of the time."""
    counts = np.full(rates.shape, visitors)
    orders = rng.binomial(counts, rates).astype(float)
    means = orders.sum(axis=0) / counts.sum(axis=0)
    return Log(
        source="history",
        arms=tuple(map(str, range(len(means)))),
        counts=counts.sum(axis=0),
        means=means,
        sds=np.sqrt(means * (1 - means)),
        binary=True,
        shape="totals",
        columns={},
        periods=tuple(map(str, range(len(rates)))),
        period_counts=counts,
        period_totals=orders,
    )


def batches_to_a_winner(
    rng: Generator, rates: Floats, log: Log | None, aim: str, batch: int, most: int, min_share: float = 0.0
) -> float:
    """Each batch is a day, and weekends have half as much again of the base rate. It is negative for a wrong winner."""
    arms = [str(arm) for arm in range(len(rates))]
    experiment = Experiment(
        log,
        arms=arms,
        aim="reward" if aim == "even" else aim,
        batch=min(batch, MAX_HORIZON),
        min_share=min_share,
        seed=int(rng.integers(2**32)),
    )
    for day in range(1, most + 1):
        visitors = [batch // len(arms)] * len(arms) if aim == "even" else list(experiment.allocation().values())
        orders = rng.binomial(visitors, rates + rates.mean() * (0.36 if day % 7 > 4 else -0.14))
        for arm, count, successes in zip(arms, visitors, orders, strict=True):
            experiment.record(arm, successes=int(successes), count=count, period=day)
        winner = experiment.winner()
        if winner is not None:
            return day if _is_best(rates, winner) else -day
    return math.inf


def among_equal_arms(rng: Generator, n_arms: int, aim: str) -> float:
    favoured = np.full((PERIODS, n_arms), 0.05) + 0.005 * (np.arange(n_arms) == 0)
    log = weekly_log(rng, favoured, 50_000)
    return batches_to_a_winner(rng, np.full(n_arms, 0.05), log, aim, 2000 * n_arms, most=14, min_share=0.2 / n_arms)


def among_five_arms(rng: Generator, history: str, aim: str) -> float:
    """The rates lie within 0.08 of each other, and each drifts by 0.0008 to 0.008 a week."""
    base, other_base = BASE_RATE + 0.08 * rng.random((2, 5))
    drift = 0.08 * math.exp(rng.uniform(math.log(0.01), math.log(0.1)))
    weeks = rng.normal(0, 0.01, (PERIODS + 1, 1)) + rng.normal(0, drift, (PERIODS + 1, 5))
    rates = base + weeks[-1]
    log = weekly_log(rng, (base if history == "calm" else other_base) + weeks[:-1], 20_000)
    gap = max(np.diff(np.sort(rates))[-1], 1e-4)
    batch = int(8 * BASE_RATE / gap**2)  # about a fifteenth of what an even split needs
    return batches_to_a_winner(rng, rates, None if history == "none" else log, aim, batch, most=150)


def by_experiment(rng: Generator, rates: Floats, aim: str | None) -> float:
    """The day of the winner, which is negative for a wrong one. `rates` has one row per day, and no period is given."""
    experiment = Experiment(arms=map(str, range(rates.shape[1])), batch=DAILY, aim=aim)
    for day, todays in enumerate(rates, 1):
        for arm, visitors in experiment.allocation().items():
            experiment.record(arm, rng.binomial(visitors, todays[int(arm)]), count=visitors)
        winner = experiment.winner()
        if winner is not None:
            return day if _is_best(todays, winner) else -day
    return math.inf


def by_next(rng: Generator, rates: Floats, aim: str | None) -> float:
    """The same through `offline-bandit next`, on a file that gets each day's rows."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "daily.csv")
        rows = ["date,variant,visitors,clicks"]
        decision = _next("--arms", ",".join(map(str, range(rates.shape[1]))), aim=aim)
        for day, todays in enumerate(rates, 1):
            for arm, visitors in decision["allocation"].items():
                rows.append(f"2026-03-{day:02},{arm},{visitors},{rng.binomial(visitors, todays[int(arm)])}")
            file.write_text("\n".join(rows))
            decision = _next("--online", str(file), aim=aim)
            if decision["winner"] is not None:
                return day if _is_best(todays, decision["winner"]) else -day
    return math.inf


def _next(*arguments: str, aim: str | None) -> Any:
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        options = ["--batch", str(DAILY), "--json", *(["--aim", aim] if aim else [])]
        _command()(["next", *arguments, *options], standalone_mode=False)
    return json.loads(printed.getvalue())


@cache
def _command() -> Any:
    return get_command(app)


def _is_best(rates: Floats, arm: str) -> bool:
    return bool((rates[int(arm)] > np.delete(rates, int(arm))).all())


def default_rows(runs: int, trial: Callable[..., float]) -> Iterator[Row]:
    cases = {
        (f"{n_arms} equal arms. {name}", aim): np.outer(rates, np.ones(n_arms))
        for (name, rates), n_arms, aim in product(BASE_RATES.items(), (2, 4), (None, "reward"))
    }
    cases["2.6%, 3.0%, 2.9% and 3.6%", None] = np.tile([0.026, 0.030, 0.029, 0.036], (DAYS, 1))
    for (name, aim), rates in cases.items():
        days = outcomes(runs, trial, rates, aim)
        winners = {"right_winner": np.mean((days > 0) & (days <= DAYS)), "wrong_winner": np.mean(days < 0)}
        yield {"rates": name, "aim": aim or "winner", "experiments": runs, **winners, "days": np.median(abs(days))}


def error_rows(runs: int) -> Iterator[Row]:
    for n_arms, aim in product((2, 5, 20), ("reward", "winner")):
        named = np.isfinite(outcomes(runs, among_equal_arms, n_arms, aim)).mean()
        yield {"equal_arms": n_arms, "aim": aim, "experiments": runs, "winner_named": named}


def traffic_rows(runs: int) -> Iterator[Row]:
    cases = product(("none", "calm", "useless"), ("even", "winner"))
    batches = {case: outcomes(runs, among_five_arms, *case) for case in cases}
    for (history, aim), own in batches.items():
        logs = estimate(np.log(abs(own).clip(max=150) / abs(batches["none", "even"]).clip(max=150)))
        shares = dict(zip(("share", "share_low", "share_high"), np.exp([logs.mean, logs.low, logs.high]), strict=True))
        yield {"old_log": history, "aim": aim, "experiments": runs, **shares, "wrong_winner": (own < 0).mean()}


def plan_rows(runs: int) -> Iterator[Row]:
    rates = np.array([0.1, 0.1, 0.1, 0.12])
    for log in (None, weekly_log(np.random.default_rng(0), np.tile(rates, (PERIODS, 1)), 5000)):
        for aim, min_share in [("even", 0.0), ("winner", 0.0), ("reward", 0.1)]:
            planned = plan(0.1, 0.02, 4, 2000, offline_log=log, aim=None if aim == "even" else aim, min_share=min_share)
            median = np.median(abs(outcomes(runs, batches_to_a_winner, rates, log, aim, 2000, 40, min_share)))
            case = {"old_log": log is not None, "aim": aim, "min_share": min_share, "experiments": runs}
            yield case | {"planned_batches": planned.batches, "median_batches": median}


def identifier_rows(runs: int) -> Iterator[Row]:
    tasks = flights_tasks()
    agents = [EVEN, "auto-top-two[even=true]", "auto-top-two[use_log=false]", "auto-top-two", "lucb", "lucb-h"]
    results = []
    for seed, task in enumerate(tasks):
        env = make_env(**task.arguments | {"horizon": 10**6, "bias_bound": "oracle"})
        results.append(benchmark(env, agents, math.ceil(runs / len(tasks)), seed, identify=True))
    for agent in agents:
        metrics = [result.records[agent].metrics for result in results]
        logs = [np.log(result.stopping_time[agent] / result.stopping_time[EVEN]) for result in results]
        shares = {name: np.mean([run[name] for run in metrics]) for name in ("stopped", "error")}
        yield {"agent": agent, "share_of_samples": math.exp(np.mean(logs)), **shares}


if __name__ == "__main__":
    save_tables(
        __doc__,
        defaults=partial(default_rows, trial=by_experiment),
        next=lambda runs: default_rows(runs // 4, by_next),
        errors=error_rows,
        traffic=traffic_rows,
        plans=plan_rows,
        identifiers=identifier_rows,
    )
