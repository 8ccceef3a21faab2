"""TensorBoard events, written with TensorBoard's own writer: no torch, no TensorFlow."""

import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

from agents.results.outcome import Outcome
from agents.storage import file_name, to_json

MEAN, LOW, HIGH = "regret/mean", "regret_band/low", "regret_band/high"


def open_writer(folder: Path) -> Any:
    return EventFileWriter(str(folder), max_queue_size=1000)


def add_summary(writer: Any, summary: Any, step: int = 0) -> None:
    writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


def add_scalars(writer: Any, values: Mapping[str, float], step: int) -> None:
    add_summary(
        writer,
        Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]),
        step,
    )


class CurveWriter:
    """A TensorBoard run for each agent, with the round as the step."""

    def __init__(self, result: Outcome, run_folder: Path) -> None:
        self._writers, taken = {}, set[str]()
        run = f"{run_folder.name} {uuid.uuid4().hex[:6]}"  # HParams averages all rows that share an id
        for label, record in result.records.items():
            name = file_name(label, taken)
            folder = run_folder / "tensorboard" / name
            is_resumed = folder.exists()
            self._writers[label] = writer = open_writer(folder)
            if not is_resumed:
                settings = {"agent": label, **result.settings} | {f"agent.{k}": v for k, v in record.options.items()}
                hparams = {k: v if isinstance(v, str | int | float) else to_json(v)[:500] for k, v in settings.items()}
                add_summary(writer, hparams_pb(hparams, trial_id=f"{name} {run}"))
                add_summary(writer, _band_layout())

    def write(self, result: Outcome) -> None:
        for label, writer in self._writers.items():
            # TensorBoard takes this for a restart, and drops the earlier curve instead of joining the two.
            writer.add_event(Event(wall_time=time.time(), step=1, session_log=SessionLog(status=SessionLog.START)))
            for t, mean, low, high in zip(result.rounds.tolist(), *result.curve(label), strict=True):
                add_scalars(writer, {MEAN: mean, LOW: low, HIGH: high} if len(result.seeds) > 1 else {MEAN: mean}, t)
            writer.flush()

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


def _band_layout() -> Any:
    band = layout_pb2.MarginChartContent(
        series=[layout_pb2.MarginChartContent.Series(value=MEAN, lower=LOW, upper=HIGH)]
    )
    chart = layout_pb2.Chart(title="Mean cumulative regret, 95% band", margin=band)
    layout = layout_pb2.Layout(category=[layout_pb2.Category(title="Regret", chart=[chart])])
    # Built by hand because the plug-in's own helper imports TensorFlow.
    tensor, metadata = make_tensor_proto(layout.SerializeToString()), layout_metadata.create_summary_metadata()
    return Summary(value=[Summary.Value(tag=layout_metadata.CONFIG_SUMMARY_TAG, tensor=tensor, metadata=metadata)])
