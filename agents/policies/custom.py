"""Turn a user's index function into an agent class."""

import dataclasses
import inspect
import numbers
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, overload

from agents.policies.agent import IndexAgent
from agents.policies.rules import Index
from agents.policies.state import State


@overload
def index_policy(index: Index, /, **settings: Any) -> type[IndexAgent]: ...


@overload
def index_policy(**settings: Any) -> Callable[[Index], type[IndexAgent]]: ...


def index_policy(
    index: Index | None = None,
    /,
    *,
    start: Callable[[State], None] | None = None,
    learn: Callable[[State, int, float], None] | None = None,
    memory: Sequence[str] = (),
    **options: Any,
) -> type[IndexAgent] | Callable[[Index], type[IndexAgent]]:
    """Make an agent class that pulls each arm once, and then an arm of the largest `index(state, arm, t, rng)`.

    `start(state)` runs at each reset and `learn(state, arm, reward)` after each reward. `memory` names
    floats kept in `state.memory[arm]`. Other keywords are numeric options and their defaults.
    """
    if index is None:
        return partial(index_policy, start=start, learn=learn, memory=memory, **options)
    _check_parameters("an index", index, "state", "arm", "t", "rng")
    if start:
        _check_parameters("start", start, "state")
    if learn:
        _check_parameters("learn", learn, "state", "arm", "reward")
    namespace: dict[str, Any] = {
        "__doc__": index.__doc__,
        "__post_init__": _check_options,
        "_index": staticmethod(index),
        "_memory": (memory,) if isinstance(memory, str) else tuple(memory),
    }
    namespace |= {name: staticmethod(hook) for name, hook in [("_start", start), ("_learn", learn)] if hook}
    fields = [(name, float, dataclasses.field(default=value)) for name, value in options.items()]
    name = getattr(index, "__name__", "policy")
    policy = dataclasses.make_dataclass(name, fields, bases=(IndexAgent,), namespace=namespace, kw_only=True, eq=False)
    policy.__module__ = index.__module__  # so that pickle finds the class where the function was
    return policy


def _check_parameters(role: str, function: Callable[..., object], *names: str) -> None:
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise ValueError(f"{role} is a function of ({', '.join(names)}), which {function!r} is not") from None


def _check_options(agent: IndexAgent) -> None:
    IndexAgent.__post_init__(agent)
    for name, value in vars(agent).items():
        if not isinstance(value, numbers.Real):
            raise ValueError(f"the option {name} must be a number, not {value!r}")
