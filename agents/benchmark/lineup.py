"""The agents of a benchmark, from the ways in which people give them. Each run gets a new one."""

import copy
import gc
import inspect
import itertools
import random
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias, cast

import gymnasium
import numpy as np

from agents.adapter import can_play_many, seeded_globally
from agents.compiler.fingerprint import Survey, given_seed
from agents.core import Agent, is_ours
from agents.registry import LEARNERS, make_agent, with_options
from offline_bandit_env.checks import import_object, parse_spec, takes
from offline_bandit_env.core import GymEnv

AgentSpec: TypeAlias = str | Agent | Callable[[], Agent]
Lineup: TypeAlias = str | Iterable[AgentSpec] | Mapping[str, AgentSpec]
_GENERATORS = (np.random.BitGenerator, random.Random, gymnasium.Space)
# Of Stable-Baselines3. They hold files and envs, so the copies of an agent share them.
_MODELS = {"BaseAlgorithm", "BasePolicy", "VecEnv"}
# Threads take turns, a Dask worker's too. They share the global generators, and perhaps an env.
TURN = threading.RLock()


class Entrant:
    """Makes the agents of one label. An object that holds `env` goes on holding the env that is played."""

    def __init__(self, spec: AgentSpec, env: GymEnv | None = None) -> None:
        self._layers = layers_of(env)
        self._name = _label(spec)
        self.make = _factory(spec, self._layers)
        with TURN:
            self._has_generators = not is_ours(type(self.example)) and any(map(_is_generator, _parts(self.example)))

    @cached_property
    def example(self) -> Agent:
        with seeded_globally(0):
            try:
                agent = self.make()
            except TypeError as error:
                raise ValueError(f"cannot make the agent {self._name!r}: {error}") from error
        learning = "observe" if hasattr(agent, "observe") and not hasattr(agent, "update") else "update"
        missing = [f"{name}()" for name in ("reset", "act", learning) if not callable(getattr(agent, name, None))]
        if missing:
            raise ValueError(f"{self._name} is no agent: it lacks {', '.join(missing)}")
        return cast(Agent, agent)

    @cached_property
    def survey(self) -> Survey:
        """Of all that its runs depend on. The example shows what a constructor has read from elsewhere."""
        if can_play_many(self.example):
            return Survey([type(self.example), self.example.identity()])
        return Survey([self.make, Survey(self.example, self._layers).digest], self._layers)

    def shared_state(self) -> str:
        return Survey(self.make, self._layers).digest

    def new(self, seed: int) -> Agent:
        agent = cast(Agent, self.make())
        if self._has_generators:
            _seed_generators(agent, seed)
        return agent

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("example", "survey")}


def entrants(lineup: Lineup, env: GymEnv | None = None) -> dict[str, Entrant]:
    return {label: Entrant(spec, env) for label, spec in labelled(lineup).items()}


def labelled(lineup: Lineup) -> dict[str, AgentSpec]:
    if isinstance(lineup, str):
        lineup = [spec.strip() for spec in re.split(r",(?![^\[]*\])", lineup) if spec.strip()]
    if not isinstance(lineup, Iterable):
        raise ValueError(f"agents must be a list or a dict of labels, not {lineup!r:.80}")
    entries = lineup.items() if isinstance(lineup, Mapping) else [(_label(spec), spec) for spec in lineup]
    agents: dict[str, AgentSpec] = {}
    for label, spec in entries:
        if str(label) in agents:
            raise ValueError(f"the agent {label!r} is listed twice; to compare copies, give each a label in a dict")
        agents[str(label)] = spec
    if not agents:
        raise ValueError("no agents were given")
    return agents


def layers_of(env: GymEnv | None) -> list[GymEnv]:
    if isinstance(env, gymnasium.Wrapper):
        return [env, *layers_of(env.env)]
    return [] if env is None else [env]


def _label(spec: AgentSpec) -> str:
    if isinstance(spec, partial):
        return _label(spec.func)
    if isinstance(spec, type) or inspect.isroutine(spec):
        return spec.__name__
    return spec if isinstance(spec, str) else type(spec).__name__


def _factory(spec: object, layers: Sequence[GymEnv], /, **options: object) -> Callable[[], object]:
    if isinstance(spec, str):
        return _factory_of_text(*parse_spec(spec))
    if inspect.isfunction(spec) and not takes(spec, 0) and not takes(partial(spec, **options), 0):
        raise ValueError(f"{spec.__name__} lacks arguments to make an agent; if it is a training loop, add @learner")
    if isinstance(spec, type) or (callable(spec) and not hasattr(spec, "act")):
        return partial(spec, **options)
    if options:
        raise ValueError(f"an object of {type(spec).__name__} takes no options; name its class")
    shared = [*layers, *filter(_is_model, _parts(spec))]
    return partial(_copy, _checked_copy(spec, shared), shared)


def _factory_of_text(name: str, options: dict[str, object]) -> Callable[[], object]:
    try:
        if name in LEARNERS:
            from agents.rl.learners import LEARNER_CLASSES

            return partial(with_options, name, LEARNER_CLASSES[name], options)
        if name.startswith("rl:"):
            from agents.rl import load_agent

            return _factory(with_options(name, partial(load_agent, Path(name[3:]).expanduser()), options), [])
    except ModuleNotFoundError as error:  # it names the extra to install
        raise ValueError(str(error)) from error
    if ":" in name:
        return _factory(import_object("agent", name), [], **options)
    return partial(make_agent, name, **options)


def _copy(agent: object, shared: Sequence[object]) -> object:
    return copy.deepcopy(agent, {id(part): part for part in shared})


def _checked_copy(agent: object, shared: Sequence[object]) -> object:
    """Refused unless it would play as the agent does, and leave the agent as it is."""
    copies = {id(part): part for part in shared}  # by the id of the original
    try:
        twin = copy.deepcopy(agent, copies)
        if not is_ours(type(agent)):
            if any(copies.get(id(part), part) is not part for part in _parts(twin)):
                raise ValueError("a function that it holds refers to the original")
            arrays = [part for part in _parts(agent) if isinstance(part, np.ndarray) and part.flags.writeable]
            arrays.sort(key=lambda array: array.ctypes.data)
            if any(np.shares_memory(*neighbours) for neighbours in itertools.pairwise(arrays)):
                raise ValueError("two of its arrays share memory")
    except Exception as error:  # an object may refuse with any error
        remedy = "Give its class in place of the object, or a function that makes one"
        raise ValueError(f"{type(agent).__name__} cannot be copied for each run: {error}. {remedy}") from error
    return twin


def _seed_generators(agent: object, seed: int) -> None:
    """Each gets a stream of the run's own, or all runs would draw alike. A seed that NumPy was given counts too."""
    generators = [part for part in _parts(agent) if _is_generator(part)]
    for generator, stream in zip(generators, np.random.SeedSequence(seed).spawn(len(generators)), strict=True):
        if isinstance(generator, np.random.BitGenerator):
            kind: Callable[..., np.random.BitGenerator] = type(generator)
            entropy = stream if given_seed(generator) is None else [seed, kind(generator.seed_seq).random_raw()]
            generator.state = kind(entropy).state
        else:
            reseed = generator.manual_seed if hasattr(generator, "manual_seed") else generator.seed
            reseed(int(stream.generate_state(1)[0]))


def _is_generator(part: object) -> bool:
    return isinstance(part, _GENERATORS) or hasattr(type(part), "manual_seed")


def _is_model(part: object) -> bool:
    return any(kind.__name__ in _MODELS and "stable_baselines3" in kind.__module__ for kind in type(part).__mro__)


def _parts(agent: object) -> Iterator[Any]:
    """The agent, and all that it holds other than classes, modules, envs and the insides of models."""
    seen: dict[int, object] = {}
    waiting = deque([agent])
    while waiting:
        part = waiting.popleft()
        if id(part) in seen or isinstance(part, str | float | int | type | ModuleType | gymnasium.Env):
            continue
        seen[id(part)] = part
        yield part
        if isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, list | tuple | deque):
            waiting += part
        elif isinstance(part, FunctionType):
            waiting += [part.__closure__, part.__defaults__]
        elif isinstance(part, CellType | MethodType | BuiltinMethodType | np.random.Generator | np.random.RandomState):
            waiting += gc.get_referents(part)  # its contents, its object or its bit generator
        elif isinstance(part, partial):
            waiting += [part.func, part.args, part.keywords]
        elif not _is_model(part) and not _is_generator(part):
            waiting.append(object.__getstate__(part))  # its attributes, in slots too
