"""The read-out: all that the counts show, put together."""

import math
from dataclasses import replace

import numpy as np

from agents.bandit.evidence import Contrast, Forecast, staked_evidence, stakes_of
from agents.live.analysis import Intervals, gains_over_control, online_winner, relative_lifts
from agents.live.posterior import best_probabilities_and_losses
from agents.live.recommendation import recommend_with_log
from agents.live.records import ArmReadout, Course, Interval, Readout
from agents.live.shares import contradicted_arms
from agents.live.state import AnalysisSet, State
from agents.live.statistics import Statistics
from agents.live.stopping import contrast, forecasts_of
from offline_bandit_env.checks import Floats
from offline_bandit_env.logs.periods import sorted_by_time

_MORE_TRAFFIC = np.geomspace(1e-3, 1e4, 400)[:, None]  # as multiples of the traffic so far


def make_readout(state: State, winner: int | None, doubts: tuple[str, ...]) -> Readout:
    """The read-out, which names `winner` only if there are online rewards and no doubts."""
    data = state.analysis_set()
    settings = data.settings
    arms = data.arms
    gains = gains_over_control(data)
    lifts = Intervals(-gains.estimate, low=-gains.high, high=-gains.low) if settings.minimises else gains
    relative = relative_lifts(data, lifts)
    if doubts or not data.online.sizes.any():
        winner = None
    needs_more = winner is None and not doubts and bool(data.online.sizes.any())
    probabilities, losses = best_probabilities_and_losses(data.online, settings.sigma)
    log = None
    with_log = probabilities
    choice = None if np.isnan(losses).all() else int(np.nanargmin(losses))
    if data.offline.sizes.any():
        choice, with_log, trust = recommend_with_log(data)
        log = _contribution_of_log(data, winner, needs_more) | {"trust": trust}
    if winner is not None:
        choice = winner
    elif not (_arms_differ(data.online) or _arms_differ(data.offline)):
        choice = None
    adjusted = data.raw_online.adjusted()
    periods = sorted_by_time(list(dict.fromkeys(data.online.periods)))
    readout = Readout(
        arms=_arm_readouts(data, lifts, probabilities, losses),
        control=arms[data.control],
        beats_control=[arm for arm, low in zip(arms, gains.low, strict=True) if low > 0],
        winner=None if winner is None else arms[winner],
        more_traffic=more_traffic(data) if needs_more else None,
        goal=settings.goal,
        alpha=settings.alpha,
        cap=None if settings.cap == math.inf else settings.cap,
        binary=data.online.binary,
        periods=len(periods),
        open_pulls=data.open_pulls + state.left_out,
        doubts=(),
        log=log,
        adjusted_means=dict(zip(arms, np.where(adjusted.sizes > 0, adjusted.means, np.nan).tolist(), strict=True)),
        recommended=None if choice is None else arms[choice],
        chances_best_with_log=dict(zip(arms, with_log.tolist(), strict=True)),
        relative_lifts={arm: Interval(*map(_figure, row)) for arm, *row in zip(arms, *relative, strict=True)},
        metric=state.metric,
        pulls_are=state.pulls_are,
        first_period=periods[0] if periods else "",
        last_period=periods[-1] if periods else "",
        course=_course(data.raw_online, periods, data.control),
    )
    return withheld(readout, doubts) if doubts else readout


def withheld(readout: Readout, doubts: tuple[str, ...]) -> Readout:
    """With the doubts, and without all that they undermine. The counts, the means and the observed lifts stay."""
    unknown = math.nan
    return replace(
        readout,
        arms={
            name: arm._replace(low=unknown, high=unknown, chance_best=unknown, expected_loss=unknown)
            for name, arm in readout.arms.items()
        },
        beats_control=[],
        winner=None,
        more_traffic=None,
        doubts=doubts,
        log=readout.log and readout.log | {"trust": unknown},
        recommended=None,
        chances_best_with_log=dict.fromkeys(readout.arms, unknown),
        relative_lifts={arm: Interval(lift.estimate, unknown, unknown) for arm, lift in readout.relative_lifts.items()},
    )


def _arms_differ(statistics: Statistics) -> bool:
    sizes, means = statistics.adjusted()
    return len(set(means[sizes > 0].tolist())) > 1


def _arm_readouts(data: AnalysisSet, lifts: Intervals, probabilities: Floats, losses: Floats) -> dict[str, ArmReadout]:
    sizes = data.raw_online.sizes
    means = np.where(sizes > 0, data.raw_online.means, np.nan)
    return {
        name: ArmReadout(
            count=int(sizes[arm]),
            mean=_figure(means[arm]),
            lift=_figure(lifts.estimate[arm]),
            low=_figure(lifts.low[arm]),
            high=_figure(lifts.high[arm]),
            chance_best=_figure(probabilities[arm]),
            expected_loss=_figure(losses[arm]),
        )
        for arm, name in enumerate(data.arms)
    }


def _figure(value: float) -> float:
    return float(value) + 0.0  # adding 0 turns −0 into 0


def more_traffic(data: AnalysisSet, shares: Floats | None = None) -> int | None:
    """The further pulls that a winner needs, if the gaps stay as they are. Without `shares`, they are split evenly."""
    n_arms = len(data.arms)
    leader = data.online.leader()
    if shares is None:
        shares = np.full(n_arms, 1 / n_arms)
    size_per_pull = np.delete(shares[leader] * shares / np.maximum(shares[leader] + shares, 1e-300), leader)
    gap, size, noise = (np.delete(part, leader) for part in contrast(data.online, leader, data.settings.sigma))
    forecasts = forecasts_of(data.offline, data.bound, data.settings.sigma)
    forecast = Forecast(np.delete(forecasts[leader].gap, leader), np.delete(forecasts[leader].sd, leader))
    more = _MORE_TRAFFIC * data.online.sizes.sum()
    seen = Contrast(gap, size + more * size_per_pull, noise)
    evidence = staked_evidence(seen, forecast, stakes_of(forecasts)[leader], n_arms).min(axis=1)
    enough = more[evidence >= -math.log(data.alpha)]
    return math.ceil(float(f"{enough[0, 0]:.2g}")) if len(enough) else None


def _contribution_of_log(data: AnalysisSet, winner: int | None, needs_more: bool) -> dict[str, object]:
    offline = data.offline
    without = data._replace(offline=Statistics.of(None, data.arms), bound=np.full(len(data.arms), math.inf))
    return {
        "samples": int(offline.sizes.sum()),
        "favourite": data.arms[offline.leader()] if _arms_differ(offline) else None,
        "missing_arms": [arm for arm, size in zip(data.arms, offline.sizes, strict=True) if not size],
        "has_bound": bool(np.isfinite(data.bound).any()),
        "hastened_the_winner": winner is not None and online_winner(without) != winner,
        "more_traffic_without": more_traffic(without) if needs_more else None,
        "contradicted_arms": contradicted_arms(data),
    }


def _course(online: Statistics, periods: list[str], control: int) -> Course | None:
    if len(periods) < 2:
        return None
    places = {period: place for place, period in enumerate(periods)}
    counts = online.counts
    means = online.totals / np.maximum(counts, 1)
    weights = counts[:, [control]] * counts / np.maximum(counts[:, [control]] + counts, 1)
    by_period = np.zeros((4, len(periods), counts.shape[1]))
    for sums, rows in zip(by_period, [counts, weights, weights * means, weights * means[:, [control]]], strict=True):
        np.add.at(sums, [places[period] for period in online.periods], rows)  # each segment is a row of its own
    sizes, own, controls = by_period[1:].cumsum(axis=1)
    is_relative = bool(controls[-1, control] > 0)
    scale = controls if is_relative else sizes
    lifts = np.divide(own - controls, scale, out=np.full(scale.shape, np.nan), where=scale > 0)
    return Course(periods, by_period[0] / np.maximum(by_period[0].sum(axis=1, keepdims=True), 1), lifts, is_relative)
