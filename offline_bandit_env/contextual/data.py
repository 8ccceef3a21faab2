"""The log that `reset()` hands over."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from offline_bandit_env.arrays import Names, read_only
from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.contextual.given_log import Rows
from offline_bandit_env.contextual.instance import ContextualInstance
from offline_bandit_env.data import Transitions, bandit_transitions, subsample


class ContextualData:
    """The offline log of a contextual bandit, which `reset` hands over as `info["offline_data"]`.

    It holds read-only arrays with one row per logged pull, and no true parameter. `len()` is the number of rows.
    """

    def __init__(
        self,
        recipe: Rows | Callable[[], Rows],
        drawn: Rows | None = None,
        propensities: Floats | None = None,
        feature_names: Names | None = None,
    ) -> None:
        self._recipe = recipe
        self._drawn = drawn
        self._propensities = propensities
        self._feature_names = feature_names

    @property
    def contexts(self) -> Floats:
        """The context of each pull, with one column per feature."""
        return self._rows.contexts

    @property
    def actions(self) -> Integers:
        """The number of the arm that was pulled in each row."""
        return self._rows.actions

    @property
    def rewards(self) -> Floats:
        """The reward of each pull."""
        return self._rows.rewards

    @property
    def propensities(self) -> Floats:
        """The probability with which the logging policy chose each action, or NaN where it is unknown."""
        return read_only(np.full(len(self), np.nan) if self._propensities is None else self._propensities)

    @property
    def feature_names(self) -> Names | None:
        """The names of the columns of `contexts`, or None unless a data frame gave them."""
        return self._feature_names

    def transitions(self, max_rows: int | None = None) -> Transitions:
        """List the log in the form that reinforcement learning libraries take.

        Args:
            max_rows: The largest number of rows to return. A larger log is subsampled at random. None lists it all.

        Returns:
            One row per pull, whose observation is the context.
        """
        return subsample(bandit_transitions(self.contexts, self.actions, self.rewards, self.propensities), max_rows)

    @cached_property
    def rewards_by_arm(self) -> dict[int, Floats]:
        """For a policy that ignores the contexts. An arm with no rows has an empty array."""
        by_arm = {int(arm): self.rewards[self.actions == arm] for arm in np.unique(self.actions)}
        return defaultdict(partial(np.empty, 0), by_arm)

    @property
    def contents(self) -> tuple[Floats | Integers, ...]:
        """The arrays that tell this log from another."""
        return self.contexts, self.actions, self.rewards

    def __len__(self) -> int:
        return len(self.actions)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ContextualData)
            and all(map(np.array_equal, self._rows, other._rows))
            and np.array_equal(self.propensities, other.propensities, equal_nan=True)
        )

    def __getstate__(self) -> dict[str, object]:
        state = {name: value for name, value in vars(self).items() if name not in ("_rows", "rewards_by_arm")}
        return state | {"_drawn": None}

    def __repr__(self) -> str:
        return f"ContextualData({len(self):,} rows, {self.contexts.shape[1]} features)"

    @cached_property
    def _rows(self) -> Rows:
        rows = self._drawn
        if rows is None:
            rows = self._recipe() if callable(self._recipe) else self._recipe
        return Rows(read_only(rows.contexts), read_only(rows.actions), read_only(rows.rewards))


def data_of(instance: ContextualInstance, rng: Generator, seed: int) -> ContextualData:
    """The log of one run: the instance's own, or one simulated from its offline parameters."""
    if instance.offline_parameters is None:
        assert instance.offline_log is not None  # a log that is not simulated is given, if only as no rows
        return ContextualData(
            instance.offline_log, propensities=instance.offline_propensities, feature_names=instance.feature_names
        )
    # The least-squares fit is drawn from the truth, and the rewards are then drawn given that fit.
    make_design = partial(_Design, seed, instance.offline_counts, instance.features, instance.n_features)
    design = make_design()
    fits = design.fits(design.predictions(instance.offline_parameters) + rng.normal(0, instance.sigma, design.size))
    return ContextualData(
        partial(_drawn_again, make_design, fits, instance.sigma),
        drawn=design.rows_given(fits, instance.sigma),
        feature_names=instance.feature_names,
    )


class _Design:
    """The contexts of a simulated log, arm after arm, drawn as the online ones are."""

    def __init__(self, seed: int, counts: Integers, features: Floats | None, n_features: int) -> None:
        self._rng = np.random.Generator(np.random.SFC64(seed))
        self._counts = counts
        self.size = int(counts.sum())
        if features is None:
            rows = np.full((self.size, n_features), np.sqrt(0.5))
            normals = self._rng.standard_normal((self.size, n_features - 1))
            rows[:, 1:] = normals / np.sqrt(2 * np.einsum("ij,ij->i", normals, normals))[:, None]
        else:
            rows = features[self._rng.integers(len(features), size=self.size)]
        self._rows = rows
        self._by_arm = np.split(rows, counts.cumsum()[:-1])
        self._inverses = np.linalg.pinv(np.array([contexts.T @ contexts for contexts in self._by_arm]), hermitian=True)

    def predictions(self, parameters: Floats) -> Floats:
        return np.concatenate([contexts @ theta for contexts, theta in zip(self._by_arm, parameters, strict=True)])

    def fits(self, rewards: Floats) -> Floats:
        parts = zip(np.split(rewards, self._counts.cumsum()[:-1]), self._by_arm, self._inverses, strict=True)
        return np.array([earned @ contexts @ inverse for earned, contexts, inverse in parts])

    def rows_given(self, fits: Floats, sigma: float) -> Rows:
        noise = self._rng.normal(0, sigma, self.size)
        actions = np.repeat(np.arange(len(fits)), self._counts)
        return Rows(self._rows, actions, self.predictions(fits - self.fits(noise)) + noise)


def _drawn_again(make_design: Callable[[], _Design], fits: Floats, sigma: float) -> Rows:
    return make_design().rows_given(fits, sigma)
