import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ENV_ID, make

from agents.benchmark import benchmark
from agents.live import Experiment
from offline_bandit_env import read_log

OLD = pl.DataFrame({"arm": ["a", "b", "b", "a"], "reward": [1.0, 9, 5, 3]})
NEW = pl.DataFrame({"arm": ["new", "b", "a", "a"], "reward": [7.0, 2, 100, 0]})


def test_arms_match_by_name_and_sigma_comes_from_the_offline_log_alone():
    env = make(offline_log=OLD, online_log=NEW, bias_bound={"b": "10%"})
    check_env(env.unwrapped)
    _, info = env.reset(seed=0)
    assert env.unwrapped.instance.arms == ("a", "b", "new")
    assert [samples.tolist() for samples in info["offline_data"]] == [[1, 3], [9, 5], []]
    assert info["bias_bound"] == pytest.approx([np.inf, 0.7, np.inf])
    assert (info["reward_law"], info["sigma"]) == ("empirical", pytest.approx(5**0.5))  # variances 2 and 8
    rewards = [env.step(0)[1] for _ in range(2000)]
    assert set(rewards) == {0, 100}
    assert np.mean(rewards) == pytest.approx(50, abs=4.5)


@pytest.mark.slow
def test_both_loops_agree_on_resampled_rewards():
    env = make(offline_log=OLD, online_log=NEW, horizon=200)
    compiled, stepped = (benchmark(e, ["thompson", "mon-ucb"], runs=4).regret for e in (env, gym.Wrapper(env)))
    assert np.array_equal(list(compiled.values()), list(stepped.values()))


def test_totals_of_clicks_have_samples_and_a_summary_says_that_it_has_none():
    clicks = pl.DataFrame({"arm": ["a", "b"], "views": [50, 20], "clicks": [5, 1]})
    info = make(offline_log=clicks, online_log=clicks).reset()[1]
    assert (info["reward_law"], info["sigma"], info["offline_data"][0].sum()) == ("bernoulli", 0.5, 5)
    summary = pl.DataFrame({"arm": ["a", "b"], "n": [50, 20], "mean": [5.5, 1], "sd": [2, 2]})
    with pytest.raises(ValueError, match="only counts and means"):
        make(offline_log=summary, online_log=NEW).reset()[1]["offline_data"][0]


def test_an_empty_offline_log_starts_every_arm_cold():
    with pytest.warns(UserWarning, match="sigma is 1"):
        assert make(offline_log=OLD.clear(), online_log=NEW).reset()[1]["offline_counts"].tolist() == [0, 0, 0]


def test_a_large_file_travels_as_its_path_and_forked_workers_do_not_hang(tmp_path):
    path = tmp_path / "large.csv"
    pl.DataFrame({"arm": ["a", "b"] * 50_000, "reward": np.arange(100_000) / 2}).write_csv(path)
    stored = pickle.dumps(make(offline_log=path, online_log=path).reset()[1]["offline_data"])
    assert len(stored) < 2000
    assert pickle.loads(stored)[1][:2].tolist() == [0.5, 1.5]
    envs = gym.make_vec(ENV_ID, 2, "async", offline_log=str(path), online_log=str(path))
    assert envs.reset(seed=0)[1]["offline_counts"].tolist() == [[50_000] * 2] * 2
    envs.close()


def test_reading_in_a_forked_child_is_refused_where_it_would_hang(tmp_path):
    OLD.write_csv(tmp_path / "old.csv")
    log = read_log(tmp_path / "old.csv")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(Experiment, [log]).get(30).arms == ("a", "b")
        with pytest.raises(ValueError, match="forked"):
            pool.apply_async(Experiment, [tmp_path / "old.csv"]).get(30)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"online_log": None}, "needs online_log"),
        ({"scenario": "tight"}, "not both"),
        ({"offline_counts": 5}, "asks for 5 samples of arm 'a', whose log has 2"),
        ({"reward_law": "bernoulli"}, "all 0 or 1"),
        ({"offline_log": OLD.with_columns(pl.col("arm") + "?")}, "share no arm"),
        ({"offline_log": "missing.csv"}, "missing.csv: no such file"),
    ],
)
def test_bad_combinations(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make(**{"offline_log": OLD, "online_log": NEW} | arguments)
