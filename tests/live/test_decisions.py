"""The winner rule and the advised V. scripts/calibration.py has the full simulations."""

import copy
import math

import numpy as np
import polars as pl
import pytest
from calibration import UNLIKE_LOGS, covered_share, looks_until_winner
from scipy import integrate, optimize, stats

from agents.bandit.evidence import Contrast, log_evidence
from agents.live import Experiment, advise_bound, plan


def daily(means, size=10_000):
    day, arm = np.indices(np.shape(means)).reshape(2, -1)
    return pl.DataFrame({"day": day, "arm": arm, "n": size, "mean": np.ravel(means), "sd": 1.0})


@pytest.mark.parametrize(("centre", "width"), [(0, 0.2), (0.3, 0.05), (0.05, 0.1)])
def test_the_evidence_is_the_likelihood_ratio_averaged_over_the_prior(centre, width):
    error = 2 / math.sqrt(200)

    def weighted_ratio(gap):
        prior = stats.truncnorm.pdf(gap, -centre / width, math.inf, centre, width)
        return stats.norm.pdf(0.2, gap, error) / stats.norm.pdf(0.2, 0, error) * prior

    evidence = log_evidence(Contrast(0.2, 200, 4.0), (2 / width) ** 2, centre)
    assert math.exp(evidence) == pytest.approx(integrate.quad(weighted_ratio, 0, 2)[0])


@pytest.mark.parametrize(("n_arms", "alpha"), [(2, 0.05), (2, 0.001), (5, 0.05)])
def test_a_winner_needs_the_evidence_k_over_alpha(n_arms, alpha):
    size = 1600  # rewards an arm, with an SD of 1

    def prior(true):
        return stats.halfnorm.pdf(true, scale=[700**-0.5, 60**-0.5]) @ [0.8, 0.2]

    def ratio(gap, prior):
        seen = stats.norm(gap, math.sqrt(2 / size))
        averaged = integrate.quad(lambda true: seen.pdf(true) * prior(true), 0, 0.5)[0]
        return averaged / seen.pdf(0)

    needed, by_log = (
        optimize.brentq(lambda gap, each=each: ratio(gap, each) - n_arms / alpha, 0.01, 0.3, xtol=1e-5)
        for each in (prior, stats.halfnorm(scale=0.1).pdf)
    )
    for share, winner in [(0.99, None), (1.04, "0")]:
        rest = [0] * (n_arms - 1)
        assert Experiment(online_log=daily([[share * needed, *rest]], size), alpha=alpha).winner() == winner
        assert Experiment(daily([[share * by_log + 0.2, *rest]], size), 0.1, alpha=alpha).winner() == winner
    lift = Experiment(online_log=daily([[0] * n_arms], size), alpha=alpha).readout().arms["1"]
    upper = optimize.brentq(lambda gap: ratio(gap, prior) - n_arms * (n_arms - 1) / alpha, 0.01, 0.3, xtol=1e-5)
    assert (lift.low, lift.high) == pytest.approx((-needed, upper), rel=0.002)


def winning_z(start, binary, size, sign):
    """By bisection: the z-score at which one of two arms near 0.1, with an SD of 0.3, is named the winner."""
    low, high = 0, 8
    for _ in range(8):
        middle = (low + high) / 2
        experiment = copy.deepcopy(start)
        for arm, side in [("a", sign), ("b", -sign)]:
            mean = 0.1 + side * middle * 0.3 / math.sqrt(2 * size)
            rewards = {"successes": round(size * mean)} if binary else {"mean": mean, "sd": 0.3}
            experiment.record(arm, count=size, **rewards)
        low, high = (low, middle) if experiment.winner() else (middle, high)
    return (low + high) / 2


def share_of_false_winners(start, binary):
    """The z-score of equal arms is a scaled random walk. This looks at it 500 times, from 500 pulls an arm to 10⁷."""
    sizes = np.geomspace(500, 10**7, 500)
    steps = np.random.default_rng(0).standard_normal((10_000, len(sizes))) * np.sqrt(np.diff(sizes, prepend=0))
    z = steps.cumsum(axis=1) / np.sqrt(sizes)
    knots = np.geomspace(500, 10**7, 10).astype(int).tolist()
    has_won = np.zeros(len(z), dtype=bool)
    for sign in (1, -1):
        boundary = np.interp(np.log(sizes), np.log(knots), [winning_z(start, binary, size, sign) for size in knots])
        has_won |= (sign * z > boundary).any(axis=1)
    return has_won.mean()


@pytest.mark.parametrize("binary", [True, False])
def test_equal_arms_get_a_winner_nearly_as_often_as_alpha_allows(binary):
    assert 0.03 < share_of_false_winners(Experiment(arms=["a", "b"], cap=math.inf), binary) < 0.05


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("log", UNLIKE_LOGS)
@pytest.mark.slow
def test_no_log_makes_a_winner_of_equal_arms_likelier_than_alpha(log, binary):
    means, sd, bound = UNLIKE_LOGS[log]
    rewards = {"clicks": np.rint(np.multiply(means, 10**6))} if binary else {"mean": means, "sd": sd}
    old = pl.DataFrame({"arm": ["a", "b"], "n": 10**6, **rewards})
    assert share_of_false_winners(Experiment(old, bound, cap=math.inf), binary) < 0.05


@pytest.mark.slow
def test_equal_arms_seldom_get_a_winner_from_a_few_single_rewards():
    rng = np.random.default_rng(0)
    named = 0
    for _ in range(100):
        experiment = Experiment(daily([[3, 0]]), 0.01)
        named += any(experiment.record(str(pull % 2), rng.normal()) or experiment.winner() for pull in range(16))
    assert named <= 5


@pytest.mark.parametrize(("a", "b", "winner"), [((9.99, 300), (9.99, 1000), None), ((10, 2000), (5, 2000), "a")])
def test_rewards_that_never_vary(a, b, winner):
    experiment = Experiment(arms=["a", "b"])
    rows = [(arm, reward) for arm, (reward, count) in {"a": a, "b": b}.items() for _ in range(count)]
    for row in rows:
        experiment.record(*row)
    assert experiment.winner() == winner
    assert Experiment(online_log=pl.DataFrame(rows, ["arm", "reward"], orient="row")).winner() == winner


def test_the_noise_of_the_old_log_does_not_stand_in_for_that_of_the_new():
    new = pl.DataFrame({"arm": ["0", "1"], "n": 1000, "mean": [5.2, 5.0]})
    with pytest.warns(UserWarning, match="--sigma"):
        assert Experiment(daily([[5, 5]]), online_log=new).winner() is None
    assert Experiment(daily([[5, 5]]), online_log=new, sigma=1).winner() == "0"


def test_a_quiet_log_is_not_contradicted_by_noise():
    new = pl.DataFrame({"arm": ["0", "1"], "n": 100, "mean": [8.5, 5.0], "sd": 50.0})  # 0.7 SE from the log
    assert Experiment(daily([[5, 5]], 10**7), 0.1, online_log=new).contradicted_arms() == []


@pytest.mark.slow
def test_a_good_log_names_a_clear_winner_sooner():
    rates = [0.13, 0.1]
    cold, warm = (
        [looks_until_winner(np.random.default_rng(seed), rates, log, 0.011, 0.5) for seed in range(80)]
        for log in (None, rates)
    )
    assert np.mean(warm) < 0.8 * np.mean(cold) < 50


def test_a_lucky_handful_of_rare_clicks_names_no_winner():
    experiment = Experiment(arms=["a", "b"])
    experiment.record("a", 3, count=100)
    experiment.record("b", 100, count=100_000)
    assert experiment.winner() is None


@pytest.mark.parametrize(("jump", "step"), [(0.1, 0), (0, 0.05)], ids=["jumps", "walk"])
def test_the_advised_bound_covers_the_next_shift(jump, step):
    rng = np.random.default_rng(0)
    covered = np.mean([covered_share(rng, 20, 12, 1000, False, jump, step) for _ in range(25)])
    assert 0.92 <= covered <= 0.995  # 0.95, less three standard errors of 500 arms


def test_each_arm_gets_its_own_bound_with_sampling_noise_taken_out():
    rng = np.random.default_rng(0)
    steady, drifting = advise_bound(daily(rng.normal(5, [0.01, 0.2], (200, 2))), "day").values()
    assert steady < 0.5 * 1.96 * 0.01  # all of its movement is the noise of 10,000 rewards
    assert drifting == pytest.approx(1.96 * 0.2, rel=0.25)


def test_advice_needs_three_periods():
    with pytest.raises(ValueError, match="at least 3 periods; this log has 2"):
        advise_bound(daily([[1, 2], [1, 2]]), "day")


def test_a_plan_names_an_old_log_that_has_no_rows(read):
    with pytest.raises(ValueError, match="has no rows to plan from"):
        plan(0.03, 0.01, offline_log=read("variant,visitors,clicks\n"))
