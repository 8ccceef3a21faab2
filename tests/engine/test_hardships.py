"""Interrupts, threads, workers, and a cache that is damaged or cannot be written."""

import itertools
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import gymnasium as gym
import numpy as np
import psutil
import pytest
from helpers import copy_of_the_product, importing_from, make

from agents import Thompson, Uniform
from agents.benchmark import benchmark

INTERRUPTS = """
import random, signal, sys, time
from agents.benchmark import benchmark
from agents.live import Experiment
from offline_bandit_env import OfflineBiasedBanditEnv

def many_runs():
    benchmark(OfflineBiasedBanditEnv("tight", horizon=50), ["min-ucb"], runs=100_000)

def many_choices():
    experiment = Experiment(arms=["a", "b"])
    while True:
        experiment.record(experiment.choose()[0], random.random() < 0.5)

def press_again_if_the_import_system_dropped_it(unraisable):
    # Python discards an exception in this weakref callback of its own. One that is lost elsewhere still fails.
    if getattr(unraisable.object, "__qualname__", "") == "_get_module_lock.<locals>.cb":
        signal.setitimer(signal.ITIMER_REAL, 0.01)
    else:
        sys.__unraisablehook__(unraisable)

sys.unraisablehook = press_again_if_the_import_system_dropped_it
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
__import__("_imp").acquire_lock()  # as a Ctrl-C in an import can leave it
for attempt in range(200):  # the first ones land while Numba loads or compiles
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.05))
        [many_runs, many_choices][attempt % 2]()
    except KeyboardInterrupt:
        print("interrupted")
    if attempt == 20:
        benchmark(OfflineBiasedBanditEnv("tight", horizon=50), ["min-ucb"], runs=1)
        Experiment(arms=["a", "b"]).choose()
"""


@pytest.mark.slow
def test_200_interrupts_all_end_in_keyboard_interrupt():
    done = subprocess.run([sys.executable, "-c", INTERRUPTS], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout.count("interrupted")) == (0, 200), done.stderr


def test_compiled_code_returns_to_python_after_every_step_if_steps_are_slow(monkeypatch):
    """On a clock that gains a second whenever it is read, which is twice for each call of compiled code."""
    env = make(scenario="tight", horizon=1000)
    expected = benchmark(env, ["min-ucb"], runs=1).regret["min-ucb"]
    clock = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    assert benchmark(env, ["min-ucb"], runs=1).regret["min-ucb"] == expected
    assert next(clock) > 2 * 950


@pytest.mark.parametrize(("wrap", "horizon"), [(lambda env: env, 3000), (gym.Wrapper, 30)])
def test_threads_that_share_an_env_and_an_agent_get_the_serial_numbers(wrap, horizon):
    env, agent, interval = wrap(make(scenario="tight", horizon=horizon)), Thompson(), sys.getswitchinterval()

    def regrets(seed):
        return benchmark(env, [agent], runs=100, seed=seed).regret["Thompson"].tolist()

    serial = [regrets(seed) for seed in range(3)]
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(regrets, range(3))) == serial
    finally:
        sys.setswitchinterval(interval)


def test_threads_with_envs_of_their_own_do_not_share_the_global_generators():
    class Coin(Uniform):
        def act(self, observation):
            time.sleep(1e-4)
            return random.randrange(4)

    def regrets(seed):
        return benchmark(make(horizon=30), [Coin], runs=8, seed=seed).regret["Coin"].tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(regrets, range(3))) == [regrets(seed) for seed in range(3)]


def test_a_worker_may_write_to_an_agents_large_array():
    class Heavy(Uniform):
        def update(self, action, reward):
            self.table[action] = reward

    agent = Heavy()
    agent.table = np.zeros(10**6)
    assert benchmark(make(horizon=4), [agent], runs=100, jobs=2).regret["Heavy"] == pytest.approx(0.9)


@pytest.mark.slow
def test_workers_end_with_a_terminated_command():
    command = [sys.executable, "-m", "agents.cli", "run", "--agents=thompson", "--runs=12000", "--jobs=2"]
    run = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        assert "Running: 2" in run.stderr.readline()
        assert len(psutil.Process(run.pid).children()) >= 2
        run.terminate()
        run.communicate(timeout=30)  # the pipe stays open while any worker lives
    finally:
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)


def run_and_next(folder, **variables):
    code = "from agents.cli import app; [app(c.split(), standalone_mode=False) for c in __import__('sys').argv[1:]]"
    commands = ["run --agents uniform --runs 2 --horizon 40", "next --arms a,b --agent uniform"]
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name} | variables
    output = subprocess.check_output([sys.executable, "-c", code, *commands], cwd=folder, env=environment, text=True)
    assert {"9.00", "50.0%"} <= set(output.split())
    return output


@pytest.mark.slow
def test_commands_work_where_no_cache_can_be_written(tmp_path):
    site = copy_of_the_product(tmp_path / "site")
    for blocked in [tmp_path / "home", *(package.parent / "__pycache__" for package in site.rglob("__init__.py"))]:
        blocked.touch()  # a file in the way stops even root
    run_and_next(tmp_path, HOME=str(tmp_path / "home"), **importing_from(site))
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
def test_a_cache_file_that_is_cut_short_is_written_again(tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    run_and_next(tmp_path, **variables)
    (index,), (code,) = tmp_path.rglob("*.play_*.nbi"), tmp_path.rglob("*.plan_*.nbc")
    for file in (index, code):
        os.truncate(file, file.stat().st_size // 2)
    assert run_and_next(tmp_path, **variables).count("data saved") == 2
    assert "data saved" not in run_and_next(tmp_path, **variables)


@pytest.mark.slow
def test_only_a_miss_of_the_cache_is_announced(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")  # so that a second process helps to compile
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def says_it_compiles(agents):
        command = [sys.executable, "-m", "agents.cli", "run", "--agents", agents, "--runs", "1", "--horizon", "9"]
        return "Compiling" in subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert (says_it_compiles("uniform,offline-greedy"), says_it_compiles("offline-greedy")) == (True, False)
