import json

import numpy as np
import polars as pl
import pytest

from agents import index_policy
from agents.studies import run_suite
from offline_bandit_env import OfflineBiasedBanditEnv
from offline_bandit_env.suites import flights_tasks, table_tasks

pytestmark = pytest.mark.usefixtures("blank_plots")

HEADER = "problem,site,arm,n,mean,sd\n"
# The worse arm trails by 1, 2 and 3, and the best changes at the last site.
SHOP = HEADER + "p,s1,a,100,5,2\np,s1,b,100,4,2\np,s2,a,200,7,4\np,s2,b,200,5,4\np,s3,a,50,1,1\np,s3,b,50,4,1\n"


@pytest.fixture
def table(tmp_path):
    def write(text=SHOP):
        (tmp_path / "sites.csv").write_text(text, encoding="utf-8")
        return tmp_path / "sites.csv"

    return write


def test_the_flights_suite_has_its_145_tasks_and_the_right_months():
    tasks = flights_tasks()
    assert len(tasks) == 145
    # January to June on this route is the published table of the scenario flights-lga-atl.
    (task,) = [task for task in tasks if (task.problem, task.site) == ("LGA-ATL", "after June")]
    log = task.arguments["offline_log"]
    assert log.periods == ("1", "2", "3", "4", "5", "6")
    assert (log.counts[0], log.period_totals[:, 0].sum(), log.arms[0]) == (2717, 2156, "DL")


def test_scores_by_hand(table):
    """`uniform` loses half the gap a round. The logs favour a (5.8 to 4.8), b (3.7 to 4) and a (6.3 to 4.7)."""
    result = run_suite(table(), "offline-greedy", reference="uniform", runs=2, jobs=1)
    assert result.regret["uniform"] == pytest.approx([100 * 1 / 2, 200 * 2 / 4, 50 * 3 / 1])
    assert result.regret["offline-greedy"] == pytest.approx([0, 400 * 2 / 4, 100 * 3 / 1])
    assert result.scores["offline-greedy"].ratio == pytest.approx(500 / 300)
    assert result.compare("uniform", "offline-greedy").ratio == pytest.approx(-200 / 300)
    assert result.to_frame().filter(agent="offline-greedy")["ratio"].to_list() == pytest.approx([0, 2, 2])


def test_tasks_csv_has_the_regret_in_the_rewards_units_and_in_standard_deviations(table, tmp_path):
    run_suite(table(), "uniform", reference="uniform", runs=1, jobs=1, out=tmp_path)
    rows = pl.read_csv(tmp_path / "tasks.csv")
    assert rows["regret"].to_list() == pytest.approx([100 * 1, 200 * 2, 50 * 3])
    assert rows["regret_in_sds"].to_list() == pytest.approx([100 / 2, 400 / 4, 150 / 1])


def test_an_ordered_log_holds_only_the_past_whatever_the_order_of_the_rows(table):
    dated = SHOP.replace("s1", "2026-03").replace("s2", "2026-01").replace("s3", "2026-02")
    tasks = table_tasks(table(dated), ordered=True)
    assert [task.site for task in tasks] == ["2026-02", "2026-03"]
    assert tasks[0].arguments["offline_log"].periods == ("2026-01",)
    data = OfflineBiasedBanditEnv(**tasks[1].arguments).reset(seed=0)[1]["offline_data"]
    assert (data.period_counts.tolist(), data.period_means.tolist()) == ([[200, 200], [50, 50]], [[7, 5], [1, 4]])


def test_rates_are_played_as_zeros_and_ones(table):
    rows = "p,s1,a,100,0.2,0.4\np,s1,b,100,0.5,0.5\np,s2,a,100,0.1,0.3\np,s2,b,100,0.5,{}\n"
    laws = [
        OfflineBiasedBanditEnv(**table_tasks(table(HEADER + rows.format(sd)), False)[0].arguments).instance.reward_law
        for sd in (0.5025, 0.2)
    ]
    assert laws == ["bernoulli", "gaussian"]


def test_the_advised_bound_comes_from_the_log_alone(table, tmp_path):
    bounds = []
    for last in (4, 40):
        rows = SHOP + f"p,s4,a,50,1,1\np,s4,b,50,{last},1\n"
        run_suite(table(rows), "min-ucb", ordered=True, runs=1, jobs=1, out=tmp_path / str(last))
        settings = [json.loads(cell.read_text())["settings"] for cell in (tmp_path / str(last)).glob("cells/*")]
        bounds += [each["bias_bound"] for each in settings if each["bias_bound"] != "inf"]
    assert len(bounds) == 2
    assert bounds[0] == bounds[1]


@pytest.mark.slow
def test_the_command_resumes_and_labels_hindsight(cli, table, tmp_path):
    hostile = table(SHOP.replace("p,s", "=<b>$x,s"))
    arguments = "suite", hostile, "--agents", "ada-min-ucb", "--runs", 3, "--out", tmp_path / "out", "--json"
    first = json.loads(cli(*arguments, "--jobs", 2).out)
    next((tmp_path / "out/cells").glob("*.json")).write_text("{")
    second = json.loads(cli(*arguments, "--jobs", 1).out)
    assert (first["tasks"], first["reused"], second["reused"], first["hindsight"]) == (3, 0, 2, False)
    assert first["agents"] == second["agents"]
    assert first["agents"]["ada-ucb"] == {"ratio": 1, "low": 1, "high": 1}
    oracle = json.loads(cli(*arguments, "--jobs", 1, "--bias-bound", "oracle").out)
    assert (oracle["reused"], oracle["hindsight"]) == (0, True)
    assert "hindsight" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert pl.read_csv(tmp_path / "out/tasks.csv")["problem"][0] == "'=<b>$x"


@pytest.mark.usefixtures("blank_plots")
def test_an_own_agent_is_computed_again_when_its_option_changes(table, tmp_path):
    policy = index_policy(lambda state, arm, t, rng: -abs(arm - state.options["arm"]), arm=0, pull_each_arm_first=False)
    frame, out = pl.read_csv(table()), tmp_path / "out"
    regrets = [run_suite(frame, {"mine": policy(arm=arm)}, runs=1, jobs=1, out=out).regret["mine"] for arm in (0, 1)]
    assert np.array(regrets).tolist() == [[0, 0, 300], [100, 200, 0]]


def test_a_failed_task_gives_no_score(cli, table):
    outcome = cli("suite", table(), "--agents", "mon-ucb", "--jobs", 1)
    assert outcome.status == 2
    assert "That was in the task 's1' of 'p'" in outcome.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SHOP.replace(",sd", ",spread"), "has no column 'sd'"),
        (HEADER + "p,s1,a,100,5,2\np,s1,b,100,4,2\n", "'p' needs two arms and two usable sites, and has 2 and 1"),
        (SHOP.replace("s2,b", "s2,c"), "'s1' of 'p' lacks the arm 'c'"),
        (SHOP.replace("00,", ","), "30 samples on every arm"),
        (SHOP + "p,s1,a,100,5,2\n", "line 8: the arm 'a' of the site 's1' in 'p' has a second row"),
        (SHOP.replace("200,7", "200,"), "line 4: the column 'mean' needs a number"),
        (SHOP.replace("7,4", "7,-4"), "sd must be from 0"),
        (SHOP.replace("200,7", "200.5,7"), "whole number"),
        (SHOP.replace("200,7", '200,"7,125"'), "decimal mark"),
        (SHOP.replace("p,s3,a", "p,,a"), "line 6: has no site"),
        (SHOP.replace("p,s3,a", "p,s,3,a"), "more cells than the header"),
        (HEADER, "no rows"),
    ],
)
def test_bad_tables(cli, table, text, cause):
    outcome = cli("suite", table(text))
    assert outcome.status == 2
    assert cause in outcome.err


def test_a_site_that_lacks_an_arm_is_left_out_with_a_warning(table):
    with pytest.warns(UserWarning, match="'s4' of 'p' lacks the arm 'b'"):
        assert len(table_tasks(table(SHOP + "p,s4,a,100,5,2\n"), False)) == 3


def test_semicolons_and_decimal_commas(table):
    text = SHOP.replace(",", ";").replace("100;5;", "1.000;5,25;")
    assert table_tasks(table(text), False)[1].arguments["offline_log"].period_totals[0].tolist() == [5250, 400]


def test_totals_are_no_site(table):
    with pytest.warns(UserWarning, match="line 8: totals are left out"):
        assert len(table_tasks(table(SHOP + "p,Total,a,350,5.6,3\np,Total,b,350,4.6,3\n"), False)) == 3


def test_a_log_is_backtested_on_its_periods(cli, table):
    log = table("week,arm,views,clicks\n1,a,100,50\n1,b,100,20\n2,a,100,20\n2,b,100,50\n")
    arguments = "--period", "week", "--ordered", "--agents", "offline-greedy", "--reference", "uniform", "--jobs", 1
    document = json.loads(cli("suite", log, *arguments, "--json").out)
    assert (document["tasks"], document["tasks_of_0_and_1"]) == (1, 1)
    assert document["agents"]["offline-greedy"]["ratio"] == pytest.approx(2)


def test_a_reference_with_no_regret_is_refused(table):
    with pytest.raises(ValueError, match="no regret on any task"):
        run_suite(table(SHOP.replace("50,1,1", "50,9,1")), "uniform", reference="offline-greedy", runs=1, jobs=1)
