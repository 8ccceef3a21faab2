"""Which policy takes which shortcut."""

from typing import Any

from agents.engine.cached_lines import lines_shortcut
from agents.engine.streaks import Shortcut, general_shortcut
from agents.policies.adaptive import AdaMinUCB, AdaUCB
from agents.policies.agent import Policy
from agents.policies.transfer import KLUCBTransfer
from agents.policies.ucb import HUCB1, UCB1, UCBS, MinUCB, PureUCB


def shortcut_of(policy: Policy) -> Shortcut | None:
    """A subclass may have changed the index, and a guard may raise it at any pull."""
    rules: Any = policy.to_rules()
    if type(policy) in (MinUCB, PureUCB, UCB1):
        return lines_shortcut(rules.moves)
    if type(policy) in (UCBS, HUCB1, KLUCBTransfer, AdaUCB, AdaMinUCB) and not getattr(policy, "guard", False):
        return general_shortcut(rules.moves, *rules.index_parts)
    return None
