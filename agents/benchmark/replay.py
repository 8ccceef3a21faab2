"""Play one run of a result again, and keep every round."""

import math
from collections.abc import Mapping
from contextlib import closing
from typing import SupportsFloat

import gymnasium
import numpy as np

from agents.adapter import PolicyAgent
from agents.benchmark.snapshot import Snapshot
from agents.benchmark.specs import AgentSpec, resolve_agents
from agents.core import Agent, Floats, Integers
from agents.engine.gym_loop import run_gym_loop
from agents.engine.measured_run import regret_so_far
from agents.engine.metrics import Place, Schedule
from agents.registry import LEARNERS, POLICIES, spec_text
from agents.results.replay import Replay
from agents.results.result import RUN_SETTINGS, AgentRecord, Result
from offline_bandit_env.core import NOT_RECORDED, GymEnv, Info, OfflineEnv, offline_env_in
from offline_bandit_env.scenarios import ALL_SCENARIOS, make_env

MAX_ROUNDS = 10**6
MAX_INDICES = 10**7


class _Recorder(gymnasium.Wrapper[object, int, object, int]):
    def __init__(self, env: GymEnv, agent: Agent) -> None:
        super().__init__(env)
        self.pulls: list[tuple[int, float]] = []  # a delayed reward stands beside its own pull
        self.regret: list[float] = []
        self.indices: list[Floats] = []
        self.states: list[object] = []  # in which each action was taken
        self._keeps_states = bool(offline_env_in(env).problem_spec.state_names)
        self._agent = agent

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        started = self.env.reset(seed=seed, options=options)
        if not self.regret:  # and not a later episode
            self.first_draw = offline_env_in(self.env).current_draw
        self._observation = started[0]
        return started

    def step(self, action: int) -> tuple[object, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._keeps_states:
            self.states.append(self._observation)
        self._observation = observation
        self.pulls += info.get("arrived", [(action, float(reward))])
        self.regret.append(regret_so_far(offline_env_in(self.env), info))
        if isinstance(self._agent, PolicyAgent):
            self.indices.append(self._agent.indices.copy())
        return observation, reward, terminated, truncated, info


def replay_run(result: Result, label: str, run: int, env: GymEnv | None, spec: AgentSpec | None) -> Replay:
    """`env` and `spec` stand in for the result's own."""
    if env is None:
        env = result.setup.env if result.setup else _rebuilt_env(result.settings)
    if spec is None:
        spec = result.setup.agents[label] if result.setup else _rebuilt_agent(label, result.records[label])
    agent = resolve_agents({label: spec})[label]
    horizon = result.settings["horizon"]
    if horizon > MAX_ROUNDS or horizon * result.settings["n_arms"] > MAX_INDICES:
        raise ValueError(
            f"a replay keeps every round, up to {MAX_ROUNDS:,} rounds and {MAX_INDICES:,} rounds times arms"
        )
    inner = getattr(env, "unwrapped", None)
    if not isinstance(inner, OfflineEnv) or inner.horizon != horizon:
        raise ValueError(f"env must be the one of this result, with {horizon:,} rounds, not {env!r:.80}")

    seed = result.seeds[run]
    recorder = _Recorder(env, agent)
    place = Place(label)
    schedule = Schedule(result.rounds[-1:], result.settings["batch"], result.settings.get("identify", False))
    with closing(Snapshot(agent, env)) as snapshot, place.named_in_errors():
        run_gym_loop(recorder, agent, snapshot.fresh, schedule, [seed], place)
    stored = result.regret[label][run]
    if not math.isclose(recorder.regret[-1], stored):
        raise ValueError(
            f"run {run} of {label} had a regret of {stored:g}, and now has {recorder.regret[-1]:g}. The env, the agent "
            "or the release is not the one that made this result, or the agent does not follow its seed"
        )
    return Replay(
        label=label,
        run=run,
        seed=seed,
        instance=recorder.first_draw.instance,
        actions=np.array([action for action, _ in recorder.pulls]),
        rewards=np.array([reward for _, reward in recorder.pulls]),
        regret=np.array(recorder.regret),
        indices=None if np.isnan(recorder.indices).all() else np.array(recorder.indices),
        action_names=inner.problem_spec.action_names,
        true_means=recorder.first_draw.means,
        states=_named_states(inner.problem_spec.state_names, recorder.states),
    )


def _named_states(names: tuple[str, ...], observations: list[object]) -> dict[str, Integers]:
    """Empty if the env names none, or a wrapper has changed them."""
    if not names or np.array(observations[0]).shape != (len(names),):
        return {}
    return dict(zip(names, np.array(observations).T, strict=True))


def _rebuilt_env(settings: Mapping[str, object]) -> OfflineEnv:
    """A stored result is data, so nothing that it names is imported or opened."""
    arguments = {name: value for name, value in settings.items() if name not in RUN_SETTINGS}
    has_own_parts = arguments.keys() & {"offline_log", "online_log", "wrappers"} or NOT_RECORDED in arguments.values()
    if has_own_parts or arguments.get("scenario") not in [None, *ALL_SCENARIOS]:
        raise ValueError("this result was made with your own logs, scenario or wrappers, so give that env as env=")
    return make_env(**arguments)


def _rebuilt_agent(label: str, record: AgentRecord) -> str:
    if record.policy is None or record.policy not in [*POLICIES, *LEARNERS]:
        raise ValueError(f"{label!r} was not stored as a built-in agent, so give that agent as agent=")
    return spec_text(record.policy, record.options)
