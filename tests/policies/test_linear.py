from types import SimpleNamespace

import numpy as np
import pytest
from helpers import make_contextual, reset_info
from scipy import stats

from agents import make_agent
from agents.policies.linear import DRIFTS

SIGMA, BETA, BOUND, RIDGE = 0.5, 1.5, 0.05, 0.25 * np.eye(3)
RNG = np.random.default_rng(0)


def sample(size, n_arms):
    """The last feature repeats the first."""
    contexts = RNG.normal(size=(size, 3))[:, [0, 1, 0]]
    return contexts, RNG.integers(n_arms, size=size), contexts[:, 1] + SIGMA * RNG.normal(size=size)


LOG, ONLINE, X = sample(300, 2), sample(40, 3), np.array([0.3, -1, 0.5])  # the last arm has no log


def trained(name, **options):
    data = SimpleNamespace(**dict(zip(("contexts", "actions", "rewards"), LOG, strict=True)))
    info = reset_info(np.bincount(LOG[1], minlength=3), [0] * 3, [BOUND] * 3, SIGMA, samples=data)
    agent = make_agent(name, **options)
    agent.reset(info | {"n_features": 3}, seed=0)
    for context, arm, reward in zip(*ONLINE, strict=True):
        agent.act(context)
        agent.update(arm, reward)
    agent.act(X)
    agent._open_acts = 0
    return agent


def sums(rows, arm):
    contexts, rewards = rows[0][rows[1] == arm], rows[2][rows[1] == arm]
    return contexts.T @ contexts, contexts.T @ rewards


def bound(matrix, vector, beta=BETA):
    return X @ np.linalg.solve(matrix, vector) + beta * SIGMA * np.sqrt(X @ np.linalg.solve(matrix, X))


@pytest.mark.parametrize("arm", range(3))
def test_the_indices_are_those_of_the_direct_solutions(arm):
    (a, b), (gram, g) = sums(ONLINE, arm), sums(LOG, arm)
    online, pooled = bound(RIDGE + a, b), bound(RIDGE + a + gram, b + g)
    widened = pooled + BOUND * np.linalg.norm(gram @ np.linalg.solve(RIDGE + a + gram, X))
    found = [trained(name).indices[arm] for name in ("lin-ucb", "warm-lin-ucb", "lin-min-ucb")]
    assert found == pytest.approx([online, pooled, min(online, widened)], rel=1e-9)
    assert (widened < online - 0.01) == (arm < 2)


def test_lin_thompson_draws_from_the_posterior():
    agent, (a, b) = trained("lin-thompson"), sums(ONLINE, 1)
    mean = bound(RIDGE + a, b, 0)
    draws = [(agent.act(X), agent.indices[1])[1] for _ in range(1000)]
    assert stats.kstest(draws, stats.norm(mean, bound(RIDGE + a, b, 1) - mean).cdf).pvalue > 0.01


def test_auto_lin_ucb_plays_the_drift_with_the_highest_marginal_likelihood():
    likelihoods, indices = np.zeros(len(DRIFTS) + 1), np.zeros((len(DRIFTS) + 1, 3))
    for arm in range(3):
        (a, b), (gram, g), own = sums(ONLINE, arm), sums(LOG, arm), ONLINE[1] == arm
        for fit, discount in enumerate([*(np.linalg.inv(np.eye(3) + drift**2 * gram) for drift in DRIFTS), 0 * gram]):
            prior, contexts = np.linalg.inv(RIDGE + discount @ gram), ONLINE[0][own]
            covariance = SIGMA**2 * (contexts @ prior @ contexts.T + np.eye(own.sum()))
            likelihoods[fit] += stats.multivariate_normal(contexts @ prior @ discount @ g, covariance).logpdf(
                ONLINE[2][own]
            )
            indices[fit, arm] = bound(RIDGE + a + discount @ gram, b + discount @ g)
    agent = trained("auto-lin-ucb")
    assert np.diff(agent._state.shared["misfits"]) == pytest.approx(-2 * np.diff(likelihoods))
    assert agent.indices == pytest.approx(indices[likelihoods.argmax()])


def test_lin_arrow_cb_weighs_online_rewards_by_one_over_their_chance():
    # At ε = 1 every pull has the chance 1/3, and z = 1/4.
    estimates, (a, b), (gram, g) = (
        trained("lin-arrow-cb", epsilon=1)._state.table.estimates,
        sums(ONLINE, 0),
        sums(LOG, 0),
    )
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
    assert np.array_equal(prompt._state.table.estimates, late._state.table.estimates)
    late.act(X), late.act(X)
    with pytest.warns(UserWarning, match=r"call defer\(action\)"):
        late.update(0, 1.0)


@pytest.mark.parametrize("observation", [None, [1, 2], [np.nan] * 5])
def test_act_needs_the_context(observation):
    agent = make_agent("lin-ucb")
    agent.reset(make_contextual().reset(seed=0)[1])
    with pytest.raises(ValueError, match="needs the round's context, of 5 finite numbers"):
        agent.act(observation)
