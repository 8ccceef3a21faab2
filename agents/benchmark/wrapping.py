"""What a benchmark records of an env's wrappers."""

import gymnasium
from gymnasium.wrappers import NormalizeReward

from agents.engine.wrapped_log import wrappers_of
from agents.storage import to_json
from offline_bandit_env.core import GymEnv
from offline_bandit_env.wrappers import ChangingMeans, DelayedRewards

_ARGUMENT = {DelayedRewards: "delay", ChangingMeans: "means"}


def wrapper_settings(env: GymEnv) -> dict[str, list[str]]:
    """The wrappers from the innermost on, if there are any."""
    names = []
    is_delayed = False
    for wrapper in reversed(wrappers_of(env)):
        name = type(wrapper).__name__
        argument = _ARGUMENT.get(type(wrapper))
        names.append(f"{name}({argument}={to_json(getattr(wrapper, argument))})" if argument else name)
        is_delayed |= isinstance(wrapper, DelayedRewards)
        if is_delayed and isinstance(wrapper, NormalizeReward | gymnasium.RewardWrapper):
            raise ValueError(f"{name} would change only the sum of delayed rewards; put it inside DelayedRewards")
    return {"wrappers": names} if names else {}
