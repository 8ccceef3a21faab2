"""Data that would crown the wrong arm, and the options that settle each doubt."""

import json
import math
import warnings

import numpy as np
import polars as pl
import pytest
from scipy import stats

from agents.live import Experiment, plan, readout
from offline_bandit_env import read_log

pytestmark = pytest.mark.filterwarnings("error")


def totals(rows, *headings):
    return pl.DataFrame(rows, [*headings, "arm", "users", "orders"], orient="row")


def daily(control, new, users=20_000):
    days = [f"2026-03-{day + 1:02}" for day in range(len(new))]
    by_arm = {"control": np.broadcast_to(control, len(new)).tolist(), "new": new}
    return totals([(day, arm, users, by_arm[arm][at]) for at, day in enumerate(days) for arm in by_arm], "date")


def as_events(frame):
    rows = frame.with_columns(converted=pl.int_ranges("users")).explode("converted")
    return rows.with_columns((pl.col("converted") < pl.col("orders")).cast(int)).drop("users", "orders")


def withheld(frame, advice, **keywords):
    with pytest.warns(UserWarning, match=advice):
        found = readout(frame, **keywords)
    assert (found.winner, found.beats_control, len(found.doubts)) == (None, [], 1)
    return found.doubts[0]


@pytest.fixture
def command(cli, tmp_path):
    def call(name, frame, *options):
        frame.write_csv(tmp_path / "log.csv")
        with warnings.catch_warnings(action="default"):
            done = cli(name, "--online", tmp_path / "log.csv", *options, "--json")
        return json.loads(done.out), done.err

    return call


# The new arm is one point worse on either device, and gets most of the better one.
CELLS = [("desk", "control", 500, 100), ("desk", "new", 2000, 380), ("phone", "control", 2000, 100)]
CELLS += [("phone", "new", 500, 20)]
SIMPSON = totals([(f"2026-03-0{day}", *cell) for day in (1, 2, 3) for cell in CELLS], "date", "device")


@pytest.mark.parametrize("frame", [SIMPSON, as_events(SIMPSON)], ids=["totals", "events"])
@pytest.mark.parametrize("reading", [{}, {"period": "date"}, {"period": "date", "period_length": "week"}])
def test_simpsons_paradox(frame, reading):
    withheld(frame, "--by device", reading=reading)
    found = readout(frame, by="device", reading=reading)
    assert (found.winner, found.doubts, found.arms["new"].lift) == (None, (), pytest.approx(-0.01))
    assert readout(frame, reading=reading, accept="moved-shares").winner == "new"


def test_segments_of_running_totals_and_of_capped_rewards():
    running = SIMPSON.with_columns(pl.col("users", "orders").cum_sum().over("device", "arm"))
    assert readout(running, by="device", reading={"totals": "running"}).arms["new"].lift == pytest.approx(-0.01)
    amounts = as_events(SIMPSON).with_columns(revenue=9.0 * pl.col("converted")).drop("converted")
    found = readout(amounts, by="device", reading={"period": "date"}, cap=5)
    assert (found.arms["new"].lift, found.periods) == (pytest.approx(-0.05), 3)


def test_next_takes_the_option_that_its_doubt_names(command):
    assert "--by device" in command("next", SIMPSON, "--period", "date")[1]
    found, said = command("next", SIMPSON, "--by", "device", "--aim", "reward")
    assert (found["probabilities"]["control"] > 0.5, "Warning" in said) == (True, False)


def test_labels_that_follow_the_reward_or_no_arm_cost_no_winner():
    events = as_events(daily(100, [160] * 3, users=2000))
    city = np.random.default_rng(0).choice(["north", "south", "east"], len(events))
    paid = pl.when(pl.col("converted") == 1).then(pl.lit("card")).otherwise(pl.lit("nothing"))
    assert (
        readout(events.with_columns(city=city, paid_by=paid), reading={"period": "date", "arm": "arm"}).winner == "new"
    )


def test_a_label_that_all_but_names_the_arm_costs_no_winner():
    rows = [
        ("old", "control", 9900, 990),
        ("new", "control", 100, 14),
        ("old", "new", 100, 9),
        ("new", "new", 9900, 1290),
    ]
    assert readout(totals(rows, "page"), reading={"arm": "arm"}).winner == "new"


def test_two_labels_that_explain_a_lead_only_together():
    """Equal arms. Each of the two labels adds five points, and makes the new arm three times as likely."""
    rows = [
        (device, country, arm, users, users * (1 + on_desk + at_home) // 20)
        for on_desk, device in enumerate(["phone", "desk"])
        for at_home, country in enumerate(["abroad", "home"])
        for arm, users in [("control", 2000 * 3 ** (2 - on_desk - at_home)), ("new", 2000 * 3 ** (on_desk + at_home))]
    ]
    frame = totals(rows, "device", "country")
    for by in (None, "device"):
        withheld(frame, "device and country.*join the labels", by=by)
    joined = frame.with_columns(segment=pl.col("device") + pl.col("country"))
    assert readout(joined, by="segment").arms["new"].lift == pytest.approx(0)


def test_a_label_that_changes_within_users_is_not_compared_within():
    """Every user has one click. Those of the new arm have more rows, and so more channels."""
    rows = [(f"{arm}{user}", arm, "ad", 1) for arm in ("control", "new") for user in range(100)]
    rows += [(f"new{user}", "new", "mail", 0) for user in range(90)]
    frame = pl.DataFrame(rows[::-1], ["user", "arm", "channel", "clicks"], orient="row")
    with pytest.warns(UserWarning, match="many ids have several values of 'channel'"):
        found = readout(frame, by="channel", reading={"arm": "arm", "unit": "user", "unit_reward": "mean"})
    assert found.arms["new"].lift == pytest.approx(-0.45)


FADING = daily(800, [1120, 1040, 960, 880, 880, 800, 800, 800])


@pytest.mark.parametrize("reading", [{"period": "date"}, {}])
def test_a_lift_that_fades(reading):
    doubt = withheld(FADING, "--accept changing-lift", reading=reading)
    assert "+25.0% in the first half of the periods and +2.5% in the second" in doubt
    assert readout(FADING, reading=reading, accept="changing-lift").winner == "new"


def test_a_lift_that_fades_in_a_running_experiment_and_among_amounts():
    experiment = Experiment(arms=["a", "b"], goal="min")
    for day, lift in enumerate([-3, -2, -1, 0, 0, 0]):
        experiment.record("a", count=1000, mean=-50, sd=5, period=day)
        experiment.record("b", count=1000, mean=-50 + lift, sd=5, period=day)
    assert experiment.winner() is None
    assert "-2 in the first half of the periods and +0 in" in Experiment.from_json(experiment.to_json()).doubts[0]


def test_a_day_that_failed_to_load(command):
    frame = daily(800, [810, 790, 0, 805, 795])
    assert "2026-03-03 stands out" in withheld(frame, "is changing", reading={"period": "date"})
    for option, day in [("--until", "2026-03-02"), ("--since", "2026-03-04")]:
        found, said = command("readout", frame, "--period", "date", option, day)
        assert (found["arms"]["new"]["mean"], found["winner"], "Warning" in said) == (0.04, None, False)


@pytest.mark.parametrize(
    ("control", "new"),
    [
        ([800, 800, 8000, 800], [1000, 1000, 10_000, 1000]),  # a steady ratio
        ([400, 400, 8000, 400], [800, 800, 8400, 800]),  # a steady difference
        (8000, [12_000, 12_000, 11_400, 11_400]),  # a change that leaves the verdict as it is
    ],
)
def test_lifts_that_raise_no_doubt(control, new):
    assert readout(daily(control, new), reading={"period": "date"}).winner == "new"


@pytest.mark.parametrize("split", ["even", "control=50%,new=50%", {"control": 1, "new": 1}])
def test_a_sample_ratio_mismatch(split):
    """At the level 0.001, the counts may differ by 3.29 times the root of their sum, which is 658."""
    near, far = (totals([("control", 20_000 + more, 500), ("new", 20_000 - more, 800)]) for more in (325, 335))
    assert readout(near, split=split).winner == "new"
    assert "“new” has 49.16%" in withheld(far, "sample ratio mismatch", split=split)


def test_a_planned_split_knows_every_arm(command):
    frame = totals([("control", 9000, 200), ("new", 1000, 90), ("bot", 10, 0)])
    found, said = command("next", frame, "--split", "control=0.9,new=0.1")
    assert (found["winner"], "“bot” had traffic" in said) == (None, True)
    assert command("readout", frame, "--split", "control=0.9,new=0.1", "--arms", "control,new")[0]["winner"] == "new"
    withheld(frame.head(2), "“other” has 0.00%", split="control=9,new=1,other=1")


def shifting_at_tokyo_midnight():
    """Equal arms. Each day in Tokyo, which begins at 15:00 UTC, has its own shares and base rate."""
    rows = []
    for hour in range(15, 15 + 96):
        users, rate = [((900, 100), 0.02), ((100, 900), 0.1)][(hour - 15) // 24 % 2]
        time = f"2026-03-{1 + hour // 24:02}T{hour % 24:02}:30:00Z"
        rows += [(time, arm, size, round(size * rate)) for arm, size in zip(["control", "new"], users, strict=True)]
    return totals(rows, "time")


@pytest.mark.parametrize("reshape", [lambda frame: frame, as_events], ids=["totals", "events"])
def test_shares_that_change_at_local_midnight(reshape):
    frame = reshape(shifting_at_tokyo_midnight())
    withheld(frame, "--timezone", reading={"period": "time"}, accept="changing-lift")
    withheld(frame.filter(pl.col("time").str.starts_with("2026-03-02")), "--period time and --timezone")
    found = readout(frame, reading={"period": "time", "timezone": "Asia/Tokyo"})
    assert (found.periods, found.arms["new"].lift) == (4, pytest.approx(0))


def test_arms_that_had_traffic_count_however_they_are_left_out():
    warnings.filterwarnings("ignore", "left out")
    others = [(1, f"v{number}", 5000, 500) for number in range(18)]
    frame = totals([(2, "control", 5000, 450), (2, "new", 5000, 555), *others], "day")
    assert readout(frame.head(2)).winner == "new"
    among_all = readout(frame).arms["new"].low
    for keywords in [
        {"arms": ["control", "new"]},
        {"reading": {"where": {"arm": ["control", "new"]}}},
        {"reading": {"period": "day", "since": 2}},
    ]:
        found = readout(frame, **keywords)
        assert (found.winner, found.arms["new"].low) == (None, pytest.approx(among_all))
    assert readout(frame, reading={"where": "day=2"}).winner == "new"  # as if that column named the experiment
    experiment = Experiment(online_log=frame, arms=["control", "new"])
    assert Experiment.from_json(experiment.to_json()).winner() is None
    assert Experiment(frame.head(2), 0).winner() == "new"
    assert Experiment(frame, 0, arms=["control", "new"]).winner() is None


@pytest.mark.parametrize("goal", ["max", "min"])
def test_an_arm_with_few_pulls_is_not_taken_to_lie_near_one_half(goal):
    """Its prior is all but exponential with the mean 1.5%. After 20 failures it exceeds 2% with e^(−0.02 · 86)."""
    rows = [("a", 10**6, 10_000), ("b", 10**6, 20_000), ("c", 20, 0)]
    frame = totals([(arm, size, ones if goal == "max" else size - ones) for arm, size, ones in rows])
    found = readout(frame, goal=goal).arms
    assert found["c"].chance_best == pytest.approx(math.exp(-0.02 * (1 / 0.015 + 20 - 1)), abs=0.01)
    assert found["b"].expected_loss == pytest.approx(0.177 * 0.98 / 86.7, rel=0.05)


def test_adjusted_means_stand_beside_the_raw_ones(command):
    rows = [(1, "a", 1000, 100), (1, "b", 1000, 100), (2, "a", 1000, 40), (2, "b", 1000, 40), (2, "late", 1000, 60)]
    found, said = command("readout", totals(rows, "day"), "--period", "day")
    # Two fifths of all traffic had the base rate 10%, and the rest 4%.
    assert [arm["adjusted_mean"] for arm in found["arms"].values()] == pytest.approx([0.064, 0.064, 0.084])
    assert (found["arms"]["late"]["mean"], "Adjusted mean" in said) == (0.06, True)


def test_means_beside_a_variance_are_no_rates():
    frame = pl.DataFrame({"arm": ["a", "b"], "n": 4000, "mean": [0.4, 0.5], "variance": 9})
    assert readout(frame).arms["b"].chance_best == pytest.approx(stats.norm.cdf(0.1 / math.sqrt(18 / 4000)), abs=0.003)
    with pytest.raises(ValueError, match="--sigma"):
        readout(frame.rename({"variance": "sem"}))
    assert readout(frame.drop("variance"), sigma=3).winner is None


@pytest.mark.parametrize(("mean", "sigma"), [(20, 7), (None, 7), (20, None), (0.5, None)])
def test_zeros_are_no_rates_beside_amounts(mean, sigma):
    old = mean and pl.DataFrame({"arm": ["a", "b"], "n": 500, "mean": mean, "sd": 7.0})
    experiment = Experiment(old, arms=["a", "b"], sigma=sigma)
    for arm in "ab" * 50:
        experiment.record(arm, 0)
    found = experiment.readout()
    assert not found.binary
    assert found.arms["b"].high > 1.96 * 7 / 5 if sigma else math.isnan(found.arms["b"].high)


def test_a_tiny_gap_between_huge_counts_or_at_a_high_level():
    rates = totals([("a", 10**12, 30_000_000_000), ("b", 10**12, 30_001_000_000)])
    amounts = pl.DataFrame({"arm": ["a", "b"], "n": 10**6, "mean": [1e9, 1e9 + 0.125], "sd": 1.0})
    assert readout(rates).arms["b"].lift == pytest.approx(1e-6)
    assert readout(amounts).arms["b"].lift == pytest.approx(0.125)


def test_clicks_per_view_take_their_noise_from_the_users():
    rng = np.random.default_rng(0)
    views = rng.integers(1, 60, 600)
    clicks = rng.binomial(views, rng.beta(0.5, 4, 600))
    frame = pl.DataFrame({"user_id": np.arange(600), "arm": ["a", "b"] * 300, "views": views, "clicks": clicks})
    withheld(frame, "--unit user_id", reading={"count": "views"})
    withheld(frame.drop("user_id"), "Add a column of ids", reading={"count": "views"})
    log = read_log(frame, count="views", unit="user_id")
    views = views[::2]
    clicks = clicks[::2]
    jackknifed = (clicks.sum() - clicks) / (views.sum() - views)
    assert (log.counts[0], log.means[0]) == (300, pytest.approx(clicks.sum() / views.sum()))
    assert log.sds[0] / math.sqrt(300) == pytest.approx(math.sqrt(299 * jackknifed.var()), rel=0.01)


def test_the_trust_in_a_log_is_called_assumed_until_there_are_new_data(cli, tmp_path):
    log = tmp_path / "log.csv"
    daily(800, [900, 950, 920]).write_csv(log)
    assert "assumed" in cli("next", "--offline", log, "--period", "date").out
    assert "assumed" not in cli("next", "--offline", log, "--online", log, "--period", "date").out


def test_a_plan_that_rounding_would_spoil():
    assert plan(1e9, 0.01, sigma=0.1, batch=100)[:3] == plan(0, 0.01, sigma=0.1, batch=100)[:3]
    with pytest.raises(ValueError, match="lost in the rounding"):
        plan(1e9, 1e-9, sigma=1e-8)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"split": "uneven"}, "gives no value for 'uneven'"),
        ({"split": "a=half,b=1"}, "the share of a"),
        ({"split": [0.5, 0.5]}, "a share for each arm"),
        ({"split": {"a": 0}}, "no arm a share"),
        ({"accept": "changing"}, "did you mean 'changing-lift'"),
    ],
)
def test_bad_settings(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        Experiment(arms=["a", "b"], **keywords)
