"""The same run as the Gymnasium loop, with the policy and the dynamics compiled into one function."""

import copy
import time
from collections.abc import Sequence
from typing import Generic, cast

import numpy as np
from numpy.random import Generator

from agents.adapter import Identifier, PolicyAgent, no_action_error, reseed
from agents.core import Agent, StateT
from agents.engine.arguments import Stream
from agents.engine.compiler import NotCompilableError, compile_for
from agents.engine.fingerprint import is_ours
from agents.engine.gym_loop import is_plain
from agents.engine.kernel import LoopState, Pending, run_block
from agents.engine.metrics import Metrics, Place, Schedule
from agents.engine.streaks import Ceilings
from agents.learners import Learner
from offline_bandit_env.checks import whole_number
from offline_bandit_env.core import Draw, GymEnv, OfflineEnv, ParamsT, Streams, noise_generator, offline_env_in

# Compiled code returns to Python about so often, which lets Ctrl-C through.
CALL_SECONDS = 0.05
FIRST_CALL = 16  # steps
MAX_CALL = 2**18  # steps times actions times the state's size, as a quick stretch may be followed by a slow one
# The most runs that wait their turn, and the most memory for them.
PREPARED_RUNS = 24
PREPARED_NUMBERS = 2**22
MAX_PENDING = 10**8
LAST_CHECKED_ROUND = 2**22  # late enough for t**3 to overflow


class CompiledLoop(Generic[StateT]):
    """Runs of one policy on one env, neither of which it changes. Making it compiles the policy."""

    def __init__(self, env: OfflineEnv, agent: PolicyAgent[StateT], schedule: Schedule, place: Place) -> None:
        self._place = place
        self._env = env
        self._agent = agent
        self._policy = agent.to_policy()
        if not is_ours(type(agent)):  # a subclass may have changed `select` alone
            self._policy = self._policy._replace(confidence_bound=None)
        self._schedule = schedule
        batch = schedule.batch
        spec = env.problem_spec
        self._n_actions = len(spec.action_names)
        self._state_size = spec.state_size
        whole_number("the batch times the features", batch * spec.state_size, 1, MAX_PENDING)
        self._pending = Pending.blank(batch, spec.state_size)
        self._ceilings = Ceilings.blank(self._n_actions)
        self._most_steps = max(1, MAX_CALL // (self._n_actions * spec.state_size))
        self._steps_per_call = min(FIRST_CALL, self._most_steps)
        # Each run sets their state, which is far quicker than making new ones.
        self._rng = noise_generator()
        self._noise = noise_generator()
        self._rng_stream = Stream.of(self._rng)
        self._noise_stream = cast(Generator, Stream.of(self._noise))  # compiled code receives it as one

        draw = env.draw_problem(Streams.of(place.seed))
        # About what one run holds, if its policy keeps several matrices for each arm and every row of the log.
        held = 1000 + self._n_actions * (100 + 10 * spec.state_size**2)
        held += spec.state_size * int(np.sum(draw.info["offline_counts"]))
        held += 10 * sum(value.size for value in draw.params if isinstance(value, np.ndarray))
        self._together = min(PREPARED_RUNS, 1 + PREPARED_NUMBERS // held)
        self._initial = draw.dynamics.initial
        state, loop = self._prepare(place.seed, draw, self._metrics(1), 0)
        play = run_block(self._policy, draw.dynamics, batch > 1, schedule.identify)
        self._play = compile_for(play, is_ours(type(agent)) and is_ours(type(env)), state, self._rng_stream, loop, 0, 0)
        if not is_ours(type(agent)):
            self._check_against_python()

    def __call__(self, seeds: Sequence[int]) -> Metrics:
        """Play one run for each seed."""
        metrics = self._metrics(len(seeds))
        for first in range(0, len(seeds), self._together):
            runs = range(first, min(first + self._together, len(seeds)))
            self._play_together({run: seeds[run] for run in runs}, metrics)
        return metrics

    def _check_against_python(self) -> None:
        """Compare the choices of an early and a late round, as Numba's integers are not Python's."""
        streams = Streams.of(self._place.seed)
        state, loop = self._prepare(self._place.seed, self._env.draw_problem(streams), self._metrics(1), 0)
        self._begin(streams, loop)
        last = min(self._env.horizon, LAST_CHECKED_ROUND)
        t = 0
        for target in sorted({min(self._n_actions + 1, last), last}):
            t = self._play_until(state, loop, t, target - 1)
            twin, twin_rng, observation, counts = copy.deepcopy((state, self._rng, loop.env_state, loop.action_counts))
            played = self._play_until(state, loop, t, t + 1)
            action = self._policy.select(twin, observation, t + 1, twin_rng)
            if self._policy.indices is not None:  # near a tie, rounding may pick another action
                alike = np.allclose(self._policy.indices(state), self._policy.indices(twin), rtol=1e-6, equal_nan=True)
            else:
                taken = np.flatnonzero(loop.action_counts - counts).tolist()
                alike = taken == [action] if taken else not 0 <= action < self._n_actions
            if not alike:
                raise NotCompilableError(
                    f"Compiled, its choice in round {t + 1:,} differs from Python's. Numba's integers overflow and "
                    "have no negative powers, so write float(t)**4, not t**4; and draw random numbers from rng alone."
                )
            t = played

    def _play_together(self, seeds: dict[int, int], metrics: Metrics) -> None:
        """Each stage is taken for many runs in a row, so that its code stays in the processor's cache."""
        place = self._place
        place.round = 0
        streams = {run: Streams.of(seed) for run, seed in seeds.items()}
        draws = {}
        for run, place.seed in seeds.items():
            draws[run] = self._env.draw_problem(streams[run])
        prepared = {}
        for run, place.seed in seeds.items():
            prepared[run] = *self._prepare(place.seed, draws[run], metrics, run), self._rng.bit_generator.state
        for run, place.seed in seeds.items():
            state, loop, self._rng.bit_generator.state = prepared[run]
            self._begin(streams[run], loop)
            t = self._play_until(state, loop, 0, self._env.horizon)
            has_stopped = self._policy.has_stopped if self._schedule.identify else None
            if has_stopped is not None and has_stopped(state):
                metrics.stop(run, t, loop.regret[0])
            elif t < self._env.horizon:
                raise no_action_error(self._agent, t + 1)
            if self._policy.recommend is not None:
                metrics.recommended[run] = self._policy.recommend(state)
            if self._policy.dropped_log is not None:
                metrics.dropped_logs += self._policy.dropped_log(state)

    def _metrics(self, runs: int) -> Metrics:
        return Metrics(self._env, runs, self._schedule)

    def _prepare(self, seed: int, draw: Draw[ParamsT], metrics: Metrics, run: int) -> tuple[StateT, LoopState]:
        reseed(self._rng, seed)
        metrics.start_run(run, draw)
        loop = LoopState(
            params=draw.params,
            noise=self._noise_stream,
            env_state=np.zeros(self._state_size),
            checkpoints=self._schedule.checkpoints,
            curve=metrics.curves[run],
            pulls=metrics.pulls,
            columns=metrics.columns[run],
            action_counts=metrics.action_counts[run],
            reward_totals=metrics.reward_totals[run],
            regret=np.zeros(1),
            suboptimal_steps=metrics.suboptimal_steps[run : run + 1],
            reached=np.zeros(1, dtype=np.int64),
            round=np.zeros(1, dtype=np.int64),
            pending=self._pending,
            ceilings=self._ceilings,
        )
        return self._policy.init(draw.info, self._rng), loop

    def _begin(self, streams: Streams, loop: LoopState) -> None:
        streams.restart(self._noise)
        self._initial(loop.params, self._noise, loop.env_state)

    def _play_until(self, state: StateT, loop: LoopState, t: int, last: int) -> int:
        """Returns the last round played, which is earlier if the policy found no action."""
        try:
            while t < last:
                end = min(t + self._steps_per_call, last)
                steps = end - t
                start = time.perf_counter()
                t = self._play(state, self._rng_stream, loop, t, end)
                if t < end:
                    break
                in_time = int(steps * CALL_SECONDS / max(time.perf_counter() - start, 1e-9))
                self._steps_per_call = max(1, min(in_time, 2 * self._steps_per_call, self._most_steps))
        finally:
            self._place.round = int(loop.round[0])
        return t


def reason_not_to_compile(env: GymEnv, agent: Agent) -> str | None:
    """The compiled loop bypasses `step`, `act` and `update`, so it serves only where those are ours."""
    if isinstance(agent, Learner):
        return "a learner, which owns its loop"
    if not is_plain(env):
        return "the env is wrapped or subclassed"
    if not isinstance(agent, PolicyAgent):
        return "the agent is neither an index policy nor a joint one"
    for method in ("reset", "act", "observe" if offline_env_in(env).problem_spec.episodic else "update", "defer"):
        if getattr(getattr(agent, method), "__func__", None) is not getattr(PolicyAgent, method):
            return f"the agent overrides {method}()"
    for method in ("recommend", "has_stopped"):
        if hasattr(agent, method) and getattr(type(agent), method, None) is not getattr(Identifier, method):
            return f"the agent has {method}()"
    return None
