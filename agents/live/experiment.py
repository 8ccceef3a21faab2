"""An experiment that runs on real traffic: a state, a lock around it, and the latest shares and verdict.

A worker that only assigns users must start quickly, so all that needs SciPy or Numba is loaded on first use.
"""

import os
import secrets
import threading
import warnings
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from agents.bandit.auto import LogBelief
from agents.live import stored
from agents.live.assignment import assign
from agents.live.records import Readout
from agents.live.settings import Settings, Split, aim_and_agent, arm_names, arms_in_play
from agents.live.state import State
from agents.live.statistics import lacks_noise_estimate
from agents.registry import resolved_spec
from offline_bandit_env import read_log
from offline_bandit_env.checks import BiasBound
from offline_bandit_env.logs.log import UNKNOWN_NOISE, goal_for

if TYPE_CHECKING:
    from agents.live.doubts import Verdict

MANY_PERIODS = 50  # `record` checks once, at this many, whether they are too short


class Experiment:
    """A live experiment that allocates traffic between arms, and tests for a winner.

    It sets the shares of the traffic from an offline log and the rewards so far. The verdict comes from an always-valid
    test, the mixture sequential probability ratio test (mixture SPRT), so you may look after every batch. Threads may
    share an experiment.

    Args:
        offline_log: An older log for a warm start, as a `Log` or anything that `read_log` takes. It can bring the
            verdict sooner, but cannot raise the online test's probability of a wrong winner above `alpha`.
        bias_bound: The bias bound V, which is the most by which an arm's mean may have moved since the offline log. It
            is one value, a list, or a dict by arm name. A value is a number, or a share of the logged mean such as
            "10%". With None, the experiment learns how far to trust the log. With infinity, the shares ignore it.
        online_log: The experiment's own rewards so far, in the same forms as `offline_log`.
        arms: The arms' names. None means those of the online log or, until it has two, of both logs.
        agent: The name of the built-in K-armed agent that sets the shares, with any options in brackets. None
            means "auto-top-two" for the aim "winner". For "reward" it means "auto-ucb" if there is an offline log and
            no `bias_bound`, and otherwise "ada-min-ucb" with its guard.
        min_share: The smallest share of the traffic that each arm gets, at most 1 divided by the number of arms.
        batch: The number of pulls that one set of shares serves.
        horizon: The total number of pulls in the experiment. None means ten times the traffic up to the end of the next
            batch.
        sigma: The standard deviation of a reward. With None, it is estimated. A value above 0.5 declares that the
            rewards are not just 0 and 1.
        alpha: The significance level, at most 0.5. It bounds the probability of a wrong winner, and that of any lift
            lying outside its confidence interval.
        seed: The seed of the assignment of users, and of the draws of a randomised agent. None counts as 0, but an
            experiment with neither a seed nor a name draws its users afresh each time.
        name: A name that salts the assignment, so that experiments with different names split the same users
            independently. Assignment by key needs one.
        goal: "max" if a higher reward is better, or "min" if a lower one is. None means "max", and is refused if a
            log's rewards have a heading that is not known to be a gain.
        control: The arm that lifts are measured from. None means the arm named "control", or else the first.
        cap: The value at which rewards are capped (winsorised). With None there is no cap, and heavy tails withhold the
            verdict. `math.inf` declares that no cap is needed.
        window: The attribution window, which is the number of days in which a pull may still convert. A day counts only
            once its window has closed. With None, rewards are final when they are recorded.
        split: The planned shares, as "even" or a dict by arm name. A sample ratio mismatch then withholds the verdict.
            With None, there is no such check.
        accept: The doubts that should not withhold the verdict, as one name or a list. "changing-lift" is a lift that
            differs between periods, and "moved-shares" is a risk of Simpson's paradox.
        aim: "winner" for the shares that bring the quickest verdict, which "auto-top-two" sets in place of any other
            agent. "reward" is for those that earn the most. None means "winner", unless an `agent` or a `bias_bound`
            is given. Under either aim, a winner gets all the traffic that `min_share` leaves.

    Example:
        >>> from agents.live import Experiment
        >>> experiment = Experiment(arms=["control", "new"], name="checkout")
        >>> experiment.record("control", successes=500, count=10_000)
        >>> experiment.record("new", successes=700, count=10_000)
        >>> experiment.winner()
        'new'
        >>> round(experiment.readout().arms["new"].lift, 3)
        0.02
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
        split: Split | None = None,
        accept: str | Iterable[str] = (),
        aim: str | None = None,
    ) -> None:
        from agents.live.doubts import doubt_about_logs, misleading_old_log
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
            accept=accept,
            aim=aim,
        ).checked()
        state = State.of_logs(settings, arms_in_play(arms, old, new), old, new, bias_bound)
        self._start(state, os.getpid() if name or seed is not None else None)
        self._warn_of_short_periods()
        if lacks_noise_estimate([state.offline, state.online], settings.sigma):
            raise ValueError(UNKNOWN_NOISE)

        data = state.analysis_set()
        verdict = self._current_verdict()
        note = doubt_about_logs(data, verdict.winner, old, new)
        if note:
            state.doubts.append(note)
        elif old and not state.doubts:
            note = misleading_old_log(data, old)
        if note:
            warnings.warn(note, stacklevel=2)
        for doubt in verdict.doubts:
            warnings.warn(doubt, stacklevel=2)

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
        """Return each arm's share of the next batch, by name.

        A share is not the arm's probability of being the best, which `readout` gives.
        """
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
            among: The names of the arms that may be chosen, or None for all. Their shares are scaled to add up to 1, or
                made equal if all are 0.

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
                return assign(shares, salt or [self._state.settings.seed], self._next_ticket())
            if salt is None:
                raise ValueError(
                    "choose(key) needs Experiment(name=...), or each user would get the same arm in every experiment"
                )
            return assign(shares, salt, str(key))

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
                of successes. Unless the experiment has had 30 successes already, a verdict then waits until the
                batches are seen to vary as such numbers do.
            period: The period of the pulls, such as their date. A timestamp is cut to its date. Arms are compared
                within periods, and a new one also starts whenever the shares have changed.
            count: The number of pulls. With 0, the call only marks that the period has begun, which can close the
                attribution window of an earlier one.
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
        """Record delayed conversions of pulls that were first recorded with a reward of 0.

        Args:
            arm: The arm's name.
            reward: The reward of each conversion.
            period: The period in which the pulls were made, and not that of the conversions.
            count: The number of pulls that converted.

        Raises:
            ValueError: If the experiment has no `window`, or the period has too few pulls that could still convert.
        """
        with self._lock:
            has_changed = self._state.record_late(arm, reward, period, count)
            if has_changed:
                self._forget_results()

    def add_arm(self, arm: str) -> None:
        """Add a new arm, or bring back one that was removed.

        Args:
            arm: The arm's name.
        """
        with self._lock:
            self._state.add_arm(arm)
            self._forget_results()

    def remove_arm(self, arm: str) -> None:
        """Give an arm no more traffic, and leave it out of the verdict. Its rewards can still be recorded.

        Args:
            arm: The arm's name.
        """
        with self._lock:
            self._state.remove_arm(arm)
            self._forget_results()

    def winner(self) -> str | None:
        """Name the best arm, once the evidence is strong enough.

        The test is always-valid, so you may ask after every batch. Before the first online pull, the offline log alone
        may name a winner. That verdict rests wholly on the bias bound.

        Returns:
            The arm's name, or None if there is no winner yet or there are `doubts`.
        """
        with self._lock:
            arm = self._current_verdict().winner
            if arm is None or self.doubts:
                return None
            return self.arms[arm]

    def readout(self) -> Readout:
        """Return each arm's lift over the control with its always-valid confidence interval, and the verdict."""
        from agents.live.summary import make_readout

        with self._lock:
            winner = self._current_verdict().winner
            return make_readout(self._state, winner, self.doubts)

    def verdict_in_reach(self) -> bool:
        """Say whether the present shares would bring a winner within the horizon, if the observed gaps are real."""
        from agents.live.shares import horizon_of
        from agents.live.summary import more_traffic

        with self._lock:
            data = self._state.analysis_set()
            needed = more_traffic(data, np.array(list(self._current_shares().values())))
            return self.winner() is not None or (needed or np.inf) <= horizon_of(data) - data.online.sizes.sum()

    def contradicted_arms(self) -> list[str]:
        """Return the names of the arms whose online rewards clearly violate their bias bound.

        The shares are then set without those arms' offline samples.
        """
        from agents.live.shares import contradicted_arms

        with self._lock:
            return contradicted_arms(self._state.analysis_set())

    def log_belief(self) -> LogBelief | None:
        """Report what `AutoUCB` infers about the offline log from the rewards so far, whichever agent sets the shares.

        Returns:
            The drift, the shift, and the log's effective sample size, or None if there is no offline log.
        """
        from agents.live.shares import belief_about_log

        with self._lock:
            return belief_about_log(self._state.analysis_set())

    def to_json(self) -> str:
        """Serialise the whole experiment as JSON, for `from_json`.

        The text holds the current shares, and the logs as totals, so the original files are no longer needed.
        """
        with self._lock:
            return stored.dumps(self._state, self._current_shares())

    @classmethod
    def from_json(cls, text: str | bytes) -> "Experiment":
        """Restore an experiment from JSON.

        Args:
            text: The output of `to_json`, from this or an earlier release.
        """
        experiment = cls.__new__(cls)
        experiment._start(stored.loads(text), process=None)  # noqa: SLF001 - our own instance, made without __init__
        return experiment

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None, "_verdict": None, "_process": None}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes, _lock=threading.RLock())

    def _start(self, state: State, process: int | None) -> None:
        self._state = state
        self._lock = threading.RLock()
        self._process = process  # the one that `_ticket` belongs to
        self._ticket = 0
        self._shares = state.latest_shares
        self._verdict: Verdict | None = None

    def _forget_results(self) -> None:
        self._shares = None
        self._verdict = None

    def _current_shares(self) -> dict[str, float]:
        if self._shares is None:
            from agents.live.shares import next_shares

            data = self._state.analysis_set()
            # A verdict from the old log alone rests on V, which the traffic has yet to test.
            winner = self._current_verdict().winner if data.online.sizes.any() and not self.doubts else None
            self._shares = dict(zip(self.arms, next_shares(data, winner).tolist(), strict=True))
            self._state.latest_shares = self._shares
        return self._shares

    def _current_verdict(self) -> "Verdict":
        if self._verdict is None:
            from agents.live.doubts import checked_verdict

            self._verdict = checked_verdict(self._state.analysis_set())
        return self._verdict

    def _next_ticket(self) -> int:
        """What stands in for the key of a choice that has none."""
        if self._process != os.getpid():  # a copy must not repeat the draws of the others
            self._process = os.getpid()
            self._ticket = secrets.randbits(64)
        self._ticket += 1
        return self._ticket

    def _warn_of_short_periods(self) -> None:
        online = self._state.online
        if online.adjusted().sizes.sum() < 0.1 * online.sizes.sum() and self._current_verdict().winner is None:
            warnings.warn(
                "few periods hold two arms, so little of the online log can be used; use longer periods, "
                "or --period none",
                stacklevel=3,
            )
