"""An experiment that runs on real traffic, with its latest shares and verdict, and the read-out of its log."""

import hashlib
import json
import math
import os
import secrets
import threading
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np

from agents.core import LogBelief
from agents.live.analysis import AnalysisSet
from agents.live.doubts import MOVED_SHARES, doubt_about_log, doubts_about_counts, moved_shares, names_of_checks
from agents.live.settings import Settings, aim_and_agent, arms_in_play
from agents.live.shares import belief_about_log, contradicted_arms, live_agent, next_shares, whole_pulls
from agents.live.state import ExperimentState, load_state
from agents.live.summary import Readout, make_readout
from agents.storage import resolved_spec
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import MAX_COUNT, BiasBound, given_only, real_number, unknown_name, whole_number
from offline_bandit_env.logs.log import goal_for
from offline_bandit_env.logs.options import MAX_SEGMENTS, MisfitError, conditions
from offline_bandit_env.logs.periods import day_of

MANY_PERIODS = 50  # `record` checks once, at this many, whether they are too short


class Experiment:
    """A live experiment, which sets the arms' shares of the traffic from an offline log and the rewards so far.

    Its verdict comes from an always-valid test, so you may look after every batch. Threads may share an experiment.

    Args:
        offline_log: An older log for a warm start, as a `Log` or anything that `read_log` takes.
        bias_bound: V, the most by which an arm's mean may have moved since then: a number or a share such as "10%", or
            a list or dict of them. With None, the experiment learns how far to trust the log.
        online_log: The experiment's own rewards so far, in the same forms as `offline_log`.
        arms: The arms' names. None means those of the online log or, until it has two, of both logs.
        agent: The built-in K-armed agent that sets the shares for the aim "reward", with any options in brackets.
        min_share: The smallest share of the traffic that each arm gets. A winner gets all that this leaves.
        batch: The number of pulls that one set of shares serves.
        horizon: The experiment's total number of pulls, if it is known.
        sigma: The standard deviation of a reward, or None to estimate it. Above 0.5, rewards are not just 0 and 1.
        alpha: The significance level. It bounds the probability of a wrong winner, whatever the offline log says.
        seed: The seed of the users' assignment and of the agent. With no seed and no name, users are drawn afresh.
        name: What makes the split of the users independent of other experiments'. Assignment by key needs one.
        goal: "max" if a higher reward is better, or "min". None means "max", if the logs' headings name a gain.
        control: The arm that lifts are measured from. None means the arm named "control", or else the first.
        cap: The value at which rewards are capped (winsorised). `math.inf` declares that heavy tails need none.
        window: The number of days in which a pull may still convert. A day counts only once its window has closed.
        split: The planned shares, as "even" or a dict by arm name. A sample ratio mismatch then withholds the verdict.
        accept: The doubts that should not withhold the verdict, by the names that they give, such as "changing-lift".
        aim: What the shares seek: a quick "winner", or "reward", which is the default with an `agent` or a V.
    """

    _is_for_next = False  # that command has a check of its own
    _doubts: list[str] | None = None  # those about the counts, once they are worked out

    def __init__(
        self,
        offline_log: object = None,
        bias_bound: BiasBound | None = None,
        *,
        online_log: object = None,
        arms: Iterable[str] | None = None,
        agent: str | None = None,
        min_share: float = 0.0,
        batch: int = 1000,
        horizon: int | None = None,
        sigma: float | None = None,
        alpha: float = 0.05,
        seed: int | None = None,
        name: str | None = None,
        goal: str | None = None,
        control: str | None = None,
        cap: float | None = None,
        window: int | None = None,
        split: str | Mapping[str, float] | None = None,
        accept: str | Iterable[str] = (),
        aim: str | None = None,
    ) -> None:
        if agent is not None:
            live_agent(agent)  # refuses a bad name before the logs are read
        old = None if offline_log is None else read_log(offline_log)
        new = None if online_log is None else read_log(online_log)
        aim, agent = aim_and_agent(aim, agent, old is not None, bias_bound is not None)
        agent = resolved_spec(agent)
        goal = goal_for(goal, new, old)
        accept = names_of_checks(accept)
        is_repeatable = bool(name) or seed is not None
        seed = 0 if seed is None else seed
        settings = Settings(
            agent, min_share, batch, horizon, sigma, alpha, seed, name, goal, control, cap, window, split, accept, aim
        )
        state = ExperimentState.of_logs(settings.checked(), arms_in_play(arms, old, new), old, new, bias_bound)
        self._start(state, os.getpid() if is_repeatable else None)
        self._warn_of_short_periods()
        self._check_logs(old, new)

    @property
    def arms(self) -> tuple[str, ...]:
        """The names of the arms in play, without any that were removed."""
        return tuple(self._state.arms_in_play)

    @property
    def doubts(self) -> tuple[str, ...]:
        """The problems that withhold any verdict, each as a message with the option that settles it."""
        with self._lock:
            if self._doubts is None:
                self._doubts = doubts_about_counts(self._data)
            return (*self._state.doubts, *self._doubts)

    def probabilities(self) -> dict[str, float]:
        """Return each arm's share of the next batch. That is not its probability of being the best: see `readout`."""
        with self._lock:
            return dict(self._current_shares())

    def allocation(self) -> dict[str, int]:
        """Return each arm's number of pulls in the next batch, by name. These add up to `batch`."""
        with self._lock:
            settings = self._state.settings
            rng = np.random.default_rng([settings.seed, int(self._state.online.sizes.sum())])
            shares = np.array(list(self._current_shares().values()))
            return dict(zip(self.arms, whole_pulls(shares, settings.batch, rng).tolist(), strict=True))

    def choose(self, key: Hashable = None, among: Iterable[str] | None = None) -> tuple[str, float]:
        """Assign one user by the current shares, and return the arm's name and its propensity.

        Args:
            key: An id, which keeps its arm until the shares change and needs a `name`. None draws afresh each time.
            among: The arms that may be chosen, or None for all. Their shares are rescaled, or made equal if all are 0.
        """
        with self._lock:
            shares = self._current_shares()
            if among is not None:
                allowed = map(self._state.known_arm, [among] if isinstance(among, str) else among)
                shares = {arm: shares[arm] for arm in allowed if arm in shares}
                if not shares:
                    raise ValueError("among is empty, or holds only removed arms, so there is no arm to choose")
            salt = self._state.salt
            if key is None:
                return _assign(shares, salt or [self._state.settings.seed], self._next_ticket())
            if salt is None:
                raise ValueError("choose(key) needs Experiment(name=...), or all experiments would split users alike")
            return _assign(shares, salt, str(key))

    def record(
        self,
        arm: str,
        reward: float | None = None,
        *,
        period: Hashable = None,
        count: int = 1,
        successes: int | None = None,
        mean: float | None = None,
        sd: float | None = None,
    ) -> None:
        """Record one reward of an arm, or a summary of several.

        Args:
            arm: The arm's name.
            reward: The reward or, with `count`, their sum. A whole sum with no `sd` is taken as a number of successes.
            period: The period of the pulls, within which arms are compared. A timestamp is cut to its date.
            count: The number of pulls. With 0, the call only begins the period, which can close an earlier window.
            successes: The number of rewards that are 1, where all others are 0, in place of `reward`.
            mean: The mean of the rewards, in place of `reward`. It needs `sd`.
            sd: The sample standard deviation of rewards that are not just 0 and 1. None means the experiment's `sigma`.
        """
        count = whole_number("count", count, 0, MAX_COUNT)
        if successes is not None:
            if any(other is not None for other in (reward, mean, sd)):
                raise ValueError("successes takes the place of reward, mean and sd")
            total = real_number("successes", successes)
        elif mean is not None:
            if reward is not None or sd is None:
                raise ValueError("mean takes the place of the reward, and needs sd beside it")
            total = count * real_number("mean", mean)
        else:
            total = 0 if reward is None and count == 0 else _checked_reward(reward)
        sd = None if sd is None else real_number("sd", sd, 0)
        with self._lock:
            periods_before = len(self._state.online.periods)
            self._state.record(arm, period, total, count, sd, is_binary=successes is not None)
            self._forget_results()
            if periods_before < MANY_PERIODS == len(self._state.online.periods):
                self._warn_of_short_periods()

    def record_late(self, arm: str, reward: float = 1, *, period: Hashable, count: int = 1) -> None:
        """Record delayed conversions of pulls that were first given to `Experiment.record` with a reward of 0.

        Args:
            reward: The reward of each conversion.
            period: The period of the pulls, and not that of the conversions. The experiment must have a `window`.
            count: The number of pulls that converted.
        """
        settings = self._state.settings
        if settings.window is None:
            raise ValueError("late conversions favour the quicker arm, unless the experiment has window=DAYS")
        reward = min(_checked_reward(reward), settings.cap or math.inf)
        count = whole_number("count", count, 0, MAX_COUNT)
        with self._lock:
            column = self._state.arms.index(self._state.known_arm(arm))
            self._state.online.add_late(day_of(period), column, reward, count)
            self._forget_results()

    def add_arm(self, arm: str) -> None:
        """Add a new arm, for which `Experiment.record` then takes rewards, or bring back one that was removed."""
        with self._lock:
            self._state.add_arm(arm)
            self._forget_results()

    def remove_arm(self, arm: str) -> None:
        """Give an arm no more traffic, and leave it out of the verdict. `Experiment.record` still takes its rewards."""
        with self._lock:
            if str(arm) not in self.arms:
                raise unknown_name("arm in play", arm, self.arms)
            if str(arm) == self._state.settings.control:
                raise ValueError(f"the arm {arm!r} is the control, which lifts are measured from")
            if len(self.arms) == 2:
                raise ValueError(f"without the arm {arm!r} only one would be left, and an experiment needs two")
            self._state.removed.append(str(arm))
            self._forget_results()

    def winner(self) -> str | None:
        """Name the best arm, or return None until the evidence is strong enough and while there are `doubts`.

        Before the first online pull, the offline log alone may name a winner. That rests wholly on the bias bound.
        """
        with self._lock:
            arm = self._data.winner
            return None if arm is None or self.doubts else self.arms[arm]

    def readout(self) -> Readout:
        """Return each arm's lift over the control with its always-valid confidence interval, and the verdict."""
        with self._lock:
            return make_readout(self._state, self._online_winner(), self.doubts)

    def contradicted_arms(self) -> list[str]:
        """Return the arms whose online rewards clearly violate their bias bound. The shares ignore their log."""
        with self._lock:
            return contradicted_arms(self._data)

    def log_belief(self) -> LogBelief | None:
        """Return what `AutoUCB` infers about the offline log, whichever agent sets the shares, or None with no log."""
        with self._lock:
            return belief_about_log(self._data)

    def to_json(self) -> str:
        """Serialise the experiment for `from_json`, with its current shares and its logs as totals."""
        with self._lock:
            return self._state.dumps(self._current_shares())

    @classmethod
    def from_json(cls, text: str | bytes) -> "Experiment":
        """Restore an experiment from the `text` that `to_json` gave, in this or an earlier release."""
        experiment = cls.__new__(cls)
        experiment._start(load_state(text), process=None)  # noqa: SLF001 - our own instance, made without __init__
        return experiment

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None, "_process": None}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes, _lock=threading.RLock())

    def _start(self, state: ExperimentState, process: int | None) -> None:
        self._state = state
        self._lock = threading.RLock()
        self._process = process  # the one that `_ticket` belongs to
        self._ticket = 0
        self._shares = state.shares

    @cached_property
    def _data(self) -> AnalysisSet:
        return self._state.analysis_set()

    def _forget_results(self) -> None:
        self._shares = None
        self._doubts = None
        vars(self).pop("_data", None)

    def _check_logs(self, old: Log | None, new: Log | None) -> None:
        data = self._data
        basis = new if data.pulled.sizes.any() or data.winner is None else old
        doubt = doubt_about_log(data, basis, self._is_for_next) if basis and basis.counts.any() else None
        if doubt:
            self._state.doubts.append(doubt)
        elif old and not self._state.doubts and MOVED_SHARES not in data.settings.accept:
            doubt = moved_shares(data, old, is_basis=False)  # it misleads the shares, but no verdict
        self._doubts = doubts_about_counts(data)
        for warning in filter(None, [doubt, *self._doubts]):
            warnings.warn(warning, stacklevel=3)

    def _online_winner(self) -> int | None:
        """A verdict from the old log alone rests on V, which the traffic has yet to test."""
        return self._data.winner if self._data.online.sizes.any() and self.winner() else None

    def _current_shares(self) -> dict[str, float]:
        if self._shares is None:
            shares = next_shares(self._data, self._online_winner())
            self._shares = dict(zip(self.arms, shares.tolist(), strict=True))
            self._state.shares = self._shares
        return self._shares

    def _next_ticket(self) -> int:
        if self._process != os.getpid():  # a copy must not repeat the draws of the others
            self._process = os.getpid()
            self._ticket = secrets.randbits(64)
        self._ticket += 1
        return self._ticket

    def _warn_of_short_periods(self) -> None:
        online = self._state.online
        effective_sizes, _ = online.adjusted()
        if effective_sizes.sum() < 0.1 * online.sizes.sum() and self._data.winner is None:
            advice = "use longer periods, or --period none"
            warnings.warn(f"few periods hold two arms, so little of the online log can be used; {advice}", stacklevel=3)


def _checked_reward(reward: object) -> float:
    return float(reward) if isinstance(reward, bool | np.bool_) else real_number("the reward", reward)


def _assign(shares: Mapping[str, float], salt: list[object], ticket: str | int) -> tuple[str, float]:
    """A race of exponential clocks, so that few tickets change their arm when the shares move a little."""
    weights = {arm: share for arm, share in shares.items() if share > 0} or dict.fromkeys(shares, 1.0)
    start = json.dumps([*salt, ticket])[:-1]  # a clock is the hash of this JSON list, with the arm's name added
    winner = ""
    earliest = math.inf
    for arm, weight in weights.items():
        digest = hashlib.sha256(f"{start}, {encode_basestring_ascii(arm)}]".encode()).digest()
        time = -math.log((int.from_bytes(digest[:6]) + 0.5) / 2**48) / weight
        if time < earliest:
            winner = arm
            earliest = time
    return winner, weights[winner] / math.fsum(weights.values())


def readout(
    online_log: object,
    offline_log: object = None,
    *,
    by: str | None = None,
    reading: dict[str, Any] | None = None,
    **settings: Any,
) -> Readout:
    """Analyse the log of an `Experiment`, and give each arm's lift with its confidence interval, and the verdict.

    Args:
        by: A column of the online file or frame. Arms are compared within its values, which each get a read-out too.
        reading: Keyword arguments of `read_log`, for the online log.
        **settings: Keyword arguments of `Experiment`, such as `control`, `goal` and `alpha`.
    """
    log = read_log(online_log, **(reading or {}) | given_only(by=by))
    return segmented_readout(online_log, log, offline_log, by, **settings)


def segmented_readout(source: object, log: Log, old: object, by: str | None, **settings: Any) -> Readout:
    """As `readout`, for the `log` that was read from `source`. The segments share the significance level equally."""
    whole = Experiment(old, online_log=log, **settings).readout()
    if by is None:
        return whole
    from offline_bandit_env.logs.choices import values_of  # Polars is slow to load

    reading: dict[str, Any] = {**log.detail.options, "by": None}
    wanted = conditions(reading.pop("where", None))
    values = values_of(source, by, wanted, reading.get("sheet"))
    if len(values) > MAX_SEGMENTS:
        raise ValueError(f"the column {by!r} has {len(values):,} values; the limit for --by is {MAX_SEGMENTS}")
    shared: dict[str, Any] = {name: settings[name] for name in ("cap", "sigma", "accept", "window") if name in settings}
    shared.update(arms=whole.arms, control=whole.control, goal=whole.goal)
    segments = {}
    for value in values:
        with warnings.catch_warnings(action="ignore"):  # the whole log gave them, and doubts stay with each segment
            try:
                part = read_log(source, where=wanted | {by: [value]}, **reading)
            except MisfitError as error:
                if error.option != "since":
                    raise
                continue  # the segment has no rows in the periods kept
            if part.counts.any() or value:  # a note below the table has no segment, and no pulls
                segments[value or "(blank)"] = _segment_readout(part, whole, whole.alpha / len(values), shared)
    return replace(whole, by=by, segments=segments)


def _segment_readout(log: Log, whole: Readout, alpha: float, settings: dict[str, Any]) -> Readout:
    """A segment that has no doubts of its own takes those of the whole experiment."""
    experiment = Experiment(online_log=log, alpha=alpha, **settings)
    if whole.doubts and not experiment.doubts:
        experiment = Experiment(online_log=replace(log, doubts=whole.doubts), alpha=alpha, **settings)
    return experiment.readout()
