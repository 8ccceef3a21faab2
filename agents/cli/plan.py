"""`offline-bandit plan`."""

import sys
from contextlib import closing
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, show
from offline_bandit_env.logs.log import UNNAMED_PULLS, goal_for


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
    from agents.live.settings import AIMS, Settings, check_aim
    from agents.reporting.live_reports import plan_report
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
