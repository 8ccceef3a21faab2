"""The log of an MDP. A simulated one is drawn as counts, and becomes episodes only when someone asks for them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offline_bandit_env import data
from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.data import Dataset, Transitions, draw_cells
from offline_bandit_env.mdp.model import Model
from offline_bandit_env.mdp.problem import MDPInstance, without_lone_layer


class MoveCounts(NamedTuple):
    steps: Integers
    states: Integers
    actions: Integers
    next_states: Integers
    counts: Integers
    rewards: Floats
    propensities: Floats


class MDPData(Dataset):
    """The offline log of a Markov decision process (MDP), which `reset` hands over as `info["offline_data"]`.

    `len()` is the number of logged transitions. `transitions` lists them with (step, state) as the observation, and
    plays out an episode that ended early as the env would: in its last state, with random actions and no reward.
    """

    def __init__(self, cells: MoveCounts, list_rows: Callable[[int | None], Transitions]) -> None:
        self.contents: MoveCounts = cells  # of a user's log, one for each row
        self._list_rows = list_rows

    def __len__(self) -> int:
        return int(self.contents.counts.sum())

    def __repr__(self) -> str:
        return f"MDPData({len(self):,} transitions)"

    def transitions(self, max_rows: int | None = None) -> Transitions:
        return self._list_rows(max_rows)


def data_of(instance: MDPInstance, rng: Generator, seed: int) -> MDPData:
    log = instance.offline_log
    if log is not None:
        steps, states = log.observations.astype(np.int64).T
        next_states = log.next_observations[:, 1].astype(np.int64)
        cells = MoveCounts(steps, states, log.actions, next_states, np.ones_like(steps), log.rewards, log.propensities)
        return MDPData(cells, partial(_padded, log, instance.episode_length, len(instance.arms)))
    model = instance.offline or instance.online
    counts = instance.offline_counts
    by_step = _episodes(model, instance, rng) if counts is None else _samples(model, instance, counts, rng)
    cells = MoveCounts._make(map(np.concatenate, zip(*by_step, strict=True)))
    cells = cells._replace(rewards=rng.normal(cells.rewards, instance.sigma / np.sqrt(cells.counts)))
    return MDPData(cells, partial(_drawn_rows, cells, counts is None, instance.episode_length, instance.sigma, seed))


def sufficient_statistics(log: MDPData, instance: MDPInstance) -> tuple[Integers, Floats]:
    """Each pair's count of every next state, and its total reward. They are by step if the MDP is."""
    shape = instance.online.transitions.shape
    cells = log.contents
    pairs = cells.steps % shape[0], cells.states, cells.actions
    counts = np.zeros(shape, dtype=np.int64)
    totals = np.zeros(shape[:-1])
    np.add.at(counts, (*pairs, cells.next_states), cells.counts)
    np.add.at(totals, pairs, cells.counts * cells.rewards)
    if instance.offline_log is not None:
        # A real log has no rows after an early end, but shows that nothing follows. Count that once for each action.
        ends_early = instance.offline_log.terminated & (cells.steps + 1 < instance.episode_length)
        for state in np.unique(cells.next_states[ends_early]):
            counts[:, state, :, state] += 1
    return without_lone_layer(counts), without_lone_layer(totals)


def _episodes(model: Model, instance: MDPInstance, rng: Generator) -> list[MoveCounts]:
    """The episodes that are in each state are split among the actions, and then among the next states."""
    policy = data.epsilon_greedy(model.best_actions(instance.episode_length), instance.log_epsilon)
    occupancy = rng.multinomial(instance.offline_episodes if instance.offline else 0, instance.offline_initial)
    by_step = []
    for step in range(instance.episode_length):
        cells = _cells_of_step(model, step, rng.multinomial(occupancy, policy[step]), policy[step], rng)
        occupancy = np.bincount(cells.next_states, cells.counts, len(occupancy)).astype(np.int64)
        by_step.append(cells)
    return by_step


def _samples(model: Model, instance: MDPInstance, counts: Integers, rng: Generator) -> list[MoveCounts]:
    """Where all steps are alike, a pair's samples are put at random ones."""
    steps = instance.episode_length
    policy = np.broadcast_to(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1), (steps, *counts.shape[1:]))
    if len(counts) < steps:
        counts = np.moveaxis(rng.multinomial(counts[0], np.full(steps, 1 / steps)), -1, 0)
    return [_cells_of_step(model, step, counts[step], policy[step], rng) for step in range(steps)]


def _cells_of_step(model: Model, step: int, visits: Integers, policy: Floats, rng: Generator) -> MoveCounts:
    layer = step % len(model.outcomes)
    states, actions = visits.nonzero()
    arrivals = rng.multinomial(visits[states, actions], model.outcomes[layer, states, actions])
    pairs, outcomes = arrivals.nonzero()
    return MoveCounts(
        steps=np.full(len(pairs), step),
        states=states[pairs],
        actions=actions[pairs],
        next_states=outcomes % len(visits),
        counts=arrivals[pairs, outcomes],
        rewards=model.rewards[layer, states[pairs], actions[pairs], outcomes],
        propensities=policy[states[pairs], actions[pairs]],
    )


def _padded(log: Transitions, episode_length: int, n_actions: int, max_rows: int | None) -> Transitions:
    """A learner values what follows a terminated row at 0, which is wrong here once it has shifted the rewards."""
    steps_left = np.where(log.terminated, episode_length - log.next_observations[:, 0], 0).astype(np.int64)
    kept = np.flatnonzero(data.sampled_episodes(log, 1 + steps_left, max_rows))
    rows = kept.repeat(1 + steps_left[kept])
    later = np.arange(len(rows)) - rows.searchsorted(rows)  # the steps since the logged row
    is_added = later > 0
    padded = data.rows_of(log, rows)
    padded.next_observations[:, 0] += later
    padded.observations[is_added] = padded.next_observations[is_added] - [1, 0]
    padded.actions[is_added] = np.random.default_rng(0).integers(n_actions, size=is_added.sum())
    padded.rewards[is_added] = 0.0
    padded.terminated[later < steps_left[rows]] = False
    padded.propensities[is_added] = 1 / n_actions
    return padded


def _drawn_rows(
    cells: MoveCounts, in_episodes: bool, episode_length: int, sigma: float, seed: int, max_rows: int | None
) -> Transitions:
    size = data.listed_rows(int(cells.counts.sum()), max_rows)
    rng = np.random.default_rng(seed)
    if in_episodes:
        data.check_room(size, episode_length)
        rows = _chained(cells, size // episode_length, episode_length, rng)
    else:
        rows = draw_cells(cells.counts, size, rng)
    # The noise is drawn given each cell's mean, which its unlisted samples share.
    noise = rng.normal(0, sigma, len(rows))
    unlisted = cells.counts - np.bincount(rows, minlength=len(cells.counts))
    noise_totals = np.bincount(rows, noise, len(cells.counts)) + rng.normal(0, sigma * np.sqrt(unlisted))
    terminated = cells.steps[rows] + 1 == episode_length
    return Transitions(
        observations=np.column_stack([cells.steps[rows], cells.states[rows]]),
        actions=cells.actions[rows],
        rewards=(cells.rewards - noise_totals / cells.counts)[rows] + noise,
        next_observations=np.column_stack([cells.steps[rows] + 1, cells.next_states[rows]]),
        terminated=terminated,
        truncated=np.zeros_like(terminated) if in_episodes else ~terminated,
        propensities=cells.propensities[rows],
    )


def _chained(cells: MoveCounts, episodes: int, episode_length: int, rng: Generator) -> Integers:
    """Cells that join up as episodes. Given the counts, a Markov chain makes every way of joining them as likely."""
    chosen = np.empty((episodes, episode_length), dtype=np.int64)
    starts = cells.steps.searchsorted(np.arange(episode_length + 1))
    chosen[:, 0] = draw_cells(cells.counts[: starts[1]], episodes, rng)
    for step in range(1, episode_length):
        reached = cells.next_states[chosen[:, step - 1]]
        for state in np.unique(reached):
            leaving = starts[step] + np.flatnonzero(cells.states[starts[step] : starts[step + 1]] == state)
            there = np.flatnonzero(reached == state)
            chosen[there, step] = leaving[draw_cells(cells.counts[leaving], len(there), rng)]
    return chosen.ravel()
