"""The decorators that turn a user's functions into an agent class: two for policies, and one for training loops."""

import dataclasses
import difflib
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, TypeAlias, overload

import numpy as np
from numpy.random import Generator

from agents import core
from agents.adapter import PolicyAgent, check_parameters, check_switch
from agents.bandit.arms import Arms, add_reward, bandit_policy, constant_reader, init_arms, largest_index, untried_arm
from agents.core import NO_ACTION, Floats, Info, Integers, ObservationReader, Policy, Transition
from agents.matrices import assign

MAX_LENGTH = 10**6
_FILLER = "_"  # Numba has no empty record
if TYPE_CHECKING:
    from gymnasium import Env, Space


class OfflineRows(NamedTuple):
    contexts: Floats
    actions: Integers
    rewards: Floats


class State(NamedTuple):
    """The statistics that the functions of `index_policy` and `joint_policy` get as their first argument.

    An array holds one float per arm, unless stated otherwise. A policy should write only to `memory` and `shared`.
    """

    pulls: Floats  #: The number of online pulls, including those whose rewards are pending.
    counts: Floats  #: The number of online rewards received.
    totals: Floats  #: The sum of those rewards.
    squares: Floats  #: The sum of their squares.
    means: Floats  #: Their mean.
    offline_counts: Floats  #: The number of samples in the offline log.
    offline_means: Floats  #: The mean of those samples, or 0 if there are none.
    bias_bound: Floats  #: The bound V on the distance between the arm's true offline and online means; perhaps inf.
    indices: Floats  #: The latest scores.
    sigma: float  #: The noise level σ of a reward, as one number for all arms.
    horizon: float  #: The number of rounds in the run.
    bernoulli: bool  #: Whether the rewards are 0 and 1.
    options: Any  #: The policy's numeric options, as `options["name"]`.
    memory: Any  #: The values that the policy keeps per arm, as `memory[arm]["name"]`.
    shared: Any  #: The values that a joint policy keeps for all arms together, as `shared["name"]`.
    arms: Arms  #: The basic statistics as one named tuple, in the form that the built-in policies use.
    context: Floats  #: The round's features, or in `learn` those of the reward's pull. Without contexts, a single 1.
    offline_rows: OfflineRows | None  #: The log's `contexts`, `actions` and `rewards`; None without contexts.


IndexRule: TypeAlias = Callable[[State, int, int, Generator], float]
JointRule: TypeAlias = Callable[[State, int, Generator], int]
Choose: TypeAlias = Callable[[State, Floats, int, Generator], int]
Start: TypeAlias = Callable[[State], None]
Learn: TypeAlias = Callable[[State, int, float], None]
Declared: TypeAlias = Sequence[str] | Mapping[str, int]
Fields: TypeAlias = tuple[str | tuple[str, int], ...]  # a name, or a name and a length


class _Definition(NamedTuple):
    select: Choose
    update: Callable[[State, Transition], None]
    start: Start | None
    memory: Fields
    shared: Fields
    has_indices: bool


class CustomAgent(PolicyAgent[State]):
    _definition: ClassVar[_Definition]

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if not isinstance(value, numbers.Real):
                raise ValueError(f"the option {name} must be a number, not {value!r}")

    def to_policy(self) -> Policy[State]:
        policy = bandit_policy(self._init, self._definition.select, self._definition.update, reads_bound=True)
        return policy._replace(reader=_reader, indices=policy.indices if self._definition.has_indices else None)

    def __setstate__(self, attributes: dict[str, object]) -> None:
        super().__setstate__(attributes)
        if "_state" in attributes:  # an unpickled record silently drops what is written to it
            options = np.array([self._state.options])[0]
            shared = np.array([self._state.shared])[0]
            self._state = self._state._replace(options=options, shared=shared)
            self._play_plainly()

    def _init(self, info: Info, rng: Generator) -> State:
        arms = init_arms(info, "bounds")
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        options = {name: float(value) for name, value in values.items() if isinstance(value, numbers.Real)}
        data = info["offline_data"] if info["kind"] == "contextual" else None
        state = State(
            **{name: value for name, value in arms._asdict().items() if name in State._fields},
            options=np.array((*options.values(), 0), _record(tuple(options)))[()],
            memory=np.zeros(len(arms.pulls), _record(self._definition.memory)),
            shared=np.zeros((), _record(self._definition.shared))[()],
            arms=arms,
            squares=np.zeros(len(arms.pulls)),
            context=_reader(info).blank.copy(),
            offline_rows=OfflineRows(data.contexts, data.actions, data.rewards) if data is not None else None,
        )
        if self._definition.start is not None:
            self._definition.start(state)
        return state


@overload
def index_policy(index: IndexRule, /, **settings: Any) -> type[CustomAgent]: ...


@overload
def index_policy(**settings: Any) -> Callable[[IndexRule], type[CustomAgent]]: ...


def index_policy(
    index: IndexRule | None = None,
    /,
    *,
    start: Start | None = None,
    learn: Learn | None = None,
    memory: Declared = (),
    pull_each_arm_first: bool = True,
    **options: Any,
) -> type[CustomAgent] | Callable[[IndexRule], type[CustomAgent]]:
    """Turn a function that scores one arm into an agent class.

    Use it as a decorator, with or without arguments. The agent pulls an arm with the largest score, or index, and
    breaks ties at random. The function runs as plain Python step by step, and Numba compiles it in a benchmark.

    Args:
        index: A function `index(state, arm, t, rng)` that returns the arm's score. It gets a `State`, the arm's number,
            the round counted from 1, and a NumPy generator. With None, a decorator is returned.
        start: A function `start(state)` that runs at each reset.
        learn: A function `learn(state, arm, reward)` that runs after each reward.
        memory: The names of floats to keep per arm, as `state.memory[arm]["name"]`. A dict from names to lengths
            declares arrays. All start at 0.
        pull_each_arm_first: Whether to begin by pulling each arm once. Otherwise `state.pulls[arm]` may be 0.
        **options: Numeric keyword arguments of the class, with their defaults, to read as `state.options["name"]`.

    Example:
        >>> from agents import index_policy
        >>> @index_policy(bonus=2.0)
        ... def my_ucb(state, arm, t, rng):
        ...     return state.means[arm] + state.options["bonus"] * state.sigma / state.pulls[arm] ** 0.5
        >>> my_ucb(bonus=1.5)
        my_ucb(bonus=1.5)
    """
    check_switch("pull_each_arm_first", pull_each_arm_first)

    def decorate(index: IndexRule) -> type[CustomAgent]:
        check_parameters("an index", index, "state", "arm", "t", "rng")
        select = largest_index(index, bool(pull_each_arm_first))
        return _agent_class(index, _define(select, start, learn, memory, (), has_indices=True), options)

    return decorate if index is None else decorate(index)


@overload
def joint_policy(choose: JointRule, /, **settings: Any) -> type[CustomAgent]: ...


@overload
def joint_policy(**settings: Any) -> Callable[[JointRule], type[CustomAgent]]: ...


def joint_policy(
    choose: JointRule | None = None,
    /,
    *,
    start: Start | None = None,
    learn: Learn | None = None,
    memory: Declared = (),
    shared: Declared = (),
    pull_each_arm_first: bool = False,
    **options: Any,
) -> type[CustomAgent] | Callable[[JointRule], type[CustomAgent]]:
    """Turn a function that chooses the arm into an agent class, for a rule that considers all arms together.

    Use it as a decorator, like `index_policy`, whose other arguments it has.

    Args:
        choose: A function `choose(state, t, rng)` that returns the number of the arm to pull.
        shared: The names of floats to keep for all arms together, as `state.shared["name"]`, in the forms of `memory`.
        pull_each_arm_first: Whether to pull each arm once before `choose` takes over.
    """
    check_switch("pull_each_arm_first", pull_each_arm_first)

    def decorate(choose: JointRule) -> type[CustomAgent]:
        check_parameters("a joint policy", choose, "state", "t", "rng")
        select = _checked_choice(choose, bool(pull_each_arm_first))
        return _agent_class(choose, _define(select, start, learn, memory, shared, has_indices=False), options)

    return decorate if choose is None else decorate(choose)


def _reader(info: Info) -> ObservationReader:
    return core.context_reader(info) if info["kind"] == "contextual" else constant_reader(info)


def _checked_choice(choose: Callable[[State, int, Generator], float | None], pull_each_arm_first: bool) -> Choose:
    def select(state: State, context: Floats, t: int, rng: Generator) -> int:
        if pull_each_arm_first:
            untried = untried_arm(state.arms)
            if untried != NO_ACTION:
                return untried
        arm = choose(state, t, rng)
        if arm is None:
            return NO_ACTION
        number = arm + 0.0  # memory holds floats, so a whole one passes
        return int(number) if 0 <= number < len(state.pulls) and number == int(number) else NO_ACTION

    return select


def _define(
    select: Choose, start: Start | None, learn: Learn | None, memory: Declared, shared: Declared, has_indices: bool
) -> _Definition:
    if start is not None:
        check_parameters("start", start, "state")
    after_reward = learn or core.do_nothing
    check_parameters("learn", after_reward, "state", "arm", "reward")

    def select_in_context(state: State, context: Floats, t: int, rng: Generator) -> int:
        assign(state.context, context)
        return select(state, context, t, rng)

    def update(state: State, transition: Transition) -> None:
        add_reward(state.arms, transition.action, transition.reward)
        state.squares[transition.action] += transition.reward * transition.reward
        assign(state.context, transition.observation)
        after_reward(state, transition.action, transition.reward)

    fields = _fields("memory", memory), _fields("shared", shared)
    return _Definition(select_in_context, update, start, *fields, has_indices)


def _agent_class(rule: IndexRule | JointRule, definition: _Definition, options: dict[str, float]) -> type[CustomAgent]:
    for option in options:
        if difflib.get_close_matches(option, ["pull_each_arm_first"], cutoff=0.7):
            raise ValueError(f"{option} would be a numeric option; did you mean pull_each_arm_first?")
    fields = [(name, float, dataclasses.field(default=value)) for name, value in options.items()]
    agent_class: type[CustomAgent] = dataclasses.make_dataclass(
        getattr(rule, "__name__", "policy"),
        fields,
        bases=(CustomAgent,),
        namespace={"__doc__": rule.__doc__, "_definition": definition},
        kw_only=True,
        eq=False,
    )
    agent_class.__module__ = rule.__module__  # so that pickle finds the class where the function was
    return agent_class


def _fields(role: str, names: Declared) -> Fields:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    are_names = all(isinstance(name, str) and name not in ("", _FILLER) for name in listed)
    if not are_names or len({*listed}) < len(listed):
        raise ValueError(f"{role} must hold different names, other than {_FILLER!r}, not {names!r:.80}")
    if not isinstance(names, Mapping):
        return tuple(listed)
    if not all(isinstance(size, numbers.Integral) and 0 < int(size) <= MAX_LENGTH for size in names.values()):
        raise ValueError(f"a length in {role} must be a whole number from 1 to {MAX_LENGTH:,}, not {names!r:.80}")
    return tuple(names.items())


@cache
def _record(fields: Fields) -> np.dtype[np.void]:
    layout = [(field, "f8") if isinstance(field, str) else (field[0], "f8", field[1]) for field in fields]
    return np.dtype([*layout, (_FILLER, "f8")], align=True)


class Learner:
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
