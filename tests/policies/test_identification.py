import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import indices_after, make, make_contextual, reset_info
from scipy import stats
from scipy.special import log_ndtr

from agents import make_agent
from agents.benchmark import benchmark, load_result
from agents.live import Experiment
from agents.matrices import LOOPS, log_normal_cdf
from offline_bandit_env.suites import flights_tasks

IDENTIFIERS = ["auto-top-two", "lucb", "lucb-h"]


def test_lucbs_bounds_and_its_stop_worked_out_by_hand():
    info = reset_info([96, 0], [2.0, 0], [0.1, 0.1], sigma=0.1)
    history = [(0, 1.0), (1, 0.0)] * 4
    width = 0.1 * math.sqrt(2 * math.log(1.25 * 2 * 9**4 / 0.05))
    assert indices_after(make_agent("lucb"), info, history) == pytest.approx([1 + width / 2, width / 2])
    info["offline_sample_means"][0] = 1.0
    assert indices_after(make_agent("lucb-h"), info, history)[0] == pytest.approx(1 + width / 10 + 0.096)
    # With 4 pulls each, the radius is 0.247, so the means must lie 0.495 apart.
    for gap, has_stopped in [(0.49, False), (0.5, True)]:
        agent = make_agent("lucb")
        indices_after(agent, info, [(0, 0.0), (1, gap)] * 4)
        assert (agent.has_stopped(), agent.recommend()) == (has_stopped, 1)


@pytest.mark.slow
def test_both_loops_stop_alike_and_the_run_stands_still_afterwards(tmp_path):
    env = make(online_means=[0, 0.7, 1.5], offline_means=[0, 0.8, 1.4], offline_counts=500, bias_bound=0.1, horizon=900)
    compiled = benchmark(env, [*IDENTIFIERS, "uniform"], runs=3, identify=True, out=tmp_path)
    stepped = benchmark(gym.Wrapper(env), [*IDENTIFIERS, "uniform"], runs=3, identify=True)
    assert compiled.to_frame().drop("loop").equals(stepped.to_frame().drop("loop"))
    assert set(compiled.loops.values()) == {"compiled"}
    stored = load_result(tmp_path)
    assert stored.stopping_time["uniform"].tolist() == [900] * 3
    for agent in IDENTIFIERS:
        assert stored.stopping_time[agent].max() < 900
        assert len(stored.replay(agent, 1).actions) == stored.stopping_time[agent][1]
        assert sum(pulls[-1] for pulls in stored.pulls(agent).values()) == pytest.approx(
            stored.stopping_time[agent].mean()
        )
    assert stored.compare("lucb-h", "lucb", metric="stopping_time").high < 0
    assert stored.compare("lucb-h", "lucb", metric="simple_regret").mean == 0
    assert sum(pulls[-1] for pulls in benchmark(env, ["lucb"], runs=1).pulls("lucb").values()) == 900


def test_the_compiled_normal_distribution_is_scipys():
    for x in (-200, -30.1, -29.9, -3, 0, 4):
        assert LOOPS[log_normal_cdf](x) == pytest.approx(log_ndtr(x), rel=1e-7)


def test_auto_top_two_stops_when_a_live_experiment_would():
    task = flights_tasks()[40]
    log = task.arguments["offline_log"]
    env, agent = make(**task.arguments), make_agent("auto-top-two")
    agent.reset(env.reset(seed=0)[1], seed=0)
    experiment = Experiment(log)
    while not agent.has_stopped():
        assert experiment.winner() is None
        for _ in range(25):
            arm = agent.act(None)
            reward = env.step(arm)[1]
            agent.update(arm, reward)
            experiment.record(log.arms[arm], reward)
    assert experiment.winner() == log.arms[agent.recommend()]


@pytest.mark.parametrize("alpha", [0.05, 0.4])
@pytest.mark.slow
def test_auto_top_two_errs_within_alpha_where_the_log_favours_the_worse_of_two_close_arms(alpha):
    env = make(online_means=[0, 0.001], offline_means=[0.1, 0], offline_counts=10**5, horizon=3000)
    result = benchmark(env, [make_agent("auto-top-two", alpha=alpha)], runs=1000, identify=True)
    (row,) = result.to_frame().to_dicts()
    assert alpha / 10 < row["error_rate"] <= alpha  # a rule that never stopped would be no test of the bound
    low, high = stats.binomtest(round(1000 * row["error_rate"]), 1000).proportion_ci(method="wilson")
    assert f"{row['error_rate']:.1%} ({low:.1%} to {high:.1%})" in repr(result)


def test_the_log_and_the_top_two_each_save_pulls():
    agents = ["auto-top-two[even=true,use_log=false]", "auto-top-two[even=true]", "auto-top-two"]
    result = benchmark(make(scenario="seasons", n_arms=5, horizon=20_000), agents, runs=60, identify=True)
    plain, with_log, top_two = (np.log(result.stopping_time[agent]).mean() for agent in agents)
    assert top_two + 0.2 < with_log < plain - 0.1


def test_the_command_and_the_refusals(cli):
    ran = cli("run", "--scenario", "figure-2", "--identify", "--runs", 2, "--agents", "lucb")
    assert "Stopping time" in ran.out
    with pytest.raises(ValueError, match="depends on the observation"):
        benchmark(make_contextual(), ["lucb"], identify=True)
    plain = benchmark(gym.Wrapper(make(horizon=5)), ["lucb"], runs=1)
    with pytest.raises(ValueError, match="identify=True"):
        _ = plain.stopping_time
    with pytest.raises(ValueError, match="unknown metric 'regrets'"):
        plain.compare("lucb", "lucb", metric="regrets")
