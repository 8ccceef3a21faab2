"""The tables of one MDP, checked, and their optimal values."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offline_bandit_env.arrays import numbers, read_only
from offline_bandit_env.checks import Flags, Floats, whole_number

MAX_ENTRIES = 10**7  # of the transition table, and of the table of values
MAX_EPISODE_LENGTH = 10_000
ROW_TOLERANCE = 1e-6  # which admits rows in single precision
ROUNDING = 5e-15  # two values tie if they differ by this share of their terms
WIDENING = (0.1, 1.0)  # the least and the largest share by which each end of the rewards' range moves out
PAIRS = ("states", "actions")
STEPS = ("steps",)
NEXT_STATES = ("states",)


class Model(NamedTuple):
    """Both tables have the axes (layer, state, action, outcome). There is one layer per step, or one for all.

    An outcome is a next state. Where one move can earn several rewards, the states come again for each further one.
    """

    outcomes: Floats  # their probabilities
    rewards: Floats  # the mean, given the outcome as well

    @property
    def transitions(self) -> Floats:
        """By layer, state, action and next state."""
        return _by_next_state(self.outcomes)

    @property
    def rewards_by_next_state(self) -> Floats:
        """The mean rewards, with the axes of `transitions`."""
        transitions = self.transitions
        if transitions.shape == self.rewards.shape:
            return self.rewards
        totals = _by_next_state(self.outcomes * self.rewards)
        return np.divide(totals, transitions, out=np.zeros_like(totals), where=transitions > 0)

    @property
    def mean_rewards(self) -> Floats:
        """By layer, state and action."""
        # Taken about one of its terms, so that a reward that ignores the outcome comes back exactly.
        usual = np.take_along_axis(self.rewards, self.outcomes.argmax(axis=-1, keepdims=True), axis=-1)
        return np.asarray(usual[..., 0] + (self.outcomes * (self.rewards - usual)).sum(axis=-1))

    @property
    def reward_variances(self) -> Floats:
        """The part of a reward's variance that is due to the outcome."""
        return np.asarray((self.outcomes * (self.rewards - self.mean_rewards[..., None]) ** 2).sum(axis=-1))

    @property
    def ends(self) -> Flags:
        """Whether each state keeps the agent, with no reward."""
        stays = np.einsum("hsas->hsa", self.transitions) == 1
        return np.asarray((stays & (self.mean_rewards == 0)).all(axis=(0, 2)))

    def widened_range(self, rng: Generator) -> tuple[float, float]:
        """Two numbers that enclose the rewards that can occur, and do not give away the best one."""
        possible = np.unique(self.rewards[self.outcomes > 0])
        ends = possible[[0, -1]]
        # Each end moves away from the median, so that one great penalty does not lift the top as well.
        outwards = ends - np.median(possible) if len(possible) > 1 else np.array([-1.0, 1.0])
        lowest, highest = ends + rng.uniform(*WIDENING, size=2) * outwards
        return float(lowest), float(highest)

    def gaps(self, episode_length: int) -> Floats:
        """V*(step, state) − Q*(step, state, action)."""
        return self._gaps(np.ones(episode_length), np.ones((episode_length, 1, 1), dtype=bool))

    def best_actions(self, episode_length: int) -> Flags:
        """By step, state and action. Of the optimal ones, those that bring the reward soonest, as to stall may tie."""
        is_optimal = self.gaps(episode_length) == 0
        if (is_optimal.sum(axis=-1) == 1).all():
            return np.asarray(is_optimal)
        return np.asarray(self._gaps(np.arange(episode_length, 0.0, -1), is_optimal) == 0)

    def _gaps(self, weights: Floats, is_allowed: Flags) -> Floats:
        """By backward induction over the allowed actions, with a weight on each step's reward."""
        transitions = self.transitions
        rewards = self.mean_rewards
        rewards = rewards - rewards.flat[abs(rewards).argmin()]  # a common part changes no gap, and costs digits
        states = np.arange(rewards.shape[1])
        values = np.zeros(len(states))
        sizes = np.zeros(len(states))  # of the terms in each value, which its rounding error follows
        gaps = np.empty((len(weights), *rewards.shape[1:]))
        for step in reversed(range(len(weights))):
            layer = step % len(rewards)
            reward = weights[step] * rewards[layer]
            action_values = np.where(is_allowed[step], reward + transitions[layer] @ values, -np.inf)
            action_sizes = abs(reward) + transitions[layer] @ sizes
            best = action_values.argmax(axis=1)
            values = action_values[states, best]
            sizes = action_sizes[states, best]
            gap = values[:, None] - action_values
            gaps[step] = np.where(gap > ROUNDING * (sizes[:, None] + action_sizes), gap, 0.0)
        return gaps


def _by_next_state(by_outcome: Floats) -> Floats:
    layers, n_states, n_actions, n_outcomes = by_outcome.shape
    if n_outcomes == n_states:  # which spares a copy
        return by_outcome
    return np.asarray(by_outcome.reshape(layers, n_states, n_actions, -1, n_states).sum(axis=-2))


def model_of(transitions: Floats, rewards: Floats, layers: int) -> Model:
    """From checked tables, in any of the shapes that an instance takes."""
    shape = (layers, *transitions.shape[-3:])
    if rewards.ndim < len(shape):
        rewards = rewards[..., None]
    return Model(read_only(np.broadcast_to(transitions, shape)), read_only(np.broadcast_to(rewards, shape)))


def check_size(layers: int, episode_length: int, n_states: int, n_actions: int) -> None:
    """Refuse an MDP whose tables would pass the limit, before they are made."""
    pairs = n_states * n_actions
    name = "states × actions × states" if layers == 1 else "steps × states × actions × states"
    whole_number(f"the size of the transition table, {name},", layers * pairs * n_states, 1, MAX_ENTRIES)
    whole_number("the size of the table of values, steps × states × actions,", episode_length * pairs, 1, MAX_ENTRIES)


def table(name: str, values: object, *forms: tuple[str, ...]) -> Floats:
    """A read-only copy, whose axes are those of one of the `forms`."""
    shape = _shape_of(values)
    whole_number(f"the size of {name}", int(np.prod(shape, dtype=object)), 1, MAX_ENTRIES)
    for axes in forms:
        if len(axes) == len(shape):
            return numbers(name, values, axes)
    shapes = " or ".join(f"({', '.join(axes)})" for axes in forms)
    raise ValueError(f"{name} must have the shape {shapes}, not {shape}")


def _shape_of(values: object) -> tuple[int, ...]:
    """That of its first items, which needs no copy."""
    if isinstance(values, list | tuple):
        return (len(values), *_shape_of(values[0])) if values else (0,)
    return tuple(getattr(values, "shape", ()))


def probabilities(name: str, values: object, *forms: tuple[str, ...]) -> Floats:
    """As `table`, with a distribution along the last axis."""
    rows = table(name, values, *forms)
    if (rows < 0).any():
        place = np.argwhere(rows < 0)[0].tolist()
        raise ValueError(f"{name}{place} is a negative probability: {rows[tuple(place)]:g}")
    sums = rows.sum(axis=-1)
    if (abs(sums - 1) > ROW_TOLERANCE).any():
        place = np.argwhere(abs(sums - 1) > ROW_TOLERANCE)[0].tolist()
        raise ValueError(f"the probabilities in {name}{place or ''} must add up to 1, not {sums[tuple(place)]:.7g}")
    return read_only(rows / sums[..., None])


def check_axes(name: str, array: Floats, axes: tuple[str, ...], sizes: dict[str, int]) -> None:
    """The array has the last of these `axes`. A step axis of length 1 serves all steps."""
    axes = axes[len(axes) - array.ndim :]
    for axis, length in zip(axes, array.shape, strict=True):
        if length != sizes[axis] and (axis, length) != ("steps", 1):
            needed = tuple(sizes[axis] for axis in axes)
            raise ValueError(f"{name} has the shape {array.shape}, but must have ({', '.join(axes)}) = {needed}")
