"""Figures of a result: its curves, and where the pulls went."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import StrMethodFormatter

from agents.benchmark.records import Runs
from agents.benchmark.tables import step_word, subject
from agents.reporting import plots
from agents.reporting.plots import COLOURS, draw_band, finish_axes, shortened
from offline_bandit_env.scenarios import CONTROL_ID

OTHERS = "#BBBBBB"
STRIP_HEIGHT = 0.88  # the rest of a row is a gap
CURVE_TITLES = {"regret": "Cumulative regret", "return": "Return of an episode"}
METRIC_TITLES = {"regret": "Regret", "mean_return": "Mean return", "stopping_time": "Stopping time"}


def curve_names(result: Runs) -> list[str]:
    """Those worth a figure, the main one first. A regret that is measured from a return adds nothing to its curve."""
    names = dict.fromkeys(name for record in result.records.values() for name in record.curves)
    return [name for name in names if name != "regret" or result.env_id != CONTROL_ID]


def curve_figure(result: Runs, name: str | None = None, is_narrow: bool = False) -> Figure:
    name = name or curve_names(result)[0]
    figure = plots.column_figure() if is_narrow else plots.new_figure(8, 4.5)
    axes = figure.subplots()
    lines = draw_curves(axes, result, name)
    if not is_narrow:
        lines = dict(sorted(lines.items(), key=lambda entry: -result.curve(entry[0], name)[0][-1]))
    if name in ("return", "evaluation_return") and result.settings.get("reference_return") is not None:
        lines["The reference"] = axes.axhline(result.settings["reference_return"], color="0.3", linestyle=":")
    means = np.concatenate([line.get_ydata() for line in lines.values()])
    if name == "regret":
        axes.set_ylim(bottom=0)
    elif margin := (np.nanmax(means) - np.nanmin(means)) / 4:  # the band of a few runs would flatten the means
        axes.set_ylim(np.nanmin(means) - margin, np.nanmax(means) + margin)
    title = "" if is_narrow else f"{subject(result)}: mean of {len(result.seeds):,} runs, 95% band"
    finish_axes(axes, title, step_word(result).capitalize(), CURVE_TITLES.get(name, shortened(name)))
    (plots.add_legend_below if is_narrow else plots.add_legend)(figure, lines)
    return figure


def draw_curves(axes: Axes, result: Runs, name: str = "regret") -> dict[str, Line2D]:
    """The curve of each agent that has it, with its band. Returns the lines by label."""
    lines = {
        label: draw_band(axes, result.rounds, result.curve(label, name), position)
        for position, (label, record) in enumerate(result.records.items())
        if name in record.curves
    }
    _format_rounds(axes)
    axes.set_xlim(left=0)
    return lines


def pulls_figure(result: Runs) -> Figure:
    pulls = np.array([list(result.pulls(label).values()) for label in result.records])  # by agent, arm and checkpoint
    shown = np.sort(np.argsort(-pulls[:, :, -1].sum(axis=0), kind="stable")[: len(COLOURS)])
    names = [result.pull_columns[arm] for arm in shown]
    if len(shown) < len(result.pull_columns):
        names.append("the others")
    edges = np.append(0, result.rounds)
    figure = plots.new_figure(8, max(1.0 + 0.6 * len(pulls), 0.5 + 0.25 * len(names)))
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
    step = step_word(result)
    finish_axes(axes, f"Share of the {step}s; each strip runs from 0 to 100%", step.capitalize(), "")
    axes.grid(False, axis="y")
    _format_rounds(axes)
    plots.add_legend(figure, dict(reversed(areas.items())))
    return figure


def _format_rounds(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.locator_params(axis="x", nbins=5)
