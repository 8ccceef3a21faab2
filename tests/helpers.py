"""Small builders that several test files use."""

import os
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
import pytest

from agents.benchmark import benchmark
from agents.engine.compiled_loop import CompiledLoop
from agents.engine.metrics import Metrics, Place, Schedule
from offline_bandit_env.core import Streams

ENV_ID = "offline_bandit_env:OfflineBiasedBandit-v0"
CONTEXTUAL_ID = "offline_bandit_env:OfflineBiasedContextualBandit-v0"
MDP_ID = "offline_bandit_env:OfflineBiasedMDP-v0"
TAXI = "Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3"  # before Gymnasium 1.3
TABULAR = ["auto-ucbvi", "min-ucbvi", "ucbvi", "psrl", "warm-ucbvi", "offline-vi"]
# The arguments of Python for `offline-bandit` with the fixture blank_plots.
WITH_BLANK_PLOTS = (
    "-c",
    """import agents.benchmark.pages, agents.cli
agents.benchmark.pages.encode_figure = lambda *_: b""
agents.cli.main()""",
)
SITES = pl.DataFrame(
    {"problem": "p", "site": [1, 1, 2, 2], "arm": [*"abab"], "n": 30, "mean": [1.0, 0, 1, 0], "sd": 1.0}
)


def make(**arguments):
    return gym.make(ENV_ID, **arguments)


def make_contextual(**arguments):
    return gym.make(CONTEXTUAL_ID, **arguments)


def make_mdp(**arguments):
    return gym.make(MDP_ID, **arguments)


def make_control(**arguments):
    return gym.make("offline_bandit_env:OfflineBiasedEnv-v0", **arguments)


class Corridor(gym.Env):
    """Action 1 moves on, and action 0 stays. Each step pays `reward`, and the episode ends at the cell `length`."""

    def __init__(self, length=4, reward=-1.0):
        self.observation_space = gym.spaces.Box(0, np.inf, (1,))
        self.action_space = gym.spaces.Discrete(2)
        self.length = length
        self.reward = reward
        self.cell = np.zeros(1, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell[0] = 0
        return self.cell, {}

    def step(self, action):
        self.cell += action
        return self.cell, self.reward, bool(self.cell[0] >= self.length), False, {}


def two_arms():
    """Each pull of arm 1 loses 1."""
    return make(online_means=[1, 0], horizon=10)


def regrets(agent, runs=4, env=None, **options):
    return benchmark(env or two_arms(), {"mine": agent}, runs, **options).regret["mine"].tolist()


def importing_from(folder):
    """The variable with which a new process looks for modules there first."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def copy_of_the_product(site):
    for package in ("agents", "offline_bandit_env"):
        shutil.copytree(Path(__file__).parent.parent / package, site / package, ignore=lambda *_: ["__pycache__"])
    return site


def reset_info(counts, means, bound, sigma=1.0, horizon=1000, reward_law="gaussian", samples=None):
    """What `reset()` returns, written by hand."""
    return {
        "kind": "bandit",
        "offline_data": samples,
        "offline_counts": np.array(counts),
        "offline_sample_means": np.array(means, dtype=float),
        "bias_bound": np.array(bound, dtype=float),
        "sigma": sigma,
        "horizon": horizon,
        "reward_law": reward_law,
    }


def play(env, agent, seed):
    """The loop of the README. Returns the arms pulled and the final regret."""
    observation, info = env.reset(seed=seed)
    agent.reset(info, seed=seed)
    arms, done = [], False
    while not done:
        arms.append(agent.act(observation))
        observation, reward, done, _, info = env.step(arms[-1])
        agent.update(arms[-1], reward)
    return arms, info["cumulative_regret"]


def compiled_run(env, agent, seed):
    """The policy's state, the loop's, and the env's generator, after one compiled run."""
    env = env.unwrapped
    runner = CompiledLoop(env, agent, Schedule(np.array([env.horizon])), Place("agent"))
    runner.compile()
    streams = Streams.of(seed)
    state, loop = runner._prepare(seed, env.draw_problem(streams), Metrics(env, 1, runner._schedule), 0)
    runner._begin(streams, loop)
    runner._play_until(state, loop, 0, env.horizon)
    return state, loop, runner._noise


def indices_after(agent, info, history, deferred=()):
    """Each arm's index after the (arm, reward) pairs of `history`, and pulls of `deferred` with no reward yet."""
    agent.reset(info, seed=0)
    for arm, reward in history:
        agent.update(arm, reward)
    for arm in deferred:
        agent.defer(arm)
    agent.act(None)
    return agent.indices.tolist()


def scaled(contexts, by):
    """The features z of the linear agents, as the manual defines them."""
    z = (np.atleast_2d(contexts) - by.mean(axis=0)) / np.sqrt(by.std(axis=0) * np.ptp(by, axis=0))
    z *= 2 / np.sqrt((by.std(axis=0) / np.ptp(by, axis=0)).sum())
    return np.column_stack([z, np.full(len(z), 1.3)])


def found(log):
    return {arm: (count, pytest.approx(mean)) for arm, count, mean in zip(log.arms, log.counts, log.means, strict=True)}
