"""The name of each policy."""

import dataclasses
import difflib
from typing import Any

from agents.policies.adaptive import AdaMinUCB, AdaUCB
from agents.policies.agent import Policy
from agents.policies.arrow import ArrowCB
from agents.policies.auto import AutoUCB
from agents.policies.linear import AutoLinUCB, LinArrowCB, LinMinUCB, LinThompson, LinUCB, WarmLinUCB
from agents.policies.replay import ArtificialReplay, MonUCB
from agents.policies.robust import RobustThompson
from agents.policies.simple import EpsilonGreedy, OfflineGreedy, Uniform
from agents.policies.thompson import PowerThompson, Thompson, WarmThompson
from agents.policies.transfer import KLUCBTransfer
from agents.policies.ucb import HUCB1, UCB1, UCBS, MinUCB, PureUCB

POLICIES: dict[str, type[Policy]] = {
    "auto-ucb": AutoUCB,
    "ada-min-ucb": AdaMinUCB,
    "min-ucb": MinUCB,
    "pure-ucb": PureUCB,
    "ucbs": UCBS,
    "hucb1": HUCB1,
    "ucb1": UCB1,
    "ada-ucb": AdaUCB,
    "kl-ucb-transfer": KLUCBTransfer,
    "thompson": Thompson,
    "warm-thompson": WarmThompson,
    "power-thompson": PowerThompson,
    "robust-thompson": RobustThompson,
    "mon-ucb": MonUCB,
    "artificial-replay": ArtificialReplay,
    "arrow-cb": ArrowCB,
    "epsilon-greedy": EpsilonGreedy,
    "offline-greedy": OfflineGreedy,
    "uniform": Uniform,
    "auto-lin-ucb": AutoLinUCB,
    "lin-min-ucb": LinMinUCB,
    "lin-ucb": LinUCB,
    "lin-thompson": LinThompson,
    "warm-lin-ucb": WarmLinUCB,
    "lin-arrow-cb": LinArrowCB,
}
SUITE_AGENTS = "auto-ucb,robust-thompson,ada-min-ucb,min-ucb,warm-thompson"  # a suite's default


def agent_names() -> list[str]:
    """The names that `make_agent` accepts."""
    return list(POLICIES)


def make_agent(name: str, /, **options: Any) -> Policy:
    """The named agent. Keywords are its options."""
    if name not in agent_names():
        nearest = difflib.get_close_matches(str(name).lower(), POLICIES)
        hint = f"did you mean {' or '.join(map(repr, nearest))}?" if nearest else f"choose from {', '.join(POLICIES)}"
        raise ValueError(f"unknown agent {name!r}; {hint}")
    known = [field.name for field in dataclasses.fields(POLICIES[name])]
    for option in options.keys() - known:
        raise ValueError(f"{name} has no option {option!r}; it has {', '.join(known) or 'none'}")
    return POLICIES[name](**options)
