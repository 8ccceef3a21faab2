"""The regret that a log saves, in simulated experiments like the one it came from."""

import math
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter
from numpy.random import Generator
from scipy.optimize import isotonic_regression

from agents.benchmark import benchmark
from agents.live.drift import reward_variances
from agents.live.shares import GUARDED_AGENT
from agents.reporting.plots import add_legend, draw_band, finish_axes, new_figure
from agents.reporting.progress import with_progress
from offline_bandit_env import Instance, Log, OfflineBiasedBanditEnv
from offline_bandit_env.checks import MAX_HORIZON, Floats, whole_number

NEGLIGIBLE = 0.05  # the saving has ended where it is less than this share
UNDERSTATED = (0.25, 0.0)  # the shares of V that are tried as too small a bound
MAX_ARMS = 200
MIN_ROUNDS = 1_000
ROUNDS_PER_ARM = 30
_BOUNDS = 2.0 ** np.arange(-3, 6)  # in units of the arms' spread


class Saving(NamedTuple):
    """Shares of the regret of ignoring the log, with a 95% confidence interval."""

    share: float
    low: float
    high: float
    regret_without_log: float


class Worth(NamedTuple):
    """The regret that a log saves, at its own bias bound and at others."""

    horizon: int
    typical_bound: float  # the median of the arms' own bounds
    at_own_bound: Saving
    without_bound: Saving | None  # that of auto-ucb; None unless the log's drift was measured
    understated: dict[float, Saving]  # by the share of V that the agent is told, while means move by all of it
    curve: dict[float, Saving]  # for one V on all arms
    ends_at: float  # 0 if there is no saving at all, and inf if it outlasts the curve


def log_worth(
    log: Log,
    bound: Floats,
    drifts: dict[str, float] | None,
    horizon: int,
    sigma: float | None,
    runs: int,
    seed: int,
    jobs: int,
) -> Worth:
    """Compare the agents with which `next` seeks reward from a log, with the one that it uses without.

    For ada-min-ucb, each mean moves uniformly within `bound`, or within the V being tried where that is smaller. For
    auto-ucb, the periods of the log and then the new one move by the `drifts` that `split_drift` measured.
    """
    n_arms = whole_number("the number of arms", len(log.arms), 2, MAX_ARMS)
    logged = log.counts > 0
    if not logged.any():
        raise ValueError("the log has no rewards")
    horizon = whole_number("horizon", horizon, 1, MAX_HORIZON)
    noise = float(np.average(reward_variances(log, sigma), weights=log.counts))
    centre, centres, sds = _plausible_means(log, noise)
    # A simulated round stands for `stride` users, with their mean reward drawn as normal.
    rounds = min(horizon, max(MIN_ROUNDS, ROUNDS_PER_ARM * n_arms))
    stride = horizon / rounds
    unit = max(math.sqrt(np.mean((centres - centre) ** 2 + sds**2)), math.sqrt(noise * n_arms / horizon))

    drift = np.where(np.isfinite(bound), bound, 0)

    def world(reach: Floats, told: float, rng: Generator) -> Instance:
        offline = rng.normal(centres, sds)
        online = offline + np.minimum(reach, drift) * rng.uniform(-1, 1, n_arms)
        if log.binary:
            offline = offline.clip(0, 1)
            online = online.clip(0, 1)
        counts = np.floor(log.counts / stride + rng.random(n_arms))
        told_bound = reach if told == 1 else np.where(np.isfinite(reach), told * drift, reach)
        return Instance(online, offline, counts, told_bound, sigma=math.sqrt(noise / stride))

    def drifting_world(sizes: dict[str, float], rng: Generator) -> Instance:
        periods = len(log.period_counts) + 1
        means = rng.normal(centres, sds) + rng.normal(0, sizes["common"], (periods, 1))
        means += rng.normal(0, sizes["arm_specific"], means.shape)
        counts = np.floor(log.period_counts / stride + rng.random(log.period_counts.shape))
        return Instance(means[-1], period_counts=counts, period_means=means[:-1], sigma=math.sqrt(noise / stride))

    def saving(agent: str, family: Callable[[Generator], Instance]) -> Saving:
        result = benchmark(OfflineBiasedBanditEnv(family, horizon=rounds), [agent, "ada-ucb"], runs, seed, jobs)
        saved = result.compare("ada-ucb", agent)
        without = float(result.regret["ada-ucb"].mean())
        scale = without if without else 1
        return Saving(
            share=min(saved.mean / scale, 1),
            low=min(saved.low / scale, 1),
            high=min(saved.high / scale, 1),
            regret_without_log=without * stride,
        )

    if log.binary:  # no rate moves by more than 1
        unit = min(unit, 1 / _BOUNDS[-1])
    bounds = (unit * _BOUNDS).tolist()
    cases = [(GUARDED_AGENT, partial(world, bound, told)) for told in (1, *UNDERSTATED)]
    cases += [(GUARDED_AGENT, partial(world, np.full(n_arms, reach), 1)) for reach in bounds]
    own, *others = with_progress(starmap(saving, cases), len(cases), "Simulating")
    understated = others[: len(UNDERSTATED)]
    curve = others[len(UNDERSTATED) :]
    return Worth(
        horizon=horizon,
        typical_bound=float(np.median(bound[logged])),
        at_own_bound=own,
        without_bound=None if drifts is None else saving("auto-ucb", partial(drifting_world, drifts)),
        understated=dict(zip(UNDERSTATED, understated, strict=True)),
        curve=dict(zip(bounds, curve, strict=True)),
        ends_at=_end_of_saving(bounds, [point.share for point in curve]),
    )


def arms_within_noise(log: Log, sigma: float | None) -> list[str]:
    """The log's best arm and those less than two standard errors behind it, if there are any."""
    logged = np.flatnonzero(log.counts)
    errors = reward_variances(log, sigma)[logged] / log.counts[logged]
    means = log.means[logged]
    close = means.max() - means < 2 * np.sqrt(errors + errors[means.argmax()])
    if close.sum() < 2:
        return []
    return [log.arms[logged[arm]] for arm in np.argsort(-means) if close[arm]]


def _plausible_means(log: Log, noise: float) -> tuple[float, Floats, Floats]:
    """The arms' true means given the log, shrunk together so that sampling noise is not taken for real gaps."""
    centre = float(np.average(log.means, weights=log.counts))
    total = log.counts.sum()
    freedom = max(int(np.count_nonzero(log.counts)) - 1, 1)
    excess = float(log.counts @ (log.means - centre) ** 2) - freedom * noise
    # At least the standard error of that excess: gaps that the log cannot see may still be there.
    between = max(excess, math.sqrt(2 * freedom) * noise) / max(float(total - log.counts / total @ log.counts), 1)
    trust = log.counts * between / (log.counts * between + noise)
    return centre, centre + trust * (log.means - centre), np.sqrt(between * (1 - trust))


def _end_of_saving(bounds: list[float], shares: list[float]) -> float:
    falling = isotonic_regression(shares, increasing=False).x
    if not falling[-1] < NEGLIGIBLE <= falling[0]:
        return 0.0 if falling[0] < NEGLIGIBLE else math.inf
    after = int(np.argmax(falling < NEGLIGIBLE))
    return math.exp(np.interp(NEGLIGIBLE, falling[[after, after - 1]], np.log(bounds)[[after, after - 1]]))


def worth_figure(worth: Worth) -> Figure:
    """A plot of the regret saved against the bias bound."""
    figure = new_figure(7.5, 4.5)
    axes = figure.subplots()
    band = np.array(list(worth.curve.values())).T[:3]
    lines = {"One V on all arms, 95% band": draw_band(axes, list(worth.curve), band, 0, marker="o")}
    if 0 < worth.typical_bound < math.inf:
        (point,) = axes.plot(worth.typical_bound, worth.at_own_bound.share, "D", color="#D55E00")
        lines["The given or advised V (median)"] = point
    if 0 < worth.ends_at < math.inf:
        lines[f"A larger V saves less than {NEGLIGIBLE:.0%}"] = axes.axvline(worth.ends_at, color="0.4", ls=":")
    if worth.without_bound:
        lines["No V"] = axes.axhline(worth.without_bound.share, color="#009E73", ls="--")
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    title = f"What the log saves over {worth.horizon:,} pulls"
    finish_axes(axes, title, "Bias bound V", "Lost reward saved, against ignoring the log")
    add_legend(figure, lines, columns=2)
    return figure
