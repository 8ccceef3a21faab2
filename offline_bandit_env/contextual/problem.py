"""One problem with contexts, which agents never see, and the user's tables from which it is read."""

import math
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env import checks
from offline_bandit_env.checks import ColumnNames, Floats, Frame, Integers, is_frame, read_only, whole_number
from offline_bandit_env.core import Info
from offline_bandit_env.data import Transitions, read_propensities
from offline_bandit_env.distributions import DISTRIBUTIONS
from offline_bandit_env.minari import from_minari, is_minari_dataset

MAX_CONTEXTUAL_ARMS = 100
MAX_FEATURES = 1024
MAX_CONTEXTS = 10**6  # of a table or a log
MAX_TABLE_ENTRIES = 10**8  # rows times features
LABEL_SIGMA = 0.3  # about the error of a linear fit to labels
_OFFLINE_PARTS = ("contexts", "actions", "rewards", "propensities")
_HEADINGS = {"action": "actions", "reward": "rewards", "propensity": "propensities"}
_OFFLINE_FORMS = (
    "offline_log must hold contexts, actions and rewards, and may hold propensities, as a dict or in that order. Or it "
    "is a frame with the features beside the columns action and reward"
)


class Rows(NamedTuple):
    contexts: Floats
    actions: Integers
    rewards: Floats


RowSource: TypeAlias = Rows | Callable[[], Rows]  # a function pickles smaller
_ArmOfLabel: TypeAlias = Mapping[Hashable, int]


@dataclass(frozen=True, init=False, eq=False)
class ContextualInstance:
    """One contextual bandit problem, given by either linear parameters or a table of labels.

    It is an env's `scenario`, or its `env.unwrapped.instance`. Each argument but `labels` is also an attribute.

    Args:
        online_parameters: One row of parameters θ per arm. The arm's mean reward in the context x is θ·x.
        offline_parameters: The parameters behind a simulated log, in the same layout.
        offline_counts: The number of rows in that simulated log, as one count for all arms or one per arm.
        bias_bound: The bound V on the Euclidean distance between an arm's two θ: one number, or one per arm.
        features: The contexts, as an array or a frame. Beside `online_parameters`, None draws them at random.
        labels: For each row of `features`, the one arm that earns 1, or a row with every arm's mean reward.
        offline_log: Your own "contexts", "actions", "rewards" and perhaps "propensities": a dict, a tuple or a frame.
        arms: The arms' names. With None, they are the sorted labels, the columns of a table of means, or numbers.
        reward_law: "gaussian" or "bernoulli". None means the latter for labels that name arms or lie from 0 to 1.
        sigma: The noise level σ. None means 1, or 0.5 for Bernoulli rewards, or 0.3 if their labels name arms.
    """

    arms: tuple[str, ...]
    n_features: int  #: The number of features in a context.
    online_parameters: Floats | None
    offline_parameters: Floats | None
    offline_counts: Integers
    bias_bound: Floats
    reward_law: str
    sigma: float
    features: Floats | None = field(repr=False)
    means: Floats | None = field(repr=False)  #: The mean rewards that any labels imply, by context and arm.
    offline_log: RowSource | None = field(repr=False)
    offline_propensities: Floats | None = field(repr=False)  #: Those of the logged actions, if the log has them.
    feature_names: ColumnNames | None = field(repr=False)  #: The features' names, if a data frame gave them.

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
        table = None if features is None else _feature_table("features", features)
        if table is not None and not len(table):
            raise ValueError("features has no rows")
        feature_names = checks.column_names(features) or checks.column_names(online_parameters)
        online = None
        offline = None
        means = None
        arm_of_label = None
        propensities = None
        if online_parameters is not None:
            sizes = {} if table is None else {"features": table.shape[1]}
            online = _parameters("online_parameters", online_parameters, feature_names, **sizes)
            n_features = online.shape[1]
            names = checks.check_names(arms, len(online))
        elif table is None:
            raise ValueError("labels need features, with a row for each label")
        else:
            n_features = table.shape[1]
            means, names, arm_of_label = _read_labels(labels, len(table), arms)
        n_arms = whole_number("the number of arms", len(names), 2, MAX_CONTEXTUAL_ARMS)
        whole_number("the number of features", n_features, 1, MAX_FEATURES)
        reward_law = _reward_law(reward_law, means)
        if offline_parameters is None and offline_counts is None:
            log = _offline_columns(offline_log, feature_names, n_features, names)
            contexts = _logged_contexts(log["contexts"], features, feature_names, n_features)
            actions = _logged_actions(log["actions"], len(contexts), names, arm_of_label)
            rewards = checks.numbers("the log's rewards", log["rewards"], ("rows",), rows=len(contexts))
            if reward_law == "bernoulli" and ((rewards < 0) | (rewards > 1)).any():
                raise ValueError("the log's rewards must be from 0 to 1, as online; or give reward_law='gaussian'")
            offline_log = Rows(contexts, actions, rewards)
            if log.get("propensities") is not None:
                propensities = read_propensities(log["propensities"], len(contexts))
            feature_names = feature_names or checks.column_names(log["contexts"])
            counts = np.bincount(actions, minlength=n_arms)
        elif online is None or offline_log is not None or offline_parameters is None or offline_counts is None:
            raise ValueError("a simulated log needs both sets of parameters and offline_counts, and no offline_log")
        else:
            sizes = {"arms": n_arms, "features": n_features}
            offline = _parameters("offline_parameters", offline_parameters, feature_names, **sizes)
            counts = checks.counts_per_arm(offline_counts, n_arms)
            check_table_size("the log", int(counts.sum()), n_features)
        usual_sigma = LABEL_SIGMA if reward_law == "bernoulli" and arm_of_label else DISTRIBUTIONS[reward_law].sigma
        vars(self).update(
            arms=names,
            n_features=n_features,
            online_parameters=online,
            offline_parameters=offline,
            offline_counts=counts,
            bias_bound=checks.per_arm("bias_bound", bias_bound, n_arms, 0, math.inf, shared=True),
            reward_law=reward_law,
            sigma=usual_sigma if sigma is None else checks.check_sigma(sigma),
            features=table,
            means=means,
            offline_log=offline_log,
            offline_propensities=propensities,
            feature_names=feature_names,
        )

    @property
    def sizes(self) -> dict[str, int]:
        return {"n_arms": len(self.arms), "n_features": self.n_features}

    @property
    def shifts(self) -> Floats | None:
        """The Euclidean distance per arm between its offline and online parameters, or None without both."""
        if self.offline_parameters is None or self.online_parameters is None:
            return None
        return np.asarray(np.linalg.norm(self.offline_parameters - self.online_parameters, axis=1))

    @property
    def invalid_arms(self) -> tuple[str, ...]:
        """The names of the arms that have a simulated log and whose shift exceeds their bias bound."""
        shifts = 0.0 if self.shifts is None else self.shifts
        invalid = (shifts > self.bias_bound * (1 + 1e-9)) & (self.offline_counts > 0)  # the slack absorbs rounding
        return tuple(self.arms[arm] for arm in np.flatnonzero(invalid))


def check_table_size(name: str, rows: int, n_features: int) -> None:
    whole_number(f"the rows of {name}", rows, 0, MAX_CONTEXTS)
    whole_number(f"the rows of {name} times the features", rows * n_features, 0, MAX_TABLE_ENTRIES)


def _reward_law(given: object, means: Floats | None) -> str:
    are_rates = means is not None and bool(((means >= 0) & (means <= 1)).all())
    if given not in (None, "gaussian", "bernoulli"):
        raise checks.unknown_name("reward_law", given, ("gaussian", "bernoulli"))
    if given == "bernoulli" and not are_rates:
        raise ValueError("reward_law 'bernoulli' needs labels that name an arm, or are rates from 0 to 1")
    return "bernoulli" if are_rates and given != "gaussian" else "gaussian"


def _in_order(values: object, names: ColumnNames | None) -> object:
    """A frame of just these columns is put in their order. Anything else is taken by position."""
    if not is_frame(values):
        return values
    wanted = list(names or range(len(values.columns)))
    return values[wanted] if set(values.columns) == set(wanted) else values


def _parameters(name: str, values: object, feature_names: ColumnNames | None, **sizes: int) -> Floats:
    return checks.numbers(name, _in_order(values, feature_names), ("arms", "features"), **sizes)


def _feature_table(name: str, values: object, **sizes: int) -> Floats:
    shape: Sequence[int] = getattr(values, "shape", ())
    if len(shape) == 2:  # refused before it is copied
        check_table_size(name, *shape)
    for heading, column in _columns_of(values).items():
        # NumPy would read some of these as quantities, as it does the postcode "90210".
        kind = str(getattr(column, "dtype", "")).lower()
        has_text = kind == "object" and any(isinstance(cell, str) for cell in np.asarray(column))
        if has_text or kind.startswith(("categor", "enum", "str", "date", "time", "duration")):
            raise ValueError(
                f"{name} must hold numbers, but the column {heading!r} holds text, categories or times. One-hot encode "
                "it, as pandas.get_dummies does, or convert it to numbers if it is a quantity"
            )
    table = checks.shaped(name, values, ("rows", "features"), **sizes)
    check_table_size(name, *table.shape)
    return checks.within(name, table, -checks.MAX_MAGNITUDE, checks.MAX_MAGNITUDE, checks.column_names(values))


def _columns_of(values: object) -> Mapping[Hashable, object]:
    """By heading or place. An array of numbers needs no closer look, and `shaped` reports ragged rows."""
    if is_frame(values):
        return {heading: values[heading] for heading in values.columns}
    if isinstance(values, np.ndarray) and values.dtype != object:
        return {}
    with suppress(ValueError):
        return dict(enumerate(np.array(values, dtype=object, ndmin=2).T))
    return {}


def _read_labels(labels: object, rows: int, arms: object) -> tuple[Floats, tuple[str, ...], _ArmOfLabel | None]:
    """The mean rewards by row and arm, the arms' names, and each label's arm unless the labels are a table of means."""
    given = np.asarray(labels, dtype=object)
    if given.ndim != 1 and given.shape[1:] != (1,):
        means = checks.numbers("labels", labels, ("rows", "arms"), rows=rows)
        headings = checks.column_names(labels)
        names = checks.check_names(headings if arms is None else arms, means.shape[1])
        if headings:
            means = read_only(means[:, np.argsort(_match_arms(headings, names))])
        return means, names, None
    values = names_by_row("labels", given.ravel().tolist(), rows)
    try:
        classes = sorted(set(values))
    except TypeError as error:
        raise ValueError(f"labels must be all numbers or all text: {error}") from None
    if fractions := [value for value in classes if isinstance(value, float) and value % 1]:
        raise ValueError(f"a label names an arm, so it cannot be {fractions[0]:g}; for rewards, give one per arm")
    n_arms = whole_number("the number of different labels", len(classes), 2, MAX_CONTEXTUAL_ARMS)
    if isinstance(arms, Sized) and len(arms) > n_arms:  # some arm is never the right one
        n_arms = whole_number("the number of arms", len(arms), 2, MAX_CONTEXTUAL_ARMS)
    names = checks.check_names(classes if arms is None else arms, n_arms)
    arm_of_label = dict(zip(classes, _match_arms(classes, names), strict=True))
    return read_only(np.eye(n_arms)[[arm_of_label[value] for value in values]]), names, arm_of_label


def names_by_row(name: str, given: object, rows: int) -> list[Any]:
    cells = np.asarray(given, dtype=object)
    if cells.shape != (rows,) or not all(isinstance(cell, Hashable) for cell in cells):
        raise ValueError(f"{name} must be a flat list with one name for each of {rows:,} contexts, not {given!r:.80}")
    if missing := [row for row, cell in enumerate(cells) if checks.is_missing(cell)]:
        raise ValueError(f"{name}[{missing[0]}] is missing; drop such rows")
    return list(cells)


def _match_arms(labels: Sequence[Hashable], names: tuple[str, ...]) -> list[int]:
    named = [position_of(label, names) for label in labels]
    if None not in named:
        return [arm for arm in named if arm is not None]
    positions = list(range(len(labels)))
    are_positions = list(labels) == positions
    names_agree = all(arm in (None, position) for position, arm in enumerate(named))
    if len(labels) != len(names) or not (are_positions or names_agree):
        raise ValueError(f"the label {labels[named.index(None)]!r} is no arm; the arms are {list(names)!r:.200}")
    if any(isinstance(label, str) for label in labels):
        renaming = dict(zip(labels, names, strict=True))
        warnings.warn(f"arms are not the labels' names, so they rename them in order: {renaming!r:.200}", stacklevel=2)
    return positions


def position_of(value: object, names: tuple[str, ...]) -> int | None:
    spellings = [str(value)]
    if isinstance(value, Real) and float(value).is_integer():  # a frame may have turned 7 into 7.0
        spellings += [f"{value:.0f}", f"{value:.1f}"]
    return next((names.index(spelling) for spelling in spellings if spelling in names), None)


def _offline_columns(log: object, feature_names: ColumnNames | None, n_features: int, arms: tuple[str, ...]) -> Info:
    if log is None:
        log = np.empty((0, n_features)), [], []
    if is_minari_dataset(log):
        log = from_minari(log, len(arms))
    if isinstance(log, Transitions):  # whose actions are indices, whatever the arms are called
        indices = checks.whole_numbers("the log's actions", checks.floats("actions", log.actions), len(arms) - 1)
        log = log.observations, np.take(arms, indices), log.rewards, log.propensities
    if isinstance(log, tuple | list) and len(log) <= len(_OFFLINE_PARTS):
        log = dict(zip(_OFFLINE_PARTS, log, strict=False))
    if is_frame(log):
        log = _frame_columns(log, feature_names)
    if not isinstance(log, Mapping) or not log.keys() >= set(Rows._fields):
        raise ValueError(_OFFLINE_FORMS)
    if unknown := [key for key in log if key not in _OFFLINE_PARTS]:
        raise checks.unknown_name("offline_log key", unknown[0], _OFFLINE_PARTS)
    return dict(log)


def _frame_columns(log: Frame, feature_names: ColumnNames | None) -> Info:
    spare = set(log.columns) - set(feature_names or ())  # a feature may be called "propensity" too
    headings = {key: heading for singular, key in _HEADINGS.items() for heading in (singular, key) if heading in spare}
    others = [heading for heading in log.columns if heading not in headings.values()]
    contexts = list(np.asarray(log["contexts"])) if others == ["contexts"] else log[others]
    return {"contexts": contexts} | {key: log[heading] for key, heading in headings.items()}


def _logged_contexts(contexts: object, features: object, names: ColumnNames | None, n_features: int) -> Floats:
    if is_frame(features) and is_frame(contexts) and set(contexts.columns) != set(features.columns):
        raise ValueError(f"the log has the features {[*contexts.columns]!r:.200}, not {[*features.columns]!r:.200}")
    return _feature_table("the log's contexts", _in_order(contexts, names), features=n_features)


def _logged_actions(given: object, rows: int, names: tuple[str, ...], arm_of_label: _ArmOfLabel | None) -> Integers:
    """They are the arms' names. They may also be labels or, where no labels name the arms, the arms' positions."""
    actions = names_by_row("the log's actions", given, rows)
    codes = arm_of_label or {arm: arm for arm in range(len(names))}
    by_name = {action: position_of(action, names) for action in dict.fromkeys(actions)}
    by_code = {action: codes.get(action) for action in by_name}
    # Where only one reading fits every action, that is the one meant.
    reading, other = sorted([by_name, by_code], key=lambda arms: list(arms.values()).count(None))
    other_fits = None not in other.values()
    for action, arm in reading.items():
        if arm is None:
            row = actions.index(action)
            raise ValueError(f"the log's action {action!r} in row {row} is no arm; the arms are {list(names)!r:.200}")
        if other_fits and other[action] != arm:
            raise ValueError(f"the log's action {action!r} is ambiguous: a name or a number. Give names as text")
    return read_only(np.array([reading[action] for action in actions], dtype=np.int64))
