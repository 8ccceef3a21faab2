"""An experiment that runs on real traffic: a state, a lock around it, and the latest shares and verdict.

A worker that only assigns users must start quickly, so all that needs SciPy or Numba is loaded on first use.
"""

import hashlib
import json
import math
import os
import secrets
import threading
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from agents.bandit.auto import LogBelief
from agents.live.doubts import CHECKS, MOVED_SHARES, Verdict, simpsons_paradox
from agents.live.records import Readout
from agents.live.settings import Settings, aim_and_agent, arm_names, arms_in_play
from agents.live.state import ExperimentState, load_state
from agents.registry import resolved_spec
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import BiasBound, unknown_name
from offline_bandit_env.logs.log import goal_for
from offline_bandit_env.logs.options import MAX_SEGMENTS, MisfitError, conditions

MANY_PERIODS = 50  # `record` checks once, at this many, whether they are too short


class Experiment:
    """A live experiment, which sets the arms' shares of the traffic from an offline log and the rewards so far.

    Its verdict comes from an always-valid test, so you may look after every batch. Threads may share an experiment.

    Args:
        offline_log: An older log for a warm start, as a `Log` or anything that `read_log` takes. It can bring the
            verdict sooner, but cannot raise the online test's probability of a wrong winner above `alpha`.
        bias_bound: The bias bound V, which is the most by which an arm's mean may have moved since the offline log. It
            is one value, a list, or a dict by arm name. A value is a number, or a share of the logged mean such as
            "10%". With None, the experiment learns how far to trust the log. With infinity, the shares ignore it.
        online_log: The experiment's own rewards so far, in the same forms as `offline_log`.
        arms: The arms' names. None means those of the online log or, until it has two, of both logs.
        agent: The built-in K-armed agent that sets the shares for the aim "reward", with any options in brackets. None
            means "auto-ucb" for an offline log with no `bias_bound`, and otherwise "ada-min-ucb" with its guard.
        min_share: The smallest share of the traffic that each arm gets. A winner gets all that this leaves.
        batch: The number of pulls that one set of shares serves.
        horizon: The experiment's total number of pulls. None means ten times those up to the end of the next batch.
        sigma: The standard deviation of a reward, or None to estimate it. Above 0.5, rewards are not just 0 and 1.
        alpha: The significance level. It bounds the probability of a wrong winner, or of any lift outside its interval.
        seed: The seed of the users' assignment and of the agent. With no seed and no name, users are drawn afresh.
        name: What makes the split of the users independent of other experiments'. Assignment by key needs one.
        goal: "max" if a higher reward is better, or "min". None means "max", if the logs' headings name a gain.
        control: The arm that lifts are measured from. None means the arm named "control", or else the first.
        cap: The value at which rewards are capped (winsorised). With None there is no cap, and heavy tails withhold the
            verdict. `math.inf` declares that no cap is needed.
        window: The attribution window, which is the number of days in which a pull may still convert. A day counts only
            once its window has closed. With None, rewards are final when they are recorded.
        split: The planned shares, as "even" or a dict by arm name. A sample ratio mismatch then withholds the verdict.
        accept: The doubts that should not withhold the verdict, by the names that they give, such as "changing-lift".
        aim: "winner" for the shares that bring the quickest verdict, which "auto-top-two" sets, or "reward" for those
            that earn the most. None means "winner", unless an `agent` or a `bias_bound` is given.

    Example:
        >>> from agents.live import Experiment
        >>> experiment = Experiment(arms=["control", "new"], name="checkout")
        >>> experiment.record("control", successes=500, count=10_000)
        >>> experiment.record("new", successes=700, count=10_000)
        >>> experiment.winner(), round(experiment.readout().arms["new"].lift, 3)
        ('new', 0.02)
    """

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
        from agents.live.shares import live_agent

        if agent is not None:
            live_agent(agent)  # refuses a bad name before the logs are read
        old = None if offline_log is None else read_log(offline_log)
        new = None if online_log is None else read_log(online_log)
        aim, agent = aim_and_agent(aim, agent, old is not None, bias_bound is not None)
        settings = Settings(
            agent=resolved_spec(agent),
            min_share=min_share,
            batch=batch,
            horizon=horizon,
            sigma=sigma,
            alpha=alpha,
            seed=0 if seed is None else seed,
            name=name,
            goal=goal_for(goal, new, old),
            control=control,
            cap=cap,
            window=window,
            split=split,
            accept=_names_of_checks(accept),
            aim=aim,
        ).checked()
        state = ExperimentState.of_logs(settings, arms_in_play(arms, old, new), old, new, bias_bound)
        self._start(state, os.getpid() if name or seed is not None else None)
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
            return (*self._state.doubts, *self._current_verdict().doubts)

    def probabilities(self) -> dict[str, float]:
        """Return each arm's share of the next batch. That is not its probability of being the best: see `readout`."""
        with self._lock:
            return dict(self._current_shares())

    def allocation(self) -> dict[str, int]:
        """Return each arm's number of pulls in the next batch, by name. These add up to `batch`."""
        from agents.live.shares import whole_pulls

        with self._lock:
            settings = self._state.settings
            rng = np.random.default_rng([settings.seed, int(self._state.online.sizes.sum())])
            shares = np.array(list(self._current_shares().values()))
            return dict(zip(self.arms, whole_pulls(shares, settings.batch, rng).tolist(), strict=True))

    def choose(self, key: Hashable = None, among: Iterable[str] | None = None) -> tuple[str, float]:
        """Assign one user to an arm, according to the current shares.

        Args:
            key: An identifier, such as a user's id. The same key gets the same arm until the shares change. It needs
                the experiment to have a `name`. With None, each call draws afresh.
            among: The arms that may be chosen, or None for all. Their shares are rescaled, or made equal if all are 0.

        Returns:
            The arm's name and its propensity, which is the probability with which it was chosen.
        """
        with self._lock:
            shares = self._current_shares()
            if among is not None:
                allowed = map(self._state.known_arm, arm_names("among", among))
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
            reward: The reward or, with `count`, the sum of the rewards. A whole sum with no `sd` is taken as a number
                of successes, and a verdict may then wait until the batches are seen to vary as such numbers do.
            period: The period of the pulls, such as their date. A timestamp is cut to its date. Arms are compared
                within periods, and a new one also starts whenever the shares have changed.
            count: The number of pulls. With 0, the call only begins the period, which can close an earlier window.
            successes: The number of rewards that are 1, where all others are 0, in place of `reward`.
            mean: The mean of the rewards, in place of `reward`. It needs `sd`.
            sd: The sample standard deviation of several rewards that are not just 0 and 1. With None, they are
                successes and failures, unless the experiment has other rewards, in which case its `sigma` is used.
        """
        with self._lock:
            periods_before = len(self._state.online.periods)
            if successes is None:
                self._state.record(arm, reward, period, count, mean, sd)
            elif reward is None and mean is None and sd is None:
                self._state.record_successes(arm, successes, period, count)
            else:
                raise ValueError("successes takes the place of reward, mean and sd")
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
        with self._lock:
            if self._state.record_late(arm, reward, period, count):
                self._forget_results()

    def add_arm(self, arm: str) -> None:
        """Add a new arm, for which `Experiment.record` then takes rewards, or bring back one that was removed."""
        with self._lock:
            self._state.add_arm(arm)
            self._forget_results()

    def remove_arm(self, arm: str) -> None:
        """Give an arm no more traffic, and leave it out of the verdict. `Experiment.record` still takes its rewards."""
        with self._lock:
            self._state.remove_arm(arm)
            self._forget_results()

    def winner(self) -> str | None:
        """Name the best arm, or return None until the evidence is strong enough and while there are `doubts`.

        Before the first online pull, the offline log alone may name a winner. That rests wholly on the bias bound.
        """
        with self._lock:
            arm = self._current_verdict().winner
            return None if arm is None or self.doubts else self.arms[arm]

    def readout(self) -> Readout:
        """Return each arm's lift over the control with its always-valid confidence interval, and the verdict."""
        from agents.live.summary import make_readout

        with self._lock:
            return make_readout(self._state, self._online_winner(), self.doubts)

    def contradicted_arms(self) -> list[str]:
        """Return the arms whose online rewards clearly violate their bias bound. The shares ignore their log."""
        from agents.live.shares import contradicted_arms

        with self._lock:
            return contradicted_arms(self._state.analysis_set())

    def log_belief(self) -> LogBelief | None:
        """Return what `AutoUCB` infers about the offline log, whichever agent sets the shares, or None with no log."""
        from agents.live.shares import belief_about_log

        with self._lock:
            return belief_about_log(self._state.analysis_set())

    def to_json(self) -> str:
        """Serialise the experiment for `from_json`, with its current shares and its logs as totals."""
        with self._lock:
            return self._state.dumps(self._current_shares())

    @classmethod
    def from_json(cls, text: str | bytes) -> "Experiment":
        """Restore an experiment from JSON.

        Args:
            text: The output of `to_json`, from this or an earlier release.
        """
        experiment = cls.__new__(cls)
        experiment._start(load_state(text), process=None)  # noqa: SLF001 - our own instance, made without __init__
        return experiment

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None, "_verdict": None, "_process": None}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes, _lock=threading.RLock())

    def _start(self, state: ExperimentState, process: int | None) -> None:
        self._state = state
        self._lock = threading.RLock()
        self._process = process  # the one that `_ticket` belongs to
        self._ticket = 0
        self._shares = state.shares
        self._verdict: Verdict | None = None

    def _check_logs(self, old: Log | None, new: Log | None) -> None:
        """Warn of all doubts, and keep the one about a log's other columns, which are not stored."""
        verdict = self._current_verdict()
        doubt = None
        if new and verdict.data.pulled.sizes.any():
            doubt = verdict.doubt_about(new)
        elif old and verdict.winner is not None:
            doubt = verdict.doubt_about(old)
        if doubt:
            self._state.doubts.append(doubt)
        elif old and not self._state.doubts and MOVED_SHARES not in self._state.settings.accept:
            doubt = simpsons_paradox(verdict.data, old, lambda _: set())  # it misleads the shares, but no verdict
        for warning in filter(None, [doubt, *verdict.doubts]):
            warnings.warn(warning, stacklevel=3)

    def _forget_results(self) -> None:
        self._shares = None
        self._verdict = None

    def _current_verdict(self) -> Verdict:
        if self._verdict is None:
            self._verdict = Verdict(self._state.analysis_set())
        return self._verdict

    def _online_winner(self) -> int | None:
        """A verdict from the old log alone rests on V, which the traffic has yet to test."""
        verdict = self._current_verdict()
        return verdict.winner if verdict.data.online.sizes.any() and self.winner() else None

    def _current_shares(self) -> dict[str, float]:
        if self._shares is None:
            from agents.live.shares import next_shares

            shares = next_shares(self._current_verdict().data, self._online_winner())
            self._shares = dict(zip(self.arms, shares.tolist(), strict=True))
            self._state.shares = self._shares
        return self._shares

    def _next_ticket(self) -> int:
        """What stands in for the key of a choice that has none."""
        if self._process != os.getpid():  # a copy must not repeat the draws of the others
            self._process = os.getpid()
            self._ticket = secrets.randbits(64)
        self._ticket += 1
        return self._ticket

    def _warn_of_short_periods(self) -> None:
        online = self._state.online
        effective_sizes, _ = online.adjusted()
        if effective_sizes.sum() < 0.1 * online.sizes.sum() and self._current_verdict().winner is None:
            advice = "use longer periods, or --period none"
            warnings.warn(f"few periods hold two arms, so little of the online log can be used; {advice}", stacklevel=3)


def _names_of_checks(accept: str | Iterable[str] | None) -> tuple[str, ...]:
    names = tuple(accept.split(",") if isinstance(accept, str) else accept or ())
    known = [check.name for check in CHECKS if check.name]
    for name in names:
        if name not in known:
            raise unknown_name("doubt to accept", name, known)
    return names


def _assign(shares: Mapping[str, float], salt: list[object], ticket: str | int) -> tuple[str, float]:
    """A race of exponential clocks, so that few tickets change their arm when the shares move a little.

    An arm's clock is the hash of the JSON list of the salt, the ticket and the arm's name.
    """
    weights = {arm: share for arm, share in shares.items() if share > 0} or dict.fromkeys(shares, 1.0)
    start = json.dumps([*salt, ticket])[:-1].encode()
    winner = ""
    earliest = math.inf
    for arm, weight in weights.items():
        digest = hashlib.sha256(start + _ending(arm)).digest()
        time = -math.log((int.from_bytes(digest[:6]) + 0.5) / 2**48) / weight
        if time < earliest:
            winner = arm
            earliest = time
    return winner, weights[winner] / math.fsum(weights.values())


@lru_cache(maxsize=4096)
def _ending(arm: str) -> bytes:
    return f", {json.dumps(arm)}]".encode()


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
        by: A column to stratify by, so that arms are compared within each of its values. Each value also gets its own
            read-out, and these share the significance level equally. It needs `online_log` as a file or a data frame.
        reading: Keyword arguments of `read_log`, for the online log.
        **settings: Keyword arguments of `Experiment`, such as `control`, `goal` and `alpha`.
    """
    reading = dict(reading or {})
    if by is not None:
        if isinstance(online_log, Log):
            raise ValueError("by needs the file or the frame, as a Log no longer has its other columns")
        reading["by"] = by
    experiment = Experiment(offline_log, online_log=read_log(online_log, **reading), **settings)
    return experiment.readout() if by is None else readout_by_segment(experiment, online_log, by, reading)


def readout_by_segment(experiment: Experiment, source: object, by: str, reading: dict[str, Any]) -> Readout:
    """With a read-out for each value of `by`. The online log was read from `source`, with the keywords `reading`."""
    from offline_bandit_env.logs.reader import values_of  # Polars is slow to load

    wanted = conditions(reading.get("where"))
    values = values_of(source, by, wanted, reading.get("sheet"))
    if len(values) > MAX_SEGMENTS:
        raise ValueError(f"the column {by!r} has {len(values):,} values; the limit for --by is {MAX_SEGMENTS}")
    whole = experiment.readout()
    settings = experiment._state.settings._asdict()  # noqa: SLF001 - the class of this file
    shared = {name: settings[name] for name in ("goal", "cap", "sigma", "accept")}
    reading = {name: value for name, value in reading.items() if name not in ("where", "by")}
    segments = {}
    for value in values:
        with warnings.catch_warnings(action="ignore"):  # the whole log gave them, and doubts stay with each segment
            try:
                log = read_log(source, where=wanted | {by: [value]}, **reading)
            except MisfitError as error:
                if error.option != "since":
                    raise
                continue  # the segment has no rows in the periods kept
            if log.counts.any() or value:  # a note below the table has no segment, and no pulls
                alpha = whole.alpha / len(values)
                part = Experiment(online_log=log, arms=whole.arms, control=whole.control, alpha=alpha, **shared)
                if not part.doubts:
                    part._state.doubts += whole.doubts  # noqa: SLF001
                segments[value or "(blank)"] = part.readout()
    return replace(whole, by=by, segments=segments)
