from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import Corridor, make_control, make_mdp
from stable_baselines3 import DQN, SAC

from agents.benchmark import benchmark, load_result

pytestmark = pytest.mark.filterwarnings("ignore:.*share an object")  # as a Corridor's observations do


class Dial(gym.Env):
    """One step, whose best action is `best`. The actions do not lie around 0, and the observation is a dict."""

    def __init__(self, best=7.0, unit=1.0):
        self.observation_space = gym.spaces.Dict(lamp=gym.spaces.Discrete(2))
        self.action_space = gym.spaces.Box(0, 10, (1,))
        self.best = best
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lamp = int(self.np_random.integers(2))
        return {"lamp": self.lamp}, {}

    def step(self, action):
        return {"lamp": self.lamp}, -self.unit * abs(float(action[0]) - self.best - self.lamp), True, False, {}


def to_seven(observation, rng):
    return np.array([7.0 + observation["lamp"]])


def returns(env, agent):
    result = benchmark(env, {"agent": agent}, runs=1)
    return result.mean_return["agent"][0], result.final_return["agent"][0]


SAC_OPTIONS = "width=16,batch_size=32,gradient_steps=1,offline_steps=200,learning_rate=0.02"
DIAL_LOG = {"offline_env": Dial, "logging_policy": to_seven, "log_epsilon": 0.3, "offline_episodes": 300}


@pytest.mark.parametrize("agent", [f"sac[log=auto,{SAC_OPTIONS}]", "off-policy[log=auto,offline_steps=200,width=16]"])
def test_the_clone_is_not_biased_by_the_logs_random_actions(agent):
    # The mean of the logged actions would lose 0.75 a step.
    assert returns(make_control(online_env=Dial, **DIAL_LOG, horizon=30), agent)[0] > -0.15


@pytest.mark.slow
def test_sac_leaves_a_log_that_misleads():
    env = make_control(online_env=partial(Dial, 1.0), **DIAL_LOG, horizon=200)
    assert returns(env, f"sac[log=auto,{SAC_OPTIONS}]")[1] > -2  # the log's policy loses 6


@pytest.mark.slow
def test_sac_learns_from_a_random_log_in_any_units():
    env = make_control(online_env=partial(Dial, unit=1e-4), offline_episodes=300, horizon=20)
    assert returns(env, f"sac[log=auto,{SAC_OPTIONS}]")[0] > -1.5e-4  # at random, it would lose 3.15 units


@pytest.mark.parametrize("agent", ["dqn[log=auto,offline_steps=100]", "ppo[log=clone,offline_steps=100]"])
def test_a_good_log_is_followed_on_a_toy_text_env(agent):
    lake = partial(gym.make, "FrozenLake-v1", is_slippery=False)
    route = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    env = make_control(online_env=lake, logging_policy=lambda state, _: route[state], horizon=60)
    assert returns(env, agent)[0] == 1


@pytest.mark.parametrize(("cost", "expected"), [(-1, -3), (1, 8)])
def test_rewards_are_never_shifted_where_episodes_differ_in_length(cost, expected):
    # Every step pays the same, so only the sign says whether to hurry to the end.
    env = make_control(online_env=lambda: gym.wrappers.TimeLimit(Corridor(3, cost), 8), offline_episodes=60, horizon=16)
    options = "offline_steps=300,target_steps=20,learning_rate=0.005,width=32,warm_eps=0,exploration_final_eps=0"
    assert returns(env, f"dqn[log=prefill,{options}]")[0] == expected


@pytest.mark.parametrize(
    ("algorithm", "env", "name"),
    [
        (DQN, lambda: make_mdp(horizon=50), "dqn"),
        (SAC, lambda: make_control(online_env=Dial, **DIAL_LOG, horizon=19), "sac"),
    ],
)
def test_auto_takes_the_online_gradient_steps_of_the_plain_learner(algorithm, env, name, monkeypatch):
    taken = []
    monkeypatch.setattr(algorithm, "train", lambda _, gradient_steps, batch_size: taken.append(gradient_steps))
    benchmark(env(), [f"{name}[log=auto,offline_steps=0]"], runs=1)
    assert sum(taken) == {"dqn": 50, "sac": 38}[name]


def test_a_stored_run_of_a_learner_replays(tmp_path):
    env = make_control(scenario="cartpole-force", offline_episodes=2, horizon=40)
    benchmark(env, ["dqn[width=8]"], runs=1, out=tmp_path)
    assert load_result(tmp_path).replay("dqn[width=8]").rewards.tolist() == [1] * 40


@pytest.mark.parametrize(
    ("agent", "space"),
    [
        ("ppo[log=clone", gym.spaces.MultiBinary(3)),
        ("ppo[log=clone", gym.spaces.Box(-1, 2, (2, 2))),
        ("sac[log=auto", gym.spaces.Box(-1, 1, ())),
    ],
)
def test_a_log_is_cloned_in_every_space_that_a_learner_takes(agent, space):
    def walk():
        return gym.wrappers.TransformAction(Corridor(2), lambda action: 1, space)

    env = make_control(online_env=walk, offline_episodes=10, horizon=4)
    assert returns(env, f"{agent},offline_steps=2,width=4]")[0] == -2


@pytest.mark.parametrize(("options", "rate"), [("", 0.003), ("[learning_rate=0.0015]", 0.0015)])
def test_off_policy_has_the_rate_that_it_is_given_or_else_that_of_sac(options, rate, monkeypatch):
    rates = set()
    monkeypatch.setattr(SAC, "train", lambda model, **_: rates.add(model.learning_rate))
    returns(make_control(online_env=Dial, horizon=3), f"off-policy{options}")
    assert rates == {rate}
