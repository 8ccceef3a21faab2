"""A study is a list of cells, and a cell is played as jobs: some of its agents on a block of its seeds."""

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass, replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple, TypeGuard

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeReward

from agents.adapter import PolicyAgent, can_play_many, check_plays, check_switch
from agents.benchmark.lineup import TURN, Entrant, layers_of
from agents.benchmark.records import AgentRecord, Curve, Runs, joined_notes
from agents.compiler.fingerprint import Survey, files_digest, fingerprint, is_library
from agents.compiler.native import NotCompilableError
from agents.core import OUR_PACKAGES, Agent, Network, is_ours
from agents.custom import Learner
from agents.engine.compiled_loop import CompiledLoop, reason_not_to_compile
from agents.engine.gym_loop import run_gym_loop, run_side_by_side
from agents.engine.metrics import Metrics, Place, Schedule, pull_columns
from agents.registry import POLICIES
from agents.storage import to_json
from offline_bandit_env.checks import Integers, plain, whole_number
from offline_bandit_env.core import GymEnv, OfflineEnv, Streams, Wrapper, is_bare, offline_env_in, wrappers_of
from offline_bandit_env.wrappers import ChangingMeans, DelayedRewards

SEED_BLOCK = 2**20
MAX_RUNS = 1_000_000
MAX_TUNING_RUNS = SEED_BLOCK - MAX_RUNS
MAX_STUDY_SEED = 2**32 - 1
MAX_BATCH = 10_000_000
MAX_OPTION_LENGTH = 100  # a longer list is data
# Rounds in one job. The cut ignores the number of processes, so that sums round alike on any machine.
COMPILED_ROUNDS = 2_000_000
GYM_ROUNDS = 50_000
SIDE_BY_SIDE = 128  # runs that share a call of a network
_HINDSIGHT_NOTES = {
    True: "was trained on the very instance or table that it plays here, so its regret is hindsight",
    None: "was trained on an unknown problem; if that was this instance or table, its regret is hindsight",
}
_COUNTERS = ("calls", "run_regret", "episode_return")  # of an env, which every step changes
_WRAPPER_ARGUMENT = {DelayedRewards: "delay", ChangingMeans: "means"}


class SharedStateError(ValueError):
    """An agent learns from earlier runs, so no later cell in its process can be trusted either."""


class Cell:
    """One benchmark. Making it refuses all that can be known to be wrong without a run.

    `env` may be a function that makes the env, so that a large study holds none. Only a cell that is `stored` has a
    `key`, the digest of all that its numbers depend on.
    """

    def __init__(
        self,
        env: GymEnv | Callable[[], GymEnv],
        agents: Mapping[str, Entrant],
        runs: int | None = None,
        seed: int = 0,
        batch: int = 1,
        identify: bool = False,
        *,
        name: str = "",
        stored: bool = False,
        is_tuning: bool = False,
    ) -> None:
        self._env = env
        self.agents = agents
        self.name = name  # for errors
        played = self.env()
        runs = offline_env_in(played).problem_spec.default_runs if runs is None else runs
        self.seeds = run_seeds(seed, runs)
        if is_tuning:  # the end of the seed's block, which no other cell reaches
            first = self.seeds[0] + MAX_RUNS
            runs = min(runs, MAX_TUNING_RUNS)
            self.seeds = range(first, first + runs)
        self.run_settings = {"runs": int(runs), "seed": int(seed), "batch": whole_number("batch", batch, 1, MAX_BATCH)}
        check_switch("identify", identify)
        if identify:
            self.run_settings["identify"] = True
        self.blank = self._blank(played)
        self.schedule = Schedule(self.blank.rounds, int(batch), bool(identify))
        self.compiled = [label for label in agents if not reason_not_to_compile(played, agents[label].example)]
        fewest, most = zip(*(_block_sizes(played, entrant.example) for entrant in agents.values()), strict=True)
        self._fewest_runs = max(fewest)
        self._most_runs = min(most)
        if all(label in self.compiled and is_ours(type(agents[label].example)) for label in agents):
            self._fewest_runs = 1 + self._most_runs // 8  # these are so quick that a smaller job is mostly its start
        self.key = ""
        self.unreadable: list[str] = []  # what keeps it from being reused
        if stored:
            surveys = [entrant.survey for entrant in agents.values()]
            surveys.append(Survey([_code_of(played), _contents_of(offline_env_in(played))], layers_of(played)))
            keys = [survey.key for survey in surveys]
            # A log counts by its contents, wherever its file lies.
            settings = {name: value for name, value in self.blank.settings.items() if not name.endswith("_log")}
            self.key = fingerprint([source_digest(), self.blank.versions, settings, self.seeds[0], [*agents], keys])
            self.unreadable = [part for survey in surveys for part in survey.unreadable]

    def env(self) -> GymEnv:
        return self._env() if callable(self._env) else self._env

    def code(self) -> list[object]:
        return [*_code_of(self.env()), *(entrant.make for entrant in self.agents.values())]

    def jobs(self, done: int, is_alone: bool, is_watched: bool) -> Iterator["Job"]:
        """For the runs after the first `done`. A lone cell starts with small jobs, so that a stop keeps something."""
        is_compiled = len(self.compiled) == len(self.agents)
        growth = 3 if is_compiled else 1
        groups = [(*self.agents,)] if is_compiled and not is_alone else [(label,) for label in self.agents]
        while done < len(self.seeds):
            size = min(growth * done, self._most_runs) if is_alone else self._most_runs
            block = self.seeds[done : done + max(size, self._fewest_runs)]
            yield from (Job(self, labels, block, is_watched) for labels in groups)
            done += len(block)

    def may_read_files(self) -> bool:
        return any(name.startswith(("read", "load")) for each in self.agents.values() for name in each.survey.names)

    def repeats_last_run(self, runs: Runs) -> bool:
        """A key does not cover a file that an agent opens, so stored runs may be another agent's."""
        last = range(runs.seeds[-1], runs.seeds[-1] + 1)
        return all(
            Job(self, (label,), last).play().records[label].has_run(record, -1)
            for label, record in runs.records.items()
            if record.replays and not is_ours(type(self.agents[label].example))
        )

    def _blank(self, env: GymEnv) -> Runs:
        inner = offline_env_in(env)
        spec = inner.problem_spec
        if self.run_settings["batch"] > 1 and spec.episodic:
            raise ValueError(f"batch is for bandits; in {spec.env_id} an agent learns from each transition as it comes")
        if "identify" in self.run_settings and "simple_regret" not in spec.metrics:
            raise ValueError(f"identify seeks the best arm, but in {spec.env_id} that depends on the observation")
        for label, entrant in self.agents.items():
            check_plays(entrant.example, spec.kind)
            if isinstance(entrant.example, Learner):
                type(entrant.example).check_actions(entrant.example, env.action_space)
            if self.run_settings["batch"] > 1 and isinstance(entrant.example, Learner):
                raise ValueError(f"batch is not for {label}, as a learner decides for itself when it learns")
        kinds = [type(entrant.example) for entrant in self.agents.values()]
        env_settings = {**plain(inner.given_arguments), "horizon": inner.horizon, **spec.sizes}
        return Runs(
            env_id=spec.env_id,
            settings=env_settings | _wrapper_settings(env) | self.run_settings,
            versions=_versions(not all(kind in POLICIES.values() for kind in kinds)),
            seeds=range(0),
            rounds=_checkpoints(inner.horizon),
            records={},
            pull_columns=pull_columns(spec),
            invalid_arms=[],
        )


class Job(NamedTuple):
    cell: Cell
    labels: tuple[str, ...]
    seeds: range
    is_watched: bool = False  # so a long run should say how far it is

    def play(self) -> Runs:
        env = self.cell.env()
        records = {}
        invalid_arms: set[str] = set()
        with TURN:
            for label in self.labels:
                entrant = self.cell.agents[label]
                is_checked = self.seeds[0] == self.cell.seeds[0] and not is_ours(type(entrant.example))
                before = entrant.shared_state() if is_checked else None
                records[label] = self._play(env, label, self.seeds, invalid_arms)
                if before:
                    records[label] = self._repeat_first_run(env, label, records[label], before)
        blank = self.cell.blank
        versions = _versions("torch" in blank.versions)  # of this process
        return replace(blank, versions=versions, seeds=self.seeds, records=records, invalid_arms=[*invalid_arms])

    def _play(self, env: GymEnv, label: str, seeds: range, invalid_arms: set[str]) -> AgentRecord:
        entrant = self.cell.agents[label]
        agent = entrant.example
        schedule = self.cell.schedule
        obstacle = reason_not_to_compile(env, agent)
        place = Place(label, seeds[0], self.is_watched)
        metrics = None
        with place.named_in_errors():
            if obstacle is None and isinstance(agent, PolicyAgent):
                try:
                    loop = CompiledLoop(offline_env_in(env), agent, schedule, place)
                    metrics = loop.play(seeds, self.cell.seeds[-1] - seeds[-1])
                except NotCompilableError as error:
                    obstacle = str(error)
            if _can_play_side_by_side(agent, env):
                obstacle = "a network, on many runs at once"
                metrics = run_side_by_side(env, agent, schedule, seeds, place)
            elif metrics is None:
                metrics = run_gym_loop(env, agent, entrant.new, schedule, seeds, place)
        invalid_arms |= metrics.invalid_arms
        return _record(agent, offline_env_in(env), obstacle, metrics)

    def _repeat_first_run(self, env: GymEnv, label: str, record: AgentRecord, before: str) -> AgentRecord:
        """A new agent may still share state with an earlier one, which was `before` at first."""
        entrant = self.cell.agents[label]
        states = [before, entrant.shared_state()]
        if len(self.cell.seeds) == 1 and states[-1] == before:
            return record
        most_repeats = min(len(self.cell.seeds), _block_sizes(env, entrant.example)[1])
        while self._play(env, label, self.seeds[:1], set()).has_run(record, 0):
            states.append(entrant.shared_state())
            if states[-1] == states[-2] or len(states) - 2 >= most_repeats:  # state may take many short runs to show
                return record
        if states[1] != before:
            raise SharedStateError(
                f"{label} does not repeat its first run, and keeps state outside the agent, as in a class attribute or "
                "a global. Later runs would learn from earlier ones, so make that state in reset() or __init__()"
            )
        reason = "does not repeat its runs, so it or a wrapper draws random numbers that the seed does not fix"
        return record._replace(replays=False, note=joined_notes(record.note, reason))


def run_seeds(seed: int, runs: int) -> range:
    """Each `seed` owns a block of run seeds. All lie above 2³¹, and training seeds below."""
    first = 2**31 + whole_number("seed", seed, 0, MAX_STUDY_SEED) * SEED_BLOCK
    return range(first, first + whole_number("runs", runs, 1, MAX_RUNS))


@cache
def source_digest() -> str:
    site = Path(__file__).parents[2]
    return fingerprint([files_digest(site / name, pattern) for name in OUR_PACKAGES for pattern in ("*.py", "*.csv")])


def _checkpoints(horizon: int) -> Integers:
    points = np.concatenate([np.geomspace(1, horizon, 30), np.linspace(0, horizon, 101)])
    return np.unique(np.rint(points).clip(1)).astype(np.int64)


def _can_play_side_by_side(agent: object, env: GymEnv) -> TypeGuard[Network]:
    return can_play_many(agent) and is_bare(env) and not offline_env_in(env).problem_spec.episodic


def _block_sizes(env: GymEnv, agent: Agent) -> tuple[int, int]:
    if isinstance(agent, Learner):
        return 1, 1
    if _can_play_side_by_side(agent, env):
        return SIDE_BY_SIDE, SIDE_BY_SIDE
    inner = offline_env_in(env)
    spec = inner.problem_spec
    rounds_per_run = (inner.horizon + 1000 + 10 * len(spec.action_names)) * spec.state_size
    return 1, (GYM_ROUNDS if reason_not_to_compile(env, agent) else COMPILED_ROUNDS) // rounds_per_run


@cache
def _versions(may_use_torch: bool) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    libraries = ["offline-bandit-env", "gymnasium", "numpy", "scipy", "numba"]
    for name in [*libraries, "torch", "stable-baselines3"] if may_use_torch else libraries:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def _wrapper_settings(env: GymEnv) -> dict[str, list[str]]:
    names = []
    is_delayed = False
    for wrapper in reversed(wrappers_of(env)):
        name = type(wrapper).__name__
        argument = _WRAPPER_ARGUMENT.get(type(wrapper))
        names.append(f"{name}({argument}={to_json(getattr(wrapper, argument))})" if argument else name)
        is_delayed |= isinstance(wrapper, DelayedRewards)
        if is_delayed and isinstance(wrapper, NormalizeReward | gymnasium.RewardWrapper):
            raise ValueError(f"{name} would change only the sum of delayed rewards; put it inside DelayedRewards")
    return {"wrappers": names} if names else {}


def _code_of(env: GymEnv) -> list[object]:
    return [type(env.unwrapped), *offline_env_in(env).user_code(), *map(_wrapper_contents, wrappers_of(env))]


def _wrapper_contents(wrapper: Wrapper) -> object:
    attributes = {name: value for name, value in vars(wrapper).items() if name not in ("env", "_cached_spec")}
    if is_library(type(wrapper)) or is_ours(type(wrapper)):  # their other private attributes are the episode's
        attributes = {name: value for name, value in attributes.items() if name[0] != "_" or name == "_saved_kwargs"}
    return type(wrapper), attributes


def _contents_of(env: OfflineEnv) -> object:
    """A drawn problem stands for the logs and tables, which the settings only name."""
    draw = env.draw_problem(Streams.of(0))
    info = {name: getattr(value, "contents", value) for name, value in draw.info.items()}
    own_options = {name: value for name, value in _options_of(env).items() if name not in _COUNTERS}  # of a subclass
    return own_options, info, draw.params


def _options_of(holder: object) -> dict[str, object]:
    def is_option(value: object) -> bool:
        scalars = str | int | float | np.number | np.bool_
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
            return 0 < len(value) <= MAX_OPTION_LENGTH and all(isinstance(item, scalars) for item in value)
        return isinstance(value, scalars)

    slots = {name: getattr(holder, name, None) for name in getattr(holder, "__slots__", ())}
    attributes = slots | getattr(holder, "__dict__", {})
    return {name: plain(value) for name, value in attributes.items() if not name.startswith("_") and is_option(value)}


def _record(agent: Agent, env: OfflineEnv, loop_obstacle: str | None, metrics: Metrics) -> AgentRecord:
    name = _built_in_name(agent)
    options = {} if name else _options_of(agent)
    if is_dataclass(agent) and (name or isinstance(agent, PolicyAgent)):
        options = plain(asdict(agent)) | options
    policy = agent.to_policy() if isinstance(agent, PolicyAgent) else None
    hindsight = agent.hindsight_on(env) if hasattr(agent, "hindsight_on") else False
    notes = [_HINDSIGHT_NOTES.get(hindsight), agent.note_on(env) if hasattr(agent, "note_on") else None]
    if policy and policy.reads_bound and env.problem_spec.bound_is_hindsight:
        hindsight = True
        notes.append("is told a bound that comes from the true shifts, which only hindsight knows")
    return AgentRecord(
        options=options,
        policy=name,
        level=policy.exploration if policy else None,
        loop="gymnasium" if loop_obstacle else "compiled",
        why_not_compiled=loop_obstacle,
        runs_with_dropped_log=metrics.dropped_logs,
        metrics=metrics.by_name(),
        curves={name: Curve.of(values) for name, values in metrics.curves_by_name().items()},
        mean_pulls=metrics.pulls / len(metrics.steps),
        hindsight=hindsight,
        note=joined_notes(*notes),
    )


def _built_in_name(agent: Agent) -> str | None:
    classes: Mapping[str, type] = POLICIES
    if isinstance(agent, Learner) and is_ours(type(agent)):  # so torch is loaded already
        from agents.rl.learners import LEARNER_CLASSES

        classes = LEARNER_CLASSES
    return next((name for name, kind in classes.items() if type(agent) is kind), None)
