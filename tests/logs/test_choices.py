"""The options that choose periods, successes and units, and headings from which nothing may be guessed."""

import json
from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest
from helpers import found

from offline_bandit_env import read_log

pytestmark = pytest.mark.filterwarnings("error")


def by_period(periods):
    return "when,arm,views,clicks\n" + "".join(f"{period},A,100,{at + 1}\n" for at, period in enumerate(periods))


@pytest.mark.parametrize(
    ("periods", "since", "until"),
    [
        (["2026-01-30", "2026-01-31", "2026-02-02", "2026-02-03"], date(2026, 1, 31), "2026-02-02 12:00"),
        (["29.01.2026", "31.01.2026", "02.02.2026", "04.02.2026"], "2026-01-30", "2026-02-03"),
        ([7, 9, 10, 12], 8, "11"),
        (["Nov", "Dec", "Jan", "Feb"], "Dec", "Jan"),
    ],
)
def test_since_and_until_are_both_kept(read, periods, since, until):
    assert found(read(by_period(periods), period="when", since=since, until=until)) == {"A": (200, 0.025)}


def test_periods_that_are_left_out_raise_no_doubt_and_running_totals_lose_their_start(read):
    assert found(read(by_period([1, 2]) + "3,A,100,\n", period="when", until=2)) == {"A": (200, 0.015)}
    running = "day,arm,views,clicks\n1,A,100,50\n2,A,300,60\n3,A,400,65\n4,A,900,99\n"
    log = read(running, period="day", totals="running", since=2, until=3)
    assert (found(log), log.periods) == ({"A": (300, 0.05)}, ("2", "3"))


@pytest.mark.parametrize(
    "time",
    ["2026-07-02T03:30:00Z", "2026-07-02 03:30", "2026-07-02T05:30:00+02:00", "1782963000", "02.07.2026 03:30:00"],
)
def test_a_time_zone_moves_the_date(read, time):
    """New York is four hours behind in summer, and Reykjavik never is."""
    zones = {"America/New_York": "2026-07-01", "Atlantic/Reykjavik": "2026-07-02"}
    assert {zone: read(by_period([time]), period="when", timezone=zone).periods[0] for zone in zones} == zones


def test_an_unknown_time_zone_is_named(read):
    with pytest.raises(ValueError, match="time zone: 'Mars/Base'"):
        read(by_period(["2026-07-02 03:30"]), period="when", timezone="Mars/Base")


def test_a_time_zone_on_frames():
    columns = {"when": [datetime(2026, 7, 2, 3, 30)], "arm": ["A"], "click": [1]}
    zoned = pl.DataFrame(columns).with_columns(pl.col("when").dt.convert_time_zone("Asia/Tokyo"))
    for frame in (pl.DataFrame(columns), pd.DataFrame(columns), zoned):
        assert read_log(frame, period="when", timezone="America/New_York").periods == ("2026-07-01",)


def test_six_months_are_not_taken_for_six_days(read):
    with pytest.raises(ValueError, match="days or months"):
        read(by_period([f"{month}/1/2026" for month in range(1, 7)]), period="when", period_length="month")
    assert (
        len(read(by_period(["1/1/2026", "2/1/2026", "2/20/2026"]), period="when", period_length="month").periods) == 2
    )


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "id,arm,event\n1,A,seen\n1,A,Buy\n\nid,arm,event\n2,A,seen\n3,A,\n",
            {"success": "buy", "unit": "id"},
            (3, 1 / 3),
        ),
        ("arm,event\nA,9:15\nA,\nA,NA\nA,2026-01-01\n", {"success": "any"}, (4, 0.5)),
        ("arm,event,count\nA,seen,70\nA,left,10\nA,buy,20\n", {"success": "buy", "count": "count"}, (100, 0.2)),
        ("arm,event\nA,5\nA,4\nA,5\nA,1\n", {"success": 5}, (4, 0.5)),
    ],
)
def test_success(read, text, options, expected):
    assert found(read(text, reward="event", **options)) == {"A": expected}


@pytest.mark.parametrize("cell", ["buy", "9:15", "1767311999"])
def test_a_reward_that_is_no_number_names_success(read, cell):
    with pytest.raises(ValueError, match="--success"):
        read(f"arm,bought_at\nA,{cell}\n", reward="bought_at")


def classes(sizes, scores):
    pupils = [
        (arm, f"{arm}{room}", scores[arm] + room % 5 - 2)
        for arm, size in sizes.items()
        for room in range(20)
        for _ in range(size + room % 2)
    ]
    return pl.DataFrame(pupils, ["arm", "room", "score"], orient="row")


def test_units_that_differ_in_size():
    frame = classes({"A": 10, "B": 14}, {"A": 60, "B": 55})
    with pytest.warns(UserWarning, match="--unit-reward mean"):
        assert read_log(frame, unit="room").doubts
    assert found(read_log(frame, unit="room", unit_reward="mean")) == {"A": (20, 60), "B": (20, 55)}
    assert found(read_log(frame, unit="room", unit_reward="sum")) == {"A": (20, 630), "B": (20, 797.5)}
    assert read_log(classes({"A": 10, "B": 10}, {"A": 60, "B": 55}), unit="room").doubts == ()


@pytest.mark.parametrize(("join", "mean"), [(None, 5 / 12), ("mean", (0.4 + 0.5) / 2), ("sum", 2.5)])
def test_units_beside_a_count(read, join, mean):
    text = "user,arm,views,clicks\nx,A,4,1\nx,A,6,3\ny,A,2,1\n"
    assert found(read(text, count="views", unit="user", unit_reward=join)) == {"A": (2, mean)}


def test_a_table_of_days_with_row_ids_is_no_table_of_users(read):
    rows = [f"{row},2026-01-{row // 2 + 1:02},{'AB'[row % 2]},900,{30 + row % 7}\n" for row in range(60)]
    assert read("id,date,arm,views,clicks\n" + "".join(rows), count="views").doubts == ()


@pytest.mark.parametrize(
    "text",
    [
        "arm,words_per_minute,family_size\nA,26.1,3\nA,21.9,6\n",
        "date,arm,orders,previous_visits\n2026-01-01,A,2,3\n2026-01-01,A,0,6\n",
    ],
)
def test_a_heading_that_only_holds_a_word_for_a_count_is_asked_about(read, text):
    with pytest.raises(ValueError, match="one event, or many"):
        read(text)
    assert read(text, count="none").counts.tolist() == [2]


def test_such_a_heading_is_still_taken_in_a_plain_table_of_successes(read):
    assert found(read("arm,emails_sent,opens\nA,200,50\nB,100,20\n")) == {"A": (200, 0.25), "B": (100, 0.2)}
    assert found(read("day,arm,region,emails_sent,opens\n1,A,1,200,50\n1,A,2,100,10\n")) == {"A": (300, 0.2)}
    assert found(read("arm,opened,user_count\nA,0,75\nA,1,25\n")) == {"A": (100, 0.25)}


@pytest.mark.parametrize("top", ["", "Weekly report,2026\n\n"])
def test_a_header_may_end_in_a_number(read, top):
    assert found(read(top + "arm,views,clicks,2025\nA,200,50,3\n")) == {"A": (200, 0.25)}


def test_a_suite_says_which_arm_a_site_lacks(cli, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("city,arm,n,successes\nOslo,A,90,9\nOslo,B,90,7\nRome,A,90,8\n")
    assert "'Rome' of 'log' lacks the arm 'B'" in cli("suite", log, "--period", "city").err


def test_since_is_for_the_new_log_alone(cli, tmp_path):
    for name in ("old", "new"):
        (tmp_path / f"{name}.csv").write_text("day,arm,views,clicks\n1,A,50,1\n1,B,50,2\n2,A,40,3\n2,B,40,4\n")
    logs = "--offline", tmp_path / "old.csv", "--online", tmp_path / "new.csv"
    outcome = json.loads(cli("readout", *logs, "--period", "day", "--since", 2, "--json").out)
    assert (outcome["log"]["samples"], outcome["arms"]["A"]["count"]) == (180, 40)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"period": "none", "since": "2026-01-02"}, "--since needs --period"),
        ({"period": "when", "since": "2027-01-01"}, "leave no period; the log runs from 2026-01-01 to 2026-01-02"),
        ({"period": "when", "until": "1/2/2026"}, "--until needs a date such as"),
        ({"period": "when", "timezone": "UTC"}, "needs times of day"),
        ({"unit_reward": "mean"}, "--unit-reward needs --unit"),
        ({"success": "1"}, "--success needs --reward"),
        ({"reward": "clicks", "success": "3"}, "unknown value of 'clicks' '3'"),
        ({"reward": "clicks", "success": "any"}, "no cell of 'clicks' is blank"),
        ({"by": "device"}, "unknown column 'device'"),
    ],
)
def test_choices_that_do_not_fit(read, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(by_period(["2026-01-01", "2026-01-02"]), **options)
