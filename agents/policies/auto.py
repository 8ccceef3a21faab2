"""`auto-ucb`, which learns from the log and the new rewards how far to trust the log. It is ours, and has no proof.

For one arm, n online rewards have the mean x, and σ is the noise of a reward. `history.py` gives the arm's logged mean
y with its variance v, the drift τ between periods, and the spread S of the arms. The online mean is taken as normal
about p + c with the variance d, where c is a shift common to all arms, normal about 0 with the variance s². There are
two hypotheses. If the log holds, p = y and d = τ² + v. If it says nothing, p is the mean of all y, and
d = (2.2S)² + (0.05σ)². Both d also gain σ²K/T, where K, T and H are as in `adaptive.py`. For 0/1 rewards, all of these
are angles, and σ = 1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from agents.policies.agent import Policy, check_switch
from agents.policies.divergence import upper_bound
from agents.policies.history import fit_history, from_scale, periods_in, reward_unit, to_scale
from agents.policies.overlap import FIELDS, set_size
from agents.policies.rules import best_arm
from agents.policies.state import Floats, State

PRIOR_TRUST = 0.85  # the chance that the log holds, before any online reward
WIDE_SPREAD, WIDE_FLOOR = 2.2, 0.05
# s starts at this share of the period effects' root mean square, with one more period of USUAL_SHIFT·σ thrown in.
# It can start small because it grows with the data, and a large one makes every arm's prior vague.
SHIFT_SHARE, USUAL_SHIFT = 0.3, 0.2
PLAIN_SHIFT = 3.0  # in standard errors
# The log odds for the log count up to here. However well other arms agree with it, any one may have moved alone.
MOST_ODDS = 3.2
STINT = 0.02  # a chosen arm is kept until its pulls have grown by this share
MANY_ARMS = 20  # from here on, the priors and the other arms' indices are kept until t has grown by that share too
HOLDS, BROKEN = range(2)
_PER_HYPOTHESIS = ("u", "log_u", "coming_u", "expected", "worth", "coming_worth")


class LogBelief(NamedTuple):
    """What `auto-ucb` makes of the log. Drifts and the shift are in the reward's units."""

    arm_drift: float  # the standard deviation by which an arm moves by itself; assumed if there is one period
    common_drift: float  # the same for all arms together; NaN if there is one period
    shift: float  # how far all arms have moved since the log
    trust: float  # the chance that the log holds, up to that drift
    worth: Floats  # for each arm, the online samples that the log is now worth in a comparison of arms


class _Posterior(NamedTuple):
    shift_precision: float  # 1/s²
    precision: float  # Σu
    coming_precision: float  # the same, once the rewards of an open batch are in
    pull: float  # Σu(x − p)
    log_weight: float  # the log of the hypothesis's prior chance times the likelihood of all x


def _prior(state: State, arm: int, hypothesis: int) -> tuple[float, float]:
    """p and d."""
    if hypothesis == HOLDS:
        return state.memory[arm]["centre"], state.memory[arm]["variance"]
    return state.shared["wide_centre"], state.shared["wide_variance"]


def _precision(state: State, variance: float, n: float) -> float:
    """u = 1/(d + σ²/n), that of x − p."""
    return float(n / (n * variance + state.shared["noise"])) if n > 0 else 0.0


def _posterior(state: State, hypothesis: int) -> _Posterior:
    precision = coming = pull = misfit = 0.0
    for arm in range(len(state.pulls)):
        memory = state.memory[arm]
        surprise, u = memory["value"] - _prior(state, arm, hypothesis)[0], memory["u"][hypothesis]
        if u > 0:
            precision, pull = precision + u, pull + u * surprise
            misfit = misfit + u * surprise * surprise - memory["log_u"][hypothesis]
        coming += memory["coming_u"][hypothesis]
    shift_variance = state.shared["shift_variance"]
    if precision > 0:  # s² grows to fit a shift that is plain to see
        shift_variance = max(shift_variance, (pull / precision) ** 2 - PLAIN_SHIFT**2 / precision)
    misfit += math.log(1 + shift_variance * precision) - pull * pull / (1 / shift_variance + precision)
    prior = PRIOR_TRUST if hypothesis == HOLDS else 1 - PRIOR_TRUST
    return _Posterior(1 / shift_variance, precision, coming, pull, math.log(prior) - misfit / 2)


def _survey(state: State) -> None:
    """Weigh the hypotheses, and give each arm its prior under both.

    The other arms' estimate of c, added to p, is q. It is worth w = σ²/(d + 1/W) samples, where W is 1/s² plus their u.
    """
    holds, broken, noise = _posterior(state, HOLDS), _posterior(state, BROKEN), state.shared["noise"]
    odds = min(holds.log_weight - broken.log_weight, MOST_ODDS)
    state.shared["odds_against"][HOLDS], state.shared["odds_against"][BROKEN] = max(-odds, 0.0), max(odds, 0.0)
    for hypothesis, given in enumerate((holds, broken)):
        for arm in range(len(state.pulls)):
            (centre, variance), memory = _prior(state, arm, hypothesis), state.memory[arm]
            others = given.shift_precision + (given.coming_precision - memory["coming_u"][hypothesis])
            memory["coming_worth"][hypothesis] = noise / (variance + 1 / others)
            u = memory["u"][hypothesis]
            others = given.shift_precision + (given.precision - u)
            memory["worth"][hypothesis] = noise / (variance + 1 / others)
            shift = (given.pull - u * (memory["value"] - centre)) / others
            memory["expected"][hypothesis] = from_scale(centre + shift, state.bernoulli)


def _index(state: State, arm: int, t: int, hypothesis: int) -> float:
    """(nx + wq)/(n + w) + σ√(2L/(n + w)), where L = max(0, ln(T/H)) − the log odds against the hypothesis.

    It is −inf if L < 0. The pulls of an open batch narrow the radius, and leave the mean as it is.
    """
    memory, mean = state.memory[arm], state.means[arm]
    size, worth = state.pulls[arm] + memory["coming_worth"][hypothesis], memory["worth"][hypothesis]
    if size == 0:
        return math.inf
    overlap = size * memory["overlap"] / memory["root"]
    ratio = math.exp(MOST_ODDS) + t / overlap if state.options["anytime"] else state.horizon / overlap
    level = max(0.0, math.log(ratio)) - state.shared["odds_against"][hypothesis]
    if level < 0:
        return -math.inf
    if worth > 0:
        mean += worth / (state.counts[arm] + worth) * (memory["expected"][hypothesis] - mean)
    return upper_bound(state, mean, level / size)


def _catch_up(state: State) -> None:
    """Renew what depends on one arm's rewards alone, for the arms that were pulled since the last look."""
    for arm in range(len(state.pulls)):
        memory = state.memory[arm]
        if not memory["current"]:
            memory["value"] = to_scale(state.means[arm], state.bernoulli) if state.counts[arm] > 0 else 0.0
            for hypothesis in (HOLDS, BROKEN):
                variance = _prior(state, arm, hypothesis)[1]
                memory["u"][hypothesis] = u = _precision(state, variance, state.counts[arm])
                memory["log_u"][hypothesis] = math.log(u) if u > 0 else 0.0
                memory["coming_u"][hypothesis] = _precision(state, variance, state.pulls[arm])
            set_size(state, arm, state.pulls[arm] + state.shared["noise"] / memory["variance"])
            memory["current"], state.indices[arm] = True, math.nan


@dataclass(kw_only=True, eq=False)
class AutoUCB(Policy):
    """Ours: needs no V. It learns the drift from the log's periods, and gives up a log that new data contradict."""

    anytime: bool = False

    _log_use = "weighs"
    _pulls_each_arm_first = False
    _memory = (*FIELDS, "centre", "variance", "value", "current", *((name, 2) for name in _PER_HYPOTHESIS))
    _shared = (
        "noise",
        "wide_centre",
        "wide_variance",
        "shift_variance",
        "leader",
        "next_look",
        "next_survey",
        ("odds_against", 2),
        "least",
        "arm_drift",
        "common_drift",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("anytime", self.anytime)

    def belief(self) -> LogBelief | None:
        """The drift that it inferred, and what the log is now worth. None if the log is empty."""
        return belief_of(self._started())

    def _level_formula(self) -> str:
        return f"ln({math.exp(MOST_ODDS):.1f} + t/H)" if self.anytime else "ln(T/H)"

    def _initial_state(self, info: Mapping[str, Any], rng: Generator) -> State:
        state = super()._initial_state(info, rng)
        periods, memory, shared = periods_in(info), state.memory, state.shared
        shared["noise"] = shared["shift_variance"] = noise = periods.noise**2
        if not len(periods.counts):
            memory["variance"] = shared["wide_variance"] = math.inf
            return state
        history = fit_history(periods)
        logged = np.isfinite(history.variances)
        # Gaps this small cannot be learned within the horizon, so allowing for them costs little.
        shared["least"] = least = 0.0 if self.anytime else noise * len(logged) / state.horizon
        shared["wide_centre"] = centre = history.effects.sum() / logged.sum()
        shared["wide_variance"] = wide = (WIDE_SPREAD * history.spread) ** 2 + WIDE_FLOOR**2 * noise + least
        memory["centre"] = np.where(logged, history.effects, centre)
        memory["variance"] = np.where(logged, history.drift**2 + history.variances + least, wide)
        squares = history.shifts @ history.shifts + USUAL_SHIFT**2 * noise
        shared["shift_variance"] = SHIFT_SHARE**2 * squares / len(history.shifts)
        unit = reward_unit(history, state.bernoulli)
        shared["arm_drift"], shared["common_drift"] = unit * history.drift, unit * history.common_drift
        return state

    @staticmethod
    def _refresh(state: State, arm: int) -> None:
        state.memory[arm]["current"] = False

    @staticmethod
    def _choose(state: State, t: int, rng: Generator) -> int:
        """An arm's index is the larger of two, each at a level lowered by the log odds against its hypothesis."""
        leader = int(state.shared["leader"])
        if t < state.shared["next_look"] and state.pulls[leader] == state.counts[leader]:  # no stint in a batch
            return leader
        _catch_up(state)
        surveys = t >= state.shared["next_survey"] or len(state.pulls) < MANY_ARMS
        if surveys:
            _survey(state)
            state.shared["next_survey"] = t + STINT * t
        for arm in range(len(state.pulls)):
            if surveys or math.isnan(state.indices[arm]):
                state.indices[arm] = max(_index(state, arm, t, HOLDS), _index(state, arm, t, BROKEN))
        state.shared["leader"] = leader = best_arm(state.indices, rng)
        state.shared["next_look"] = t + STINT * state.pulls[leader]
        return leader


def belief_of(state: State) -> LogBelief | None:
    shared = state.shared
    if math.isinf(shared["wide_variance"]):
        return None
    _catch_up(state)
    holds, broken = _posterior(state, HOLDS), _posterior(state, BROKEN)
    trust = (1 + math.tanh((holds.log_weight - broken.log_weight) / 2)) / 2
    moved = np.dot(
        [trust, 1 - trust], [given.pull / (given.shift_precision + given.precision) for given in (holds, broken)]
    )
    before, now = (from_scale(shared["wide_centre"] + step, state.bernoulli) for step in (0.0, moved))
    worth = np.where(
        state.offline_counts > 0, trust * shared["noise"] / (state.memory["variance"] - shared["least"]), 0.0
    )
    return LogBelief(float(shared["arm_drift"]), float(shared["common_drift"]), float(now - before), trust, worth)
