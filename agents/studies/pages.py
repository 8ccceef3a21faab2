"""The page, the plots and the tables in the folder of a finished sweep or suite."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import starmap
from pathlib import Path

import numpy as np

from agents.benchmark import tables
from agents.benchmark.latex import MARKS, latex_estimate, latex_names, latex_regret_table, latex_table, latex_text
from agents.benchmark.pages import PlotFolder, how_to_read, how_to_repeat, pulls_sections
from agents.benchmark.plots import CURVE_TITLES, METRIC_TITLES, curve_figure, curve_names
from agents.benchmark.records import Entry, entry_rows
from agents.reporting.report import Block, Note, Report, Section, Table, notes, write_csv, write_page
from agents.reporting.wording import WHAT_REGRET_IS, describe, describe_versions, interval, number
from agents.storage import write_atomically
from agents.studies.aggregates import STATISTICS
from agents.studies.plots import aggregates_figure, improvement_figure, tasks_figure, trend_figures
from agents.studies.result import StudyResult, aggregates_section, marked, tuning_section, what_is_aggregated
from agents.studies.scores import SuiteResult, suite_report, task_rows
from agents.studies.store import write_study

MAX_CURVE_PLOTS = 12
SAMPLED_CURVE_PLOTS = 4  # of a larger sweep


def write_sweep_outputs(folder: Path, title: str, study: StudyResult, recipe: str, warnings: list[str]) -> None:
    """Write a sweep's plots/, page and tables. `recipe` is the text that repeats the work."""
    entries = study.entries
    if not entries:  # the tables and plots of an earlier sweep stay
        write_page(folder / "report.html", Report(title, [], warnings))
        return
    plots = PlotFolder(folder / "plots")
    sections = [*_study_sections(study, plots), _cells_section(study)]
    for key in entries[0].swept:
        heading = f"{METRIC_TITLES[study.metric]} against {key}"
        add = partial(plots.add, f"against {key}", heading)
        sections.append(Section(heading, list(starmap(add, trend_figures(entries, key)))))
    sections.append(_curves_section(entries, plots))
    if not entries[0].swept:
        sections += pulls_sections(entries[0].result, plots)
    _write_tables(folder, study, "table.tex", _latex_tuning(study, "seeds"))
    write_page(folder / "report.html", Report(title, [*sections, how_to_repeat(entries, recipe)], warnings))


def write_suite_outputs(folder: Path, result: SuiteResult) -> None:
    write_csv(folder / "tasks.csv", task_rows(result))
    remarks = _latex_tuning(result, "problems")
    _write_tables(folder, result, "tasks.tex", remarks)
    summary = suite_report(result)
    write_atomically(folder / "table.tex", _latex_scores(result, summary.title, remarks).encode())
    plots = PlotFolder(folder / "plots")
    unit = "" if (result.reward_sds == 1).all() else " in units of each task's reward standard deviation"
    dots = Note(
        "Each dot is one task, and tasks.csv has its numbers. A dot to the right of the line is a task on which the "
        f"agent lost to {result.reference}."
    )
    figure = tasks_figure(result.regret, result.reference, result.scores)
    settings = describe({name: result.settings[name] for name in ("seed", "ordered")})
    sections = [
        Section("", [Note(f"{WHAT_REGRET_IS} It is added up over the tasks{unit}.")]),
        summary.sections[0],
        Section("Task by task", [dots, plots.add("tasks", "Each agent's ratio on every task", figure)]),
        *_study_sections(result, plots),
        Section("", notes([settings, describe_versions(result.entries[0].result.versions)], "footnote")),
    ]
    write_page(folder / "report.html", Report(summary.title, sections))


def _study_sections(study: StudyResult, plots: PlotFolder) -> Iterator[Section]:
    for section in aggregates_section(study):
        blocks = list(section.blocks)
        if study.ranking:
            best = next(iter(study.ranking))
            aggregates = aggregates_figure(study.ranking, study.metric)
            improvement = improvement_figure(best, study.improvements)
            blocks.append(plots.add("aggregates", "Each agent's mean, IQM and median", aggregates))
            blocks.append(plots.add("profiles", "Performance profiles", study.plot_profiles()))
            blocks.append(plots.add("improvement", "The probability of improvement", improvement))
        yield Section(section.heading, blocks)
    for section in tuning_section(study):
        rows: list[list[str] | Note] = []
        for label, tuning in study.tuning.items():
            scale = abs(tuning.tried[0][1])
            rows += [Note(label), *([describe(options), number(figure, scale)] for options, figure in tuning.tried)]
        yield Section(section.heading, [*section.blocks, Table(["Setting", "On the tuning seeds"], rows)])


def _write_tables(folder: Path, study: StudyResult, table_of_tasks: str, remarks: Sequence[str]) -> None:
    write_study(folder, study)
    write_csv(folder / "table.csv", entry_rows(study.entries))
    write_atomically(folder / table_of_tasks, latex_regret_table(study.entries, remarks).encode())
    if study.ranking:
        write_atomically(folder / "aggregates.tex", _latex_aggregates(study, remarks).encode())
    else:
        (folder / "aggregates.tex").unlink(missing_ok=True)


def _latex_tuning(study: StudyResult, held_out: str) -> list[str]:
    names = latex_names(study.labels)[0]
    chosen = [f"{names[label]}, {latex_text(describe(tuning.chosen))}" for label, tuning in study.tuning.items()]
    return [f"Tuned on other {held_out}: {'; '.join(chosen)}."] if chosen else []


def _latex_scores(result: SuiteResult, title: str, remarks: Sequence[str]) -> str:
    names, left_out = latex_names(result.labels)
    scores = result.scores
    best = next(iter(scores))
    rows = [["Agent", "Score", r"95\% interval"]]
    for label, name in names.items():
        ratio, low, high = scores[label]
        score = latex_estimate(ratio, math.nan, 1, ratio == scores[best].ratio, result.compare(label, best).low <= 0)
        rows.append([name + marked(result, label), score, interval(low, high, "${:.2f}$".format)])
    reference = names[result.reference]
    method = f"Total regret as a share of that of {reference}, with a jackknife over problems. Lower is better."
    return latex_table(rows, 1, [f"{latex_text(title)}.", method, MARKS, *left_out, *remarks])


def _latex_aggregates(study: StudyResult, remarks: Sequence[str]) -> str:
    names, left_out = latex_names(study.labels)
    rows = [[name + marked(study, label)] for label, name in names.items()]
    differences = cache(study.differences)
    for column in range(len(STATISTICS)):
        values = {label: study.ranking[label][column] for label in study.labels}
        best = min(values, key=values.__getitem__)
        for row, (label, value) in zip(rows, values.items(), strict=True):
            is_best = value == values[best]
            is_tied = not is_best and differences(label, best)[column].low <= 0
            row.append(latex_estimate(value, value.high - value, 1, is_best, is_tied))
    method = r"IQM: interquartile mean. $\pm$: 95\% margin from a stratified bootstrap."
    notes = [*map(latex_text, what_is_aggregated(study)), method, MARKS, *left_out, *remarks]
    return latex_table([["Agent", *STATISTICS], *rows], 1, notes)


def _cells_section(study: StudyResult) -> Section:
    entries = study.entries
    rows: list[dict[str, str] | Note] = []
    for swept, _, result in entries:
        if swept:
            rows.append(Note(describe(swept)))
        if result.invalid_arms:
            rows.append(Note(f"V is invalid: {tables.invalid_bound(result)}.", "warning"))
        rows += tables.regret_rows(result)
    distinct = dict.fromkeys(note for entry in entries for note in tables.footnotes(entry.result))
    blocks: list[Block] = [how_to_read(entries[0].result), tables.agents_table(rows), *notes(distinct, "footnote")]
    return Section(METRIC_TITLES[study.metric], blocks)


def _curves_section(entries: Sequence[Entry], plots: PlotFolder) -> Section:
    blocks: list[Block] = []
    if len(entries) > MAX_CURVE_PLOTS:
        advice = "For any other, take its file from table.csv and call load_result(file).plot()."
        blocks.append(Note(f"{SAMPLED_CURVE_PLOTS} of {len(entries)} cells. {advice}", "footnote"))
        entries = [entries[round(place)] for place in np.linspace(0, len(entries) - 1, SAMPLED_CURVE_PLOTS)]
    for swept, _, result in entries:
        title = CURVE_TITLES[curve_names(result)[0]]
        blocks.append(plots.add("curves", title, curve_figure(result, is_narrow=True), describe(swept)))
    return Section("Curves", blocks)
