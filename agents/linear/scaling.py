"""From a context in the user's units to features z, on which one prior suits every problem.

A feature is centred, and divided by the geometric mean of its standard deviation and its range. By the first alone, a
feature that is nearly always 0 would count as much as any other. By the second alone, one outlier would hide a feature.
"""

import math
from typing import NamedTuple

import numpy as np

from agents.core import Floats
from agents.matrices import moments

# A parameter's prior has the standard deviation of a reward's noise. So in units of that noise, these are the prior
# standard deviations of the part of a mean reward that the context explains, and of the arm's intercept.
SLOPES = 2.0
INTERCEPT = 1.3
ROUNDING = 1e-13  # values that differ by less than this share of their size count as equal
TINY = 1e-60  # and so do those whose squares might underflow


class Scaling(NamedTuple):
    """z is (x − centres)·factors, followed by INTERCEPT."""

    centres: Floats
    factors: Floats  # 0 for a feature that has not yet varied


def init_scaling(n_features: int) -> Scaling:
    return Scaling(np.zeros(n_features), np.zeros(n_features))


def fit_scaling(scaling: Scaling, contexts: Floats) -> None:
    """Over these contexts, the variances of z then add up to SLOPES²."""
    total_variance = 0.0
    for feature in range(len(scaling.factors)):
        mean, sd, extent = moments(contexts[:, feature])
        varies = _exceeds_rounding(extent, mean)
        scaling.centres[feature] = mean if varies else contexts[0, feature]
        scaling.factors[feature] = 1 / math.sqrt(sd * extent) if varies else 0.0
        total_variance += sd / extent if varies else 0.0
    for feature in range(len(scaling.factors)):
        if scaling.factors[feature] > 0:
            scaling.factors[feature] *= SLOPES / math.sqrt(total_variance)


def extend_scaling(scaling: Scaling, context: Floats) -> None:
    """A feature that varies for the first time gets that change as its unit. Its z was 0 so far, so all fits hold."""
    for feature in range(len(context)):
        if scaling.factors[feature] == 0:
            change = abs(context[feature] - scaling.centres[feature])
            if _exceeds_rounding(change, scaling.centres[feature]):
                scaling.factors[feature] = 1 / change


def _exceeds_rounding(difference: float, size: float) -> bool:
    return bool(difference > ROUNDING * abs(size) + TINY)


def scale(scaling: Scaling, context: Floats, features: Floats) -> None:
    """Write z into `features`, whose last entry is INTERCEPT already."""
    for feature in range(len(context)):
        features[feature] = (context[feature] - scaling.centres[feature]) * scaling.factors[feature]
