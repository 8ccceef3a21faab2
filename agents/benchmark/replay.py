"""One run of a result, played again and kept round by round."""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, SupportsFloat, cast

import gymnasium
import numpy as np

from agents.adapter import PolicyAgent
from agents.benchmark.lineup import TURN, Entrant
from agents.benchmark.records import RUN_SETTINGS, AgentRecord, Runs, main_metric
from agents.core import Agent, Floats, Integers
from agents.engine.gym_loop import run_gym_loop
from agents.engine.metrics import Place, Schedule, is_delayed, regret_so_far
from agents.registry import LEARNERS, POLICIES
from offline_bandit_env.checks import given_only, spec_text
from offline_bandit_env.core import NOT_RECORDED, GymEnv, Info, Observation, OfflineEnv, Truth, offline_env_in
from offline_bandit_env.data import Batch, stacked
from offline_bandit_env.scenarios import ALL_SCENARIOS, make_env

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

MAX_ROUNDS = 10**6
MAX_INDICES = 10**7
MAX_POINTS = 2000  # of a line in the plot
_OWN_PARTS = {"offline_log", "online_log", "wrappers", "online_env", "offline_env", "logging_policy"}


@dataclass(frozen=True, eq=False)
class Replay:
    """One run of a benchmark, round by round, as `Result.replay` returns it."""

    label: str  #: The agent's label.
    run: int  #: The number of the run, counted from 0.
    seed: int  #: The seed of the run.
    agent: Agent = field(repr=False)  #: The agent, as the run left it.
    instance: Truth = field(repr=False)  #: The true problem at the start of the run.
    actions: Batch = field(repr=False)  #: The action in each round.
    rewards: Floats = field(repr=False)  #: The reward in each round.
    regret: Floats = field(repr=False)  #: The cumulative regret after each round; NaN on `OfflineBiasedEnv`.
    indices: Floats | None = field(repr=False)  # one row per round; None if the agent has none
    action_names: Sequence[str] = field(repr=False)
    true_means: Floats | None = field(repr=False)  # at the start; None if they depend on the state
    states: dict[str, Integers] = field(repr=False)  # in an MDP, the step and the state of each action

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of the pulls, the mean rewards and the agent's index (its score) per arm."""
        return _figure(self) if self.action_names else _rewards_figure(self)

    def to_frame(self) -> "pl.DataFrame":
        """Return a Polars frame of each round's arm, reward and cumulative regret, and any state and indices."""
        import polars as pl

        steps = np.arange(len(self.rewards)) + 1
        if not self.action_names:
            return pl.DataFrame({"step": steps, "action": self.actions, "reward": self.rewards})
        columns = {
            "round": steps,
            **self.states,
            "arm": pl.Series(self.action_names).gather(self.actions),
            "reward": self.rewards,
            "cumulative_regret": self.regret,
        }
        if self.indices is not None:
            columns |= {f"index_{arm}": index for arm, index in zip(self.action_names, self.indices.T, strict=True)}
        return pl.DataFrame(columns, nan_to_null=True)


class _Recorder(gymnasium.Wrapper[Observation, int, Observation, int]):
    def __init__(self, env: GymEnv, entrant: Entrant) -> None:
        super().__init__(env)
        self.pulls: list[tuple[int, float]] = []  # a delayed reward stands beside its own pull
        self.regret: list[float] = []
        self.indices: list[Floats] = []
        self.states: defaultdict[str, list[int]] = defaultdict(list)  # in which each action was taken
        self._inner = offline_env_in(env)
        self._spec = self._inner.problem_spec
        self._entrant = entrant

    def new_agent(self, seed: int) -> Agent:
        self.agent = self._entrant.new(seed)
        return self.agent

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        if not self.regret:  # and not a later episode
            self.first_draw = self._inner.current_draw
        return self._observation, info

    def step(self, action: int) -> tuple[Observation, SupportsFloat, bool, bool, Info]:
        names = self._spec.state_names
        if names and np.shape(self._observation) == (len(names),):  # or else it is wrapped
            for name, value in zip(names, self._observation, strict=True):
                self.states[name].append(value)
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        self.pulls += info["arrived"] if is_delayed(self._spec, info) else [(copy.deepcopy(action), float(reward))]
        self.regret.append(regret_so_far(self._inner, info) if self._spec.action_names else math.nan)
        if isinstance(self.agent, PolicyAgent):
            self.indices.append(self.agent.indices.copy())
        return self._observation, reward, terminated, truncated, info


def replay_run(result: Runs, label: str, run: int, env: GymEnv, entrant: Entrant) -> Replay:
    horizon = result.settings["horizon"]
    if horizon > MAX_ROUNDS or horizon * result.settings.get("n_arms", 1) > MAX_INDICES:
        raise ValueError(f"a replay keeps up to {MAX_ROUNDS:,} rounds and {MAX_INDICES:,} rounds times arms")
    inner = getattr(env, "unwrapped", None)
    if not isinstance(inner, OfflineEnv) or inner.horizon != horizon:
        raise ValueError(f"env must be the one of this result, with {horizon:,} rounds, not {env!r:.80}")

    recorder = _Recorder(env, entrant)
    place = Place(label)
    schedule = Schedule(result.rounds[-1:], result.settings["batch"], result.settings.get("identify", False))
    with TURN, place.named_in_errors():
        metrics = run_gym_loop(recorder, entrant.example, recorder.new_agent, schedule, [result.seeds[run]], place)
    metric = main_metric(result)
    stored = result.records[label].metrics[metric][run]
    (now,) = metrics.by_name()[metric]
    if not math.isclose(now, stored, abs_tol=1e-9):
        raise ValueError(
            f"run {run} of {label} had a {metric} of {stored:g}, and now has {now:g}. The env, the agent "
            "or the release is not the one that made this result, or the agent does not follow its seed"
        )
    return Replay(
        label=label,
        run=run,
        seed=result.seeds[run],
        agent=recorder.agent,
        instance=recorder.first_draw.instance,
        actions=stacked([action for action, _ in recorder.pulls]),
        rewards=np.array([reward for _, reward in recorder.pulls]),
        regret=np.array(recorder.regret),
        indices=None if np.isnan(recorder.indices).all() else np.array(recorder.indices),
        action_names=inner.problem_spec.action_names,
        true_means=recorder.first_draw.means,
        states={name: np.array(values) for name, values in recorder.states.items()},
    )


def rebuilt_env(settings: Mapping[str, object]) -> OfflineEnv:
    """A stored result is data, so nothing that it names is imported or opened."""
    arguments = {name: value for name, value in settings.items() if name not in RUN_SETTINGS}
    has_own_parts = arguments.keys() & _OWN_PARTS or NOT_RECORDED in arguments.values()
    if has_own_parts or arguments.get("scenario") not in [None, *ALL_SCENARIOS]:
        raise ValueError("this result was made with your own logs, scenario or wrappers, so give that env as env=")
    return make_env(**arguments)


def rebuilt_agent(label: str, record: AgentRecord) -> str:
    if record.policy is None or record.policy not in [*POLICIES, *LEARNERS]:
        raise ValueError(f"{label!r} was not stored as a built-in agent, so give that agent as agent=")
    return spec_text(record.policy, given_only(**record.options))


def _rewards_figure(replay: Replay) -> "Figure":
    from agents.reporting.plots import finish_axes, new_figure, shortened  # slow to load

    axes = new_figure(8.5, 3).subplots()
    axes.plot(np.arange(len(replay.rewards)) + 1, replay.rewards, linewidth=0.8)
    finish_axes(axes, f"{shortened(replay.label)}, run {replay.run}", "Step", "Reward")
    return cast("Figure", axes.figure)


def _figure(replay: Replay) -> "Figure":
    """The best arm and the most pulled ones, on a logarithmic axis, as most is decided early."""
    from agents.reporting.plots import COLOURS, add_legend, finish_axes, new_figure, shortened  # slow to load

    figure = new_figure(8.5, 5 if replay.indices is None else 7)
    figure.subplots(2 if replay.indices is None else 3, sharex=True)
    panels = figure.axes
    horizon = len(replay.actions)
    has_means = replay.true_means is not None
    pulls = np.bincount(replay.actions, minlength=len(replay.action_names))
    means = np.full(len(pulls), np.nan) if replay.true_means is None else replay.true_means
    pulls[means == means.max()] += horizon
    rounds = np.unique(np.geomspace(1, horizon, MAX_POINTS).round().astype(int))
    lines = {}
    for arm, colour in zip(np.sort(np.argsort(-pulls, kind="stable")[: len(COLOURS)]), COLOURS, strict=False):
        pulled = replay.actions == arm
        totals = np.cumsum(pulled * replay.rewards)[rounds - 1]
        counts = np.cumsum(pulled)[rounds - 1]
        counts = np.where(counts > 0, counts, np.nan)
        name = shortened(replay.action_names[arm], 24)
        if means[arm] == means.max():
            name += " (best)"
        (lines[name],) = panels[0].step(rounds, counts, color=colour, where="post")
        panels[1].step(rounds, totals / counts, color=colour, where="post")
        panels[1].axhline(means[arm], color=colour, linestyle=":", linewidth=1)
        if replay.indices is not None:
            marks = "-" if has_means else "."  # an index that depends on the state jumps every round
            panels[2].plot(rounds, replay.indices[rounds - 1, arm], marks, color=colour, linewidth=1, markersize=2)
    title = f"{shortened(replay.label)}, run {replay.run}: regret {replay.regret[-1]:,.4g}"
    names = "Pulls", "Mean reward\n(dotted: true mean)" if has_means else "Mean reward", "Index"
    for panel, name in zip(panels, names, strict=False):
        finish_axes(panel, title if panel is panels[0] else "", "Round" if panel is panels[-1] else "", name)
    panels[0].set(xscale="log", yscale="log", xlim=(1, max(horizon, 2)))
    add_legend(figure, lines)
    return figure
