"""Turn a user's functions into an agent class."""

import dataclasses
import difflib
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias, overload

from numpy.random import Generator

from agents.policies.agent import IndexAgent, Policy
from agents.policies.rules import NO_ARM, Index
from agents.policies.state import RESERVED, Fields, State

Joint: TypeAlias = Callable[[State, int, Generator], int]
Start: TypeAlias = Callable[[State], None]
Learn: TypeAlias = Callable[[State, int, float], None]
Names: TypeAlias = Sequence[str] | Mapping[str, int]
MAX_LENGTH = 10**6


@overload
def index_policy(index: Index, /, **settings: Any) -> type[IndexAgent]: ...


@overload
def index_policy(**settings: Any) -> Callable[[Index], type[IndexAgent]]: ...


def index_policy(
    index: Index | None = None,
    /,
    *,
    start: Start | None = None,
    learn: Learn | None = None,
    memory: Names = (),
    pull_each_arm_first: bool = True,
    **options: Any,
) -> type[IndexAgent] | Callable[[Index], type[IndexAgent]]:
    """Make an agent class that pulls each arm once, and then an arm of the largest `index(state, arm, t, rng)`.

    `start(state)` runs at each reset and `learn(state, arm, reward)` after each reward. `memory` names
    floats kept in `state.memory[arm]`. With `pull_each_arm_first=False` the index decides from the first round,
    when an arm's pulls may be 0. Other keywords are numeric options and their defaults.
    """
    if index is None:
        return partial(
            index_policy, start=start, learn=learn, memory=memory, pull_each_arm_first=pull_each_arm_first, **options
        )
    _check_parameters("an index", index, "state", "arm", "t", "rng")
    members = {"_index": staticmethod(index)} | _hooks(start, learn, memory, pull_each_arm_first)
    made: type[IndexAgent] = _policy_class(index, IndexAgent, members, options)
    return made


@overload
def joint_policy(choose: Joint, /, **settings: Any) -> type[Policy]: ...


@overload
def joint_policy(**settings: Any) -> Callable[[Joint], type[Policy]]: ...


def joint_policy(
    choose: Joint | None = None,
    /,
    *,
    start: Start | None = None,
    learn: Learn | None = None,
    memory: Names = (),
    shared: Names = (),
    pull_each_arm_first: bool = False,
    **options: Any,
) -> type[Policy] | Callable[[Joint], type[Policy]]:
    """Make an agent class that pulls the arm that `choose(state, t, rng)` returns.

    `shared` names floats kept in `state.shared`, for all arms together; as a dict, it gives each name the length of
    an array. The other keywords are those of `index_policy`.
    """
    if choose is None:
        given = {"start": start, "learn": learn, "memory": memory, "shared": shared}
        return partial(joint_policy, **given, pull_each_arm_first=pull_each_arm_first, **options)
    _check_parameters("a joint policy", choose, "state", "t", "rng")
    members = {"_choose": staticmethod(_checked_choice(choose)), "_shared": _fields("shared", shared)}
    made: type[Policy] = _policy_class(
        choose, Policy, members | _hooks(start, learn, memory, pull_each_arm_first), options
    )
    return made


@cache
def _checked_choice(choose: Any) -> Joint:
    def checked(state: State, t: int, rng: Generator) -> int:
        arm = choose(state, t, rng)
        if arm is None:
            return NO_ARM
        number = arm + 0.0  # memory holds floats, so a whole one passes
        return int(number) if 0 <= number < len(state.pulls) and number == int(number) else NO_ARM

    return checked


def _hooks(start: Start | None, learn: Learn | None, memory: Names, pull_each_arm_first: bool) -> dict[str, Any]:
    if start is not None:
        _check_parameters("start", start, "state")
    if learn is not None:
        _check_parameters("learn", learn, "state", "arm", "reward")
    if pull_each_arm_first not in (True, False):
        raise ValueError(f"pull_each_arm_first must be True or False, not {pull_each_arm_first!r}")
    hooks = {name: staticmethod(hook) for name, hook in [("_start", start), ("_learn", learn)] if hook}
    return hooks | {"_memory": _fields("memory", memory), "_pulls_each_arm_first": bool(pull_each_arm_first)}


def _fields(role: str, names: Any) -> Fields:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    are_names = all(isinstance(name, str) and name not in ("", "_", *RESERVED) for name in listed)
    if not are_names or len({*listed}) < len(listed):
        raise ValueError(
            f"{role} must hold different names, other than '_', {' and '.join(RESERVED)}, not {names!r:.80}"
        )
    if isinstance(names, Mapping):
        if not all(isinstance(size, numbers.Integral) and 0 < int(size) <= MAX_LENGTH for size in names.values()):
            raise ValueError(f"a length in {role} must be a whole number from 1 to {MAX_LENGTH:,}, not {names!r:.80}")
        return tuple(names.items())
    return tuple(listed)


def _policy_class(function: Any, base: type, members: dict[str, Any], options: dict[str, Any]) -> Any:
    for option in options:
        for keyword in difflib.get_close_matches(option, ["pull_each_arm_first"], cutoff=0.7):
            raise ValueError(f"{option} would be a numeric option; did you mean {keyword}?")
    namespace = {"__doc__": function.__doc__, "__post_init__": _check_options, **members}
    fields = [(name, float, dataclasses.field(default=value)) for name, value in options.items()]
    name = getattr(function, "__name__", "policy")
    policy = dataclasses.make_dataclass(name, fields, bases=(base,), namespace=namespace, kw_only=True, eq=False)
    policy.__module__ = function.__module__  # so that pickle finds the class where the function was
    return policy


def _check_parameters(role: str, function: Callable[..., object], *names: str) -> None:
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise ValueError(f"{role} is a function of ({', '.join(names)}), which {function!r} is not") from None


def _check_options(agent: Policy) -> None:
    Policy.__post_init__(agent)
    for name, value in vars(agent).items():
        if not isinstance(value, numbers.Real):
            raise ValueError(f"the option {name} must be a number, not {value!r}")
