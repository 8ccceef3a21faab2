"""Score agents on many real tasks, with no knowledge of the bias bound."""

import math
import os
import tempfile
import uuid
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from agents.adapter import may_read_bound
from agents.benchmark.processes import usable_workers
from agents.benchmark.runner import check_jobs, run_seeds
from agents.benchmark.snapshot import agent_digest, plain_settings, undo_last_benchmark
from agents.benchmark.specs import AgentSpec, Lineup, labelled, resolve_agents
from agents.core import Agent
from agents.engine.fingerprint import fingerprint
from agents.live.advice import MIN_PERIODS, advise_bound
from agents.registry import BIKE_AGENTS, BIKE_REFERENCE, SUITE_AGENTS
from agents.results.result import REMEMBERS, Result
from agents.results.scores import SuiteResult
from agents.storage import plain
from agents.studies.cells import Cell, cell_file, code_fingerprint
from agents.studies.workers import Finished, finished_cells
from offline_bandit_env import Log
from offline_bandit_env.bandit.given_log import log_name
from offline_bandit_env.checks import BiasBound, Floats, given_only, unknown_name
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.scenarios import make_env
from offline_bandit_env.suites import Task, bike_tasks, flights_tasks, table_tasks

REFERENCE = "ada-ucb"
SHIPPED = {"flights": flights_tasks, "bikes": bike_tasks}


def run_suite(
    table: object = None,
    agents: Lineup = SUITE_AGENTS,
    *,
    tasks: str | None = None,
    reference: str = REFERENCE,
    horizon: int | None = None,
    runs: int = 100,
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
) -> SuiteResult:
    """Score agents on a suite of real tasks, or backtest them on your own history.

    In each task, one site or period supplies the true means, and others form the offline log. An agent's score is its
    total regret over the tasks, as a share of the reference agent's.

    Args:
        table: A file or a data frame with the columns "problem", "site", "arm", "n", "mean" and "sd", or a `Log` whose
            periods are the sites. With None, a built-in suite is played.
        agents: The agents, in any form that `benchmark` takes.
        tasks: The built-in suite, "flights" or "bikes". None means "flights", unless `table` is given. The bike tasks
            are Markov decision processes, so the default agents and reference are replaced by tabular ones.
        reference: The label or name of the agent that the scores are relative to. It is added to `agents` unless it is
            one of their labels.
        horizon: The number of rounds in a run. None means 10,000 for the flights, 3,000 for the bikes, and the site's
            number of rewards for a table.
        runs: The number of runs per agent and task.
        seed: The seed from which those of the tasks are derived.
        ordered: Whether a site's log holds only the earlier sites of the table, which makes the suite a backtest.
            Otherwise it holds all the other sites of that problem.
        bias_bound: The bias bound V for the agents that read it, in any form that the env takes. None means that of
            `advise_bound` for each task's log, or no bound for the bikes and for a log of under three periods.
        goal: "max" if a higher reward is better, or "min" if a lower one is.
        sheet: The name of the worksheet, if `table` is an Excel file.
        decimal: The decimal mark in `table`, "." or ",". With None, it is inferred.
        jobs: The number of local processes, or -1 for one per core.
        scheduler: The address of a Dask scheduler, to use in place of local processes.
        out: A folder for the report and the finished tasks, which a later call reuses. With None, nothing is kept.
        progress: Whether to show a progress bar.

    Returns:
        Each agent's score, and its regret on every task.
    """
    run_seeds(seed, runs)
    source = _source_of_tasks(table, tasks)
    if source == "bikes":
        agents = BIKE_AGENTS if agents == SUITE_AGENTS else agents
        reference = BIKE_REFERENCE if reference == REFERENCE else reference
    specs = labelled(agents)
    specs.setdefault(reference, reference)
    lineup = resolve_agents(specs)
    jobs = check_jobs(jobs)
    played = SHIPPED[source]() if table is None else table_tasks(table, bool(ordered), sheet, decimal)
    given = given_only(horizon=horizon, bias_bound=bias_bound, goal=goal)
    if source == "bikes" and str(bias_bound) == "oracle":
        given["transition_bound"] = "oracle"
    if not any(map(may_read_bound, lineup.values())):
        given.setdefault("bias_bound", math.inf)  # spares the advice
    for task in played:
        env = make_env(**task.arguments | given)  # bad input is refused before any work
    for agent in lineup.values():
        undo_last_benchmark(agent)  # a worker could not
    identities = {label: _identity(specs[label], agent, env) for label, agent in lineup.items()}
    cells = _cells(played, given, specs, identities, int(runs), int(seed))
    workers = usable_workers(1 if scheduler else jobs, env, lineup.values())
    with (
        tempfile.TemporaryDirectory() as scratch,
        finished_cells(cells, Path(out or scratch), workers, scheduler, "Tasks" if progress else None) as finished,
    ):
        results = _results(played, cells, finished)
        logs = [task.arguments["offline_log"] for task in played if "offline_log" in task.arguments]
        settings = {
            "suite": source.title() if table is None else Path(log_name(table)).name,
            "source": source,
            "runs": int(runs),
            "seed": int(seed),
            "ordered": table is None or bool(ordered),
            "horizons": sorted({result.settings["horizon"] for result in results}),
            "reused": finished.reused,
            "goal": goal,
            "bias_bound": plain(bias_bound),
            "hindsight": "oracle" in str(bias_bound),
            "tasks_too_short_for_advice": sum(not _can_advise(log) for log in logs),
            "tasks_of_0_and_1": sum(log.binary for log in logs),
            "notes": _agent_notes(results),
        }
        reward_sds = np.array([task.reward_sd for task in played])
        regret = _regret(reward_sds, results, lineup, reference)
        result = SuiteResult([(task.problem, task.site) for task in played], regret, reference, settings, reward_sds)
        if out:
            _save(Path(out), result, results[0].versions)
    return result


def suite_document(result: SuiteResult) -> dict[str, object]:
    """A suite's settings and scores, for JSON."""
    scores = {agent: score._asdict() for agent, score in result.scores.items()}
    return {**result.settings, "tasks": len(result.tasks), "reference": result.reference, "agents": scores}


def _source_of_tasks(table: object, tasks: str | None) -> str:
    if table is not None and tasks is not None:
        raise ValueError(f"give a table of your own or the tasks {tasks!r}, not both")
    if tasks not in (None, *SHIPPED):
        raise unknown_name("tasks", tasks, SHIPPED)
    return (tasks or "flights") if table is None else "table"


def _results(tasks: list[Task], cells: list[Cell], finished: Finished) -> list[Result]:
    for task, cell in zip(tasks, cells, strict=True):
        if cell.file in finished.errors:
            others = f"{len(finished.errors):,} of {len(tasks):,} tasks failed, so there is no score"
            raise ValueError(f"{others}. The first is {task.site!r} of {task.problem!r}: {finished.errors[cell.file]}")
    return [finished.results[cell.file] for cell in cells]


def _regret(units: Floats, results: list[Result], labels: Iterable[str], reference: str) -> dict[str, Floats]:
    """Each agent's mean regret on each task, in that task's reward standard deviations."""
    regret = {label: np.array([result.regret[label].mean() for result in results]) / units for label in labels}
    if not regret[reference].any():
        raise ValueError(f"the reference, {reference}, has no regret on any task, so there is no share of it to give")
    return regret


def _agent_notes(results: list[Result]) -> list[dict[str, object]]:
    """Each distinct note on an agent, with its number of tasks. A worker's warning is unseen, so it is given again."""
    notes = Counter(
        (label, record.note) for result in results for label, record in result.records.items() if record.note
    )
    for label in {label for label, note in notes if REMEMBERS in note}:
        warnings.warn(f"{label} {REMEMBERS}", stacklevel=3)
    return [{"agent": label, "note": note, "tasks": count} for (label, note), count in notes.items()]


def _save(out: Path, result: SuiteResult, versions: Mapping[str, str]) -> None:
    from agents.reporting.suite_page import write_suite_outputs  # Matplotlib is slow to load

    try:
        write_suite_outputs(out, result, versions)
    except OSError as error:  # the scores outlive a full disk
        vars(error)["partial_result"] = result
        raise


def _identity(spec: AgentSpec, agent: Agent, env: OfflineEnv) -> str:
    """An agent whose attributes cannot be compared is a new one each time, so none of its cells is reused."""
    if spec is not agent:  # a text or a class, of which each task makes its own
        return fingerprint([spec, plain_settings(agent)])
    return fingerprint([type(agent), agent_digest(agent, env) or uuid.uuid4().hex])


def _cells(
    tasks: list[Task],
    given: dict[str, object],
    specs: Mapping[str, AgentSpec],
    identities: dict[str, str],
    runs: int,
    seed: int,
) -> list[Cell]:
    code = code_fingerprint(tuple(spec for spec in specs.values() if isinstance(spec, str)), None)
    shared = [code, fingerprint([identities, _task_env])]
    cells = []
    for task in tasks:
        # Each task has seeds of its own, so that luck averages out over the suite.
        run = {"runs": runs, "batch": 1, "seed": int(fingerprint([seed, task.problem, task.site])[:8], 16)}
        env = task.arguments | given
        cells.append(Cell({}, env, run, specs, code, cell_file([_facts(env), run, shared]), _task_env))
    return cells


def _facts(arguments: dict[str, Any]) -> dict[str, object]:
    """A shipped MDP needs none, as a task's seed holds its name, and the code's digest its data."""
    log = arguments.get("offline_log")
    if log is None:
        return arguments | {"scenario": None}
    return arguments | {
        "offline_log": [log.arms, log.periods, log.period_counts, log.period_totals, log.sds, log.binary]
    }


def _can_advise(log: Log) -> bool:
    return len(log.periods) >= MIN_PERIODS


def _task_env(arguments: dict[str, Any]) -> OfflineEnv:
    if "offline_log" in arguments and "bias_bound" not in arguments:
        log = arguments["offline_log"]
        with warnings.catch_warnings(action="ignore"):  # of arms that ran in one period
            advised = advise_bound(log) if _can_advise(log) else math.inf
        arguments = arguments | {"bias_bound": advised}
    return make_env(**arguments)
