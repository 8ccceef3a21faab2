"""Stored files: numbered folders, format versions, and writes that a crash cannot leave half done."""

import dataclasses
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agents.registry import make_agent
from offline_bandit_env.checks import parse_spec, plain, spec_text

# By the format version in which they changed, the defaults before it. An option that came with that version has the
# value at which the agent plays as it did without it. Results and experiments share their version numbers.
_DEFAULTS_BEFORE: dict[int, dict[str, dict[str, object]]] = {
    3: {"auto-ucb": {"rounds_left": False, "level_scale": 1.0, "ageing": 0.0, "new_arm_spread": 0.0}},
    4: {
        **{name: {"rounds_left": False, "level_scale": 1.0} for name in ("ada-ucb", "ada-min-ucb")},
        **{name: {"beta": 1.5} for name in ("auto-lin-ucb", "lin-min-ucb", "lin-ucb", "warm-lin-ucb")},
        "auto-ucbvi": {"rounds_left": False},
    },
}


def numbered_runs(folder: Path) -> dict[int, Path]:
    matches = (re.fullmatch(r"run-(\d+)", path.name) for path in folder.glob("run-*"))
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))


def find_latest(path: Path, name: str, kind: str) -> Path:
    for candidate in [path, path / name, *(run / name for run in reversed(numbered_runs(path).values()))]:
        if candidate.is_file():
            return candidate
    raise ValueError(f"no {kind} at {path}")


def check_format(document: object, name: str, version: int) -> None:
    if not isinstance(document, dict) or document.get("format") != name:
        raise ValueError(f"it is not in the format {name}")
    if document.get("version") not in range(1, version + 1):
        raise ValueError(f"it has format version {document.get('version')}, and this release reads up to {version}")


def check_writable(folder: Path) -> None:
    """Make the folder now, so that a bad path is refused before the work and not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot use {folder} as the output folder: {error.strerror}") from error
    if not os.access(folder, os.W_OK):
        raise ValueError(f"cannot use {folder} as the output folder: it is read-only")


def new_run_folder(folder: Path) -> Path:
    check_writable(folder)
    while True:
        run = folder / f"run-{max(numbered_runs(folder), default=0) + 1:03}"
        with suppress(FileExistsError):  # another process took this number
            run.mkdir()
            return run


def file_name(text: str, taken: set[str]) -> str:
    """A safe name that is like `text` and not yet in `taken`, to which it is added."""
    name = re.sub(r"[^\w\[\]=,+.-]", "_", text).encode()[:200].decode(errors="ignore").strip(".") or "_"
    while name.casefold() in taken:
        name += "_"
    taken.add(name.casefold())
    return name


@contextmanager
def naming_in_errors(path: Path) -> Iterator[None]:
    """The error of a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming_in_errors(path):
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed writer left. Only for the holder of the folder's lock."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        partial.unlink()


def to_json(value: object) -> str:
    return json.dumps(plain(value), allow_nan=False)


def resolved_spec(spec: str) -> str:
    """A built-in policy's text with all its options in order, which no later change of a default can move."""
    name, options = parse_spec(spec)
    resolved = dataclasses.asdict(make_agent(name, **options))
    return spec_text(name, dict(sorted(resolved.items())))


def upgraded_spec(spec: str, version: int) -> str:
    name, options = parse_spec(spec)
    return resolved_spec(spec_text(name, earlier_defaults(name, version) | options))


def earlier_defaults(name: str, version: int) -> dict[str, object]:
    defaults: dict[str, object] = {}
    for changed_in, before in _DEFAULTS_BEFORE.items():
        if version < changed_in:
            defaults = before.get(name, {}) | defaults
    return defaults
