import json
import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from calibration import (
    beats_control,
    checks_withhold_a_winner,
    clicks_per_view_have_a_winner,
    lifts_hold,
    quick_arm_wins,
    revenue_has_a_winner,
)
from scipy import integrate, stats
from verdicts import batches_to_a_winner

from agents.live import Experiment, plan, readout


def clicks(**arms):
    return pl.DataFrame([(arm, *cell) for arm, cell in arms.items()], schema=["arm", "clicks", "views"], orient="row")


def test_lifts_probabilities_and_losses_of_two_normal_arms():
    found = readout(pl.DataFrame({"arm": ["b", "Control"], "n": 200, "mean": [5.1, 5.0], "sd": 1.0}))
    better = found.arms["b"]  # the gap is one standard error
    assert (found.control, found.winner, found.beats_control) == ("Control", None, [])
    assert (better.count, better.mean, better.lift) == pytest.approx((200, 5.1, 0.1))
    assert better.low + better.high == pytest.approx(0.2)
    assert better.chance_best == pytest.approx(stats.norm.cdf(1), abs=0.002)
    loss = 0.1 * (stats.norm.pdf(1) - stats.norm.sf(1))
    assert [arm.expected_loss for arm in found.arms.values()] == pytest.approx([loss, loss + 0.1], abs=2e-4)


def test_the_probabilities_of_rates_match_an_integral():
    cells = {"a": (0, 40), "b": (30, 1000), "c": (29_000, 10**6)}
    odds = (1_001_040 - 29_030) / 29_030  # the prior holds one click, at the rate of all arms together
    posteriors = [stats.beta(1 + ones, odds + size - ones) for ones, size in cells.values()]

    def others_below(quantile, own):
        return math.prod(other.cdf(own.ppf(quantile)) for other in posteriors if other is not own)

    expected = [integrate.quad(others_below, 0, 1, args=(own,))[0] for own in posteriors]
    assert readout(clicks(**cells)).to_frame()["chance_best"].to_list() == pytest.approx(expected, abs=0.01)


def test_the_lift_is_measured_within_periods():
    experiment = Experiment(arms=["a", "b"])
    for arm, day, ones, size in [("a", 1, 720, 9000), ("b", 1, 90, 1000), ("a", 2, 20, 1000), ("b", 2, 270, 9000)]:
        experiment.record(arm, ones, count=size, period=day)
    found = experiment.readout().arms["b"]
    assert (found.mean, found.lift, found.chance_best > 0.9) == pytest.approx((0.036, 0.01, True))


def test_more_traffic_is_enough_and_not_far_too_much():
    more = readout(clicks(a=(400, 10_000), b=(440, 10_000))).more_traffic
    sizes = [round((10_000 + share * more / 2) / 250) * 250 for share in (0.85, 1.1)]
    assert [readout(clicks(a=(n * 10 // 250, n), b=(n * 11 // 250, n))).winner for n in sizes] == [None, "b"]


def test_aiming_low_mirrors_aiming_high():
    old, new = (
        {"a": (300, 1000), "b": (350, 1000), "c": (330, 1000)},
        {"a": (800, 4000), "b": (1000, 4000), "c": (990, 4000)},
    )
    old_misses, new_misses = ({arm: (size - ones, size) for arm, (ones, size) in log.items()} for log in (old, new))
    low = Experiment(clicks(**old), 0.2, online_log=clicks(**new), goal="min", control="b")
    high = Experiment(clicks(**old_misses), 0.2, online_log=clicks(**new_misses), control="b")
    assert (low.winner(), low.readout().beats_control, low.probabilities()) == ("a", ["a"], high.probabilities())
    mine = low.readout().arms["a"]
    theirs = high.readout().arms["a"]
    assert (mine.mean, mine.lift, mine.low, mine.high) == pytest.approx((0.2, -0.05, -theirs.high, -theirs.low))


def test_segments_share_the_level_and_the_page_keeps_text_as_text(cli, tmp_path):
    rows = "<i>$m,control,3000,150\n<i>$m,=B,3000,260\ndesk,control,3000,150\ndesk,=B,3000,150\n,Total,12000,710\n"
    log = tmp_path / "log.csv"
    log.write_text("device,arm,views,clicks\n" + rows)
    found = json.loads(
        cli("readout", "--online", log, "--arm", "arm", "--by", "device", "--out", tmp_path, "--json").out
    )
    assert {name: part["winner"] for name, part in found["segments"].items()} == {"<i>$m": "=B", "desk": None}
    alone = readout(clicks(control=(150, 3000), B=(150, 3000)), alpha=0.025).arms["B"]
    assert found["segments"]["desk"]["arms"]["=B"]["low"] == pytest.approx(alone.low)
    assert "<i>" not in (tmp_path / "readout.html").read_text(encoding="utf-8")
    assert pl.read_csv(tmp_path / "readout.csv")["arm"].to_list() == ["control", "'=B"] * 3


def test_a_day_counts_once_its_window_has_closed():
    experiment = Experiment(arms=["a", "b"], window=2)
    for day in ("2026-02-27", "2026-02-28", "2026-03-02"):
        for arm in "ab":
            experiment.record(arm, 0, count=10, period=day)
        experiment.record_late("a", period=day)
    found = experiment.readout()
    assert (found.arms["a"].count, found.arms["a"].mean, found.open_pulls) == (10, 0.1, 40)
    experiment.record("a", 0, count=0, period="2026-03-03")
    assert Experiment.from_json(experiment.to_json()).readout().arms["a"].count == 20


def test_a_late_amount_is_as_if_it_had_come_at_once():
    late = Experiment(arms=["a", "b"], window=0)
    prompt = Experiment(arms=["a", "b"], window=0)
    for reward, first in [(3.0, 3.0), (7.5, 0), (7.5, 0), (0, 0)]:
        prompt.record("a", reward, period=1)
        late.record("a", first, period=1)
    late.record_late("a", 7.5, period=1, count=2)
    assert json.loads(late.to_json())["online"] == json.loads(prompt.to_json())["online"]


def test_a_few_large_rewards_withhold_the_verdict_until_there_is_a_cap(cli, tmp_path):
    rewards = np.random.default_rng(0).uniform(0, 2, (2, 3000)) + np.array([[0], [0.5]])
    rewards[0, 0] = 400
    log = tmp_path / "r.csv"
    pl.DataFrame({"arm": np.repeat(["a", "b"], 3000), "revenue": rewards.ravel()}).write_csv(log)
    plain, capped = (cli("readout", "--online", log, "--json", *cap) for cap in ([], ["--cap", 2]))
    assert (json.loads(plain.out)["winner"], json.loads(plain.out)["beats_control"]) == (None, [])
    assert "--cap" in plain.err
    found = json.loads(capped.out)
    assert [arm["mean"] for arm in found["arms"].values()] == pytest.approx(rewards.clip(max=2).mean(axis=1))
    assert (found["winner"], "about capped means" in capped.err) == ("b", True)


def test_a_removed_arm_gets_no_traffic_and_still_counts_against_the_level():
    log = clicks(a=(400, 10_000), b=(480, 10_000), c=(900, 10_000))
    experiment = Experiment(online_log=log)
    experiment.remove_arm("c")
    experiment.record("c", 1)
    experiment = Experiment.from_json(experiment.to_json())
    assert (experiment.arms, [*experiment.probabilities()]) == (("a", "b"), ["a", "b"])
    assert experiment.readout().arms["b"].low == pytest.approx(readout(log).arms["b"].low)
    experiment.add_arm("c")
    assert experiment.winner() == "c"


def test_names_split_the_same_users_independently():
    first, second = (
        [e.choose(key)[0] for key in range(2000)] for e in (Experiment(arms=["a", "b"], name=n) for n in "xy")
    )
    assert np.mean(np.equal(first, second)) == pytest.approx(0.5, abs=0.04)


def test_arms_with_no_data_take_half_at_most():
    experiment = Experiment(online_log=clicks(a=(900, 10_000), b=(100, 10_000)), aim="reward")
    experiment.add_arm("c")
    assert experiment.probabilities() == {"a": 0.5, "b": 0, "c": 0.5}


def test_a_released_experiment_keeps_its_shares_and_each_key_its_arm():
    for case in json.loads((Path(__file__).parents[1] / "samples/experiment-v1-choices.json").read_text()):
        opened = Experiment.from_json(json.dumps(case["stored"]))
        for experiment in (opened, Experiment.from_json(opened.to_json())):
            assert experiment.probabilities() == pytest.approx(case["shares"])
            assert "".join(experiment.choose(f"user-{user}")[0][0] for user in range(60)) == case["arms"]


def test_workers_load_nothing_heavy_and_draw_apart():
    experiment = Experiment(arms=["a", "b"])
    code = """import sys; from agents.live import Experiment
e = Experiment.from_json(sys.stdin.read())
print("".join(e.choose()[0] for _ in range(64)), *{"matplotlib", "numba", "polars", "scipy"} & set(sys.modules))"""
    outputs = [
        subprocess.check_output([sys.executable, "-c", code], input=experiment.to_json(), text=True) for _ in "12"
    ]
    copies = [pickle.loads(pickle.dumps(experiment)) for _ in "12"]
    outputs += ["".join(copy.choose()[0] for _ in range(64)) for copy in copies]
    assert [len(output.strip()) for output in set(outputs)] == [64] * 4


def test_lifts_hold_on_adaptive_shares_and_a_true_one_is_shown():
    rng = np.random.default_rng(0)
    rates = [0.040, 0.042, 0.046, 0.038]
    assert all(lifts_hold(rng, rates, rates[::-1], bias_bound=0.008) for _ in range(4))
    assert any(beats_control(rng) for _ in range(4))


def test_the_quicker_arm_gains_nothing_within_a_window():
    assert not quick_arm_wins(np.random.default_rng(0))


@pytest.mark.parametrize("in_batches", [True, False])
def test_equal_revenues_with_unlike_tails_get_no_winner(in_batches):
    rng = np.random.default_rng(0)
    assert not any(revenue_has_a_winner(rng, 100, in_batches) for _ in range(10))


def test_the_checks_let_a_steady_winner_pass():
    rng = np.random.default_rng(0)
    assert not any(checks_withhold_a_winner(rng, even=True) for _ in range(2))


@pytest.mark.filterwarnings("ignore:a few large rewards")
@pytest.mark.parametrize(("unit", "has_winner"), [("user", False), ("none", True)])
def test_equal_clicks_per_view_get_a_winner_only_if_views_are_taken_as_independent(unit, has_winner):
    rng = np.random.default_rng(0)
    assert any(clicks_per_view_have_a_winner(rng, unit) for _ in range(8)) == has_winner


@pytest.mark.slow
def test_the_plan_matches_real_experiments(cli):
    rng = np.random.default_rng(0)
    rates = np.array([0.13, 0.1, 0.1])
    median = np.median([batches_to_a_winner(rng, rates, None, "even", 1200, 40) for _ in range(150)])
    planned = json.loads(cli("plan", "--rate", 0.1, "--lift", 0.03, "--n-arms", 3, "--batch", 1200, "--json").out)
    assert planned["aims"]["even"]["batches"] == pytest.approx(median, rel=0.2)
    assert plan(0.9, 0.03, 3, 1200, goal="min").batches == pytest.approx(median, rel=0.2)


def two_arms(**settings):
    return Experiment(arms=["a", "b"], **settings)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: two_arms(control="A"), "unknown control 'A'"),
        (lambda: two_arms(goal="low"), "goal must be 'max'"),
        (lambda: two_arms(cap=0), "cap must be"),
        (lambda: two_arms(cap=5).record("a", count=9, mean=2, sd=1), "cannot be capped"),
        (lambda: two_arms().record("a", count=9, mean=2), "needs sd"),
        (lambda: two_arms().record("a"), "the reward must be"),
        (lambda: two_arms().record_late("a", period=1), "window=DAYS"),
        (lambda: two_arms(window=7).record_late("a", period=1), "too few pulls in the period '1'"),
        (lambda: two_arms(window=7).record("a", 0), "must be a date"),
        (lambda: two_arms().remove_arm("a"), "needs two"),
        (lambda: Experiment(arms=[*"abc"], control="a").remove_arm("a"), "is the control"),
        (lambda: readout(pl.DataFrame({"arm": [*"ab"], "n": 9, "mean": 3.5, "sd": 1}), cap=5), "a row for each reward"),
        (lambda: readout(clicks(a=(1, 9), b=(1, 9)), by="device"), "unknown column 'device'"),
        (lambda: plan(0.04, -0.01), "--goal min"),
        (lambda: plan(n_arms=2, offline_log=clicks(a=(1, 9), b=(2, 9), c=(5, 9))), "n_arms cannot be 2"),
        (lambda: plan(4, 0.5), "from 0 to 1"),
        (lambda: plan(0.5, 1e-9), "more than the limit"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_weeks_do_not_hide_shares_that_moved_within_them(cli, tmp_path):
    rows = "2026-03-02,A,9000,1800\n2026-03-02,B,1000,230\n2026-03-03,A,1000,50\n2026-03-03,B,9000,720\n"
    log = tmp_path / "log.csv"
    log.write_text("day,arm,views,clicks\n" + rows)
    outcome = cli("readout", "--online", log, "--period", "day", "--period-length", "week", "--json")
    assert (json.loads(outcome.out)["winner"], "Omit --period-length" in outcome.err) == (None, True)


@pytest.mark.filterwarnings("ignore:.*window is still open")
def test_open_windows_are_counted_and_a_stray_date_is_doubted():
    rows = [("b", "2026-03-12", None), ("a", "2026-03-02", "2026-03-03"), ("b", "2026-03-02", None)]
    late = {"exposed": "seen", "converted": "bought", "window": 7}
    clean, stray = (
        pl.DataFrame(rows + more, schema=["arm", "seen", "bought"], orient="row")
        for more in ([], [("a", "2026-03-02", "9999-12-01")])
    )
    found = readout(clean, reading=late)
    assert (found.open_pulls, found.control, found.arms["a"].mean) == (1, "b", 1)
    with pytest.warns(UserWarning, match="Give --as-of"):
        assert readout(stray, reading=late).doubts
    with pytest.raises(ValueError, match="no second window"):
        readout(clean, reading=late, window=7)


def test_the_old_log_names_no_winner_while_the_first_windows_are_open():
    log = pl.DataFrame({"arm": ["a", "b"], "views": 10**5, "clicks": [20_000, 10_000]})
    experiment = Experiment(log, 0.01, window=7)
    assert experiment.winner() == "a"
    experiment.record("b", 0, count=100, period=0)
    assert experiment.winner() is None


def test_either_sign_of_a_heavy_tail_alone_withholds_the_verdict():
    lone = Experiment(arms=["a", "b"])
    unlike = Experiment(arms=["a", "b"])
    for arm in "ab":  # the same shape in both arms
        for reward in [9.0, 11.0] * 50 + [40.0]:
            lone.record(arm, reward)
    unlike.record("a", count=500, mean=1, sd=0.5)
    unlike.record("b", count=500, mean=1, sd=3)
    assert "carry the total of “a”: one is 40" in lone.doubts[0]
    assert "may carry the total of “b”: their SD is 3" in unlike.doubts[0]


def test_a_segment_leaves_out_the_days_whose_window_is_open():
    rows = [(f"2026-03-0{day}", arm, device, 100, 5) for day in range(1, 7) for arm in "ab" for device in "xy"]
    log = pl.DataFrame(rows, ["date", "variant", "device", "visitors", "clicks"], orient="row")
    whole = readout(log, by="device", window=2)
    assert whole.to_frame()["count"].to_list() == [600, 600] + [300] * 4  # the first three days, then by segment


def test_rows_that_are_all_labelled_total_keep_their_segments_and_their_other_arms():
    rows = [
        (arm, device, country, views, views * rate // 100)
        for arm, rate in [("a", 5), ("b", 8), ("c", 6)]
        for device in ("desktop", "phone")
        for country, views in [("DE", 1000), ("FR", 2000), ("Total", 3000)]
    ]
    frame = pl.DataFrame(rows, ["variant", "device", "country", "views", "clicks"], orient="row")
    found = readout(frame, by="device", reading={"where": {"country": "Total"}})
    assert {name: part.arms["b"][:2] for name, part in found.segments.items()} == {
        "desktop": (3000, 0.08),
        "phone": (3000, 0.08),
    }
    # The arm that is left out still counts, so the interval is as wide as among all three.
    two, three = (readout(frame, reading={"where": {"country": "Total", "variant": [*arms]}}) for arms in ("ab", "abc"))
    assert two.arms["b"].low == pytest.approx(three.arms["b"].low)


def test_a_lift_too_small_for_the_old_logs_mean_is_refused():
    with pytest.raises(ValueError, match=r"rounding of a mean of 0\.15;"):
        plan(lift=1e-20, offline_log=clicks(a=(100, 1000), b=(200, 1000)))


def test_a_large_cap_is_written_out(cli, tmp_path):
    (tmp_path / "log.csv").write_text("arm,revenue\na,10\nb,20\na,30\nb,40\n")
    assert "above 1,250,000 counts" in cli("readout", "--online", tmp_path / "log.csv", "--cap", 1_250_000).out
