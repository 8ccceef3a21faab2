"""`offline-bandit list` and `run`, and the env that `run` and `train` play."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_whole_logs
from agents.cli.options import ArmCount, Bound, Jobs, Json, RunCount, Seed, parse_bound
from agents.cli.output import json_document, say, show, warn
from agents.registry import IDENTIFIERS, LEARNERS, POLICIES
from agents.reporting.report import Report, Section, Table
from agents.reporting.wording import NO_BOUND
from offline_bandit_env.bandit.scenarios import BANDIT_SCENARIOS
from offline_bandit_env.contextual.scenarios import CONTEXTUAL_SCENARIOS
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.logs.log import goal_for
from offline_bandit_env.mdp.scenarios import MDP_SCENARIOS
from offline_bandit_env.scenarios import make_env

if TYPE_CHECKING:
    from agents.benchmark import Result
    from agents.benchmark.jobs import Cell

_DRAWING_MODULES = "agents.benchmark.pages", "matplotlib.backends.backend_pdf", "jinja2"  # which are slow to load
LogNoise = Annotated[float | None, typer.Option(help="For digits: the share of the log's labels that are wrong.")]
LogEpsilon = Annotated[
    float | None, typer.Option(help="For digits and the MDPs: the logging policy's probability of a random action.")
]
OnlineLog = Annotated[Path | None, typer.Option(metavar="FILE", help="The log to resample online rewards from.")]


def list_names(json: Json = False) -> None:
    """Show the agents and the scenarios."""
    agents = {name: str(policy.__doc__).splitlines()[0].rstrip(".") for name, policy in POLICIES.items()}
    bandits = {name: scenario.summary for name, scenario in BANDIT_SCENARIOS.items()}
    contextual = {name: scenario.summary for name, scenario in CONTEXTUAL_SCENARIOS.items()}
    mdps = {name: scenario.summary for name, scenario in MDP_SCENARIOS.items()}
    tables = [
        Table(["Agent", "Rule"], list(agents.items()), text_columns=2),
        Table(["Learner", "Rule"], list(LEARNERS.items()), text_columns=2),
        Table(["Scenario", "Instance"], list(bandits.items()), text_columns=2),
        Table(["With contexts", "Instance"], list(contextual.items()), text_columns=2),
        Table(["With states", "Instance"], list(mdps.items()), text_columns=2),
    ]
    with json_document(json) as document:
        document.update(
            agents=agents, learners=LEARNERS, scenarios=bandits, contextual_scenarios=contextual, mdp_scenarios=mdps
        )
        show(Report("", [Section("", tables)]))


@reads_whole_logs
def run(
    context: typer.Context,
    scenario: Annotated[str | None, typer.Option(help="A name from `list`, or module:function.")] = None,
    offline: options.OfflineLog = None,
    online: OnlineLog = None,
    agents: Annotated[
        str | None, typer.Option(help=f"{options.AGENTS_HELP} By default, those that suit the scenario.")
    ] = None,
    runs: RunCount = 100,
    horizon: Annotated[int | None, typer.Option(help="Rounds in a run; by default the scenario's.")] = None,
    bias_bound: Bound = None,
    n_arms: ArmCount = None,
    log_noise: LogNoise = None,
    log_epsilon: LogEpsilon = None,
    batch: Annotated[int, typer.Option(help="Rounds between updates of the agents.")] = 1,
    identify: Annotated[
        bool,
        typer.Option("--identify", help="End a run when the agent is sure of the best arm, and compare the times."),
    ] = False,
    seed: Seed = 0,
    jobs: Jobs = 1,
    out: Annotated[Path | None, typer.Option(help="Save the results in a new numbered folder here.")] = None,
    goal: options.Goal = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
    json: Json = False,
) -> None:
    """Compare agents on a scenario, or on your own two logs."""
    from agents.benchmark.jobs import Cell
    from agents.benchmark.lineup import entrants
    from agents.benchmark.records import summary_by_agent

    with json_document(json) as document:
        given = {"horizon": horizon, "n_arms": n_arms, "sigma": sigma}
        env = env_of(
            scenario, offline, online, read, bias_bound, goal, log_noise=log_noise, log_epsilon=log_epsilon, **given
        )
        if agents is None:
            agents = IDENTIFIERS if identify else env.problem_spec.default_agents
        cell = Cell(env, entrants(agents), runs, seed, batch, identify, stored=out is not None)
        result = _play_and_show(cell, jobs, out, context.obj)
        document.update(agents=summary_by_agent(result), settings=result.settings, goal=goal or "max")
        if out:
            document["out"] = result.folder
            say(f"Saved in {result.folder}. Open its report.html, or run: tensorboard --logdir {out}")
        else:
            say("Nothing was saved. For a report, plots and TensorBoard logs, add --out DIR.")


def _play_and_show(cell: "Cell", jobs: int, out: Path | None, command: str) -> "Result":
    """The table comes first, while a second process draws. If the benchmark is stopped, it has the runs so far."""
    from agents.benchmark.executor import SideProcess
    from agents.benchmark.runner import play_alone, write_report
    from agents.benchmark.tables import result_report

    shown: list[Result] = []

    def show_once(result: "Result") -> None:
        if not shown:
            shown.append(result)
            show(result_report(result))

    def report(result: "Result", folder: Path) -> None:
        painter.call(write_report, result, folder, command)
        show_once(result)
        if not painter.succeeded():
            write_report(result, folder, command)

    with closing(SideProcess()) as painter:
        if out:
            painter.start(*_DRAWING_MODULES)
        try:
            result = play_alone(cell, jobs, out, True, report)
        except BaseException as error:
            if kept := getattr(error, "partial_result", None):
                show_once(kept)
                if not out:
                    say("With --out DIR, a stopped run is saved and can go on.")
                elif kept.folder.exists() and not cell.unreadable and not isinstance(error, OSError):
                    say(f"Saved in {kept.folder}. The same command resumes from there.")
            raise
    show_once(result)
    return result


def env_of(
    scenario: str | None,
    offline: Path | None,
    online: Path | None,
    read: Reader,
    bound: str | None,
    goal: str | None,
    **arguments: object,
) -> OfflineEnv:
    """From a scenario's name or from two logs. The other keywords are the env's."""
    if offline and not online:
        raise ValueError("--offline needs --online, the log that online rewards come from. With one log, use advise")
    old, new = read.pair(offline, online)
    arguments.update(bias_bound=parse_bound(bound), goal=goal_for(goal, new, old))
    env = make_env(scenario, offline_log=old, online_log=new, **arguments)
    if offline and bound is None:
        warn(NO_BOUND)
    return env
