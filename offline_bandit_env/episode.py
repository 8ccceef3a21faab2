"""The contract between an env and a loop: what a reset drew, and how its rounds unfold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from offline_bandit_env.instance import Instance
from offline_bandit_env.laws import LAWS, Arms, Pool, draw_reward


class Dynamics(NamedTuple):
    """Plain functions of a world, called in this order once a round. The engine compiles them."""

    context: Callable[[Any, int, Generator], Any]  # (world, t, noise): what the agent sees before it chooses
    reward: Callable[[Any, Any, int, Generator], float]  # (world, context, arm, noise)
    regret: Callable[[Any, Any, int], float]  # (world, context, arm)


class Episode(NamedTuple):
    info: dict[str, Any]  # all that an agent may know
    instance: Any
    world: Any  # the truth, as a named tuple of arrays and numbers
    dynamics: Dynamics
    noise_state: list[int]

    def restart(self, noise: Generator) -> None:
        """Set an SFC64 generator to this episode's noise, which is far quicker than making a new one."""
        state = {"state": self.noise_state}
        noise.bit_generator.state = {"bit_generator": "SFC64", "state": state, "has_uint32": 0, "uinteger": 0}


def _no_context(arms: Arms, t: int, noise: Generator) -> None:
    return None


def _reward(arms: Arms, context: None, arm: int, noise: Generator) -> float:
    return draw_reward(arms, arm, noise)


def _gap(arms: Arms, context: None, arm: int) -> float:
    return float(arms.gaps[arm])


K_ARMED = Dynamics(_no_context, _reward, _gap)
_NO_POOL = Pool(np.empty(0), np.empty(0, dtype=np.int64))


def arms_of(instance: Instance, pool: Pool | None) -> Arms:
    means, law = instance.online_means.copy(), instance.reward_law
    shapes = np.full(len(means), LAWS[law].shapes(means, instance.sigma))
    return Arms([*LAWS].index(law), means, instance.gaps, shapes, pool or _NO_POOL)
