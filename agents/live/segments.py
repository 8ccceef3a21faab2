"""A read-out straight from files, for the whole experiment and for each segment."""

import warnings
from dataclasses import replace
from typing import Any

from agents.live.experiment import Experiment
from agents.results.readout import Readout
from offline_bandit_env import Log, read_log
from offline_bandit_env.logs.options import conditions

MAX_SEGMENTS = 30


def readout(
    online_log: Any,
    offline_log: Any = None,
    *,
    by: str | None = None,
    reading: dict[str, Any] | None = None,
    **settings: Any,
) -> Readout:
    """The read-out of a log. `reading` holds keywords of `read_log` for it, and other keywords are `Experiment`'s.

    With `by`, it is repeated for each value of that column, and the segments share `alpha` equally.
    """
    online = read_log(online_log, **reading or {})
    whole = Experiment(offline_log, online_log=online, **settings).readout()
    return (
        whole
        if by is None
        else with_segments(whole, online_log, by, reading or {}, settings.get("sigma"), settings.get("cap"))
    )


def with_segments(
    whole: Readout, source: Any, by: str, reading: dict[str, Any], sigma: float | None, cap: float | None
) -> Readout:
    from offline_bandit_env.logs.where import values_of  # Polars is slow to load

    if isinstance(source, Log):
        raise ValueError("by needs the file or the frame, as a Log no longer has its other columns")
    wanted = conditions(reading.get("where"))
    values, segments = values_of(source, by, wanted, reading.get("sheet")), {}
    if len(values) > MAX_SEGMENTS:
        raise ValueError(f"the column {by!r} has {len(values):,} values; the limit for --by is {MAX_SEGMENTS}")
    settings: dict[str, Any] = {"control": whole.control, "goal": whole.goal, "cap": cap, "sigma": sigma}
    others = {name: option for name, option in reading.items() if name != "where"}
    for value in values:
        with warnings.catch_warnings(action="ignore"):  # the whole log gave them, and doubts stay with each segment
            log = read_log(source, where=wanted | {by: [value]}, **others)
            part = Experiment(online_log=log, arms=whole.arms, alpha=whole.alpha / len(values), **settings)
        segments[value or "(blank)"] = part.readout()
    return replace(whole, by=by, segments=segments)
