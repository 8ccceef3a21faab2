"""One problem with contexts: the truth that agents never see."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env.checks import MAX_MAGNITUDE, Floats, Integers, per_arm, unknown_name, whole_counts, whole_number
from offline_bandit_env.instance import check_names, check_sigma

MAX_ARMS, MAX_FEATURES = 100, 200
MAX_ROWS, MAX_CELLS = 10**6, 2 * 10**7  # of a table or a log; cells are rows times features
MAX_FEATURE = 1e6
LABEL_SIGMA = 0.3  # about the error of a linear fit to labels


class Rows(NamedTuple):
    """A log, with a row for each pull."""

    contexts: Floats
    actions: Integers
    rewards: Floats


@dataclass(frozen=True, init=False, eq=False)
class ContextualInstance:
    """Give `online_parameters`, with a row θ for each arm, whose mean reward in the context x is θ·x. Or give `labels`.

    - `features`: The contexts, a row each. With parameters they may be left out, and are then drawn.
    - `labels`: For each row of `features`, the one arm that earns 1, or a row with every arm's mean reward.
    - `offline_log`: The log's `contexts`, `actions` and `rewards`, as a dict or in that order, or a frame.
    - `offline_parameters`, `offline_counts`: In its place, the θ behind a simulated log, and its rows for each arm.
    - `bias_bound`: V, a bound on the Euclidean distance between an arm's offline and online θ.
    - `reward_law`: "gaussian", or "bernoulli" for `labels` from 0 to 1, where that is the default.
    """

    arms: tuple[str, ...]
    online_parameters: Floats | None
    offline_parameters: Floats | None
    offline_counts: Integers
    bias_bound: Floats
    reward_law: str
    sigma: float
    features: Floats | None = field(repr=False)
    means: Floats | None = field(repr=False)  # from the labels: a row for each of `features`, a column an arm
    offline_log: Any = field(repr=False)  # its rows, or a function that gives them; None if simulated

    def __init__(
        self,
        online_parameters: ArrayLike | None = None,
        offline_parameters: ArrayLike | None = None,
        offline_counts: ArrayLike | None = None,
        bias_bound: ArrayLike = math.inf,
        *,
        features: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        offline_log: Any = None,
        arms: Sequence[str] | None = None,
        reward_law: str | None = None,
        sigma: float | None = None,
    ) -> None:
        if (online_parameters is None) == (labels is None):
            raise ValueError("give either online_parameters, or features with labels")
        table = None if features is None else _contexts("features", features)
        online = offline = means = classes = None
        if online_parameters is not None:
            online = _numbers("online_parameters", online_parameters, ("arms", "features"))
            n_arms, n_features = online.shape
            _check_shape("features", table, (None, n_features), "online_parameters")
        elif table is None:
            raise ValueError("labels need features, with a row for each label")
        else:
            (means, classes), n_features = _labelled(labels, len(table)), table.shape[1]
            n_arms = means.shape[1]
        whole_number("the number of arms", n_arms, 2, MAX_ARMS)
        whole_number("the number of features", n_features, 1, MAX_FEATURES)
        if table is not None and not len(table):
            raise ValueError("features has no rows")
        headings: Any = getattr(labels, "columns", range(n_arms))
        names = check_names((classes or headings) if arms is None else arms, n_arms)
        law = _law(reward_law, means)
        if offline_parameters is None and offline_counts is None:
            offline_log = _logged(
                _log_parts(offline_log, features, n_features), n_features, classes or range(n_arms), names, law
            )
            counts = np.bincount(offline_log.actions, minlength=n_arms)
        elif online is None or offline_log is not None or offline_parameters is None or offline_counts is None:
            raise ValueError(
                "a simulated log needs online_parameters, offline_parameters and offline_counts, and no offline_log"
            )
        else:
            offline = _numbers("offline_parameters", offline_parameters, ("arms", "features"))
            _check_shape("offline_parameters", offline, online.shape, "online_parameters")
            counts = whole_counts("offline_counts", offline_counts, n_arms)
            check_size("the log", int(counts.sum()), n_features)
        usual_sigma = 1.0 if law == "gaussian" else LABEL_SIGMA if classes else 0.5
        vars(self).update(
            arms=names,
            online_parameters=online,
            offline_parameters=offline,
            offline_counts=counts,
            bias_bound=per_arm("bias_bound", bias_bound, n_arms, 0, math.inf, shared=True),
            reward_law=law,
            sigma=usual_sigma if sigma is None else check_sigma(sigma),
            features=table,
            means=means,
            offline_log=offline_log,
        )

    @property
    def n_features(self) -> int:
        known: Any = self.features if self.online_parameters is None else self.online_parameters
        return int(known.shape[1])

    @property
    def shifts(self) -> Floats | None:
        """The distance between each arm's offline and online θ; None unless the log is simulated."""
        if self.offline_parameters is None or self.online_parameters is None:
            return None
        return np.asarray(np.linalg.norm(self.offline_parameters - self.online_parameters, axis=1))

    @property
    def invalid_arms(self) -> tuple[str, ...]:
        """The arms that have a simulated log, and shift by more than their bound."""
        if (shifts := self.shifts) is None:
            return ()
        invalid = (shifts > self.bias_bound * (1 + 1e-9)) & (self.offline_counts > 0)  # the slack absorbs rounding
        return tuple(self.arms[arm] for arm in np.flatnonzero(invalid))


def changed(instance: ContextualInstance, **values: Any) -> ContextualInstance:
    """A copy with other fields, which are known to be right."""
    twin = object.__new__(ContextualInstance)
    vars(twin).update(vars(instance), **values)
    return twin


def read_only(array: Any) -> Any:
    """Compiled code is made for one layout of each array."""
    array = np.ascontiguousarray(array)
    array.setflags(write=False)
    return array


def check_size(name: str, rows: int, n_features: int) -> None:
    whole_number(f"the rows of {name}", rows, 0, MAX_ROWS)
    whole_number(f"the rows of {name} times the features", rows * n_features, 0, MAX_CELLS)


def _numbers(name: str, values: Any, axes: tuple[str, ...], limit: float = MAX_MAGNITUDE) -> Floats:
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers, in rows of one length: {error}") from None
    if array.ndim != len(axes):
        raise ValueError(f"{name} must have the shape ({', '.join(axes)}), not {array.shape}")
    for place in np.argwhere(~(abs(array) <= limit))[:1].tolist():
        fault = "NaN" if np.isnan(value := array[*place]) else f"{value:g}, beyond the limit of ±{limit:g}"
        raise ValueError(f"{name}{place} is {fault}")
    return np.asarray(read_only(array))


def _contexts(name: str, values: Any) -> Floats:
    if len(shape := getattr(values, "shape", ())) == 2:  # refused before it is copied
        check_size(name, *shape)
    array = _numbers(name, values, ("rows", "features"), MAX_FEATURE)
    check_size(name, *array.shape)
    return array


def _check_shape(name: str, array: Floats | None, shape: tuple[int | None, ...], other: str) -> None:
    if array is not None and any(size not in (None, found) for size, found in zip(shape, array.shape, strict=True)):
        needed = ", ".join("any" if size is None else f"{size}" for size in shape)
        raise ValueError(f"{name} has the shape {array.shape}, but must have ({needed}) to match {other}")


def _labelled(labels: Any, rows: int) -> tuple[Floats, list[Any] | None]:
    """Each row's means, and the classes if the labels name them."""
    given = np.asarray(labels, dtype=object)
    if given.ndim != 1 and given.shape[1:] != (1,):
        means = _numbers("labels", labels, ("rows", "arms"))
        _check_shape("labels", means, (rows, None), "features")
        return means, None
    values = given.ravel().tolist()
    if len(values) != rows:
        raise ValueError(f"there are {len(values):,} labels, but features has {rows:,} rows")
    try:
        for row in [row for row, value in enumerate(values) if value is None or value != value][:1]:
            raise ValueError(f"labels[{row}] is missing")
        classes = sorted(set(values))
    except TypeError as error:
        raise ValueError(f"labels must be all numbers or all text, or rows of one length: {error}") from None
    for value in [value for value in classes if isinstance(value, float) and value % 1][:1]:
        raise ValueError(f"a label names the arm that earns 1, so it cannot be {value:g}; for rewards, give one an arm")
    whole_number("the number of different labels", len(classes), 2, MAX_ARMS)
    place = {value: arm for arm, value in enumerate(classes)}
    return read_only(np.eye(len(classes))[[place[value] for value in values]]), classes


def _law(given: object, means: Floats | None) -> str:
    are_rates = means is not None and bool(((means >= 0) & (means <= 1)).all())
    if given not in (None, "gaussian", "bernoulli"):
        raise unknown_name("reward_law", given, ("gaussian", "bernoulli"))
    if given == "bernoulli" and not are_rates:
        raise ValueError("reward_law 'bernoulli' needs labels that name an arm, or are rates from 0 to 1")
    return str(given or ("bernoulli" if are_rates else "gaussian"))


def _log_parts(log: Any, features: Any, n_features: int) -> tuple[Any, Any, Any]:
    """The contexts, actions and rewards. Columns that have names are matched by them."""
    if log is None:
        return np.empty((0, n_features)), [], []
    if isinstance(log, Mapping) and log.keys() >= {*Rows._fields}:
        contexts, actions, rewards = (log[part] for part in Rows._fields)
    elif {*getattr(log, "columns", ())} >= {"actions", "rewards"}:
        others = [name for name in log.columns if name not in ("actions", "rewards")]
        contexts = [*log["contexts"]] if others == ["contexts"] else log[others]
        actions, rewards = log["actions"], log["rewards"]
    elif isinstance(log, tuple | list) and len(log) == 3:
        contexts, actions, rewards = log
    else:
        raise ValueError(
            "offline_log must hold contexts, actions and rewards, as a dict or in that order, or be a frame with the "
            "features beside the columns actions and rewards"
        )
    if hasattr(contexts, "columns") and hasattr(features, "columns"):
        if {*contexts.columns} != {*features.columns}:
            raise ValueError(f"the log has the features {[*contexts.columns]!r:.200}, not {[*features.columns]!r:.200}")
        contexts = contexts[[*features.columns]]
    return contexts, actions, rewards


def _logged(log: Any, n_features: int, keys: Sequence[Any], names: Sequence[str], law: str) -> Rows:
    """An action is one of the labels or, without those, an arm's number. Either way it may be an arm's name."""
    contexts, actions, rewards = log
    try:
        actions = np.asarray(actions, dtype=object).tolist()
        place = {name: arm for arm, name in enumerate(names)} | {key: arm for arm, key in enumerate(keys)}
        numbers = np.array([place.get(action, -1) for action in actions], dtype=np.int64)
    except TypeError:
        raise ValueError("the log's actions must be a flat list, with one arm for each row") from None
    contexts, rewards = _contexts("the log's contexts", contexts), _numbers("the log's rewards", rewards, ("rows",))
    _check_shape("the log's contexts", contexts, (None, n_features), "the problem's features")
    if not len(contexts) == len(actions) == len(rewards):
        raise ValueError(
            f"the log has {len(contexts):,} contexts, {len(actions):,} actions and {len(rewards):,} rewards"
        )
    for row in np.flatnonzero(numbers < 0)[:1]:
        raise ValueError(f"the log's action {actions[row]!r} in row {row} is no arm; the arms are {[*names]!r:.200}")
    if law == "bernoulli" and not ((rewards >= 0) & (rewards <= 1)).all():
        raise ValueError("the log's rewards must be from 0 to 1, as the online ones are; or give reward_law='gaussian'")
    return Rows(contexts, read_only(numbers), rewards)
