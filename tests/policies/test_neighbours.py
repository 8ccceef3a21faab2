import math
import tracemalloc

import numpy as np
import pytest
from helpers import indices_after, make, play, reset_info
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from agents import AdaUCB, ArrowCB, ArtificialReplay, KLUCBTransfer, MonUCB, make_agent
from agents.bandit.kl_ucb import bernoulli_upper_bound
from agents.core import Transition


def shares(agent, info, history, draws=4000):
    indices_after(agent, info, history)
    return np.bincount([agent.act(None) for _ in range(draws)], minlength=len(info["bias_bound"])) / draws


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def largest(cost, level, low, high):
    return high if cost(high) <= level else optimize.bisect(lambda q: cost(q) - level, low, high, xtol=1e-13)


def test_ada_ucb_by_hand():
    # n = (1, 4, 16): H = 3, 2 + 4 + 4 = 10 and 4 + 8 + 16 = 28. T = 20 gives d = ln(20/3), ln 2 and 0.
    history = [(0, 0.1)] + [(1, 0.2)] * 4 + [(2, 0.3)] * 16
    indices = indices_after(
        AdaUCB(rounds_left=False, level_scale=1), reset_info([9] * 3, [5] * 3, [0] * 3, horizon=20), history
    )
    assert indices == pytest.approx([0.1 + 1.947881, 0.2 + 0.588705, 0.3], abs=2e-6)


@given(st.sampled_from([0.0, 1.0, 0.01, 0.999]) | st.floats(0, 1), st.floats(-9, 2))
def test_the_bernoulli_bound_agrees_with_bisection(mean, exponent):
    expected = largest(lambda q: kl(mean, q), 10**exponent, mean, 1.0)
    assert bernoulli_upper_bound(mean, 10**exponent) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("reward_law", ["gaussian", "bernoulli"])
def test_kl_ucb_transfer_agrees_with_bisection_on_its_definition(reward_law):
    rng = np.random.default_rng(0)
    divergence = kl if reward_law == "bernoulli" else lambda a, b: (a - b) ** 2 / (2 * 0.5**2)
    for _ in range(300):
        n, m, bound = rng.integers(1, 40), rng.choice([0, 3, 50, 5000]), rng.choice([0, 0.05, 0.3, math.inf])
        x, y = rng.integers(0, n + 1) / n, rng.choice([0, 1, rng.random(), rng.random()])
        info = reset_info([m, 0], [y, 0], [bound, 0], sigma=0.5, reward_law=reward_law)
        index = indices_after(KLUCBTransfer(), info, [(1, 0)] + [(0, x)] * n)[0]

        def cost(q, terms=((n, x, 0), (m, y, bound))):
            return sum(size * divergence(mean, q - v) for size, mean, v in terms if size and q - v > mean)

        top = 1.0 if reward_law == "bernoulli" else 50
        assert index == pytest.approx(largest(cost, 1.05 * math.log(n + 2), 0, top), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "mean", "count"),
    [("thompson", 0, 1), ("warm-thompson", 4 / 5, 5), ("power-thompson", 2 / 3, 3)],  # m' = 1/(1/4 + 1/4)
)
def test_gaussian_thompson_pulls_an_arm_with_its_posterior_probability(name, mean, count):
    info = reset_info([4, 0], [1, 0], [1, math.inf], sigma=2)
    expected = stats.norm.cdf((mean + 1) / (2 * math.sqrt(1 / count + 1 / 4)))
    assert shares(make_agent(name), info, [(0, 0)] + [(1, -1)] * 4, 20_000)[0] == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize(("name", "expected"), [("thompson", 2 / 3), ("warm-thompson", 3 / 7)])
def test_bernoulli_thompson_against_an_untried_arm(name, expected):
    # A draw beats a uniform one with the probability of its mean: Beta(2, 1), and Beta(3, 4) with the log.
    info = reset_info([4, 0], [0.25, 0], [0, 0], sigma=0.5, reward_law="bernoulli")
    assert shares(make_agent(name), info, [(0, 1)])[0] == pytest.approx(expected, abs=0.03)


def test_mon_ucb_keeps_its_least_bound():
    # √(2 ln T) = 2. Arm 0's bounds are 0 + 2, then 2 + 1.41 and 3 + 1.15. Arm 1's are 3 and 0.5 + 1.41.
    samples = [np.array([0.0, 4.0]), np.array([1.0]), np.array([])]
    info = reset_info([2, 1, 0], [2, 1, 0], [0] * 3, horizon=math.e**2, samples=samples)
    assert indices_after(MonUCB(), info, [(0, 5), (1, 0)]) == pytest.approx([2, 1.914214, math.inf], abs=1e-6)


@pytest.mark.parametrize("reward_law", ["gaussian", "bernoulli"])
def test_artificial_replay_plays_as_mon_ucb(reward_law):
    env = make(scenario="patchy", reward_law=reward_law, horizon=300)
    for seed in range(6):
        assert play(env, ArtificialReplay(), seed) == play(env, MonUCB(), seed)


def test_artificial_replay_leaves_unread_the_samples_of_an_arm_that_it_does_not_want():
    # √(2 ln T) = 2. Arm 1's first sample takes its index to 0 + 2, below arm 0's, and all four would take it to 1.
    info = reset_info([1, 4], [5, 0], [0, 0], horizon=math.e**2, samples=[np.array([5.0]), np.zeros(4)])
    assert indices_after(ArtificialReplay(), info, []) == pytest.approx([7, 2])
    assert indices_after(MonUCB(), info, []) == pytest.approx([7, 1])


def test_mon_ucb_holds_one_arms_samples_at_a_time():
    info = make(offline_counts=10**6).reset(seed=0)[1]
    tracemalloc.start()
    MonUCB().reset(info)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * 8e6  # of the log's 32 MB
    with pytest.raises(ValueError, match="holds at most"):
        ArtificialReplay().reset(make(offline_counts=10**8).reset()[1])


def test_arrow_cb_scores_each_learner_before_it_updates():
    policy = ArrowCB(epsilon=0.5).to_policy()
    rng = np.random.default_rng(0)
    state = policy.init(reset_info([1, 1], [1, 0], [0, 0]), rng)
    # The log prefers arm 0 by 1 and the rewards arm 1 by 2, so a learner picks arm 1 if λ > 1/3 = z.
    for t, (arm, reward) in enumerate([(0, 0), (1, 1.9), (1, 3.0)], start=1):
        policy.select(state, None, t, rng)
        policy.update(state, Transition(None, arm, reward, None, False, math.nan))
    # In the last round, the first learner led and chose arm 0, so arm 1 had the probability ε/2.
    score = (3.0 - (0 + 1.9) / 2) / 0.25  # the reward less the mean of those before it
    assert state.scores == pytest.approx([0, 0, 0, 0, 0, score, score, score])
    assert np.mean([policy.select(state, None, 4, rng) for _ in range(4000)]) == pytest.approx(0.75, abs=0.03)


def test_the_simple_policies():
    assert play(make(horizon=400), make_agent("uniform"), 0)[1] == pytest.approx(300 * 0.3)
    info, history = reset_info([5, 5, 0], [-2, -1, 0], [0] * 3), [(0, 1), (1, 0), (2, 0)]
    assert shares(make_agent("offline-greedy"), info, history).tolist() == [0, 1, 0]
    assert shares(make_agent("epsilon-greedy", epsilon=0.3), info, history) == pytest.approx([0.8, 0.1, 0.1], abs=0.025)
