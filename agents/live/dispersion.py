"""Whether totals that were taken as numbers of successes vary as such, and not as sums of money do."""

import math

import numpy as np
from scipy.special import chdtrc

from agents.live.statistics import Statistics

LEVEL = 0.001  # strict, as the test runs at every look
# A verdict needs a likelihood ratio of ODDS for the binomial variance, against OVERDISPERSION times that variance.
OVERDISPERSION = 6
ODDS = 20
FITTING_STEPS = 20
_REMEDY = "Give record(arm, successes=..., count=...) if each reward is 0 or 1, or else mean= and sd="


def dispersion_doubt(statistics: Statistics, has_claim: bool) -> str | None:
    """The doubt if the batches vary too much, or if a claim rests on too few of them to tell."""
    chi_square, freedom = _pearson(statistics)
    if freedom > 0 and chdtrc(freedom, chi_square) < LEVEL:
        return (
            f"the recorded totals have {chi_square / freedom:.1f} times the variance of numbers of successes, so they "
            f"may be sums of amounts. {_REMEDY}"
        )
    log_odds = (freedom * math.log(OVERDISPERSION) - chi_square * (1 - 1 / OVERDISPERSION)) / 2
    if has_claim and log_odds < math.log(ODDS):
        return f"the batches do not yet show whether the recorded totals are successes, or sums of amounts. {_REMEDY}"
    return None


def _pearson(statistics: Statistics) -> tuple[float, int]:
    """Pearson's χ² and its degrees of freedom, for rates that are an arm's effect times a period's."""
    counts = statistics.counts
    totals = statistics.totals
    arm_effects = np.ones(counts.shape[1])
    for _ in range(FITTING_STEPS):  # iterative proportional fitting
        period_effects = totals.sum(axis=1) / np.maximum(counts @ arm_effects, 1e-300)
        arm_effects = totals.sum(axis=0) / np.maximum(period_effects @ counts, 1e-300)
    rates = np.outer(period_effects, arm_effects)
    variances = counts * rates * (1 - rates)
    used = variances > 0
    if not used.any():
        return 0.0, 0
    chi_square = ((totals - counts * rates)[used] ** 2 / variances[used]).sum()
    freedom = used.sum() - used.any(axis=1).sum() - used.any(axis=0).sum() + 1
    return float(chi_square), max(int(freedom), 0)
