import gymnasium as gym
import numpy as np
import pytest
from helpers import make

from agents.benchmark import benchmark


class Witness:
    """Notes how many rewards, and which observation, it has at each choice."""

    def reset(self, info, seed=None):
        self.rewards, self.seen = 0, []

    def act(self, observation):
        self.seen.append((self.rewards, round(float(observation[-1]) * 7)))
        return 0

    def update(self, action, reward):
        self.rewards += 1


def test_rewards_and_observations_wait_for_the_end_of_the_batch():
    witness = benchmark(make(horizon=7), [Witness], runs=1, batch=3).replay("Witness").agent
    assert witness.seen == [(0, 0)] * 3 + [(3, 3)] * 3 + [(6, 6)]


@pytest.mark.parametrize("name", ["ada-min-ucb", "power-thompson", "arrow-cb"])
@pytest.mark.slow
def test_both_loops_agree_on_batches(name):
    env = make(scenario="patchy", horizon=300)
    compiled, stepped = (benchmark(e, [name], runs=4, batch=70).regret[name] for e in (env, gym.Wrapper(env)))
    assert np.array_equal(compiled, stepped)


def test_the_first_batch_without_a_log_is_an_even_split():
    replay = benchmark(make(horizon=1000), ["ada-ucb"], runs=1, batch=400).replay("ada-ucb")
    assert np.bincount(replay.actions[:400]).tolist() == [100] * 4
