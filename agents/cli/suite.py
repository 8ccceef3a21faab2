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


@reads_logs
def suite(
    file: Annotated[
        Path | None,
        typer.Argument(help="A table with the columns problem, site, arm, n, mean and sd. By default, real flights."),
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
    period: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Read the file as a log, with this column's values as sites.")
    ] = None,
    bias_bound: Annotated[
        str | None,
        typer.Option(metavar="V", help="For agents that read V, in place of the advised one; oracle is hindsight."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the report. Finished tasks there are reused.")] = None,
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
    goal: options.Goal = "max",
    *,
    read: Reader,
    json: options.Json = False,
) -> None:
    """Score agents on tasks from real data, or backtest them on your own sites or periods."""
    from agents.reporting.suite_report import suite_report
    from agents.studies.suite import run_suite, suite_document

    if period and not file:
        raise ValueError("--period needs a file")
    play = partial(
        run_suite, reference=reference, horizon=horizon, runs=runs, seed=seed, ordered=ordered, goal=goal, progress=True
    )
    with json_document(json) as document:
        table = read(file, period=period) if file and period else file
        reading = {} if period else read.only("sheet", "decimal")
        bound = options.parse_bound(bias_bound)
        with _showing_unsaved_scores(), keeping_cells(out):
            result = play(
                table, agents, tasks=tasks, bias_bound=bound, jobs=jobs, scheduler=scheduler, out=out, **reading
            )
        document.update(suite_document(result))
        show(suite_report(result))
        if out:
            document["report"] = out / "report.html"
            say(f"{result.settings['reused']:,} tasks were reused. The report is {document['report']}")
        else:
            say("Nothing was saved. For a report with a plot of every task, add --out DIR.")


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
