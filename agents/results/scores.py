"""What a suite measured: each agent's regret on every task, as a share of a reference's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from offline_bandit_env.checks import Floats, unknown_name

if TYPE_CHECKING:
    import polars as pl

RESAMPLES = 4000
FEW_PROBLEMS = 10  # resampling fewer, and nothing else, would give too narrow an interval


class Score(NamedTuple):
    """A share of the reference's regret, with its 95% interval. One task has NaN for the interval."""

    ratio: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class SuiteResult:
    """The outcome of `run_suite`. `tasks` holds the problem and the site of each task."""

    tasks: list[tuple[str, str]] = field(repr=False)
    regret: dict[str, Floats] = field(repr=False)  # each agent's mean on each task, in the task's reward SDs
    reference: str
    settings: dict[str, Any]

    @property
    def scores(self) -> dict[str, Score]:
        """Each agent's total regret over the reference's, the best first."""
        ranked = sorted(self.regret, key=lambda agent: self.regret[agent].sum())
        return {agent: self._share(self.regret[agent]) for agent in ranked}

    def compare(self, agent: str, other: str) -> Score:
        """The score of `agent` less that of `other`, paired by task. Below zero favours `agent`."""
        for name in {agent, other} - self.regret.keys():
            raise unknown_name("agent", name, self.regret)
        return self._share(self.regret[agent] - self.regret[other])

    def to_frame(self) -> "pl.DataFrame":
        """A row for each task and agent, with the regret in reward SDs and its ratio to the reference's."""
        import polars as pl

        return pl.DataFrame(task_rows(self))

    def _share(self, regret: Floats) -> Score:
        return share_of(regret, self.regret[self.reference], [problem for problem, _ in self.tasks])


def task_rows(result: SuiteResult) -> list[dict[str, Any]]:
    reference = result.regret[result.reference].tolist()
    return [
        {"problem": problem, "site": site, "agent": agent, "regret": own, "ratio": own / base if base else math.nan}
        for agent, regret in result.regret.items()
        for (problem, site), own, base in zip(result.tasks, regret.tolist(), reference, strict=True)
    ]


def share_of(regret: Floats, reference: Floats, problems: Sequence[str]) -> Score:
    """A ratio of sums over tasks. The bootstrap draws problems and, where they are few, tasks within each."""
    pairs, labels = np.column_stack([regret, reference]), np.array(problems)
    ratio = float(regret.sum() / reference.sum()) if reference.any() else math.nan
    if np.count_nonzero(reference) < 2:
        return Score(ratio, math.nan, math.nan)
    rng, groups = np.random.default_rng(0), [pairs[labels == name] for name in np.unique(labels)]
    picks, sums = rng.multinomial(len(groups), np.full(len(groups), 1 / len(groups)), RESAMPLES), 0
    for group, times in zip(groups, picks.T, strict=True):
        if len(groups) < FEW_PROBLEMS:
            sums += rng.multinomial(times * len(group), np.full(len(group), 1 / len(group))) @ group
        else:
            sums += np.outer(times, group.sum(axis=0))
    own, base = np.asarray(sums).T
    low, high = np.quantile(own[base > 0] / base[base > 0], [0.025, 0.975])
    return Score(ratio, float(low), float(high))
