"""The K-armed Gymnasium environment."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from offline_bandit_env.base_env import BanditEnv, Streams, private_generator
from offline_bandit_env.bias_bound import BiasBound
from offline_bandit_env.checks import MAX_HORIZON, check_goal, per_arm, real_number, unknown_name, whole_number
from offline_bandit_env.episode import K_ARMED, Episode, arms_of
from offline_bandit_env.instance import Instance, largest_sigma, unchecked_instance
from offline_bandit_env.laws import LAWS
from offline_bandit_env.logged_problem import log_name, logged_problem
from offline_bandit_env.observation import Observation, observation_space
from offline_bandit_env.problem import Family, Problem, problem_of, simulated_problem
from offline_bandit_env.rendering import render_image, render_text


class OfflineBiasedBanditEnv(BanditEnv):
    """A K-armed bandit whose `reset()` info carries an offline log and a bound on that log's bias.

    Any argument given beside `scenario` overrides it. docs/environment.md describes each.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        scenario: str | Family | Instance | None = None,
        *,
        online_means: ArrayLike | None = None,
        offline_means: ArrayLike | None = None,
        offline_counts: ArrayLike | None = None,
        reward_law: str | None = None,
        sigma: ArrayLike | None = None,
        offline_log: Any = None,
        online_log: Any = None,
        bias_bound: BiasBound | None = None,
        bias_scale: float = 1.0,
        horizon: int | None = None,
        n_arms: int | None = None,
        render_mode: str | None = None,
        goal: str = "max",
    ) -> None:
        if render_mode is not None and render_mode not in self.metadata["render_modes"]:
            raise unknown_name("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        fields = {
            "online_means": online_means,
            "offline_means": offline_means,
            "offline_counts": offline_counts,
            "reward_law": reward_law,
            "sigma": sigma,
        }
        overrides = {name: value for name, value in fields.items() if value is not None}
        logs = {"offline_log": offline_log, "online_log": online_log}
        mirror = check_goal(goal) == "min"
        if offline_log is None and online_log is None:
            if mirror:
                raise ValueError("goal='min' is for your own logs; in a simulated problem, higher is always better")
            scenario = "figure-1" if scenario is None and online_means is None else scenario
            self._problem = simulated_problem(scenario, n_arms, overrides)
        elif scenario is None:
            self._problem = logged_problem(offline_log, online_log, overrides, mirror)
        else:
            raise ValueError("give a scenario or logs, not both")
        given = _as_arguments(scenario) | overrides | ({} if bias_bound is None else {"bias_bound": bias_bound})
        given |= {name: log_name(log) for name, log in logs.items() if log is not None}
        given |= {"bias_scale": None if bias_scale == 1 else bias_scale, "goal": goal if mirror else None}
        self.given_arguments = {name: value for name, value in given.items() if value is not None}  # for results
        self._bound = bias_bound, real_number("bias_scale", bias_scale, 0)
        horizon = whole_number("horizon", self._problem.horizon if horizon is None else horizon, 1, MAX_HORIZON)
        # A first draw finds bad input now, and gives the number of arms.
        self._instance, _, _ = self._problem.draw(private_generator(0), 0, *self._bound)
        self._world = arms_of(self._instance, self._problem.pool)
        if n_arms not in (None, n_drawn := len(self._instance.arms)):
            raise ValueError(f"n_arms={n_arms!r} is for the random scenarios; this one has {n_drawn} arms")
        super().__init__(n_drawn, horizon)
        self.observation_space = observation_space(n_drawn)

    @property
    def instance(self) -> Instance:
        """The truth of the current episode; before the first reset, one draw of the scenario."""
        instance: Instance = self._instance
        return instance

    @property
    def redraws_its_arms(self) -> bool:
        return not isinstance(self._problem.source, Instance)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Start an episode. `options={"instance": instance}` plays that instance as it is, for this episode alone."""
        info = self._begin(seed, options)
        self._sample_means = info["offline_sample_means"].copy()
        self._seen = Observation(self._instance, self._sample_means, self._horizon)
        return self._seen.array(), info

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        arm, reward, t, info = self._pull(action)
        self._seen.record(arm, self._pulls[arm], self._totals[arm], t)
        return self._seen.array(), reward, t == self._horizon, False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self._t is None:
            raise ValueError("render() was called before reset()")
        title = f"Round {self._t:,} of {self._horizon:,}, regret {self._regret:.4g}"
        draw = render_text if self.render_mode == "ansi" else render_image
        return draw(title, self._instance, self._sample_means, self._pulls, self._totals)

    def move_means(self, online_means: ArrayLike) -> None:
        """Change the true means for the rest of the episode. `wrappers.ChangingMeans` is the public way."""
        law = self._instance.reward_law
        if law == "empirical":
            raise ValueError("the means of resampled rewards cannot be changed; give reward_law, such as 'gaussian'")
        means = per_arm("the changed means", online_means, self._n_arms, *LAWS[law].support)
        self._instance = unchecked_instance(**vars(self._instance) | {"online_means": means})
        self._world = arms_of(self._instance, None)

    def draw_episode(self, streams: Streams, own: Problem | None = None) -> Episode:
        rng, noise_state, samples_seed = streams
        problem, bound = (own, (None, 1.0)) if own else (self._problem, self._bound)
        instance, sample_means, data = problem.draw(rng, samples_seed, *bound)
        if len(instance.arms) != self._n_arms:
            raise ValueError(f"the scenario drew {len(instance.arms)} arms after {self._n_arms}; K must not vary")
        info = {
            "offline_data": data,
            "offline_counts": instance.offline_counts.copy(),
            "offline_sample_means": sample_means,
            "bias_bound": instance.bias_bound.copy(),
            "sigma": largest_sigma(instance),
            "horizon": self._horizon,
            "reward_law": instance.reward_law,
        }
        world = self._world if instance is self._instance else arms_of(instance, self._problem.pool)
        return Episode(info, instance, world, K_ARMED, noise_state)

    def _own_problem(self, instance: object) -> Problem:
        return problem_of(instance, self._n_arms)


def _as_arguments(scenario: object) -> dict[str, Any]:
    """An instance is recorded by its fields, so that a result says what was played."""
    if not isinstance(scenario, Instance):
        return {"scenario": scenario}
    names = ("online_means", "offline_means", "offline_counts", "bias_bound", "reward_law", "sigma")
    is_plain = scenario.offline_samples is None and scenario.period_counts is None
    return {"scenario": None if is_plain else scenario} | {name: getattr(scenario, name) for name in names}
