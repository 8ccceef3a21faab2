"""A benchmark's curves and a user's episodes in TensorBoard, by its own encoder, which needs no torch."""

import io
import math
import os
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import SupportsFloat

import gymnasium
from gymnasium.core import ActType, ObsType
from gymnasium.utils import RecordConstructorArgs

from agents.benchmark.records import Entry, Runs
from agents.reporting.wording import describe
from agents.storage import file_name, naming_in_errors, new_run_folder, to_json, write_atomically
from offline_bandit_env.core import Info, offline_env_in

# The mean and its interval. TensorBoard sorts tags as if "_" were "/", and the interval must come after the mean.
_TAGS = ("{}/mean", "{}_uncertainty/low", "{}_uncertainty/high")
MAX_CELLS_WITH_CURVES = 100  # a larger sweep has only the final regret, which is all that HParams shows
# Settings that are words, or as often words as numbers.
_TEXT_COLUMNS = {"agent", "agent.level", "agent.log", "scenario", "reward_law", "goal", "offline_log", "online_log"}
_TEXT_COLUMNS |= {"bias_bound", "transition_bound", "online_env", "offline_env", "logging_policy"}


class _EventFile:
    """A new event file in `folder`. TensorBoard's own writer has a thread, which dies loudly on a full disk."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._pending = io.BytesIO()
        self._size = 0
        self.add(file_version="brain.Event:2")

    def add(self, **fields: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        RecordWriter(self._pending).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        self.add(step=step, summary={"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]})

    def flush(self) -> None:
        """If it fails, the events wait for the next call, and no empty file is left."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._size == 0:
            write_atomically(self._path, self._pending.getvalue())
        else:
            with naming_in_errors(self._path), self._path.open("ab") as file:
                file.truncate(self._size)  # a failed call may have left half an event
                file.write(self._pending.getvalue())
        self._size += self._pending.tell()
        self._pending = io.BytesIO()


class CurveWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, _EventFile] = {}

    def write(self, result: Runs, only_missing: bool = False, last_point_only: bool = False) -> None:
        taken = set[str]()
        for label, record in result.records.items():
            folder = self._folder / file_name(label, taken)
            if not any(folder.glob("events.*")):
                options = {f"agent.{name}": value for name, value in record.options.items()}
                self._files[label] = _first_file(folder, {"agent": label} | result.settings | options, record.curves)
            elif only_missing:
                continue
            events = self._files.setdefault(label, _EventFile(folder))
            events.add(step=1, session_log={"status": "START"})  # or the earlier curve would be joined to this one
            curves = {name: result.curve(label, name) for name in record.curves}
            points = list(enumerate(result.rounds.tolist()))
            for place, t in points[-1:] if last_point_only else points:
                values = {
                    tag.format(name): edge[place]
                    for name in curves
                    for tag, edge in zip(_TAGS, curves[name], strict=True)
                }
                events.add_scalars({tag: value for tag, value in values.items() if not math.isnan(value)}, t)
            events.flush()


def write_cells(folder: Path, entries: Sequence[Entry]) -> None:
    for swept, file, result in entries:
        cell_folder = folder / "tensorboard" / f"{file_name(describe(swept) or 'cell', set())} {Path(file).stem[:8]}"
        CurveWriter(cell_folder).write(result, only_missing=True, last_point_only=len(entries) > MAX_CELLS_WITH_CURVES)


def _first_file(folder: Path, settings: Mapping[str, object], curves: Iterable[str]) -> _EventFile:
    """With the run's row in HParams, and its chart in Custom Scalars, whose own helper would import TensorFlow."""
    from tensorboard.plugins.custom_scalar import layout_pb2, metadata
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.util.tensor_util import make_tensor_proto

    events = _EventFile(folder)
    trial = f"{folder.name} {uuid.uuid4().hex[:6]}"  # HParams averages all rows that share an id
    events.add(summary=hparams_pb(dict(map(_hparam, settings, settings.values())), trial_id=trial))
    categories = []
    for name in curves:
        tags = dict(zip(("value", "lower", "upper"), (tag.format(name) for tag in _TAGS), strict=True))
        chart = {"title": f"Mean {name}, 95% band", "margin": {"series": [tags]}}
        categories.append({"title": name.capitalize(), "chart": [chart]})
    tensor = make_tensor_proto(layout_pb2.Layout(category=categories).SerializeToString())
    value = {"tag": metadata.CONFIG_SUMMARY_TAG, "tensor": tensor, "metadata": metadata.create_summary_metadata()}
    events.add(summary={"value": [value]})
    return events


def _hparam(name: str, value: object) -> tuple[str, str | float]:
    """A column and its value. HParams cannot sort numbers among text, so the column's name fixes its type."""
    if isinstance(value, int | float) and name not in _TEXT_COLUMNS:
        return name, value
    text = value if isinstance(value, str) else to_json(value)[:500]
    return (name if name in _TEXT_COLUMNS else f"{name} (text)"), text


class RegretLogger(gymnasium.Wrapper[ObsType, ActType, ObsType, ActType], RecordConstructorArgs):
    """A Gymnasium wrapper that logs regret to TensorBoard, for your own training loop.

    It writes each finished episode's regret as "episode/regret", against the number of steps so far. On
    `OfflineBiasedEnv`, it writes the return as "episode/return".

    Args:
        env: One of this package's envs, which may be wrapped.
        folder: The folder for the logs. Each wrapper gets its own numbered run there, so that the envs of a vector env
            do not mix.
    """

    def __init__(self, env: gymnasium.Env[ObsType, ActType], folder: str | os.PathLike[str]) -> None:
        RecordConstructorArgs.__init__(self, folder=os.fspath(folder))
        super().__init__(env)
        self._folder = Path(folder)
        self._events: _EventFile | None = None
        self._steps = 0

    def step(self, action: ActType) -> tuple[ObsType, SupportsFloat, bool, bool, Info]:
        """Step the env as `OfflineBiasedBanditEnv.step` does, and log the regret if the episode ends."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if terminated or truncated:
            # Opened late, because a vector env makes a spare copy that never steps.
            self._events = self._events or _EventFile(new_run_folder(self._folder))
            if "cumulative_regret" in info:
                self._events.add_scalars({"episode/regret": info["cumulative_regret"]}, self._steps)
            else:
                self._events.add_scalars({"episode/return": offline_env_in(self).episode_return}, self._steps)
            self._events.flush()
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        """Close the env. Any later episode starts a new TensorBoard run."""
        self._events = None
        super().close()
