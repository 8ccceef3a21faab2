import json
import os
import subprocess
import sys

import pytest
from helpers import importing_from

from agents import agent_names
from agents.benchmark import load_result
from offline_bandit_env import scenario_names


def test_list_has_a_line_for_each_name(cli):
    first_words = {line.split()[0] for line in cli("list").out.splitlines() if line.strip()}
    assert first_words >= {*agent_names(), *scenario_names()}


@pytest.mark.parametrize("cores", ["1", "2"])  # a second core draws and compiles
def test_run_prints_the_table_and_saves(cli, tmp_path, monkeypatch, cores):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", cores)
    done = cli("run", "--agents", "uniform,min-ucb", "--runs", 4, "--horizon", 400, "--out", tmp_path)
    rows = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.status == 0
    assert [*rows[3:5], rows[-2]] == [
        "min-ucb 0.9 0.9 to 0.9 best 99.2%",
        "uniform 90.0 90.0 to 90.0 +89.1 (+89.1 to +89.1) 25.0%",
        "Exploration term ln(4Kt³): min-ucb",
    ]
    assert rows[8].startswith("min-ucb 0.9 0.9 0.0")  # the median, the 95th percentile and the simple regret
    assert "100%" in done.err
    assert "invalid" not in done.err
    assert load_result(tmp_path).regret["uniform"] == pytest.approx(90)
    assert (tmp_path / "run-001/regret.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_with_no_options_run_plays_the_advised_agents_and_says_that_it_saved_nothing(cli):
    done = cli("run", "--runs", 2, "--horizon", 20, "--json")
    assert json.loads(done.out)["agents"].keys() >= {"auto-ucb", "ada-ucb", "ada-min-ucb", "min-ucb"}
    assert "Nothing was saved" in done.err


@pytest.mark.parametrize(
    ("agents", "options", "is_hindsight"),
    [
        ("min-ucbvi,ucbvi", ["--scenario", "bikes"], True),
        ("min-ucbvi,ucbvi", ["--scenario", "bikes", "--bias-bound", 0.1], True),  # the bound on transitions still is
        ("min-ucbvi,ucbvi", ["--scenario", "mdp-tight"], False),
        ("min-ucb,ucb1", ["--scenario", "flights-lga-den"], True),
        ("min-ucb,ucb1", ["--scenario", "flights-lga-den", "--bias-bound", 0.2], False),
        ("min-ucb,ucb1", ["--scenario", "tight", "--bias-bound", "oracle"], True),
    ],
)
def test_an_agent_that_is_told_the_true_shifts_is_marked(cli, agents, options, is_hindsight):
    told, other = agents.split(",")
    table = cli("run", "--agents", agents, "--runs", 2, "--horizon", 24, *options).out
    assert (f"{told} (hindsight)" in table, f"\n{other} (hindsight)" in table) == (is_hindsight, False)


def test_json_is_strict_and_alone_even_with_one_run_and_an_agent_that_prints_in_a_worker(tmp_path):
    (tmp_path / "talkative.py").write_text(
        "import agents\nprint('hello')\nclass Loud(agents.Uniform):\n"
        "    def reset(self, info, seed): print('resetting', flush=True); super().reset(info, seed)"
    )
    options = ["--agents=talkative:Loud,uniform", "--runs=1", "--horizon=40", "--bias-bound=inf", "--jobs=2", "--json"]
    command = [sys.executable, "-m", "agents.cli", "run", *options]
    variables = os.environ | importing_from(tmp_path)
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    figures = json.loads(done.stdout, parse_constant=pytest.fail)["agents"]["talkative:Loud"]
    assert (figures["mean_regret"], figures["standard_error"]) == (pytest.approx(9), None)
    assert {"hello", "resetting"} <= set(done.stderr.split())


@pytest.mark.parametrize("bound", ["0.1", "0.1,0.1,0.1,inf", "0=0.1,2=50%"])
def test_an_invalid_bound_runs_with_a_warning(cli, bound):
    done = cli("run", "--agents", "uniform", "--runs", 2, "--horizon", 10, "--bias-bound", bound)
    assert done.status == 0
    assert "exceeds V on 1 of 4 arms (0)" in done.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--scenario", "tihgt"], "'tight'"),
        (["--agents", "thomson"], "'thompson'"),
        (["--bias-bound", "0,005"], "with a point"),
        (["--bias-bound", "-1"], "negative"),
        (["--bias-bound", "0=1,1"], "no value for '1'"),
        (["--runs", "99999999999"], "limit"),
        (["--runs", "many"], "--runs"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(cli, arguments, cause):
    done = cli("run", *arguments)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
