import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import TABULAR, TAXI, indices_after, make_mdp, reset_info

from agents import AutoUCBVI, make_agent
from agents.benchmark import benchmark, load_result
from agents.studies import load_sweep, run_suite
from offline_bandit_env import MDPInstance


def two_step_info(arrivals, means, bias_bound=0.0, transition_bound=0.0):
    """Two states, two actions and two steps."""
    arrivals = np.array(arrivals)
    return {
        "kind": "mdp",
        "offline_counts": arrivals.sum(axis=-1),
        "offline_transition_counts": arrivals,
        "offline_sample_means": np.array(means, dtype=float),
        "bias_bound": np.full((2, 2), bias_bound),
        "transition_bound": np.full((2, 2), transition_bound),
        "sigma": 0.3,
        "reward_range": (0, 10),
        "episode_length": 2,
    }


def as_one_step_mdp(bandit):
    """The info of a bandit, as that of an MDP with one state and one step."""
    counts = bandit["offline_counts"][None]
    return bandit | {
        "kind": "mdp",
        "offline_counts": counts,
        "offline_transition_counts": counts[..., None],
        "transition_bound": 0 * counts,
        "reward_range": (-100, 100),
        "episode_length": 1,
    }


def first_values(name, info, steps=(), **options):
    agent = make_agent(name, **options)
    agent.reset(info, seed=0)
    for state, action, reward, next_state in steps:
        agent.observe([0, state], action, reward, [1, next_state], False)
    return values_at(agent, [0, 0])


def values_at(agent, observation):
    agent.act(observation)
    return agent.indices.tolist()


# Each pair has 100 samples, of which a fifth lead to state 1. Its rewards are 2, and those of state 0 are 1 and 0.5.
LOG = two_step_info([[[80, 20]] * 2] * 2, [[1, 0.5], [2, 2]], bias_bound=0.1, transition_bound=0.2)


def test_the_values_worked_out_by_hand():
    assert first_values("offline-vi", LOG) == pytest.approx([1 + 1.2, 0.5 + 1.2])
    # The last step adds 2 × 0.3/10 to each state. Then W has the span 1 and the variance 0.16, so Var z = 0.25.
    bonuses = {"noise_bonus": 2, "span_bonus": 3}
    warm = 1.2 + 0.06 + 2 * 0.5 / 10 + 3 / 100
    assert first_values("warm-ucbvi", LOG, **bonuses) == pytest.approx([1 + warm, 0.5 + warm])
    # V enters at both steps, and V′ with the span.
    assert first_values("min-ucbvi", LOG, **bonuses)[0] == pytest.approx(1 + warm + 0.1 + 0.1 + 0.2)
    # An untried pair has the highest reward, 10, at each step.
    assert first_values("ucbvi", LOG, [(0, 0, 1.0, 1)], **bonuses) == pytest.approx([1 + 10 + 0.6, 20])


def test_at_one_step_min_ucbvi_has_the_bias_term_of_min_ucb():
    info = reset_info([300, 50, 40], [0.2, 0.4, 0.1], [0.15, 0.05, 5], sigma=0.7)
    history = [(0, 0.5), (0, 0.1), (1, 0.9), (2, 0.3)]
    # MIN-UCB's radius is σ√(2 ln T/s) with this level.
    steps = [(0, arm, reward, 0) for arm, reward in history]
    found = first_values("min-ucbvi", as_one_step_mdp(info), steps, noise_bonus=math.sqrt(2 * math.log(1000)))
    expected = indices_after(make_agent("min-ucb", level="log-horizon"), info, history)
    assert found == pytest.approx(expected)
    assert expected[0] == pytest.approx(60.6 / 302 + 0.7 * math.sqrt(2 * math.log(1000) / 302) + 300 / 302 * 0.15)


def test_the_discount_counts_the_log_as_ada_min_ucb_does():
    # 1/(1/100 + 0.5²/2) = 7.4 samples
    size = 1 + 1 / 0.135
    info = as_one_step_mdp(reset_info([100, 0], [1, 0], [0.5, 0.5]))
    index = first_values("min-ucbvi", info, [(0, 0, 0.0, 0)], discount=True, noise_bonus=1)[0]
    assert index == pytest.approx((size - 1) / size + size**-0.5)


def test_psrl_draws_from_the_posterior():
    agent = make_agent("psrl", concentration=2, noise_scale=1)
    agent.reset(LOG | {"reward_range": (0, math.sqrt(12) * 0.3)}, seed=0)  # a prior that counts as one sample
    for reward, next_state in [(1.0, 1), (2.0, 1), (3.0, 0)]:
        agent.observe([0, 0], 0, reward, [1, next_state], False)
    draws = []
    for _ in range(2000):
        # The pair's value is its reward r at the last step, and r + (1 − p)W(0) + pW(1) at the first.
        first, last, other = (values_at(agent, observation) for observation in ([0, 0], [1, 0], [1, 1]))
        draws.append([last[0], (first[0] - last[0] - max(last)) / (max(other) - max(last))])
    assert np.mean(draws, axis=0) == pytest.approx([(6 + math.sqrt(3) * 0.3) / 4, 3 / 5], abs=0.015)
    assert np.std(draws, axis=0) == pytest.approx([0.3 / 2, 0.2], abs=0.01)  # the second is Beta(3, 2)


def test_auto_ucbvi_drops_the_log_of_a_pair_that_changed_and_keeps_the_rest():
    info = as_one_step_mdp(reset_info([1000] * 10, [0] * 10, [math.inf] * 10))
    steps = [(0, arm, reward + 3 * (arm == 0), 0) for arm in range(10) for reward in (-1, 1) * 50]
    values = np.array(first_values("auto-ucbvi", info, steps, noise_bonus=1, rounds_left=False))
    # With 100 online samples and w offline ones, arm 0 has the value 300/(100 + w) + 1/√(100 + w).
    assert values[0] == pytest.approx(300 / 100.2 + 100.2**-0.5, abs=3e-4)
    effective_sizes = values[1:] ** -2 - 100
    assert (effective_sizes > 10).all()


@pytest.mark.parametrize(
    ("given", "options", "share"),
    [
        # It is step 4, and there are 4 pairs. So 12 steps are left, then 4, and then the run is 3 past its horizon.
        ({"horizon": 15}, {}, 1 - math.exp(-1)),
        ({"horizon": 7}, {}, 1 - math.exp(-1 / 9)),
        ({"horizon": 1}, {}, 1 - math.exp(-1 / 9)),
        ({"horizon": 1000}, {}, 1),
        ({"horizon": 7}, {"rounds_left": False}, 1),
        ({}, {}, 1),
    ],
)
def test_auto_ucbvi_keeps_the_share_of_its_optimism_that_the_steps_left_repay(given, options, share):
    info = two_step_info(np.zeros((2, 2, 2)), np.zeros((2, 2))) | given
    steps = [(0, 0, 1.0, 1), (1, 0, 2.0, 1), (1, 1, 0.0, 1)]
    # The typical reward is (5 + 1 + 2 + 0)/4 = 2, and the highest is 10. At the last step, state 0 has an untried pair.
    untried = 2 + 8 * share
    lowest = 2 + share * 2 * 0.3
    span = untried - lowest
    expected = [lowest + 1 + share * (2 * 0.3 + span), lowest + untried + share * span]
    assert first_values("auto-ucbvi", info, steps, noise_bonus=2, span_bonus=1, **options) == pytest.approx(expected)


@pytest.mark.parametrize("is_rainy", [False, True])
@pytest.mark.slow
def test_auto_ucbvi_does_not_explore_a_taxi_that_has_more_pairs_than_steps(is_rainy):
    taxis = {"transitions": gym.make(TAXI, is_rainy=is_rainy), "offline_transitions": gym.make(TAXI)}
    regret = benchmark(make_mdp(**taxis, episode_length=40, horizon=2000), ["auto-ucbvi", "ucbvi"], runs=2).regret
    assert regret["auto-ucbvi"].mean() < 0.1 * regret["ucbvi"].mean()


def test_a_loop_that_plays_past_the_horizon_explores_again():
    rewards = [[0.5, 1, 0, 0]]
    log = {"offline_rewards": rewards, "offline_counts": [[100, 0, 100, 100]]}
    env = make_mdp(transitions=np.ones((1, 4, 1)), rewards=rewards, **log, episode_length=1, sigma=0, horizon=3)
    agent = make_agent("auto-ucbvi")
    agent.reset(env.reset(seed=0)[1], seed=0)
    actions = []
    for _ in range(30):
        observation = env.reset()[0]
        actions.append(agent.act(observation))
        next_observation, reward, terminated, _, _ = env.step(actions[-1])
        agent.observe(observation, actions[-1], reward, next_observation, terminated)
    assert (actions[:5], actions[-5:]) == ([0] * 5, [1] * 5)


class ToldOfThirtySteps(AutoUCBVI):
    def _init(self, info, rng):
        return super()._init({**info, "horizon": 30}, rng)


@pytest.mark.slow
def test_both_loops_agree_past_the_horizon():
    env = make_mdp(scenario="mdp-broken", n_states=4, episode_length=4, horizon=200)
    agents = {"outlasted": ToldOfThirtySteps(), "told": "auto-ucbvi"}
    compiled, stepped = (benchmark(each, agents, runs=2) for each in (env, gym.Wrapper(env)))
    assert (set(compiled.loops.values()), set(stepped.loops.values())) == ({"compiled"}, {"gymnasium"})
    assert compiled.to_frame().drop("loop").equals(stepped.to_frame().drop("loop"))
    assert (compiled.regret["outlasted"] != compiled.regret["told"]).all()


@pytest.mark.slow
def test_both_loops_agree_for_every_tabular_agent():
    agents = [*TABULAR, "min-ucbvi[discount=true]"]
    for arguments in ({"scenario": "mdp-patchy", "n_states": 4, "episode_length": 4}, {"scenario": "bikes"}):
        env = make_mdp(**arguments, horizon=90)
        compiled, stepped = (benchmark(each, agents, runs=2) for each in (env, gym.Wrapper(env)))
        assert (set(compiled.loops.values()), set(stepped.loops.values())) == ({"compiled"}, {"gymnasium"})
        assert compiled.to_frame().drop("loop").equals(stepped.to_frame().drop("loop"))


def test_no_choice_depends_on_the_zero_or_the_unit_of_the_rewards():
    truth = make_mdp(scenario="mdp-loose").unwrapped.instance

    def regrets(shift, unit):
        env = make_mdp(
            transitions=truth.transitions,
            rewards=(truth.rewards + shift) * unit,
            offline_transitions=truth.offline.transitions,
            offline_rewards=(truth.offline.mean_rewards + shift) * unit,
            episode_length=5,
            sigma=0.5 * unit,
            bias_bound=0.3 * unit,
            transition_bound=0.3,
            horizon=1000,
        )
        return np.array(list(benchmark(env, TABULAR, runs=3).regret.values())) / unit

    assert regrets(-5, 64) == pytest.approx(regrets(0, 1))


def test_the_default_log_misleads_those_who_trust_it():
    regret = benchmark(make_mdp(), ["auto-ucbvi", "ucbvi", "warm-ucbvi"], runs=100).regret
    assert regret["auto-ucbvi"].mean() < regret["ucbvi"].mean() < regret["warm-ucbvi"].mean()


def test_the_log_helps_where_it_is_right_and_the_guard_gets_up_the_river():
    aligned = benchmark(make_mdp(scenario="mdp-aligned"), ["auto-ucbvi", "min-ucbvi", "ucbvi"], runs=20).regret
    assert aligned["auto-ucbvi"].mean() < 0.3 * aligned["ucbvi"].mean()
    assert aligned["min-ucbvi"].mean() < 0.6 * aligned["ucbvi"].mean()
    # Drifting loses 3.3 in each of the 500 episodes. A greater trust only puts off the day.
    river = make_mdp(scenario="riverswim", offline_counts=10**6)
    regret = benchmark(river, ["auto-ucbvi", "warm-ucbvi"], runs=20).regret
    assert regret["auto-ucbvi"].mean() < 100
    assert regret["warm-ucbvi"] == pytest.approx(500 * 3.3, abs=3)


def test_unreachable_states_pairs_with_no_log_and_no_noise_simply_work():
    transitions = np.eye(3)[[[0, 1], [1, 0], [2, 2]]]
    rewards = [[0.1, 0], [1, 0], [0, 0]]
    env = make_mdp(
        transitions=transitions,
        rewards=rewards,
        offline_rewards=rewards,
        offline_counts=[[5, 0], [0, 0], [0, 0]],
        episode_length=3,
        sigma=0,
        horizon=3000,
    )
    regret = benchmark(env, TABULAR, runs=2).regret
    assert regret.pop("offline-vi") == pytest.approx([1000 * (2 - 0.3)] * 2)
    assert np.max(list(regret.values())) < 40


class QLearning:
    """A user's agent, with no update()."""

    def reset(self, info, seed=None):
        self.values = np.full((info["episode_length"] + 1, *info["offline_counts"].shape[-2:]), 20.0)
        self.values[-1] = 0

    def act(self, observation):
        return int(self.values[tuple(observation)].argmax())

    def observe(self, observation, action, reward, next_observation, terminated):
        self.values[(*observation, action)] = reward + self.values[tuple(next_observation)].max()


def test_a_benchmark_gives_each_run_its_own_problem_and_leaves_the_env_its_own(tmp_path):
    env = make_mdp(scenario="mdp-tight", problem_seed=3, horizon=205, offline_episodes=50)
    before = env.reset()[1]["offline_data"]
    result = benchmark(env, [QLearning, "ucbvi"], runs=3, out=tmp_path)
    assert env.reset()[1]["offline_data"] == before
    replays = [load_result(tmp_path).replay("ucbvi", run) for run in range(2)]
    assert [replay.regret[-1] for replay in replays] == result.regret["ucbvi"][:2].tolist()
    assert (replays[0].instance.rewards != replays[1].instance.rewards).all()
    assert replays[0].to_frame()["step"][:12].to_list() == [*range(10), 0, 1]
    assert result.replay("QLearning").regret[-1] == result.regret["QLearning"].max()
    assert {path.name for path in (result.folder / "tensorboard").iterdir()} == {"QLearning", "ucbvi"}


@pytest.mark.usefixtures("blank_plots")
def test_a_sweep_and_the_bike_suite(cli, tmp_path):
    grid = 'scenario = "mdp-tight"\nagents = ["min-ucbvi"]\nruns = 5\nhorizon = 500\ntransition_bound = [0.1, 1]'
    (tmp_path / "grid.toml").write_text(grid)
    assert cli("sweep", tmp_path / "grid.toml", "--out", tmp_path / "out", "--jobs", 1).status == 0
    tight, unbounded = load_sweep(tmp_path / "out").sort("transition_bound")["mean_regret"]
    assert tight < unbounded
    suite = run_suite(tasks="bikes", runs=1, horizon=60, jobs=1)
    assert (len(suite.tasks), suite.reference.partition("[")[0]) == (52, "ucbvi")
    assert "The depot and its costs are invented" in repr(suite)


def started(name):
    agent = make_agent(name)
    agent.reset(make_mdp().reset()[1])
    return agent


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: benchmark(make_mdp(), ["ucbvi"], batch=10), "batch is for bandits"),
        (lambda: started("ucbvi").update(0, 1.0), r"call observe\("),
        (lambda: started("ucbvi").act(3), r"\(step, state\), not 3"),
        (lambda: started("ucbvi").act([0, -1]), r"\(step, state\)"),
        (lambda: started("ucbvi").act([10, 0]), "episode has ended"),
        (lambda: make_agent("ucbvi", span_bonus=-1), "span_bonus must be a number at least 0"),
        (lambda: run_suite(tasks="trains"), "unknown tasks 'trains'"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()


@pytest.mark.parametrize(
    ("bound", "changes", "is_marked"),
    [("oracle", {}, True), ("oracle", {"bias_scale": 2}, True), ("oracle", {"bias_bound": 1}, False), (1, {}, False)],
)
def test_an_instance_with_the_true_shifts_as_its_bound_is_hindsight(bound, changes, is_marked):
    tables = {"rewards": [[0, 1]], "offline_rewards": [[0, 0.5]], "episode_length": 2}
    env = make_mdp(scenario=MDPInstance(np.ones((1, 2, 1)), **tables, bias_bound=bound), horizon=4, **changes)
    note = benchmark(env, ["min-ucbvi"], runs=1).records["min-ucbvi"].note
    assert ("hindsight" in str(note)) == is_marked


def test_auto_ucbvi_s_effective_sample_sizes_follow_the_shift():
    beliefs = []
    for shift in (0, 1):
        env = make_mdp(scenario="mdp-tight", shift=shift, n_states=3, n_arms=2, offline_counts=1000, horizon=400)
        beliefs.append(benchmark(env, ["auto-ucbvi"], 1).replay("auto-ucbvi", 0).agent.belief())
    kept, dropped = beliefs
    assert kept.worth.shape == (3, 2)
    # The guard allows 1/(1/m + √t/trust) = 231 at step 401.
    assert 50 < kept.worth.max() <= 231
    # A pair that is seldom played may yet be a replaced one, so it counts for less. The weakest hypothesis is κ = 0.2.
    assert 0.2 <= dropped.worth.min() <= dropped.worth.max() < 1 < kept.worth.min()
    assert (kept.trust, dropped.trust) == pytest.approx((1, 0), abs=0.1)
