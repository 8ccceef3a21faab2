import json

import gymnasium as gym
import numpy as np
import pytest
from helpers import compiled_run, make_contextual, play, scaled
from polars.testing import assert_frame_equal

from agents import agent_names, index_policy, make_agent
from agents.benchmark import benchmark, load_result
from agents.studies import load_sweep

LINEAR = [name for name in agent_names() if "lin-" in name]


def count_the_log(state):
    state.memory["logged"] = np.bincount(state.offline_rows[1], minlength=len(state.pulls))


@index_policy(start=count_the_log, memory=["logged"], pull_each_arm_first=False)
def follows_the_context(state, arm, t, rng):
    return state.context[arm] - 1e-9 * state.memory[arm]["logged"]


def assert_both_loops_agree(env, agents, **arguments):
    compiled, stepped = (benchmark(each, agents, runs=2, **arguments) for each in (env, gym.Wrapper(env)))
    assert set(compiled.loops.values()) == {"compiled"}
    np.testing.assert_equal(compiled.regret, stepped.regret)
    assert_frame_equal(compiled.to_frame().drop("loop"), stepped.to_frame().drop("loop"), check_exact=True)


@pytest.mark.parametrize("name", [*LINEAR, "min-ucb"])
@pytest.mark.slow
def test_both_loops_give_the_same_runs(name):
    twice = np.random.default_rng(0).normal(size=(50, 2))[:, [0, 1, 0]] * [1, 0, 1] + [0, 1, 0]
    own = {"features": twice, "labels": twice[:, 0] > 0, "offline_log": (twice[:9], [True] * 9, np.ones(9))}
    for arguments in (
        {"scenario": "linear-tight"},
        {"scenario": "flights-by-time"},
        {"scenario": "digits", "bias_bound": 1},
        own,
    ):
        assert_both_loops_agree(make_contextual(**arguments, horizon=120), [name])


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_agent_learns_which_arm_suits_which_context(name):
    # Each arm is right for half the rows, so to ignore the context loses 1 in every second round.
    features = np.random.default_rng(0).choice([-1.0, 1.0], (400, 1))
    env = make_contextual(features=features, labels=features[:, 0] > 0, offline_counts=20, horizon=200)
    _, regret = play(env, make_agent(name), seed=0)
    assert regret < 20


def test_a_k_armed_agent_plays_as_a_baseline_that_ignores_the_context():
    features = np.random.default_rng(0).choice([-1.0, 1.0], (400, 1))
    env = make_contextual(features=features, labels=features[:, 0] > 0, offline_counts=20, horizon=200)
    _, regret = play(env, make_agent("thompson"), seed=0)
    assert regret == pytest.approx(100, abs=28)  # 4 standard deviations


@pytest.mark.slow
def test_both_loops_agree_in_batches():
    assert_both_loops_agree(make_contextual(horizon=300), ["lin-arrow-cb[epsilon=0.3]"], batch=7)


def test_a_users_policy_sees_the_context_and_the_log():
    env = make_contextual(online_parameters=np.eye(3), offline_parameters=np.eye(3), offline_counts=5, horizon=99)
    result = benchmark(env, [follows_the_context], runs=3)
    assert (result.loops, result.regret["follows_the_context"].max()) == ({"follows_the_context": "compiled"}, 0)


def test_an_index_is_the_direct_solution_after_a_million_updates():
    # With one context, the sums follow from the pulls. Its features lie far from the log's, and one repeats.
    x, rounds, truth = np.array([1, 30, 30, 0.01]), 10**6, [[1, 0.01, 0, 0], [1, 0.0099, 0, 0]]
    log = np.random.default_rng(0).normal(size=(80, 4)), [0, 1] * 40, np.ones(80)
    env = make_contextual(online_parameters=truth, features=[x], offline_log=log, horizon=rounds)
    agent = make_agent("warm-lin-ucb")
    state, loop, _ = compiled_run(env, agent, seed=0)
    pulls, totals = loop.action_counts, loop.reward_totals
    probe = np.array([0.5, 1, -1, 2])
    agent.to_policy().select(state, probe, rounds + 1, np.random.default_rng(1))
    baseline = totals.sum() / rounds
    x, probe = scaled([x, probe], by=log[0])
    for arm in range(2):
        rows = scaled(log[0][arm::2], by=log[0])
        matrix = np.eye(5) + pulls[arm] * np.outer(x, x) + rows.T @ rows
        vector = (totals[arm] - baseline * pulls[arm]) * x + (1 - baseline) * rows.sum(axis=0)
        width = 1.3 * np.sqrt(probe @ np.linalg.solve(matrix, probe))
        # The estimate of the noise is within 0.1% of σ = 1.
        assert state.indices[arm] == pytest.approx(baseline + probe @ np.linalg.solve(matrix, vector) + width, rel=1e-3)


def test_the_log_pays_where_it_is_right_and_does_little_harm_where_it_is_not():
    def shares(agent, runs, **arguments):
        regret = benchmark(make_contextual(**arguments), [agent, "lin-ucb"], runs).regret
        return regret[agent].mean() / regret["lin-ucb"].mean()

    assert shares("lin-min-ucb", 30, scenario="linear-aligned") < 0.4
    assert shares("lin-min-ucb", 30, scenario="linear-misleading") < 1.3
    assert shares("auto-lin-ucb", 3, scenario="digits") < 0.6
    assert (
        shares("auto-lin-ucb", 3, scenario="digits", log_noise=1)
        < 2
        < shares("warm-lin-ucb", 3, scenario="digits", log_noise=1)
    )


def test_run_and_sweep_take_a_scenario_with_contexts(cli, tmp_path):
    done = cli(
        "run", "--scenario", "digits", "--log-noise", 0.5, "--horizon", 30, "--runs", 2, "--out", tmp_path, "--json"
    )
    assert set(json.loads(done.out)["agents"]) == set(LINEAR)
    result = load_result(tmp_path)
    assert sum(pulls[-1] for pulls in result.pulls("lin-ucb").values()) == 30
    assert len(result.replay("lin-ucb").plot().axes) == 3
    with pytest.raises(ValueError, match="no simple regret"):
        result.simple_regret  # noqa: B018
    assert "log_noise is not for a scenario of OfflineBiasedBandit-v0" in cli("run", "--log-noise", 0.5).err
    (tmp_path / "grid.toml").write_text(
        'agents = ["lin-ucb"]\nscenario = "linear-tight"\nhorizon = 30\nruns = 2\nbias_scale = [0.5, 1]'
    )
    cli("sweep", tmp_path / "grid.toml", "--out", tmp_path / "sweep", "--jobs", 1)
    assert load_sweep(tmp_path / "sweep")["invalid_bound"].to_list() == [True, False]
