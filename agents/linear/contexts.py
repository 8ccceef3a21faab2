"""The contexts of a problem, as a policy takes them. Without any, the context is always the one feature 1."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from agents.bandit.arms import constant_reader
from agents.core import Floats, Info, Integers, ObservationReader


class OfflineRows(NamedTuple):
    """The log, with a row for each pull."""

    contexts: Floats
    actions: Integers
    rewards: Floats


def offline_rows(info: Info) -> OfflineRows | None:
    """None if the env has no contexts."""
    if info["kind"] != "contextual":
        return None
    data = info["offline_data"]
    return OfflineRows(data.contexts, data.actions, data.rewards)


def context_reader(info: Info) -> ObservationReader:
    """For a policy that reads contexts."""
    if info["kind"] != "contextual":
        return constant_reader(info)
    names = getattr(info["offline_data"], "feature_names", None)
    return ObservationReader(partial(_read_context, info["n_features"], names), np.zeros(info["n_features"]))


def _read_context(n_features: int, names: Sequence[Hashable] | None, given: object) -> Floats:
    """From an array, or from a pandas row, a frame of one row or a dict, whose features are matched by name."""
    values = _by_name(given, names) if names and not isinstance(given, np.ndarray) else given
    try:
        context = np.array(values, dtype=float)
    except (TypeError, ValueError):
        context = None
    if context is None or context.shape not in ((n_features,), (1, n_features)) or not np.isfinite(context).all():
        raise ValueError(f"the agent needs the round's context, of {n_features} finite numbers, not {given!r:.80}")
    return context.ravel()


def _by_name(row: Any, names: Sequence[Hashable]) -> object:
    if hasattr(row, "_asdict"):  # a named tuple, as from `itertuples`
        row = row._asdict()
    is_frame = hasattr(row, "columns")
    if not is_frame and not hasattr(row, "keys"):
        return row
    found = list(row.columns if is_frame else row.keys())
    missing = [name for name in names if name not in found]
    if not missing:
        return row[list(names)] if is_frame else [row[name] for name in names]
    if found == list(range(len(found))):  # numbered, as pandas does where there are no names
        return row
    raise ValueError(f"the agent needs the feature {missing[0]!r}, but the context has {found!r:.200}")
