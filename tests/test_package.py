import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import reference

ROOT = Path(__file__).parent.parent


def test_the_public_surface_and_its_reference_are_as_written():
    for path, text in reference.files().items():
        assert (ROOT / path).read_text(encoding="utf-8").splitlines() == text.splitlines()


def test_one_version_everywhere(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert cli("--version").out == f"offline-bandit {version}\n"
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")


def test_the_wheel_built_from_the_sdist_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    site, (wheel,) = tmp_path / "site", tmp_path.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel], check=True
    )
    command = [site / "bin/offline-bandit", "run", "--scenario", "flights-lga-den", "--agents", "ucb1", "--out", "out"]
    output = subprocess.check_output([*command, "--json"], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert json.loads(output)["settings"]["n_arms"] == 4
    assert {file.parent.name for file in site.glob("*/py.typed")} == {"agents", "offline_bandit_env"}
    assert "NUMBA_CACHE_DIR" in os.environ or any(site.rglob("*.nbi"))  # it ran the installed copy
