"""The JSON form of an experiment. Only `upgrade` knows of earlier format versions."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.live.batches import OpenPeriod
from agents.live.settings import VERDICT_AGENT, Settings, distinct_names
from agents.live.state import UNNAMED_METRIC, State
from agents.live.statistics import Statistics
from agents.registry import upgraded_spec
from agents.storage import check_format, to_json
from offline_bandit_env.checks import per_arm
from offline_bandit_env.logs.log import UNNAMED_PULLS

FORMAT = "offline-bandit-experiment"
FORMAT_VERSION = 4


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
            "pulls_are": state.pulls_are,
            "salt": state.salt,
            "assumes_successes": state.assumes_successes,
            "open_period": vars(state.open_period),
            "shares": list(shares.values()),
        }
    )


def loads(text: str | bytes) -> State:
    """The state, with the stored shares as its latest."""
    try:
        document = json.loads(text)
        check_format(document, FORMAT, FORMAT_VERSION)
        document = upgrade(document)
        state = _state_of(document)
        shares = per_arm("shares", document["shares"], len(state.arms_in_play), 0, 1)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot read the experiment: {error}") from error
    state.latest_shares = dict(zip(state.arms_in_play, shares.tolist(), strict=True))
    return state


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    """A document of any version in today's format, with the agent, the aim and the keys that it was run with."""
    version = document["version"]
    if version == FORMAT_VERSION:
        return document
    settings = {"aim": "reward", "guard": False} | document["settings"]
    if settings["aim"] == "winner" and not settings["agent"].startswith(VERDICT_AGENT):
        settings["agent"] = VERDICT_AGENT
    settings["agent"] = upgraded_spec(settings["agent"], version)
    name = settings.get("name")
    upgraded = {"doubts": [], "removed": [], "left_out": 0, "metric": UNNAMED_METRIC} | document
    upgraded.update(version=FORMAT_VERSION, settings=settings, pulls_are=UNNAMED_PULLS)
    upgraded.update(assumes_successes=False, open_period={})
    upgraded["salt"] = [settings["seed"]] if name is None else [settings["seed"], name]
    for log in ("offline", "online"):
        unknown = {"largest": [None] * len(document["arms"]), "omitted_arms": []}
        upgraded[log] = unknown | document[log] | {"may_be_negative": not document[log]["binary"]}
    if version == 1:  # it stored no shares, and knew no limit for arms with no data
        from agents.live.shares import agent_shares, with_floor

        upgraded["shares"] = with_floor(agent_shares(_state_of(upgraded).analysis_set()), settings["min_share"])
    return upgraded


def _state_of(document: Mapping[str, Any]) -> State:
    arms = distinct_names(document["arms"])
    state = State(
        settings=Settings(**document["settings"]).checked(),
        arms=arms,
        offline=_statistics(document["offline"], len(arms)),
        online=_statistics(document["online"], len(arms)),
        bound=per_arm("bias_bound", document["bias_bound"], len(arms), 0, math.inf),
        doubts=[str(doubt) for doubt in document["doubts"]],
        left_out=int(document["left_out"]),
        metric=str(document["metric"]),
        pulls_are=str(document["pulls_are"]),
        salt=document["salt"],
        assumes_successes=bool(document["assumes_successes"]),
        open_period=OpenPeriod(**document["open_period"]),
    )
    state.infer_reward_type()
    state.removed = [state.known_arm(arm) for arm in document["removed"]]
    state.settings.check_room_for(len(state.arms_in_play))
    return state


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
        binary=bool(fields["binary"]),
        largest=np.array(fields["largest"], dtype=float).reshape(n_arms),
        omitted_arms=[str(arm) for arm in fields["omitted_arms"]],
        may_be_negative=bool(fields["may_be_negative"]),
    )
