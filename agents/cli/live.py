"""The commands for a live experiment: `advise`, `plan`, `next` and `readout`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, say, show
from agents.storage import check_writable
from offline_bandit_env.logs.log import UNNAMED_PULLS, goal_for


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
    from agents.live.advice import advise_on, measure_drift
    from agents.live.drift import MIN_PERIODS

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


@reads_logs
def plan(
    rate: Annotated[
        float | None, typer.Option(help="The control's rate, such as 0.04; with --sigma, its mean.")
    ] = None,
    lift: Annotated[
        float | None, typer.Option(help="By how much one arm is better, such as 0.005. By default, as in the old log.")
    ] = None,
    n_arms: Annotated[int, typer.Option(help="The arms, with the control. An old log gives its own.")] = 2,
    batch: Annotated[int, typer.Option(help="The traffic between two looks, over all arms.")] = 1000,
    offline: options.OfflineLog = None,
    bias_bound: options.Bound = None,
    aim: Annotated[
        str | None, typer.Option(metavar="reward|winner", help="Whose figures come first; by default an even split's.")
    ] = None,
    min_share: options.MinShare = 0.0,
    goal: options.Goal = None,
    sigma: Annotated[float | None, typer.Option(help="The standard deviation of a reward that is not 0 or 1.")] = None,
    alpha: options.Alpha = 0.05,
    seed: options.Seed = 0,
    *,
    read: Reader,
    json: options.Json = False,
) -> None:
    """Simulate how many batches a verdict takes, and what it costs, on an even split and under each aim."""
    from agents.live.planning import simulate_aim, simulate_even_split, world_of
    from agents.live.reports import plan_report
    from agents.live.settings import AIMS, Settings, check_aim
    from agents.reporting.progress import Progress

    chosen = "even" if aim is None else check_aim(aim)
    with json_document(json) as document:
        old, _ = read.pair(offline, None)
        goal = goal_for(goal, old)
        settings = Settings(min_share=min_share, batch=batch, sigma=sigma, alpha=alpha, seed=seed, goal=goal)
        world = world_of(settings, rate, lift, n_arms, old, options.parse_bound(bias_bound))
        print("Simulating an even split, and then each aim.", file=sys.stderr)
        plans = {"even": simulate_even_split(world)}
        for each in AIMS:
            with closing(Progress(100, f"--aim {each}")) as progress:
                plans[each] = simulate_aim(world, each, plans["even"], progress.reach)
        plans = {chosen: plans[chosen]} | plans
        figures = {split: found._asdict() | vars(found) for split, found in plans.items()}
        batches = plans[chosen].batches
        document.update(figures[chosen], traffic=batches and batches * batch, goal=goal, aim=aim, aims=figures)
        arms = world.start.arms
        means = dict(zip(arms, world.true_means, strict=True))
        pulls_are = old.detail.pulls_are if old else UNNAMED_PULLS
        show(plan_report(plans, means, arms[world.best], f"{batch:,} {pulls_are}"))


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
    from agents.live.next_batch import Keywords, NextBatch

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
    from agents.live.records import readout_document
    from agents.live.reports import readout_report
    from agents.live.segments import with_segments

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
            from agents.live.page import write_readout  # Matplotlib is slow to load

            document["page"] = write_readout(out, result, online.name, context.obj)
            say(f"The page is {document['page']}")
