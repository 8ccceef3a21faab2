"""The `offline_log` argument, in each form that it may take."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from offline_bandit_env.arrays import (
    Frame,
    Names,
    check_shape,
    feature_table,
    is_frame,
    numbers,
)
from offline_bandit_env.checks import Floats, Integers, unknown_name
from offline_bandit_env.contextual.arms import read_actions
from offline_bandit_env.data import Transitions
from offline_bandit_env.minari import is_minari_dataset, minari_arrays

_KEYS = ("contexts", "actions", "rewards", "propensities")
_FORMS = (
    "offline_log must hold contexts, actions and rewards, and may hold propensities, as a dict or in that order. Or it "
    "is a frame with the features beside the columns action and reward"
)


class Rows(NamedTuple):
    """A log, with one row per pull."""

    contexts: Floats
    actions: Integers
    rewards: Floats


class Parts(NamedTuple):
    """A log as it was given, not yet checked."""

    contexts: object
    actions: object
    rewards: object
    propensities: object = None
    has_indices: bool = False  # whether the actions are the env's own numbers, and no labels or names


def log_parts(log: object, feature_names: Names | None, n_features: int, n_arms: int) -> Parts:
    """Take apart a log that is given as a frame, a sequence, a dict or transitions. None gives an empty log."""
    if log is None:
        return Parts(np.empty((0, n_features)), [], [])
    if is_minari_dataset(log):
        log = Transitions(**minari_arrays(log, n_arms))
    if isinstance(log, Transitions):
        return Parts(log.observations, log.actions, log.rewards, log.propensities, has_indices=True)
    if is_frame(log):
        return _frame_parts(log, feature_names, n_features)
    if isinstance(log, tuple | list) and len(log) in (3, 4):
        return Parts(*log)  # the user gives them by position
    if not isinstance(log, Mapping):
        raise ValueError(_FORMS)
    unknown = [key for key in log if key not in _KEYS]
    if unknown:
        raise unknown_name("offline_log key", unknown[0], _KEYS)
    if not log.keys() >= set(Rows._fields):
        raise ValueError(_FORMS)
    return Parts(**log)


def _frame_parts(log: Frame, feature_names: Names | None, n_features: int) -> Parts:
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
        raise ValueError(_FORMS)
    # A feature may be called "propensity" too, and then the features are not all there without it.
    has_spare_column = "contexts" in others or len(others) > n_features
    propensities = take("propensities", "propensity") if feature_names or has_spare_column else None
    contexts = list(np.asarray(log["contexts"])) if others == ["contexts"] else log[others]
    return Parts(contexts, actions, rewards, propensities)


def read_rows(
    parts: Parts, n_features: int, arms: tuple[str, ...], arm_of_label: Mapping[Hashable, int] | None, reward_law: str
) -> Rows:
    """The parts of a log as arrays, checked against each other and against the problem."""
    if parts.has_indices:
        actions = read_actions(parts.actions, tuple(map(str, range(len(arms)))), None)
    else:
        actions = read_actions(parts.actions, arms, arm_of_label)
    contexts = feature_table("the log's contexts", parts.contexts)
    rewards = numbers("the log's rewards", parts.rewards, ("rows",))
    check_shape("the log's contexts", contexts, (None, n_features), "the problem's features")
    if not len(contexts) == len(actions) == len(rewards):
        raise ValueError(
            f"the log has {len(contexts):,} contexts, {len(actions):,} actions and {len(rewards):,} rewards"
        )
    if reward_law == "bernoulli" and not ((rewards >= 0) & (rewards <= 1)).all():
        raise ValueError("the log's rewards must be from 0 to 1, as the online ones are; or give reward_law='gaussian'")
    return Rows(contexts, actions, rewards)
