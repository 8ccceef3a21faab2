"""Agents that own their training loop, as the scripts of RL libraries do."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from agents.adapter import check_parameters

if TYPE_CHECKING:
    from gymnasium import Env, Space


class Learner:
    """The base of every learner. Its attributes are its options."""

    def learn(self, env: "Env[Any, Any]", steps: int, seed: int) -> None:
        raise NotImplementedError

    def check_actions(self, space: "Space[Any]") -> None:
        """Refuse an action space that it cannot play."""

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise ValueError(f"{type(self).__name__} is a learner, which owns its loop; give it to benchmark()")

    reset = _refuse
    act = _refuse
    update = _refuse


class _DecoratedLearner(Learner):
    _function: ClassVar[Callable[..., object]]

    def __init__(self, **options: object) -> None:
        parameters = list(inspect.signature(type(self)._function).parameters.values())[3:]  # noqa: SLF001
        defaults = {part.name: part.default for part in parameters if part.default is not part.empty}
        unknown = [name for name in options if name not in defaults]
        if unknown and not any(part.kind is part.VAR_KEYWORD for part in parameters):
            raise ValueError(
                f"{type(self).__name__} has no option {unknown[0]!r}; it has {', '.join(defaults) or 'none'}"
            )
        vars(self).update(defaults | options)

    def learn(self, env: "Env[Any, Any]", steps: int, seed: int) -> None:
        type(self)._function(env, steps, seed, **vars(self))  # noqa: SLF001


def learner(function: Callable[..., object], /) -> type[Learner]:
    """Turn a function that runs its own training loop into an agent class.

    Use it as a decorator, to benchmark the script of a reinforcement learning library. The class's keyword arguments
    are the function's further parameters, which need defaults.

    Args:
        function: Called once per run, as `function(env, steps, seed)`. It must take `steps` steps, after which the env
            stops it with an exception. `env` is an ordinary episodic env with the offline log in the info of every
            `reset`, in which each round of a bandit is an episode. `seed` is the run's seed, which is below 2³².
            `env.record(name, value)` adds a point to a curve of your own, and `env.evaluate(policy, episodes=10)`
            records the return of `policy(observation)` on a copy.

    Example:
        >>> from agents import learner
        >>> @learner
        ... def fixed_arm(env, steps, seed, arm=0):
        ...     for _ in range(steps):
        ...         env.reset()
        ...         env.step(arm)
        >>> fixed_arm(arm=1).arm
        1
    """
    check_parameters("a learner", function, "env", "steps", "seed")
    # With the function's module, pickle finds the class where the function was.
    members = {"__module__": function.__module__, "__doc__": function.__doc__, "_function": staticmethod(function)}
    return type(getattr(function, "__name__", "learner"), (_DecoratedLearner,), members)
