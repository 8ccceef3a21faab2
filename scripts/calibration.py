"""Measure by simulation how often a verdict is wrong, how soon it comes, and how often the advised V holds."""

import argparse
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from _tables import Row, save
from joblib import Parallel, delayed
from numpy.random import Generator

from agents.live import Experiment, advise_bound, readout
from offline_bandit_env.checks import Floats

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
    """One experiment with batches of 1,000. `swing` moves the base rate of each batch."""
    arms = [str(arm) for arm in range(len(rates))]
    log = log_rates and pl.DataFrame({"arm": arms, "views": 20_000, "clicks": rng.binomial(20_000, log_rates)})
    experiment = Experiment(log, bound, arms=arms, min_share=min_share, seed=int(rng.integers(2**32)), aim="reward")
    for look in range(1, LOOKS + 1):
        pulls = list(experiment.allocation().values())
        clicks = rng.binomial(pulls, np.add(rates, rng.uniform(-swing, swing)))
        for arm, views, clicked in zip(arms, pulls, clicks, strict=True):
            experiment.record(arm, successes=int(clicked), count=views)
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
    experiment = Experiment(log, bound, cap=math.inf)  # the rewards are known to have no heavy tail
    for _ in range(20):
        for arm in "ab":
            rewards = rng.binomial(1, 0.1, 500) if binary else rng.normal(0.1, 0.3, 500)
            if binary:
                experiment.record(arm, successes=int(rewards.sum()), count=500)
            else:
                experiment.record(arm, mean=rewards.mean(), count=500, sd=rewards.std(ddof=1))
        if experiment.winner() is not None:
            return True
    return False


def lifts_hold(rng: Generator, rates: Sequence[float], log_rates: Sequence[float], **settings: Any) -> bool:
    """21 days of 6,000 users on the agent's own shares. Weekends have twice the base rate."""
    arms, lifts = [str(arm) for arm in range(len(rates))], np.subtract(rates, rates[0])
    log = pl.DataFrame({"arm": arms, "views": 50_000, "clicks": rng.binomial(50_000, log_rates)})
    experiment = Experiment(log, batch=6000, seed=int(rng.integers(2**32)), **settings)
    for day in range(21):
        _play_a_day(experiment, rng, experiment.allocation().values(), lifts + rates[0] * (1 + (day % 7 > 4)), day)
        found = experiment.readout().arms.values()
        if any(lift < arm.low or lift > arm.high for lift, arm in zip(lifts, found, strict=True)):
            return False
    return True


def _play_a_day(experiment: Experiment, rng: Generator, pulls: Iterable[int], rates: Any, day: int) -> None:
    for arm, views, rate in zip(experiment.arms, pulls, rates, strict=True):
        experiment.record(arm, successes=rng.binomial(views, rate), count=views, period=day)


def beats_control(rng: Generator) -> bool:
    experiment = Experiment(arms=[*"abcd"])
    for day in range(21):
        _play_a_day(experiment, rng, [1500] * 4, [0.040, 0.042, 0.046, 0.038], day)
        if "c" in experiment.readout().beats_control:
            return True
    return False


def quick_arm_wins(rng: Generator) -> bool:
    """The control converts 4.4% evenly over days 0 to 7. The other converts 4.0%, nine tenths of them at once."""
    chances = {"control": np.full(8, 0.044 / 8), "quick": 0.04 * np.array([0.9, *[0.1 / 7] * 7])}
    experiment = Experiment(arms=chances, window=7)
    due: dict[int, list[tuple[str, int, int]]] = defaultdict(list)
    for day in range(28):
        for arm, by_delay in chances.items():
            experiment.record(arm, 0, count=3000, period=day)
            for delay, conversions in enumerate(rng.multinomial(3000, [*by_delay, 1 - by_delay.sum()])[:-1]):
                due[day + delay].append((arm, day, conversions))
        for arm, exposed, conversions in due.pop(day):
            experiment.record_late(arm, period=exposed, count=conversions)
        if experiment.winner() == "quick":
            return True
    return False


def revenue_has_a_winner(
    rng: Generator, size: int, in_batches: bool, log_sds: Sequence[float] = (0.5, 2.5), lift: float = 0
) -> bool:
    """Lognormal rewards with the means 1 and 1 + `lift`, and 20 looks of `size` an arm."""
    experiment = Experiment(arms=["a", "b"])
    for _ in range(20):
        for arm, mean, log_sd in zip("ab", (1, 1 + lift), log_sds, strict=True):
            rewards = mean * rng.lognormal(-(log_sd**2) / 2, log_sd, size)
            if in_batches:
                experiment.record(arm, count=size, mean=rewards.mean(), sd=rewards.std(ddof=1))
            for reward in [] if in_batches else rewards.tolist():
                experiment.record(arm, reward)
        if experiment.winner() is not None:
            return True
    return False


def checks_withhold_a_winner(rng: Generator, even: bool, lift: float = 0.1) -> bool:
    """28 days of 10,000 users on two devices, with a steady relative lift. Weekends have twice the base rate."""
    unchecked = Experiment(arms=["a", "b"], min_share=0.1, batch=10_000, accept="changing-lift")
    rows = []
    for day in range(28):
        shares = [0.5, 0.5] if even else list(unchecked.probabilities().values())
        users = rng.multinomial(10_000, np.outer([0.3, 0.7], shares).ravel()).reshape(2, 2)
        orders = rng.binomial(users, np.outer([0.075, 0.025], [1, 1 + lift]) * (2 if day % 7 > 4 else 1))
        for device, arm in np.ndindex(2, 2):
            unchecked.record("ab"[arm], successes=int(orders[device, arm]), count=int(users[device, arm]), period=day)
            rows.append((day, ("desktop", "mobile")[device], "ab"[arm], users[device, arm], orders[device, arm]))
        if unchecked.winner() == "b":
            log = pl.DataFrame(rows, ["day", "device", "arm", "users", "orders"], orient="row")
            with warnings.catch_warnings(action="ignore"):
                checked = Experiment(online_log=log, split="even" if even else None)
            if checked.winner() is None:
                return True
    return False


def fade_is_doubted(rng: Generator, days: int) -> bool:
    """20,000 users per arm and day at 4%, and a lift that starts at 40% and loses a quarter of itself each day."""
    experiment = Experiment(arms=["a", "b"])
    for day in range(days):
        _play_a_day(experiment, rng, [20_000] * 2, [0.04, 0.04 * (1 + 0.4 * 0.75**day)], day)
    return experiment.winner() is None


def clicks_per_view_have_a_winner(rng: Generator, unit: str) -> bool:
    """Equal arms, with looks after 500, 1,000 and 2,000 users, who differ in their views and their click rates."""
    views = np.ceil(rng.lognormal(2, 1, 2000)).astype(int)
    clicks = rng.binomial(views, rng.beta(0.5, 4.5, 2000))
    log = pl.DataFrame({"user": np.arange(2000), "arm": rng.choice(["a", "b"], 2000), "views": views, "clicks": clicks})
    reading = {"count": "views", "unit": unit}
    return any(readout(log.head(users), reading=reading).winner for users in (500, 1000, 2000))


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


def outcomes(runs: int, trial: Callable[..., float], *arguments: Any, **settings: Any) -> Floats:
    """Each run has its own seed, so the cores change no figure."""
    work = (delayed(trial)(np.random.default_rng(seed), *arguments, **settings) for seed in range(runs))
    return np.array(Parallel(-1)(work), dtype=float)


def event_rows(runs: int) -> Iterator[Row]:
    rates, misleading = [0.040, 0.042, 0.046, 0.038], [0.046, 0.042, 0.040, 0.044]
    trials: dict[str, tuple[Any, ...]] = {
        "All lifts hold, with V = 0.006": (runs // 4, partial(lifts_hold, bias_bound=0.006), rates, misleading),
        "All lifts hold, with auto-ucb": (runs // 4, partial(lifts_hold, agent="auto-ucb"), rates, misleading),
        "4.6% is shown to beat 4.0%, on an even split": (runs, beats_control),
        "A quick 4.0% wins against a slow 4.4%": (runs, quick_arm_wins),
        "A winner between equal revenues, from single rewards": (runs, revenue_has_a_winner, 100, False),
        "The same, from means and SDs": (runs, revenue_has_a_winner, 100, True),
        "The same, with 2,000 rewards per look": (runs, revenue_has_a_winner, 2000, True),
        "A winner at log-SDs of 1 and a lift of 30%": (runs // 4, revenue_has_a_winner, 100, False, (1, 1), 0.3),
        "A true winner is withheld at some look, on an even split": (runs // 4, checks_withhold_a_winner, True),
        "The same, on the agent's shares": (runs // 4, checks_withhold_a_winner, False),
        "A fading lift has no winner on day 7": (runs, fade_is_doubted, 7),
        "The same, on day 14": (runs, fade_is_doubted, 14),
        "Equal clicks per view get a winner, with --unit": (runs, clicks_per_view_have_a_winner, "user"),
        "The same, with --unit none": (runs, clicks_per_view_have_a_winner, "none"),
    }
    for name, trial in trials.items():
        yield {"event": name, "experiments": trial[0], "share": outcomes(*trial).mean()}


def winner_rows(runs: int) -> Iterator[Row]:
    equal, rare, gap = [0.1] * 3, [0.01] * 3, [0.12, 0.1, 0.1]
    experiments = {
        "Two equal arms, min_share=0.2": (equal[:2], None, math.inf, 0.2, 0.0),
        "Equal arms at 1%, no log": (rare, None, math.inf, 0.0, 0.0),
        "Two equal arms, a log biased by the full V = 0.01, min_share=0.2": (equal[:2], [0.11, 0.09], 0.01, 0.2, 0.0),
        "Equal arms, base rate swings by ±0.05, min_share=0.1": (equal, None, math.inf, 0.1, 0.05),
        "12% against 10%, no log, min_share=0.2": (gap, None, math.inf, 0.2, 0.0),
        "The same with a true log and V = 0.005": (gap, gap, 0.005, 0.2, 0.0),
        "12% against 10%, no log, no min_share": (gap, None, math.inf, 0.0, 0.0),
        "The same with a true log, no min_share": (gap, gap, 0.005, 0.0, 0.0),
    }
    for name, settings in experiments.items():
        looks = outcomes(runs // 4, looks_until_winner, *settings)
        named = {"winner_named": np.isfinite(looks).mean(), "median_batches": np.median(looks)}
        yield {"experiment": name, "experiments": len(looks), **named}
    for (name, log), binary in product(UNLIKE_LOGS.items(), (True, False)):
        experiment = f"Two equal arms with {'0/1' if binary else 'normal'} rewards, and this log: {name}"
        share = outcomes(runs, names_a_winner, binary, *log).mean()
        yield {"experiment": experiment, "experiments": runs, "winner_named": share}


def coverage_rows(runs: int) -> Iterator[Row]:
    drifts = {
        "Independent jumps, 12 periods": (4, 12, 1000, False, 0.1, 0.0, False),
        "Independent jumps, 4 periods": (4, 4, 1000, False, 0.1, 0.0, False),
        "Jumps a third of the sampling noise": (4, 12, 1000, False, 0.01, 0.0, False),
        "A random walk, 12 periods": (4, 12, 1000, False, 0.0, 0.05, False),
        "Jumps shared by all arms": (4, 12, 1000, False, 0.1, 0.0, True),
        "Clicks near 2%, jumps and a walk": (4, 12, 5000, True, 0.002, 0.0005, False),
    }
    for name, drift in drifts.items():
        yield {"drift": name, "logs": runs // 4, "within_bound": outcomes(runs // 4, covered_share, *drift).mean()}


def save_tables(description: str | None, **tables: Callable[[int], Iterator[Row]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=1000, help="simulations for a figure; slow ones take a quarter")
    parser.add_argument("--table", choices=tables, help="measure only this table")
    given = parser.parse_args()
    for table in [given.table] if given.table else tables:
        save(f"live-{table}", tables[table](given.runs))


if __name__ == "__main__":
    save_tables(__doc__, events=event_rows, winners=winner_rows, bounds=coverage_rows)
