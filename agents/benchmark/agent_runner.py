"""An agent with the loop that plays it, and the blocks of seeds that all agents play together."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from agents.adapter import PolicyAgent, check_plays
from agents.benchmark.snapshot import Snapshot, plain_settings
from agents.core import Agent, StateT
from agents.engine.compiled_loop import CompiledLoop, reason_not_to_compile
from agents.engine.compiler import NotCompilableError
from agents.engine.fingerprint import is_ours
from agents.engine.gym_loop import can_play_many, is_plain, run_gym_loop, run_side_by_side
from agents.engine.metrics import Metrics, Place, Schedule
from agents.learners import Learner
from agents.registry import POLICIES
from agents.results.result import HINDSIGHT, HINDSIGHT_BOUND, MAYBE_HINDSIGHT, REMEMBERS, AgentRecord, Chunk, Result
from agents.results.statistics import Means
from agents.storage import plain
from offline_bandit_env.core import GymEnv, OfflineEnv, offline_env_in

# Rounds in one chunk of work. The cut ignores `jobs`, so that sums round alike on any machine.
COMPILED_CHUNK = 2_000_000
GYM_CHUNK = 50_000
SIDE_BY_SIDE = 128  # runs that share a call of a network


class AgentRunner(NamedTuple):
    """One agent, with the loop that plays it."""

    label: str
    loop: Callable[[Sequence[int], Place], Metrics]
    fewest_runs: int  # of a chunk
    most_runs: int
    may_remember: bool  # whether a run may see an earlier one
    blank: AgentRecord  # with no runs
    is_watched: bool = False

    @classmethod
    def of(cls, label: str, env: GymEnv, snapshot: Snapshot, schedule: Schedule, seed: int) -> "AgentRunner":
        """With the fastest loop that can play the agent."""
        agent = snapshot.agent
        inner = offline_env_in(env)
        spec = inner.problem_spec
        check_plays(agent, spec.kind)
        work_per_run = (inner.horizon + 1000 + 10 * len(spec.action_names)) * spec.state_size
        loop: Callable[[Sequence[int], Place], Metrics] = partial(run_gym_loop, env, agent, snapshot.fresh, schedule)
        fewest_runs = 1
        most_runs = GYM_CHUNK // work_per_run
        obstacle = reason_not_to_compile(env, agent)
        if obstacle is None and isinstance(agent, PolicyAgent):
            place = Place(label)
            place.seed = seed
            try:
                with place.named_in_errors():
                    loop = _compiled(inner, agent, schedule, place)
                most_runs = COMPILED_CHUNK // work_per_run
            except NotCompilableError as error:
                obstacle = str(error)
                warnings.warn(f"{label} takes the slow Gymnasium loop. {obstacle}", stacklevel=5)
        elif isinstance(agent, Learner):
            if schedule.batch > 1:
                raise ValueError(f"batch is not for {label}, as a learner decides for itself when it learns")
            most_runs = 1
        elif can_play_many(agent) and is_plain(env) and not spec.episodic:
            loop = partial(run_side_by_side, env, agent, schedule)
            fewest_runs = most_runs = SIDE_BY_SIDE
            obstacle = "a network, on many runs at once"
        blank = _described(agent, obstacle, _note(agent, inner))
        return cls(label, loop, fewest_runs, most_runs, snapshot.may_remember, blank)

    def __call__(self, seeds: Sequence[int]) -> Chunk:
        """Play one run for each seed."""
        place = Place(self.label, self.is_watched)
        with place.named_in_errors():
            metrics = self.loop(seeds, place)
        curve = Means.of(metrics.curves)
        record = self.blank._replace(
            runs_with_dropped_log=metrics.dropped_logs,
            metrics=metrics.by_name(),
            curve_mean=curve.mean,
            curve_standard_error=curve.standard_error,
            mean_pulls=metrics.pulls / len(seeds),
        )
        return Chunk(record, metrics.invalid_arms)


def blocks_of(seeds: range, done: int, runners: Sequence[AgentRunner]) -> Iterator[range]:
    """The first blocks are small, so that an early stop keeps something."""
    most = min(runner.most_runs for runner in runners)
    fewest = max(runner.fewest_runs for runner in runners)
    growth = 3 if all(runner.blank.loop == "compiled" for runner in runners) else 1  # those are cheap to play again
    while block := seeds[done : done + max(min(growth * done, most), fewest)]:
        yield block
        done += len(block)


def plays_alike(runners: Sequence[AgentRunner], stored: Result) -> bool:
    """Whether each agent has the stored options, and repeats its last stored run."""
    for runner in runners:
        record = stored.records[runner.label]
        if record.options != runner.blank.options:
            return False
        if not np.array_equal(runner(stored.seeds[-1:]).record.regret, record.regret[-1:]):
            return False
    return True


def with_repeat_checked(runner: AgentRunner, result: Result, in_workers: bool) -> Result:
    """For an agent that cannot be copied: warn, and add a note, if a run goes otherwise after other runs."""
    # The object in this process has seen every run, or else none. It ends on the last, where a program may read it.
    runs = [0, 0] if in_workers else [0, -1]
    record = result.records[runner.label]
    if np.array_equal(runner([result.seeds[run] for run in runs]).record.regret, record.regret[runs]):
        return result
    warnings.warn(f"{runner.label} {REMEMBERS}", stacklevel=5)
    note = f"{record.note}, and {REMEMBERS}" if record.note else REMEMBERS
    return dataclasses.replace(result, records=result.records | {runner.label: record._replace(note=note)})


def compile_last_first(env: OfflineEnv, agents: Sequence[PolicyAgent[StateT]], schedule: Schedule) -> None:
    """Fill the disk cache, so as to meet another process that takes the same agents from the first on."""
    for agent in reversed(agents):
        CompiledLoop(env, agent, schedule)


def _compiled(env: OfflineEnv, agent: PolicyAgent[StateT], schedule: Schedule, place: Place) -> CompiledLoop[StateT]:
    loop = CompiledLoop(env, agent, schedule, place.seed)
    if not is_ours(type(agent)):
        loop.check_against_python(place)
    return loop


def _note(agent: Agent, env: OfflineEnv) -> str | None:
    """What the agent knows of this env that it could not know in a real experiment."""
    if isinstance(agent, PolicyAgent) and agent.to_policy().reads_bound and env.problem_spec.bound_is_hindsight:
        return HINDSIGHT_BOUND
    hindsight_on = getattr(type(agent), "hindsight_on", None)
    note_on = getattr(type(agent), "note_on", None)
    marks = {True: HINDSIGHT, None: MAYBE_HINDSIGHT, False: None}
    notes = [hindsight_on and marks[hindsight_on(agent, env)], note_on and note_on(agent, env)]
    return ", and ".join(filter(None, notes)) or None


def _described(agent: Agent, loop_obstacle: str | None, note: str | None) -> AgentRecord:
    """A record of no runs."""
    record = AgentRecord(
        options=plain_settings(agent),
        level=None,
        loop="gymnasium" if loop_obstacle else "compiled",
        why_not_compiled=loop_obstacle,
        runs_with_dropped_log=0,
        metrics={},
        curve_mean=np.empty(0),
        curve_standard_error=np.empty(0),
        note=note,
    )
    name = _built_in_name(agent)
    if dataclasses.is_dataclass(agent) and (name or isinstance(agent, PolicyAgent)):
        options = plain(dataclasses.asdict(agent))
        record = record._replace(options=options if name else options | record.options, policy=name)
    if isinstance(agent, PolicyAgent):
        record = record._replace(level=agent.to_policy().exploration)
    return record


def _built_in_name(agent: Agent) -> str | None:
    classes: Mapping[str, type] = POLICIES
    if isinstance(agent, Learner) and is_ours(type(agent)):  # so torch is loaded already
        from agents.rl.learners import LEARNER_CLASSES

        classes = LEARNER_CLASSES
    return next((name for name, kind in classes.items() if type(agent) is kind), None)
