"""`auto-top-two`, which seeks the quickest verdict and needs no V. It is ours, after Jourdan and others (2022).

It draws a leader from the posterior of `auto-ucb`, takes the rival with the least evidence against it, and pulls one of
the two. It stops by the winner rule of a live experiment, whose guarantee holds however the pulls were chosen.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.adapter import Identifier
from agents.bandit import auto
from agents.bandit.arms import Arms, bandit_policy
from agents.bandit.auto import AutoState, AutoUCB, Hypothesis, Posterior
from agents.bandit.evidence import Contrast, Forecast, staked_evidence, stakes_of
from agents.bandit.history import fit_history, periods_in, reward_unit
from agents.core import Floats, Info, Policy, best_action, random_action

# At most this share of the leaders is drawn as if the log holds. The verdict needs online evidence against every arm
# anyway, so doubt costs little, and it finds a best arm that the log hides far sooner.
MAX_TRUST = 0.5
# This share of the pulls is random. Arms are compared within periods, so each must run in every one.
RANDOM_SHARE = 0.15
FLAT_PRECISION = 1e-12  # in units of 1/σ², for an arm of which nothing is known


class Outlook(NamedTuple):
    """Each arm's mean in the next period, apart from a shift common to all. It is in the reward's units."""

    means: Floats
    variances: Floats  # τ² + v; inf for an arm with no samples


class TopTwoState(NamedTuple):
    arms: Arms
    belief: AutoState  # which has the same `arms`
    outlook: Outlook
    stakes: Floats
    scores: Floats  # working space, with one value per arm
    threshold: float  # ln(1/α)
    even: bool


def trust_and_posteriors(belief: AutoState) -> tuple[float, Posterior, Posterior]:
    """The probability that the log holds, with its cap, and the posteriors if it does and if it is uninformative."""
    auto.renew_pulled_arms(belief)
    if_holds = auto.posterior_under(belief, belief.holds)
    if_uninformative = auto.posterior_under(belief, belief.uninformative)
    log_odds = min(if_holds.log_weight - if_uninformative.log_weight, auto.MAX_LOG_ODDS)
    return (1 + math.tanh(log_odds / 2)) / 2, if_holds, if_uninformative


def common_shift(posterior: Posterior) -> tuple[float, float]:
    precision = posterior.shift_precision + posterior.precision
    return posterior.weighted_residuals / precision, 1 / math.sqrt(precision)


def mean_given_shift(belief: AutoState, hypothesis: Hypothesis, arm: int, shift: float) -> tuple[float, float]:
    """The posterior mean and standard deviation of an arm's mean, on the model's scale, given z."""
    prior_precision = 1 / hypothesis.variances[arm] + FLAT_PRECISION / belief.noise_variance
    precision = belief.arms.counts[arm] / belief.noise_variance
    residual = hypothesis.centres[arm] + shift - belief.scaled_means[arm]
    total = prior_precision + precision
    if precision > 0 and hypothesis.variances[arm] == math.inf:  # a flat prior must not pull towards its centre
        residual = 0.0
    return float(belief.scaled_means[arm] + prior_precision / total * residual), 1 / math.sqrt(total)


def set_posterior_means(belief: AutoState, means: Floats) -> None:
    trust, if_holds, if_uninformative = trust_and_posteriors(belief)
    for arm in range(len(means)):
        held = mean_given_shift(belief, belief.holds, arm, common_shift(if_holds)[0])[0]
        other = mean_given_shift(belief, belief.uninformative, arm, common_shift(if_uninformative)[0])[0]
        means[arm] = trust * held + (1 - trust) * other
    # A flat prior has no mean, and its centre would make the choice depend on the zero of the rewards.
    counts = belief.arms.counts
    most_seen = counts.argmax()
    for arm in range(len(means)):
        if counts[arm] == 0 and belief.holds.variances[arm] == math.inf and counts[most_seen] > 0:
            means[arm] = means[most_seen] - math.sqrt(belief.noise_variance)


def _draw_leader(state: TopTwoState, rng: Generator) -> int:
    belief = state.belief
    trust, if_holds, if_uninformative = trust_and_posteriors(belief)
    holds = rng.random() < min(trust, MAX_TRUST)
    hypothesis = belief.holds if holds else belief.uninformative
    shift, shift_sd = common_shift(if_holds if holds else if_uninformative)
    shift += shift_sd * rng.standard_normal()
    for arm in range(len(state.scores)):
        mean, sd = mean_given_shift(belief, hypothesis, arm, shift)
        state.scores[arm] = mean + sd * rng.standard_normal()
    return best_action(state.scores, rng)


def _weakest_rival(state: TopTwoState, leader: int, rng: Generator) -> int:
    """The arm against which the leader's online evidence will be least, once the pending rewards are in."""
    arms = state.arms
    scores = state.scores
    set_posterior_means(state.belief, scores)
    for arm in range(len(scores)):  # pending rewards are expected to have the posterior mean
        if arms.counts[arm] > 0:
            scores[arm] += arms.counts[arm] / arms.pulls[arm] * (state.belief.scaled_means[arm] - scores[arm])
    leader_mean = scores[leader]
    for arm in range(len(scores)):
        gap = max(leader_mean - scores[arm], 0.0)
        size = arms.pulls[leader] * arms.pulls[arm] / max(arms.pulls[leader] + arms.pulls[arm], 1.0)
        # The last term favours the less pulled of two rivals that are level with the leader.
        scores[arm] = -size * gap * gap / state.belief.noise_variance / 2 - math.log(1 + arms.pulls[arm])
    scores[leader] = -math.inf
    return best_action(scores, rng)


def _select(state: TopTwoState, observation: Floats, t: int, rng: Generator) -> int:
    pulls = state.arms.pulls
    if state.even:
        for arm in range(len(pulls)):
            state.scores[arm] = -pulls[arm]
        return best_action(state.scores, rng)
    if rng.random() < RANDOM_SHARE:
        return random_action(len(pulls), rng)
    leader = _draw_leader(state, rng)
    rival = _weakest_rival(state, leader, rng)
    # The less pulled of the two is the likelier, as a pull of it adds more to their contrast.
    return leader if rng.random() * (pulls[leader] + pulls[rival] + 2) < pulls[rival] + 1 else rival


def _mark_pulled(state: TopTwoState, arm: int) -> None:
    auto.mark_pulled(state.belief, arm)


def _contrast(arms: Arms, arm: int, rival: int) -> Contrast[float]:
    """As a live experiment has it, when all its rewards are of one period."""
    own = arms.counts[arm]
    other = arms.counts[rival]
    gap = arms.means[arm] - arms.means[rival]
    noise = arms.sigma * arms.sigma
    if arms.bernoulli:
        rate = (arms.totals[arm] + 0.5) / (own + 1)
        rivals_rate = (arms.totals[rival] + 0.5) / (other + 1)
        pooled = (arms.totals[arm] + arms.totals[rival]) / (own + other)
        apart = (other * rate * (1 - rate) + own * rivals_rate * (1 - rivals_rate)) / (own + other)
        noise = max(apart, pooled * (1 - pooled))
    larger = max(own, other) / (own + other)
    return Contrast(float(gap), float(own * other / (own + other)), float(noise + (larger * gap) ** 2))


def _has_stopped(state: TopTwoState) -> bool:
    arms = state.arms
    outlook = state.outlook
    leader = int(arms.means.argmax())
    for rival in range(len(arms.means)):
        if rival != leader:
            if arms.counts[leader] == 0 or arms.counts[rival] == 0:
                return False
            seen = _contrast(arms, leader, rival)
            if seen.size * seen.gap * seen.gap / seen.noise / 2 < state.threshold:  # no e-value exceeds this
                return False
            sd = math.sqrt(outlook.variances[leader] + outlook.variances[rival])
            forecast = Forecast(float(outlook.means[leader] - outlook.means[rival]), sd)
            if staked_evidence(seen, forecast, float(state.stakes[leader]), len(arms.means)) < state.threshold:
                return False
    return True


def _recommend(state: TopTwoState) -> int:
    if _has_stopped(state):
        return int(state.arms.means.argmax())
    set_posterior_means(state.belief, state.scores)
    return int(state.scores.argmax())


def forecast_of(outlook: Outlook, arm: int) -> Forecast[Floats]:
    """The arm's gap to each other: y − y′, with the variance 2τ² + v + v′."""
    return Forecast(outlook.means[arm] - outlook.means, np.sqrt(outlook.variances[arm] + outlook.variances))


def outlook_in(info: Info) -> Outlook:
    periods = periods_in(info)
    if not len(periods.counts):
        n_arms = len(info["offline_counts"])
        return Outlook(np.zeros(n_arms), np.full(n_arms, np.inf))
    history = fit_history(periods, auto.ageing_of(AutoUCB(), info))
    unit = max(reward_unit(history, info["reward_law"] == "bernoulli"), 1e-9)  # a log may have no successes
    return Outlook(unit * history.effects, unit**2 * (history.drift**2 + history.variances))


@dataclass(kw_only=True, eq=False)
class AutoTopTwo(Identifier[TopTwoState]):
    """Best-arm identification by top-two sampling guided by the log, with no bias bound.

    Its name is "auto-top-two", and it is our own, after Jourdan and others (2022). It draws a leader from the posterior
    of `AutoUCB`, pulls that or its closest rival, and stops by an always-valid test. A good offline log makes it stop
    sooner and a misleading one later, but no log raises its error probability above the `alpha` of `LUCB`.

    Args:
        use_log: Whether to use the offline log, both for the pulls and for the test.
        even: Whether to split the pulls evenly, as in an A/B test, while keeping the same stopping rule.
    """

    use_log: bool = True
    even: bool = False

    def to_policy(self) -> Policy[TopTwoState]:
        policy = bandit_policy(self._init, _select, renew=_mark_pulled)
        return policy._replace(has_stopped=_has_stopped, recommend=_recommend, indices=None)

    def _init(self, info: Info, rng: Generator) -> TopTwoState:
        if not self.use_log:
            info = {**info, "offline_data": None, "offline_counts": 0 * np.asarray(info["offline_counts"])}
        belief = auto.init_auto(AutoUCB(anytime=True), info, rng)
        outlook = outlook_in(info)
        n_arms = len(outlook.means)
        return TopTwoState(
            arms=belief.arms,
            belief=belief,
            outlook=outlook,
            stakes=stakes_of(forecast_of(outlook, arm) for arm in range(n_arms)),
            scores=np.zeros(n_arms),
            threshold=-math.log(self.alpha),
            even=bool(self.even),
        )
