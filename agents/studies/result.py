"""What a sweep and a suite share: the aggregates over their tasks, and the outcome of their tuning."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from agents.benchmark.records import Entry, shared_goal
from agents.benchmark.tables import HINDSIGHT_MARKS
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import counted, describe
from agents.studies import aggregates
from agents.studies.aggregates import STATISTICS, Aggregate, Statistic, aggregates_of, shares_of
from agents.studies.tuning import Tuning
from offline_bandit_env.checks import Floats, unknown_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """A finished sweep or suite, which prints as a table of the aggregates. Each cell of a sweep is a task."""

    entries: list[Entry]
    reference: str  #: The label of the agent whose mean regret counts as 1 on each task.
    tuning: dict[str, Tuning]  #: What was tried and chosen, by the label of each agent that was tuned.

    @property
    def labels(self) -> list[str]:
        """The agents' labels, in the order in which they were given."""
        return list(self.entries[0].result.records)

    @property
    def shares(self) -> dict[str, Floats]:
        """Each run's regret over the reference's mean on that task, by label, with a row per run and a column per task.

        A task on which that mean is not above 0 is left out. Every task gives as many runs as that with the fewest.
        """
        return {label: shares_of(self._regret(label), self._regret(self.reference)).T for label in self.labels}

    def aggregate(self, label: str) -> Aggregate:
        """Return the mean, the interquartile mean and the median of the `shares` of a `label`, with their intervals."""
        floor = 0.0 if self._regret(label).min() >= 0 else -math.inf
        band = self._bootstrap(aggregates_of, label, self.reference).clip(floor)
        return Aggregate(*(Statistic(*ends) for ends in band.T))

    def probability_of_improvement(self, agent: str, other: str) -> Statistic:
        """Return the probability that a run of `agent` has less regret than one of `other`, on a random task.

        Both are labels. A tie counts as half.
        """
        probability, low, high = self._bootstrap(aggregates.probability_of_less, agent, other).clip(0, 1)
        # Resampling finds no doubt in runs that were all won, so that case has the bound of Clopper and Pearson.
        surest = 0.025 ** (1 / (self.runs * len({entry.result.seeds[0] for entry in self.compared})))
        return Statistic(probability, np.minimum(low, surest), np.maximum(high, 1 - surest))

    def plot_profiles(self) -> "Figure":
        """Return a Matplotlib figure of the fraction of each agent's runs whose share is at most a threshold."""
        from agents.studies.plots import profiles_figure  # Matplotlib is slow to load

        return profiles_figure(self.shares, self._profile, self.metric)

    def _profile(self, label: str, thresholds: Floats) -> Floats:
        def fractions(regret: Floats, reference: Floats) -> Floats:
            shares = shares_of(regret, reference)
            return np.array([(shares <= threshold).mean(axis=(-2, -1)) for threshold in thresholds])

        return self._bootstrap(fractions, label, self.reference).clip(0, 1)

    def differences(self, agent: str, other: str) -> Aggregate:
        def subtracted(regret: Floats, rival: Floats, reference: Floats) -> Floats:
            return aggregates_of(regret, reference) - aggregates_of(rival, reference)

        return Aggregate(*(Statistic(*ends) for ends in self._bootstrap(subtracted, agent, other, self.reference).T))

    @cached_property
    def ranking(self) -> dict[str, Aggregate]:
        if len(self.labels) < 2 or not self.compared:
            return {}
        return dict(sorted(((label, self.aggregate(label)) for label in self.labels), key=lambda pair: pair[1].mean))

    @cached_property
    def improvements(self) -> dict[str, Statistic]:
        best, *others = self.ranking
        return {label: self.probability_of_improvement(best, label) for label in others}

    @cached_property
    def metric(self) -> str:
        return shared_goal(entry.result for entry in self.entries)

    @cached_property
    def runs(self) -> int:
        """Of each task, for the aggregates."""
        return min(len(entry.result.seeds) for entry in self.entries)

    @cached_property
    def compared(self) -> list[Entry]:
        if self.metric == "mean_return":
            return []
        return [entry for entry in self.entries if self._of_task(entry, self.reference).mean() > 0]

    def _of_task(self, entry: Entry, label: str) -> Floats:
        return entry.result.records[label].metrics[self.metric][: self.runs]

    def _regret(self, label: str) -> Floats:
        if label not in self.labels:
            raise unknown_name("agent", label, self.labels)
        if not self.compared:
            raise ValueError(_why_no_shares(self))
        return np.array([self._of_task(entry, label) for entry in self.compared])

    def _bootstrap(self, statistic: Callable[..., Floats], *labels: str) -> Floats:
        first_seeds = [entry.result.seeds[0] for entry in self.compared]
        return aggregates.bootstrap(statistic, [self._regret(label) for label in labels], first_seeds)

    def _report(self) -> Report:
        return Report("", study_sections(self))

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


def _why_no_shares(study: StudyResult) -> str:
    if study.metric == "mean_return":
        return "there are no aggregates, as an env with no reference_return has no regret"
    return f"there are no aggregates, as the reference, {study.reference}, has no regret on any task"


def marked(study: StudyResult, label: str) -> str:
    flags = {entry.result.records[label].hindsight for entry in study.entries}
    return next(HINDSIGHT_MARKS[flag] for flag in (True, None, False) if flag in flags)


def what_is_aggregated(study: StudyResult) -> Iterator[str]:
    measure = study.metric.replace("_", " ")
    size = f"{counted(len(study.compared), 'task')} of {counted(study.runs, 'run')}"
    yield f"Each run's {measure} is a share of the mean of {study.reference} on its task, over {size}. Lower is better."
    if left_out := len(study.entries) - len(study.compared):
        yield f"Tasks on which {study.reference} has no {measure} are left out, {left_out:,} in all."


def study_sections(study: StudyResult) -> list[Section]:
    return [*aggregates_section(study), *tuning_section(study)]


def aggregates_section(study: StudyResult) -> Iterator[Section]:
    if study.ranking:
        rows: list[list[str]] = []
        for label, aggregate in study.ranking.items():
            beaten = repr(study.improvements[label]) if rows else ""
            rows.append([label + marked(study, label), *map(repr, aggregate), beaten])
        table = Table(["Agent", *STATISTICS, "Beaten by the first"], rows, best_first=True)
        remarks = [
            *what_is_aggregated(study),
            "IQM is the interquartile mean. The last column is the probability that the first agent's run is better.",
            "In brackets are 95% intervals from a stratified bootstrap. They hold for these tasks, not for others.",
        ]
        yield Section("Over all tasks", [table, *notes(remarks, "footnote")])
    elif not study.compared:
        yield Section("", notes([f"Note: {_why_no_shares(study)}."], "footnote"))


def tuning_section(study: StudyResult) -> Iterator[Section]:
    if study.tuning:
        rows = []
        for label in study.labels:
            if tuning := study.tuning.get(label):
                rows.append([label, describe(tuning.chosen), ", ".join(tuning.edges) or "no", f"{len(tuning.tried):,}"])
            else:
                rows.append([label, "not tuned", "", "1"])
        remarks = [next(iter(study.tuning.values())).method]
        if any(tuning.edges for tuning in study.tuning.values()):
            remarks.append("Where a winner lies on the edge of its grid, a wider grid may find a better one.")
        table = Table(["Agent", "Chosen", "On the edge", "Settings"], rows, text_columns=3)
        yield Section("Tuning", [table, *notes(remarks, "footnote")])
