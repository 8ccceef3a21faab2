"""`auto-ucbvi`, which needs no bound: it learns from the online steps how far to trust each pair's log.

Under a drift of 1/κ, a pair's m offline samples count as 1/(1/m + 1/κ) online ones, so never as more than κ. A
hypothesis is one κ for all pairs, and a share of the pairs that were replaced outright. Each is weighed by the
probability that it gave the online rewards and next states before it saw them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import option
from agents.core import Floats, Info, LogBelief, Policy, Transition
from agents.tabular import planning
from agents.tabular.planning import RewardPrior, Tables
from agents.tabular.ucbvi import Bonus, BonusAgent, online_and_offline, pooled, upper_value

# 1/κ. The last is also that of a replaced pair, whose log counts as a fifth of a sample.
PAIR_DRIFTS = (0.0, 1 / 300, 1 / 100, 1 / 30, 1 / 10, 1 / 3, 1.0, 5.0)
REPLACED_SHARES = (0.0, 0.2)
HYPOTHESES = len(REPLACED_SHARES), len(PAIR_DRIFTS)
REPAYING_STEPS = 3.0  # with fewer steps left than this for each pair, optimism fades fast


class AutoVIState(NamedTuple):
    tables: Tables
    bonus: Bonus
    prior: RewardPrior
    log_likelihoods: Floats  # of each pair's online samples, under each drift
    posterior: Floats  # by replaced share and drift
    offline_weights: Floats  # w of each pair
    trust: float  # at step t, κ is at most this over √t
    horizon: float  # infinite without `rounds_left`
    optimism: Floats  # of length 1: the share of the bonus that a plan keeps
    typical_reward: Floats  # of length 1: the average of the sampled pairs' mean rewards


def _log_predictive(state: AutoVIState, pair: int, drift: float, reward: float, next_state: int) -> float:
    """Of a pair's next sample, less a constant. The next state has a Dirichlet prior of total weight 1."""
    online = state.tables.online
    offline = state.tables.offline
    prior = state.prior
    weight = 1 / (1 + offline.visits[pair] * drift)
    size = online.visits[pair] + weight * offline.visits[pair]
    arrivals = online.arrivals[pair, next_state] + weight * offline.arrivals[pair, next_state]
    probability = (arrivals + 1 / len(state.tables.next_values)) / (size + 1)
    total = online.reward_totals[pair] + weight * offline.reward_totals[pair] + prior.size * prior.mean
    residual = (reward - total / (size + prior.size)) / prior.sigma
    variance = 1 + 1 / (size + prior.size)
    return float(math.log(probability) - (math.log(variance) + residual * residual / variance) / 2)


def _update(state: AutoVIState, transition: Transition) -> None:
    pair, next_state = planning.pair_and_next_state(state.tables, transition)
    if state.tables.offline.visits[pair] > 0:
        for place, drift in enumerate(PAIR_DRIFTS):
            state.log_likelihoods[pair, place] += _log_predictive(state, pair, drift, transition.reward, next_state)
    planning.update_tables(state, transition)


def _evidence(log_likelihoods: Floats, place: int, share: float) -> tuple[float, float]:
    """A pair's log-likelihood under one hypothesis, and the probability under it that the pair was replaced."""
    if share == 0:
        return float(log_likelihoods[place]), 0.0
    larger = max(log_likelihoods[place], log_likelihoods[-1])
    drifted = (1 - share) * math.exp(log_likelihoods[place] - larger)
    replaced = share * math.exp(log_likelihoods[-1] - larger)
    return float(larger + math.log(drifted + replaced)), replaced / (drifted + replaced)


def _update_posterior(state: AutoVIState) -> None:
    """All hypotheses are equally likely at first."""
    posterior = state.posterior
    for kind, place in np.ndindex(HYPOTHESES):
        log_likelihood = 0.0
        for pair in range(len(state.log_likelihoods)):
            log_likelihood += _evidence(state.log_likelihoods[pair], place, REPLACED_SHARES[kind])[0]
        posterior[kind, place] = log_likelihood
    largest = max(posterior.flat)
    total = 0.0
    for kind, place in np.ndindex(HYPOTHESES):
        posterior[kind, place] = math.exp(posterior[kind, place] - largest)
        total += float(posterior[kind, place])
    for kind, place in np.ndindex(HYPOTHESES):
        posterior[kind, place] /= total


def _weigh_log(state: AutoVIState, t: int) -> None:
    """w = 1/(1 + m/κ), where 1/κ is the posterior mean of the pair's drift."""
    _update_posterior(state)
    # The guard. An agent that stays where the log is right sees nothing against it, so trust must fade with time.
    least_drift = math.sqrt(t) / state.trust
    for pair in range(len(state.offline_weights)):
        mean_drift = 0.0
        for kind, place in np.ndindex(HYPOTHESES):
            replaced = _evidence(state.log_likelihoods[pair], place, REPLACED_SHARES[kind])[1]
            drift = (1 - replaced) * PAIR_DRIFTS[place] + replaced * PAIR_DRIFTS[-1]
            mean_drift += float(state.posterior[kind, place]) * max(drift, least_drift)
        state.offline_weights[pair] = 1 / (1 + state.tables.offline.visits[pair] * mean_drift)


def _before_plan(state: AutoVIState, t: int, rng: Generator) -> None:
    """Optimism follows the steps left for each pair. A run past its horizon may overrun by as much again."""
    _weigh_log(state, t)
    budget = (abs(state.horizon - t) + 1) / (REPAYING_STEPS * len(state.offline_weights))
    state.optimism[0] = 1 - math.exp(-budget * budget)
    total = state.prior.mean  # which counts as one pair
    sampled = 1
    for pair in range(len(state.offline_weights)):
        online, offline = online_and_offline(state.tables, pair)
        sums = pooled(online, offline, state.offline_weights[pair])
        if sums.visits > 0:
            total += sums.rewards / sums.visits
            sampled += 1
    state.typical_reward[0] = total / sampled


def _weighted_value(state: AutoVIState, pair: int, span: float) -> float:
    """U(w), with a share of its bonus. With no optimism, an untried pair has the typical reward and the lowest W."""
    online, offline = online_and_offline(state.tables, pair)
    sums = pooled(online, offline, state.offline_weights[pair])
    optimism = state.optimism[0]
    value = upper_value(state.tables, Bonus(optimism * state.bonus.noise, optimism * state.bonus.span), sums, span)
    return value if sums.visits > 0 else float(optimism * value + (1 - optimism) * state.typical_reward[0])


@dataclass(kw_only=True, eq=False)
class AutoUCBVI(BonusAgent[AutoVIState]):
    """ucbvi that learns how far to trust the log, with no bias bound.

    Its name is "auto-ucbvi". It is our own, and has no proof. It plans as `UCBVI`, with each state-action pair's log
    discounted by a posterior over how far the pairs have drifted, and whether some have changed completely.

    Args:
        trust: A positive limit that makes the log fade, so that the agent explores again. At step t, the effective
            sample size of a pair's log is at most `trust` divided by √t. `math.inf` removes the limit.
        rounds_left: Whether to explore only as far as the steps left of the env's `horizon` can repay.
    """

    noise_bonus: float = option(1.4, may_be_zero=True)
    span_bonus: float = option(0.02, may_be_zero=True)
    trust: float = option(6000.0, high=math.inf)
    rounds_left: bool = True

    def to_policy(self) -> Policy[AutoVIState]:
        return planning.tabular_policy(self._init, _weighted_value, _update, _before_plan)

    def belief(self) -> LogBelief | None:
        """Return what the agent has inferred about the offline log so far, or None if the log is empty."""
        state = self._started()
        visits = state.tables.offline.visits
        if not visits.any():
            return None
        state = state._replace(posterior=state.posterior.copy(), offline_weights=state.offline_weights.copy())
        _weigh_log(state, self._t)
        by_drift = state.posterior.sum(axis=0)
        worth = (visits * state.offline_weights).reshape(-1, *state.tables.action_values.shape[1:])
        return LogBelief(
            arm_drift=state.prior.sigma * math.sqrt(by_drift @ PAIR_DRIFTS),
            common_drift=math.nan,
            shift=math.nan,
            trust=float(by_drift[: len(by_drift) // 2].sum()),
            worth=worth[0] if len(worth) == 1 else worth,
        )

    def _init(self, info: Info, rng: Generator) -> AutoVIState:
        tables = planning.init_tables(info, reads_log=True)
        n_pairs = len(tables.planned_visits)
        return AutoVIState(
            tables=tables,
            bonus=self._bonus(),
            prior=planning.reward_prior(tables),
            log_likelihoods=np.zeros((n_pairs, len(PAIR_DRIFTS))),
            posterior=np.zeros(HYPOTHESES),
            offline_weights=np.zeros(n_pairs),
            trust=float(self.trust),
            horizon=float(info.get("horizon", math.inf)) if self.rounds_left else math.inf,
            optimism=np.ones(1),
            typical_reward=np.zeros(1),
        )
