"""The DQN, the SAC and the PPO of Stable-Baselines3 as learners, each with its usual ways of using a log."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from gymnasium import Space, spaces
from gymnasium.wrappers import FlattenObservation, TransformReward
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule

from agents.adapter import check_option, check_options, option
from agents.custom import Learner
from agents.rl import from_log
from agents.rl.from_log import DQNWithRival, SACWithRival, WithRival
from agents.rl.reward_scale import control_scale, reward_scale, sample_size
from offline_bandit_env import Transitions
from offline_bandit_env.checks import given_only, unknown_name, whole_number
from offline_bandit_env.core import GymEnv

ModelT = TypeVar("ModelT", bound=BaseAlgorithm)
MAX_WHOLE = 10**9
DISCOUNT = 0.98  # where episodes differ in length
MAX_BUFFER = 10**6  # of online steps
LIMITS = {"width": 4096, "batch_size": 10_000, "n_steps": 10**6}  # beyond which memory runs out
OFF_POLICY_USES = ("ignore", "prefill", "finetune", "balanced", "auto")


class _Problem(NamedTuple):
    env: GymEnv
    steps: int
    log: Transitions | None  # None if it is of no use
    is_control: bool


@dataclass(kw_only=True, eq=False)
class NetworkLearner(Learner):
    action_spaces: ClassVar[tuple[type, ...]]
    reward_sizes: ClassVar[tuple[float, float]] = (0.1, 0.1)  # the Huber loss overlooks errors far above 1
    log: str = "ignore"
    learning_rate: float = option(0.0015, high=1)
    batch_size: int = 128
    width: int = 64
    offline_steps: int = 1000
    max_rows: int = 100_000
    gamma: float | None = None

    def check_actions(self, space: Space[Any]) -> None:
        """Stable-Baselines3 also needs actions that count from 0, and a Box with bounds."""
        is_usable = space.is_bounded() if isinstance(space, spaces.Box) else len(space.shape or ()) < 2
        if not (isinstance(space, self.action_spaces) and is_usable) or np.any(getattr(space, "start", 0)):
            name = next(name for name, kind in LEARNER_CLASSES.items() if isinstance(self, kind))
            raise ValueError(
                f"{name} cannot play the actions {space}. sac plays a Box with bounds, dqn a Discrete from 0, "
                "off-policy either, and ppo also a flat MultiDiscrete or MultiBinary"
            )

    def _check(self, uses_of_the_log: tuple[str, ...], **whole_numbers: int) -> None:
        if self.log not in uses_of_the_log:
            raise unknown_name("log", self.log, uses_of_the_log)
        check_options(self)
        if self.gamma is not None:
            check_option("gamma", self.gamma, 1, may_be_zero=True)
        least = {"batch_size": 2, "width": 1, "offline_steps": 0, "max_rows": 1} | whole_numbers
        for name, low in least.items():
            setattr(self, name, whole_number(name, getattr(self, name), low, LIMITS.get(name, MAX_WHOLE)))

    def _model(self, algorithm: type[ModelT], problem: _Problem, seed: int, **settings: Any) -> ModelT:
        # Elsewhere regret is undiscounted, and the observation holds the step.
        gamma = (DISCOUNT if problem.is_control else 1.0) if self.gamma is None else self.gamma
        network = {"net_arch": [self.width] * 2, "optimizer_kwargs": {"fused": True}}  # fused is faster on a CPU too
        settings = {"learning_rate": self.learning_rate, "batch_size": self.batch_size, "gamma": gamma} | settings
        model = algorithm("MlpPolicy", problem.env, policy_kwargs=network, seed=seed, device="cpu", **settings)
        model.set_logger(Logger(None, []))  # or it makes a folder for each run
        return model

    def _problem(self, env: GymEnv, steps: int) -> _Problem:
        if not _suits_a_network(env.observation_space):
            env = FlattenObservation(env)
        _, info = env.reset()
        log = None if self.log == "ignore" else (info["offline_data"].transitions(self.max_rows) or None)
        sample = log
        random_steps = min(steps // 20, sample_size(info))
        if log is None and random_steps:
            sample = _random_steps(env, random_steps)
            steps -= random_steps
        is_control = info["kind"] == "control"
        scale = control_scale(sample, self.reward_sizes) if is_control else reward_scale(info, sample)
        return _Problem(
            env=TransformReward(env, lambda reward: float(scale(reward))),
            steps=steps,
            log=None if log is None else replace(log, rewards=scale(log.rewards)),
            is_control=is_control,
        )

    def _learn_off_policy(self, problem: _Problem, new_model: Callable[..., DQN | SAC], auto: type[WithRival]) -> None:
        """`new_model` takes a subclass of its algorithm, or None, and the log that it is to start from, or None."""
        if problem.log is not None and self.log == "auto":
            rival, learns = self._rival(problem.log, problem.is_control, partial(new_model, None, problem.log))
            model = new_model(auto, None)
            assert isinstance(model, WithRival)
            model.set_rival(rival, problem.log, learns)
            model.learn(problem.steps)
            return
        model = new_model(None, problem.log)
        if problem.log is not None:
            online = copy.deepcopy(model.replay_buffer) if self.log == "balanced" else None  # while it is empty
            buffer = from_log.pretrain(model, problem.log, self.offline_steps)
            if self.log == "finetune":
                buffer.reset()
            elif online:
                model.replay_buffer = from_log.BalancedBuffer(online, buffer)
        model.learn(problem.steps)

    def _rival(self, log: Transitions, may_clone: bool, new_model: Callable[[], DQN | SAC]) -> tuple[DQN | SAC, bool]:
        # Where a log has the steps of a policy, they show too little of the other actions for their values.
        if may_clone and from_log.finds_policy(clone := new_model(), log, self.offline_steps):
            return clone, False
        model = new_model()
        from_log.pretrain(model, log, self.offline_steps)
        return model, True


def _suits_a_network(space: Space[Any]) -> bool:
    is_vector = isinstance(space, spaces.Box | spaces.MultiDiscrete) and len(space.shape) == 1
    return (is_vector or isinstance(space, spaces.Discrete)) and not np.any(getattr(space, "start", 0))


def _buffer_size(problem: _Problem, log: Transitions | None) -> int:
    return min(problem.steps, MAX_BUFFER) + (0 if log is None else len(log)) + 1


def _random_steps(env: GymEnv, steps: int) -> Transitions:
    rows = []
    observation, _ = env.reset()
    for _ in range(steps):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, following, terminated, truncated, math.nan))
        observation = env.reset()[0] if terminated or truncated else following
    return Transitions(*map(np.array, zip(*rows, strict=True)))


@dataclass(kw_only=True, eq=False)
class DQNLearner(NetworkLearner):
    action_spaces = (spaces.Discrete,)
    online_steps: int = 2000  # of the gradient, and at most one for each step of the env
    target_steps: int = 50  # of the gradient, between updates of the target network
    exploration_fraction: float = option(0.05, high=1)
    exploration_final_eps: float = option(0.005, high=1, may_be_zero=True)
    warm_eps: float = option(0.02, high=1, may_be_zero=True)  # where ε starts after training on the log

    def __post_init__(self) -> None:
        self._check(OFF_POLICY_USES, online_steps=1, target_steps=1)

    def learn(self, env: GymEnv, steps: int, seed: int) -> None:
        problem = self._problem(env, steps)
        self._learn_off_policy(problem, partial(self._dqn, problem, seed), DQNWithRival)

    def _dqn(self, problem: _Problem, seed: int, subclass: type[DQN] | None, log: Transitions | None) -> DQN:
        train_freq = max(1, problem.steps // self.online_steps)
        return self._model(
            subclass or DQN,
            problem,
            seed,
            learning_rate=LinearSchedule(self.learning_rate, self.learning_rate / 10, 1.0),
            buffer_size=_buffer_size(problem, log),
            learning_starts=0,
            train_freq=train_freq,
            target_update_interval=self.target_steps * train_freq,
            exploration_fraction=self.exploration_fraction,
            exploration_initial_eps=1.0 if log is None else self.warm_eps,
            exploration_final_eps=self.exploration_final_eps,
        )


@dataclass(kw_only=True, eq=False)
class SACLearner(NetworkLearner):
    action_spaces = (spaces.Box,)
    reward_sizes = (0.5, 10.0)  # its entropy term adapts to these
    learning_rate: float = option(0.003, high=1)
    gradient_steps: int = 2  # for each step of the env
    tau: float = option(0.02, high=1)

    def __post_init__(self) -> None:
        self._check(OFF_POLICY_USES, gradient_steps=1)

    def learn(self, env: GymEnv, steps: int, seed: int) -> None:
        problem = self._problem(env, steps)
        self._learn_off_policy(problem, partial(self._sac, problem, seed), SACWithRival)

    def _sac(self, problem: _Problem, seed: int, subclass: type[SAC] | None, log: Transitions | None) -> SAC:
        settings = {"gradient_steps": self.gradient_steps, "tau": self.tau, "buffer_size": _buffer_size(problem, log)}
        return self._model(subclass or SAC, problem, seed, learning_starts=0, **settings)


@dataclass(kw_only=True, eq=False)
class OffPolicyLearner(NetworkLearner):
    """The learner `off-policy`, which is `sac` or `dqn` as the actions need. Its options are those that they share."""

    action_spaces = (spaces.Box, spaces.Discrete)
    learning_rate: float | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self._check(OFF_POLICY_USES)

    def learn(self, env: GymEnv, steps: int, seed: int) -> None:
        learner = SACLearner if isinstance(env.action_space, spaces.Box) else DQNLearner
        learner(**given_only(**vars(self))).learn(env, steps, seed)


@dataclass(kw_only=True, eq=False)
class PPOLearner(NetworkLearner):
    action_spaces = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    learning_rate: float = option(0.01, high=1)
    offline_steps: int = 300
    n_steps: int = 128
    n_epochs: int = 4
    gae_lambda: float = option(0.5, high=1, may_be_zero=True)
    ent_coef: float = option(0.0, high=100, may_be_zero=True)

    def __post_init__(self) -> None:
        self._check(("ignore", "clone"), n_steps=2, n_epochs=1)

    def learn(self, env: GymEnv, steps: int, seed: int) -> None:
        problem = self._problem(env, steps)
        model = self._model(
            PPO,
            problem,
            seed,
            n_steps=self.n_steps,
            batch_size=min(self.batch_size, self.n_steps),
            n_epochs=self.n_epochs,
            gae_lambda=self.gae_lambda,
            ent_coef=self.ent_coef,
        )
        if problem.log is not None:
            from_log.clone(model, problem.log, self.offline_steps, self.learning_rate)
        model.learn(problem.steps)


LEARNER_CLASSES: dict[str, type[Learner]] = {
    "dqn": DQNLearner,
    "sac": SACLearner,
    "off-policy": OffPolicyLearner,
    "ppo": PPOLearner,
}
