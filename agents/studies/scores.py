"""What a suite measured: each agent's regret as a share of a reference's, with its table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from agents.benchmark.tables import step_word
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import counted, interval
from agents.studies.result import StudyResult, marked, tuning_section
from offline_bandit_env.checks import Floats, unknown_name
from offline_bandit_env.suites import CONTROL_SUITES, DOMAIN_LOG_ROWS, LABELLED_SUITES

if TYPE_CHECKING:
    import polars as pl

FEW_PROBLEMS = 5  # fewer leave too few degrees of freedom, so the interval takes those of the tasks


class Score(NamedTuple):
    """An agent's regret on a suite as a share of the reference agent's, or the difference of two such shares."""

    ratio: float  #: The estimate. A share below 1 means less regret than the reference.
    low: float  #: The lower end of its 95% interval, by a jackknife over the problems. With one task it is NaN.
    high: float  #: The upper end.


@dataclass(frozen=True, eq=False, repr=False)
class SuiteResult(StudyResult):
    """The outcome of `run_suite`, which prints as a table of the scores."""

    tasks: list[tuple[str, str]]  #: The problem and the site of each task.
    regret: dict[str, Floats]  #: The mean regret on each task, in units of its `reward_sds`, by agent label.
    settings: dict[str, Any]  #: The settings of the suite, such as "runs" and "seed".
    reward_sds: Floats  #: Each task's reward standard deviation.

    @property
    def scores(self) -> dict[str, Score]:
        """Each agent's total regret divided by the reference agent's, by label, with the best first."""
        ranked = sorted(self.regret, key=lambda agent: self.regret[agent].sum())
        return {agent: self._share(self.regret[agent]) for agent in ranked}

    def compare(self, agent: str, other: str) -> Score:
        """Return the difference between two agents' scores, paired by task. The labels are as in `Result.compare`."""
        for name in (agent, other):
            if name not in self.regret:
                raise unknown_name("agent", name, self.regret)
        return self._share(self.regret[agent] - self.regret[other], signed=True)

    def to_frame(self) -> "pl.DataFrame":
        """Return a Polars frame with a row for each task and agent.

        It has the mean "regret" in the reward's units, "regret_in_sds", and its "ratio" to the reference agent's.
        """
        import polars as pl

        return pl.DataFrame(task_rows(self))

    def _report(self) -> Report:
        return suite_report(self)

    def _share(self, regret: Floats, signed: bool = False) -> Score:
        return share_of(regret, self.regret[self.reference], [problem for problem, _ in self.tasks], signed=signed)


def task_rows(result: SuiteResult) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for agent, regrets in result.regret.items():
        columns = regrets.tolist(), result.regret[result.reference].tolist(), result.reward_sds.tolist()
        for (problem, site), own, base, sd in zip(result.tasks, *columns, strict=True):
            regret = {"regret": own * sd, "regret_in_sds": own, "ratio": own / base if base else math.nan}
            rows.append({"problem": problem, "site": site, "agent": agent, **regret})
    return rows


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
    logarithmic = not signed and all(np.count_nonzero(own) > 1 and own.min() >= 0 for own, _ in groupings)
    error = max(_jackknife_error(own, base, logarithmic) for own, base in groupings)
    degrees = max(_degrees_of_freedom(base) for _, base in groupings)
    margin = float(stdtrit(degrees, 0.975)) * error
    if logarithmic:
        return Score(ratio, ratio * math.exp(-margin), ratio * math.exp(margin))
    return Score(ratio, ratio - margin if signed else max(ratio - margin, 0.0), ratio + margin)


def _jackknife_error(regret: Floats, reference: Floats, logarithmic: bool) -> float:
    ratios = (regret.sum() - regret) / (reference.sum() - reference)
    if logarithmic:
        ratios = np.log(ratios)
    return math.sqrt((len(ratios) - 1) * ratios.var())


def _degrees_of_freedom(reference: Floats) -> float:
    """By Satterthwaite's formula, as a few groups with large regrets carry most of the variance."""
    variances = reference**2
    return float(min(variances.sum() ** 2 / (variances**2).sum(), len(reference) - 1))


def suite_report(result: SuiteResult) -> Report:
    settings = result.settings
    horizons = settings["horizons"]
    rounds = f"{horizons[0]:,} to {horizons[-1]:,}" if len(horizons) > 1 else f"{horizons[0]:,}"
    hindsight = ", V from hindsight" if settings["hindsight"] else ""
    tasks = counted(len(result.tasks), "task")
    unit = f"{step_word(result.entries[0].result)}s"
    title = f"{settings['suite']}: {tasks}, {rounds} {unit}, {settings['runs']:,} paired runs each{hindsight}"
    headings = ("Agent", "Score", "95% interval", "Paired difference from the best", "Tasks lost")
    table = Table(headings, list(_rows(result)), best_first=True)
    return Report(title, [Section("", [table, *notes(_footnotes(result), "footnote")]), *tuning_section(result)])


def _rows(result: SuiteResult) -> Iterator[list[str]]:
    scores = result.scores
    best = next(iter(scores))
    for agent, (ratio, low, high) in scores.items():
        behind = result.compare(agent, best)
        difference = f"{behind.ratio:+.2f} ({interval(behind.low, behind.high, '{:+.2f}'.format)})"
        lost = (result.regret[agent] > result.regret[result.reference]).sum()
        ends = interval(low, high, "{:.2f}".format)
        name = agent + marked(result, agent)
        yield [name, f"{ratio:.2f}", ends, "best" if agent == best else difference, f"{lost:,}"]


def _footnotes(result: SuiteResult) -> Iterator[str]:
    settings = result.settings
    reference = result.reference
    yield f"A score is the agent's total regret over that of {reference}. A task is lost if its regret is higher."
    if settings["source"] in ("flights", "table", "bikes") or settings["bias_bound"] is not None:
        yield f"Agents that need V, a bound on the log's bias, get {_bound_given(settings)}"
    problems = len({problem for problem, _ in result.tasks})
    few = f"tasks too, as there are fewer than {FEW_PROBLEMS} problems. It is only rough"
    groups = few if problems < FEW_PROBLEMS else f"the {problems:,} problems"
    yield f"The interval comes from a jackknife over {groups}."
    if settings["source"] == "bikes":
        yield "A problem is a month. The demand is real, from 2011. The depot and its costs are invented."
    elif settings["source"] in LABELLED_SUITES:
        others = f"up to {DOMAIN_LOG_ROWS:,} rows of the {'earlier' if settings['ordered'] else 'other'} domains"
        yield f"A task is a domain, and regret counts mistakes. The log has one random arm for each of {others}."
    elif settings["source"] in CONTROL_SUITES:
        yield "A problem is a scenario. Regret is the return lost against a controller that knows the physics."
    elif settings["source"] != "envs":
        binary = settings["tasks_of_0_and_1"]
        rewards = f"Rewards are 0 or 1 in {binary:,} of the {len(result.tasks):,} tasks, and normal in the others."
        yield "All rewards are 0 or 1." if binary == len(result.tasks) else rewards
        yield "A task's true means are sample means, whose noise looks like drift."
    for entry in settings["notes"]:
        yield f"In {entry['tasks']:,} of the tasks, {entry['agent']} {entry['note']}."


def _bound_given(settings: dict[str, Any]) -> str:
    if settings["hindsight"]:
        return "each arm's true shift. That is hindsight, which no real experiment has."
    if settings["bias_bound"] is not None:
        return f"{settings['bias_bound']}."
    if settings["source"] == "bikes":
        return "none, so they ignore the log."
    too_short = settings["tasks_too_short_for_advice"]
    exception = f" They ignore the log in the {too_short:,} tasks where it has fewer than three periods."
    return f"an estimate from the task's log.{exception if too_short else ''}"
