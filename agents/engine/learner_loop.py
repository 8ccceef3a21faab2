"""The run of a learner, which steps an env that hides the truth and counts the steps."""

import copy
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from statistics import fmean
from typing import NoReturn, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv

from agents.adapter import check_parameters, seeded_globally
from agents.custom import Learner
from agents.engine.metrics import MeasuredRun, is_delayed
from offline_bandit_env.checks import whole_number
from offline_bandit_env.core import GymEnv, Info, Wrapper, copied, offline_env_in, wrappers_of
from offline_bandit_env.data import NO_CONTEXT, learner_space

# Of a run's steps, so many may lie in abandoned episodes. A checker, or each call of a library's `learn`, leaves a few.
MAX_ABANDONED_SHARE = 0.1
MAX_ABANDONED_OF_A_SHORT_RUN = 20
EVALUATION_OFFSET = 2**30  # from a run's seed, and far more than the number of runs
MAX_EVALUATION_EPISODES = 10**6
MAX_POINT = 1e38  # TensorBoard keeps single precision
FIRST_REPORT_SECONDS = 2.0
REPORT_SECONDS = 15.0
_last_report = -REPORT_SECONDS  # of this process, so that many short runs do not each print a line


class _RunIsOver(BaseException):
    """Stops a learner that would go on, as PPO does to fill its rollout. No `except Exception` catches it."""


class LearnerEnv(gymnasium.Env[object, object]):
    """An episodic env of one run's problem. It is no wrapper, so that `unwrapped` leads nowhere."""

    def __init__(self, run: MeasuredRun, seed: int) -> None:
        self.observation_space = copy.deepcopy(learner_space(run.env))
        self.action_space = copy.deepcopy(run.env.action_space)
        self.action_space.seed(seed)
        self.observation_space.seed(seed)
        self.np_random = np.random.default_rng([seed, 1])  # for wrappers, and apart from the spaces' stream
        self._run = run
        self._inner = offline_env_in(run.env)
        self._calls = self._inner.calls
        self._abandoned_steps = 0
        self._last_reset = 0  # in the run's steps
        self._episode_info: Info = {}  # the online env's own, such as an action mask
        self._wrappers: list[Wrapper] = []  # the learner's own, of the last reset
        self._info = run.first_info  # as it must be behind those
        self._observation = run.first_observation
        self._is_under_way = False  # whether the learner may step
        self._report_at = max(time.monotonic() + FIRST_REPORT_SECONDS, _last_report + REPORT_SECONDS)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        """Start the next episode. The run's own seed fixes the problem and the noise, whatever is given here."""
        wrappers = self._calling_wrappers()
        if wrappers != self._wrappers:
            self._wrappers = wrappers
            self._info = self._run.log.info(wrappers)
        if self._run.spec.episodic and self._run.steps > self._last_reset:
            self._check_sole_use()
            # Or else a learner could drop the episodes that start badly, which have no regret of their own to show it.
            goes_on = self._is_under_way and self._run.spec.kind == "control"
            if not goes_on:
                self._count_if_abandoned()
                self._observation, info = self._run.reset()
                self._keep_info(info)
                self._calls = self._inner.calls
        self._last_reset = self._run.steps
        self._is_under_way = True
        info = copied(self._info, shares_large=seed is None)
        info.update(self._episode_info)
        return self._seen(self._observation), info

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, Info]:
        """Take one of the run's steps. The info is empty, unless it is an online env's own."""
        run = self._run
        if run.steps == run.horizon:
            raise _RunIsOver
        run.place.round = run.steps + 1
        if not self._is_under_way:
            raise ValueError("call env.reset() before each episode; in a bandit, every step ends one")
        self._check_sole_use()
        before = self._observation
        self._observation, reward, terminated, truncated, info = run.step(action)
        self._calls = self._inner.calls
        if is_delayed(run.spec, info):
            raise ValueError("a learner takes each reward as that of its step, so it cannot play delayed rewards")
        if run.place.is_watched and time.monotonic() > self._report_at:
            self._report()
        if not run.spec.episodic:
            self._is_under_way = False
            return self._seen(before), reward, True, False, {}
        self._is_under_way = not (terminated or truncated)
        self._keep_info(info)
        return self._seen(self._observation), reward, terminated, truncated, dict(self._episode_info)

    def record(self, name: str, value: SupportsFloat) -> None:
        """Add a point to a curve of the learner's own, at the run's current step."""
        if not isinstance(name, str) or not name.strip() or name in ("regret", "return"):
            raise ValueError(f"a curve's name is a text other than 'regret' and 'return', not {name!r:.80}")
        try:
            number = float(value.item() if hasattr(value, "item") else value)  # of NumPy or torch
        except (TypeError, ValueError, RuntimeError):
            raise ValueError(f"a point of the curve {name!r} must be one number, not {value!r:.80}") from None
        if abs(number) < MAX_POINT:  # a loss that has diverged must not end the benchmark
            self._run.record(name, number)

    def evaluate(self, policy: Callable[[object], object], episodes: int = 10) -> None:
        """Record the mean return of `policy(observation)` on a copy of the env, always from the same seed."""
        check_parameters("the policy to evaluate", policy, "observation")
        episodes = whole_number("episodes", episodes, 1, MAX_EVALUATION_EPISODES)
        twin = self._inner.for_evaluation()
        seed = (self._run.place.seed + EVALUATION_OFFSET) % 2**32
        with closing(twin), seeded_globally(seed):
            env = copy.deepcopy(self._run.env, {id(self._inner): twin})  # the wrappers, around the twin
            self.record("evaluation_return", fmean(islice(self._returns_of(policy, env, seed), episodes)))

    def _returns_of(self, policy: Callable[[object], object], env: GymEnv, seed: int) -> Iterator[float]:
        inner = offline_env_in(env)
        observation, _ = env.reset(seed=seed)
        while True:
            before = inner.episode_return  # a bandit's rounds share one episode
            for _ in range(self._run.horizon if self._run.spec.episodic else 1):
                observation, _, terminated, truncated, _ = env.step(policy(self._seen(observation)))
                if terminated or truncated:
                    break
            yield inner.episode_return - before
            if terminated or truncated or self._run.spec.episodic:
                observation, _ = env.reset()

    def _keep_info(self, info: Info) -> None:
        if self._run.spec.kind == "control":
            self._episode_info = {name: value for name, value in info.items() if name != "offline_data"}

    def __reduce__(self) -> NoReturn:
        raise ValueError("a learner's env cannot be copied or sent to another process, as every step must be counted")

    def _check_sole_use(self) -> None:
        if self._inner.calls != self._calls:
            raise ValueError(
                "the env that was given to benchmark was reset or stepped from outside, which spoils the run. For "
                "evaluation, call env.evaluate(policy), or make another with gym.make"
            )

    def _count_if_abandoned(self) -> None:
        """A learner that never leaves the first steps of an episode would dodge the regret of the others."""
        run = self._run
        if not self._is_under_way or run.steps == run.horizon:
            return
        self._abandoned_steps += run.steps - self._last_reset
        if self._abandoned_steps > max(MAX_ABANDONED_SHARE * run.horizon, MAX_ABANDONED_OF_A_SHORT_RUN):
            raise ValueError(
                f"the learner reset episodes before they had ended, which hides regret. They hold "
                f"{self._abandoned_steps:,} of the run's {run.horizon:,} steps, and the limit is a tenth"
            )

    def _calling_wrappers(self) -> list[Wrapper]:
        """Those that `reset` was called through, from the outermost on. Nothing but the stack leads to them."""
        outermost: GymEnv = self
        frame = sys._getframe(2)  # noqa: SLF001
        while frame.f_code.co_name in ("reset", "step") and frame.f_back:
            caller = frame.f_locals.get("self")
            if isinstance(caller, gymnasium.Wrapper) and caller.unwrapped is self:
                outermost = caller
            elif isinstance(caller, SyncVectorEnv) and sum(entry.unwrapped is self for entry in caller.envs) > 1:
                raise ValueError(
                    "a learner's env is in several entries of a vector env, which would share one episode; use one"
                )
            frame = frame.f_back
        return wrappers_of(outermost)

    def _seen(self, observation: object) -> object:
        return copy.copy(NO_CONTEXT if self._run.spec.observes_rewards else observation)

    def _report(self) -> None:
        global _last_report
        _last_report = time.monotonic()
        self._report_at = _last_report + REPORT_SECONDS
        run = self._run
        print(f"{run.place.label} is at step {run.steps:,} of {run.horizon:,} in a run", file=sys.stderr, flush=True)


def play_learner(learner: Learner, run: MeasuredRun) -> None:
    seed = run.place.seed % 2**32  # as NumPy's global generator, and so Stable-Baselines3, needs
    with suppress(_RunIsOver):
        type(learner).learn(learner, LearnerEnv(run, seed), run.horizon, seed)  # an option may be called "learn"
    if run.steps < run.horizon:
        raise ValueError(
            f"the learner returned after step {run.steps:,}, but must take all {run.horizon:,} steps. If it steps a "
            "vector env of Gymnasium's, give that autoreset_mode='SameStep', or its resets count as steps"
        )
