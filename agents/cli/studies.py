"""The commands that play many cells: `demo`, `suite`, `paper` and `sweep`."""

import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.command import say, show
from agents.cli.logs import Reader, reads_logs
from agents.cli.options import Document, Jobs, RunCount, Scheduler, Seed
from agents.storage import check_writable, new_run_folder
from offline_bandit_env.logs.log import goal_for

_SITES_HELP = "A table with --domain and --label; one of problem, site, arm, n, mean and sd; or a log with periods."
_TUNE_HELP = "A line of a sweep's table of that name, such as 'ucbvi.noise_bonus=[0.5,1]'. It may be repeated."


def demo(
    out: Annotated[Path, typer.Option(help="Save the results in a new numbered folder here.")] = Path("results/demo"),
    runs: Annotated[int, typer.Option(min=2, help="Episodes for each agent, on paired seeds.")] = 1000,
    seed: Seed = 0,
) -> Document:
    """See what an old log gains and costs, on real flights."""
    from agents.benchmark.records import summary_by_agent
    from agents.studies.demo import demo_report, play_routes, save_demo

    check_writable(out)
    results = play_routes(runs, seed)
    show(demo_report(results))
    folder = new_run_folder(out)
    save_demo(results, folder)
    say(f"Saved in {folder}. Open its report.html, or run: tensorboard --logdir {out}")
    return {**{scenario: summary_by_agent(result) for scenario, result in results.items()}, "out": folder}


@reads_logs
def suite(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help=_SITES_HELP)] = None,
    tasks: Annotated[str | None, typer.Option(help="flights, rentals, bikes, control, pendulum or cartpole.")] = None,
    domain: Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's site or time.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's class, which earns 1.")] = None,
    agents: options.Agents = None,
    reference: Annotated[str | None, typer.Option(help="Its regret counts as 1; by default it has no log.")] = None,
    tune: Annotated[list[str] | None, typer.Option(metavar="GRID", help=_TUNE_HELP)] = None,
    horizon: Annotated[int | None, typer.Option(help="Rounds in a run; by default as each task has them.")] = None,
    runs: options.RunsThatSuit = None,
    seed: Seed = 0,
    ordered: Annotated[bool, typer.Option("--ordered", help="A site's log holds only the earlier sites.")] = False,
    bias_bound: Annotated[str | None, typer.Option(metavar="V", help="V as given, or oracle; else as advised.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the report. Finished tasks there are reused.")] = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    goal: options.Goal = None,
    *,
    read: Reader,
) -> Document:
    """Score agents on tasks from real data, or backtest them on your own sites or periods."""
    from agents.studies.scores import suite_report
    from agents.studies.store import study_document
    from agents.studies.suite import run_suite

    play = partial(run_suite, tasks=tasks, reference=reference, horizon=horizon, runs=runs, seed=seed, ordered=ordered)
    play = partial(play, domain=domain, label=label, tune=dict(map(_grid, tune or [])))
    log = read(file) if file and not (domain or label) and _is_log(file, read) else None
    if log and len(log.periods) < 2:
        raise ValueError(f"{file} is no table of sites, and has no periods. Give --period, or --domain and --label")
    reading = {} if log else read.only("sheet", "decimal")
    play = partial(play, goal=goal_for(goal, log), bias_bound=options.parse_bound(bias_bound), **reading)
    with _keeping_cells(out):
        result = play(log or file, agents, jobs=jobs, scheduler=scheduler, out=out, progress=True)
    show(suite_report(result))
    scores = {agent: score._asdict() for agent, score in result.scores.items()}
    document = result.settings | {"tasks": len(result.tasks), "agents": scores}
    if out:
        document["report"] = out / "report.html"
        say(f"{result.settings['reused']:,} tasks were reused. The report is {document['report']}")
    else:
        say("Nothing was saved. For a report with a plot of every task, add --out DIR.")
    return document | study_document(result) if context.params["json"] else document  # a bootstrap takes time


def paper(
    out: Annotated[Path, typer.Option(help="Save the figures in a new numbered folder here.")] = Path("results/paper"),
    runs: RunCount = 100,
    seed: Seed = 0,
    jobs: Jobs = -1,
) -> Document:
    """Reproduce the paper's figures, and check its claims."""
    from agents.studies.paper import Reproduction

    check_writable(out)
    reproduction = Reproduction(runs, seed, jobs)
    show(reproduction.report())
    folder = new_run_folder(out)
    reproduction.save(folder)
    say(f"Saved in {folder}")
    return reproduction.document() | {"out": folder}


def sweep(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A TOML file. Every key that holds a list is crossed.")],
    out: Annotated[Path, typer.Option(help="The folder for the cells and the report. Finished cells are reused.")],
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
) -> Document:
    """Tune the agents if asked, run a grid of comparisons, and write a report."""
    from agents.studies.sweep import run_sweep

    with _keeping_cells(out):
        done = run_sweep(file, out, jobs, scheduler, command=context.obj)
    show(done.report())
    return done.document() if context.params["json"] else {"failures": done.failures}  # many summaries take time


def _grid(line: str) -> tuple[str, object]:
    """An agent's text may hold = too, within its brackets."""
    key, *values = re.split(r"=(?![^\[]*\])", line, maxsplit=1)
    try:
        return key.replace('"', "").strip(), tomllib.loads(f"values = {''.join(values)}")["values"]
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"cannot read --tune {line!r}; write it as 'ucbvi.noise_bonus=[0.5,1]'") from error


def _is_log(file: Path, read: Reader) -> bool:
    from offline_bandit_env.logs.sites import names_sites  # Polars is slow to load

    return bool(read.options["period"]) or not names_sites(file, read.options["sheet"])


@contextmanager
def _keeping_cells(out: Path | None) -> Iterator[None]:
    """If the block is stopped, say that the cells in `out` will be reused. A suite's scores outlive a full disk."""
    try:
        yield
    except (KeyboardInterrupt, OSError) as error:
        if scores := getattr(error, "partial_result", None):
            print(scores)
        if out and any((folder / "cells").is_dir() for folder in (out, out / "tuning")):
            print("Stopped. Finished cells are kept, and the same command resumes from them.", file=sys.stderr)
        raise
