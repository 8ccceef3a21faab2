"""What a benchmark says of a network that has seen its problem, or has lost its statistics."""

import json
import shutil
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import make, make_contextual, make_mdp
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from agents.benchmark import benchmark, load_result
from agents.rl import SB3Agent, load_agent
from offline_bandit_env import Instance

SAMPLES = Path(__file__).parent.parent / "samples"
MARKED = "net (hindsight) "
UNKNOWN = "net (hindsight?) "


def trained(env):
    return PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8)


def table(env, agent):
    return repr(benchmark(env, {"net": agent}, runs=2))


def rows(start, stop):
    features = np.random.default_rng(0).random((2000, 2))[start:stop]
    return make_contextual(features=features, labels=features.argmax(axis=1), horizon=5)


def test_a_network_is_marked_on_the_digits_that_it_was_trained_on(tmp_path):
    agent = SB3Agent(trained(make_contextual(scenario="digits", horizon=5)))
    env = make_contextual(scenario="digits", horizon=5, log_noise=0.5)
    folder = benchmark(env, {"net": agent}, runs=2, out=tmp_path).folder
    for name in ("result.json", "report.html", "table.csv", "table.tex"):
        assert "hindsight" in (folder / name).read_text(encoding="utf-8"), name
    assert MARKED in repr(load_result(folder))
    assert "its regret is hindsight" in load_result(folder).to_frame()["note"][0]


def either_of_two(rng):
    means = rng.permutation([1.0, 0.0])
    return Instance(means, means, offline_counts=5)


PROBLEMS = {
    "means": lambda: make(online_means=[1, 0]),
    "the same means": lambda: make(scenario=Instance([1, 0], [0, 0], offline_counts=5), sigma=2),
    "other means": lambda: make(online_means=[0, 1]),
    "either of two": lambda: make(scenario=either_of_two),
    "figure-1": lambda: make(scenario="figure-1"),
    "figure-2": lambda: make(scenario="figure-2"),  # it has the online means of figure-1
    "family": lambda: make(scenario="mixed"),
    "parameters": lambda: make_contextual(online_parameters=[[1, 0], [0, 1]]),
    "other parameters": lambda: make_contextual(online_parameters=[[0, 1], [1, 0]]),
    "linear family": lambda: make_contextual(scenario="linear-tight", n_arms=2, n_features=2),
    "rows": lambda: rows(0, 1000),
    "other rows": lambda: rows(500, 2000),
    "digits": lambda: make_contextual(scenario="digits"),
    "digits as an instance": lambda: make_contextual(scenario=make_contextual(scenario="digits").unwrapped.instance),
    "riverswim": lambda: make_mdp(scenario="riverswim"),
    "MDP family": lambda: make_mdp(scenario="mdp-tight"),
}


@pytest.mark.parametrize(
    ("trained_on", "tested_on", "expected"),
    [
        ("means", "the same means", True),
        ("means", "other means", False),
        ("means", "either of two", None),
        ("either of two", "means", None),
        ("either of two", "other means", None),
        ("either of two", "either of two", None),
        ("figure-1", "figure-2", True),
        ("figure-1", "family", False),
        ("family", "family", False),
        ("family", "figure-1", False),
        ("parameters", "parameters", True),
        ("parameters", "other parameters", False),
        ("linear family", "linear family", False),
        ("linear family", "rows", False),
        ("rows", "rows", None),
        ("rows", "other rows", None),
        ("rows", "parameters", False),
        ("digits", "digits as an instance", None),
        ("digits as an instance", "digits", None),
        ("riverswim", "riverswim", True),
        ("MDP family", "MDP family", False),
    ],
)
def test_hindsight_is_denied_only_where_the_arguments_rule_it_out(trained_on, tested_on, expected):
    agent = SB3Agent(trained(PROBLEMS[trained_on]()))
    assert agent.hindsight_on(PROBLEMS[tested_on]().unwrapped) is expected


def test_an_instance_that_a_wrapper_chose_in_training_is_hindsight():
    class Chooses(gym.Wrapper):
        def reset(self, **arguments):
            return self.env.reset(options={"instance": Instance([1, 0], [1, 0], offline_counts=5)})

    agent = SB3Agent(trained(Chooses(make(scenario="mixed", n_arms=2, horizon=5))))
    assert MARKED in table(make(online_means=[1, 0], horizon=5), agent)


def test_a_loaded_model_may_have_seen_any_fixed_problem(tmp_path):
    trained(make(horizon=5)).save(tmp_path / "model")
    other = make(online_means=[0, 1, 2, 3], horizon=5)
    for model in (PPO.load(tmp_path / "model"), PPO.load(tmp_path / "model", env=other)):
        assert UNKNOWN in table(make(horizon=5), SB3Agent(model))
    assert "hindsight" not in table(make(scenario="mixed", horizon=5), SB3Agent(model))


def test_a_trained_folder_is_marked_in_a_run_a_sweep_and_a_suite(cli, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("arm,reward\n" + "a,1\na,3\nb,0\nb,2\n" * 5)
    problem = ["--offline", log, "--online", log, "--bias-bound", 1, "--horizon", 5]
    cli("train", *problem, "--algo", "a2c", "--steps", 1, "--out", tmp_path / "net")
    agent = f"rl:{(tmp_path / 'net').as_posix()}"
    assert f"{agent} (hindsight) " in cli("run", *problem, "--runs", 2, "--agents", agent).out
    grid = tmp_path / "grid.toml"
    grid.write_text(f'agents = ["{agent}"]\nonline_means = [[2, 1], [1, 2]]\nhorizon = 5\nruns = 1')
    assert "in 1 of 2 cells" in cli("sweep", grid, "--out", tmp_path / "sweep", "--jobs", 1).err
    sites = tmp_path / "sites.csv"
    sites.write_text("problem,site,arm,n,mean,sd\np,1,a,30,2,1\np,1,b,30,1,1\np,2,a,30,1,1\np,2,b,30,3,1\n")
    suite = cli("suite", sites, "--agents", agent, "--reference", agent, "--horizon", 5, "--runs", 5, "--jobs", 1)
    assert f"In 1 of the tasks, {agent} was trained on the very instance" in suite.out


def test_stored_models_of_every_version_are_marked(tmp_path):
    flights = make_contextual(scenario="flights-by-time", horizon=5)
    for version in ("model-v2", "model-v3"):
        assert MARKED in table(flights, load_agent(SAMPLES / version))
    assert MARKED in table(make(scenario="figure-1", horizon=20), load_agent(SAMPLES / "model-v4"))
    assert "hindsight" not in table(make(horizon=5), load_agent(SAMPLES / "model-v1"))  # trained on a family
    file = shutil.copytree(SAMPLES / "model-v1", tmp_path / "own") / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"scenario": "mine:scenario"}))
    assert UNKNOWN in table(make(horizon=5), load_agent(file.parent))


@pytest.mark.parametrize("problem", [lambda: make(scenario="mixed", horizon=5), lambda: rows(0, 9)])
@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_model_loaded_without_its_normaliser_gets_a_warning(algorithm, problem, tmp_path):
    small = {"n_steps": 8, "batch_size": 8, "n_epochs": 1} if algorithm is PPO else {"buffer_size": 8}
    normalised = VecNormalize(make_vec_env(problem, seed=0))
    algorithm("MlpPolicy", normalised, seed=0, **small).learn(8).save(tmp_path / "normalised")
    algorithm("MlpPolicy", problem(), seed=0, **small).learn(8).save(tmp_path / "plain")
    with pytest.warns(UserWarning, match="VecNormalize, whose statistics are missing"):
        SB3Agent(algorithm.load(tmp_path / "normalised"))
    with warnings.catch_warnings(action="error"):
        SB3Agent(algorithm.load(tmp_path / "normalised", env=normalised))
        SB3Agent(algorithm.load(tmp_path / "plain"))


def test_an_agent_of_ones_own_plays_its_model_and_no_copy():
    class Own:
        def __init__(self, model):
            self.model = model

        def reset(self, info, seed=None):
            models.append(self.model)

        def act(self, observation):
            return int(self.model.predict(observation, deterministic=True)[0])

        def update(self, action, reward):
            pass

    models = []
    model = trained(make(horizon=5))
    with warnings.catch_warnings(action="error"):
        benchmark(make(horizon=5), [Own(model)], runs=3)
    assert all(played is model for played in models)
