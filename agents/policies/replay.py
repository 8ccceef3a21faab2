"""MonUCB and Artificial Replay: Banerjee, Sinclair, Tambe, Xu and Yu (2022).

σ is the noise of a reward, and T the horizon. An arm's index is the least value that mean + σ√(2 ln T/count) has
had, over its offline samples and then its online ones.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from agents.policies.levels import ScaledLevelAgent
from agents.policies.state import Floats, State

CHUNK = 2**16
MAX_REPLAYED = 250_000_000


def _feed(state: State, arm: int, reward: float) -> None:
    """Lower the arm's index to mean + σ√(2 ln T/count), if that is its least value so far."""
    memory = state.memory[arm]
    memory["count"] += 1
    memory["total"] += reward
    bound = memory["total"] / memory["count"] + state.shared["radius"] / math.sqrt(memory["count"])
    memory["least"] = min(memory["least"], bound)


def _samples(state: State, info: Mapping[str, Any]) -> Iterator[Floats]:
    """Each arm's log in turn. A copy draws it, as the original would keep them all."""
    if state.offline_rows:
        _, actions, rewards = state.offline_rows
        return (rewards[actions == arm] for arm in range(len(state.pulls)))
    return (copy.copy(info["offline_data"])[arm] for arm in range(len(state.pulls)))


def _feed_all(state: State, arm: int, samples: Floats, floor: float = -math.inf) -> None:
    """`_feed` each sample, but stop once the index is below `floor`."""
    memory = state.memory[arm]
    for first in range(0, len(samples), CHUNK):
        totals = np.cumsum(np.append(memory["total"], samples[first : first + CHUNK]))[1:]
        counts = first + np.arange(1, len(totals) + 1)
        bounds = np.minimum.accumulate(totals / counts + state.shared["radius"] / np.sqrt(counts))
        last = min(int((bounds >= floor).sum()), len(bounds) - 1)
        memory["count"], memory["total"] = counts[last], totals[last]
        memory["least"] = min(memory["least"], bounds[last])
        if bounds[last] < floor:
            return


class MonUCB(ScaledLevelAgent):
    """A UCB index that never rises, started on the whole log."""

    _log_use = "trusts"
    _pulls_each_arm_first = False
    _memory = ("least", "count", "total", "first_sample")
    _shared = ("radius",)
    _learn = staticmethod(_feed)

    def _initial_state(self, info: Mapping[str, Any], rng: Generator) -> State:
        state = super()._initial_state(info, rng)
        return self._with_log(state, _samples(state, info))

    def _with_log(self, state: State, samples: Iterable[Floats]) -> State:
        self._read(state, samples)
        return state

    def _read(self, state: State, logs: Iterable[Floats], floor: float = -math.inf) -> None:
        state.shared["radius"] = state.sigma * math.sqrt(2 * self.level_scale * math.log(state.horizon))
        state.memory["least"], state.memory["count"], state.memory["total"] = math.inf, 0, 0
        for arm, samples in enumerate(logs):
            _feed_all(state, arm, samples, floor)

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        return float(state.memory[arm]["least"])

    def _level_formula(self) -> str:
        return self._scaled("ln T")


class ArtificialReplay(MonUCB):
    """Plays as mon-ucb, but reads an offline sample only when it asks for that arm."""

    def _with_log(self, state: State, samples: Iterable[Floats]) -> State:
        """The state's table holds the log's samples, arm after arm."""
        if (size := int(state.offline_counts.sum())) > MAX_REPLAYED:
            raise ValueError(f"the log has {size:,} samples, and artificial-replay holds at most {MAX_REPLAYED:,}")
        table, ends = np.empty(size), np.cumsum(state.offline_counts).astype(int)
        logs = np.split(table, ends[:-1])
        for place, drawn in zip(logs, samples, strict=True):
            place[:] = drawn
        state.memory["first_sample"] = ends - state.offline_counts
        # The first round would ask for each arm until it falls below the index that wins in the end. One sample
        # at a time, that takes minutes for many arms.
        self._read(state, logs)
        self._read(state, logs, floor=state.memory["least"].max())
        return state._replace(table=table)

    @staticmethod
    def _prepare(state: State, t: int, rng: Generator) -> None:
        while True:
            largest, wanted = -math.inf, -1
            for arm in range(len(state.pulls)):
                memory = state.memory[arm]
                if memory["least"] > largest:
                    largest, wanted = memory["least"], -1
                if memory["least"] == largest and memory["count"] < state.offline_counts[arm]:
                    wanted = arm
            if wanted < 0:
                return
            memory = state.memory[wanted]
            _feed(state, wanted, state.table[int(memory["first_sample"] + memory["count"])])
