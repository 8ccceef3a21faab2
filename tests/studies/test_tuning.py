"""`[tune]` in a sweep, and `tune=` in a suite of named envs."""

import json
import re

import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster
from helpers import SITES, Corridor, make, make_contextual, make_control, make_mdp
from typer.testing import CliRunner

from agents.benchmark import load_result
from agents.cli import app
from agents.studies import load_study, pages, run_suite
from agents.studies.sweep import run_sweep

WASTEFUL = '''
import pathlib

HERE = pathlib.Path(__file__).parent


class Wasteful:
    """It pulls the worse of two arms 1 + |aim − best| times, and notes each start."""

    def __init__(self, aim=0, best=3, idle=0):
        self.waste = 1 + abs(aim - best)
        self.aim = aim

    def reset(self, info, seed=None):
        if self.aim == 5 and (HERE / "stop").exists():
            raise KeyboardInterrupt
        with open(HERE / "starts", "a") as starts:
            print(self.aim, seed, info["horizon"], file=starts)
        self.left = self.waste

    def act(self, observation):
        self.left -= 1
        return int(self.left >= 0)

    def update(self, action, reward):
        pass


class Lucky:
    """Each value of `idle` draws other luck, and none is better."""

    def __init__(self, idle=0):
        self.idle = idle

    def reset(self, info, seed=None):
        self.left = hash((self.idle, seed)) // 7 % 11

    act = Wasteful.act
    update = Wasteful.update
'''
STUDY = """
online_means = [[1, 0]]
horizon = [20, 30]
runs = 3
seed = [0, 1]
agents = { Mine = "wasteful:Wasteful", Rival = "wasteful:Wasteful[best=9]", Base = "wasteful:Wasteful[aim=12]" }

[tune]
runs = 2
Mine.aim = [1, 3, 5]
Rival.aim = [6, 7]
Rival.idle = [0, 1]
"""


@pytest.fixture(scope="module")
def module_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    (folder / "wasteful.py").write_text(WASTEFUL)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture
def starts(module_folder):
    """A call gives the aim, the seed and the horizon of each run since the last call."""
    file = module_folder / "starts"

    def new_starts():
        lines = file.read_text().splitlines()
        file.write_text("")
        return [tuple(map(int, line.split())) for line in lines]

    file.write_text("")
    return new_starts


@pytest.fixture
def sweep(tmp_path, module_folder, monkeypatch):
    def run(text, scheduler=None, draws=False):
        (tmp_path / "study.toml").write_text(text)
        with monkeypatch.context() as patch:
            if not draws:
                patch.setattr(pages, "write_sweep_outputs", lambda *_: None)
            return run_sweep(tmp_path / "study.toml", tmp_path / "out", 1, scheduler, "").study

    return run


def test_each_agent_gets_its_own_best_setting_on_seeds_that_are_not_reported(sweep, starts):
    study = sweep(STUDY)
    mine = study.tuning["Mine"]
    # Base wastes 10 pulls, and Mine 1 at its best.
    assert mine.tried == [({"aim": 3}, pytest.approx(0.1)), *(({"aim": aim}, pytest.approx(0.3)) for aim in (1, 5))]
    assert (mine.chosen, mine.edges) == ({"aim": 3}, [])
    rival = study.tuning["Rival"]
    assert (rival.chosen, rival.edges, len(rival.tried)) == ({"aim": 7, "idle": 0}, ["aim", "idle"], 4)
    assert [study.aggregate(label).mean for label in study.labels] == pytest.approx([0.1, 0.3, 1])
    reported = {seed for entry in study.entries for seed in entry.result.seeds}
    played = starts()
    tuned_on = {seed for aim, seed, _ in played if aim == 5}
    assert (len(reported), len(tuned_on)) == (6, 4)
    assert not reported & tuned_on
    assert {seed for aim, seed, _ in played if aim == 3} == reported | tuned_on


def test_a_grid_of_twenty_equal_settings_gains_nothing(sweep):
    text = (
        'online_means = [[1, 0]]\nhorizon = 12\nruns = 400\nagents = { A = "wasteful:Lucky", B = "wasteful:Lucky" }\n'
    )
    study = sweep(f"{text}[tune]\nruns = 5\nA.idle = {list(range(1, 21))}")
    mean = study.aggregate("A").mean
    assert study.tuning["A"].tried[0][1] < mean.low  # what reporting the tuning seeds would have claimed
    assert 0.8 < mean.low < 1 < mean.high < 1.2


@pytest.mark.slow
def test_a_study_resumes_in_the_middle_of_its_tuning_and_reports_it(sweep, starts, module_folder, tmp_path):
    (module_folder / "stop").touch()
    with pytest.raises(KeyboardInterrupt):
        sweep(STUDY)
    (module_folder / "stop").unlink()
    assert {aim for aim, _, _ in starts()} == {12, 1, 3}
    study = sweep(STUDY, draws=True)
    assert not {aim for aim, _, _ in starts()} & {1}
    out = tmp_path / "out"
    assert load_study(out).tuning == study.tuning
    assert {load_result(file).seeds[0] for file in (out / "cells").iterdir()} == {2**31, 2**31 + 2**20}
    page = " ".join(re.sub("<[^>]+>", " ", (out / "report.html").read_text()).split())
    assert "Mine aim = 3 no 3 Rival aim = 7, idle = 0 aim, idle 4 Base not tuned 1" in page
    assert "aim = 5 0.300" in page
    assert "Horizon & Seed & Mine & Rival & Base" in (out / "table.tex").read_text()
    assert "Mine, aim = 3; Rival" in (out / "aggregates.tex").read_text()
    assert {"aggregates.pdf", "profiles.pdf", "improvement.pdf"} < {file.name for file in (out / "plots").iterdir()}
    sweep(STUDY.replace("[1, 3, 5]", "[1, 3, 4, 5]"))
    assert {aim for aim, _, _ in starts()} == {4}


@pytest.mark.slow
def test_a_study_is_tuned_on_dask(sweep):
    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", dashboard_address=None, protocol="tcp"
    ) as cluster:
        study = sweep(STUDY, cluster.scheduler_address)
    assert [study.aggregate(label).mean for label in study.labels] == pytest.approx([0.1, 0.3, 1])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Mine.aim", "Mien.aim", "a grid for 'Mien', which is not one of the agents: Mine, Rival, Base"),
        ("Rival.idle", "Rival.idol", "unexpected keyword argument 'idol'"),
        ("Rival.idle", "Rival.best", "the option best of .* is given twice"),
        ("[0, 1]\nagents", '[0, 1]\nreference = "base"\nagents', "unknown reference 'base'"),
        ("runs = 2", "horizon = 2", "tune takes runs, .* not the key 'horizon'"),
        ("runs = 2", "problems = [20]", "problems only in a suite"),
        ("runs = 2", "runs = 0", "the runs of tune must be"),
        ("runs = 3", "runs = 0", "runs must be"),
        ("[6, 7]", "[]", "the grid Rival.aim must list at least one value"),
        ("[6, 7]", "[6, [7]]", "must be a number, true, false or a word"),
        ("Mine.aim = [1, 3, 5]", f"Mine.aim = {[*range(200)]}\nMine.idle = {[*range(200)]}", "settings times"),
        ('"wasteful:Wasteful[aim=12]"', '"ucbvi"', "ucbvi|UCBVI"),
        ('"wasteful:Wasteful[aim=12]"', "3", "agents must name the agents"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_study_is_refused_before_any_run(sweep, starts, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        sweep(STUDY.replace(old, new))
    assert not starts()


def test_tuning_with_no_regret_takes_the_highest_return(sweep, tmp_path, monkeypatch):
    (tmp_path / "walk.py").write_text(
        "from agents import learner\n@learner\ndef walk(env, steps, seed, pause=0):\n    while True:\n"
        "        env.reset()\n        for action in [0] * pause + [1] * 4:\n            env.step(action)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    text = 'online_env = "walk:corridor"\nhorizon = 24\nruns = 1\nagents = { A = "walk:walk" }\ntune.A.pause = [2, 0]'
    with (tmp_path / "walk.py").open("a") as file:
        file.write(
            "import gymnasium, helpers\ncorridor = lambda: gymnasium.wrappers.TimeLimit(helpers.Corridor(), 9)\n"
        )
    assert sweep(text).tuning["A"].tried == [({"pause": 0}, -4), ({"pause": 2}, -6)]


def test_a_suite_tunes_on_problems_that_it_leaves_out(module_folder, starts):
    from wasteful import Wasteful

    envs = {("p", "a"): 11, ("p", "b"): 12, ("q", "a"): 13, ("r", "a"): 14, ("s", "a"): 15, ("t", "a"): 16}
    envs = {name: make(online_means=[1, 0], horizon=horizon) for name, horizon in envs.items()}
    agents = {"Mine": Wasteful, "Base": Wasteful(aim=7)}
    result = run_suite(envs, agents, reference="Base", runs=2, jobs=1, tune={"Mine.aim": np.array([3, 5])})
    assert result.tasks == [("q", "a"), ("r", "a"), ("s", "a")]
    assert {horizon for aim, _, horizon in starts() if aim == 5} == {11, 12, 16}
    assert result.scores["Mine"].ratio == result.aggregate("Mine").iqm == pytest.approx(0.2)
    assert "2 problems that the scores leave out: “p”, “t”" in repr(result)
    tune = {"problems": ["q"], "Mine": {"aim": [3, 5]}}
    assert ("q", "a") not in run_suite(tasks=envs, agents=agents, reference="Base", runs=1, jobs=1, tune=tune).tasks
    assert {horizon for aim, _, horizon in starts() if aim == 5} == {13}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"table": SITES, "tune": {"auto-ucb.level_scale": [1]}}, "no problem that it tuned on.*“p”"),
        ({"tune": {"auto-ucb.level_scale": [1], "problems": ["c"]}}, "unknown problem 'c'"),
        ({"tune": {"ucb1.level_scale": [1]}}, "a grid for 'ucb1', which is not one of the agents"),
        ({"table": {"a": make_mdp}, "reference": "ada-ucb"}, "AdaUCB does not play"),
        ({"tune": {"problems": ["a"]}}, "tune has no grid"),
        ({"tune": {"runs": 3}}, "tune has no grid"),
        ({"tune": ["auto-ucb"]}, "tune must be a table"),
        ({"horizon": 5}, "not for envs of your own"),
        ({"table": {"a": make, "b": "tight"}}, "the task 'b' must be an env"),
        ({"table": {"a": lambda: make_control(online_env=Corridor, horizon=50)}}, "give its env a reference_return"),
        ({"table": {"a": make, "b": make_mdp}}, "the task 'b'"),
    ],
)
def test_a_bad_suite_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        run_suite(**{"table": {"a": make, "b": make}} | arguments)


@pytest.mark.slow
def test_a_suite_of_named_envs_of_two_kinds_has_the_aggregates_and_the_files_of_a_sweep(tmp_path):
    envs = {"Arms & more": make(horizon=30), "Contexts": make_contextual(horizon=30)}
    result = run_suite(envs, ["uniform"], runs=3, jobs=1, out=tmp_path)
    loaded = load_study(tmp_path)
    assert loaded.reference == "ada-ucb"
    assert loaded.aggregate("uniform").mean == pytest.approx(
        np.mean(result.regret["uniform"] / result.regret["ada-ucb"])
    )
    assert json.loads((tmp_path / "study.json").read_text())["aggregates"].keys() == {"uniform", "ada-ucb"}
    assert r"Arms \& more & $" in (tmp_path / "tasks.tex").read_text()
    assert r"ada-ucb & $\mathbf{1.00}$ & $1.00$ to $1.00$" in (tmp_path / "table.tex").read_text()
    assert (tmp_path / "plots" / "tasks.pdf").read_bytes().startswith(b"%PDF")


def test_the_command_tunes_an_agent_by_its_text(module_folder, tmp_path):
    pl.concat([SITES, SITES.with_columns(problem=pl.lit("q"))]).write_csv(tmp_path / "sites.csv")
    mine = "wasteful:Wasteful[best=4]"
    arguments = ["suite", str(tmp_path / "sites.csv"), "--agents", mine, "--reference", "wasteful:Wasteful", "--json"]
    arguments += ["--runs", "2", "--jobs", "1", "--tune", "runs=1", "--tune"]
    document = json.loads(CliRunner().invoke(app, [*arguments, f"{mine}.aim=[3, 4]"]).stdout)
    assert document["tuning"][mine]["chosen"] == {"aim": 4}
    assert document["aggregates"][mine]["mean"]["value"] == document["agents"][mine]["ratio"] == 0.25
    assert "cannot read --tune" in str(CliRunner().invoke(app, [*arguments, "aim"]).exception)
