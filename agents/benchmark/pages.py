"""The page, the plots and the tables in the folder of a finished benchmark or sweep."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from agents.benchmark import tables
from agents.benchmark.plots import SMALL, pulls_figure, regret_figure, trend_figures
from agents.benchmark.records import RUN_SETTINGS, Entry, Runs, entry_rows
from agents.benchmark.store import FILE_NAME
from agents.reporting.exports import write_csv, write_page
from agents.reporting.plots import encode_figure
from agents.reporting.report import Block, Note, Plot, Report, Section, notes
from agents.reporting.wording import WHAT_REGRET_IS, describe, describe_versions
from agents.storage import check_writable, file_name, write_atomically

MAX_CURVE_PLOTS = 12
SAMPLED_CURVE_PLOTS = 4  # of a larger sweep
_CURVES = "Cumulative regret by round"
_HOW_TO_READ = Note(
    f"{WHAT_REGRET_IS} All agents played the same seeds. A paired difference whose 95% interval excludes 0 is more "
    "than noise. Simple regret, where a table has it, is what each later round would lose if the arm that the agent "
    "recommends at the end were kept."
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
    curves = plots.add("curves", _CURVES, regret_figure(result), wide=True)
    write_atomically(folder / "regret.png", curves.png)
    summary = tables.result_report(result)
    heading = "Stopping times" if result.settings.get("identify") else "Final regret"
    table = Section(heading, [_HOW_TO_READ, *summary.sections[0].blocks])
    report = replace(summary, sections=[table, Section("Curves", [curves]), _pulls_section(result, plots)])
    _write_page_and_tables(folder, report, [Entry({}, FILE_NAME, result)], command or _as_python(result))


def write_sweep_outputs(folder: Path, title: str, entries: Sequence[Entry], recipe: str, warnings: list[str]) -> None:
    """Write a sweep's plots/, page and tables. `recipe` is the text that repeats the work."""
    if not entries:  # the tables and plots of an earlier sweep stay
        write_page(folder / "report.html", Report(title, [], warnings))
        return
    plots = _PlotFolder(folder / "plots")
    sections = [_cells_section(entries)]
    for key in entries[0].swept:
        add = partial(plots.add, f"against {key}", f"Final regret against {key}")
        sections.append(Section(f"Regret against {key}", list(starmap(add, trend_figures(entries, key)))))
    sections.append(_curves_section(entries, plots))
    if not entries[0].swept:
        sections.append(_pulls_section(entries[0].result, plots))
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
    return Section("Final regret", [_HOW_TO_READ, tables.agents_table(rows), *notes(distinct, "footnote")])


def _curves_section(entries: Sequence[Entry], plots: _PlotFolder) -> Section:
    blocks: list[Block] = []
    if len(entries) > MAX_CURVE_PLOTS:
        advice = "For any other, take its file from table.csv and call load_result(file).plot()."
        blocks.append(Note(f"{SAMPLED_CURVE_PLOTS} of {len(entries)} cells. {advice}", "footnote"))
        entries = [entries[round(place)] for place in np.linspace(0, len(entries) - 1, SAMPLED_CURVE_PLOTS)]
    for swept, _, result in entries:
        blocks.append(plots.add("curves", _CURVES, regret_figure(result, SMALL), describe(swept)))
    return Section("Curves", blocks)


def _pulls_section(result: Runs, plots: _PlotFolder) -> Section:
    description = "Each arm's share of the pulls by round, for each agent"
    return Section("Pulls of each arm", [plots.add("pulls", description, pulls_figure(result), wide=True)])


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
