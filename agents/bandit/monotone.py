"""MonUCB and Artificial Replay: Banerjee, Sinclair, Tambe, Xu and Yu (2022).

σ is the noise of a reward, and T the horizon. An arm's index is the least value that mean + σ√(2 ln T/count) has
had, over its offline samples and then its online ones.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.arms import constant_reader
from agents.bandit.ucb import scaled_formula
from agents.core import NO_ACTION, Floats, Info, Integers, Policy, Transition, best_action

CHUNK = 2**16
MAX_REPLAYED = 250_000_000


class MonotoneState(NamedTuple):
    counts: Floats
    totals: Floats
    indices: Floats
    radius: float  # σ√(2 ln T)
    # For `artificial-replay` alone.
    offline_samples: Floats  # arm after arm
    starts: Integers  # where each arm's begin, and where the last arm's end


def _feed(state: MonotoneState, arm: int, reward: float) -> None:
    """Lower the arm's index to mean + σ√(2 ln T/count), if that is its least value so far."""
    state.counts[arm] += 1
    state.totals[arm] += reward
    bound = state.totals[arm] / state.counts[arm] + state.radius / math.sqrt(state.counts[arm])
    state.indices[arm] = min(state.indices[arm], bound)


def _feed_all(state: MonotoneState, arm: int, samples: Floats, floor: float) -> None:
    for first in range(0, len(samples), CHUNK):
        totals = np.cumsum(np.append(state.totals[arm], samples[first : first + CHUNK]))[1:]
        counts = first + np.arange(1, len(totals) + 1)
        bounds = np.minimum.accumulate(totals / counts + state.radius / np.sqrt(counts))
        last = min(int((bounds >= floor).sum()), len(bounds) - 1)
        state.counts[arm] = counts[last]
        state.totals[arm] = totals[last]
        state.indices[arm] = min(state.indices[arm], bounds[last])
        if bounds[last] < floor:
            return


def _offline_samples(info: Info) -> Iterator[Floats]:
    """Each arm's in turn. A copy of the dataset draws them, as the original would keep them all."""
    data = info["offline_data"]
    by_arm = data.rewards_by_arm if hasattr(data, "rewards_by_arm") else data
    return (copy.copy(by_arm)[arm] for arm in range(len(info["offline_counts"])))


def _select(state: MonotoneState, observation: Floats, t: int, rng: Generator) -> int:
    return best_action(state.indices, rng)


def _replay_and_select(state: MonotoneState, observation: Floats, t: int, rng: Generator) -> int:
    """While an arm of the largest index has an unread offline sample, that sample stands in for a pull."""
    while True:
        largest = -math.inf
        wanted = NO_ACTION
        for arm in range(len(state.indices)):
            if state.indices[arm] > largest:
                largest = state.indices[arm]
                wanted = NO_ACTION
            if state.indices[arm] == largest and state.starts[arm] + state.counts[arm] < state.starts[arm + 1]:
                wanted = arm
        if wanted == NO_ACTION:
            return best_action(state.indices, rng)
        _feed(state, wanted, state.offline_samples[state.starts[wanted] + int(state.counts[wanted])])


def _update(state: MonotoneState, transition: Transition) -> None:
    _feed(state, transition.action, transition.reward)


@dataclass(kw_only=True, eq=False)
class MonUCB(PolicyAgent[MonotoneState]):
    """A monotone upper confidence bound (UCB), with a warm start from the whole log.

    Its name is "mon-ucb". It is Algorithm 2 of Banerjee, Sinclair, Tambe, Xu and Yu (2022). With the symbols and the
    `level_scale` of `MinUCB`, an arm's index is the smallest value that mean + σ√(2 ln T/count) has taken, over its
    offline samples and then its online rewards. It trusts the log fully, and needs its single samples.
    """

    level_scale: float = option(1.0)

    def to_policy(self) -> Policy[MonotoneState]:
        formula = scaled_formula(self.level_scale, "ln T")
        policy = Policy(self._init, _select, _update, reader=constant_reader, exploration=formula)
        return policy._replace(indices=lambda state: state.indices)

    def _init(self, info: Info, rng: Generator) -> MonotoneState:
        return self._fed(info, _offline_samples(info))

    def _fed(self, info: Info, by_arm: Iterable[Floats], floor: float = -math.inf) -> MonotoneState:
        n_arms = len(info["offline_counts"])
        state = MonotoneState(
            counts=np.zeros(n_arms),
            totals=np.zeros(n_arms),
            indices=np.full(n_arms, math.inf),
            radius=float(info["sigma"]) * math.sqrt(2 * self.level_scale * math.log(info["horizon"])),
            offline_samples=np.empty(0),
            starts=np.empty(0, dtype=np.int64),
        )
        for arm, samples in enumerate(by_arm):
            _feed_all(state, arm, samples, floor)
        return state


class ArtificialReplay(MonUCB):
    """mon-ucb that reads an offline sample only when it would pull that arm.

    Its name is "artificial-replay". It is Algorithm 1 of the paper of `MonUCB`, makes the same real pulls, and has the
    `level_scale` of `MinUCB`. It holds all the log's samples in memory, up to 250 million.
    """

    def to_policy(self) -> Policy[MonotoneState]:
        return super().to_policy()._replace(select=_replay_and_select)

    def _init(self, info: Info, rng: Generator) -> MonotoneState:
        starts = np.cumsum([0, *info["offline_counts"]]).astype(np.int64)
        if starts[-1] > MAX_REPLAYED:
            raise ValueError(f"artificial-replay holds at most {MAX_REPLAYED:,} samples, not {starts[-1]:,}")
        samples = np.empty(starts[-1])
        by_arm = np.split(samples, starts[1:-1])
        for own, drawn in zip(by_arm, _offline_samples(info), strict=True):
            own[:] = drawn
        # The first round would ask for each arm until it falls below the index that wins in the end. One sample
        # at a time, that takes minutes for many arms.
        winning_index = self._fed(info, by_arm).indices.max()
        return self._fed(info, by_arm, floor=winning_index)._replace(offline_samples=samples, starts=starts)
