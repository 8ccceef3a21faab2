"""The log of a contextual bandit: given, or simulated from parameters."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from offline_bandit_env.checks import ColumnNames, Floats, Integers, read_only
from offline_bandit_env.contextual.problem import ContextualInstance, Rows, RowSource
from offline_bandit_env.data import Dataset, Transitions, pull_transitions, rows_of, sampled_episodes


class ContextualData(Dataset):
    """The offline log of a contextual bandit, which `reset` hands over as `info["offline_data"]`.

    It holds read-only arrays with one row per logged pull, and no true parameter. `len()` is the number of rows.
    """

    def __init__(self, instance: ContextualInstance, recipe: RowSource, rows: Rows | None = None) -> None:
        self._recipe = recipe
        self._propensities = instance.offline_propensities
        self._feature_names = instance.feature_names
        if rows is not None:  # which spares making them again
            self._rows = rows

    @property
    def contexts(self) -> Floats:
        """The context of each pull, with one column per feature."""
        return read_only(self._rows.contexts)

    @property
    def actions(self) -> Integers:
        """The number of the arm that was pulled in each row."""
        return read_only(self._rows.actions)

    @property
    def rewards(self) -> Floats:
        """The reward of each pull."""
        return read_only(self._rows.rewards)

    @property
    def propensities(self) -> Floats:
        """The probability with which the logging policy chose each action, or NaN where it is unknown."""
        return read_only(np.full(len(self), np.nan) if self._propensities is None else self._propensities)

    @property
    def feature_names(self) -> ColumnNames | None:
        """The names of the columns of `contexts`, or None unless a data frame gave them."""
        return self._feature_names

    @cached_property
    def rewards_by_arm(self) -> dict[int, Floats]:
        """For a policy that ignores the contexts. An arm with no rows has an empty array."""
        by_arm = {int(arm): self.rewards[self.actions == arm] for arm in np.unique(self.actions)}
        return defaultdict(partial(np.empty, 0), by_arm)

    @cached_property
    def contents(self) -> tuple[ArrayLike, ...]:  # type: ignore[override]
        return *self._rows, self.propensities

    def __len__(self) -> int:
        return len(self.actions)

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in ("_recipe", "_propensities", "_feature_names")}

    def __repr__(self) -> str:
        return f"ContextualData({len(self):,} rows, {self.contexts.shape[1]} features)"

    @cached_property
    def _rows(self) -> Rows:
        return self._recipe() if callable(self._recipe) else self._recipe

    def transitions(self, max_rows: int | None = None) -> Transitions:
        pulls = pull_transitions(self.contexts, self.actions, self.rewards, self.propensities)
        return rows_of(pulls, sampled_episodes(pulls, np.ones(len(self), dtype=np.int64), max_rows))


def data_of(instance: ContextualInstance, rng: Generator, seed: int) -> ContextualData:
    if instance.offline_parameters is None:
        assert instance.offline_log is not None  # a log that is not simulated is given, if only as no rows
        return ContextualData(instance, instance.offline_log)
    # The least-squares fit is drawn from the truth, and the rewards are then drawn given that fit.
    make_design = partial(_Design, seed, instance.offline_counts, instance.features, instance.n_features)
    design = make_design()
    fits = design.fits(design.predictions(instance.offline_parameters) + rng.normal(0, instance.sigma, design.size))
    recipe = partial(_drawn_again, make_design, fits, instance.sigma)
    return ContextualData(instance, recipe, design.rows_given(fits, instance.sigma))


class _Design:
    def __init__(self, seed: int, counts: Integers, features: Floats | None, n_features: int) -> None:
        self._rng = np.random.Generator(np.random.SFC64(seed))
        self._actions = np.repeat(np.arange(len(counts)), counts)
        self._starts = counts.cumsum()[:-1]
        self.size = int(counts.sum())
        if features is None:
            rows = np.full((self.size, n_features), np.sqrt(0.5))
            normals = self._rng.standard_normal((self.size, n_features - 1))
            rows[:, 1:] = normals / np.sqrt(2 * np.einsum("ij,ij->i", normals, normals))[:, None]
        else:
            rows = features[self._rng.integers(len(features), size=self.size)]
        self._rows = rows
        self._by_arm = np.split(rows, self._starts)
        self._inverses = np.linalg.pinv(np.array([contexts.T @ contexts for contexts in self._by_arm]), hermitian=True)

    def predictions(self, parameters: Floats) -> Floats:
        return np.concatenate([contexts @ theta for contexts, theta in zip(self._by_arm, parameters, strict=True)])

    def fits(self, rewards: Floats) -> Floats:
        parts = zip(np.split(rewards, self._starts), self._by_arm, self._inverses, strict=True)
        return np.array([earned @ contexts @ inverse for earned, contexts, inverse in parts])

    def rows_given(self, fits: Floats, sigma: float) -> Rows:
        noise = self._rng.normal(0, sigma, self.size)
        return Rows(self._rows, self._actions, self.predictions(fits - self.fits(noise)) + noise)


def _drawn_again(make_design: Callable[[], _Design], fits: Floats, sigma: float) -> Rows:
    return make_design().rows_given(fits, sigma)
