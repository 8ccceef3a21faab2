"""Score agents on many real tasks, with no knowledge of the bias bound."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from agents.adapter import may_read_bound
from agents.benchmark.jobs import Cell, run_seeds
from agents.benchmark.lineup import Lineup, entrants, labelled
from agents.benchmark.records import Runs
from agents.benchmark.runner import Study, check_jobs, keeping_on_error
from agents.benchmark.store import held_store
from agents.engine.fingerprint import fingerprint
from agents.live.advice import MIN_PERIODS, advise_bound
from agents.registry import BIKE_AGENTS, BIKE_REFERENCE, CONTROL_AGENTS, SUITE_AGENTS, TABLE_AGENTS
from agents.studies.scores import SuiteResult, write_suite_outputs
from offline_bandit_env import suites
from offline_bandit_env.bandit.given_log import name_of_log
from offline_bandit_env.checks import BiasBound, bound_text, given_only, plain, unknown_name
from offline_bandit_env.scenarios import make_env
from offline_bandit_env.suites import CONTROL_SUITES, LABELLED_SUITES, Task

REFERENCE = "ada-ucb"
SHIPPED: dict[str, Callable[[], list[Task]]] = {
    "flights": suites.flights_tasks,
    "bikes": suites.bike_tasks,
    "rentals": suites.rental_tasks,
    **{name: partial(suites.control_tasks, name) for name in CONTROL_SUITES},
}
_OWN_LINEUPS = {
    "bikes": (BIKE_AGENTS, BIKE_REFERENCE),
    **dict.fromkeys(LABELLED_SUITES, (TABLE_AGENTS, "lin-ucb")),
    **dict.fromkeys(CONTROL_SUITES, (CONTROL_AGENTS, "off-policy")),
}


def run_suite(
    table: object = None,
    agents: Lineup = SUITE_AGENTS,
    *,
    tasks: str | None = None,
    reference: str = REFERENCE,
    horizon: int | None = None,
    runs: int | None = None,
    seed: int = 0,
    ordered: bool = False,
    bias_bound: BiasBound | None = None,
    goal: str = "max",
    sheet: str | None = None,
    decimal: str | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    domain: str | None = None,
    label: str | None = None,
) -> SuiteResult:
    """Score agents on a suite of real tasks, or backtest them on your own history.

    In each task, one site or period supplies the true means, and others form the offline log. An agent's score is its
    total regret over the tasks, as a share of the reference agent's. The other arguments are as in `benchmark`.

    Args:
        table: A file or a data frame with the columns "problem", "site", "arm", "n", "mean" and "sd", or a `Log` whose
            periods are the sites. Or it is any table with a `domain` and a `label`. None plays a built-in suite.
        tasks: The built-in suite: "flights", the default, "rentals", "bikes", "control", or its halves "pendulum" and
            "cartpole". Each has its own default agents and reference.
        reference: The label or name of the agent that the scores are relative to. It joins `agents` if it is not there.
        horizon: The rounds of a run. None means 10,000 for the flights, or the task's own.
        ordered: Whether a site's log holds only the earlier sites, as in a backtest, and not all others of its problem.
        bias_bound: The bias bound V for the agents that read it, in any form that the env takes. None means that of
            `advise_bound` for each task's log, or no bound for the bikes and for a log of under three periods.
        goal: "max" if a higher reward is better, or "min" if a lower one is.
        sheet: The name of the worksheet, if `table` is an Excel file.
        decimal: The decimal mark in `table`, "." or ",". With None, it is inferred.
        scheduler: The address of a Dask scheduler, to use in place of local processes.
        out: A folder for the report and the finished tasks, which a later call reuses. With None, nothing is kept.
        domain: The column of `table` that holds each row's site or time. Each of its values comes online in turn.
        label: The column that names the arm which earns 1 in that row. All other columns are the features.
    """
    run_seeds(seed, 1 if runs is None else runs)
    check_jobs(jobs)
    source = _source_of(table, tasks, domain, label)
    own_agents, own_reference = _OWN_LINEUPS.get(source, (SUITE_AGENTS, REFERENCE))
    agents = own_agents if agents == SUITE_AGENTS else agents
    reference = own_reference if reference == REFERENCE else reference
    specs = labelled(agents)
    specs.setdefault(reference, reference)
    lineup = entrants(specs)
    if table is None:
        played = SHIPPED[source]()
    elif domain is not None and label is not None:
        from offline_bandit_env.contextual.domains import read_domains  # Polars is slow to load

        played = suites.domain_tasks(label, *read_domains(table, domain, label, sheet, decimal), bool(ordered))
    else:
        played = suites.table_tasks(table, bool(ordered), sheet, decimal)
    given = given_only(horizon=horizon, bias_bound=bias_bound, goal=goal)
    if source == "bikes" and str(bias_bound) == "oracle":
        given["transition_bound"] = "oracle"
    if source not in CONTROL_SUITES and not any(may_read_bound(entrant.example) for entrant in lineup.values()):
        given.setdefault("bias_bound", math.inf)  # spares the advice
    cells = []
    for task in played:
        env = partial(make_env, **_with_advised_bound(task.arguments | given))
        # Each task has seeds of its own, so that luck averages out over the suite.
        own_seed = int(fingerprint([int(seed), task.problem, task.site])[:8], 16)
        name = f"the task {task.site!r} of {task.problem!r}"
        try:
            cells.append(Cell(env, lineup, runs, own_seed, name=name, stored=bool(out)))
        except ValueError as error:
            if source == "control":
                error.add_note(f"That was in {name}. The tasks pendulum and cartpole are the suite's two halves.")
            raise
    with held_store(Path(out)) if out else nullcontext() as store:
        study = Study(cells, store)
        study.play(jobs, scheduler, "Tasks" if progress else "")
        results = list(study.runs.values())
        logs = [task.arguments["offline_log"] for task in played if "offline_log" in task.arguments]
        settings = {
            "suite": source.title() if table is None else Path(name_of_log(table)).name,
            "source": source,
            "runs": len(cells[0].seeds),
            "seed": int(seed),
            "ordered": table is None or bool(ordered),
            "horizons": sorted({result.settings["horizon"] for result in results}),
            "reused": study.reused,
            "goal": goal,
            "bias_bound": plain(bias_bound),
            "hindsight": "oracle" in bound_text(bias_bound),
            "tasks_too_short_for_advice": sum(len(log.periods) < MIN_PERIODS for log in logs),
            "tasks_of_0_and_1": sum(log.binary for log in logs),
            "notes": _agent_notes(results),
        }
        reward_sds = np.array([task.reward_sd for task in played])
        regret = {agent: np.array([each.regret[agent].mean() for each in results]) / reward_sds for agent in lineup}
        if not regret[reference].any():
            raise ValueError(f"the reference, {reference}, has no regret on any task, so there is no share of it")
        result = SuiteResult([(task.problem, task.site) for task in played], regret, reference, settings, reward_sds)
        if out:
            with keeping_on_error(lambda: result):  # the scores outlive a full disk
                write_suite_outputs(Path(out), result, results[0].versions)
    return result


def _source_of(table: object, tasks: str | None, domain: str | None, label: str | None) -> str:
    """The name of a built-in suite, "table" for one of sites, or "domains"."""
    if table is not None and tasks is not None:
        raise ValueError(f"give a table of your own or the tasks {tasks!r}, not both")
    if tasks not in (None, *SHIPPED):
        raise unknown_name("tasks", tasks, SHIPPED)
    if domain is None and label is None:
        return (tasks or "flights") if table is None else "table"
    if table is None or domain is None or label is None:
        raise ValueError("a suite on a labelled table needs the table, its domain column and its label column")
    return "domains"


def _with_advised_bound(arguments: dict[str, Any]) -> dict[str, Any]:
    log = arguments.get("offline_log")
    if log is None or "bias_bound" in arguments:
        return arguments
    with warnings.catch_warnings(action="ignore"):  # of arms that ran in one period
        return arguments | {"bias_bound": advise_bound(log) if len(log.periods) >= MIN_PERIODS else math.inf}


def _agent_notes(results: list[Runs]) -> list[dict[str, object]]:
    """Each distinct note on an agent, with its number of tasks."""
    records = [pair for result in results for pair in result.records.items()]
    notes = Counter((label, record.note, record.hindsight) for label, record in records if record.note)
    return [dict(zip(("agent", "note", "hindsight"), note, strict=True), tasks=tasks) for note, tasks in notes.items()]
