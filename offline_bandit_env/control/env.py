"""The Gymnasium environment that adds a log to any other, and changes none of its steps."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from offline_bandit_env import core, scenarios
from offline_bandit_env.checks import given_only, whole_number
from offline_bandit_env.control import data, problem
from offline_bandit_env.control.given_log import read_given_log
from offline_bandit_env.control.problem import ControlInstance, EnvMaker, LoggingPolicy, new_env
from offline_bandit_env.control.scenarios import CONTROL_SCENARIOS
from offline_bandit_env.core import Draw, GymEnv, Info, OfflineEnv, ProblemSpec, Source, Streams
from offline_bandit_env.data import episode_starts
from offline_bandit_env.scenarios import CONTROL_ID, DEFAULT_HORIZON, arguments_for

TRIAL_STEPS = 100_000  # in which an env with no time limit must end an episode
TRIAL_EPISODES = 20


class OfflineBiasedEnv(OfflineEnv[ControlInstance]):
    """Any Gymnasium env, with an offline log from a shifted one.

    Its Gymnasium id is "OfflineBiasedEnv-v0". It has the online env's spaces, steps and episode ends, and the info of
    `reset` also holds the log. The env keeps one log across episodes, until it is given another `problem_seed`.

    Give a scenario, by default "pendulum-gravity", or `online_env`. The other arguments of a `ControlInstance` may
    stand beside either.

    Args:
        scenario: One of `scenario_names`, an instance, a function that draws one from a generator, or "module:name".
        shift: How far a built-in scenario's physics have moved since the log. 0 is no shift.
        horizon: The number of steps in a benchmark's run, over all its episodes. None means 10,000, or the scenario's.
        problem_seed: The seed of a simulated log. A benchmark gives each run its own.
        render_mode: One of the online env's. A function that makes that env gets it, if it has such a parameter.
    """

    #: The render modes that an online env may have.
    metadata = {"render_modes": ["human", "ansi", "rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        scenario: str | Source[ControlInstance] | None = None,
        *,
        shift: float | None = None,
        online_env: EnvMaker | None = None,
        offline_env: EnvMaker | None = None,
        logging_policy: LoggingPolicy | str | None = None,
        offline_episodes: int | None = None,
        log_epsilon: float | None = None,
        offline_log: object = None,
        reference_return: float | None = None,
        horizon: int | None = None,
        problem_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        changes = arguments_for(ControlInstance, locals())
        for name in changes.keys() & {"online_env", "offline_env"}:
            if isinstance(changes[name], str):  # a worker does not know the ids that a script has registered
                changes[name] = gymnasium.registry.get(changes[name], changes[name])
        if online_env is not None and scenario is not None:
            raise ValueError("give a scenario or online_env, not both")
        if online_env is None and scenario is None:
            if offline_env is not None or offline_log is not None:
                raise ValueError("a log needs the env that it is for: give online_env, or name a scenario")
            scenario = "pendulum-gravity"
        resolved = scenarios.resolve(scenario or ControlInstance(**changes), ControlInstance, given_only(shift=shift))
        self._source = resolved.source({}, partial(_changed, changes))
        problem_seed = whole_number("problem_seed", problem_seed, 0, core.MAX_RESET_SEED)
        first = core.drawn(self._source, Streams.of(problem_seed).rng)
        self._spaces, self._time_limit = _spaces_and_limit(first)
        given = given_only(scenario=scenario, shift=shift) | changes
        given = {name: getattr(value, "id", value) for name, value in given.items()}  # of an EnvSpec or a dataset
        given |= given_only(reference_return=first.reference_return)
        if not isinstance(given.get("offline_log", ""), str):
            given["offline_log"] = core.NOT_RECORDED
        if horizon is None:
            horizon = resolved.horizon or DEFAULT_HORIZON
        super().__init__(first, horizon, given, render_mode)
        self.observation_space, self.action_space = self._spaces
        self.render_mode = self._online.render_mode
        self.metadata = self._online.metadata | {"render_modes": [self.render_mode] if self.render_mode else []}
        self._set_problem(self.draw_problem(Streams.of(problem_seed)))
        self._check_episodes_end()
        self.close()  # an env that is not open can be sent to a worker

    @property
    def problem_spec(self) -> ProblemSpec:
        actions = self._spaces[1]
        agents = "ppo[log=clone],ppo"
        if isinstance(actions, spaces.Box | spaces.Discrete):
            agents = "{0}[log=auto],{0}[log=prefill],{0}".format("sac" if isinstance(actions, spaces.Box) else "dqn")
        has_log = self._instance.simulates_log or self._instance.offline_log is not None
        return ProblemSpec(
            env_id=CONTROL_ID,
            kind="control",
            action_names=(),
            sizes={},
            state_size=1,
            default_agents=agents if has_log else agents.split(",")[-1],
            default_runs=5,
            metrics=core.RETURNS if self._instance.reference_return is None else ("regret", *core.RETURNS),
            episodic=True,
            has_time_limit=self._time_limit is not None,
        )

    def draw_problem(self, streams: Streams, own: None = None) -> Draw[tuple[()]]:
        instance = core.drawn(self._source, streams.rng)
        with closing(new_env("online_env", instance.online_env)) as online:
            if (online.observation_space, online.action_space) != self._spaces:
                raise ValueError(f"the online env's spaces must not vary, but were {self._spaces} at first")
            if instance.offline_log is None:
                log = data.simulated_log(instance, online, streams.rng, self._horizon)
            else:
                log = read_given_log(instance.offline_log, online)
        info = {"kind": self._kind, "offline_data": data.ControlData(log), "horizon": self._horizon}
        return Draw(info, instance, (), None, reference_return=instance.reference_return)

    def user_code(self) -> list[object]:
        """With a new online env, which shows what its maker has read from elsewhere."""
        with closing(new_env("online_env", self._instance.online_env)) as online:
            return [*super().user_code(), online, problem.policy_of(self._instance)]

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        """Take the online env's step, with one of its own as the `action`."""
        if self._t is None:
            raise ValueError("step() was called before reset()")
        outcome = self._online.step(action)
        self.calls += 1
        self._action = action
        self._observation, self._reward = outcome[:2]
        self.episode_return += float(self._reward)
        return outcome

    def render(self) -> Any:
        """As the online env does."""
        return self._online.render() if self.render_mode else None

    def close(self) -> None:
        """Close the online env. A later reset makes a new one."""
        if "_online" in vars(self):
            vars(self).pop("_online").close()
        self._t = None

    @contextmanager
    def one_run(self, seed: int) -> Iterator[None]:
        """It has a new online env, so that it learns nothing from an earlier run."""
        self.close()
        with closing(self), super().one_run(seed):
            yield

    def __copy__(self) -> Self:
        twin = super().__copy__()
        vars(twin).pop("_online", None)
        return twin

    @cached_property
    def _online(self) -> GymEnv:
        return new_env("online_env", self._instance.online_env, self.render_mode)

    def _option(self, options: object) -> object:
        if isinstance(options, dict):  # the others are the online env's
            options = {"problem_seed": options.get("problem_seed")}
        return super()._option(options)

    def _set_problem(self, draw: Draw[Any]) -> None:
        if draw.instance is not self._instance:
            self.close()
        super()._set_problem(draw)

    def _start_episode(self, seed: int | None, options: Info | None) -> tuple[Any, Info]:
        own_options = {name: value for name, value in (options or {}).items() if name != "problem_seed"}
        self._observation, info = self._online.reset(seed=seed, options=own_options or None)
        return self._observation, info

    def _observe_run(self) -> Any:
        return self._observation

    def _check_episodes_end(self) -> None:
        """By its time limit, by the log, or else by random actions. A return is that of a whole episode."""
        if self._time_limit and self._time_limit <= self._horizon:
            return
        log = self.current_draw.info["offline_data"].transitions()
        lengths = np.diff(episode_starts(log.terminated | log.truncated), append=len(log))
        if (lengths[log.terminated[lengths.cumsum() - 1]] <= self._horizon).any():
            return
        steps = min(self._horizon, TRIAL_STEPS)
        trials = data.episodes_of(self._online, None, 1, np.random.default_rng(0), steps)
        tried = islice(trials, min(TRIAL_EPISODES, TRIAL_STEPS // steps))
        if not any(episode.terminated[-1] or episode.truncated[-1] for episode in tried):
            raise ValueError(core.never_ends(steps))


def _changed(changes: Info, instance: ControlInstance) -> ControlInstance:
    """A given log replaces a simulated one."""
    if "offline_log" in changes:
        changes = dict.fromkeys(problem.SIMULATION) | changes
    return replace(instance, **changes)


def _spaces_and_limit(instance: ControlInstance) -> tuple[tuple[spaces.Space[Any], ...], int | None]:
    make = partial(new_env, "online_env", instance.online_env)
    with closing(make()) as one, closing(make()) as other:
        if one.unwrapped is other.unwrapped:
            raise ValueError("online_env must make a new env at each call, as the log and each run need their own")
        data.check_loggable("observation", one.observation_space)
        data.check_loggable("action", one.action_space)
        return (one.observation_space, one.action_space), problem.time_limit(one)


scenarios.register(CONTROL_ID, OfflineBiasedEnv, ControlInstance, CONTROL_SCENARIOS)
