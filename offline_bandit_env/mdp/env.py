"""The Gymnasium environment with states, and its dynamics, whose state array holds the step and the state."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from gymnasium import Space
from gymnasium.spaces import MultiDiscrete
from numpy.random import Generator
from numpy.typing import ArrayLike

from offline_bandit_env import core, scenarios
from offline_bandit_env.checks import Floats, Integers, given_only, read_only, real_number, scaled_bound, whole_number
from offline_bandit_env.core import Draw, Dynamics, Info, Observation, OfflineEnv, ProblemSpec, Source, Streams
from offline_bandit_env.mdp.data import data_of, sufficient_statistics
from offline_bandit_env.mdp.problem import MDPInstance, TransitionTable, without_lone_layer
from offline_bandit_env.mdp.scenarios import MDP_SCENARIOS
from offline_bandit_env.scenarios import DEFAULT_HORIZON, arguments_for, check_size_options

MDP_ID = "OfflineBiasedMDP-v0"


class TrueMDP(NamedTuple):
    """The parameters of the dynamics. The first two are cumulative distributions."""

    initial: Floats
    outcomes: Floats  # by layer, state and action
    rewards: Floats  # by layer, state, action and outcome
    gaps: Floats  # by step, state and action
    sigma: float


class OfflineBiasedMDPEnv(OfflineEnv[MDPInstance]):
    """A tabular, episodic Markov decision process (MDP) with an offline log from a shifted MDP.

    Its Gymnasium id is "OfflineBiasedMDP-v0". The observation is the pair (step, state), and the info of `reset` holds
    the log. The env keeps one MDP and one log across episodes, until it is given another `problem_seed`.

    Give a scenario, by default "mdp-loose", or `transitions`. The other arguments of an `MDPInstance` may stand beside
    either. Those that are explained neither there nor below are those of `OfflineBiasedBanditEnv`.

    Args:
        bias_scale: A factor on every finite `bias_bound` and every `transition_bound` below 1.
        horizon: The number of steps in a benchmark's run, over all its episodes. None means 10,000.
        n_states: The number of states of a random scenario. None means 10.
        n_arms: The number of actions of a random scenario. None means 4.
        problem_seed: The seed of a random scenario's MDP, and of the log. A benchmark gives each run its own.
        shift: The share of a random scenario's offline MDP that is another one, from 0 to 1. Both bounds follow it.
        shift_kind: What that shift changes: "rewards", "transitions" or, by default, "both".
    """

    def __init__(
        self,
        scenario: str | Source[MDPInstance] | None = None,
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
        shift: float | None = None,
        shift_kind: str | None = None,
    ) -> None:
        changes = arguments_for(MDPInstance, locals() | {"transitions": None})
        sizes = given_only(n_states=n_states, n_arms=n_arms)
        given: Info = {name: value if np.isscalar(value) else core.NOT_RECORDED for name, value in changes.items()}
        shifts = given_only(shift=shift, shift_kind=shift_kind)
        given |= sizes | shifts | given_only(bias_scale=None if bias_scale == 1 else bias_scale)
        if transitions is not None:
            if scenario is not None:
                raise ValueError("transitions state an MDP of your own, so they cannot be given beside a scenario")
            scenario = MDPInstance(transitions, **changes)
            changes = {}
        if scenario is None:
            for name in ("offline_log", "offline_transitions", "offline_rewards", "rewards"):
                if name in changes:
                    raise ValueError(f"{name} needs the MDP that it belongs to: give transitions, or name a scenario")
            scenario = "mdp-loose"  # whose log helps a careful agent, and misleads one that trusts it
        resolved = scenarios.resolve(scenario, MDPInstance, shifts)
        bias_scale = real_number("bias_scale", bias_scale, 0)
        self._source = resolved.source(sizes, partial(_changed, changes, bias_scale))
        problem_seed = whole_number("problem_seed", problem_seed, 0, core.MAX_RESET_SEED)
        first = core.drawn(self._source, Streams.of(problem_seed).rng)
        if offline_log is not None:  # a given log belongs to one MDP, and not to a family
            self._source = first
        check_size_options(sizes, first)
        given = {"scenario": "your own MDP" if isinstance(scenario, MDPInstance) else scenario} | given
        if horizon is None:
            horizon = resolved.horizon or DEFAULT_HORIZON
        super().__init__(first, horizon, given, render_mode)
        self.observation_space = cast(Space[Observation], MultiDiscrete([first.episode_length + 1, len(first.initial)]))
        self._set_problem(self.draw_problem(Streams.of(problem_seed)))

    @property
    def problem_spec(self) -> ProblemSpec:
        return ProblemSpec(
            env_id=MDP_ID,
            kind="mdp",
            action_names=self._instance.arms,
            sizes={"n_arms": len(self._instance.arms), "n_states": len(self._instance.initial)},
            state_size=2,
            default_agents="auto-ucbvi,min-ucbvi,ucbvi,psrl,warm-ucbvi,offline-vi",
            metrics=("regret", *core.RETURNS),  # no share of best actions, as all tie in a state with no way out
            episodic=True,
            bound_is_hindsight=self._instance.has_oracle_bound,
            state_names=("step", "state"),
        )

    def draw_problem(self, streams: Streams, own: None = None) -> Draw[TrueMDP]:
        instance = core.drawn(self._source, streams.rng)
        self._check_sizes(instance)
        online = instance.online
        data = data_of(instance, streams.rng, streams.samples_seed)
        arrivals, totals = sufficient_statistics(data, instance)
        counts = arrivals.sum(axis=-1)
        bias_bound = without_lone_layer(instance.bias_bound)
        variances = (online.outcomes * (online.rewards - online.mean_rewards[..., None]) ** 2).sum(axis=-1)
        sigma = float(np.sqrt(instance.sigma**2 + variances.max()))  # the outcome adds to the noise
        info = self._info(data, counts, totals / np.maximum(counts, 1), bias_bound, sigma, "gaussian") | {
            "offline_transition_counts": arrivals,
            "transition_bound": without_lone_layer(instance.transition_bound),
            "reward_range": instance.reward_range or online.widened_range(streams.rng),
            "episode_length": instance.episode_length,
        }
        initial = _cumulative(instance.initial)
        mdp = TrueMDP(initial, _cumulative(online.outcomes), online.rewards, instance.gaps, instance.sigma)
        return Draw(info, instance, mdp, Dynamics(_initial, _step))

    def _observe_run(self) -> Integers:
        return self._run_state.astype(np.int64)

    def _shown(self) -> tuple[str, Floats, Info]:
        step, state = self._observe_run().tolist()
        info = self.current_draw.info
        place = (step % self._instance.episode_length, state) if info["offline_counts"].ndim == 3 else state
        in_state = {name: info[name][place] for name in ("offline_counts", "offline_sample_means", "bias_bound")}
        return f"; means of state {state}, pulls of all states", self._instance.rewards[place], in_state


def _changed(changes: Info, bias_scale: float, instance: MDPInstance) -> MDPInstance:
    if changes:
        instance = instance.with_arguments(changes)
    if bias_scale == 1:
        return instance
    bias_bound = scaled_bound(instance.bias_bound, bias_scale)
    transition_bound = scaled_bound(instance.transition_bound, bias_scale, no_bound=1.0)
    scaled = instance.with_arguments({"bias_bound": bias_bound, "transition_bound": transition_bound})
    scaled.has_oracle_bound = instance.has_oracle_bound  # a multiple of the true shifts is still hindsight
    return scaled


def _cumulative(probabilities: Floats) -> Floats:
    sums = probabilities.cumsum(axis=-1)
    return read_only(np.divide(sums, sums[..., -1:]))  # which ends at exactly 1


def _draw(cumulative: Floats, noise: Generator) -> int:
    uniform = noise.random()
    place = 0
    end = len(cumulative)
    while end - place > 16:  # halve a long row; a short one is quicker to scan
        middle = (place + end) // 2
        if cumulative[middle] <= uniform:
            place = middle
        else:
            end = middle
    while cumulative[place] <= uniform:
        place += 1
    return place


def _initial(mdp: TrueMDP, noise: Generator, observation: Floats) -> None:
    observation[0] = 0
    observation[1] = _draw(mdp.initial, noise)


def _step(mdp: TrueMDP, observation: Floats, action: int, noise: Generator) -> tuple[float, bool, float]:
    step = int(observation[0])
    state = int(observation[1])
    layer = step % len(mdp.outcomes)
    outcome = _draw(mdp.outcomes[layer, state, action], noise)
    reward = mdp.rewards[layer, state, action, outcome] + mdp.sigma * noise.standard_normal()
    observation[0] = step + 1
    observation[1] = outcome % len(mdp.initial)
    return float(reward), step + 1 == len(mdp.gaps), float(mdp.gaps[step, state, action])


scenarios.register(MDP_ID, OfflineBiasedMDPEnv, MDPInstance, MDP_SCENARIOS)
