"""Score agents on many tasks: shipped ones, those of a table, or any named envs."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from agents.adapter import may_read_bound
from agents.benchmark.jobs import Cell, run_seeds
from agents.benchmark.lineup import AgentSpec, Lineup, labelled
from agents.benchmark.records import Entry, Runs
from agents.benchmark.runner import Study, check_jobs, keeping_on_error
from agents.benchmark.store import held_store
from agents.compiler.fingerprint import fingerprint
from agents.live.advice import MIN_PERIODS, advise_bound
from agents.reporting.wording import counted, named
from agents.studies.scores import SuiteResult
from agents.studies.tuning import Search, Trial
from offline_bandit_env import suites
from offline_bandit_env.bandit.given_log import name_of_log
from offline_bandit_env.checks import BiasBound, bound_text, given_only, plain, unknown_name
from offline_bandit_env.core import GymEnv, ProblemSpec, offline_env_in
from offline_bandit_env.scenarios import make_env
from offline_bandit_env.suites import CONTROL_SUITES, Task

SHIPPED: dict[str, Callable[[], list[Task]]] = {
    "flights": suites.flights_tasks,
    "bikes": suites.bike_tasks,
    "rentals": suites.rental_tasks,
    **{name: partial(suites.control_tasks, name) for name in CONTROL_SUITES},
}
# By the kind of env, the default agents and reference.
_LINEUPS = {
    "bandit": ("auto-ucb,robust-thompson,ada-min-ucb,min-ucb,warm-thompson", "ada-ucb"),
    "contextual": ("auto-lin-ucb,warm-lin-ucb,lin-arrow-cb,lin-greedy", "lin-ucb"),
    "mdp": ("auto-ucbvi,ucbvi,warm-ucbvi,offline-vi", "ucbvi"),
    "control": ("off-policy[log=auto],off-policy[log=prefill]", "off-policy"),
}
BIKE_REFERENCE = "ucbvi[noise_bonus=0.25,span_bonus=0.02]"  # the best setting for that suite
TUNING_STRIDE = 4  # every so many problems, one is for tuning
NamedEnvs: TypeAlias = Mapping[str | tuple[str, str], GymEnv | Callable[[], GymEnv]]


def run_suite(
    table: object = None,
    agents: Lineup | None = None,
    *,
    tasks: str | NamedEnvs | None = None,
    reference: str | None = None,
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
    tune: Mapping[str, object] | None = None,
) -> SuiteResult:
    """Score agents on a suite of real tasks or of your own envs, or backtest them on your own history.

    In a real task, one site or period supplies the true means, and others form the offline log. An agent's score is its
    total regret over the tasks, as a share of the reference agent's. The other arguments are as in `benchmark`.

    Args:
        table: A file or a data frame with the columns "problem", "site", "arm", "n", "mean" and "sd", or a `Log` whose
            periods are the sites. Or it is any table with a `domain` and a `label`, or a dict of envs as in `tasks`.
            None plays a built-in suite.
        agents: As in `benchmark`. None means several that suit the kind of env.
        tasks: The built-in suite: "flights", the default, "rentals", "bikes", "control", or its halves "pendulum" and
            "cartpole". Or it is a dict of envs, or of functions that make one, by name. The names of envs that share
            data are pairs of a problem and a site.
        reference: The label or name of the agent that the scores are relative to. It joins `agents` if it is not there.
            None means one that ignores the log, which for the K-armed env is "ada-ucb".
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
        tune: The values to try, by agent label and option, as in `{"runs": 10, "ucbvi": {"noise_bonus": [0.5, 1]}}`.
            They are tried on every fourth problem, or on those that its key "problems" lists, which are not reported.
    """
    run_seeds(seed, 1 if runs is None else runs)
    check_jobs(jobs)
    if isinstance(table, Mapping) and tasks is None and any(map(_is_env, table.values())):
        table, tasks = None, table
    source = _source_of(table, tasks, domain, label)
    given = given_only(horizon=horizon, bias_bound=bias_bound, goal=goal)
    if isinstance(tasks, Mapping):
        if given != {"goal": "max"} or ordered:
            raise ValueError("horizon, bias_bound, goal and ordered are not for envs of your own, which have theirs")
        played = [_task_of_env(name, env) for name, env in tasks.items()]
    else:
        played = _tasks(source, table, bool(ordered), sheet, decimal, domain, label)
    specs, reference = _lineup(agents, reference, source, _spec_of(_env_of(played[0], given)).kind)
    folder = Path(out) if out else None
    search = Search(tune or {}, list(specs), folder)
    lineup = search.entrants(specs, {})
    if source == "bikes" and str(bias_bound) == "oracle":
        given["transition_bound"] = "oracle"
    if source not in CONTROL_SUITES and not any(may_read_bound(entrant.example) for entrant in lineup.values()):
        given.setdefault("bias_bound", math.inf)  # spares the advice
    for_tuning = _problems_for_tuning(played, search.problems) if search.grids else []
    tuning_tasks = [task for task in played if task.problem in for_tuning]
    played = [task for task in played if task.problem not in for_tuning]
    trial_of = partial(_trial, given=given, specs=specs, runs=runs, seed=int(seed))
    trials = list(map(trial_of, played))
    cells = [_checked_cell(search, trial, source) for trial in trials]
    tuning = {}
    if search.grids:
        units = np.array([task.reward_sd for task in tuning_tasks])
        play = partial(Study.play, jobs=jobs, scheduler=scheduler, progress="Tuning" if progress else "")
        where = f"on each task of {counted(len(for_tuning), 'problem')} that the scores leave out: {named(*for_tuning)}"
        tuning = search.run(list(map(trial_of, tuning_tasks)), units, play, where)
        cells = [search.cell(trial, tuning) for trial in trials]
    with held_store(folder) if folder else nullcontext() as store:
        study = Study(cells, store)
        study.play(jobs, scheduler, "Tasks" if progress else "")
        results = list(study.runs.values())
        logs = [task.arguments["offline_log"] for task in played if "offline_log" in task.arguments]
        settings = {
            "suite": source.title() if table is None else Path(name_of_log(table)).name,
            "source": source,
            "runs": min(len(cell.seeds) for cell in cells),
            "seed": int(seed),
            "ordered": (table is None and source != "envs") or bool(ordered),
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
        regret = {agent: np.array([each.regret[agent].mean() for each in results]) / reward_sds for agent in specs}
        if not regret[reference].any():
            raise ValueError(f"the reference, {reference}, has no regret on any task, so there is no share of it")
        names = [(task.problem, task.site) for task in played]
        files = [store.file(cell) if store else "" for cell in cells]
        entries = list(starmap(Entry, zip(_headings_of(names), files, results, strict=True)))
        result = SuiteResult(entries, reference, tuning, names, regret, settings, reward_sds)
        if folder:
            with keeping_on_error(lambda: result):  # the scores outlive a full disk
                from agents.studies.pages import write_suite_outputs  # loads Matplotlib

                write_suite_outputs(folder, result)
    return result


def _source_of(table: object, tasks: str | NamedEnvs | None, domain: str | None, label: str | None) -> str:
    if table is not None and tasks is not None:
        raise ValueError(f"give a table of your own or the tasks {tasks!r:.80}, not both")
    if domain is not None or label is not None:
        if table is None or domain is None or label is None:
            raise ValueError("a suite on a labelled table needs the table, its domain column and its label column")
        return "domains"
    if isinstance(tasks, Mapping) and tasks:
        return "envs"
    if tasks is not None and tasks not in list(SHIPPED):
        raise unknown_name("tasks", tasks, SHIPPED)
    return str(tasks or "flights") if table is None else "table"


def _tasks(
    source: str, table: object, ordered: bool, sheet: str | None, decimal: str | None, domain: Any, label: Any
) -> list[Task]:
    if source == "domains":
        from offline_bandit_env.contextual.domains import read_domains  # Polars is slow to load

        return suites.domain_tasks(label, *read_domains(table, domain, label, sheet, decimal), ordered)
    return suites.table_tasks(table, ordered, sheet, decimal) if source == "table" else SHIPPED[source]()


def _lineup(agents: Lineup | None, reference: str | None, source: str, kind: str) -> tuple[dict[str, AgentSpec], str]:
    own_agents, own_reference = _LINEUPS[kind]
    specs = labelled(own_agents if agents is None else agents)
    if reference is None:
        reference = BIKE_REFERENCE if source == "bikes" else own_reference
    if reference not in specs:  # it may be the text of an agent that has a label
        reference = next((label for label, spec in specs.items() if spec == reference), reference)
    return specs | {reference: specs.get(reference, reference)}, reference


def _is_env(value: object) -> bool:
    return isinstance(value, gymnasium.Env) or callable(value)


def _task_of_env(name: str | tuple[str, str], env: GymEnv | Callable[[], GymEnv]) -> Task:
    if not _is_env(env):
        raise ValueError(f"the task {name!r} must be an env, or a function that makes one, not {env!r:.80}")
    if "regret" not in _spec_of(env).metrics:
        raise ValueError(f"the task {name!r} has no regret to score; give its env a reference_return")
    problem, site = name if isinstance(name, tuple) else (name, "")
    return Task(str(problem), str(site), 1.0, {}, env)


def _spec_of(env: GymEnv | Callable[[], GymEnv]) -> ProblemSpec:
    return offline_env_in(env() if callable(env) else env).problem_spec


def _env_of(task: Task, given: dict[str, Any]) -> GymEnv | Callable[[], GymEnv]:
    return task.env or partial(make_env, **_with_advised_bound(task.arguments | given))


def _trial(task: Task, given: dict[str, Any], specs: dict[str, AgentSpec], runs: int | None, seed: int) -> Trial:
    """Each task has seeds of its own, so that luck averages out over the suite."""
    own_seed = int(fingerprint([seed, task.problem, task.site])[:8], 16)
    name = f"the task {task.site!r} of {task.problem!r}" if task.site else f"the task {task.problem!r}"
    return Trial(name, _env_of(task, given), specs, {"runs": runs, "seed": own_seed})


def _checked_cell(search: Search, trial: Trial, source: str) -> Cell:
    try:
        return search.cell(trial, {})
    except ValueError as error:
        if source == "control":
            error.add_note(f"That was in {trial.name}. The tasks pendulum and cartpole are the suite's two halves.")
        elif source == "envs":
            error.add_note(f"That was in {trial.name}.")
        raise


def _problems_for_tuning(tasks: list[Task], given: object) -> list[str]:
    problems = list(dict.fromkeys(task.problem for task in tasks))
    chosen = problems[::TUNING_STRIDE] if given is None else given
    if not isinstance(chosen, list | tuple) or not chosen:
        raise ValueError(f"the problems of tune must be a list of names, not {chosen!r:.80}")
    for problem in chosen:
        if problem not in problems:
            raise unknown_name("problem", problem, problems)
    if set(chosen) == set(problems):
        reason = f"a suite reports no problem that it tuned on, and it has no other than {named(*problems)}"
        raise ValueError(f"{reason}. The sites or domains of one table are one problem, as their tasks share data")
    return list(chosen)


def _headings_of(names: list[tuple[str, str]]) -> list[dict[str, str]]:
    problems, sites = zip(*names, strict=True)
    if not any(sites):
        return [{"task": problem} for problem in problems]
    if len(set(problems)) == 1:
        return [{"site": site} for site in sites]
    return [{"problem": problem, "site": site} for problem, site in names]


def _with_advised_bound(arguments: dict[str, Any]) -> dict[str, Any]:
    log = arguments.get("offline_log")
    if log is None or "bias_bound" in arguments:
        return arguments
    with warnings.catch_warnings(action="ignore"):  # of arms that ran in one period
        return arguments | {"bias_bound": advise_bound(log) if len(log.periods) >= MIN_PERIODS else math.inf}


def _agent_notes(results: list[Runs]) -> list[dict[str, object]]:
    records = [pair for result in results for pair in result.records.items()]
    notes = Counter((label, record.note, record.hindsight) for label, record in records if record.note)
    return [dict(zip(("agent", "note", "hindsight"), note, strict=True), tasks=tasks) for note, tasks in notes.items()]
