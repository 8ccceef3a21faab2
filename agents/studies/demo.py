"""A first look at the problem: four ways to treat a log, on a route where it helps and on one where it misleads."""

from pathlib import Path

from agents.benchmark.jobs import Cell
from agents.benchmark.lineup import entrants
from agents.benchmark.plots import draw_curves
from agents.benchmark.records import Entry, Runs, estimate
from agents.benchmark.runner import Study
from agents.benchmark.store import write_runs
from agents.benchmark.tensorboard import write_cells
from agents.reporting.plots import add_legend, encode_figure, finish_axes, new_figure
from agents.reporting.report import Note, Plot, Report, Section, Table, notes, write_page
from agents.storage import write_atomically
from offline_bandit_env.scenarios import make_env

ROUTES = {"flights-lga-atl": "LaGuardia to Atlanta", "flights-lga-den": "LaGuardia to Denver"}
VERDICTS = ("The log helps", "The log misleads")  # on each route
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
    study = Study([Cell(make_env(scenario), entrants(list(APPROACHES)), runs, seed) for scenario in ROUTES])
    study.play(progress="Running")
    return dict(zip(ROUTES, study.runs.values(), strict=True))


def demo_report(results: dict[str, Runs]) -> Report:
    """The table, with what a reader needs to judge it. Its lines fit a terminal of 80 columns."""
    rows = []
    for name, use in APPROACHES.items():
        regrets = [estimate(result.regret[name]) for result in results.values()]
        rows.append([name, use, *(f"{regret.mean:.1f} ±{regret.high - regret.mean:.1f}" for regret in regrets)])
    footnotes = [
        f"Each figure is the mean regret of {len(next(iter(results.values())).seeds):,} runs, with its 95% margin.",
        f"The routes are {' and '.join(ROUTES.values())}.",
        "They were picked to illustrate. The flights suite has 145 such tasks.",
        "The bound is the largest true shift of a rate, which only hindsight knows.",
    ]
    table = Table(["Agent", "", *VERDICTS], rows, text_columns=2)
    return Report(TITLE, [Section("", notes(PROBLEM)), Section("", [table]), Section("", notes(footnotes, "footnote"))])


def save_demo(results: dict[str, Runs], folder: Path) -> None:
    entries = [Entry({"scenario": scenario}, f"{scenario}.json", result) for scenario, result in results.items()]
    for entry in entries:
        write_runs(folder / entry.file, entry.result)
    write_cells(folder, entries)

    figure = new_figure(9, 3.8)
    for axes, verdict, scenario in zip(figure.subplots(1, len(ROUTES), sharey=True), VERDICTS, ROUTES, strict=True):
        lines = draw_curves(axes, results[scenario])
        finish_axes(axes, f"{verdict}: {ROUTES[scenario]}", "Flights booked", "")
    figure.axes[0].set_ylabel("Regret: avoidable late arrivals")
    add_legend(figure, {f"{name} {APPROACHES[name]}": line for name, line in lines.items()}, columns=2)
    plot = Plot("Cumulative regret by round, on both routes", encode_figure(figure, "png"), wide=True)
    write_atomically(folder / "regret.png", plot.png)
    opening = Section("", [Note(" ".join(PROBLEM)), plot])
    write_page(folder / "report.html", Report(TITLE, [opening, *demo_report(results).sections[1:]]))
