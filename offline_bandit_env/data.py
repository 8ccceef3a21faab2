"""What the offline logs of all envs share: their form as transitions, and subsamples of one that is too large."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from offline_bandit_env.checks import Flags, Floats, Integers, shaped, whole_number, within
from offline_bandit_env.core import GymEnv, offline_env_in

MAX_LISTED = 10**7
NO_CONTEXT = np.ones(1, dtype=np.float32)  # what a learner sees of a bandit with no contexts
Batch: TypeAlias = Any  # an array or, for a Dict or a Tuple space, a dict or a tuple of batches


@dataclass(frozen=True, eq=False, repr=False)
class Transitions:
    """An offline log as arrays with one row per step, as reinforcement learning libraries take it.

    The rows of an episode are consecutive, and a bandit's pull is an episode of one step. `len()` counts the rows. For
    a `Dict` or a `Tuple` space, the observations or the actions are a dict or a tuple of such arrays.
    """

    observations: Batch  #: The observation before each step, in the space of the env that a `learner` gets.
    actions: Batch  #: The action that was taken.
    rewards: Floats  #: The reward of the step.
    next_observations: Batch  #: The observation after the step.
    terminated: Flags  #: Whether the episode ended with this step.
    truncated: Flags  #: Whether the record of the episode ends here, although the episode did not.
    propensities: Floats  #: The probability with which the logging policy chose the action, or NaN if it is unknown.

    def __len__(self) -> int:
        return len(self.rewards)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transitions) and _are_equal(vars(self), vars(other))

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} rows)"


class Dataset:
    """The offline log that `reset` hands over. It holds no true parameter."""

    contents: tuple[ArrayLike, ...]  # the numbers that tell this log from another

    def transitions(self, max_rows: int | None = None) -> Transitions:
        """List the log in the form that reinforcement learning libraries take, up to 10 million rows.

        From a log of more than `max_rows`, as many whole episodes as fit are drawn at random.
        """
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and _are_equal(self.contents, other.contents)


def mapped(function: Callable[..., object], first: Batch, *others: Batch) -> Batch:
    if isinstance(first, Mapping):
        return {key: mapped(function, first[key], *(other[key] for other in others)) for key in first}
    if isinstance(first, tuple):
        return tuple(mapped(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def leaves(batch: Batch) -> list[Any]:
    found: list[object] = []
    mapped(found.append, batch)
    return found


def stacked(rows: Sequence[Batch]) -> Batch:
    return mapped(lambda *parts: np.array(parts), *rows) if len(rows) else np.empty(0)


def concatenated(episodes: Sequence[Transitions]) -> Transitions:
    return Transitions(**mapped(lambda *parts: np.concatenate(parts), *map(vars, episodes)))


def _are_equal(one: Batch, other: Batch) -> bool:
    pairs = zip(leaves(one), leaves(other), strict=False)
    return len(leaves(one)) == len(leaves(other)) and all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def learner_space(env: GymEnv) -> Space[object]:
    if offline_env_in(env).problem_spec.observes_rewards:
        return Box(0, 1, NO_CONTEXT.shape)
    return env.observation_space


def pull_transitions(contexts: Floats | None, actions: Integers, rewards: Floats, propensities: Floats) -> Transitions:
    observations = np.tile(NO_CONTEXT, (len(actions), 1)) if contexts is None else contexts
    terminated = np.ones(len(actions), dtype=bool)
    return Transitions(observations, actions, rewards, observations.copy(), terminated, ~terminated, propensities)


def rows_of(transitions: Transitions, rows: NDArray[np.generic] | slice) -> Transitions:
    return Transitions(**mapped(lambda array: array[rows].copy(), vars(transitions)))


def episode_starts(ends: Flags) -> Integers:
    return np.flatnonzero(np.append(True, ends)[:-1])


def listed_rows(rows: int, max_rows: int | None) -> int:
    if max_rows is not None:
        return min(rows, whole_number("max_rows", max_rows, 1, MAX_LISTED))
    if rows > MAX_LISTED:
        raise ValueError(f"the log has {rows:,} transitions, over the limit of {MAX_LISTED:,} to list; give max_rows")
    return rows


def check_room(max_rows: int, episode_length: int) -> None:
    if 0 < max_rows < episode_length:
        raise ValueError(f"max_rows is {max_rows:,}, but an episode of the log has {episode_length:,} rows")


def sampled_episodes(transitions: Transitions, room: Integers, max_rows: int | None) -> Flags:
    """The rows of as many whole episodes, drawn at random, as fit in `max_rows`, where each row takes `room` rows."""
    size = listed_rows(int(room.sum()), max_rows)
    starts = episode_starts(transitions.terminated | transitions.truncated)
    lengths = np.add.reduceat(room, starts)
    order = np.random.default_rng(0).permutation(len(lengths))
    is_kept = np.zeros(len(lengths), dtype=bool)
    is_kept[order] = lengths[order].cumsum() <= size
    check_room(size, lengths[order[:1]].sum())
    return is_kept.repeat(np.diff(starts, append=len(transitions)))


def draw_cells(counts: Integers, size: int, rng: Generator) -> Integers:
    """Draw samples without replacement from cells that hold `counts` of them, and return the cell of each."""
    return counts.cumsum().searchsorted(rng.choice(counts.sum(), size, replace=False), side="right")


def epsilon_greedy(is_best: Flags, epsilon: float) -> Floats:
    return np.asarray((1 - epsilon) * is_best / is_best.sum(axis=-1, keepdims=True) + epsilon / is_best.shape[-1])


def read_propensities(values: object, rows: int) -> Floats:
    propensities = shaped("the log's propensities", values, ("rows",), rows=rows)
    if (propensities == 0).any():
        raise ValueError(f"the log's propensities[{np.argmax(propensities == 0)}] is 0; give NaN if it is unknown")
    within("the log's propensities", np.where(np.isnan(propensities), 1, propensities), 0, 1)
    return propensities
