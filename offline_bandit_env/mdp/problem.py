"""One MDP and the origin of its log: the truth that agents never see."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from offline_bandit_env import checks
from offline_bandit_env.checks import Floats, ScalarT, real_number, whole_number
from offline_bandit_env.core import GymEnv
from offline_bandit_env.mdp import model
from offline_bandit_env.mdp.given_log import read_transitions
from offline_bandit_env.mdp.model import ALL_AXES, MAX_EPISODE_LENGTH, REWARD_AXES, Model, ToyTable

TransitionTable: TypeAlias = ArrayLike | GymEnv | ToyTable
DEFAULT_EPISODES = 2_000
DEFAULT_EPSILON = 0.5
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
        offline_log: Your own log, in place of a simulated one. It is a Minari dataset, a `Transitions`, or a file, dict
            or data frame with "observations", "actions", "rewards" and "next_observations".
        bias_bound: The bias bound V on the distance between an offline and an online mean reward, as one number, one
            per state-action pair, or "oracle" for the true distance. Infinity means no bound.
        transition_bound: The bound on the total variation distance between the offline and online distributions of the
            next state, in the same forms. The value 1 means no bound.
        reward_range: Two numbers that enclose the mean rewards, which agents are told. None means those that can
            occur, widened at random for each problem, so that the range does not reveal the best mean reward.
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
        online = model.read_model("", transitions, rewards, needs_start=initial is None)
        given = {"transitions": online.transitions, "rewards": online.rewards}
        offline = None
        if offline_transitions is not None or offline_rewards is not None:
            if offline_transitions is None:
                offline_transitions = online.transitions
            if offline_rewards is None and not model.is_toy_text(offline_transitions):
                offline_rewards = online.rewards
            offline = model.read_model("offline_", offline_transitions, offline_rewards, needs_start=initial is None)
            given |= {"offline_transitions": offline.transitions, "offline_rewards": offline.rewards}
        sizes, layers = _sizes(given, online.episode_length if episode_length is None else episode_length)
        self.episode_length = sizes["steps"]
        self.arms = checks.check_names(range(sizes["actions"]) if arms is None else arms, sizes["actions"])
        self.initial = online.checked_initial(online.initial if initial is None else initial, sizes)
        self.sigma = real_number("sigma", online.sigma if sigma is None else sigma, 0)
        self.online = online.model(layers)
        self.reward_range = None if reward_range is None else _reward_range(reward_range, self.online)
        self.offline = None
        self.offline_initial = self.initial
        if offline is not None:
            self.offline = offline.model(layers)
            starts_alike = offline.initial is None or np.array_equal(offline.initial, np.asarray(online.initial))
            self.offline_initial = offline.checked_initial(self.initial if starts_alike else offline.initial, sizes)
        episodes = DEFAULT_EPISODES if offline_episodes is None else offline_episodes
        self.offline_episodes = whole_number("offline_episodes", episodes, 0, MAX_LOGGED)
        self.log_epsilon = real_number("log_epsilon", DEFAULT_EPSILON if log_epsilon is None else log_epsilon, 0, 1)
        self.offline_counts = None if offline_counts is None else self._pair_counts(offline_counts)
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
        """The numbers of actions, of states and of steps."""
        return {"n_arms": len(self.arms), "n_states": len(self.initial), "episode_length": self.episode_length}

    @cached_property
    def gaps(self) -> Floats:
        """The regret by step, state and action, which is the state's optimal value minus that of the action."""
        return checks.read_only(self.online.gaps(self.episode_length))

    @property
    def invalid_arms(self) -> tuple[str, ...]:
        """The names of the actions whose shift exceeds one of their two bounds in some state."""
        shifts = self._shifts
        if shifts is None:
            return ()
        rounding = 1e-12 * abs(self.online.outcomes * self.online.rewards).sum(axis=-1)
        invalid = shifts["bias_bound"] > self.bias_bound + rounding
        invalid |= shifts["transition_bound"] > self.transition_bound + 1e-12
        return tuple(self.arms[action] for action in np.flatnonzero(invalid.any(axis=(0, 1))))

    def online_arguments(self) -> dict[str, object]:
        """Those that make the online MDP again, with no log, in a form that JSON can hold."""
        online = self.online
        if len(online.outcomes) == 1:
            tables: dict[str, object] = {"transitions": model.toy_table_of(online)}
        else:
            tables = {"transitions": online.transitions.tolist(), "rewards": online.rewards_by_next_state.tolist()}
        return tables | {
            "episode_length": self.episode_length,
            "initial": self.initial.tolist(),
            "sigma": self.sigma,
            "reward_range": self.reward_range,
            "arms": self.arms,
        }

    def with_arguments(self, changes: dict[str, Any]) -> "MDPInstance":
        """Made again with some other arguments. A new source of the log replaces the old one."""
        replaced = list(_SOURCES_OF_A_LOG) if changes.keys() & set(_SOURCES_OF_A_LOG) else []
        if "offline_log" in changes:
            replaced += ["offline_transitions", "offline_rewards"]
        kept = {name: value for name, value in self._arguments.items() if name not in replaced}
        return MDPInstance(**kept | changes)

    def __repr__(self) -> str:
        return f"MDPInstance({len(self.initial):,} states, {len(self.arms):,} actions, {self.episode_length:,} steps)"

    @cached_property
    def _shifts(self) -> dict[str, Floats] | None:
        """What each of the two bounds is a bound on."""
        if self.offline is None:
            return None
        return {
            "bias_bound": abs(self.online.mean_rewards - self.offline.mean_rewards),
            "transition_bound": abs(self.online.transitions - self.offline.transitions).sum(axis=-1) / 2,
        }

    def _bound(self, name: str, values: object) -> Floats:
        if not _is_oracle(values):
            return self._per_pair(name, values)
        if self._shifts is None:
            raise ValueError(f"{name} 'oracle' needs the MDP behind the log, which only a simulated log has")
        return self._shifts[name]

    def _pair_counts(self, values: object) -> Floats:
        counts = self._per_pair("offline_counts", values)
        if (counts > MAX_LOGGED).any() or (counts % 1).any():
            raise ValueError(f"offline_counts must be whole numbers up to the limit of {MAX_LOGGED:,}")
        return counts

    def _per_pair(self, name: str, values: object) -> Floats:
        """By layer, state and action."""
        shape = self.online.transitions.shape[:-1]
        try:
            array = np.array(values, dtype=np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be a number, or one per state and action, not {values!r:.80}") from None
        if array.shape not in ((), shape[1:], shape):
            needed = without_lone_layer(self.online.mean_rewards).shape
            raise ValueError(f"{name} must be one number, or have the shape {needed} of the rewards, not {array.shape}")
        if not (array >= 0).all():
            raise ValueError(f"{name} must be 0 or more, not {array.min():g}")
        return np.broadcast_to(array, shape)


def with_scaled_bounds(instance: MDPInstance, bias_scale: float) -> MDPInstance:
    """A multiple of the true shifts is still hindsight."""
    bias_bound = checks.scaled_bound(instance.bias_bound, bias_scale)
    transition_bound = checks.scaled_bound(instance.transition_bound, bias_scale, no_bound=1.0)
    scaled = instance.with_arguments({"bias_bound": bias_bound, "transition_bound": transition_bound})
    scaled.has_oracle_bound = instance.has_oracle_bound
    return scaled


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


def _sizes(tables: dict[str, Floats], episode_length: int | None) -> tuple[dict[str, int], int]:
    """The length of each axis, and the number of layers."""
    axes = {name: REWARD_AXES if "rewards" in name and array.ndim < 4 else ALL_AXES for name, array in tables.items()}
    layers = max((len(array) for name, array in tables.items() if array.ndim == len(axes[name])), default=1)
    _check_step_axis(tables, episode_length)
    if episode_length is None and layers == 1:
        raise ValueError("give episode_length, the number of steps in an episode")
    steps = whole_number("episode_length", layers if episode_length is None else episode_length, 1, MAX_EPISODE_LENGTH)
    *_, n_states, n_actions, _ = tables["transitions"].shape
    whole_number("the number of actions", n_actions, 2, checks.MAX_ARMS)
    sizes = {"steps": steps, "states": n_states, "actions": n_actions}
    for name, array in tables.items():
        model.check_axes(name, array, axes[name], sizes)
    model.check_size(layers, steps, n_states, n_actions)
    return sizes, layers


def _check_step_axis(tables: dict[str, Floats], episode_length: int | None) -> None:
    """R[s, a, s′] is a common layout, which must not pass for R[step, s, a]."""
    by_next_state = tables["transitions"].shape[-3:]
    for name, array in tables.items():
        if "rewards" in name and array.shape == by_next_state and array.shape != (episode_length, *by_next_state[:2]):
            raise ValueError(
                f"{name} has the shape {array.shape}. If that is R[s, a, s′], give {name}[None]. If its first axis is "
                "the step, give an episode_length of that size"
            )


def _reward_range(given: object, online: Model) -> tuple[float, float]:
    ends = model.read_array("reward_range", given, ("2",))
    means = online.mean_rewards
    if len(ends) != 2 or not ends[0] <= means.min() <= means.max() <= ends[1]:
        raise ValueError(
            f"reward_range must be two numbers that enclose the mean rewards, which run from {means.min():g} to "
            f"{means.max():g}, not {given!r:.80}"
        )
    return float(ends[0]), float(ends[1])
