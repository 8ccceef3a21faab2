"""Files that are read with no options: their periods, their labels, their arms, and what their rewards are."""

import json
import warnings
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from agents.live import readout
from offline_bandit_env import read_log

pytestmark = pytest.mark.filterwarnings("error")

# The new arm is a tenth worse on every day, and gets most of the traffic on the better ones.
RAMP = [(step, "control", *([8000, 160] if step < 4 else [2000, 100])) for step in range(8)]
RAMP += [(step, "new", *([2000, 36] if step < 4 else [8000, 360])) for step in range(8)]


def ramp(heading, label):
    rows = [(label(step), *rest) for step, *rest in sorted(RAMP)]
    return pl.DataFrame(rows, [heading, "variant", "users", "orders"], orient="row")


def day(form):
    return lambda step: f"{date(2026, 3, 20) + timedelta(step):{form}}"


@pytest.mark.parametrize(
    ("heading", "label"),
    [
        ("date", day("%F")),
        ("Tag", day("%d.%m.%Y")),
        ("ds", day("%Y%m%d")),
        ("when", day("%b %d, %Y")),
        ("loaded", day("%FT06:00:00Z")),
        ("ts", lambda step: 1_774_000_000 + 86_400 * step),
        ("Timestamp", lambda step: 46_101.25 + step),
        ("Week", int),
    ],
)
def test_the_only_column_of_dates_is_the_period(heading, label):
    found = readout(ramp(heading, label))
    assert (found.periods, found.doubts, found.relative_lifts["new"].estimate) == (8, (), pytest.approx(-0.1))
    assert read_log(ramp(heading, label), period="none").periods == ("",)


def test_other_dates_are_not_taken_for_the_period():
    for heading, label in [("report_date", day("%F")), ("day", int)]:
        daily = ramp(heading, label).with_columns(exported_on=pl.lit("2026-04-01"))
        assert read_log(daily).columns["period"] == heading
    born = [str(date(1960, 1, 1) + timedelta(7 * user)) for user in range(400)]
    users = pl.DataFrame({"birth_date": born, "variant": ["a", "b"] * 200, "converted": [0, 1, 1, 0] * 100})
    assert read_log(users).periods == ("",)


@pytest.mark.parametrize(("heading", "lift"), [("last_seen", 0.1), ("updated_at", 0.1), ("exposed_at", 0)])
def test_a_date_that_may_follow_the_outcome_is_no_period(heading, lift):
    rows = [("control", int(user < 100)) for user in range(1000)] + [("new", int(user < 200)) for user in range(1000)]
    frame = pl.DataFrame(rows, ["variant", "converted"], orient="row").sample(fraction=1, shuffle=True, seed=0)
    frame = frame.with_columns(pl.format("2026-03-0{}", pl.col("converted") + 1).alias(heading))
    assert readout(frame, accept="moved-shares").arms["new"].lift == pytest.approx(lift)


def test_the_dates_of_a_summary_part_no_arms(read):
    log = read("variant,created_at,users,orders\na,2026-03-01,900,36\nb,2026-03-01,900,40\nc,2026-03-09,900,63\n")
    assert log.periods == ("",)


def test_a_row_with_no_date_is_a_subtotal_or_is_refused(read):
    rows = "date,arm,views,clicks\n2026-03-01,a,100,5\n2026-03-01,b,100,6\n2026-03-02,a,300,9\n2026-03-02,b,100,7\n"
    with pytest.warns(UserWarning, match="add up the others"):
        assert read(rows + ",a,400,14\n,b,200,13\n").periods == ("2026-03-01", "2026-03-02")
    with pytest.raises(ValueError, match=r"line 6: has no period.*--period none"):
        read(rows + ",a,50,1\n")


def test_totals_that_were_appended_without_dates_are_compared_batch_by_batch():
    undated = ramp("step", int).drop("step")
    assert readout(undated, reading={"count": "users"}).relative_lifts["new"].estimate == pytest.approx(-0.1)
    assert read_log(undated.sort("variant"), count="users").periods == ("",)


def as_events(frame):
    rows = frame.with_columns(converted=pl.int_ranges("users")).explode("converted")
    rows = rows.with_columns((pl.col("converted") < pl.col("orders")).cast(int)).drop("users", "orders")
    return rows.sample(fraction=1, shuffle=True, seed=0)


@pytest.mark.parametrize("label", [lambda step: 3 + step // 4, lambda step: step // 4 + 0.5, int])
@pytest.mark.parametrize("shape", ["totals", "events", "running"])
@pytest.mark.slow
def test_shares_that_moved_with_a_column_of_numbers_withhold_the_winner(label, shape):
    frame = ramp("store", label).group_by("store", "variant", maintain_order=True).sum()
    frame = pl.concat(frame.with_columns(date=pl.lit(f"2026-03-0{day}")) for day in (1, 2))
    reading = {}
    if shape == "events":
        frame = as_events(frame)
    elif shape == "running":
        frame = frame.with_columns(pl.col("users", "orders").cum_sum().over("store", "variant"))
        reading = {"totals": "running"}
    with pytest.warns(UserWarning, match="--by store"):
        assert readout(frame, reading=reading).winner is None
    assert readout(frame, by="store", reading=reading).relative_lifts["new"].estimate == pytest.approx(-0.1)


def test_further_metrics_and_weekdays_are_no_segments():
    rng = np.random.default_rng(0)
    days = [date(2026, 3, 2) + timedelta(step) for step in range(14)]
    rows = [
        (day, f"{day:%a}", arm, 5000, clicks, *rng.poisson(2, 2).tolist())
        for day in days
        for arm, clicks in [("a", 150), ("b", 180)]
    ]
    frame = pl.DataFrame(
        rows, ["date", "weekday", "variant", "sent", "clicks", "unsubscribes", "replies"], orient="row"
    )
    running = frame.with_columns(pl.col("sent", "clicks").cum_sum().over("variant"))
    for found in (readout(frame), readout(running, reading={"totals": "running"})):
        assert (found.winner, found.arms["b"].count, found.arms["b"].mean) == ("b", 70_000, pytest.approx(0.036))


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("total_gmv", [2900, 2400]),
        ("sum", [2900, 2400]),
        ("purchase_total", [2900, 2400]),
        ("purchases_sek", [2900, 2400]),
        ("clicks_per_user", [0.29, 0.24]),
        ("purchase_value", [2900, 2400]),
        ("Orders (€)", [2900, 2400]),
        ("revenue_per_user", [0.29, 0.24]),
        ("mean", [0.29, 0.24]),
    ],
)
def test_rewards_are_0_and_1_only_if_the_heading_or_an_option_says_so(heading, values):
    frame = pl.DataFrame({"variant": ["a", "b"], "users": 10_000, heading: values})
    plain, zero_or_one = ("mean", "rate") if values[0] < 1 else ("total", "successes")
    with pytest.raises(ValueError, match=r"--sigma.*--reward-is successes"):
        readout(frame, goal="max", reading={"reward": heading, "reward_is": plain})
    assert readout(frame, goal="max", reading={"reward": heading, "reward_is": zero_or_one}).winner == "a"


def test_successes_that_cannot_be_are_refused_by_line(read):
    with pytest.raises(ValueError, match="line 3: 'leads' cannot come from rewards of 0 and 1"):
        read("arm,users,leads\na,10,4\nb,10,11\n", reward_is="successes")


@pytest.mark.parametrize("heading", ["unsubscribes", "bounces", "orders_returned"])
@pytest.mark.parametrize("command", ["readout", "next", "run", "plan", "advise", "suite"])
def test_a_heading_that_is_not_known_to_be_a_gain_needs_a_goal(cli, tmp_path, heading, command):
    file = tmp_path / "log.csv"
    ramp("date", day("%F")).rename({"orders": heading}).write_csv(file)
    flag = {"plan": ["--offline"], "advise": [], "suite": []}.get(command, ["--online"])
    done = cli(command, *flag, file)
    assert (done.status, f"more of '{heading}' better, or less? Give --goal" in done.err) == (2, True)


@pytest.mark.parametrize(
    "heading",
    ["order_cancellation_rate", "Opt-out clicks", "purchase_failures", "days_to_convert", "click_depth", "value"],
)
def test_a_gain_within_a_heading_makes_it_no_gain(heading):
    with pytest.raises(ValueError, match="Give --goal"):
        readout(pl.DataFrame({"arm": ["a", "b"], heading: [0, 1]}), reading={"reward": heading, "count": "none"})


@pytest.mark.parametrize(
    "heading", ["Transactions", "Sign-ups", "No. of conversions", "first_time_purchases", "clicks_last_7_days", "Leads"]
)
def test_ordinary_gains_are_successes_and_need_no_goal(heading):
    assert readout(pl.DataFrame({"variant": ["a", "b"], "users": 9000, heading: [90, 210]})).winner == "b"


def test_a_covariate_is_no_rival_to_the_arm(read):
    assert read("variant,last_action,is_treatment,reward\na,view,0,1\nb,view,1,2\n").arms == ("a", "b")


def test_with_a_goal_or_a_known_gain_no_output_hedges(cli, tmp_path):
    file = tmp_path / "log.csv"
    for heading, goal, winner in [("unsubscribes", ["--goal", "min"], "a"), ("clicks", [], "b")]:
        file.write_text(f"date,variant,sent,{heading}\n2026-03-02,a,9000,90\n2026-03-02,b,9000,210\n")
        for command in ("next", "readout"):
            done = cli(command, "--online", file, *goal, "--json")
            assert (json.loads(done.out)["winner"], "taken as" in done.err, "Warning" in done.err) == (
                winner,
                False,
                False,
            )


@pytest.mark.parametrize(
    "text",
    [
        "machine,reward,method\n0,1.5,ucb\n1,2.5,ucb\n0,0.5,ucb\n1,3.5,ucb\n",
        "machine,reward,method\n0,1.5,ucb\n1,2.5,ucb\n0,0.5,greedy\n1,3.5,greedy\n",
        "variation,machine_action,reward\n0,0,1.5\n0,1,2.5\n1,0,0.5\n1,1,3.5\n",
    ],
)
def test_an_arm_that_is_in_doubt_is_asked_for(read, text):
    with pytest.raises(ValueError, match="--arm"):
        read(text)
    arm = next(heading for heading in text.split(",") if heading.startswith("machine"))
    assert read(text, arm=arm).means.tolist() == [1, 3]


def test_an_export_with_no_rows_yet_needs_no_arm(read):
    assert read("date,subject_line,emails_sent,clicks,unsubscribes\n").arms == ()


def test_an_env_asks_what_totals_are_and_a_sweep_asks_for_the_goal(cli, tmp_path):
    file = tmp_path / "log.csv"
    ramp("date", day("%F")).rename({"orders": "total"}).write_csv(file)
    with warnings.catch_warnings(action="default"):
        done = cli("run", "--offline", file, "--online", file, "--reward-is", "total")
    assert (done.status, "--reward-is successes" in done.err) == (2, True)
    ramp("date", day("%F")).rename({"orders": "bounces"}).write_csv(file)
    (tmp_path / "sweep.toml").write_text('online_log = "log.csv"\nperiod = "none"\nagents = ["uniform"]\n')
    done = cli("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out")
    assert (done.status, "better, or less?" in done.err) == (2, True)


def test_dates_under_a_word_for_a_count_are_the_period():
    log = read_log(ramp("sent_on", day("%F")))
    assert (log.columns["period"], log.counts.tolist()) == ("sent_on", [40_000, 40_000])


@pytest.mark.parametrize("word", ["Market", "Decile", "Junior"])
def test_a_label_that_starts_as_a_month_does_is_no_date(word):
    assert "period" not in read_log(ramp("slice", lambda step: f"{word} {step + 1}")).columns


@pytest.mark.parametrize("form", ["September {}, 2026", "Mon, Feb {}", "{}. Januar 2026", "Januar 202{}"])
def test_written_dates_are_periods(form):
    assert len(read_log(ramp("slice", lambda step: form.format(step + 1))).periods) == 8
