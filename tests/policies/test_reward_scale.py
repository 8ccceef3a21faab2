"""Where the zero of the rewards lies, and their unit, must change no choice. One seed gives both copies one noise."""

import numpy as np
import pytest
from helpers import make, make_contextual, play

from agents import agent_names, make_agent
from offline_bandit_env.wrappers import DelayedRewards

HORIZON = 25
PARAMETERS = np.array([[0, 0.2], [0.1, -0.2], [0.6, 0]])
LOGGED_ARMS = {"no log": 0, "a log without the best arm": 2, "a full log": 3}
# Exploring more, these two score their learners within so short an episode.
OPTIONS = {"arrow-cb": {"epsilon": 0.3}, "lin-arrow-cb": {"epsilon": 0.3}}


def k_armed(logged_arms, shift, unit):
    return make(
        online_means=(np.array([0, 0.1, 0.6]) + shift) * unit,
        offline_means=(np.array([0.4, 0.1, 0.2]) + shift) * unit,
        offline_counts=10 * (np.arange(3) < logged_arms),
        bias_bound=0.4 * unit,
        sigma=unit,
        horizon=HORIZON,
    )


def contextual(logged_arms, shift, unit, constant=False, horizon=HORIZON):
    rng = np.random.default_rng(0)
    contexts = rng.uniform(-1, 1, (200, 2))
    if constant:
        contexts[:, 0] = 1
    means = contexts @ PARAMETERS.T + shift
    actions = np.arange(logged_arms).repeat(10)
    rows = np.arange(len(actions))
    rewards = means[rows, actions] + rng.normal(size=len(rows))
    return make_contextual(
        features=contexts,
        labels=means * unit,
        offline_log=(contexts[rows], actions, rewards * unit),
        reward_law="gaussian",
        bias_bound=0.1 * unit,
        sigma=unit,
        horizon=horizon,
    )


def arms_pulled(env, name, batch=1, delay=0):
    env = DelayedRewards(env, delay)
    agent = make_agent(name, **OPTIONS.get(name, {}))
    observation, info = env.reset(seed=1)
    agent.reset(info, seed=1)
    arms = []
    pending = []
    for t in range(1, info["horizon"] + 1):
        arms.append(agent.act(observation))
        observation, _, _, _, info = env.step(arms[-1])
        agent.defer(arms[-1])
        pending += info["arrived"]
        if t % batch == 0:
            for arm, reward in pending:
                agent.update(arm, reward)
            pending.clear()
    return arms


@pytest.mark.parametrize("name", agent_names(make_contextual()))
@pytest.mark.slow
def test_no_choice_depends_on_the_zero_or_the_unit_of_the_rewards(name):
    for problem in [k_armed, contextual] if name in agent_names(make()) else [contextual]:
        for log, logged_arms in LOGGED_ARMS.items():
            envs = [problem(logged_arms, shift, unit) for shift, unit in [(0, 1), (10, 1), (-10, 64)]]
            for timing in ({}, {"batch": 5}, {"delay": 4}):
                usual, raised, lowered = (arms_pulled(env, name, **timing) for env in envs)
                assert usual == raised == lowered, (problem.__name__, log, timing)


@pytest.mark.parametrize(("constant", "even_split"), [(True, 0.367), (False, 0.21)])
@pytest.mark.parametrize("name", ["lin-ucb", "warm-lin-ucb"])
def test_a_linear_agent_learns_rewards_far_from_zero(name, constant, even_split):
    # An even split loses the best mean less the average one in each round, which is here taken over the contexts.
    env = contextual(LOGGED_ARMS["a log without the best arm"], shift=10, unit=1, constant=constant, horizon=1000)
    regrets = [play(env, make_agent(name), seed)[1] for seed in range(3)]
    assert np.median(regrets) < 0.4 * even_split * 1000
