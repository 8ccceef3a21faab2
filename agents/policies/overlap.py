"""H(a) = Σ_j min(s_a, √(s_a·s_j)) over all arms j, where s is an arm's size.

It is a running sum like an arm's total, so that a round costs O(K). The roots lie on a fine binary grid, which makes
the sum exact: arms with the same data tie, whatever the order of their pulls.
"""

import math

from agents.policies.state import State

FIELDS = ("root", "overlap")
GRID = 2.0**30


def overlap(state: State, arm: int) -> float:
    return float(state.memory[arm]["root"] * state.memory[arm]["overlap"])


def set_size(state: State, arm: int, size: float) -> None:
    old, new = state.memory[arm]["root"], math.ceil(math.sqrt(size) * GRID) / GRID
    state.memory[arm]["root"] = new
    own = 0.0
    for other in range(len(state.pulls)):
        memory = state.memory[other]
        memory["overlap"] += min(memory["root"], new) - min(memory["root"], old)
        own += min(memory["root"], new)
    state.memory[arm]["overlap"] = own
