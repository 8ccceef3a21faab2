"""Train a baseline on a family of instances, and load the folder that this leaves, in which no file holds code."""

import copy
import io
import json
import os
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TransformReward
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback, EveryNTimesteps
from stable_baselines3.common.logger import configure
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from agents.rl.agent import SB3Agent, one_thread, problems_of
from agents.rl.networks import SharedArmPolicy, SharedArmQPolicy
from agents.storage import check_format, find_latest, new_run_folder, to_json, write_atomically
from offline_bandit_env.bandit.env import observation_space
from offline_bandit_env.checks import MAX_ARMS, MAX_HORIZON, unknown_name, whole_number
from offline_bandit_env.contextual.env import context_space
from offline_bandit_env.core import GymEnv, OfflineEnv
from offline_bandit_env.scenarios import ALL_SCENARIOS, make_env

MODEL_FORMAT = "offline-bandit-model"
MODEL_VERSION = 4
DESCRIPTION = "model.json"
WEIGHTS = "weights.npz"

TRAINING_ENVS = 64
# Training seeds lie below 2³⁰, those of the evaluations below 2³¹, and the benchmark's above that.
MAX_TRAINING_SEED = 2**30 // TRAINING_ENVS - 1
FIRST_EVALUATION_SEED = 2**30
MAX_TRAINING_STEPS = 10**10
MAX_TRAINED_ARMS = 256  # a rollout of more fills the memory
EVALUATIONS = 10
MAX_STEPS_BETWEEN_CHECKPOINTS = 500_000
EVALUATION_ROUNDS = 40_000

# Each Stable-Baselines3 class, with its network that treats the arms alike.
ALGORITHMS: dict[str, tuple[type[BaseAlgorithm], type[BasePolicy]]] = {
    "ppo": (PPO, SharedArmPolicy),
    "a2c": (A2C, SharedArmPolicy),
    "dqn": (DQN, SharedArmQPolicy),
}
# A reward's noise is several times the gaps between arms. A short credit window (γ and λ) keeps the noise
# of later rounds out of each estimate, and a decaying learning rate averages out the rest.
_SHARED_SETTINGS: dict[str, Any] = {"gamma": 0.9, "learning_rate": LinearSchedule(2e-3, 0.0, 1.0)}
_PPO_UPDATES = {"n_steps": 32, "batch_size": 512, "n_epochs": 2, "normalize_advantage": False}
_DQN_UPDATES = {"batch_size": 512, "train_freq": 2, "learning_starts": 2_000, "target_update_interval": 5_000}
_SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": {"gae_lambda": 0.3, "ent_coef": 0.02, **_PPO_UPDATES},  # with less entropy, some seeds stay greedy
    "a2c": {"gae_lambda": 0.3, "n_steps": 8, "ent_coef": 0.003},
    "dqn": {"exploration_fraction": 0.3, **_DQN_UPDATES},
}


def _policy_class(algorithm: str, network: str) -> type[BasePolicy]:
    if algorithm not in ALGORITHMS:
        raise unknown_name("algorithm", algorithm, ALGORITHMS)
    model_class, shared = ALGORITHMS[algorithm]
    networks = {"shared": shared, "mlp": model_class.policy_aliases["MlpPolicy"]}
    if network not in networks:
        raise unknown_name("network", network, networks)
    return networks[network]


class Training:
    """One training run, in a new numbered folder under `out`. With None, the network suits the env."""

    def __init__(self, env: OfflineEnv, algorithm: str, network: str | None, steps: int, seed: int, out: Path) -> None:
        spec = env.problem_spec
        network = network or ("shared" if spec.kind == "bandit" else "mlp")
        policy = _policy_class(algorithm, network)
        if spec.episodic:
            raise ValueError("train makes a frozen network for a bandit. In an MDP, run the learner dqn, sac or ppo")
        if spec.kind == "contextual" and network == "shared":
            raise ValueError("the shared network reads statistics of each arm, so contexts need the network mlp")
        self._steps = whole_number("steps", steps, 1, MAX_TRAINING_STEPS)
        seed = whole_number("seed", seed, 0, MAX_TRAINING_SEED)
        whole_number("the number of arms for training", len(spec.action_names), 2, MAX_TRAINED_ARMS)
        self._env = env
        self._trained_on = problems_of(env)
        self.folder = new_run_folder(out)
        self.description = {**env.given_arguments, **spec.sizes, "kind": spec.kind, "horizon": env.horizon}
        self.description |= {"algorithm": algorithm, "network": network, "seed": seed}
        envs = VecMonitor(DummyVecEnv([partial(_in_units_of_sigma, env)] * TRAINING_ENVS))
        model_class, _ = ALGORITHMS[algorithm]
        settings = _SHARED_SETTINGS | _SETTINGS[algorithm]
        # Env i takes the seed plus i, so a stride keeps the instances of two runs apart.
        self.model = model_class(policy, envs, seed=seed * TRAINING_ENVS, device="cpu", **settings)

    def hindsight_warning(self, name: str) -> str | None:
        if self._env.problem_spec.kind == "contextual":
            return (
                "the network sees each context, but neither the log nor past rewards. It can learn one fixed problem, "
                "on which its regret is then hindsight, and not a family that draws new parameters."
            )
        if self._trained_on:
            return (
                f"{name} is one instance, so the network will memorise its best arm, and its regret on that instance "
                "is hindsight. For a fair comparison, train on a family."
            )
        return None

    def run(self, report: Callable[[int, float], None]) -> None:
        """Calls `report(steps, regret)` at each evaluation. The folder has the latest weights however this ends."""
        self.model.set_logger(configure(str(self.folder / "tensorboard"), ["tensorboard"]))
        self._started = time.perf_counter()
        period = min(max(self._steps // EVALUATIONS, 5_000), MAX_STEPS_BETWEEN_CHECKPOINTS)

        def checkpoint(*_: object) -> bool:
            regret = self._evaluate()
            self.description["evaluation_regret"] = regret
            self.model.logger.record("eval/regret", regret)
            self.model.logger.dump(self.model.num_timesteps)
            self._save()
            report(self.model.num_timesteps, regret)
            return True  # training goes on

        try:
            checkpoint()
            with one_thread():
                self.model.learn(self._steps, [RegretCallback(), EveryNTimesteps(period, ConvertCallback(checkpoint))])
            checkpoint()
        finally:
            self._save()
            self.model.logger.close()

    def _save(self) -> None:
        self.description |= {"steps": self.model.num_timesteps, "seconds": time.perf_counter() - self._started}
        weights = io.BytesIO()
        np.savez(weights, **{name: tensor.numpy() for name, tensor in self.model.policy.state_dict().items()})
        write_atomically(self.folder / WEIGHTS, weights.getvalue())  # first, so that a description always has them
        stored = {"format": MODEL_FORMAT, "version": MODEL_VERSION, **self.description, "trained_on": self._trained_on}
        write_atomically(self.folder / DESCRIPTION, to_json(stored).encode())

    def _evaluate(self) -> float:
        episodes = int(np.clip(EVALUATION_ROUNDS // self._env.horizon, 4, 200))
        envs = DummyVecEnv([partial(copy.copy, self._env)] * episodes)
        seeds = envs.seed(FIRST_EVALUATION_SEED)
        observations = envs.reset()
        with SB3Agent(self.model.policy).playing_many(envs.reset_infos, seeds) as act:
            for _ in range(self._env.horizon):
                observations, _, _, infos = envs.step(act(np.asarray(observations)))
        return float(np.mean([info["cumulative_regret"] for info in infos]))


def _in_units_of_sigma(env: OfflineEnv) -> GymEnv:
    own = copy.copy(env)
    return TransformReward(own, lambda reward: float(reward) / own.current_draw.info["sigma"])


class RegretCallback(BaseCallback):
    """A Stable-Baselines3 callback that logs "rollout/regret", the mean since the last entry. It ignores `verbose`."""

    def _on_step(self) -> bool:
        for done, info in zip(self.locals["dones"], self.locals["infos"], strict=True):
            if not done:
                continue
            if "cumulative_regret" not in info:
                raise ValueError(
                    "RegretCallback needs the regret in each step's info, which a learner's env hides. Leave it out "
                    "there, as the benchmark logs the regret itself"
                )
            self.logger.record_mean("rollout/regret", info["cumulative_regret"])
        return True


def load_agent(folder: str | os.PathLike[str], *, deterministic: bool = False) -> SB3Agent:
    """Load a network that `offline-bandit train` saved, as an agent. No pickled code is run.

    Args:
        folder: The training's numbered folder, or the folder that was given as `--out`, for its latest training.
        deterministic: Whether the agent takes its most probable action, in place of sampling one.
    """
    file = find_latest(Path(folder), DESCRIPTION, "trained model")
    try:
        description = upgrade(json.loads(file.read_bytes()))
        n_arms = whole_number("n_arms", description["n_arms"], 2, MAX_ARMS)
        horizon = whole_number("horizon", description["horizon"], 1, MAX_HORIZON)
        problems = description["trained_on"]
        trained_on = None if problems is None else [dict(problem) for problem in problems]
        build = _policy_class(description["algorithm"], description["network"])
        has_contexts = description["kind"] == "contextual"
        space = context_space(description["n_features"]) if has_contexts else observation_space(n_arms)
        policy = build(space, Discrete(n_arms), ConstantSchedule(0.0))
        with np.load(file.with_name(WEIGHTS), allow_pickle=False) as weights:
            policy.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        if not all(tensor.isfinite().all() for tensor in policy.parameters()):
            raise ValueError("some weights are NaN or infinite")
    except (ValueError, KeyError, TypeError, OSError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot load the model in {file.parent}: {error}") from error
    agent = SB3Agent(policy, deterministic=deterministic, horizon=None if has_contexts else horizon)
    agent.trained_on = trained_on
    return agent


def upgrade(description: dict[str, Any]) -> dict[str, Any]:
    """The description in today's version. `trained_on` is None if the problem is not known."""
    check_format(description, MODEL_FORMAT, MODEL_VERSION)
    if description["version"] < 4:  # of its problem, only the name of a built-in scenario can be compared
        scenario = description.get("scenario")
        description = description | {
            "kind": "contextual" if "n_features" in description else "bandit",
            "trained_on": problems_of(make_env(scenario)) if scenario in ALL_SCENARIOS else None,
        }
    return description | {"version": MODEL_VERSION}
