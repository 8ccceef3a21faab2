"""One benchmark of a sweep or a suite, stored under a name that holds all that its numbers depend on."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agents.benchmark.identity import simulator_digest
from agents.benchmark.specs import AgentSpec, Fingerprint, specs_fingerprint
from agents.storage import to_json
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.scenarios import load_scenario


class Cell(NamedTuple):
    """All that a worker needs to play one benchmark."""

    swept: Mapping[str, object]
    env: dict[str, object]  # the argument of `make_env`
    run: dict[str, Any]  # keywords of `benchmark`
    agents: Mapping[str, AgentSpec]
    code: Fingerprint  # of the named agents, the env, the loops and a user's scenario
    file: str
    make_env: Callable[[dict[str, object]], OfflineEnv]


def cell_file(identity: Sequence[object]) -> str:
    """Where a cell with this identity is stored, within the study's folder."""
    text = to_json([*identity, np.__version__])  # NumPy may change what a seed draws
    return f"cells/{hashlib.sha256(text.encode()).hexdigest()[:20]}.json"


def code_fingerprint(specs: tuple[str, ...], scenario: object) -> Fingerprint:
    """Of the named agents, the simulator and, if it is a user's, the scenario."""
    family = load_scenario(scenario)
    return specs_fingerprint(specs, [simulator_digest(), None if family is scenario else family])
