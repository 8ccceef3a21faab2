"""KL-UCB-Transfer: Prevost, Mathieu and Maillard (ACML 2025).

For one arm, n online pulls have the mean x, m offline samples have the mean y, and V bounds the shift.
kl₊(p, q) is the divergence of the reward law where q > p, and 0 elsewhere.
"""

import math
from dataclasses import dataclass

from numpy.random import Generator

from agents.policies.divergence import LAST_STEP, MAX_STEPS, bernoulli_kl, bernoulli_kl_slope, upper_bound
from agents.policies.levels import LevelAgent
from agents.policies.state import State


def transfer_bound(state: State, arm: int, level: float) -> float:
    """The largest q with n·kl₊(x, q) + m·kl₊(y, q − V) ≤ level: their equation (4)."""
    n, x = state.pulls[arm], state.means[arm]
    m, y, bound = state.offline_counts[arm], state.offline_means[arm], state.bias_bound[arm]
    online = upper_bound(state, x, level / n)
    if m == 0 or online <= y + bound:
        return online
    offline = float(upper_bound(state, y, level / m) + bound)
    if offline <= x:
        return offline
    if not state.bernoulli:
        slack = 2 * state.sigma * state.sigma * level * (n + m) - n * m * (x - y - bound) * (x - y - bound)
        return float((n * x + m * (y + bound) + math.sqrt(max(slack, 0.0))) / (n + m))
    q = min(online, offline, 1 - 1e-15)
    for _ in range(MAX_STEPS):
        if q <= x or q - bound <= y:  # no level to spend
            break
        excess = n * bernoulli_kl(x, q) + m * bernoulli_kl(y, q - bound) - level
        step = max(excess, 0.0) / (n * bernoulli_kl_slope(x, q) + m * bernoulli_kl_slope(y, q - bound))
        q -= step
        if step <= LAST_STEP * min(q - max(x, y + bound), 1 - q):
            break
    return q


@dataclass(kw_only=True, eq=False)
class KLUCBTransfer(LevelAgent):
    """The largest mean that the online rewards and the bounded log together allow."""

    level: str = "log-t"
    level_scale: float = 1.05

    @staticmethod
    def _index(state: State, arm: int, t: int, rng: Generator) -> float:
        return transfer_bound(state, arm, state.shared["level"])
