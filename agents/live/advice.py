"""Which bias bound to give an old log, if its means follow a random walk plus jumps, and how much regret it saves."""

import math
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import erf, softmax

from agents.bandit.history import fit_history, periods_of, reward_unit
from agents.live.settings import GUARDED_AGENT
from agents.live.statistics import Statistics, noise_variances
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import amount, named
from offline_bandit_env import Instance, Log, OfflineBiasedBanditEnv, checks, read_log
from offline_bandit_env.checks import MAX_HORIZON, BiasBound, Flags, Floats, real_number, resolve_bound, whole_number
from offline_bandit_env.logs.log import UNKNOWN_NOISE, goal_for, mirrored

MIN_PERIODS = 3
MAX_ADVISED_CELLS = 1_000_000
MAX_SIMULATED_ARMS = 200
MIN_ROUNDS = 1_000
ROUNDS_PER_ARM = 30
_DRIFT_SIZES = np.geomspace(1e-3, 30, 60)  # standard deviations of the drift, over the widest spread in the log
_WALK_SHARES = np.linspace(0, 1, 5)[:, None]  # how much of that variance is the walk's


def advise_bound(
    log: object, period: str | None = None, *, coverage: float = 0.95, sigma: float | None = None
) -> dict[str, float]:
    """Return a `bias_bound` V for each arm, supposing that the next period drifts as the periods of a log did.

    Args:
        log: A `Log`, or anything that `read_log` takes, with at least three periods.
        period: The column of periods. None means the file's column of dates, or the one that a `Log` was read with.
        coverage: The posterior probability that an arm's shift is within its V, for each arm separately.
        sigma: The standard deviation of a reward. With None, it is estimated from the log.
    """
    log = read_log(log, period=period)
    coverage = real_number("coverage", coverage, 0.5, 0.999)
    if len(log.periods) < MIN_PERIODS:
        raise ValueError(f"advice needs a column of at least {MIN_PERIODS} periods; this log has {len(log.periods)}")
    if log.period_counts.size > MAX_ADVISED_CELLS:
        raise ValueError(f"periods times arms is above the limit of {MAX_ADVISED_CELLS:,}; use longer periods")
    counts = log.period_counts.T
    seen = np.count_nonzero(counts, axis=1) > 1
    if not seen.any():
        raise ValueError("no arm appears in more than one period, so the log shows no drift")
    if not seen.all():
        unseen = ", ".join(np.array(log.arms)[~seen][:10])
        warnings.warn(f"seen in fewer than two periods, so bounded by the other arms' drift: {unseen}", stacklevel=2)
    deviations, variances = _deviations_and_variances(log, sigma)
    noise = variances / np.maximum(counts, 1)
    weights = counts / np.maximum(log.counts, 1)[:, None]
    spreads = np.sqrt((weights * (deviations**2 + noise)).sum(axis=1))[seen]

    sizes = spreads.max() * _DRIFT_SIZES
    # Over P periods, a walk with steps of variance s shows a variance of about sP/6.
    jump = sizes**2 * (1 - _WALK_SHARES)
    step = sizes**2 * _WALK_SHARES * 6 / (len(log.periods) + 1)
    posterior = _posterior(_log_likelihood(deviations, noise, counts > 0, jump, step), sizes / np.median(spreads))
    # The variance of: next period's mean, less the count-weighted mean of the log's periods.
    jumps = 1 + (weights**2).sum(axis=1)
    steps = (weights.cumsum(axis=1) ** 2).sum(axis=1)
    shift_sds = np.sqrt(jumps[:, None, None] * jump + np.maximum(steps, 1)[:, None, None] * step)
    bounds = _quantile(posterior, shift_sds, coverage)
    if log.binary:
        bounds = bounds.clip(max=1)
    return dict(zip(log.arms, bounds.tolist(), strict=True))


def _reward_variances(log: Log, sigma: float | None) -> Floats:
    sigma = None if sigma is None else checks.check_sigma(sigma)
    variances = noise_variances([Statistics.of(log, list(log.arms))], sigma)
    if np.isnan(variances).any():
        raise ValueError(UNKNOWN_NOISE)
    return variances


def _deviations_and_variances(log: Log, sigma: float | None) -> tuple[Floats, Floats]:
    """For each arm and period: its mean less the arm's overall mean, and a reward's variance without that drift."""
    counts = log.period_counts.T
    deviations = np.where(counts > 0, log.period_totals.T / np.maximum(counts, 1) - log.means[:, None], 0)
    if log.binary:
        overall = (log.period_totals.sum() + 0.5) / (log.counts.sum() + 1)
        prior = 1 / min(overall, 1 - overall)  # about one rare outcome, for arms that have none
        rates = (log.period_totals.sum(axis=0) + prior * overall) / (log.counts + prior)
        # A third of the way to the period's own rate, the normal density best matches the binomial.
        rates = (2 * rates[:, None] + log.means[:, None] + deviations) / 3
        return deviations, rates * (1 - rates)
    variances = _reward_variances(log, sigma)
    freedom = log.counts - np.count_nonzero(counts, axis=1)
    within = log.sds**2 * (log.counts - 1) - (counts * deviations**2).sum(axis=1)
    known = (freedom >= 30) & (within > 1e-9 * variances * freedom) & (sigma is None)
    return deviations, np.where(known, within / np.maximum(freedom, 1), variances)[:, None]


def _log_likelihood(deviations: Floats, noise: Floats, present: Flags, jump: Floats, step: Floats) -> Floats:
    """A Kalman filter for every arm and grid point at once. The result has axes: arm, walk share, size."""
    level = np.zeros((len(deviations), *jump.shape))
    total = np.zeros_like(level)
    uncertainty = level + 1e4 * jump.max()  # all but unknown at first
    for period in range(deviations.shape[1]):
        variance = noise[:, period, None, None]
        is_present = present[:, period, None, None]
        residual = deviations[:, period, None, None] - level
        residual_variance = uncertainty + jump + variance
        total -= is_present * (np.log(residual_variance) + residual**2 / residual_variance) / 2
        level += is_present * uncertainty / residual_variance * residual
        uncertainty = uncertainty * np.where(is_present, (jump + variance) / residual_variance, 1) + step
    return np.asarray(total)


def _posterior(log_likelihood: Floats, sizes: Floats) -> Floats:
    """A half-Cauchy prior on the typical size, and a heavy-tailed one on each arm's ratio to it."""
    likelihood = softmax(log_likelihood, axis=(1, 2))
    ratios = np.log(sizes[:, None] / sizes)
    own_given_typical = (1 + ratios**2 / 0.75) ** -2  # Student's t with 3 degrees of freedom and scale 1/2
    own_given_typical /= own_given_typical.sum(axis=0)
    votes = np.log(likelihood.sum(axis=1) @ own_given_typical)
    typical_by_the_others = softmax(np.log(sizes / (1 + sizes**2)) + votes.sum(axis=0) - votes, axis=1)
    posterior = likelihood * (typical_by_the_others @ own_given_typical.T)[:, None, :]
    return np.asarray(posterior / posterior.sum(axis=(1, 2), keepdims=True))


def _quantile(weights: Floats, sds: Floats, coverage: float) -> Floats:
    """The `coverage` quantile of |shift| under each arm's mixture of normals, by bisection for all arms at once."""
    low = np.zeros(len(sds))
    high = 5 * sds.max(axis=(1, 2))
    for _ in range(40):
        middle = (low + high) / 2
        short = (weights * erf(middle[:, None, None] / (sds * 2**0.5))).sum(axis=(1, 2)) < coverage
        low = np.where(short, middle, low)
        high = np.where(short, high, middle)
    return np.asarray(high)


def _drift_sizes(log: Log, sigma: float | None) -> dict[str, float]:
    means = log.period_totals / np.maximum(log.period_counts, 1)
    _, variances = _deviations_and_variances(log, sigma)
    noise = math.sqrt(np.average(variances.mean(axis=1), weights=log.counts))
    history = fit_history(periods_of(log.period_counts, means, noise, log.binary))
    unit = reward_unit(history, log.binary)
    return {"common": unit * history.common_drift, "arm_specific": unit * history.drift}


class Saving(NamedTuple):
    share: float
    low: float
    high: float
    regret_without_log: float

    def __str__(self) -> str:
        return f"{self.share:.0%} ({self.low:.0%} to {self.high:.0%})"


@dataclass
class Advice:
    log: Log
    bias_bound: BiasBound | None
    goal: str | None
    coverage: float
    horizon: int | None
    sigma: float | None
    runs: int
    seed: int
    jobs: int

    def __post_init__(self) -> None:
        log = self.log
        self.goal = goal_for(self.goal, log)
        if "period" not in log.columns and self.bias_bound is None:
            raise ValueError("give --period COLUMN to get a bound from the log's drift, or --bias-bound V to try one")
        whole_number("the number of arms", len(log.arms), 2, MAX_SIMULATED_ARMS)
        if not log.counts.any():
            raise ValueError("the log has no rewards")
        horizon = min(int(log.counts.sum()), MAX_HORIZON) if self.horizon is None else self.horizon
        self._horizon = whole_number("horizon", horizon, 1, MAX_HORIZON)
        self._oriented = mirrored(log) if self.goal == "min" else log
        self._advised: dict[str, float] = {}
        self._drift: dict[str, float] = {}
        if self.bias_bound is None or len(log.periods) >= MIN_PERIODS:
            self._advised = advise_bound(log, coverage=self.coverage, sigma=self.sigma)
            self._drift = _drift_sizes(log, self.sigma)
        self._bound = resolve_bound(self._advised if self.bias_bound is None else self.bias_bound, log.arms, log.means)
        self._with_bound = self._simulate(GUARDED_AGENT)
        self._with_none = self._simulate("auto-ucb") if self._drift else None
        self._of_next = self._with_none if self._with_none and self.bias_bound is None else self._with_bound
        self._close_arms = _arms_within_noise(self._oriented, self.sigma)

    def document(self) -> dict[str, object]:
        of_drift = {"advised_bound": self._advised, "coverage": self.coverage, "drift": self._drift}
        return (of_drift if self._drift else {}) | {
            "bias_bound": dict(zip(self.log.arms, self._bound, strict=True)),
            "arms_within_noise": self._close_arms,
            "horizon": self._horizon,
            "goal": self.goal,
            "agent": "auto-ucb" if self.bias_bound is None else "ada-min-ucb",
            "saving": self._of_next._asdict(),
            "saving_with_bound": self._with_bound._asdict(),
        }

    def report(self) -> Report:
        log = self.log
        lines = [
            f"Over {self._horizon:,} {log.detail.pulls_are}, the worse arms cost an experiment that ignores the log "
            f"about {self._of_next.regret_without_log:,.1f} in total reward. The log, as next --aim reward uses it "
            f"with {'no' if self.bias_bound is None else 'this'} V, saves {self._of_next} of that."
        ]
        bounds = {}
        if self._drift:
            bounds["Advised V"] = np.array(list(self._advised.values()))
            lines += [
                f"From one period to the next, an arm moves by about {amount(self._drift['arm_specific'], log.binary)} "
                f"against the others. All arms together move by {amount(self._drift['common'], log.binary)}, which "
                "changes no decision. The savings suppose that the next period is like these. A new market or season "
                "can move further.",
                "V is an optional promise, given as --bias-bound, that no arm's mean has moved further than that since "
                f"the log. Each advised V holds with a probability of {100 * self.coverage:.3g}%.",
            ]
        if self.bias_bound is None:
            lines.append(f"With the advised V, the log saves {self._with_bound}, if that V holds.")
            if self._with_bound.share <= self._of_next.share:
                lines[-1] += " That is no more than with no V, so give none."
        else:
            bounds["Your V"] = self._bound
            if self._with_none:
                lines.append(f"With no V, it saves {self._with_none}, if it drifts as it did before.")
        rows = [
            [name, f"{count:,}", f"{mean:.4g}" if count else "", *(f"{bound:.3g}" for bound in own)]
            for name, count, mean, *own in zip(log.arms, log.counts, log.means, *bounds.values(), strict=True)
        ]
        table = Table(["Arm", log.detail.pulls_are.capitalize(), "Mean", *bounds], rows)
        warning = f"the log's best arms are within noise of each other: {named(*self._close_arms)}"
        return Report("", [Section("", [table, *notes(lines)])], [warning] if self._close_arms else [])

    def _simulate(self, agent: str) -> Saving:
        """Against ada-ucb. For auto-ucb the periods drift as the log's did, and else each mean moves within V."""
        from agents.benchmark import benchmark  # Numba is slow to load

        log = self._oriented
        noise = float(np.average(_reward_variances(log, self.sigma), weights=log.counts))
        centres, sds = _plausible_means(log, noise)
        # A simulated round stands for `stride` users, with their mean reward drawn as normal.
        rounds = min(self._horizon, max(MIN_ROUNDS, ROUNDS_PER_ARM * len(log.arms)))
        stride = self._horizon / rounds
        sigma = math.sqrt(noise / stride)

        def drifting(rng: Generator) -> Instance:
            means = rng.normal(centres, sds) + rng.normal(0, self._drift["common"], (len(log.periods) + 1, 1))
            means += rng.normal(0, self._drift["arm_specific"], means.shape)
            counts = np.floor(log.period_counts / stride + rng.random(log.period_counts.shape))
            return Instance(means[-1], period_counts=counts, period_means=means[:-1], sigma=sigma)

        def bounded(rng: Generator) -> Instance:
            offline = rng.normal(centres, sds)
            online = offline + np.nan_to_num(self._bound, posinf=0) * rng.uniform(-1, 1, len(log.arms))
            if log.binary:
                offline = offline.clip(0, 1)
                online = online.clip(0, 1)
            counts = np.floor(log.counts / stride + rng.random(len(log.arms)))
            return Instance(online, offline, counts, self._bound, sigma=sigma)

        env = OfflineBiasedBanditEnv(drifting if agent == "auto-ucb" else bounded, horizon=rounds)
        result = benchmark(env, [agent, "ada-ucb"], self.runs, self.seed, self.jobs)
        saved = result.compare("ada-ucb", agent)
        without = float(result.regret["ada-ucb"].mean())
        share, low, high = np.minimum(np.array([saved.mean, saved.low, saved.high]) / (without or 1), 1).tolist()
        return Saving(share, low, high, regret_without_log=without * stride)


def _arms_within_noise(log: Log, sigma: float | None) -> list[str]:
    logged = np.flatnonzero(log.counts)
    variances = _reward_variances(log, sigma)[logged] / log.counts[logged]
    means = log.means[logged]
    close = means.max() - means < 2 * np.sqrt(variances + variances[means.argmax()])
    arms = [log.arms[logged[arm]] for arm in np.argsort(-means) if close[arm]]
    return arms if len(arms) > 1 else []


def _plausible_means(log: Log, noise: float) -> tuple[Floats, Floats]:
    """The arms' true means given the log, shrunk together so that sampling noise is not taken for real gaps."""
    centre = float(np.average(log.means, weights=log.counts))
    total = log.counts.sum()
    freedom = max(int(np.count_nonzero(log.counts)) - 1, 1)
    excess = float(log.counts @ (log.means - centre) ** 2) - freedom * noise
    # At least the standard error of that excess: gaps that the log cannot see may still be there.
    between = max(excess, math.sqrt(2 * freedom) * noise) / max(float(total - log.counts / total @ log.counts), 1)
    trust = log.counts * between / (log.counts * between + noise)
    return centre + trust * (log.means - centre), np.sqrt(between * (1 - trust))
