import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import indices_after, make, play, reset_info

from agents import MinUCB, agent_names, index_policy, make_agent


def count_reward(state, arm, reward):
    state.memory[arm]["sum"] += reward


def start_at_ten(state):
    state.memory["sum"] = 10


@index_policy(start=start_at_ten, learn=count_reward, memory=["sum"], weight=2.0)
def weighted_sum(state, arm, t, rng):
    return state.options["weight"] * state.memory[arm]["sum"] + t


@pytest.mark.parametrize("name", agent_names())
def test_a_reset_forgets_the_last_episode(name):
    env, agent = make(scenario="patchy", horizon=60), make_agent(name)
    first = play(env, agent, 1)
    play(env, agent, 2)
    assert play(env, pickle.loads(pickle.dumps(agent)), 1) == first


@pytest.mark.parametrize("name", agent_names())
def test_an_agent_pickled_in_an_episode_goes_on_as_it_would_have(name):
    env, agent = make(scenario="tight", horizon=200), make_agent(name)
    expected, _ = play(env, agent, 1)
    agent.reset(env.reset(seed=1)[1], seed=1)
    for t, arm in enumerate(expected):
        agent = pickle.loads(pickle.dumps(agent)) if t in (0, 20) else agent
        assert agent.act(None) == arm
        agent.update(arm, env.step(arm)[1])


@pytest.mark.parametrize("name", agent_names())
def test_ties_favour_no_arm(name):
    info = reset_info([0] * 3, [0] * 3, [math.inf] * 3, samples=[np.empty(0)] * 3)
    agent, choices = make_agent(name), []
    for seed in range(600):
        agent.reset(info, seed=seed)
        for arm in range(3):
            agent.update(arm, 1.0)
        choices.append(agent.act(None))
    assert np.bincount(choices) == pytest.approx([200] * 3, abs=46)  # 4 standard deviations


def test_an_agent_and_an_env_with_one_seed_share_no_stream():
    env = make()
    agent = MinUCB()
    agent.reset(env.reset(seed=7)[1], seed=7)
    agent_draws = set(agent._rng.random(100))
    assert not agent_draws & set(np.random.default_rng(7).random(100))
    assert not agent_draws & set(env.unwrapped._noise.random(100))


def test_a_users_policy_has_options_hooks_and_memory():
    agent = pickle.loads(pickle.dumps(weighted_sum(weight=3)))
    assert indices_after(agent, reset_info([0, 0], [0, 0], [0, 0]), [(0, 1), (1, 2), (0, 4)]) == [49, 40]


def test_deferred_pulls_spread_a_batch_and_count_once():
    agent = MinUCB()
    agent.reset(reset_info([0] * 4, [0] * 4, [math.inf] * 4), seed=0)
    arms = []
    for _ in range(100):
        arms.append(agent.act(None))
        agent.defer(arms[-1])
    for arm in arms:
        agent.update(arm, 0.0)
    assert agent._state.arms.pulls.tolist() == agent._state.arms.counts.tolist() == [25] * 4
    assert agent._t == 101


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: make_agent("minucb"), "did you mean 'min-ucb'"),
        (lambda: make_agent("min-ucb", deltas=1), "no option 'deltas'"),
        (lambda: make_agent("min-ucb", delta=2), "delta must be"),
        (lambda: make_agent("min-ucb", level="cubic"), "unknown level 'cubic'"),
        (lambda: make_agent("ucb1", delta=0.1), "no effect"),
        (lambda: make_agent("epsilon-greedy", epsilon="lots"), "epsilon must be"),
        (lambda: MinUCB().act(None), "before reset"),
        (lambda: MinUCB().reset({}), "'kind' is missing"),
        (lambda: indices_after(MinUCB(), make().reset()[1], [(-1, 0)]), "out of range"),
        (lambda: indices_after(MinUCB(), make().reset()[1], [(0, math.nan)]), "finite"),
        (lambda: index_policy(lambda arm: 0), r"function of \(state, arm, t, rng\)"),
        (lambda: index_policy(lambda *four: 0, learn=lambda state: 0), r"function of \(state, arm, reward\)"),
        (lambda: weighted_sum(weight="heavy"), "weight must be a number"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import agents", {"numba", "torch", "offline_bandit_env"}),
        ("import offline_bandit_env", {"numba", "torch", "agents", "matplotlib", "polars"}),
        ("from agents.cli import app; app(['list'], standalone_mode=False)", {"numba", "torch", "polars"}),
    ],
)
def test_light_imports_stay_light(code, unwanted):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    assert not unwanted & set(subprocess.check_output(command, text=True).split())
