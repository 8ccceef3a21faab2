"""`offline-bandit advise`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, print_table, say, warn
from agents.storage import check_writable, new_run_folder, write_atomically
from offline_bandit_env.bias_bound import resolve_bound
from offline_bandit_env.checks import MAX_HORIZON, check_goal, whole_number
from offline_bandit_env.logs.log import mirrored

if TYPE_CHECKING:
    from agents.live.worth import Worth


@reads_logs
def advise(
    file: Annotated[Path, typer.Argument(help="The old log: CSV, TSV, JSON Lines, Parquet or Excel.")],
    period: options.PeriodColumn = None,
    bias_bound: options.Bound = None,
    coverage: Annotated[float, typer.Option(help="The chance that an arm's advised V covers its shift.")] = 0.95,
    horizon: Annotated[int | None, typer.Option(help="The new experiment's traffic; by default the log's.")] = None,
    runs: options.Runs = 1000,
    seed: options.Seed = 0,
    jobs: options.Jobs = 1,
    out: Annotated[Path | None, typer.Option(help="Save the plot in a new numbered folder here.")] = None,
    goal: options.Goal = "max",
    *,
    read: Reader,
    sigma: options.Sigma = None,
    json: options.Json = False,
) -> None:
    """Advise a bias bound from past drift, and show what the log is worth."""
    from agents.benchmark.runner import MAX_RUNS
    from agents.live import advise_bound
    from agents.live.drift import split_drift
    from agents.live.worth import arms_within_noise, log_worth, worth_figure
    from agents.reporting.plots import encode_figure
    from agents.reporting.tables import direction

    with json_document(json) as document:
        if period is None and bias_bound is None:
            raise ValueError(
                "give --period COLUMN to get a bound from the log's drift, or --bias-bound V to try your own"
            )
        whole_number("runs", runs, 2, MAX_RUNS)
        if out:
            check_writable(out)
        log = read(file, period=period)
        if period is not None:
            document.update(advised_bound=advise_bound(log, coverage=coverage, sigma=sigma), coverage=coverage)
            document["drift"] = drift = split_drift(log, sigma)
        given = options.parse_bound(bias_bound)
        bound = resolve_bound(document["advised_bound"] if given is None else given, log.arms, log.means)
        aimed = mirrored(log) if check_goal(goal) == "min" else log
        worth = log_worth(
            aimed,
            bound,
            int(min(log.counts.sum(), MAX_HORIZON)) if horizon is None else horizon,
            sigma,
            runs,
            seed,
            jobs,
        )
        close = arms_within_noise(aimed, sigma)
        document.update(
            bias_bound=dict(zip(log.arms, bound, strict=True)),
            arms_within_noise=close,
            horizon=worth.horizon,
            goal=goal,
        )
        document.update(saving=worth.at_own_bound._asdict(), saving_ends_at=worth.ends_at)
        document["too_small"] = [{"share_of_bound": told, **at._asdict()} for told, at in worth.understated.items()]
        document["curve"] = [{"bias_bound": reach, **point._asdict()} for reach, point in worth.curve.items()]

        columns = {"Advised V": document["advised_bound"]} if period else {}
        columns |= {"Your V": document["bias_bound"]} if bias_bound else {}
        rows = [
            (name, f"{size:,}", f"{mean:.4g}" if size else "", *(f"{values[name]:.3g}" for values in columns.values()))
            for name, size, mean in zip(log.arms, log.counts, log.means, strict=True)
        ]
        print_table(["Arm", "Count", "Mean", *columns], rows)
        if period:
            say(
                f"Each advised V covers that arm's shift in the next period with probability {coverage:.3g}, if the "
                f"next period drifts as the log's {len(log.periods):,} periods did. Sampling noise is taken out. "
                "A new market or season can move further."
            )
            say(
                f"From period to period, all arms drift together by about {drift['common']:.2g}, which changes no "
                f"decision, and each by itself by about {drift['arm_specific']:.2g}. V has to cover both. auto-ucb, "
                "which next uses when it is given no V, pays only for the second."
            )
        say(_sentence(worth))
        say(_cost_of_a_small_bound(worth))
        say(direction(goal))
        if close:
            warn(f"the log's best {len(close)} arms are within noise of each other: {', '.join(close[:10])}")
        if out:
            document["out"] = new_run_folder(out) / "worth.png"
            write_atomically(document["out"], encode_figure(worth_figure(worth), "png"))
        say(f"The plot is {document['out']}" if out else "For a plot of the saving against V, add --out DIR.")


def _cost_of_a_small_bound(worth: "Worth") -> str:
    own = worth.at_own_bound
    regrets = " and ".join(
        f"{(1 - at.share) * at.regret_without_log:,.1f} with {f'{told:.0%} of it' if told else 'V = 0'}"
        for told, at in worth.understated.items()
    )
    return (
        f"If means move as far as this V allows, the regret is {(1 - own.share) * own.regret_without_log:,.1f} with "
        f"this V, {regrets}. A V that is too small can settle on a wrong arm, so its cost grows with the horizon."
    )


def _sentence(worth: "Worth") -> str:
    from agents.live.worth import NEGLIGIBLE

    own = worth.at_own_bound
    ending = {
        0: f"No V makes the log save {NEGLIGIBLE:.0%}.",
        math.inf: f"The saving stays above {NEGLIGIBLE:.0%} up to V = {max(worth.curve):.2g}, the largest tried.",
    }.get(worth.ends_at, f"The saving ends, at under {NEGLIGIBLE:.0%}, near V = {worth.ends_at:.2g}.")
    return (
        f"Over {worth.horizon:,} rounds, ignoring the log has a regret of {own.regret_without_log:,.1f}. With this V, "
        f"the log saves {own.share:.0%} of that ({own.low:.0%} to {own.high:.0%}). {ending}"
    )
