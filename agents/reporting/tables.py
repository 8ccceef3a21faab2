"""The report of a benchmark, and the parts of it that a sweep repeats for each cell."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from agents.reporting.report import Note, Report, Section, Table, notes
from agents.reporting.wording import number
from agents.results.result import HINDSIGHT, HINDSIGHT_BOUND, MAYBE_HINDSIGHT, Result, summary_rows

_HEADINGS = (
    "Agent",
    "Regret",
    "95% interval",
    "Paired difference from the best",
    "On best arm",
    "Median",
    "95th percentile",
    "Simple regret",
)
_NOT_IN_EVERY_ENV = ("On best arm", "Simple regret")


def result_report(result: Result) -> Report:
    """Each agent's final regret, with the footnotes needed to judge it."""
    warnings = []
    invalid = invalid_bound(result)
    if invalid:
        warnings.append(f"the bias bound is invalid: {invalid}. An agent that heeds V may settle on a wrong arm.")
    table = identification_table(result) if result.settings.get("identify") else final_regret_table(agent_rows(result))
    section = Section("", [table, *notes(footnotes(result), "footnote")])
    return Report(_title(result), [section], warnings)


def final_regret_table(rows: Sequence[Sequence[str] | Note]) -> Table:
    """The `agent_rows` of one or more results, under their headings."""
    cells = [row for row in rows if not isinstance(row, Note)]
    kept = [
        column
        for column, heading in enumerate(_HEADINGS)
        if heading not in _NOT_IN_EVERY_ENV or any(row[column] != "n/a" for row in cells)
    ]
    headings = [_HEADINGS[column] for column in kept]
    shown = [row if isinstance(row, Note) else [row[column] for column in kept] for row in rows]
    return Table(headings, shown, best_first=True, split_at=headings.index("Median"))


def agent_rows(result: Result) -> list[list[str]]:
    """One row of formatted cells per agent, the best first."""
    rows = summary_rows(result)
    scale = max(row["mean_regret"] for row in rows)
    simple_scale = 10 * max(row["simple_regret"] or 0 for row in rows)
    cells = []
    for row in rows:
        interval = _interval(row["difference_low"], row["difference_high"], scale, "+")
        cells.append(
            [
                row["agent"] + hindsight_mark(row["note"]),
                number(row["mean_regret"], scale),
                _interval(row["low"], row["high"], scale),
                "best" if row is rows[0] else f"{number(row['difference'], scale, '+')} ({interval})",
                "n/a" if row["best_arm_share"] is None else f"{row['best_arm_share']:.1%}",
                number(row["median_regret"], scale),
                number(row["p95_regret"], scale),
                "n/a" if row["simple_regret"] is None else number(row["simple_regret"], simple_scale),
            ]
        )
    return cells


def identification_table(result: Result) -> Table:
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
                row["agent"] + hindsight_mark(row["note"]),
                f"{row['stopping_time']:,.0f} ({times})",
                f"{row['stopped']:.0%}",
                errors if row["stopped"] else "n/a",
                f"{number(row['simple_regret'], scale)} ({regrets})",
            ]
        )
    return Table(["Agent", "Stopping time", "Stopped", "Error rate", "Simple regret"], cells, best_first=True)


def footnotes(result: Result) -> list[str]:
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


def invalid_bound(result: Result) -> str | None:
    """Says on which arms V was too small, if on any."""
    arms = result.invalid_arms
    if not arms:
        return None
    bound = "V or V′, in some state," if "n_states" in result.settings else "V"
    return f"the true shift exceeds {bound} on {len(arms)} of {result.settings['n_arms']} arms ({', '.join(arms[:10])})"


def subject(result: Result) -> str:
    """The name of the scenario or the log that was played."""
    settings = result.settings
    name = str(settings.get("scenario") or PurePath(settings.get("online_log", "Given means")).name)
    return f"{name}, lower is better" if settings.get("goal") == "min" else name


def hindsight_mark(note: str | None) -> str:
    """What follows a label or a number in a table, if the agent was trained on the problem or told its shifts."""
    if note and (HINDSIGHT in note or HINDSIGHT_BOUND in note):
        return " (hindsight)"
    if note and MAYBE_HINDSIGHT in note:
        return " (hindsight?)"
    return ""


def _title(result: Result) -> str:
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
