"""The commands for a live experiment: `advise`, `plan`, `next` and `readout`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from agents.cli import options
from agents.cli.command import say, show
from agents.cli.logs import Reader, reads_logs
from agents.storage import check_writable

_ONLINE = Option(metavar="FILE", help="The experiment's rewards so far.")
_AIM = "Whether the shares seek the quickest verdict, or reward. With --agent or V, the default is reward."


@reads_logs
def advise(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="The old log: CSV, TSV, JSON Lines, Parquet or Excel.")],
    bias_bound: options.Bound = None,
    coverage: Annotated[float, Option(help="The probability that an arm's advised V covers its shift.")] = 0.95,
    horizon: Annotated[int | None, Option(help="The new experiment's traffic; by default the log's.")] = None,
    runs: Annotated[int, Option(min=2, help="Simulated experiments for each saving.")] = 1000,
    seed: options.Seed = 0,
    jobs: options.Jobs = 1,
    out: Annotated[Path | None, Option(hidden=True)] = None,
    goal: options.Goal = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
) -> options.Document:
    """Show how much lost reward an old log saves, and advise a bias bound from its drift."""
    from agents.live.advice import Advice

    source = context.get_parameter_source("out")
    if source and source.name == "COMMANDLINE":  # a shared --config may hold it for other commands
        raise ValueError("advise draws no plot, so leave out --out. To see what another V saves, give --bias-bound")
    advice = Advice(read(file), options.parse_bound(bias_bound), goal, coverage, horizon, sigma, runs, seed, jobs)
    show(advice.report())
    return advice.document()


@reads_logs
def plan(
    rate: Annotated[float | None, Option(help="The control's rate, such as 0.04; with --sigma, its mean.")] = None,
    lift: Annotated[float | None, Option(help="The best arm's lead, such as 0.005; by default the old log's.")] = None,
    n_arms: Annotated[int | None, Option(help="The arms, with the control; by default 2, or the old log's.")] = None,
    batch: Annotated[int, Option(help="The traffic between two looks, over all arms.")] = 1000,
    offline: options.OfflineLog = None,
    bias_bound: options.Bound = None,
    aim: Annotated[Literal["reward", "winner"] | None, Option(help="Whose figures come first.")] = None,
    min_share: options.MinShare = 0.0,
    goal: options.Goal = None,
    sigma: Annotated[float | None, Option(help="The standard deviation of a reward that is not 0 or 1.")] = None,
    alpha: options.Alpha = 0.05,
    seed: options.Seed = 0,
    *,
    read: Reader,
) -> options.Document:
    """Simulate how many batches a verdict takes, and what it costs, on an even split and under each aim."""
    from agents.live.planning import Planner
    from agents.reporting.report import Progress

    old, _ = read.pair(offline, None)
    keywords = {"min_share": min_share, "batch": batch, "sigma": sigma, "alpha": alpha, "seed": seed, "goal": goal}
    planner = Planner(rate, lift, n_arms, old, bias_bound=options.parse_bound(bias_bound), **keywords)
    print("Simulating an even split, and then each aim.", file=sys.stderr)
    plans = {"even": planner.even_split}
    for each in ("winner", "reward"):
        with closing(Progress(100, f"--aim {each}")) as progress:
            plans[each] = planner.with_aim(each, progress.reach)
    plans = {aim: plans[aim]} | plans if aim else plans
    show(planner.report(plans))
    return {"goal": planner.goal, "batch": batch, "aims": {name: found._asdict() for name, found in plans.items()}}


@reads_logs
def next_batch(
    offline: options.OfflineLog = None,
    online: Annotated[Path | None, _ONLINE] = None,
    bias_bound: options.Bound = None,
    batch: Annotated[int, Option(help="The traffic to split.")] = 1000,
    agent: Annotated[str | None, Option(help="A built-in K-armed agent, to set the shares for --aim reward.")] = None,
    aim: Annotated[str | None, Option(metavar="winner|reward", help=_AIM)] = None,
    min_share: options.MinShare = 0.0,
    arms: options.ArmNames = None,
    goal: options.Goal = None,
    cap: options.Cap = None,
    horizon: Annotated[int | None, Option(help="All the experiment's traffic, if known.")] = None,
    alpha: options.Alpha = 0.05,
    seed: options.Seed = 0,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Compare within each value of this column.")] = None,
    split: options.Split = None,
    accept: options.Accept = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
) -> options.Document:
    """Split the next batch of a live experiment, and name the winner if there is one."""
    from agents.live.next_batch import NextBatch

    if not (offline or online or arms):
        raise ValueError("give --offline FILE, --online FILE or --arms a,b")
    if agent and aim == "winner":
        raise ValueError("--agent chooses how to seek reward, so it cannot be given with --aim winner")
    of_shares = {"aim": aim, "agent": agent, "min_share": min_share, "batch": batch, "horizon": horizon, "seed": seed}
    of_verdict = {"goal": goal, "cap": cap, "sigma": sigma, "alpha": alpha, "split": split, "accept": accept}
    old, new = read.pair(offline, online, by)
    names = options.parse_arms(arms, old, new)
    decision = NextBatch(old, new, options.parse_bound(bias_bound), arms=names, **of_shares, **of_verdict)
    show(decision.report())
    return decision.document()


@reads_logs
def readout(
    context: typer.Context,
    online: Annotated[Path, _ONLINE],
    offline: options.OfflineLog = None,
    control: Annotated[str | None, Option(metavar="ARM", help="The baseline; by default control or the first.")] = None,
    goal: options.Goal = None,
    cap: options.Cap = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Compare within each value, and show each.")] = None,
    arms: options.ArmNames = None,
    bias_bound: options.Bound = None,
    alpha: options.Alpha = 0.05,
    out: Annotated[Path | None, Option(help="Write a page with plots into this folder.")] = None,
    split: options.Split = None,
    accept: options.Accept = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
) -> options.Document:
    """Show each arm's lift over the control, and the verdict. It is safe to look every day."""
    from agents.live.experiment import segmented_readout
    from agents.live.reports import readout_report
    from agents.live.summary import readout_document

    if bias_bound is not None and not offline:
        raise ValueError("--bias-bound is about the old log, so it needs --offline")
    if out:
        check_writable(out)
    of_verdict = {"goal": goal, "cap": cap, "sigma": sigma, "alpha": alpha, "split": split, "accept": accept}
    old, new = read.pair(offline, online, by)
    assert new is not None
    names = options.parse_arms(arms, old, new)
    bound = options.parse_bound(bias_bound)
    result = segmented_readout(online, new, old, by, bias_bound=bound, arms=names, control=control, **of_verdict)
    document = readout_document(result)
    show(readout_report(result, online.name))
    if out:
        from agents.live.page import write_readout  # Matplotlib is slow to load

        document["page"] = write_readout(out, result, online.name, context.obj)
        say(f"The page is {document['page']}")
    return document
