"""Gymnasium's Pendulum and CartPole with shifted physics. The logs are of controllers for the unshifted ones."""

import math
from collections.abc import Callable
from functools import cache, partial

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformAction
from numpy.random import Generator

from offline_bandit_env.checks import Floats, real_number
from offline_bandit_env.control.problem import ControlInstance, LoggingPolicy
from offline_bandit_env.core import GymEnv
from offline_bandit_env.scenarios import Scenario

GRAVITY = 10.0
MAX_TORQUE = 2.0
PENDULUM_HORIZON = 3000
CARTPOLE_HORIZON = 10_000
LOG_EPSILON = 0.3
REFERENCE_EPISODES = 100
STARTS_PER_EPISODE = 40


def _pendulum(gravity: float = 1, torque: float = 1, render_mode: str | None = None) -> GymEnv:
    env = gymnasium.make("Pendulum-v1", g=gravity * GRAVITY, render_mode=render_mode)
    return env if torque == 1 else TransformAction(env, partial(_scaled_torque, torque), None)


def _scaled_torque(factor: float, action: Floats) -> Floats:
    return factor * np.clip(action, -MAX_TORQUE, MAX_TORQUE)


def _swing_up(observation: Floats, rng: Generator, gravity: float = 1, torque: float = 1) -> Floats:
    """Pump energy until it is that of the upright rod, and catch the rod there with a proportional-derivative rule."""
    cosine, sine, velocity = observation.tolist()
    stiffness = 1.5 * gravity * GRAVITY
    if cosine > 0.8:
        wanted = -15 * (math.atan2(sine, cosine) + velocity / math.sqrt(stiffness))
    else:
        energy = velocity**2 / 2 + stiffness * (cosine - 1)
        wanted = -energy if velocity >= 0 else energy
    return np.array([min(max(wanted / (torque or 1), -MAX_TORQUE), MAX_TORQUE)], dtype=np.float32)


def _cartpole(length: float = 1, force: float = 1, render_mode: str | None = None) -> GymEnv:
    env = gymnasium.make("CartPole-v1", render_mode=render_mode)
    physics = vars(env.unwrapped)
    physics["length"] *= length
    physics["polemass_length"] *= length  # which CartPole works out only once
    physics["force_mag"] *= force
    return env


def _balance(observation: Floats, rng: Generator, length: float = 1, force: float = 1) -> int:
    """Push towards where the pole is falling. A longer pole falls more slowly, by the root of its length."""
    position, velocity, angle, angular_velocity = observation.tolist()
    slowness = math.sqrt(length)
    lean = angle + 0.25 * slowness * angular_velocity + 0.1 * position / length + 0.13 * velocity / slowness
    return int(force * lean > 0)


_SYSTEMS: dict[str, tuple[Callable[..., GymEnv], Callable[..., object]]] = {
    "pendulum": (_pendulum, _swing_up),
    "cartpole": (_cartpole, _balance),
}


@cache
def _instance(system: str, parameter: str, factor: float) -> ControlInstance:
    """The reference is the controller that is told the true physics, which only hindsight knows."""
    make, controller = _SYSTEMS[system]
    online_env = partial(make, **{parameter: factor})
    reference = _mean_return(online_env(), partial(controller, **{parameter: factor}))
    return ControlInstance(
        online_env, offline_env=make, logging_policy=controller, log_epsilon=LOG_EPSILON, reference_return=reference
    )


def _mean_return(env: GymEnv, controller: LoggingPolicy) -> float:
    """The first state decides most of a return, so the episodes are a systematic sample of many starts."""
    seeds = sorted(range(REFERENCE_EPISODES * STARTS_PER_EPISODE), key=lambda seed: env.reset(seed=seed)[0][0])
    rng = np.random.default_rng(0)
    total = 0.0
    for seed in seeds[STARTS_PER_EPISODE // 2 :: STARTS_PER_EPISODE]:
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(controller(observation, rng))
            total += float(reward)
    return round(total / REFERENCE_EPISODES, 1)


def _grown(system: str, parameter: str, most: float, shift: float) -> ControlInstance:
    return _instance(system, parameter, 1 + real_number("shift", shift, 0, most))


def _reversed(system: str, parameter: str, shift: float = 1.0) -> ControlInstance:
    return _instance(system, parameter, 1 - 2 * real_number("shift", shift, 0, 1))


_GRAVITY = partial(_grown, "pendulum", "gravity", 0.5, shift=0.4)
_TORQUE = partial(_reversed, "pendulum", "torque")
_LENGTH = partial(_grown, "cartpole", "length", 9, shift=1.7)
_FORCE = partial(_reversed, "cartpole", "force")
_on_pendulum = partial(Scenario, horizon=PENDULUM_HORIZON)
_on_cartpole = partial(Scenario, horizon=CARTPOLE_HORIZON)
CONTROL_SCENARIOS = {
    "pendulum-gravity": _on_pendulum("Pendulum with gravity times 1 + shift; 0.4 by default", _GRAVITY),
    "pendulum-torque": _on_pendulum("Pendulum with the torque times 1 − 2·shift; reversed by default", _TORQUE),
    "cartpole-length": _on_cartpole("CartPole with the length times 1 + shift; 1.7 by default", _LENGTH),
    "cartpole-force": _on_cartpole("CartPole with the force times 1 − 2·shift; reversed by default", _FORCE),
}
