"""A sequential test of whether what a DQN learnt from the log still predicts the online steps."""

import copy
import math

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

from offline_bandit_env import Transitions
from offline_bandit_env.checks import Flags, Floats, Integers

# Where a log has misled, the temporal-difference (TD) errors are lower by this many standard deviations, as its best
# actions disappoint, and have this many times the variance.
SHORTFALL = 0.4
VARIANCE_RATIO = 1.4
THRESHOLD = math.log(1000)  # on the log-likelihood ratio
STEPS_PER_LOOK = 20


class LogCheck(BaseCallback):
    """Ends `learn` with the episode in which the TD errors of the pretrained network's choices stop fitting the log."""

    def __init__(self, model: DQN, log: Transitions, sigma: float) -> None:
        super().__init__()
        self.has_failed = False
        self._network = copy.deepcopy(model.q_net)
        errors, is_greedy = self._td_errors(
            log.observations, log.actions, log.rewards, log.next_observations, log.terminated
        )
        rows = np.arange(len(errors))
        begins = np.append(True, (log.terminated | log.truncated)[:-1])
        steps = rows - np.maximum.accumulate(rows * begins)
        is_usual = is_greedy | ~is_greedy.any()
        self._usual_errors = errors[is_usual]
        self._usual_steps = steps[is_usual]  # counted from 0 in each episode
        self._sigma = sigma
        self._calibrate(math.inf)
        self._episode_steps = 0
        self._log_ratio = 0.0
        self._recent: list[list[np.ndarray]] = []  # the steps since the last look

    def _calibrate(self, time_limit: float) -> None:
        """The network fits some steps better than others, so only those that the env reaches are compared."""
        usual = self._usual_errors[self._usual_steps < time_limit]
        if len(usual):
            self._mean = float(usual.mean())
            self._sd = max(float(usual.std()), self._sigma)  # the network may have memorised the log's noise

    def _td_errors(
        self, observations: np.ndarray, actions: Integers, rewards: Floats, next_observations: np.ndarray, ends: Flags
    ) -> tuple[Floats, Flags]:
        """Each step's, and whether its action is the one that the network would take."""
        with torch.no_grad():
            values = self._network(torch.as_tensor(observations)).numpy()
            next_values = self._network(torch.as_tensor(next_observations)).numpy()
        targets = rewards + np.where(ends, 0, next_values.max(axis=1))
        return targets - values[np.arange(len(actions)), actions], values.argmax(axis=1) == actions

    def _on_step(self) -> bool:
        actions, rewards, following, dones = (self.locals[name] for name in ("actions", "rewards", "new_obs", "dones"))
        (info,) = self.locals["infos"]
        terminated = dones & (not info["TimeLimit.truncated"])
        self._episode_steps += 1
        if info["TimeLimit.truncated"]:
            self._calibrate(self._episode_steps)
        if dones[0]:  # "new_obs" is by now the next episode's first
            following = info["terminal_observation"][None]
            self._episode_steps = 0
        self._recent.append([vars(self.model)["_last_obs"], actions, rewards, following, terminated])
        if len(self._recent) == STEPS_PER_LOOK:
            errors, is_greedy = self._td_errors(*map(np.concatenate, zip(*self._recent, strict=True)))
            self._recent.clear()
            z = (errors[is_greedy] - self._mean) / self._sd
            misled = (z + SHORTFALL) ** 2 / VARIANCE_RATIO + math.log(VARIANCE_RATIO)
            self._log_ratio += float((z**2 - misled).sum()) / 2
        self.has_failed |= self._log_ratio > THRESHOLD
        return not (self.has_failed and dones[0])  # to abandon an episode would hide its regret
