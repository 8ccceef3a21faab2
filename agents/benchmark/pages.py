"""The page, the plots and the tables in the folder of a finished benchmark."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from agents.benchmark import tables
from agents.benchmark.latex import latex_regret_table
from agents.benchmark.plots import CURVE_TITLES, METRIC_TITLES, curve_figure, curve_names, pulls_figure
from agents.benchmark.records import RUN_SETTINGS, Entry, Runs, entry_rows, shared_goal
from agents.benchmark.store import FILE_NAME
from agents.reporting.plots import encode_figure
from agents.reporting.report import Note, Plot, Section, notes, write_csv, write_page
from agents.reporting.wording import WHAT_REGRET_IS, describe_versions
from agents.storage import check_writable, file_name, write_atomically
from offline_bandit_env.scenarios import CONTROL_ID

_KINDS_OF_PLOT = ("against", "aggregates", "curves", "improvement", "profiles", "pulls", "tasks")
_PAIRED = "All agents played the same seeds. A paired difference whose 95% interval excludes 0 is more than noise."
_WHAT_SIMPLE_REGRET_IS = (
    "Simple regret, where a table has it, is what each later round would lose if the arm that the agent recommends at "
    "the end were kept."
)
_WHAT_RETURNS_ARE = (
    "A return is the sum of an episode's rewards, so higher is better. The mean return is the area under the learning "
    "curve, where each step carries the return of its episode. The final return is that of the last tenth of a run."
)


class PlotFolder:
    """Has a PDF of each plot of the page, and none of an earlier page."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._taken: set[str] = set()
        check_writable(folder)
        for earlier in [file for kind in _KINDS_OF_PLOT for file in folder.glob(f"{kind}*.pdf")]:
            earlier.unlink()

    def add(self, kind: str, description: str, figure: Figure, caption: str = "", wide: bool = False) -> Plot:
        name = file_name(f"{kind} {caption}".strip().replace(" = ", "=").replace(", ", ","), self._taken)
        write_atomically(self._folder / f"{name}.pdf", encode_figure(figure, "pdf"))
        return Plot(f"{description}. {caption}".strip(), encode_figure(figure, "png"), caption, wide)


def write_outputs(result: Runs, folder: Path, command: str | None) -> None:
    """Write a benchmark's regret.png, plots/, page and tables. Without a command, the page repeats it in Python."""
    plots = PlotFolder(folder / "plots")
    entries = [Entry({}, FILE_NAME, result)]
    curves = [_curve_plot(plots, result, name) for name in curve_names(result)]
    write_atomically(folder / "regret.png", curves[0].png)
    summary = tables.result_report(result)
    table = Section(METRIC_TITLES[shared_goal([result])], [how_to_read(result), *summary.sections[0].blocks])
    sections = [table, Section("Curves", curves), *pulls_sections(result, plots)]
    write_csv(folder / "table.csv", entry_rows(entries))
    write_atomically(folder / "table.tex", latex_regret_table(entries).encode())
    ending = how_to_repeat(entries, command or _as_python(result))
    write_page(folder / "report.html", replace(summary, sections=[*sections, ending]))


def how_to_repeat(entries: Sequence[Entry], recipe: str) -> Section:
    versions = dict.fromkeys(describe_versions(entry.result.versions) for entry in entries)
    return Section("To repeat it", [Note(recipe, "code"), *notes(versions, "footnote")])


def how_to_read(result: Runs) -> Note:
    if result.env_id == CONTROL_ID:
        return Note(f"{_WHAT_RETURNS_ARE} Regret, where a table has it, is better when lower. {_PAIRED}")
    further = _WHAT_SIMPLE_REGRET_IS if tables.step_word(result) == "round" else _WHAT_RETURNS_ARE
    return Note(f"{WHAT_REGRET_IS} {_PAIRED} {further}")


def _curve_plot(plots: PlotFolder, result: Runs, name: str) -> Plot:
    kind = "curves" if name == curve_names(result)[0] else f"curves {name}"
    description = f"{CURVE_TITLES.get(name, name)} by {tables.step_word(result)}"
    return plots.add(kind, description, curve_figure(result, name), wide=True)


def pulls_sections(result: Runs, plots: PlotFolder) -> list[Section]:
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
