import math

import numpy as np
import pytest
from helpers import indices_after, make, reset_info
from hypothesis import assume, given
from hypothesis import strategies as st

from agents import MinUCB, agent_names, make_agent
from agents.benchmark import benchmark

WITH_A_LINE = [name for name in agent_names() if make_agent(name)._lead_line()]


def test_the_papers_policies_and_ucb1_have_a_line():
    assert set(WITH_A_LINE) == {"min-ucb", "pure-ucb", "ucbs", "hucb1", "ucb1"}


def test_a_line_worked_out_by_hand():
    # At the level ln T = 2 the radius is 2, so the rival's index is 0.5 + 2/√1.
    agent = make_agent("pure-ucb", level="log-horizon")
    indices_after(agent, reset_info([0, 0], [0, 0], [0, 0], horizon=math.e**2), [(1, 0.5)] + [(0, 3.0)] * 4)
    # To match 2.5, a total of 4 pulls is 10 − 2√4 = 6, and one of 9 pulls is 22.5 − 2√9 = 16.5.
    height, slope = agent._lead_line()(agent._state, 0, 6, 10, agent._rng)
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
    indices_after(agent, reset_info(counts, offset + rng.normal(size=3), bounds, sigma=0.7), history)
    state, t, rounds = agent._state, len(history) + 1, int(rng.integers(2, 20))
    line, slope = agent._lead_line()(state, 0, t, t + rounds - 1, agent._rng)
    assume(abs(line - state.totals[0]) < 1e4)  # the margin for rounding is sized for totals within reach
    for k in range(1, rounds):
        agent._round().tally(state, 0, state.counts[0] + 1, math.nextafter(line + k * slope, math.inf))
        agent._round().choose(state, t + k, agent._rng)
        assert state.indices[0] > max(state.indices[1:])


class EveryIndex(MinUCB):
    """A subclass has no line, so it works out every index in every round."""


@pytest.mark.parametrize(
    "arguments",
    [
        {"scenario": "figure-2"},
        {"scenario": "mixed", "n_arms": 9},
        {"scenario": "patchy", "reward_law": "bernoulli", "bias_bound": "inf"},
        {"online_means": [1e9, 1e9, 1e9 - 0.1], "offline_means": [1e9] * 3, "offline_counts": 10**9, "bias_bound": 0},
    ],
)
def test_skipping_indices_changes_no_run(arguments):
    result = benchmark(make(**arguments), [MinUCB, EveryIndex], runs=200)
    assert EveryIndex()._lead_line() is None
    assert set(result.loops.values()) == {"compiled"}
    assert np.array_equal(result.regret["MinUCB"], result.regret["EveryIndex"])
