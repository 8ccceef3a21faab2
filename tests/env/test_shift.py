"""The size of the shift as an argument, and the options of a user's own scenario."""

import numpy as np
import pytest
from helpers import make, make_contextual, make_control, make_mdp

from agents.benchmark import benchmark
from offline_bandit_env import Instance
from offline_bandit_env.scenarios import make_env

BANDITS = ["aligned", "tight", "loose", "misleading", "patchy", "mixed", "invalid", "adaptive-log", "seasons", "break"]


def instance_of(env, seed=0):
    env.reset(seed=seed)
    return env.unwrapped.instance


def two_arms(rng, gap=0.1, shift=0.0):
    return Instance([gap, 0], [gap, shift], 10, shift)


@pytest.mark.parametrize("scenario", BANDITS)
def test_a_shift_of_0_is_none(scenario):
    for seed in range(5):
        instance = instance_of(make(scenario=scenario, shift=0), seed)
        assert instance.offline_means == pytest.approx(instance.online_means)


@pytest.mark.parametrize(
    ("scenario", "bound"),
    [("aligned", 0.5), ("tight", 0.5), ("loose", 1.5), ("patchy", 0.5), ("adaptive-log", 0.5)],
)
def test_uniform_shifts_reach_the_size_given_and_v_follows(scenario, bound):
    instance = instance_of(make(scenario=scenario, shift=0.5, n_arms=200))
    assert 0.48 < abs(instance.offline_means - instance.online_means).max() <= 0.5
    assert set(instance.bias_bound) == {bound}


@pytest.mark.parametrize(("scenario", "rise", "bound"), [("misleading", 0.8, 0.8), ("invalid", 0.4, 0.1)])
def test_a_shift_against_the_best_arm_keeps_its_shape(scenario, rise, bound):
    instance = instance_of(make(scenario=scenario, shift=0.8))
    shifts = (instance.offline_means - instance.online_means)[instance.online_means.argsort()]
    assert shifts == pytest.approx([rise, rise, rise, -0.8])
    assert set(instance.bias_bound) == {bound}


@pytest.mark.parametrize(("scenario", "bound"), [("aligned", 0.3), ("loose", 0.9), ("misleading", 0.3)])
def test_linear_parameters_move_by_the_shift(scenario, bound):
    instance = instance_of(make_contextual(scenario=f"linear-{scenario}", shift=0.3))
    assert np.linalg.norm(instance.offline_parameters - instance.online_parameters, axis=1) == pytest.approx([0.3] * 4)
    assert set(instance.bias_bound) == {bound}


@pytest.mark.parametrize(("kind", "rewards", "transitions"), [(None, 1, 1), ("rewards", 1, 0), ("transitions", 0, 1)])
def test_an_mdp_shifts_in_the_part_that_is_named(kind, rewards, transitions):
    instance = make_mdp(scenario="mdp-aligned", shift=0.4, shift_kind=kind).unwrapped.instance
    online, offline = instance.online, instance.offline
    assert abs(online.mean_rewards - offline.mean_rewards).max() == pytest.approx(
        0.34 * rewards, abs=0.06 * rewards + 1e-9
    )
    assert abs(online.transitions - offline.transitions).sum(axis=-1).max() / 2 == pytest.approx(0.4 * transitions)
    assert (instance.bias_bound.max(), instance.transition_bound.max()) == (0.4 * rewards, 0.4 * transitions)


@pytest.mark.parametrize(
    ("scenario", "agent"), [("tight", "ucb1"), ("linear-tight", "lin-ucb"), ("mdp-tight", "ucbvi")]
)
def test_the_shift_changes_only_the_log_and_is_stored(scenario, agent):
    small, large = (benchmark(make_env(scenario, shift=shift, horizon=50), [agent], 2) for shift in (0, 1))
    assert small.regret[agent].tolist() == large.regret[agent].tolist()
    assert large.settings["shift"] == 1


def test_a_user_s_scenario_takes_options_and_the_shift():
    instance = instance_of(make_env(f"{__name__}:two_arms[gap=0.7]", shift=0.2))
    assert (instance.online_means.tolist(), instance.offline_means.tolist()) == ([0.7, 0], [0.7, 0.2])


@pytest.mark.parametrize(
    ("maker", "arguments", "cause"),
    [
        (make, {"scenario": "flights-lga-den", "shift": 0.1}, "shift is for a simulated family"),
        (make, {"online_means": [0, 1], "shift": 0.1}, "shift is for a simulated family"),
        (make, {"scenario": lambda rng: two_arms(rng), "shift": 0.1}, "your own function with that parameter"),
        (make, {"scenario": "tight", "shift": -1}, "shift must be a number from 0"),
        (make, {"scenario": f"{__name__}:two_arms[gaps=1]"}, "does not take those options.*gaps"),
        (make_contextual, {"scenario": "digits", "shift": 0.1}, "shift is for a simulated family"),
        (make_mdp, {"scenario": "mdp-tight", "shift": 2}, "shift must be a number from 0 to 1"),
        (make_mdp, {"scenario": "mdp-tight", "shift_kind": "reward"}, "did you mean 'rewards'"),
        (make_mdp, {"scenario": "bikes", "shift_kind": "rewards"}, "shift_kind is for a simulated family"),
        (make_control, {"online_env": "CartPole-v1", "shift": 1}, "shift is for a simulated family"),
    ],
)
def test_a_shift_that_would_be_ignored_is_refused(maker, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        maker(**arguments)
