"""`auto-ucb`, which learns from the log and the new rewards how far to trust the log. It is ours, and has no proof.

docs/methods/auto-ucb.md defines the symbols, and numbers the equations as this file does. For 0/1 rewards the model
works on the angles of `history.py`, and its σ is 1.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, option
from agents.bandit.adaptive import Overlaps, horizon_formula, set_size
from agents.bandit.arms import Arms, bandit_policy, init_arms
from agents.bandit.history import fit_history, from_scale, periods_in, reward_unit, to_scale
from agents.bandit.kl_ucb import upper_bound
from agents.bandit.ucb import scaled_formula
from agents.core import Flags, Floats, Info, Integers, LogBelief, Policy, best_action

PRIOR_TRUST = 0.85  # the probability that the log holds, before any online reward
# Without a useful log, arms lie this many times as far apart as the log's, and at least this share of σ.
WIDE_SPREAD = 2.2
WIDE_FLOOR = 0.05
# s₀ is this share of the period effects' root mean square, with a term for a shift of USUAL_SHIFT·σ added.
# It can be small because s grows with the data, and a large one makes every arm's prior vague.
SHIFT_SHARE = 0.3
USUAL_SHIFT = 0.2
EVIDENT_SHIFT = 3.0  # in standard errors
# The log odds for the log count up to here. However well other arms agree with it, any one may have moved alone.
MAX_LOG_ODDS = 3.2
COMMITMENT = 0.02  # a chosen arm is kept until its pulls have grown by this share
MANY_ARMS = 20  # from here on, the posterior and the other arms' indices are kept until t has grown by that share too


class Hypothesis(NamedTuple):
    """That the log holds, or that it is uninformative. Each array but the last holds one value per arm."""

    probability: float  # π, before any online reward
    centres: Floats  # p
    variances: Floats  # d
    precisions: Floats  # u
    log_precisions: Floats  # ln u
    pending_precisions: Floats  # u′, which is u once the pending rewards are in
    prior_means: Floats  # q, on the scale of the rewards
    prior_sizes: Floats  # w
    pending_prior_sizes: Floats  # w′
    log_odds_against: Floats  # of length 1: o


class AutoState(NamedTuple):
    arms: Arms
    holds: Hypothesis
    uninformative: Hypothesis
    overlaps: Overlaps  # of the sizes n′ + σ²/d, where d is that of `holds`
    scaled_means: Floats  # x, on the model's scale
    is_current: Flags  # whether an arm's x, u and overlap reflect its latest pull
    noise_variance: float  # σ²
    shift_variance: float  # s₀²
    anytime: bool
    rounds_left: bool
    scale: float  # of the exploration term
    # Each of length 1.
    committed_arm: Integers
    committed_until: Floats  # the round of the next choice
    next_posterior_update: Floats  # its round
    # For `belief` alone.
    unlearnable_variance: float  # ε
    arm_drift: float
    common_drift: float


class Posterior(NamedTuple):
    shift_precision: float  # 1/s²
    precision: float  # U = Σu
    pending_precision: float  # U′ = Σu′
    weighted_residuals: float  # R = Σu(x − p)
    log_weight: float  # ℓ, the logarithm of π times the likelihood


def init_auto(options: "AutoUCB", info: Info, rng: Generator) -> AutoState:
    """Equations (1) to (3)."""
    arms = init_arms(info, "weighs")
    anytime = bool(options.anytime)
    n_arms = len(arms.pulls)
    periods = periods_in(info)
    noise_variance = periods.noise**2
    # With no log, both priors are flat.
    centres: Floats | float = 0.0
    variances: Floats | float = math.inf
    wide_centre = 0.0
    wide_variance: Floats | float = math.inf
    unlearnable = 0.0
    arm_drift = 0.0
    common_drift = 0.0
    shift_variance = noise_variance
    if len(periods.counts):
        history = fit_history(periods, ageing_of(options, info))
        is_logged = np.isfinite(history.variances)
        # Gaps this small cannot be learned within the horizon, so allowing for them costs little.
        unlearnable = 0.0 if anytime else noise_variance * n_arms / arms.horizon
        wide_centre = history.effects.sum() / is_logged.sum()
        wide_variance = (WIDE_SPREAD * history.spread) ** 2 + WIDE_FLOOR**2 * noise_variance + unlearnable
        centres = np.where(is_logged, history.effects, wide_centre)
        wide_variance += np.where(is_logged, 0.0, options.new_arm_spread**2 * noise_variance)
        variances = np.where(is_logged, history.drift**2 + history.variances + unlearnable, wide_variance)
        squared_shifts = float(history.shifts @ history.shifts) + USUAL_SHIFT**2 * noise_variance
        shift_variance = SHIFT_SHARE**2 * squared_shifts / len(history.shifts)
        unit = reward_unit(history, arms.bernoulli)
        arm_drift = unit * history.drift
        common_drift = unit * history.common_drift
    return AutoState(
        arms=arms,
        holds=_hypothesis(PRIOR_TRUST, centres, variances, n_arms),
        uninformative=_hypothesis(1 - PRIOR_TRUST, wide_centre, wide_variance, n_arms),
        overlaps=Overlaps(np.zeros(n_arms), np.zeros(n_arms)),
        scaled_means=np.zeros(n_arms),
        is_current=np.zeros(n_arms, dtype=bool),
        noise_variance=float(noise_variance),
        shift_variance=float(shift_variance),
        anytime=anytime,
        scale=float(options.level_scale),
        rounds_left=bool(options.rounds_left),
        committed_arm=np.zeros(1, dtype=np.int64),
        committed_until=np.zeros(1),
        next_posterior_update=np.zeros(1),
        unlearnable_variance=float(unlearnable),
        arm_drift=float(arm_drift),
        common_drift=float(common_drift),
    )


def ageing_of(options: "AutoUCB", info: Info) -> float:
    """Only periods that are dates or numbers have an age."""
    return options.ageing if getattr(info.get("offline_data"), "in_time_order", False) else 0.0


def _hypothesis(probability: float, centres: Floats | float, variances: Floats | float, n_arms: int) -> Hypothesis:
    table = np.zeros((8, n_arms))  # one allocation, as a short run is mostly its start
    hypothesis = Hypothesis._make([probability, *table, np.zeros(1)])
    hypothesis.centres[:] = centres
    hypothesis.variances[:] = variances
    return hypothesis


def _set_precisions(state: AutoState, hypothesis: Hypothesis, arm: int) -> None:
    """Equation (4): u = 1/(d + σ²/n), the precision of x − p."""
    variance = hypothesis.variances[arm]
    n = state.arms.counts[arm]
    pulls = state.arms.pulls[arm]
    u = n / (n * variance + state.noise_variance) if n > 0 else 0.0
    hypothesis.precisions[arm] = u
    hypothesis.log_precisions[arm] = math.log(u) if u > 0 else 0.0
    hypothesis.pending_precisions[arm] = pulls / (pulls * variance + state.noise_variance) if pulls > 0 else 0.0


def renew_pulled_arms(state: AutoState) -> None:
    arms = state.arms
    for arm in range(len(arms.pulls)):
        if not state.is_current[arm]:
            state.scaled_means[arm] = to_scale(arms.means[arm], arms.bernoulli) if arms.counts[arm] > 0 else 0.0
            _set_precisions(state, state.holds, arm)
            _set_precisions(state, state.uninformative, arm)
            set_size(state.overlaps, arm, arms.pulls[arm] + state.noise_variance / state.holds.variances[arm])
            state.is_current[arm] = True
            arms.indices[arm] = math.nan


def posterior_under(state: AutoState, hypothesis: Hypothesis) -> Posterior:
    """Equations (5) and (6)."""
    precision = 0.0
    pending_precision = 0.0
    weighted_residuals = 0.0
    deviance = 0.0
    for arm in range(len(state.scaled_means)):
        u = hypothesis.precisions[arm]
        residual = state.scaled_means[arm] - hypothesis.centres[arm]
        if u > 0:
            precision += u
            weighted_residuals += u * residual
            deviance = deviance + u * residual * residual - hypothesis.log_precisions[arm]
        pending_precision += hypothesis.pending_precisions[arm]
    shift_variance = state.shift_variance
    if precision > 0:  # s² grows to fit a shift that is evident
        shift_variance = max(shift_variance, (weighted_residuals / precision) ** 2 - EVIDENT_SHIFT**2 / precision)
    explained = weighted_residuals * weighted_residuals / (1 / shift_variance + precision)
    deviance += math.log(1 + shift_variance * precision) - explained
    log_weight = math.log(hypothesis.probability) - deviance / 2
    return Posterior(1 / shift_variance, precision, pending_precision, weighted_residuals, log_weight)


def _set_priors(state: AutoState, hypothesis: Hypothesis, posterior: Posterior) -> None:
    """Equations (8) and (9): what the log and the other arms' rewards say of each arm."""
    for arm in range(len(state.scaled_means)):
        centre = hypothesis.centres[arm]
        variance = hypothesis.variances[arm]
        u = hypothesis.precisions[arm]
        # W and W′, the precisions of the other arms' estimate of the common shift.
        others = posterior.shift_precision + (posterior.precision - u)
        pending_others = posterior.shift_precision + (posterior.pending_precision - hypothesis.pending_precisions[arm])
        shift = (posterior.weighted_residuals - u * (state.scaled_means[arm] - centre)) / others
        hypothesis.prior_means[arm] = from_scale(centre + shift, state.arms.bernoulli)
        hypothesis.prior_sizes[arm] = state.noise_variance / (variance + 1 / others)
        hypothesis.pending_prior_sizes[arm] = state.noise_variance / (variance + 1 / pending_others)


def _update_posterior(state: AutoState) -> None:
    """Equation (7), and then each arm's prior under both hypotheses."""
    if_holds = posterior_under(state, state.holds)
    if_uninformative = posterior_under(state, state.uninformative)
    log_odds = min(if_holds.log_weight - if_uninformative.log_weight, MAX_LOG_ODDS)
    state.holds.log_odds_against[0] = max(-log_odds, 0.0)
    state.uninformative.log_odds_against[0] = max(log_odds, 0.0)
    _set_priors(state, state.holds, if_holds)
    _set_priors(state, state.uninformative, if_uninformative)


def _exploration(state: AutoState, hypothesis: Hypothesis, overlap: float, t: int) -> float:
    """Equation (11). The savings are in the first term, so the less likely hypothesis is not checked less often."""
    horizon = state.arms.horizon
    ratio = math.exp(MAX_LOG_ODDS) + t / overlap if state.anytime else horizon / overlap
    whole = max(0.0, math.log(ratio))
    left = whole
    if state.rounds_left and not state.anytime:
        left = math.log(max(1.0, (horizon - t + 1) / overlap))
    return min(state.scale * left, whole - float(hypothesis.log_odds_against[0]))


def _index(state: AutoState, hypothesis: Hypothesis, arm: int, t: int) -> float:
    """Equations (10) to (12). Pending pulls narrow the radius, and leave the mean as it is."""
    arms = state.arms
    size = arms.pulls[arm] + hypothesis.pending_prior_sizes[arm]
    if size == 0:
        return math.inf
    overlap = size * state.overlaps.sums[arm] / state.overlaps.roots[arm]
    exploration = _exploration(state, hypothesis, overlap, t)
    if exploration < 0:
        return -math.inf
    mean = arms.means[arm]
    prior_size = hypothesis.prior_sizes[arm]
    if prior_size > 0:
        mean += prior_size / (arms.counts[arm] + prior_size) * (hypothesis.prior_means[arm] - mean)
    return upper_bound(arms, mean, exploration / size)


def _select(state: AutoState, observation: Floats, t: int, rng: Generator) -> int:
    arms = state.arms
    committed = int(state.committed_arm[0])
    has_pending = arms.pulls[committed] != arms.counts[committed]
    if t < state.committed_until[0] and not has_pending:
        return committed
    renew_pulled_arms(state)
    updates_all = t >= state.next_posterior_update[0] or len(arms.pulls) < MANY_ARMS
    if updates_all:
        _update_posterior(state)
        state.next_posterior_update[0] = t + COMMITMENT * t
    for arm in range(len(arms.pulls)):
        if updates_all or math.isnan(arms.indices[arm]):
            arms.indices[arm] = max(_index(state, state.holds, arm, t), _index(state, state.uninformative, arm, t))
    best = best_action(arms.indices, rng)
    state.committed_arm[0] = best
    state.committed_until[0] = t + COMMITMENT * arms.pulls[best]
    return best


def mark_pulled(state: AutoState, arm: int) -> None:
    state.is_current[arm] = False


def belief_of(state: AutoState) -> LogBelief | None:
    """Equation (13). None if the log is empty."""
    arms = state.arms
    if math.isinf(state.uninformative.variances[0]):
        return None
    renew_pulled_arms(state)
    posteriors = posterior_under(state, state.holds), posterior_under(state, state.uninformative)
    log_odds = posteriors[0].log_weight - posteriors[1].log_weight
    trust = (1 + math.tanh(log_odds / 2)) / 2  # the logistic function, in a form that cannot overflow
    shifts = [given.weighted_residuals / (given.shift_precision + given.precision) for given in posteriors]
    before = state.uninformative.centres[0]
    now = before + np.dot([trust, 1 - trust], shifts)
    sizes = trust * state.noise_variance / (state.holds.variances - state.unlearnable_variance)
    return LogBelief(
        arm_drift=state.arm_drift,
        common_drift=state.common_drift,
        shift=float(from_scale(now, arms.bernoulli) - from_scale(before, arms.bernoulli)),
        trust=trust,
        worth=np.where(arms.offline_counts > 0, sizes, 0.0),
    )


@dataclass(kw_only=True, eq=False)
class AutoUCB(PolicyAgent[AutoState]):
    """Upper confidence bounds (UCB) that learn how far to trust the log, with no bias bound.

    Its name is "auto-ucb". It estimates from the periods of the offline log how much the arms' means drift, and weighs
    by the online rewards whether the log holds up to that drift or is uninformative. It pulls the arm with the largest
    bound under either hypothesis. It is our own, and has no proof. `anytime` and `rounds_left` are as in `AdaUCB`.

    Args:
        level_scale: A factor on the exploration term, above 0 and at most 1.
        ageing: How quickly old periods lose weight, if they are dates or numbers. The drift variance of the period that
            is j before the last is 1 + j × `ageing` times that of the last. With 0, all periods count alike.
        new_arm_spread: How far the mean of an arm that the log lacks may lie from the others. It is a further prior
            standard deviation, in units of the reward's noise level σ.
    """

    anytime: bool = False
    rounds_left: bool = True
    level_scale: float = option(0.8, high=1)
    ageing: float = option(6.0, may_be_zero=True)
    new_arm_spread: float = option(2.0, may_be_zero=True)

    def to_policy(self) -> Policy[AutoState]:
        formula = f"ln({math.exp(MAX_LOG_ODDS):.1f} + t/H)" if self.anytime else horizon_formula(self.rounds_left)
        exploration = scaled_formula(self.level_scale, formula)
        return bandit_policy(partial(init_auto, self), _select, renew=mark_pulled, exploration=exploration)

    def belief(self) -> LogBelief | None:
        """Return what the agent has inferred about the offline log so far, or None if the log is empty."""
        return belief_of(self._started())
