"""The Gymnasium environment with states."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias, cast

import numpy as np
from gymnasium import Space
from gymnasium.spaces import MultiDiscrete
from numpy.random import Generator
from numpy.typing import ArrayLike

from offline_bandit_env.checks import (
    MAX_HORIZON,
    Floats,
    Integers,
    given_only,
    load_scenario,
    real_number,
    takes,
    unknown_name,
    whole_number,
)
from offline_bandit_env.core import MAX_SEED, NOT_RECORDED, Draw, Observation, OfflineEnv, ProblemSpec, Streams
from offline_bandit_env.mdp.data import add_endings, data_of, sufficient_statistics
from offline_bandit_env.mdp.dynamics import TABULAR, TrueMDP, mdp_of
from offline_bandit_env.mdp.instance import MDPInstance, TransitionTable, without_lone_layer
from offline_bandit_env.mdp.scenarios import DEFAULT_HORIZON, SCENARIOS
from offline_bandit_env.rendering import Scene

Family: TypeAlias = Callable[[Generator], MDPInstance]
ENV_ID = "OfflineBiasedMDP-v0"
DEFAULT_SCENARIO = "mdp-loose"  # whose log helps a careful agent, and misleads one that trusts it
DEFAULT_AGENTS = "auto-ucbvi,min-ucbvi,ucbvi,psrl,warm-ucbvi,offline-vi"
_TABLES = ("offline_log", "offline_transitions", "offline_rewards", "rewards")


class OfflineBiasedMDPEnv(OfflineEnv):
    """A tabular, episodic Markov decision process (MDP) with an offline log from a shifted MDP.

    Its Gymnasium id is "OfflineBiasedMDP-v0". The observation is the pair (step, state), and an episode terminates
    after `episode_length` steps. The info of `reset` holds the log. The env keeps one MDP and one log across episodes,
    until it is given another `problem_seed`.

    Give a scenario, or `transitions` for an MDP of your own. With neither, the scenario is "mdp-loose". Any other
    argument overrides the scenario. One that is None keeps the scenario's value if it has one, and otherwise has the
    meaning given below.

    Args:
        scenario: A name such as "mdp-tight" or "riverswim", an `MDPInstance`, a function that draws one from a NumPy
            generator, or the name of such a function as "module:function".
        transitions: The probabilities `P[state, action, next_state]`, perhaps with a first axis for the step. It may
            also be one of Gymnasium's toy-text envs or its table `P`, which holds the rewards too.
        rewards: The mean rewards `R[state, action]`, perhaps with a first axis for the step. Rewards that depend on the
            next state have the four axes `[step, state, action, next_state]`, of which the first may have length 1.
        episode_length: The number of steps in an episode. None means the length of the tables' step axis, or a toy-text
            env's time limit.
        initial: The probability of starting in each state. None means state 0, or a toy-text env's own distribution.
        sigma: The standard deviation σ of a reward's normal noise. None means 0.5, or 0 for a toy-text env.
        offline_transitions: The transition probabilities behind a simulated log. If only `offline_rewards` is given,
            they are the online ones. With neither, no log is simulated.
        offline_rewards: The mean rewards behind a simulated log. None means the online ones, unless
            `offline_transitions` is a toy-text env.
        offline_episodes: The number of episodes in that log, which follow an ε-greedy version of the offline MDP's
            optimal policy. None means 2,000.
        log_epsilon: The probability ε of a random action in those episodes. None means 0.5.
        offline_counts: In place of episodes, the number of samples in that log, as one count or one per state-action
            pair.
        offline_log: Your own log, in place of a simulated one. It is a Minari dataset, a `Transitions`, or a file, dict
            or data frame with "observations", "actions", "rewards" and "next_observations".
        bias_bound: The bias bound V on the distance between an offline and an online mean reward, as one number, one
            per state-action pair, or "oracle" for the true distance. None means no bound.
        transition_bound: The bound on the total variation distance between the offline and online distributions of the
            next state, in the same forms. None means 1, which is no bound.
        reward_range: Two numbers that enclose the mean rewards, which agents are told. None means those that can
            occur, widened at random for each problem, so that the range does not reveal the best mean reward.
        arms: The actions' names. With None, they are numbered from 0.
        bias_scale: A factor on every finite `bias_bound` and every `transition_bound` below 1.
        horizon: The number of steps in a benchmark's run, over all its episodes. None means 10,000. Outside a
            benchmark, episodes go on without limit.
        n_states: The number of states of a random scenario. None means 10.
        n_arms: The number of actions of a random scenario. None means 4.
        problem_seed: The seed of the MDP that a random scenario draws, and of the log. A benchmark gives each run its
            own, but an `offline_log` stays with the MDP of this seed.
        render_mode: "ansi" for text, "rgb_array" for an image, or None for no rendering.

    Example:
        >>> import gymnasium as gym
        >>> env = gym.make("offline_bandit_env:OfflineBiasedMDP-v0", scenario="mdp-tight", problem_seed=3)
        >>> observation, info = env.reset(seed=0)
        >>> info["offline_counts"].shape  # states and actions
        (10, 4)
        >>> info["offline_data"].transitions(max_rows=1000)
        Transitions(1,000 rows)
    """

    _instance: MDPInstance

    def __init__(
        self,
        scenario: str | Family | MDPInstance | None = None,
        *,
        transitions: TransitionTable | None = None,
        rewards: ArrayLike | None = None,
        episode_length: int | None = None,
        initial: ArrayLike | None = None,
        sigma: float | None = None,
        offline_transitions: TransitionTable | None = None,
        offline_rewards: ArrayLike | None = None,
        offline_episodes: int | None = None,
        log_epsilon: float | None = None,
        offline_counts: ArrayLike | None = None,
        offline_log: object = None,
        bias_bound: ArrayLike | None = None,
        transition_bound: ArrayLike | None = None,
        reward_range: tuple[float, float] | None = None,
        arms: Sequence[str] | None = None,
        bias_scale: float = 1.0,
        horizon: int | None = None,
        n_states: int | None = None,
        n_arms: int | None = None,
        problem_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        self._changes = given_only(
            rewards=rewards,
            episode_length=episode_length,
            initial=initial,
            sigma=sigma,
            offline_transitions=offline_transitions,
            offline_rewards=offline_rewards,
            offline_episodes=offline_episodes,
            log_epsilon=log_epsilon,
            offline_counts=offline_counts,
            offline_log=offline_log,
            bias_bound=bias_bound,
            transition_bound=transition_bound,
            reward_range=reward_range,
            arms=arms,
        )
        sizes = given_only(n_states=n_states, n_arms=n_arms)
        self._bias_scale = real_number("bias_scale", bias_scale, 0)
        given = {name: _recorded(value) for name, value in self._changes.items()} | sizes
        if bias_scale != 1:
            given["bias_scale"] = bias_scale
        if transitions is not None:
            if scenario is not None:
                raise ValueError("transitions state an MDP of your own, so they cannot be given beside a scenario")
            scenario = MDPInstance(transitions, **self._changes)
            self._changes = {}
        if scenario is None:
            tables = [name for name in _TABLES if name in self._changes]
            if tables:
                raise ValueError(f"{tables[0]} needs the MDP that it belongs to: give transitions, or name a scenario")
            scenario = DEFAULT_SCENARIO
        self._source, usual_horizon = _source(load_scenario(scenario), sizes)
        problem_seed = whole_number("problem_seed", problem_seed, 0, MAX_SEED)
        first = self._draw_instance(Streams.of(problem_seed).rng)
        if offline_log is not None and callable(self._source):  # a given log belongs to one MDP, and not to a family
            self._source = self._source(Streams.of(problem_seed).rng)
        self._sizes = _sizes_of(first)
        for name, size in sizes.items():
            if size != self._sizes[name]:
                raise ValueError(f"{name}={size!r} is for the random scenarios; this one has {self._sizes[name]}")
        horizon = whole_number("horizon", usual_horizon if horizon is None else horizon, 1, MAX_HORIZON)
        given = {"scenario": "your own MDP" if isinstance(scenario, MDPInstance) else scenario} | given
        super().__init__(first, len(first.arms), horizon, given, render_mode)
        self.observation_space = cast(Space[Observation], MultiDiscrete([first.episode_length + 1, len(first.initial)]))
        self._keep_problem(problem_seed)

    @property
    def instance(self) -> MDPInstance:
        """The true MDP of this env, which agents must not see."""
        return self._instance

    @property
    def problem_spec(self) -> ProblemSpec:
        """The actions, sizes and default agents of this env."""
        return ProblemSpec(
            env_id=ENV_ID,
            kind="mdp",
            action_names=self._instance.arms,
            sizes=self._sizes,
            state_size=2,
            default_agents=DEFAULT_AGENTS,
            metrics=("regret",),  # all actions tie in a state with no way out, so a share of best ones would mislead
            episodic=True,
            bound_is_hindsight=self._instance.has_oracle_bound,
            state_names=("step", "state"),
        )

    def draw_problem(self, streams: Streams, own: object = None) -> Draw[TrueMDP]:
        """Draw a run's MDP and log."""
        instance = self._draw_instance(streams.rng)
        if instance.gaps.shape != self._instance.gaps.shape:
            raise ValueError(f"the scenario drew {instance} after {self._instance}; the sizes must not vary")
        data = data_of(instance, streams.rng, streams.samples_seed)
        arrivals, totals = sufficient_statistics(data, instance.online.transitions.shape)
        add_endings(arrivals, instance)
        counts = arrivals.sum(axis=-1)
        tables = {
            "offline_counts": counts,
            "offline_sample_means": totals / np.maximum(counts, 1),
            "offline_transition_counts": arrivals,
            "bias_bound": instance.bias_bound,
            "transition_bound": instance.transition_bound,
        }
        info = {
            "kind": "mdp",
            "offline_data": data,
            **{name: without_lone_layer(array) for name, array in tables.items()},
            "sigma": float(np.sqrt(instance.sigma**2 + instance.online.reward_variances.max())),
            "reward_range": instance.reward_range or instance.online.widened_range(streams.rng),
            "episode_length": instance.episode_length,
            "horizon": self._horizon,
            "reward_law": "gaussian",
        }
        return Draw(info, instance, mdp_of(instance), TABULAR)

    def _draw_instance(self, rng: Generator) -> MDPInstance:
        instance = self._source(rng) if callable(self._source) else self._source
        if not isinstance(instance, MDPInstance):
            raise ValueError(f"a scenario must return an MDPInstance, not {type(instance).__name__}")
        if self._changes:
            instance = instance.with_arguments(self._changes)
        if self._bias_scale != 1:
            bounds = {
                "bias_bound": _scaled(instance.bias_bound, self._bias_scale, np.inf),
                "transition_bound": _scaled(instance.transition_bound, self._bias_scale, 1.0),
            }
            scaled = instance.with_arguments(bounds)
            scaled.has_oracle_bound = instance.has_oracle_bound
            return scaled
        return instance

    def _observe_run(self) -> Integers:
        return self._run_state.astype(np.int64)

    def _scene(self, title: str) -> Scene:
        step, state = self._observe_run().tolist()
        info = self._run_draw.info
        place = (step % self._instance.episode_length, state) if info["offline_counts"].ndim == 3 else state
        return Scene(
            title=f"{title}; means of state {state}, pulls of all states",
            arms=self._instance.arms,
            true_means=self._instance.rewards[place],
            pulls=np.array(self._run_counts),
            totals=np.array(self._run_totals),
            offline_counts=info["offline_counts"][place],
            offline_means=info["offline_sample_means"][place],
            bias_bound=info["bias_bound"][place],
        )


def _source(scenario: object, sizes: dict[str, int]) -> tuple[Family | MDPInstance, int]:
    """The instance or its family, and the usual horizon."""
    if isinstance(scenario, MDPInstance) or (callable(scenario) and takes(scenario, 1)):
        return scenario, DEFAULT_HORIZON
    if not isinstance(scenario, str) or scenario not in SCENARIOS:
        raise unknown_name("scenario", scenario, SCENARIOS)
    named = SCENARIOS[scenario]
    return partial(named.draw, **sizes) if named.is_family else named.draw, named.horizon


def _sizes_of(instance: MDPInstance) -> dict[str, int]:
    return {"n_arms": len(instance.arms), "n_states": len(instance.initial)}


def _scaled(bound: Floats, factor: float, no_bound: float) -> Floats:
    return np.multiply(bound, factor, out=bound.copy(), where=bound < no_bound)


def _recorded(argument: object) -> object:
    """For results, which name a table and do not hold it."""
    return argument if isinstance(argument, str | int | float | np.number) else NOT_RECORDED
