import math
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from helpers import compiled_run, make, play

from agents import MinUCB, agent_names, index_policy, joint_policy, make_agent
from agents.benchmark import benchmark, jobs
from agents.engine import compiled_loop
from agents.registry import IDENTIFIERS
from offline_bandit_env.distributions import DISTRIBUTIONS


@index_policy(bonus=1.0)
def noisy_greedy(state, arm, t, rng):
    spread = np.sum(state.pulls * 0.0)  # allocates, as a user's policy may
    return state.means[arm] + spread + state.options["bonus"] * rng.random() / math.sqrt(state.pulls[arm])


def same_runs(first, second):
    return first.to_frame().drop("loop").equals(second.to_frame().drop("loop")) and all(
        np.array_equal(first.regret[label], second.regret[label])
        and np.allclose(first.records[label].mean_pulls, second.records[label].mean_pulls, rtol=1e-12)
        for label in first.regret
    )


def env_of(reward_law):
    if reward_law != "empirical":
        sigma = None if reward_law == "bernoulli" else [0.5, 1, 1, 2]
        return make(scenario="mixed", reward_law=reward_law, sigma=sigma, horizon=300)
    log = pl.DataFrame({"arm": list("abc") * 20, "reward": np.random.default_rng(0).exponential(size=60)})
    return make(offline_log=log[:30], online_log=log[30:], bias_bound=0.5, horizon=300)


def documented(name):
    """A policy of the manual."""
    page = (Path(__file__).parents[2] / "docs/agents/custom.md").read_text(encoding="utf-8")
    scope = {"__name__": "__main__"}
    exec(re.search(rf'title="{name}\.py"\n(.*?)```', page, re.DOTALL)[1], scope)
    return scope[name]


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in agent_names(make()) if name not in IDENTIFIERS.split(",")),
        "ada-min-ucb[guard=true,anytime=true]",
        "auto-ucb[anytime=true]",
        noisy_greedy,
        documented("elimination"),
    ],
)
@pytest.mark.slow
def test_both_loops_give_the_same_runs_for_every_policy_and_law(name, monkeypatch):
    monkeypatch.setattr(jobs, "COMPILED_ROUNDS", 3000)
    monkeypatch.setattr(compiled_loop, "MAX_CALL", 397)
    for env in map(env_of, DISTRIBUTIONS):
        compiled, stepped = benchmark(env, [name], runs=6), benchmark(gym.Wrapper(env), [name], runs=6)
        assert [*compiled.loops.values(), *stepped.loops.values()] == ["compiled", "gymnasium"]
        assert same_runs(compiled, stepped)
    if name in ("min-ucb", "artificial-replay") or not isinstance(name, str):
        assert same_runs(compiled, benchmark(env, [name], runs=6, jobs=2))


def test_the_documented_joint_policy_eliminates_on_schedule():
    # With σ = 1 and T = 1,000, a phase of precision ε ends at 8 ln(KT)/ε² pulls: 61 for ε = 1, and 244 for ε = ½.
    env = make(online_means=[0, 0.75], sigma=1e-6, horizon=1000)
    agent, info = documented("elimination")(), env.reset(seed=0)[1]
    agent.reset(info | {"sigma": 1.0})
    arms = []
    for _ in range(1000):
        arms.append(agent.act())
        agent.update(arms[-1], env.step(arms[-1])[1])
    assert np.bincount(arms).tolist() == [244, 756]


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_an_index_may_skip_the_opening_pulls(wrap):
    first_arm = index_policy(lambda state, arm, t, rng: -arm, pull_each_arm_first=False)
    assert benchmark(wrap(make(horizon=9)), {"first": first_arm}, runs=1).regret["first"] == 0


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
@pytest.mark.parametrize("choose", [lambda state, t, rng: t, lambda state, t, rng: 0.5 if t == 4 else 0.0])
@pytest.mark.slow
def test_a_joint_policy_that_returns_no_arm_fails_alike_in_both_loops(wrap, choose):
    with pytest.raises(ValueError, match="not the number of an arm in round 4"):
        benchmark(wrap(make()), [joint_policy(choose)], runs=1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learn": lambda state: None}, r"learn is a function of \(state, arm, reward\)"),
        ({"shared": ["a", "a"]}, "different names"),
        ({"shared": {"a": 0}}, "a length in shared"),
        ({"pull_each_arm_first": "no"}, "true or false"),
        ({"pull_each_arms_first": True}, "did you mean pull_each_arm_first"),
    ],
)
def test_bad_joint_policies(settings, cause):
    with pytest.raises(ValueError, match=cause):
        joint_policy(lambda state, t, rng: 0, **settings)


def test_the_documented_loop_with_a_results_seed_repeats_that_run():
    env = make(scenario="tight", horizon=2500)
    result = benchmark(env, ["thompson"], runs=3, seed=5)
    assert [play(env, make_agent("thompson"), seed)[1] for seed in result.seeds] == result.regret["thompson"].tolist()


@pytest.mark.parametrize("reward_law", ["gaussian", "bernoulli"])
def test_numba_draws_the_noise_that_numpy_draws(reward_law):
    """Enough rounds to reach the rare branches of the samplers."""
    env = make(online_means=[0.5, 0.5], reward_law=reward_law, horizon=10**6)
    _, loop, noise = compiled_run(env, make_agent("uniform"), seed=7)
    env.reset(seed=7)
    rng = env.unwrapped._noise
    rewards = 0.5 + rng.standard_normal(10**6) if reward_law == "gaussian" else rng.random(10**6) < 0.5
    assert loop.reward_totals.sum() == pytest.approx(rewards.sum(), rel=1e-10)
    assert rng.random() == noise.random()


def test_ten_million_rounds_are_right_and_take_no_more_memory():
    def peak_and_regret(horizon):
        tracemalloc.start()
        regret = benchmark(make(horizon=horizon), ["pure-ucb"], runs=1).regret["pure-ucb"][0]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, regret

    benchmark(make(), ["pure-ucb"], runs=1)
    (short_peak, _), (long_peak, regret) = peak_and_regret(10**5), peak_and_regret(10**7)
    assert long_peak < short_peak + 500_000
    # Each of three arms is pulled until its radius equals the gap: about 2L/Δ² times, give or take 11% in all.
    assert regret == pytest.approx(3 * 2 * math.log(16e21) / 0.3, rel=0.35)


def test_an_overridden_method_is_not_bypassed():
    class Stubborn(MinUCB):
        def act(self, observation=None):
            return 1

    result = benchmark(make(horizon=50), [Stubborn], runs=2)
    assert result.loops == {"Stubborn": "gymnasium"}
    assert result.regret["Stubborn"] == pytest.approx(15)


def test_an_index_that_numba_refuses_takes_the_gymnasium_loop():
    @index_policy
    def second_arm(state, arm, t, rng):
        return float(os.path.basename(f"/{arm}") == "1")  # noqa: PTH119

    with pytest.warns(UserWarning, match="Numba refused"):
        result = benchmark(make(horizon=50), [second_arm], runs=2)
    assert result.loops == {"second_arm": "gymnasium"}
    assert result.regret["second_arm"] == pytest.approx(49 * 0.3)


@pytest.mark.parametrize(("power", "horizon"), [(-2, 50), (5, 7000)])  # 6,209⁵ is above 2⁶³
@pytest.mark.slow
def test_an_index_that_numba_gets_wrong_takes_the_gymnasium_loop(power, horizon):
    @index_policy
    def first_arm(state, arm, t, rng):
        return -arm * math.log(t**power) ** 2

    with pytest.warns(UserWarning, match=r"write float\(t\)"):
        result = benchmark(make(horizon=horizon), [first_arm], runs=1)
    assert result.loops == {"first_arm": "gymnasium"}
    assert result.regret["first_arm"] == pytest.approx(0.9)


@pytest.mark.slow
def test_workers_never_run_an_older_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFLINE_BANDIT_COMPILE", "never")  # stale compiled code has a test of its own
    script = """
import importlib, pathlib, gymnasium, agents.benchmark

def edit(arm):
    pathlib.Path("fixed.py").write_text(
        f"import agents\\nARM = {arm}\\nclass Fixed(agents.Uniform):\\n    def act(self, observation): return ARM"
    )

@agents.index_policy
def in_main(state, arm, t, rng):
    return -arm

def report(lineup):
    env = gymnasium.make("OfflineBiasedBandit-v0", horizon=10)
    print(round(agents.benchmark.benchmark(env, lineup, runs=100, jobs=2).regret["Fixed"].max()))

edit(0)
import fixed
report([fixed.Fixed, in_main])
edit(1)
report([importlib.reload(fixed).Fixed, in_main])
fixed.ARM = 0
report([fixed.Fixed, in_main])
"""
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONWARNINGS": "always::UserWarning"}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout.split() == ["0", "3", "0"]
    assert done.stderr.count("running in one process") == 1


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
@pytest.mark.slow
def test_a_broken_index_fails_alike_in_both_loops(wrap):
    not_a_number = index_policy(lambda state, arm, t, rng: math.nan if t == 9 else 0.0)
    with pytest.raises(ValueError, match="NaN in round 9"):
        benchmark(wrap(make()), [not_a_number], runs=1)
    with pytest.raises(IndexError):
        benchmark(wrap(make()), [index_policy(lambda state, arm, t, rng: state.means[arm + 1])], runs=1)


@pytest.mark.slow
def test_a_second_process_loads_the_loop_and_a_changed_helper_compiles_again(tmp_path):
    (tmp_path / "policy.py").write_text(
        "import agents, helper\n@agents.index_policy\ndef Fixed(state, arm, t, rng): return helper.score(arm)\n"
    )
    script = (
        "import gymnasium, agents.benchmark as b\n"
        "print(b.benchmark(gymnasium.make('OfflineBiasedBandit-v0'), 'policy:Fixed', 1).regret['policy:Fixed'][0])"
    )
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}

    def run_with(favourite):
        (tmp_path / "helper.py").write_text(f"BEST = {favourite}\ndef score(arm): return 1.0 * (arm == BEST)")
        output = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, env=variables, text=True)
        return "data saved" in output, round(float(output.split()[-1]), 1)

    assert [run_with(0), run_with(0), run_with(1)] == [(True, 0.9), (False, 0.9), (True, 2999.7)]
