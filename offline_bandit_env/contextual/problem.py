"""One problem with contexts, which agents never see, and the user's tables from which it is read."""

import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env import checks
from offline_bandit_env.checks import ColumnNames, Floats, Frame, Integers, is_frame, read_only, whole_number
from offline_bandit_env.data import Transitions, read_propensities
from offline_bandit_env.distributions import DISTRIBUTIONS
from offline_bandit_env.minari import from_minari, is_minari_dataset

MAX_CONTEXTUAL_ARMS = 100
MAX_FEATURES = 200
MAX_FEATURE_VALUE = 1e6
MAX_CONTEXTS = 10**6  # of a table or a log
MAX_TABLE_ENTRIES = 2 * 10**7  # rows times features
LABEL_SIGMA = 0.3  # about the error of a linear fit to labels
_LOG_FORMS = (
    "offline_log must hold contexts, actions and rewards, and may hold propensities, as a dict or in that order. Or it "
    "is a frame with the features beside the columns action and reward"
)


class Rows(NamedTuple):
    """A log, with one row per pull."""

    contexts: Floats
    actions: Integers
    rewards: Floats


class _LogParts(NamedTuple):
    """A log as it was given, not yet checked."""

    contexts: object
    actions: object
    rewards: object
    propensities: object = None
    has_indices: bool = False  # whether the actions are the env's own numbers, and no labels or names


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
    feature_names: ColumnNames | None = field(repr=False)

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
        online = offline = means = arm_of_label = propensities = None
        if online_parameters is not None:
            online = _parameters("online_parameters", online_parameters, feature_names)
            n_features = online.shape[1]
            _check_shape("features", table, (None, n_features), "online_parameters")
            names = checks.check_names(range(len(online)) if arms is None else arms, _arm_count(len(online)))
        elif table is None:
            raise ValueError("labels need features, with a row for each label")
        else:
            n_features = table.shape[1]
            means, names, arm_of_label = _read_labels(labels, len(table), arms)
        whole_number("the number of features", n_features, 1, MAX_FEATURES)
        reward_law = _reward_law(reward_law, means)
        if offline_parameters is None and offline_counts is None:
            parts = _log_parts(offline_log, feature_names, n_features, len(names))
            if is_frame(features) and is_frame(parts.contexts) and {*parts.contexts.columns} != {*features.columns}:
                raise ValueError(
                    f"the log has the features {[*parts.contexts.columns]!r:.200}, not {[*features.columns]!r:.200}"
                )
            parts = parts._replace(contexts=_in_order(parts.contexts, feature_names))
            feature_names = feature_names or checks.column_names(parts.contexts)
            offline_log = _read_rows(parts, n_features, names, arm_of_label, reward_law)
            if parts.propensities is not None:
                propensities = read_propensities(parts.propensities, len(offline_log.actions))
            counts = np.bincount(offline_log.actions, minlength=len(names))
        elif online is None or offline_log is not None or offline_parameters is None or offline_counts is None:
            raise ValueError(
                "a simulated log needs online_parameters, offline_parameters and offline_counts, and no offline_log"
            )
        else:
            offline = _parameters("offline_parameters", offline_parameters, feature_names)
            _check_shape("offline_parameters", offline, online.shape, "online_parameters")
            counts = checks.whole_counts("offline_counts", offline_counts, len(names))
            check_table_size("the log", int(counts.sum()), n_features)
        usual_sigma = LABEL_SIGMA if reward_law == "bernoulli" and arm_of_label else DISTRIBUTIONS[reward_law].sigma
        vars(self).update(
            arms=names,
            online_parameters=online,
            offline_parameters=offline,
            offline_counts=counts,
            bias_bound=checks.per_arm("bias_bound", bias_bound, len(names), 0, math.inf, shared=True),
            reward_law=reward_law,
            sigma=usual_sigma if sigma is None else checks.check_sigma(sigma),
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
    def sizes(self) -> dict[str, int]:
        """The numbers of arms and of features."""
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
        shifts = self.shifts
        if shifts is None:
            return ()
        invalid = (shifts > self.bias_bound * (1 + 1e-9)) & (self.offline_counts > 0)  # the slack absorbs rounding
        return tuple(self.arms[arm] for arm in np.flatnonzero(invalid))


def check_table_size(name: str, rows: int, n_features: int) -> None:
    """Refuse a table with more rows or entries than the limits."""
    whole_number(f"the rows of {name}", rows, 0, MAX_CONTEXTS)
    whole_number(f"the rows of {name} times the features", rows * n_features, 0, MAX_TABLE_ENTRIES)


def _arm_count(n_arms: int) -> int:
    return whole_number("the number of arms", n_arms, 2, MAX_CONTEXTUAL_ARMS)


def _reward_law(given: object, means: Floats | None) -> str:
    are_rates = means is not None and bool(((means >= 0) & (means <= 1)).all())
    if given not in (None, "gaussian", "bernoulli"):
        raise checks.unknown_name("reward_law", given, ("gaussian", "bernoulli"))
    if given == "bernoulli" and not are_rates:
        raise ValueError("reward_law 'bernoulli' needs labels that name an arm, or are rates from 0 to 1")
    if given is None:
        return "bernoulli" if are_rates else "gaussian"
    return str(given)


def _check_shape(name: str, array: Floats | None, shape: tuple[int | None, ...], other: str) -> None:
    """Refuse an array whose shape does not match the argument `other`. A size of None matches any."""
    if array is not None and any(size not in (None, found) for size, found in zip(shape, array.shape, strict=True)):
        needed = ", ".join("any" if size is None else f"{size}" for size in shape)
        raise ValueError(f"{name} has the shape {array.shape}, but must have ({needed}) to match {other}")


def _in_order(values: object, names: ColumnNames | None) -> object:
    """A frame of just these columns is put in their order. Anything else is taken by position."""
    if not is_frame(values):
        return values
    wanted = list(names or range(len(values.columns)))
    if set(values.columns) == set(wanted) and list(values.columns) != wanted:
        return values[wanted]
    return values


def _parameters(name: str, values: object, feature_names: ColumnNames | None) -> Floats:
    return checks.numbers(name, _in_order(values, feature_names), ("arms", "features"))


def _feature_table(name: str, values: object) -> Floats:
    """Contexts, with one row each."""
    shape: Sequence[int] = getattr(values, "shape", ())
    if len(shape) == 2:  # refused before it is copied
        check_table_size(name, rows=shape[0], n_features=shape[1])
    columns = _categorical_columns(values)
    if columns:
        raise ValueError(
            f"{name} must hold numbers, but the column {columns[0]!r} holds text, categories or times. One-hot encode "
            "it, as pandas.get_dummies does, or convert it to numbers if it is a quantity"
        )
    array = checks.numbers(name, values, ("rows", "features"), MAX_FEATURE_VALUE)
    check_table_size(name, rows=len(array), n_features=array.shape[1])
    return array


def _categorical_columns(values: object) -> list[Hashable]:
    """The columns that are no quantities, though NumPy might read them so, as it does the postcode "90210"."""
    if is_frame(values):
        kinds = {column: str(dtype).lower() for column, dtype in zip(values.columns, values.dtypes, strict=True)}
        return [
            column
            for column, kind in kinds.items()
            if kind.startswith(("categor", "enum", "str", "date", "time", "duration"))
            or (kind == "object" and _has_text(np.asarray(values[column]).ravel()))
        ]
    if isinstance(values, np.ndarray) and values.dtype != object:
        return []
    try:
        cells = np.array(values, dtype=object)
    except ValueError:  # ragged rows, which `floats` reports
        return []
    if cells.ndim != 2:
        return []
    with_text: list[Hashable] = [place for place, column in enumerate(cells.T) if _has_text(column)]
    # Rows from csv.reader are all text, and that says nothing about any one column.
    return with_text if len(with_text) < cells.shape[1] else []


def _has_text(cells: Iterable[object]) -> bool:
    return any(issubclass(kind, str) for kind in set(map(type, cells)))


def _read_labels(
    labels: object, rows: int, arms: Sequence[str] | None
) -> tuple[Floats, tuple[str, ...], dict[Hashable, int] | None]:
    """The mean rewards by row and arm, the arms' names, and each label's arm unless the labels are a table of means."""
    given = np.asarray(labels, dtype=object)
    if given.ndim != 1 and given.shape[1:] != (1,):
        means = checks.numbers("labels", labels, ("rows", "arms"))
        _check_shape("labels", means, (rows, None), "features")
        headings = checks.column_names(labels)
        default_names = headings or range(means.shape[1])
        names = checks.check_names(default_names if arms is None else arms, _arm_count(means.shape[1]))
        if headings:
            means = read_only(means[:, np.argsort(_match_arms(headings, names))])
        return means, names, None
    values = given.ravel().tolist()
    if len(values) != rows:
        raise ValueError(f"there are {len(values):,} labels, but features has {rows:,} rows")
    missing = [row for row, value in enumerate(values) if checks.is_missing(value)]
    if missing:
        raise ValueError(f"labels[{missing[0]}] is missing; drop such rows")
    try:
        classes = sorted(set(values))
    except TypeError as error:
        raise ValueError(f"labels must be all numbers or all text, or rows of one length: {error}") from None
    fractions = [value for value in classes if isinstance(value, float) and value % 1]
    if fractions:
        raise ValueError(
            f"a label names the arm that earns 1, so it cannot be {fractions[0]:g}; for rewards, give one per arm"
        )
    whole_number("the number of different labels", len(classes), 2, MAX_CONTEXTUAL_ARMS)
    given_names = checks.listed_names(classes if arms is None else arms)
    names = checks.check_names(given_names, _arm_count(max(len(given_names), len(classes))))
    arm_of_label = dict(zip(classes, _match_arms(classes, names), strict=True))
    return read_only(np.eye(len(names))[[arm_of_label[value] for value in values]]), names, arm_of_label


def _match_arms(labels: Sequence[Hashable], names: tuple[str, ...]) -> list[int]:
    """The arm of each label: that of its name or, if `names` renames the labels, that of its position."""
    named = [_arm_named(label, names) for label in labels]
    if None not in named:
        return [arm for arm in named if arm is not None]
    positions = list(range(len(labels)))
    are_positions = list(labels) == positions
    names_agree = all(arm in (None, position) for position, arm in enumerate(named))
    if len(labels) != len(names) or not (are_positions or names_agree):
        raise ValueError(f"the label {labels[named.index(None)]!r} is no arm; the arms are {list(names)!r:.200}")
    if any(isinstance(label, str) for label in labels):
        renaming = dict(zip(labels, names, strict=True))
        warnings.warn(
            f"arms are not the labels' names, so they rename them by position: {renaming!r:.200}", stacklevel=2
        )
    return positions


def _arm_named(value: object, names: tuple[str, ...]) -> int | None:
    spellings = [str(value)]
    if isinstance(value, Real) and float(value).is_integer():  # a frame may have turned 7 into 7.0
        spellings += [f"{value:.0f}", f"{value:.1f}"]
    return next((names.index(spelling) for spelling in spellings if spelling in names), None)


def _log_parts(log: object, feature_names: ColumnNames | None, n_features: int, n_arms: int) -> _LogParts:
    """Take apart a log that is given as a frame, a sequence, a dict or transitions. None gives an empty log."""
    if log is None:
        return _LogParts(np.empty((0, n_features)), [], [])
    if is_minari_dataset(log):
        log = from_minari(log, n_arms)
    if isinstance(log, Transitions):
        return _LogParts(log.observations, log.actions, log.rewards, log.propensities, has_indices=True)
    if is_frame(log):
        return _frame_parts(log, feature_names, n_features)
    if isinstance(log, tuple | list) and len(log) in (3, 4):
        return _LogParts(*log)
    if not isinstance(log, Mapping):
        raise ValueError(_LOG_FORMS)
    keys = (*Rows._fields, "propensities")
    unknown = [key for key in log if key not in keys]
    if unknown:
        raise checks.unknown_name("offline_log key", unknown[0], keys)
    if not log.keys() >= set(Rows._fields):
        raise ValueError(_LOG_FORMS)
    return _LogParts(**log)


def _frame_parts(log: Frame, feature_names: ColumnNames | None, n_features: int) -> _LogParts:
    others = list(log.columns)

    def take(*spellings: str) -> Frame | None:
        for column in spellings:
            if column in others and column not in (feature_names or ()):
                others.remove(column)
                return log[column]
        return None

    actions = take("actions", "action")
    rewards = take("rewards", "reward")
    if actions is None or rewards is None:
        raise ValueError(_LOG_FORMS)
    # A feature may be called "propensity" too, and then the features are not all there without it.
    has_spare_column = "contexts" in others or len(others) > n_features
    propensities = take("propensities", "propensity") if feature_names or has_spare_column else None
    contexts = list(np.asarray(log["contexts"])) if others == ["contexts"] else log[others]
    return _LogParts(contexts, actions, rewards, propensities)


def _read_rows(
    parts: _LogParts,
    n_features: int,
    arms: tuple[str, ...],
    arm_of_label: Mapping[Hashable, int] | None,
    reward_law: str,
) -> Rows:
    """The parts of a log as arrays, checked against each other and against the problem."""
    if parts.has_indices:
        actions = _read_actions(parts.actions, tuple(map(str, range(len(arms)))), None)
    else:
        actions = _read_actions(parts.actions, arms, arm_of_label)
    contexts = _feature_table("the log's contexts", parts.contexts)
    rewards = checks.numbers("the log's rewards", parts.rewards, ("rows",))
    _check_shape("the log's contexts", contexts, (None, n_features), "the problem's features")
    if not len(contexts) == len(actions) == len(rewards):
        raise ValueError(
            f"the log has {len(contexts):,} contexts, {len(actions):,} actions and {len(rewards):,} rewards"
        )
    if reward_law == "bernoulli" and not ((rewards >= 0) & (rewards <= 1)).all():
        raise ValueError("the log's rewards must be from 0 to 1, as the online ones are; or give reward_law='gaussian'")
    return Rows(contexts, actions, rewards)


def _read_actions(actions: object, names: tuple[str, ...], arm_of_label: Mapping[Hashable, int] | None) -> Integers:
    """An action is an arm's name. It may also be a label or, where no labels name the arms, an arm's position."""
    try:
        values = np.asarray(actions, dtype=object).tolist()
        distinct = dict.fromkeys(values)
    except TypeError:
        distinct = None
    if distinct is None or not isinstance(values, list):
        raise ValueError("the log's actions must be a flat list, with one arm for each row")
    codes = arm_of_label or {arm: arm for arm in range(len(names))}
    by_code = {action: codes[action] for action in distinct if action in codes}
    named = {action: _arm_named(action, names) for action in distinct}
    by_name = {action: arm for action, arm in named.items() if arm is not None}
    for row, action in enumerate(values):
        if action not in by_code and action not in by_name:
            raise ValueError(f"the log's action {action!r} in row {row} is no arm; the arms are {list(names)!r:.200}")
    # Where only one reading fits every action, that is the one meant.
    complete = [reading for reading in (by_code, by_name) if len(reading) == len(distinct)]
    conflicts = [action for action in by_code if by_name.get(action, by_code[action]) != by_code[action]]
    if conflicts and len(complete) != 1:
        action = conflicts[0]
        raise ValueError(
            f"the log's action {action!r} is ambiguous: it may name the arm {names[by_name[action]]!r}, or be the "
            f"number of the arm {names[by_code[action]]!r}. Give the actions as the arms' names, in text"
        )
    arm_of_action = complete[0] if complete else by_code | by_name
    return read_only(np.array([arm_of_action[action] for action in values], dtype=np.int64))
