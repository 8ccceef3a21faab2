"""The same run as the Gymnasium loop, with the policy and the reward law compiled into one function."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from agents.benchmark.arguments import Stream
from agents.benchmark.compiler import NotCompilableError, compile_for
from agents.benchmark.gym_loop import Run, dropped_log
from agents.benchmark.kernel import BEST_PULLS, World, block_player
from agents.policies.agent import Agent, IndexAgent
from offline_bandit_env import OfflineBiasedBanditEnv
from offline_bandit_env.checks import Integers

# Rounds times arms between returns to Python, which lets Ctrl-C through.
BLOCK = 2**18
LAST_CHECKED_ROUND = 2**22  # late enough for t**3 to overflow


class CompiledLoop:
    """Runs of one index agent on one env. Making it compiles the policy."""

    def __init__(self, env: Any, agent: Any, checkpoints: Integers, batch: int) -> None:
        self._env: OfflineBiasedBanditEnv = env.unwrapped
        self._agent: IndexAgent = agent
        self._checkpoints = checkpoints
        self._pending = np.empty(batch, dtype=np.int64), np.empty(batch)
        self._noise: Any = Stream.of(self._env._noise_rng)
        world = self._reset(0)
        self._rng = Stream.of(agent._rng)
        play = block_player(agent._round(), agent._lead_line(), batch > 1)
        self._play = compile_for(play, type(agent), agent._state, self._rng, world, 0, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker loads the machine code from the disk cache."""
        return CompiledLoop, (self._env, self._agent, self._checkpoints, len(self._pending[0]))

    def __call__(self, seeds: Sequence[int]) -> list[Run]:
        return [self._run(self._reset(seed)) for seed in seeds]

    def check_against_python(self) -> None:
        """Compare the indices of an early and a late round, as Numba's integers are not Python's."""
        agent, world, t = self._agent, self._reset(0), 0
        last = min(self._env.horizon, LAST_CHECKED_ROUND)
        for target in sorted({min(len(agent._state.pulls) + 1, last), last}):
            if t < target - 1:
                t = self._play_until(world, t, target - 1)  # or up to a NaN
            twin, twin_rng = copy.deepcopy((agent._state, agent._rng))
            agent._round().choose(twin, t + 1, twin_rng)
            played = self._play_until(world, t, t + 1)
            if not np.allclose(agent._state.indices, twin.indices, rtol=1e-6, equal_nan=True):
                raise NotCompilableError(
                    f"Compiled, its indices in round {t + 1:,} differ from Python's. Numba's integers overflow and "
                    "have no negative powers, so write float(t)**4, not t**4; and draw random numbers from rng alone."
                )
            t = played

    def _run(self, world: World) -> Run:
        horizon, agent = self._env.horizon, self._agent
        if (t := self._play_until(world, 0, horizon)) < horizon:
            raise agent._nan_error(t + 1)
        return Run(world.curve, world.tallies[BEST_PULLS] / horizon, dropped_log(agent))

    def _play_until(self, world: World, t: int, last: int) -> int:
        """Returns the last round played, which is earlier if an index was NaN."""
        state = self._agent._state
        rounds = max(1, BLOCK // len(state.pulls))
        for start in range(t, last, rounds):
            end = min(start + rounds, last)
            if (t := self._play(state, self._rng, world, start, end)) < end:
                break
        return t

    def _reset(self, seed: int) -> World:
        env = self._env
        self._agent.reset(env._start_episode(seed), seed=seed)
        curve = np.empty(len(self._checkpoints))
        return World(env._rewards, self._noise, self._checkpoints, curve, np.zeros(3), *self._pending)


def reason_not_to_compile(env: gymnasium.Env[Any, Any], agent: Agent) -> str | None:
    """The compiled loop bypasses `step`, `act` and `update`, so it serves only where those are ours."""
    while type(env) in (OrderEnforcing, PassiveEnvChecker):
        env = env.env  # type: ignore[attr-defined]
    if type(env) is not OfflineBiasedBanditEnv:
        return "the env is wrapped or subclassed"
    if not isinstance(agent, IndexAgent):
        return "the agent is not an index policy"
    for method in ("reset", "act", "update", "defer"):
        if getattr(getattr(agent, method), "__func__", None) is not getattr(IndexAgent, method):
            return f"the agent overrides {method}()"
    return None
