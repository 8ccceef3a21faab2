"""TensorBoard events, written with TensorBoard's own encoder: no torch, no TensorFlow.

TensorBoard is slow to load, so each method imports what it needs.
"""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path

from agents.storage import naming_in_errors, write_atomically


class EventFile:
    """A new event file in `folder`. TensorBoard's own writer has a thread, which dies loudly on a full disk."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._pending = io.BytesIO()
        self._size = 0
        self._add(file_version="brain.Event:2")

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        """Queue one value per tag, until the next `flush`."""
        self._add(step=step, summary={"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]})

    def add_hparams(self, hparams: Mapping[str, str | float], trial: str) -> None:
        """Queue the row of this run in HParams."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._add(summary=hparams_pb(hparams, trial_id=trial))

    def add_band(self, category: str, title: str, middle: str, lower: str, upper: str) -> None:
        """Queue a chart of three tags for Custom Scalars. The plug-in's own helper would import TensorFlow."""
        from tensorboard.plugins.custom_scalar import layout_pb2, metadata
        from tensorboard.util.tensor_util import make_tensor_proto

        chart = {"title": title, "margin": {"series": [{"value": middle, "lower": lower, "upper": upper}]}}
        layout = layout_pb2.Layout(category=[{"title": category, "chart": [chart]}])
        tensor = make_tensor_proto(layout.SerializeToString())
        value = {"tag": metadata.CONFIG_SUMMARY_TAG, "tensor": tensor, "metadata": metadata.create_summary_metadata()}
        self._add(summary={"value": [value]})

    def restart(self) -> None:
        """TensorBoard then drops the earlier curves, instead of joining them to the next."""
        self._add(step=1, session_log={"status": "START"})

    def flush(self) -> None:
        """Write the pending events. If that fails, they wait for the next call, and no empty file is left."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._size == 0:
            write_atomically(self._path, self._pending.getvalue())
        else:
            with naming_in_errors(self._path), self._path.open("ab") as file:
                file.truncate(self._size)  # a failed call may have left half an event
                file.write(self._pending.getvalue())
        self._size += self._pending.tell()
        self._pending = io.BytesIO()

    def _add(self, **fields: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        RecordWriter(self._pending).write(Event(wall_time=time.time(), **fields).SerializeToString())
