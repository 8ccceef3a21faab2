"""Agents from the way people name them: `name`, `name[option=value]`, `module:Class`, `rl:DIR`."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias, cast

from agents.benchmark.snapshot import plain_settings
from agents.core import Agent
from agents.engine.fingerprint import fingerprint
from agents.engine.gym_loop import Network
from agents.registry import LEARNERS, make_agent, parse_spec, with_options
from offline_bandit_env.checks import import_object

AgentSpec: TypeAlias = str | Agent | type[Agent]
Lineup: TypeAlias = str | Iterable[AgentSpec] | Mapping[str, AgentSpec]


def resolve_agents(lineup: Lineup) -> dict[str, Agent]:
    """Each agent under its label."""
    return {label: _build(spec) for label, spec in labelled(lineup).items()}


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
    return spec if isinstance(spec, str) else (spec if isinstance(spec, type) else type(spec)).__name__


def _build(spec: AgentSpec) -> Agent:
    agent: object = spec
    if isinstance(spec, str):
        agent = _from_text(spec)
    elif isinstance(spec, type):
        agent = _made(spec, spec)
    if inspect.isfunction(agent):
        raise ValueError(f"{agent.__name__} is a plain function; to make an agent of a training loop, add @learner")
    learning = "observe" if hasattr(agent, "observe") and not hasattr(agent, "update") else "update"
    missing = [method for method in ("reset", "act", learning) if not callable(getattr(agent, method, None))]
    if missing:
        raise ValueError(f"{_label(spec)} is no agent: it lacks {', '.join(f'{name}()' for name in missing)}")
    return cast(Agent, agent)


class Fingerprint(NamedTuple):
    """Digests of some agents."""

    code: str  # or a trained network's weights
    settings: str  # which a constructor may have read from a file or a variable of the environment


def specs_fingerprint(specs: Iterable[str], other_code: object) -> Fingerprint:
    """Of what lies behind the agents' texts."""
    code = [other_code]
    settings = []
    for spec in specs:
        name, _ = parse_spec(spec)
        agent = _build(spec)
        if name.startswith("rl:"):
            code += [type(agent), cast(Network, agent).identity()]
        else:
            code += [type(agent), import_object("agent", name) if ":" in name else None]
        settings.append(plain_settings(agent))
    return Fingerprint(fingerprint(code), fingerprint(settings))


def with_option(spec: str, name: str, value: object) -> str:
    """The text of an agent with one more option."""
    if name in parse_spec(spec)[1]:
        raise ValueError(f"the option {name} of {spec} is given twice")
    if not isinstance(value, str | int | float) or re.search(r"[\[\],=]", f"{name}{value}"):
        raise ValueError(f"the option {name} of {spec} must be a number, true, false or a word, not {value!r:.80}")
    return f"{spec[:-1]},{name}={value}]" if spec.endswith("]") else f"{spec}[{name}={value}]"


def _from_text(spec: str) -> object:
    name, options = parse_spec(spec)
    if name in LEARNERS:
        with _needing_the_extra():
            from agents.rl.learners import LEARNER_CLASSES
        return with_options(name, LEARNER_CLASSES[name], options)
    if ":" not in name:
        return make_agent(name, **options)
    factory = partial(_load_model, name[3:]) if name.startswith("rl:") else import_object("agent", name)
    is_bare_loop = inspect.isfunction(factory) and list(inspect.signature(factory).parameters)[:2] == ["env", "steps"]
    return factory if is_bare_loop else _made(spec, factory, **options)


def _made(spec: AgentSpec, factory: Callable[..., object], /, **options: object) -> object:
    try:
        return factory(**options)
    except TypeError as error:
        raise ValueError(f"cannot make the agent {_label(spec)!r}: {error}") from error


def _load_model(folder: str, *, deterministic: bool = False) -> Agent:
    with _needing_the_extra():
        from agents.rl import load_agent
    return load_agent(Path(folder).expanduser(), deterministic=deterministic)


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from error
