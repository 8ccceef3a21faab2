"""What every loop notes about its runs, and how an error in one is reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from agents.engine.compiler import NotCompilableError
from offline_bandit_env.base_env import BanditEnv
from offline_bandit_env.checks import Floats, Integers

MAX_COLUMNS = 50
NOT_GIVEN = -1


def pull_columns(env: BanditEnv) -> list[str]:
    n_arms = len(env.instance.arms)
    if not _counts_by_rank(env):
        return list(env.instance.arms)
    ranks = [f"rank {rank + 1}" for rank in range(min(n_arms, MAX_COLUMNS))]
    return [*ranks[:-1], f"ranks {MAX_COLUMNS} to {n_arms}"] if n_arms > MAX_COLUMNS else ranks


def _counts_by_rank(env: BanditEnv) -> bool:
    """Where runs differ in their arms, or these are many. With contexts, arms have no rank."""
    return env.redraws_its_arms or (len(env.instance.arms) > MAX_COLUMNS and not env.has_contexts)


class Scoresheet:
    """Each array has a row a run, except `pulls`."""

    def __init__(self, env: BanditEnv, runs: int, checkpoints: int) -> None:
        n_arms = len(env.instance.arms)
        self.curves = np.empty((runs, checkpoints))  # cumulative regret
        self.pulls = np.zeros((checkpoints, len(pull_columns(env))))  # of all runs together
        self.columns: Integers = np.tile(np.arange(n_arms), (runs, 1))  # each arm's in `pulls`
        self.tallies = np.zeros((runs, 2, n_arms))  # each arm's pulls, and its total reward
        self.worse_pulls = np.zeros(runs)
        self.recommended = np.full(runs, NOT_GIVEN)
        self.dropped_logs = 0  # runs in which a guard gave up some arm's log
        self.invalid_arms: set[str] = set()
        self._gaps = np.empty((runs, n_arms))
        self._by_rank, self._has_gaps = _counts_by_rank(env), not env.has_contexts
        self._latest: Any = None

    def open(self, run: int, instance: Any) -> None:
        self.note_truth(run, instance)
        if self._by_rank:
            self.columns[run] = np.minimum(self._gaps[run].argsort().argsort(), MAX_COLUMNS - 1)

    def note_truth(self, run: int, instance: Any) -> None:
        if instance is not self._latest:
            self._latest, self._latest_gaps = instance, instance.gaps if self._has_gaps else 0.0
            self.invalid_arms.update(instance.invalid_arms)
        self._gaps[run] = self._latest_gaps

    def simple_regret(self) -> Floats | None:
        """Unless told, the arm of the best mean reward among those with at least half the pulls of the most pulled."""
        if not self._has_gaps:
            return None
        pulls, totals = self.tallies.transpose(1, 0, 2)
        means = np.where(2 * pulls >= pulls.max(axis=1, keepdims=True), totals / np.maximum(pulls, 1), -np.inf)
        picks = means == means.max(axis=1, keepdims=True)  # equal ones are equally likely
        told = self.recommended != NOT_GIVEN
        picks[told] = self.recommended[told, None] == np.arange(pulls.shape[1])
        return np.asarray((self._gaps * picks).sum(axis=1) / picks.sum(axis=1))


class Place:
    """Where a loop is. The round is 0 during a reset."""

    def __init__(self, label: str) -> None:
        self.label, self.seed, self.round = label, 0, 0

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """The error keeps its type, so that whoever catches it still does."""
        try:
            yield
        except NotCompilableError:
            raise
        except Exception as error:
            when = f"in round {self.round:,}" if self.round else "at the reset"
            where = f"agent {self.label}, seed {self.seed}" + ("" if str(error).endswith(when) else f", {when}")
            if error.args == (str(error),):
                error.args = (f"{error} ({where})",)
            else:
                error.add_note(f"({where})")
            raise
