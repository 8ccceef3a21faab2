import math
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from helpers import ENV_ID, make

from offline_bandit_env import Instance, scenario_names

UNEVEN = {
    "online_means": [0.8, 0.5],
    "offline_means": [0.4, 0.6],
    "offline_counts": [1000, 0],
    "bias_bound": [0.4, "inf"],
}


def rewards(env, seed, arms):
    env.reset(seed=seed)
    return np.array([env.step(arm)[1] for arm in arms])


@pytest.mark.parametrize("scenario", scenario_names())
def test_check_env_passes_without_a_warning(scenario):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(scenario=scenario).unwrapped)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_envs_batch_unequal_counts_and_an_infinite_bound(mode):
    envs = gym.make_vec(ENV_ID, num_envs=2, vectorization_mode=mode, horizon=2, **UNEVEN)
    _, info = envs.reset(seed=0)
    assert info["bias_bound"].tolist() == [[0.4, math.inf]] * 2
    assert [[len(samples) for samples in data] for data in info["offline_data"]] == [[1000, 0]] * 2
    envs.step(np.array([0, 1]))
    _, _, terminated, _, info = envs.step(np.array([0, 1]))
    envs.close()
    assert terminated.all()
    assert info["cumulative_regret"] == pytest.approx([0, 0.6])


def test_the_id_with_a_module_needs_no_import():
    subprocess.run([sys.executable, "-c", f"import gymnasium; gymnasium.make('{ENV_ID}').reset()"], check=True)


def test_the_spec_survives_json():
    spec = EnvSpec.from_json(make(**UNEVEN).spec.to_json())
    assert gym.make(spec).unwrapped.instance.bias_bound.tolist() == [0.4, math.inf]


def test_the_episode_terminates_at_a_long_horizon_and_is_never_truncated():
    env = make(horizon=12_000)
    env.reset(seed=0)
    ends = [env.step(1)[2:4] for _ in range(12_000)]
    assert set(ends[:-1]) == {(False, False)}
    assert ends[-1] == (True, False)


def test_gaussian_rewards_have_the_given_mean_and_spread():
    drawn = rewards(make(online_means=[3, 0], sigma=2), 0, [0] * 10_000)
    assert drawn.mean() == pytest.approx(3, abs=4 * 2 / 100)
    assert drawn.std() == pytest.approx(2, abs=0.06)


def test_bernoulli_rewards_are_zero_or_one_at_the_given_rate():
    env = make(online_means=[0.2, 0.5], reward_law="bernoulli")
    drawn = rewards(env, 0, [0] * 10_000)
    assert set(drawn) == {0, 1}
    assert drawn.mean() == pytest.approx(0.2, abs=4 * 0.004)
    assert env.reset()[1]["sigma"] == 0.5


def test_noise_depends_on_the_seed_and_round_alone():
    first = rewards(make(), 3, [0] * 2000) - 0.8
    other = make(scenario="patchy", n_arms=7, horizon=2000)
    arms = np.arange(2000) % 7
    assert rewards(other, 3, arms) - other.unwrapped.instance.online_means[arms] == pytest.approx(first)
    assert rewards(make(), 4, [0] * 2000) - 0.8 != pytest.approx(first)


@pytest.mark.parametrize("seed", [0, 5, 2**31])
def test_no_usual_generator_with_the_envs_seed_draws_the_true_means(seed):
    kinds = np.random.PCG64, np.random.PCG64DXSM, np.random.SFC64, np.random.Philox, np.random.MT19937
    seeds = seed, [seed, 1], *np.random.SeedSequence(seed).spawn(4)
    guesses = [np.random.Generator(kind(given)).random(200) for kind in kinds for given in seeds]
    guesses.append(np.random.RandomState(seed).random_sample(200))
    env = make(scenario="tight")
    for given in (seed, None, None):
        env.reset(seed=given)
        assert not np.isin(env.unwrapped.instance.online_means, guesses).any()


def test_an_unknown_reset_option_is_warned_of():
    with pytest.warns(UserWarning, match="ignores the options.*horizon"):
        make().reset(options={"horizon": 5})


def test_the_observation_layout():
    env = make(**UNEVEN, sigma=2, horizon=3)
    _, info = env.reset(seed=0)
    observation, reward, *_ = env.step(1)
    logged = [0, 0, 1000 / 1003, math.asinh(info["offline_sample_means"][0] / 2), 0.4 / 2.4]
    cold = [0.5, math.asinh(reward / 2), 0, 0, 1]  # ln 2 / ln 4
    assert observation == pytest.approx([*logged, *cold, 1 / 3], rel=1e-6)


def test_extreme_means_stay_inside_the_observation_space():
    env = make(online_means=[1e14, -1e14], sigma=1e-3)
    env.reset(seed=0)
    assert all(env.step(arm)[0] in env.observation_space for arm in (0, 1))


def test_changing_the_info_does_not_reach_the_env():
    env = make()
    for array in env.reset(seed=0)[1].values():
        if isinstance(array, np.ndarray):
            array[:] = 7
    assert env.reset(seed=0)[1]["bias_bound"].tolist() == [0.4, 0.1, 0.1, 0.1]
    with pytest.raises(ValueError, match="read-only"):
        env.unwrapped.instance.online_means[0] = 1


def test_nothing_an_agent_receives_depends_on_the_true_online_means():
    log = {"offline_means": [0.123456789, 0.987654321], "offline_counts": 50, "bias_bound": 1}
    first, second = (make(online_means=means, **log).reset(seed=1) for means in ([0.3, 0.6], [0.9, -2]))
    assert pickle.dumps(first) == pickle.dumps(second)
    assert np.float64(0.123456789).tobytes() not in pickle.dumps(first)
    assert first[1]["offline_sample_means"][0].tobytes() in pickle.dumps(first)


def test_rendering():
    text, image = (make(scenario="flights-lga-den", render_mode=mode) for mode in ("ansi", "rgb_array"))
    text.reset(seed=0)
    text.step(2)
    assert text.render().splitlines()[4].split()[:3] == ["UA", "0.7752", "1"]  # 631 of 814
    image.reset(seed=0)
    before = image.render()
    image.step(2)
    assert (before.shape, before.dtype) == ((480, 640, 3), np.uint8)
    assert (image.render() != before).any()


def test_an_arm_name_is_not_drawn_as_mathematics():
    env = make(scenario=lambda rng: Instance([0, 1], [0, 1], 5, arms=[r"$\bad$", "b"]), render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render().ndim == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (UNEVEN | {"offline_means": [0.1]}, "offline_means has length 1, but there are 2 arms"),
        (UNEVEN | {"online_means": [0.1, math.nan]}, r"online_means\[1\] is NaN"),
        (UNEVEN | {"online_means": [0.1, math.inf]}, r"online_means\[1\] is inf"),
        (UNEVEN | {"offline_counts": [5, -1]}, r"offline_counts\[1\] is negative"),
        (UNEVEN | {"offline_counts": 2.5}, "whole numbers"),
        (UNEVEN | {"offline_counts": 10**13}, "limit"),
        (UNEVEN | {"bias_bound": -0.1}, r"bias_bound\[0\] is negative"),
        (UNEVEN | {"bias_bound": "nan"}, "NaN"),
        (UNEVEN | {"bias_bound": "wide"}, "'wide'"),
        (UNEVEN | {"bias_bound": [1, 2, 3]}, "length 3"),
        (UNEVEN | {"online_means": [0.1, 1.2], "reward_law": "bernoulli"}, r"Bernoulli online_means\[1\] is 1.2"),
        ({"online_means": [1]}, "number of arms"),
        ({"online_means": [1, 2], "offline_counts": 5}, "needs offline_means"),
        ({"online_means": [1, 2], "offline_means": [1, 2]}, "needs offline_means and offline_counts"),
        ({"scenario": "flights-lga-dem"}, "did you mean 'flights-lga-den'"),
        ({"scenario": "flights-lga-den", "bias_bound": {"ua": 1}}, "unknown arm in bias_bound 'ua'"),
        ({"scenario": "no_such_module:family"}, "cannot load"),
        ({"scenario": lambda: 3}, "function of one NumPy Generator"),
        ({"scenario": lambda rng: 3}, "must return this env's Instance"),
        ({"scenario": "tight", "n_arms": 10**9}, "limit of 10,000"),
        ({"n_arms": 3}, "random scenarios"),
        ({"reward_law": "gausian"}, "did you mean 'gaussian'"),
        ({"scenario": "tight", "reward_law": "gausian"}, "did you mean 'gaussian'"),
        ({"reward_law": "empirical"}, "online_log"),
        ({"sigma": 0}, "sigma"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": math.nan}, "horizon"),
        ({"horizon": 10**12}, "limit of 1,000,000,000"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make(**arguments)


def test_bad_steps_are_refused():
    env = make(horizon=1)
    with pytest.raises(ValueError, match="before reset"):
        env.step(0)
    env.reset(seed=0)
    for action, cause in [(-1, "out of range"), (4, "out of range"), (1.5, "one integer")]:
        with pytest.raises(ValueError, match=cause):
            env.step(action)
    env.step(np.array(3))
    with pytest.raises(ValueError, match="after the episode ended"):
        env.step(0)
