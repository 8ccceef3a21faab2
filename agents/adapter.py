"""The agent that plays a policy step by step: in plain Python, and a built-in one compiled once that pays."""

import dataclasses
import hashlib
import inspect
import math
import numbers
import operator
import os
import random
import struct
import sys
import warnings
from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, TypeAlias, TypeGuard, cast

import numpy as np
from numpy.random import Generator

from agents.compiler.native import NotCompilableError, compile_partial, pays, work_of
from agents.core import NO_ACTION, Agent, Floats, Info, Network, Policy, StateT, Transition, is_ours

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MAX_SCALE = 1e6  # of an option that has no natural limit
STRETCH = 256  # the most steps in plain Python before an agent asks again whether to compile
BANDITS = ("bandit", "contextual")
# For an error: what each kind of env is called, and some agents that play it.
_ADVICE = {
    "bandit": "a bandit without contexts. Use a K-armed agent, such as auto-ucb or ucb1",
    "contextual": "a contextual bandit. Use a linear agent, such as auto-lin-ucb, or a K-armed one, such as ucb1",
    "mdp": "an MDP. Use a tabular agent, such as auto-ucbvi, a learner, or a class of your own with observe()",
    "control": "OfflineBiasedEnv-v0. Use a learner, such as sac or dqn, or a class of your own with observe()",
}
Pull: TypeAlias = tuple[Floats, float]  # its observation and its propensity
LATE_REWARD = (
    "act() was called several times before update(), and the reward is put down to the last context. Where rewards "
    "come late, call defer(action) after each act(), or update(action, reward, context=context)"
)


class _CheckedInfo(ChainMap[str, object]):
    def __missing__(self, key: str) -> NoReturn:
        raise ValueError(f"reset() needs the info of env.reset(), but {key!r} is missing")


def option(default: float, high: float = MAX_SCALE, *, may_be_zero: bool = False) -> float:
    """A dataclass field for a number above 0, or from 0, and at most `high`."""
    return dataclasses.field(default=default, metadata={"high": high, "may_be_zero": may_be_zero})


@dataclasses.dataclass(kw_only=True, eq=False)
class PolicyAgent(Generic[StateT]):
    """The base of every built-in agent. A subclass has its options as dataclass fields, and defines `to_policy`."""

    plays: ClassVar[tuple[str, ...]] = BANDITS  # the kinds of env
    # Until a reset, these send `act` and `update` to the error that says so.
    _t = 0
    _next_stretch = 0
    _in_a_bandit = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
                setattr(self, name, value.item())
        check_options(self)

    def to_policy(self) -> Policy[StateT]:
        raise NotImplementedError

    def reset(self, info: Info, seed: int | None = None) -> None:
        """Start a run, as in `Agent.reset`. In a Markov decision process (MDP), one run has many episodes."""
        self._policy_functions = self.to_policy()
        self._rng = agent_generator(seed)
        # No copy, as a benchmark's info notes what is read. One that was written by hand may leave out its kind.
        info = _CheckedInfo(cast(dict[str, object], info), {"kind": (_kinds_played(self) or BANDITS)[0]})
        check_plays(self, str(info["kind"]))
        self._in_a_bandit = info["kind"] in BANDITS
        self._action_count = np.asarray(info["offline_counts"]).shape[-1]
        self._state = self._policy_functions.init(info, self._rng)
        is_bernoulli = info.get("reward_law") == "bernoulli"
        self._lowest_reward = 0.0 if is_bernoulli else -sys.float_info.max
        self._highest_reward = 1.0 if is_bernoulli else sys.float_info.max
        self._read, blank = self._policy_functions.reader(info)
        self._t = 1
        self._work_of_a_step = work_of(1, info)
        self._play_plainly()
        # Of the last `act`.
        self._acted_on = blank
        self._acted_propensity = math.nan
        self._open_acts = 0  # on new observations, since the last update or defer
        self._pending_pulls: defaultdict[int, deque[Pull]] = defaultdict(deque)  # by action, the oldest first

    def act(self, observation: object = None) -> int:
        """Return the number of the next arm or action, counted from 0, for the env's latest `observation`.

        A K-armed agent ignores that. A context may be an array, a pandas row, a data frame of one row or a dict.
        """
        if self._t >= self._next_stretch:
            self._compile_if_it_pays()
        seen = self._read(observation)
        self._open_acts += seen is not self._acted_on
        self._acted_on = seen
        action, self._acted_propensity = self._choose(seen, self._t)
        if not 0 <= action < self._action_count:
            raise no_action_error(self, self._t)
        return action

    def update(self, action: int, reward: float, *, context: object = None) -> None:
        """Learn from one reward of a bandit, which is credited to the arm's oldest deferred pull or the last `act`.

        Args:
            action: The number of the arm that was pulled.
            reward: The reward of that pull. It must be finite, and from 0 to 1 if rewards are Bernoulli.
            context: The observation that `act` was given for that pull. It identifies the pull when rewards arrive out
                of order, and may otherwise be None.
        """
        if not self._in_a_bandit:
            self._started()
            raise ValueError("in an MDP, call observe(observation, action, reward, next_observation, terminated)")
        if type(action) is not int or not 0 <= action < self._action_count:
            action = self._checked_action(action)
        if type(reward) is not float or not self._lowest_reward <= reward <= self._highest_reward:
            reward = self._checked_reward(reward)
        if context is not None:
            seen, propensity = self._pull_in(self._read(context), action)
        elif self._pending_pulls and self._pending_pulls[action]:
            seen, propensity = self._pending_pulls[action].popleft()
        else:
            if self._open_acts > 1:
                warnings.warn(LATE_REWARD, stacklevel=2)
            seen, propensity = self._close_step()
        self._learn(seen, action, reward, seen, False, propensity)

    def observe(
        self, observation: object, action: int, reward: float, next_observation: object, terminated: bool
    ) -> None:
        """Learn from one transition. In a Markov decision process (MDP), call this in place of `update`.

        Args:
            observation: The observation before the step.
            action: The number of the action that was taken.
            reward: The reward of the step.
            next_observation: The observation after the step.
            terminated: Whether the step ended the episode.
        """
        self._started()
        reward = self._checked_reward(reward)
        action = self._checked_action(action)
        before = self._read(observation)
        after = self._read(next_observation)
        _, propensity = self._close_step()
        self._learn(before, action, reward, after, bool(terminated), propensity)

    def defer(self, action: int) -> None:
        """Record a pull of the arm `action` whose reward will arrive later, as with batches or delayed feedback.

        Call it straight after `act`, and `update` when the reward arrives. Most K-armed agents count the pending pull,
        so that a batch spreads over the arms. A contextual agent keeps the pull's context.
        """
        state = self._started()
        action = self._checked_action(action)
        self._policy_functions.defer(state, action, 1.0)
        self._pending_pulls[action].append(self._close_step())

    @property
    def indices(self) -> Floats:
        state = self._started()
        indices_of = self._policy_functions.indices
        return np.full(self._action_count, np.nan) if indices_of is None else indices_of(state)

    def __getstate__(self) -> dict[str, object]:
        """Without the policy's functions, as closures and machine code do not pickle."""
        left_out = "_policy_functions", "_choose", "_learn"
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)
        if "_state" in attributes:
            self._policy_functions = self.to_policy()
            self._play_plainly()

    def _play_plainly(self) -> None:
        choose, learn = _step_functions(self._policy_functions)
        self._choose: Callable[[Floats, int], tuple[int, float]] = partial(choose, self._state, self._rng)
        self._learn: Callable[..., None] = partial(learn, self._state, self._rng)
        self._stretch = 1  # it doubles, so that a short run or a copy counts for little more than it plays
        # A user's policy stays plain, as it may be in a debugger, or read a global that changes.
        self._next_stretch = self._t if is_ours(type(self)) else sys.maxsize

    def _compile_if_it_pays(self) -> None:
        """Both kinds of function change the same arrays and generator, so one may take over at any step."""
        fixed = self._started(), self._rng
        choose, learn = _step_functions(self._policy_functions)
        seen = self._acted_on
        if not pays(choose, (*fixed, seen, 0), self._stretch * self._work_of_a_step):
            self._next_stretch = self._t + self._stretch
            self._stretch = min(2 * self._stretch, STRETCH)
            return
        try:
            self._choose = compile_partial(choose, fixed, seen, 0)
            self._learn = compile_partial(learn, fixed, seen, 0, 0.0, seen, False, 0.0)
        except (NotCompilableError, RuntimeError) as error:  # no thread starts once the main one has ended
            warnings.warn(f"{type(self).__name__} goes on in plain Python: {error}", stacklevel=3)
        self._next_stretch = sys.maxsize

    def _started(self) -> StateT:
        if "_state" not in vars(self):
            raise ValueError(f"{type(self).__name__} was used before reset(info)")
        return self._state

    def _close_step(self) -> Pull:
        self._t += 1
        self._open_acts = 0
        return self._acted_on, self._acted_propensity

    def _pull_in(self, context: Floats, action: int) -> Pull:
        pending = self._pending_pulls[action]
        for place, pull in enumerate(pending):
            if _is_same(pull[0], context):
                del pending[place]
                return pull
        # It was never deferred. Its propensity is then known only if it was the last pull.
        still_open = max(self._open_acts - 1, 0)
        self.defer(action)
        self._open_acts = still_open
        pull = pending.pop()
        return pull if _is_same(pull[0], context) else (context, math.nan)

    def _checked_action(self, action: int) -> int:
        try:
            number = operator.index(action)
        except TypeError:
            raise TypeError(f"the action must be the number of an arm, not {action!r:.80}") from None
        if not 0 <= number < self._action_count:
            raise ValueError(f"action {number} is out of range: the arms are 0 to {self._action_count - 1}")
        return number

    def _checked_reward(self, reward: float) -> float:
        if not math.isfinite(reward):
            raise ValueError(f"the reward must be finite, not {reward!r}")
        if not self._lowest_reward <= float(reward) <= self._highest_reward:
            raise ValueError(f"a Bernoulli reward must be in [0, 1], not {reward!r}")
        return float(reward)


@dataclasses.dataclass(kw_only=True, eq=False)
class Identifier(PolicyAgent[StateT]):
    """The base of the agents that seek the best arm, and not reward. They play on after they have stopped."""

    alpha: float = option(0.05, high=0.5)

    def has_stopped(self) -> bool:
        """Return whether the stopping rule is met, so that `recommend` names the best arm with confidence.

        The probability of ever stopping on a wrong arm is at most `alpha`. The agent can go on playing afterwards.
        """
        state = self._started()
        assert self._policy_functions.has_stopped is not None
        return bool(self._policy_functions.has_stopped(state))

    def recommend(self) -> int:
        """Return the number of the arm that the agent currently estimates to be the best."""
        state = self._started()
        assert self._policy_functions.recommend is not None
        return self._policy_functions.recommend(state)


def _step_functions(policy: Policy[StateT]) -> tuple[Callable[..., Any], Callable[..., None]]:
    """All that `act` and `update` do to a state, as functions whose first arguments are the state and the generator."""
    return _choosing(policy.select, policy.propensity), _learning(policy.update)


@lru_cache(maxsize=1024)
def _choosing(select: Callable[..., int], propensity_of: Callable[..., float]) -> Callable[..., tuple[int, float]]:
    def choose(state: object, rng: Generator, observation: Floats, t: int) -> tuple[int, float]:
        action = select(state, observation, t, rng)
        return action, math.nan if action == NO_ACTION else propensity_of(state, action)

    return choose


@lru_cache(maxsize=1024)
def _learning(update: Callable[..., None]) -> Callable[..., None]:
    def learn(state: object, rng: Generator, *transition: Any) -> None:
        update(state, Transition(*transition))

    return learn


def _is_same(first: Floats, second: Floats) -> bool:
    """The caller may have stored a context in single precision."""
    return bool((first.astype(np.float32) == second.astype(np.float32)).all())


def no_action_error(agent: PolicyAgent[StateT], t: int) -> ValueError:
    name = type(agent).__name__
    if agent.to_policy().indices is None:
        return ValueError(f"{name} returned something that is not the number of an arm in round {t:,}")
    return ValueError(f"the index of {name} is NaN in round {t:,}")


def check_plays(agent: object, kind: str) -> None:
    """Refuse an agent unless it plays this kind of env. One that does not say plays any."""
    kinds = _kinds_played(agent)
    if kinds and kind not in kinds:
        advice = _ADVICE.get(kind, f"an env of the kind {kind!r}")
        raise ValueError(f"{type(agent).__name__} does not play {advice}")


def _kinds_played(agent: object) -> tuple[str, ...]:
    """A user's agent may have a counter or an option that is called `plays`, which says nothing of this."""
    plays = getattr(type(agent), "plays", ())
    return plays if isinstance(plays, tuple) else ()


def may_read_bound(agent: Agent) -> bool:
    """Nothing is known of an agent that is no policy, so it may."""
    return not isinstance(agent, PolicyAgent) or agent.to_policy().reads_bound


def can_play_many(agent: object) -> TypeGuard[Network]:
    return hasattr(type(agent), "playing_many") and getattr(agent, "can_play_many", False)


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seeds the global generators for the block, which a user's code may draw from."""
    torch = sys.modules.get("torch")
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if torch is not None:
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            torch.manual_seed(seed)
        yield


def reseed(rng: Generator, seed: int | None) -> None:
    """Restart an SFC64 generator. Hashing keeps its stream apart from that of an env with the same seed."""
    digest = os.urandom(32) if seed is None else hashlib.sha256(f"agent {seed}".encode()).digest()
    words = struct.unpack("<4Q", digest)
    rng.bit_generator.state = {"bit_generator": "SFC64", "state": {"state": words}, "has_uint32": 0, "uinteger": 0}


def agent_generator(seed: int | None) -> Generator:
    rng = Generator(np.random.SFC64(0))
    reseed(rng, seed)
    return rng


def check_options(agent: "DataclassInstance") -> None:
    for field in dataclasses.fields(agent):
        if field.type is bool:
            check_switch(field.name, getattr(agent, field.name))
        elif "may_be_zero" in field.metadata:
            check_option(field.name, getattr(agent, field.name), **field.metadata)


def check_option(name: str, value: object, high: float, *, may_be_zero: bool = False) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not (0 < float(cast(float, value)) <= high or (may_be_zero and value == 0)):
        least = "at least 0" if may_be_zero else "above 0"
        raise ValueError(f"{name} must be a number {least} and at most {high:g}, not {value!r}")


def check_switch(name: str, value: object) -> None:
    if value not in (True, False):
        raise ValueError(f"{name} must be true or false, not {value!r}")


def check_parameters(role: str, function: Callable[..., object], *names: str) -> None:
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise ValueError(f"{role} is a function of ({', '.join(names)}), which {function!r} is not") from None
