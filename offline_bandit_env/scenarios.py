"""What the argument `scenario` of any env may be, and which env each scenario is for."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias

import gymnasium
from numpy.random import Generator

from offline_bandit_env import core
from offline_bandit_env.checks import given_only, import_object, real_number, takes, unknown_name
from offline_bandit_env.core import Info, InstanceT, OfflineEnv, Source, Truth, drawn

BANDIT_ID = "OfflineBiasedBandit-v0"  # the env where nothing names another
CONTROL_ID = "OfflineBiasedEnv-v0"
DEFAULT_HORIZON = 10_000
_Edit: TypeAlias = Callable[..., InstanceT] | None


@dataclass(frozen=True)
class Scenario(Generic[InstanceT]):
    """One problem, or a family from which each run draws one."""

    summary: str
    # It gets those of the env's options that it names, such as `n_arms`, and in a family a generator before them.
    make: Callable[..., InstanceT]
    is_family: bool = False
    horizon: int | None = None  # in place of the env's default
    gather: _Edit[InstanceT] = None  # (instance, rng): simulates a log, after the env's edits
    is_recorded: bool = False  # whether the log is real data, the same in every run
    bound_is_hindsight: bool = False

    def source(self, options: Mapping[str, object], edit: _Edit[InstanceT] = None) -> Source[InstanceT]:
        """What an env draws from. `edit` applies the env's other arguments to an instance."""
        make = partial(self.make, **arguments_for(self.make, options))
        source: Source[InstanceT] = make if self.is_family else make()
        if self.gather or (edit and self.is_family):
            return partial(_finished, source, edit, self.gather)
        return edit(source) if edit else source


def family(summary: str, draw: Callable[..., InstanceT], *arguments: object, **keywords: object) -> Scenario[InstanceT]:
    return Scenario(summary, partial(draw, *arguments, **keywords), is_family=True)


class _Registered(NamedTuple):
    env_id: str
    env_class: Callable[..., OfflineEnv]
    instance_class: type[Truth]
    scenarios: Mapping[str, Scenario[Any]]


ENVS: dict[str, _Registered] = {}
ALL_SCENARIOS: dict[str, _Registered] = {}


def register(
    env_id: str, env_class: type[OfflineEnv], instance_class: type[InstanceT], table: Mapping[str, Scenario[InstanceT]]
) -> None:
    ENVS[env_id] = _Registered(env_id, env_class, instance_class, table)
    ALL_SCENARIOS.update(dict.fromkeys(table, ENVS[env_id]))
    # An env checks the order of calls itself, to raise a ValueError, and its horizon is an argument.
    gymnasium.register(env_id, f"offline_bandit_env:{env_class.__name__}", order_enforce=False)


def scenario_names(env: object = None) -> list[str]:
    """Return the names of the built-in scenarios of `env`, an env or its Gymnasium id. None means the K-armed one."""
    env = BANDIT_ID if env is None else env
    env_id = env.rpartition(":")[2] if isinstance(env, str) else core.offline_env_in(env).problem_spec.env_id
    if env_id not in ENVS:
        raise unknown_name("env", env_id, ENVS)
    return list(ENVS[env_id].scenarios)


def resolve(scenario: object, instance_class: type[InstanceT], shift: Info) -> Scenario[InstanceT]:
    """From a name, an instance, a function that draws one from a generator, or "module:function[option=value]".

    `shift` has those of the env's arguments "shift" and "shift_kind" that were given.
    """
    scenario = load_scenario(scenario, shift)
    if isinstance(scenario, instance_class):
        return Scenario("", _with_shift(lambda: scenario, shift))
    if callable(scenario):
        if not takes(scenario, 1):
            raise ValueError(f"a scenario is a function of one NumPy Generator, which {scenario!r} is not")
        return family("", _checked_draw, scenario, instance_class)
    env = next(known for known in ENVS.values() if known.instance_class is instance_class)
    if not isinstance(scenario, str) or scenario not in ALL_SCENARIOS:
        raise unknown_name("scenario", scenario, env.scenarios)
    if scenario not in env.scenarios:
        raise ValueError(f"{scenario!r} is no scenario of this env; it is for {ALL_SCENARIOS[scenario].env_id}")
    return replace(env.scenarios[scenario], make=_with_shift(env.scenarios[scenario].make, shift))


def load_scenario(scenario: object, arguments: Info) -> object:
    """What "module:function" points to, or any other scenario as it is. A function gets the env's shift."""
    loaded = import_object("scenario", scenario) if isinstance(scenario, str) and ":" in scenario else scenario
    shift = given_only(shift=arguments.get("shift"), shift_kind=arguments.get("shift_kind"))
    return _with_shift(loaded, shift) if callable(loaded) else loaded


def _with_shift(make: Callable[..., InstanceT], shift: Info) -> Callable[..., InstanceT]:
    if not_taken := shift.keys() - arguments_for(make, shift).keys():
        name = min(not_taken)
        raise ValueError(f"{name} is for a simulated family, or your own function with that parameter; this is neither")
    if "shift" in shift:
        real_number("shift", shift["shift"], 0)
    return partial(make, **shift) if shift else make


def make_env(scenario: object = None, **arguments: object) -> OfflineEnv:
    given = given_only(**arguments)
    env = ENVS[CONTROL_ID] if given.keys() & {"online_env", "offline_env"} else _env_of(load_scenario(scenario, given))
    if str(given.get("goal")) == "max":
        del given["goal"]
    if unknown := [name for name in given if name not in inspect.signature(env.env_class).parameters]:
        raise ValueError(f"{unknown[0]} is not for a scenario of {env.env_id}")
    return env.env_class(scenario, **given)


def is_control(scenario: object, arguments: Info) -> bool:
    return bool(arguments.get("online_env")) or _env_of(load_scenario(scenario, arguments)).env_id == CONTROL_ID


def arguments_for(function: Callable[..., object], arguments: Mapping[str, object]) -> dict[str, Any]:
    return given_only(**{name: arguments.get(name) for name in inspect.signature(function).parameters})


def check_size_options(options: Mapping[str, object], instance: Truth) -> None:
    """Only the built-in families take a size such as `n_arms`, so any other scenario must have it already."""
    for name, size in instance.sizes.items():
        if options.get(name, size) != size:
            raise ValueError(f"{name}={options[name]!r} is for the random scenarios; this one has {size}")


def _env_of(scenario: object) -> _Registered:
    if isinstance(scenario, str):
        if scenario not in ALL_SCENARIOS:
            raise unknown_name("scenario", scenario, ALL_SCENARIOS)
        return ALL_SCENARIOS[scenario]
    # Only a draw shows what a user's function makes.
    instance = scenario(core.private_generator(0)) if callable(scenario) and takes(scenario, 1) else scenario
    return next((env for env in ENVS.values() if isinstance(instance, env.instance_class)), ENVS[BANDIT_ID])


def _checked_draw(draw: Callable[[Generator], object], instance_class: type[InstanceT], rng: Generator) -> InstanceT:
    instance = draw(rng)
    if not isinstance(instance, instance_class):
        raise ValueError(f"a scenario must return this env's {instance_class.__name__}, not {type(instance).__name__}")
    return instance


def _finished(source: Source[InstanceT], edit: _Edit[InstanceT], gather: _Edit[InstanceT], rng: Generator) -> InstanceT:
    instance = edit(drawn(source, rng)) if edit else drawn(source, rng)
    return gather(instance, rng) if gather else instance
