"""The named MDPs."""

from functools import partial

import numpy as np
from numpy.random import Generator

from offline_bandit_env.checks import MAX_ARMS, Floats, real_number, unknown_name, whole_number
from offline_bandit_env.datasets import BIKE_SLOTS, bike_demand
from offline_bandit_env.mdp.model import MAX_ENTRIES, check_size
from offline_bandit_env.mdp.problem import MDPInstance
from offline_bandit_env.scenarios import Scenario, family

EPISODE_LENGTH = 10
SUCCESSORS = 3  # of each pair, in a random MDP
SHIFT_KINDS = "both", "rewards", "transitions"
RIVER_STATES = 6

# A depot of our own invention, which meets the real demand for rental bikes.
CAPACITY = 10
ORDERS = (0, 2, 4, 7)
UNIT_COST = 0.4
DELIVERY_COST = 0.5
HOLDING_COST = 0.15
WORST_PROFIT = -(UNIT_COST * max(ORDERS) + DELIVERY_COST + HOLDING_COST * CAPACITY)
PROFIT_PER_REWARD = 12
DEPOT_SIGMA = 0.1
DEPOT_HORIZON = 500 * BIKE_SLOTS


def _random_tables(rng: Generator, n_states: int, n_actions: int) -> tuple[Floats, Floats]:
    successors = rng.random((n_states, n_actions, n_states)).argsort(axis=-1)[..., :SUCCESSORS]
    transitions = np.zeros((n_states, n_actions, n_states))
    flat_dirichlet = rng.dirichlet(np.ones(successors.shape[-1]), (n_states, n_actions))
    np.put_along_axis(transitions, successors, flat_dirichlet, axis=-1)
    return transitions, rng.random((n_states, n_actions))


def _mixed(
    rng: Generator,
    shift: float,
    shift_kind: str = "both",
    n_states: int = 10,
    n_arms: int = 4,
    changed_pairs: float = 1,
) -> MDPInstance:
    """In some of its pairs, the log's MDP has the share `shift` of a second random MDP."""
    if shift_kind not in SHIFT_KINDS:
        raise unknown_name("shift_kind", shift_kind, SHIFT_KINDS)
    shift = real_number("shift", shift, 0, 1)
    reward_shift = 0.0 if shift_kind == "transitions" else shift
    transition_shift = 0.0 if shift_kind == "rewards" else shift
    n_states = whole_number("n_states", n_states, 1, MAX_ENTRIES)
    n_arms = whole_number("n_arms", n_arms, 2, MAX_ARMS)
    check_size(1, EPISODE_LENGTH, n_states, n_arms)
    transitions, rewards = _random_tables(rng, n_states, n_arms)
    other_transitions, other_rewards = _random_tables(rng, n_states, n_arms)
    is_changed = (rng.permutation(rewards.size) < changed_pairs * rewards.size).reshape(rewards.shape)
    reward_shares = reward_shift * is_changed
    transition_shares = transition_shift * is_changed[..., None]
    return MDPInstance(
        transitions,
        rewards,
        episode_length=EPISODE_LENGTH,
        offline_transitions=(1 - transition_shares) * transitions + transition_shares * other_transitions,
        offline_rewards=(1 - reward_shares) * rewards + reward_shares * other_rewards,
        bias_bound=reward_shift,
        transition_bound=transition_shift,
        reward_range=(0, 1),
    )


def _river(forwards: float, backwards: float) -> Floats:
    """Action 0 drifts downstream, and 1 swims up. A move past either end stays there."""
    states = np.arange(RIVER_STATES)
    stay = np.eye(RIVER_STATES)
    down = stay[np.maximum(states - 1, 0)]
    up = stay[np.minimum(states + 1, RIVER_STATES - 1)]
    return np.stack([down, forwards * up + backwards * down + (1 - forwards - backwards) * stay], axis=1)


def _riverswim() -> MDPInstance:
    """The chain of Osband, Russo and Van Roy (2013), whose two ends have probabilities of their own."""
    transitions = _river(forwards=0.35, backwards=0.05)
    transitions[0, 1, :2] = 0.4, 0.6
    transitions[-1, 1, -2:] = 0.4, 0.6
    rewards = np.zeros((RIVER_STATES, 2))
    rewards[0, 0] = 0.005
    rewards[-1, 1] = 1.0
    return MDPInstance(
        transitions,
        rewards,
        episode_length=20,
        sigma=0.1,
        offline_transitions=_river(forwards=0.05, backwards=0.6),
        offline_counts=1000,
        bias_bound="oracle",
        transition_bound="oracle",
        arms=["drift", "swim"],
    )


def _depot_tables(month: int, working_day: bool) -> tuple[Floats, Floats]:
    """The state is the stock before the order. What does not fit in the depot is paid for and lost."""
    probabilities = bike_demand()[month - 1, int(working_day)]
    stock, order, demand = np.ix_(range(CAPACITY + 1), ORDERS, range(probabilities.shape[1]))
    stocked = np.minimum(stock + order, CAPACITY)
    rented = np.minimum(stocked, demand)
    left = stocked - rented
    profit = rented - UNIT_COST * order - DELIVERY_COST * (order > 0) - HOLDING_COST * left
    transitions = np.einsum("hd,sadn->hsan", probabilities, np.eye(CAPACITY + 1)[left])
    return transitions, np.einsum("hd,sad->hsa", probabilities, (profit - WORST_PROFIT) / PROFIT_PER_REWARD)


def depot(month: int, log_month: int, working_day: bool, bound: float | str = np.inf) -> MDPInstance:
    """An episode is a day of `month`, which counts from 1. The log is simulated on the demand of `log_month`."""
    transitions, rewards = _depot_tables(month, working_day)
    offline_transitions, offline_rewards = _depot_tables(log_month, working_day)
    return MDPInstance(
        transitions,
        rewards,
        sigma=DEPOT_SIGMA,
        offline_transitions=offline_transitions,
        offline_rewards=offline_rewards,
        bias_bound=bound,
        transition_bound=bound,
        reward_range=(0, (CAPACITY - WORST_PROFIT) / PROFIT_PER_REWARD),
        arms=[f"order {units}" for units in ORDERS],
    )


_BIKES = partial(depot, month=7, log_month=4, working_day=True, bound="oracle")
MDP_SCENARIOS = {
    "mdp-aligned": family("A random MDP; no shift, and both bounds are 0", _mixed, shift=0.0),
    "mdp-tight": family("A tenth of the log's MDP is another one; both bounds are 0.1", _mixed, shift=0.1),
    "mdp-loose": family("The same with 0.3", _mixed, shift=0.3),
    "mdp-patchy": family("A fifth of the pairs differ wholly; both bounds are 1", _mixed, shift=1.0, changed_pairs=0.2),
    "mdp-broken": family("The log is of an unrelated MDP; both bounds are 1", _mixed, shift=1.0),
    "riverswim": Scenario("Swimming upstream pays, but did not in the log", _riverswim),
    "bikes": Scenario("Stock a depot for July's real demand, from April's", _BIKES, horizon=DEPOT_HORIZON),
}
