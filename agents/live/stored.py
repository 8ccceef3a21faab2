"""The JSON form of an experiment, in the current format version and in all earlier ones."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.live.settings import Settings, arms_in_play
from agents.live.state import UNNAMED_METRIC, State
from agents.live.statistics import Statistics
from agents.options import upgraded_spec
from agents.storage import check_format, to_json
from offline_bandit_env.checks import per_arm

FORMAT = "offline-bandit-experiment"
FORMAT_VERSION = 3


def dumps(state: State, shares: Mapping[str, float]) -> str:
    """The state as JSON. The shares go with it, so that a worker can assign users without working them out."""
    return to_json(
        {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "settings": state.settings._asdict(),
            "arms": state.arms,
            "removed": state.removed,
            "bias_bound": state.bound,
            "doubts": state.doubts,
            "offline": vars(state.offline),
            "online": vars(state.online),
            "left_out": state.left_out,
            "metric": state.metric,
            "shares": list(shares.values()),
        }
    )


def loads(text: str | bytes) -> tuple[State, dict[str, float] | None]:
    """The state and its shares. The shares are None for version 1, which did not store them."""
    try:
        return _from_document(json.loads(text))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot read the experiment: {error}") from error


def _from_document(document: Mapping[str, Any]) -> tuple[State, dict[str, float] | None]:
    check_format(document, FORMAT, FORMAT_VERSION)
    settings = Settings(**document["settings"]).checked()  # those that a version lacks take their defaults
    if document["version"] < 3 and "auto-ucb" in settings.agent:
        settings = settings._replace(agent=upgraded_spec(settings.agent, document["version"]))
    arms = arms_in_play(document["arms"], (), ())
    state = State(
        settings=settings,
        arms=arms,
        offline=_statistics(document["offline"], len(arms)),
        online=_statistics(document["online"], len(arms)),
        bound=per_arm("bias_bound", document["bias_bound"], len(arms), 0, math.inf),
        doubts=[str(doubt) for doubt in document.get("doubts", [])],
        metric=str(document.get("metric", UNNAMED_METRIC)),
    )
    shares = None
    if document["version"] > 1:
        state.infer_reward_type()
        state.removed = [state.known_arm(arm) for arm in document["removed"]]
        state.left_out = int(document["left_out"])
        values = per_arm("shares", document["shares"], len(state.arms_in_play), 0, 1)
        shares = dict(zip(state.arms_in_play, values.tolist(), strict=True))
    settings.check_room_for(len(state.arms_in_play))
    return state, shares


def _statistics(fields: Mapping[str, Any], n_arms: int) -> Statistics:
    shape = len(fields["periods"]), n_arms
    counts = np.array(fields["counts"], dtype=float).reshape(shape)
    totals = np.array(fields["totals"], dtype=float).reshape(shape)
    if not (np.isfinite(counts + totals).all() and (counts >= 0).all()):
        raise ValueError("counts and totals must be finite, and counts not negative")
    squares = np.array(fields["squares"], dtype=float).reshape(n_arms)
    if (squares < 0).any():
        raise ValueError("a sum of squares is negative")
    return Statistics(
        periods=list(fields["periods"]),
        counts=counts,
        totals=totals,
        squares=squares,
        # Earlier versions lack these two.
        largest=np.array(fields.get("largest", [None] * n_arms), dtype=float).reshape(n_arms),
        omitted_arms=[str(arm) for arm in fields.get("omitted_arms", [])],
        binary=bool(fields["binary"]),
    )
