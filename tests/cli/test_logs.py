import json

import numpy as np
import polars as pl
import pytest

AWKWARD = ["=1+1", "<b>", "[red]", "$x$"]
SWAPPED_TRAFFIC = "day,arm,views,clicks\n1,A,9000,180\n1,B,1000,22\n2,A,1000,10\n2,B,9000,108\n"


@pytest.fixture
def log(tmp_path):
    day, arm = np.indices((8, 4)).reshape(2, -1)
    clicks = np.random.default_rng(0).binomial(5000, np.array([0.02, 0.02, 0.012, 0.01])[arm])
    pl.DataFrame({"day": day, "arm": np.array(AWKWARD)[arm], "views": 5000, "clicks": clicks}).write_csv(
        tmp_path / "log.csv"
    )
    return tmp_path / "log.csv"


def test_inspect(cli, tmp_path):
    (tmp_path / "log.csv").write_text("arm,a,b\nx\x1b[31m,1,2\nx\x1b[31m,3,\n")
    refused, done = cli("inspect", tmp_path / "log.csv"), cli("inspect", tmp_path / "log.csv", "--reward", "b")
    assert (refused.status, done.status) == (2, 0)
    assert "--reward" in refused.err
    assert done.out.split()[-3:] == [r"x\x1b[31m", "1", "2"]
    assert "line 3" in done.err


@pytest.mark.slow
def test_awkward_arm_names_stay_text_in_every_command(cli, log):
    for arguments in (["inspect", log], ["next", "--offline", log], ["advise", log, "--period", "day", "--runs", 5]):
        first_words = {line.split()[0] for line in cli(*arguments).out.splitlines()}
        assert first_words >= set(AWKWARD)


def test_run_on_two_logs(cli, log, tmp_path):
    done = cli("run", "--offline", log, "--online", log, "--bias-bound", "5%", "--agents", "uniform", "--json")
    means = pl.read_csv(log).group_by("arm").agg(pl.sum("clicks") / 40_000)["clicks"]
    assert json.loads(done.out)["agents"]["uniform"]["mean_regret"] == pytest.approx(
        10_000 * (means.max() - means.mean())
    )


def test_advise(cli, log):
    done = cli("advise", log, "--period", "day", "--runs", 150, "--json")
    advice = json.loads(done.out)
    assert list(advice["bias_bound"]) == AWKWARD
    assert 0 < max(advice["bias_bound"].values()) < 0.004  # there is no drift, and a day's noise is 0.002
    assert advice["saving"]["low"] > 0
    assert set(advice["arms_within_noise"]) == set(AWKWARD[:2])
    assert "within noise" in done.err
    loose = json.loads(cli("advise", log, "--bias-bound", 1, "--runs", 150, "--json").out)
    assert abs(loose["saving"]["share"]) < 0.05 < advice["saving_with_bound"]["share"]


def test_advice_on_a_given_bound_still_shows_the_saving_with_none(cli, log):
    command = ["advise", log, "--period", "day", "--runs", 20]
    share = json.loads(cli(*command, "--json").out)["saving"]["share"]
    assert f"With no V, it saves {share:.0%}" in cli(*command, "--bias-bound", "20%").out


def test_periods_undo_a_reversal_in_the_totals(cli, tmp_path):
    (tmp_path / "new.csv").write_text(SWAPPED_TRAFFIC)
    (tmp_path / "old.csv").write_text("arm,reward\n")
    command = ["next", "--offline", tmp_path / "old.csv", "--online", tmp_path / "new.csv", "--batch", 777, "--json"]
    pooled, within = (json.loads(cli(*command, "--aim", "reward", *extra).out) for extra in (["--period", "none"], []))
    assert pooled["probabilities"]["A"] > 0.5
    assert within["winner"] is None
    assert within["probabilities"]["B"] > 0.5
    assert sum(within["allocation"].values()) == 777


def test_next_refuses_too_large_a_floor(cli, log):
    done = cli("next", "--offline", log, "--min-share", 0.4)
    assert done.status == 2
    assert "min_share 0.4 for 4 arms" in done.err


@pytest.fixture
def next_on(cli, tmp_path):
    def call(*options, **logs):
        for name, text in logs.items():
            (tmp_path / f"{name}.csv").write_text(text)
        done = cli(
            "next", *(part for name in logs for part in (f"--{name}", tmp_path / f"{name}.csv")), *options, "--json"
        )
        return json.loads(done.out)["winner"], done.err

    return call


@pytest.mark.parametrize(("late_b", "effect"), [(3600, "reverses the order"), (4000, "leaves no winner")])
def test_a_winner_that_periods_undo_is_withheld(next_on, late_b, effect):
    text = f"week,arm,views,clicks\n1,A,40000,800\n1,B,4000,{late_b // 50}\n2,A,4000,400\n2,B,40000,{late_b}\n"
    for logs, options in [({"online": text}, []), ({"offline": text}, ["--bias-bound", 0.001])]:
        winner, said = next_on(*options, "--period", "none", **logs)
        assert (winner, f"--period week {effect}" in said) == (None, True)


def test_shares_that_move_under_a_steady_base_rate_cost_no_winner(next_on):
    winner, said = next_on(online="week,arm,views,clicks\n1,A,9000,180\n1,B,9000,360\n2,A,900,20\n2,B,20000,790\n")
    assert (winner, "Warning" in said) == ("B", False)


def test_a_stray_arm_that_holds_up_the_verdict_is_named(next_on):
    text = "arm,views,clicks\nold,9000,90\nnew,9000,300\nnull,3,0\n"
    assert "held up by “null” (views: 3). To leave that out, give --arms old,new" in next_on(online=text)[1]
    assert next_on("--arms", "old,new", online=text)[0] == "new"


def test_a_verdict_from_the_old_log_alone_says_that_it_rests_on_the_bound(next_on):
    winner, said = next_on("--bias-bound", 0.001, offline="arm,views,clicks\nA,9000,90\nB,9000,900\n")
    assert (winner, "rests wholly on V" in said, "at most 0.05" in said) == ("B", True, False)


def test_an_option_need_fit_only_one_of_two_logs(next_on):
    new = "day,arm,views,clicks\n1,A,5000,50\n1,B,5000,150\n2,A,9000,90\n2,B,9000,270\n"
    assert next_on(offline=SWAPPED_TRAFFIC, online=new)[0] is None
    winner, said = next_on("--totals", "running", offline=SWAPPED_TRAFFIC, online=new)
    assert (winner, "--totals is not applied to offline.csv" in said) == ("B", True)


@pytest.mark.parametrize(
    ("periods", "endings"),
    [("week,day", ["period = 'day'", "period = 'week'"]), ("week,none", ["count = 'views'", "period = 'week'"])],
)
def test_two_logs_may_have_periods_of_their_own(next_on, periods, endings):
    _, said = next_on("--period", periods, offline=SWAPPED_TRAFFIC.replace("day", "week"), online=SWAPPED_TRAFFIC)
    assert [line.rpartition(", ")[2] for line in said.splitlines() if line.startswith("Read ")] == endings


def test_no_file_or_option_is_dropped_in_silence(cli, log):
    done = cli("next", "--online", log, "--online", log)
    assert (done.status, "--online is given twice" in done.err) == (2, True)
    assert "only the last is used" in cli("next", "--arms", "a,b", "--batch", 10, "--batch", 20).err


def test_advise_names_an_empty_bound(cli, log):
    done = cli("advise", log, "--bias-bound", "")
    assert (done.status, "bias_bound must be a number" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("heading", "early", "late", "advice"),
    [
        ("start_date,week", "2026-01-01,1", "2026-01-01,2", "--period week"),
        ("experiment", "may", "june", "with --where"),
    ],
)
def test_moved_shares_in_any_column(next_on, heading, early, late, advice):
    rows = f"{early},A,40000,800\n{early},B,4000,72\n{late},A,4000,400\n{late},B,40000,3600\n"
    winner, said = next_on("--arm", "arm", "--period", "none", online=f"{heading},arm,views,clicks\n{rows}")
    assert (winner, advice in said) == (None, True)


def test_a_label_that_describes_the_arms_costs_no_winner(next_on):
    winner, said = next_on(online="arm,colour,views,clicks\nA,red,9000,90\nB,blue,9000,300\n")
    assert (winner, "Warning" in said) == ("B", False)


def test_running_totals_are_not_forced_on_a_daily_log_that_happens_to_fit(cli, next_on, tmp_path):
    old = "day,arm,views,clicks\n1,A,5000,50\n1,B,5000,150\n2,A,5000,60\n2,B,5000,140\n"
    new = "day,arm,views,clicks\n1,A,5000,50\n1,B,5000,150\n2,A,9000,90\n2,B,9000,270\n"
    assert next_on("--totals", "each,running", offline=old, online=new)[0] == "B"
    done = cli(
        "next", "--offline", tmp_path / "offline.csv", "--online", tmp_path / "online.csv", "--totals", "running"
    )
    assert (done.status, "--totals each,running" in done.err) == (2, True)


def test_a_log_alone_takes_its_own_part_of_the_totals_of_two(cli, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("day,arm,views,clicks\n1,A,5000,50\n1,B,5000,150\n2,A,9000,90\n2,B,9000,270\n")
    for totals, views in [("each,running", 9000), ("running,each", 14_000)]:
        shown = json.loads(cli("readout", "--online", log, "--totals", totals, "--json").out)
        assert shown["arms"]["A"]["count"] == views
    assert "as running totals" in cli("next", "--offline", log, "--totals", "running,each").out
