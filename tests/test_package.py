import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import surface
from helpers import importing_from

ROOT = Path(__file__).parent.parent


def test_the_public_surface_is_as_pinned():
    assert surface.PINNED.read_text(encoding="utf-8").splitlines() == list(surface.public_surface())


def test_one_version_everywhere(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert cli("--version").out == f"offline-bandit {version}\n"
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_wheel_built_from_the_sdist_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    site, (wheel,) = tmp_path / "site", tmp_path.glob("*.whl")
    install = ["install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    variables = os.environ | importing_from(site) | {"OFFLINE_BANDIT_COMPILE": "always"}
    # Each env, on a table that must ship in the wheel.
    for scenario, agent, n_arms in [("flights-lga-den", "ucb1", 4), ("digits", "uniform", 10), ("bikes", "ucbvi", 4)]:
        options = ["--scenario", scenario, "--agents", agent, "--runs", "2", "--horizon", "100", "--json"]
        if scenario == "flights-lga-den":
            options += ["--out", "out"]  # the report's template must ship too
        output = subprocess.check_output([site / "bin/offline-bandit", "run", *options], cwd=tmp_path, env=variables)
        assert json.loads(output)["settings"]["n_arms"] == n_arms
    assert {file.parent.name for file in site.glob("*/py.typed")} == {"agents", "offline_bandit_env"}
    assert "NUMBA_CACHE_DIR" in os.environ or any(site.rglob("*.nbi"))  # it ran the installed copy
