"""The e-values of the winner rule, a mixture sequential probability ratio test (Robbins 1970).

The evidence that one arm is better than another is a likelihood ratio whose mean is at most 1 if it is not. It is a
martingale, so the probability that it ever passes 1/x is at most x. A log only decides how α is shared out and at which
gaps the test has most power, so no log can make a wrong winner likelier than α.

A live experiment calls these functions with arrays, one entry per rival, and `auto-top-two` with single numbers.
"""

import math
from collections.abc import Iterable
from typing import Generic, NamedTuple

import numpy as np

from agents.core import Floats
from agents.matrices import NumbersT, log_normal_cdf

# Without a log, the prior mixes two half-normals, of scale σ/√size. Any mixture is valid. The narrow one suits lifts
# of a tenth on rates of a few percent. The wide one finds large gaps, and yet mutes the first few rewards, where the
# normal approximation and the estimate of σ are weakest.
NARROW_PRIOR = 700.0
WIDE_PRIOR = 60.0
NARROW_SHARE = 0.8
LEAST_PRIOR = 20.0  # a log whose forecast is vaguer than a contrast of this size sets no prior
# The share of α that is staked on what the log says. The rest covers a log that is wrong.
OFFLINE_STAKE = 0.6


class Contrast(NamedTuple, Generic[NumbersT]):
    gap: NumbersT  # the difference of their means
    size: NumbersT  # that has the variance noise/size
    noise: NumbersT  # the variance of one reward


class Forecast(NamedTuple, Generic[NumbersT]):
    gap: NumbersT
    sd: NumbersT  # infinite if the log says nothing


def log_evidence(seen: Contrast[NumbersT], prior: NumbersT | float, expected: NumbersT | float) -> NumbersT:
    """ln of the likelihood ratio of a positive gap to none, averaged over a prior on the gap.

    The prior is the positive part of a normal about `expected`, as narrow as a contrast of size `prior`.
    """
    gap = seen.gap / np.sqrt(seen.noise)
    centre = expected / np.sqrt(seen.noise)
    lead = seen.size * gap
    precision = seen.size + prior
    exponent = (lead * lead + prior * centre * (2 * lead - seen.size * centre)) / (2 * precision)
    positive = log_normal_cdf((lead + prior * centre) / np.sqrt(precision)) - log_normal_cdf(centre * np.sqrt(prior))
    evidence: NumbersT = np.log(prior / precision) / 2 + exponent + positive
    return evidence


def plain_evidence(seen: Contrast[NumbersT]) -> NumbersT:
    narrow = math.log(NARROW_SHARE) + log_evidence(seen, NARROW_PRIOR, 0.0)
    wide = math.log(1 - NARROW_SHARE) + log_evidence(seen, WIDE_PRIOR, 0.0)
    evidence: NumbersT = np.logaddexp(narrow, wide)
    return evidence


def staked_evidence(seen: Contrast[NumbersT], forecast: Forecast[NumbersT], stake: float, n_arms: int) -> NumbersT:
    """ln of the e-value times the arm's share of α. The arm wins once this passes ln(1/α) against every rival."""
    prior = np.maximum(seen.noise / (forecast.sd * forecast.sd), LEAST_PRIOR)
    plain = plain_evidence(seen)
    guided = log_evidence(seen, prior, np.minimum(np.maximum(forecast.gap, 0.0), np.sqrt(seen.noise)))
    is_informative = prior > LEAST_PRIOR
    staked = is_informative * guided + (1 - is_informative) * plain
    evidence: NumbersT = np.logaddexp(math.log((1 - OFFLINE_STAKE) / n_arms) + plain, math.log(stake) + staked)
    return evidence


def stakes_of(forecasts: Iterable[Forecast[Floats]]) -> Floats:
    """Each arm's part of OFFLINE_STAKE, by its probability of beating its strongest rival, given its forecasts."""
    least = [np.delete(forecast.gap / forecast.sd, arm).min() for arm, forecast in enumerate(forecasts)]
    probabilities = np.exp(log_normal_cdf(np.array(least))) + 1e-300
    return np.asarray(OFFLINE_STAKE * probabilities / probabilities.sum())
