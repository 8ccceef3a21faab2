import pickle
import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import CONTEXTUAL_ID, make, make_contextual

from offline_bandit_env import ContextualInstance, scenario_names
from offline_bandit_env.wrappers import DelayedRewards

TABLE = {"features": [[1, 0], [0, 1], [1, 1]], "labels": ["cat", "dog", "dog"]}
LOG = {"contexts": [[1, 0]], "actions": ["dog"], "rewards": [0]}


@pytest.mark.parametrize("scenario", scenario_names(CONTEXTUAL_ID))
def test_gymnasiums_checker_has_no_complaint(scenario):
    with warnings.catch_warnings(action="error"):
        check_env(make_contextual(scenario=scenario).unwrapped)


def test_rewards_and_regret_follow_the_context():
    env = make_contextual(online_parameters=[[1, 0], [0, 2]], features=[[1, 0.25], [0, 1]], sigma=1e-9, horizon=40)
    context = env.reset(seed=0)[0]
    seen = set()
    for _ in range(40):
        following, reward, _, _, info = env.step(0)
        seen.add((*context, round(reward, 6), info["regret"]))
        context = following
    assert seen == {(1, 0.25, 1, 0), (0, 1, 0, 2)}


def test_a_table_is_played_once_through_and_regret_counts_mistakes():
    env = make_contextual(**TABLE, offline_log=LOG)
    info = env.reset(seed=1)[1]
    assert (env.unwrapped.instance.arms, info["offline_data"].actions.tolist()) == (("cat", "dog"), [1])
    *_, (_, _, done, _, info) = [env.step(0) for _ in range(3)]
    assert (done, info["cumulative_regret"]) == (True, 2)


@pytest.mark.parametrize(
    ("name", "shift", "bound"), [("aligned", 0, 0), ("tight", 0.2, 0.2), ("loose", 0.4, 1.2), ("misleading", 1, 1)]
)
def test_the_linear_families(name, shift, bound):
    env = make_contextual(scenario=f"linear-{name}")
    context, info = env.reset(seed=3)
    truth = env.unwrapped.instance
    data = info["offline_data"]
    assert np.linalg.norm(truth.offline_parameters - truth.online_parameters, axis=1) == pytest.approx([shift] * 4)
    assert (info["bias_bound"].tolist(), truth.invalid_arms) == ([bound] * 4, ())
    contexts = np.vstack([context, data.contexts])
    assert (contexts[:, 0], np.linalg.norm(contexts, axis=1)) == (pytest.approx(0.5**0.5), pytest.approx(1))
    assert np.bincount(data.actions).tolist() == info["offline_counts"].tolist()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_their_column_names(frame):
    table = {"features": frame({"a": [1], "b": [2]}), "labels": frame({"cat": [0.5], "dog": [0.1]})}
    pulls = {"actions": ["dog"], "rewards": [1]}
    for log in (
        frame({"b": [4], "a": [3]} | pulls),
        {"contexts": frame({"b": [4], "a": [3]})} | pulls,
        frame({"contexts": [[3, 4]]} | pulls),
    ):
        data = make_contextual(**table, offline_log=log).reset()[1]["offline_data"]
        assert (data.contexts.tolist(), data.actions.tolist()) == ([[3, 4]], [1])
    with pytest.raises(ValueError, match="the log has the features"):
        make_contextual(**table, offline_log=frame({"a": [3], "c": [4]} | pulls))
    assert make_contextual(**TABLE | {"labels": frame({"y": TABLE["labels"]})}).unwrapped.instance.arms == (
        "cat",
        "dog",
    )


def test_a_simulated_log_is_its_parameters_plus_independent_noise():
    env = make_contextual(
        online_parameters=np.zeros((2, 3)), offline_parameters=[[1, 2, 3]] * 2, offline_counts=[5, 0], sigma=2
    )
    logs = [env.reset(seed=seed)[1]["offline_data"] for seed in range(1500)]
    noise = np.array([log.rewards - log.contexts @ [1, 2, 3] for log in logs])
    assert noise.T @ noise / len(noise) == pytest.approx(4 * np.eye(5), abs=0.45)


def test_digits_logs_every_arm_and_spoils_labels_to_the_next_digit():
    clean, spoilt = (
        make_contextual(scenario="digits", log_noise=noise).reset(seed=0)[1]["offline_data"] for noise in (0, 1)
    )
    assert clean.contexts.shape == (4000, 64)
    assert np.linalg.norm(clean.contexts, axis=1) == pytest.approx(1)
    assert np.array_equal(np.roll(clean.rewards.reshape(400, 10), 1, axis=1), spoilt.rewards.reshape(400, 10))
    env = make_contextual(scenario="digits")
    online = {env.reset(seed=0)[0].tobytes(), *(env.step(0)[0].tobytes() for _ in range(1299))}
    assert len(online) == 1300
    assert not online & {row.tobytes() for row in clean.contexts}


def test_the_flights_by_time_add_up_to_the_routes_totals():
    info = make_contextual(scenario="flights-by-time").reset()[1]
    plain = make(scenario="flights-jfk-lax").reset()[1]
    assert info["offline_counts"].tolist() == [1601, 732, 1290, 1031, 900]
    assert info["offline_sample_means"] == pytest.approx(plain["offline_sample_means"])


@pytest.mark.parametrize("scenario", ["linear-tight", "digits", "flights-by-time"])
def test_a_log_pickles_as_its_recipe_and_vector_envs_carry_it(scenario):
    envs = gym.make_vec(CONTEXTUAL_ID, 2, scenario=scenario)
    data = envs.reset(seed=4)[1]["offline_data"][1]
    assert data == make_contextual(scenario=scenario).reset(seed=5)[1]["offline_data"]
    pickled = pickle.dumps(data)
    assert len(pickled) < 10_000
    assert pickle.loads(pickled) == data


def test_delayed_rewards_do_not_hold_back_the_context():
    prompt = make_contextual()
    late = DelayedRewards(make_contextual(), 5)
    assert np.array_equal(*([env.reset(seed=0)[0], env.step(1)[0], env.step(2)[0]] for env in (prompt, late)))


def test_an_instance_for_one_episode_and_an_invalid_bound():
    env = make_contextual(n_arms=2, n_features=1, bias_scale=0.5)
    assert env.unwrapped.instance.invalid_arms == ("0", "1")
    env.reset(options={"instance": ContextualInstance([[0], [2]])})
    assert env.step(0)[4]["regret"] == pytest.approx(2**0.5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (TABLE | {"features": [[1, np.nan]] * 3}, r"features\[0, 1\] is NaN"),
        (TABLE | {"features": [[1, 2], [3], [4, 5]]}, "rows of one length"),
        (TABLE | {"features": [["a", "b"]] * 3}, "features must hold numbers"),
        (TABLE | {"features": np.zeros((3, 1025))}, "limit of 1,024"),
        (TABLE | {"features": np.broadcast_to(0.0, (10**8, 2))}, "limit of 1,000,000"),
        (TABLE | {"labels": [1, 2]}, r"labels must be .* one name for each of 3 contexts"),
        (TABLE | {"labels": [1, None, 2]}, r"labels\[1\] is missing"),
        (TABLE | {"labels": [1, 0.3, 1]}, "cannot be 0.3"),
        (TABLE | {"labels": [1, 1, 1]}, "different labels"),
        (TABLE | {"offline_log": LOG | {"actions": ["fox"]}}, "'fox' in row 0 is no arm"),
        (TABLE | {"offline_log": LOG | {"actions": [0]}}, "0 in row 0 is no arm"),
        (TABLE | {"offline_log": LOG | {"contexts": [[1, 2, 3]]}}, r"\(rows, features\) = \(1, 2\)"),
        (TABLE | {"offline_log": LOG | {"rewards": [0, 1]}}, r"rewards has the shape \(2,\), but must have .*\(1,\)"),
        (TABLE | {"offline_log": LOG | {"rewards": [7]}}, "from 0 to 1"),
        (TABLE | {"offline_log": "log.csv"}, "contexts, actions and rewards"),
        ({"online_parameters": np.eye(2), "offline_parameters": np.eye(3), "offline_counts": 5}, r"have .* = \(2, 2\)"),
        ({"online_parameters": np.eye(2), "offline_parameters": np.eye(2)}, "a simulated log needs"),
        ({"labels": [1, 2]}, "labels need features"),
        ({"scenario": "digits", "n_arms": 3}, "this one has 10"),
        ({"scenario": "digits", "log_noise": 2}, "log_noise"),
        ({"scenario": "linear-tight", "log_noise": 0.5}, "for a table of labels that has none"),
        ({"scenario": "digit"}, "did you mean 'digits'"),
        ({"scenario": lambda rng: None}, "must return this env's ContextualInstance"),
        ({"bias_bound": "5%"}, "cannot be in percent"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make_contextual(**arguments)


def test_an_arms_name_is_not_taken_for_its_bound():
    bounds = {"20% off": 0.1, "oracle": 0.2}
    env = make_contextual(online_parameters=[[1, 0], [0, 1]], arms=list(bounds), bias_bound=bounds)
    assert env.reset(seed=0)[1]["bias_bound"].tolist() == [0.1, 0.2]
    assert not env.unwrapped.problem_spec.bound_is_hindsight
