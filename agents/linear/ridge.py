"""Bayesian linear regressions of each arm's reward on the context, which differ in how far they trust the log.

They regress r − c on the features z of `Scaling`, where r is a reward and c is the baseline of `bandit/greedy.py`. So
no choice depends on the unit or the zero of a feature or of the rewards. docs/agents/linear.md has the equations.

A fit keeps a root S of its covariance SSᵀ, in units of the noise's variance, which Potter's rule updates in O(d²) for
d features. Unlike the covariance itself, that cannot round to a negative variance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agents.bandit.arms import Arms
from agents.bandit.greedy import Baseline, init_baseline, update_baseline
from agents.core import Floats, Info
from agents.matrices import add_multiple, add_outer, assign, dot, moments, multiply, multiply_transposed

SCALING_ROWS = 128  # with no log, the scaling is fitted again each time that the rewards have doubled, up to so many
MAX_BYTES = 2 * 10**9  # of an agent's matrices
WORKING_MATRICES = 4  # per arm, while the log is fitted
# A parameter's prior has the standard deviation of a reward's noise. So in units of that noise, these are the prior
# standard deviations of the part of a mean reward that the context explains, and of the arm's intercept.
SLOPES = 2.0
INTERCEPT = 1.3
ROUNDING = 1e-13  # values that differ by less than this share of their size count as equal
TINY = 1e-60  # and so do those whose squares might underflow


class Scaling(NamedTuple):
    """z is (x − centres)·factors, followed by INTERCEPT, so that one prior suits a context in any units.

    A factor is one over the geometric mean of the feature's standard deviation and range. By the first alone, a feature
    that is nearly always 0 would count as much as any other. By the second alone, one outlier would hide a feature.
    """

    centres: Floats
    factors: Floats  # 0 for a feature that has not yet varied


class Trust(NamedTuple):
    correlation: float  # κ, between a parameter in the log and online
    offline_weight: float = 1.0  # of a logged row
    online_weight: float = 1.0


class EarlyRows(NamedTuple):
    """The first online rewards, which are fitted again whenever the scaling is. There is no room for any with a log."""

    contexts: Floats
    arms: Floats
    rewards: Floats
    weights: Floats


class Fits(NamedTuple):
    """Several regressions for each arm. The first four arrays go by fit and arm, and the next three by fit.

    θ is linear in the rewards, so it is `reward_fits` − c·`unit_fits`, and nothing is refitted when c moves.
    """

    roots: Floats  # S
    reward_fits: Floats  # the regression of r
    unit_fits: Floats  # the regression of a reward that is always 1
    offline_shares: Floats  # of the log's information, that the prior keeps
    online_weights: Floats
    squared_errors: Floats  # Σe²/v, where e is the error in predicting an online reward, and v its relative variance
    log_variances: Floats  # Σ ln v
    grams: Floats  # G = Σzzᵀ over the log, by arm
    baseline: Baseline  # c
    sigma: float
    scaling: Scaling
    early: EarlyRows
    features: Floats  # z, as `set_context` leaves it
    scaled: Floats  # Sᵀz, as `variance` leaves it
    gain: Floats  # SSᵀz


def set_context(fits: Fits, context: Floats) -> None:
    scaling = fits.scaling
    for feature in range(len(context)):  # the last of z is INTERCEPT already
        fits.features[feature] = (context[feature] - scaling.centres[feature]) * scaling.factors[feature]


def mean(fits: Fits, fit: int, arm: int) -> float:
    shrinkage = 1 - dot(fits.unit_fits[fit, arm], fits.features)
    return float(dot(fits.reward_fits[fit, arm], fits.features) + shrinkage * fits.baseline.mean[0])


def variance(fits: Fits, fit: int, arm: int) -> float:
    """The variance of that mean, in units of the noise's."""
    multiply_transposed(fits.roots[fit, arm], fits.features, fits.scaled)
    return dot(fits.scaled, fits.scaled)


def noise_variance(fits: Fits, fit: int) -> float:
    """σ², or more if the fit's errors show it, as where the mean rewards are not linear or vary far more than σ."""
    return float(max(fits.sigma * fits.sigma, fits.squared_errors[fit] / max(fits.baseline.n_rewards[0], 1.0)))


def deviance(fits: Fits, fit: int) -> float:
    """−2 ln of the likelihood that the fit gave the online rewards before it saw them, less a constant."""
    noise = noise_variance(fits, fit)
    noise_term = fits.baseline.n_rewards[0] * math.log(noise / (fits.sigma * fits.sigma))
    return float(fits.squared_errors[fit] / noise + fits.log_variances[fit] + noise_term)


def learn(fits: Fits, context: Floats, arm: int, reward: float, weight: float) -> None:
    """Count the reward `weight` times."""
    early = fits.early
    row = int(fits.baseline.n_rewards[0])
    if row < len(early.rewards):
        assign(early.contexts[row], context)
        early.arms[row] = arm
        early.rewards[row] = reward
        early.weights[row] = weight
        if row & (row + 1) == 0:  # the rows so far are a power of two
            _start_again(fits, row + 1)
    _add_row(fits, context, arm, reward, weight)


def _start_again(fits: Fits, n_rows: int) -> None:
    early = fits.early
    fit_scaling(fits.scaling, early.contexts[:n_rows])
    for fit in range(len(fits.roots)):
        fits.squared_errors[fit] = 0.0
        fits.log_variances[fit] = 0.0
        for arm in range(fits.roots.shape[1]):
            for feature in range(len(fits.features)):
                fits.reward_fits[fit, arm, feature] = 0.0
                fits.unit_fits[fit, arm, feature] = 0.0
                for other in range(len(fits.features)):
                    fits.roots[fit, arm, feature, other] = 1.0 if other == feature else 0.0
    fits.baseline.n_rewards[0] = 0
    fits.baseline.mean[0] = early.rewards[0]  # as nothing could predict the first reward, it counts as no error
    for row in range(n_rows - 1):
        _add_row(fits, early.contexts[row], int(early.arms[row]), early.rewards[row], early.weights[row])


def _add_row(fits: Fits, context: Floats, arm: int, reward: float, weight: float) -> None:
    extend_scaling(fits.scaling, context)
    set_context(fits, context)
    for fit in range(len(fits.roots)):
        if fits.online_weights[fit] > 0:
            _add_to_fit(fits, fit, arm, reward, weight * fits.online_weights[fit])
    update_baseline(fits.baseline, reward)


def _add_to_fit(fits: Fits, fit: int, arm: int, reward: float, weight: float) -> None:
    reward_residual = reward - dot(fits.reward_fits[fit, arm], fits.features)
    unit_residual = 1 - dot(fits.unit_fits[fit, arm], fits.features)
    spread = 1 / weight + variance(fits, fit, arm)
    multiply(fits.roots[fit, arm], fits.scaled, fits.gain)
    add_multiple(fits.reward_fits[fit, arm], reward_residual / spread, fits.gain)
    add_multiple(fits.unit_fits[fit, arm], unit_residual / spread, fits.gain)
    add_outer(fits.roots[fit, arm], -1 / (spread + math.sqrt(spread / weight)), fits.gain, fits.scaled)
    error = reward_residual - unit_residual * fits.baseline.mean[0]
    fits.squared_errors[fit] += error * error / spread
    fits.log_variances[fit] += math.log(spread)


def init_fits(info: Info, arms: Arms, trusts: Sequence[Trust]) -> Fits:
    n_features = info["n_features"]
    scaling, grams, moments = _offline_statistics(info, arms)
    eigenvalues, bases = np.linalg.eigh(grams)
    # Where the log has no extent, the eigenvalues and the moments hold only rounding errors.
    has_extent = eigenvalues > 1e-14 * eigenvalues[:, -1:]
    eigenvalues = eigenvalues * has_extent
    correlations, offline_weights, online_weights = np.reshape(trusts, (-1, 3, 1, 1)).swapaxes(0, 1)
    # Along each eigenvector, by fit and arm: what turns the log's moments into the prior mean, and the prior variance.
    gains = has_extent * correlations * offline_weights / (1 + offline_weights * eigenvalues)
    variances = 1 - correlations**2 + correlations**2 / (1 + offline_weights * eigenvalues)

    def prior_mean(sums: Floats) -> Floats:
        return np.ascontiguousarray(np.einsum("aij,faj->fai", bases, gains * np.einsum("aij,ai->aj", bases, sums)))

    room = 0 if arms.offline_counts.any() else SCALING_ROWS
    return Fits(
        roots=np.multiply(bases, np.sqrt(variances)[:, :, None], order="C"),
        reward_fits=prior_mean(moments),
        unit_fits=prior_mean(grams[:, -1] / INTERCEPT),
        offline_shares=(1 / variances - 1).sum(axis=-1) / np.maximum(eigenvalues.sum(axis=-1), 1),
        online_weights=online_weights.flatten(),
        squared_errors=np.zeros(len(trusts)),
        log_variances=np.zeros(len(trusts)),
        grams=grams,
        baseline=init_baseline(arms),
        sigma=arms.sigma,
        scaling=scaling,
        early=EarlyRows(np.zeros((room, n_features)), *np.zeros((3, room))),
        features=np.full(n_features + 1, INTERCEPT),
        scaled=np.empty(n_features + 1),
        gain=np.empty(n_features + 1),
    )


def check_memory(info: Info, n_fits: int) -> None:
    n_arms = len(info["offline_counts"])
    n_features = info["n_features"]
    needed = 8 * (n_fits + WORKING_MATRICES) * n_arms * (n_features + 1) ** 2
    if needed > MAX_BYTES:
        raise ValueError(
            f"this linear agent needs {needed / 1e9:.1f} GB for {n_arms} arms and {n_features:,} features, and the "
            f"limit is {MAX_BYTES / 1e9:g} GB. Use fewer arms, or fewer features, such as principal components"
        )


def _offline_statistics(info: Info, arms: Arms) -> tuple[Scaling, Floats, Floats]:
    n_features = info["n_features"]
    scaling = Scaling(np.zeros(n_features), np.zeros(n_features))
    grams = np.zeros((len(arms.pulls), n_features + 1, n_features + 1))
    moments = np.zeros((len(arms.pulls), n_features + 1))
    if arms.offline_counts.any():
        rows = info["offline_data"]
        columns = np.full((n_features + 1, len(rows.actions)), INTERCEPT)
        columns[:-1] = rows.contexts.T
        fit_scaling(scaling, columns[:-1].T)
        columns[:-1] -= scaling.centres[:, None]
        columns[:-1] *= scaling.factors[:, None]
        for arm in np.flatnonzero(arms.offline_counts):
            own = np.flatnonzero(rows.actions == arm)
            features = columns.take(own, axis=1)
            grams[arm] = features @ features.T
            moments[arm] = features @ rows.rewards[own]
    return scaling, grams, moments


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
