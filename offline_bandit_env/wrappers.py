"""Gymnasium wrappers that add delayed feedback or non-stationary means to a bandit, and keep its regret correct."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import SupportsFloat

import gymnasium
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import ArrayLike

from offline_bandit_env.bandit.env import OfflineBiasedBanditEnv
from offline_bandit_env.checks import MAX_HORIZON, Floats, takes, whole_number
from offline_bandit_env.core import GymEnv, Info, Observation, offline_env_in

__all__ = ["ChangingMeans", "DelayedRewards"]
Step = tuple[Observation, SupportsFloat, bool, bool, Info]


class DelayedRewards(gymnasium.Wrapper[Observation, int, Observation, int], RecordConstructorArgs):
    """A bandit with delayed feedback, in which each reward arrives a fixed number of rounds after its pull.

    The K-armed env's observation summarises the rewards, so it is delayed too. Contexts and regret are not. In your own
    loop, call `agent.defer(action)` after each pull, and pass each pair in `info["arrived"]` to `agent.update`.

    Args:
        env: A K-armed or contextual bandit env.
        delay: The number of rounds from a pull to its reward, which may be 0.
    """

    def __init__(self, env: GymEnv, delay: int) -> None:
        spec = offline_env_in(env).problem_spec
        if spec.episodic:
            raise ValueError("DelayedRewards wraps a bandit; in an MDP, a reward belongs to its transition")
        self._holds_observations = spec.observes_rewards
        super().__init__(env)
        self.delay = whole_number("delay", delay, 0, MAX_HORIZON)
        RecordConstructorArgs.__init__(self, delay=self.delay)
        self._pending: deque[tuple[Observation, tuple[tuple[int, float], ...]]] = deque()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        """As the wrapped env's `reset`. Any pending rewards are discarded."""
        self._pending.clear()
        self._observation, info = super().reset(seed=seed, options=options)
        return self._observation.copy(), info

    def step(self, action: int) -> Step:
        """As the wrapped env's `step`, but the reward is the sum of those that arrive in this round.

        `info["arrived"]` lists them as pairs of an action and a reward. An episode's last step brings all the rest.
        """
        observation, reward, terminated, truncated, info = super().step(action)
        self._pending.append((observation, info.get("arrived", ((int(action), float(reward)),))))
        arrived: list[tuple[int, float]] = []
        n_pending = 0 if terminated or truncated else self.delay
        while len(self._pending) > n_pending:
            self._observation, pulls = self._pending.popleft()
            arrived += pulls
        seen = self._observation.copy() if self._holds_observations else observation
        total = sum((reward for _, reward in arrived), 0.0)
        return seen, total, terminated, truncated, info | {"arrived": tuple(arrived)}


class ChangingMeans(gymnasium.Wrapper[Observation, int, Observation, int], RecordConstructorArgs):
    """A non-stationary bandit, whose true means change. Each round's regret is against that round's best arm.

    Args:
        env: A K-armed bandit env whose rewards are not resampled from a log.
        means: A dict that maps a round to the means from that round on, such as `{5000: [0.5, 0.8]}`. It may also be a
            function of the round and the episode's initial means that returns the round's means. Rounds count from 1.
    """

    def __init__(self, env: GymEnv, means: Mapping[int, ArrayLike] | Callable[[int, Floats], ArrayLike]) -> None:
        bandit = offline_env_in(env)
        if not isinstance(bandit, OfflineBiasedBanditEnv):
            raise ValueError(f"ChangingMeans wraps a bandit with no contexts, not {bandit.problem_spec.env_id}")
        super().__init__(env)
        self._bandit = bandit
        self._initial_means = bandit.instance.online_means
        self._t = 0
        if isinstance(means, Mapping):  # as lists, so that the env's spec can be written as JSON
            means = {self._round(t): bandit.checked_means(f"means[{t}]", row).tolist() for t, row in means.items()}
        elif not takes(means, 2):
            raise ValueError(f"means must be a dict, or a function of the round and the first means, not {means!r:.80}")
        RecordConstructorArgs.__init__(self, means=means)
        self.means = means

    def _round(self, key: object) -> int:
        if isinstance(key, str) and key.isdecimal():  # JSON turns a dict's keys into text
            key = int(key)
        return whole_number("a round of means", key, 1, self._bandit.horizon)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        """As the wrapped env's `reset`, whose means are the episode's initial ones."""
        started = super().reset(seed=seed, options=options)
        self._initial_means = self._bandit.instance.online_means
        self._t = 0
        return started

    def step(self, action: int) -> Step:
        """Set this round's means, and then take the wrapped env's `step`."""
        if callable(self.means):
            self._bandit.move_means(self.means(self._t + 1, self._initial_means))
        elif self._t + 1 in self.means:
            self._bandit.move_means(self.means[self._t + 1])
        step = super().step(action)
        self._t += 1
        return step
