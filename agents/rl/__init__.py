"""Reinforcement learning baselines that are built on Stable-Baselines3 and need the extra `rl`."""

try:
    import stable_baselines3  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'the RL baselines need the extra "rl": in the project\'s folder, run  pip install ".[rl]"', name=error.name
    ) from error

from agents.rl.agent import SB3Agent
from agents.rl.networks import SharedArmPolicy, SharedArmQPolicy
from agents.rl.training import RegretCallback, load_agent

__all__ = ["RegretCallback", "SB3Agent", "SharedArmPolicy", "SharedArmQPolicy", "load_agent"]
