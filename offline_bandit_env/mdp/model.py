"""The tables of one MDP and their optimal values. They are read from arrays, or from a toy-text env of Gymnasium's."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit
from numpy.random import Generator

from offline_bandit_env.checks import Flags, Floats, floats, numbers, read_only, whole_number, within
from offline_bandit_env.core import Info, wrappers_of

ToyOutcome: TypeAlias = tuple[float, int, float, bool]  # probability, next state, reward, terminated
ToyTable: TypeAlias = Mapping[int, Mapping[int, Sequence[ToyOutcome]]]  # by state and action

MAX_ENTRIES = 10**7  # of the transition table, and of the table of values
ROW_TOLERANCE = 1e-6  # which admits rows in single precision
ROUNDING = 5e-15  # two values tie if they differ by this share of their terms
WIDENING = (0.1, 1.0)  # the least and the largest share by which each end of the rewards' range moves out
TRIAL_WALKS = 300  # of real steps, against which an env's table is checked
TRIAL_STEPS = 10  # in each
AXES = ("steps", "states", "actions", "states")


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
        transitions = self.transitions
        if transitions.shape == self.outcomes.shape:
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
    def ends(self) -> Flags:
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
    """One MDP, with the defaults that a toy-text env brings. Its two tables may differ in their layers."""

    model: Model
    initial: Floats | None = None
    episode_length: int | None = None
    sigma: float = 0.5
    check_ends: Callable[[Floats], None] = lambda initial: None  # of a toy-text table

    def broadcast(self, layers: int) -> Model:
        shape = (layers, *self.model.outcomes.shape[1:])
        return Model._make(read_only(np.broadcast_to(table, shape)) for table in self.model)

    def checked_initial(self, given: object) -> Floats:
        n_states = self.model.outcomes.shape[1]
        given = np.eye(1, n_states)[0] if given is None else given
        initial = _probabilities("initial", given, ("states",), states=n_states)
        self.check_ends(initial)
        return initial


def read_model(prefix: str, transitions: object, rewards: object, given: Info, **sizes: int) -> GivenModel:
    """`prefix` begins the names of the two tables, and `given` holds the instance's other arguments."""
    name = f"{prefix}transitions"
    if is_toy_text(transitions):
        if rewards is not None:
            raise ValueError(f"{name} is a toy-text table, which has its own rewards, so leave out {prefix}rewards")
        return _read_toy_text(name, transitions, "initial" in given, sizes)
    if rewards is None:
        raise ValueError("transitions need rewards, each pair's mean, unless they are an env from gym.make() or its P")
    whole_number(f"the size of {name}", math.prod(getattr(transitions, "shape", ())), 1, MAX_ENTRIES)
    outcomes = _probabilities(name, transitions, AXES[1:], AXES, **sizes)
    n_states, n_actions, n_next_states = shape = outcomes.shape[-3:]
    if n_states != n_next_states:
        remedy = f"For a table with the action first, give np.swapaxes({name}, -3, -2)"
        raise ValueError(f"{name} has the shape {outcomes.shape}, but must be P[state, action, next_state]. {remedy}")
    name = f"{prefix}rewards"
    means = floats(name, rewards)
    if means.shape == shape != (given.get("episode_length"), n_states, n_actions):
        remedy = "If its first axis is the step, give an episode_length of that size"
        raise ValueError(f"{name} has the shape {shape}. If that is R[s, a, s′], give {name}[None]. {remedy}")
    means = numbers(name, means, AXES[1:3], AXES[:3], AXES, states=n_states, actions=n_actions)
    by_outcome = means if means.ndim == len(AXES) else means.reshape(-1, n_states, n_actions, 1)
    return GivenModel(Model(outcomes.reshape(-1, *shape), np.broadcast_to(by_outcome, (len(by_outcome), *shape))))


def check_size(layers: int, episode_length: int, n_states: int, n_actions: int) -> None:
    pairs = n_states * n_actions
    name = "states × actions × states" if layers == 1 else "steps × states × actions × states"
    whole_number(f"the size of the transition table, {name},", layers * pairs * n_states, 1, MAX_ENTRIES)
    whole_number("the size of the table of values, steps × states × actions,", episode_length * pairs, 1, MAX_ENTRIES)


def _probabilities(name: str, values: object, *forms: tuple[str, ...], **sizes: int) -> Floats:
    rows = within(name, numbers(name, values, *forms, **sizes), 0, math.inf)
    sums = rows.sum(axis=-1)
    if (abs(sums - 1) > ROW_TOLERANCE).any():
        place = np.argwhere(abs(sums - 1) > ROW_TOLERANCE)[0].tolist()
        raise ValueError(f"the probabilities in {name}{place or ''} must add up to 1, not {sums[tuple(place)]:.7g}")
    return read_only(rows / sums[..., None])


def _by_next_state(by_outcome: Floats) -> Floats:
    layers, n_states, n_actions, n_outcomes = by_outcome.shape
    if n_outcomes == n_states:  # which spares a copy
        return by_outcome
    return np.asarray(by_outcome.reshape(layers, n_states, n_actions, -1, n_states).sum(axis=-2))


def is_toy_text(source: object) -> bool:
    return isinstance(source, gymnasium.Env | Mapping)


def table_of(source: object) -> object:
    return getattr(getattr(source, "unwrapped", None), "P", source)


class _Move(NamedTuple):
    state: int
    action: int
    next_state: int
    reward: float
    terminated: bool


def _read_toy_text(name: str, source: object, has_initial: bool, sizes: dict[str, int]) -> GivenModel:
    table = table_of(source)
    if not isinstance(table, Mapping):
        remedy = "Give any other env to OfflineBiasedEnv-v0"
        raise ValueError(f"{name} is an env with no table P, such as FrozenLake, CliffWalking and Taxi have. {remedy}")
    chances = _chances_of(name, table)
    model = _toy_model(name, table, chances, sizes)
    given = GivenModel(model, sigma=0.0, check_ends=partial(_check_ends, name, list(chances)))
    if not isinstance(source, gymnasium.Env):
        return given
    limits = []
    for wrapper in wrappers_of(source):
        if type(wrapper) is not TimeLimit:
            raise ValueError(f"only the table P of {name} is read, so its {type(wrapper).__name__} would be lost")
        limits.append(vars(wrapper)["_max_episode_steps"])
    env = source.unwrapped
    initial = getattr(env, "initial_state_distrib", None)
    if type(env).reset is not gymnasium.Env.reset and type(env).step is not gymnasium.Env.step:
        starts = _try_steps(name, env, chances, *model.outcomes.shape[1:3])
        if initial is None and len(starts) == 1:
            initial = np.eye(1, len(table), starts.pop())[0]
        if initial is None and not has_initial:
            raise ValueError(f"{name} starts at random, and has no initial_state_distrib. Give initial")
    return given._replace(initial=initial, episode_length=min(limits, default=None))


def _chances_of(name: str, table: ToyTable) -> dict[_Move, float]:
    """The probability of each move that can occur. The table's keys may be text, as JSON leaves them."""
    chances: dict[_Move, float] = defaultdict(float)
    states = range(len(table))
    try:
        for state, row in table.items():
            for action in row:
                pair = states.index(int(state)), range(len(row)).index(int(action))
                for chance, next_state, reward, terminated in row[action]:
                    chances[_Move(*pair, states.index(next_state), float(reward), bool(terminated))] += chance
    except (IndexError, TypeError, ValueError):
        form = "(probability, next state, reward, terminated)"
        raise ValueError(f"{name}[state][action] must list {form}, for states and actions from 0") from None
    return {move: chance for move, chance in chances.items() if chance}


def _toy_model(name: str, table: ToyTable, chances: dict[_Move, float], sizes: dict[str, int]) -> Model:
    """A state in which an episode ends keeps the agent there, with no reward, until the last step."""
    by_reward: dict[tuple[int, int, int], dict[float, float]] = defaultdict(lambda: defaultdict(float))
    for move, chance in chances.items():
        by_reward[move[:3]][move.reward] += chance
    n_states = len(table)
    n_actions = max(map(len, table.values()), default=0)
    most_rewards = max(map(len, by_reward.values()), default=1)
    check_size(most_rewards, 1, n_states, n_actions)
    outcomes, rewards = np.zeros((2, n_states, n_actions, most_rewards * n_states))
    for (state, action, next_state), paid in by_reward.items():
        for place, (reward, chance) in enumerate(paid.items()):
            outcomes[state, action, place * n_states + next_state] = chance
            rewards[state, action, place * n_states + next_state] = reward
    ends = [move.next_state for move in chances if move.terminated]
    outcomes[ends] = np.eye(n_states, outcomes.shape[-1])[ends, None]
    rewards[ends] = 0.0
    axes = "states", "actions", "outcomes"
    outcomes = _probabilities(name, outcomes, axes, **sizes)
    return Model(outcomes[None], numbers(f"the rewards of {name}", rewards, axes)[None])


def _try_steps(name: str, original: Any, moves: Container[object], n_states: int, n_actions: int) -> set[int]:
    """Refuse an env that has a rule which its table lacks. Returns the states in which it started."""
    env = copy.copy(original)
    env.render_mode = None
    rng = np.random.default_rng(0)
    starts = set()
    for walk in range(TRIAL_WALKS):
        state, _ = env.reset(seed=None if walk else 0)
        starts.add(state)
        if getattr(env, "s", None) == state:  # where Gymnasium's keep the state, so that a short walk can go anywhere
            state = int(rng.integers(n_states))
            env.s = state
        for action in rng.integers(n_actions, size=TRIAL_STEPS).tolist():
            next_state, reward, terminated, truncated, _ = env.step(action)
            if (state, action, next_state, reward, terminated) not in moves:
                raise ValueError(
                    f"{name} has a rule that its table P lacks: the action {action} led from state {state} to "
                    f"{next_state}, with the reward {reward}. Give arrays, or env.unwrapped.P to play the table alone"
                )
            if terminated or truncated:
                break
            state = next_state
    return starts


def _check_ends(name: str, moves: list[_Move], initial: Floats) -> None:
    goes_on = [move for move in moves if not move.terminated]
    reached = {move.state for move in goes_on if initial[move.state] > 0}
    frontier = reached
    while frontier:
        frontier = {move.next_state for move in goes_on if move.state in frontier} - reached
        reached = reached | frontier
    if mixed := reached & {move.next_state for move in moves if move.terminated}:
        remedy = "an initial that avoids it" if initial[min(mixed)] else "the end a state of its own"
        raise ValueError(f"in {name}, state {min(mixed)} ends some episodes and not others. Give {remedy}")
