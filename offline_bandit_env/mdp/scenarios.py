"""The named MDPs."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offline_bandit_env.checks import MAX_ARMS, Floats, whole_number
from offline_bandit_env.mdp.depot import DEPOT_HORIZON, depot
from offline_bandit_env.mdp.instance import MDPInstance
from offline_bandit_env.mdp.model import MAX_ENTRIES, check_size

DEFAULT_HORIZON = 10_000
EPISODE_LENGTH = 10
SUCCESSORS = 3  # of each pair, in a random MDP
RIVER_STATES = 6


class Scenario(NamedTuple):
    """A named MDP, or a family of them."""

    summary: str
    draw: Callable[..., MDPInstance]  # (rng), and for a family also n_states and n_arms
    is_family: bool = False
    horizon: int = DEFAULT_HORIZON


def _random_tables(rng: Generator, n_states: int, n_actions: int) -> tuple[Floats, Floats]:
    successors = rng.random((n_states, n_actions, n_states)).argsort(axis=-1)[..., :SUCCESSORS]
    transitions = np.zeros((n_states, n_actions, n_states))
    flat_dirichlet = rng.dirichlet(np.ones(successors.shape[-1]), (n_states, n_actions))
    np.put_along_axis(transitions, successors, flat_dirichlet, axis=-1)
    return transitions, rng.random((n_states, n_actions))


def _mixed(share: float, changed_pairs: float, rng: Generator, n_states: int = 10, n_arms: int = 4) -> MDPInstance:
    """In some of its pairs, the log's MDP has a `share` of a second random MDP."""
    n_states = whole_number("n_states", n_states, 1, MAX_ENTRIES)
    n_arms = whole_number("n_arms", n_arms, 2, MAX_ARMS)
    check_size(1, EPISODE_LENGTH, n_states, n_arms)
    transitions, rewards = _random_tables(rng, n_states, n_arms)
    other_transitions, other_rewards = _random_tables(rng, n_states, n_arms)
    shares = share * (rng.permutation(rewards.size) < changed_pairs * rewards.size).reshape(rewards.shape)
    return MDPInstance(
        transitions,
        rewards,
        episode_length=EPISODE_LENGTH,
        offline_transitions=(1 - shares[..., None]) * transitions + shares[..., None] * other_transitions,
        offline_rewards=(1 - shares) * rewards + shares * other_rewards,
        bias_bound=share,
        transition_bound=share,
        reward_range=(0, 1),
    )


def _family(summary: str, share: float, changed_pairs: float = 1.0) -> Scenario:
    return Scenario(summary, partial(_mixed, share, changed_pairs), is_family=True)


def _river(forwards: float, backwards: float) -> Floats:
    """Action 0 drifts downstream, and 1 swims up. A move past either end stays there."""
    states = np.arange(RIVER_STATES)
    stay = np.eye(RIVER_STATES)
    down = stay[np.maximum(states - 1, 0)]
    up = stay[np.minimum(states + 1, RIVER_STATES - 1)]
    return np.stack([down, forwards * up + backwards * down + (1 - forwards - backwards) * stay], axis=1)


@cache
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


@cache
def _bikes() -> MDPInstance:
    july = depot(month=7, log_month=4, working_day=True)
    return july.with_arguments({"bias_bound": "oracle", "transition_bound": "oracle"})


def _fixed(instance: Callable[[], MDPInstance], rng: Generator) -> MDPInstance:
    return instance()


SCENARIOS = {
    "mdp-aligned": _family("A random MDP; no shift, and both bounds are 0", 0.0),
    "mdp-tight": _family("A tenth of the log's MDP is another one; both bounds are 0.1", 0.1),
    "mdp-loose": _family("The same with 0.3", 0.3),
    "mdp-patchy": _family("A fifth of the pairs are wholly different; both bounds are 1", 1.0, changed_pairs=0.2),
    "mdp-broken": _family("The log is of an unrelated MDP; both bounds are 1", 1.0),
    "riverswim": Scenario("Swimming upstream pays, but did not in the log", partial(_fixed, _riverswim)),
    "bikes": Scenario(
        "Stock a depot for July's real demand, from April's", partial(_fixed, _bikes), horizon=DEPOT_HORIZON
    ),
}
