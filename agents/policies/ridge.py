"""Ridge regressions of each arm's reward on the context, which differ in how they weigh the log.

For one arm, A = λI + Σxxᵀ and b = Σrx over its online contexts x and rewards r, and G = Σxxᵀ and g = Σrx over its log.
σ is the noise of a reward, and λ = min(1, σ²). A fit with the discount D has P = A + DG, and estimates θ as
P⁻¹(b + Dg). It keeps a root S of P⁻¹ = SSᵀ, which Potter's rule updates in O(d²) for d features. Unlike the inverse
itself, that cannot round to a negative variance.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from agents.policies.agent import Policy
from agents.policies.matrices import add_multiple, add_outer, dot, multiply, multiply_transposed
from agents.policies.state import Floats, State


class Fits(NamedTuple):
    """A linear policy's `state.table`. The first two arrays go by fit and arm."""

    roots: Floats  # S
    estimates: Floats  # θ
    grams: Floats  # G, by arm
    scaled: Floats  # Sᵀx, as `variance` leaves it
    gain: Floats  # SSᵀx


def mean(state: State, fit: int, arm: int) -> float:
    """x·θ."""
    return dot(state.table.estimates[fit, arm], state.context)


def variance(state: State, fit: int, arm: int) -> float:
    """xᵀP⁻¹x, the variance of that mean in units of σ²."""
    multiply_transposed(state.table.roots[fit, arm], state.context, state.table.scaled)
    return dot(state.table.scaled, state.table.scaled)


def learn(state: State, fit: int, arm: int, reward: float, weight: float) -> tuple[float, float]:
    """Count the reward `weight` times. Returns the error of its prediction, and that error's variance over σ²."""
    fits, error, spread = state.table, reward - mean(state, fit, arm), 1 / weight + variance(state, fit, arm)
    multiply(fits.roots[fit, arm], fits.scaled, fits.gain)
    add_multiple(fits.estimates[fit, arm], error / spread, fits.gain)
    add_outer(fits.roots[fit, arm], -1 / (spread + math.sqrt(spread / weight)), fits.gain, fits.scaled)
    return error, spread


class LinearPolicy(Policy):
    """Without contexts it plays the one context x = 1."""

    _pulls_each_arm_first = False

    def _discounts(self, eigenvalues: Floats) -> list[Any]:
        """D for each fit, along each eigenvector of each arm's G."""
        raise NotImplementedError

    def _initial_state(self, info: Mapping[str, Any], rng: Generator) -> State:
        state = super()._initial_state(info, rng)
        grams, moments = _log_statistics(state)
        eigenvalues, bases = np.linalg.eigh(grams)
        # Where the log has no extent, these hold only rounding errors.
        has_extent = eigenvalues > 1e-14 * eigenvalues[:, -1:]
        eigenvalues, moments = eigenvalues * has_extent, np.einsum("aij,ai->aj", bases, moments) * has_extent
        discounts = np.array([np.broadcast_to(each, eigenvalues.shape) for each in self._discounts(eigenvalues)])
        precisions = min(1.0, state.sigma**2) + discounts * eigenvalues
        roots = np.ascontiguousarray(bases / np.sqrt(precisions)[:, :, None])
        estimates = np.ascontiguousarray(np.einsum("aij,faj->fai", bases, discounts * moments / precisions))
        return state._replace(table=Fits(roots, estimates, grams, *np.empty((2, len(state.context)))))


def _log_statistics(state: State) -> tuple[Floats, Floats]:
    if state.offline_rows is None:
        return state.offline_counts[:, None, None].copy(), (state.offline_counts * state.offline_means)[:, None]
    contexts, actions, rewards = state.offline_rows
    places = [np.flatnonzero(actions == arm) for arm in range(len(state.pulls))]
    by_arm = [(contexts.take(own, axis=0), rewards[own]) for own in places]
    return np.array([rows.T @ rows for rows, _ in by_arm]), np.array([earned @ rows for rows, earned in by_arm])
