"""The read-out of a log, as a whole and within each of its segments."""

import warnings
from dataclasses import replace
from typing import Any

from agents.live.experiment import Experiment
from agents.live.summary import Readout
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import given_only
from offline_bandit_env.logs.options import MAX_SEGMENTS, MisfitError, conditions


def readout(
    online_log: object,
    offline_log: object = None,
    *,
    by: str | None = None,
    reading: dict[str, Any] | None = None,
    **settings: Any,
) -> Readout:
    """Analyse the log of an `Experiment`, and give each arm's lift with its confidence interval, and the verdict.

    Args:
        by: A column of the online file or frame. Arms are compared within its values, which each get a read-out too.
        reading: Keyword arguments of `read_log`, for the online log.
        **settings: Keyword arguments of `Experiment`, such as `control`, `goal` and `alpha`.
    """
    log = read_log(online_log, **(reading or {}) | given_only(by=by))
    return segmented_readout(online_log, log, offline_log, by, **settings)


def segmented_readout(source: object, log: Log, old: object, by: str | None, **settings: Any) -> Readout:
    """As `readout`, for the `log` that was read from `source`. The segments share the significance level equally."""
    whole = Experiment(old, online_log=log, **settings).readout()
    if by is None:
        return whole
    from offline_bandit_env.logs.choices import values_of  # Polars is slow to load

    reading: dict[str, Any] = {**log.detail.options, "by": None}
    wanted = conditions(reading.pop("where", None))
    values = values_of(source, by, wanted, reading.get("sheet"))
    if len(values) > MAX_SEGMENTS:
        raise ValueError(f"the column {by!r} has {len(values):,} values; the limit for --by is {MAX_SEGMENTS}")
    shared: dict[str, Any] = {name: settings[name] for name in ("cap", "sigma", "accept", "window") if name in settings}
    shared.update(arms=whole.arms, control=whole.control, goal=whole.goal)
    segments = {}
    for value in values:
        with warnings.catch_warnings(action="ignore"):  # the whole log gave them, and doubts stay with each segment
            try:
                part = read_log(source, where=wanted | {by: [value]}, **reading)
            except MisfitError as error:
                if error.option != "since":
                    raise
                continue  # the segment has no rows in the periods kept
            if part.counts.any() or value:  # a note below the table has no segment, and no pulls
                segments[value or "(blank)"] = _segment_readout(part, whole, whole.alpha / len(values), shared)
    return replace(whole, by=by, segments=segments)


def _segment_readout(log: Log, whole: Readout, alpha: float, settings: dict[str, Any]) -> Readout:
    """A segment that has no doubts of its own takes those of the whole experiment."""
    experiment = Experiment(online_log=log, alpha=alpha, **settings)
    if whole.doubts and not experiment.doubts:
        experiment = Experiment(online_log=replace(log, doubts=whole.doubts), alpha=alpha, **settings)
    return experiment.readout()
