import json
from datetime import datetime

import polars as pl
import pytest
from helpers import found, make

from agents.live import Experiment
from offline_bandit_env import read_log

LATE = {"exposed": "seen", "converted": "bought", "window": 7}
# In turn: on time, never, on the last second, a second late, and too recent to count.
TIMES = [
    ("a", datetime(2026, 3, 2, 9), datetime(2026, 3, 4, 10)),
    ("a", datetime(2026, 3, 2, 11), None),
    ("b", datetime(2026, 3, 3, 8), datetime(2026, 3, 10, 8)),
    ("a", datetime(2026, 3, 3, 8), datetime(2026, 3, 10, 8, 0, 1)),
    ("b", datetime(2026, 3, 14, 12), datetime(2026, 3, 14, 13)),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*(window is still open|long before --as-of)")


def export(form="%Y-%m-%d %H:%M:%S"):
    rows = [f"{arm},{seen:{form}},{f'{bought:{form}}' if bought else ''}" for arm, seen, bought in TIMES]
    return "\n".join(["variant,seen,bought", *rows, "", ""])


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%FT%T+02:00",
        "%d/%m/%Y %T",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %T",
        "%s",
    ],
)
def test_a_conversion_counts_within_its_window(read, form):
    assert found(read(export(form), **LATE)) == {"a": (3, 1 / 3), "b": (1, 1)}


def test_typed_times_and_zones():
    frame = pl.DataFrame(TIMES, schema=["variant", "seen", "bought"], orient="row")
    assert found(read_log(frame, **LATE)) == {"a": (3, 1 / 3), "b": (1, 1)}
    # The same clock readings in Berlin are an hour earlier, which brings the late one in.
    berlin = frame.with_columns(pl.col("bought").dt.replace_time_zone("Europe/Berlin"))[:4]
    assert found(read_log(berlin, **LATE, as_of="2026-04-01")) == {"a": (3, 2 / 3), "b": (1, 1)}


def test_as_of_decides_which_windows_are_closed(read):
    assert found(read(export(), **LATE, as_of="2026-03-21 12:00")) == {"a": (3, 1 / 3), "b": (2, 1)}
    assert found(read(export(), **LATE, as_of="2026-03-09 10:00")) == {"a": (1, 1), "b": (0, 0)}
    with pytest.warns(UserWarning, match="5 of 5 rows are left out"):
        assert found(read(export(), **LATE, as_of=datetime(2026, 3, 3))) == {"a": (0, 0), "b": (0, 0)}


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (export().replace("03-04", "03-01"), {}, "line 2: the conversion comes before its exposure"),
        (export().replace("2026-03-02 11:00:00", ""), {}, "line 3: 'seen' needs a time"),
        (export().replace("2026-03-04 10:00:00", "soon"), {}, "'bought' needs a time.*'soon'"),
        (export("%d/%m/%Y").replace("14/", "12/"), {}, "whether the day or the month comes first"),
        (export(), {"as_of": "today"}, "--as-of needs a time"),
        (export(), {"window": None}, "need all of"),
        (export(), {"window": -1}, "window must be"),
        (export(), {"exposed": "bought"}, "different columns"),
    ],
)
def test_bad_conversions(read, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(text, **LATE | options)


def test_conversion_times_beside_a_reward_raise_a_doubt(read):
    text = "variant,seen,bought,reward\n" + "a,2026-03-02,2026-03-04,1\nb,2026-03-02,,0\nb,2026-03-03,,0\n" * 3
    with pytest.warns(UserWarning, match="--exposed seen --converted bought --window DAYS"):
        assert read(text).doubts
    assert not read(text, converted="none").doubts


@pytest.mark.parametrize(
    ("length", "periods", "counts"),
    [("week", ("2026-02-23", "2026-03-02"), [2, 1]), ("month", ("2026-02-01", "2026-03-01"), [1, 2])],
)
def test_timestamps_are_grouped(read, length, periods, counts):
    text = "time,arm,reward\n2026-03-02 00:00,a,1\n2026-02-28 10:00,a,0\n2026-03-01 23:59,a,1\n"
    log = read(text, period="time", period_length=length)
    assert (log.periods, log.period_counts[:, 0].tolist()) == (periods, counts)
    with pytest.raises(ValueError, match="needs dates"):
        read("day,arm,reward\n1,a,1\n", period="day", period_length=length)


def test_an_env_from_logs_can_aim_low():
    log = pl.DataFrame({"arm": ["a", "b"], "views": 100, "clicks": [10, 30]})
    env = make(offline_log=log, online_log=log, goal="min", bias_bound="10%")
    assert env.reset(seed=0)[1]["bias_bound"] == pytest.approx([0.01, 0.03])
    assert [env.step(arm)[4]["regret"] for arm in (0, 1)] == pytest.approx([0, 0.2])
    with pytest.raises(ValueError, match="for your own logs"):
        make(scenario="tight", goal="min")


def test_an_old_log_need_not_have_the_times(cli, tmp_path):
    (tmp_path / "old.csv").write_text("variant,views,clicks\na,100,10\nb,100,20\n")
    (tmp_path / "new.csv").write_text(export())
    late = [part for name, value in LATE.items() for part in (f"--{name}", value)]
    outcome = cli(
        "run",
        "--offline",
        tmp_path / "old.csv",
        "--online",
        tmp_path / "new.csv",
        *late,
        "--runs",
        1,
        "--agents",
        "ucb1",
        "--json",
    )
    assert json.loads(outcome.out)["settings"]["n_arms"] == 2


def test_inspect_shows_a_dated_log_whose_windows_are_all_open(cli, tmp_path):
    rows = "".join(f"{arm},2026-03-02 09:0{minute},\n" for minute, arm in enumerate("abab"))
    (tmp_path / "log.csv").write_text(f"variant,exposed_at,bought\n{rows}")
    window = "--exposed", "exposed_at", "--converted", "bought", "--window", 7
    shown = json.loads(cli("inspect", tmp_path / "log.csv", *window, "--json").out)
    assert (shown["periods"], [arm["count"] for arm in shown["arms"].values()]) == ([], [0, 0])


def test_the_read_out_calls_it_the_conversion_rate(read):
    rows = "".join(f"{arm},2026-03-0{day} 09:00,2026-03-0{day} 10:00\n" for day in (1, 2, 9) for arm in "ab")
    log = read(f"variant,seen,bought\n{rows}", exposed="seen", converted="bought", window=2)
    assert Experiment(online_log=log).readout().metric == "the conversion rate"
