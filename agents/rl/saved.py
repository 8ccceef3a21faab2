"""The folder that training leaves: model.json and weights.npz. Neither can hold code."""

import io
import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import ConstantSchedule

from agents.rl.agent import SB3Agent
from agents.rl.algorithms import policy_class
from agents.rl.hindsight import sketch_of
from agents.storage import check_format, find_latest, to_json, write_atomically
from offline_bandit_env.bandit.env import observation_space
from offline_bandit_env.checks import MAX_ARMS, MAX_HORIZON, whole_number
from offline_bandit_env.contextual.env import context_space
from offline_bandit_env.scenarios import ALL_SCENARIOS, make_env

FORMAT = "offline-bandit-model"
FORMAT_VERSION = 3
DESCRIPTION = "model.json"
WEIGHTS = "weights.npz"


def save_policy(policy: BasePolicy, description: Mapping[str, object], folder: Path) -> None:
    """Write the weights and then their description, each atomically."""
    weights = io.BytesIO()
    arrays: dict[str, Any] = {name: tensor.cpu().numpy() for name, tensor in policy.state_dict().items()}
    np.savez(weights, **arrays)
    write_atomically(folder / WEIGHTS, weights.getvalue())
    write_atomically(
        folder / DESCRIPTION, to_json({"format": FORMAT, "version": FORMAT_VERSION, **description}).encode()
    )


def load_agent(folder: str | os.PathLike[str], *, deterministic: bool = False) -> SB3Agent:
    """Load a network that `offline-bandit train` saved, as an agent. No pickled code is run.

    Args:
        folder: The training's numbered folder, or the folder that was given as `--out`, which gives its latest
            training.
        deterministic: Whether the agent takes its most probable action, in place of sampling one.
    """
    file = find_latest(Path(folder), DESCRIPTION, "trained model")
    try:
        description = upgrade(json.loads(file.read_bytes()))
        n_arms = whole_number("n_arms", description["n_arms"], 2, MAX_ARMS)
        horizon = whole_number("horizon", description["horizon"], 1, MAX_HORIZON)
        trained_on = _checksums(description["trained_on"])
        build = policy_class(description["algorithm"], description["network"])
        has_contexts = description["kind"] == "contextual"
        space = context_space(description["n_features"]) if has_contexts else observation_space(n_arms)
        policy = build(space, Discrete(n_arms), ConstantSchedule(0.0))
        with np.load(file.with_name(WEIGHTS), allow_pickle=False) as weights:
            policy.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        if not all(tensor.isfinite().all() for tensor in policy.parameters()):
            raise ValueError("some weights are NaN or infinite")
    except (ValueError, KeyError, TypeError, OSError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot load the model in {file.parent}: {error}") from error
    agent = SB3Agent(policy, deterministic=deterministic, horizon=None if has_contexts else horizon)
    agent.trained_on = trained_on
    return agent


def upgrade(description: dict[str, Any]) -> dict[str, Any]:
    """The description in today's version. `trained_on` is None if the problem is not known."""
    check_format(description, FORMAT, FORMAT_VERSION)
    if description["version"] < 3:  # it only named its problem, which is enough for a built-in scenario
        scenario = description.get("scenario")
        sketch = sketch_of([make_env(scenario).instance]) if scenario in ALL_SCENARIOS else None
        description = description | {"trained_on": sketch}
    kind = "contextual" if "n_features" in description else "bandit"
    return description | {"version": FORMAT_VERSION, "kind": kind}


def _checksums(values: Iterable[object] | None) -> frozenset[int] | None:
    if values is None:
        return None
    return frozenset(whole_number("a checksum in trained_on", value, 0, 2**32) for value in values)
