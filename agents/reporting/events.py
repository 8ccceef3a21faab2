"""TensorBoard events, written with TensorBoard's own writer: no torch, no TensorFlow."""

import re
import time
import uuid
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

from agents.results.outcome import Outcome
from agents.storage import to_json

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


def write_events(result: Outcome, folder: Path) -> None:
    """A TensorBoard run for each agent, with the round as the step."""
    taken: set[str] = set()
    run = f"{folder.parent.name} {uuid.uuid4().hex[:6]}"  # HParams averages all rows that share an id
    for label, record in result.records.items():
        name = re.sub(r"[^\w\[\]=,+.-]", "_", label)[:60].strip(".") or "agent"
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        settings = {
            "agent": label,
            **result.settings,
            **{f"agent.{key}": v for key, v in record.options.items()},
        }
        hparams = {key: v if isinstance(v, str | int | float) else to_json(v)[:500] for key, v in settings.items()}
        with closing(open_writer(folder / name)) as writer:
            add_summary(writer, hparams_pb(hparams, trial_id=f"{name} {run}"))
            add_summary(writer, _band_layout())
            for t, mean, low, high in zip(result.rounds.tolist(), *result.curve(label), strict=True):
                add_scalars(writer, {MEAN: mean, LOW: low, HIGH: high} if len(result.seeds) > 1 else {MEAN: mean}, t)


def _band_layout() -> Any:
    band = layout_pb2.MarginChartContent(
        series=[layout_pb2.MarginChartContent.Series(value=MEAN, lower=LOW, upper=HIGH)]
    )
    chart = layout_pb2.Chart(title="Mean cumulative regret, 95% band", margin=band)
    layout = layout_pb2.Layout(category=[layout_pb2.Category(title="Regret", chart=[chart])])
    # Built by hand because the plug-in's own helper imports TensorFlow.
    tensor, metadata = make_tensor_proto(layout.SerializeToString()), layout_metadata.create_summary_metadata()
    return Summary(value=[Summary.Value(tag=layout_metadata.CONFIG_SUMMARY_TAG, tensor=tensor, metadata=metadata)])
