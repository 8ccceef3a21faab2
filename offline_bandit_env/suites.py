"""Suites of tasks. In one of real data, one site or time is the truth, and others are the periods of the log."""

import calendar
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env.bandit.problem import pooled_means
from offline_bandit_env.checks import MAX_HORIZON, Floats
from offline_bandit_env.contextual.problem import ContextualInstance
from offline_bandit_env.core import GymEnv
from offline_bandit_env.datasets import rentals, routes, split_route
from offline_bandit_env.logs.log import Log
from offline_bandit_env.logs.periods import sorted_by_time
from offline_bandit_env.mdp.scenarios import DEPOT_HORIZON, DEPOT_SIGMA, depot
from offline_bandit_env.scenarios import DEFAULT_HORIZON

MIN_FLIGHTS = 60
MIN_SAMPLES = 30
MAX_SITES = 400  # of one problem
MAX_NOTE_LENGTH = 400
DOMAIN_HORIZON = 1000  # the most rows of a domain that come online
DOMAIN_LOG_ROWS = 2000
LOG_AGES = (1, 3, 6)  # of the bike tasks, in months
LABELLED_SUITES = ("rentals", "domains")  # the second is a user's table
CONTROL_SUITES = ("control", "pendulum", "cartpole")  # the whole, and its halves
CONTROL_SHIFTS = {
    "pendulum-gravity": (0, 0.2, 0.4),
    "pendulum-torque": (0.25, 1),
    "cartpole-length": (0, 1.6, 1.7),
    "cartpole-force": (0.25, 1),
}
_SPLITS = {"after June": 6, "after September": 9}
_Site: TypeAlias = dict[str, tuple[float, float, float]]  # by arm: n, the mean and the sd


class Task(NamedTuple):
    problem: str  # tasks of one problem share data
    site: str
    reward_sd: float  # the unit of its regret
    arguments: dict[str, Any]  # for the env
    env: GymEnv | Callable[[], GymEnv] | None = None  # a user's own, in place of arguments


def flights_tasks() -> list[Task]:
    tasks = []
    for route in sorted(routes()):
        for split, month in _SPLITS.items():
            log = slice(month - 6, month)
            carriers, flights, on_time = split_route(route, log, slice(month, month + 3), MIN_FLIGHTS)
            if len(carriers) > 1:
                sites = [*map(str, range(1, 13)[log]), split]
                rates = on_time / np.maximum(flights, 1)
                task = _task("-".join(route), sites, carriers, flights.astype(float), rates, None)
                tasks.append(task._replace(arguments=task.arguments | {"horizon": DEFAULT_HORIZON}))
    return tasks


def bike_tasks() -> list[Task]:
    tasks = []
    for age in LOG_AGES:
        for month in range(age + 1, 13):
            for days, is_working in {"working days": True, "days off": False}.items():
                arguments = {"scenario": depot(month, month - age, is_working), "horizon": DEPOT_HORIZON}
                site = f"{days}, log of {calendar.month_name[month - age]}"
                tasks.append(Task(calendar.month_name[month], site, DEPOT_SIGMA, arguments))
    return tasks


def control_tasks(suite: str) -> list[Task]:
    """The classic-control scenarios over several shifts. Their regrets are of like size."""
    return [
        Task(scenario, f"shift {shift:g}", 1.0, {"scenario": scenario, "shift": shift})
        for scenario, shifts in CONTROL_SHIFTS.items()
        for shift in shifts
        if suite == "control" or scenario.startswith(suite)
    ]


def rental_tasks() -> list[Task]:
    """Name each hour's level of demand for bikes. Each month from February on comes online, after the earlier ones."""
    return domain_tasks("demand", *rentals(), ordered=True)


def domain_tasks(problem: str, features: Floats, labels: ArrayLike, domains: list[str], ordered: bool) -> list[Task]:
    """Each domain in turn comes online. The log has one random arm for each of some rows of the others."""
    sizes = Counter(domains)
    if len(sizes) < 2:
        raise ValueError(f"a suite needs at least two domains, but every row has {domains[0]!r}")
    shared = {"scenario": ContextualInstance(features=features, labels=labels), "domains": domains, "ordered": ordered}
    names = sorted_by_time(list(sizes))
    tasks = []
    for place in range(1 if ordered else 0, len(names)):
        name = names[place]
        others = sum(sizes[earlier] for earlier in names[:place]) if ordered else len(domains) - sizes[name]
        own = {"online_domain": name, "offline_counts": min(others, DOMAIN_LOG_ROWS), "log_epsilon": 1.0}
        tasks.append(Task(problem, name, 1.0, shared | own | {"horizon": min(sizes[name], DOMAIN_HORIZON)}))
    return tasks


def table_tasks(source: object, ordered: bool, sheet: str | None = None, decimal: str | None = None) -> list[Task]:
    """Each site in turn is the truth. The log is its problem's other sites or, if `ordered`, the earlier ones."""
    from offline_bandit_env.logs.sites import read_sites, sites_of  # Polars is slow to load

    if isinstance(source, Log):
        name = source.source
        problems = sites_of(source)
    else:
        name, problems = read_sites(source, sheet, decimal)
    faults: list[str] = []
    tasks = [task for problem in problems for task in _tasks_of(problem, problems[problem], ordered, faults)]
    note = textwrap.shorten("; ".join(faults), MAX_NOTE_LENGTH)
    if not tasks:
        raise ValueError(f"{name} gives no task: {note or 'it has no rows'}")
    if faults:
        warnings.warn(f"{name}: sites or problems are left out, {len(faults):,} in all: {note}", stacklevel=3)
    return tasks


def _fault_of(site: _Site, arms: list[str]) -> str | None:
    for arm in arms:
        count, _, _ = site.get(arm, (0, 0, 0))
        if count == 0:
            return f"lacks the arm {arm!r}"
        if count < MIN_SAMPLES:
            return f"has {count:.0f} on {arm!r}, and needs {MIN_SAMPLES} samples on every arm"
    return None if any(sd for _, _, sd in site.values()) else "has no rewards that vary"


def _tasks_of(problem: str, sites: dict[str, _Site], ordered: bool, faults: list[str]) -> Iterator[Task]:
    """`faults` gains the reason for each site or problem that is left out."""
    if len(sites) > MAX_SITES:
        raise ValueError(f"the problem {problem!r} has {len(sites):,} sites; the limit is {MAX_SITES:,}")
    arms = sorted({arm for site in sites.values() for arm in site})
    fault_of = {name: _fault_of(sites[name], arms) for name in sorted_by_time(list(sites))}
    faults += [f"{name!r} of {problem!r} {fault}" for name, fault in fault_of.items() if fault]
    usable = [name for name, fault in fault_of.items() if not fault]
    if len(arms) < 2 or len(usable) < 2:
        faults.append(f"{problem!r} needs two arms and two usable sites, and has {len(arms)} and {len(usable)}")
        return
    counts, means, sds = np.array([[sites[name][arm] for arm in arms] for name in usable]).transpose(2, 0, 1)
    # The margin allows for rounding, and for an sd that divides by n − 1.
    binary = ((means >= 0) & (means <= 1)).all() and np.allclose(sds, np.sqrt(means * (1 - means)), rtol=0.03, atol=0)
    for truth in range(1 if ordered else 0, len(usable)):
        others = range(truth) if ordered else [row for row in range(len(usable)) if row != truth]
        rows = [*others, truth]
        # Where later sites are in the log too, its last is not the nearest to the truth, and must not pass for that.
        named = [*(usable[row] if ordered else f"site {usable[row]}" for row in others), usable[truth]]
        yield _task(problem, named, arms, counts[rows], means[rows], None if binary else sds[rows])


def _task(problem: str, sites: list[str], arms: list[str], counts: Floats, means: Floats, sds: Floats | None) -> Task:
    """The tables have one row per site, and the last is the truth. Rewards are 0 or 1 where there are no `sds`."""
    binary = sds is None
    variances = means * (1 - means) if sds is None else sds**2
    reward_sd = float(np.sqrt(np.average(variances[-1], weights=counts[-1])))
    period_counts = counts[:-1].astype(np.int64)
    period_totals = (counts * means)[:-1]
    if binary:
        period_totals = period_totals.round()
    offline_counts = period_counts.sum(axis=0)
    offline_means = pooled_means(period_counts, period_totals / np.maximum(period_counts, 1))
    within = (period_counts if binary else period_counts - 1) * variances[:-1]
    between = period_counts * (means[:-1] - offline_means) ** 2
    log = Log(
        source=f"{problem} without {sites[-1]}",
        arms=tuple(arms),
        counts=offline_counts,
        means=offline_means,
        sds=np.sqrt((within + between).sum(axis=0) / (offline_counts - 1)),
        binary=binary,
        shape="summary",
        columns={},
        periods=tuple(sites[:-1]),
        period_counts=period_counts,
        period_totals=period_totals,
    )
    arguments = {"offline_log": log, "online_means": means[-1], "horizon": int(min(counts[-1].sum(), MAX_HORIZON))}
    if not binary:
        arguments["sigma"] = np.where(variances[-1] > 0, np.sqrt(variances[-1]), reward_sd)
    return Task(problem, sites[-1], reward_sd, arguments)
