"""The two aims, the recommendation, and the lift in percent. scripts/verdicts.py has the full simulations."""

import json

import numpy as np
import polars as pl
import pytest
from verdicts import among_five_arms, batches_to_a_winner, weekly_log

from agents.live import Experiment, plan, readout


def orders(**arms):
    return pl.DataFrame([(arm, *pair) for arm, pair in arms.items()], ["arm", "orders", "visitors"], orient="row")


def calm_log(*rates):
    return weekly_log(np.random.default_rng(0), np.tile(rates, (8, 1)), 50_000)


def test_shares_that_leave_a_misleading_log_as_the_rate_rises_crown_no_equal_arm():
    """There is no noise, so any gap between the totals is the work of the shares."""
    experiment = Experiment(calm_log(0.06, 0.05, 0.05), aim="reward", batch=60_000, min_share=0.05)
    for rate in (0.02, 0.04, 0.08, 0.16):
        for arm, visitors in experiment.allocation().items():
            experiment.record(arm, successes=round(rate * visitors), count=visitors)
        assert (experiment.winner(), experiment.doubts) == (None, ())
    arms = experiment.readout().arms.values()
    assert np.ptp([arm.mean for arm in arms]) > 0.01
    assert [arm.lift for arm in arms] == pytest.approx([0, 0, 0], abs=2e-4)


def test_aiming_at_a_winner_with_a_calm_log_needs_far_less_traffic():
    even, aimed = (
        [among_five_arms(np.random.default_rng(seed), history, aim) for seed in range(15)]
        for history, aim in [("none", "even"), ("calm", "winner")]
    )
    assert 0 < np.median(aimed) < 0.7 * np.median(even)


def test_a_log_with_no_bound_brings_the_verdict_sooner_and_a_wrong_one_does_not():
    online = orders(**{"0": (1000, 10_000), "1": (1128, 10_000)})  # z = 2.9
    right, wrong = (readout(online, calm_log(*rates)) for rates in ([0.1, 0.113], [0.113, 0.1]))
    assert (readout(online).winner, right.winner, wrong.winner) == (None, "1", None)
    assert right.log["hastened_the_winner"]
    assert wrong.log["more_traffic_without"] < wrong.more_traffic


def test_the_shares_for_a_winner_go_to_the_two_best_and_are_stored():
    online = orders(a=(500, 5000), b=(520, 5000), c=(300, 5000), d=(310, 5000))
    experiment = Experiment.from_json(Experiment(online_log=online, aim="winner").to_json())
    experiment.record("c", 0)
    assert list(experiment.probabilities().values()) == pytest.approx([0.4625, 0.4625, 0.0375, 0.0375], abs=0.04)


def test_the_recommendation_joins_the_log_and_the_new_data():
    early = orders(**{"0": (12, 100), "1": (10, 100)})
    late = orders(**{"0": (6000, 50_000), "1": (5000, 50_000)})
    log = calm_log(0.10, 0.12)
    assert [readout(early).recommended, readout(early, log).recommended] == ["0", "1"]
    assert readout(late, log).recommended == "0"
    assert readout(early, log).chances_best_with_log["1"] > 0.9 > 0.5 > readout(early, log).arms["1"].chance_best
    assert Experiment(log).readout().recommended == "1"
    assert Experiment(arms=["a", "b"]).readout().recommended is None
    assert readout(orders(a=(0, 100), b=(0, 300)), orders(a=(0, 900), b=(0, 50))).recommended is None
    assert readout(early, log, goal="min").recommended == "0"


def test_the_lift_in_percent_has_fiellers_interval():
    found = readout(orders(control=(1000, 10_000), new=(3600, 30_000)))
    arm = found.arms["new"]
    lift, *ends = found.relative_lifts["new"]
    assert lift == pytest.approx(0.2)
    # At each end r, the new rate less (1 + r) times the control's lies just as many standard errors from 0.
    for ratio, limit in zip(ends, (arm.low, arm.high), strict=True):
        error = np.sqrt((1 / 30_000 + (1 + ratio) ** 2 / 10_000) / (1 / 30_000 + 1 / 10_000))
        assert (0.12 - (1 + ratio) * 0.1) / error == pytest.approx(0.02 - limit)
    assert np.isnan(readout(orders(control=(1, 100), new=(5, 100))).relative_lifts["new"].high)
    losses = pl.DataFrame({"arm": ["control", "new"], "n": 1000, "mean": [-2.0, -1.0], "sd": 1.0})
    assert np.isnan(readout(losses).relative_lifts["new"]).all()


def test_the_course_has_the_lift_so_far_and_each_periods_shares():
    experiment = Experiment(arms=["control", "new"])
    for day, (control, new) in {2: ((30, 100), (30, 100)), 1: ((10, 100), (60, 300))}.items():
        experiment.record("control", control[0], count=control[1], period=day)
        experiment.record("new", new[0], count=new[1], period=day)
    course = experiment.readout().course
    assert (course.periods, course.shares[:, 1].tolist()) == (["1", "2"], [0.75, 0.5])
    # The days weigh 75 and 50.
    assert course.lifts[:, 1] == pytest.approx([1.0, 75 * 0.1 / (75 * 0.1 + 50 * 0.3)])


@pytest.mark.slow
def test_plan_foresees_the_median_of_real_experiments():
    rates, log = np.array([0.1, 0.1, 0.14]), calm_log(0.1, 0.1, 0.14)
    planned = plan(0.1, 0.04, batch=200, offline_log=log, aim="winner")
    real = [batches_to_a_winner(np.random.default_rng(seed), rates, log, "winner", 200, 40) for seed in range(60)]
    assert planned.batches == pytest.approx(np.median(real), rel=0.25)
    even = plan(0.1, 0.04, 3, 200)
    assert planned.batches < even.batches
    # On an even split, each batch gives two thirds of 200 visitors an arm that is worse by 0.04.
    assert even.reward_lost == pytest.approx(even.batches * 200 * 2 / 3 * 0.04, rel=0.2)


@pytest.mark.slow
def test_the_commands(cli, tmp_path):
    old, new = tmp_path / "old.csv", tmp_path / "new.csv"
    orders(control=(1000, 10_000), new=(2000, 10_000)).write_csv(old)
    orders(control=(10, 100), new=(13, 100)).write_csv(new)
    both = "--offline", old, "--online", new
    read = cli("readout", *both, "--json")
    document = json.loads(read.out)
    assert (document["recommended"], document["arms"]["new"]["relative_lift"]) == ("new", pytest.approx(0.3))
    assert document["arms"]["new"]["chance_best_with_log"] > document["arms"]["new"]["chance_best"]
    assert "the rate of orders" in read.err
    assert "If you must choose now, choose “new”." in read.err
    assert json.loads(cli("next", *both, "--aim", "winner", "--json").out)["agent"] == "auto-top-two"
    assert "unknown aim 'speed'" in cli("next", *both, "--aim", "speed").err
    planned = json.loads(cli("plan", "--offline", old, "--aim", "winner", "--batch", 200, "--json").out)
    assert (list(planned), list(planned["aims"])) == (["goal", "batch", "aims"], ["winner", "even", "reward"])
    assert planned["aims"]["reward"]["reward_lost"] < planned["aims"]["winner"]["reward_lost"]


def test_the_read_out_names_a_segment_that_is_harmed_and_a_gain_over_a_control_below_zero(cli, tmp_path):
    rows = [("DE", "control", 500), ("DE", "new", 800), ("FR", "control", 500), ("FR", "new", 250)]
    table = pl.DataFrame(rows, ["country", "arm", "orders"], orient="row").with_columns(visitors=10_000)
    table.write_csv(tmp_path / "countries.csv")
    said = cli("readout", "--online", tmp_path / "countries.csv", "--by", "country", "--arm", "arm").out
    assert "Where country is FR, “new” is proved worse" in said
    assert "Where country is DE" not in said
    pl.DataFrame({"arm": ["control", "new"], "n": 1000, "mean": [-2.0, -1.5], "sd": 1}).write_csv(
        tmp_path / "profit.csv"
    )
    assert "is 0.5 higher with “new”" in cli("readout", "--online", tmp_path / "profit.csv").out
