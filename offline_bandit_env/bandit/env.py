"""The K-armed Gymnasium environment, with its observation and its dynamics."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium.spaces import Box
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from offline_bandit_env import checks, core, scenarios
from offline_bandit_env.bandit.data import OfflineData, Recipe, recipe_of
from offline_bandit_env.bandit.given_log import logged_problem, name_of_log
from offline_bandit_env.bandit.problem import Instance, count_arms, largest_sigma
from offline_bandit_env.bandit.scenarios import BANDIT_SCENARIOS
from offline_bandit_env.checks import BiasBound, Floats, given_only
from offline_bandit_env.core import Draw, Dynamics, Info, OfflineEnv, ProblemSpec, Source, Streams
from offline_bandit_env.distributions import DISTRIBUTIONS, Pool, TrueArms, check_reward_law, draw_reward
from offline_bandit_env.scenarios import BANDIT_ID, DEFAULT_HORIZON, arguments_for, check_size_options

DEFAULT_ARMS = 4
# Saved networks depend on the observation's layout and scales.
ONLINE_COUNT, ONLINE_MEAN, OFFLINE_COUNT, OFFLINE_MEAN, BOUND = range(5)
ARM_FEATURES = 5
MEAN_LIMIT = 20.0
_NO_POOL = Pool(np.empty(0), np.empty(0, dtype=np.int64))


class OfflineBiasedBanditEnv(OfflineEnv[Instance]):
    """A K-armed bandit with a possibly biased offline log for a warm start.

    Its Gymnasium id is "OfflineBiasedBandit-v0". The info of `reset` holds the log and a bias bound V. The observation
    has five scaled statistics per arm, followed by the share of the rounds played.

    Give a scenario, by default "figure-1", or logs, or the means that `Instance` explains. These override a scenario.

    Args:
        scenario: One of `scenario_names`, an instance, a function that draws one from a generator, or "module:name".
        offline_counts: The log's size, for all arms or per arm. Of an `offline_log`, each reset draws such a subsample.
        offline_log: Your own offline log, in place of a scenario, as a path, a data frame or a `Log`.
        online_log: Your own log from which to draw the online rewards, in the same forms.
        bias_bound: V, as one value, a list, or a dict by arm name in which an omitted arm has no bound. A value is a
            number, "inf", a share of the arm's offline sample mean such as "5%", or "oracle" for the true bias.
        bias_scale: A factor on every finite V, at least 0.
        horizon: The number of rounds in an episode. None means 10,000, unless the scenario has its own.
        n_arms: The number of arms K of a random scenario. None means 4.
        render_mode: "ansi" for text, "rgb_array" for an image, or None for no rendering.
        goal: "min" if a lower reward is better in your own logs. Each reward x is then played as 1 − x.
        shift: The size of a random scenario's shift, in place of its own. V follows it, and 0 is no shift.
    """

    def __init__(
        self,
        scenario: str | Source[Instance] | None = None,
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
        shift: float | None = None,
    ) -> None:
        overrides = arguments_for(Instance, locals() | {"bias_bound": None})  # V may depend on the log that is drawn
        logs = given_only(offline_log=offline_log, online_log=online_log)
        self._is_mirrored = checks.check_goal(goal) == "min"
        if logs and scenario is not None:
            raise ValueError("give a scenario or logs, not both")
        if self._is_mirrored and not logs:
            raise ValueError("goal='min' is for your own logs; in a simulated problem, higher is always better")
        if scenario is None and online_means is None and not logs:
            scenario = "figure-1"
        self._real_log: Recipe | None = None
        self._pool: Pool | None = None
        problem = scenario
        if logs:
            problem, self._real_log, self._pool = logged_problem(offline_log, online_log, overrides, self._is_mirrored)
        problem = Instance(**overrides) if problem is None else problem
        resolved = scenarios.resolve(problem, Instance, given_only(shift=shift))
        edit = partial(_overridden, overrides) if overrides and scenario is not None else None
        self._source = resolved.source(_family_options(n_arms, overrides) if resolved.is_family else {}, edit)
        if resolved.is_recorded and offline_means is None and offline_counts is None:
            route = resolved.make()
            by_month = np.asarray(route.period_counts), np.asarray(route.period_means)
            self._real_log = Recipe(*by_month, "bernoulli", in_time_order=True)
        self._bias_bound = bias_bound
        self._bias_scale = checks.real_number("bias_scale", bias_scale, 0)
        is_oracle = "oracle" in checks.bound_text(bias_bound)
        self._bound_is_hindsight = resolved.bound_is_hindsight if bias_bound is None else is_oracle
        first, _ = self._draw(core.private_generator(0), 0)  # finds bad input now, and gives the number of arms
        check_size_options(given_only(n_arms=n_arms), first)
        given = _as_arguments(scenario) | overrides | given_only(bias_bound=bias_bound, shift=shift)
        given |= {name: name_of_log(log) for name, log in logs.items()}
        given |= given_only(bias_scale=None if bias_scale == 1 else bias_scale, goal=None if goal == "max" else goal)
        if horizon is None:
            horizon = resolved.horizon or DEFAULT_HORIZON
        super().__init__(first, horizon, given, render_mode)
        self.observation_space = observation_space(len(first.arms))
        self._first_instance = first  # which most scenarios have in every run
        self._first_arms = self._arms_of(first)

    @property
    def problem_spec(self) -> ProblemSpec:
        return ProblemSpec(
            env_id=BANDIT_ID,
            kind="bandit",
            action_names=self._instance.arms,
            sizes=self._instance.sizes,
            state_size=1,
            default_agents="auto-ucb,ada-min-ucb,ada-ucb,min-ucb,pure-ucb,ucbs,hucb1,ucb1,thompson",
            metrics=("regret", "best_arm_share", "simple_regret"),
            observes_rewards=True,
            ranks_actions=callable(self._source) or len(self._instance.arms) > core.MAX_NAMED_ACTIONS,
            bound_is_hindsight=self._bound_is_hindsight,
        )

    def draw_problem(self, streams: Streams, own: Instance | None = None) -> Draw[TrueArms]:
        """Draw a run's instance and log. `own` is an instance to play in place of the scenario."""
        if own is None:
            instance, log = self._draw(streams.rng, streams.samples_seed)
        else:
            instance = _simulated(own)
            log = recipe_of(own, None, streams.rng, streams.samples_seed)
        self._check_sizes(instance)
        counts = instance.offline_counts
        sigma = largest_sigma(instance)
        info = self._info(OfflineData(log), counts, log.sample_means, instance.bias_bound, sigma, instance.reward_law)
        arms = self._first_arms if instance is self._first_instance else self._arms_of(instance)
        return Draw(info, instance, arms, Dynamics(_initial, _step), arms.means)

    def checked_means(self, name: str, values: object) -> Floats:
        return checks.per_arm(name, values, self._n_actions, *DISTRIBUTIONS[self._instance.reward_law].support)

    def move_means(self, online_means: ArrayLike) -> None:
        """Change the true means for the rest of the episode. `wrappers.ChangingMeans` is the public way."""
        if self._instance.reward_law == "empirical":
            raise ValueError("the means of resampled rewards cannot be changed; give reward_law, such as 'gaussian'")
        instance = core.replaced(self._instance, online_means=self.checked_means("the changed means", online_means))
        arms = self._arms_of(instance)
        self._set_problem(self.current_draw._replace(instance=instance, params=arms, means=arms.means))

    def _draw(self, rng: Generator, samples_seed: int) -> tuple[Instance, Recipe]:
        instance = core.drawn(self._source, rng)
        log = recipe_of(instance if self._pool else _simulated(instance), self._real_log, rng, samples_seed)
        if self._bias_bound is None and self._bias_scale == 1:
            return instance, log
        bound = instance.bias_bound
        if self._bias_bound is not None:
            shifts = np.where(instance.offline_counts > 0, instance.shifts, 0.0)
            means = 1 - log.sample_means if self._is_mirrored else log.sample_means  # of which V may be a share
            bound = checks.resolve_bound(self._bias_bound, instance.arms, means, shifts)
        return core.replaced(instance, bias_bound=checks.scaled_bound(bound, self._bias_scale)), log

    def _arms_of(self, instance: Instance) -> TrueArms:
        means = instance.online_means.copy()
        distribution = DISTRIBUTIONS[instance.reward_law]
        shapes = np.full(len(means), distribution.shapes(means, instance.sigma))
        return TrueArms(distribution.code, means, instance.gaps, shapes, self._pool or _NO_POOL)

    def _shown(self) -> tuple[str, Floats, Info]:
        return "", self._instance.online_means, self.current_draw.info

    def _start_run(self, seed: int, option: object) -> None:
        super()._start_run(seed, option)
        info = self.current_draw.info
        self._sigma: float = info["sigma"]
        self._log_horizon = math.log1p(self._horizon)
        self._observation = np.zeros(self._n_actions * ARM_FEATURES + 1, dtype=np.float32)
        blocks = self._observation[:-1].reshape(self._n_actions, ARM_FEATURES)
        blocks[:, OFFLINE_COUNT] = info["offline_counts"] / (info["offline_counts"] + self._horizon)
        blocks[:, OFFLINE_MEAN] = [_scaled_mean(mean, self._sigma) for mean in info["offline_sample_means"].tolist()]
        blocks[:, BOUND] = 1 - self._sigma / (info["bias_bound"] + self._sigma)

    def _observe_run(self) -> NDArray[np.float32]:
        observation = self._observation
        if self._t:
            arm = self._action
            pulls = self._run_counts[arm]
            block = arm * ARM_FEATURES
            observation[block + ONLINE_COUNT] = math.log1p(pulls) / self._log_horizon
            observation[block + ONLINE_MEAN] = _scaled_mean(self._run_totals[arm] / pulls, self._sigma)
            observation[-1] = self._t / self._horizon
        return observation.copy()


def _scaled_mean(mean: float, sigma: float) -> float:
    scaled = math.asinh(mean / sigma)
    return scaled if -MEAN_LIMIT < scaled < MEAN_LIMIT else math.copysign(MEAN_LIMIT, scaled)


def observation_space(n_arms: int) -> Box:
    low = [0.0, -MEAN_LIMIT, 0.0, -MEAN_LIMIT, 0.0] * n_arms + [0.0]
    high = [1.0, MEAN_LIMIT, 1.0, MEAN_LIMIT, 1.0] * n_arms + [1.0]
    return Box(np.array(low, dtype=np.float32), np.array(high, dtype=np.float32))


def _initial(arms: TrueArms, rng: Generator, state: Floats) -> None:
    state[0] = 1.0


def _step(arms: TrueArms, state: Floats, arm: int, rng: Generator) -> tuple[float, bool, float]:
    return draw_reward(arms, arm, rng), False, float(arms.gaps[arm])


def _family_options(n_arms: int | None, overrides: Info) -> dict[str, object]:
    if n_arms is None:
        n_arms = count_arms(overrides["online_means"]) if "online_means" in overrides else DEFAULT_ARMS
    reward_law = check_reward_law(overrides.get("reward_law", "gaussian"))
    return {"n_arms": checks.whole_number("n_arms", n_arms, 2, checks.MAX_ARMS), "reward_law": reward_law}


def _overridden(overrides: Info, instance: Instance) -> Instance:
    if overrides.get("reward_law", instance.reward_law) != instance.reward_law:
        overrides = {"sigma": None, **overrides}
    if "offline_means" in overrides and instance.offline_samples:
        raise ValueError("offline_means cannot be given beside offline_samples, which set them")
    return _simulated(replace(instance, **overrides))


def _simulated(instance: Instance) -> Instance:
    if instance.reward_law == "empirical":
        raise ValueError("reward_law 'empirical' resamples an online_log; choose another, such as 'gaussian'")
    return instance


def _as_arguments(scenario: object) -> Info:
    """An instance is recorded by its fields, so that a result says what was played."""
    if not isinstance(scenario, Instance):
        return given_only(scenario=scenario)
    names = ("online_means", "offline_means", "offline_counts", "bias_bound", "reward_law", "sigma")
    fields = {name: getattr(scenario, name) for name in names}
    is_plain = scenario.offline_samples is None and scenario.period_counts is None
    return fields if is_plain else {"scenario": scenario, **fields}


scenarios.register(BANDIT_ID, OfflineBiasedBanditEnv, Instance, BANDIT_SCENARIOS)
