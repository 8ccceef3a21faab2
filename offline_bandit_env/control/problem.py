"""One problem on any Gymnasium env."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeAlias

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit
from numpy.random import Generator

from offline_bandit_env.checks import given_only, import_object, real_number, takes, whole_number
from offline_bandit_env.core import GymEnv, wrappers_of
from offline_bandit_env.data import MAX_LISTED
from offline_bandit_env.scenarios import arguments_for

EnvMaker: TypeAlias = str | EnvSpec | Callable[[], GymEnv]
LoggingPolicy: TypeAlias = Callable[[Any, Generator], object]  # (observation, rng): an action
SIMULATION = ("offline_env", "logging_policy", "offline_episodes", "log_epsilon")  # the arguments of a simulated log


@dataclass(frozen=True, eq=False)
class ControlInstance:
    """One problem of `OfflineBiasedEnv`: a Gymnasium env, and the source of its log.

    Give it to the env as `scenario`, or read it from `env.unwrapped.instance`. Each argument is also an attribute.
    With none of the five on the log, there is no log.
    """

    online_env: EnvMaker  #: The env to play: an id, an `EnvSpec`, "module:function", or a function that makes one.
    _: KW_ONLY
    offline_env: EnvMaker | None = None  #: The env to simulate the log on, likewise. None means the online one.
    logging_policy: LoggingPolicy | str | None = None  #: `policy(observation, rng)` or "module:name"; None is random.
    offline_episodes: int | None = None  #: The number of episodes to simulate. None means 50.
    log_epsilon: float | None = None  #: The probability of a random action in the log. None means 0.
    offline_log: object = None  #: In place of those four, a Minari dataset or its id, `Transitions`, or a dict.
    reference_return: float | None = None  #: The return that regret is measured from. With None, there is no regret.

    invalid_arms: ClassVar[tuple[str, ...]] = ()
    sizes: ClassVar[dict[str, int]] = {}

    def __post_init__(self) -> None:
        if self.offline_log is not None and self.simulates_log:
            raise ValueError(f"give offline_log, or any of {', '.join(SIMULATION)} to simulate one; not both")
        if self.offline_episodes is not None:
            whole_number("offline_episodes", self.offline_episodes, 0, MAX_LISTED)
        if self.log_epsilon is not None:
            real_number("log_epsilon", self.log_epsilon, 0, 1)
        if self.reference_return is not None:
            real_number("reference_return", self.reference_return)

    @property
    def simulates_log(self) -> bool:
        """Whether any argument asks for a simulated log."""
        return any(getattr(self, name) is not None for name in SIMULATION)


def new_env(name: str, maker: object, render_mode: str | None = None) -> GymEnv:
    if isinstance(maker, str) and ":" in maker and maker.partition(":")[2].isidentifier():
        maker = import_object(name, maker)
    options = given_only(render_mode=render_mode)
    if isinstance(maker, str | EnvSpec):
        try:
            return gymnasium.make(maker, **options)
        except (gymnasium.error.Error, ImportError) as error:
            raise ValueError(f"cannot make the {name}: {error}") from error
    env = maker(**arguments_for(maker, options)) if callable(maker) and takes(maker, 0) else None
    if not isinstance(env, gymnasium.Env):
        form = "an id, or a function that makes a new env for each run, such as lambda: gym.make('CartPole-v1')"
        raise ValueError(f"{name} must be {form}, not {maker!r:.80}")
    if render_mode and env.render_mode != render_mode:
        raise ValueError(f"a function makes the {name}, and has no parameter render_mode, so give the mode there")
    return env


def policy_of(instance: ControlInstance) -> LoggingPolicy | None:
    policy = instance.logging_policy
    loaded: LoggingPolicy | None = import_object("logging_policy", policy) if isinstance(policy, str) else policy
    if loaded is not None and not takes(loaded, 2):
        raise ValueError(f"logging_policy must be a function of (observation, rng), which {policy!r:.80} is not")
    return loaded


def time_limit(env: GymEnv) -> int | None:
    limits = [vars(wrapper)["_max_episode_steps"] for wrapper in wrappers_of(env) if isinstance(wrapper, TimeLimit)]
    return min(limits, default=None)
