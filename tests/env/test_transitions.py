import pickle

import numpy as np
import pytest
from helpers import make, make_contextual

from offline_bandit_env import Instance


def log_of(env):
    return env.reset(seed=0)[1]["offline_data"]


def test_a_bandits_log_is_episodes_of_one_step():
    data = log_of(make(online_means=[0, 1, 2], offline_means=[0, 1, 2], offline_counts=[2, 0, 3]))
    log = data.transitions()
    assert log.actions.tolist() == [0, 0, 2, 2, 2]
    assert log.rewards.tolist() == [*data[0], *data[2]]
    assert log.observations.tolist() == [[1]] * 5
    assert (log.terminated.all(), log.truncated.any(), np.isnan(log.propensities).all()) == (True, False, True)
    assert set(data.transitions(max_rows=3).rewards) < set(log.rewards)


def test_a_huge_bandit_log_gives_a_subsample_or_a_refusal():
    data = log_of(make(online_means=[0, 1], offline_means=[5, 7], offline_counts=[10**12, 10**12 // 4]))
    with pytest.raises(ValueError, match=r"1,250,000,000,000 transitions.*max_rows"):
        data.transitions()
    log = data.transitions(max_rows=5000)
    assert log.actions.mean() == pytest.approx(0.2, abs=0.02)
    assert log.rewards[log.actions == 1].mean() == pytest.approx(7, abs=0.1)


LABELS = np.arange(4000) % 4
TABLE = {"features": np.column_stack([LABELS, np.arange(4000)]), "labels": LABELS}


def test_a_logging_policy_on_a_table_of_ones_own():
    env = make_contextual(**TABLE, offline_counts=2000, log_epsilon=0.4, log_noise=0.25)
    log = log_of(env).transitions()
    labels = log.observations[:, 0]
    # The old best arm is chosen with probability 0.6 + 0.4/4, and only it earns 1.
    assert log.propensities == pytest.approx(np.where(log.rewards == 1, 0.7, 0.1))
    assert log.rewards.mean() == pytest.approx(0.7, abs=0.04)
    assert set((log.actions - labels)[log.rewards == 1] % 4) == {0, 1}
    assert (log.actions != labels)[log.rewards == 1].mean() == pytest.approx(0.25, abs=0.04)
    assert env.unwrapped.horizon == 2000
    assert not set(log.observations[:, 1]) & set(env.unwrapped.instance.features[:, 1])


def test_a_log_of_any_size_from_a_table_of_means():
    env = make_contextual(features=np.eye(10), labels=[[0.2, 0.6]] * 10, offline_counts=3000)
    info = env.reset(seed=0)[1]
    assert info["offline_counts"].tolist() == [3000, 3000]
    assert info["offline_sample_means"] == pytest.approx([0.2, 0.6], abs=0.03)
    assert len(np.unique(info["offline_data"].contexts, axis=0)) == len(env.unwrapped.instance.features) == 5


def test_the_digits_log_pickles_without_its_images():
    data = log_of(make_contextual(scenario="digits", log_epsilon=0.3, offline_counts=1000))
    assert len(pickle.dumps(data)) < data.contexts.nbytes / 10
    assert pickle.loads(pickle.dumps(data)).transitions() == data.transitions()
    assert len(data.transitions(max_rows=70)) == 70


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"scenario": "linear-tight", "log_epsilon": 0.1}, "log_epsilon simulate a log, for a table of labels"),
        ({"online_parameters": np.eye(2), "log_noise": 0.1}, "for a table of labels that has none"),
        (TABLE | {"offline_log": ([[0, 0]], [0], [1]), "log_epsilon": 0.1}, "for a table of labels that has none"),
        (TABLE | {"log_epsilon": 2}, "log_epsilon must be a number from 0 to 1"),
        (TABLE | {"offline_counts": 10**9}, "limit of 1,000,000"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make_contextual(**arguments)


def test_arms_are_names_in_the_bandits_too():
    with pytest.raises(ValueError, match="arms must be a list of the arms' names, not 2"):
        Instance([0, 1], [0, 1], 5, arms=2)
    with pytest.raises(ValueError, match="arms must be a list of the arms' names, not 2"):
        make_contextual(features=np.eye(2), labels=[0, 1], arms=2)
