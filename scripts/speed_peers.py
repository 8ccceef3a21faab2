"""Time other libraries' UCB on four arms. speed.py runs this in their own environment."""

import json
import timeit
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from SMPyBandits.Policies import UCB

ROUNDS = 5_000
ARMS = [0, 1, 2, 3]
# Drawn in advance, so that the peers pay for their policy alone.
REWARDS = np.random.default_rng(0).normal([0.8, 0.5, 0.5, 0.5], 1, (ROUNDS, 4)).tolist()


def smpybandits() -> None:
    policy = UCB(len(ARMS))
    policy.startGame()
    for rewards in REWARDS:
        arm = policy.choice()
        policy.getReward(arm, rewards[arm])


def mabwiser() -> None:
    policy = MAB(ARMS, LearningPolicy.UCB1(alpha=1))
    policy.fit(ARMS, REWARDS[0])
    for rewards in REWARDS:
        arm = policy.predict()
        policy.partial_fit([arm], [rewards[arm]])


if __name__ == "__main__":
    peers: dict[str, Callable[[], None]] = {"SMPyBandits": smpybandits, "MABWiser": mabwiser}
    time = partial(timeit.repeat, number=1, repeat=7)
    print(json.dumps({f"{name} {version(name)}, UCB": ROUNDS / min(time(play)) for name, play in peers.items()}))
