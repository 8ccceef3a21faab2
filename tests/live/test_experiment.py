import json
import pickle
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import TABULAR
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from agents import agent_names
from agents.live import Experiment, readout
from offline_bandit_env import read_log

LINEAR = [name for name in agent_names() if "lin-" in name]
HISTORY_BOUND = {"mon-ucb", "artificial-replay", "arrow-cb", "lucb", "lucb-h", *LINEAR, *TABULAR}


def clicks(**arms):
    return pl.DataFrame([(arm, *pair) for arm, pair in arms.items()], ["arm", "clicks", "views"], orient="row")


def with_shares(**shares):
    stored = json.loads(Experiment(arms=shares, name="shares").to_json())
    return Experiment.from_json(json.dumps(stored | {"shares": list(shares.values())}))


@pytest.mark.parametrize("agent", sorted(set(agent_names()) - HISTORY_BOUND))
@pytest.mark.slow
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


@settings(deadline=None)
@given(st.lists(st.integers(0, 20), min_size=2, max_size=9), st.floats(0, 1), st.integers(1, 10**9))
def test_allocations_add_up_and_respect_the_floor(successes, tightness, batch):
    floor = tightness / len(successes)
    experiment = Experiment(arms=map(str, range(len(successes))), agent="thompson", min_share=floor, batch=batch)
    for arm, ones in enumerate(successes):
        experiment.record(str(arm), successes=ones, count=20)
    shares = np.array(list(experiment.probabilities().values()))
    pulls = np.array(list(experiment.allocation().values()))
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
    experiments = [with_shares(a=a, b=0.3, c=0.7 - a) for a in (0.4, 0.4, 0.42)]
    before, again, after = ([experiment.choose(key)[0] for key in range(500)] for experiment in experiments)
    assert before == again
    assert 0 < sum(map(str.__ne__, before, after)) < 25


def test_min_share():
    log = clicks(a=(900, 1000), b=(100, 1000), c=(120, 1000))
    assert Experiment(online_log=log, min_share=0.05).probabilities() == pytest.approx({"a": 0.9, "b": 0.05, "c": 0.05})
    with pytest.raises(ValueError, match=r"min_share 0\.4 for 3 arms"):
        Experiment(online_log=log, min_share=0.4)


def test_thompson_shares_are_the_posterior_probabilities():
    log = pl.DataFrame({"arm": ["a", "b"], "n": [50, 50], "mean": [3.2, 3.0], "sd": [1.0, 1.0]})
    shares = Experiment(online_log=log, agent="thompson").probabilities()
    assert shares["a"] == pytest.approx(stats.norm.cdf(1), abs=0.03)


def test_the_bound_decides_how_far_the_log_steers_the_first_batch():
    log = clicks(a=(3000, 100_000), b=(1000, 100_000))
    assert Experiment(log, 0.001).probabilities()["a"] > 0.8  # the rest is the guard's
    assert Experiment(log, "inf").probabilities()["a"] == 0.5


def test_choices_go_on_alike_in_another_process():
    experiment = Experiment(clicks(a=(30, 100), b=(33, 100)), "5%", agent="power-thompson", min_share=0.1, name="x")
    experiment.record("a", 0.25, period="monday")
    experiment.add_arm("c")
    steps = "[(e.choose(f'user-{i}'), e.record('abc'[i % 3], i / 9, period=i // 8)) for i in range(20)]"
    code = f"import sys; from agents.live import Experiment; e = Experiment.from_json(sys.stdin.read()); print({steps})"
    elsewhere = subprocess.check_output([sys.executable, "-c", code], input=experiment.to_json(), text=True)
    assert elsewhere.strip() == str(eval(steps, {"e": experiment}))


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_stored_experiment_opens(version):
    text = (Path(__file__).parent.parent / "samples" / f"experiment-v{version}.json").read_text()
    experiment = Experiment.from_json(text)
    assert experiment.probabilities() == pytest.approx({"a": 0.9, "b": 0.1})
    stored = json.loads(text)
    again = json.loads(experiment.to_json())
    assert (again["arms"], again["bias_bound"]) == (stored["arms"], stored["bias_bound"])
    assert again["settings"]["agent"].startswith(stored["settings"].pop("agent"))
    assert all(stored[part].items() <= again[part].items() for part in ("settings", "offline", "online"))


def test_an_infinite_cap_is_stored():
    again = Experiment.from_json(Experiment(arms=["a", "b"], cap=np.inf).to_json())
    assert json.loads(again.to_json())["settings"]["cap"] == "inf"


def test_a_doubt_travels_with_the_log_and_the_stored_experiment():
    frame = pl.DataFrame({"arm": ["a", "b", "b"], "views": 5000, "clicks": [100, 300, None]})
    with pytest.warns(UserWarning, match="--empty"):
        log = read_log(frame, count="views")
    for experiment in (Experiment(online_log=log), Experiment(log, online_log=clicks(a=(9, 900), b=(300, 900)))):
        for copy in (experiment, Experiment.from_json(experiment.to_json()), pickle.loads(pickle.dumps(experiment))):
            assert (copy.winner(), copy.doubts) == (None, log.doubts)
    assert Experiment(online_log=read_log(frame, count="views", empty="skip")).winner() == "b"


def test_money_is_not_taken_for_successes():
    experiment = Experiment(arms=["a", "b"])
    experiment.record("a", Decimal("9.99"))
    with pytest.raises(ValueError, match="give sd"):
        experiment.record("a", 4200, count=5000)
    experiment.record("a", 12, count=3, sd=2)  # 2, 4 and 6
    assert json.loads(experiment.to_json())["online"]["squares"][0] == pytest.approx(4 * np.var([9.99, 2, 4, 6]))
    with pytest.raises(ValueError, match="give sd"):
        Experiment(pl.DataFrame({"arm": ["a", "b"], "reward": [9.5, 3]})).record("a", 4200, count=5000)


@pytest.mark.parametrize(
    "form",
    [
        lambda seconds: str(np.datetime64(seconds, "s")) + "Z",
        lambda seconds: np.datetime64(seconds, "s"),
        lambda seconds: np.datetime64(seconds, "s").item(),
        lambda seconds: seconds,
        lambda seconds: seconds + 0.25,
        lambda seconds: seconds * 10**9,
    ],
)
def test_a_timestamp_is_cut_to_its_date(form):
    experiment = Experiment(arms=["a", "b"])
    for pull in range(400):
        experiment.record("ab"[pull % 2], pull % (4 if pull % 2 else 20) < 2, period=form(1_767_225_600 + pull))
    assert (json.loads(experiment.to_json())["online"]["periods"], experiment.winner()) == (["2026-01-01"], "b")


def test_a_period_for_each_reward_is_warned_of():
    experiment = Experiment(arms=["a", "b"])
    with pytest.warns(UserWarning, match="use longer periods"):
        [experiment.record("ab"[pull % 2], 1, period=f"request-{pull}") for pull in range(60)]


def test_four_threads_lose_no_reward():
    experiment = Experiment(arms=["a", "b"])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda pull: experiment.record("ab"[pull % 2], 1, period=pull // 8), range(4000)))
    finally:
        sys.setswitchinterval(interval)
    assert json.loads(experiment.to_json())["online"]["counts"] == [[4, 4]] * 500


def test_the_horizon_sets_how_much_is_explored():
    # Arm b trails by 0.3, with an index of √(2 ln(T/2n)/n) at n = 100: 0.18 at T = 1,000, and 0.56 at 10⁹.
    log = pl.DataFrame({"arm": ["a", "b"], "n": [800, 100], "mean": [0.3, 0], "sd": 1.0})
    start = partial(Experiment, online_log=log, batch=10, agent="ada-ucb[level_scale=1,rounds_left=false]")
    short, long = (start(horizon=end).allocation()["b"] for end in (1000, 10**9))
    assert (short, long) == (0, 10)


def test_rewards_that_came_without_a_rival_add_no_effective_samples():
    experiment = Experiment(arms=["a", "b"], sigma=1)
    for period, arm, count, mean in [(1, "a", 100, 5.2), (1, "b", 100, 5.0), (2, "a", 800, 5.2)]:
        experiment.record(arm, count=count, mean=mean, sd=1, period=period)
    expected = stats.norm.cdf(0.2 / np.sqrt(1 / 100 + 1 / 100))
    assert experiment.readout().arms["a"].chance_best == pytest.approx(expected, abs=0.002)


def test_period_adjustment_agrees_with_a_regression_on_the_single_rewards():
    rng = np.random.default_rng(0)
    experiment = Experiment(arms=list("abc"))
    rows = []
    for period, shares in enumerate([[0.8, 0.1, 0.1], [0.1, 0.3, 0.6], [0.0, 0.5, 0.5]]):
        for arm in rng.choice(3, 60, p=shares):
            rows.append((*np.eye(3)[arm], *np.eye(3)[period], rng.normal(arm + 5 * period)))
            experiment.record("abc"[arm], rows[-1][-1], period=period)
    table = np.array(rows)
    effects = np.linalg.lstsq(table[:, :-1], table[:, -1])[0][:3]
    assert np.diff(list(experiment.readout().adjusted_means.values())) == pytest.approx(np.diff(effects))
    first = table[table[:, 0] == 1, -1]
    assert json.loads(experiment.to_json())["online"]["squares"][0] == pytest.approx(np.var(first) * len(first))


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


def test_an_arm_of_the_old_log_can_be_retired_from_the_start():
    old = clicks(a=(4, 200), b=(4, 200), gone=(90, 200))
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
        (lambda: Experiment(arms=["a", "b"]).choose(among="ab"), "unknown arm 'ab'"),
        (lambda: Experiment(arms=["a", "b"]).add_arm("a"), "already"),
        (lambda: Experiment(arms=["a", "b"], min_share=0.4).add_arm("c"), "min_share"),
        (lambda: Experiment(arms=["a", "b"]).remove_arm("c"), "unknown arm in play"),
        (lambda: readout(read_log(clicks(a=(1, 9), b=(1, 9))), by="device"), "has been read already"),
        (lambda: with_shares(a=0.5, b=1.5), "cannot read the experiment"),
        (lambda: Experiment.from_json('{"format": "offline-bandit-experiment", "version": 9}'), "version 9"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()


def weekly_log(path, common, own):
    rng = np.random.default_rng(0)
    means = np.array([1.0, 1.3, 1.1]) + rng.normal(0, common, (60, 1)) + rng.normal(0, own, (60, 3))
    rows = [f"{week},{'abc'[arm]},10000,{rng.normal(mean, 0.01)},1" for (week, arm), mean in np.ndenumerate(means)]
    path.write_text("\n".join(["week,arm,n,mean,sd", *rows]))
    return path


def test_next_uses_the_periods_of_a_log_that_has_no_bound(cli, tmp_path):
    old = weekly_log(tmp_path / "old.csv", common=0.5, own=0.02)
    new = tmp_path / "new.csv"
    first = json.loads(cli("next", "--offline", old, "--aim", "reward", "--json").out)
    assert first["agent"] == "auto-ucb"
    assert first["probabilities"]["b"] > 2 / 3  # the log's best; with no log, each arm would get a third
    assert (first["log"]["arm_drift"], first["log"]["common_drift"]) == pytest.approx((0.02, 0.5), rel=0.2)
    new.write_text("day,arm,n,mean,sd\n1,a,2000,3.4,1\n1,b,2000,3.0,1\n1,c,2000,3.1,1\n")
    later = json.loads(cli("next", "--offline", old, "--online", new, "--aim", "reward", "--json").out)
    assert (later["probabilities"]["a"], later["log"]["arm_drift"]) == pytest.approx((1, 0.02), rel=0.1)
    assert later["log"]["trust"] < 0.01
    assert json.loads(cli("next", "--offline", old, "--bias-bound", 1, "--json").out)["agent"] == "ada-min-ucb"


def test_a_stored_auto_ucb_keeps_the_periods(tmp_path):
    experiment = Experiment(read_log(weekly_log(tmp_path / "old.csv", 0.5, 0.02), period="week"), agent="auto-ucb")
    experiment.add_arm("new")
    again = Experiment.from_json(experiment.to_json())
    assert again.probabilities() == experiment.probabilities()
    # The trust of 0.85 times σ²/τ², where σ² includes the common drift.
    assert again.log_belief().worth == pytest.approx([0.85 * 1.25 / 0.02**2] * 3 + [0], rel=0.25)


def test_advise_splits_the_drift_and_draws_no_plot(cli, tmp_path):
    old = weekly_log(tmp_path / "old.csv", common=0.1, own=0.3)
    advice = json.loads(cli("advise", old, "--period", "week", "--runs", 2, "--json").out)
    assert advice["drift"]["arm_specific"] == pytest.approx(0.3, rel=0.15)
    assert advice["drift"]["common"] < 0.2
    assert "draws no plot" in cli("advise", old, "--out", tmp_path).err
    (tmp_path / "test.toml").write_text('out = "pages"\nruns = 2')
    assert cli("advise", old, "--config", tmp_path / "test.toml").status == 0


def test_an_old_log_whose_shares_moved_gets_a_warning(cli, tmp_path):
    """B wins both weeks, and loses in total."""
    old = tmp_path / "old.csv"
    old.write_text("week,arm,views,clicks\n1,A,36000,2880\n1,B,4000,360\n2,A,4000,80\n2,B,36000,1080\n")
    outcome = cli("next", "--offline", old, "--period", "none")
    assert "--period week reverses the order" in outcome.err
    assert "--period week" in outcome.out
    shares = json.loads(cli("next", "--offline", old, "--aim", "reward", "--json").out)["probabilities"]
    assert shares["B"] > shares["A"]
