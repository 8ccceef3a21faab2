"""A result's table in a report, with its footnotes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import PurePath

from agents.benchmark.records import Runs, main_metric, summary_by_agent
from agents.reporting.report import Note, Report, Section, Table, notes
from agents.reporting.wording import interval, number
from offline_bandit_env.control.scenarios import CONTROL_SCENARIOS
from offline_bandit_env.core import RETURNS

HINDSIGHT_MARKS = {False: "", True: " (hindsight)", None: " (hindsight?)"}  # after a label or a number


def result_report(result: Runs) -> Report:
    invalid = invalid_bound(result)
    warning = f"the bias bound is invalid: {invalid}. An agent that heeds V may settle on a wrong arm."
    rows = _stopping_rows(result) if result.settings.get("identify") else regret_rows(result)
    section = Section("", [agents_table(list(rows)), *notes(footnotes(result), "footnote")])
    return Report(_title(result), [section], [warning] if invalid else [])


def agents_table(rows: Sequence[dict[str, str] | Note]) -> Table:
    headings = list(dict.fromkeys(heading for row in rows if isinstance(row, dict) for heading in row))
    cells = [[row.get(heading, "n/a") for heading in headings] if isinstance(row, dict) else row for row in rows]
    return Table(headings, cells, best_first=True, split_at=headings.index("Median") if "Median" in headings else None)


def regret_rows(result: Runs) -> Iterator[dict[str, str]]:
    rows = summary_by_agent(result)
    name = measured(result)
    scale = max(abs(row[f"mean_{name}"]) for row in rows.values())
    simple_scale = 10 * max(row["simple_regret"] or 0 for row in rows.values())
    return_scale = max(abs(row.get("mean_return", 0)) for row in rows.values())
    for rank, (label, row) in enumerate(rows.items()):
        difference = _with_interval(row, "difference", partial(number, scale=scale, sign="+"))
        cells = {
            "Agent": label + HINDSIGHT_MARKS[result.records[label].hindsight],
            "Regret" if name == "regret" else "Mean return": number(row[f"mean_{name}"], scale),
            "95% interval": interval(row["low"], row["high"], partial(number, scale=scale)),
            "Paired difference from the best": difference if rank else "best",
            "On best arm": "" if row["best_arm_share"] is None else f"{row['best_arm_share']:.1%}",
            "Median": number(row[f"median_{name}"], scale),
            "95th percentile": number(row["p95_regret"], scale) if name == "regret" else "",
            **{name.replace("_", " ").capitalize(): number(row[name], return_scale) for name in RETURNS if name in row},
            "Simple regret": "" if row["simple_regret"] is None else number(row["simple_regret"], simple_scale),
        }
        yield {heading: cell for heading, cell in cells.items() if cell or heading == "Agent"}


def measured(result: Runs) -> str:
    return main_metric(result).removeprefix("mean_")


def step_word(result: Runs) -> str:
    return "round" if "Bandit" in result.env_id else "step"


def action_word(result: Runs) -> str:
    return "arm" if "Bandit" in result.env_id else "action"


def _stopping_rows(result: Runs) -> Iterator[dict[str, str]]:
    rows = summary_by_agent(result)
    scale = 10 * max(row["simple_regret"] for row in rows.values())
    for label, row in rows.items():
        yield {
            "Agent": label + HINDSIGHT_MARKS[result.records[label].hindsight],
            "Stopping time": _with_interval(row, "stopping_time", "{:,.0f}".format),
            "Stopped": f"{row['stopped']:.0%}",
            "Error rate": _with_interval(row, "error_rate", "{:.1%}".format) if row["stopped"] else "n/a",
            "Simple regret": _with_interval(row, "simple_regret", partial(number, scale=scale)),
        }


def footnotes(result: Runs) -> list[str]:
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
        remarks.append("A run that did not stop counts with the horizon. An error is a stop on any arm but the best")
    if (reference := result.settings.get("reference_return")) is not None:
        remarks.append(f"Regret is the reference return, {reference:,g}, less the mean return")
        if result.settings.get("scenario") in CONTROL_SCENARIOS:
            remarks.append("A scenario's default reference is a controller that is told the true physics, in hindsight")
    if result.settings.get("wrappers"):
        labels_by_fact["Wrappers"] = result.settings["wrappers"]
    return [f"{fact}: {', '.join(labels)}" for fact, labels in labels_by_fact.items()] + remarks


def invalid_bound(result: Runs) -> str | None:
    arms = result.invalid_arms
    if not arms:
        return None
    bound = "V or V′, in some state," if "n_states" in result.settings else "V"
    how_many = f"{len(arms)} of {result.settings['n_arms']} {action_word(result)}s"
    return f"the true shift exceeds {bound} on {how_many} ({', '.join(arms[:10])})"


def subject(result: Runs) -> str:
    settings = result.settings
    name = str(settings.get("scenario") or PurePath(settings.get("online_log", "Given means")).name)
    if "online_env" in settings:
        name = "your own env" if "<" in settings["online_env"] else settings["online_env"].removeprefix("__main__:")
    if "shift" in settings:
        name += f", shift {settings['shift']:g}"
    return f"{name}, lower is better" if settings.get("goal") == "min" else name


def _title(result: Runs) -> str:
    settings = result.settings
    batches = f" in batches of {settings['batch']:,}" if settings["batch"] > 1 else ""
    rounds = f"{settings['horizon']:,} {step_word(result)}s{batches}"
    runs = f"{settings['runs']:,} paired runs"
    if result.partial:
        runs = f"PARTIAL: {len(result.seeds):,} of {runs}"
    words = {name: name.removeprefix("n_").replace("arm", action_word(result)) for name in sorted(settings)}
    sizes = [f"{settings[name]:,} {word}" for name, word in words.items() if name.startswith("n_")]
    return f"{subject(result)}: {', '.join([*sizes, rounds, runs])}"


def _with_interval(row: Mapping[str, float], name: str, text: Callable[[float], str]) -> str:
    return f"{text(row[name])} ({interval(row[f'{name}_low'], row[f'{name}_high'], text)})"
