"""The table `P` of one of Gymnasium's toy-text envs, as arrays."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from offline_bandit_env.arrays import numbers
from offline_bandit_env.checks import Flags, Floats
from offline_bandit_env.mdp.model import NEXT_STATES, PAIRS, Model, check_size, probabilities

Outcome: TypeAlias = tuple[float, int, float, bool]  # probability, next state, reward, terminated
Table: TypeAlias = Mapping[int, Mapping[int, Sequence[Outcome]]]  # by state and action
TRIAL_WALKS = 300  # of real steps, against which an env's table is checked
TRIAL_STEPS = 10  # in each


class ToyText(NamedTuple):
    """What such an env says of its MDP. A bare table lacks the last two."""

    model: Model
    is_end: Flags  # by state
    goes_on_to: Flags  # by state and next state
    initial: Floats | None
    episode_length: int | None

    def check_ends(self, name: str, initial: Floats) -> None:
        """Refuse a state that ends episodes, if one that starts as in `initial` can also go on from it."""
        reached = np.zeros_like(self.is_end)
        frontier = initial > 0
        while frontier.any():
            frontier = self.goes_on_to[frontier].any(axis=0) & ~reached
            reached |= frontier
        is_mixed = self.is_end & (reached | ((initial > 0) & self.goes_on_to.any(axis=1)))
        if is_mixed.any():
            remedy = "an initial that avoids it" if initial[is_mixed.argmax()] else "the end a state of its own"
            raise ValueError(f"in {name}, state {is_mixed.argmax()} ends some episodes and not others. Give {remedy}")


def is_toy_text(source: object) -> bool:
    """Whether it is an env or its table, and not an array."""
    return isinstance(source, gymnasium.Env | Mapping)


def read_toy_text(name: str, source: object, needs_start: bool) -> ToyText:
    """A state in which an episode ends keeps the agent there, with no reward, until the last step."""
    env = getattr(source, "unwrapped", None)
    given = getattr(env, "P", source)
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{name} is an env with no table P; of Gymnasium's, FrozenLake, CliffWalking and Taxi have one"
        )
    episode_length = _time_limit(name, source)
    try:
        # JSON turns keys into text.
        table = {int(state): {int(action): row[action] for action in row} for state, row in given.items()}
        n_actions = len(table[0])
    except (KeyError, IndexError, TypeError, ValueError):
        raise _not_a_table(name) from None
    check_size(1, 1, len(table), n_actions)
    try:
        chances, is_end, goes_on_to = _added_up(table, n_actions)
    except (KeyError, IndexError, TypeError, ValueError):
        raise _not_a_table(name) from None
    initial = getattr(env, "initial_state_distrib", None)
    if env is not None and type(env).reset is not gymnasium.Env.reset and type(env).step is not gymnasium.Env.step:
        starts = _try_steps(name, env, table, n_actions)
        if initial is None and len(starts) == 1:
            initial = np.eye(1, len(table), starts.pop())[0]
        if initial is None and needs_start:
            raise ValueError(f"{name} starts at random, and has no initial_state_distrib. Give initial")
    return ToyText(_model(name, chances, is_end, n_actions), is_end, goes_on_to, initial, episode_length)


def table_of(model: Model) -> Table:
    """The table of a model whose steps are all alike."""
    _, n_states, n_actions, _ = model.outcomes.shape
    table: dict[int, dict[int, list[Outcome]]] = {
        state: {action: [] for action in range(n_actions)} for state in range(n_states)
    }
    for state, action, outcome in np.argwhere(model.outcomes[0]).tolist():
        place = 0, state, action, outcome
        table[state][action].append((model.outcomes.item(place), outcome % n_states, model.rewards.item(place), False))
    return table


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


def _added_up(table: Table, n_actions: int) -> tuple[_Chances, Flags, Flags]:
    """With `is_end` and `goes_on_to`."""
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


def _model(name: str, chances: _Chances, is_end: Flags, n_actions: int) -> Model:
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
        probabilities(name, outcomes, PAIRS + NEXT_STATES)[None],
        numbers(f"the rewards of {name}", rewards, PAIRS + NEXT_STATES)[None],
    )


def _try_steps(name: str, original: Any, table: Table, n_actions: int) -> set[int]:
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


def _not_a_table(name: str) -> ValueError:
    return ValueError(
        f"{name}[state][action] must list (probability, next state, reward, terminated), for states and actions from 0"
    )
