import math

import numpy as np
import pandas as pd
import pytest
from helpers import CONTEXTUAL_ID, MDP_ID, make, make_mdp

from offline_bandit_env import Instance, scenario_names


def two_arms(rng):
    return Instance(rng.random(2), [0.5, 0.5], 10, bias_bound=0.5)


def instances(count=300, **arguments):
    env = make(**arguments)
    for seed in range(count):
        env.reset(seed=seed)
        yield env.unwrapped.instance


def test_the_names_of_an_envs_scenarios():
    assert scenario_names()[:2] == ["figure-1", "figure-2"]
    assert scenario_names(make()) == scenario_names("OfflineBiasedBandit-v0") == scenario_names()
    assert scenario_names(CONTEXTUAL_ID)[-2:] == ["digits", "flights-by-time"]
    assert scenario_names(make_mdp())[-2:] == scenario_names(MDP_ID)[-2:] == ["riverswim", "bikes"]
    with pytest.raises(ValueError, match="unknown env 'CartPole-v1'"):
        scenario_names("CartPole-v1")


def test_the_default_is_figure_1():
    expected = Instance([0.8, 0.5, 0.5, 0.5], [0.4, 0.6, 0.6, 0.6], 10_000, [0.4, 0.1, 0.1, 0.1])
    assert make().unwrapped.instance == expected


@pytest.mark.parametrize(
    ("route", "arms", "shift"),
    [
        ("lga-atl", "DL FL MQ", 869 / 1327 - 591 / 1010),
        ("lga-den", "DL F9 UA WN", 292 / 360 - 228 / 355),
        ("jfk-lax", "AA B6 DL UA VX", 590 / 732 - 667 / 956),
    ],
)
def test_flight_routes(route, arms, shift):
    instance = make(scenario=f"flights-{route}").unwrapped.instance
    assert instance.arms == tuple(arms.split())
    assert instance.bias_bound == pytest.approx(shift)
    assert not instance.invalid_arms


def test_the_flight_log_is_the_real_one_at_every_reset():
    env = make(scenario="flights-lga-den")
    for seed in (0, 1):
        data = env.reset(seed=seed)[1]["offline_data"]
        assert [(arm.sum(), len(arm)) for arm in data] == [(249, 326), (201, 335), (639, 812), (292, 360)]
    assert env.unwrapped.instance.online_means.tolist() == [258 / 352, 216 / 350, 631 / 814, 228 / 355]


@pytest.mark.parametrize(
    ("scenario", "reach", "bound"),
    [("aligned", 0, 0), ("tight", 0.1, 0.1), ("loose", 0.2, 0.6), ("misleading", 0.2, 0.2), ("invalid", 0.4, 0.05)],
)
def test_random_families(scenario, reach, bound):
    drawn = list(instances(scenario=scenario))
    counts = np.array([instance.offline_counts for instance in drawn])
    assert max(abs(instance.shifts).max() for instance in drawn) == pytest.approx(reach, abs=0.002)
    assert {instance.bias_bound[0] for instance in drawn} == {bound}
    assert {bool(instance.invalid_arms) for instance in drawn} == {scenario == "invalid"}
    assert {instance.online_means.argmax() for instance in drawn} == {0, 1, 2, 3}
    assert 100 <= counts.min() < counts.max() <= 10_000
    assert (counts < 1000).mean() == pytest.approx(0.5, abs=0.06)


def test_misleading_shifts_go_against_the_best_arm():
    for instance in instances(10, scenario="misleading"):
        assert instance.shifts == pytest.approx(np.where(instance.gaps == 0, -0.2, 0.2))


def test_patchy_leaves_half_of_the_arms_cold_and_mixed_draws_every_family():
    cold = [instance.offline_counts == 0 for instance in instances(scenario="patchy")]
    assert np.mean(cold) == pytest.approx(0.5, abs=0.06)
    assert {instance.bias_bound[0] for instance in instances(scenario="mixed")} == {0, 0.1, 0.2, 0.6}


def test_random_families_stay_valid_with_bernoulli_rewards():
    assert not any(instance.invalid_arms for instance in instances(scenario="mixed", reward_law="bernoulli"))


@pytest.mark.parametrize("reward_law", ["gaussian", "bernoulli"])
def test_drawn_instances_are_as_the_constructor_would_make_them(reward_law):
    for drawn in instances(30, scenario="mixed", reward_law=reward_law, bias_scale=2):
        checked = Instance(**vars(drawn))
        assert repr(drawn) == repr(checked)
        assert not drawn.online_means.flags.writeable
        assert not drawn.bias_bound.flags.writeable


def test_rounding_does_not_make_figure_2_invalid():
    assert make(scenario="figure-2").unwrapped.instance.invalid_arms == ()
    assert make(scenario="figure-2", bias_bound=0.1).unwrapped.instance.invalid_arms == ("0",)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"bias_bound": "oracle"}, [0.4, 0.1, 0.1, 0.1]),
        ({"bias_bound": "inf", "bias_scale": 0}, [math.inf] * 4),
        ({"bias_bound": {"1": 0.2}}, [math.inf, 0.2, math.inf, math.inf]),
        ({"bias_bound": pd.Series({"3": 0.3, "0": 0.1})}, [0.1, math.inf, math.inf, 0.3]),
        ({"bias_scale": 2}, [0.8, 0.2, 0.2, 0.2]),
        ({"online_means": [1, 2]}, [math.inf] * 2),
        ({"scenario": "flights-lga-atl", "bias_bound": "10%"}, [215.6 / 2717, 86.9 / 1327, 75.1 / 1163]),
    ],
)
def test_forms_of_the_bound(arguments, expected):
    assert make(**arguments).reset(seed=0)[1]["bias_bound"] == pytest.approx(expected)


def test_arguments_override_a_scenario():
    info = make(scenario="rare-clicks", offline_counts=7, reward_law="gaussian").reset(seed=0)[1]
    assert (info["horizon"], info["sigma"], info["offline_counts"].tolist()) == (100_000, 1.0, [7] * 4)


def test_a_family_of_ones_own_by_function_or_by_name(tmp_path, monkeypatch):
    (tmp_path / "own_family.py").write_text(
        "from offline_bandit_env import Instance, scenario_names\n"
        "def draw(rng): return Instance(rng.random(2), [0.5, 0.5], 10, bias_bound=0.5)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    first, second = instances(2, scenario=two_arms)
    assert first != second
    assert list(instances(2, scenario="own_family:draw")) == [first, second]


def test_a_family_may_not_change_its_number_of_arms():
    sizes = iter([2, 3])
    env = make(scenario=lambda rng: Instance(rng.random(next(sizes))))
    with pytest.raises(ValueError, match=r"this env has {'n_arms': 2}, not {'n_arms': 3}"):
        env.reset(seed=0)
