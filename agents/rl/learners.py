"""The DQN and the PPO of Stable-Baselines3 as learners, each with its usual ways of using a log."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.wrappers import TransformReward
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from agents.adapter import check_options, option
from agents.learners import Learner
from agents.rl.log_check import LogCheck
from agents.rl.reward_scale import reward_scale, sample_size
from offline_bandit_env import Transitions
from offline_bandit_env.checks import unknown_name, whole_number
from offline_bandit_env.core import GymEnv

MAX_WHOLE = 10**9
LEAST_SCALED_NOISE = 0.05  # of scaled rewards; a network's own errors are about as large
MAX_BUFFER = 10**6  # of online steps
LIMITS = {"width": 4096, "batch_size": 10_000, "n_steps": 10**6}  # beyond which memory runs out


class _Problem(NamedTuple):
    """What is left of a run, with rewards of a size that suits a network."""

    env: GymEnv
    steps: int
    log: Transitions | None  # None if it is of no use
    sigma: float


@dataclass(kw_only=True, eq=False)
class NetworkLearner(Learner):
    """The options that both learners have."""

    log: str = "ignore"
    learning_rate: float = option(0.0015, high=1)
    batch_size: int = 128
    width: int = 64
    offline_steps: int = 1000
    max_rows: int = 100_000

    def _check(self, uses_of_the_log: tuple[str, ...], **whole_numbers: int) -> None:
        if self.log not in uses_of_the_log:
            raise unknown_name("log", self.log, uses_of_the_log)
        check_options(self)
        least = {"batch_size": 2, "width": 1, "offline_steps": 0, "max_rows": 1} | whole_numbers
        for name, low in least.items():
            setattr(self, name, whole_number(name, getattr(self, name), low, LIMITS.get(name, MAX_WHOLE)))

    def _network(self) -> dict[str, object]:
        return {"net_arch": [self.width] * 2, "optimizer_kwargs": {"fused": True}}  # fused is faster on a CPU too

    def _problem(self, env: GymEnv, steps: int) -> _Problem:
        _, info = env.reset()
        log = None if self.log == "ignore" else (info["offline_data"].transitions(self.max_rows) or None)
        sample = log
        random_steps = min(steps // 20, sample_size(info))
        if log is None and random_steps:
            sample = _random_steps(env, random_steps)
            steps -= random_steps
        scale = reward_scale(info, sample)
        return _Problem(
            env=TransformReward(env, lambda reward: float(scale(reward))),
            steps=steps,
            log=None if log is None else replace(log, rewards=scale(log.rewards)),
            sigma=max(info["sigma"] / scale.unit, LEAST_SCALED_NOISE),
        )


def _random_steps(env: GymEnv, steps: int) -> Transitions:
    rows = []
    observation, _ = env.reset()
    for _ in range(steps):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, following, terminated, truncated, math.nan))
        observation = env.reset()[0] if terminated or truncated else following
    return Transitions(*map(np.array, zip(*rows, strict=True)))


def fill(buffer: ReplayBuffer, log: Transitions) -> None:
    """Add every row of the log. A truncated episode still has a future, so only a terminated one is done."""
    rows = zip(log.observations, log.next_observations, log.actions[:, None], log.rewards, log.terminated, strict=True)
    for observation, next_observation, action, reward, done in rows:
        buffer.add(observation, next_observation, action, reward, done, [{}])


class BalancedBuffer(ReplayBuffer):
    """Draws half of each batch from the buffer `offline`, as Ball and others (2023) do."""

    offline: ReplayBuffer

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """One batch."""
        online = super().sample(batch_size - batch_size // 2, env)
        offline = self.offline.sample(batch_size // 2, env)
        parts = zip(online[:5], offline[:5], strict=True)  # the last field is for returns over several steps
        return ReplayBufferSamples(*map(torch.cat, parts))


@dataclass(kw_only=True, eq=False)
class DQNLearner(NetworkLearner):
    """The learner `dqn`."""

    online_steps: int = 2000  # of the gradient, and at most one for each step of the env
    target_steps: int = 50  # of the gradient, between updates of the target network
    exploration_fraction: float = option(0.05, high=1)
    exploration_final_eps: float = option(0.005, high=1, may_be_zero=True)
    warm_eps: float = option(0.02, high=1, may_be_zero=True)  # where ε starts after training on the log

    def __post_init__(self) -> None:
        self._check(("ignore", "prefill", "finetune", "balanced", "auto"), online_steps=1, target_steps=1)

    def learn(self, env: GymEnv, steps: int, seed: int) -> None:
        """Train on the log, if it is to be used, and then online."""
        env, steps, log, sigma = self._problem(env, steps)
        model = self._model(env, steps, seed, log)
        if log is not None:
            self._pretrain(model, log)
        check = LogCheck(model, log, sigma) if log is not None and self.log == "auto" else None
        model.learn(steps, check)
        if check and check.has_failed:  # what the network learnt from the log would linger, so it starts afresh
            self._model(env, steps, seed, None).learn(steps - model.num_timesteps)

    def _model(self, env: GymEnv, steps: int, seed: int, log: Transitions | None) -> DQN:
        train_freq = max(1, steps // self.online_steps)
        return DQN(
            "MlpPolicy",
            env,
            learning_rate=LinearSchedule(self.learning_rate, self.learning_rate / 10, 1.0),
            buffer_size=min(steps, MAX_BUFFER) + (0 if log is None else len(log)) + 1,
            learning_starts=0,
            batch_size=self.batch_size,
            gamma=1.0,  # regret is undiscounted, and the observation holds the step
            train_freq=train_freq,
            target_update_interval=self.target_steps * train_freq,
            exploration_fraction=self.exploration_fraction,
            exploration_initial_eps=1.0 if log is None else self.warm_eps,
            exploration_final_eps=self.exploration_final_eps,
            policy_kwargs=self._network(),
            seed=seed,
            device="cpu",
        )

    def _pretrain(self, model: DQN, log: Transitions) -> None:
        """Leaves the model with the buffer that it is to have online."""
        buffer = model.replay_buffer
        assert buffer is not None
        fill(buffer, log)
        model.set_logger(Logger(None, []))
        for done in range(0, self.offline_steps, self.target_steps):
            model.train(min(self.target_steps, self.offline_steps - done), self.batch_size)
            model.q_net_target.load_state_dict(model.q_net.state_dict())
        if self.log == "finetune":
            buffer.reset()
        elif self.log == "balanced":
            balanced = BalancedBuffer(buffer.buffer_size, model.observation_space, model.action_space, model.device)
            balanced.offline = buffer
            model.replay_buffer = balanced


@dataclass(kw_only=True, eq=False)
class PPOLearner(NetworkLearner):
    """The learner `ppo`."""

    learning_rate: float = option(0.01, high=1)
    offline_steps: int = 300
    n_steps: int = 128
    n_epochs: int = 4
    gae_lambda: float = option(0.5, high=1, may_be_zero=True)
    ent_coef: float = option(0.0, high=100, may_be_zero=True)

    def __post_init__(self) -> None:
        self._check(("ignore", "clone"), n_steps=2, n_epochs=1)

    def learn(self, env: GymEnv, steps: int, seed: int) -> None:
        """Imitate the log, if it is to be used, and then train online."""
        env, steps, log, _ = self._problem(env, steps)
        model = PPO(
            "MlpPolicy",
            env,
            learning_rate=self.learning_rate,
            n_steps=self.n_steps,
            batch_size=min(self.batch_size, self.n_steps),
            n_epochs=self.n_epochs,
            gamma=1.0,
            gae_lambda=self.gae_lambda,
            ent_coef=self.ent_coef,
            policy_kwargs=self._network(),
            seed=seed,
            device="cpu",
        )
        if log is not None:
            self._clone(model, log, np.random.default_rng(seed))
        model.learn(steps)

    def _clone(self, model: PPO, log: Transitions, rng: np.random.Generator) -> None:
        """Behaviour cloning: raise the likelihood of the log's actions."""
        observations = torch.as_tensor(log.observations)
        actions = torch.as_tensor(log.actions)
        optimiser = torch.optim.Adam(model.policy.parameters(), self.learning_rate)
        for _ in range(self.offline_steps):
            rows = rng.integers(len(log), size=self.batch_size)
            _, log_likelihoods, _ = model.policy.evaluate_actions(observations[rows], actions[rows])
            optimiser.zero_grad()
            torch.autograd.backward(-log_likelihoods.mean())
            optimiser.step()


LEARNER_CLASSES: dict[str, type[Learner]] = {"dqn": DQNLearner, "ppo": PPOLearner}
