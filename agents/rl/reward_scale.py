"""Rewards of a size that suits a network."""

import math
from typing import NamedTuple, SupportsFloat

import numpy as np

from offline_bandit_env import Transitions
from offline_bandit_env.checks import Floats
from offline_bandit_env.core import Info

OUTLIER_GAP = 3  # the gap above a penalty, as a multiple of the spread of all better rewards
NOISY_RANGE = 16  # in a range of at most so many σ, a penalty hides no difference that the noise does not


class RewardScale(NamedTuple):
    """Takes `centre` to 0 and `unit` to 1, and counts no reward as below `floor`."""

    centre: float
    unit: float
    floor: float = -math.inf

    def __call__(self, rewards: SupportsFloat | Floats) -> Floats:
        """Of one reward or of many."""
        return np.asarray((np.maximum(np.asarray(rewards, float), self.floor) - self.centre) / self.unit)


def sample_size(info: Info) -> int:
    """The random steps that the scale needs where there is no log."""
    if "reward_range" not in info:
        return 0 if info["reward_law"] == "bernoulli" else 10
    return 100 if np.ptp(info["reward_range"]) > NOISY_RANGE * info["sigma"] else 0


def reward_scale(info: Info, sample: Transitions | None) -> RewardScale:
    """An MDP's mean rewards are brought to ±0.5. A bandit's have no known range, so its noise is brought to 0.5.

    A constant may be taken from the rewards only because all episodes are equally long, in the log too.
    """
    if "reward_range" not in info:
        nearest_to_zero = np.clip(0, sample.rewards.min(), sample.rewards.max()) if sample else 0
        return RewardScale(float(nearest_to_zero), 2 * info["sigma"])
    lowest, highest = info["reward_range"]
    robust = _without_penalties(info, sample) if sample else None
    return robust or RewardScale((lowest + highest) / 2, (highest - lowest) or 1.0)


def _without_penalties(info: Info, sample: Transitions) -> RewardScale | None:
    """The scale of the other rewards, if some lie far below them and every state has an action that avoids those."""
    lowest, highest = info["reward_range"]
    sigma = info["sigma"]
    states = np.unique(sample.observations, axis=0, return_inverse=True)[1].ravel()
    counts = np.zeros((states.max() + 1, sample.actions.max() + 1))
    totals = np.zeros_like(counts)
    np.add.at(counts, (states, sample.actions), 1)
    np.add.at(totals, (states, sample.actions), sample.rewards)
    means = totals / np.maximum(counts, 1)
    unavoidable = means[counts.all(axis=1)].max(axis=1).min(initial=math.inf)
    means = means[counts > 0]
    margins = 2 * sigma / np.sqrt(counts[counts > 0])

    levels = np.sort(np.append(means, lowest))[::-1]
    spreads = np.maximum(highest - levels[:-1], 2 * sigma)
    is_cut = (-np.diff(levels) > OUTLIER_GAP * spreads) & (spreads > 0) & (levels[:-1] <= unavoidable)
    if not is_cut.any():
        return None
    low = (means + margins)[means >= levels[is_cut.argmax()]].min()
    centre = (low + highest) / 2
    unit = max(highest - low, 2 * sigma)
    # The floor costs twice what an episode can earn, so a penalty that is raised to it is still clearly worth avoiding.
    return RewardScale(centre, unit, floor=centre - 2 * info["episode_length"] * unit)
