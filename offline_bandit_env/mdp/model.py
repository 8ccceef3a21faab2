"""The tables of one MDP and their optimal values. They are read from arrays, or from a toy-text env of Gymnasium's."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.random import Generator

from offline_bandit_env.checks import Flags, Floats, numbers, read_only, whole_number

Outcome: TypeAlias = tuple[float, int, float, bool]  # probability, next state, reward, terminated
ToyTable: TypeAlias = Mapping[int, Mapping[int, Sequence[Outcome]]]  # by state and action

MAX_ENTRIES = 10**7  # of the transition table, and of the table of values
MAX_EPISODE_LENGTH = 10_000
ROW_TOLERANCE = 1e-6  # which admits rows in single precision
ROUNDING = 5e-15  # two values tie if they differ by this share of their terms
WIDENING = (0.1, 1.0)  # the least and the largest share by which each end of the rewards' range moves out
TRIAL_WALKS = 300  # of real steps, against which an env's table is checked
TRIAL_STEPS = 10  # in each
ALL_AXES = ("steps", "states", "actions", "states")
TRANSITION_AXES = ALL_AXES[1:]
REWARD_AXES = ALL_AXES[:-1]


class Model(NamedTuple):
    """Both tables have the axes (layer, state, action, outcome). There is one layer per step, or one for all.

    An outcome is a next state. Where one move can earn several rewards, the states come again for each further one.
    """

    outcomes: Floats  # their probabilities
    rewards: Floats  # the mean, given the outcome as well

    @property
    def transitions(self) -> Floats:
        """By layer, state, action and next state."""
        return _by_next_state(self.outcomes)

    @property
    def rewards_by_next_state(self) -> Floats:
        """The mean rewards, with the axes of `transitions`."""
        transitions = self.transitions
        if transitions.shape == self.rewards.shape:
            return self.rewards
        totals = _by_next_state(self.outcomes * self.rewards)
        return np.divide(totals, transitions, out=np.zeros_like(totals), where=transitions > 0)

    @property
    def mean_rewards(self) -> Floats:
        """By layer, state and action."""
        # Taken about one of its terms, so that a reward that ignores the outcome comes back exactly.
        usual = np.take_along_axis(self.rewards, self.outcomes.argmax(axis=-1, keepdims=True), axis=-1)
        return np.asarray(usual[..., 0] + (self.outcomes * (self.rewards - usual)).sum(axis=-1))

    @property
    def reward_variances(self) -> Floats:
        """The part of a reward's variance that is due to the outcome."""
        return np.asarray((self.outcomes * (self.rewards - self.mean_rewards[..., None]) ** 2).sum(axis=-1))

    @property
    def ends(self) -> Flags:
        """Whether each state keeps the agent, with no reward."""
        stays = np.einsum("hsas->hsa", self.transitions) == 1
        return np.asarray((stays & (self.mean_rewards == 0)).all(axis=(0, 2)))

    def widened_range(self, rng: Generator) -> tuple[float, float]:
        """Two numbers that enclose the rewards that can occur, and do not give away the best one."""
        possible = np.unique(self.rewards[self.outcomes > 0])
        ends = possible[[0, -1]]
        # Each end moves away from the median, so that one great penalty does not lift the top as well.
        outwards = ends - np.median(possible) if len(possible) > 1 else np.array([-1.0, 1.0])
        lowest, highest = ends + rng.uniform(*WIDENING, size=2) * outwards
        return float(lowest), float(highest)

    def gaps(self, episode_length: int) -> Floats:
        """V*(step, state) − Q*(step, state, action)."""
        return self._gaps(np.ones(episode_length), np.ones((episode_length, 1, 1), dtype=bool))

    def best_actions(self, episode_length: int) -> Flags:
        """By step, state and action. Of the optimal ones, those that bring the reward soonest, as to stall may tie."""
        is_optimal = self.gaps(episode_length) == 0
        if (is_optimal.sum(axis=-1) == 1).all():
            return np.asarray(is_optimal)
        return np.asarray(self._gaps(np.arange(episode_length, 0.0, -1), is_optimal) == 0)

    def _gaps(self, weights: Floats, is_allowed: Flags) -> Floats:
        """By backward induction over the allowed actions, with a weight on each step's reward."""
        transitions = self.transitions
        rewards = self.mean_rewards
        rewards = rewards - rewards.flat[abs(rewards).argmin()]  # a common part changes no gap, and costs digits
        states = np.arange(rewards.shape[1])
        values = np.zeros(len(states))
        sizes = np.zeros(len(states))  # of the terms in each value, which its rounding error follows
        gaps = np.empty((len(weights), *rewards.shape[1:]))
        for step in reversed(range(len(weights))):
            layer = step % len(rewards)
            reward = weights[step] * rewards[layer]
            action_values = np.where(is_allowed[step], reward + transitions[layer] @ values, -np.inf)
            action_sizes = abs(reward) + transitions[layer] @ sizes
            best = action_values.argmax(axis=1)
            values = action_values[states, best]
            sizes = action_sizes[states, best]
            gap = values[:, None] - action_values
            gaps[step] = np.where(gap > ROUNDING * (sizes[:, None] + action_sizes), gap, 0.0)
        return gaps


class GivenModel(NamedTuple):
    """The checked arguments of one MDP, with the defaults that come with them."""

    transitions: Floats
    rewards: Floats
    by_outcome: Model | None = None  # where these two are not all that there is to know
    initial: Floats | None = None
    episode_length: int | None = None
    sigma: float = 0.5
    check_ends: Callable[[Floats], None] | None = None  # of a toy-text table, given the initial distribution

    def model(self, layers: int) -> Model:
        """With so many layers."""
        outcomes, rewards = self.by_outcome or (self.transitions, self.rewards)
        shape = (layers, *outcomes.shape[-3:])
        if rewards.ndim < len(shape):
            rewards = rewards[..., None]
        return Model(read_only(np.broadcast_to(outcomes, shape)), read_only(np.broadcast_to(rewards, shape)))

    def checked_initial(self, given: object, sizes: dict[str, int]) -> Floats:
        """The distribution of the first state."""
        initial = _probabilities("initial", np.eye(1, sizes["states"])[0] if given is None else given, ("states",))
        check_axes("initial", initial, ("states",), sizes)
        if self.check_ends:
            self.check_ends(initial)
        return initial


def read_model(prefix: str, transitions: object, rewards: object, needs_start: bool) -> GivenModel:
    """`prefix` begins the names of the two arguments."""
    name = f"{prefix}transitions"
    if is_toy_text(transitions):
        if rewards is not None:
            raise ValueError(f"{name} is a toy-text table, which has its own rewards, so leave out {prefix}rewards")
        return _read_toy_text(name, transitions, needs_start)
    if rewards is None:
        raise ValueError("transitions need rewards, each pair's mean, unless they are an env from gym.make() or its P")
    checked = _probabilities(name, transitions, TRANSITION_AXES, ALL_AXES)
    if checked.shape[-3] != checked.shape[-2] == checked.shape[-1]:
        raise ValueError(
            f"{name} has the shape {checked.shape}, with the action first. It must be P[state, action, next_state], so "
            f"give np.swapaxes({name}, -3, -2)"
        )
    return GivenModel(checked, read_array(f"{prefix}rewards", rewards, REWARD_AXES[1:], REWARD_AXES, ALL_AXES))


def check_size(layers: int, episode_length: int, n_states: int, n_actions: int) -> None:
    """Refuse an MDP whose tables would pass the limit, before they are made."""
    pairs = n_states * n_actions
    name = "states × actions × states" if layers == 1 else "steps × states × actions × states"
    whole_number(f"the size of the transition table, {name},", layers * pairs * n_states, 1, MAX_ENTRIES)
    whole_number("the size of the table of values, steps × states × actions,", episode_length * pairs, 1, MAX_ENTRIES)


def read_array(name: str, values: object, *forms: tuple[str, ...]) -> Floats:
    """A read-only copy, whose axes are those of one of the `forms`."""
    shape = _shape_of(values)
    whole_number(f"the size of {name}", int(np.prod(shape, dtype=object)), 1, MAX_ENTRIES)
    for axes in forms:
        if len(axes) == len(shape):
            return numbers(name, values, axes)
    shapes = " or ".join(f"({', '.join(axes)})" for axes in forms)
    raise ValueError(f"{name} must have the shape {shapes}, not {shape}")


def _shape_of(values: object) -> tuple[int, ...]:
    """That of its first items, which needs no copy."""
    if isinstance(values, list | tuple):
        return (len(values), *_shape_of(values[0])) if values else (0,)
    return tuple(getattr(values, "shape", ()))


def _probabilities(name: str, values: object, *forms: tuple[str, ...]) -> Floats:
    """As `read_array`, with a distribution along the last axis."""
    rows = read_array(name, values, *forms)
    if (rows < 0).any():
        place = np.argwhere(rows < 0)[0].tolist()
        raise ValueError(f"{name}{place} is a negative probability: {rows[tuple(place)]:g}")
    sums = rows.sum(axis=-1)
    if (abs(sums - 1) > ROW_TOLERANCE).any():
        place = np.argwhere(abs(sums - 1) > ROW_TOLERANCE)[0].tolist()
        raise ValueError(f"the probabilities in {name}{place or ''} must add up to 1, not {sums[tuple(place)]:.7g}")
    return read_only(rows / sums[..., None])


def check_axes(name: str, array: Floats, axes: tuple[str, ...], sizes: dict[str, int]) -> None:
    """The array has the last of these `axes`. A step axis of length 1 serves all steps."""
    axes = axes[len(axes) - array.ndim :]
    for axis, length in zip(axes, array.shape, strict=True):
        if length != sizes[axis] and (axis, length) != ("steps", 1):
            needed = tuple(sizes[axis] for axis in axes)
            raise ValueError(f"{name} has the shape {array.shape}, but must have ({', '.join(axes)}) = {needed}")


def _by_next_state(by_outcome: Floats) -> Floats:
    layers, n_states, n_actions, n_outcomes = by_outcome.shape
    if n_outcomes == n_states:  # which spares a copy
        return by_outcome
    return np.asarray(by_outcome.reshape(layers, n_states, n_actions, -1, n_states).sum(axis=-2))


def is_toy_text(source: object) -> bool:
    """Whether it is an env or its table, and not an array."""
    return isinstance(source, gymnasium.Env | Mapping)


def toy_table_of(model: Model) -> ToyTable:
    """The table of a model whose steps are all alike."""
    _, n_states, n_actions, _ = model.outcomes.shape
    table: dict[int, dict[int, list[Outcome]]] = {
        state: {action: [] for action in range(n_actions)} for state in range(n_states)
    }
    for state, action, outcome in np.argwhere(model.outcomes[0]).tolist():
        place = 0, state, action, outcome
        table[state][action].append((model.outcomes.item(place), outcome % n_states, model.rewards.item(place), False))
    return table


def _read_toy_text(name: str, source: object, needs_start: bool) -> GivenModel:
    """A state in which an episode ends keeps the agent there, with no reward, until the last step."""
    env = getattr(source, "unwrapped", None)
    given = getattr(env, "P", source)
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{name} is an env with no table P; of Gymnasium's, FrozenLake, CliffWalking and Taxi have one"
        )
    episode_length = _time_limit(name, source)
    with _read_as_table(name):
        # JSON turns keys into text.
        table = {int(state): {int(action): row[action] for action in row} for state, row in given.items()}
        n_actions = len(table[0])
    check_size(1, 1, len(table), n_actions)
    with _read_as_table(name):
        chances, is_end, goes_on_to = _added_up(table, n_actions)
    initial = getattr(env, "initial_state_distrib", None)
    if env is not None and type(env).reset is not gymnasium.Env.reset and type(env).step is not gymnasium.Env.step:
        starts = _try_steps(name, env, table, n_actions)
        if initial is None and len(starts) == 1:
            initial = np.eye(1, len(table), starts.pop())[0]
        if initial is None and needs_start:
            raise ValueError(f"{name} starts at random, and has no initial_state_distrib. Give initial")
    model = _toy_model(name, chances, is_end, n_actions)
    check_ends = partial(_check_ends, name, is_end, goes_on_to)
    return GivenModel(
        model.transitions[0], model.rewards_by_next_state, model, initial, episode_length, 0.0, check_ends
    )


def _time_limit(name: str, env: object) -> int | None:
    """The shortest. Any wrapper that may change the steps is refused."""
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
            raise ValueError(f"only the table P of {name} is read, so its wrapper {type(env).__name__} would be lost")
        if isinstance(env, TimeLimit):
            limits.append(vars(env)["_max_episode_steps"])
        env = env.env
    return min(limits, default=None)


_Chances: TypeAlias = dict[tuple[int, int, int], dict[float, float]]  # by state, action and next state, of each reward


def _added_up(table: ToyTable, n_actions: int) -> tuple[_Chances, Flags, Flags]:
    """With whether each state ends episodes, and whether an episode goes on from each state to each other."""
    chances: _Chances = defaultdict(lambda: defaultdict(float))
    is_end = np.zeros(len(table), dtype=bool)
    goes_on_to = np.zeros((len(table), len(table)), dtype=bool)
    for state in range(len(table)):
        for action in range(max(n_actions, len(table[state]))):
            for probability, reached, reward, terminated in table[state][action]:
                next_state = range(len(table)).index(reached)
                if probability:
                    chances[state, range(n_actions)[action], next_state][float(reward)] += probability
                    is_end[next_state] |= bool(terminated)
                    goes_on_to[state, next_state] |= not terminated
    return chances, is_end, goes_on_to


def _toy_model(name: str, chances: _Chances, is_end: Flags, n_actions: int) -> Model:
    n_states = len(is_end)
    most_rewards = max(map(len, chances.values()), default=1)
    check_size(most_rewards, 1, n_states, n_actions)
    outcomes, rewards = np.zeros((2, n_states, n_actions, most_rewards * n_states))
    for (state, action, next_state), by_reward in chances.items():
        for place, (reward, probability) in enumerate(by_reward.items()):
            outcomes[state, action, place * n_states + next_state] = probability
            rewards[state, action, place * n_states + next_state] = reward
    outcomes[is_end] = np.eye(n_states, outcomes.shape[-1])[is_end, None]
    rewards[is_end] = 0.0
    return Model(
        _probabilities(name, outcomes, TRANSITION_AXES)[None],
        numbers(f"the rewards of {name}", rewards, TRANSITION_AXES)[None],
    )


def _try_steps(name: str, original: Any, table: ToyTable, n_actions: int) -> set[int]:
    """Refuse an env that has a rule which its table lacks. Returns the states in which it started."""
    env = copy.copy(original)
    env.render_mode = None
    rng = np.random.default_rng(0)
    starts = set()
    for walk in range(TRIAL_WALKS):
        state, _ = env.reset(seed=None if walk else 0)
        starts.add(state)
        if getattr(env, "s", None) == state:  # where Gymnasium's keep the state, so that a short walk can go anywhere
            state = env.s = int(rng.integers(len(table)))
        for action in rng.integers(n_actions, size=TRIAL_STEPS).tolist():
            next_state, reward, terminated, truncated, _ = env.step(action)
            if (next_state, reward, terminated) not in [
                tuple(rest) for chance, *rest in table[state][action] if chance
            ]:
                raise ValueError(
                    f"{name} has a rule that its table P lacks: the action {action} led from state {state} to "
                    f"{next_state}, with the reward {reward}. Give arrays, or env.unwrapped.P to play the table alone"
                )
            if terminated or truncated:
                break
            state = next_state
    return starts


@contextmanager
def _read_as_table(name: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError):
        form = "(probability, next state, reward, terminated)"
        raise ValueError(f"{name}[state][action] must list {form}, for states and actions from 0") from None


def _check_ends(name: str, is_end: Flags, goes_on_to: Flags, initial: Floats) -> None:
    """Refuse a state that ends episodes, if one that starts as in `initial` can also go on from it."""
    reached = np.zeros_like(is_end)
    frontier = initial > 0
    while frontier.any():
        frontier = goes_on_to[frontier].any(axis=0) & ~reached
        reached |= frontier
    is_mixed = is_end & (reached | ((initial > 0) & goes_on_to.any(axis=1)))
    if is_mixed.any():
        remedy = "an initial that avoids it" if initial[is_mixed.argmax()] else "the end a state of its own"
        raise ValueError(f"in {name}, state {is_mixed.argmax()} ends some episodes and not others. Give {remedy}")
