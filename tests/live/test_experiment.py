import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from agents import agent_names
from agents.live import Experiment
from agents.live.shares import whole_pulls, with_floor
from agents.live.tally import Tally

HISTORY_BOUND = {"mon-ucb", "artificial-replay", "arrow-cb"}


def clicks(**arms):
    return pl.DataFrame([(arm, *pair) for arm, pair in arms.items()], ["arm", "clicks", "views"], orient="row")


def with_shares(**shares):
    experiment = Experiment(arms=shares)
    experiment._shares = shares
    return experiment


@pytest.mark.parametrize("agent", sorted(set(agent_names()) - HISTORY_BOUND))
def test_four_cold_arms_get_250_each(agent):
    assert Experiment(arms=list("abcd"), agent=agent).allocation() == dict.fromkeys("abcd", 250)


@pytest.mark.parametrize("agent", ["ada-min-ucb", "min-ucb", "thompson"])
@pytest.mark.parametrize("rewards", [(0, 1), (120.0, 130.0), (-9.0, -8.0)])
def test_an_arm_added_later_gets_traffic(agent, rewards):
    experiment = Experiment(arms=["a", "b"], agent=agent)
    for pull in range(400):
        experiment.record("ab"[pull % 2], rewards[pull % 3 == 0])
    experiment.add_arm("new")
    assert experiment.allocation()["new"] > 100


@given(
    st.lists(st.floats(0, 1), min_size=2, max_size=9).filter(lambda w: sum(w) > 1e-6),
    st.floats(0, 1),
    st.integers(1, 10**9),
)
def test_allocations_add_up_and_respect_the_floor(weights, tightness, batch):
    floor = tightness / len(weights)
    shares = with_floor(np.array(weights) / sum(weights), floor)
    pulls = whole_pulls(shares, batch, np.random.default_rng(0))
    assert shares.sum() == pytest.approx(1)
    assert shares.min() >= floor - 1e-12
    assert pulls.sum() == batch
    assert abs(pulls - shares * batch).max() < 1.001


def test_among_scales_the_shares_and_the_probability_matches_the_frequency():
    experiment = with_shares(a=0.5, b=0.3, c=0.2, d=0.0)
    for among, expected in [(None, {"a": 0.5, "b": 0.3, "c": 0.2}), (["b", "c"], {"b": 0.6, "c": 0.4})]:
        for keys in (range(5000), [None] * 5000):
            choices = Counter(experiment.choose(key, among) for key in keys)
            assert dict(choices.keys()) == pytest.approx(expected)
            assert {arm: n / 5000 for (arm, _), n in choices.items()} == pytest.approx(expected, abs=0.028)
    assert experiment.choose("x", among=["d"]) == ("d", 1)


def test_a_key_keeps_its_arm_and_a_small_change_moves_few():
    before, again, after = (
        [with_shares(a=a, b=0.3, c=0.7 - a).choose(key)[0] for key in range(500)] for a in (0.4, 0.4, 0.42)
    )
    assert before == again
    assert 0 < sum(map(str.__ne__, before, after)) < 25


def test_min_share():
    log = clicks(a=(900, 1000), b=(100, 1000), c=(120, 1000))
    assert Experiment(online_log=log, min_share=0.05).probabilities() == pytest.approx({"a": 0.9, "b": 0.05, "c": 0.05})
    with pytest.raises(ValueError, match=r"min_share 0\.4 for 3 arms"):
        Experiment(online_log=log, min_share=0.4)


def test_thompson_shares_are_the_posterior_chances():
    log = pl.DataFrame({"arm": ["a", "b"], "n": [50, 50], "mean": [3.2, 3.0], "sd": [1.0, 1.0]})
    shares = Experiment(online_log=log, agent="thompson").probabilities()
    assert shares["a"] == pytest.approx(stats.norm.cdf(1), abs=0.03)


def test_the_bound_decides_how_far_the_log_steers_the_first_batch():
    log = clicks(a=(3000, 100_000), b=(1000, 100_000))
    assert Experiment(log, 0.001).probabilities()["a"] > 0.99
    assert Experiment(log, "inf").probabilities()["a"] == 0.5


def test_choices_go_on_alike_in_another_process():
    experiment = Experiment(clicks(a=(30, 100), b=(33, 100)), "5%", agent="power-thompson", min_share=0.1, seed=3)
    experiment.record("a", 0.25, period="monday")
    experiment.add_arm("c")
    experiment.choose()
    steps = "[(e.choose(), e.choose(f'user-{i}'), e.record('abc'[i % 3], i / 9, period=i // 8)) for i in range(20)]"
    code = f"import sys; from agents.live import Experiment; e = Experiment.from_json(sys.stdin.read()); print({steps})"
    elsewhere = subprocess.check_output([sys.executable, "-c", code], input=experiment.to_json(), text=True)
    assert elsewhere.strip() == str(eval(steps, {"e": experiment}))


def test_a_stored_version_1_experiment_opens():
    text = (Path(__file__).parent.parent / "samples" / "experiment-v1.json").read_text()
    experiment = Experiment.from_json(text)
    assert experiment.probabilities() == pytest.approx({"a": 0.9, "b": 0.1})
    assert json.loads(experiment.to_json()) == json.loads(text)


def test_period_adjustment_agrees_with_a_regression_on_the_single_rewards():
    rng = np.random.default_rng(0)
    tally, rows = Tally.of(None, list("abc")), []
    for period, shares in enumerate([[0.8, 0.1, 0.1], [0.1, 0.3, 0.6], [0.0, 0.5, 0.5]]):
        for arm in rng.choice(3, 60, p=shares):
            rows.append((*np.eye(3)[arm], *np.eye(3)[period], rng.normal(arm + 5 * period)))
            tally.add(str(period), arm, rows[-1][-1])
    table = np.array(rows)
    effects = np.linalg.lstsq(table[:, :-1], table[:, -1])[0][:3]
    assert np.diff(tally.adjusted()[1]) == pytest.approx(np.diff(effects))
    assert tally.squares[0] == pytest.approx(np.var(first := table[table[:, 0] == 1, -1]) * len(first))


def test_a_contradicted_log_is_reported_and_names_no_winner():
    log = clicks(a=(5000, 10_000), b=(1000, 10_000))
    assert Experiment(log, 0.01).winner() == "a"
    experiment = Experiment(log, 0.01, online_log=clicks(a=(50, 500), b=(52, 500)))
    assert (experiment.contradicted_arms(), experiment.winner()) == (["a"], None)
    overturned = Experiment(log, 0.01, online_log=clicks(a=(50, 500), b=(200, 500)))
    assert (overturned.winner(), overturned.allocation()["b"]) == ("b", 1000)


def test_a_later_reward_can_contradict_the_log():
    experiment = Experiment(clicks(a=(5000, 10_000), b=(1000, 10_000)), 0.01)
    assert experiment.contradicted_arms() == []
    experiment.record("a", 50, count=500)
    assert experiment.contradicted_arms() == ["a"]


def test_an_arm_that_only_the_old_log_has_is_flagged_and_can_be_retired():
    old, new = clicks(a=(4, 200), b=(4, 200), gone=(90, 200)), clicks(a=(1, 50), b=(1, 50))
    with pytest.warns(UserWarning, match="only in the old log, yet in play: gone"):
        Experiment(old, 0.01, online_log=new)
    with pytest.warns(UserWarning, match="left out.*gone"):
        assert Experiment(old, {"a": 0.1, "b": 0.1, "gone": 0.1}, arms=["a", "b"]).allocation() == {"a": 500, "b": 500}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Experiment(), "number of arms"),
        (lambda: Experiment(arms="ab"), "list of arm names"),
        (lambda: Experiment(arms=["a", "b"], bias_bound="oracle"), "true means"),
        (lambda: Experiment(arms=["a", "b"], agent="mon-ucb"), "order of single rewards"),
        (lambda: Experiment(arms=["a", "b"], agent="os:getcwd"), "built-in"),
        (lambda: Experiment(pl.DataFrame({"arm": ["a", "b"], "n": [9, 9], "mean": [4.5, 3]})), "give sigma"),
        (lambda: Experiment(arms=["blue", "red"]).record("bleu", 1), "did you mean 'blue'"),
        (lambda: Experiment(arms=["a", "b"]).record("a", float("nan")), "reward must be a number"),
        (lambda: Experiment(arms=["a", "b"]).choose("key", among=[]), "among is empty"),
        (lambda: Experiment(arms=["a", "b"]).add_arm("a"), "already"),
        (lambda: Experiment(arms=["a", "b"], min_share=0.4).add_arm("c"), "min_share"),
        (lambda: Experiment.from_json('{"format": "offline-bandit-experiment", "version": 2}'), "version 2"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()
