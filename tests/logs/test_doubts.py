"""Readings that may be wrong, and the options that settle them."""

import numpy as np
import polars as pl
import pytest
from helpers import found

from offline_bandit_env import read_log

pytestmark = pytest.mark.filterwarnings("error")
STEPS = [("A", 400, 20), ("B", 400, 40), ("A", 900, 50), ("B", 700, 60), ("A", 1200, 60), ("B", 1000, 100)]
RUNNING = {"A": (1200, 0.05), "B": (1000, 0.1)}


def running(heading, times, step=1):
    rows = [f"{times[row // 2]},{arm},{users},{sales}\n" for row, (arm, users, sales) in enumerate(STEPS)]
    return f"{heading},arm,users,orders\n" + "".join(rows[::step])


def doubted(read, text, option, **options):
    with pytest.warns(UserWarning, match=option) as caught:
        log = read(text, **options)
    assert log.doubts == tuple(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "text",
    [
        running("day", [9, 10, 11]),
        running("day", [9, 10, 11], step=-1),
        running("Tag", ["30.01.2026", "31.01.2026", "01.02.2026"], step=-1),
        running("month", ["Nov", "Dec", "Jan"], step=-1),
        running("time", ["2026-01-05 9:00", "2026-01-05 10:00", "2026-01-06 8:00"]),
        running("date,hour", ["2026-01-05,9", "2026-01-05,10", "2026-01-05,11"]),
        running("date,weekday", ["2026-01-05,Mon", "2026-01-06,Tue", "2026-01-07,Wed"]),
        "day,device,arm,users,orders\n"
        + "".join(f"{row // 2},{d},{a},{n // 2},{s // 2}\n" for d in "xy" for row, (a, n, s) in enumerate(STEPS)),
    ],
)
def test_running_totals(read, text):
    doubted(read, text, "--totals running")
    assert found(read(text, totals="running")) == RUNNING
    assert read(text, totals="each").counts.sum() == 4600


def test_running_totals_come_apart_into_periods(read):
    log = read(running("day", [1, 2, 3]), totals="running")
    assert (log.periods, log.period_counts.tolist()) == (("1", "2", "3"), [[400, 400], [500, 300], [300, 300]])
    assert log.period_totals.tolist() == [[20, 40], [30, 20], [10, 40]]


def test_running_means_keep_the_last_spread(read):
    log = read("day,arm,n,mean,sd\n1,A,10,4,9\n2,A,30,6,2\n", totals="running")
    assert (found(log), log.sds.tolist(), log.period_totals.tolist()) == ({"A": (30, 6)}, [2], [[40], [140]])


@pytest.mark.parametrize("days", [4, 7, 30])
def test_daily_traffic_that_grows_is_not_doubted(days):
    rng = np.random.default_rng(0)
    day, arm = np.indices((days, 2)).reshape(2, -1)
    for _ in range(10):
        users = rng.poisson(1000 + 30 * day)
        frame = pl.DataFrame({"day": day, "arm": arm, "users": users, "orders": rng.binomial(users, 0.05)})
        assert read_log(frame).doubts == ()


@pytest.mark.parametrize(
    ("text", "zero", "skip"),
    [
        ("day,arm,views,clicks\n1,A,300,6\n2,A,100,\n", (400, 0.015), (300, 0.02)),
        ("arm,revenue\nA,9.5\nA,NA\n", (2, 4.75), (1, 9.5)),
        ("arm,revenue\nA,9\nA,0\nA,\n", (3, 3), (2, 4.5)),
    ],
)
def test_blank_rewards(read, text, zero, skip):
    doubted(read, text, "--empty zero")
    assert [found(read(text, empty=choice))["A"] for choice in ("zero", "skip")] == [zero, skip]


def test_ones_and_blanks_are_refused_and_a_rare_blank_among_zeros_is_no_doubt(read):
    with pytest.raises(ValueError, match=r"1 or blank\. Give --empty zero"):
        read("arm,clicked\nA,yes\nA,\n")
    with pytest.warns(UserWarning, match="line 2"):
        assert read("arm,clicked\nA,\n" + "A,0\nA,1\n" * 20).doubts == ()


@pytest.mark.parametrize(("rewards", "mean"), [("1 1 0 1", 2 / 3), ("2.5 4 0 1", 2.5)])
def test_rows_of_one_id_are_one_pull_in_its_first_period(read, rewards, mean):
    text = "day,user_id,arm,reward\n2,x,A,{}\n1,x,A,{}\n2,y,A,{}\n2,,A,{}\n".format(*rewards.split())
    doubted(read, text, "--unit user_id")
    log = read(text, unit="user_id", period="day")
    assert (found(log), log.period_counts.tolist()) == ({"A": (3, mean)}, [[1], [2]])
    assert read(text, unit="none").counts.tolist() == [4]


def test_ids_are_known_by_how_they_repeat():
    rng = np.random.default_rng(0)
    person = rng.integers(900, size=5000)
    events = pl.DataFrame({"arm": person % 2, "clicked": rng.integers(2, size=5000)})
    others = {"event_id": np.arange(5000), "test_id": 7, "store_id": rng.integers(90, size=5000)}
    others |= {"city": [f"c{city}" for city in rng.integers(900, size=5000)]}
    assert read_log(events.with_columns(**{name: pl.lit(cells) for name, cells in others.items()})).doubts == ()
    with pytest.warns(UserWarning, match="--unit cookie"):
        read_log(events.with_columns(cookie=pl.Series([f"c{cookie}" for cookie in person])))


def test_an_id_in_two_arms_is_warned_of(read):
    with pytest.warns(UserWarning, match="1 of the ids met several arms"):
        assert found(read("id,arm,click\n1,A,1\n1,B,0\n", unit="id")) == {"A": (1, 1), "B": (1, 0)}


@pytest.mark.parametrize(
    ("text", "option", "settled"),
    [
        ("arm,n,revenue\nA,100,5\n", "--reward-is", {"reward_is": "total"}),
        ("arm,n,rate\nA,100,5\n", "--reward-is", {"reward_is": "percent"}),
    ],
)
def test_every_guess_is_a_doubt(read, text, option, settled):
    doubted(read, text, option)
    assert read(text, **settled).doubts == ()


@pytest.mark.parametrize(
    "where", ["os=ios", ["OS = ios", "paid=1"], {"os": "ios"}, {"os": ["ios"], "paid": 1}, ["model=A", "os=ios"]]
)
def test_where(read, where):
    text = "os,model,paid,clicked\nios,A,1,1\nweb,A,1,1\n ios ,A,1,0\n"
    assert found(read(text, where=where, arm="model")) == {"A": (2, 0.5)}


def test_a_filter_on_the_arm_makes_no_other_column_the_arm(read):
    text = "variant,device,clicked\nA,phone,1\nA,desk,0\nB,phone,1\n"
    with pytest.raises(ValueError, match=r"'variant', 'device'\. Pick one with --arm"):
        read(text, where="variant=A")
    assert found(read(text, where="variant=A", arm="variant")) == {"A": (2, 0.5)}


def test_where_on_typed_columns_and_with_several_values():
    frame = pl.DataFrame({"arm": list("ABC"), "new": [True, True, False], "tier": [1.0, 2, 2], "click": 1})
    assert read_log(frame, where={"new": True, "tier": 2}).arms == ("B",)
    assert read_log(frame, where=["arm=A", "arm=C"]).arms == ("A", "C")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "arm"}, "COLUMN=VALUE"),
        ({"where": "arms=A"}, "did you mean 'arm'"),
        ({"where": "arm=C"}, "unknown value of 'arm' 'C'; choose from A, B"),
        ({"where": ["arm=B", "day=2"]}, "no row meets"),
        ({"totals": "running"}, "line 4: this arm has a smaller count"),
        ({"totals": "yes"}, "totals must be 'running' or 'each'"),
        ({"empty": 0}, "empty must be"),
        ({"unit": "day", "count": "views", "totals": "running"}, "--unit cannot take running totals apart"),
    ],
)
def test_options_that_do_not_fit(read, options, cause):
    with pytest.raises(ValueError, match=cause):
        read("day,arm,views,clicks\n1,A,50,2\n1,B,50,2\n2,A,40,2\n", **options)


def table(heading, *rows):
    return "\n".join([heading, *rows, ""])


@pytest.mark.parametrize(
    ("heading", "times"),
    [
        ("start_date,date", [f"01.01.2026,{day}" for day in ("30.01.2026", "31.01.2026", "01.02.2026")]),
        ("day", ["Day 9", "Day 10", "Day 11"]),
    ],
)
def test_running_totals_in_any_column_of_times_and_sorted_as_text(read, heading, times):
    top, *rows = running(heading, times).splitlines()
    doubted(read, table(top, *sorted(rows)), "--totals running")
    log = read(table(top, *sorted(rows)), totals="running")
    assert found(log) == RUNNING
    assert dict(zip(log.periods, log.period_counts.sum(axis=1), strict=True)) == {
        time.split(",")[-1]: users for time, users in zip(times, [800, 800, 600], strict=True)
    }


def test_running_totals_ask_which_column_of_times_is_the_period(read):
    top, *rows = running("day_of_week,day", ["7,1", "1,2", "2,3"]).splitlines()
    text = table(top, *sorted(rows))
    doubted(read, text, "--totals running")
    with pytest.raises(ValueError, match=r"'day_of_week', 'day'\. Pick one with --period"):
        read(text, totals="running")
    log = read(text, totals="running", period="day")
    assert (found(log), log.period_counts.sum(axis=1).tolist()) == (RUNNING, [800, 800, 600])


def test_the_last_days_of_running_totals_are_told_from_traffic_that_grows(read):
    def days(*orders):
        rows = (f"{at // 2},{'AB'[at % 2]},{20_000 + at // 2 * 500},{sold}" for at, sold in enumerate(orders))
        return table("day,arm,users,orders", *rows)

    doubted(read, days(2000, 2100, 2052, 2149, 2099, 2204), "--totals running")
    assert read(days(2000, 2100, 2012, 2189, 2099, 2204)).doubts == ()


def test_a_short_first_day_is_no_sign_of_running_totals(read):
    assert read(table("day,arm,users,orders", "1,A,900,40", "2,A,2000,95", "3,A,2100,120")).doubts == ()


def test_running_totals_with_a_correction(read):
    rows = [f"{day},A,{users},{users // 10}" for day, users in enumerate([100, 200, 300, 450, 400, 500, 600])]
    doubted(read, table("day,arm,users,orders", *rows), "--totals running")
    log = read(table("day,arm,users,orders", *rows), totals="running")
    assert log.period_counts.ravel().tolist() == [100, 100, 100, 0, 100, 100, 100]


@pytest.mark.parametrize(
    "subtotals", [["1,Every device,A,700,21", "2,Every device,A,300,9"], ["1,,A,700,21", "2,,A,300,9", ",,A,1000,30"]]
)
def test_subtotals_are_known_by_their_sums(read, subtotals):
    rows = ["1,phone,A,500,11", "1,desk,A,200,10", "2,phone,A,100,4", "2,desk,A,200,5"]
    with pytest.warns(UserWarning, match="add up the others"):
        log = read(table("day,device,arm,users,orders", *rows, *subtotals))
    assert (found(log), log.doubts) == ({"A": (1000, 0.03)}, ())


def test_exports_that_overlap(read):
    text = table("day,arm,users,orders", "1,A,500,11", "2,A,400,9", "2,A,400,9", "3,A,450,8")
    doubted(read, text, "line 4 is a copy of line 3")
    assert read(text, totals="each").doubts == read(text + "3,A,70,1\n").doubts == ()


def test_ids_under_any_heading_in_a_file_that_is_sorted_by_arm():
    rng = np.random.default_rng(0)
    person = np.sort(rng.integers(9000, size=20_000))
    events = pl.DataFrame({"arm": person // 4500, "clicked": rng.integers(2, size=20_000)})
    page = pl.Series([f"/{arm}/{page}" for arm, page in zip(events["arm"], rng.integers(15, size=20_000), strict=True)])
    assert read_log(events.with_columns(url=page, cents=rng.integers(9000, size=20_000))).doubts == ()
    with pytest.warns(UserWarning, match="--unit customer"):
        read_log(events.with_columns(customer=person))


def test_few_blanks_are_a_doubt_when_they_fall_on_one_arm(read):
    rows = "arm,clicked\n" + "A,0\nA,1\nB,0\nB,1\n" * 2000
    doubted(read, rows + "A,\n" * 200, "--empty")  # as zeros, they would cost A three standard errors
    with pytest.warns(UserWarning, match="left out"):
        assert read(rows + "A,\nB,\n" * 100).doubts == ()


def test_daily_counts_under_the_names_of_two_arms(read):
    rows = [f"2026-01-{day + 1:02},{18 + day % 6},{17 + day % 7}" for day in range(28)]
    for text in (table("date,control,treatment", *rows), "control,treatment\n1,0\n0,1\n1,1\n0,0\n"):
        with pytest.raises(ValueError, match=r"each column looks like an arm.*--arm"):
            read(text)
        assert read(text, arm="treatment", count="none").doubts == ()


def test_odd_but_ordinary_frames():
    frame = pl.DataFrame(
        {"arm": ["A", "B"], "n": [1, 9], "mean": [2.5, 3.5], "sd": [np.nan, 2], "blob": [b"\xff", b"1"]}
    )
    assert found(read_log(frame, where={"n": np.array([1, 9])})) == {"A": (1, 2.5), "B": (9, 3.5)}
    excel = pl.DataFrame({"arm": "A", "click": [0, 1, 1], "when": [46023.25, 46023.75, 46024.5]})
    assert read_log(excel, period="when").periods == ("46023", "46024")


def test_a_month_that_equals_the_two_before_it_is_no_subtotal(read):
    text = table("month,arm,users,orders", "Nov,A,100,10", "Dec,A,200,20", "Jan,A,300,30")
    assert found(read(text, totals="running")) == {"A": (300, 0.1)}
