"""`offline-bandit next`."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, print_table, say, warn
from offline_bandit_env.logs.columns import MissingColumnError


@reads_logs
def next_batch(
    offline: options.OfflineLog = None,
    online: Annotated[Path | None, typer.Option(metavar="FILE", help="The experiment's rewards so far.")] = None,
    bias_bound: options.Bound = None,
    batch: Annotated[int, typer.Option(help="The traffic to split.")] = 1000,
    agent: Annotated[str, typer.Option(help="A name from `list`, or name[option=value].")] = "ada-min-ucb",
    min_share: Annotated[float, typer.Option(help="The least share of any arm.")] = 0.0,
    period: options.PeriodColumn = None,
    arms: Annotated[str | None, typer.Option(help="The arms in play, between commas; by default the logs'.")] = None,
    horizon: Annotated[int | None, typer.Option(help="All the experiment's traffic, if known.")] = None,
    alpha: Annotated[float, typer.Option(help="The largest chance of naming a wrong winner.")] = 0.05,
    seed: options.Seed = 0,
    *,
    read: Reader,
    sigma: options.Sigma = None,
    json: options.Json = False,
) -> None:
    """Split the next batch of a live experiment, and name the winner if there is one."""
    from agents.live import Experiment

    with json_document(json) as document:
        if not (offline or online or arms):
            raise ValueError("give --offline FILE, --online FILE or --arms a,b")
        online_log = online and read(online, period=period)
        try:
            offline_log = offline and read(offline, period=period)
        except MissingColumnError:
            offline_log = offline and read(offline)
            warn(f"{offline} has no column {period!r}, so it is taken as one period")
        if offline and bias_bound is None:
            warn(options.NO_BOUND)
        experiment = Experiment(
            offline_log,
            options.parse_bound(bias_bound),
            online_log=online_log,
            arms=None if arms is None else [name.strip() for name in arms.split(",")],
            agent=agent,
            min_share=min_share,
            batch=batch,
            horizon=horizon,
            sigma=sigma,
            alpha=alpha,
            seed=seed,
        )
        pulls, shares, winner = experiment.allocation(), experiment.probabilities(), experiment.winner()
        contradicted = experiment.contradicted_arms()
        document.update(allocation=pulls, probabilities=shares, winner=winner, contradicted_arms=contradicted)
        rows = [
            (name, f"{shares[name]:.1%}", f"{pulls[name]:,}") for name in sorted(shares, key=lambda name: -shares[name])
        ]
        print_table(["Arm", "Share", "Pulls"], rows)
        if winner is not None:
            say(f"Winner: {winner}. The chance that this rule ever names a wrong one is at most {alpha:g}.")
        else:
            say("No winner yet.")
            if min(shares.values()) < 0.1 / len(shares):
                say("The shares aim at reward, not at proof. For a verdict sooner, give --min-share.")
        if contradicted:
            warn(
                f"the online rewards contradict V on {', '.join(contradicted[:10])}, so the log of those arms is "
                "ignored. V may be too small for the others too."
            )
