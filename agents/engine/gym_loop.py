"""One run through the Gymnasium API. It serves any agent and any wrapped env."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, OrderEnforcing, PassiveEnvChecker

from agents.policies.agent import Agent
from offline_bandit_env.checks import Floats, Integers


class Run(NamedTuple):
    curve: Floats  # cumulative regret at each checkpoint
    best_arm_share: float
    dropped_log: bool  # a guard gave up some arm's log


def run_gym_loop(
    env: gymnasium.Env[Any, Any], agent: Agent, seeds: Sequence[int], checkpoints: Integers, batch: int
) -> list[Run]:
    # Gymnasium's normalisers learn across episodes, which would make a run depend on those before it.
    learners = [
        vars(wrapper) for wrapper in wrappers_of(env) if isinstance(wrapper, NormalizeObservation | NormalizeReward)
    ]
    given, runs = [dict(attributes) for attributes in learners], []
    try:
        for seed in seeds:
            for attributes, first in zip(learners, given, strict=True):
                attributes.update(copy.deepcopy(first | {"env": None}), env=first["env"])
            runs.append(_run(env, agent, seed, checkpoints, batch))
    finally:
        for attributes, first in zip(learners, given, strict=True):
            attributes.update(first)
    return runs


def wrappers_of(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """From the outermost on, less the two that `gymnasium.make` adds and that change nothing."""
    if not isinstance(env, gymnasium.Wrapper):
        return []
    return [*([] if type(env) in (OrderEnforcing, PassiveEnvChecker) else [env]), *wrappers_of(env.env)]


def _run(env: gymnasium.Env[Any, Any], agent: Agent, seed: int, checkpoints: Integers, batch: int) -> Run:
    observation, info = env.reset(seed=seed)
    agent.reset(info, seed=seed)
    defer = getattr(agent, "defer", None)
    curve, marks = np.empty(len(checkpoints)), checkpoints.tolist()
    pending: list[tuple[int, float]] = []
    t = reached = best_pulls = 0
    done = False
    while not done:
        action = agent.act(observation)
        latest, reward, terminated, truncated, info = env.step(action)
        done = terminated or truncated
        t += 1
        if defer and (batch > 1 or "arrived" in info):
            defer(action)
        pending += info.get("arrived", [(action, float(reward))])
        if t % batch == 0:
            for pull in pending:
                agent.update(*pull)
            pending.clear()
            observation = latest  # it holds the rewards too, so it waits with them
        best_pulls += info["regret"] == 0
        if t == marks[reached]:
            curve[reached] = info["cumulative_regret"]
            reached += 1
    if reached < len(marks):
        raise ValueError(f"a wrapper ended the episode at round {t:,} of {marks[-1]:,}; set the env's horizon instead")
    return Run(curve, best_pulls / t, bool(getattr(agent, "dropped_arms", ())))
