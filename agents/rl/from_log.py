"""The ways in which a model of Stable-Baselines3 learns from a log, or takes turns with a rival that has."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from agents.chooser import LogChooser
from offline_bandit_env import Transitions
from offline_bandit_env.data import rows_of

CLONING_RATE = 0.01  # which falls to 0
HELD_OUT = 10  # one row in so many
PREDICTED = 0.85  # a clone with this share of the error of the best constant action has found a policy
RESTING_SHARE = 4  # while a rival that learns is acting, the model gets one gradient step in so many


class BalancedBuffer(ReplayBuffer):
    """Draws half of each batch from the online steps and half from the log, as Ball and others (2023) do."""

    def __init__(self, online: ReplayBuffer, offline: ReplayBuffer) -> None:
        super().__init__(1, online.observation_space, online.action_space, online.device)
        self._online = online
        self._offline = offline

    def add(self, *row: Any) -> None:
        self._online.add(*row)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        online = self._online.sample(batch_size - batch_size // 2, env)
        offline = self._offline.sample(batch_size // 2, env)
        parts = zip(online[:5], offline[:5], strict=True)  # the last field is for returns over several steps
        return ReplayBufferSamples(*map(torch.cat, parts))


def fill(buffer: ReplayBuffer, log: Transitions) -> None:
    """Add every row of the log. A truncated episode still has a future, so only a terminated one is done."""
    rows = zip(log.observations, log.next_observations, log.actions[:, None], log.rewards, log.terminated, strict=True)
    for observation, next_observation, action, reward, done in rows:
        buffer.add(observation, next_observation, action, reward, done, [{}])


def pretrain(model: DQN | SAC, log: Transitions, steps: int) -> ReplayBuffer:
    assert model.replay_buffer is not None
    fill(model.replay_buffer, replace(log, actions=_own_actions(model, log)))
    train_offline(model, steps)
    return model.replay_buffer


def train_offline(model: DQN | SAC, steps: int) -> None:
    """Gradient steps outside `learn`, which is where a DQN would update its target network."""
    for _ in range(steps):
        model.train(1, model.batch_size)
        if isinstance(model, DQN):
            env_steps = vars(model)["_n_updates"] * vars(model)["train_freq"].frequency
            if env_steps % model.target_update_interval == 0:
                model.q_net_target.load_state_dict(model.q_net.state_dict())


def clone(model: DQN | SAC | PPO, log: Transitions, steps: int, rate: float = CLONING_RATE) -> None:
    """Behaviour cloning. SAC's absolute error finds the median action, which a log's random actions do not move."""
    observations = torch.as_tensor(log.observations)
    actions = torch.as_tensor(_own_actions(model, log))
    if not isinstance(model.action_space, Discrete):
        actions = actions.reshape(len(log), -1).float()
    rng = np.random.default_rng(model.seed)
    optimiser = torch.optim.Adam(model.policy.parameters(), rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 1.0 if isinstance(model, PPO) else 0.0, steps)
    for _ in range(steps):
        rows = rng.integers(len(log), size=model.batch_size)
        optimiser.zero_grad()
        torch.autograd.backward(_cloning_loss(model, observations[rows], actions[rows]))
        optimiser.step()
        schedule.step()


def finds_policy(model: DQN | SAC, log: Transitions, steps: int) -> bool:
    """Clone the log's policy, and say whether the clone predicts held-out actions better than a constant does."""
    is_held_out = np.arange(len(log)) % HELD_OUT == HELD_OUT - 1
    if not is_held_out.any():
        return False
    clone(model, rows_of(log, ~is_held_out), steps)
    actions = log.actions[is_held_out]
    predicted, _ = model.predict(log.observations[is_held_out], deterministic=True)
    if isinstance(model, DQN):
        return bool((predicted != actions).mean() <= PREDICTED * (actions != np.bincount(actions).argmax()).mean())
    return bool(abs(predicted - actions).mean() <= PREDICTED * abs(np.median(actions, axis=0) - actions).mean())


def _cloning_loss(model: DQN | SAC | PPO, observations: Tensor, actions: Tensor) -> Tensor:
    if isinstance(model, PPO):
        return -model.policy.evaluate_actions(observations, actions)[1].mean()
    if isinstance(model, DQN):
        return torch.nn.functional.cross_entropy(model.q_net(observations), actions.long())
    return torch.nn.functional.l1_loss(model.actor(observations, deterministic=True), actions)


def _own_actions(model: DQN | SAC | PPO, log: Transitions) -> np.ndarray:
    """SAC keeps its actions between −1 and 1."""
    return model.policy.scale_action(log.actions) if isinstance(model, SAC) else np.asarray(log.actions)


class WithRival(OffPolicyAlgorithm):
    """For `log=auto`. It learns from every step, whoever takes it. The two share the gradient steps of one model."""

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
