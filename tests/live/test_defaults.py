"""A live experiment with no options. scripts/verdicts.py has the full simulations."""

import base64
import io
import json
import math
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from agents.live import Experiment, plan, readout
from agents.reporting.plots import COLOURS

SAMPLES = Path(__file__).parents[1] / "samples"


def clicks(**arms):
    return pl.DataFrame([(arm, *pair) for arm, pair in arms.items()], ["arm", "clicks", "views"], orient="row")


def play_a_day(experiment, rng, rates):
    for (arm, views), rate in zip(experiment.allocation().items(), rates, strict=True):
        experiment.record(arm, rng.binomial(views, rate), count=views)


def test_a_rising_rate_crowns_neither_of_equal_arms():
    winners = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        experiment = Experiment(arms=["a", "b"], batch=8000, aim="reward")
        for rate in np.linspace(0.02, 0.04, 21):
            play_a_day(experiment, rng, [rate, rate])
        winners += experiment.winner() is not None
    assert winners <= 1


@pytest.mark.parametrize("period", [{}, {"period": "2026-03-02"}], ids=["unnamed", "within a day"])
@pytest.mark.parametrize("is_saved", [False, True])
def test_a_period_ends_when_the_shares_change_and_not_between_the_records_of_a_batch(period, is_saved):
    """Each batch has a gap of 0.01, and the totals have one of 0.13 the other way."""
    experiment = Experiment(arms=["a", "b"], agent="thompson", min_share=0.1)
    for batch in [{"a": (90, 900), "b": (11, 100)}, {"a": (30, 100), "b": (279, 900)}]:
        experiment.allocation()
        for arm, (successes, count) in batch.items():
            experiment.record(arm, successes, count=count, **period)
            if is_saved:
                experiment = Experiment.from_json(experiment.to_json())
    assert experiment.readout().arms["b"].lift == pytest.approx(0.01)


def test_batches_whose_shares_were_set_elsewhere_are_compared_one_by_one():
    experiment = Experiment(arms=["a", "b"])
    for arm, successes, count in [("a", 90, 900), ("b", 11, 100), ("a", 30, 100), ("b", 279, 900)]:
        experiment.record(arm, successes, count=count)
    assert experiment.readout().arms["b"].lift == pytest.approx(0.01)


@pytest.mark.parametrize("is_batch", [True, False])
def test_a_ramp_of_ones_own_with_several_records_a_day_crowns_no_equal_arm(is_batch):
    experiment = Experiment(arms=["a", "b"])
    for counts, rate in [((900, 100), 0.1), ((100, 900), 0.5)]:
        for arm, count in zip("aabb", np.repeat(counts, 2).tolist(), strict=True):
            if is_batch:
                experiment.record(arm, successes=round(rate * count), count=count)
            for pull in [] if is_batch else range(count):
                experiment.record(arm, pull < rate * count)
    assert experiment.readout().arms["b"].lift == pytest.approx(0)


def test_an_added_arm_is_not_compared_with_the_time_before_it():
    experiment = Experiment(arms=["a", "b"])
    for arm in "ab":
        experiment.record(arm, successes=300, count=10_000)
    experiment.add_arm("c")
    for arm in "cab":
        experiment.record(arm, successes=900, count=10_000)
    assert (experiment.winner(), experiment.readout().arms["c"].lift) == (None, 0)


def test_a_record_of_no_pulls_closes_a_window():
    experiment = Experiment(arms=["a", "b"], window=1)
    experiment.record("a", successes=0, count=50, period="2026-04-01")
    experiment.record("a", count=0, period="2026-04-03")
    assert experiment.readout().arms["a"].count == 50


def test_a_history_that_is_recorded_arm_by_arm_is_one_period():
    experiment = Experiment(arms=["a", "b"])
    for arm in "aaabbb":
        experiment.record(arm, successes={"a": 100, "b": 200}[arm], count=1000)
    assert (experiment.winner(), experiment.readout().periods) == ("b", 1)


def test_single_rewards_are_compared_within_stretches_of_like_shares():
    """The base rate leaps half way, as do the shares. The arms are equal."""
    experiment = Experiment(arms=["a", "b"], agent="thompson")
    for arms, rewards in [("aaab", [1, 0, 0, 0, 0]), ("abbb", [1, 1, 1, 1, 0])]:
        for reward in rewards * 20:
            experiment.choose()
            for arm in arms:
                experiment.record(arm, reward)
    found = experiment.readout()
    assert found.arms["b"].mean - found.arms["a"].mean == pytest.approx(0.3)
    assert (found.arms["b"].lift, found.winner) == (pytest.approx(0, abs=0.03), None)


def test_sums_of_money_get_no_verdict():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        experiment = Experiment(arms=["a", "b"])
        experiment.record("a", 1, period=0)
        for day in range(14):
            for arm in "ab":
                experiment.record(arm, int(rng.integers(5, 32, rng.binomial(5000, 0.02)).sum()), count=5000, period=day)
            assert experiment.winner() is None
        assert "may be sums of amounts" in Experiment.from_json(experiment.to_json()).doubts[0]


def test_successes_are_believed_once_they_vary_as_such_or_are_said_to_be():
    rng = np.random.default_rng(0)
    unsaid = Experiment(arms=["a", "b"], min_share=0.5, batch=20_000)
    said = Experiment(arms=["a", "b"])
    said.record("a", successes=500, count=10_000)
    said.record("b", successes=700, count=10_000)
    play_a_day(unsaid, rng, [0.05, 0.07])
    assert (said.winner(), unsaid.winner(), "successes=" in unsaid.doubts[0]) == ("b", None, True)
    for _ in range(13):
        play_a_day(unsaid, rng, [0.05, 0.07])
    assert (unsaid.winner(), unsaid.doubts) == ("b", ())
    with pytest.raises(ValueError, match="takes the place of reward"):
        said.record("a", 3, successes=3, count=10)
    with pytest.raises(ValueError, match="successes in 10 pulls"):
        said.record("a", successes=11, count=10)


def test_two_unnamed_experiments_cannot_split_users_alike():
    first, second = (Experiment(arms=["a", "b"]) for _ in range(2))
    with pytest.raises(ValueError, match=r"needs Experiment\(name="):
        first.choose("user-1")
    with pytest.raises(ValueError, match=r"needs Experiment\(name="):
        Experiment.from_json(first.to_json()).choose("user-1")
    assert [first.choose() for _ in range(64)] != [second.choose() for _ in range(64)]
    first, second = (Experiment(arms=["a", "b"], seed=1) for _ in range(2))
    assert [first.choose() for _ in range(64)] == [second.choose() for _ in range(64)]


def test_a_stored_experiment_keeps_its_agent_its_aim_its_shares_and_its_keys():
    """The expected values are those that release 0.3.0 gave."""
    opened = Experiment.from_json((SAMPLES / "experiment-v3-unnamed.json").read_text())
    for experiment in (Experiment.from_json(opened.to_json()), opened):
        settings = json.loads(experiment.to_json())["settings"]
        assert (settings["aim"], "guard=false,level_scale=1.0,rounds_left=false" in settings["agent"]) == (
            "reward",
            True,
        )
        assert experiment.probabilities() == {"a": 0.4265, "b": 0.5735, "c": 0}
        keys = "".join(experiment.choose(f"user-{user}")[0] for user in range(40))
        assert keys == "baabbbaababbbaabaababbbbbbabbbabbabbbabb"
        experiment.record("a", 70, count=2000, period="2026-03-02")
        experiment.record("b", 66, count=2000, period="2026-03-02")
        assert experiment.allocation() == {"a": 1000, "b": 0, "c": 0}


@pytest.mark.parametrize("aim", [None, "reward"])
def test_an_experiment_uses_its_log_as_next_does(cli, tmp_path, aim):
    old = clicks(a=(3000, 100_000), b=(2000, 100_000), c=(2000, 100_000))
    old.write_csv(tmp_path / "old.csv")
    printed = cli("next", "--offline", tmp_path / "old.csv", *(["--aim", aim] if aim else []), "--json")
    experiment = Experiment(old, **({"aim": aim} if aim else {}))
    assert experiment.probabilities() == json.loads(printed.out)["probabilities"]
    assert experiment.log_belief().trust == pytest.approx(0.85)
    assert Experiment(old, 0.01).log_belief().trust == pytest.approx(0.85)


def test_the_default_aim_finds_the_winner_and_then_gives_it_all_the_traffic():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        experiment = Experiment(arms=list("abcd"), batch=8000)
        winners = []
        for _ in range(21):
            play_a_day(experiment, rng, [0.026, 0.030, 0.029, 0.036])
            winners.append(experiment.winner())
        assert set(winners[winners.index("d") :]) == {"d"}
        assert experiment.allocation() == {"a": 0, "b": 0, "c": 0, "d": 8000}


def test_a_winner_that_runs_alone_keeps_its_verdict_as_the_rate_rises():
    experiment = Experiment(online_log=clicks(a=(200, 10_000), b=(275, 10_000)))
    assert (experiment.winner(), experiment.allocation()) == ("b", {"a": 0, "b": 1000})
    experiment.record("b", 100_000, count=1_000_000, period="2026-12-24")
    assert experiment.winner() == "b"


def test_next_says_when_a_verdict_is_out_of_reach(cli, tmp_path):
    clicks(a=(330, 10_000), b=(260, 10_000)).write_csv(tmp_path / "new.csv")
    command = "next", "--online", tmp_path / "new.csv", "--aim", "reward", "--batch", 8000
    assert "out of reach" in cli(*command).out
    assert "out of reach" not in cli(*command, "--min-share", 0.2).out


@pytest.mark.parametrize("agent", [{}, {"agent": "ada-min-ucb"}, {"agent": "kl-ucb-transfer"}])
def test_a_wrong_bound_cannot_hide_the_best_arm(agent):
    old = clicks(a=(3000, 100_000), b=(2900, 100_000), c=(2400, 100_000))
    rng = np.random.default_rng(0)
    experiment = Experiment(old, "5%", batch=8000, **agent)
    for _ in range(21):
        play_a_day(experiment, rng, [0.030, 0.029, 0.040])
    assert experiment.probabilities()["c"] > 0.5


def test_every_arm_gets_into_the_new_log():
    old = clicks(a=(90_000, 100_000), b=(1000, 100_000))
    assert Experiment(old, agent="warm-thompson").allocation() == {"a": 990, "b": 10}


def test_a_doubt_leaves_no_interval_and_no_probability(cli, tmp_path):
    frame = clicks(a=(500, 12_000), b=(900, 8000)).with_columns(device=pl.lit("phone"))
    with pytest.warns(UserWarning, match="mismatch"):
        found = readout(frame, split="even", by="device")
    for part in (found, found.segments["phone"]):
        arm = part.arms["b"]
        assert (arm.mean, part.winner) == (0.1125, None)
        assert np.isnan([arm.low, arm.high, arm.chance_best, arm.expected_loss, part.relative_lifts["b"].low]).all()
    frame.write_csv(tmp_path / "log.csv")
    said = cli("readout", "--online", tmp_path / "log.csv", "--split", "even", "--out", tmp_path).out
    assert not any(text in said + (tmp_path / "readout.html").read_text() for text in ("99%", " to +", "<img"))


def test_no_lift_lies_below_minus_100_percent_unless_rewards_can_be_negative():
    rates = readout(clicks(control=(100, 1000), new=(10, 1000))).relative_lifts["new"]
    assert (rates.estimate, rates.low) == (pytest.approx(-0.9), -1)
    orders = pl.DataFrame({"arm": ["control", "new"] * 1000, "revenue": [20.0] * 20 + [20.0, 0] * 90 + [0] * 1800})
    assert readout(orders, cap=math.inf).relative_lifts["new"].low == -1
    profits = pl.DataFrame({"arm": ["control", "new"], "n": 1000, "mean": [2.0, 0.1], "sd": 5.0})
    assert readout(profits, cap=math.inf).relative_lifts["new"].low < -1


@pytest.mark.slow
def test_a_plan_loses_no_pulls_to_rounding():
    assert plan(0, 1, batch=1, aim="winner", min_share=0.5).batches == plan(0, 1, batch=1).batches
    # Each arm is due about 2.5 pulls of a batch.
    even, aimed = (plan(0, 1, batch=5, aim=aim, min_share=0.499) for aim in (None, "winner"))
    assert aimed.batches == even.batches


def test_the_new_log_says_which_arms_are_in_play():
    old = clicks(a=(300, 10_000), b=(330, 10_000), gone=(320, 10_000))
    with pytest.warns(UserWarning, match="left out.*gone"):
        experiment = Experiment(old, online_log=clicks(a=(250, 10_000), b=(380, 10_000)))
    assert (experiment.winner(), experiment.allocation()) == ("b", {"a": 0, "b": 1000})
    assert Experiment(old, online_log=clicks(b=(38, 1000))).arms == ("a", "b", "gone")
    with pytest.raises(ValueError, match="share no arm"):
        Experiment(old, online_log=clicks(A=(250, 10_000), B=(380, 10_000)))


def test_next_doubts_a_winner_from_undated_totals_with_unequal_shares(cli, tmp_path):
    clicks(a=(400, 20_000), b=(3000, 100_000)).write_csv(tmp_path / "new.csv")
    command = "next", "--online", tmp_path / "new.csv", "--json"
    doubted = json.loads(cli(*command).out)
    assert (doubted["winner"], "Add a column of dates" in doubted["doubts"][0]) == (None, True)
    assert json.loads(cli(*command, "--accept", "moved-shares").out)["winner"] == "b"


def test_the_page_quotes_names_gives_dates_and_counts_what_the_file_counts(cli, tmp_path):
    rows = [(f"2026-05-0{day}", arm, 9000, clicks) for day in (4, 5) for arm, clicks in [("Hi", 200), ("Buy now", 400)]]
    pl.DataFrame(rows, ["date", "variant", "emails_sent", "clicks"], orient="row").write_csv(tmp_path / "mail.csv")
    cli("readout", "--online", tmp_path / "mail.csv", "--offline", tmp_path / "mail.csv", "--out", tmp_path)
    page = (tmp_path / "readout.html").read_text(encoding="utf-8").partition("To repeat it")[0]
    for text in ("The winner is “Buy now”", "against “Hi”", "2026-05-04 to 2026-05-05", "36,000 emails", ">Emails<"):
        assert text in page
    assert "visitor" not in page.lower()


def test_the_traffic_plot_shows_each_of_equal_shares(cli, tmp_path):
    rows = [(day, arm, 1000, 50) for day in (1, 2) for arm in "abc"]
    pl.DataFrame(rows, ["day", "arm", "views", "clicks"], orient="row").write_csv(tmp_path / "log.csv")
    cli("readout", "--online", tmp_path / "log.csv", "--period", "day", "--out", tmp_path)
    png = re.findall(r"base64,([^\"]+)", (tmp_path / "readout.html").read_text(encoding="utf-8"))[-1]
    pixels = imread(io.BytesIO(base64.b64decode(png)))[..., :3]
    areas = [np.isclose(pixels, to_rgb(colour), atol=0.01).all(axis=-1).mean() for colour in COLOURS[:3]]
    assert areas == pytest.approx([areas[0]] * 3, rel=0.1)


def test_one_arm_with_data_beside_cold_ones():
    experiment = Experiment(online_log=clicks(a=(90, 1000)), arms=list("abc"), aim="winner")
    assert experiment.probabilities() == {"a": 0.5, "b": 0.25, "c": 0.25}
