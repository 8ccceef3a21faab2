import builtins
import json
import os
import signal
import subprocess
import sys
import time
from unittest import mock

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from filelock import FileLock
from helpers import make
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from agents import index_policy
from agents.benchmark import benchmark, load_result, pages, runner
from agents.benchmark.jobs import run_seeds

pytestmark = pytest.mark.usefixtures("blank_plots")

SEEDS = run_seeds(0, 20)


def world(name):
    """The environment is no part of an agent's key."""
    return os.environ.get(f"WORLD_{name}")


class Fragile:
    """Meets the world's error in the third round of the eleventh run."""

    def reset(self, info, seed=None):
        self.seed = seed
        self.rounds = 0
        os.environ["WORLD_STARTS"] = f"{world('STARTS') or ''} {seed}"

    def act(self, observation):
        self.rounds += 1
        if world("ERROR") and (self.seed, self.rounds) == (SEEDS[10], 3):
            raise getattr(builtins, world("ERROR"))(3)
        return int(world("ARM") or 1)

    def update(self, action, reward):
        pass


def play(fragile, out=None, **arguments):
    env = make(**(arguments or {"scenario": "tight"}), horizon=50)
    return benchmark(env, {"thompson": "thompson", "mine": fragile}, runs=20, out=out)


def stopped(error, out=None, **arguments):
    with mock.patch.dict(os.environ, WORLD_ERROR=error.__name__), pytest.raises(error) as caught:
        play(Fragile(), out, **arguments)
    return caught.value


@pytest.mark.parametrize("error", [RuntimeError, KeyError, KeyboardInterrupt])
@pytest.mark.slow
def test_a_stop_keeps_paired_runs_and_the_same_call_goes_on(error, tmp_path):
    partial, whole = stopped(error, tmp_path / "a").partial_result, play(Fragile(), tmp_path / "b")
    assert (partial.partial, partial.seeds, whole.partial) == (True, list(SEEDS[:8]), False)
    np.testing.assert_equal(partial.regret, {label: runs[:8] for label, runs in whole.regret.items()})
    with pytest.warns(UserWarning, match="8 of 20 runs"):
        assert load_result(tmp_path / "a").to_frame().equals(partial.to_frame())

    with mock.patch.dict(os.environ, WORLD_STARTS=""):
        resumed = play(Fragile(), tmp_path / "a")
        assert [*map(int, world("STARTS").split())] == list(SEEDS[7:])  # the last stored run is checked
    assert resumed.folder == partial.folder
    assert (resumed.folder / "result.json").read_bytes() == (whole.folder / "result.json").read_bytes()
    assert play(Fragile(), tmp_path / "a").folder.name == "run-002"


def test_a_stop_while_the_report_is_written_goes_on_with_the_report(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pages, "write_outputs", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            play(Fragile(), tmp_path)
    assert (play(Fragile(), tmp_path).folder, (tmp_path / "run-001/report.html").exists()) == (
        tmp_path / "run-001",
        True,
    )


@pytest.mark.parametrize("error", [RuntimeError, KeyError])
def test_the_error_names_the_agent_the_seed_and_the_round(error):
    with pytest.raises(error, match=f"agent mine, seed {SEEDS[10]}, in round 3"):
        raise stopped(error)


@index_policy
def gives_up(state, arm, t, rng):
    if t == 17 and state.offline_means[0] < 0.25:
        raise ArithmeticError("too hard")
    return state.means[arm]


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_both_loops_name_the_same_place(wrap):
    env = make(scenario="tight", horizon=50)
    seed = next(seed for seed in SEEDS if env.reset(seed=seed)[1]["offline_sample_means"][0] < 0.25)
    with pytest.raises(ArithmeticError, match=rf"too hard \(agent gives_up, seed {seed}, in round 17\)"):
        benchmark(wrap(env), [gives_up], runs=20)


def test_other_settings_logs_or_behaviour_start_afresh(tmp_path):
    def logs(rewards):
        frame = pl.DataFrame({"arm": [*"aabb"], "reward": rewards})
        return {"offline_log": frame, "online_log": pl.DataFrame({"arm": [*"aabb"], "reward": [1.0, 2, 3, 5]})}

    stopped(RuntimeError, tmp_path, **logs([1.0, 2, 3, 4]))
    assert play(Fragile(), tmp_path, **logs([1.0, 2, 3, 9])).folder.name == "run-002"
    assert play(Fragile(), tmp_path, **logs([1.0, 2, 3, 4]), bias_bound=1).folder.name == "run-003"
    with mock.patch.dict(os.environ, WORLD_ARM="0"), pytest.warns(UserWarning, match="starting afresh"):
        other = play(Fragile(), tmp_path, **logs([1.0, 2, 3, 4]))
    assert other.regret["mine"].tolist() == [50 * 2.5] * 20
    assert other.folder.name == "run-004"
    with pytest.warns(UserWarning, match="8 of 20 runs"):
        assert load_result(tmp_path / "run-001").regret["mine"].tolist() == [0] * 8


def test_a_folder_that_another_call_is_using_is_left_to_it(tmp_path):
    stopped(RuntimeError, tmp_path)
    with FileLock(tmp_path / "run-001/.lock"):
        assert play(Fragile(), tmp_path).folder.name == "run-002"
    assert play(Fragile(), tmp_path).folder.name == "run-001"


def test_tensorboard_has_one_curve_that_follows_the_runs(tmp_path, monkeypatch):
    for name in ("SAVE_SECONDS", "SAVE_COSTS"):
        monkeypatch.setattr(runner, name, 0)

    def curve():
        events = EventAccumulator(str(tmp_path / "run-001/tensorboard/mine"), tensor_size_guidance={"scalars": 0})
        points = events.Reload().Tensors("regret/mean")
        assert [point.step for point in points] == list(range(1, 51))
        return points[-1].tensor_proto.float_val[0]

    seen = []

    class Watching(Fragile):
        def reset(self, info, seed=None):
            super().reset(info, seed)
            if seed == SEEDS[4]:
                seen.append(curve())

    regret = play(Watching(), tmp_path).regret["mine"]
    assert (*seen, curve()) == pytest.approx((regret[:4].mean(), regret.mean()))


STALLING = """
import os, pathlib, time
from agents.benchmark import runner

runner.SAVE_SECONDS = runner.SAVE_COSTS = 0

class Stalling:
    def reset(self, info, seed=None):
        if seed % 2**20 == 10 and os.environ.get("STALL"):
            pathlib.Path("stalled").touch()
            time.sleep(600)
    def act(self, observation): return 1
    def update(self, action, reward): pass
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_the_command_goes_on_after_a_signal(stop, tmp_path, monkeypatch):
    (tmp_path / "stalling.py").write_text(STALLING)
    monkeypatch.chdir(tmp_path)
    problem = ["--scenario", "tight", "--horizon", "50", "--runs", "20", "--out", "out", "--json"]
    command = [sys.executable, "-m", "agents.cli", "run", *problem, "--agents", "thompson,stalling:Stalling"]
    with monkeypatch.context() as stalling:
        stalling.setenv("STALL", "1")
        process, deadline = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), time.monotonic() + 120
    while not (tmp_path / "stalled").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    process.send_signal(stop)
    assert ("PARTIAL: 8 of 20 paired runs" in process.communicate()[1]) == (stop == signal.SIGINT)
    assert len(json.loads((tmp_path / "out/run-001/result.json").read_text())["seeds"]) == 8
    subprocess.run(command, check=True, capture_output=True)
    resumed, alone = load_result("out/run-001"), play(Fragile())
    np.testing.assert_equal([*resumed.regret.values()], [*alone.regret.values()])
    np.testing.assert_equal(resumed.curve("thompson"), alone.curve("thompson"))
