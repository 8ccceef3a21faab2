"""All that a policy knows, in a form that Python and Numba both read."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
LogUse: TypeAlias = Literal["ignores", "trusts", "weighs", "bounds"]
Fields: TypeAlias = tuple[str | tuple[str, int], ...]  # a name, or a name and a length
RESERVED = "all_tried", "_chance"  # in `shared`; the second is for a policy that needs the chance of its pull
_NO_CONTEXT, _NO_TABLE = np.ones(1), np.empty(0)
_STARTS = np.array([[0, 0, 0, 0, np.nan, 0]]).T


class State(NamedTuple):
    """The first argument of a policy's functions. Arrays hold one float an arm."""

    pulls: Floats  # online pulls, with those of an open batch
    counts: Floats  # online rewards received; equal to `pulls` unless a batch is open
    totals: Floats  # their sum
    means: Floats  # their mean
    offline_counts: Floats
    offline_means: Floats  # the log's sample means
    bias_bound: Floats
    sigma: float
    horizon: float
    bernoulli: bool
    options: Any  # options["name"]: the policy's numeric options
    memory: Any  # memory[arm]["name"]: what the policy keeps for each arm
    shared: Any  # shared["name"]: what the policy keeps for all arms
    table: Any  # what a built-in policy keeps besides
    indices: Floats  # the latest index of each arm; NaN until there is one
    squares: Floats  # the sum of the squared rewards
    context: Floats  # of the round, or in `learn` of the reward's pull; one feature of 1 if the env has none
    offline_rows: Any  # the log's contexts, actions and rewards; None if the env has no contexts


def initial_state(
    info: Mapping[str, Any],
    log_use: LogUse,
    options: Mapping[str, float],
    memory: Fields,
    shared: Fields,
) -> State:
    """A policy that ignores the log is given none. One that trusts it has V = 0, and one that weighs it has no V."""
    try:
        log = np.array([info["offline_counts"], info["offline_sample_means"], info["bias_bound"]], dtype=float)
        constants = float(info["sigma"]), float(info["horizon"]), bool(info["reward_law"] == "bernoulli")
    except KeyError as missing:
        raise ValueError(f"reset() needs the info of env.reset(), but {missing} is missing") from None
    data: Any = info.get("offline_data")
    rows = (data.contexts, data.actions, data.rewards) if "n_features" in info else None
    if log_use == "ignores":
        log[:2], rows = 0, rows and (rows[0][:0], rows[1][:0], rows[2][:0])
    elif log_use != "bounds":
        log[2] = 0 if log_use == "trusts" else np.inf
    n_arms = log.shape[1]
    online = _STARTS.repeat(n_arms, axis=1)
    # By position and by index: keywords and unpacking would cost a tenth of a short run's start.
    return State(
        online[0],
        online[1],
        online[2],
        online[3],
        log[0],
        log[1],
        log[2],
        *constants,
        np.array((*options.values(), 0), _record(tuple(options)))[()],
        np.zeros(n_arms, _record(memory)),
        np.zeros((), _record(shared + RESERVED))[()],
        _NO_TABLE,
        online[4],
        online[5],
        _NO_CONTEXT.copy() if rows is None else np.zeros(info["n_features"]),
        rows,
    )


@cache
def _record(fields: Fields) -> np.dtype[np.void]:
    layout = [(field, "f8") if isinstance(field, str) else (field[0], "f8", field[1]) for field in fields]
    return np.dtype([*layout, ("_", "f8")], align=True)  # Numba has no empty record
