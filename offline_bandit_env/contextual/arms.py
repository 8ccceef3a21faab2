"""Which arm a label or a logged action stands for."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from offline_bandit_env.arrays import check_shape, column_names, is_missing, numbers, read_only
from offline_bandit_env.checks import Floats, Integers, check_names, listed_names, whole_number

MAX_ARMS = 100


class Labelled(NamedTuple):
    """What `labels` and `arms` say together."""

    means: Floats  # one row per label and one column per arm
    names: tuple[str, ...]
    arm_of_label: dict[Hashable, int] | None  # None if the labels are a table of means


def read_labels(labels: object, rows: int, arms: Sequence[str] | None) -> Labelled:
    """The arms and their mean rewards, from one class label per row or from a table of means."""
    given = np.asarray(labels, dtype=object)
    if given.ndim != 1 and given.shape[1:] != (1,):
        return _table_of_means(labels, rows, arms)
    values = given.ravel().tolist()
    if len(values) != rows:
        raise ValueError(f"there are {len(values):,} labels, but features has {rows:,} rows")
    missing = [row for row, value in enumerate(values) if is_missing(value)]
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
    whole_number("the number of different labels", len(classes), 2, MAX_ARMS)
    given_names = listed_names(classes if arms is None else arms)
    n_arms = whole_number("the number of arms", max(len(given_names), len(classes)), 2, MAX_ARMS)
    names = check_names(given_names, n_arms)
    arm_of_label = dict(zip(classes, _match_arms(classes, names), strict=True))
    means = np.eye(n_arms)[[arm_of_label[value] for value in values]]
    return Labelled(read_only(means), names, arm_of_label)


def _table_of_means(labels: object, rows: int, arms: Sequence[str] | None) -> Labelled:
    means = numbers("labels", labels, ("rows", "arms"))
    check_shape("labels", means, (rows, None), "features")
    n_arms = whole_number("the number of arms", means.shape[1], 2, MAX_ARMS)
    headings = column_names(labels)
    default_names = range(n_arms) if headings is None else headings
    names = check_names(default_names if arms is None else arms, n_arms)
    if headings:
        means = read_only(means[:, np.argsort(_match_arms(headings, names))])
    return Labelled(means, names, None)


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


def read_actions(actions: object, names: tuple[str, ...], arm_of_label: Mapping[Hashable, int] | None) -> Integers:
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
