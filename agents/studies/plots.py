"""Figures of a sweep or a suite, each for one column of a paper."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, StrMethodFormatter
from numpy.typing import ArrayLike

from agents.benchmark.plots import METRIC_TITLES
from agents.benchmark.records import AgentRecord, Entry, Estimate, Runs, estimate, shared_goal
from agents.registry import LEARNERS, WITHOUT_LOG
from agents.reporting.plots import add_legend_below, colour_of, column_figure, draw_band, finish_axes, shortened
from agents.reporting.wording import describe, heading_of
from agents.studies.aggregates import STATISTICS, Aggregate, Statistic
from offline_bandit_env.checks import Floats
from offline_bandit_env.scenarios import CONTROL_ID

MAX_PLOTS_PER_SETTING = 6
WIDE_RANGE = 20  # the ratio of the largest mean to the smallest, beyond which their axis is logarithmic
EDGE = 32  # shares beyond this, or below its inverse, are drawn at the edge
MARKERS = "os^DvP"
THRESHOLDS = 60  # of a profile


def aggregates_figure(ranking: Mapping[str, Aggregate], goal: str) -> Figure:
    figure = column_figure(0.7 + 0.45 * len(ranking))
    axes = figure.subplots()
    rows = np.arange(len(ranking))
    lines = {}
    for position, (name, marker) in enumerate(zip(STATISTICS, MARKERS, strict=False)):
        column = [aggregate[position] for aggregate in ranking.values()]
        lines[name] = _draw_intervals(axes, column, rows + 0.22 * (position - 1), marker, colour_of(position))
    _finish_rows(axes, list(ranking), 1, f"Relative {METRIC_TITLES[goal].lower()}")
    for row in rows[1::2]:
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    values = np.array(list(ranking.values()))
    if 0 < WIDE_RANGE * values.min() < values.max():
        _log_shares(axes, values.min() / 2, values.max() * 2)
    add_legend_below(figure, lines)
    return figure


def improvement_figure(best: str, improvements: Mapping[str, Statistic]) -> Figure:
    others = list(improvements)
    figure = column_figure(0.7 + 0.3 * len(others))
    axes = figure.subplots()
    _draw_intervals(axes, list(improvements.values()), np.arange(len(others)), "o", colour_of(0))
    _finish_rows(axes, others, 0.5, f"P({shortened(best, 20)} is better)")
    axes.set_xlim(-0.02, 1.02)
    return figure


def profiles_figure(shares: Mapping[str, Floats], profile: Callable[[str, Floats], Floats], goal: str) -> Figure:
    ends = np.quantile(list(shares.values()), [0.02, 0.98], axis=(1, 2))
    lowest = np.clip(ends.min(), 1 / EDGE, 0.5)
    highest = np.clip(ends.max(), 2, EDGE)
    thresholds = np.geomspace(lowest, highest, THRESHOLDS)
    figure = column_figure()
    axes = figure.subplots()
    lines = {
        label: draw_band(axes, thresholds, profile(label, thresholds), position)
        for position, label in enumerate(shares)
    }
    _log_shares(axes, lowest, highest)
    axes.set_ylim(0, 1.02)
    finish_axes(axes, "", f"Relative {METRIC_TITLES[goal].lower()} τ", "Fraction of runs at or below τ")
    add_legend_below(figure, lines)
    return figure


def tasks_figure(regret: Mapping[str, Floats], reference: str, scores: Mapping[str, Sequence[float]]) -> Figure:
    base = regret[reference]
    agents = [agent for agent in scores if agent != reference] or [reference]
    figure = column_figure(0.7 + 0.45 * len(agents))
    axes = figure.subplots()
    axes.set_xscale("log")
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, np.count_nonzero(base > 0))
    for row, agent in enumerate(agents):
        ratios = (regret[agent][base > 0] / base[base > 0]).clip(1 / EDGE, EDGE)
        dots = axes.scatter(ratios, row + jitter, s=12, alpha=0.5, linewidths=0, color=colour_of(0))
        ratio, low, high = np.clip(scores[agent], 1 / EDGE, EDGE)
        axes.plot([low, high], [row, row], color="black", linewidth=2)
        (total,) = axes.plot(ratio, row, "D", color="black", markerfacecolor="white", markersize=6)
    _finish_rows(axes, agents, 1, f"Relative regret, cut at 1/{EDGE} and {EDGE}")
    _log_shares(axes, max(axes.get_xlim()[0], 0.85 / EDGE), min(axes.get_xlim()[1], EDGE / 0.85))
    add_legend_below(figure, {"One task": dots, "Score, 95% interval": total})
    return figure


def _draw_intervals(axes: Axes, statistics: Sequence[Statistic], rows: ArrayLike, marker: str, colour: str) -> Line2D:
    axes.hlines(rows, [each.low for each in statistics], [each.high for each in statistics], color=colour)
    return axes.plot(statistics, rows, marker, color=colour, markersize=4)[0]


def _finish_rows(axes: Axes, labels: Sequence[str], level: float, x_label: str) -> None:
    axes.axvline(level, color="0.3", linewidth=1, zorder=1)
    axes.set_yticks(range(len(labels)), [shortened(label, 22) for label in labels], parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    finish_axes(axes, "", x_label, "")
    axes.grid(False, axis="y")


def _log_shares(axes: Axes, lowest: float, highest: float) -> None:
    axes.set(xscale="log", xlim=(lowest, highest))
    subs = (1, 3) if highest > 100 * lowest else (1, 2, 5) if highest > 5 * lowest else (1, 1.5, 2, 3, 5, 7)
    axes.xaxis.set_major_locator(LogLocator(subs=subs))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.minorticks_off()


def trend_figures(entries: Sequence[Entry], key: str) -> Iterator[tuple[Figure, str]]:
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
    metric = shared_goal(entry.result for entry in entries)
    figure = column_figure()
    axes = figure.subplots()
    lines = {}
    for position, agent in enumerate(agents):
        mean, _, low, high = np.array([_mean_over(by_value[value], agent, metric) for value in values]).T
        if numeric and key == "shift" and _ignores_log(entries[0].result.records[agent]):
            name = agent if "no log" in agent.lower() else f"{agent} (no log)"
            lines[name] = draw_band(axes, x, (mean, low, high), position)
        elif numeric:
            lines[agent] = draw_band(axes, x, (mean, low, high), position, marker="o")
        else:  # names have no order for a line to follow
            offset = 0.5 * ((position + 0.5) / len(agents) - 0.5)
            marker = MARKERS[position % len(MARKERS)]
            lines[agent] = axes.errorbar(x + offset, mean, high - mean, fmt=marker, color=colour_of(position)).lines[0]
    if not numeric:
        axes.set_xticks(x, [str(value)[:24] for value in values], parse_math=False, rotation=20, ha="right")
        axes.set_xlim(-0.5, len(x) - 0.5)
    elif x[0] > 0 and x[-1] > 50 * x[0]:
        axes.set_xscale("log")
    means = np.concatenate([line.get_ydata() for line in lines.values()])
    if 0 < WIDE_RANGE * means.min() < means.max():  # one agent's collapse would flatten all others
        axes.set_yscale("log")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], means.min() / 2))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    elif entries[0].result.env_id != CONTROL_ID:  # or else it may be below 0
        axes.set_ylim(bottom=0)
    finish_axes(axes, "", heading_of(key), f"{METRIC_TITLES[metric]}, 95% interval")
    add_legend_below(figure, lines)
    return figure


def _ignores_log(record: AgentRecord) -> bool:
    return record.policy in WITHOUT_LOG or (record.policy in LEARNERS and record.options.get("log") == "ignore")


def _mean_over(cells: Sequence[Runs], agent: str, metric: str) -> Estimate:
    """Cells share their seeds, so averaging run by run keeps the interval right."""
    runs = min(len(cell.seeds) for cell in cells)
    return estimate(np.mean([cell.records[agent].metrics[metric][:runs] for cell in cells], axis=0))
