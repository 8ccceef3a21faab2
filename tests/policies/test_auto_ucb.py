import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import indices_after, make, play, reset_info
from scipy import integrate, stats

from agents import AutoUCB, RobustThompson, make_agent
from agents.bandit.history import fit_history, periods_of
from agents.bandit.thompson import predictive
from agents.benchmark import benchmark
from agents.live import Experiment
from offline_bandit_env import Instance, read_log


def calm(online, logged, count=500, **more):
    means = np.tile(logged, (8, 1))
    return Instance(online, period_means=means, period_counts=np.full(means.shape, count), **more)


def ada_ucb():
    return make_agent("ada-ucb")


def regret(env, *agents, runs=200):
    return [values.mean() for values in benchmark(env, agents, runs).regret.values()]


@pytest.mark.parametrize("waiting", [(0, 0, 0), (30, 0, 8)])
def test_the_index_is_that_of_the_joint_normal_posterior(waiting):
    """With no periods, worked out from the constants in the docs by conditioning on full covariance matrices.

    Pulls that are waiting for their rewards count in the variance alone.
    """
    y, m, x, n, horizon = np.array([0.1, 0.5, 0.3]), 400, np.array([0.6, 0.4, 0.7]), np.array([5, 20, 10]), 10_000
    drift = 0.65**2 * (y.var(ddof=1) + 1 / m)
    v = drift + 1 / m
    priors = [
        (y, drift + v + 3 / horizon),
        (np.full(3, y.mean()), 2.2**2 * (y.var(ddof=1) + v) + 0.05**2 + 3 / horizon),
    ]
    covariances = [variance * np.eye(3) + (0.3 * 0.2) ** 2 for _, variance in priors]
    weights = [
        math.log(chance) + stats.multivariate_normal(centre, covariance + np.diag(1 / n)).logpdf(x)
        for chance, (centre, _), covariance in zip([0.85, 0.15], priors, covariances, strict=True)
    ]
    roots = np.sqrt(n + waiting + 1 / priors[0][1])
    rivals, expected = np.minimum(1, roots / roots[:, None]).sum(axis=1), []
    for (centre, _), covariance, weight in zip(priors, covariances, weights, strict=True):
        posterior = np.linalg.inv(np.linalg.inv(covariance) + np.diag(n))
        coming = np.diag(np.linalg.inv(np.linalg.inv(covariance) + np.diag(n + waiting)))
        rounds_left = horizon - n.sum() - sum(waiting)
        doubted = np.log(horizon * coming / rivals) - (max(weights) - weight)
        level = np.minimum(0.8 * np.log(rounds_left * coming / rivals), doubted)
        expected.append(centre + posterior @ (n * (x - centre)) + np.sqrt(2 * level * coming))
    assert 0 < weights[0] - weights[1] < 3.2
    agent, history = AutoUCB(), [(arm, x[arm]) for arm in range(3) for _ in range(n[arm])]
    info = reset_info([m] * 3, y, [np.inf] * 3, horizon=horizon)
    found = indices_after(agent, info, history, deferred=np.repeat(range(3), waiting))
    assert found == pytest.approx(np.max(expected, axis=0))
    trust = 1 / (1 + math.exp(weights[1] - weights[0]))
    assert (agent.belief().trust, agent.belief().worth[0]) == pytest.approx((trust, trust / (drift + v)))


@pytest.mark.parametrize("law", ["gaussian", "bernoulli"])
def test_with_no_log_the_index_is_that_of_ada_ucb(law):
    info, history = reset_info([0] * 3, [0] * 3, [0] * 3, reward_law=law), [(0, 1), (1, 0), (2, 1), (2, 0), (0, 1)]
    agent = AutoUCB()
    assert indices_after(agent, info, history) == pytest.approx(indices_after(ada_ucb(), info, history))
    assert agent.belief() is None


def test_the_bound_is_not_read():
    arms = [play(make(scenario="tight", bias_bound=bound, horizon=300), AutoUCB(), 0)[0] for bound in (0, "inf")]
    assert arms[0] == arms[1]


@pytest.mark.parametrize("bernoulli", [False, True])
def test_the_fit_recovers_both_drifts_and_takes_out_the_period_effects(bernoulli):
    rng, effects = np.random.default_rng(0), np.linspace(1.0, 1.5, 6)
    shifts = rng.normal(0, 0.15, (80, 1))
    truth = effects + shifts + rng.normal(0, 0.04, (80, 6))
    counts = np.full(truth.shape, 1000)
    counts[shifts[:, 0] > 0, 0] = 0  # the first arm ran only in bad periods
    means = rng.binomial(1000, np.sin(truth / 2) ** 2) / 1000 if bernoulli else rng.normal(truth, 1000**-0.5)
    history = fit_history(periods_of(counts, means, 1.0, bernoulli))
    assert (history.drift, history.common_drift) == pytest.approx((0.04, shifts.std()), rel=0.12)
    assert history.effects == pytest.approx(effects + shifts.mean(), abs=0.025)


def test_many_short_periods_of_rare_clicks_rank_the_arms_by_their_rates():
    """The plain angle of a cell with a click or none would put the less shown arm last."""
    counts = np.tile([20, 2000], (100, 1))
    rates = np.random.default_rng(0).binomial(counts, [0.03, 0.02]) / counts
    effects = fit_history(periods_of(counts, rates, 0.5, True)).effects
    assert np.sin(effects / 2) ** 2 == pytest.approx(rates.mean(axis=0), rel=0.1)


def test_a_log_of_a_thousand_periods_keeps_its_samples():
    periods = periods_of(np.full((1000, 2), 3), np.tile([1.0, 2.0], (1000, 1)), 1.0, False)
    assert (periods.counts == 30).all()
    assert periods.values.tolist() == [[1, 2]] * 100


def test_a_common_shift_keeps_the_log_and_a_reversal_drops_it():
    beliefs = []
    for online in ([0.6, 0.7, 0.9], [0.4, 0.2, 0.1]):
        env, agent = make(scenario=calm(online, [0.1, 0.2, 0.4], count=5000)), AutoUCB()
        agent.reset(env.reset(seed=0)[1])
        for arm in [0, 1, 2] * 2000:
            agent.update(arm, env.step(arm)[1])
        beliefs.append(agent.belief())
    kept, dropped = beliefs
    assert (kept.shift, dropped.shift) == pytest.approx((0.5, 0), abs=0.04)
    assert (kept.trust > 0.95, dropped.trust < 1e-6) == (True, True)
    assert (kept.worth.min() > 2000, dropped.worth.max() < 1) == (True, True)


@pytest.mark.parametrize(
    ("scenario", "law", "most"),
    [
        ("seasons", "gaussian", 0.75),
        ("seasons", "bernoulli", 1),
        ("break", "gaussian", 1.3),
        ("break", "bernoulli", 1.3),
    ],
)
@pytest.mark.slow
def test_it_gains_from_a_good_history_and_survives_a_bad_one(scenario, law, most):
    ours, without = regret(make(scenario=scenario, reward_law=law), "auto-ucb", "ada-ucb", runs=500)
    assert ours < most * without


@pytest.mark.parametrize("shift", [-5, 0.5, 5])
def test_a_common_shift_that_the_history_never_saw_costs_little(shift):
    logged = np.array([0.1, 0.3, 0.45, 0.6])
    ours, without = regret(make(scenario=calm(logged + shift, logged)), "auto-ucb", "ada-ucb")
    assert ours < 0.6 * without


@pytest.mark.parametrize("agent", ["auto-ucb", "auto-ucb[anytime=true]"])
@pytest.mark.parametrize("logged", [[0.0, 0.3, 0.4, 0.5], [0.5] * 4])
def test_no_history_hides_the_best_arm(agent, logged):
    env = make(scenario=calm([1.0, *logged[1:]], logged, count=10**9), horizon=100_000)
    assert regret(env, agent, runs=50)[0] < 0.02 * 0.5 * 100_000


def test_an_arm_is_not_pulled_only_because_it_is_untried():
    arms, _ = play(make(scenario="tight", n_arms=200, horizon=250), AutoUCB(), seed=0)
    assert len(set(arms)) < 100  # opening pulls would try all 200


@pytest.mark.parametrize("agent", ["auto-ucb", "robust-thompson"])
@pytest.mark.parametrize(
    "instance",
    [
        Instance([0.1, 0.6], [0, 0], 10**9, reward_law="bernoulli"),
        Instance([0.1, 0.6], [1, 1], 3, reward_law="bernoulli"),
        Instance([0.1, 0.9], [0.1, 0], [10**6, 0]),
        Instance([1e9, 1e9 + 1e6], [1e9, 1e9], 50, sigma=1e6),
        Instance([0, 1e-9], [0, 0], 50, sigma=1e-9),
        Instance([0, 1], period_counts=[[10**12, 0], [0, 10**12], [0, 0]], period_means=[[3, 0], [0, 1], [0, 0]]),
    ],
)
@pytest.mark.slow
def test_odd_logs_lead_to_the_best_arm(agent, instance):
    assert benchmark(make(scenario=instance), [agent], runs=20).to_frame()["best_arm_share"][0] > 0.85


def test_the_meta_analytic_prediction_matches_an_integral():
    y, counts, scale = np.array([0.2, 0.5, 0.1]), np.array([50.0, 100, 200]), 0.25

    def moment(power):
        def density(mean, tau):
            likelihood = np.exp(-((y - mean) ** 2 / (tau**2 + 1 / counts) + np.log(tau**2 + 1 / counts)).sum() / 2)
            return likelihood * math.exp(-((tau / scale) ** 2) / 2) * (mean**power + (power == 2) * tau**2)

        return integrate.dblquad(density, 0, 2, -3, 3)[0]

    mean = moment(1) / moment(0)
    found = predictive(periods_of(counts[:, None], y[:, None], 1.0, False), scale)
    assert np.ravel(found) == pytest.approx([mean, moment(2) / moment(0) - mean**2], rel=0.005)


def test_robust_thompson_draws_from_the_mixtures_posterior():
    """A log of 100 with no heterogeneity gives N(0, 1/100), and the vague part is N(0, 1). Four rewards are 1."""
    agent = RobustThompson(heterogeneity=1e-9)
    indices_after(agent, reset_info([100, 100], [0, 0], [0, 0]), [(0, 1.0)] * 4)
    informed, vague = 0.9 * stats.norm(0, 0.26**0.5).pdf(1), 0.1 * stats.norm(0, 1.25**0.5).pdf(1)
    parts = stats.norm(4 / 104, 104**-0.5), stats.norm(4 / 5, 5**-0.5)
    draws = [(agent.act(), agent.indices[0])[1] for _ in range(3000)]
    test = stats.kstest(draws, lambda x: (informed * parts[0].cdf(x) + vague * parts[1].cdf(x)) / (informed + vague))
    assert test.pvalue > 0.01


def test_with_many_arms_the_rivals_indices_are_renewed_as_the_round_grows_by_two_percent():
    info, rng = reset_info([0] * 20, [0] * 20, [np.inf] * 20, horizon=10**5), np.random.default_rng(0)
    agent, history = make_agent("auto-ucb"), [(arm, rng.normal()) for arm in [*range(19), 19, 19] * 10]
    first = indices_after(agent, info, history)  # in round 211, so they last until 215.2
    for t in range(212, 217):
        history.append((0, -1.0))
        agent.update(0, -1.0)
        agent.act()
        exact = indices_after(ada_ucb(), info, history)
        assert agent.indices.tolist() == pytest.approx(exact if t == 216 else [exact[0], *first[1:]], rel=1e-7)


def test_rounds_left_takes_the_place_of_the_horizon_unless_it_is_unknown():
    info, history = reset_info([0, 0], [0, 0], [0, 0], horizon=108), [(0, 1.0)] * 4 + [(1, 0.0)] * 4
    # H is 8, and 100 rounds are left.
    radius = math.sqrt(2 * math.log(100 / 8) / 4)
    for name in ("ada-ucb", "ada-min-ucb", "auto-ucb"):
        agent = make_agent(name, rounds_left=True, level_scale=1)
        assert indices_after(agent, info, history) == pytest.approx([1 + radius, radius])
        anytime = (make_agent(name, anytime=True, rounds_left=left) for left in (True, False))
        assert indices_after(next(anytime), info, history) == indices_after(next(anytime), info, history)


def test_ageing_weighs_each_period_by_its_own_drift_variance():
    # With no sampling noise, the weights are 1/(1 + 2 × age): 1/5, 1/3 and 1.
    gaps = np.array([0.3, 0.0, -0.3])
    history = fit_history(periods_of(np.full((3, 2), 10**9), np.column_stack([gaps, -gaps]), 1.0, False), ageing=2)
    expected = 2 * np.average(gaps, weights=[1 / 5, 1 / 3, 1])
    assert history.effects[0] - history.effects[1] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("periods", "first_arm"), [(["1", "2", "10"], 1), (["2025-01-31", "2025-02-28", "2025-03-31"], 1), ("xyz", 0)]
)
def test_recent_periods_count_for_more_only_if_they_are_dates_or_numbers(periods, first_arm):
    rows = [(period, "a", clicks, 10**5) for period, clicks in zip(periods, [6000, 6000, 4000], strict=True)]
    rows += [(period, "b", 5000, 10**5) for period in periods]
    log = read_log(pl.DataFrame(rows, ["week", "arm", "clicks", "views"], orient="row"), period="week")
    assert play(make(offline_log=log, online_means=[0.05, 0.05], horizon=1), AutoUCB(), seed=0)[0] == [first_arm]


def test_a_far_better_arm_that_the_log_lacks_is_not_taken_for_a_common_shift():
    means = np.array([0, 0.05, 0.1, 6])
    env = make(scenario=Instance(means, period_means=[means] * 8, period_counts=[[500, 500, 500, 0]] * 8))
    ours, without = regret(env, "auto-ucb", "ada-ucb")
    assert ours < without


def test_anchor_thompson_takes_the_median_of_its_three_values():
    """n = 4 and x = 0. The pooled draw is from N(12 × (0.2 + 0.1)/16, 1/16), and the online one from N(0, 1/4)."""
    agent = make_agent("anchor-thompson")
    indices_after(agent, reset_info([12, 12], [0.2, 0.2], [0.1, 0.1]), [(0, 0.0), (1, 0.0)] * 4)
    draws = np.array([(agent.act(), agent.indices[0])[1] for _ in range(3000)])
    online, pooled = stats.norm(0, 0.5), stats.norm(0.225, 0.25)
    assert (draws > 0.2).mean() == pytest.approx(online.sf(0.2) * pooled.sf(0.2), abs=0.025)
    assert (draws < 0).mean() == pytest.approx(online.cdf(0) * pooled.cdf(0), abs=0.02)


def test_what_was_stored_before_the_defaults_moved_plays_as_it_did():
    samples = Path(__file__).parents[1] / "samples"
    experiment = Experiment.from_json((samples / "experiment-v2-auto-ucb.json").read_text())
    experiment = Experiment.from_json(experiment.to_json())
    experiment.record("a", 20, count=400, period="2026-03-01")
    experiment.record("c", 20, count=400, period="2026-03-01")
    assert experiment.allocation() == {"a": 760, "b": 0, "c": 240}  # as 0af517a gave
