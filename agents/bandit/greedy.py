"""The even split, the greedy policies, and ARRoW-CB (Zhang, Agarwal, Daumé, Langford and Negahban, ICML 2019).

For one arm, n online pulls have the mean x, and m offline samples have the mean y. In ARRoW-CB, each learner gives the
online data its own weight λ, and the policy is ε-greedy on the learner whose greedy arm has earned the most so far.
Earnings are counted from the `Baseline`, as an importance-weighted sum of large terms is noisy.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.arms import Arms, add_reward, bandit_policy, init_arms, largest_index, untried_arm
from agents.core import NO_ACTION, Floats, Info, Integers, Policy, Transition, best_action, random_action


class UniformState(NamedTuple):
    arms: Arms
    last_arm: Integers  # of length 1


def _next_in_turn(state: UniformState, observation: Floats, t: int, rng: Generator) -> int:
    state.last_arm[0] = (state.last_arm[0] + 1) % len(state.arms.pulls)
    return int(state.last_arm[0])


class Uniform(PolicyAgent[UniformState]):
    """An even split between the arms, as in an A/B test.

    Its name is "uniform". It pulls the arms in turn, from a random one on, and ignores both the log and the rewards.
    """

    def to_policy(self) -> Policy[UniformState]:
        return bandit_policy(self._init, _next_in_turn)

    def _init(self, info: Info, rng: Generator) -> UniformState:
        arms = init_arms(info, "ignores")
        return UniformState(arms, np.array([rng.integers(len(arms.pulls))]))


class GreedyState(NamedTuple):
    arms: Arms
    epsilon: float  # the probability of a random arm


def _offline_mean(state: GreedyState, arm: int, t: int, rng: Generator) -> float:
    return float(state.arms.offline_means[arm]) if state.arms.offline_counts[arm] > 0 else -math.inf


class OfflineGreedy(PolicyAgent[GreedyState]):
    """Always the arm with the best mean in the offline log.

    Its name is "offline-greedy". It never learns from the online rewards. An arm with no offline samples is pulled only
    if the whole log is empty. Ties are broken at random.
    """

    def to_policy(self) -> Policy[GreedyState]:
        return bandit_policy(self._init, largest_index(_offline_mean, pull_each_arm_first=False))

    def _init(self, info: Info, rng: Generator) -> GreedyState:
        return GreedyState(init_arms(info, "trusts"), epsilon=0.0)


def _epsilon_greedy(state: GreedyState, observation: Floats, t: int, rng: Generator) -> int:
    untried = untried_arm(state.arms)
    if untried != NO_ACTION:
        return untried
    if rng.random() < state.epsilon:
        return random_action(len(state.arms.pulls), rng)
    return best_action(state.arms.means, rng)


@dataclass(kw_only=True, eq=False)
class EpsilonGreedy(PolicyAgent[GreedyState]):
    """ε-greedy: the best online mean, or with a small probability a random arm.

    Its name is "epsilon-greedy". It ignores the offline log, pulls each arm once, and then explores at a constant rate.

    Args:
        epsilon: The probability ε of pulling a random arm, above 0 and at most 1.
    """

    epsilon: float = option(0.1, high=1)

    def to_policy(self) -> Policy[GreedyState]:
        return bandit_policy(self._init, _epsilon_greedy)

    def _init(self, info: Info, rng: Generator) -> GreedyState:
        return GreedyState(init_arms(info, "ignores"), float(self.epsilon))


class Baseline(NamedTuple):
    """The mean of all online rewards so far, or before the first of them that of the log. Both arrays are of length 1.

    A policy that compares rewards with it, and never with 0, plays alike wherever the zero of their scale lies.
    """

    mean: Floats
    n_rewards: Floats


def init_baseline(arms: Arms) -> Baseline:
    mean = arms.offline_counts @ arms.offline_means / max(arms.offline_counts.sum(), 1)
    return Baseline(np.array([mean]), np.zeros(1))


def update_baseline(baseline: Baseline, reward: float) -> None:
    """The first online reward replaces the log's mean."""
    baseline.n_rewards[0] += 1
    baseline.mean[0] += (reward - baseline.mean[0]) / baseline.n_rewards[0]


class ArrowState(NamedTuple):
    arms: Arms
    baseline: Baseline
    online_weights: Floats  # λ, of each learner
    scores: Floats  # its importance-weighted earnings
    greedy_arms: Integers  # its latest; NO_ACTION during the opening pulls, which score no learner
    exploited_arm: Integers  # of length 1: the best learner's greedy arm in the last round
    epsilon: float


def online_weights(z: float) -> Floats:
    return np.array([0, z / 8, z / 4, z / 2, z, (1 + z) / 2, (3 + z) / 4, 1])


def _greedy_arm(arms: Arms, online_weight: float, first: int) -> int:
    """The best arm by (λnx + (1 − λ)my)/(λn + (1 − λ)m). Ties go to the earliest from `first` on."""
    n_arms = len(arms.pulls)
    best = first
    largest = -math.inf
    for position in range(first, first + n_arms):
        arm = position if position < n_arms else position - n_arms
        offline_size = (1 - online_weight) * arms.offline_counts[arm]
        size = online_weight * arms.counts[arm] + offline_size
        if size > 0:
            estimate = (online_weight * arms.totals[arm] + offline_size * arms.offline_means[arm]) / size
            if estimate > largest:
                best = arm
                largest = estimate
    return best


def _follow_best_learner(state: ArrowState, observation: Floats, t: int, rng: Generator) -> int:
    untried = untried_arm(state.arms)
    if untried != NO_ACTION:
        return untried
    n_arms = len(state.arms.pulls)
    first = random_action(n_arms, rng)
    for learner in range(len(state.scores)):
        state.greedy_arms[learner] = _greedy_arm(state.arms, state.online_weights[learner], first)
    state.exploited_arm[0] = state.greedy_arms[state.scores.argmax()]
    return random_action(n_arms, rng) if rng.random() < state.epsilon else int(state.exploited_arm[0])


def _score_learners(state: ArrowState, transition: Transition) -> None:
    """A late reward is scored by the last round's greedy arms, which seldom change within a batch."""
    arm = transition.action
    reward = transition.reward
    add_reward(state.arms, arm, reward)
    propensity = state.epsilon / len(state.arms.pulls) + (1 - state.epsilon if arm == state.exploited_arm[0] else 0.0)
    for learner in range(len(state.scores)):
        if state.greedy_arms[learner] == arm:
            state.scores[learner] += (reward - state.baseline.mean[0]) / propensity
    update_baseline(state.baseline, reward)


@dataclass(kw_only=True, eq=False)
class ArrowCB(PolicyAgent[ArrowState]):
    """ε-greedy that learns how much weight to give the log, with no bias bound.

    Its name is "arrow-cb", after Zhang and others (2019). Of eight estimates, which range from the log alone to the
    online rewards alone, it plays as `EpsilonGreedy` on the one whose greedy choices have earned the most.
    """

    epsilon: float = option(0.0125, high=1)

    def to_policy(self) -> Policy[ArrowState]:
        return bandit_policy(self._init, _follow_best_learner, _score_learners)

    def _init(self, info: Info, rng: Generator) -> ArrowState:
        arms = init_arms(info, "trusts")
        weights = online_weights(self.epsilon / (1 + self.epsilon))
        return ArrowState(
            arms=arms,
            baseline=init_baseline(arms),
            online_weights=weights,
            scores=np.zeros(len(weights)),
            greedy_arms=np.full(len(weights), NO_ACTION, dtype=np.int64),
            exploited_arm=np.zeros(1, dtype=np.int64),
            epsilon=float(self.epsilon),
        )
