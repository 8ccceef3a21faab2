"""The project's own virtual environment, made on first use with nothing but Python."""

import hashlib
import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
TORCH = "torch==2.13.0"  # the one that the figures were measured with
PEERS = ("SMPyBandits==0.9.7", "mabwiser", "vowpalwabbit", "scipy<1.14")  # SMPyBandits needs the old SciPy


def install(extras: str = "", *for_pip: str) -> None:
    """Install the project with `extras`, unless that was done since pyproject.toml last changed."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("This project needs Python 3.11 or newer.")
    # Byte-compiling every library would double pip's time. Python compiles the few modules in use, and must keep them.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()[:16]
    stamps = [VENV / f"installed-{digest}{part}" for part in ("", extras + "".join(for_pip))]
    if all(stamp.exists() for stamp in stamps):
        return
    print(f"Installing into {VENV} ...", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")  # copies would fail over the links of another tool
        # The pip that comes with Python 3.11 is much slower to read the package index.
        call("python", "-m", "pip", "install", "--quiet", "--no-compile", "--upgrade", "pip")
    call("python", "-m", "pip", "install", "--quiet", "--no-compile", "--editable", f".{extras}", *for_pip, cwd=ROOT)
    for stamp in stamps:
        stamp.touch()


def call(program: str, *arguments: str, cwd: Path | None = None) -> None:
    """Run a program of the environment, and exit as it does if it fails."""
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=cwd):
        sys.exit(status)


def ask_peers(script: str, *arguments: str, packages: tuple[str, ...] = PEERS) -> Any:
    """The JSON that a script prints last. It runs in an environment of its own, as other libraries need older ones."""
    folder = ROOT / f".venv-{packages[0].partition('=')[0].lower()}"
    python = folder / PROGRAMS.name / "python"
    if not folder.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *packages], check=True)
    output = subprocess.check_output([python, ROOT / "scripts" / script, *arguments], text=True)
    return json.loads(output.splitlines()[-1])
