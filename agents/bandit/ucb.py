"""MIN-UCB and the policies that it is compared with in Cheung and Lyu (ICML 2024), and UCB1.

For one arm, n online pulls have the mean x, and m offline samples have the mean y. V bounds the distance between
its true offline and online means. σ is the noise of a reward, which the paper has as 1, and t is the round. L is the
exploration term, which options call the level: a confidence bound fails with a probability of about e^−L.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.arms import Arms, Index, LogUse, bandit_policy, init_arms, largest_index
from agents.core import Info, Policy

FORMULAS = {"paper": "ln(4Kt³/δ)", "log-t": "ln t", "log-horizon": "ln T"}


class UCBState(NamedTuple):
    """For a policy with one exploration term for all arms: L = intercept + slope · ln t."""

    arms: Arms
    intercept: float
    slope: float


def exploration_term(state: UCBState, t: float) -> float:
    return state.intercept + state.slope * math.log(t)


def scaled_formula(scale: float, formula: str) -> str:
    return formula if scale == 1 else f"{scale:g} {formula}"


def online_index(state: UCBState, arm: int, t: int, rng: Generator) -> float:
    """UCB = x + σ√(2L/n): Algorithm 1, line 5."""
    arms = state.arms
    n = arms.pulls[arm]
    x = arms.means[arm]
    return float(x + arms.sigma * math.sqrt(2 * exploration_term(state, t) / n))


def warm_start_index(state: UCBState, arm: int, t: int, rng: Generator) -> float:
    """UCBˢ = (nx + my)/(n + m) + σ√(2L/(n + m)) + mV/(n + m): equations (8) and (9)."""
    arms = state.arms
    n = arms.pulls[arm]
    x = arms.means[arm]
    m = arms.offline_counts[arm]
    y = arms.offline_means[arm]
    if m == 0:  # V may be infinite
        return online_index(state, arm, t, rng)
    radius = arms.sigma * math.sqrt(2 * exploration_term(state, t) / (n + m))
    return float((n * x + m * y) / (n + m) + radius + m * arms.bias_bound[arm] / (n + m))


def min_index(state: UCBState, arm: int, t: int, rng: Generator) -> float:
    """min(UCB, UCBˢ): Algorithm 1."""
    return min(online_index(state, arm, t, rng), warm_start_index(state, arm, t, rng))


def hucb1_index(state: UCBState, arm: int, t: int, rng: Generator) -> float:
    """(nx + my)/(n + m) + σ√(2 ln(m + t)/(n + m)): Shivaswamy and Joachims (2012), Algorithm 2."""
    arms = state.arms
    n = arms.pulls[arm]
    x = arms.means[arm]
    m = arms.offline_counts[arm]
    y = arms.offline_means[arm]
    return float((n * x + m * y) / (n + m) + arms.sigma * math.sqrt(2 * exploration_term(state, m + t) / (n + m)))


@dataclass(kw_only=True, eq=False)
class UCBAgent(PolicyAgent[UCBState]):
    level_scale: float = option(1.0)
    level: str = "paper"
    delta: float = option(1.0, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.level not in list(FORMULAS):
            raise ValueError(f"unknown level {self.level!r}; choose from {', '.join(FORMULAS)}")
        if self.delta != 1 and self.level != "paper":
            raise ValueError(f"delta belongs to level='paper', and has no effect on {self.level!r}")

    def _ucb_policy(self, index: Index[UCBState], offline_use: LogUse) -> Policy[UCBState]:
        formula = FORMULAS[self.level].replace("/δ", "" if self.delta == 1 else f"/{self.delta:g}")
        return bandit_policy(
            partial(self._init, offline_use),
            largest_index(index),
            confidence_bound=index,
            exploration=scaled_formula(self.level_scale, formula),
            reads_bound=offline_use == "bounds",
        )

    def _init(self, offline_use: LogUse, info: Info, rng: Generator) -> UCBState:
        arms = init_arms(info, offline_use)
        scale = float(self.level_scale)
        if self.level == "paper":
            return UCBState(arms, scale * math.log(4 * len(arms.pulls) / self.delta), 3 * scale)
        if self.level == "log-t":
            return UCBState(arms, 0.0, scale)
        return UCBState(arms, scale * math.log(arms.horizon), 0.0)


class MinUCB(UCBAgent):
    """MIN-UCB, which takes the smaller of an online and a warm-start confidence bound.

    Its name is "min-ucb". It is Algorithm 1 of Cheung and Lyu (2024), whose regret bounds need a valid bias bound V and
    sub-Gaussian rewards. Let an arm have n online rewards with the mean x, and m offline samples, and let p be their
    pooled mean. With the noise level σ and the exploration term L, its index is the smaller of the upper confidence
    bounds (UCBs) x + σ√(2L/n) and p + σ√(2L/(n + m)) + mV/(n + m). After one pull of each arm, the agent pulls the arm
    with the largest index. The log thus helps where V is tight, and has no effect where V is infinite.

    Args:
        level_scale: A positive factor on the exploration term.
        level: The form of the exploration term, for K arms, the round t and the horizon T. "paper" is ln(4Kt³/δ),
            "log-t" is ln t, and "log-horizon" is ln T.
        delta: The parameter δ of "paper", above 0 and at most 1. A smaller value makes a confidence bound less likely
            to fail. The other forms allow only 1.
    """

    def to_policy(self) -> Policy[UCBState]:
        return self._ucb_policy(min_index, "bounds")


class PureUCB(UCBAgent):
    """Upper confidence bounds (UCB) on the online rewards, with MIN-UCB's exploration term.

    Its name is "pure-ucb". It is the baseline of Cheung and Lyu (2024) that ignores the offline log. Its index is x +
    σ√(2L/n), with the symbols and the options of `MinUCB`.
    """

    def to_policy(self) -> Policy[UCBState]:
        return self._ucb_policy(online_index, "ignores")


class UCBS(UCBAgent):
    """Upper confidence bounds (UCB) on the pooled data, widened by the bias bound.

    Its name is "ucbs". It is the warm-start baseline of Cheung and Lyu (2024), which a loose V can make worse than no
    log. Its index is p + σ√(2L/(n + m)) + mV/(n + m), with the symbols and the options of `MinUCB`.
    """

    def to_policy(self) -> Policy[UCBState]:
        return self._ucb_policy(warm_start_index, "bounds")


@dataclass(kw_only=True, eq=False)
class UCB1(UCBAgent):
    """Upper confidence bounds (UCB) on the online rewards, in the textbook form.

    Its name is "ucb1". It is the policy of Auer, Cesa-Bianchi and Fischer (2002), with the radius scaled by σ, and
    ignores the offline log. By default its index is x + σ√(2 ln t/n), with the symbols and the options of `MinUCB`.
    """

    level: str = "log-t"

    def to_policy(self) -> Policy[UCBState]:
        return self._ucb_policy(online_index, "ignores")


@dataclass(kw_only=True, eq=False)
class HUCB1(PolicyAgent[UCBState]):
    """Upper confidence bounds (UCB) on the pooled data, as if the log had no bias.

    Its name is "hucb1". It is Algorithm 2 of Shivaswamy and Joachims (2012), with opening pulls and the radius scaled
    by σ. Its index is p + σ√(2 ln(m + t)/(n + m)), with the symbols and the `level_scale` of `MinUCB`.
    """

    level_scale: float = option(1.0)

    def to_policy(self) -> Policy[UCBState]:
        formula = scaled_formula(self.level_scale, "ln(m + t)")
        return bandit_policy(self._init, largest_index(hucb1_index), confidence_bound=hucb1_index, exploration=formula)

    def _init(self, info: Info, rng: Generator) -> UCBState:
        return UCBState(init_arms(info, "trusts"), intercept=0.0, slope=float(self.level_scale))
