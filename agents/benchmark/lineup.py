"""The agents of a benchmark, from the ways in which people give them. Each run gets a new one."""

import copy
import gc
import inspect
import itertools
import random
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TypeAlias, cast

import gymnasium
import numpy as np

from agents.adapter import can_play_many, seeded_globally
from agents.core import Agent
from agents.engine.fingerprint import Survey, is_ours
from agents.registry import LEARNERS, make_agent, parse_spec, with_options
from offline_bandit_env.checks import import_object, takes
from offline_bandit_env.core import GymEnv

AgentSpec: TypeAlias = str | Agent | Callable[[], Agent]
Lineup: TypeAlias = str | Iterable[AgentSpec] | Mapping[str, AgentSpec]
RandomSource: TypeAlias = np.random.BitGenerator | random.Random


class Entrant:
    """Makes the agents of one label. An object that holds `env` goes on holding the env that is played."""

    def __init__(self, spec: AgentSpec, env: GymEnv | None = None) -> None:
        self.make = _factory(spec, _layers(env))
        self._name = _label(spec)
        self._streams = [] if is_ours(type(self.example)) else [*map(_stream_of, _random_sources(self.example))]

    @cached_property
    def example(self) -> Agent:
        """One that is only looked at."""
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
        return Survey([self.make, self._streams, Survey(self.example).digest])

    def new(self, seed: int) -> Agent:
        """For the run of this seed. Each generator gets a stream of the run's own, or all runs would draw alike."""
        agent = cast(Agent, self.make())
        for source, stream in zip(_random_sources(agent) if self._streams else (), self._streams, strict=False):
            if isinstance(source, random.Random):
                source.seed(f"{seed} {stream}")
            else:
                source.state = type(source)([seed, int(stream)]).state
        return agent

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in ("make", "_name", "_streams")}  # the example may not pickle


def entrants(lineup: Lineup, env: GymEnv | None = None) -> dict[str, Entrant]:
    """Each under its label."""
    return {label: Entrant(spec, env) for label, spec in labelled(lineup).items()}


def labelled(lineup: Lineup) -> dict[str, AgentSpec]:
    """Each entry under its label. One string may hold several, between commas."""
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


def _label(spec: AgentSpec) -> str:
    if isinstance(spec, partial):
        return _label(spec.func)
    if isinstance(spec, type | FunctionType):
        return spec.__name__
    return spec if isinstance(spec, str) else type(spec).__name__


def _factory(spec: AgentSpec, layers: Sequence[GymEnv]) -> Callable[[], object]:
    if isinstance(spec, str):
        return _factory_of_text(*parse_spec(spec))
    if isinstance(spec, type) or (callable(spec) and not hasattr(spec, "act")):
        return _with_options(spec, {})
    return partial(_copy, _checked_copy(spec, layers), layers)


def _factory_of_text(name: str, options: dict[str, object]) -> Callable[[], object]:
    try:
        if name in LEARNERS:
            from agents.rl.learners import LEARNER_CLASSES

            return partial(with_options, name, LEARNER_CLASSES[name], options)
        if name.startswith("rl:"):
            from agents.rl import load_agent

            network = with_options(name, partial(load_agent, Path(name[3:]).expanduser()), options)
            return partial(_copy, network, [])
    except ModuleNotFoundError as error:  # it names the extra to install
        raise ValueError(str(error)) from error
    if ":" in name:
        return _with_options(import_object("agent", name), options)
    return partial(make_agent, name, **options)


def _with_options(factory: Callable[..., object], options: dict[str, object]) -> Callable[[], object]:
    if inspect.isfunction(factory) and takes(factory, 3) and not takes(factory, 0) and not options:
        raise ValueError(f"{factory.__name__} is a plain function; to make an agent of a training loop, add @learner")
    return partial(factory, **options)


def _copy(agent: object, layers: Sequence[GymEnv]) -> object:
    return copy.deepcopy(agent, {id(layer): layer for layer in layers})


def _checked_copy(agent: object, layers: Sequence[GymEnv]) -> object:
    """Refused unless it would play as the agent does, and leave the agent as it is."""
    try:
        twin = _copy(agent, layers)
        if not is_ours(type(agent)):
            if any(part is agent for part in _parts(twin)):
                raise ValueError("a function that it holds refers to the original")
            if _has_arrays_that_share_memory(agent):
                raise ValueError("two of its arrays share memory")
    except Exception as error:  # an object may refuse with any error
        raise ValueError(
            f"{type(agent).__name__} cannot be copied for each run: {error}. Give its class in place of the object, or "
            "a function that makes one"
        ) from error
    return twin


def _has_arrays_that_share_memory(agent: object) -> bool:
    by_owner = defaultdict(list)
    for part in _parts(agent):
        if isinstance(part, np.ndarray) and part.flags.writeable:
            by_owner[id(part if part.base is None else part.base)].append(part)
    return any(np.shares_memory(*pair) for arrays in by_owner.values() for pair in itertools.combinations(arrays, 2))


def _random_sources(agent: object) -> list[RandomSource]:
    parts = _parts(agent)
    return [part for part in parts if isinstance(part, np.random.BitGenerator) or type(part) is random.Random]


def _stream_of(source: RandomSource) -> float:
    twin = copy.deepcopy(source)
    return twin.random() if isinstance(twin, random.Random) else twin.random_raw()


def _parts(agent: object) -> Iterator[object]:
    """The agent, and all that it holds other than code, envs and the insides of networks."""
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
            waiting += inspect.getclosurevars(part).nonlocals.values()
        elif isinstance(part, np.random.Generator | np.random.RandomState):
            waiting += gc.get_referents(part)  # its bit generator, for which a RandomState has no public name
        elif not type(part).__module__.startswith(("torch.", "stable_baselines3.")):
            waiting.append(object.__getstate__(part))  # its attributes, in slots too


def _layers(env: GymEnv | None) -> list[GymEnv]:
    if env is None:
        return []
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]
