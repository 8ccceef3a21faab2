"""Digests of what a result's numbers depend on, so that nothing stale is reused."""

from functools import cache
from pathlib import Path

import agents.engine
import agents.policies
import agents.results
import offline_bandit_env
from agents.benchmark.processes import entry_points
from agents.benchmark.result import Setup
from agents.engine.fingerprint import files_digest, fingerprint
from agents.results.outcome import Outcome
from offline_bandit_env.base_env import Streams


@cache
def simulator_digest() -> str:
    """Of the env, its data and the loops."""
    packages = offline_bandit_env, agents.engine, agents.results
    folders = [*(Path(package.__path__[0]) for package in packages), Path(__file__).parent]
    return fingerprint([*map(files_digest, folders), files_digest(folders[0], "*.csv")])


def identity(blank: Outcome, setup: Setup) -> str:
    """A drawn episode stands for the contents of logs, which the settings only name."""
    info, _, world, *_ = setup.env.unwrapped.draw_episode(Streams.of(0))
    data, has_contexts = info.pop("offline_data"), setup.env.unwrapped.has_contexts
    facts = [data.contexts, data.actions, data.rewards, world] if has_contexts else [data.period_means, world]
    code = (
        simulator_digest(),
        files_digest(Path(agents.policies.__path__[0])),
        entry_points(setup.env, setup.agents.values()),
    )
    return fingerprint([blank.settings, blank.versions, [*setup.agents], code, info, facts])
