"""ARRoW-CB, as in `bandit/greedy.py`, with exact ridge fits as its learners. One of weight λ gives the log 1 − λ."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.arms import init_arms
from agents.bandit.greedy import online_weights
from agents.core import Floats, Info, Integers, Policy, Transition, context_reader, random_action
from agents.linear.ridge import Fits, Trust, check_memory, init_fits, learn, mean, set_context

TIE = 1e-9  # in units of σ: means this close differ by rounding alone


class LinArrowState(NamedTuple):
    fits: Fits  # one for each learner
    scores: Floats  # the importance-weighted earnings
    exploited_arm: Integers  # of length 1: the best learner's greedy arm in the last round
    epsilon: float
    n_arms: int


def _greedy_arm(state: LinArrowState, learner: int, first: int) -> int:
    best = first
    largest = -math.inf
    for position in range(first, first + state.n_arms):
        arm = position % state.n_arms
        value = mean(state.fits, learner, arm)
        if value > largest + TIE * state.fits.sigma:
            best = arm
            largest = value
    return best


def _select(state: LinArrowState, context: Floats, t: int, rng: Generator) -> int:
    set_context(state.fits, context)
    greedy = _greedy_arm(state, int(state.scores.argmax()), random_action(state.n_arms, rng))
    state.exploited_arm[0] = greedy
    return random_action(state.n_arms, rng) if rng.random() < state.epsilon else greedy


def _propensity(state: LinArrowState, arm: int) -> float:
    return state.epsilon / state.n_arms + (1 - state.epsilon if arm == state.exploited_arm[0] else 0.0)


def _update(state: LinArrowState, transition: Transition) -> None:
    """A score adds up rewards less the baseline. Scores and fits weigh each by 1 over its propensity."""
    fits = state.fits
    arm = transition.action
    reward = transition.reward
    propensity = 1.0 if math.isnan(transition.propensity) else transition.propensity
    set_context(fits, transition.observation)
    for learner in range(len(state.scores)):
        if _greedy_arm(state, learner, arm) == arm:
            state.scores[learner] += (reward - fits.baseline.mean[0]) / propensity
    learn(fits, transition.observation, arm, reward, 1 / propensity)


@dataclass(kw_only=True, eq=False)
class LinArrowCB(PolicyAgent[LinArrowState]):
    """Contextual ε-greedy that learns how much weight to give the log, with no bias bound.

    Its name is "lin-arrow-cb". It is `ArrowCB` with eight exact ridge regressions per arm as its base learners, which
    weight each online reward by the inverse of its propensity. It has the `epsilon` of `EpsilonGreedy`.
    """

    plays = ("contextual",)
    epsilon: float = option(0.0125, high=1)

    def to_policy(self) -> Policy[LinArrowState]:
        return Policy(self._init, _select, _update, propensity=_propensity, reader=context_reader)

    def _init(self, info: Info, rng: Generator) -> LinArrowState:
        arms = init_arms(info, "weighs")
        n_arms = len(arms.pulls)
        weights = online_weights(self.epsilon / (n_arms + self.epsilon))
        check_memory(info, len(weights))
        return LinArrowState(
            fits=init_fits(info, arms, [Trust(1.0, 1 - weight, weight) for weight in weights]),
            scores=np.zeros(len(weights)),
            exploited_arm=np.zeros(1, dtype=np.int64),
            epsilon=float(self.epsilon),
            n_arms=n_arms,
        )
