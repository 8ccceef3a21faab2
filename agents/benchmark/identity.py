"""Digests of what a result's numbers depend on, so that nothing stale is reused."""

from functools import cache
from pathlib import Path

import agents
import offline_bandit_env
from agents.benchmark.processes import entry_points
from agents.benchmark.snapshot import agent_digest, attributes_digest, plain_settings, public
from agents.engine.fingerprint import files_digest, fingerprint, is_library, is_ours
from agents.engine.wrapped_log import Wrapper, wrappers_of
from agents.results.result import Result, Setup
from offline_bandit_env.core import Streams, offline_env_in


@cache
def simulator_digest() -> str:
    """Of the envs, their data and the loops."""
    envs = Path(offline_bandit_env.__path__[0])
    loops = [Path(agents.__path__[0], name) for name in ("engine", "results", "benchmark")]
    return fingerprint([*map(files_digest, [envs, *loops]), files_digest(envs, "*.csv")])


def identity(blank: Result, setup: Setup) -> str | None:
    """None if the attributes of an agent or a wrapper cannot be compared."""
    attributes = [agent_digest(agent, setup.env) for agent in setup.agents.values()]
    attributes += map(_wrapper_digest, wrappers_of(setup.env))
    if None in attributes:
        return None
    env = offline_env_in(setup.env)
    # A drawn problem stands for the contents of logs, which the settings only name.
    draw = env.draw_problem(Streams.of(0))
    info = {name: getattr(value, "contents", value) for name, value in draw.info.items()}
    code = simulator_digest(), files_digest(Path(agents.__path__[0])), entry_points(setup.env, setup.agents.values())
    settings = blank.settings, plain_settings(env)  # a subclass may have more
    return fingerprint([settings, blank.versions, [*setup.agents], attributes, code, info, draw.params])


def _wrapper_digest(wrapper: Wrapper) -> str | None:
    attributes = vars(wrapper) | {"_cached_spec": None}
    if is_library(type(wrapper)) or is_ours(type(wrapper)):  # their private attributes are the episode's
        attributes = public(attributes) | {"arguments": attributes.get("_saved_kwargs")}
    return attributes_digest(wrapper, attributes, wrapper.env)
