"""`offline-bandit inspect`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.output import json_document, print_table, say


@reads_logs
def inspect(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSON Lines, Parquet or Excel.")],
    *,
    read: Reader,
    period: options.PeriodColumn = None,
    json: options.Json = False,
) -> None:
    """Show what is read from a log."""
    with json_document(json) as document:
        log = read(file, period=period)
        arms = {
            name: {"count": size, "mean": mean if size else math.nan, "sd": sd}
            for name, size, mean, sd in zip(log.arms, log.counts, log.means, log.sds, strict=True)
        }
        document.update(arms=arms, shape=log.shape, binary=log.binary, columns=log.columns, doubts=log.doubts)
        if not arms:
            return
        if "period" in log.columns:
            document["periods"] = log.periods
            say(f"Periods: {len(log.periods):,}, from {log.periods[0]} to {log.periods[-1]}")
        rows = [
            (
                name,
                f"{found['count']:,}",
                *("" if math.isnan(found[key]) else f"{found[key]:.6g}" for key in ("mean", "sd")),
            )
            for name, found in arms.items()
        ]
        print_table(["Arm", "Count", "Mean", "SD"], rows)
