"""An experiment's arguments, checked."""

import math
import warnings
from collections.abc import Iterable
from datetime import date
from typing import Any, NamedTuple

from offline_bandit_env.checks import MAX_HORIZON, check_goal, real_number, whole_number
from offline_bandit_env.instance import check_sigma
from offline_bandit_env.logs.periods import dates_of

MAX_ARMS = 1_000


class Settings(NamedTuple):
    agent: str
    min_share: float
    batch: int
    horizon: int | None
    sigma: float | None
    alpha: float
    seed: int
    name: str | None = None
    goal: str = "max"
    control: str | None = None
    cap: float | None = None
    window: int | None = None

    def checked(self) -> "Settings":
        cap: Any = self.cap
        return Settings(
            self.agent,
            real_number("min_share", self.min_share, 0, 1),
            whole_number("batch", self.batch, 1, MAX_HORIZON),
            None if self.horizon is None else whole_number("horizon", self.horizon, 1, MAX_HORIZON),
            None if self.sigma is None else check_sigma(self.sigma),
            real_number("alpha", self.alpha, 1e-12, 0.5),
            whole_number("seed", self.seed, 0, 2**53),
            None if self.name is None else str(self.name),
            check_goal(self.goal),
            None if self.control is None else str(self.control),
            None if cap is None else math.inf if cap in (math.inf, "inf") else real_number("cap", cap, 1e-15),
            None if self.window is None else whole_number("window", self.window, 0, 10_000),
        )

    def check_room_for(self, n_arms: int) -> None:
        whole_number("the number of arms, from the logs or from arms,", n_arms, 2, MAX_ARMS)
        if (floor := self.min_share) * n_arms > 1 + 1e-9:
            raise ValueError(f"min_share {floor:g} for {n_arms} arms is more than all the traffic; at most 1/{n_arms}")


def day_numbers(periods: list[str]) -> list[int]:
    if all(period.isdecimal() for period in periods):
        return [*map(int, periods)]
    if days := dates_of(periods):
        return [*map(date.toordinal, days)]
    raise ValueError(f"with a window, every period must be a date, or every one a day's number; got {periods[-3:]!r}")


def arm_names(what: str, arms: Iterable[str]) -> list[str]:
    if isinstance(arms, str) or not isinstance(arms, Iterable):
        raise ValueError(f"{what} must be a list of arm names, not {arms!r}")
    return [str(arm) for arm in arms]


def arms_in_play(arms: Iterable[str] | None, offline: tuple[str, ...], online: tuple[str, ...]) -> list[str]:
    logged, running = list(dict.fromkeys(offline + online)), set(online)
    if arms is None:
        if online and (idle := [arm for arm in offline if arm not in running]):
            message = (
                f"only in the old log, yet in play: {', '.join(idle[:10])}. To retire an arm, list the others in --arms"
            )
            warnings.warn(f"{message} (arms= in Python)", stacklevel=3)
        return logged
    names = arm_names("arms", arms)
    listed = set(names)
    if len(listed) < len(names) or "" in listed:
        raise ValueError(f"arms must be different, non-empty names, not {names!r:.80}")
    if unused := [arm for arm in logged if arm not in listed]:
        warnings.warn(f"left out, as they are not among the arms: {', '.join(unused[:10])}", stacklevel=3)
    return names
