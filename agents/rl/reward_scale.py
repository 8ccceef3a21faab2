"""Rewards of a size that suits a network."""

import math
from typing import NamedTuple, SupportsFloat

import numpy as np

from offline_bandit_env import Transitions
from offline_bandit_env.checks import Flags, Floats, Integers
from offline_bandit_env.core import Info

FAR = 3  # how many times further below the highest reward a penalty lies than the usual ones do
RAREST_REWARDS = 0.1  # rarer ones are scaled as if this share of the steps had one
NOISY_RANGE = 16  # in a range of at most so many σ, a penalty hides no difference that the noise does not


class RewardScale(NamedTuple):
    centre: float
    unit: float
    floor: float = -math.inf

    def __call__(self, rewards: SupportsFloat | Floats) -> Floats:
        return np.asarray((np.maximum(np.asarray(rewards, float), self.floor) - self.centre) / self.unit)


def sample_size(info: Info) -> int:
    if info["kind"] != "mdp":
        return 0 if info.get("reward_law") == "bernoulli" else 10
    return 100 if np.ptp(info["reward_range"]) > NOISY_RANGE * info["sigma"] else 0


def reward_scale(info: Info, sample: Transitions | None) -> RewardScale:
    """An MDP's mean rewards are brought to ±0.5. A bandit's have no known range, so its noise is brought to 0.5.

    A constant may be taken from the rewards only because all episodes are equally long, in the log too.
    """
    if info["kind"] != "mdp":
        nearest_to_zero = np.clip(0, sample.rewards.min(), sample.rewards.max()) if sample else 0
        return RewardScale(float(nearest_to_zero), 2 * info["sigma"])
    lowest, highest = info["reward_range"]
    robust = _without_penalties(info, sample) if sample else None
    return robust or RewardScale((lowest + highest) / 2, (highest - lowest) or 1.0)


def control_scale(sample: Transitions | None, suitable_sizes: tuple[float, float]) -> RewardScale:
    """For any other env. Its rewards are only multiplied, and only as far as their usual size does not suit."""
    sizes = abs(sample.rewards[sample.rewards != 0]) if sample else np.empty(0)
    if sample is None or not len(sizes):
        return RewardScale(0.0, 1.0)
    size = sizes.mean() * max(len(sizes) / len(sample), RAREST_REWARDS)
    return RewardScale(0.0, float(size / np.clip(size, *suitable_sizes)))


def _without_penalties(info: Info, sample: Transitions) -> RewardScale | None:
    """The scale of the other rewards, if the range reaches far below them and a policy can avoid what lies there."""
    lowest, highest = info["reward_range"]
    sigma = info["sigma"]
    seen = np.concatenate([sample.observations, sample.next_observations])
    states, next_states = np.unique(seen, axis=0, return_inverse=True)[1].reshape(2, -1)
    pairs = states, sample.actions
    counts = np.zeros((max(states.max(), next_states.max()) + 1, sample.actions.max() + 1))
    totals = np.zeros_like(counts)
    np.add.at(counts, pairs, 1)
    np.add.at(totals, pairs, sample.rewards)
    means = np.divide(totals, counts, out=np.full_like(totals, np.nan), where=counts > 0)
    usual = min(np.median(np.nanmax(means[np.unique(states)], axis=1)), means[means < highest].max(initial=lowest))

    depth = FAR * max(highest - usual, 2 * sigma)
    while FAR * depth < highest - lowest:
        if _can_avoid(means < highest - depth, pairs, next_states, counts):
            is_kept = means >= highest - depth
            low = (means[is_kept] + 2 * sigma / np.sqrt(counts[is_kept])).min()
            centre = (low + highest) / 2
            unit = max(highest - low, 2 * sigma)
            # The floor costs twice what an episode can earn, so a penalty that is raised to it is still worth avoiding.
            return RewardScale(centre, unit, floor=centre - 2 * info["episode_length"] * unit)
        depth *= FAR
    return None


def _can_avoid(is_bad: Flags, pairs: tuple[Integers, Integers], next_states: Integers, counts: Floats) -> bool:
    """Whether the states that have only bad actions are reached through bad actions alone.

    An action that mostly leads to such a state is bad too. A smaller risk must stay within the scale, as the Huber loss
    overlooks rare targets that lie far outside it.
    """
    while True:
        is_trap = np.asarray(is_bad.all(axis=1))
        trapped = np.zeros_like(counts)
        np.add.at(trapped, pairs, is_trap[next_states])
        is_new = (2 * trapped > counts) & ~is_bad
        if not is_new.any():
            return not trapped[~is_bad].any() and not np.delete(is_trap, next_states).any()
        is_bad = is_bad | is_new
