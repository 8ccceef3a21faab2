"""Upper confidence bounds from the Kullback-Leibler divergence, and KL-UCB-Transfer (Prevost and others, ACML 2025).

For one arm, n online pulls have the mean x, m offline samples have the mean y, and V bounds the shift. L is the
exploration term. kl₊(p, q) is the divergence of the reward distribution where q > p, and 0 elsewhere.
"""

import math
from dataclasses import dataclass

from numpy.random import Generator

from agents.adapter import option
from agents.bandit.arms import Arms
from agents.bandit.ucb import UCBAgent, UCBState, exploration_term
from agents.core import Policy

# Newton's error is about the square of its last step, relative to the width of the bound.
LAST_STEP = 1e-4
NEWTON_STEPS = 50  # at most


def upper_bound(arms: Arms, mean: float, budget: float) -> float:
    """The largest q with kl(mean, q) ≤ budget, in the divergence of the rewards' distribution."""
    if arms.bernoulli:
        return bernoulli_upper_bound(mean, budget)
    return mean + arms.sigma * math.sqrt(2 * budget)


def bernoulli_kl(p: float, q: float) -> float:
    successes = p * math.log(p / q) if p > 0 else 0.0
    return successes + ((1 - p) * math.log((1 - p) / (1 - q)) if p < 1 else 0.0)


def bernoulli_kl_slope(p: float, q: float) -> float:
    return (q - p) / (q * (1 - q))


def bernoulli_upper_bound(p: float, budget: float) -> float:
    if budget < 1e-14 or p >= 1:
        return p
    # kl(p, q) ≥ (q − p)²/2v, where v is the largest variance between p and q. So this q is too high,
    # and on a convex function Newton's method then falls to the root without overshooting.
    q = p + math.sqrt(2 * budget * (p * (1 - p) if p > 0.5 else 0.25))
    q = min(q, p + budget + math.sqrt(budget * (budget + 2 * p)))
    if q > 0.99:
        q = min(q, 1 - (1 - p) * math.exp(-(budget - (p * math.log(p) if p > 0 else 0.0)) / (1 - p)))
        if q >= 1:
            return 1.0
    for _ in range(NEWTON_STEPS):
        step = (bernoulli_kl(p, q) - budget) / bernoulli_kl_slope(p, q)
        q -= step
        if step <= LAST_STEP * min(q - p, 1 - q):
            break
    return q


def transfer_index(state: UCBState, arm: int, t: int, rng: Generator) -> float:
    """The largest q with n·kl₊(x, q) + m·kl₊(y, q − V) ≤ L: their equation (4)."""
    arms = state.arms
    n = arms.pulls[arm]
    x = arms.means[arm]
    m = arms.offline_counts[arm]
    y = arms.offline_means[arm]
    bound = arms.bias_bound[arm]
    exploration = exploration_term(state, t)
    online = upper_bound(arms, x, exploration / n)
    if m == 0 or online <= y + bound:
        return online
    offline = float(upper_bound(arms, y, exploration / m) + bound)
    if offline <= x:
        return offline
    if not arms.bernoulli:
        slack = 2 * arms.sigma * arms.sigma * exploration * (n + m) - n * m * (x - y - bound) * (x - y - bound)
        return float((n * x + m * (y + bound) + math.sqrt(max(slack, 0.0))) / (n + m))
    q = min(online, offline, 1 - 1e-15)
    for _ in range(NEWTON_STEPS):  # Newton's method, from above
        if q <= x or q - bound <= y:  # nothing of L is left to spend
            break
        excess = n * bernoulli_kl(x, q) + m * bernoulli_kl(y, q - bound) - exploration
        step = max(excess, 0.0) / (n * bernoulli_kl_slope(x, q) + m * bernoulli_kl_slope(y, q - bound))
        q -= step
        if step <= LAST_STEP * min(q - max(x, y + bound), 1 - q):
            break
    return q


@dataclass(kw_only=True, eq=False)
class KLUCBTransfer(UCBAgent):
    """The largest mean that the online rewards and the log with its bias bound allow.

    Its name is "kl-ucb-transfer". An arm's index is the largest mean whose Kullback–Leibler divergence from all samples
    is within the exploration term, where offline ones count only beyond the bias bound. It has the options of `MinUCB`,
    with the defaults of Prevost, Mathieu and Maillard (2025). The form for Bernoulli rewards is our own.
    """

    level: str = "log-t"
    level_scale: float = option(1.05)

    def to_policy(self) -> Policy[UCBState]:
        return self._ucb_policy(transfer_index, "bounds")
