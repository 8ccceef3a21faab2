"""What a suite measured: each agent's regret on every task, as a share of a reference's, and its table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from agents.benchmark.tables import HINDSIGHT_MARKS
from agents.reporting.report import Report, Section, Table, notes
from offline_bandit_env.checks import Floats, unknown_name

if TYPE_CHECKING:
    import polars as pl

FEW_PROBLEMS = 5  # fewer leave too few degrees of freedom, so the interval takes those of the tasks


class Score(NamedTuple):
    """An agent's regret on a suite as a share of the reference agent's, or the difference of two such shares.

    The 95% confidence interval comes from a jackknife over the suite's problems, and is NaN if there is only one task.

    Attributes:
        ratio: The estimate. A share below 1 means less regret than the reference.
        low: The lower end of its confidence interval.
        high: The upper end of its confidence interval.
    """

    ratio: float
    low: float
    high: float


@dataclass(frozen=True, eq=False, repr=False)
class SuiteResult:
    """The outcome of `run_suite`, which prints as a table of the scores.

    Attributes:
        tasks: The problem and the site of each task.
        regret: The mean regret by agent label, with one value per task, in units of that task's reward standard
            deviation.
        reference: The label of the agent that the scores are relative to.
        settings: The settings of the suite, such as "runs" and "seed".
        reward_sds: Each task's reward standard deviation.
    """

    tasks: list[tuple[str, str]]
    regret: dict[str, Floats]
    reference: str
    settings: dict[str, Any]
    reward_sds: Floats

    @property
    def scores(self) -> dict[str, Score]:
        """Each agent's total regret divided by the reference agent's, by label, with the best first."""
        ranked = sorted(self.regret, key=lambda agent: self.regret[agent].sum())
        return {agent: self._share(self.regret[agent]) for agent in ranked}

    def compare(self, agent: str, other: str) -> Score:
        """Estimate the difference between two agents' scores, paired by task.

        Args:
            agent: The label of one agent.
            other: The label of the agent whose score is subtracted.

        Returns:
            The difference with its 95% confidence interval. A negative difference favours `agent`.
        """
        for name in (agent, other):
            if name not in self.regret:
                raise unknown_name("agent", name, self.regret)
        return self._share(self.regret[agent] - self.regret[other], signed=True)

    def to_frame(self) -> "pl.DataFrame":
        """List the result as a Polars data frame.

        Returns:
            One row per task and agent, with the mean "regret" in the units of the reward, "regret_in_sds" in the task's
            reward standard deviations, and its "ratio" to the reference agent's.
        """
        import polars as pl

        return pl.DataFrame(task_rows(self))

    def __repr__(self) -> str:
        return suite_report(self).text()

    def _repr_html_(self) -> str:
        return suite_report(self).html()

    def _share(self, regret: Floats, signed: bool = False) -> Score:
        return share_of(regret, self.regret[self.reference], [problem for problem, _ in self.tasks], signed=signed)


def task_rows(result: SuiteResult) -> list[dict[str, object]]:
    """The rows of tasks.csv: one per task and agent."""
    reference = result.regret[result.reference].tolist()
    return [
        {
            "problem": problem,
            "site": site,
            "agent": agent,
            "regret": own * sd,
            "regret_in_sds": own,
            "ratio": own / base if base else math.nan,
        }
        for agent, regret in result.regret.items()
        for (problem, site), sd, own, base in zip(
            result.tasks, result.reward_sds.tolist(), regret.tolist(), reference, strict=True
        )
    ]


def share_of(regret: Floats, reference: Floats, problems: Sequence[str], *, signed: bool = False) -> Score:
    """A ratio of sums over tasks, with a Student interval from a jackknife that leaves out one problem at a time.

    Regrets are skewed, so the interval is built on the ratio's logarithm, unless `regret` is a `signed` difference.
    """
    ratio = float(regret.sum() / reference.sum()) if reference.any() else math.nan
    if np.count_nonzero(reference) < 2:
        return Score(ratio, math.nan, math.nan)
    _, problem = np.unique(problems, return_inverse=True)
    by_problem = np.bincount(problem, regret).astype(float), np.bincount(problem, reference).astype(float)
    n_problems = np.count_nonzero(by_problem[1])
    groupings = [by_problem] if n_problems > 1 else []
    if n_problems < FEW_PROBLEMS:
        groupings.append((regret, reference))
    # Leaving out the only group with any regret would give the logarithm of 0.
    logarithmic = not signed and all(np.count_nonzero(own) > 1 for own, _ in groupings)
    error = max(_jackknife_error(own, base, logarithmic) for own, base in groupings)
    degrees = max(_degrees_of_freedom(base) for _, base in groupings)
    margin = float(stdtrit(degrees, 0.975)) * error
    if logarithmic:
        return Score(ratio, ratio * math.exp(-margin), ratio * math.exp(margin))
    return Score(ratio, ratio - margin if signed else max(ratio - margin, 0.0), ratio + margin)


def _jackknife_error(regret: Floats, reference: Floats, logarithmic: bool) -> float:
    """The standard error of the ratio of the two sums, or of its logarithm."""
    ratios = (regret.sum() - regret) / (reference.sum() - reference)
    if logarithmic:
        ratios = np.log(ratios)
    return math.sqrt((len(ratios) - 1) * ratios.var())


def _degrees_of_freedom(reference: Floats) -> float:
    """By Satterthwaite's formula, as a few groups with large regrets carry most of the variance."""
    variances = reference**2
    return float(min(variances.sum() ** 2 / (variances**2).sum(), len(reference) - 1))


def suite_report(result: SuiteResult) -> Report:
    """Each agent's score, with the footnotes needed to judge it."""
    headings = ("Agent", "Score", "95% interval", "Paired difference from the best", "Tasks lost")
    table = Table(headings, _rows(result), best_first=True)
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
        flags = [entry["hindsight"] for entry in result.settings["notes"] if entry["agent"] == agent]
        mark = next((HINDSIGHT_MARKS[flag] for flag in (True, None) if flag in flags), "")
        rows.append([agent + mark, f"{score.ratio:.2f}", _interval(score), difference, f"{lost:,}"])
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
