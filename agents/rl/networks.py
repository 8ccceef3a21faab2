"""Networks that treat the arms alike. Saved models name these layers, so a change needs a new format version."""

import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn

from offline_bandit_env.bandit.env import ARM_FEATURES

WIDTH = 48


class _ArmEncoder(nn.Module):
    """One encoder for every arm, then a layer that sets each arm beside the pool of all arms."""

    def __init__(self) -> None:
        super().__init__()
        self.alone = nn.Sequential(nn.Linear(ARM_FEATURES + 1, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU())
        self.own = nn.Linear(WIDTH, WIDTH)
        self.pooled = nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def forward(self, observations: Tensor) -> Tensor:
        """From (batch, 5K + 1) to (batch, K, WIDTH)."""
        arms = observations[:, :-1].reshape(len(observations), -1, ARM_FEATURES)
        clock = observations[:, None, -1:].expand(-1, arms.shape[1], 1)
        alone = self.alone(torch.cat([arms, clock], dim=2))
        pool = torch.cat([alone.mean(dim=1), alone.amax(dim=1)], dim=1)
        return nn.functional.silu(self.own(alone) + self.pooled(pool)[:, None])


def _arm_scores() -> nn.Module:
    return nn.Sequential(_ArmEncoder(), nn.Linear(WIDTH, 1), nn.Flatten())


class _ActorAndCritic(nn.Module):
    def __init__(self, n_arms: int) -> None:
        super().__init__()
        self.latent_dim_pi = n_arms
        self.latent_dim_vf = WIDTH
        self.actor = _arm_scores()
        self.critic = _ArmEncoder()

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(observations), self.forward_critic(observations)

    def forward_actor(self, observations: Tensor) -> Tensor:
        logits: Tensor = self.actor(observations)
        return logits

    def forward_critic(self, observations: Tensor) -> Tensor:
        encoded: Tensor = self.critic(observations)
        return encoded.mean(dim=1)


class SharedArmPolicy(ActorCriticPolicy):
    """An actor-critic policy for PPO or A2C whose weights are shared between the arms (permutation-equivariant).

    It reads the observation of the K-armed env, and cannot learn that one position is the best. Use it in place of
    "MlpPolicy", as in `PPO(SharedArmPolicy, env)`. Stable-Baselines3 calls the constructor.
    """

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = _ActorAndCritic(self.features_dim // ARM_FEATURES)  # type: ignore[assignment]

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.action_net = nn.Identity()  # a dense head would tell the arms apart again


class SharedArmQPolicy(DQNPolicy):
    """The counterpart of `SharedArmPolicy` for DQN, as in `DQN(SharedArmQPolicy, env)`."""

    def make_q_net(self) -> QNetwork:
        """Build the network that scores every arm with the same weights. Stable-Baselines3 calls it."""
        network = super().make_q_net()
        network.q_net = nn.Sequential(_arm_scores()).to(self.device)
        return network
