"""A user's log of any Gymnasium env, checked against the online one."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from gymnasium import Space, spaces

from offline_bandit_env import data
from offline_bandit_env.checks import MAX_MAGNITUDE, Flags, floats
from offline_bandit_env.control.problem import time_limit
from offline_bandit_env.core import GymEnv
from offline_bandit_env.data import Batch, Transitions, leaves, mapped, stacked
from offline_bandit_env.mdp.given_log import used_headings
from offline_bandit_env.minari import is_minari_dataset, load_minari, transitions_of

TELLING_ENDS = 5  # so many episodes do not each start by chance where the last one ended
REWARDS = spaces.Box(-MAX_MAGNITUDE, MAX_MAGNITUDE, (), np.float64)
_FLAGS = spaces.Discrete(2)


def read_given_log(given: object, online: GymEnv) -> Transitions:
    columns = _columns_of(given, online)
    rows = data.listed_rows(floats("the log's rewards", columns["rewards"]).size, None)
    terminated, truncated, done = (
        in_space(f"log's {name} flag", columns.get(name, np.zeros(rows)), _FLAGS, rows) == 1
        for name in ("terminated", "truncated", "done")
    )
    is_last = terminated | truncated | done | (np.arange(rows) == rows - 1)
    starts = data.episode_starts(is_last)
    steps = 1 + np.arange(rows) - starts.repeat(np.diff(starts, append=rows))
    if "terminated" not in columns:
        terminated = done & ~truncated
    if "truncated" not in columns:  # one flag then marks the time limit too
        terminated &= steps != time_limit(online)
    log = Transitions(
        observations=in_space("log's observation", columns["observations"], online.observation_space, rows),
        actions=in_space("log's action", columns["actions"], online.action_space, rows),
        rewards=in_space("log's reward", columns["rewards"], REWARDS, rows),
        next_observations=in_space("log's next state", columns["next_observations"], online.observation_space, rows),
        terminated=terminated,
        truncated=is_last & ~terminated,
        propensities=data.read_propensities(columns.get("propensities", np.full(rows, np.nan)), rows),
    )
    _check_ends(log)
    limit = time_limit(online) or rows
    _refuse(steps > limit, f"is past the {limit:,} steps that the online env allows an episode; cut the episodes there")
    return log


def _columns_of(given: object, online: GymEnv) -> dict[str, Batch]:
    given = load_minari(given) if isinstance(given, str) and not Path(given).is_file() else given
    if is_minari_dataset(given):
        check_spaces("the Minari dataset", given, online)
        given = transitions_of(given)
    given = vars(given) if isinstance(given, Transitions) else given
    if not isinstance(given, Mapping):
        raise ValueError("offline_log must be a Minari dataset or its id, Transitions, or arrays as numpy.load gives")
    return {name: given[heading] for name, heading in used_headings(given, layers=1).items()}


def check_spaces(name: str, source: GymEnv, online: GymEnv) -> None:
    for part in ("observation_space", "action_space"):
        found = getattr(source, part)
        if found != getattr(online, part):
            raise ValueError(f"the {part} of {name} is {found}, and the online env's is {getattr(online, part)}")


def in_space(name: str, values: Batch, space: Space[object], rows: int) -> Batch:
    """In the space's types. A Dict or a Tuple may be given part by part, or row by row."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space))
        values = stacked(values) if isinstance(values, list) and values else values
        values = dict(enumerate(values)) if isinstance(values, tuple) else values
        if not isinstance(values, Mapping) or values.keys() != parts.keys():
            raise ValueError(f"the {name}s must have an array for each part of the env's {space}")
        checked = {key: in_space(f"{name}[{key!r}]", values[key], part, rows) for key, part in parts.items()}
        return checked if isinstance(space, spaces.Dict) else tuple(checked.values())
    array = values if isinstance(values, np.ndarray) and values.dtype == space.dtype else floats(f"the {name}s", values)
    shape = (rows, *(space.shape or ()))
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"the {name}s have the shape {array.shape}, but must have {shape}, for the env's {space}")
    array = array.reshape(shape)
    with np.errstate(all="ignore"):
        typed = array.astype(space.dtype)
    low, high = _bounds(space)
    fits = np.isfinite(typed) & (typed >= low) & (typed <= high) & ((typed == array) | (typed.dtype.kind == "f"))
    if not fits.all():
        row = np.argwhere(~fits)[0, 0]
        remedy = "clip or correct it"
        raise ValueError(f"in row {row:,}, the {name} is {array[row]!s:.80}, which lies outside {space}; {remedy}")
    return typed


def _bounds(space: Space[object]) -> tuple[Batch, Batch]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    return 0, 1


def _check_ends(log: Transitions) -> None:
    is_last = (log.terminated | log.truncated)[:-1]
    leads_on = _are_alike(mapped(lambda rows: rows[:-1], log.next_observations), log.observations)
    _refuse(~is_last & ~leads_on, "does not lead to the next row's observation; mark it as terminated or truncated")
    firsts = mapped(lambda rows: rows[1:][is_last], log.observations)
    starts_vary = any((part != part[:1]).any() for part in leaves(firsts))
    if is_last.sum() >= TELLING_ENDS and leads_on[is_last].all() and starts_vary:
        advice = "Give a last row the observation that it reached (final_obs), and leave out the rows of an autoreset"
        _refuse(is_last, f"ends an episode just where the next one starts, as all of them do. {advice}")


def _are_alike(reached: Batch, observations: Batch) -> Flags:
    pairs = zip(leaves(reached), leaves(observations), strict=True)
    by_part = [np.isclose(one, other[1:]).all(axis=tuple(range(1, one.ndim))) for one, other in pairs]
    return np.asarray(np.all(by_part, axis=0))


def _refuse(is_wrong: Flags, problem: str) -> None:
    if is_wrong.any():
        raise ValueError(f"row {is_wrong.argmax():,} of the log {problem}")
