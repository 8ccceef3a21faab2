"""The report of a suite."""

import math

from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.tables import hindsight_mark
from agents.results.scores import FEW_PROBLEMS, Score, SuiteResult

_HEADINGS = ("Agent", "Score", "95% interval", "Paired difference from the best", "Tasks lost")


def suite_report(result: SuiteResult) -> Report:
    """Each agent's score, with the footnotes needed to judge it."""
    table = Table(_HEADINGS, _rows(result), best_first=True)
    return Report(_title(result), [Section("", [table, *notes(_footnotes(result), "footnote")])])


def _title(result: SuiteResult) -> str:
    settings = result.settings
    horizons = settings["horizons"]
    rounds = f"{horizons[0]:,} to {horizons[-1]:,}" if len(horizons) > 1 else f"{horizons[0]:,}"
    hindsight = ", V from hindsight" if settings["hindsight"] else ""
    tasks = f"{len(result.tasks):,} tasks" if len(result.tasks) > 1 else "1 task"
    return f"{settings['suite']}: {tasks}, {rounds} rounds, {settings['runs']:,} paired runs each{hindsight}"


def _rows(result: SuiteResult) -> list[list[str]]:
    scores = result.scores
    best = next(iter(scores))
    rows = []
    for agent, score in scores.items():
        behind = result.compare(agent, best)
        difference = "best" if agent == best else f"{behind.ratio:+.2f} ({_interval(behind, '+')})"
        lost = (result.regret[agent] > result.regret[result.reference]).sum()
        note = " ".join(entry["note"] for entry in result.settings["notes"] if entry["agent"] == agent)
        rows.append([agent + hindsight_mark(note), f"{score.ratio:.2f}", _interval(score), difference, f"{lost:,}"])
    return rows


def _footnotes(result: SuiteResult) -> list[str]:
    settings = result.settings
    problems = len({problem for problem, _ in result.tasks})
    method = f"a jackknife over the {problems:,} problems."
    if problems < FEW_PROBLEMS:
        method = f"a jackknife over tasks too, as there are fewer than {FEW_PROBLEMS} problems. It is only rough."
    return [
        f"A score is the agent's total regret over that of {result.reference}. A task is lost if its regret is higher.",
        f"Agents that need V, a bound on the log's bias, get {_bound_given(result)}",
        f"The interval comes from {method}",
        *_about_the_tasks(result),
        *(f"In {entry['tasks']:,} of the tasks, {entry['agent']} {entry['note']}." for entry in settings["notes"]),
    ]


def _about_the_tasks(result: SuiteResult) -> list[str]:
    if result.settings["source"] == "bikes":
        return ["A problem is a month. The demand is real, from 2011. The depot and its costs are invented."]
    binary = result.settings["tasks_of_0_and_1"]
    rewards = f"Rewards are 0 or 1 in {binary:,} of the {len(result.tasks):,} tasks, and normal in the others."
    return [
        "All rewards are 0 or 1." if binary == len(result.tasks) else rewards,
        "A task's true means are sample means, whose noise looks like drift.",
    ]


def _bound_given(result: SuiteResult) -> str:
    settings = result.settings
    if settings["hindsight"]:
        return "each arm's true shift. That is hindsight, which no real experiment has."
    if settings["bias_bound"] is not None:
        return f"{settings['bias_bound']}."
    if settings["source"] == "bikes":
        return "none, so they ignore the log."
    advised = "an estimate from the task's log."
    too_short = settings["tasks_too_short_for_advice"]
    if too_short:
        return f"{advised} They ignore the log in the {too_short:,} tasks where it has fewer than three periods."
    return advised


def _interval(score: Score, sign: str = "") -> str:
    return "n/a" if math.isnan(score.low) else f"{score.low:{sign}.2f} to {score.high:{sign}.2f}"
