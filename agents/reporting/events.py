"""TensorBoard events, written with TensorBoard's own encoder: no torch, no TensorFlow."""

import io
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from agents.reporting.entries import Entry
from agents.reporting.wording import describe
from agents.results.result import Result
from agents.storage import file_name, naming_in_errors, to_json

MEAN = "regret/mean"
# TensorBoard sorts tags as if "_" were "/", and these must come after the mean.
LOW = "regret_uncertainty/low"
HIGH = "regret_uncertainty/high"
MAX_CELLS_WITH_CURVES = 100  # a larger sweep has only the final regret, which is all that HParams shows
# Settings that are words, or as often words as numbers.
_TEXT_COLUMNS = (
    "agent",
    "agent.level",
    "agent.log",
    "scenario",
    "reward_law",
    "goal",
    "offline_log",
    "online_log",
    "bias_bound",
    "transition_bound",
)


class EventFile:
    """A new event file in `folder`. TensorBoard's own writer has a thread, which dies loudly on a full disk."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._pending = io.BytesIO()
        self._size = 0
        self.add(Event(file_version="brain.Event:2"))

    def add(self, event: Event) -> None:
        """Queue an event until the next `flush`."""
        event.wall_time = time.time()
        RecordWriter(self._pending).write(event.SerializeToString())

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        """Queue one value per tag."""
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        self.add(Event(step=step, summary=summary))

    def flush(self) -> None:
        """Write the pending events. If that fails, they wait for the next call."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with naming_in_errors(self._path), self._path.open("ab") as file:
            if file.tell() > self._size:  # a failed call left half an event
                file.truncate(self._size)
            file.write(self._pending.getvalue())
        self._size += self._pending.tell()
        self._pending = io.BytesIO()


class CurveWriter:
    """A TensorBoard run for each agent, with the round as the step."""

    def __init__(self, result: Result, runs_folder: Path) -> None:
        self._files: dict[str, EventFile] = {}
        taken = set[str]()
        run = uuid.uuid4().hex[:6]  # HParams averages all rows that share an id
        for label, record in result.records.items():
            name = file_name(label, taken)
            folder = runs_folder / name
            events = EventFile(folder)
            self._files[label] = events
            is_resumed = any(file.stat().st_size for file in folder.glob("events.*"))
            if not is_resumed:
                settings = {"agent": label, **result.settings} | {f"agent.{k}": v for k, v in record.options.items()}
                hparams = dict(_hparam(key, value) for key, value in settings.items())
                events.add(Event(summary=hparams_pb(hparams, trial_id=f"{name} {run}")))
                events.add(Event(summary=_band_layout()))

    def write(self, result: Result, last_point_only: bool = False) -> None:
        """Replace each agent's curve with that of the runs so far."""
        for label, events in self._files.items():
            # TensorBoard takes this for a restart, and drops the earlier curve instead of joining the two.
            events.add(Event(step=1, session_log=SessionLog(status=SessionLog.START)))
            points = list(zip(result.rounds.tolist(), *result.curve(label), strict=True))
            for t, mean, low, high in points[-1:] if last_point_only else points:
                events.add_scalars({MEAN: mean, LOW: low, HIGH: high} if len(result.seeds) > 1 else {MEAN: mean}, t)
            events.flush()


def write_cells(folder: Path, entries: Sequence[Entry]) -> None:
    """A TensorBoard run for each agent in each of a sweep's cells, unless an earlier sweep wrote it."""
    for swept, file, result in entries:
        cell_folder = folder / "tensorboard" / f"{file_name(describe(swept) or 'cell', set())} {Path(file).stem[:8]}"
        if not cell_folder.exists():
            CurveWriter(result, cell_folder).write(result, last_point_only=len(entries) > MAX_CELLS_WITH_CURVES)


def _hparam(name: str, value: object) -> tuple[str, str | float]:
    """A column and its value. HParams cannot sort numbers among text, so the column's name fixes its type."""
    if isinstance(value, int | float) and name not in _TEXT_COLUMNS:
        return name, value
    text = value if isinstance(value, str) else to_json(value)[:500]
    return (name if name in _TEXT_COLUMNS else f"{name} (text)"), text


def _band_layout() -> Summary:
    band = layout_pb2.MarginChartContent(
        series=[layout_pb2.MarginChartContent.Series(value=MEAN, lower=LOW, upper=HIGH)]
    )
    chart = layout_pb2.Chart(title="Mean cumulative regret, 95% band", margin=band)
    layout = layout_pb2.Layout(category=[layout_pb2.Category(title="Regret", chart=[chart])])
    # Built by hand because the plug-in's own helper imports TensorFlow.
    tensor = make_tensor_proto(layout.SerializeToString())
    metadata = layout_metadata.create_summary_metadata()
    return Summary(value=[Summary.Value(tag=layout_metadata.CONFIG_SUMMARY_TAG, tensor=tensor, metadata=metadata)])
