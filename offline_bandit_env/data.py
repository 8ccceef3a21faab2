"""What the offline logs of all envs share: their form as transitions, and subsamples of one that is too large."""

from dataclasses import dataclass

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from offline_bandit_env.checks import Flags, Floats, Integers, floats, whole_number
from offline_bandit_env.core import GymEnv, offline_env_in

MAX_LISTED = 10**7
CONSTANT_OBSERVATION = np.ones(1, dtype=np.float32)  # what a learner sees of a bandit with no contexts


@dataclass(frozen=True, eq=False, repr=False)
class Transitions:
    """An offline log as arrays with one row per step, as reinforcement learning libraries take it.

    The rows of an episode are consecutive, and a bandit's pull is an episode of one step. `len()` is the number of
    rows. The constructor takes the attributes as its arguments.

    Attributes:
        observations: The observation before each step, in the observation space of the env that a `learner` gets.
        actions: The number of the action that was taken.
        rewards: The reward of the step.
        next_observations: The observation after the step.
        terminated: Whether the episode ended with this step.
        truncated: Whether the record of the episode ends here, although the episode did not.
        propensities: The probability with which the logging policy chose the action, or NaN if it is unknown.
    """

    observations: NDArray[np.number]
    actions: Integers
    rewards: Floats
    next_observations: NDArray[np.number]
    terminated: Flags
    truncated: Flags
    propensities: Floats

    def __len__(self) -> int:
        return len(self.actions)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Transitions):
            return NotImplemented
        return all(np.array_equal(mine, getattr(other, name), equal_nan=True) for name, mine in vars(self).items())

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} rows)"


class Dataset:
    """The offline log that `reset` hands over. It holds no true parameter."""

    @property
    def contents(self) -> tuple[ArrayLike, ...]:
        """The numbers that tell this log from another."""
        raise NotImplementedError

    def transitions(self, max_rows: int | None = None) -> Transitions:
        """List the log in the form that reinforcement learning libraries take.

        Args:
            max_rows: The largest number of rows to return. From a larger log, as many whole episodes as fit are drawn
                at random. None lists it all.

        Raises:
            ValueError: If the log has more than 10 million rows and `max_rows` is None, or if an episode does not fit
                in `max_rows`.
        """
        return self._listed(max_rows)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        pairs = zip(self.contents, other.contents, strict=True)
        return all(np.array_equal(mine, theirs, equal_nan=True) for mine, theirs in pairs)

    def _listed(self, max_rows: int | None) -> Transitions:
        raise NotImplementedError


def learner_space(env: GymEnv) -> Space[object]:
    """The space of the observations in the env's log, and of those that a learner gets."""
    if offline_env_in(env).problem_spec.observes_rewards:
        return Box(0, 1, CONSTANT_OBSERVATION.shape)
    return env.observation_space


def pull_transitions(contexts: Floats | None, actions: Integers, rewards: Floats, propensities: Floats) -> Transitions:
    """Each pull as an episode of one step."""
    observations = np.tile(CONSTANT_OBSERVATION, (len(actions), 1)) if contexts is None else contexts
    return Transitions(
        observations=observations,
        actions=actions,
        rewards=rewards,
        next_observations=observations.copy(),
        terminated=np.ones(len(actions), dtype=bool),
        truncated=np.zeros(len(actions), dtype=bool),
        propensities=propensities,
    )


def rows_of(transitions: Transitions, rows: NDArray[np.generic] | slice) -> Transitions:
    """A copy of some of its rows."""
    return Transitions(**{name: array[rows].copy() for name, array in vars(transitions).items()})


def episode_starts(ends: Flags) -> Integers:
    """The first row of each episode, given which rows end one."""
    return np.flatnonzero(np.append(True, ends)[:-1])


def listed_rows(rows: int, max_rows: int | None) -> int:
    """How many of a log's rows `transitions` gives."""
    if max_rows is not None:
        return min(rows, whole_number("max_rows", max_rows, 1, MAX_LISTED))
    if rows > MAX_LISTED:
        raise ValueError(
            f"the log has {rows:,} transitions, and the limit to list is {MAX_LISTED:,}. For a random subsample, call "
            "transitions(max_rows=100_000)"
        )
    return rows


def check_room(max_rows: int, episode_length: int) -> None:
    """A subsample is of whole episodes."""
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


def read_propensities(values: object, rows: int) -> Floats:
    """NaN stands for one that is not known."""
    propensities = floats("the log's propensities", values, ("rows",))
    if len(propensities) != rows:
        raise ValueError(f"the log has {rows:,} actions and {len(propensities):,} propensities")
    invalid = np.flatnonzero((propensities <= 0) | (propensities > 1))
    if len(invalid):
        raise ValueError(
            f"the log's propensities[{invalid[0]}] is {propensities[invalid[0]]:g}, but the probability of a logged "
            "action is above 0 and at most 1; give NaN where it is not known"
        )
    return propensities
