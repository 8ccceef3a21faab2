from types import SimpleNamespace

import numpy as np
import pytest
from helpers import make_contextual, reset_info
from scipy import stats

from agents import make_agent
from agents.core import Transition
from agents.linear.ucb import DRIFTS

SIGMA, BETA, BOUND, RIDGE = 0.5, 1.5, 0.05, 0.25 * np.eye(4)
RNG = np.random.default_rng(0)


def sample(size, n_arms):
    """The last feature repeats the first."""
    contexts = RNG.normal(size=(size, 3))[:, [0, 1, 0]]
    return contexts, RNG.integers(n_arms, size=size), contexts[:, 1] + SIGMA * RNG.normal(size=size)


LOG, ONLINE, X = sample(300, 2), sample(40, 3), np.array([0.3, -1, 0.5])  # the last arm has no log
X1 = np.append(X, 0.5)  # with the constant of the agents' intercept
BASELINE = ONLINE[2].mean()


def logged_info():
    data = SimpleNamespace(**dict(zip(("contexts", "actions", "rewards"), LOG, strict=True)))
    counts = np.bincount(LOG[1], minlength=3)
    means = np.bincount(LOG[1], LOG[2], minlength=3) / np.maximum(counts, 1)
    return reset_info(counts, means, [BOUND] * 3, SIGMA, samples=data) | {"kind": "contextual", "n_features": 3}


def trained(name):
    agent = make_agent(name)
    agent.reset(logged_info(), seed=0)
    for context, arm, reward in zip(*ONLINE, strict=True):
        agent.act(context)
        agent.update(arm, reward)
    return agent


def indices_in_x(agent):
    agent.act(X)
    return agent.indices.tolist()


def with_constant(contexts):
    return np.column_stack([contexts, np.full(len(contexts), 0.5)])


def sums(rows, arm, baseline=BASELINE):
    contexts = with_constant(rows[0][rows[1] == arm])
    rewards = rows[2][rows[1] == arm] - baseline
    return contexts.T @ contexts, contexts.T @ rewards


def bound(matrix, vector, beta=BETA):
    return BASELINE + X1 @ np.linalg.solve(matrix, vector) + beta * SIGMA * np.sqrt(X1 @ np.linalg.solve(matrix, X1))


@pytest.mark.parametrize("arm", range(3))
def test_the_indices_are_those_of_the_direct_solutions(arm):
    (a, b), (gram, g) = sums(ONLINE, arm), sums(LOG, arm)
    online, pooled = bound(RIDGE + a, b), bound(RIDGE + a + gram, b + g)
    widened = pooled + BOUND * np.linalg.norm((gram @ np.linalg.solve(RIDGE + a + gram, X1))[:-1])
    found = [indices_in_x(trained(name))[arm] for name in ("lin-ucb", "warm-lin-ucb", "lin-min-ucb")]
    assert found == pytest.approx([online, pooled, min(online, widened)], rel=1e-9)
    assert (widened < online - 0.01) == (arm < 2)


def test_lin_thompson_draws_from_the_posterior():
    agent, (a, b) = trained("lin-thompson"), sums(ONLINE, 1)
    mean = bound(RIDGE + a, b, 0)
    draws = [indices_in_x(agent)[1] for _ in range(1000)]
    assert stats.kstest(draws, stats.norm(mean, bound(RIDGE + a, b, 1) - mean).cdf).pvalue > 0.01


def test_auto_lin_ucb_plays_the_drift_that_predicted_the_rewards_best():
    def posterior(fit, arm, seen, baseline):
        a, b = sums([part[:seen] for part in ONLINE], arm, baseline)
        gram, g = sums(LOG, arm, baseline)
        discount = np.linalg.inv(np.eye(4) + DRIFTS[fit] ** 2 * gram) if fit < len(DRIFTS) else 0 * gram
        return RIDGE + a + discount @ gram, b + discount @ g

    likelihoods = np.zeros(len(DRIFTS) + 1)
    for seen, (x, arm, reward) in enumerate(zip(with_constant(ONLINE[0]), ONLINE[1], ONLINE[2], strict=True)):
        baseline = ONLINE[2][:seen].mean() if seen else LOG[2].mean()
        for fit in range(len(likelihoods)):
            matrix, vector = posterior(fit, arm, seen, baseline)
            spread = SIGMA * np.sqrt(1 + x @ np.linalg.solve(matrix, x))
            likelihoods[fit] += stats.norm.logpdf(reward, baseline + x @ np.linalg.solve(matrix, vector), spread)
    expected = [bound(*posterior(likelihoods.argmax(), arm, None, BASELINE)) for arm in range(3)]
    assert indices_in_x(trained("auto-lin-ucb")) == pytest.approx(expected)


def test_lin_arrow_cb_weighs_online_rewards_by_one_over_their_chance():
    # At ε = 1 every pull has the chance 1/3, and z = 1/4.
    policy = make_agent("lin-arrow-cb", epsilon=1).to_policy()
    state = policy.init(logged_info(), RNG)
    for context, arm, reward in zip(*ONLINE, strict=True):
        policy.update(state, Transition(context, arm, reward, context, False, policy.propensity(state, arm)))
    estimates = state.fits.reward_fits - BASELINE * state.fits.unit_fits
    a, b = sums(ONLINE, 0)
    gram, g = sums(LOG, 0)
    for fit, weight in enumerate([0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 5 / 8, 13 / 16, 1]):
        direct = np.linalg.solve(RIDGE + 3 * weight * a + (1 - weight) * gram, 3 * weight * b + (1 - weight) * g)
        assert estimates[fit, 0] == pytest.approx(direct)


def test_deferred_rewards_meet_their_own_contexts():
    prompt, late = trained("lin-ucb"), trained("lin-ucb")
    contexts, arms, rewards = sample(9, 3)
    for context, arm, reward in zip(contexts, arms, rewards, strict=True):
        prompt.act(context), prompt.update(arm, reward), late.act(context), late.defer(arm)
    for place in np.argsort(arms, kind="stable"):
        late.update(arms[place], rewards[place])
    assert indices_in_x(prompt) == pytest.approx(indices_in_x(late))
    late.act(X)
    with pytest.warns(UserWarning, match=r"call defer\(action\)"):
        late.update(0, 1.0)


@pytest.mark.parametrize("observation", [None, [1, 2], [np.nan] * 5])
def test_act_needs_the_context(observation):
    agent = make_agent("lin-ucb")
    agent.reset(make_contextual().reset(seed=0)[1])
    with pytest.raises(ValueError, match="needs the round's context, of 5 finite numbers"):
        agent.act(observation)
