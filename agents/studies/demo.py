"""A first look at the problem: four ways to treat a log, on a route where it helps and on one where it misleads."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from agents.benchmark.jobs import Cell
from agents.benchmark.lineup import entrants
from agents.benchmark.plots import draw_curves
from agents.benchmark.records import Entry, Runs, estimate
from agents.benchmark.runner import Study
from agents.benchmark.store import write_runs
from agents.benchmark.tensorboard import write_cells
from agents.reporting.exports import write_page
from agents.reporting.plots import add_legend, encode_figure, finish_axes, new_figure
from agents.reporting.report import Note, Plot, Report, Section, Table, notes
from agents.storage import new_run_folder, write_atomically
from offline_bandit_env.scenarios import make_env


class Route(NamedTuple):
    """A scenario of the flights."""

    verdict: str  # on its log
    airports: str


ROUTES = {
    "flights-lga-atl": Route("The log helps", "LaGuardia to Atlanta"),
    "flights-lga-den": Route("The log misleads", "LaGuardia to Denver"),
}
# What each agent does with the log.
APPROACHES = {
    "ada-ucb": "ignores the log",
    "warm-thompson": "trusts the log",
    "ada-min-ucb": "is told a bound (hindsight)",
    "auto-ucb": "learns how far to trust it",
}
TITLE = "Which airline arrives on time? Real flights from New York in 2013"
PROBLEM = (
    "The log is January to June. Each agent then books 10,000 flights at the on-time",
    "rates of July to December. Regret counts the late arrivals that the best airline",
    "would have avoided, so lower is better.",
)


def play_routes(runs: int, seed: int) -> dict[str, Runs]:
    """A result for each route, by its scenario."""
    study = Study([Cell(make_env(scenario), entrants(list(APPROACHES)), runs, seed) for scenario in ROUTES])
    study.play(progress="Running")
    return dict(zip(ROUTES, study.runs.values(), strict=True))


def demo_report(results: dict[str, Runs]) -> Report:
    """The table, with what a reader needs to judge it. Its lines fit a terminal of 80 columns."""
    headings = ["Agent", "", *(route.verdict for route in ROUTES.values())]
    rows = [
        [name, use, *(_regret_text(result, name) for result in results.values())] for name, use in APPROACHES.items()
    ]
    runs = len(next(iter(results.values())).seeds)
    footnotes = [
        f"Each figure is the mean regret of {runs:,} runs, with its 95% margin.",
        f"The routes are {' and '.join(route.airports for route in ROUTES.values())}.",
        "They were picked to illustrate. The flights suite has 145 such tasks.",
        "The bound is the largest true shift of a rate, which only hindsight knows.",
    ]
    sections = [
        Section("", notes(PROBLEM)),
        Section("", [Table(headings, rows, text_columns=2)]),
        Section("", notes(footnotes, "footnote")),
    ]
    return Report(TITLE, sections)


def save_demo(results: dict[str, Runs], out: Path) -> Path:
    """Write the results, the plot, the page and the TensorBoard runs into a new numbered folder, and return it."""
    folder = new_run_folder(out)
    entries = [Entry({"scenario": scenario}, f"{scenario}.json", result) for scenario, result in results.items()]
    for entry in entries:
        write_runs(folder / entry.file, entry.result)
    write_cells(folder, entries)
    png = encode_figure(_curves(results), "png")
    write_atomically(folder / "regret.png", png)
    _, table, footnotes = demo_report(results).sections
    plot = Plot("Cumulative regret by round, on both routes", png, wide=True)
    page = Report(TITLE, [Section("", [Note(" ".join(PROBLEM)), plot]), table, footnotes])
    write_page(folder / "report.html", page)
    return folder


def _regret_text(result: Runs, name: str) -> str:
    regret = estimate(result.regret[name])
    return f"{regret.mean:.1f} ±{regret.high - regret.mean:.1f}"


def _curves(results: dict[str, Runs]) -> Figure:
    figure = new_figure(9, 3.8)
    panels = figure.subplots(1, len(results), sharey=True)
    for axes, (scenario, result) in zip(panels, results.items(), strict=True):
        route = ROUTES[scenario]
        lines = draw_curves(axes, result)
        finish_axes(axes, f"{route.verdict}: {route.airports}", "Flights booked", "")
    panels[0].set_ylabel("Regret: avoidable late arrivals")
    add_legend(figure, {f"{name} {APPROACHES[name]}": line for name, line in lines.items()}, columns=2)
    return figure
