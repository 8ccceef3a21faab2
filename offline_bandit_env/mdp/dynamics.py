"""The dynamics of a tabular MDP, whose state array holds the step and the state."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offline_bandit_env.arrays import read_only
from offline_bandit_env.checks import Floats
from offline_bandit_env.core import Dynamics
from offline_bandit_env.mdp.instance import MDPInstance


class TrueMDP(NamedTuple):
    """The first two are cumulative distributions."""

    initial: Floats
    outcomes: Floats  # by layer, state and action
    rewards: Floats  # by layer, state, action and outcome
    gaps: Floats  # by step, state and action
    sigma: float


def mdp_of(instance: MDPInstance) -> TrueMDP:
    """The parameters of these dynamics."""
    return TrueMDP(
        initial=_cumulative(instance.initial),
        outcomes=_cumulative(instance.online.outcomes),
        rewards=instance.online.rewards,
        gaps=instance.gaps,
        sigma=instance.sigma,
    )


def _cumulative(probabilities: Floats) -> Floats:
    sums = probabilities.cumsum(axis=-1)
    return read_only(np.divide(sums, sums[..., -1:]))  # which ends at exactly 1


def _draw(cumulative: Floats, noise: Generator) -> int:
    uniform = noise.random()
    place = 0
    while cumulative[place] <= uniform:
        place += 1
    return place


def _initial(mdp: TrueMDP, noise: Generator, observation: Floats) -> None:
    observation[0] = 0
    observation[1] = _draw(mdp.initial, noise)


def _step(mdp: TrueMDP, observation: Floats, action: int, noise: Generator) -> tuple[float, bool, float]:
    step = int(observation[0])
    state = int(observation[1])
    layer = step % len(mdp.outcomes)
    outcome = _draw(mdp.outcomes[layer, state, action], noise)
    reward = mdp.rewards[layer, state, action, outcome] + mdp.sigma * noise.standard_normal()
    observation[0] = step + 1
    observation[1] = outcome % len(mdp.initial)
    return float(reward), step + 1 == len(mdp.gaps), float(mdp.gaps[step, state, action])


TABULAR = Dynamics(_initial, _step)
