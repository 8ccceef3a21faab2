"""`offline-bandit suite`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, keeping_cells, say, show
from agents.registry import SUITE_AGENTS
from offline_bandit_env.logs.log import goal_for


@reads_logs
def suite(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A table with the columns problem, site, arm, n, mean and sd, or a log whose periods are the sites. "
            "By default, real flights."
        ),
    ] = None,
    tasks: Annotated[
        str | None,
        typer.Option(
            metavar="flights|bikes", help="Shipped tasks. The bikes are MDPs, with tabular agents by default."
        ),
    ] = None,
    agents: options.Agents = SUITE_AGENTS,
    reference: Annotated[str, typer.Option(help="The agent whose regret counts as 1.")] = "ada-ucb",
    horizon: Annotated[
        int | None, typer.Option(help="Rounds in a run; by default 10,000 for the flights, or a site's own total.")
    ] = None,
    runs: options.Runs = 100,
    seed: options.Seed = 0,
    ordered: Annotated[bool, typer.Option("--ordered", help="A site's log holds only the earlier sites.")] = False,
    bias_bound: Annotated[
        str | None,
        typer.Option(metavar="V", help="For agents that read V, in place of the advised one; oracle is hindsight."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the report. Finished tasks there are reused.")] = None,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    goal: options.Goal = None,
    *,
    read: Reader,
    json: options.Json = False,
) -> None:
    """Score agents on tasks from real data, or backtest them on your own sites or periods."""
    from agents.reporting.suite_report import suite_report
    from agents.studies.suite import run_suite, suite_document

    play = partial(
        run_suite, reference=reference, horizon=horizon, runs=runs, seed=seed, ordered=ordered, progress=True
    )
    with json_document(json) as document:
        log = read(file) if file and _is_log(file, read) else None
        if log and len(log.periods) < 2:
            raise ValueError(f"{file} is no table of sites, and has no periods to take as sites. Give --period")
        reading = {} if log else read.only("sheet", "decimal")
        play = partial(play, log or file, goal=goal_for(goal, log), **reading)
        bound = options.parse_bound(bias_bound)
        with _showing_unsaved_scores(), keeping_cells(out):
            result = play(agents, tasks=tasks, bias_bound=bound, jobs=jobs, scheduler=scheduler, out=out)
        document.update(suite_document(result))
        show(suite_report(result))
        if out:
            document["report"] = out / "report.html"
            say(f"{result.settings['reused']:,} tasks were reused. The report is {document['report']}")
        else:
            say("Nothing was saved. For a report with a plot of every task, add --out DIR.")


def _is_log(file: Path, read: Reader) -> bool:
    from offline_bandit_env.logs.sites import names_sites  # Polars is slow to load

    return bool(read.options["period"]) or not names_sites(file, read.options["sheet"])


@contextmanager
def _showing_unsaved_scores() -> Iterator[None]:
    from agents.reporting.suite_report import suite_report

    try:
        yield
    except OSError as error:
        kept = getattr(error, "partial_result", None)
        if kept:
            show(suite_report(kept))
        raise
