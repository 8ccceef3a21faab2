import dataclasses
import importlib
import inspect
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import typer

from agents.cli import app

ROOT = Path(__file__).parent.parent
PUBLIC = ["offline_bandit_env", "offline_bandit_env.theory", "agents", "agents.benchmark", "agents.rl", "agents.live"]


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([part.replace(annotation=part.empty) for part in parameters if part.name[0] != "_"]))


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith(("agents", "offline_bandit_env"))]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    for name in sorted(name for name in names if name[0] != "_"):
        member = getattr(kind, name, None)
        yield name + (bare_signature(member) if inspect.isroutine(member) else "")


def public_surface():
    for module in map(importlib.import_module, PUBLIC):
        for name in sorted(module.__all__):
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            # Constructors that users do not call, or that are a library's, are not ours to promise.
            own_call = callable(value) and name not in {"Agent", "Log", "OfflineData", "Result", "State"}
            yield full_name + (bare_signature(value) if own_call and not name.startswith("Shared") else "")
            if inspect.isclass(value):
                private = {"shared", "table", "indices", "to_rules", "records", "detail", "draw_episode", "act_on_many"}
                yield from (
                    f"{full_name}.{member}" for member in members(value) if member.partition("(")[0] not in private
                )
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        yield f"offline-bandit {name} " + " ".join(option.opts[0] for option in command.params)


def test_the_public_surface_is_the_pinned_one():
    assert list(public_surface()) == (ROOT / "tests/public_api.txt").read_text(encoding="utf-8").splitlines()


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
