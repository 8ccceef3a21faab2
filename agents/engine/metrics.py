"""What every loop measures of its runs, and how an error in one is reported."""

import traceback
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from agents.compiler.fingerprint import is_users_module
from agents.core import NO_ACTION, Floats, Integers
from agents.engine.wrapped_log import WrappedLog
from offline_bandit_env import core
from offline_bandit_env.checks import real_number, whole_number
from offline_bandit_env.core import Draw, GymEnv, Info, OfflineEnv, ParamsT, ProblemSpec, Truth

MAX_RECORDED_CURVES = 100
FINAL_SHARE = 0.1  # of the horizon


class Schedule(NamedTuple):
    checkpoints: Integers  # the last is the horizon
    batch: int = 1
    identify: bool = False  # whether it ends once the agent has stopped


class Returns(NamedTuple):
    """Each step carries the return of its episode, if that ended. A column is for the steps between two checkpoints."""

    totals: Floats  # of the returns that the steps carry
    steps: Floats  # those that carry one


def pull_columns(spec: ProblemSpec) -> list[str]:
    if not spec.ranks_actions:
        return list(spec.action_names)
    n_actions = len(spec.action_names)
    ranks = [f"rank {rank + 1}" for rank in range(min(n_actions, core.MAX_NAMED_ACTIONS))]
    if n_actions > core.MAX_NAMED_ACTIONS:
        ranks[-1] = f"ranks {core.MAX_NAMED_ACTIONS} to {n_actions}"
    return ranks


class Metrics:
    """A loop fills it for a block of runs. Each array has one row per run, except `pulls`."""

    def __init__(self, env: OfflineEnv, runs: int, schedule: Schedule) -> None:
        self.spec = env.problem_spec
        self.schedule = schedule
        checkpoints = len(schedule.checkpoints)
        n_actions = len(self.spec.action_names)
        self.curves = np.empty((runs, checkpoints))  # the regret so far
        self.returns = Returns(*np.zeros((2, runs, checkpoints)))
        self.recorded: dict[str, Floats] = {}  # a learner's own curves; NaN where it added no point
        self.pulls = np.zeros((checkpoints, len(pull_columns(self.spec))))  # of all runs together
        self.columns: Integers = np.tile(np.arange(n_actions), (runs, 1))  # each action's in `pulls`
        self.action_counts = np.zeros((runs, n_actions))
        self.reward_totals = np.zeros((runs, n_actions))  # as the bare env pays them, so mirrored if the goal is "min"
        self.suboptimal_steps = np.zeros(runs, dtype=np.int64)
        self.steps = np.full(runs, env.horizon)
        self.has_stopped = np.zeros(runs, dtype=bool)
        self.recommended = np.full(runs, NO_ACTION)
        self.dropped_logs = 0  # runs in which a guard gave up some arm's log
        self.invalid_arms: set[str] = set()
        self.true_means = np.zeros((runs, n_actions))
        self._latest: Truth | None = None

    def start_run(self, run: int, draw: Draw[ParamsT]) -> None:
        self.note_truth(run, draw)
        if self.spec.ranks_actions:
            gaps = self.true_means[run].max() - self.true_means[run]
            self.columns[run] = np.minimum(gaps.argsort().argsort(), core.MAX_NAMED_ACTIONS - 1)

    def note_truth(self, run: int, draw: Draw[ParamsT]) -> None:
        """Again at the end, if a wrapper may have moved the means."""
        if draw.instance is not self._latest:
            self._latest = draw.instance
            self.invalid_arms.update(draw.instance.invalid_arms)
        if draw.means is not None:
            self.true_means[run] = draw.means

    def stop(self, run: int, steps: int, regret: float) -> None:
        """The agent has stopped, so its regret and its pulls stand still. Its `action_counts` must be up to date."""
        later = self.schedule.checkpoints > steps
        self.steps[run] = steps
        self.has_stopped[run] = True
        self.curves[run, later] = regret
        self.pulls[later] += np.bincount(self.columns[run], self.action_counts[run])

    def by_name(self) -> dict[str, Floats]:
        names = [*self.spec.metrics, *(IDENTIFICATION if self.schedule.identify else ())]
        return {name: METRICS[name](self).astype(float) for name in names}

    def curves_by_name(self) -> dict[str, Floats]:
        curves = {"regret": self.curves} if "regret" in self.spec.metrics else {}
        if "mean_return" in self.spec.metrics:
            curves["return"] = learning_curves(self.returns)
        return curves | {name: filled_forward(points) for name, points in self.recorded.items()}

    def returns_of(self, run: int) -> Returns:
        return Returns(self.returns.totals[run], self.returns.steps[run])


def _simple_regret(runs: Metrics) -> Floats:
    """Unless told, the arm of the best mean reward among those with at least half the pulls of the most pulled."""
    counts = runs.action_counts
    is_candidate = 2 * counts >= counts.max(axis=1, keepdims=True)
    means = np.where(is_candidate, runs.reward_totals / np.maximum(counts, 1), -np.inf)
    picks = means == means.max(axis=1, keepdims=True)  # equal ones are equally likely
    told = runs.recommended != NO_ACTION
    picks[told] = runs.recommended[told, None] == np.arange(counts.shape[1])
    gaps = runs.true_means.max(axis=1, keepdims=True) - runs.true_means
    return np.asarray((gaps * picks).sum(axis=1) / picks.sum(axis=1))


# Each gives one value per run. An env names those that it has in its `ProblemSpec`.
METRICS: dict[str, Callable[[Metrics], NDArray[np.generic]]] = {
    "regret": lambda runs: runs.curves[:, -1],
    "mean_return": lambda runs: mean_so_far(runs.returns)[:, -1],
    "final_return": lambda runs: final_returns(runs.returns, runs.schedule.checkpoints),
    "best_arm_share": lambda runs: (runs.steps - runs.suboptimal_steps) / runs.steps,
    "simple_regret": _simple_regret,
    "stopping_time": lambda runs: runs.steps,
    "stopped": lambda runs: runs.has_stopped,
    "error": lambda runs: runs.has_stopped & (_simple_regret(runs) > 0),
}
IDENTIFICATION = ("stopping_time", "stopped", "error")


class Place:
    """Where a loop is. The round is 0 during a reset."""

    def __init__(self, label: str, seed: int = 0, is_watched: bool = False) -> None:
        self.label = label
        self.is_watched = is_watched  # so a long run should say how far it is
        self.seed = seed
        self.round = 0

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """The error keeps its type, so that whoever catches it still does."""
        try:
            yield
        except Exception as error:
            when = f"in round {self.round:,}" if self.round else "at the reset"
            where = f"agent {self.label}, seed {self.seed}" + ("" if str(error).endswith(when) else f", {when}")
            if error.args == (str(error),):
                error.args = (f"{error} ({where})",)
            else:
                error.add_note(f"({where})")
            frames = traceback.walk_tb(error.__traceback__)
            own = [(frame.f_code.co_filename, line) for frame, line in frames if is_users_module(frame.f_globals)]
            if own:
                error.add_note("It came from {}, line {}.".format(*own[-1]))
            raise


class MeasuredRun:
    """Making it resets the env, which must be within `one_run`."""

    def __init__(self, env: GymEnv, checkpoints: list[int], place: Place, metrics: Metrics, run: int) -> None:
        self._inner = core.offline_env_in(env)
        self._checkpoints = checkpoints
        self._metrics = metrics
        self._run = run
        self._reached = 0
        self.env = env
        self.place = place
        self.spec = self._inner.problem_spec
        self.horizon = checkpoints[-1]
        self.steps = 0
        self.episode_start = 0  # in the run's steps
        self.first_observation, info = env.reset(seed=place.seed)
        self.log = WrappedLog(env, info)
        self.first_info = self.log.info()
        metrics.start_run(run, self._inner.current_draw)

    def reset(self) -> tuple[object, Info]:
        self.episode_start = self.steps
        return self.env.reset()

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.log.check_step(observation, action, None if is_delayed(self.spec, info) else reward)
        self.steps += 1
        metrics = self._metrics
        if terminated or truncated:
            self._end_episode()
        if self.spec.action_names:
            metrics.suboptimal_steps[self._run] += info["regret"] != 0
        if self.steps == self._checkpoints[self._reached]:
            if self.spec.action_names:
                pulls = np.bincount(metrics.columns[self._run], self._inner.pull_statistics()[0])
                metrics.curves[self._run, self._reached] = regret_so_far(self._inner, info)
                metrics.pulls[self._reached] += pulls
            self._reached += 1
        if self.steps == self.horizon:
            self._note_totals()
        return observation, reward, terminated, truncated, info

    def record(self, name: str, value: float) -> None:
        """A point of a learner's own curve, which counts at the next checkpoint."""
        metrics = self._metrics
        if name not in metrics.recorded:
            whole_number("the number of recorded curves", len(metrics.recorded) + 1, 1, MAX_RECORDED_CURVES)
            metrics.recorded[name] = np.full_like(metrics.curves, np.nan)
        metrics.recorded[name][self._run, bisect_left(self._checkpoints, self.steps)] = value

    def stop(self, info: Info) -> None:
        self._note_totals()
        self._metrics.stop(self._run, self.steps, regret_so_far(self._inner, info))

    def _end_episode(self) -> None:
        if self.spec.episodic:
            episode = self.episode_start, self.steps, real_number("an episode's return", self._inner.episode_return)
            returns = self._metrics.returns_of(self._run)
            add_episode(returns, self._metrics.schedule.checkpoints, self._reached, *episode)
        elif self.steps < self.horizon:
            when = f"at round {self.steps:,} of {self.horizon:,}"
            raise ValueError(f"a wrapper ended the episode {when}; set the env's horizon instead")

    def _note_totals(self) -> None:
        metrics = self._metrics
        if not self.spec.action_names:
            # A policy that is stuck for good would have the return of its episodes before.
            cut = self.horizon - int(metrics.returns.steps[self._run].sum())
            if cut == self.horizon or (2 * cut > self.horizon and not self.spec.has_time_limit):
                raise ValueError(core.never_ends(cut))
            reference = self._inner.current_draw.reference_return or 0
            metrics.curves[self._run] = reference - mean_so_far(metrics.returns)[self._run]
        metrics.note_truth(self._run, self._inner.current_draw)
        metrics.action_counts[self._run], metrics.reward_totals[self._run] = self._inner.pull_statistics()


def is_delayed(spec: ProblemSpec, info: Info) -> bool:
    """Whether a step's info lists the rewards that have arrived. An online env may use that word as it likes."""
    return "arrived" in info and not spec.episodic


def regret_so_far(env: OfflineEnv, info: Info) -> float:
    """That of the run, given a step's info. A bandit's is read from there, as a wrapper may have corrected it."""
    return env.run_regret if env.problem_spec.episodic else float(info["cumulative_regret"])


def add_episode(returns: Returns, checkpoints: Integers, reached: int, first: int, last: int, earned: float) -> None:
    """It had the steps after `first` up to `last`, and `reached` checkpoints lie before the last."""
    while last > first:
        start = max(first, checkpoints[reached - 1]) if reached else first
        returns.totals[reached] += (last - start) * earned
        returns.steps[reached] += last - start
        last = start
        reached -= 1


def mean_so_far(returns: Returns) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(returns.totals.cumsum(axis=1) / returns.steps.cumsum(axis=1))


def learning_curves(returns: Returns) -> Floats:
    """The mean return between two checkpoints or, where no episode counts there, the one before."""
    with np.errstate(invalid="ignore"):
        return filled_forward(returns.totals / returns.steps)


def final_returns(returns: Returns, checkpoints: Integers) -> Floats:
    """Where all of the final steps lie in an episode that did not end, the end of the learning curve."""
    first = checkpoints.searchsorted(np.rint((1 - FINAL_SHARE) * checkpoints[-1]), side="right")
    steps = returns.steps[:, first:].sum(axis=1)
    means = returns.totals[:, first:].sum(axis=1) / np.maximum(steps, 1)
    return np.where(steps > 0, means, learning_curves(returns)[:, -1])


def filled_forward(curves: Floats) -> Floats:
    latest = np.maximum.accumulate(np.where(np.isnan(curves), 0, np.arange(curves.shape[1])), axis=1)
    return np.take_along_axis(curves, latest, axis=1)
