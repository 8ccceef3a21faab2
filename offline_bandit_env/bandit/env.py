"""The K-armed Gymnasium environment."""

import math

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from offline_bandit_env.bandit.dynamics import K_ARMED, arms_of
from offline_bandit_env.bandit.given_log import log_name
from offline_bandit_env.bandit.instance import Instance, largest_sigma, unchecked_instance
from offline_bandit_env.bandit.logged_problem import logged_problem
from offline_bandit_env.bandit.problem import Family, problem_of, simulated_problem
from offline_bandit_env.checks import MAX_HORIZON, BiasBound, Floats, check_goal, per_arm, real_number, whole_number
from offline_bandit_env.core import MAX_NAMED_ACTIONS, Draw, OfflineEnv, ProblemSpec, Streams, private_generator
from offline_bandit_env.distributions import DISTRIBUTIONS, TrueArms
from offline_bandit_env.rendering import Scene

ENV_ID = "OfflineBiasedBandit-v0"
DEFAULT_AGENTS = "auto-ucb,ada-min-ucb,ada-ucb,min-ucb,pure-ucb,ucbs,hucb1,ucb1,thompson"


class OfflineBiasedBanditEnv(OfflineEnv):
    """A K-armed bandit with a possibly biased offline log for a warm start.

    Its Gymnasium id is "OfflineBiasedBandit-v0". The info of `reset` holds the log and a bias bound V, which limits the
    distance between each arm's true offline and online means. An action is the number of an arm. The observation has
    five scaled statistics per arm (online count and mean, offline count and mean, and V), followed by the share of the
    rounds played. An episode terminates after `horizon` rounds.

    Give a scenario, means or logs. With none of them, the scenario is "figure-1". An argument that is given beside a
    scenario overrides it, and one that is None keeps the scenario's value.

    Args:
        scenario: One of `scenario_names()`, an `Instance`, a function that draws an `Instance` from a NumPy generator,
            or the name of such a function as "module:function".
        online_means: The true mean reward per arm.
        offline_means: The true mean per arm behind a simulated log.
        offline_counts: The number of offline samples, as one count for all arms or one per arm. Beside `offline_log`,
            each reset draws a subsample of this size.
        reward_law: The reward distribution, which is "gaussian", "bernoulli", "student-t" or "lognormal", or
            "empirical" to resample `online_log`.
        sigma: The noise level σ, which is the standard deviation of a reward, as one number or one per arm. Agents are
            told the largest. For Bernoulli rewards it is only a bound, and does not change them.
        offline_log: Your own offline log, in place of a scenario, as a path, a data frame or a `Log`.
        online_log: Your own log from which to draw the online rewards, in the same forms.
        bias_bound: The bias bound V, as one value, a list, or a dict by arm name in which an omitted arm has no bound.
            A value is a number, "inf", a share of the arm's offline sample mean such as "5%", or "oracle" for the true
            bias. Without a scenario, None means no bound.
        bias_scale: A factor on every finite V, at least 0.
        horizon: The number of rounds in an episode. None means 10,000, unless the scenario has its own.
        n_arms: The number of arms K of a random scenario. None means 4.
        render_mode: "ansi" for text, "rgb_array" for an image, or None for no rendering.
        goal: "max" if a higher reward is better, or "min" if a lower one is better in your own logs. With "min", each
            reward x is played as 1 − x.

    Example:
        >>> import gymnasium as gym
        >>> env = gym.make("offline_bandit_env:OfflineBiasedBandit-v0", scenario="figure-1", horizon=1000)
        >>> observation, info = env.reset(seed=0)
        >>> info["bias_bound"]
        array([0.4, 0.1, 0.1, 0.1])
        >>> observation, reward, terminated, truncated, info = env.step(1)
        >>> round(info["regret"], 2)
        0.3
    """

    _instance: Instance

    def __init__(
        self,
        scenario: str | Family | Instance | None = None,
        *,
        online_means: ArrayLike | None = None,
        offline_means: ArrayLike | None = None,
        offline_counts: ArrayLike | None = None,
        reward_law: str | None = None,
        sigma: ArrayLike | None = None,
        offline_log: object = None,
        online_log: object = None,
        bias_bound: BiasBound | None = None,
        bias_scale: float = 1.0,
        horizon: int | None = None,
        n_arms: int | None = None,
        render_mode: str | None = None,
        goal: str = "max",
    ) -> None:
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
        given = _as_arguments(scenario) | overrides
        if bias_bound is not None:
            given["bias_bound"] = bias_bound
        given |= {name: log_name(log) for name, log in logs.items() if log is not None}
        if bias_scale != 1:
            given["bias_scale"] = bias_scale
        if mirror:
            given["goal"] = goal
        self._bias_bound = bias_bound
        self._bias_scale = real_number("bias_scale", bias_scale, 0)
        horizon = whole_number("horizon", self._problem.horizon if horizon is None else horizon, 1, MAX_HORIZON)
        # A first draw finds bad input now, and gives the number of arms.
        first, _, _ = self._problem.draw(private_generator(0), 0, self._bias_bound, self._bias_scale)
        if n_arms not in (None, len(first.arms)):
            raise ValueError(f"n_arms={n_arms!r} is for the random scenarios; this one has {len(first.arms)} arms")
        super().__init__(first, len(first.arms), horizon, given, render_mode)
        self.observation_space = observation_space(len(first.arms))
        # Most scenarios draw the same instance for every run.
        self._first_instance = first
        self._first_arms = arms_of(first, self._problem.pool)

    @property
    def instance(self) -> Instance:
        """The true problem of the current episode, which agents must not see.

        Before the first reset, it is one draw of the scenario.
        """
        return self._instance

    @property
    def problem_spec(self) -> ProblemSpec:
        """The arms, metrics and default agents of this env."""
        redraws_its_arms = not isinstance(self._problem.source, Instance)
        return ProblemSpec(
            env_id=ENV_ID,
            kind="bandit",
            action_names=self._instance.arms,
            sizes={"n_arms": self._n_actions},
            state_size=1,
            default_agents=DEFAULT_AGENTS,
            bound_is_hindsight="oracle" in str(self._bias_bound)
            or (self._bias_bound is None and str(self.given_arguments.get("scenario")).startswith("flights-")),
            metrics=("regret", "best_arm_share", "simple_regret"),
            observes_rewards=True,
            ranks_actions=redraws_its_arms or self._n_actions > MAX_NAMED_ACTIONS,
        )

    def draw_problem(self, streams: Streams, own: object = None) -> Draw[TrueArms]:
        """Draw a run's instance and log. `own` is an instance to play in place of the scenario."""
        if own is None:
            instance, sample_means, data = self._problem.draw(
                streams.rng, streams.samples_seed, self._bias_bound, self._bias_scale
            )
        else:
            problem = problem_of(own, self._n_actions)
            instance, sample_means, data = problem.draw(streams.rng, streams.samples_seed, None, 1.0)
        if len(instance.arms) != self._n_actions:
            raise ValueError(f"the scenario drew {len(instance.arms)} arms after {self._n_actions}; K must not vary")
        info = {
            "kind": "bandit",
            "offline_data": data,
            "offline_counts": instance.offline_counts.copy(),
            "offline_sample_means": sample_means,
            "bias_bound": instance.bias_bound.copy(),
            "sigma": largest_sigma(instance),
            "horizon": self._horizon,
            "reward_law": instance.reward_law,
        }
        arms = self._first_arms if instance is self._first_instance else arms_of(instance, self._problem.pool)
        return Draw(info, instance, arms, K_ARMED, arms.means)

    def move_means(self, online_means: ArrayLike) -> None:
        """Change the true means for the rest of the episode. `wrappers.ChangingMeans` is the public way."""
        reward_law = self._instance.reward_law
        if reward_law == "empirical":
            raise ValueError("the means of resampled rewards cannot be changed; give reward_law, such as 'gaussian'")
        low, high = DISTRIBUTIONS[reward_law].support
        means = per_arm("the changed means", online_means, self._n_actions, low, high)
        self._instance = unchecked_instance(**vars(self._instance) | {"online_means": means})
        if self._t is not None:
            arms = arms_of(self._instance, None)
            self._run_draw = self._run_draw._replace(instance=self._instance, params=arms, means=arms.means)

    def _scene(self, title: str) -> Scene:
        return Scene(
            title=title,
            arms=self._instance.arms,
            true_means=self._instance.online_means,
            pulls=np.array(self._run_counts),
            totals=np.array(self._run_totals),
            offline_counts=self._instance.offline_counts,
            offline_means=self._sample_means,
            bias_bound=self._instance.bias_bound,
        )

    def _start_run(self, seed: int, option: object) -> None:
        super()._start_run(seed, option)
        self._sample_means = self._run_draw.info["offline_sample_means"].copy()
        self._arm_statistics = ArmStatistics(self._instance, self._sample_means, self._horizon)

    def _after_step(self, action: int, t: int) -> None:
        self._arm_statistics.record(action, self._run_counts[action], self._run_totals[action], t)

    def _observe_run(self) -> NDArray[np.float32]:
        return self._arm_statistics.array()


def _as_arguments(scenario: object) -> dict[str, object]:
    """An instance is recorded by its fields, so that a result says what was played."""
    if scenario is None:
        return {}
    if not isinstance(scenario, Instance):
        return {"scenario": scenario}
    names = ("online_means", "offline_means", "offline_counts", "bias_bound", "reward_law", "sigma")
    fields = {name: getattr(scenario, name) for name in names}
    is_plain = scenario.offline_samples is None and scenario.period_counts is None
    return fields if is_plain else {"scenario": scenario, **fields}


ONLINE_COUNT, ONLINE_MEAN, OFFLINE_COUNT, OFFLINE_MEAN, BOUND = range(5)
ARM_FEATURES = 5
MEAN_LIMIT = 20.0


def observation_space(n_arms: int) -> Box:
    """The bounds of each arm's five features, followed by those of the time."""
    low = [0.0, -MEAN_LIMIT, 0.0, -MEAN_LIMIT, 0.0] * n_arms + [0.0]
    high = [1.0, MEAN_LIMIT, 1.0, MEAN_LIMIT, 1.0] * n_arms + [1.0]
    return Box(np.array(low, dtype=np.float32), np.array(high, dtype=np.float32))


class ArmStatistics:
    """One episode's statistics, scaled."""

    def __init__(self, instance: Instance, offline_sample_means: Floats, horizon: int) -> None:
        n_arms = len(instance.arms)
        self._sigma = largest_sigma(instance)
        self._horizon = horizon
        self._log_horizon = math.log1p(horizon)
        self._values = np.zeros(n_arms * ARM_FEATURES + 1, dtype=np.float32)
        blocks = self._values[:-1].reshape(n_arms, ARM_FEATURES)
        blocks[:, OFFLINE_COUNT] = instance.offline_counts / (instance.offline_counts + horizon)
        blocks[:, OFFLINE_MEAN] = [self._scale_mean(mean) for mean in offline_sample_means.tolist()]
        blocks[:, BOUND] = 1 - self._sigma / (instance.bias_bound + self._sigma)

    def record(self, arm: int, pulls: int, total: float, t: int) -> None:
        """Update the arm that was pulled in round `t`, from its pulls and total reward so far."""
        block = arm * ARM_FEATURES
        self._values[block + ONLINE_COUNT] = math.log1p(pulls) / self._log_horizon
        self._values[block + ONLINE_MEAN] = self._scale_mean(total / pulls)
        self._values[-1] = t / self._horizon

    def array(self) -> NDArray[np.float32]:
        """A copy of the current observation."""
        return self._values.copy()

    def _scale_mean(self, mean: float) -> float:
        return max(-MEAN_LIMIT, min(math.asinh(mean / self._sigma), MEAN_LIMIT))
