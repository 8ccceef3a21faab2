"""The same run as the Gymnasium loop, with the policy and the dynamics in one function, which may be compiled."""

import copy
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Generic, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from agents.adapter import Identifier, PolicyAgent, no_action_error, reseed
from agents.bandit.arms import ArmsStateT, Index, Select, set_rewards
from agents.compiler.native import COMPILING_WORK, NotCompilableError, compile_for, not_inlined, pays, work_of
from agents.core import Agent, Floats, Integers, Policy, StateT, Stream, Transition, is_ours
from agents.custom import Learner
from agents.engine.metrics import Metrics, Place, Returns, Schedule, add_episode
from agents.engine.streaks import Ceilings, Line, shortcut_for
from agents.matrices import assign
from offline_bandit_env import core
from offline_bandit_env.checks import whole_number
from offline_bandit_env.core import Draw, Dynamics, GymEnv, OfflineEnv, ParamsT, Streams

# Compiled code returns to Python about so often, which lets Ctrl-C through.
CALL_SECONDS = 0.05
FIRST_CALL = 16  # steps
MAX_CALL = 2**18  # steps times actions times the state's size, as a quick stretch may be followed by a slow one
# The most runs that wait their turn, and the most memory for them.
PREPARED_RUNS = 24
PREPARED_NUMBERS = 2**22
MAX_PENDING = 10**8
LAST_CHECKED_ROUND = 2**22  # late enough for t**3 to overflow


class Pending(NamedTuple):
    observations: Floats
    actions: Integers
    rewards: Floats
    propensities: Floats


class LoopState(NamedTuple):
    """All of a run that the policy does not see."""

    params: Any  # of the env's dynamics
    noise: Any  # a generator, or its `Stream`
    env_state: Floats
    checkpoints: Integers
    # These six are rows of the `Metrics`.
    curve: Floats
    returns: Returns
    pulls: Floats
    columns: Integers
    action_counts: Floats
    reward_totals: Floats
    # Each of these has length 1.
    regret: Floats
    episode_return: Floats
    episode_start: Integers  # in the run's steps
    suboptimal_steps: Integers
    reached: Integers  # the checkpoints so far
    round: Integers  # for errors
    pending: Pending
    ceilings: Ceilings


# (state, rng, loop, t, limit): play 1 to `limit` steps after step t. Returns how many, or 0 if it took no action.
Advance: TypeAlias = Callable[[StateT, Generator, LoopState, int, int], int]


class CompiledLoop(Generic[StateT]):
    """Runs of one policy on one env, neither of which it changes."""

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
        observations = np.empty((batch, spec.state_size))
        self._pending = Pending(observations, np.empty(batch, dtype=np.int64), np.empty(batch), np.empty(batch))
        self._ceilings = Ceilings.blank(self._n_actions)
        self._most_steps = max(1, MAX_CALL // (self._n_actions * spec.state_size))
        self._steps_per_call = min(FIRST_CALL, self._most_steps)
        # Each run sets their state, which is far quicker than making new ones.
        self._rng = core.noise_generator()
        self._noise = core.noise_generator()
        self._passed: tuple[Any, Any] = self._rng, self._noise  # as the block takes them

        draw = env.draw_problem(Streams.of(place.seed))
        # About what one run holds, if its policy keeps several matrices for each arm and every row of the log.
        held = 1000 + self._n_actions * (100 + 10 * spec.state_size**2)
        held += spec.state_size * int(np.sum(draw.info["offline_counts"]))
        held += 10 * sum(value.size for value in draw.params if isinstance(value, np.ndarray))
        self._together = min(PREPARED_RUNS, 1 + PREPARED_NUMBERS // held)
        assert draw.dynamics  # the env is bare
        self._initial = draw.dynamics.initial
        self._example = self._prepare(place.seed, draw, Metrics(env, 1, schedule), 0)
        self._block = run_block(self._policy, draw.dynamics, batch > 1, schedule.identify)
        self._is_built_in = is_ours(type(agent)) and is_ours(type(env))
        self._work_of_a_run = work_of(env.horizon, draw.info)

    def play(self, seeds: Sequence[int], later_runs: int) -> Metrics | None:
        """One run for each seed, compiled if that pays. None if a user's code must take the Gymnasium loop.

        A user's code is compiled for any number of runs, as it may then behave otherwise, which a trial must show.
        """
        state, loop = self._example
        work = self._work_of_a_run if self._is_built_in else COMPILING_WORK
        if pays(self._block, (state, self._rng, loop, 0, 0), len(seeds) * work, later_runs * work):
            self.compile()
        elif not self._is_built_in:
            return None
        metrics = Metrics(self._env, len(seeds), self._schedule)
        for first in range(0, len(seeds), self._together):
            self._play_together(dict(enumerate(seeds[first : first + self._together], first)), metrics)
        return metrics

    def compile(self) -> None:
        state, loop = self._example
        self._passed = Stream.of(self._rng), Stream.of(self._noise)
        rng, noise = self._passed
        self._block = compile_for(self._block, self._is_built_in, state, rng, loop._replace(noise=noise), 0, 0)
        if not is_ours(type(self._agent)):
            self._check_against_python()

    def _check_against_python(self) -> None:
        """Compare the choices of an early and a late round, as Numba's integers are not Python's."""
        streams = Streams.of(self._place.seed)
        metrics = Metrics(self._env, 1, self._schedule)
        state, loop = self._prepare(self._place.seed, self._env.draw_problem(streams), metrics, 0)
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

    def _prepare(self, seed: int, draw: Draw[ParamsT], metrics: Metrics, run: int) -> tuple[StateT, LoopState]:
        reseed(self._rng, seed)
        metrics.start_run(run, draw)
        loop = LoopState(
            params=draw.params,
            noise=self._passed[1],
            env_state=np.zeros(self._state_size),
            checkpoints=self._schedule.checkpoints,
            curve=metrics.curves[run],
            returns=metrics.returns_of(run),
            pulls=metrics.pulls,
            columns=metrics.columns[run],
            action_counts=metrics.action_counts[run],
            reward_totals=metrics.reward_totals[run],
            regret=np.zeros(1),
            episode_return=np.zeros(1),
            episode_start=np.zeros(1, dtype=np.int64),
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
                t = int(self._block(state, self._passed[0], loop, t, end))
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
    if core.offline_env_in(env).problem_spec.kind == "control":
        return "the online env is not compiled"
    if not core.is_bare(env):
        return "the env is wrapped or subclassed"
    if not isinstance(agent, PolicyAgent):
        return "the agent is neither an index policy nor a joint one"
    for method in ("reset", "act", "observe" if core.offline_env_in(env).problem_spec.episodic else "update", "defer"):
        if getattr(getattr(agent, method), "__func__", None) is not getattr(PolicyAgent, method):
            return f"the agent overrides {method}()"
    for method in ("recommend", "has_stopped"):
        if hasattr(agent, method) and getattr(type(agent), method, None) is not getattr(Identifier, method):
            return f"the agent has {method}()"
    return None


def run_block(policy: Policy[Any], dynamics: Dynamics[ParamsT], batched: bool, identify: bool) -> Callable[..., int]:
    """A function of (state, rng, loop, t, end) that plays the steps after t, up to `end`, and returns the last."""
    if batched:
        advance = _in_batches(policy.select, policy.propensity, policy.defer, policy.update, dynamics)
    elif policy.confidence_bound is not None:
        advance = _in_streaks(policy.select, policy.confidence_bound, policy.defer, dynamics)
    else:
        advance = _step_by_step(policy.select, policy.propensity, policy.update, dynamics)
    return _until_end(advance, policy.has_stopped if identify and policy.has_stopped else _never_stops)


def _never_stops(state: object) -> bool:
    return False


@cache
def _until_end(advance: Advance[StateT], has_stopped: Callable[[StateT], bool]) -> Advance[StateT]:
    def play(state: StateT, rng: Generator, loop: LoopState, t: int, end: int) -> int:
        reached = loop.reached[0]
        while t < end and not has_stopped(state):
            loop.round[0] = t + 1
            steps = advance(state, rng, loop, t, min(end, loop.checkpoints[reached]) - t)
            if steps == 0:
                break
            t += steps
            if t == loop.checkpoints[reached]:
                _record_checkpoint(loop, reached)
                reached += 1
                loop.reached[0] = reached
        return t

    return play


@cache
def _step_by_step(
    select: Callable[[StateT, Floats, int, Generator], int],
    propensity_of: Callable[[StateT, int], float],
    update: Callable[[StateT, Transition], None],
    dynamics: Dynamics[ParamsT],
) -> Advance[StateT]:
    initial, step = dynamics

    def advance(state: StateT, rng: Generator, loop: LoopState, t: int, limit: int) -> int:
        action = select(state, loop.env_state, t + 1, rng)
        if not 0 <= action < len(loop.action_counts):
            return 0
        propensity = propensity_of(state, action)
        observation = loop.pending.observations[0]
        assign(observation, loop.env_state)
        reward, terminated, regret = step(loop.params, loop.env_state, action, loop.noise)
        _record_step(loop, action, reward, regret)
        update(state, Transition(observation, action, float(reward), loop.env_state, terminated, propensity))
        loop.episode_return[0] += reward
        if terminated:
            _record_episode(loop, t + 1)
            initial(loop.params, loop.noise, loop.env_state)
        return 1

    return advance


@cache
def _in_batches(
    select: Callable[[StateT, Floats, int, Generator], int],
    propensity_of: Callable[[StateT, int], float],
    defer: Callable[[StateT, int, float], None],
    update: Callable[[StateT, Transition], None],
    dynamics: Dynamics[ParamsT],
) -> Advance[StateT]:
    """For a bandit, whose transitions need no next observation."""
    step = dynamics.step

    def advance(state: StateT, rng: Generator, loop: LoopState, t: int, limit: int) -> int:
        action = select(state, loop.env_state, t + 1, rng)
        if not 0 <= action < len(loop.action_counts):
            return 0
        observations, actions, rewards, propensities = loop.pending
        slot = t % len(actions)
        assign(observations[slot], loop.env_state)
        actions[slot] = action
        propensities[slot] = propensity_of(state, action)
        defer(state, action, 1.0)
        reward, _, regret = step(loop.params, loop.env_state, action, loop.noise)
        rewards[slot] = reward
        _record_step(loop, action, reward, regret)
        if slot == len(actions) - 1:
            for row in range(len(actions)):
                seen = observations[row]
                update(state, Transition(seen, actions[row], rewards[row], seen, False, propensities[row]))
        return 1

    return advance


@cache
def _in_streaks(
    select: Select[ArmsStateT],
    confidence_bound: Index[ArmsStateT],
    defer: Callable[[ArmsStateT, int, float], None],
    dynamics: Dynamics[ParamsT],
) -> Advance[ArmsStateT]:
    """For a K-armed policy that learns nothing but each arm's count and total."""
    select_leader, lead_line = shortcut_for(select, confidence_bound, defer)
    initial, step = dynamics

    @not_inlined
    def streak(loop: LoopState, arm: int, lead: Line) -> int:
        """Pull the arm for as long as its total stays above the line."""
        total = loop.reward_totals[arm]
        regret_so_far = loop.regret[0]
        line = lead.height
        suboptimal = 0
        pulls = 0
        while True:
            reward, terminated, regret = step(loop.params, loop.env_state, arm, loop.noise)
            if terminated:
                initial(loop.params, loop.noise, loop.env_state)
            total += reward
            regret_so_far += regret
            suboptimal += regret != 0
            line += lead.slope
            pulls += 1
            if pulls == lead.rounds or not total > line:
                break
        loop.reward_totals[arm] = total
        loop.action_counts[arm] += pulls
        loop.regret[0] = regret_so_far
        loop.suboptimal_steps[0] += suboptimal
        return pulls

    def advance(state: ArmsStateT, rng: Generator, loop: LoopState, t: int, limit: int) -> int:
        arm = select_leader(state, loop.ceilings, loop.env_state, t + 1, rng)
        if not 0 <= arm < len(loop.action_counts):
            return 0
        pulls = streak(loop, arm, lead_line(state, loop.ceilings, arm, t + 1, limit, rng))
        set_rewards(state.arms, arm, loop.action_counts[arm], loop.reward_totals[arm])
        defer(state, arm, 0.0)
        return pulls

    return advance


def _record_step(loop: LoopState, action: int, reward: float, regret: float) -> None:
    loop.action_counts[action] += 1
    loop.reward_totals[action] += reward
    loop.regret[0] += regret
    loop.suboptimal_steps[0] += regret != 0


def _record_episode(loop: LoopState, t: int) -> None:
    add_episode(loop.returns, loop.checkpoints, loop.reached[0], loop.episode_start[0], t, loop.episode_return[0])
    loop.episode_return[0] = 0.0
    loop.episode_start[0] = t


def _record_checkpoint(loop: LoopState, checkpoint: int) -> None:
    loop.curve[checkpoint] = loop.regret[0]
    for action in range(len(loop.columns)):
        loop.pulls[checkpoint, loop.columns[action]] += loop.action_counts[action]
