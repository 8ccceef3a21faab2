"""One MDP and the origin of its log: the truth that agents never see."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from offline_bandit_env import checks
from offline_bandit_env.checks import Floats, ScalarT, real_number, whole_number
from offline_bandit_env.core import GymEnv, Info
from offline_bandit_env.mdp import model
from offline_bandit_env.mdp.given_log import read_transitions
from offline_bandit_env.mdp.model import Model, ToyTable

TransitionTable: TypeAlias = ArrayLike | GymEnv | ToyTable
DEFAULT_EPISODES = 2_000
DEFAULT_EPSILON = 0.5
MAX_EPISODE_LENGTH = 10_000
MAX_LOGGED = 10**9  # episodes, or samples of a pair
_SOURCES_OF_A_LOG = ("offline_episodes", "offline_counts", "offline_log")


class MDPInstance:
    """One tabular Markov decision process (MDP), with the source of its offline log and its bias bounds.

    Give it to the env as `scenario`, or read it from `env.unwrapped.instance`. A table may have a first axis for the
    step. A toy-text env of Gymnasium's brings its own rewards, time limit and initial states, and has no noise.

    Args:
        transitions: The probabilities `P[state, action, next_state]`, or a toy-text env or its table `P`.
        rewards: The mean rewards `R[state, action]`, or `R[step, state, action, next_state]` with one step or all.
        episode_length: The number of steps in an episode. None means the length of the tables' step axis.
        initial: The probability of starting in each state. None means state 0.
        sigma: The standard deviation σ of a reward's normal noise. None means 0.5.
        offline_transitions: Those behind a simulated log. None means the online ones, if `offline_rewards` is given.
        offline_rewards: Those behind a simulated log. None means the online ones, if `offline_transitions` is given.
        offline_episodes: That log's episodes, of the offline MDP's optimal policy made ε-greedy. None means 2,000.
        log_epsilon: The probability ε of a random action in those episodes. None means 0.5.
        offline_counts: In place of episodes, that log's samples, as one count or one per state-action pair.
        offline_log: Your own log, as a Minari dataset, a `Transitions`, or a file, dict or frame with its columns.
        bias_bound: The bound V on the shift of a mean reward: one number, one per pair, or "oracle" for the true shift.
        transition_bound: That on the total variation between a pair's two distributions of the next state, likewise.
        reward_range: Two numbers that enclose the mean rewards, for agents. None widens the true range at random.
        arms: The actions' names. With None, they are numbered from 0.
    """

    def __init__(
        self,
        transitions: TransitionTable,
        rewards: ArrayLike | None = None,
        *,
        episode_length: int | None = None,
        initial: ArrayLike | None = None,
        sigma: float | None = None,
        offline_transitions: TransitionTable | None = None,
        offline_rewards: ArrayLike | None = None,
        offline_episodes: int | None = None,
        log_epsilon: float | None = None,
        offline_counts: ArrayLike | None = None,
        offline_log: object = None,
        bias_bound: ArrayLike = math.inf,
        transition_bound: ArrayLike = 1.0,
        reward_range: tuple[float, float] | None = None,
        arms: Sequence[str] | None = None,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self" and value is not None}
        _check_source_of_log(self._arguments)
        online = model.read_model("", transitions, rewards, self._arguments)
        _, n_states, n_actions, _ = online.model.outcomes.shape
        offline = online
        if offline_transitions is not None or offline_rewards is not None:
            if offline_transitions is None:
                offline_transitions = online.model.transitions
            if offline_rewards is None and not model.is_toy_text(offline_transitions):
                offline_rewards = online.model.rewards_by_next_state
            tables = offline_transitions, offline_rewards
            offline = model.read_model("offline_", *tables, self._arguments, states=n_states, actions=n_actions)
        steps = online.episode_length if episode_length is None else episode_length
        self.episode_length, layers = _steps_and_layers(steps, online.model, offline.model)
        model.check_size(layers, self.episode_length, n_states, n_actions)
        self.arms = checks.check_names(arms, whole_number("the number of actions", n_actions, 2, checks.MAX_ARMS))
        self.initial = online.checked_initial(online.initial if initial is None else initial)
        self.sigma = real_number("sigma", online.sigma if sigma is None else sigma, 0)
        self.online = online.broadcast(layers)
        self.reward_range = None if reward_range is None else _reward_range(reward_range, self.online)
        self.offline = None if offline is online else offline.broadcast(layers)
        starts_alike = offline.initial is None or np.array_equal(offline.initial, np.asarray(online.initial))
        self.offline_initial = offline.checked_initial(self.initial if starts_alike else offline.initial)
        episodes = DEFAULT_EPISODES if offline_episodes is None else offline_episodes
        self.offline_episodes = whole_number("offline_episodes", episodes, 0, MAX_LOGGED)
        self.log_epsilon = real_number("log_epsilon", DEFAULT_EPSILON if log_epsilon is None else log_epsilon, 0, 1)
        self.offline_counts = None
        if offline_counts is not None:
            counts = self._per_pair("offline_counts", offline_counts)
            self.offline_counts = checks.whole_numbers("offline_counts", counts, MAX_LOGGED)
        self.offline_log = None
        if offline_log is not None:
            self.offline_log = read_transitions(offline_log, self.online, self.initial, self.episode_length)
        self.bias_bound = self._bound("bias_bound", bias_bound)
        self.transition_bound = np.minimum(self._bound("transition_bound", transition_bound), 1.0)
        self.has_oracle_bound = _is_oracle(bias_bound) or _is_oracle(transition_bound)

    @property
    def transitions(self) -> Floats:
        """The probabilities `P[state, action, next_state]`, with a first axis for the step if any table has one."""
        return without_lone_layer(self.online.transitions)

    @property
    def rewards(self) -> Floats:
        """The mean rewards `R[state, action]`, with a first axis for the step if any table has one."""
        return without_lone_layer(self.online.mean_rewards)

    @property
    def sizes(self) -> dict[str, int]:
        return {"n_arms": len(self.arms), "n_states": len(self.initial), "episode_length": self.episode_length}

    @cached_property
    def gaps(self) -> Floats:
        """The regret by step, state and action, which is the state's optimal value minus that of the action."""
        return checks.read_only(self.online.gaps(self.episode_length))

    @property
    def invalid_arms(self) -> tuple[str, ...]:
        """The names of the actions whose shift exceeds one of their two bounds in some state."""
        rounding = 1e-12 * abs(self.online.outcomes * self.online.rewards).sum(axis=-1)
        invalid = self._shifts["bias_bound"] > self.bias_bound + rounding
        invalid |= self._shifts["transition_bound"] > self.transition_bound + 1e-12
        return tuple(self.arms[action] for action in np.flatnonzero(invalid.any(axis=(0, 1))))

    def online_arguments(self) -> Info:
        given = self._arguments
        tables = {"transitions": model.table_of(given["transitions"]), "rewards": given.get("rewards")}
        others = "episode_length", "initial", "sigma", "reward_range", "arms"
        return tables | {name: getattr(self, name) for name in others}

    def with_arguments(self, changes: Info) -> "MDPInstance":
        """Made again with some other arguments. A new source of the log replaces the old one."""
        replaced = list(_SOURCES_OF_A_LOG) if changes.keys() & set(_SOURCES_OF_A_LOG) else []
        if "offline_log" in changes:
            replaced += ["offline_transitions", "offline_rewards"]
        kept = {name: value for name, value in self._arguments.items() if name not in replaced}
        return MDPInstance(**kept | changes)

    def __repr__(self) -> str:
        return f"MDPInstance({len(self.initial):,} states, {len(self.arms):,} actions, {self.episode_length:,} steps)"

    @cached_property
    def _shifts(self) -> dict[str, Floats]:
        offline = self.offline or self.online
        return {
            "bias_bound": abs(self.online.mean_rewards - offline.mean_rewards),
            "transition_bound": abs(self.online.transitions - offline.transitions).sum(axis=-1) / 2,
        }

    def _bound(self, name: str, values: object) -> Floats:
        if not _is_oracle(values):
            return self._per_pair(name, values)
        if self.offline is None:
            raise ValueError(f"{name} 'oracle' needs the MDP behind the log, which only a simulated log has")
        return self._shifts[name]

    def _per_pair(self, name: str, values: object) -> Floats:
        """By layer, state and action."""
        shape = self.online.outcomes.shape[:-1]
        array = checks.floats(name, values)
        if array.shape not in ((), shape[1:], shape):
            raise ValueError(f"{name} must be one number, or have the shape {self.rewards.shape}, not {array.shape}")
        return np.broadcast_to(checks.within(name, array, 0, math.inf), shape)


def without_lone_layer(array: NDArray[ScalarT]) -> NDArray[ScalarT]:
    """Users see an axis for the step only where the MDP depends on it."""
    return array[0] if len(array) == 1 else array


def _is_oracle(bound: object) -> bool:
    return isinstance(bound, str) and bound == "oracle"


def _check_source_of_log(arguments: dict[str, object]) -> None:
    sources = [name for name in _SOURCES_OF_A_LOG if name in arguments]
    is_simulated = "offline_transitions" in arguments or "offline_rewards" in arguments
    if len(sources) > 1:
        raise ValueError(f"give {sources[0]} or {sources[1]}, not both")
    if sources == ["offline_log"] and is_simulated:
        raise ValueError("give offline_log, or offline_transitions and offline_rewards to simulate one; not both")
    if "log_epsilon" in arguments and (not is_simulated or sources == ["offline_counts"]):
        raise ValueError("log_epsilon is for a log of simulated episodes, which this MDP does not have")
    if sources and sources != ["offline_log"] and not is_simulated:
        raise ValueError(f"{sources[0]} needs offline_transitions or offline_rewards, the MDP behind the log")


def _steps_and_layers(episode_length: int | None, online: Model, offline: Model) -> tuple[int, int]:
    """A step axis of length 1 serves all steps."""
    lengths = {len(table) for table in (*online, *offline)}
    layers = max(lengths)
    if episode_length is None and layers == 1:
        raise ValueError("give episode_length, the number of steps in an episode")
    steps = whole_number("episode_length", layers if episode_length is None else episode_length, 1, MAX_EPISODE_LENGTH)
    if lengths - {1, steps}:
        raise ValueError(f"a table's step axis has the length {min(lengths - {1, steps})}, but an episode has {steps}")
    return steps, layers


def _reward_range(given: object, online: Model) -> tuple[float, float]:
    low, high = checks.numbers("reward_range", given, ("ends",), ends=2).tolist()
    means = online.mean_rewards
    if not low <= means.min() <= means.max() <= high:
        raise ValueError(f"reward_range must enclose the mean rewards, from {means.min():g} to {means.max():g}")
    return low, high
