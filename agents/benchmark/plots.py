"""Figures of results: the curves, where the pulls went, and the final figure against a setting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, StrMethodFormatter

from agents.benchmark.records import AgentRecord, Entry, Estimate, Runs, estimate, main_metric
from agents.benchmark.tables import step_word, subject
from agents.registry import LEARNERS, WITHOUT_LOG
from agents.reporting.plots import COLOURS, add_legend, colour_of, draw_band, finish_axes, new_figure, shortened
from agents.reporting.wording import describe
from offline_bandit_env.scenarios import CONTROL_ID

LARGE = (8.0, 4.5)  # inches
SMALL = (5.6, 4.2)  # two fit side by side on a page
OTHERS = "#BBBBBB"
STRIP_HEIGHT = 0.88  # the rest of a row is a gap
MAX_PLOTS_PER_SETTING = 6
WIDE_RANGE = 20  # the ratio of the largest mean to the smallest, beyond which their axis is logarithmic
CURVE_TITLES = {"regret": "Cumulative regret", "return": "Return of an episode"}
METRIC_TITLES = {"regret": "Regret", "mean_return": "Mean return"}


def curve_names(result: Runs) -> list[str]:
    """Those worth a figure, the main one first. A regret that is measured from a return adds nothing to its curve."""
    names = dict.fromkeys(name for record in result.records.values() for name in record.curves)
    return [name for name in names if name != "regret" or result.env_id != CONTROL_ID]


def curve_figure(result: Runs, name: str | None = None, size: tuple[float, float] = LARGE) -> Figure:
    """The agents' curves of that name, or their main ones, with the legend in the order of their ends."""
    name = name or curve_names(result)[0]
    figure = new_figure(*size)
    axes = figure.subplots()
    lines = draw_curves(axes, result, name)
    lines = dict(sorted(lines.items(), key=lambda entry: -result.curve(entry[0], name)[0][-1]))
    if name in ("return", "evaluation_return") and result.settings.get("reference_return") is not None:
        lines["The reference"] = axes.axhline(result.settings["reference_return"], color="0.3", linestyle=":")
    means = np.concatenate([line.get_ydata() for line in lines.values()])
    if name == "regret":
        axes.set_ylim(bottom=0)
    elif margin := (np.nanmax(means) - np.nanmin(means)) / 4:  # the band of a few runs would flatten the means
        axes.set_ylim(np.nanmin(means) - margin, np.nanmax(means) + margin)
    title = f"{subject(result)}: mean of {len(result.seeds):,} runs, 95% band"
    finish_axes(axes, title, step_word(result).capitalize(), CURVE_TITLES.get(name, shortened(name)))
    add_legend(figure, lines, columns=0 if size == LARGE else 2)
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
    step = step_word(result)
    finish_axes(axes, f"Share of the {step}s; each strip runs from 0 to 100%", step.capitalize(), "")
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
    metric = shared_metric(entries)
    figure = new_figure(*SMALL)
    axes = figure.subplots()
    lines = {}
    for position, agent in enumerate(agents):
        mean, _, low, high = np.array([_mean_over(by_value[value], agent, metric) for value in values]).T
        if numeric and key == "shift" and _ignores_log(entries[0].result.records[agent]):
            lines[f"{agent} (no log)"] = draw_band(axes, x, (mean, low, high), position)
        elif numeric:
            lines[agent] = draw_band(axes, x, (mean, low, high), position, marker="o")
        else:  # names have no order for a line to follow
            offset = 0.5 * ((position + 0.5) / len(agents) - 0.5)
            lines[agent] = axes.errorbar(x + offset, mean, high - mean, fmt="o", color=colour_of(position)).lines[0]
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
    finish_axes(axes, "", key, f"{METRIC_TITLES[metric]}, 95% interval")
    add_legend(figure, lines, columns=2)
    return figure


def _ignores_log(record: AgentRecord) -> bool:
    return record.policy in WITHOUT_LOG or (record.policy in LEARNERS and record.options.get("log") == "ignore")


def shared_metric(entries: Sequence[Entry]) -> str:
    """The main one that all of them have."""
    return "regret" if all(main_metric(entry.result) == "regret" for entry in entries) else "mean_return"


def _mean_over(cells: Sequence[Runs], agent: str, metric: str) -> Estimate:
    """Cells share their seeds, so averaging run by run keeps the interval right."""
    runs = min(len(cell.seeds) for cell in cells)
    return estimate(np.mean([cell.records[agent].metrics[metric][:runs] for cell in cells], axis=0))


def _format_rounds(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.locator_params(axis="x", nbins=5)
