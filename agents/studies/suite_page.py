"""A suite's page, its plot of every task, and its numbers as CSV."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from agents.reporting.exports import write_csv, write_page
from agents.reporting.plots import add_legend, colour_of, encode_figure, finish_axes, new_figure, shortened
from agents.reporting.report import Note, Plot, Report, Section, notes
from agents.reporting.wording import WHAT_REGRET_IS, describe, describe_versions
from agents.studies.scores import SuiteResult, suite_report, task_rows

EDGE = 32  # ratios beyond this, or below its inverse, are drawn at the edge


def write_suite_outputs(folder: Path, result: SuiteResult, versions: Mapping[str, str]) -> None:
    """Write report.html and tasks.csv."""
    write_csv(folder / "tasks.csv", task_rows(result))
    summary = suite_report(result)
    units = Note(f"{WHAT_REGRET_IS} It is added up over the tasks in units of each task's reward standard deviation.")
    dots = Note(
        "Each dot is one task, and tasks.csv has its numbers. A dot to the right of the line is a task on which the "
        f"agent lost to {result.reference}."
    )
    png = encode_figure(_ratios_figure(result, summary.title), "png")
    settings = describe({name: result.settings[name] for name in ("seed", "ordered")})
    sections = [
        Section("", [units]),
        *summary.sections,
        Section("Task by task", [dots, Plot("Each agent's ratio on every task", png, wide=True)]),
        Section("", notes([settings, describe_versions(versions)], "footnote")),
    ]
    write_page(folder / "report.html", Report(summary.title, sections))


def _ratios_figure(result: SuiteResult, title: str) -> Figure:
    scores = result.scores
    base = result.regret[result.reference]
    agents = [agent for agent in scores if agent != result.reference]
    if not agents:
        agents = [result.reference]
    figure = new_figure(8, 1.6 + 0.6 * len(agents))
    axes = figure.subplots()
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, np.count_nonzero(base))
    for row, agent in enumerate(agents):
        ratios = (result.regret[agent][base > 0] / base[base > 0]).clip(1 / EDGE, EDGE)
        dots = axes.scatter(ratios, row + jitter, s=12, alpha=0.5, linewidths=0, color=colour_of(0))
        ratio, low, high = np.clip(scores[agent], 1 / EDGE, EDGE)
        axes.plot([low, high], [row, row], color="black", linewidth=2)
        (total,) = axes.plot(ratio, row, "D", color="black", markerfacecolor="white", markersize=6)
    axes.axvline(1, color="0.3", linewidth=1)
    axes.set(xscale="log", xlim=(0.85 / EDGE, EDGE / 0.85), ylim=(len(agents) - 0.5, -0.5))
    axes.set_xticks(
        [1 / EDGE, 0.125, 0.25, 0.5, 1, 2, 4, 8, EDGE],
        [f"≤1/{EDGE}", "1/8", "1/4", "1/2", "1", "2", "4", "8", f"≥{EDGE}"],
    )
    axes.set_yticks(range(len(agents)), [*map(shortened, agents)], parse_math=False)
    axes.minorticks_off()
    finish_axes(axes, title, f"Regret over that of {shortened(result.reference)}; lower is better", "")
    add_legend(figure, {"One task": dots, "Score, 95% interval": total}, columns=2)
    return figure
