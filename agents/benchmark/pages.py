"""The page, the plots and the tables in the folder of a finished benchmark or sweep."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from agents.benchmark import tables
from agents.benchmark.plots import (
    CURVE_TITLES,
    METRIC_TITLES,
    SMALL,
    curve_figure,
    curve_names,
    pulls_figure,
    shared_metric,
    trend_figures,
)
from agents.benchmark.records import RUN_SETTINGS, Entry, Runs, entry_rows
from agents.benchmark.store import FILE_NAME
from agents.reporting.exports import write_csv, write_page
from agents.reporting.plots import encode_figure
from agents.reporting.report import Block, Note, Plot, Report, Section, notes
from agents.reporting.wording import WHAT_REGRET_IS, describe, describe_versions
from agents.storage import check_writable, file_name, write_atomically
from offline_bandit_env.scenarios import CONTROL_ID

MAX_CURVE_PLOTS = 12
SAMPLED_CURVE_PLOTS = 4  # of a larger sweep
_PAIRED = "All agents played the same seeds. A paired difference whose 95% interval excludes 0 is more than noise."
_WHAT_SIMPLE_REGRET_IS = (
    "Simple regret, where a table has it, is what each later round would lose if the arm that the agent recommends at "
    "the end were kept."
)
_WHAT_RETURNS_ARE = (
    "A return is the sum of an episode's rewards, so higher is better. The mean return is the area under the learning "
    "curve, where each step carries the return of its episode. The final return is that of the last tenth of a run."
)


class _PlotFolder:
    """Has a PDF of each plot of the page, and none of an earlier page."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._taken: set[str] = set()
        check_writable(folder)
        for earlier in [file for kind in ("against", "curves", "pulls") for file in folder.glob(f"{kind}*.pdf")]:
            earlier.unlink()

    def add(self, kind: str, description: str, figure: Figure, caption: str = "", wide: bool = False) -> Plot:
        """Save the figure's PDF, and return its image for the page."""
        name = file_name(f"{kind} {caption}".strip().replace(" = ", "=").replace(", ", ","), self._taken)
        write_atomically(self._folder / f"{name}.pdf", encode_figure(figure, "pdf"))
        return Plot(f"{description}. {caption}".strip(), encode_figure(figure, "png"), caption, wide)


def write_outputs(result: Runs, folder: Path, command: str | None) -> None:
    """Write a benchmark's regret.png, plots/, page and tables. Without a command, the page repeats it in Python."""
    plots = _PlotFolder(folder / "plots")
    entries = [Entry({}, FILE_NAME, result)]
    curves = [_curve_plot(plots, result, name) for name in curve_names(result)]
    write_atomically(folder / "regret.png", curves[0].png)
    summary = tables.result_report(result)
    heading = "Stopping times" if result.settings.get("identify") else METRIC_TITLES[shared_metric(entries)]
    table = Section(heading, [_how_to_read(result), *summary.sections[0].blocks])
    report = replace(summary, sections=[table, Section("Curves", curves), *_pulls_sections(result, plots)])
    _write_page_and_tables(folder, report, entries, command or _as_python(result))


def write_sweep_outputs(folder: Path, title: str, entries: Sequence[Entry], recipe: str, warnings: list[str]) -> None:
    """Write a sweep's plots/, page and tables. `recipe` is the text that repeats the work."""
    if not entries:  # the tables and plots of an earlier sweep stay
        write_page(folder / "report.html", Report(title, [], warnings))
        return
    plots = _PlotFolder(folder / "plots")
    sections = [_cells_section(entries)]
    for key in entries[0].swept:
        heading = f"{METRIC_TITLES[shared_metric(entries)]} against {key}"
        add = partial(plots.add, f"against {key}", heading)
        sections.append(Section(heading, list(starmap(add, trend_figures(entries, key)))))
    sections.append(_curves_section(entries, plots))
    if not entries[0].swept:
        sections += _pulls_sections(entries[0].result, plots)
    _write_page_and_tables(folder, Report(title, sections, warnings), entries, recipe)


def _write_page_and_tables(folder: Path, report: Report, entries: Sequence[Entry], recipe: str) -> None:
    write_csv(folder / "table.csv", entry_rows(entries))
    write_atomically(folder / "table.tex", tables.latex_regret_table(entries).encode())
    versions = dict.fromkeys(describe_versions(entry.result.versions) for entry in entries)
    ending = Section("To repeat it", [Note(recipe, "code"), *notes(versions, "footnote")])
    write_page(folder / "report.html", replace(report, sections=[*report.sections, ending]))


def _cells_section(entries: Sequence[Entry]) -> Section:
    rows: list[dict[str, str] | Note] = []
    for swept, _, result in entries:
        if swept:
            rows.append(Note(describe(swept)))
        if result.invalid_arms:
            rows.append(Note(f"V is invalid: {tables.invalid_bound(result)}.", "warning"))
        rows += tables.regret_rows(result)
    distinct = dict.fromkeys(note for entry in entries for note in tables.footnotes(entry.result))
    blocks: list[Block] = [_how_to_read(entries[0].result), tables.agents_table(rows), *notes(distinct, "footnote")]
    return Section(METRIC_TITLES[shared_metric(entries)], blocks)


def _how_to_read(result: Runs) -> Note:
    if result.env_id == CONTROL_ID:
        return Note(f"{_WHAT_RETURNS_ARE} Regret, where a table has it, is better when lower. {_PAIRED}")
    further = _WHAT_SIMPLE_REGRET_IS if tables.step_word(result) == "round" else _WHAT_RETURNS_ARE
    return Note(f"{WHAT_REGRET_IS} {_PAIRED} {further}")


def _curves_section(entries: Sequence[Entry], plots: _PlotFolder) -> Section:
    blocks: list[Block] = []
    if len(entries) > MAX_CURVE_PLOTS:
        advice = "For any other, take its file from table.csv and call load_result(file).plot()."
        blocks.append(Note(f"{SAMPLED_CURVE_PLOTS} of {len(entries)} cells. {advice}", "footnote"))
        entries = [entries[round(place)] for place in np.linspace(0, len(entries) - 1, SAMPLED_CURVE_PLOTS)]
    for swept, _, result in entries:
        title = CURVE_TITLES[curve_names(result)[0]]
        blocks.append(plots.add("curves", title, curve_figure(result, size=SMALL), describe(swept)))
    return Section("Curves", blocks)


def _curve_plot(plots: _PlotFolder, result: Runs, name: str) -> Plot:
    kind = "curves" if name == curve_names(result)[0] else f"curves {name}"
    description = f"{CURVE_TITLES.get(name, name)} by {tables.step_word(result)}"
    return plots.add(kind, description, curve_figure(result, name), wide=True)


def _pulls_sections(result: Runs, plots: _PlotFolder) -> list[Section]:
    """None if the actions have no names."""
    if not result.pull_columns:
        return []
    action = tables.action_word(result)
    description = f"Each {action}'s share of the {tables.step_word(result)}s, for each agent"
    return [Section(f"Choices of each {action}", [plots.add("pulls", description, pulls_figure(result), wide=True)])]


def _as_python(result: Runs) -> str:
    arguments = {name: f"{name}={value!r}" for name, value in result.settings.items() if name != "wrappers"}
    run = [arguments.pop(name) for name in RUN_SETTINGS if name in arguments]
    lines = [f"env = gymnasium.make({result.env_id!r}, {', '.join(arguments.values())})"]
    if "wrappers" in result.settings:
        lines.append(f"# It was wrapped in {', then '.join(result.settings['wrappers'])}")
    lines.append(f"agents.benchmark.benchmark(env, {list(result.records)}, {', '.join(run)})")
    for label, record in result.records.items():
        if record.options:
            lines.append(f"# {label!r} had the options {record.options}")
    return "\n".join(lines)
