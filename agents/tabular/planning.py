"""Value iteration, which every tabular policy shares. A policy only values one pair, given the next values.

A pair is a state and an action, with the step if that matters.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.random import Generator

from agents.core import Flags, Floats, Info, Integers, ObservationReader, Policy, Transition, best_action, do_nothing
from agents.matrices import assign

# A plan is made again at the next episode once some pair's visits have grown by this factor.
REPLAN_GROWTH = 1.1
LEAST_NOISE = 1e-3  # as a share of the rewards' range, for likelihoods where σ = 0


class Samples(NamedTuple):
    visits: Floats
    reward_totals: Floats
    arrivals: Floats  # in each next state
    # The next states that have been seen, which spares planning the others.
    successors: Integers
    n_successors: Integers


class Tables(NamedTuple):
    online: Samples
    offline: Samples  # empty if the policy ignores the log
    action_values: Floats  # Q, by step, state and action
    next_values: Floats  # W, the next step's value of each state, less the lowest of them
    planned_visits: Floats  # each pair's, when the plan was made
    is_stale: Flags  # of length 1
    indices: Floats  # Q in the latest state
    sigma: float
    lowest_reward: float  # these two bound the mean rewards
    highest_reward: float


class RewardPrior(NamedTuple):
    """A normal prior on a mean reward, with the mean and variance of a uniform distribution over the rewards' range."""

    mean: float
    size: float  # the samples that it counts as
    sigma: float  # of a sample


class HasTables(Protocol):
    @property
    def tables(self) -> Tables: ...


TabularStateT = TypeVar("TabularStateT", bound=HasTables)
# (state, pair, span): the mean of r + W(s′) to plan with, where W is `next_values` and `span` its largest.
PairValue: TypeAlias = Callable[[TabularStateT, int, float], float]
BeforePlan: TypeAlias = Callable[[TabularStateT, int, Generator], None]  # (state, t, rng)


def _samples_of(arrivals: Floats, reward_totals: Floats) -> Samples:
    successors = np.argsort(arrivals == 0, axis=1, kind="stable")
    return Samples(arrivals.sum(axis=1), reward_totals, arrivals, successors, np.count_nonzero(arrivals, axis=1))


def init_tables(info: Info, reads_log: bool) -> Tables:
    counts = np.asarray(info["offline_counts"])
    n_states = counts.shape[-2]
    arrivals = np.zeros((counts.size, n_states))
    totals = np.zeros(counts.size)
    if reads_log:
        arrivals[:] = np.reshape(info["offline_transition_counts"], arrivals.shape)
        totals[:] = np.ravel(counts * info["offline_sample_means"])
    lowest, highest = info["reward_range"]
    return Tables(
        online=_samples_of(0 * arrivals, np.zeros(counts.size)),
        offline=_samples_of(arrivals, totals),
        action_values=np.zeros((info["episode_length"], n_states, counts.shape[-1])),
        next_values=np.zeros(n_states),
        planned_visits=np.zeros(counts.size),
        is_stale=np.ones(1, dtype=bool),
        indices=np.full(counts.shape[-1], np.nan),
        sigma=float(info["sigma"]),
        lowest_reward=float(lowest),
        highest_reward=float(highest),
    )


def reward_prior(tables: Tables, noise_scale: float = 1.0) -> RewardPrior:
    width = tables.highest_reward - tables.lowest_reward
    if width == 0:  # every policy is optimal, so any will do
        width = 1.0
    sigma = noise_scale * max(tables.sigma, LEAST_NOISE * width)
    return RewardPrior(tables.lowest_reward + width / 2, 12 * (sigma / width) ** 2, sigma)


def _pair_at(tables: Tables, step: int, state: int, action: int) -> int:
    _, n_states, n_actions = tables.action_values.shape
    # Where all steps are alike, there are only the pairs of the first.
    return int(((step * n_states + state) * n_actions + action) % len(tables.planned_visits))


def pair_and_next_state(tables: Tables, transition: Transition) -> tuple[int, int]:
    step = int(transition.observation[0])
    state = int(transition.observation[1])
    return _pair_at(tables, step, state, transition.action), int(transition.next_observation[1])


def update_tables(state: HasTables, transition: Transition) -> None:
    tables = state.tables
    pair, next_state = pair_and_next_state(tables, transition)
    online = tables.online
    if online.arrivals[pair, next_state] == 0:
        online.successors[pair, online.n_successors[pair]] = next_state
        online.n_successors[pair] += 1
    online.arrivals[pair, next_state] += 1
    online.visits[pair] += 1
    online.reward_totals[pair] += transition.reward
    if online.visits[pair] >= REPLAN_GROWTH * tables.planned_visits[pair]:
        tables.is_stale[0] = True


def _set_next_values(tables: Tables, step: int) -> tuple[float, float]:
    """From the action values of the step after. Returns their lowest, and their span."""
    values = tables.next_values
    is_last = step + 1 == len(tables.action_values)
    for state in range(len(values)):
        values[state] = 0.0 if is_last else max(tables.action_values[step + 1, state])
    lowest = min(values)
    for state in range(len(values)):
        values[state] -= lowest
    return lowest, max(values)


@cache
def _by_plan(
    pair_value: PairValue[TabularStateT], before_plan: BeforePlan[TabularStateT]
) -> Callable[[TabularStateT, Floats, int, Generator], int]:
    def plan(state: TabularStateT) -> None:
        tables = state.tables
        steps, n_states, n_actions = tables.action_values.shape
        for step in range(steps - 1, -1, -1):
            lowest, span = _set_next_values(tables, step)
            first_pair = _pair_at(tables, step, 0, 0)
            for origin in range(n_states):
                for action in range(n_actions):
                    pair = first_pair + origin * n_actions + action
                    tables.action_values[step, origin, action] = lowest + pair_value(state, pair, span)
        assign(tables.planned_visits, tables.online.visits)

    def select(state: TabularStateT, observation: Floats, t: int, rng: Generator) -> int:
        tables = state.tables
        step = int(observation[0])
        origin = int(observation[1])
        if step == len(tables.action_values):
            raise ValueError("the episode has ended, so reset the env before the agent acts again")
        if step == 0 and tables.is_stale[0]:
            tables.is_stale[0] = False
            before_plan(state, t, rng)
            plan(state)
        assign(tables.indices, tables.action_values[step, origin])
        return best_action(tables.indices, rng)

    return select


def _reader(info: Info) -> ObservationReader:
    sizes = info["episode_length"] + 1, np.shape(info["offline_counts"])[-2]
    return ObservationReader(partial(_read_step_and_state, sizes), np.zeros(2))


def _read_step_and_state(sizes: tuple[int, int], given: object) -> Floats:
    observation = np.array(given, dtype=float)
    if observation.shape != (2,) or not (0 <= observation[0] < sizes[0] and 0 <= observation[1] < sizes[1]):
        raise ValueError(f"the agent needs the env's observation, (step, state), not {given!r:.80}")
    return observation


def tabular_policy(
    init: Callable[[Info, Generator], TabularStateT],
    pair_value: PairValue[TabularStateT],
    update: Callable[[TabularStateT, Transition], None] = update_tables,
    before_plan: BeforePlan[TabularStateT] = do_nothing,
) -> Policy[TabularStateT]:
    select = _by_plan(pair_value, before_plan)
    return Policy(init, select, update, reader=_reader, indices=lambda state: state.tables.indices)
