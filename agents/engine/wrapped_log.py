"""The log as an agent behind wrappers must get it: in the wrapped spaces, or not at all."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any, NoReturn, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import ActionWrapper, ObservationWrapper, RewardWrapper
from gymnasium.wrappers import NormalizeReward, StickyAction

from offline_bandit_env import Transitions
from offline_bandit_env.core import GymEnv, Info, Wrapper, offline_env_in, wrappers_of
from offline_bandit_env.data import Batch, leaves, mapped, stacked

PARTS = ("observation", "action", "reward")  # each is the method by which a wrapper of that kind changes it
SUMMARIES = ("offline_sample_means", "offline_transition_counts")
ROWS_TRIED_TWICE = 50


class WrappedLog:
    """Hands over the reset info of one run, and sees that the agent's log fits its steps."""

    def __init__(self, env: GymEnv, info: Info) -> None:
        self._inner = offline_env_in(env)
        self._info = info
        own = self._inner.current_draw.info
        data = info.get("offline_data"), own.get("offline_data")
        is_converted = data[0] is not data[1] and (type(data[0]) is not type(data[1]) or data[0] != data[1])
        is_converted |= any(key in own and not np.array_equal(info.get(key, ()), own[key]) for key in SUMMARIES)
        wrappers = [] if is_converted else wrappers_of(env)
        self._changers = {part: _changers(wrappers, part) for part in PARTS}
        # A wrapper of no known kind shows what it changes only in its steps.
        has_own_step = any(type(wrapper).step is not gymnasium.Wrapper.step for wrapper in wrappers)
        self._watched = set(PARTS if has_own_step else ())
        if any(isinstance(wrapper, StickyAction) for wrapper in wrappers):
            self._watched.discard("action")
        if self._inner.problem_spec.observes_rewards:  # such an observation is no part of the log
            self._changers["observation"] = []
            self._watched.discard("observation")
        self._is_wrapped = bool(wrappers)
        self._parts_read: set[str] = set()

    def info(self, own_wrappers: Sequence[Wrapper] = ()) -> Info:
        changers = {part: self._changers[part] + _changers(own_wrappers, part) for part in PARTS}
        if not self._is_wrapped and not any(changers.values()):
            return self._info
        reader = _Reader(changers, self._parts_read)
        units = _reward_units(self._info, changers["reward"])
        info = self._info | (units or {})
        if "offline_data" in info:
            info["offline_data"] = _Data(info["offline_data"], reader)
        return _Info(info, reader, knows_sigma=units is not None)

    def check_step(self, observation: object, action: object, reward: SupportsFloat | None) -> None:
        """Given the step as the agent saw it. A reward that is delayed is None."""
        if not self._watched:
            return
        for part, seen in zip(PARTS, (observation, action, reward), strict=True):
            if seen is None or part not in self._parts_read or part not in self._watched:
                continue
            own = self._inner.latest_outcome(part)
            if own is seen and not self._changers[part]:  # the usual case, which must cost next to nothing
                continue
            if not _is_same(_Reader(self._changers, set()).converted(part, stacked([own])), seen):
                _refuse("a wrapper", part)


def _changers(wrappers: Sequence[Wrapper], part: str) -> list[Wrapper]:
    def changes(wrapper: Wrapper) -> bool:
        if part == "reward":
            return isinstance(wrapper, RewardWrapper | NormalizeReward)
        if part == "observation":
            return isinstance(wrapper, ObservationWrapper) or wrapper.observation_space != wrapper.env.observation_space
        return isinstance(wrapper, ActionWrapper) and not isinstance(wrapper, StickyAction)  # which only adds noise

    return [wrapper for wrapper in reversed(wrappers) if changes(wrapper)]


def _is_same(own: Any, seen: Any) -> bool:
    """A wrapper may have stored it in single precision."""
    first, second = (
        np.concatenate([np.asarray(part, "f4").ravel() for part in leaves(value)]) for value in (own, seen)
    )
    return np.array_equal(first, second)


def _refuse(name: str, part: str) -> NoReturn:
    raise ValueError(
        f"{name} changes the {part}s, and the offline log that this agent reads cannot be changed to fit. Take the "
        "wrapper off, or use an agent that ignores the log"
    )


def _reward_units(info: Info, changers: list[Wrapper]) -> Info | None:
    """The entries that change with the rewards' units. None unless the wrappers only scale and shift the rewards."""
    if not changers or "sigma" not in info:
        return {}
    lowest, highest = info.get("reward_range", (0, 1))
    with suppress(Exception), np.errstate(all="raise"):  # a wrapper may refuse to be copied, or these made-up rewards
        given = np.linspace(lowest - info["sigma"], highest + info["sigma"], 5)
        changed = given
        for wrapper in changers:
            changed = _converted(copy.deepcopy(wrapper, {id(wrapper.env): wrapper.env}), "reward", changed)
        slope, intercept = np.polyfit(given, changed, 1)
        if _is_same(given, changed):
            return {}
        if np.allclose(changed, slope * given + intercept, rtol=0, atol=1e-6 * np.ptp(changed)):
            units = {"sigma": float(abs(slope) * info["sigma"]), "reward_law": "gaussian"}
            ends = tuple(sorted(float(slope * end + intercept) for end in (lowest, highest)))
            return units | {"reward_range": ends} if "reward_range" in info else units
    return None


def _converted(wrapper: Wrapper, part: str, rows: Batch) -> Batch:
    """Refused unless the wrapper applies one fixed function, as running statistics and stacked frames do not."""
    base = ObservationWrapper if part == "observation" else RewardWrapper
    if type(wrapper).step is not base.step:
        _refuse(type(wrapper).__name__, part)

    def convert(most: int | None) -> Batch:
        own = mapped(lambda array: array[:most].copy(), rows)
        return stacked([getattr(wrapper, part)(mapped(itemgetter(row), own)) for row in range(len(leaves(own)[0]))])

    pairs = zip(leaves(convert(ROWS_TRIED_TWICE)), leaves(convert(ROWS_TRIED_TWICE)), strict=True)
    if any(first.dtype == object or not np.array_equal(first, second) for first, second in pairs):
        _refuse(type(wrapper).__name__, part)
    return convert(None)


class _Reader:
    """The two ways in which an agent gets a part of the log. Both note that it was read."""

    def __init__(self, changers: dict[str, list[Wrapper]], parts_read: set[str]) -> None:
        self.changers = changers
        self._parts_read = parts_read

    def unchanged(self, *parts: str) -> None:
        for part in parts:
            for wrapper in self.changers[part]:
                _refuse(type(wrapper).__name__, part)
        self._parts_read.update(parts)

    def converted(self, part: str, rows: Any) -> Any:
        for wrapper in self.changers[part]:
            rows = _converted(wrapper, part, rows)
        self._parts_read.add(part)
        return rows


class _Info(dict[str, Any]):
    def __init__(self, info: Info, reader: _Reader, knows_sigma: bool) -> None:
        super().__init__(info)
        self._reader = reader
        self._knows_sigma = knows_sigma
        self._summarised = PARTS if info["kind"] == "mdp" else ("action", "reward")  # an MDP's are by state
        if any(reader.changers[part] for part in self._summarised):
            for key in SUMMARIES:  # or else a plain copy would hand them over
                self.pop(key, None)

    def __getitem__(self, key: str) -> Any:
        if key in SUMMARIES:
            self._reader.unchanged(*self._summarised)
        elif key == "sigma" and not self._knows_sigma:
            warnings.warn("the agent reads σ, which is that of the rewards before a wrapper changed them", stacklevel=1)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def copy(self) -> "_Info":
        return _Info(self, self._reader, self._knows_sigma)


class _Data:
    """Stands in for the "offline_data" of any env."""

    def __init__(self, data: Any, reader: _Reader) -> None:
        self._data = data
        self._reader = reader

    def transitions(self, max_rows: int | None = None) -> Transitions:
        self._reader.unchanged("action")
        log: Transitions = self._data.transitions(max_rows)
        return replace(
            log,
            observations=self._reader.converted("observation", log.observations),
            rewards=self._reader.converted("reward", log.rewards),
            next_observations=self._reader.converted("observation", log.next_observations),
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._data, name)
        if name in ("contexts", "rewards"):
            return self._reader.converted("reward" if name == "rewards" else "observation", value)
        if name != "feature_names":
            self._reader.unchanged("action", "reward")
        return value

    def __getitem__(self, arm: int) -> Any:
        self._reader.unchanged("action", "reward")
        return self._data[arm]

    def __len__(self) -> int:
        return len(self._data)

    def __copy__(self) -> "_Data":
        return _Data(copy.copy(self._data), self._reader)
