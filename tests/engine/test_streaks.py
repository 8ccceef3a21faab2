import copy
import math

import numpy as np
import pytest
from helpers import indices_after, make, reset_info
from hypothesis import assume, given
from hypothesis import strategies as st

from agents import UCB1, agent_names, make_agent
from agents.bandit.arms import set_rewards
from agents.benchmark import benchmark
from agents.benchmark.lineup import Entrant
from agents.engine import compiled_loop
from agents.engine.compiled_loop import run_block
from agents.engine.streaks import Ceilings, shortcut_for

BOUNDS = ["ada-min-ucb", "min-ucb", "pure-ucb", "ucbs", "hucb1", "ucb1", "ada-ucb", "kl-ucb-transfer"]


def test_only_confidence_bounds_take_the_shortcut():
    assert [name for name in agent_names() if make_agent(name).to_policy().confidence_bound] == BOUNDS
    assert not make_agent("ada-min-ucb", guard=True).to_policy().confidence_bound


def always_the_last_arm(state, observation, t, rng):
    state.arms.all_tried[0] = True
    return 1


def test_a_subclass_that_selects_otherwise_takes_no_shortcut():
    class Stubborn(UCB1):
        def to_policy(self):
            return super().to_policy()._replace(select=always_the_last_arm)

    result = benchmark(make(online_means=[1, 0], horizon=50), [Stubborn()], runs=1)
    assert (result.loops, result.regret["Stubborn"].tolist()) == ({"Stubborn": "compiled"}, [50])


def choice_and_line(agent, info, history, leader=None):
    """The shortcut plays on a copy of the state, which it changes."""
    indices_after(agent, info, history)
    state, policy, t = copy.deepcopy(agent)._state, agent.to_policy(), len(history) + 1
    select, lead_line = shortcut_for(policy.select, policy.confidence_bound, policy.defer)
    ceilings = Ceilings.blank(len(agent.indices))
    ceilings.leader[0] = agent.indices.argmax() if leader is None else leader
    arm = select(state, ceilings, None, t, agent._rng)
    return arm, *lead_line(state, ceilings, arm, t, 1000, agent._rng)


def test_a_line_worked_out_by_hand():
    # At the level ln T = 2 the radius is 2/√n, so the indices are 3 + 2/√4 and 0.5 + 2/√1.
    agent = make_agent("ucbs", level="log-horizon")
    info = reset_info([0, 0], [0, 0], [0, 0], horizon=math.e**2)
    arm, height, slope, rounds = choice_and_line(agent, info, [(1, 0.5)] + [(0, 3.0)] * 4, leader=1)
    # The mean may lose nine tenths of the lead of 1.5. Ceilings set in round 6 last until round 6 + ⌊√6⌋.
    assert (arm, height, slope, rounds) == pytest.approx((0, 4 * (3 - 1.35), 2.5, 3))
    assert slope > 2.5 + 1e-12  # a tie, give or take rounding, is not a lead


@pytest.mark.filterwarnings("ignore:invalid value")  # an infinite V gives ucbs an infinite index
@pytest.mark.parametrize("spec", [*BOUNDS, "ada-min-ucb[anytime=true]", "ada-min-ucb[rounds_left=false]"])
@given(
    counts=st.lists(st.sampled_from([0, 1, 40, 10**4, 10**12]), min_size=3, max_size=3),
    bounds=st.lists(st.sampled_from([0, 0.3, math.inf]), min_size=3, max_size=3),
    offset=st.sampled_from([None, 0, -7, 1e9]),
    seed=st.integers(0, 10**6),
)
@pytest.mark.slow
def test_an_arm_barely_above_its_line_has_the_largest_index(spec, counts, bounds, offset, seed):
    rng, agent = np.random.default_rng(seed), Entrant(spec).example
    arms = [0, 1, 2, *rng.integers(3, size=rng.integers(150))]
    if offset is None:
        rewards, means, law = rng.random(len(arms)) < 0.3, rng.random(3), "bernoulli"
    else:
        rewards, means, law = rng.normal(offset, size=len(arms)), rng.normal(offset, size=3), "gaussian"
    info = reset_info(counts, means, bounds, sigma=0.5, horizon=300, reward_law=law)
    arm, height, slope, rounds = choice_and_line(agent, info, list(zip(arms, rewards, strict=True)))
    state, policy = agent._state.arms, agent.to_policy()
    assert state.indices[arm] == max(state.indices)
    assume(
        rounds == 1 or abs(height - state.totals[arm]) < 1e4 * max(1, abs(offset or 0) / 1e6)
    )  # the margin for rounding is sized for totals within reach
    for k in range(1, rounds):
        set_rewards(state, arm, state.counts[arm] + 1, math.nextafter(height + k * slope, math.inf))
        policy.defer(agent._state, arm, 0.0)
        policy.select(agent._state, None, len(arms) + 1 + k, agent._rng)
        assert state.indices[arm] > max(np.delete(state.indices, arm))


@pytest.mark.parametrize(
    "agents", [["min-ucb"], ["ada-min-ucb", "ada-min-ucb[anytime=true]", "ada-min-ucb[rounds_left=false]"]]
)
@pytest.mark.slow
def test_skipping_indices_changes_no_run(agents, monkeypatch):
    problems = [
        {"scenario": "figure-2"},
        {"scenario": "mixed", "n_arms": 30},
        {"scenario": "figure-2", "reward_law": "bernoulli", "offline_counts": 20},  # many exact ties
        {"scenario": "patchy", "reward_law": "bernoulli", "bias_bound": "inf"},
        {"scenario": "flights-lga-den"},
        {"online_means": [1e9, 1e9, 1e9 - 0.1], "offline_means": [1e9] * 3, "offline_counts": 10**9, "bias_bound": 0},
    ]
    envs = [make(**arguments, horizon=3000) for arguments in problems]
    skipping = [benchmark(env, agents, runs=100) for env in envs]
    monkeypatch.setattr(
        compiled_loop, "run_block", lambda policy, *rest: run_block(policy._replace(confidence_bound=None), *rest)
    )
    for env, result in zip(envs, skipping, strict=True):
        np.testing.assert_equal(benchmark(env, agents, runs=100).regret, result.regret)


def test_arms_with_the_same_rewards_tie_whatever_the_order_of_their_pulls():
    rng, info = np.random.default_rng(0), reset_info([0] * 6, [0] * 6, [0] * 6, reward_law="bernoulli")
    for _ in range(20):
        arms = rng.permutation(np.repeat(range(6), [7, 7, 7, 2, 3, 30]))
        assert len(set(indices_after(make_agent("ada-ucb"), info, [(arm, 0) for arm in arms])[:3])) == 1
