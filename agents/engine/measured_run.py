"""One run of an env through the Gymnasium API, with its metrics taken on the way."""

from typing import SupportsFloat

import numpy as np

from agents.engine.metrics import Metrics, Place, regret_so_far
from agents.engine.wrapped_log import WrappedLog
from offline_bandit_env.core import GymEnv, Info, offline_env_in


class MeasuredRun:
    """Making it resets the env, which must be within `one_run`."""

    def __init__(self, env: GymEnv, checkpoints: list[int], place: Place, metrics: Metrics, run: int) -> None:
        self._inner = offline_env_in(env)
        self._checkpoints = checkpoints
        self._metrics = metrics
        self._run = run
        self._reached = 0
        self.env = env
        self.place = place
        self.spec = self._inner.problem_spec
        self.horizon = checkpoints[-1]
        self.steps = 0
        self.first_observation, info = env.reset(seed=place.seed)
        self.log = WrappedLog(env, info)
        self.first_info = self.log.info()
        metrics.start_run(run, self._inner.current_draw)

    def step(self, action: int) -> tuple[object, SupportsFloat, bool, bool, Info]:
        """As the env's."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.log.check_step(observation, action, None if "arrived" in info else reward)
        self.steps += 1
        metrics = self._metrics
        metrics.suboptimal_steps[self._run] += info["regret"] != 0
        if self.steps == self._checkpoints[self._reached]:
            metrics.curves[self._run, self._reached] = regret_so_far(self._inner, info)
            metrics.pulls[self._reached] += np.bincount(metrics.columns[self._run], self._inner.pull_statistics()[0])
            self._reached += 1
        if self.steps == self.horizon:
            self._note_totals()
        elif (terminated or truncated) and not self.spec.episodic:
            when = f"at round {self.steps:,} of {self.horizon:,}"
            raise ValueError(f"a wrapper ended the episode {when}; set the env's horizon instead")
        return observation, reward, terminated, truncated, info

    def stop(self, info: Info) -> None:
        """The agent has stopped, after the step that gave this info."""
        self._note_totals()
        self._metrics.stop(self._run, self.steps, regret_so_far(self._inner, info))

    def _note_totals(self) -> None:
        metrics = self._metrics
        metrics.note_truth(self._run, self._inner.current_draw)
        metrics.action_counts[self._run], metrics.reward_totals[self._run] = self._inner.pull_statistics()
