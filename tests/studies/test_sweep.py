import errno
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from helpers import WITH_BLANK_PLOTS, copy_of_the_product, make
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata as hparams

from agents import MinUCB
from agents.benchmark import benchmark, load_result
from agents.studies import load_sweep
from agents.studies.plots import trend_figures
from agents.studies.sweep import run_sweep
from offline_bandit_env import Instance

GRID = """
scenario = ["tight", "misleading"]
agents = ["min-ucb", "thompson"]
bias_scale = [0.5, 2]
horizon = 300
runs = 5
"""
# One run a cell, and a cell for each horizon. The agent notes each start, and misbehaves on request.
SLOW_GRID = 'agents = ["probe:Probe"]\nscenario = "tight"\nruns = 1\nhorizon = [11, 12, 13, 14, 15, 16]\n'
PROBE = """
import os, pathlib, time

HERE = pathlib.Path(__file__).parent
ARM = 1

class Probe:
    def reset(self, info, seed=None):
        with (HERE / "starts").open("a") as starts:
            print(info["horizon"], file=starts)
        if info["horizon"] == 14:
            if (HERE / "raise").exists():
                raise RuntimeError("no luck")
            if (HERE / "die-once").exists():
                (HERE / "die-once").unlink()
                os.kill(os.getpid(), 9)
            if (HERE / "die").exists():
                os.kill(os.getpid(), 9)
            while (HERE / "wait").exists():
                time.sleep(0.05)

    def act(self, observation):
        return ARM

    def update(self, action, reward):
        pass
"""


class Study:
    """A folder in which `offline-bandit sweep` runs as a process of its own."""

    def __init__(self, folder):
        self.folder, self.processes, self.command = folder, [], ["sweep", "grid.toml"]
        (folder / "probe.py").write_text(PROBE)
        (folder / "grid.toml").write_text(SLOW_GRID)

    def start(self, *options, out="out"):
        command = [sys.executable, "-B", *WITH_BLANK_PLOTS, *self.command, "--out", out, "--json", "--jobs", "1"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.processes.append(subprocess.Popen([*command, *options], cwd=self.folder, start_new_session=True, **pipes))
        return self.processes[-1]

    def finish(self, *options, out="out"):
        return json.loads(self.start(*options, out=out).communicate(timeout=120)[0])

    def start_and_stall(self):
        (self.folder / "wait").touch()
        process, deadline = self.start(), time.monotonic() + 60
        while 14 not in self.starts():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return process

    def starts(self):
        file = self.folder / "starts"
        return [int(line) for line in file.read_text().split()] if file.exists() else []


@pytest.fixture
def study(tmp_path):
    study = Study(tmp_path)
    yield study
    for process in study.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def sweep(cli, tmp_path):
    def call(text, *options):
        (tmp_path / "grid.toml").write_text(text)
        return cli("sweep", tmp_path / "grid.toml", "--out", tmp_path / "out", "--jobs", 1, *options)

    return call


@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots")
def test_a_cell_is_the_benchmark_of_its_settings_and_a_wider_grid_reuses_it(sweep, tmp_path):
    cells = json.loads(sweep(GRID, "--json").out)["cells"]
    expected = benchmark(make(scenario="misleading", bias_bound=0.1, horizon=300), ["min-ucb", "thompson"], runs=5)
    assert load_result(tmp_path / "out" / cells[2]["file"]).to_frame().equals(expected.to_frame())
    assert cells[0]["agents"]["thompson"]["mean_regret"] == cells[1]["agents"]["thompson"]["mean_regret"]
    assert "Regret against bias_scale" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert len((tmp_path / "out/table.csv").read_text(encoding="utf-8").splitlines()) == 1 + 4 * 2

    (tmp_path / "out" / cells[0]["file"]).write_text("{")
    assert "3 cells computed, 3 reused" in sweep(GRID.replace("0.5, 2", "0.5, 1, 2")).out


@pytest.mark.slow
def test_an_agents_option_is_crossed_and_the_sweep_opens_as_one_frame(sweep, tmp_path):
    done = sweep(GRID.replace('["tight", "misleading"]', '"misleading"') + "min-ucb.level_scale = [0.1, 1]\n")
    assert "V is below the true shift in 2 of 4 cells" in done.err
    frame = load_sweep(tmp_path / "out").filter(agent="min-ucb")
    expected = [(0.5, 0.1, True), (0.5, 1, True), (2, 0.1, False), (2, 1, False)]
    assert frame.select("bias_scale", "min-ucb.level_scale", "invalid_bound").rows() == expected
    alone = benchmark(make(scenario="misleading", bias_scale=2, horizon=300), [MinUCB(level_scale=0.1)], runs=5)
    assert frame["mean_regret"][2] == alone.regret["MinUCB"].mean()
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8").count("V is invalid") == 2
    assert (tmp_path / "out/plots/against_min-ucb.level_scale_bias_scale=2.pdf").read_bytes().startswith(b"%PDF")
    sweep(GRID)
    assert not list((tmp_path / "out/plots").glob("*level_scale*"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ucb1.level_scale = [1]", "'ucb1', which is not one of the agents"),
        ("min-ucb.scale = [1, 2]", "no option 'scale'"),
        ("min-ucb.level_scale = [1, -2]", "above 0"),
        ("min-ucb.level = [[1]]", "a number, true, false or a word"),
    ],
)
def test_bad_options_of_an_agent_are_refused_before_any_work(sweep, tmp_path, line, cause):
    assert cause in sweep(f"{GRID}{line}\n").err
    assert not (tmp_path / "out").exists()


def test_a_sweep_of_version_1_opens_as_a_frame_and_says_what_it_lacks(tmp_path):
    shutil.copy(Path(__file__).parent.parent / "samples/result-v1.json", tmp_path / "cell.json")
    (tmp_path / "table.csv").write_text("scenario,agent,file\n'=a,uniform,cell.json\n'=a,min-ucb,cell.json\n")
    frame = load_sweep(tmp_path)
    row = frame.select("scenario", "median_regret", "simple_regret", "invalid_bound").row(1)
    assert row == ("=a", pytest.approx(4.5), None, None)
    assert frame["note"].str.contains("did not record").all()


@pytest.mark.slow
def test_one_job_two_jobs_and_dask_with_a_killed_worker_agree(study, monkeypatch):
    (study.folder / "grid.toml").write_text(SLOW_GRID.replace('"probe:Probe"', '"probe:Probe", "thompson"'))
    one, two = study.finish(out="one"), study.finish("--jobs", "2", out="two")
    monkeypatch.syspath_prepend(study.folder)
    (study.folder / "die-once").touch()
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        dask = study.finish("--scheduler", cluster.scheduler_address, out="dask")
    assert not (study.folder / "die-once").exists()
    assert len(one["cells"]) == 6
    assert one["cells"] == two["cells"] == dask["cells"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_sweep_goes_on_where_it_was(study, stop):
    process = study.start_and_stall()
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    (study.folder / "wait").unlink()
    assert study.finish()["reused"] == 3
    assert study.starts() == [11, 12, 13, 14, 14, 15, 16]


@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots")
def test_a_full_disk_loses_no_finished_cell(sweep, tmp_path, monkeypatch):
    room = iter(range(2))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        full = sweep(GRID)
    assert full.status == 2
    assert "No space left" in full.err
    assert len(list((tmp_path / "out/cells").iterdir())) == 2
    assert "2 cells computed, 2 reused" in sweep(GRID).out


@pytest.mark.slow
def test_a_second_sweep_waits_for_the_first(study):
    first, second = study.start_and_stall(), study.start()
    assert "waiting" in second.stderr.readline()
    (study.folder / "wait").unlink()
    assert [json.loads(process.communicate(timeout=60)[0])["computed"] for process in (first, second)] == [6, 0]


@pytest.mark.parametrize(("fault", "jobs", "cause"), [("raise", "1", "no luck"), ("die", "2", "process died")])
@pytest.mark.slow
def test_a_failing_cell_is_reported_and_the_others_go_on(study, fault, jobs, cause):
    (study.folder / fault).touch()
    done = study.finish("--jobs", jobs)
    assert (study.processes[-1].returncode, done["computed"], len(done["failures"])) == (1, 5, 1)
    assert "horizon = 14" in done["failures"][0]
    assert cause in (study.folder / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_changed_code_is_computed_again_and_a_new_comment_is_not(study):
    study.finish()
    (study.folder / "probe.py").write_text(f"# a comment\n{PROBE}")
    assert study.finish()["reused"] == 6
    (study.folder / "probe.py").write_text(PROBE.replace("ARM = 1", "ARM = 2"))
    assert study.finish()["reused"] == 0


def test_a_worker_with_other_code_refuses_the_cell(study, monkeypatch):
    (study.folder / "older").mkdir()
    (study.folder / "older/probe.py").write_text(PROBE.replace("ARM = 1", "ARM = 2"))
    monkeypatch.syspath_prepend(study.folder / "older")
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        done = study.finish("--scheduler", cluster.scheduler_address)
    assert (done["computed"], len(done["failures"])) == (0, 6)
    assert "other code" in done["failures"][0]


@pytest.mark.slow
def test_a_constructor_may_fill_a_variable_of_its_module_on_dask(study, monkeypatch):
    lazy = "    def __init__(self):\n        global ARM\n        ARM = ARM or 1\n\n    def act"
    (study.folder / "probe.py").write_text(PROBE.replace("ARM = 1", "ARM = None").replace("    def act", lazy))
    monkeypatch.syspath_prepend(study.folder)
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        assert study.finish("--scheduler", cluster.scheduler_address)["computed"] == 6


@pytest.mark.slow
def test_a_suite_gives_the_same_scores_after_a_signal_and_after_the_loss_of_a_dask_worker(study, monkeypatch):
    rows = "".join(f"p,{site},a,30,{site},1\np,{site},b,30,0,1\n" for site in range(1, 5))
    (study.folder / "sites.csv").write_text(f"problem,site,arm,n,mean,sd\n{rows}")
    (study.folder / "probe.py").write_text(
        PROBE.replace('info["horizon"]', 'int(info["offline_sample_means"][0] * 3 + 7.5)')
    )
    study.command = ["suite", "sites.csv", "--agents", "probe:Probe,thompson", "--reference", "thompson", "--runs", "3"]
    alone = study.finish(out="alone")
    (study.folder / "starts").unlink()
    for stop in (signal.SIGINT, signal.SIGKILL):
        process = study.start_and_stall()
        process.send_signal(stop)
        process.communicate(timeout=60)
        (study.folder / "starts").unlink()
    (study.folder / "wait").unlink()
    resumed = study.finish()
    monkeypatch.syspath_prepend(study.folder)
    (study.folder / "die-once").touch()
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        dask = study.finish("--scheduler", cluster.scheduler_address, out="dask")
    assert not (study.folder / "die-once").exists()
    assert resumed["reused"] == 2
    assert alone["agents"] == resumed["agents"] == dask["agents"]


@pytest.mark.usefixtures("blank_plots")
def test_a_changed_log_is_computed_again(sweep, tmp_path):
    grid = 'agents = ["uniform"]\nonline_log = "log.csv"\nreward = "clicks"\nruns = 1\nhorizon = 10'
    for clicks, expected in [(1, "1 cells computed"), (1, "0 cells computed"), (22, "1 cells computed")]:
        (tmp_path / "log.csv").write_text(f"arm,views,clicks,orders\na,90,{clicks},0\nb,90,5,0")
        assert expected in sweep(grid).out


@pytest.mark.slow
def test_a_changed_scenario_is_computed_again_and_the_old_cell_still_opens(study, monkeypatch):
    package = copy_of_the_product(study.folder / "site") / "offline_bandit_env"
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    (study.folder / "grid.toml").write_text('agents = ["probe:Probe"]\nruns = 1\nhorizon = 10')
    (old,) = study.finish()["cells"]
    scenarios = package / "bandit" / "scenarios.py"
    scenarios.write_text(scenarios.read_text(encoding="utf-8").replace("[0.8, 0.5,", "[0.9, 0.5,"), encoding="utf-8")
    assert study.finish()["cells"][0]["agents"]["probe:Probe"]["mean_regret"] == pytest.approx(4)
    assert load_result(study.folder / "out" / old["file"]).regret["probe:Probe"] == pytest.approx(3)


def test_a_scheduler_with_no_workers_and_one_that_dies_get_a_message_each(study):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        process = study.start("--scheduler", cluster.scheduler_address)
        assert select.select([process.stderr], [], [], 60)[0]
        assert "has no workers" in process.stderr.readline()
    lines = process.communicate(timeout=60)[1].splitlines()
    assert [line.partition(" at ")[0] for line in lines if "Stopped" not in line] == ["Error: lost the Dask scheduler"]


@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots")
def test_a_trained_model_is_known_by_its_weights(sweep, tmp_path):
    model = shutil.copytree(Path(__file__).parent.parent / "samples" / "model-v1", tmp_path / "model")
    grid = f'agents = ["rl:{model.as_posix()}"]\nscenario = "mixed"\nruns = 1\nhorizon = 200'
    assert [json.loads(sweep(grid, "--json").out)["reused"] for _ in range(2)] == [0, 1]
    with np.load(model / "weights.npz") as weights:
        halved = {name: array / 2 for name, array in weights.items()}
    np.savez(model / "weights.npz", **halved)
    assert json.loads(sweep(grid, "--json").out)["reused"] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRID + "bais_bound = 1", "unknown key 'bais_bound'; did you mean 'bias_bound'"),
        (GRID.replace("misleading", "missleading"), "unknown scenario 'missleading'"),
        (GRID.replace("min-ucb", "minucb"), "unknown agent 'minucb'"),
        (GRID.replace("0.5, 2", ""), "bias_scale must list at least one"),
        (GRID + "seed = [1, -1]", "seed = -1"),
        (GRID + f"seed = {list(range(1000))}\nn_arms = {list(range(2, 99))}", "limit of 100,000"),
        ('agents = ["ucb1"]\nonline_means = [1, 2]', "[[...]]"),
        (GRID + 'identify = "yes"', "identify must be true or false"),
        ('agents = ["ucbvi"]\nscenario = "mdp-tight"\nbatch = [1, 5]', "batch is for bandits"),
        ('agents = ["ucbvi"]\nscenario = ["mdp-tight", "tight"]', "UCBVI does not play"),
        ("runs = 5", "agents must name"),
        ("runs = = 5", "line 1"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_refused_before_anything_runs(sweep, tmp_path, text, cause):
    done = sweep(text)
    assert done.status == 2
    assert cause in done.err
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("blank_plots")
def test_each_cell_appears_in_tensorboards_hparams(cli, tmp_path):
    (tmp_path / "grid.toml").write_text('agents = ["min-ucb"]\nruns = 2\nhorizon = 50\nmin-ucb.level_scale = [0.5, 2]')
    for _ in range(2):  # a second sweep adds no second row
        assert cli("sweep", tmp_path / "grid.toml", "--out", tmp_path, "--jobs", 1).status == 0
    found = {}
    for file in tmp_path.glob("tensorboard/*/min-ucb/events.*"):
        events = EventAccumulator(str(file)).Reload()
        content = events.PluginTagToContent("hparams")[hparams.SESSION_START_INFO_TAG]
        scale = hparams.parse_session_start_info_plugin_data(content).hparams["agent.level_scale"].number_value
        found.setdefault(scale, []).append(events.Scalars("regret/mean")[-1].value)
    cells = load_sweep(tmp_path).select("min-ucb.level_scale", "mean_regret").rows()
    assert found == {scale: [pytest.approx(regret)] for scale, regret in cells}


def apart(rng, gap=0.0, shift=0.0):
    return Instance([gap, 0], [gap, shift], 10, shift)


@pytest.mark.parametrize("key", ["scenario.gap", '"scenario.gap"'])
@pytest.mark.usefixtures("blank_plots")
def test_a_scenario_s_options_and_the_shift_are_swept(tmp_path, key):
    text = f'scenario = "{__name__}:apart"\n{key} = [1, 2]\nshift = [0, 5]\nagents = ["offline-greedy", "ucb1"]\n'
    (tmp_path / "s.toml").write_text(f"{text}horizon = 10\nruns = 2\nsigma = 0.01")
    done = run_sweep(tmp_path / "s.toml", tmp_path / "out", 1, None, "")
    rows = load_sweep(tmp_path / "out").filter(agent="offline-greedy").select("scenario.gap", "shift", "mean_regret")
    assert rows.rows() == [(1, 0, 0), (1, 5, 10), (2, 0, 0), (2, 5, 20)]
    figure, _ = next(trend_figures(done.study.entries, "shift"))
    assert [label.get_text() for label in figure.legends[0].get_texts()] == ["offline-greedy", "ucb1 (no log)"]
