"""Logs to and from Minari: the spaces that a dataset declares, its env, and what a failed export leaves."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from helpers import make, make_contextual, make_mdp
from minari.data_collector import EpisodeBuffer

from offline_bandit_env import to_minari


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.mark.filterwarnings("ignore:.*None")
@pytest.mark.parametrize(
    ("states", "actions", "cause"),
    [
        (Discrete(9), Discrete(4), r"states is Discrete\(9\), and this env's is Discrete\(16\)"),
        (Discrete(16, start=1), Discrete(4), r"states is Discrete\(16, start=1\)"),
        (Discrete(16), Discrete(4, start=1), r"actions is Discrete\(4, start=1\)"),
        (Discrete(16), Discrete(3), r"actions is Discrete\(3\)"),
    ],
)
def test_a_dataset_of_other_spaces_is_refused(states, actions, cause):
    walk = EpisodeBuffer(observations=[1, 2], actions=[2], rewards=[0.0], terminations=[False], truncations=[True])
    dataset = minari.create_dataset_from_buffers("walk-v0", [walk], observation_space=states, action_space=actions)
    with pytest.raises(ValueError, match=cause):
        make_mdp(transitions=gym.make("FrozenLake-v1"), offline_log=dataset)


@pytest.mark.parametrize("classes", [[1, 2, 3], ["cat", "dog", "eel"]])
def test_the_actions_of_an_export_are_indices_whatever_the_labels(classes):
    table = {"features": np.eye(3), "labels": classes}
    env = make_contextual(**table, offline_log=(np.eye(3)[[1, 2, 2]], [classes[1], classes[2], classes[2]], [1, 1, 1]))
    for log in env.reset(seed=0)[1]["offline_data"].transitions(), to_minari(env, "pets-v0"):
        assert make_contextual(**table, offline_log=log).reset()[1]["offline_counts"].tolist() == [0, 1, 2]


def test_an_export_plays_an_early_end_out_and_shows_its_progress(capsys):
    log = {"observations": [0, 1], "actions": [2, 1], "rewards": [0, 0], "next_observations": [1, 5]}
    env = make_mdp(transitions=gym.make("FrozenLake-v1"), episode_length=4, offline_log=log | {"terminated": [0, 1]})
    (episode,) = to_minari(env, "lake-v0")
    assert episode.observations.tolist() == [[0, 0], [1, 1], [2, 5], [3, 5], [4, 5]]
    assert episode.terminations.tolist() == [False, False, False, True]
    assert "100%" in capsys.readouterr().err


def reseeded(**arguments):
    env = make_mdp(**arguments)
    env.reset(options={"problem_seed": 5})
    return env


CLIFF = gym.make("CliffWalking-v1", is_slippery=True)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "make_env",
    [
        lambda: make(scenario="tight", horizon=30),
        lambda: make_contextual(features=np.eye(8), labels=np.arange(8) % 2, offline_counts=2, horizon=30),
        lambda: reseeded(scenario="mdp-loose", episode_length=30),
        lambda: make_mdp(transitions=CLIFF, offline_transitions=CLIFF, episode_length=30),
        lambda: reseeded(scenario="mdp-loose", episode_length=30, rewards=np.random.default_rng(0).random((30, 10, 4))),
    ],
)
def test_a_dataset_recovers_its_env(make_env):
    def rewards(env):
        env.reset(seed=1)
        return [env.step(1)[1] for _ in range(30)]

    env = make_env()
    to_minari(env, "log-v0", max_rows=30)
    assert rewards(minari.load_dataset("log-v0").recover_environment()) == pytest.approx(rewards(env))


def test_a_refused_or_interrupted_export_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    env = make_mdp(scenario="mdp-tight", offline_episodes=2)
    to_minari(env, "shop/old-v0")
    before = set(tmp_path.rglob("*"))
    for dataset_id in "a/b-v0", "data/log-v0", "shop/old-v0":
        with pytest.raises(ValueError, match=r"namespace|already exists"):
            to_minari(env, dataset_id)
    with monkeypatch.context() as patch:
        patch.setattr("h5py.Group.create_group", interrupt)
        for dataset_id in "shop/new-v0", "farm/east/new-v0":
            with pytest.raises(KeyboardInterrupt):
                to_minari(env, dataset_id)
    assert set(tmp_path.rglob("*")) == before
    to_minari(env, "shop/new-v0")
    assert list(minari.list_local_datasets()) == ["shop/new-v0", "shop/old-v0"]
