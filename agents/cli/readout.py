"""`offline-bandit readout`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, say, show
from agents.results.readout import readout_document
from agents.storage import check_writable


@reads_logs
def readout(
    context: typer.Context,
    online: Annotated[Path, typer.Option(metavar="FILE", help="The experiment's rewards so far.")],
    offline: options.OfflineLog = None,
    control: Annotated[
        str | None, typer.Option(metavar="ARM", help="Lifts are from this arm; by default control, or the first.")
    ] = None,
    goal: options.Goal = None,
    cap: options.Cap = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Compare within each value of this column, and show each.")
    ] = None,
    arms: options.ArmNames = None,
    bias_bound: options.Bound = None,
    alpha: options.Alpha = 0.05,
    out: Annotated[Path | None, typer.Option(help="Write a page with plots into this folder.")] = None,
    split: options.Split = None,
    accept: options.Accept = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
    json: options.Json = False,
) -> None:
    """Show each arm's lift over the control, and the verdict. It is safe to look every day."""
    from agents.live import Experiment
    from agents.live.segments import with_segments
    from agents.reporting.live_reports import readout_report

    if bias_bound is not None and not offline:
        raise ValueError("--bias-bound is about the old log, so it needs --offline")
    if out:
        check_writable(out)
    settings: dict[str, Any] = {"control": control, "goal": goal, "alpha": alpha, "split": split}
    settings.update(cap=cap, sigma=sigma, accept=accept or ())
    with json_document(json) as document:
        old, new = read.pair(offline, online, by)
        bound = options.parse_bound(bias_bound)
        result = Experiment(old, bound, online_log=new, arms=options.parse_arms(arms, old, new), **settings).readout()
        if by is not None:
            result = with_segments(result, online, by, read.used[online], settings)
        document.update(readout_document(result))
        show(readout_report(result, online.name))
        if out:
            from agents.reporting.readout_page import write_readout  # Matplotlib is slow to load

            document["page"] = write_readout(out, result, online.name, context.obj)
            say(f"The page is {document['page']}")
