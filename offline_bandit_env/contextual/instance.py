"""One problem with contexts: the truth that agents never see."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env.arrays import (
    check_shape,
    check_size,
    column_names,
    feature_table,
    in_order,
    is_frame,
    numbers,
    read_propensities,
)
from offline_bandit_env.checks import (
    Floats,
    Integers,
    check_names,
    check_sigma,
    per_arm,
    unknown_name,
    whole_counts,
    whole_number,
)
from offline_bandit_env.contextual.arms import MAX_ARMS, read_labels
from offline_bandit_env.contextual.given_log import Rows, log_parts, read_rows
from offline_bandit_env.distributions import DISTRIBUTIONS

MAX_FEATURES = 200
LABEL_SIGMA = 0.3  # about the error of a linear fit to labels


@dataclass(frozen=True, init=False, eq=False)
class ContextualInstance:
    """One contextual bandit problem, given by either linear parameters or a table of labels.

    Give it to the env as `scenario`, or read it from `env.unwrapped.instance`. Each argument except `labels` is also an
    attribute.

    Args:
        online_parameters: One row of parameters θ per arm. The arm's mean reward in the context x is θ·x.
        offline_parameters: The parameters behind a simulated log, in the same layout.
        offline_counts: The number of rows in that simulated log, as one count for all arms or one per arm.
        bias_bound: The bias bound V on the Euclidean distance between an arm's offline and online parameters, as one
            number or one per arm. Infinity means no bound.
        features: The contexts, as an array or a data frame of numbers with one row each. Beside `online_parameters` it
            may be None, and contexts are then drawn at random.
        labels: For each row of `features`, the one arm that earns 1, or a row with every arm's mean reward.
        offline_log: Your own log, in place of a simulated one. It holds "contexts", "actions", "rewards" and, if known,
            "propensities", as a dict or in that order. It may also be a data frame with the features beside the columns
            "action", "reward" and, if known, "propensity".
        arms: The arms' names. With None, they are the sorted labels, the columns of a table of means, or numbers.
        reward_law: The reward distribution, which is "gaussian" or "bernoulli". None means "bernoulli" for labels that
            name arms or lie from 0 to 1, and "gaussian" otherwise.
        sigma: The noise level σ of a reward. None means 1 for Gaussian rewards. For Bernoulli rewards it means 0.5, or
            0.3 if the labels name arms.

    Attributes:
        means: The mean rewards that the labels imply, with one row per context and one column per arm. It is None for a
            problem given by parameters.
        offline_propensities: The probability with which the logging policy chose each logged action, or None if the log
            came without them.
        feature_names: The names of the features, or None unless a data frame gave them.
    """

    arms: tuple[str, ...]
    online_parameters: Floats | None
    offline_parameters: Floats | None
    offline_counts: Integers
    bias_bound: Floats
    reward_law: str
    sigma: float
    features: Floats | None = field(repr=False)
    means: Floats | None = field(repr=False)
    offline_log: Rows | Callable[[], Rows] | None = field(repr=False)
    offline_propensities: Floats | None = field(repr=False)
    feature_names: tuple[Hashable, ...] | None = field(repr=False)

    def __init__(
        self,
        online_parameters: ArrayLike | None = None,
        offline_parameters: ArrayLike | None = None,
        offline_counts: ArrayLike | None = None,
        bias_bound: ArrayLike = math.inf,
        *,
        features: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        offline_log: object = None,
        arms: Sequence[str] | None = None,
        reward_law: str | None = None,
        sigma: float | None = None,
    ) -> None:
        if (online_parameters is None) == (labels is None):
            raise ValueError("give either online_parameters, or features with labels")
        table = None if features is None else feature_table("features", features)
        if table is not None and not len(table):
            raise ValueError("features has no rows")
        feature_names = column_names(features) or column_names(online_parameters)
        online = offline = means = arm_of_label = propensities = None
        if online_parameters is not None:
            online = numbers("online_parameters", in_order(online_parameters, feature_names), ("arms", "features"))
            n_features = online.shape[1]
            check_shape("features", table, (None, n_features), "online_parameters")
            whole_number("the number of arms", len(online), 2, MAX_ARMS)
            names = check_names(range(len(online)) if arms is None else arms, len(online))
        elif table is None:
            raise ValueError("labels need features, with a row for each label")
        else:
            n_features = table.shape[1]
            means, names, arm_of_label = read_labels(labels, len(table), arms)
        n_arms = len(names)
        whole_number("the number of features", n_features, 1, MAX_FEATURES)
        reward_law = _reward_law(reward_law, means)
        if offline_parameters is None and offline_counts is None:
            parts = log_parts(offline_log, feature_names, n_features, n_arms)
            if is_frame(features) and is_frame(parts.contexts) and {*parts.contexts.columns} != {*features.columns}:
                raise ValueError(
                    f"the log has the features {[*parts.contexts.columns]!r:.200}, not {[*features.columns]!r:.200}"
                )
            parts = parts._replace(contexts=in_order(parts.contexts, feature_names))
            feature_names = feature_names or column_names(parts.contexts)
            offline_log = read_rows(parts, n_features, names, arm_of_label, reward_law)
            if parts.propensities is not None:
                propensities = read_propensities(parts.propensities, len(offline_log.actions))
            counts = np.bincount(offline_log.actions, minlength=n_arms)
        elif online is None or offline_log is not None or offline_parameters is None or offline_counts is None:
            raise ValueError(
                "a simulated log needs online_parameters, offline_parameters and offline_counts, and no offline_log"
            )
        else:
            offline = numbers("offline_parameters", in_order(offline_parameters, feature_names), ("arms", "features"))
            check_shape("offline_parameters", offline, online.shape, "online_parameters")
            counts = whole_counts("offline_counts", offline_counts, n_arms)
            check_size("the log", int(counts.sum()), n_features)
        usual_sigma = DISTRIBUTIONS[reward_law].sigma
        if reward_law == "bernoulli" and arm_of_label:
            usual_sigma = LABEL_SIGMA
        vars(self).update(
            arms=names,
            online_parameters=online,
            offline_parameters=offline,
            offline_counts=counts,
            bias_bound=per_arm("bias_bound", bias_bound, n_arms, 0, math.inf, shared=True),
            reward_law=reward_law,
            sigma=usual_sigma if sigma is None else check_sigma(sigma),
            features=table,
            means=means,
            offline_log=offline_log,
            offline_propensities=propensities,
            feature_names=feature_names,
        )

    @property
    def n_features(self) -> int:
        """The number of features in a context."""
        table = self.features if self.online_parameters is None else self.online_parameters
        assert table is not None
        return int(table.shape[1])

    @property
    def shifts(self) -> Floats | None:
        """The Euclidean distance per arm between its offline and online parameters, or None without both."""
        if self.offline_parameters is None or self.online_parameters is None:
            return None
        return np.asarray(np.linalg.norm(self.offline_parameters - self.online_parameters, axis=1))

    @property
    def truth_table(self) -> Floats:
        """What a network could memorise: the rows of its table, or else one row with all its parameters."""
        if self.features is not None and self.means is not None:
            return np.hstack([self.features, self.means])
        return np.asarray(self.online_parameters).reshape(1, -1)

    @property
    def invalid_arms(self) -> tuple[str, ...]:
        """The names of the arms that have a simulated log and whose shift exceeds their bias bound."""
        shifts = self.shifts
        if shifts is None:
            return ()
        invalid = (shifts > self.bias_bound * (1 + 1e-9)) & (self.offline_counts > 0)  # the slack absorbs rounding
        return tuple(self.arms[arm] for arm in np.flatnonzero(invalid))


def changed(instance: ContextualInstance, **values: object) -> ContextualInstance:
    """A copy with other fields, which are known to be right."""
    twin = object.__new__(ContextualInstance)
    vars(twin).update(vars(instance), **values)
    return twin


def _reward_law(given: object, means: Floats | None) -> str:
    are_rates = means is not None and bool(((means >= 0) & (means <= 1)).all())
    if given not in (None, "gaussian", "bernoulli"):
        raise unknown_name("reward_law", given, ("gaussian", "bernoulli"))
    if given == "bernoulli" and not are_rates:
        raise ValueError("reward_law 'bernoulli' needs labels that name an arm, or are rates from 0 to 1")
    if given is None:
        return "bernoulli" if are_rates else "gaussian"
    return str(given)
