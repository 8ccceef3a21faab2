from types import SimpleNamespace

import numpy as np
import pytest
from helpers import make_contextual, play, reset_info, scaled
from scipy import stats
from scipy.special import softmax

from agents import make_agent
from agents.core import Transition

LINEAR = ["auto-lin-ucb", "lin-ucb", "lin-greedy", "lin-thompson", "warm-lin-ucb", "lin-arrow-cb"]
SIGMA, BETA, BOUND = 0.5, 1.3, 0.01
RNG = np.random.default_rng(0)


def sample(size, n_arms):
    """The last feature repeats the first, in other units."""
    contexts = RNG.normal(size=(size, 3))[:, [0, 1, 0]] * [1, 1, 5] + [0, 0, 2]
    return contexts, RNG.integers(n_arms, size=size), contexts[:, 1] + SIGMA * RNG.normal(size=size)


LOG, ONLINE, X = sample(300, 2), sample(40, 3), np.array([0.3, -1, 3.5])  # the last arm has no log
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


def predicted(context, arm, correlation, seen=40):
    """The mean and its variance over σ², as a Gaussian process over all rows of the arm. None ignores the log."""
    by = ONLINE[0][:32] if correlation is None else LOG[0]
    first = ONLINE[2][0] if correlation is None else LOG[2].mean()
    baseline = ONLINE[2][:seen].mean() if seen else first
    rows = [np.concatenate([old, new[:seen]]) for old, new in zip(LOG, ONLINE, strict=True)]
    is_own = rows[1] == arm
    is_old = (np.arange(len(is_own)) < len(LOG[1]))[is_own]
    z, x = scaled(rows[0][is_own], by), scaled(context, by)[0]
    kernel = z @ z.T * np.where(is_old[:, None] == is_old, 1, correlation or 0) + np.eye(len(z))
    covariances = z @ x * np.where(is_old, correlation or 0, 1)
    weights = np.linalg.solve(kernel, covariances)
    bias = np.linalg.norm(weights[is_old] @ rows[0][is_own][is_old])
    return baseline + weights @ (rows[2][is_own] - baseline), x @ x - weights @ covariances, bias


def noise_and_likelihood(correlation):
    steps = enumerate(zip(ONLINE[0], ONLINE[1], strict=True))
    means, variances, _ = np.array([predicted(x, arm, correlation, seen) for seen, (x, arm) in steps]).T
    noise = max(SIGMA**2, np.mean((ONLINE[2] - means) ** 2 / (1 + variances)))
    return noise, stats.norm.logpdf(ONLINE[2], means, np.sqrt(noise * (1 + variances))).sum()


def bound(arm, correlation, beta=BETA):
    mean, variance, _ = predicted(X, arm, correlation)
    return mean + beta * np.sqrt(noise_and_likelihood(correlation)[0] * variance)


@pytest.mark.parametrize("arm", range(3))
def test_the_indices_are_those_of_a_gaussian_process(arm):
    online, pooled = bound(arm, None), bound(arm, 1)
    widened = pooled + BOUND * predicted(X, arm, 1)[2] if arm < 2 else np.inf
    found = [indices_in_x(trained(name))[arm] for name in ("lin-ucb", "warm-lin-ucb", "lin-min-ucb", "lin-greedy")]
    assert found == pytest.approx([online, pooled, min(online, widened), bound(arm, None, 0)], abs=1e-6)
    assert (widened < online - 0.01) == (arm < 2)


def test_lin_thompson_draws_from_the_posterior():
    agent, mean = trained("lin-thompson"), bound(1, None, 0)
    draws = [indices_in_x(agent)[1] for _ in range(1000)]
    assert stats.kstest(draws, stats.norm(mean, bound(1, None, 1) - mean).cdf).pvalue > 0.01


def test_auto_lin_ucb_plays_by_the_mean_and_variance_of_its_mixture():
    correlations = [1, 0.997, 0.97, 0.85, 0.5, None]
    noise, likelihoods = np.array([noise_and_likelihood(correlation) for correlation in correlations]).T
    posterior = softmax(likelihoods)
    weights = np.where(posterior >= 0.05 * posterior.max(), posterior, 0)
    assert np.count_nonzero(weights) > 1
    expected = []
    for arm in range(3):
        means, variances, _ = np.array([predicted(X, arm, correlation) for correlation in correlations]).T
        mean = np.average(means, weights=weights)
        expected.append(mean + 0.8 * np.sqrt(np.average(noise * variances + (means - mean) ** 2, weights=weights)))
    agent = trained("auto-lin-ucb")
    assert indices_in_x(agent) == pytest.approx(expected)
    assert agent.belief().trust == pytest.approx(posterior[:3].sum())


def test_lin_arrow_cb_weighs_online_rewards_by_one_over_their_chance():
    # At ε = 1 every pull has the chance 1/3, and z = 1/4.
    policy = make_agent("lin-arrow-cb", epsilon=1).to_policy()
    state = policy.init(logged_info(), RNG)
    for context, arm, reward in zip(*ONLINE, strict=True):
        policy.update(state, Transition(context, arm, reward, context, False, policy.propensity(state, arm)))
    estimates = state.fits.reward_fits - BASELINE * state.fits.unit_fits
    new, old = (scaled(rows[0][rows[1] == 0], LOG[0]) for rows in (ONLINE, LOG))
    b, g = (ONLINE[2][ONLINE[1] == 0] - BASELINE) @ new, (LOG[2][LOG[1] == 0] - BASELINE) @ old
    for fit, weight in enumerate([0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 5 / 8, 13 / 16, 1]):
        matrix = np.eye(4) + 3 * weight * new.T @ new + (1 - weight) * old.T @ old
        assert estimates[fit, 0] == pytest.approx(np.linalg.solve(matrix, 3 * weight * b + (1 - weight) * g))


def table_in(unit, zero, reward_unit, logged_rows):
    """The third feature is 0 in the log, and the fourth in all but a few rows."""
    rng = np.random.default_rng(1)
    domains = np.arange(300) % 2
    features = rng.normal(size=(300, 4)) * np.column_stack([np.ones((300, 2)), domains, rng.random(300) < 0.03])
    means = reward_unit * (features @ rng.normal(size=(4, 3)) + 7 * (reward_unit != 1))
    log = {"domains": domains, "online_domain": 1, "offline_counts": logged_rows, "log_epsilon": 1}
    return make_contextual(features=features * unit + zero, labels=means, sigma=reward_unit, **log)


@pytest.mark.parametrize("logged_rows", [0, 100])
@pytest.mark.parametrize("name", LINEAR)
def test_no_choice_depends_on_the_units_of_the_features_or_the_rewards(name, logged_rows):
    usual = play(table_in(1, 0, 1, logged_rows), make_agent(name), 0)[1]
    rescaled = table_in([1000, 1, 1e-3, 1e7], [5, -3000, 0.1, 0], 1, logged_rows)
    assert play(rescaled, make_agent(name), 0)[1] == pytest.approx(usual)
    assert play(table_in(1, 0, 1e-3, logged_rows), make_agent(name), 0)[1] == pytest.approx(usual * 1e-3)


def test_rewards_that_vary_far_more_than_their_noise_are_still_explored():
    # An even split loses about 0.3 of their scale in each round.
    regrets = [
        play(make_contextual(online_parameters=100 * np.eye(5)[1:], sigma=0.01, horizon=400), make_agent("lin-ucb"), s)
        for s in range(3)
    ]
    assert max(regret for _, regret in regrets) < 0.1 * 0.3 * 100 * 400


@pytest.mark.parametrize(("noise", "low", "high"), [(0, 0.1, 1), (1, 0, 0.01)])
def test_the_effective_sample_size_of_a_log_follows_what_it_earns(noise, low, high):
    features = np.random.default_rng(0).normal(size=(1000, 2))
    labels = features[:, 0] + np.random.default_rng(1).normal(size=1000) > 0
    env = make_contextual(features=features, labels=labels, offline_counts=500, log_noise=noise, horizon=200)
    agent = make_agent("auto-lin-ucb")
    play(env, agent, 0)
    assert agent.belief().worth.shape == (2,)
    assert ((low * 500 <= agent.belief().worth) & (agent.belief().worth <= high * 500)).all()
    assert agent.belief().trust == pytest.approx(1 - noise, abs=0.2)
    agent.reset(make_contextual(features=features, labels=labels).reset()[1])
    assert agent.belief() is None


def test_an_agent_that_would_not_fit_in_memory_is_refused():
    info = reset_info([0] * 100, [0] * 100, [0] * 100, 1) | {"kind": "contextual", "n_features": 1024}
    with pytest.raises(ValueError, match=r"needs 4\.2 GB for 100 arms and 1,024 features"):  # 5 matrices of 8.4 MB each
        make_agent("lin-ucb").reset(info)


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
