"""What every env is made of: a spec, a draw for each run, and two functions of dynamics that the engine compiles."""

import copy
import hashlib
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, Self, SupportsFloat, TypeAlias, cast

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from numpy.random import Generator
from numpy.typing import NDArray
from typing_extensions import TypeVar

from offline_bandit_env.checks import MAX_HORIZON, Floats, Integers, import_object, unknown_name, whole_number
from offline_bandit_env.rendering import Scene

Info: TypeAlias = dict[str, Any]
Observation: TypeAlias = NDArray[np.generic]
GymEnv: TypeAlias = gymnasium.Env[Any, Any]  # perhaps wrapped, so its spaces may be any
Wrapper: TypeAlias = gymnasium.Wrapper[Any, Any, Any, Any]
ParamsT = TypeVar("ParamsT")
InstanceT = TypeVar("InstanceT", bound="Truth")
TruthT_co = TypeVar("TruthT_co", bound="Truth", default="Truth", covariant=True)
Source: TypeAlias = InstanceT | Callable[[Generator], InstanceT]  # an instance, or a family of them

MAX_NAMED_ACTIONS = 50  # of which a result keeps the pulls
MAX_COPIED_NUMBERS = 10_000  # of an array in the info of a run's later episodes
MAX_RESET_SEED = 2**128
RETURNS = ("mean_return", "final_return")  # the metrics of an env with episodes
NOT_RECORDED = "your own"  # stands in a result's settings for an argument that is a table


class ProblemSpec(NamedTuple):
    env_id: str
    kind: str  # "bandit", "contextual", "mdp" or "control", as in the reset info
    action_names: Sequence[str]  # none if the env has no `Dynamics`, and so no regret of a step
    sizes: Mapping[str, int]  # for results; each name starts with "n_", and "n_arms" counts any named actions
    state_size: int  # the numbers in a state
    default_agents: str
    default_runs: int = 100
    metrics: tuple[str, ...] = ("regret", "best_arm_share")  # "simple_regret" needs `Draw.means`
    episodic: bool = False  # whether `step` ends episodes, of which a run then has many
    has_time_limit: bool = True  # whether every policy's episodes end
    observes_rewards: bool = False  # whether the observation is statistics of the rewards, in place of the state
    ranks_actions: bool = False  # whether pulls are reported by the rank of `Draw.means`, in place of the name
    bound_is_hindsight: bool = False  # whether a bound comes from the true shifts, which no real experiment knows
    state_names: tuple[str, ...] = ()  # of the observation's numbers, if a replay should show them


class Dynamics(NamedTuple, Generic[ParamsT]):
    """Plain functions that Numba can compile. The state is an array of floats, which both write in place."""

    # (params, rng, state): start an episode.
    initial: Callable[[ParamsT, Generator, Floats], None]
    # (params, state, action, rng): move to the next state. Returns (reward, terminated, regret).
    step: Callable[[ParamsT, Floats, int, Generator], tuple[float, bool, float]]


class Truth(Protocol):
    """What an env shows as its `instance`. No agent sees it."""

    @property
    def invalid_arms(self) -> Sequence[str]:
        """The actions whose shift exceeds their bias bound."""

    @property
    def sizes(self) -> dict[str, int]:
        """Those that all instances of one env must share, by the names of the env's arguments."""


class Draw(NamedTuple, Generic[ParamsT]):
    info: Info  # all that an agent may know; the last axis of its "offline_counts" is the action
    instance: Truth
    params: ParamsT  # the truth, as a named tuple of arrays and numbers
    dynamics: Dynamics[ParamsT] | None  # None if the env has a `step` of its own
    means: Floats | None = None  # each action's true mean reward, if that does not depend on the state
    reference_return: float | None = None  # which regret is measured from, if there are no dynamics


class Streams(NamedTuple):
    rng: Generator  # for the instance
    noise_state: list[int]  # for the dynamics
    samples_seed: int  # for the log's samples

    @classmethod
    def of(cls, seed: int) -> "Streams":
        rng = private_generator(seed)
        # Drawn first, so that the noise depends on the seed alone and not on the scenario.
        words = rng.bit_generator.random_raw(5).tolist()
        return cls(rng, words[:4], words[4])

    def restart(self, noise: Generator) -> None:
        """Set an SFC64 generator to this run's noise, which is far quicker than making a new one."""
        state = {"state": self.noise_state}
        noise.bit_generator.state = {"bit_generator": "SFC64", "state": state, "has_uint32": 0, "uinteger": 0}


class OfflineEnv(gymnasium.Env[Observation, int], Generic[TruthT_co]):
    """The base of every env. A subclass defines `problem_spec`, `draw_problem` and its observation space.

    A run of a bandit is one episode of `horizon` steps, and each reset draws a new problem. An episodic env keeps its
    problem until it is given another `problem_seed`. There a reset with a seed or an option starts a run, and any other
    starts the run's next episode.
    """

    #: The render modes and the frame rate, as Gymnasium reads them.
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, instance: TruthT_co, horizon: int, arguments: Info, render_mode: str | None = None) -> None:
        if render_mode is not None and render_mode not in self.metadata["render_modes"]:
            raise unknown_name("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self.given_arguments = arguments  # for results
        self.calls = 0  # of `reset` and `step`, by which a benchmark sees that someone else has used the env
        self.run_regret = 0.0  # over all the episodes of the run
        self.episode_return = 0.0  # so far, inside all wrappers
        self._instance = instance
        self._horizon = whole_number("horizon", horizon, 1, MAX_HORIZON)
        self._n_actions = len(self.problem_spec.action_names)
        self._kind = self.problem_spec.kind
        self._episodic = self.problem_spec.episodic
        self._noise = noise_generator()
        self._t: int | None = None
        self._run_seed: int | None = None  # within `one_run`
        self._keeps_problem = self._episodic
        self._has_ended = False
        self._episode_regret = 0.0
        if self._n_actions:
            self.action_space = cast(gymnasium.Space[int], gymnasium.spaces.Discrete(self._n_actions))

    @property
    def instance(self) -> TruthT_co:
        """The true problem, which agents must not see. Before a bandit's first reset, one draw of the scenario."""
        return self._instance

    @property
    def horizon(self) -> int:
        """The number of steps in a run, which in a bandit is one episode."""
        return self._horizon

    @property
    def problem_spec(self) -> ProblemSpec:
        raise NotImplementedError

    @cached_property
    def current_draw(self) -> Draw[Any]:
        """The problem of this run. Until a reset replaces it, that of the seed 0."""
        return self.draw_problem(Streams.of(0))

    def latest_outcome(self, part: str) -> object:
        """The "observation", the "action" or the "reward" of the last step, as it was inside all wrappers."""
        if part == "observation":
            return self._observe_run()
        return self._action if part == "action" else self._reward

    def pull_statistics(self) -> tuple[list[int], list[float]]:
        return self._run_counts, self._run_totals

    def draw_problem(self, streams: Streams, own: Any = None) -> Draw[Any]:
        """The problem of a run, leaving the env as it is. `own` is an instance to play in place of the scenario."""
        raise NotImplementedError

    def user_code(self) -> list[object]:
        """The user's functions that a run depends on."""
        scenario = self.given_arguments.get("scenario")
        scenario = import_object("scenario", scenario) if isinstance(scenario, str) and ":" in scenario else scenario
        return [scenario if callable(scenario) else None]

    def for_evaluation(self) -> Self:
        """A copy whose resets keep this run's problem."""
        twin = copy.copy(self)
        vars(twin).update(_keeps_problem=True, current_draw=copy.deepcopy(self.current_draw))
        return twin

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        """Start an episode. The info has all that an agent may know, with the log as its "offline_data".

        Args:
            seed: It fixes the noise, and the new problem and log that a bandit draws. Other envs keep those.
            options: In a bandit, `{"instance": instance}` plays that instance as it is, for this episode alone.
                Elsewhere, `{"problem_seed": seed}` draws another problem and log, which the env then keeps.
        """
        seed = None if seed is None else whole_number("seed", seed, 0, MAX_RESET_SEED)
        self.calls += 1
        option = self._option(options)
        if self._run_seed is not None:
            seed, option = self._within_run(option)
        super().reset(seed=seed)
        starts_run = self._t is None or seed is not None or option is not None or not self._episodic
        if starts_run:
            self._start_run(int.from_bytes(self.np_random.bytes(16)) if seed is None else seed, option)
        self.episode_return = 0.0
        observation, own_info = self._start_episode(seed, options)
        info = copied(self.current_draw.info, shares_large=not starts_run)
        return observation, own_info | info if own_info else info

    def step(self, action: int) -> tuple[Observation, SupportsFloat, bool, bool, Info]:
        """Take the `action` of that number. The info's "regret" and "cumulative_regret" are not for the agent."""
        if self._t is None:
            raise ValueError("step() was called before reset()")
        if self._has_ended:
            raise ValueError(f"step() was called after the episode ended at round {self._t:,}; call reset()")
        try:
            action = operator.index(action)
        except TypeError:
            raise ValueError(f"the action must be one integer, not {action!r:.80}") from None
        if not 0 <= action < self._n_actions:
            raise ValueError(f"action {action} is out of range: the arms are 0 to {self._n_actions - 1}")
        draw = self.current_draw
        assert draw.dynamics
        reward, terminated, regret = draw.dynamics.step(draw.params, self._run_state, action, self._noise)
        self.calls += 1
        self._t += 1
        self._action = action
        self._reward: SupportsFloat = reward
        self.episode_return += reward
        self.run_regret += regret
        self._episode_regret += regret
        self._run_counts[action] += 1
        self._run_totals[action] += reward
        self._has_ended = bool(terminated) if self._episodic else self._t == self._horizon
        info = {"regret": regret, "cumulative_regret": self._episode_regret}
        return self._observe_run(), reward, self._has_ended, False, info

    def render(self) -> Any:  # Gymnasium leaves its type open
        """Show each action's true mean, log and pulls: as text in the mode "ansi", or an image in "rgb_array"."""
        if self.render_mode is None:
            return None
        if self._t is None:
            raise ValueError("render() was called before reset()")
        caption, true_means, info = self._shown()
        title = f"Round {self._t:,} of {self._horizon:,}, regret {self.run_regret:.4g}{caption}"
        scene = Scene(title, self.problem_spec.action_names, true_means, self._run_counts, self._run_totals, info)
        return scene.text() if self.render_mode == "ansi" else scene.image()

    @contextmanager
    def one_run(self, seed: int) -> Iterator[None]:
        """The block is the run of this seed, whatever seeds a wrapper gives to `reset`. An MDP is put back after it."""
        kept = self.current_draw if self._episodic else None
        self._run_seed = seed
        self._t = None
        try:
            yield
        finally:
            self._run_seed = None
            if kept is not None and kept is not self.current_draw:
                self._set_problem(kept)
                self._t = None

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _t=None, _run_seed=None, _np_random=None, _noise=noise_generator())
        return twin

    def _option(self, options: object) -> object:
        name = "problem_seed" if self._episodic else "instance"
        options = options or {}
        if not isinstance(options, Mapping):
            raise ValueError(f"options must be a dict, such as {{{name!r}: {name}}}, not {options!r:.80}")
        if unknown := [other for other in options if other != name]:
            warnings.warn(f"reset() ignores the options {unknown}; give settings to gym.make()", stacklevel=3)
        option = options.get(name)
        if not self._episodic and not isinstance(option, type(self._instance) | None):
            raise ValueError(f"'instance' must be this env's {type(self._instance).__name__}, not {option!r:.80}")
        return option

    def _within_run(self, option: object) -> tuple[int | None, object]:
        if not self._episodic:
            return self._run_seed, option
        if self._t is None:
            self._run_problem = self._run_seed if option is None else option
            return self._run_seed, self._run_problem
        if option not in (None, self._run_problem):
            raise ValueError("a run plays one MDP, but a wrapper asked for another problem_seed between its episodes")
        return None, None

    def _set_problem(self, draw: Draw[ParamsT]) -> None:
        self.current_draw = draw
        self._instance = cast(TruthT_co, draw.instance)

    def _start_run(self, seed: int, option: object) -> None:
        streams = Streams.of(seed)
        if self._keeps_problem and option is None:
            self._set_problem(self.current_draw)
        elif not self._episodic:
            self._set_problem(self.draw_problem(streams, option))
        else:
            self._set_problem(self.draw_problem(Streams.of(whole_number("problem_seed", option, 0, MAX_RESET_SEED))))
        streams.restart(self._noise)
        self._run_state = np.zeros(self.problem_spec.state_size)
        self._run_counts = [0] * self._n_actions
        self._run_totals = [0.0] * self._n_actions
        self._t = 0
        self.run_regret = 0.0

    def _start_episode(self, seed: int | None, options: Info | None) -> tuple[Observation, Info]:
        assert self.current_draw.dynamics
        self.current_draw.dynamics.initial(self.current_draw.params, self._noise, self._run_state)
        self._has_ended = False
        self._episode_regret = 0.0
        return self._observe_run(), {}

    def _check_sizes(self, instance: Truth) -> None:
        if instance.sizes != self._instance.sizes:
            raise ValueError(f"the sizes must not vary: this env has {self._instance.sizes}, not {instance.sizes}")

    def _info(self, data: object, counts: Integers, means: Floats, bound: Floats, sigma: float, law: str) -> Info:
        return {
            "kind": self._kind,
            "offline_data": data,
            "offline_counts": counts.copy(),
            "offline_sample_means": means,
            "bias_bound": bound.copy(),
            "sigma": sigma,
            "horizon": self._horizon,
            "reward_law": law,
        }

    def _shown(self) -> tuple[str, Floats, Info]:
        """For `render`: the end of the title, the true means, and an info with one value per action."""
        raise NotImplementedError

    def _observe_run(self) -> Observation:
        return self._run_state.copy()


def never_ends(steps: int) -> str:
    remedy = "Give a longer horizon, or a time limit, as in online_env=lambda: gym.make(id, max_episode_steps=200)"
    return f"no episode ended within {steps:,} steps, and a return is that of a whole episode. {remedy}"


def drawn(source: Source[InstanceT], rng: Generator) -> InstanceT:
    return source(rng) if callable(source) else source


def replaced(instance: InstanceT, /, **fields: object) -> InstanceT:
    """As `dataclasses.replace`, for fields known to be right. To check them would take as long as a whole reset."""
    twin = object.__new__(type(instance))
    vars(twin).update(vars(instance), **fields)
    for value in fields.values():
        if isinstance(value, np.ndarray):
            value.setflags(write=False)
    return twin


def copied(info: Info, shares_large: bool = False) -> Info:
    """Gymnasium asks that no two infos share an array, but to copy a large one may take longer than an episode."""
    twin = info.copy()  # of the same class
    for name, value in info.items():
        if isinstance(value, np.ndarray):
            is_shared = shares_large and value.size > MAX_COPIED_NUMBERS
            twin[name] = np.broadcast_to(value, value.shape) if is_shared else value.copy()  # such a view is read-only
    return twin


def offline_env_in(env: object) -> OfflineEnv:
    inner = getattr(env, "unwrapped", None)
    if not isinstance(inner, OfflineEnv):
        raise ValueError(f"give one env of this package, such as gym.make('OfflineBiasedBandit-v0'), not {env!r:.80}")
    return inner


def wrappers_of(env: GymEnv) -> list[Wrapper]:
    """From the outermost on, less the two that `gymnasium.make` adds and that change nothing."""
    if not isinstance(env, gymnasium.Wrapper):
        return []
    if type(env) in (OrderEnforcing, PassiveEnvChecker):
        return wrappers_of(env.env)
    return [env, *wrappers_of(env.env)]


def is_bare(env: GymEnv) -> bool:
    """Whether its dynamics are all that it does. A subclass of the class that defines them may do more."""
    kind = type(env.unwrapped)
    steps_as_the_base = kind.step is OfflineEnv.step and kind.reset is OfflineEnv.reset
    return not wrappers_of(env) and "draw_problem" in vars(kind) and steps_as_the_base


def noise_generator() -> Generator:
    return Generator(np.random.SFC64(0))


def private_generator(seed: int) -> Generator:
    """Agents get the seed too. Hashed, it starts a stream that no usual generator with that seed shares."""
    digest = hashlib.sha256(f"env {seed}".encode()).digest()
    return Generator(np.random.PCG64(np.frombuffer(digest[::-1], "<u4")))
