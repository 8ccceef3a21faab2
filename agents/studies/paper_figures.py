"""The paper's figures, and two of our own on its theorems."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from agents.benchmark.plots import draw_curves
from agents.benchmark.records import Runs
from agents.benchmark.store import write_runs
from agents.reporting.plots import add_legend, draw_band, encode_figure, finish_axes, new_figure
from agents.storage import new_run_folder, write_atomically
from agents.studies.paper import AGENTS, FIGURE_1, FIGURE_2A, FIGURE_2B, Reproduction, Setting, regret_bounds

REGRET = "Regret, with 95% interval"


def save_paper(paper: Reproduction, out: Path) -> Path:
    """Write the results and the figures into a new numbered folder, and return it."""
    folder = new_run_folder(out)
    for setting, result in paper.results.items():
        name = f"figure-{setting.figure}-size-{setting.offline_size}-bound-{setting.bias_bound}.json"
        write_runs(folder / name, result)
    for name, figure in _figures(paper.results, paper.pair):
        for file_type in ("png", "pdf"):
            write_atomically(folder / f"{name}.{file_type}", encode_figure(figure, file_type))
    return folder


def _figures(results: dict[Setting, Runs], pair: dict[str, Runs]) -> Iterator[tuple[str, Figure]]:
    bounds = [setting.bias_bound for setting in FIGURE_1]
    figure = new_figure(12, 4)
    panels = figure.subplots(1, 3, sharey=True)
    lines = _draw_trend(panels[0], bounds, [results[setting] for setting in FIGURE_1], AGENTS)
    finish_axes(panels[0], "1a: T = 10,000", "Bias bound V of the worse arms", REGRET)
    for axes, letter, setting in zip(panels[1:], "bc", (FIGURE_1[1], FIGURE_1[5]), strict=True):
        draw_curves(axes, results[setting])
        finish_axes(axes, f"1{letter}: V = {setting.bias_bound}", "Round", "")
    add_legend(figure, lines, columns=6)
    yield "figure-1", figure

    figure = new_figure(9, 4)
    for axes, letter, settings in zip(figure.subplots(1, 2, sharey=True), "ab", (FIGURE_2A, FIGURE_2B), strict=True):
        sizes = [setting.offline_size for setting in settings]
        lines = _draw_trend(axes, sizes, [results[setting] for setting in settings], AGENTS)
        finish_axes(axes, f"2{letter}: V = {settings[0].bias_bound}", "Offline samples per arm", REGRET)
    add_legend(figure, lines, columns=6)
    yield "figure-2", figure

    figure = new_figure(7.5, 4)
    axes = figure.subplots()
    lower, upper = zip(*map(regret_bounds, FIGURE_1), strict=True)
    lines = {"Upper bound (30)": draw_band(axes, bounds, [upper] * 3, 1, "s")}
    lines |= _draw_trend(axes, bounds, [results[setting] for setting in FIGURE_1], ["min-ucb"])
    lines["Lower bound, Theorem 4.7"] = draw_band(axes, bounds, [lower] * 3, 2, "^")
    axes.set_yscale("symlog", linthresh=1)
    axes.set_ylim(-0.1, 2 * max(upper))
    finish_axes(axes, "Figure 1's instance, between the bounds", "Bias bound V of the worse arms", REGRET)
    add_legend(figure, lines, columns=3)
    yield "bounds", figure

    figure = new_figure(9, 4)
    titles = ("Instance P: the log is right", "Instance Q: the same log is wrong")
    for axes, title, result in zip(figure.subplots(1, 2), titles, pair.values(), strict=True):
        lines = draw_curves(axes, result)
        finish_axes(axes, title, "Round", REGRET)
    add_legend(figure, {"hucb1 trusts the log": lines["hucb1"], "ucb1 ignores it": lines["ucb1"]}, columns=2)
    yield "proposition-3-1", figure


def _draw_trend(axes: Axes, x: Sequence[float], results: Sequence[Runs], agents: Iterable[str]) -> dict[str, Line2D]:
    """Final regret against a setting, where `results[i]` was run at `x[i]`."""
    lines = {}
    for position, agent in enumerate(agents):
        band = np.array([[edge[-1] for edge in result.curve(agent)] for result in results]).T
        lines[agent] = draw_band(axes, x, band, position, marker="o")
    axes.set_xticks(x)
    return lines
