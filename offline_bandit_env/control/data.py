"""The log of any Gymnasium env, and its simulation on a source env."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import create_empty_array
from numpy.random import Generator

from offline_bandit_env import data
from offline_bandit_env.checks import whole_number
from offline_bandit_env.control.given_log import REWARDS, check_spaces, in_space
from offline_bandit_env.control.problem import ControlInstance, LoggingPolicy, new_env, policy_of, time_limit
from offline_bandit_env.core import GymEnv
from offline_bandit_env.data import Batch, Dataset, Transitions, leaves, mapped, stacked

LOGGED_EPISODES = 50
_ARRAY_SPACES = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class ControlData(Dataset):
    """The offline log of `OfflineBiasedEnv`, which `reset` hands over as `info["offline_data"]`.

    `len()` is the number of logged steps, which `transitions` lists in the env's own spaces.
    """

    def __init__(self, log: Transitions) -> None:
        self.contents = tuple(leaves(vars(log)))
        self._log = log

    def __len__(self) -> int:
        return len(self._log)

    def __repr__(self) -> str:
        return f"ControlData({len(self):,} transitions)"

    def transitions(self, max_rows: int | None = None) -> Transitions:
        return data.rows_of(self._log, data.sampled_episodes(self._log, np.ones(len(self), dtype=np.int64), max_rows))


def check_loggable(name: str, space: Space[object]) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            check_loggable(name, part)
    elif not isinstance(space, _ARRAY_SPACES):
        known = "Box, Discrete, MultiDiscrete, MultiBinary, and a Dict or a Tuple of those"
        raise ValueError(
            f"the {name} space has a {type(space).__name__}, which cannot be logged; those that can: {known}"
        )


def episodes_of(
    env: GymEnv, policy: LoggingPolicy | None, epsilon: float, rng: Generator, most_steps: int
) -> Iterator[Transitions]:
    """One after another, without end. An episode that goes on after `most_steps` has no row that ends it."""
    env.action_space.seed(int(rng.integers(2**32)))
    seed: int | None = int(rng.integers(2**32))
    while True:
        seen = [_copy(env.reset(seed=seed)[0])]
        seed = None
        steps = []
        for _ in range(most_steps):
            action = policy(_copy(seen[-1]), rng) if policy and rng.random() >= epsilon else env.action_space.sample()
            try:
                observation, reward, terminated, truncated, _ = env.step(action)
            except Exception as error:  # an env seldom says what is wrong with an action
                if not env.action_space.contains(action):
                    fault = f"logging_policy gave {action!r:.80}, not of {env.action_space}"
                    raise ValueError(f"{fault}: {error}") from error
                raise
            seen.append(_copy(observation))
            steps.append((_copy(action), float(reward), bool(terminated), bool(truncated and not terminated)))
            if terminated or truncated:
                break
        actions, rewards, ended, cut = stacked(steps)
        yield Transitions(stacked(seen[:-1]), actions, rewards, stacked(seen[1:]), ended, cut, rewards * np.nan)


def _copy(value: Batch) -> Batch:
    """An env or a policy may write its next value into the same array."""
    return mapped(lambda part: part.copy() if isinstance(part, np.ndarray) else part, value)


def simulated_log(instance: ControlInstance, online: GymEnv, rng: Generator, horizon: int) -> Transitions:
    """No rows, unless the instance asks for them. An episode is cut where the online env's would be."""
    count = LOGGED_EPISODES if instance.offline_episodes is None else int(instance.offline_episodes)
    no_rows = create_empty_array(online.observation_space, 0)
    if count == 0 or not instance.simulates_log:
        no_actions = create_empty_array(online.action_space, 0)
        no_flags = np.zeros(0, dtype=bool)
        return Transitions(no_rows, no_actions, np.zeros(0), no_rows, no_flags, no_flags, np.zeros(0))
    episodes = []
    rows = 0
    with closing(new_env("offline_env", instance.offline_env or instance.online_env)) as source:
        check_spaces("offline_env", source, online)
        limit = time_limit(online) or time_limit(source) or horizon
        for episode in islice(episodes_of(source, policy_of(instance), instance.log_epsilon or 0, rng, limit), count):
            episode.truncated[-1] = not episode.terminated[-1]
            episodes.append(episode)
            rows += len(episode)
            if len(episodes) >= min(count, LOGGED_EPISODES):  # so that a huge log is refused before it is made
                whole_number("the steps of the log's episodes", rows * count // len(episodes), 1, data.MAX_LISTED)
    log = data.concatenated(episodes)
    typed = partial(mapped, lambda blank, seen: seen.astype(blank.dtype), no_rows)
    return replace(
        log,
        observations=typed(log.observations),
        actions=in_space("logging_policy's action", log.actions, online.action_space, rows),
        rewards=in_space("log's reward", log.rewards, REWARDS, rows),
        next_observations=typed(log.next_observations),
    )
