"""The one page of a read-out, with its plots, and its numbers as CSV."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from agents.live.reports import is_proved_worse, readout_report
from agents.live.summary import Readout, readout_rows
from agents.reporting.plots import COLOURS, add_legend, encode_figure, finish_axes, new_figure, shortened
from agents.reporting.report import Note, Plot, Section, write_csv, write_page
from agents.reporting.wording import probability_text

MAX_PLOTTED = 20  # the arms likeliest to be best
MAX_PERIOD_LABELS = 4
LEGEND_WIDTH = 58  # in characters, of which each entry's line takes 8
_BETTER = COLOURS[0]
_WORSE = COLOURS[1]
_UNDECIDED = "#666666"


def write_readout(folder: Path, readout: Readout, name: str, recipe: str) -> Path:
    """Write readout.csv and the page, whose path is returned. `name` is the log's, and `recipe` repeats the work."""
    write_csv(folder / "readout.csv", readout_rows(readout))
    report = readout_report(readout, name, _plots)
    page = folder / "readout.html"
    write_page(page, replace(report, sections=[*report.sections, Section("To repeat it", [Note(recipe, "code")])]))
    return page


def _plots(readout: Readout) -> list[Plot]:
    figures = {}
    if not readout.doubts:
        figures = {"lift": _lift_figure(readout), "probability of being best": _probability_figure(readout)}
    if readout.periods > 1:
        figures["lift so far"] = _timeline(readout, of_shares=False)
        figures["share of the traffic by period"] = _timeline(readout, of_shares=True)
    return [Plot(f"Each arm's {what}", encode_figure(figure, "png")) for what, figure in figures.items()]


def _lift_figure(readout: Readout) -> Figure:
    figure, names = _canvas(readout)
    axes = figure.axes[0]
    is_relative = not any(np.isnan(readout.relative_lifts[name].low) for name in names if readout.arms[name].count)
    unit = 100 if readout.binary or is_relative else 1
    for row, name in enumerate(names):
        arm = readout.arms[name]
        colour = _BETTER if name in readout.beats_control else _UNDECIDED
        if is_proved_worse(readout, name):
            colour = _WORSE
        lift, low, high = readout.relative_lifts[name] if is_relative else (arm.lift, arm.low, arm.high)
        axes.plot([unit * low, unit * high], [row, row], color=colour, linewidth=3, solid_capstyle="butt")
        axes.plot(unit * lift, row, "o", color=colour, markersize=8)
    axes.axvline(0, color="black", linewidth=1)
    axes.locator_params(axis="x", nbins=6)
    difference = "Points" if readout.binary else "Difference"
    side = "left" if readout.goal == "min" else "right"
    label = f"{'Percent' if is_relative else difference}, with its interval; {side} is better"
    finish_axes(axes, f"Lift over “{shortened(readout.control, 24)}”", label, "")
    return figure


def _probability_figure(readout: Readout) -> Figure:
    figure, names = _canvas(readout)
    axes = figure.axes[0]
    probabilities = [readout.chances_best_with_log[name] for name in names]
    bars = axes.barh(range(len(names)), 100 * np.nan_to_num(probabilities), height=0.55, color=_UNDECIDED)
    axes.bar_label(bars, [probability_text(probability) for probability in probabilities], padding=4)
    axes.set(xlim=(0, 115), xticks=range(0, 101, 25))
    title = "Probability of being best, with the old log" if readout.log else "Probability of being best"
    finish_axes(axes, title, "Percent; not a share of the traffic", "")
    return figure


def _timeline(readout: Readout, of_shares: bool) -> Figure:
    periods, shares, lifts, is_relative = readout.course
    names = _likeliest(readout, len(COLOURS) - 1)
    is_drawn = [name in names for name in readout.arms]
    figure = new_figure(5.2, 3.8)
    axes = figure.subplots()
    axes.set_prop_cycle(color=COLOURS)
    if of_shares:  # stacked, as the lines of equal shares would hide each other
        axes.stackplot(range(len(periods)), 100 * shares[:, is_drawn].T)
        axes.set_ylim(0, 100)
        finish_axes(axes, "Share of the traffic", "Period", "Percent")
    else:
        scale, unit = (100, "Percent") if is_relative else (1, "Difference")
        axes.plot(scale * lifts[:, is_drawn], marker=".")
        finish_axes(axes, f"Lift over “{shortened(readout.control, 24)}” so far", "Period", unit)
    places = range(0, len(periods), math.ceil(len(periods) / MAX_PERIOD_LABELS))
    axes.set_xticks(places, [shortened(periods[place], 12) for place in places], parse_math=False)
    columns = min(len(names), max(1, LEGEND_WIDTH // (8 + max(map(len, names)))))
    add_legend(figure, dict(zip(names, [*axes.collections, *axes.lines], strict=True)), columns)
    return figure


def _likeliest(readout: Readout, most: int) -> list[str]:
    likeliest = sorted(readout.arms, key=lambda name: -np.nan_to_num(readout.chances_best_with_log[name]))[:most]
    return [name for name in readout.arms if name in likeliest or name == readout.control]


def _canvas(readout: Readout) -> tuple[Figure, list[str]]:
    names = _likeliest(readout, MAX_PLOTTED)
    figure = new_figure(5.2, 1.2 + 0.38 * len(names))
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [shortened(name, 24) for name in names], parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)
    return figure, names
