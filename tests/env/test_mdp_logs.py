"""Logs of toy-text envs as people keep them, for the MDP env's `offline_log`."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import make_mdp

# On the dry lake: right and down into the hole 5; along the top and down to the goal; and one step that is cut off.
WALKS = {
    "observations": [0, 1, 0, 1, 2, 6, 10, 14, 0],
    "actions": [2, 1, 2, 2, 1, 1, 1, 2, 1],
    "rewards": [0, 0, 0, 0, 0, 0, 0, 1, 0],
    "next_observations": [1, 5, 1, 2, 6, 10, 14, 15, 4],
    "terminated": [0, 1, 0, 0, 0, 0, 0, 1, 0],
}


def dry_lake(**arguments):
    return gym.make("FrozenLake-v1", is_slippery=False, **arguments)


def info_of(log, episode_length=8):
    return make_mdp(transitions=dry_lake(), episode_length=episode_length, offline_log=log).reset()[1]


def test_a_log_that_ends_early_is_listed_as_the_env_would_play_it():
    env = make_mdp(transitions=dry_lake(), episode_length=8, offline_log=WALKS)
    observation, info = env.reset(seed=0)
    log = info["offline_data"].transitions()
    assert (len(info["offline_data"]), len(log)) == (9, 8 + 8 + 1)
    assert log.truncated.tolist() == [False] * 16 + [True]
    for row, action in enumerate(log.actions):
        assert observation.tolist() == log.observations[row].tolist()
        observation, reward, terminated, *_ = env.step(action)
        assert observation.tolist() == log.next_observations[row].tolist()
        assert (reward, terminated) == (log.rewards[row], log.terminated[row])
        if terminated:
            observation, _ = env.reset()
    assert info_of(log)["offline_data"].transitions() == log


def test_max_rows_counts_the_steps_after_an_early_end():
    many = {name: np.tile(column[:8], 2000) for name, column in WALKS.items()}
    data = info_of(many, episode_length=5000)["offline_data"]
    some = data.transitions(max_rows=12_000)
    assert (len(some), some.terminated.sum()) == (10_000, 2)
    assert set(some.actions[100:200]) == {0, 1, 2, 3}
    with pytest.raises(ValueError, match=r"20,000,000 transitions.*max_rows"):
        data.transitions()
