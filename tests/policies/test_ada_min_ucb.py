import math

import numpy as np
import pytest
from helpers import indices_after, make, play, reset_info

from agents import AdaMinUCB, AdaUCB
from agents.benchmark import benchmark
from agents.benchmark.tables import footnotes

# Arm 0: n = 1, x = 0.9, and m′ = 1/(1/24 + 0.25/2) = 6. Arm 1: n = 7, x = 0, no log. Both sizes are 7, so H = 14.
INFO = reset_info([24, 0], [0.2, 0], [0.5, math.inf])
HISTORY = [(0, 0.9)] + [(1, 0.0)] * 7


@pytest.mark.parametrize(
    ("options", "horizon", "expected"),
    [
        ({}, 14 * math.e, [0.3 + 0.534522, 0.534522]),  # level 1; the radius is √(2/7)
        ({}, 14 * math.e**4, [0.7 + 0.427904, 1.069045]),  # capped at y + V + √(2 ln 9/24)
        ({"anytime": True}, 1, [0.3 + 0.140400, 0.140400]),  # level ln((9 + 6)/14)
        ({"guard": True}, 14 * math.e, [0.9 + 1.716365, 0.534522]),  # x + √(ln 7e)
    ],
)
def test_indices_worked_out_by_hand(options, horizon, expected):
    indices = indices_after(
        AdaMinUCB(rounds_left=False, level_scale=1, **options), INFO | {"horizon": horizon}, HISTORY
    )
    assert indices == pytest.approx(expected, abs=3e-6)


@pytest.mark.parametrize("agent", [AdaUCB, AdaMinUCB])
def test_by_default_it_explores_by_four_fifths_of_the_rounds_left(agent):
    # After four pulls of each of two arms, H is 8 and 100 rounds are left: the radius is √(2 · 0.8 · ln(100/8)/4).
    info = reset_info([0, 0], [0, 0], [0, 0], horizon=108)
    indices = indices_after(agent(), info, [(0, 1.0)] * 4 + [(1, 0.0)] * 4)
    assert indices == pytest.approx([2.005133, 1.005133], abs=1e-6)


def test_a_log_of_clicks_is_discounted_by_its_own_variance():
    # The rate is (9.5 + 0.5)/100, so m′ = 1/(1/99 + 0.5 · 0.03²/0.09) = 66.22. At T = 1 the index is the pooled mean.
    info = reset_info([99, 0], [9.5 / 99, 0], [0.03, 0], sigma=0.5, horizon=1, reward_law="bernoulli")
    assert indices_after(AdaMinUCB(), info, [(0, 1), (1, 0)])[0] == pytest.approx(7.3545 / 67.2207, abs=1e-5)


@pytest.mark.parametrize("option", [{"guard": np.True_}, {"anytime": np.array(True)}, {"level_scale": np.float32(0.3)}])
@pytest.mark.slow
def test_a_numpy_scalar_acts_as_pythons(option):
    plain = {name: value.item() for name, value in option.items()}
    agents = {"default": AdaMinUCB(), "numpy": AdaMinUCB(**option), "python": AdaMinUCB(**plain)}
    regret = benchmark(make(scenario="invalid", horizon=2000), agents, runs=10).regret
    assert regret["default"].tolist() != regret["numpy"].tolist() == regret["python"].tolist()


@pytest.mark.parametrize("reward_law", ["gaussian", "bernoulli"])
@pytest.mark.parametrize("guard", [False, True])
def test_without_a_bound_it_plays_as_ada_ucb(reward_law, guard):
    env = make(scenario="misleading", bias_bound="inf", reward_law=reward_law, horizon=500)
    assert play(env, AdaMinUCB(guard=guard), 0) == play(env, AdaUCB(), 0)


def test_the_anytime_form_does_not_read_the_horizon():
    agent = AdaMinUCB(anytime=True, guard=True)
    short, long = (play(make(scenario="tight", horizon=horizon), agent, 0)[0] for horizon in (200, 800))
    assert short == long[:200]


@pytest.mark.parametrize("reward", [-1.0, 1.0])
def test_the_guard_drops_the_contradicted_arm_at_the_reward_worked_out_by_hand(reward):
    # The online radius √(2(5 + ln(1 + ln n))/n) is 0.5043 at n = 52 and 0.4996 at n = 53.
    info, agent = reset_info([10**12] * 2, [0, 0], [0.5, 0.5]), AdaMinUCB(guard=True)
    for rewards, dropped in [(52, []), (53, [1])]:
        indices_after(agent, info, [(0, 0.0)] + [(1, reward)] * rewards)
        assert agent.dropped_arms == dropped


@pytest.mark.slow
def test_it_beats_the_paper_and_the_best_without_a_log_when_the_log_is_good():
    result = benchmark(make(scenario="tight"), ["ada-min-ucb", "min-ucb", "ada-ucb"], runs=200, seed=7)
    assert result.regret["ada-min-ucb"].mean() < 0.4 * result.regret["min-ucb"].mean()
    assert result.compare("ada-min-ucb", "ada-ucb").high < 0


def test_the_guard_recovers_from_a_wrong_bound_and_the_result_says_so():
    agents = {"guarded": AdaMinUCB(guard=True), "paper": "min-ucb"}
    invalid, valid = (benchmark(make(scenario=name), agents, runs=200, seed=7) for name in ("invalid", "tight"))
    assert invalid.regret["guarded"].mean() < 0.35 * invalid.regret["paper"].mean()
    assert any("guarded found V contradicted" in note for note in footnotes(invalid))
    assert valid.to_frame()["runs_with_dropped_log"].sum() <= 2
