"""A benchmark on a full disk, in a notebook, from an env's spec, and on other Pythons and systems."""

import errno
import importlib
import os
import signal
import subprocess
import sys
import tomllib
import warnings
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from gymnasium.envs.registration import EnvSpec
from helpers import importing_from, make
from packaging.requirements import Requirement
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents.benchmark import RegretLogger, benchmark
from agents.studies import run_suite
from offline_bandit_env.wrappers import ChangingMeans, DelayedRewards

SITES = "problem,site,arm,n,mean,sd\np,1,a,30,1,1\np,1,b,30,0,1\np,2,a,30,1,1\np,2,b,30,0,1\n"
SECOND = """
class Second:
    arm: int = 1
    def reset(self, info, seed=None): pass
    def act(self, observation): return self.arm
    def update(self, action, reward): pass
"""
# A limit on a file's size stands in for a full disk. result.json has about 6,000 bytes, and the events 9,000.
LIMITED = """
import resource, sys
from agents.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
main("run --agents second:Second --horizon 100 --runs 2 --out out".split())
"""


@pytest.mark.parametrize(("limit", "file"), [(1000, "result.json"), (8000, "tfevents")])
def test_a_full_disk_costs_one_line_and_not_the_table(limit, file, tmp_path):
    (tmp_path / "second.py").write_text(SECOND)
    done = subprocess.run(
        [sys.executable, "-B", "-c", LIMITED, str(limit)], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert "30.0 to 30.0" in done.stdout  # 100 pulls that lose 0.3
    assert "Saved" not in done.stdout
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("Running")]
    assert (done.returncode, line.startswith("Error:"), file in line) == (2, True, True)


def test_a_suite_prints_its_scores_when_its_report_does_not_fit(cli, tmp_path, monkeypatch):
    def fsync(descriptor):
        if len(list(tmp_path.glob("out/cells/*.json"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    (tmp_path / "sites.csv").write_text(SITES)
    agents = "--agents", "uniform", "--reference", "uniform"
    done = cli("suite", tmp_path / "sites.csv", *agents, "--runs", 1, "--jobs", 1, "--out", tmp_path / "out")
    assert "1.00 to 1.00" in done.out
    assert "No space left" in done.err


def test_a_notebook_shows_tables_and_pictures():
    result = benchmark(make(online_means=[1, 0], horizon=14), {"<b>": "uniform"}, runs=2)
    suite = run_suite(pl.read_csv(SITES.encode()), {"<b>": "uniform"}, reference="<b>", runs=1, jobs=1)
    for shown, figure in [(result, "7.00"), (suite, "1.00")]:
        assert ["<b>", figure] in [line.split()[:2] for line in repr(shown).splitlines()]
        assert f"<td>&lt;b&gt;</td><td>{figure}</td>" in shown._repr_html_()
    for figure in (result.plot(), result.replay("<b>").plot()):
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_wrappers_are_made_again_from_the_json_of_a_spec(tmp_path):
    changing = ChangingMeans(make(online_means=[1, 3], horizon=4), {np.int64(3): np.array([9, 3])})
    spec = RegretLogger(DelayedRewards(changing, np.int64(1)), tmp_path).spec
    for run, env in [("run-001", gym.make(spec)), ("run-002", gym.make(EnvSpec.from_json(spec.to_json())))]:
        env.reset(seed=0)
        infos = [env.step(arm)[4] for arm in (0, 1, 1, 0)]
        env.close()
        assert [(info["regret"], len(info["arrived"])) for info in infos] == [(2, 0), (0, 1), (6, 1), (0, 2)]
        assert EventAccumulator(str(tmp_path / run)).Reload().Scalars("episode/regret")[0].value == 8


def test_reading_annotations_leaves_a_benchmark_its_workers(tmp_path, monkeypatch):
    (tmp_path / "annotated.py").write_text(SECOND)
    monkeypatch.syspath_prepend(tmp_path)
    kind = importlib.import_module("annotated").Second
    assert kind.__annotations__ == {"arm": int}
    if sys.version_info < (3, 14):
        kind.__annotations_cache__ = {"arm": int}  # as that read does from 3.14 on
    with warnings.catch_warnings(action="error"):
        assert benchmark(make(horizon=10), [kind], runs=4, jobs=2).regret["Second"] == pytest.approx(3)


def test_workers_end_where_a_parents_id_never_changes(tmp_path):
    """As on Windows."""
    (tmp_path / "sitecustomize.py").write_text("import os\nparent = os.getppid()\nos.getppid = lambda: parent\n")
    stalling = "print('playing', flush=True); __import__('time').sleep(600)"
    (tmp_path / "second.py").write_text(SECOND.replace("seed=None): pass", f"seed=None): {stalling}"))
    command = [sys.executable, "-m", "agents.cli", "run", "--agents=second:Second", "--jobs=2"]
    variables = os.environ | importing_from(tmp_path)
    run = subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, start_new_session=True)
    try:
        assert b"playing" in run.stdout.readline()
        run.kill()
        run.communicate(timeout=30)  # the pipe stays open while any worker lives
    finally:
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)


@pytest.mark.parametrize(("library", "version"), [("tensorboard", "2.20.0"), ("numba", "1.0")])
def test_a_version_that_is_broken_or_untried_is_not_allowed(library, version):
    """TensorBoard 2.20 needs pkg_resources, and the engine uses Numba's internals."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (required,) = [found for found in map(Requirement, project["dependencies"]) if found.name == library]
    assert version not in required.specifier
