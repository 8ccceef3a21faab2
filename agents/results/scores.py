"""What a suite measured: each agent's regret on every task, as a share of a reference's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from offline_bandit_env.checks import Floats, unknown_name

if TYPE_CHECKING:
    import polars as pl

    from agents.reporting.report import Report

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
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()

    def _report(self) -> "Report":
        from agents.reporting.suite_report import suite_report

        return suite_report(self)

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
