"""A trained Stable-Baselines3 model as an agent."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy

from agents.policies.agent import reseed


class SB3Agent:
    """Plays a trained model, or its policy. It learns no more.

    A model with a distribution over the arms, such as PPO, samples from it as in training, unless `deterministic`.
    Other models take their best action. `horizon` is the one trained for, and is read from the model's env if it
    still has one.
    """

    def __init__(
        self, model: BaseAlgorithm | BasePolicy, *, deterministic: bool = False, horizon: int | None = None
    ) -> None:
        self._normaliser = None
        if isinstance(model, BaseAlgorithm):
            self._normaliser, env = model.get_vec_normalize_env(), model.get_env()
            if horizon is None and env is not None:
                with suppress(OSError, EOFError):  # its worker processes may have been closed
                    horizon = env.get_attr("horizon", 0)[0] if env.has_attr("horizon") else None
            model = model.policy
        if not isinstance(model, BasePolicy):
            raise ValueError(f"SB3Agent needs a Stable-Baselines3 model, not {model!r:.80}")
        self.policy, self.deterministic, self.horizon = model, deterministic, horizon
        self._rng = np.random.Generator(np.random.SFC64(0))
        self._recurrent_state: Any = None

    def reset(self, info: Mapping[str, Any], seed: int | None = None) -> None:
        n_arms, trained_arms = len(info["offline_counts"]), getattr(self.policy.action_space, "n", 0)
        if trained_arms != n_arms:
            raise ValueError(f"the model was trained for {trained_arms} arms, but the env has {n_arms}")
        if self.horizon not in (None, info["horizon"]):
            raise ValueError(
                f"the model was trained for a horizon of {self.horizon:,}, but the env has {info['horizon']:,}"
            )
        self.policy.set_training_mode(False)
        self._recurrent_state = None
        reseed(self._rng, seed)

    def act(self, observation: Any) -> int:
        if (shape := self.policy.observation_space.shape) != np.shape(observation):
            raise ValueError(
                f"the model reads observations of shape {shape}, but the env gives {np.shape(observation)}; "
                "wrap the env as in training"
            )
        if self._normaliser is not None:
            observation = self._normaliser.normalize_obs(observation)
        if not (hasattr(self.policy, "get_distribution") or isinstance(self.policy, DQNPolicy)):
            return int(self.policy.predict(observation, deterministic=True)[0])
        return int(self.act_on_many(np.asarray(observation)[None])[0])

    def update(self, action: int, reward: float) -> None:
        """The next observation holds the reward already."""

    def act_on_many(self, observations: Any) -> Any:
        """An arm for each row. The agent's own generator samples and breaks ties, so a seed repeats a run."""
        policy: Any = self.policy
        with torch.inference_mode():
            inputs = torch.as_tensor(observations, dtype=torch.float32, device=policy.device)
            is_q = isinstance(policy, DQNPolicy)
            scores = (policy.q_net(inputs) if is_q else self._logits(inputs)).cpu().numpy()
        if np.isnan(scores).any():
            raise ValueError("the model's output is NaN; its training may have diverged")
        if is_q or self.deterministic:
            scores = np.where(scores == scores.max(axis=1, keepdims=True), 0.0, -np.inf)
        return (scores + self._rng.gumbel(size=scores.shape)).argmax(axis=1)

    def _logits(self, inputs: torch.Tensor) -> Any:
        policy: Any = self.policy
        if hasattr(policy, "lstm_actor"):
            hidden = self._recurrent_state or (inputs.new_zeros(policy.lstm_hidden_state_shape),) * 2
            distribution, self._recurrent_state = policy.get_distribution(inputs, hidden, inputs.new_zeros(1))
            return distribution.distribution.logits
        if type(policy).get_distribution is not ActorCriticPolicy.get_distribution:
            return policy.get_distribution(inputs).distribution.logits
        # The layers are called directly, as building torch's distribution would take most of the time.
        return policy.action_net(policy.mlp_extractor.forward_actor(policy.pi_features_extractor(inputs)))
