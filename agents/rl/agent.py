"""A trained Stable-Baselines3 model as an agent, and whether it is tested on the problem that it was trained on."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy

from agents.adapter import agent_generator
from agents.core import Info
from agents.rl.networks import SharedArmPolicy, SharedArmQPolicy
from offline_bandit_env.bandit.env import observation_space
from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.core import Observation, OfflineEnv, Streams
from offline_bandit_env.scenarios import ALL_SCENARIOS

NOISE_AT_ONCE = 512  # numbers that an episode draws ahead
_PLAYING = ("reset", "act", "update", "observe", "defer", "recommend")
MISSING_STATISTICS = (
    "this model was trained under VecNormalize, whose statistics are missing. If they scaled its observations, it may "
    "play no better than chance. Load them too: PPO.load(path, env=VecNormalize.load(statistics_path, envs))"
)
# The env arguments that state a problem's truth. A table is too large for that, and is known only as a built-in
# scenario. Stored models hold these records, so a change here needs a new format version.
ProblemArguments: TypeAlias = dict[str, object]

TRUTH_ARGUMENTS = ("online_means", "online_parameters", "transitions", "rewards")  # an instance has them as attributes
OWN_TABLE: ProblemArguments = {"scenario": None}
DRAWS = 20  # a scenario that repeats no problem in so many is taken to draw a new one for each run


class SB3Agent:
    """A trained Stable-Baselines3 model as an agent, which plays without further training.

    Only `SharedArmPolicy` and `SharedArmQPolicy` play other numbers of arms and other horizons than those of their
    training. On the problem that the model was trained on, a benchmark marks its regret as hindsight.

    Args:
        model: A Stable-Baselines3 model, or its policy.
        deterministic: Whether a model that samples its actions, such as PPO, takes the most probable one instead.
        horizon: The horizon that the model was trained for. With None, it is read from the model's env, if it has one.
    """

    plays = ("bandit", "contextual", "mdp")

    def __init__(
        self, model: BaseAlgorithm | BasePolicy, *, deterministic: bool = False, horizon: int | None = None
    ) -> None:
        self.normaliser: VecNormalize | None = None
        self.trained_on: list[ProblemArguments] | None = None  # None if it is unknown
        if isinstance(model, BaseAlgorithm):
            self.normaliser = model.get_vec_normalize_env()
            if self.normaliser is None and _saw_normalised_observations(model):
                warnings.warn(MISSING_STATISTICS, stacklevel=2)
            env = model.get_env()
            if env is not None:
                with suppress(OSError, EOFError):  # its worker processes may have been closed
                    if horizon is None and env.has_attr("horizon"):
                        horizon = env.get_attr("horizon", 0)[0]
                    # Stable-Baselines3 drops the last observation when a trained model is given another env.
                    is_its_training_env = model.num_timesteps == 0 or vars(model)["_last_obs"] is not None
                    if is_its_training_env and env.has_attr("draw_problem"):
                        self.trained_on = problems_played_in(env)
            model = model.policy
        if not isinstance(model, BasePolicy):
            raise ValueError(f"SB3Agent needs a Stable-Baselines3 model, not {model!r:.80}")
        self.policy = model
        self.deterministic = deterministic
        self.horizon = horizon
        self._episodes: _Episodes | None = None

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """An agent with its own episode, which shares the model."""
        models = [value for value in vars(self).values() if isinstance(value, BaseAlgorithm | BasePolicy | VecEnv)]
        twin = copy.copy(self)
        memo.update({id(self): twin} | {id(model): model for model in models})
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    @property
    def can_play_many(self) -> bool:
        """Whether runs can be played side by side, which they cannot if a subclass has changed how it plays."""
        methods = (getattr(type(self), name, None) is getattr(SB3Agent, name, None) for name in _PLAYING)
        return all(methods) and not vars(self).keys() & set(_PLAYING)

    def hindsight_on(self, env: OfflineEnv) -> bool | None:
        return self._trained_arms == len(env.problem_spec.action_names) and was_trained_on(self.trained_on, env)

    def note_on(self, env: OfflineEnv) -> str | None:
        sizes = []
        if self._trained_arms != len(env.problem_spec.action_names):
            sizes.append(f"K = {self._trained_arms:,}")
        if self.horizon not in (None, env.horizon):
            sizes.append(f"T = {self.horizon:,}")
        return f"was trained with {' and '.join(sizes)}" if sizes else None

    def identity(self) -> list[object]:
        weights = [tensor.cpu().numpy() for tensor in self.policy.state_dict().values()]
        scaling = [getattr(self.normaliser, name, None) for name in ("norm_obs", "clip_obs", "epsilon")]
        if self.normaliser is not None and self.normaliser.norm_obs:
            scaling.append(self.normaliser.obs_rms)
        layers = type(self.policy), str(self.policy)
        return [layers, weights, scaling, self.deterministic, self.horizon, self.trained_on]

    def reset(self, info: Info, seed: int | None = None) -> None:
        """Start a run, as in `Agent.reset`. It refuses a number of arms or a horizon that the model cannot play."""
        self._episodes = self._start([info], [seed])

    def act(self, observation: ArrayLike) -> int:
        """Choose the next action with the network, as in `MinUCB.act`."""
        if self._episodes is None:
            raise ValueError("SB3Agent was used before reset(info)")
        with one_thread():
            return int(self._episodes.act(np.asarray(observation)[None])[0])

    def update(self, action: int, reward: float) -> None:
        """Ignore the arguments of `MinUCB.update`, as the model no longer learns and reads only its observations."""

    def observe(
        self, observation: ArrayLike, action: int, reward: float, next_observation: ArrayLike, terminated: bool
    ) -> None:
        """Note where an episode ends, as a recurrent network then forgets it. The arguments are as in `UCBVI.observe`.

        If `act` then gets another observation than `next_observation`, the episode was truncated.
        """
        self.update(action, reward)
        if self._episodes is not None:
            self._episodes.expected = np.array(next_observation)[None]
            if terminated:
                self._episodes.forget()

    @contextmanager
    def playing_many(
        self, infos: Sequence[Info], seeds: Sequence[int | None]
    ) -> Iterator[Callable[[Observation], Integers]]:
        """Gives a function from each episode's observation to its arm. An episode goes as it would alone."""
        with one_thread():
            yield self._start(infos, seeds).act

    @property
    def _trained_arms(self) -> int:
        return int(getattr(self.policy.action_space, "n", 0))

    def _start(self, infos: Sequence[Info], seeds: Sequence[int | None]) -> "_Episodes":
        n_arms = np.shape(infos[0]["offline_counts"])[-1]
        # In an MDP, the horizon is no part of what the network sees.
        horizon = self.horizon if infos[0]["kind"] == "mdp" else infos[0]["horizon"]
        shape = self.policy.observation_space.shape
        if isinstance(self.policy, SharedArmPolicy | SharedArmQPolicy) and self.normaliser is None:
            if n_arms != self._trained_arms:
                shape = observation_space(n_arms).shape
        elif self._trained_arms != n_arms:
            raise ValueError(f"the model was trained for {self._trained_arms} arms, but the env has {n_arms}")
        elif self.horizon not in (None, horizon):
            raise ValueError(f"the model was trained for a horizon of {self.horizon:,}, but the env has {horizon:,}")
        self.policy.set_training_mode(False)
        return _Episodes(self, shape, seeds, infos[0].get("episode_length"))


def _saw_normalised_observations(model: BaseAlgorithm) -> bool:
    """A saved model keeps its last observation, both as the network saw it and as the env gave it."""
    seen = vars(model)["_last_obs"]
    given = vars(model)["_last_original_obs"]
    if not isinstance(given, np.ndarray):
        return False
    if not isinstance(model, OffPolicyAlgorithm):  # it keeps the second only under VecNormalize
        return True
    # Normalised observations are float32, which contexts are not, and centred, which counts cannot be.
    return seen is not None and (seen.dtype != given.dtype or not all(map(model.observation_space.contains, seen)))


class _Episodes:
    """Episodes that share each call of the network. Each has its own generator, to sample and to break ties."""

    def __init__(self, agent: SB3Agent, shape: object, seeds: Sequence[int | None], episode_length: int | None) -> None:
        self._agent = agent
        self._shape = shape  # of an observation
        self._rngs = [agent_generator(seed) for seed in seeds]
        self._noise: list[Floats] = []  # Gumbel noise for the next rounds, last first
        self._episode_length = episode_length  # of an MDP
        self.forget()

    def forget(self) -> None:
        self._recurrent_state: tuple[torch.Tensor, torch.Tensor] | None = None
        self._steps = 0
        self.expected: Observation | None = None  # the next observations, if the episode goes on

    def act(self, observations: Observation) -> Integers:
        is_cut_short = self.expected is not None and not np.array_equal(observations, self.expected)
        if is_cut_short or self._steps == self._episode_length:
            self.forget()
        self._steps += 1
        policy = self._agent.policy
        if observations.shape[1:] != self._shape:
            raise ValueError(
                f"the model reads observations of shape {self._shape}, but the env gives {observations.shape[1:]}; "
                "wrap the env as in training"
            )
        if self._agent.normaliser is not None:
            observations = np.asarray(self._agent.normaliser.normalize_obs(observations))
        if not (isinstance(policy, DQNPolicy) or hasattr(policy, "get_distribution")):
            actions, _ = policy.predict(observations, deterministic=True)
            return actions
        with torch.inference_mode():
            inputs = torch.as_tensor(observations, dtype=torch.float32, device=policy.device)
            outputs = policy.q_net(inputs) if isinstance(policy, DQNPolicy) else self._logits(policy, inputs)
            scores = outputs.cpu().numpy()
        if np.isnan(scores).any():
            raise ValueError("the model's output is NaN; its training may have diverged")
        if isinstance(policy, DQNPolicy) or self._agent.deterministic:
            scores = np.where(scores == scores.max(axis=1, keepdims=True), 0.0, -np.inf)
        if not self._noise:
            size = 1 + NOISE_AT_ONCE // scores.shape[1], scores.shape[1]
            self._noise = list(np.stack([rng.gumbel(size=size) for rng in self._rngs], axis=1)[::-1])
        return np.asarray((scores + self._noise.pop()).argmax(axis=1))  # the Gumbel-max trick samples the softmax

    def _logits(self, policy: Any, inputs: torch.Tensor) -> Any:
        """`policy` is any with `get_distribution`, such as the recurrent ones of sb3-contrib."""
        if hasattr(policy, "lstm_actor"):
            if self._recurrent_state is None:
                layers, _, width = policy.lstm_hidden_state_shape
                zeros = inputs.new_zeros(layers, len(inputs), width)
                self._recurrent_state = (zeros, zeros)
            starts = inputs.new_zeros(len(inputs))
            distribution, self._recurrent_state = policy.get_distribution(inputs, self._recurrent_state, starts)
            return distribution.distribution.logits
        if type(policy).get_distribution is not ActorCriticPolicy.get_distribution:
            return policy.get_distribution(inputs).distribution.logits
        # The layers are called directly, as building torch's distribution would take most of the time.
        features = BasePolicy.extract_features(policy, inputs, policy.pi_features_extractor)
        return policy.action_net(policy.mlp_extractor.forward_actor(features))


@contextmanager
def one_thread() -> Iterator[None]:
    """These networks are too small to gain from more, and spinning threads slow them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def problems_of(env: OfflineEnv) -> list[ProblemArguments] | None:
    """The env's one problem; none if each run has a new one, and None if it draws from among a few."""
    return _problems_drawn(lambda streams: env.draw_problem(streams).instance, env.given_arguments)


def problems_played_in(envs: VecEnv) -> list[ProblemArguments] | None:
    given = envs.get_attr("given_arguments")
    drawn = _problems_drawn(lambda streams: envs.env_method("draw_problem", streams, indices=0)[0].instance, given[0])
    return None if drawn is None else [*drawn, *map(_arguments_of, envs.get_attr("instance"), given)]


def was_trained_on(trained_on: list[ProblemArguments] | None, env: OfflineEnv) -> bool | None:
    tested = problems_of(env)
    if tested == []:
        return False
    if tested is None or trained_on is None:
        return None
    (problem,) = tested
    if problem != OWN_TABLE and problem in trained_on:
        return True
    # A user's table may share rows with any other.
    tables = [trained for trained in trained_on if "scenario" in trained]
    may_overlap = "scenario" in problem and tables and OWN_TABLE in (problem, *tables)
    return None if may_overlap else False


def _problems_drawn(draw: Callable[[Streams], object], given: Mapping[str, object]) -> list[ProblemArguments] | None:
    distinct: list[ProblemArguments] = []
    for seed in range(DRAWS):
        problem = _arguments_of(draw(Streams.of(seed)), given)
        if problem not in distinct:
            distinct.append(problem)
    if len(distinct) == DRAWS:
        return []
    return distinct if len(distinct) == 1 else None


def _arguments_of(instance: object, given: Mapping[str, object]) -> ProblemArguments:
    arrays = {name: getattr(instance, name, None) for name in TRUTH_ARGUMENTS}
    truth: ProblemArguments = {name: array.tolist() for name, array in arrays.items() if array is not None}
    scenario = str(given.get("scenario"))
    return truth or ({"scenario": scenario} if scenario in ALL_SCENARIOS else OWN_TABLE)
