"""`offline-bandit advise`."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, say, show
from agents.storage import check_writable
from offline_bandit_env.logs.log import goal_for


@reads_logs
def advise(
    file: Annotated[Path, typer.Argument(help="The old log: CSV, TSV, JSON Lines, Parquet or Excel.")],
    bias_bound: options.Bound = None,
    coverage: Annotated[float, typer.Option(help="The probability that an arm's advised V covers its shift.")] = 0.95,
    horizon: Annotated[int | None, typer.Option(help="The new experiment's traffic; by default the log's.")] = None,
    runs: options.Runs = 1000,
    seed: options.Seed = 0,
    jobs: options.Jobs = 1,
    out: Annotated[Path | None, typer.Option(help="Save the plot in a new numbered folder here.")] = None,
    goal: options.Goal = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
    json: options.Json = False,
) -> None:
    """Show how much lost reward an old log saves, and advise a bias bound from its drift."""
    from agents.live.drift import MIN_PERIODS
    from agents.studies.advice import advise_on, measure_drift

    if out:
        check_writable(out)
    with json_document(json) as document:
        log = read(file)
        goal = goal_for(goal, log)
        if "period" not in log.columns and bias_bound is None:
            raise ValueError("give --period COLUMN to get a bound from the log's drift, or --bias-bound V to try one")
        drift = measure_drift(log, coverage, sigma) if bias_bound is None or len(log.periods) >= MIN_PERIODS else None
        bound = options.parse_bound(bias_bound)
        advice = advise_on(log, drift, bound, goal=goal, horizon=horizon, sigma=sigma, runs=runs, seed=seed, jobs=jobs)
        document.update(advice.document())
        show(advice.report())
        if out:
            document["out"] = advice.save_plot(out)
        say(f"The plot is {document['out']}" if out else "For a plot of the saving against V, add --out DIR.")
