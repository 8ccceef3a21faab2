import math

import numpy as np
import pytest
from helpers import indices_after, make, reset_info
from hypothesis import assume, given
from hypothesis import strategies as st

from agents import MinUCB, agent_names, make_agent
from agents.benchmark import benchmark
from agents.engine.streaks import Terms, shortcut_of
from agents.policies.ucb import min_index

WITH_A_LINE = [name for name in agent_names() if shortcut_of(make_agent(name).to_rules())]


def test_the_papers_policies_and_ucb1_have_a_line():
    assert set(WITH_A_LINE) == {"min-ucb", "pure-ucb", "ucbs", "hucb1", "ucb1"}


def shortcut_after(agent, info, history):
    """The shortcut, its terms, and the policy's own indices."""
    indices, shortcut = indices_after(agent, info, history), shortcut_of(agent.to_rules())
    terms = Terms.blank(len(indices))
    for arm in range(len(indices)):
        shortcut.refresh(agent._state, terms, arm)
    return shortcut, terms, indices


@pytest.mark.parametrize("name", WITH_A_LINE)
def test_the_cached_terms_find_the_leader_of_the_plain_equation_and_leave_it_the_ties(name):
    rng, agent = np.random.default_rng(0), make_agent(name, level_scale=0.7)
    for _ in range(200):
        info = reset_info(rng.choice([0, 5, 900], 3), rng.normal(size=3), rng.choice([0, 0.3, 2], 3), sigma=2)
        history = [(arm, rng.normal()) for arm in [0, 1, 2, *rng.integers(3, size=20)]]
        shortcut, terms, indices = shortcut_after(agent, info, history)
        assert shortcut.sure_leader(agent._state, terms, 24) == np.argmax(indices)
    shortcut, terms, _ = shortcut_after(agent, reset_info([9, 9], [0, 0], [1, 1]), [(0, 0.3), (1, 0.3 + 1e-14)])
    assert shortcut.sure_leader(agent._state, terms, 3) == -1


def test_a_line_worked_out_by_hand():
    # At the level ln T = 2 the radius is 2, so the rival's index is 0.5 + 2/√1.
    agent = make_agent("pure-ucb", level="log-horizon")
    info = reset_info([0, 0], [0, 0], [0, 0], horizon=math.e**2)
    shortcut, terms, _ = shortcut_after(agent, info, [(1, 0.5)] + [(0, 3.0)] * 4)
    # To match 2.5, a total of 4 pulls is 10 − 2√4 = 6, and one of 9 pulls is 22.5 − 2√9 = 16.5.
    height, slope = shortcut.lead_line(agent._state, terms, 0, 6, 10)
    assert (height, slope) == pytest.approx((6, 10.5 / 5))
    assert height > 6 + 1e-12  # a tie, give or take rounding, is not a lead


@pytest.mark.filterwarnings("ignore:invalid value")  # an infinite ceiling gives a line of NaN
@pytest.mark.parametrize("name", WITH_A_LINE)
@given(
    counts=st.lists(st.sampled_from([0, 1, 40, 10**4, 10**12]), min_size=3, max_size=3),
    bounds=st.lists(st.sampled_from([0, 0.3, math.inf]), min_size=3, max_size=3),
    offset=st.sampled_from([0, -7, 1e9]),
    seed=st.integers(0, 10**6),
)
def test_an_arm_barely_above_its_line_has_the_largest_index(name, counts, bounds, offset, seed):
    rng, agent = np.random.default_rng(seed), make_agent(name)
    history = [(arm, offset + rng.normal()) for arm in [0, 1, 2, *rng.integers(3, size=rng.integers(60))]]
    info = reset_info(counts, offset + rng.normal(size=3), bounds, sigma=0.7)
    shortcut, terms, _ = shortcut_after(agent, info, history)
    state, t, rounds = agent._state, len(history) + 1, int(rng.integers(2, 20))
    line, slope = shortcut.lead_line(state, terms, 0, t, t + rounds - 1)
    assume(abs(line - state.totals[0]) < 1e4)  # the margin for rounding is sized for totals within reach
    for k in range(1, rounds):
        agent._moves.tally(state, 0, state.counts[0] + 1, math.nextafter(line + k * slope, math.inf), 0.0)
        agent._moves.choose(state, None, t + k, agent._rng)
        assert state.indices[0] > max(state.indices[1:])


class EveryIndex(MinUCB):
    """The engine does not know this function, so it works out every index in every round."""

    @staticmethod
    def _index(state, arm, t, rng):
        return min_index(state, arm, t, rng)


@pytest.mark.parametrize(
    "arguments",
    [
        {"scenario": "figure-2"},
        {"scenario": "mixed", "n_arms": 9},
        {"scenario": "figure-2", "reward_law": "bernoulli", "offline_counts": 20},  # many exact ties
        {"scenario": "patchy", "reward_law": "bernoulli", "bias_bound": "inf"},
        {"online_means": [1e9, 1e9, 1e9 - 0.1], "offline_means": [1e9] * 3, "offline_counts": 10**9, "bias_bound": 0},
    ],
)
def test_skipping_indices_changes_no_run(arguments):
    result = benchmark(make(**arguments), [MinUCB, EveryIndex], runs=200)
    assert shortcut_of(EveryIndex().to_rules()) is None
    assert set(result.loops.values()) == {"compiled"}
    assert np.array_equal(result.regret["MinUCB"], result.regret["EveryIndex"])
