"""`log=auto`: a model that starts from nothing, beside a rival from the log. `LogChooser` says which of them acts."""

from typing import Any

import numpy as np
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from agents.chooser import LogChooser
from agents.rl.from_log import BalancedBuffer, train_offline
from offline_bandit_env import Transitions

RESTING_SHARE = 4  # while a rival that learns is acting, the model gets one gradient step in so many


class WithRival(OffPolicyAlgorithm):
    """It learns from every step, whoever takes it. The two together take the gradient steps of one model."""

    def set_rival(self, rival: DQN | SAC, log: Transitions, learns: bool) -> None:
        """One that `learns` draws half of each batch from the log in its buffer, and half from the online steps."""
        self._rival = rival
        self._chooser = LogChooser(log)
        self._rival_learns = learns
        self._calls_of_train = 0
        if isinstance(rival, DQN):
            rival.exploration_rate = rival.exploration_final_eps
        if learns:
            assert self.replay_buffer is not None
            assert rival.replay_buffer is not None
            rival.replay_buffer = BalancedBuffer(self.replay_buffer, rival.replay_buffer)

    def predict(self, observation: Any, *arguments: Any, **options: Any) -> Any:
        if self._chooser.follows_log:
            return self._rival.predict(observation, deterministic=not self._rival_learns)
        return super().predict(observation, *arguments, **options)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Mostly whoever is acting."""
        self._calls_of_train += 1
        if self._rival_learns and self._chooser.follows_log and self._calls_of_train % RESTING_SHARE:
            vars(self._rival)["_current_progress_remaining"] = self._current_progress_remaining  # sets its rate
            train_offline(self._rival, gradient_steps)
        else:
            super().train(gradient_steps, batch_size)

    def _store_transition(
        self, buffer: ReplayBuffer, action: np.ndarray, new_obs: Any, reward: np.ndarray, dones: np.ndarray, infos: Any
    ) -> None:
        super()._store_transition(buffer, action, new_obs, reward, dones, infos)
        truncated = infos[0]["TimeLimit.truncated"]
        self._chooser.observe(reward[0], dones[0] and not truncated, truncated)


class DQNWithRival(WithRival, DQN):
    """Its exploration begins again when the log is first contradicted."""

    _restart: float | None = None  # the share of the run that had then passed

    def _on_step(self) -> None:
        super()._on_step()
        if self._restart is None and self._chooser.is_contradicted:
            self._restart = 1 - self._current_progress_remaining
        remaining = self._current_progress_remaining + (self._restart or 0)
        self.exploration_rate = self.exploration_schedule(remaining)


class SACWithRival(WithRival, SAC):
    """Its own entropy term keeps it exploring."""
