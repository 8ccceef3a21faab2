"""Ridge regressions of each arm's reward on the context, which differ in how they weigh the log.

Here x is the context with a constant appended, which gives each arm an intercept. The regressions are of r − c, where r
is a reward and c is the baseline of `bandit/arms.py`. So an arm's prior is centred on what the agent has been
earning, and adding a constant to every reward changes no choice.

For one arm, A = λI + Σxxᵀ and b = Σ(r − c)x over its online pulls, and G = Σxxᵀ and g = Σ(r − c)x over its log.
σ is the noise of a reward, and λ = min(1, σ²). A fit with the discount D has P = A + DG, and estimates θ as
P⁻¹(b + Dg). It keeps a root S of P⁻¹ = SSᵀ, which Potter's rule updates in O(d²) for d features. Unlike the inverse
itself, that cannot round to a negative variance.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from agents.bandit.arms import Arms, Baseline, init_baseline
from agents.core import Floats, Info
from agents.matrices import add_multiple, add_outer, assign, dot, multiply, multiply_transposed

# The constant that is appended to each context. It sets the width of the intercept's prior, which is narrow because the
# baseline holds most of the intercept, and under a wider one a single unlucky reward can bury an arm.
INTERCEPT = 0.5
# From the eigenvalues of each arm's G to each fit's D, along the same eigenvectors.
Discounts: TypeAlias = Callable[[Floats], Sequence[float | Floats]]


class Fits(NamedTuple):
    """Several regressions for each arm. The first three arrays go by fit and arm.

    θ is linear in the rewards, so it is `reward_fits` − c·`unit_fits`, and nothing is refitted when c moves.
    """

    roots: Floats  # S
    reward_fits: Floats  # the regression of r
    unit_fits: Floats  # the regression of a reward that is always 1
    grams: Floats  # G, by arm
    baseline: Baseline  # c
    sigma: float
    features: Floats  # x, as `set_context` leaves it
    scaled: Floats  # Sᵀx, as `variance` leaves it
    gain: Floats  # SSᵀx


def set_context(fits: Fits, context: Floats) -> None:
    """Set x for the functions below."""
    assign(fits.features[:-1], context)


def mean(fits: Fits, fit: int, arm: int) -> float:
    """The predicted reward, c + x·θ."""
    shrinkage = 1 - dot(fits.unit_fits[fit, arm], fits.features)
    return float(dot(fits.reward_fits[fit, arm], fits.features) + shrinkage * fits.baseline.mean[0])


def variance(fits: Fits, fit: int, arm: int) -> float:
    """The variance of that mean in units of σ², which is xᵀP⁻¹x."""
    multiply_transposed(fits.roots[fit, arm], fits.features, fits.scaled)
    return dot(fits.scaled, fits.scaled)


def learn(fits: Fits, fit: int, arm: int, reward: float, weight: float) -> tuple[float, float]:
    """Count the reward `weight` times. Returns its residual, and that residual's variance over σ²."""
    reward_residual = reward - dot(fits.reward_fits[fit, arm], fits.features)
    unit_residual = 1 - dot(fits.unit_fits[fit, arm], fits.features)
    spread = 1 / weight + variance(fits, fit, arm)
    multiply(fits.roots[fit, arm], fits.scaled, fits.gain)
    add_multiple(fits.reward_fits[fit, arm], reward_residual / spread, fits.gain)
    add_multiple(fits.unit_fits[fit, arm], unit_residual / spread, fits.gain)
    add_outer(fits.roots[fit, arm], -1 / (spread + math.sqrt(spread / weight)), fits.gain, fits.scaled)
    return reward_residual - unit_residual * fits.baseline.mean[0], spread


def init_fits(info: Info, arms: Arms, discounts_of: Discounts) -> Fits:
    """Fitted to the log, as far as `arms` holds one."""
    grams, moments = _offline_statistics(info, arms)
    eigenvalues, bases = np.linalg.eigh(grams)
    # Where the log has no extent, the eigenvalues and the moments hold only rounding errors.
    has_extent = eigenvalues > 1e-14 * eigenvalues[:, -1:]
    eigenvalues = eigenvalues * has_extent
    discounts = np.array([np.broadcast_to(discount, eigenvalues.shape) for discount in discounts_of(eigenvalues)])
    precisions = min(1.0, arms.sigma**2) + discounts * eigenvalues

    def solve(sums: Floats) -> Floats:
        """P⁻¹D times each arm's vector, for each fit."""
        along_bases = np.einsum("aij,ai->aj", bases, sums) * has_extent
        return np.ascontiguousarray(np.einsum("aij,faj->fai", bases, discounts * along_bases / precisions))

    size = moments.shape[1]
    return Fits(
        roots=np.ascontiguousarray(bases / np.sqrt(precisions)[:, :, None]),
        reward_fits=solve(moments),
        unit_fits=solve(grams[:, -1] / INTERCEPT),
        grams=grams,
        baseline=init_baseline(arms),
        sigma=arms.sigma,
        features=np.full(size, INTERCEPT),
        scaled=np.empty(size),
        gain=np.empty(size),
    )


def _offline_statistics(info: Info, arms: Arms) -> tuple[Floats, Floats]:
    """Σxxᵀ and Σrx over each arm's log."""
    if not arms.offline_counts.any():
        size = info["n_features"] + 1
        return np.zeros((len(arms.pulls), size, size)), np.zeros((len(arms.pulls), size))
    rows = info["offline_data"]
    grams = []
    moments = []
    for arm in range(len(arms.pulls)):
        own = np.flatnonzero(rows.actions == arm)
        features = np.column_stack([rows.contexts.take(own, axis=0), np.full(len(own), INTERCEPT)])
        grams.append(features.T @ features)
        moments.append(rows.rewards[own] @ features)
    return np.array(grams), np.array(moments)
