"""An experiment that runs on real traffic."""

import hashlib
import json
import math
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from agents.live.confounding import period_doubt
from agents.live.shares import live_agent, planned_shares, resume, whole_pulls, with_floor
from agents.live.stopping import find_winner, shows_noise, winner_of_log
from agents.live.tally import UNKNOWN_NOISE, Tally, noise_variances, policy_sigma
from agents.policies.adaptive import AdaMinUCB, contradicts_bound
from agents.policies.agent import Policy
from agents.policies.auto import AutoUCB, LogBelief, belief_of
from agents.policies.state import State
from agents.storage import check_format, to_json
from offline_bandit_env import Log, read_log
from offline_bandit_env.bias_bound import BiasBound, resolve_bound
from offline_bandit_env.checks import MAX_COUNT, MAX_HORIZON, Floats, real_number, unknown_name, whole_number
from offline_bandit_env.instance import check_sigma
from offline_bandit_env.logs.periods import day_of
from offline_bandit_env.offline_data import OfflineData, Recipe

FORMAT, FORMAT_VERSION = "offline-bandit-experiment", 2
MAX_ARMS = 1_000
# An unknown horizon is taken as this many times the traffic up to the end of the next batch.
HORIZON_FACTOR = 10
MANY_PERIODS = 50
Method = TypeVar("Method", bound=Callable[..., Any])


def _in_turn(method: Method) -> Method:
    @wraps(method)
    def locked(self: "Experiment", /, *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **keywords)

    return cast(Method, locked)


class Experiment:
    """Splits traffic between arms, from an old log and the rewards so far.

    The arms are `arms` if given, and otherwise those of the two logs. With `agent="auto-ucb"`, the old log is used
    without a `bias_bound`. `batch` is the traffic that one set of shares serves, and `horizon` all the traffic of the
    experiment, if known. `sigma` is the standard deviation of a reward, by default estimated. `alpha` bounds the chance
    of a wrong winner. Threads may share it.
    """

    def __init__(
        self,
        offline_log: Any = None,
        bias_bound: BiasBound | None = math.inf,
        *,
        online_log: Any = None,
        arms: Iterable[str] | None = None,
        agent: str = "ada-min-ucb",
        min_share: float = 0.0,
        batch: int = 1000,
        horizon: int | None = None,
        sigma: float | None = None,
        alpha: float = 0.05,
        seed: int = 0,
    ) -> None:
        self._settings: dict[str, Any] = {
            "agent": agent,
            "min_share": real_number("min_share", min_share, 0, 1),
            "batch": whole_number("batch", batch, 1, MAX_HORIZON),
            "horizon": None if horizon is None else whole_number("horizon", horizon, 1, MAX_HORIZON),
            "sigma": None if sigma is None else check_sigma(sigma),
            "alpha": real_number("alpha", alpha, 1e-12, 0.5),
            "seed": whole_number("seed", seed, 0, 2**53),
        }
        self._agent = live_agent(agent)
        logs = [None if source is None else read_log(source) for source in (offline_log, online_log)]
        self._arms = _arms_in_play(arms, *(log.arms if log else () for log in logs))
        self._check_room_for(len(self._arms))
        self._offline, self._online = (Tally.of(log, self._arms) for log in logs)
        if isinstance(bias_bound, Mapping) and logs[0]:  # it may name arms of the log that are out of play
            retired = set(logs[0].arms) - set(self._arms)
            bias_bound = {arm: bound for arm, bound in bias_bound.items() if arm not in retired}
        self._bound = resolve_bound(math.inf if bias_bound is None else bias_bound, self._arms, self._offline.means)
        self._warn_of_short_periods()
        tallies = [self._offline, self._online]
        if (
            np.isnan([tally.squares for tally in tallies]).any()
            and np.isnan(noise_variances(tallies, self._sigma)).any()
        ):
            raise ValueError(UNKNOWN_NOISE)
        self._lock = threading.RLock()
        self._doubts = [doubt for log in logs if log for doubt in log.doubts]
        for doubt in filter(None, self._own_doubts(*logs)):
            self._doubts.append(doubt)
            warnings.warn(doubt, stacklevel=2)
        old = None if self._doubts else logs[0]
        if old and (note := period_doubt(old, self._arms, self._offline, self._sigma, lambda _: None)):
            warnings.warn(note, stacklevel=2)  # it misleads the shares, but never the verdict
        self._keyless_choices = 0
        # Both are worked out on demand, and kept until the data change.
        self._shares: dict[str, float] | None = None
        self._contradicted: list[str] | None = None

    @property
    def arms(self) -> tuple[str, ...]:
        return tuple(self._arms)

    @property
    def doubts(self) -> tuple[str, ...]:
        """Doubtful readings of the logs, each with the option that settles it. With any, no winner is named."""
        return tuple(self._doubts)

    @_in_turn
    def probabilities(self) -> dict[str, float]:
        """Each arm's share of the next batch."""
        if self._shares is None:
            resumed = self._resume(self._agent, self._standing_bound())
            shares = planned_shares(self._agent, *resumed, self._settings["batch"])
            shares = with_floor(shares, self._settings["min_share"])
            self._shares = dict(zip(self._arms, shares.tolist(), strict=True))
        return dict(self._shares)

    @_in_turn
    def allocation(self) -> dict[str, int]:
        """The next batch in whole pulls, which add up to `batch`."""
        rng = np.random.default_rng([self._settings["seed"], int(self._online.sizes.sum())])
        pulls = whole_pulls(np.array(list(self.probabilities().values())), self._settings["batch"], rng)
        return dict(zip(self._arms, pulls.tolist(), strict=True))

    @_in_turn
    def choose(self, key: Hashable = None, among: Iterable[str] | None = None) -> tuple[str, float]:
        """An arm and its probability. One `key` keeps its arm until the shares change; no key draws afresh.

        With `among`, the shares of those arms are scaled up to 1, or made equal if all are 0.
        """
        shares = self.probabilities()
        if among is not None:
            shares = {name: shares[name] for name in map(self._known, _names("among", among))}
            if not shares:
                raise ValueError("among is empty, so there is no arm to choose")
        weights = {name: share for name, share in shares.items() if share > 0} or dict.fromkeys(shares, 1.0)
        self._keyless_choices += key is None
        ticket = self._keyless_choices if key is None else str(key)

        def waiting_time(name: str) -> float:
            # A race of exponential clocks. When shares move a little, few keys change their arm.
            digest = hashlib.sha256(json.dumps([self._settings["seed"], ticket, name]).encode()).digest()
            return -math.log((int.from_bytes(digest[:6]) + 0.5) / 2**48) / weights[name]

        arm = min(weights, key=waiting_time)
        return arm, weights[arm] / math.fsum(weights.values())

    @_in_turn
    def record(
        self, arm: str, reward: float, *, period: Hashable = "", count: int = 1, sd: float | None = None
    ) -> None:
        """Learn one reward, or with `count`, the sum of that many.

        Those are successes, unless `sd` gives the rewards' standard deviation. With a `period`, such as the
        date, arms are compared within periods. A timestamp is cut to its date.
        """
        position, count = self._arms.index(self._known(arm)), whole_number("count", count, 0, MAX_COUNT)
        total = real_number("the reward", float(reward) if isinstance(reward, bool | np.bool_) else reward)
        sd = None if sd is None else real_number("sd", sd, 0)
        if count > 1 and sd is None and self._has_amounts() and (sd := self._sigma) is None:
            raise ValueError(
                f"this experiment's rewards are not all 0 or 1, so {total:g} in {count:,} pulls is no number of "
                "successes; give sd, the standard deviation of those rewards"
            )
        if count == 0 or (count > 1 and sd is None):
            whole_number(f"the successes in {count:,} pulls", total, 0, count)
        if count:
            periods = len(self._online.periods)
            self._online.add(day_of(period), position, total, count, sd)
            self._shares = self._contradicted = None
            if periods < MANY_PERIODS == len(self._online.periods):
                self._warn_of_short_periods()

    @_in_turn
    def add_arm(self, arm: str) -> None:
        """Add an arm of which nothing is known."""
        if str(arm) in self._arms:
            raise ValueError(f"there is already an arm {arm!r}")
        self._check_room_for(len(self._arms) + 1)
        self._arms.append(str(arm))
        self._bound = np.append(self._bound, math.inf)
        self._offline.add_arm()
        self._online.add_arm()
        self._shares = self._contradicted = None

    @_in_turn
    def winner(self) -> str | None:
        """The best arm, once the evidence is strong enough. It is safe to ask after every batch.

        Before the first online reward, the log alone may name one. That verdict rests wholly on V.
        """
        if self._doubts:
            return None
        arm = self._online_winner(self._online) if self._online.sizes.any() else self._log_winner(self._offline)
        return None if arm is None else self._arms[arm]

    @_in_turn
    def contradicted_arms(self) -> list[str]:
        """The arms whose online rewards lie clearly more than V from their log. Their logs are then ignored."""
        if self._contradicted is None:
            state, _ = self._resume(AdaMinUCB(), self._bound)
            self._contradicted = [name for arm, name in enumerate(self._arms) if contradicts_bound(state, arm)]
        return list(self._contradicted)

    @_in_turn
    def log_belief(self) -> LogBelief | None:
        """What `auto-ucb` makes of the old log, given the rewards so far. None if there is no log."""
        if not isinstance(self._agent, AutoUCB):
            raise ValueError(f"log_belief() needs agent='auto-ucb', and this experiment has {self._settings['agent']}")
        return belief_of(self._resume(self._agent, self._bound)[0])

    @_in_turn
    def to_json(self) -> str:
        """All the state, with the logs as totals. It needs no file to go on."""
        document = {"format": FORMAT, "version": FORMAT_VERSION, "settings": self._settings, "arms": self._arms}
        document |= {"bias_bound": self._bound, "offline": vars(self._offline), "online": vars(self._online)}
        return to_json(document | {"keyless_choices": self._keyless_choices, "doubts": self._doubts})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Experiment":
        """The experiment that `to_json` stored, in this or an earlier release."""
        try:
            document = json.loads(text)
            check_format(document, FORMAT, FORMAT_VERSION)
            experiment = cls(arms=document["arms"], bias_bound=document["bias_bound"], **document["settings"])
            experiment._offline = Tally.from_plain(document["offline"], len(experiment._arms))
            experiment._online = Tally.from_plain(document["online"], len(experiment._arms))
            experiment._keyless_choices = int(document["keyless_choices"])
            experiment._doubts = [*map(str, document["doubts"])] if document["version"] > 1 else []
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"cannot read the experiment: {error}") from error
        return experiment

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update({"_doubts": [], **attributes, "_lock": threading.RLock()})

    @property
    def _sigma(self) -> float | None:
        return cast(float | None, self._settings["sigma"])

    def _online_winner(self, online: Tally) -> int | None:
        if not shows_noise(online, self._sigma):
            return None
        return find_winner(online, self._offline, self._bound, self._sigma, self._settings["alpha"])

    def _log_winner(self, offline: Tally) -> int | None:
        return winner_of_log(offline, self._bound, self._sigma, self._settings["alpha"])

    def _has_amounts(self) -> bool:
        """An old log of rounded rates is not known to be 0 and 1, but its means are rates all the same."""
        means = self._offline.means
        return not (self._online.binary and (self._offline.binary or ((means >= 0) & (means <= 1)).all()))

    def _own_doubts(self, offline: Log | None, online: Log | None) -> Iterator[str | None]:
        """Those that show only in the light of a verdict."""
        if online and not shows_noise(self._online, self._sigma):
            yield f"{online.source}: {UNKNOWN_NOISE}"
        elif online and self._online.sizes.any():
            yield period_doubt(online, self._arms, self._online, self._sigma, self._online_winner)
        elif offline and self._log_winner(self._offline) is not None:
            yield period_doubt(offline, self._arms, self._offline, self._sigma, self._log_winner)

    def _warn_of_short_periods(self) -> None:
        if self._online.adjusted()[0].sum() < 0.1 * self._online.sizes.sum():
            warnings.warn(
                "few periods hold two arms, so little of the online log can be used; use longer periods", stacklevel=3
            )

    def _standing_bound(self) -> Floats:
        return np.where(np.isin(self._arms, self.contradicted_arms()), math.inf, self._bound)

    def _resume(self, agent: Policy, bound: Floats) -> tuple[State, np.random.Generator]:
        binary = self._offline.binary and self._online.binary
        offline_sizes, offline_means = self._offline.adjusted()
        played = self._online.sizes.sum() + self._settings["batch"]
        counts = self._offline.counts.astype(np.int64)
        info = {
            "offline_data": OfflineData(Recipe(counts, self._offline.totals / np.maximum(counts, 1), "empirical")),
            "offline_counts": offline_sizes,
            "offline_sample_means": offline_means,
            "bias_bound": bound,
            "sigma": 0.5 if binary else policy_sigma(self._offline, self._online, self._sigma),
            "horizon": max(self._settings["horizon"] or HORIZON_FACTOR * played, played),
            "reward_law": "bernoulli" if binary else "gaussian",
        }
        return resume(agent, info, *self._online.adjusted(), self._settings["seed"])

    def _known(self, arm: object) -> str:
        if str(arm) not in self._arms:
            raise unknown_name("arm", arm, self._arms)
        return str(arm)

    def _check_room_for(self, n_arms: int) -> None:
        whole_number("the number of arms, from the logs or from arms,", n_arms, 2, MAX_ARMS)
        if (floor := self._settings["min_share"]) * n_arms > 1 + 1e-9:
            raise ValueError(f"min_share {floor:g} for {n_arms} arms is more than all the traffic; at most 1/{n_arms}")


def _names(what: str, arms: Iterable[str]) -> list[str]:
    if isinstance(arms, str) or not isinstance(arms, Iterable):
        raise ValueError(f"{what} must be a list of arm names, not {arms!r}")
    return [str(arm) for arm in arms]


def _arms_in_play(arms: Iterable[str] | None, offline: tuple[str, ...], online: tuple[str, ...]) -> list[str]:
    logged, running = list(dict.fromkeys(offline + online)), set(online)
    if arms is None:
        if online and (idle := [arm for arm in offline if arm not in running]):
            message = (
                f"only in the old log, yet in play: {', '.join(idle[:10])}. To retire an arm, list the others in --arms"
            )
            warnings.warn(f"{message} (arms= in Python)", stacklevel=3)
        return logged
    names = _names("arms", arms)
    listed = set(names)
    if len(listed) < len(names) or "" in listed:
        raise ValueError(f"arms must be different, non-empty names, not {names!r:.80}")
    if unused := [arm for arm in logged if arm not in listed]:
        warnings.warn(f"left out, as they are not among the arms: {', '.join(unused[:10])}", stacklevel=3)
    return names
