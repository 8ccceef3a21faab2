"""Figures of results: the regret curves, where the pulls went, and the final regret against a setting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import StrMethodFormatter

from agents.benchmark.records import Entry, Estimate, Runs, estimate
from agents.benchmark.tables import subject
from agents.reporting.plots import COLOURS, add_legend, colour_of, draw_band, finish_axes, new_figure, shortened
from agents.reporting.wording import describe

LARGE = (8.0, 4.5)  # inches
SMALL = (5.6, 4.2)  # two fit side by side on a page
OTHERS = "#BBBBBB"
STRIP_HEIGHT = 0.88  # the rest of a row is a gap
MAX_PLOTS_PER_SETTING = 6


def regret_figure(result: Runs, size: tuple[float, float] = LARGE) -> Figure:
    """All agents' regret curves, with the legend in the order of their ends."""
    figure = new_figure(*size)
    axes = figure.subplots()
    lines = draw_curves(axes, result)
    axes.set_ylim(bottom=0)
    finish_axes(axes, f"{subject(result)}: mean of {len(result.seeds):,} runs, 95% band", "Round", "Cumulative regret")
    worst_first = sorted(lines, key=lambda label: -result.regret[label].mean())
    add_legend(figure, {label: lines[label] for label in worst_first}, columns=0 if size == LARGE else 2)
    return figure


def draw_curves(axes: Axes, result: Runs) -> dict[str, Line2D]:
    """Each agent's cumulative regret, with its band. Returns the lines by label."""
    lines = {
        label: draw_band(axes, result.rounds, result.curve(label), position)
        for position, label in enumerate(result.regret)
    }
    _format_rounds(axes)
    axes.set_xlim(left=0)
    return lines


def pulls_figure(result: Runs) -> Figure:
    """A strip for each agent, with each arm's share of the pulls between two checkpoints."""
    pulls = np.array([list(result.pulls(label).values()) for label in result.records])  # by agent, arm and checkpoint
    shown = np.sort(np.argsort(-pulls[:, :, -1].sum(axis=0), kind="stable")[: len(COLOURS)])
    names = [result.pull_columns[arm] for arm in shown]
    if len(shown) < len(result.pull_columns):
        names.append("the others")
    edges = np.append(0, result.rounds)
    figure = new_figure(8, max(1.0 + 0.6 * len(pulls), 0.5 + 0.25 * len(names)))
    axes = figure.subplots()  # a panel for each agent takes several times as long to lay out and draw
    bottoms = np.arange(len(pulls))[::-1]
    areas = {}
    for bottom, counts in zip(bottoms, pulls, strict=True):
        shares = np.diff(counts[shown], prepend=0) / np.diff(edges)
        stacked = np.vstack([np.zeros(len(result.rounds)), shares.cumsum(axis=0), np.ones(len(result.rounds))])
        heights = bottom + STRIP_HEIGHT * np.column_stack([stacked[:, 0], stacked])
        for layer, (name, colour) in enumerate(zip(names, [*COLOURS, OTHERS], strict=False)):
            areas[name] = axes.fill_between(edges, heights[layer], heights[layer + 1], step="pre", color=colour, lw=0)
    axes.set_yticks(bottoms + STRIP_HEIGHT / 2, [shortened(label, 28) for label in result.records], parse_math=False)
    axes.set(xlim=(0, edges[-1]), ylim=(0, bottoms[0] + STRIP_HEIGHT))
    finish_axes(axes, "Share of pulls; each strip runs from 0 to 100%", "Round", "")
    axes.grid(False, axis="y")
    _format_rounds(axes)
    add_legend(figure, dict(reversed(areas.items())))
    return figure


def trend_figures(entries: Sequence[Entry], key: str) -> Iterator[tuple[Figure, str]]:
    """A figure and its caption for each choice of the other settings, or one for their mean if those are many."""
    by_others: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_others[describe({other: value for other, value in entry.swept.items() if other != key})].append(entry)
    if len(by_others) > MAX_PLOTS_PER_SETTING:
        by_others = {"Mean over the other settings": list(entries)}
    for caption, group in by_others.items():
        yield _trend_figure(group, key), caption


def _trend_figure(entries: Sequence[Entry], key: str) -> Figure:
    by_value: dict[float | str, list[Runs]] = defaultdict(list)
    for entry in entries:
        value = entry.swept[key]
        by_value[value if isinstance(value, int | float) else str(value)].append(entry.result)
    numeric = all(isinstance(value, int | float) for value in by_value)
    values = sorted(by_value) if numeric else list(by_value)
    x = np.array(values if numeric else range(len(values)))
    agents = list(entries[0].result.records)
    figure = new_figure(*SMALL)
    axes = figure.subplots()
    lines = {}
    for position, agent in enumerate(agents):
        mean, _, low, high = np.array([_mean_regret(by_value[value], agent) for value in values]).T
        if numeric:
            lines[agent] = draw_band(axes, x, (mean, low, high), position, marker="o")
        else:  # names have no order for a line to follow
            offset = 0.5 * ((position + 0.5) / len(agents) - 0.5)
            lines[agent] = axes.errorbar(x + offset, mean, high - mean, fmt="o", color=colour_of(position)).lines[0]
    if not numeric:
        axes.set_xticks(x, [str(value)[:24] for value in values], parse_math=False, rotation=20, ha="right")
        axes.set_xlim(-0.5, len(x) - 0.5)
    elif x[0] > 0 and x[-1] > 50 * x[0]:
        axes.set_xscale("log")
    axes.set_ylim(bottom=0)
    finish_axes(axes, "", key, "Final regret, 95% interval")
    add_legend(figure, lines, columns=2)
    return figure


def _mean_regret(cells: Sequence[Runs], agent: str) -> Estimate:
    """Cells share their seeds, so averaging run by run keeps the interval right."""
    runs = min(len(cell.seeds) for cell in cells)
    return estimate(np.mean([cell.regret[agent][:runs] for cell in cells], axis=0))


def _format_rounds(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.locator_params(axis="x", nbins=5)
