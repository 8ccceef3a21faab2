"""`offline-bandit next`."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, show


@reads_logs
def next_batch(
    offline: options.OfflineLog = None,
    online: Annotated[Path | None, typer.Option(metavar="FILE", help="The experiment's rewards so far.")] = None,
    bias_bound: options.Bound = None,
    batch: Annotated[int, typer.Option(help="The traffic to split.")] = 1000,
    agent: Annotated[
        str | None,
        typer.Option(help="For --aim reward. By default auto-ucb for an old log with no V, else ada-min-ucb."),
    ] = None,
    aim: Annotated[
        str | None,
        typer.Option(
            metavar="winner|reward",
            help="Whether the shares seek the quickest verdict, or reward. With --agent or V, the default is reward.",
        ),
    ] = None,
    min_share: options.MinShare = 0.0,
    arms: options.ArmNames = None,
    goal: options.Goal = None,
    cap: options.Cap = None,
    horizon: Annotated[int | None, typer.Option(help="All the experiment's traffic, if known.")] = None,
    alpha: options.Alpha = 0.05,
    seed: options.Seed = 0,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Compare within each value of this column.")] = None,
    split: options.Split = None,
    accept: options.Accept = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
    json: options.Json = False,
) -> None:
    """Split the next batch of a live experiment, and name the winner if there is one."""
    from agents.studies.next_batch import Keywords, NextBatch

    if not (offline or online or arms):
        raise ValueError("give --offline FILE, --online FILE or --arms a,b")
    if agent and aim == "winner":
        raise ValueError("--agent chooses how to seek reward, so it cannot be given with --aim winner")
    keywords = Keywords(
        min_share=min_share,
        batch=batch,
        horizon=horizon,
        sigma=sigma,
        alpha=alpha,
        seed=seed,
        goal=goal,
        cap=cap,
        split=split,
        accept=accept or (),
    )
    with json_document(json) as document:
        old, new = read.pair(offline, online, by)
        names = options.parse_arms(arms, old, new)
        decision = NextBatch(old, new, options.parse_bound(bias_bound), names, aim, agent, keywords)
        document.update(decision.document())
        show(decision.report())
