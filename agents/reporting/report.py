"""One self-contained page for a run or a sweep, and its tables as CSV and LaTeX."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from agents.reporting.exports import csv_table, latex_table
from agents.reporting.pages import embedded, write_page
from agents.reporting.plots import add_legend, draw_band, finish_axes, line_style, regret_figure
from agents.reporting.tables import HEADINGS, describe, footnotes, text_rows
from agents.results.outcome import Outcome, summary_rows
from agents.results.statistics import estimate
from agents.storage import write_atomically

MAX_CURVE_PLOTS = 12
SAMPLED_CURVE_PLOTS = 4  # of a larger sweep
MAX_PLOTS_A_SETTING = 6
PLOT_SIZE = 5.6, 4.2


class Entry(NamedTuple):
    swept: Mapping[str, Any]  # the settings that differ between entries; empty for a single run
    file: str
    result: Outcome


def write_report(folder: Path, title: str, entries: Sequence[Entry], recipe: str, failures: Sequence[str] = ()) -> None:
    """Write report.html, table.csv and table.tex. `recipe` is the text that repeats the work."""
    keys = list(entries[0].swept) if entries else []
    summaries = [summary_rows(entry.result) for entry in entries]
    pairs = list(zip(entries, summaries, strict=True))
    groups = [(entry.swept, text_rows(summary)) for entry, summary in pairs]
    numbers = [{**entry.swept, **row, "file": entry.file} for entry, summary in pairs for row in summary]
    rows = [(*map(str, swept.values()), *row) for swept, group in groups for row in group]
    write_atomically(folder / "table.csv", csv_table(numbers).encode())
    write_atomically(folder / "table.tex", latex_table([*keys, *HEADINGS], rows, len(keys) + 1).encode())

    shown = len(entries) if len(entries) <= MAX_CURVE_PLOTS else SAMPLED_CURVE_PLOTS
    picks = np.unique(np.linspace(0, len(entries) - 1, shown).round().astype(int))
    write_page(
        folder / "report.html",
        "report.html",
        title=title,
        failures=failures,
        headings=HEADINGS,
        groups=[(describe(swept), group) for swept, group in groups],
        notes=dict.fromkeys(note for entry in entries for note in footnotes(entry.result)),
        trends={key: list(_trend_plots(entries, key)) for key in keys},
        curves=[
            (describe(entries[pick].swept), embedded(regret_figure(entries[pick].result, PLOT_SIZE))) for pick in picks
        ],
        cells=len(entries),
        recipe=recipe,
        versions=dict.fromkeys(", ".join(map(" ".join, entry.result.versions.items())) for entry in entries),
    )


def _trend_plots(entries: Sequence[Entry], key: str) -> Iterator[tuple[str, str]]:
    """Regret against `key`: a plot for each choice of the other settings, or their mean if those are many."""
    by_others: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_others[describe({other: value for other, value in entry.swept.items() if other != key})].append(entry)
    if len(by_others) > MAX_PLOTS_A_SETTING:
        by_others = {"Mean over the other settings": list(entries)}
    for caption, group in by_others.items():
        yield caption, embedded(_trend_figure(group, key))


def _trend_figure(entries: Sequence[Entry], key: str) -> Figure:
    by_value: dict[Any, list[Outcome]] = defaultdict(list)
    for entry in entries:
        value = entry.swept[key]
        by_value[value if isinstance(value, int | float) else str(value)].append(entry.result)
    numeric = all(isinstance(value, int | float) for value in by_value)
    values = sorted(by_value) if numeric else list(by_value)
    x = np.array(values if numeric else range(len(values)))
    figure = Figure(figsize=PLOT_SIZE, layout="constrained")
    axes = figure.subplots()
    lines: dict[str, Any] = {}
    for position, agent in enumerate(entries[0].result.regret):
        # Cells share their seeds, so averaging run by run keeps the interval right.
        runs = ([result.regret[agent] for result in by_value[value]] for value in values)
        points = [estimate(np.mean([cell[: min(map(len, cells))] for cell in cells], axis=0)) for cells in runs]
        mean, _, low, high = np.array(points).T
        if numeric:
            lines[agent] = draw_band(axes, x, (mean, low, high), position, marker="o")
        else:  # names have no order for a line to follow
            offset = 0.5 * ((position + 0.5) / len(entries[0].result.regret) - 0.5)
            lines[agent] = axes.errorbar(x + offset, mean, high - mean, fmt="o", color=line_style(position)["color"])
    if not numeric:
        axes.set_xticks(x, [str(value)[:24] for value in values], parse_math=False, rotation=20, ha="right")
        axes.set_xlim(-0.5, len(x) - 0.5)
    elif x[0] > 0 and x[-1] > 50 * x[0]:
        axes.set_xscale("log")
    axes.set_ylim(bottom=0)
    finish_axes(axes, "", key, "Final regret, 95% interval")
    add_legend(figure, lines, columns=2)
    return figure
