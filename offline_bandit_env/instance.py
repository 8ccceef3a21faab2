"""One bandit problem: the truth that agents never see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env.checks import (
    MAX_ARMS,
    MAX_COUNT,
    MAX_MAGNITUDE,
    Floats,
    Integers,
    per_arm,
    real_number,
    whole_number,
)
from offline_bandit_env.laws import LAWS, check_reward_law


@dataclass(frozen=True, init=False, eq=False)
class Instance:
    """True means, the size of the log and the bias bound, as read-only arrays of one value an arm."""

    online_means: Floats
    offline_means: Floats
    offline_counts: Integers
    bias_bound: Floats
    arms: tuple[str, ...]
    reward_law: str
    sigma: float

    def __init__(
        self,
        online_means: ArrayLike,
        offline_means: ArrayLike,
        offline_counts: ArrayLike,
        bias_bound: ArrayLike | Sequence[float | str] = math.inf,
        arms: Sequence[str] | None = None,
        reward_law: str = "gaussian",
        sigma: float | None = None,
    ) -> None:
        check_reward_law(reward_law)
        n_arms = count_arms(online_means)
        low, high = LAWS[reward_law].support
        law = f"{reward_law.capitalize()} " if low > -MAX_MAGNITUDE else ""
        counts = per_arm("offline_counts", offline_counts, n_arms, 0, MAX_COUNT, shared=True)
        if (counts % 1).any():
            raise ValueError(f"offline_counts must be whole numbers, not {counts[counts % 1 > 0][0]:g}")
        arrays = {
            "online_means": per_arm(f"{law}online_means", online_means, n_arms, low, high),
            "offline_means": per_arm(f"{law}offline_means", offline_means, n_arms, low, high),
            "offline_counts": counts.astype(np.int64),
            "bias_bound": per_arm("bias_bound", bias_bound, n_arms, 0, math.inf, shared=True),
        }
        names = tuple(map(str, range(n_arms) if arms is None else arms))
        if len(names) != n_arms or len(set(names)) != n_arms:
            raise ValueError(f"arms must be {n_arms} different names, not {names!r:.80}")
        scale = LAWS[reward_law].sigma if sigma is None else check_sigma(sigma)
        _filled(self, **arrays, arms=names, reward_law=reward_law, sigma=scale)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Instance):
            return NotImplemented
        return all(np.array_equal(value, getattr(other, name)) for name, value in vars(self).items())

    @property
    def gaps(self) -> Floats:
        """Δ: what a pull of each arm loses against the best arm."""
        gaps: Floats = self.online_means.max() - self.online_means
        return gaps

    @property
    def shifts(self) -> Floats:
        """The offline mean less the online mean."""
        return self.offline_means - self.online_means

    @property
    def invalid_arms(self) -> tuple[str, ...]:
        """The arms that have offline data and shift by more than their bound."""
        # The slack absorbs rounding: abs(0.5 - 0.8) is above 0.3.
        slack = 1e-12 * (np.abs(self.online_means) + np.abs(self.offline_means))
        invalid = (np.abs(self.shifts) > self.bias_bound + slack) & (self.offline_counts > 0)
        return tuple(self.arms[arm] for arm in np.flatnonzero(invalid))


def unchecked_instance(**fields: Any) -> Instance:
    """From fields known to be right. Checking them would take as long as the rest of a reset."""
    return _filled(Instance.__new__(Instance), **fields)


def _filled(instance: Instance, **fields: Any) -> Instance:
    vars(instance).update(fields)
    for array in (instance.online_means, instance.offline_means, instance.offline_counts, instance.bias_bound):
        array.setflags(write=False)
    return instance


def count_arms(online_means: Any) -> int:
    if isinstance(online_means, str) or not hasattr(online_means, "__len__"):
        raise ValueError(f"online_means must be a list with one value an arm, not {online_means!r:.80}")
    return whole_number("the number of arms", len(online_means), 2, MAX_ARMS)


def check_sigma(sigma: object) -> float:
    return real_number("sigma", sigma, 1 / MAX_MAGNITUDE)
