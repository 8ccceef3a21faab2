"""An experiment's arguments, checked."""

import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from agents.reporting.wording import named
from offline_bandit_env import Log, checks
from offline_bandit_env.checks import MAX_HORIZON, parse_spec, real_number, spec_text, unknown_name, whole_number

MAX_LIVE_ARMS = 1_000
VERDICT_AGENT = "auto-top-two"
GUARDED_AGENT = "ada-min-ucb[guard=true]"


class Settings(NamedTuple):
    """The keywords of `Experiment`, which explains them. The fields' names are part of the stored format."""

    agent: str = VERDICT_AGENT  # the one that sets the shares
    min_share: float = 0.0
    batch: int = 1000
    horizon: int | None = None
    sigma: float | None = None
    alpha: float = 0.05
    seed: int = 0
    name: str | None = None
    goal: str = "max"
    control: str | None = None
    cap: float | None = None
    window: int | None = None
    split: str | Mapping[str, float] | None = None  # once checked, the only text is "even"
    accept: tuple[str, ...] = ()
    aim: str = "winner"
    guard: bool = True  # whether arms that the old log rules out still get some traffic

    def checked(self) -> "Settings":
        return self._replace(
            min_share=real_number("min_share", self.min_share, 0, 1),
            batch=whole_number("batch", self.batch, 1, MAX_HORIZON),
            horizon=None if self.horizon is None else whole_number("horizon", self.horizon, 1, MAX_HORIZON),
            sigma=None if self.sigma is None else checks.check_sigma(self.sigma),
            alpha=real_number("alpha", self.alpha, 1e-12, 0.5),
            seed=whole_number("seed", self.seed, 0, 2**53),
            name=None if self.name is None else str(self.name),
            goal=checks.check_goal(self.goal),
            control=None if self.control is None else str(self.control),
            cap=None if self.cap is None else real_number("cap", self.cap, 1e-15, math.inf),
            window=None if self.window is None else whole_number("window", self.window, 0, 10_000),
            split=None if self.split is None else _checked_split(self.split),
            accept=tuple(self.accept),
        )

    def check_room_for(self, n_arms: int) -> None:
        whole_number("the number of arms, from the logs or from arms,", n_arms, 2, MAX_LIVE_ARMS)
        if self.min_share * n_arms > 1 + 1e-9:
            raise ValueError(f"min_share {self.min_share:g} for {n_arms} arms is too much; the limit is 1/{n_arms}")


def aim_and_agent(aim: str | None, agent: str | None, has_log: bool, has_bound: bool) -> tuple[str, str]:
    if agent is not None and parse_spec(agent)[0] == VERDICT_AGENT:
        return "winner", agent
    if aim is None:
        aim = "winner" if agent is None and not has_bound else "reward"
    if aim == "winner":
        return aim, VERDICT_AGENT
    if aim != "reward":
        raise unknown_name("aim", aim, ["winner", "reward"])
    if agent is None:
        agent = "auto-ucb" if has_log and not has_bound else "ada-min-ucb"
    name, options = parse_spec(agent)
    return aim, spec_text(name, {"guard": True} | options) if name == "ada-min-ucb" else agent


def _checked_split(split: object) -> str | dict[str, float]:
    if split == "even":
        return "even"
    if isinstance(split, str):
        split = checks.values_by_arm("--split", split)
    if not isinstance(split, Mapping):
        raise ValueError(f"split must be 'even' or a share for each arm, as in A=0.9,B=0.1, not {split!r:.80}")
    shares = {str(arm): _share(str(arm), share) for arm, share in split.items()}
    if not any(shares.values()):
        raise ValueError("split gives no arm a share")
    return shares


def _share(arm: str, share: object) -> float:
    if isinstance(share, str):
        with suppress(ValueError):
            share = float(share.removesuffix("%")) / 100 if share.endswith("%") else float(share)
    return real_number(f"the share of {arm} in split", share, 0)


def arms_in_play(arms: Iterable[str] | None, old: Log | None, new: Log | None) -> list[str]:
    """The arms given, or else those of the new log, or until that compares any, those of both. It warns of the rest."""
    offline = old.arms if old else ()
    online = new.arms if new else ()
    if offline and online and set(offline).isdisjoint(online):
        raise ValueError(f"the logs share no arm: the old log has {offline[:5]}, and the new one {online[:5]}")
    logged = list(dict.fromkeys(offline + online))
    running = set(online if len(online) > 1 else logged)
    names = [arm for arm in logged if arm in running] if arms is None else distinct_names(arms)
    if unused := sorted(set(logged) - set(names)):
        source = "the new log" if arms is None else "the list of arms"
        warnings.warn(f"left out, as {source} lacks them: {named(*unused)}. See --arms (arms= in Python)", stacklevel=3)
    return names


def distinct_names(arms: Iterable[str]) -> list[str]:
    if isinstance(arms, str) or not isinstance(arms, Iterable):
        raise ValueError(f"arms must be a list of arm names, not {arms!r:.80}")
    names = [str(arm) for arm in arms]
    if len(set(names)) < len(names) or "" in names:
        raise ValueError(f"arms must be different, non-empty names, not {names!r:.80}")
    return names
