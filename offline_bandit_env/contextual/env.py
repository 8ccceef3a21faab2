"""The Gymnasium environment with contexts, and its dynamics, whose state is the round's context."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.random import Generator
from numpy.typing import ArrayLike

from offline_bandit_env import checks, core, scenarios
from offline_bandit_env.checks import BiasBound, Floats, Integers, given_only
from offline_bandit_env.contextual.data import data_of
from offline_bandit_env.contextual.drawn_log import split_by_domain, with_drawn_log
from offline_bandit_env.contextual.problem import MAX_FEATURES, ContextualInstance
from offline_bandit_env.contextual.scenarios import CONTEXTUAL_SCENARIOS
from offline_bandit_env.core import Draw, Dynamics, Info, OfflineEnv, ProblemSpec, Source, Streams
from offline_bandit_env.scenarios import arguments_for, check_size_options

CONTEXTUAL_ID = "OfflineBiasedContextualBandit-v0"
CONTEXTUAL_HORIZON = 5_000
USUAL_FEATURE_LIMIT = 1e6  # of the observation space, unless a table has larger values


class World(NamedTuple):
    """The parameters of the dynamics. An array that the problem does not need is empty."""

    parameters: Floats
    features: Floats
    table: Floats  # the means in each row of `features`
    order: Integers  # of those rows; without one, they are drawn with replacement
    sigma: float
    bernoulli: bool
    means: Floats  # in the current context
    shown: Integers  # of length 1: the contexts drawn so far


class OfflineBiasedContextualBanditEnv(OfflineEnv[ContextualInstance]):
    """A contextual bandit with a possibly biased offline log for a warm start.

    Its Gymnasium id is "OfflineBiasedContextualBandit-v0". The observation is the round's context, and regret is
    measured against the best arm for it. The info of `reset` holds the log.

    Give a scenario, or the arguments of a `ContextualInstance`. With neither, the scenario is "linear-tight". The
    arguments that are explained neither there nor below are those of `OfflineBiasedBanditEnv`.

    Args:
        offline_counts: The log's size: its rows per arm if parameters simulate it, its contexts if a table of labels
            does, or the rows that each reset draws from an `offline_log`.
        bias_bound: V on the distance between an arm's two parameter vectors, in the K-armed env's forms but percent.
        horizon: None means the scenario's own, the number of labelled rows that can appear online, or else 5,000.
        n_features: The number of features of a linear scenario. None means 5.
        log_noise: The probability that a label is wrong in a log that is simulated from a table of labels.
        log_epsilon: The ε of an ε-greedy logging policy for such a log. With None, it has every arm's reward.
        domains: For each row of a table of labels, its domain, such as a site or a year.
        online_domain: The domain whose rows come online. Each reset draws the log from the others.
        ordered: Whether the log has only earlier domains: by their dates or numbers, or else in the table's order.
        shift: The distance between an arm's two θ in a linear scenario, in place of its own. V follows it.
    """

    def __init__(
        self,
        scenario: str | Source[ContextualInstance] | None = None,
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
        domains: ArrayLike | None = None,
        online_domain: object = None,
        ordered: bool = False,
        shift: float | None = None,
    ) -> None:
        own = arguments_for(ContextualInstance, locals() | {"sigma": None, "bias_bound": None})
        sizes = given_only(n_arms=n_arms, n_features=n_features)
        drawing = given_only(log_noise=log_noise, log_epsilon=log_epsilon)
        if offline_counts is not None and offline_parameters is None:
            drawing["offline_counts"] = own.pop("offline_counts")
        if own and scenario is not None:
            raise ValueError(f"{next(iter(own))} states a problem of your own, so it cannot be given beside a scenario")
        bound_text = checks.bound_text(bias_bound)
        if "%" in bound_text:
            raise ValueError("with contexts, V bounds the distance between parameters, so it cannot be in percent")
        if scenario is None and not own:
            scenario = "linear-tight"
        problem = ContextualInstance(**own) if own else scenario
        resolved = scenarios.resolve(problem, ContextualInstance, given_only(shift=shift))
        given = {"scenario": "your own problem" if own else scenario} | sizes | drawing | given_only(shift=shift)
        if domains is not None or online_domain is not None or ordered:
            drawing["split"] = split_by_domain(domains, online_domain, ordered)
            given |= {"domains": core.NOT_RECORDED, "online_domain": str(online_domain), "ordered": bool(ordered)}
        if drawing:
            resolved = replace(resolved, gather=partial(resolved.gather or with_drawn_log, **drawing))
        edit = None if sigma is None else partial(core.replaced, sigma=checks.check_sigma(sigma))
        self._source = resolved.source(sizes, edit)
        self._bias_bound = bias_bound
        self._bias_scale = checks.real_number("bias_scale", bias_scale, 0)
        self._bound_is_hindsight = resolved.bound_is_hindsight if bias_bound is None else "oracle" in bound_text
        first = self._draw_instance(core.private_generator(0))  # finds bad input now, and gives the sizes
        check_size_options(sizes, first)
        given |= given_only(sigma=sigma, bias_bound=bias_bound, bias_scale=None if bias_scale == 1 else bias_scale)
        if horizon is None:
            horizon = resolved.horizon or (CONTEXTUAL_HORIZON if first.means is None else len(first.means))
        super().__init__(first, horizon, given, render_mode)
        features = problem.features if isinstance(problem, ContextualInstance) else first.features
        is_large = features is not None and max(features.max(), -features.min()) > USUAL_FEATURE_LIMIT
        limit = checks.MAX_MAGNITUDE if is_large else USUAL_FEATURE_LIMIT
        self.observation_space = context_space(first.n_features, limit)

    @property
    def problem_spec(self) -> ProblemSpec:
        return ProblemSpec(
            env_id=CONTEXTUAL_ID,
            kind="contextual",
            action_names=self._instance.arms,
            sizes=self._instance.sizes,
            state_size=self._instance.n_features,
            default_agents="auto-lin-ucb,lin-min-ucb,lin-ucb,lin-greedy,lin-thompson,warm-lin-ucb,lin-arrow-cb",
            bound_is_hindsight=self._bound_is_hindsight,
        )

    def draw_problem(self, streams: Streams, own: ContextualInstance | None = None) -> Draw[World]:
        """Draw a run's instance, order of contexts and log. `own` is an instance to play in place of the scenario."""
        instance = own or self._draw_instance(streams.rng)
        self._check_sizes(instance)
        world = _world_of(instance, self._horizon, streams.rng)
        data = data_of(instance, streams.rng, streams.samples_seed)
        counts = instance.offline_counts
        means = np.bincount(data.actions, data.rewards, len(counts)) / np.maximum(counts, 1)
        info = self._info(data, counts, means, instance.bias_bound, instance.sigma, instance.reward_law)
        return Draw(info | {"n_features": instance.n_features}, instance, world, Dynamics(_next_context, _step))

    def _draw_instance(self, rng: Generator) -> ContextualInstance:
        instance = core.drawn(self._source, rng)
        bound = instance.bias_bound
        if self._bias_bound is not None:
            bound = checks.resolve_bound(self._bias_bound, instance.arms, np.zeros_like(bound), instance.shifts)
        bound = checks.scaled_bound(bound, self._bias_scale)
        return core.replaced(instance, bias_bound=bound)

    def _shown(self) -> tuple[str, Floats, Info]:
        no_bound = {"bias_bound": np.full(self._n_actions, np.inf)}  # V bounds the shift of θ, and not that of a mean
        return "; true means in the next context", self.current_draw.params.means, self.current_draw.info | no_bound


def context_space(n_features: int, limit: float = USUAL_FEATURE_LIMIT) -> Box:
    shape = (checks.whole_number("n_features", n_features, 1, MAX_FEATURES),)
    return Box(-limit, limit, shape, np.float64)


def _world_of(instance: ContextualInstance, horizon: int, rng: Generator) -> World:
    features = _or_empty(instance.features)
    return World(
        parameters=_or_empty(instance.online_parameters),
        features=features,
        table=_or_empty(instance.means),
        order=rng.permutation(len(features) if horizon <= len(features) else 0),
        sigma=instance.sigma,
        bernoulli=instance.reward_law == "bernoulli",
        means=np.zeros(len(instance.arms)),
        shown=np.zeros(1, dtype=np.int64),
    )


def _or_empty(table: Floats | None) -> Floats:
    return checks.read_only(np.empty((0, 0)) if table is None else table)


def _next_context(world: World, noise: Generator, context: Floats) -> None:
    row = 0
    if len(world.features):
        order = world.order
        row = order[world.shown[0] % len(order)] if len(order) else int(noise.random() * len(world.features))
        for feature in range(len(context)):
            context[feature] = world.features[row, feature]
    else:
        _draw_direction(context, noise)
    world.shown[0] += 1
    for arm in range(len(world.means)):
        mean = world.table[row, arm] if len(world.table) else 0.0
        for feature in range(world.parameters.shape[1]):
            mean += world.parameters[arm, feature] * context[feature]
        world.means[arm] = mean


def _draw_direction(context: Floats, noise: Generator) -> None:
    """A 1 and a random unit vector, over √2."""
    squares = 0.0
    for feature in range(1, len(context)):
        value = noise.standard_normal()
        context[feature] = value
        squares += value * value
    for feature in range(1, len(context)):
        context[feature] /= math.sqrt(2 * squares)
    context[0] = math.sqrt(0.5)


def _step(world: World, context: Floats, arm: int, noise: Generator) -> tuple[float, bool, float]:
    mean = world.means[arm]
    if world.bernoulli:
        reward = 1.0 if noise.random() < mean else 0.0
    else:
        reward = float(mean + world.sigma * noise.standard_normal())
    regret = float(max(world.means) - mean)
    _next_context(world, noise, context)
    return reward, False, regret


scenarios.register(CONTEXTUAL_ID, OfflineBiasedContextualBanditEnv, ContextualInstance, CONTEXTUAL_SCENARIOS)
