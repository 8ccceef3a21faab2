import pickle

import numpy as np
import polars as pl
import pytest
from helpers import make

from offline_bandit_env import Instance, read_log

PERIODS = {"period_counts": [[10, 0], [30, 20]], "period_means": [[1, 0], [5, 2]]}


def test_a_familys_own_samples_are_handed_over_as_they_are():
    env = make(scenario=lambda rng: Instance(rng.random(3), offline_samples=[[3, 1, 2], [], [0.5]]))
    info = env.reset(seed=0)[1]
    assert [arm.tolist() for arm in pickle.loads(pickle.dumps(info["offline_data"]))] == [[3, 1, 2], [], [0.5]]
    assert (info["offline_counts"].tolist(), info["offline_sample_means"].tolist()) == ([3, 0, 1], [2, 0, 0.5])


def test_samples_are_cut_into_their_periods():
    instance = Instance([0, 0], offline_samples=[[3, 1, 2], [7]], period_counts=[[2, 0], [1, 1]])
    assert make(scenario=instance).reset(seed=0)[1]["offline_data"].period_means.tolist() == [[2, 0], [2, 7]]


def test_true_period_means_are_seen_through_noise():
    env = make(scenario=Instance([0, 0], **PERIODS))
    assert env.unwrapped.instance.offline_means.tolist() == [4, 2]
    data = [env.reset(seed=seed)[1]["offline_data"] for seed in range(1000)]
    means = np.array([log.period_means for log in data])
    assert data[0].period_counts.tolist() == PERIODS["period_counts"]
    assert means.mean(axis=0) == pytest.approx(np.array(PERIODS["period_means"]), abs=0.03)
    assert means.var(axis=0) == pytest.approx(np.array([[1 / 10, 0], [1 / 30, 1 / 20]]), rel=0.15)
    assert data[0][0][:10].mean() == pytest.approx(means[0, 0, 0])


def test_periods_reach_agents_from_the_flights_and_from_a_log():
    flights = make(scenario="flights-lga-den").reset(seed=0)[1]["offline_data"]
    assert flights.period_counts.shape == (6, 4)
    assert (flights.period_counts * flights.period_means).sum(axis=0) == pytest.approx([249, 201, 639, 292])
    rows = {"week": [2, 1, 1, 2, 2], "arm": list("aabba"), "reward": [1.0, 2.5, 3.0, 4.0, 6.0]}
    env = make(offline_log=read_log(pl.DataFrame(rows), period="week"), online_means=[0, 0])
    data = env.reset(seed=0)[1]["offline_data"]
    assert (data.period_counts.tolist(), data.period_means.tolist()) == ([[1, 1], [2, 1]], [[2.5, 3], [3.5, 4]])
    assert data[0].tolist() == [2.5, 1, 6]
    assert make().reset(seed=0)[1]["offline_data"].period_counts.tolist() == [[10_000] * 4]


def test_a_greedy_log_is_biased_as_a_plain_greedy_loop_makes_it():
    rng = np.random.default_rng(0)
    errors = []
    plain = []
    env = make(scenario="adaptive-log", online_means=[0.5, 0.5], offline_means=[0.5, 0.5], offline_counts=20)
    for seed in range(1500):
        info = env.reset(seed=seed)[1]
        assert info["offline_counts"].sum() == 40
        errors += [arm.mean() - 0.5 for arm in info["offline_data"]]
        totals = rng.normal(size=2)
        counts = np.ones(2)
        for noise in rng.normal(size=38):
            arm = (totals / counts).argmax()
            totals[arm] += noise
            counts[arm] += 1
        plain += list(totals / counts)
    assert np.mean(errors) == pytest.approx(np.mean(plain), abs=0.04)
    assert np.mean(errors) < -0.25


def test_the_option_instance_lasts_one_episode():
    env = make(scenario="tight", bias_scale=3)
    own = Instance([0, 0, 5, 0], [0] * 4, 7, bias_bound=2, sigma=1e-9)
    info = env.reset(seed=0, options={"instance": own})[1]
    assert (info["offline_counts"].tolist(), info["bias_bound"].tolist()) == ([7] * 4, [2] * 4)
    assert (env.step(2)[1], env.step(1)[4]["regret"]) == pytest.approx((5, 5))
    assert env.reset(seed=0)[1]["bias_bound"] == pytest.approx(0.3)


def test_a_subsample_of_real_rewards_is_drawn_without_replacement_at_each_reset():
    log = pl.DataFrame({"arm": ["a"] * 10 + ["b"] * 5, "reward": np.arange(15) + 0.5})
    env = make(offline_log=log, online_means=[0, 0], offline_counts=[4, 5])
    infos = [env.reset(seed=seed)[1] for seed in range(500)]
    for info in infos:
        first, second = info["offline_data"]
        assert len({*first} & {*log["reward"][:10]}) == 4
        assert (first.mean(), second.mean()) == pytest.approx(info["offline_sample_means"])
    # The variance of a mean of 4 among 10 consecutive numbers is 8.25/4 · 6/9.
    assert np.var([info["offline_sample_means"][0] for info in infos]) == pytest.approx(1.375, rel=0.2)


def test_a_subsample_of_totals_is_hypergeometric():
    log = pl.DataFrame({"arm": ["a", "b"], "views": [100, 100], "clicks": [30, 0]})
    env = make(offline_log=log, online_means=[0.5, 0.5], offline_counts=90)
    clicks = [env.reset(seed=seed)[1]["offline_data"][0].sum() for seed in range(500)]
    assert (np.mean(clicks), np.var(clicks)) == pytest.approx((27, 90 * 0.21 * 10 / 99), abs=0.3)
    with pytest.raises(ValueError, match="101 samples of arm 'a', whose log has 100"):
        make(offline_log=log, online_means=[0.5, 0.5], offline_counts=101)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"offline_counts": 5}, "needs offline_means and offline_counts"),
        ({"offline_samples": [1, 2]}, "offline_samples must be a list of lists"),
        ({"offline_samples": np.array(3)}, "offline_samples must be a list of lists"),
        (dict.fromkeys(PERIODS, np.empty((0, 2))), "the number of periods must be from 1"),
        ({"offline_samples": [[1]]}, "one for each of 2 arms"),
        ({"offline_samples": [[1], [np.nan]]}, r"offline_samples\[1\]\[0\] is NaN"),
        ({"offline_samples": [[1], [0.5]], "reward_law": "bernoulli"}, "only 0 and 1"),
        ({"offline_samples": [[1], [2]], "offline_counts": 2}, "asks for 2 samples"),
        ({"offline_samples": [[1], [2]], "period_counts": [[1, 2]]}, r"add up to \[1, 2\]"),
        (PERIODS | {"offline_samples": [[1], [2]]}, "period_means cannot be given beside"),
        ({"period_counts": [[1, 2]]}, "needs period_means"),
        (PERIODS | {"period_counts": [[1, 2]]}, "2 rows, and needs period_counts with as many"),
        (PERIODS | {"period_counts": [[1, 2], [1, 0.5]]}, "whole numbers"),
    ],
)
def test_bad_logs_of_an_instance(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Instance([0, 1], **arguments)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"instance": "tight"}, "must be this env's Instance, not 'tight'"),
        ({"instance": Instance([0, 1], [0, 1], 0)}, "this env has {'n_arms': 4}, not {'n_arms': 2}"),
        (["instance"], "must be a dict"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        make().reset(options=options)


def test_an_instance_may_have_no_log():
    assert make(scenario=Instance([1, 2])).reset(seed=0)[1]["offline_counts"].tolist() == [0, 0]


def test_an_arm_named_oracle_is_no_hindsight():
    instance = Instance([0, 1], [0, 1], 10, arms=["oracle", "sap"])
    assert not make(scenario=instance, bias_bound={"oracle": 0.1}).unwrapped.problem_spec.bound_is_hindsight
    assert make(scenario=instance, bias_bound={"sap": "oracle"}).unwrapped.problem_spec.bound_is_hindsight
