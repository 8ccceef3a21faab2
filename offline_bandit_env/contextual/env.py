"""The Gymnasium environment with contexts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.random import Generator
from numpy.typing import ArrayLike

from offline_bandit_env.arrays import MAX_FEATURE
from offline_bandit_env.checks import (
    MAX_HORIZON,
    BiasBound,
    check_sigma,
    given_only,
    load_scenario,
    real_number,
    resolve_bound,
    takes,
    unknown_name,
    whole_number,
)
from offline_bandit_env.contextual.data import data_of
from offline_bandit_env.contextual.dynamics import CONTEXTUAL, World, world_of
from offline_bandit_env.contextual.held_out import LOG_SETTINGS, with_held_out_log
from offline_bandit_env.contextual.instance import MAX_FEATURES, ContextualInstance, changed
from offline_bandit_env.contextual.scenarios import DEFAULT_HORIZON, SCENARIOS
from offline_bandit_env.core import Draw, OfflineEnv, ProblemSpec, Streams, private_generator
from offline_bandit_env.rendering import Scene

Family = Callable[[Generator], ContextualInstance]
ENV_ID = "OfflineBiasedContextualBandit-v0"
DEFAULT_AGENTS = "auto-lin-ucb,lin-min-ucb,lin-ucb,lin-thompson,warm-lin-ucb,lin-arrow-cb"


def context_space(n_features: int) -> Box:
    """The observation space: one context, with each feature within its limit."""
    return Box(-MAX_FEATURE, MAX_FEATURE, (whole_number("n_features", n_features, 1, MAX_FEATURES),), np.float64)


class OfflineBiasedContextualBanditEnv(OfflineEnv):
    """A contextual bandit with a possibly biased offline log for a warm start.

    Its Gymnasium id is "OfflineBiasedContextualBandit-v0". The observation is the round's context, a vector of
    features, and an action is the number of an arm. Regret is measured against the best arm for that context. The info
    of `reset` holds the log, and an episode terminates after `horizon` rounds.

    Give a scenario, or a problem of your own by either `online_parameters` or `features` and `labels`. With neither,
    the scenario is "linear-tight".

    Args:
        scenario: A name such as "linear-tight" or "digits", a `ContextualInstance`, a function that draws one from a
            NumPy generator, or the name of such a function as "module:function".
        online_parameters: One row of parameters θ per arm. The arm's mean reward in the context x is θ·x.
        offline_parameters: The parameters behind a simulated log, in the same layout.
        offline_counts: Beside `offline_parameters`, the log's number of rows, as one count for all arms or one per arm.
            For a table of labels with no log, it is the number of contexts in a log that is simulated on held-out rows,
            which then do not appear online.
        features: The contexts, as an array or a data frame of numbers with one row each.
        labels: For each row of `features`, the one arm that earns 1, or a row with every arm's mean reward.
        offline_log: Your own log, in any form that `ContextualInstance` takes.
        arms: The arms' names, in the order of the actions. With None, they come from the labels, or are numbers.
        reward_law: The reward distribution, which is "gaussian" or "bernoulli". None means "bernoulli" for labels that
            name arms or lie from 0 to 1, and "gaussian" otherwise.
        sigma: The noise level σ of a reward, as one number. None keeps the problem's own.
        bias_bound: The bias bound V on the Euclidean distance between an arm's offline and online parameters, as one
            value, a list or a dict by arm name. A value is a number, "inf", or "oracle" for the true distance. None
            keeps the problem's own.
        bias_scale: A factor on every finite V, at least 0.
        horizon: The number of rounds in an episode. None means the scenario's own, the number of labelled rows that can
            appear online, or else 5,000.
        n_arms: The number of arms of a linear scenario. None means 4.
        n_features: The number of features of a linear scenario. None means 5.
        log_noise: The probability that a label is wrong in a log that is simulated from a table of labels.
        render_mode: "ansi" for text, "rgb_array" for an image, or None for no rendering.
        log_epsilon: The exploration rate of an ε-greedy logging policy for such a log, which then has one arm per row
            and its propensity. With None, the log has every arm's reward in each context.

    Example:
        >>> import gymnasium as gym
        >>> env = gym.make("offline_bandit_env:OfflineBiasedContextualBandit-v0", scenario="digits")
        >>> context, info = env.reset(seed=0)
        >>> context.shape
        (64,)
        >>> info["offline_data"]
        ContextualData(4,000 rows, 64 features)
    """

    _instance: ContextualInstance

    def __init__(
        self,
        scenario: str | Family | ContextualInstance | None = None,
        *,
        online_parameters: ArrayLike | None = None,
        offline_parameters: ArrayLike | None = None,
        offline_counts: ArrayLike | None = None,
        features: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        offline_log: object = None,
        arms: Sequence[str] | None = None,
        reward_law: str | None = None,
        sigma: float | None = None,
        bias_bound: BiasBound | None = None,
        bias_scale: float = 1.0,
        horizon: int | None = None,
        n_arms: int | None = None,
        n_features: int | None = None,
        log_noise: float | None = None,
        render_mode: str | None = None,
        log_epsilon: float | None = None,
    ) -> None:
        own = given_only(
            online_parameters=online_parameters,
            offline_parameters=offline_parameters,
            offline_counts=offline_counts,
            features=features,
            labels=labels,
            offline_log=offline_log,
            arms=arms,
            reward_law=reward_law,
        )
        settings = given_only(n_arms=n_arms, n_features=n_features, log_noise=log_noise, log_epsilon=log_epsilon)
        if offline_counts is not None and online_parameters is None:  # the size of a log that is held out of a table
            settings["offline_counts"] = own.pop("offline_counts")
        if own and scenario is not None:
            raise ValueError(f"{next(iter(own))} states a problem of your own, so it cannot be given beside a scenario")
        scenario = "linear-tight" if scenario is None and not own else scenario
        self._source, usual_horizon = _source(ContextualInstance(**own) if own else load_scenario(scenario), settings)
        self._sigma = None if sigma is None else check_sigma(sigma)
        self._bias_bound = bias_bound
        self._bias_scale = real_number("bias_scale", bias_scale, 0)
        changes = given_only(sigma=sigma, bias_bound=bias_bound, bias_scale=None if bias_scale == 1 else bias_scale)
        given = {"scenario": "your own problem" if own else scenario} | settings | changes
        first = self._draw_instance(private_generator(0))  # finds bad input now, and gives the sizes
        self._sizes = _sizes_of(first)
        for name, found in self._sizes.items():
            if settings.get(name, found) != found:
                raise ValueError(f"{name}={settings[name]!r} is for the linear scenarios; this one has {found}")
        if usual_horizon is None:
            usual_horizon = DEFAULT_HORIZON if first.means is None else len(first.means)
        if horizon is None:
            horizon = usual_horizon
        horizon = whole_number("horizon", horizon, 1, MAX_HORIZON)
        super().__init__(first, len(first.arms), horizon, given, render_mode)
        self.observation_space = context_space(first.n_features)

    @property
    def instance(self) -> ContextualInstance:
        """The true problem of the current episode, which agents must not see.

        Before the first reset, it is one draw of the scenario.
        """
        return self._instance

    @property
    def problem_spec(self) -> ProblemSpec:
        """The arms, sizes and default agents of this env."""
        return ProblemSpec(
            env_id=ENV_ID,
            kind="contextual",
            action_names=self._instance.arms,
            sizes=self._sizes,
            state_size=self._instance.n_features,
            default_agents=DEFAULT_AGENTS,
            bound_is_hindsight="oracle" in str(self._bias_bound)
            or (self._bias_bound is None and str(self.given_arguments.get("scenario")).startswith("flights-")),
        )

    def draw_problem(self, streams: Streams, own: object = None) -> Draw[World]:
        """Draw a run's instance, order of contexts and log. `own` is an instance to play in place of the scenario."""
        instance = self._draw_instance(streams.rng) if own is None else _checked("the option 'instance' must be", own)
        if _sizes_of(instance) != self._sizes:
            found = tuple(_sizes_of(instance).values())
            expected = tuple(self._sizes.values())
            raise ValueError(f"an instance has {found} arms and features, and this env has {expected}")
        world = world_of(instance, self._horizon, streams.rng)
        data = data_of(instance, streams.rng, streams.samples_seed)
        totals = np.bincount(data.actions, data.rewards, self._n_actions)
        info = {
            "kind": "contextual",
            "offline_data": data,
            "offline_counts": instance.offline_counts.copy(),
            "offline_sample_means": totals / np.maximum(instance.offline_counts, 1),
            "bias_bound": instance.bias_bound.copy(),
            "sigma": instance.sigma,
            "horizon": self._horizon,
            "reward_law": instance.reward_law,
            "n_features": instance.n_features,
        }
        return Draw(info, instance, world, CONTEXTUAL)

    def _scene(self, title: str) -> Scene:
        return Scene(
            title=f"{title}; true means in the next context",
            arms=self._instance.arms,
            true_means=self._run_draw.params.means,
            pulls=np.array(self._run_counts),
            totals=np.array(self._run_totals),
            offline_counts=self._instance.offline_counts,
            offline_means=self._sample_means,
            bias_bound=np.full(self._n_actions, np.inf),  # V bounds the shift of θ, and not that of a mean
        )

    def _start_run(self, seed: int, option: object) -> None:
        super()._start_run(seed, option)
        self._sample_means = self._run_draw.info["offline_sample_means"].copy()

    def _draw_instance(self, rng: Generator) -> ContextualInstance:
        instance = _drawn(self._source, rng)
        if "%" in str(self._bias_bound):
            raise ValueError("with contexts, V bounds the distance between parameters, so it cannot be in percent")
        if self._bias_bound is None:
            bound = instance.bias_bound.copy()
        else:
            unused_means = np.zeros(len(instance.arms))
            bound = resolve_bound(self._bias_bound, instance.arms, unused_means, instance.shifts)
        bound[np.isfinite(bound)] *= self._bias_scale
        return changed(instance, bias_bound=bound, sigma=self._sigma or instance.sigma)


def _sizes_of(instance: ContextualInstance) -> dict[str, int]:
    return {"n_arms": len(instance.arms), "n_features": instance.n_features}


def _source(scenario: object, settings: dict[str, Any]) -> tuple[Family | ContextualInstance, int | None]:
    """The instance or its family, with the scenario's horizon if it has one."""
    if isinstance(scenario, ContextualInstance) or (callable(scenario) and takes(scenario, 1)):
        log_settings = {name: value for name, value in settings.items() if name in LOG_SETTINGS}
        return partial(_with_log, scenario, log_settings) if log_settings else scenario, None
    if not isinstance(scenario, str) or scenario not in SCENARIOS:
        raise unknown_name("scenario", scenario, SCENARIOS)
    named = SCENARIOS[scenario]
    for name in LOG_SETTINGS:  # the sizes are allowed anywhere, as they are checked against the first draw
        if name in settings and name not in named.settings:
            raise ValueError(f"{name} is only for digits, or a table of labels of your own")
    return partial(named.draw, **{name: settings[name] for name in named.settings if name in settings}), named.horizon


def _with_log(source: Family | ContextualInstance, settings: dict[str, Any], rng: Generator) -> ContextualInstance:
    return with_held_out_log(_drawn(source, rng), rng, **settings)


def _drawn(source: Family | ContextualInstance, rng: Generator) -> ContextualInstance:
    return _checked("a scenario must return", source(rng)) if callable(source) else source


def _checked(rule: str, instance: object) -> ContextualInstance:
    if not isinstance(instance, ContextualInstance):
        raise ValueError(f"{rule} a ContextualInstance, not {type(instance).__name__}")
    return instance
