"""A study reuses nothing stale, loses nothing that is finished, and says where an agent failed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from helpers import WITH_BLANK_PLOTS, importing_from
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents.benchmark import load_result
from agents.studies import load_sweep, run_suite

pytestmark = pytest.mark.usefixtures("blank_plots")

GRID = 'agents = ["mine:Mine"]\nonline_means = [[1, 0]]\nhorizon = 50\nruns = 2\n'
SITES = pl.DataFrame(
    {"problem": "p", "site": [1, 1, 2, 2], "arm": [*"abab"], "n": 30, "mean": [1.0, 0, 1, 0], "sd": 1.0}
)
AGENT = """
class Mine:
    def reset(self, info, seed=None): pass
    def act(self, observation): return arm()
    def update(self, action, reward): pass
"""


@pytest.fixture
def sweep(tmp_path):
    def call(source, arm=0, grid=GRID, **variables):
        (tmp_path / "mine.py").write_text(
            "from types import SimpleNamespace as N\n" + source.replace("ARM", str(arm)) + AGENT
        )
        (tmp_path / "grid.toml").write_text(grid)
        command = [sys.executable, "-B", *WITH_BLANK_PLOTS, "sweep", "grid.toml", "--out", "out", "--jobs=1", "--json"]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    return call


@pytest.mark.slow
def test_an_edited_agent_is_computed_again_and_an_unchanged_one_is_not(sweep):
    source = "C = N(arm=ARM, f=lambda t: 0.1)\ndef arm(): return C.arm"
    runs = [json.loads(sweep(source, arm).stdout) for arm in (0, 1, 1)]
    assert [run["cells"][0]["agents"]["mine:Mine"]["mean_regret"] for run in runs] == [0, 50, 50]
    assert [run["reused"] for run in runs] == [0, 0, 1]


def test_a_scenario_that_raises_costs_only_its_cell(sweep):
    grid = 'agents = ["mine:Mine"]\nscenario = ["mine:broken", "tight"]\nhorizon = 9\nruns = 1'
    done = json.loads(sweep("def arm(): return 0\ndef broken(rng): return 1 // 0", grid=grid).stdout)
    assert (done["computed"], len(done["failures"]), "ZeroDivisionError" in done["failures"][0]) == (1, 1, True)


def test_two_logs_with_the_same_contents_are_two_cells(cli, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("arm,views,clicks\na,90,1\nb,90,5")
    (tmp_path / "grid.toml").write_text('agents = ["uniform"]\nonline_log = ["a.csv", "b.csv"]\nruns = 1\nhorizon = 9')
    cli("sweep", tmp_path / "grid.toml", "--out", tmp_path, "--jobs", 1)
    assert load_sweep(tmp_path)["online_log"].to_list() == ["a.csv", "b.csv"]


def test_a_study_clears_only_its_own_half_written_files(tmp_path):
    own = tmp_path / f"cells/.{'0' * 32}.partial"
    others = [tmp_path / ".download.partial", tmp_path / "run-001" / own.name]
    for file in (own, *others):
        file.parent.mkdir(exist_ok=True)
        file.touch()
    run_suite(SITES, "uniform", reference="uniform", runs=1, jobs=1, out=tmp_path)
    assert [file.exists() for file in (own, *others)] == [False, True, True]


@pytest.mark.slow
def test_a_new_torch_is_in_the_result_and_in_the_key(sweep, tmp_path):
    (tmp_path / "site/torch-99.dist-info").mkdir(parents=True)
    (tmp_path / "site/torch-99.dist-info/METADATA").write_text("Name: torch\nVersion: 99\n")
    sweep("def arm(): return 0")
    done = json.loads(sweep("def arm(): return 0", **importing_from(tmp_path / "site")).stdout)
    versions = load_result(tmp_path / "out" / done["cells"][0]["file"]).versions
    assert (done["reused"], versions["torch"], "stable-baselines3" in versions) == (0, "99", True)


def test_state_in_a_global_stops_a_whole_sweep(sweep, tmp_path):
    """The second cell would find the state saturated, and so repeat its run."""
    done = sweep("N = [0]\ndef arm():\n    N[0] += 1\n    return int(N[0] < 4)", grid=GRID + "seed = [0, 1]")
    assert (done.returncode, "keeps state outside" in done.stderr) == (2, True)
    assert not list(tmp_path.glob("out/cells/*"))


def test_curves_that_a_full_disk_lost_are_written_again(cli, tmp_path):
    """A limit on a file's size stands in for it. The cell has under 9,000 bytes, and its events more."""
    (tmp_path / "grid.toml").write_text(GRID.replace("mine:Mine", "uniform").replace("50", "130"))
    arguments = ["sweep", str(tmp_path / "grid.toml"), "--out", str(tmp_path), "--jobs=1"]
    limited = "import resource, sys, agents.cli as c; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); c.main()"
    full = subprocess.run([sys.executable, "-B", "-c", limited, *arguments], capture_output=True, text=True)
    assert "tfevents" in full.stderr
    assert "0 cells computed, 1 reused" in cli(*arguments).out
    (folder,) = tmp_path.glob("tensorboard/*/uniform")
    assert EventAccumulator(str(folder)).Reload().Scalars("regret/mean")[-1].value == 65


def test_a_suite_stops_at_the_first_error_and_says_where_it_is(tmp_path):
    class Broken:
        def reset(self, info, seed=None):
            with (tmp_path / "starts").open("a") as starts:
                starts.write("x")

        def act(self, observation):
            return 1 // 0

        def update(self, action, reward):
            pass

    with pytest.raises(ZeroDivisionError, match="agent Broken, seed") as caught:
        run_suite(SITES, [Broken], reference="Broken", jobs=1)
    assert (tmp_path / "starts").read_text() == "x"
    line = Broken.act.__code__.co_firstlineno + 1
    assert caught.value.__notes__ == [
        f"It came from {Path(__file__)}, line {line}.",
        "That was in the task '1' of 'p'.",
    ]


@pytest.mark.slow
def test_an_agent_whose_file_has_changed_is_computed_again(sweep, tmp_path):
    runs = []
    for arm in "011":
        (tmp_path / "arm.txt").write_text(arm)
        runs.append(json.loads(sweep("def arm(): return int(open('arm.txt').read())").stdout))
    assert [(run["reused"], run["cells"][0]["agents"]["mine:Mine"]["mean_regret"]) for run in runs] == [
        (0, 0),
        (0, 50),
        (1, 50),
    ]


@pytest.mark.slow
def test_cells_with_other_columns_share_a_table_which_outlives_a_sweep_that_fails(sweep, tmp_path):
    grid = GRID + "identify = [false, true]"
    sweep("def arm(): return 1", grid=grid)
    assert sweep("def arm(): return 1 // 0", grid=grid).returncode == 1
    for table in (pl.read_csv(tmp_path / "out/table.csv"), load_sweep(tmp_path / "out")):
        assert table.select("mean_regret", "stopping_time", "invalid_bound").rows() == [
            (50, None, False),
            (50, 50, False),
        ]
