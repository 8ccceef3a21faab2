"""No run sees an earlier one, or changes the caller's agent."""

import os
import random
import threading
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import SITES, make, regrets, two_arms

from agents.benchmark import benchmark
from agents.studies import run_suite


class Remembers:
    """Pulls the worse arm in the first `tries` rounds of its life."""

    def __init__(self, tries=3):
        self.tries = tries
        self.rounds = np.zeros(1)

    def reset(self, info, seed=None):
        pass

    def act(self, observation):
        return int(self.rounds[0] < self.tries)

    def update(self, action, reward):
        self.rounds += 1


@dataclass(slots=True)
class Slotted:
    rounds: int = 0

    def reset(self, info, seed=None):
        pass

    def act(self, observation):
        return int(self.rounds < 3)

    def update(self, action, reward):
        self.rounds += 1


class Listing(Remembers):
    def __init__(self):
        self.rewards = []

    def act(self, observation):
        return int(len(self.rewards) < 3)

    def update(self, action, reward):
        self.rewards.append(reward)


class Closure(Remembers):
    def __init__(self):
        super().__init__()
        self.act = lambda observation: int(self.rounds[0] < 3)


class Viewing(Remembers):
    def __init__(self):
        super().__init__()
        self.view = self.rounds[:]

    def act(self, observation):
        return int(self.view[0] < 3)


class Appending(Listing):
    def __init__(self):
        super().__init__()
        self.add = self.rewards.append

    def update(self, action, reward):
        self.add(reward)


class Enclosing(Remembers):
    def __init__(self):
        self.rounds = rounds = np.zeros(1)
        self.act = lambda observation: int(rounds[0] < 3)


class Locking(Remembers):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


@pytest.mark.parametrize("kind", [Remembers, Slotted, Listing])
def test_no_run_sees_an_earlier_one_even_of_another_benchmark(kind):
    agent = kind()
    result = benchmark(two_arms(), {"first": agent, "second": agent}, runs=4)
    assert [*result.regret["first"], *result.regret["second"]] == [3] * 8
    assert result.replay("first", 2).actions.tolist() == [1] * 3 + [0] * 7
    assert regrets(agent) == [3] * 4


def test_jobs_and_tasks_change_no_number():
    class Local:  # sent whole, as a worker cannot import a test
        rounds = 0

        def reset(self, info, seed=None):
            pass

        def act(self, observation):
            return int(self.rounds < 3)

        def update(self, action, reward):
            self.rounds += 1

    agent = Local()
    assert regrets(agent, 8) == regrets(agent, 8, jobs=2) == [3] * 8
    for jobs in (1, 2):
        suite = run_suite(SITES, {"mine": agent}, reference="mine", runs=2, jobs=jobs)
        assert suite.regret["mine"].tolist() == [3, 3]


def test_the_callers_agent_never_changes_and_a_replay_gives_the_one_that_played():
    agent = Remembers()
    result = benchmark(two_arms(), [agent], runs=2)
    assert agent.rounds.tolist() == [0]
    agent.tries = 5
    assert result.replay("Remembers", 1).agent.rounds.tolist() == [10]
    agent.update(0, 0.0)
    assert regrets(agent) == [4] * 4


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Closure, "refers to the original"),
        (Appending, "refers to the original"),
        (Enclosing, "refers to the original"),
        (Viewing, "share memory"),
        (Locking, "lock"),
    ],
)
def test_an_agent_that_cannot_be_copied_is_given_as_a_class_or_a_factory(kind, cause):
    with pytest.raises(ValueError, match=f"cannot be copied for each run: .*{cause}.*Give its class"):
        regrets(kind())
    assert regrets(kind) == regrets(lambda: kind()) == regrets(partial(kind)) == [3] * 4


def test_an_agent_that_holds_the_env_holds_the_one_that_is_played():
    class Oracle:
        def __init__(self, env):
            self.env = env

        def reset(self, info, seed=None):
            pass

        def act(self, observation):
            return int(self.env.unwrapped.instance.online_means.argmax())

        def update(self, action, reward):
            pass

    env = make(scenario="mixed", horizon=5)
    assert regrets(Oracle(env), 6, env) == regrets(Oracle(env), 6, env, jobs=2) == [0] * 6


@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_made_once_gives_each_run_other_numbers(generator):
    class Coin(Remembers):
        def act(self, observation):
            return int(self.rng.random() < 0.5)

    agent = Coin()
    agent.rng = generator(0)
    result = benchmark(two_arms(), [agent], runs=200)
    assert result.regret["Coin"].var() == pytest.approx(10 / 4, rel=0.3)  # binomial
    assert result.replay("Coin", 7).regret[-1] == result.regret["Coin"][7]


def torch_coin():
    import torch

    return partial(torch.rand, (), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "new_coin",
    [
        lambda: np.random.default_rng().random,
        lambda: partial(random.Random().uniform, 0, 1),
        torch_coin,
        lambda: gym.spaces.Discrete(2).sample,
    ],
    ids=["numpy", "random", "torch", "space"],
)
def test_a_generator_behind_a_method_follows_the_runs_seed_even_if_it_was_unseeded(new_coin):
    class Coin(Remembers):
        def __init__(self):
            super().__init__()
            self.toss = new_coin()

        def act(self, observation):
            return int(self.toss() < 0.5)

    runs = regrets(Coin, 200)
    assert np.var(runs) == pytest.approx(10 / 4, rel=0.3)
    assert regrets(Coin, 5) == runs[:5]


def test_many_views_of_one_table_are_copied():
    agent = Remembers()
    agent.rows = list(np.zeros((20_000, 2)))
    assert regrets(agent, 1) == [3]


def test_a_generator_from_a_constructor_and_the_global_ones_follow_the_runs_seed():
    class Coins(Remembers):
        def __init__(self):
            super().__init__()
            self.parts = {"rng": np.random.default_rng(0)}

        def act(self, observation):
            return int(self.parts["rng"].random() < 0.5)

    class Global(Remembers):
        def act(self, observation):
            return int(random.random() < np.random.rand())  # noqa: NPY002

    before = random.getstate()
    with warnings.catch_warnings(action="error"):
        for kind in (Coins, Global):
            runs = regrets(kind, 200)
            assert np.var(runs) == pytest.approx(10 / 4, rel=0.3)
            assert regrets(kind(), 5) == runs[:5]
    assert random.getstate() == before


ROUNDS = [0]


@pytest.mark.parametrize("runs", [1, 4])
def test_state_outside_the_agent_is_refused(runs):
    class InTheClass(Remembers):
        rounds = np.zeros(1)

        def __init__(self):
            self.tries = 3

    class InAGlobal(Remembers):
        def act(self, observation):
            ROUNDS[0] += 1
            return int(ROUNDS[0] <= 3)

    ROUNDS[0] = 0
    kept = Remembers()
    for agent in (InTheClass, InAGlobal(), lambda: kept):
        with pytest.raises(ValueError, match="mine does not repeat its first run, and keeps state outside"):
            regrets(agent, runs)


def test_an_agent_that_ignores_its_seed_is_played_with_a_warning(monkeypatch):
    class Unseeded(Remembers):
        def act(self, observation):
            return int(os.environ.pop("CHANCE", 0))

    monkeypatch.setenv("CHANCE", "1")  # a number that comes once, as from an unseeded generator
    with pytest.warns(UserWarning, match="mine does not repeat its runs"):
        result = benchmark(make(online_means=[1, 0], horizon=10), {"mine": Unseeded()}, runs=2)
    with pytest.raises(ValueError, match="no replay"):
        result.replay("mine")


@pytest.mark.slow
def test_workers_see_the_callers_folder_and_variables(tmp_path, monkeypatch):
    class Configured:
        def reset(self, info, seed=None):
            self.tries = int(os.environ["TRIES"]) + len([*Path().iterdir()])

        def act(self, observation):
            self.tries -= 1
            return int(self.tries >= 0)

        def update(self, action, reward):
            pass

    (tmp_path / "empty").mkdir()
    for folder, tries, expected in [("empty", 1, 1), ("empty", 2, 2), (".", 2, 3)]:
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setenv("TRIES", str(tries))
        assert regrets(Configured, jobs=2) == [expected] * 4


def test_what_cannot_cross_between_processes_is_named():
    lock = threading.Lock()

    class OddError(Exception):
        def __init__(self, arm, cause):
            super().__init__(f"arm {arm} is {cause}")

    def fails():
        raise OddError(1, "broken")

    def agent_with(act):
        return SimpleNamespace(reset=lambda info, seed: None, act=lambda observation: act(), update=print)

    with pytest.raises(ValueError, match=r"give jobs=1. TypeError: cannot pickle '_thread.lock'"):
        regrets(agent_with(lambda: lock.locked()), jobs=2)
    with pytest.raises(ChildProcessError, match="OddError: arm 1 is broken"):
        regrets(agent_with(fails), jobs=2)


def test_a_text_may_name_an_object(tmp_path, monkeypatch):
    (tmp_path / "ready.py").write_text("from agents import Uniform\nagent = Uniform()\nnumber = 3")
    monkeypatch.syspath_prepend(tmp_path)
    assert regrets("ready:agent") == [5] * 4
    for text, cause in [("ready:agent[a=1]", "takes no options"), ("ready:number", "ready:number is no agent")]:
        with pytest.raises(ValueError, match=cause):
            regrets(text)


def test_a_seeded_generator_draws_from_its_own_seed_and_the_runs():
    class Coin(Remembers):
        def act(self, observation):
            return int(self.rng.random() < 0.5)

    for own in (0, 1):
        agent = Coin()
        agent.rng = np.random.default_rng(own)
        result = benchmark(two_arms(), [agent], runs=3)
        streams = [np.random.default_rng([seed, np.random.PCG64(own).random_raw()]) for seed in result.seeds]
        assert result.regret["Coin"].tolist() == [(stream.random(10) < 0.5).sum() for stream in streams]


def test_shared_state_that_shows_only_after_several_short_runs_is_refused():
    class Late(Remembers):
        rounds = np.zeros(1)

        def __init__(self):
            self.tries = 55

    with pytest.raises(ValueError, match="keeps state outside"):
        regrets(Late, 100)
