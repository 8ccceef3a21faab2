"""`offline-bandit run`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_whole_logs
from agents.cli.options import Arms, Bound, Jobs, Json, Runs, Seed
from agents.cli.output import json_document, say, show
from agents.cli.problem import LogEpsilon, LogNoise, OnlineLog, env_of
from agents.registry import IDENTIFIERS

if TYPE_CHECKING:
    from agents.benchmark import Result


@reads_whole_logs
def run(
    context: typer.Context,
    scenario: Annotated[str | None, typer.Option(help="A name from `list`, or module:function.")] = None,
    offline: options.OfflineLog = None,
    online: OnlineLog = None,
    agents: Annotated[
        str | None, typer.Option(help=f"{options.AGENTS_HELP} By default, those that suit the scenario.")
    ] = None,
    runs: Runs = 100,
    horizon: Annotated[int | None, typer.Option(help="Rounds in a run; by default the scenario's.")] = None,
    bias_bound: Bound = None,
    n_arms: Arms = None,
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
    from agents.benchmark.runner import Output, run_benchmark
    from agents.results.result import summary_by_agent

    with json_document(json) as document:
        given = {"horizon": horizon, "n_arms": n_arms, "sigma": sigma}
        env = env_of(
            scenario, offline, online, read, bias_bound, goal, log_noise=log_noise, log_epsilon=log_epsilon, **given
        )
        if agents is None:
            agents = IDENTIFIERS if identify else env.problem_spec.default_agents
        show_once = cache(_show_result)  # a full disk may stop the report after the table
        with _showing_finished_runs(show_once, out):
            output = Output(out, True, context.obj, before_report=show_once)
            result = run_benchmark(env, agents, runs, seed, jobs, batch, output, identify)
        if out is None:
            _show_result(result)
        document.update(agents=summary_by_agent(result), settings=result.settings, goal=goal or "max")
        if out:
            document["out"] = result.folder
            say(f"Saved in {result.folder}. Open its report.html, or run: tensorboard --logdir {out}")
        else:
            say("Nothing was saved. For a report, plots and TensorBoard logs, add --out DIR.")


def _show_result(result: "Result") -> None:
    from agents.reporting.tables import result_report

    show(result_report(result))


@contextmanager
def _showing_finished_runs(show_result: Callable[["Result"], None], out: Path | None) -> Iterator[None]:
    """If the benchmark is stopped, show what it had, and say how to go on."""
    from agents.benchmark.run_folder import UNFINISHED

    try:
        yield
    except BaseException as error:
        kept = getattr(error, "partial_result", None)
        if kept:
            show_result(kept)
            if kept.folder and (kept.folder / UNFINISHED).exists():
                say(f"Saved in {kept.folder}. The same command resumes from there.")
            elif not out:
                say("With --out DIR, a stopped run is saved and can go on.")
        raise
