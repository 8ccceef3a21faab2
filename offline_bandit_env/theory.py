"""The regret bounds of Cheung and Lyu (ICML 2024), whose equation and theorem numbers are used here.

The paper assumes the noise level σ = 1. For another σ, each bound is computed for the rewards divided by σ, and then
multiplied by σ. If the arms differ in σ, the upper bounds and the minimax rates use the largest.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env.bandit.problem import Instance, largest_sigma
from offline_bandit_env.checks import MAX_ARMS, MAX_COUNT, MAX_HORIZON, Floats, per_arm, real_number, whole_number
from offline_bandit_env.distributions import DISTRIBUTIONS

__all__ = [
    "impossibility_pair", "minimax_lower_bound", "minimax_upper_bound", "n_star", "omega", "regret_lower_bound",
    "regret_upper_bound", "saving", "tau_star",
]  # fmt: skip


def omega(instance: Instance) -> Floats:
    """Compute each arm's discrepancy ω of equation (10): the bias bound V plus the true offline less the online mean.

    The log saves regret on an arm only if ω is below its gap to the best. `instance` may be `env.unwrapped.instance`.
    """
    return _instance(instance).bias_bound + instance.shifts


def saving(instance: Instance, epsilon: float = 0.0) -> Floats:
    """Compute the regret that each arm's offline log saves in the bounds, by equation (12) or Theorem 4.7.

    With m offline samples, the gap Δ to the best arm and the ω of `omega`, it is mΔ·max(1 − ω/((1 + ε)Δ), 0)² on the
    `instance`. `epsilon` is the slack ε of Theorem 4.7, from 0 to 1, and 0 gives equation (12).
    """
    gaps = _instance(instance).gaps
    stretch = 1 + real_number("epsilon", epsilon, 0, 1)
    useful = np.maximum(gaps - omega(instance) / stretch, 0)
    saved: Floats = instance.offline_counts * useful**2 / np.where(gaps > 0, gaps, np.inf)
    return saved


def regret_upper_bound(instance: Instance, horizon: int) -> float:
    """Compute the instance-dependent upper bound on the expected regret of MIN-UCB, by equation (30) as printed.

    It applies to `MinUCB` with its default options, and needs a valid bias bound and sub-Gaussian rewards.

    Args:
        instance: The problem.
        horizon: The number of rounds T.
    """
    gaps = _light_tailed(instance).gaps
    worse = instance.gaps > 0
    log_term = math.log(4 * len(gaps)) + 4 * math.log(_horizon(horizon))
    terms = 32 * largest_sigma(instance) ** 2 * log_term / gaps[worse] - saving(instance)[worse]
    return float(math.pi**2 / 6 * gaps.max() + np.maximum(terms, gaps[worse]).sum())


def regret_lower_bound(
    instance: Instance, horizon: int, *, epsilon: float = 1.0, constant: float = 1.0, exponent: float = 0.5
) -> float:
    """Compute the instance-dependent lower bound on the expected regret, by Theorem 4.7.

    With the noise level σ, the horizon T and two constants C and p, it applies to any policy whose regret is at most
    `C * σ * T**p` on every instance. Each arm contributes its gap times the bound of inequality (40), or 0 if that is
    negative. The term κ thus follows the proof, and is four times the one printed in the theorem. It takes the
    problems of `regret_upper_bound`, if their rewards are Gaussian.

    Args:
        epsilon: The theorem's slack ε, above 0 and at most 1.
        constant: The constant C, above 0.
        exponent: The exponent p, from 0 to 1.
    """
    if _valid(instance).reward_law != "gaussian":
        raise ValueError(f"Theorem 4.7 is for Gaussian rewards, not {instance.reward_law}")
    epsilon = real_number("epsilon", epsilon, 1e-15, 1)
    constant = real_number("constant", constant, 1e-15)
    worse = instance.gaps > 0
    gaps = instance.gaps[worse]
    sigma = np.broadcast_to(instance.sigma, worse.shape)[worse]
    log_term = (1 - real_number("exponent", exponent, 0, 1)) * math.log(_horizon(horizon))
    log_terms = log_term + np.log(epsilon * gaps / (8 * constant * sigma))
    terms = 2 * sigma**2 * log_terms / ((1 + epsilon) ** 2 * gaps) - saving(instance, epsilon)[worse]
    return float(np.maximum(terms, 0).sum())


def tau_star(offline_counts: ArrayLike, horizon: int) -> float:
    """Compute the optimum `τ*` of the linear program (18), for each arm's `offline_counts` and the `horizon` T.

    It is the most samples that every arm can reach, with its log.
    """
    counts = np.sort(_counts(offline_counts))
    return float(np.min((_horizon(horizon) + np.cumsum(counts)) / np.arange(1, len(counts) + 1)))


def n_star(offline_counts: ArrayLike, horizon: int) -> Floats:
    """Compute the pulls `n*` of equation (34), which lift the `offline_counts` to `tau_star` within the `horizon`."""
    return np.maximum(tau_star(offline_counts, horizon) - _counts(offline_counts), 0)


def minimax_upper_bound(instance: Instance, horizon: int, delta: float = 0.05) -> float:
    """Compute the order of MIN-UCB's worst-case regret, by equation (17) of Theorem 4.9.

    The theorem omits constant factors, so this is a rate and not a numerical bound. It takes the problems of
    `regret_upper_bound`, with a horizon of at least the number of arms.

    Args:
        delta: The probability δ that the bound fails.
    """
    if _horizon(horizon) < len(_instance(instance).arms):
        raise ValueError("Theorem 4.9 needs a horizon of at least the number of arms")
    return _minimax_rate(_light_tailed(instance), horizon, math.log(horizon / real_number("delta", delta, 1e-300, 1)))


def minimax_lower_bound(instance: Instance, horizon: int) -> float:
    """Compute the rate of worst-case regret that no policy avoids, by Theorem 4.10. See `regret_upper_bound`."""
    return _minimax_rate(_instance(instance), _horizon(horizon), 1.0)


def impossibility_pair(
    horizon: int, *, beta: float = 0.25, epsilon: float = 0.2, constant: float = 0.05, offline_count: int = 10**6
) -> tuple[Instance, Instance]:
    """Build the instances P and Q of Proposition 3.1, which show why a bias bound is needed.

    Both have P's means in the log. Without a bias bound, a policy that gains from the log on P must lose on Q.

    Args:
        horizon: The number of rounds T.
        beta: The exponent β, below 1/2, which makes the gap between the arms of P equal to `T**-β`.
        epsilon: The proposition's ε, above 0 and below β.
        constant: The proposition's C, above 0 and below `T**ε / (4 ln T)`.
        offline_count: The number of offline samples per arm.
    """
    if not 0 < real_number("epsilon", epsilon) < real_number("beta", beta) < 0.5:
        raise ValueError(f"Proposition 3.1 needs 0 < epsilon < beta < 1/2, not {epsilon} and {beta}")
    log_horizon = math.log(whole_number("horizon", horizon, 2, MAX_HORIZON))
    most = horizon**epsilon / (4 * log_horizon)
    if not 0 < real_number("constant", constant) < most:
        raise ValueError(f"Proposition 3.1 needs 0 < constant < T^epsilon/(4 ln T) = {most:.4g}, not {constant}")
    means = [0, -(horizon**-beta)]
    rise = 1 / (math.sqrt(constant * log_horizon) * horizon ** (beta - epsilon / 2))
    return Instance(means, means, offline_count), Instance([0, means[1] + rise], means, offline_count)


def _minimax_rate(instance: Instance, horizon: int, log_term: float) -> float:
    online_only = largest_sigma(instance) * math.sqrt(len(instance.arms) * horizon * log_term)
    radius = largest_sigma(instance) * math.sqrt(log_term / tau_star(instance.offline_counts, horizon))
    return float(min(online_only, (radius + instance.bias_bound.max()) * horizon))


def _horizon(horizon: int) -> int:
    return whole_number("horizon", horizon, 1, MAX_HORIZON)


def _counts(offline_counts: ArrayLike) -> Floats:
    n_arms = whole_number("the number of arms", np.size(offline_counts), 1, MAX_ARMS)
    return per_arm("offline_counts", offline_counts, n_arms, 0, MAX_COUNT)


def _instance(instance: object) -> Instance:
    if not isinstance(instance, Instance):
        raise ValueError(f"this needs an Instance, such as env.unwrapped.instance, not {instance!r:.80}")
    return instance


def _valid(instance: Instance) -> Instance:
    if _instance(instance).invalid_arms:
        raise ValueError(f"the theorem needs a valid bias bound; it is invalid on arm {instance.invalid_arms[0]}")
    return instance


def _light_tailed(instance: Instance) -> Instance:
    distribution = DISTRIBUTIONS[_valid(instance).reward_law]
    # Resampled rewards are bounded, and the user vouches for their σ.
    if distribution.draws and not distribution.sub_gaussian:
        raise ValueError(f"the theorem needs sub-Gaussian rewards, and {instance.reward_law} rewards are not")
    return instance
