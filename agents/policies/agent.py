"""The agent interface, and the agent that plays an index function step by step."""

import dataclasses
import hashlib
import math
import numbers
import operator
import os
import struct
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.random import Generator

from agents.policies.rounds import NAN_INDEX, Round, round_of
from agents.policies.state import Fields, Floats, LogUse, State, initial_state
from agents.policies.streaks import LeadLine, lead_line_of

_REAL = (float, numbers.Real, np.bool_)  # float first, as the abstract class is slow to answer


class Agent(Protocol):
    """Any object with these three methods is an agent."""

    def reset(self, info: dict[str, Any], seed: int | None = None) -> None: ...

    def act(self, observation: Any) -> int: ...

    def update(self, action: int, reward: float) -> None: ...


def reseed(rng: Generator, seed: int | None) -> None:
    """Restart an SFC64 generator. Hashing keeps its stream apart from that of an env with the same seed."""
    digest = os.urandom(32) if seed is None else hashlib.sha256(f"agent {seed}".encode()).digest()
    words = struct.unpack("<4Q", digest)
    rng.bit_generator.state = {"bit_generator": "SFC64", "state": {"state": words}, "has_uint32": 0, "uinteger": 0}


@dataclasses.dataclass(kw_only=True, eq=False)
class IndexAgent:
    """Pulls an arm of the largest index, with ties broken at random.

    A policy is a subclass: its dataclass fields are its options, and its static methods are plain
    functions that Numba can compile.
    """

    _log_use: ClassVar[LogUse] = "bounds"
    _pulls_each_arm_first: ClassVar[bool] = True
    _memory: ClassVar[Fields] = ()
    _shared: ClassVar[Fields] = ()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
                setattr(self, name, value.item())

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        raise NotImplementedError

    def _table(self, state: State, info: Mapping[str, Any]) -> Floats:
        """What the policy will find in `state.table`."""
        return state.table

    def _start(self, state: State) -> None:
        """Runs at each reset, and is never compiled."""

    @staticmethod
    def _prepare(state: State, t: int, rng: Generator) -> None:
        """Runs once a round, before the indices."""

    @staticmethod
    def _refresh(state: State, arm: int) -> None:
        """Runs whenever the arm's pulls or mean have changed."""

    @staticmethod
    def _learn(state: State, arm: int, reward: float) -> None:
        """Runs on each reward, for a policy that depends on their order."""

    def _level_formula(self) -> str | None:
        """The exploration level, for tables, where the policy has one."""
        return None

    def reset(self, info: Mapping[str, Any], seed: int | None = None) -> None:
        """Start an episode from the info of `env.reset()`."""
        values = [(name, getattr(self, name)) for name in self.__dataclass_fields__ if name[0] != "_"]
        options = {name: float(value) for name, value in values if isinstance(value, _REAL)}
        state = initial_state(info, self._log_use, options, self._memory, self._shared)
        self._state = state._replace(table=self._table(state, info))
        # Reseeded and not replaced, since compiled code is slow to take hold of a new generator.
        self._rng: Generator = vars(self).get("_rng") or Generator(np.random.SFC64(0))
        reseed(self._rng, seed)
        self._t = 1
        self._start(self._state)

    def act(self, observation: Any = None) -> int:
        """The arm to pull. An index policy keeps its own statistics, and reads no observation."""
        arm = self._round().choose(self._started(), self._t, self._rng)
        if arm == NAN_INDEX:
            raise self._nan_error(self._t)
        return arm

    def update(self, action: int, reward: float) -> None:
        """Learn one reward."""
        state, arm = self._started(), self._arm(action)
        if not math.isfinite(reward):
            raise ValueError(f"the reward must be finite, not {reward!r}")
        if state.bernoulli and not 0 <= reward <= 1:
            raise ValueError(f"a Bernoulli reward must be in [0, 1], not {reward!r}")
        self._t += int(state.pulls[arm] == state.counts[arm])  # a deferred pull has had its round
        self._round().observe(state, arm, float(reward))

    def defer(self, action: int) -> None:
        """Count a pull whose reward will come later, so that the rest of a batch spreads out."""
        self._round().defer(self._started(), self._arm(action), 1.0)
        self._t += 1

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if "_state" in attributes:  # an unpickled record silently drops what is written to it
            options, shared = (np.array([record])[0] for record in (self._state.options, self._state.shared))
            self._state = self._state._replace(options=options, shared=shared)

    def _round(self) -> Round:
        return round_of(self._index, self._prepare, self._refresh, self._learn, self._pulls_each_arm_first)

    def _lead_line(self) -> LeadLine | None:
        """For a class that defines `_inverse` itself. An inherited one may not fit a subclass's index."""
        inverse = vars(type(self)).get("_inverse")
        return None if inverse is None else lead_line_of(self._index, self._prepare, inverse.__func__)

    def _started(self) -> State:
        if "_state" not in vars(self):
            raise ValueError(f"{type(self).__name__} was used before reset(info)")
        return self._state

    def _arm(self, action: int) -> int:
        arm, n_arms = operator.index(action), len(self._state.pulls)
        if not 0 <= arm < n_arms:
            raise ValueError(f"action {arm} is out of range: the arms are 0 to {n_arms - 1}")
        return arm

    def _nan_error(self, t: int) -> ValueError:
        return ValueError(f"the index of {type(self).__name__} is NaN in round {t:,}")


def check_option(name: str, value: object, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) <= high:
        raise ValueError(f"{name} must be a number above 0 and at most {high:g}, not {value!r}")
