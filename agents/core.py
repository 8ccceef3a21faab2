"""An `Agent`, which a Gymnasium loop calls, and a `Policy`, the plain functions that both loops play."""

import ctypes
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Info: TypeAlias = Mapping[str, Any]  # of `env.reset()`
StateT = TypeVar("StateT")

NO_ACTION = -1
OUR_PACKAGES = ("agents", "offline_bandit_env")


class Agent(Protocol):
    """The interface of a bandit agent. Any object with these three methods is one, and need not inherit from this.

    An agent for a Markov decision process (MDP) has the method of `UCBVI.observe` in place of `update`.
    """

    def reset(self, info: dict[str, Any], seed: int | None = None) -> None:
        """Start a run from the `info` of `env.reset()`. `seed` is that of the agent's own random numbers, if any."""

    def act(self, observation: Any) -> int:
        """Return the number of the arm to pull, counted from 0, as in `MinUCB.act`."""

    def update(self, action: int, reward: float) -> None:
        """Learn from the reward of one pull, as in `MinUCB.update`."""


class Network(Protocol):
    def playing_many(
        self, infos: Sequence[Info], seeds: Sequence[int]
    ) -> AbstractContextManager[Callable[[NDArray[np.generic]], Integers]]:
        """Gives a function from the observations of all runs to their actions."""

    def identity(self) -> object:
        """All that its choices depend on."""


class Transition(NamedTuple):
    """One step. The loops reuse the two arrays, so a policy that keeps one must copy it."""

    observation: Floats
    action: int
    reward: float
    next_observation: Floats  # of no use in a bandit, where the reward may come long after it
    terminated: bool
    propensity: float  # the probability with which the policy chose the action; NaN if it does not say


class LogBelief(NamedTuple):
    """What an `auto` policy has inferred about the offline log. Drifts and shift are in the reward's units."""

    arm_drift: float  #: The standard deviation of an arm's own drift. For `AutoUCB`, it is that between periods.
    common_drift: float  #: That of the drift that all arms share. It is NaN but for `AutoUCB` with several periods.
    shift: float  #: The change since the log that is common to all arms, positive for a rise. NaN but for `AutoUCB`.
    trust: float  #: The posterior probability that the log holds, up to a small drift.
    worth: Floats  #: The log's effective sample size, in the shape of the info's "offline_counts".


class ObservationReader(NamedTuple):
    """Turns what a caller gives `act` into the array that `select` takes. The compiled loop needs none."""

    read: Callable[[object], Floats]
    blank: Floats  # stands in until the first `act`


class Stream(NamedTuple):
    """The addresses of an SFC64 generator, which compiled code receives as one. The caller keeps it alive."""

    state: int
    fnptr_next_uint32: int

    @classmethod
    def of(cls, rng: Generator) -> "Stream":
        parts = rng.bit_generator.ctypes
        return cls(parts.state_address, ctypes.cast(parts.next_uint32, ctypes.c_void_p).value or 0)


def package_of(value: object) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(module).partition(".")[0]


def is_ours(value: object) -> bool:
    return package_of(value) in OUR_PACKAGES


def numeric_reader(info: Info) -> ObservationReader:
    return ObservationReader(partial(np.array, dtype=float, ndmin=1), np.zeros(1))


def do_nothing(*arguments: object) -> None:
    """For any function of a policy that it has no use for."""


def _unknown_propensity(state: object, action: int) -> float:
    return math.nan


class Policy(NamedTuple, Generic[StateT]):
    """Three functions of a state, which is a named tuple of arrays and numbers. The other fields are optional.

    The functions change the state's arrays in place, so a single number that changes lives in an array of length 1.
    """

    # (info, rng): the state for a run. It is never compiled.
    init: Callable[[Info, Generator], StateT]
    # (state, observation, t, rng): the action for step t, which counts from 1, or NO_ACTION if there is none.
    select: Callable[[StateT, Floats, int, Generator], int]
    update: Callable[[StateT, Transition], None]

    # (state, action, count): note actions whose rewards will come later.
    defer: Callable[[StateT, int, float], None] = do_nothing
    # (state, action), right after `select`. The result comes back in the transition.
    propensity: Callable[[StateT, int], float] = _unknown_propensity
    reader: Callable[[Info], ObservationReader] = numeric_reader

    # (state, arm, t, rng): its index, if `select` maximises one that meets the two conditions in `engine/streaks.py`.
    # The compiled loop then skips `update`, so the policy must resume from totals.
    confidence_bound: Callable[[StateT, int, int, Generator], float] | None = None
    indices: Callable[[StateT], Floats] | None = None  # each action's latest score, for replays
    dropped_log: Callable[[StateT], bool] | None = None  # whether it has given up on some of the log
    # For a policy that identifies the best arm: whether it is sure, and the arm that it names. Neither draws at random.
    has_stopped: Callable[[StateT], bool] | None = None
    recommend: Callable[[StateT], int] | None = None
    exploration: str | None = None  # the formula of its exploration term, for tables
    reads_bound: bool = False
    resumes_from_totals: bool = False  # whether `state.arms` is all that it learns, as a live experiment needs


def best_action(values: Floats, rng: Generator) -> int:
    """An action of the largest value, at random if several tie; NO_ACTION if a value is NaN."""
    best = 0
    largest = -math.inf
    ties = 0
    for action in range(len(values)):
        if values[action] > largest:
            best = action
            largest = values[action]
            ties = 1
        elif values[action] == largest:
            ties += 1
        elif math.isnan(values[action]):
            return NO_ACTION
    if ties > 1:
        to_skip = random_action(ties, rng)
        while to_skip > 0:
            best += 1
            to_skip -= values[best] == largest
    return best


def random_action(n_actions: int, rng: Generator) -> int:
    return int(rng.random() * n_actions)


def context_reader(info: Info) -> ObservationReader:
    names = getattr(info["offline_data"], "feature_names", None)
    return ObservationReader(partial(_read_context, info["n_features"], names), np.zeros(info["n_features"]))


def _read_context(n_features: int, names: Sequence[Hashable] | None, given: object) -> Floats:
    values = _by_name(given, names) if names and not isinstance(given, np.ndarray) else given
    try:
        context = np.array(values, dtype=float)
    except (TypeError, ValueError):
        context = None
    if context is None or context.shape not in ((n_features,), (1, n_features)) or not np.isfinite(context).all():
        raise ValueError(f"the agent needs the round's context, of {n_features} finite numbers, not {given!r:.80}")
    return context.ravel()


def _by_name(row: Any, names: Sequence[Hashable]) -> object:
    if hasattr(row, "_asdict"):  # a named tuple, as from `itertuples`
        row = row._asdict()
    is_frame = hasattr(row, "columns")
    if not is_frame and not hasattr(row, "keys"):
        return row
    found = list(row.columns if is_frame else row.keys())
    missing = [name for name in names if name not in found]
    if not missing:
        return row[list(names)] if is_frame else [row[name] for name in names]
    if found == list(range(len(found))):  # numbered, as pandas does where there are no names
        return row
    raise ValueError(f"the agent needs the feature {missing[0]!r}, but the context has {found!r:.200}")
