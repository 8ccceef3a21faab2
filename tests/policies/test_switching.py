"""An agent in the user's own loop starts as plain Python, and goes on compiled once that pays."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from collections import Counter, deque

import numpy as np
import pytest
from helpers import make, make_contextual, make_mdp, reset_info

from agents import MinUCB, adapter, agent_names, index_policy, make_agent
from agents.compiler import native

ENVS = [make(scenario="mixed", horizon=90), make_contextual(horizon=90), make_mdp(n_states=3, horizon=90)]
PLAYED = {name: env for env in reversed(ENVS) for name in agent_names(env)}


def choices(env, agent, delay, midway=lambda agent: agent):
    observation, info = env.reset(seed=3)
    agent.reset(info, seed=3)
    waiting = deque()
    actions = []
    for t in range(90):
        agent = midway(agent) if t == 45 else agent
        actions.append(action := agent.act(observation))
        latest, reward, terminated, _, _ = env.step(action)
        if info["kind"] == "mdp":
            agent.observe(observation, action, reward, latest, terminated)
        else:
            waiting.append((action, reward))
            if delay:
                agent.defer(action)
            if len(waiting) > delay:
                agent.update(*waiting.popleft())
        observation = env.reset()[0] if terminated else latest
    return actions


@pytest.fixture
def switch_in_round_21(monkeypatch):
    """Returns the rounds that are played in plain Python."""
    plain_rounds = []
    choosing = adapter._choosing

    def start():
        asked = iter([False] * 20)
        monkeypatch.setattr(adapter, "pays", lambda *_: next(asked, True))
        plain_rounds.clear()
        return plain_rounds

    def note(frame, event, argument):
        if event == "call" and frame.f_code is choosing(None, None).__code__:
            plain_rounds.append(frame.f_locals["t"])

    monkeypatch.setenv("OFFLINE_BANDIT_COMPILE", "never")
    monkeypatch.setattr(adapter, "STRETCH", 1)
    sys.setprofile(note)
    yield start
    sys.setprofile(None)


@pytest.mark.slow
@pytest.mark.parametrize("name", PLAYED)
def test_a_switch_in_the_middle_of_a_run_changes_no_choice(name, switch_in_round_21):
    plain = {delay: choices(PLAYED[name], make_agent(name), delay) for delay in (0, 6)}
    for delay, expected in plain.items():
        plain_rounds = switch_in_round_21()
        assert choices(PLAYED[name], make_agent(name), delay) == expected
        assert plain_rounds == list(range(1, 21))


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_compiled_agent_is_copied_with_its_own_state(twin_of, switch_in_round_21):
    def replaced(agent):
        twin = twin_of(agent)
        for _ in range(5):
            agent.update(agent.act(), 100.0)
        return twin

    expected = choices(ENVS[0], make_agent("thompson"), 3)
    switch_in_round_21()
    assert choices(ENVS[0], make_agent("thompson"), 3, replaced) == expected


def test_a_compiled_agent_checks_its_input_and_outlives_a_reset_that_fails(switch_in_round_21):
    switch_in_round_21()
    choices(ENVS[0], agent := MinUCB(), 0)
    for action, reward, cause in [(4, 0.0, "out of range"), (-1, 0.0, "out of range"), (0, float("nan"), "finite")]:
        with pytest.raises(ValueError, match=cause):
            agent.update(action, reward)
    with pytest.raises(ValueError, match="is missing"):
        agent.reset({})
    gc.collect()
    assert agent.act() == agent.indices.argmax()


def test_a_users_policy_stays_plain_in_the_users_loop(monkeypatch):
    monkeypatch.setenv("OFFLINE_BANDIT_COMPILE", "always")
    rounds = set()

    @index_policy
    def noting(state, arm, t, rng):
        rounds.add(t)
        return 0.0

    choices(ENVS[0], noting(), 0)
    assert rounds == set(range(5, 91))


@pytest.fixture
def compiles(monkeypatch):
    """Whether a call would compile an agent's own loop, in a new process with an empty cache."""

    def stop(*_):
        raise InterruptedError

    def check(call):
        monkeypatch.setattr(native, "_plain_work", Counter())
        try:
            call()
        except InterruptedError:
            return True
        return False

    monkeypatch.delenv("OFFLINE_BANDIT_COMPILE", raising=False)
    monkeypatch.setattr(native, "_compiled", {})
    monkeypatch.setattr(native, "_is_on_disk", lambda *_: False)
    monkeypatch.setattr(adapter, "compile_partial", stop)
    return check


def test_copies_count_for_the_steps_that_they_play(compiles, monkeypatch):
    observation, info = ENVS[1].reset(seed=0)
    agent = make_agent("lin-ucb")
    agent.reset(info, seed=0)
    monkeypatch.setattr(native, "COMPILING_WORK", native.work_of(30, info))
    assert not compiles(lambda: [copy.deepcopy(agent).act(observation) for _ in range(29)])
    assert compiles(lambda: [copy.deepcopy(agent).act(observation) for _ in range(30)])


def test_a_plan_over_a_hundred_states_is_compiled_within_ninety_steps(compiles):
    """With half these actions, plain Python already takes 8 ms for a step."""
    env = make_mdp(transitions=np.full((100, 4, 100), 0.01), rewards=np.eye(100, 4), episode_length=5)
    assert compiles(lambda: choices(env, make_agent("psrl"), 0))
    assert not compiles(lambda: choices(ENVS[2], make_agent("psrl"), 0))


LOOP = """
import os, random, signal, sys
import gymnasium as gym
from agents import make_agent
from agents.benchmark import benchmark

env = gym.make("offline_bandit_env:OfflineBiasedBandit-v0", horizon=1000)
agent = make_agent("min-ucb")

def play(episodes):
    for seed in range(episodes):
        observation, info = env.reset(seed=seed)
        agent.reset(info, seed=seed)
        for _ in range(1000):
            action = agent.act(observation)
            agent.update(action, env.step(action)[1])
    print("numba" in sys.modules)
"""


@pytest.mark.slow
def test_it_compiles_only_for_long_work_and_loads_sooner_and_survives_ctrl_c(tmp_path):
    def run(code):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", LOOP + code], env=variables, text=True).split()

    interrupts = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.005))
        play(10**6)
    except KeyboardInterrupt:
        pass
"""
    short = 'benchmark(env, ["min-ucb", "auto-ucb"], runs=3); play(10)\n'
    assert run(short + "play(60)" + interrupts) == ["False", "True"]
    assert run("play(1); play(9)") == ["False", "True"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "import threading; threading.Thread(target=lambda: (threading.main_thread().join(), play(1))).start()",
        "os.environ['NUMBA_DISABLE_JIT'] = '1'; play(1)",
        """
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    play(10**6)
except KeyboardInterrupt:
    if os.fork() == 0:
        play(1)
    else:
        os.wait()
""",
    ],
    ids=["in a thread that outlives the main one", "with Numba switched off", "in a fork after Ctrl-C"],
)
def test_the_loop_ends_where_compiling_is_hard(code, tmp_path):
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "OFFLINE_BANDIT_COMPILE": "always"}
    printed = subprocess.check_output([sys.executable, "-c", LOOP + code], env=variables, text=True, timeout=100)
    assert printed.split() in (["True"], ["False"])  # which follows the last round


@pytest.mark.filterwarnings("error")
def test_a_reward_in_single_precision_is_taken_as_it_is():
    agent = make_agent("ucb1")
    agent.reset(reset_info([0, 0], [0, 0], [0, 0]))
    for arm, reward in enumerate(np.array([0.25, 0.5], dtype=np.float32)):
        agent.update(arm, reward)
    assert agent.act() == 1


def test_one_number_as_an_mdps_bound_holds_for_every_pair():
    observation, info = ENVS[2].reset(seed=0)
    indices = []
    for bound in (0.01, np.full_like(info["bias_bound"], 0.01)):
        agent = make_agent("min-ucbvi")
        agent.reset(info | {"bias_bound": bound, "transition_bound": bound}, seed=0)
        agent.act(observation)
        indices.append(agent.indices.tolist())
    assert indices[0] == indices[1]


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("OFFLINE_BANDIT_COMPILE", "0")
    with pytest.raises(ValueError, match="must be auto, always or never"):
        choices(ENVS[0], MinUCB(), 0)
