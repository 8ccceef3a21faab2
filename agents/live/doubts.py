"""The checks that can withhold a verdict. Each gives its doubt as a message for the user, or None."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agents.live.analysis import current_winner, gains_over_control, offline_winner, online_winner
from agents.live.confounding import confounding_doubt, stratified
from agents.live.dispersion import dispersion_doubt
from agents.live.heterogeneity import changing_lift_doubt
from agents.live.sample_ratio import sample_ratio_doubt
from agents.live.settings import CHANGING_LIFT, MOVED_SHARES
from agents.live.state import AnalysisSet
from agents.live.statistics import Statistics
from agents.live.stopping import Claim, shows_noise
from agents.live.tails import tail_doubt
from offline_bandit_env import Log
from offline_bandit_env.logs.log import UNKNOWN_NOISE, mirrored, quoted


class Verdict(NamedTuple):
    """What the counts alone say."""

    winner: int | None  # by the test, whatever the doubts
    doubts: list[str]  # they come and go with the counts


def checked_verdict(data: AnalysisSet) -> Verdict:
    """The winner, with any doubts of heavy tails, overdispersion, a changing lift or a sample ratio mismatch."""
    settings = data.settings
    winner = current_winner(data)
    found = []
    if data.online.sizes.any():
        found.append(tail_doubt(data.raw_online, data.arms, settings.cap))
        doubt = None
        if data.assumes_successes:
            doubt = dispersion_doubt(data.raw_online, bool(_online_claims(data, winner)))
        found.append(doubt or _changing_lift(data, winner, data.raw_online))
    elif winner is not None:
        found.append(tail_doubt(data.raw_offline, data.arms, settings.cap))
    if settings.split is not None:
        found.append(sample_ratio_doubt(data.pulled, data.arms, data.removed, settings.split))
    return Verdict(winner, [doubt for doubt in found if doubt])


def doubt_about_logs(data: AnalysisSet, winner: int | None, old: Log | None, new: Log | None) -> str | None:
    """A doubt that needs the other columns of the log on which the verdict rests."""

    def online_claims(online: Statistics) -> set[Claim]:
        other = data._replace(online=online)
        return _online_claims(other, online_winner(other))

    def offline_claims(offline: Statistics) -> set[Claim]:
        return _claims_of_winner(offline_winner(data._replace(offline=offline)), len(data.arms))

    if new and not shows_noise(data.online, data.settings.sigma):
        return f"{new.source}: {UNKNOWN_NOISE}"
    if new and data.online.sizes.any():
        return _confounding(data, new, online_claims) or _changing_lift_by_unnamed_time(data, winner, new)
    if old and winner is not None:
        return _confounding(data, old, offline_claims)
    return None


def misleading_old_log(data: AnalysisSet, old: Log) -> str | None:
    """Simpson's paradox in the old log. It misleads the shares but never an online verdict, so it only warns."""
    return _confounding(data, old, lambda _: set())


def _confounding(data: AnalysisSet, log: Log, claims: Callable[[Statistics], set[Claim]]) -> str | None:
    if MOVED_SHARES in data.settings.accept or not log.detail.splits:
        return None
    if data.settings.minimises:
        log = mirrored(log)
    statistics = replace(Statistics.of(log, data.arms), binary=log.binary and data.online.binary)
    return confounding_doubt(log, data.arms, statistics, data.settings.sigma, claims)


def _changing_lift(data: AnalysisSet, winner: int | None, by_period: Statistics) -> str | None:
    if CHANGING_LIFT in data.settings.accept or len(set(by_period.periods)) < 2:
        return None
    return changing_lift_doubt(by_period, data.arms, data.settings.sigma, _online_claims(data, winner))


def _changing_lift_by_unnamed_time(data: AnalysisSet, winner: int | None, log: Log) -> str | None:
    """The same check along a column of times that the user did not name as the period."""
    split = next((split for split in log.detail.splits if split.kind == "time"), None)
    if split is None or "period" in log.columns:
        return None
    statistics = replace(Statistics.of(log, data.arms), binary=data.online.binary)
    doubt = _changing_lift(data, winner, stratified(log, split, data.arms, statistics))
    if doubt is None:
        return None
    return f"{log.source}: by --period {quoted(split.heading)}, {doubt}"


def _online_claims(data: AnalysisSet, winner: int | None) -> set[Claim]:
    """That the winner beats every other arm, and that some arms beat the control."""
    beat_control = np.flatnonzero(gains_over_control(data).low > 0)
    return _claims_of_winner(winner, len(data.arms)) | {Claim(int(arm), data.control) for arm in beat_control}


def _claims_of_winner(winner: int | None, n_arms: int) -> set[Claim]:
    if winner is None:
        return set()
    return {Claim(winner, arm) for arm in range(n_arms) if arm != winner}
