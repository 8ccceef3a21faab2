"""A contextual env whose log each run draws: from other domains, or from a given log."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_contextual

YEARS = np.repeat([2021, 2019, 2020], [30, 10, 20])
TABLE = {"features": np.column_stack([YEARS, np.arange(60)]), "labels": np.arange(60) % 3}


def log_of(env, seed=0):
    return env.reset(seed=seed)[1]["offline_data"]


def online_rows(env):
    first, info = env.reset(seed=0)
    return sorted([first[1], *(env.step(0)[0][1] for _ in range(info["horizon"] - 1))])


@pytest.mark.parametrize(("ordered", "years"), [(False, {2019, 2021}), (True, {2019})])
@pytest.mark.parametrize("domains", [YEARS, YEARS.astype(float), pd.Series(YEARS.astype(str))])
def test_one_domain_comes_online_and_the_others_are_the_log(domains, ordered, years):
    env = make_contextual(**TABLE, domains=domains, online_domain=2020, ordered=ordered)
    assert online_rows(env) == list(range(40, 60))
    log = log_of(env)
    assert set(log.contexts[:, 0]) == years
    assert len(log) == 3 * np.isin(YEARS, list(years)).sum()
    assert (log.rewards == (log.contexts[:, 1] % 3 == log.actions)).all()


def test_each_run_draws_its_own_log_in_the_size_and_quality_asked_for():
    env = make_contextual(**TABLE, domains=YEARS, online_domain=2020, offline_counts=15, log_epsilon=0, log_noise=1)
    first, again, other = (log_of(env, seed) for seed in (0, 0, 1))
    assert len(set(first.contexts[:, 1])) == len(first) == 15
    assert (first.actions == (first.contexts[:, 1] + 1) % 3).all()
    assert set(first.contexts[:, 1]) == set(again.contexts[:, 1]) != set(other.contexts[:, 1])


def test_a_simulated_log_has_the_noise_that_the_env_was_given():
    env = make_contextual(features=np.zeros((4000, 1)), labels=np.full((4000, 2), 5.0), sigma=0.1, offline_counts=2000)
    assert log_of(env).rewards.std() == pytest.approx(0.1, rel=0.05)


def test_offline_counts_draws_a_subsample_of_a_given_log():
    rows = np.arange(40)
    given = TABLE["features"][rows], rows % 3, rows / 40, (rows + 1) / 41
    env = make_contextual(**TABLE, offline_log=given, offline_counts=10)
    _, info = env.reset(seed=0)
    log = info["offline_data"]
    kept = log.contexts[:, 1]
    assert len(set(kept)) == 10
    assert np.array([log.actions, log.rewards, log.propensities]) == pytest.approx(
        np.array([kept % 3, kept / 40, (kept + 1) / 41])
    )
    assert info["offline_counts"].tolist() == [(kept % 3 == arm).sum() for arm in range(3)]
    assert set(log_of(env, 1).contexts[:, 1]) != set(kept)
    with pytest.raises(ValueError, match="subsample of the log, must be from 0 to the limit of 40"):
        make_contextual(**TABLE, offline_log=given, offline_counts=41)


def test_offline_counts_sets_the_size_of_a_family_s_log():
    assert np.bincount(log_of(make_contextual(scenario="linear-tight", offline_counts=7)).actions).tolist() == [7] * 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"domains": YEARS}, "give both domains"),
        ({"online_domain": 2020}, "give both domains"),
        ({"domains": YEARS, "online_domain": 2022}, "unknown online_domain 2022"),
        ({"domains": YEARS[1:], "online_domain": 2020}, "domains has 59 values, but the table has 60 rows"),
        ({"domains": [None, *YEARS[1:]], "online_domain": 2020}, r"domains\[0\] is missing"),
        ({"domains": YEARS, "online_domain": 2019, "ordered": True}, "'2019' is the first domain"),
        ({"domains": ["a"] * 60, "online_domain": "a"}, "'a' is the only domain"),
        ({"domains": YEARS, "online_domain": 2020, "offline_log": ([[0, 0]], [0], [1])}, "labels that has none"),
    ],
)
def test_domains_that_do_not_fit_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make_contextual(**TABLE, **arguments)
