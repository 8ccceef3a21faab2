"""A result's tables: in a report, and in LaTeX."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from agents.benchmark.records import Entry, Runs, summary_rows
from agents.reporting.exports import latex_table, latex_text
from agents.reporting.report import Note, Report, Section, Table, notes
from agents.reporting.wording import number

HINDSIGHT_MARKS = {False: "", True: " (hindsight)", None: " (hindsight?)"}  # after a label or a number
_LATEX_NOTES = (
    r"Mean regret $\pm$ its 95\% margin. Bold: the lowest.",
    r"$\dagger$ Ties with it, by the paired 95\% interval.",
)
_INVALID_NOTE = r"$\ast$ Some true shift exceeds the bias bound $V$."


def result_report(result: Runs) -> Report:
    """Each agent's final regret, with the footnotes needed to judge it."""
    warnings = []
    invalid = invalid_bound(result)
    if invalid:
        warnings.append(f"the bias bound is invalid: {invalid}. An agent that heeds V may settle on a wrong arm.")
    table = identification_table(result) if result.settings.get("identify") else final_regret_table(agent_rows(result))
    section = Section("", [table, *notes(footnotes(result), "footnote")])
    return Report(_title(result), [section], warnings)


def final_regret_table(rows: Sequence[dict[str, str] | Note]) -> Table:
    """The `agent_rows` of one or more results, with the columns that any of them has."""
    headings = list(dict.fromkeys(heading for row in rows if isinstance(row, dict) for heading in row))
    cells = [[row.get(heading, "n/a") for heading in headings] if isinstance(row, dict) else row for row in rows]
    return Table(headings, cells, best_first=True, split_at=headings.index("Median") if headings else None)


def agent_rows(result: Runs) -> list[dict[str, str]]:
    """Each agent's formatted cells by heading, the best agent first."""
    rows = summary_rows(result)
    scale = max(row["mean_regret"] for row in rows)
    simple_scale = 10 * max(row["simple_regret"] or 0 for row in rows)
    table = []
    for row in rows:
        interval = _interval(row["difference_low"], row["difference_high"], scale, "+")
        difference = f"{number(row['difference'], scale, '+')} ({interval})"
        cells = {
            "Agent": _marked(result, row["agent"]),
            "Regret": number(row["mean_regret"], scale),
            "95% interval": _interval(row["low"], row["high"], scale),
            "Paired difference from the best": "best" if row is rows[0] else difference,
        }
        if row["best_arm_share"] is not None:
            cells["On best arm"] = f"{row['best_arm_share']:.1%}"
        cells["Median"] = number(row["median_regret"], scale)
        cells["95th percentile"] = number(row["p95_regret"], scale)
        if row["simple_regret"] is not None:
            cells["Simple regret"] = number(row["simple_regret"], simple_scale)
        table.append(cells)
    return table


def identification_table(result: Runs) -> Table:
    """How soon each agent stopped, and how often it was wrong, with 95% intervals. The quickest comes first."""
    rows = summary_rows(result)
    scale = 10 * max(row["simple_regret"] for row in rows)
    cells = []
    for row in rows:
        times = (
            f"{row['stopping_time_low']:,.0f} to {row['stopping_time_high']:,.0f}" if len(result.seeds) > 1 else "n/a"
        )
        regrets = _interval(row["simple_regret_low"], row["simple_regret_high"], scale)
        errors = f"{row['error_rate']:.1%} ({row['error_rate_low']:.1%} to {row['error_rate_high']:.1%})"
        cells.append(
            [
                _marked(result, row["agent"]),
                f"{row['stopping_time']:,.0f} ({times})",
                f"{row['stopped']:.0%}",
                errors if row["stopped"] else "n/a",
                f"{number(row['simple_regret'], scale)} ({regrets})",
            ]
        )
    return Table(["Agent", "Stopping time", "Stopped", "Error rate", "Simple regret"], cells, best_first=True)


def footnotes(result: Runs) -> list[str]:
    """What a reader needs to judge the table: each exploration term, each guard that acted, each slow loop."""
    labels_by_fact = defaultdict(list)
    remarks = []
    for label, record in result.records.items():
        if record.level:
            labels_by_fact[f"Exploration term {record.level}"].append(label)
        if record.why_not_compiled:
            labels_by_fact[f"Gymnasium loop ({record.why_not_compiled})"].append(label)
        if record.note:
            remarks.append(f"{label} {record.note}")
        if record.runs_with_dropped_log:
            runs = f"{record.runs_with_dropped_log:,} of {len(result.seeds):,} runs"
            remarks.append(f"{label} found V contradicted and dropped an arm's log in {runs}")
    if result.settings.get("identify"):
        remarks.append(
            "A run that did not stop counts with the horizon. An error is a stop on an arm that is not the best"
        )
    if result.settings.get("wrappers"):
        labels_by_fact["Wrappers"] = result.settings["wrappers"]
    return [f"{fact}: {', '.join(labels)}" for fact, labels in labels_by_fact.items()] + remarks


def invalid_bound(result: Runs) -> str | None:
    """Says on which arms V was too small, if on any."""
    arms = result.invalid_arms
    if not arms:
        return None
    bound = "V or V′, in some state," if "n_states" in result.settings else "V"
    return f"the true shift exceeds {bound} on {len(arms)} of {result.settings['n_arms']} arms ({', '.join(arms[:10])})"


def subject(result: Runs) -> str:
    """The name of the scenario or the log that was played."""
    settings = result.settings
    name = str(settings.get("scenario") or PurePath(settings.get("online_log", "Given means")).name)
    return f"{name}, lower is better" if settings.get("goal") == "min" else name


def latex_regret_table(entries: Sequence[Entry]) -> str:
    """Whichever are more, settings or agents, run down the page."""
    swept, _, results = zip(*entries, strict=True)
    keys = [latex_text(key) for key in swept[0]]
    agents = [latex_text(agent) for agent in results[0].records]
    settings = [[latex_text(str(value)) for value in values.values()] for values in swept]
    if not keys:
        keys = ["Scenario"]
        settings = [[latex_text(subject(result))] for result in results]
    for names, result in zip(settings, results, strict=True):
        if result.invalid_arms:
            names[-1] += r"$^\ast$"
    cells = [_latex_cells(result) for result in results]
    remarks = [*_LATEX_NOTES, _INVALID_NOTE] if any(result.invalid_arms for result in results) else _LATEX_NOTES
    if len(results) >= len(agents):
        rows = [[*keys, *agents], *([*names, *row] for names, row in zip(settings, cells, strict=True))]
        return latex_table(rows, len(keys), remarks)
    heading = [", ".join(keys) if swept[0] else "Agent", *map(", ".join, settings)]
    return latex_table([heading, *zip(agents, *cells, strict=True)], 1, remarks)


def _latex_cells(result: Runs) -> list[str]:
    rows = summary_rows(result)
    cells = {}
    scale = rows[-1]["mean_regret"]
    for row in rows:
        mean = number(row["mean_regret"], scale).replace(",", "{,}")
        margin = number(row["high"] - row["mean_regret"], scale).replace(",", "{,}")
        if row["mean_regret"] == rows[0]["mean_regret"]:
            mean = rf"\mathbf{{{mean}}}"
        elif row["difference_low"] <= 0:
            mean = rf"{{}}^\dagger {mean}"
        cells[row["agent"]] = f"${mean}$" if math.isnan(row["high"]) else rf"${mean} \pm {margin}$"
        cells[row["agent"]] += HINDSIGHT_MARKS[result.records[row["agent"]].hindsight]
    return [cells[agent] for agent in result.records]


def _marked(result: Runs, label: str) -> str:
    return label + HINDSIGHT_MARKS[result.records[label].hindsight]


def _title(result: Runs) -> str:
    settings = result.settings
    batches = f" in batches of {settings['batch']:,}" if settings["batch"] > 1 else ""
    rounds = f"{settings['horizon']:,} rounds{batches}"
    runs = f"{settings['runs']:,} paired runs"
    if result.partial:
        runs = f"PARTIAL: {len(result.seeds):,} of {runs}"
    sizes = [f"{settings[name]:,} {name.removeprefix('n_')}" for name in sorted(settings) if name.startswith("n_")]
    return f"{subject(result)}: {', '.join(sizes)}, {rounds}, {runs}"


def _interval(low: float, high: float, scale: float, sign: str = "") -> str:
    return "n/a" if math.isnan(low) else f"{number(low, scale, sign)} to {number(high, scale, sign)}"
