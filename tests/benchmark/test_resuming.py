"""A stopped benchmark, suite or sweep goes on only with the same agent and env."""

import json
import os
import threading
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import SITES, regrets, two_arms
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from agents.studies import run_suite

pytestmark = pytest.mark.usefixtures("blank_plots")


class Mine:
    """Its setting matters in the first run alone. It is stopped in the sixth."""

    def __init__(self, arm):
        self.arm = arm

    def reset(self, info, seed=None):
        self.run = seed % 2**20
        if self.run == 5 and "STOP_MINE" in os.environ:
            raise KeyboardInterrupt

    def act(self, observation):
        return self.choice() if self.run == 0 else 0

    def choice(self):
        return self.arm

    def update(self, action, reward):
        pass


class Hidden(Mine):
    def __init__(self, arm):
        self._table = {"arms": np.array([arm])}

    def choice(self):
        return int(self._table["arms"][0])


class Forcing(gym.Wrapper):
    def __init__(self, env, arm):
        super().__init__(env)
        self.arm = arm

    def reset(self, *, seed=None, options=None):
        self.is_first = seed % 2**20 == 0
        return super().reset(seed=seed, options=options)

    def step(self, action):
        return super().step(self.arm if self.is_first else action)


@pytest.fixture
def stop(tmp_path, monkeypatch):
    def call(agent, env=None):
        with monkeypatch.context() as patch:
            patch.setenv("STOP_MINE", "1")
            with pytest.raises(KeyboardInterrupt):
                regrets(agent, 8, env, out=tmp_path)

    return call


@pytest.mark.parametrize(
    "setup",
    [lambda arm: (Mine(arm), None), lambda arm: (Hidden(arm), None), lambda arm: (Mine(0), Forcing(two_arms(), arm))],
    ids=["setting", "private", "wrapper"],
)
def test_a_stopped_benchmark_does_not_go_on_with_other_attributes(setup, stop, tmp_path):
    stop(*setup(0))
    agent, env = setup(1)
    assert regrets(agent, 8, env, out=tmp_path) == [10] + [0] * 7
    assert sorted(folder.name for folder in tmp_path.iterdir()) == ["run-001", "run-002"]


def test_the_same_object_goes_on_and_its_settings_are_recorded(stop, tmp_path):
    agent = Mine(1)
    env = two_arms()
    stop(agent, env)
    assert regrets(agent, 8, env, out=tmp_path) == [10] + [0] * 7
    (folder,) = tmp_path.iterdir()
    assert json.loads((folder / "result.json").read_text())["agents"]["mine"]["options"] == {"arm": 1}
    session = EventAccumulator(str(folder / "tensorboard/mine")).Reload().PluginTagToContent("hparams")
    hparams = metadata.parse_session_start_info_plugin_data(session[metadata.SESSION_START_INFO_TAG]).hparams
    assert hparams["agent.arm"].number_value == 1


class Locked:
    def __init__(self, arm):
        self.arm = arm
        self.lock = threading.Lock()


class Incomparable(Mine):
    def choice(self):
        return self.arm.arm


def test_attributes_that_cannot_be_compared_never_go_on(stop, tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        stop(partial(Incomparable, Locked(0)))
    assert regrets(partial(Incomparable, Locked(1)), 8, out=tmp_path) == [10] + [0] * 7
    assert "cannot be compared" in str(caught[0].message)


def test_a_suite_reuses_the_tasks_of_a_played_agent_but_not_of_an_incomparable_one(tmp_path):
    def suite(agent):
        return run_suite(SITES, {"mine": agent}, reference="mine", runs=1, jobs=1, out=tmp_path)

    played = Mine(1)
    assert [suite(played).settings["reused"] for _ in range(2)] == [0, 2]
    assert [suite(partial(Incomparable, Locked(1))).settings["reused"] for _ in range(2)] == [0, 0]


CONFIGURED = """
import os

class Configured:
    def __init__(self): self.arm = int(os.environ["ARM_OF_CONFIGURED"])
    def reset(self, info, seed=None): pass
    def act(self, observation): return self.arm
    def update(self, action, reward): pass
"""


def test_a_sweep_computes_a_cell_again_when_a_constructor_reads_another_setting(cli, tmp_path, monkeypatch):
    (tmp_path / "configured.py").write_text(CONFIGURED)
    grid = tmp_path / "grid.toml"
    grid.write_text('agents = ["configured:Configured"]\nonline_means = [[1, 0]]\nhorizon = 10\nruns = 1')
    monkeypatch.syspath_prepend(tmp_path)
    for arm in (0, 1):
        monkeypatch.setenv("ARM_OF_CONFIGURED", str(arm))
        (cell,) = json.loads(cli("sweep", grid, "--out", tmp_path / "out", "--jobs", 1, "--json").out)["cells"]
        assert cell["agents"]["configured:Configured"]["mean_regret"] == 10 * arm
