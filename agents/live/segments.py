"""A read-out straight from files, for the whole experiment and for each segment."""

import warnings
from dataclasses import replace
from typing import Any

from agents.live.experiment import Experiment
from agents.live.records import Readout
from offline_bandit_env import Log, read_log
from offline_bandit_env.logs.options import MAX_SEGMENTS, MisfitError, conditions


def readout(
    online_log: object,
    offline_log: object = None,
    *,
    by: str | None = None,
    reading: dict[str, Any] | None = None,
    **settings: Any,
) -> Readout:
    """Analyse an experiment's log, and give each arm's lift with its confidence interval, and the verdict.

    Both are always-valid, so the analysis may be repeated as the data come in.

    Args:
        online_log: The experiment's rewards, as a `Log` or anything that `read_log` takes.
        offline_log: An older log, in the same forms. It can bring the verdict sooner, and informs the recommendation.
        by: A column to stratify by, so that arms are compared within each of its values. Each value also gets its own
            read-out, and these segments share the significance level equally (Bonferroni's correction). It needs
            `online_log` as a file or a data frame.
        reading: Keyword arguments of `read_log`, for the online log.
        **settings: Keyword arguments of `Experiment`, such as `control`, `goal` and `alpha`.
    """
    reading = dict(reading or {})
    if by is not None:
        if isinstance(online_log, Log):
            raise ValueError("by needs the file or the frame, as a Log no longer has its other columns")
        reading["by"] = by
    online = read_log(online_log, **reading)
    whole = Experiment(offline_log, online_log=online, **settings).readout()
    return whole if by is None else with_segments(whole, online_log, by, reading, settings)


def with_segments(
    whole: Readout, source: object, by: str, reading: dict[str, Any], settings: dict[str, Any]
) -> Readout:
    """Add a read-out per value of `by`. `reading` and `settings` are the keywords that the whole was made with."""
    from agents.live.summary import withheld  # SciPy and Polars are slow to load
    from offline_bandit_env.logs.where import values_of

    wanted = conditions(reading.get("where"))
    values = values_of(source, by, wanted, reading.get("sheet"))
    if len(values) > MAX_SEGMENTS:
        raise ValueError(f"the column {by!r} has {len(values):,} values; the limit for --by is {MAX_SEGMENTS}")
    shared = {name: value for name, value in settings.items() if name in ("cap", "sigma", "accept")}
    reading = {name: value for name, value in reading.items() if name not in ("where", "by")}
    shared |= {"arms": whole.arms, "control": whole.control, "goal": whole.goal}
    segments = {}
    for value in values:
        # The whole log gave the warnings, and doubts stay with each segment.
        with warnings.catch_warnings(action="ignore"):
            try:
                log = read_log(source, where=wanted | {by: [value]}, **reading)
            except MisfitError as error:
                if error.option != "since":
                    raise
                continue  # the segment has no rows in the periods kept
            if log.counts.any() or value:  # a note below the table has no segment, and no pulls
                part = Experiment(online_log=log, alpha=whole.alpha / len(values), **shared)
                found = part.readout()
                segments[value or "(blank)"] = withheld(found, found.doubts or whole.doubts) if whole.doubts else found
    return replace(whole, by=by, segments=segments)
