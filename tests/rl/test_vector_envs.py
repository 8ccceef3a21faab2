"""The env under other people's loops."""

import multiprocessing
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import ENV_ID, make
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents.benchmark import RegretLogger
from offline_bandit_env import scenario_names

ARGUMENTS = {"scenario": "patchy", "horizon": 3}


def two_episodes(seed):
    """The reset info, and the regret of always pulling arm 1, from a plain env."""
    env = make(**ARGUMENTS)
    return [(env.reset(seed=seed)[1], 3 * env.unwrapped.instance.gaps[1]) for seed in (seed, None)]


def assert_whole(info, expected):
    assert all(np.array_equal(*pair) for pair in zip(info["offline_data"], expected["offline_data"], strict=True))
    for key in expected.keys() - {"offline_data"}:
        assert np.array_equal(info[key], expected[key]), key


@pytest.mark.parametrize("scenario", scenario_names())
def test_check_env_passes_without_a_warning(scenario):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(scenario=scenario))


@pytest.mark.parametrize("kind", [DummyVecEnv, SubprocVecEnv])
def test_stable_baselines_vec_envs(kind):
    multiprocessing.set_forkserver_preload(["stable_baselines3"])  # once, and not in each process
    envs = make_vec_env(ENV_ID, n_envs=2, seed=5, env_kwargs=ARGUMENTS, vec_env_cls=kind)
    envs.reset()
    for info, regret in two_episodes(6):
        assert_whole(envs.reset_infos[1], info)
        *_, (_, _, dones, infos) = (envs.step(np.array([0, 1])) for _ in range(3))
        assert dones.all()
        assert not infos[1]["TimeLimit.truncated"]
        assert infos[1]["cumulative_regret"] == pytest.approx(regret)
    envs.close()


@pytest.mark.parametrize("vectorization", ["sync", "async"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_gymnasium_autoreset_modes(mode, vectorization):
    envs = gym.make_vec(ENV_ID, 2, vectorization, vector_kwargs={"autoreset_mode": mode}, **ARGUMENTS)
    _, infos = envs.reset(seed=5)
    for info, regret in two_episodes(6):
        assert_whole({key: infos[key][1] for key in info}, info)
        *_, (*_, infos) = (envs.step(np.array([0, 1])) for _ in range(3))
        assert infos.get("final_info", infos)["cumulative_regret"][1] == pytest.approx(regret)
        if mode == AutoresetMode.NEXT_STEP:
            *_, infos = envs.step(np.array([0, 1]))
    envs.close()


def test_the_regret_logger_gives_each_env_its_own_run(tmp_path):
    envs = gym.make_vec(ENV_ID, 2, wrappers=[lambda env: RegretLogger(env, tmp_path)], horizon=10)
    envs.reset(seed=0)
    for _ in range(21):
        envs.step(np.array([0, 1]))
    envs.close()
    runs = [EventAccumulator(str(run)).Reload().Scalars("episode/regret") for run in sorted(tmp_path.iterdir())]
    assert [[(point.step, round(point.value, 5)) for point in run] for run in runs] == [
        [(10, 0), (20, 0)],
        [(10, 3), (20, 3)],
    ]
