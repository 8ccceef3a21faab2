import itertools
import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import MDP_ID, TAXI, make, make_mdp

from offline_bandit_env import MDPInstance, scenario_names
from offline_bandit_env.mdp.scenarios import depot
from offline_bandit_env.suites import bike_tasks

STAY_OR_MOVE = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
TWO_STATES = {"transitions": STAY_OR_MOVE, "rewards": [[0.1, 0], [1, 0]], "episode_length": 3}


def log_of(env):
    return env.reset()[1]["offline_data"]


def episode(env, choose, **reset):
    """Each step's observation, reward and info."""
    observation, _ = env.reset(**reset)
    steps, terminated = [], False
    while not terminated:
        observation, reward, terminated, truncated, info = env.step(choose(*observation))
        assert not truncated
        steps.append((observation.tolist(), reward, info))
    return steps


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scenario", scenario_names(MDP_ID))
def test_gymnasiums_checker_has_no_complaint(scenario):
    check_env(make_mdp(scenario=scenario).unwrapped, skip_render_check=scenario != "bikes")


def test_an_episode_worked_out_by_hand():
    env = make_mdp(**TWO_STATES, sigma=0)
    assert env.observation_space == gym.spaces.MultiDiscrete([4, 2])
    # To move at once and stay earns 2. To stay first earns 0.1 + 1, and to move back then gives up that 1.
    steps = episode(env, lambda step, state: [0, 1, 1][step], seed=0)
    assert [(observation, reward) for observation, reward, _ in steps] == [([1, 0], 0.1), ([2, 1], 0), ([3, 0], 0)]
    assert [info["regret"] for *_, info in steps] == pytest.approx([0.9, 0, 1])
    assert episode(env, lambda step, state: 1 - state)[-1][2]["cumulative_regret"] == 0


def test_regret_is_the_loss_against_the_best_of_all_policies_and_in_realised_returns():
    rng = np.random.default_rng(0)
    transitions, rewards, initial = rng.dirichlet([1, 1], (3, 2, 2)), rng.random((3, 2, 2)), np.array([0.3, 0.7])

    def expected_return(policy):
        occupancy, total = initial, 0.0
        for step, actions in enumerate(policy):
            total += occupancy @ rewards[step, [0, 1], actions]
            occupancy = occupancy @ transitions[step, [0, 1], actions]
        return total

    policies = np.reshape(list(itertools.product([0, 1], repeat=6)), (-1, 3, 2))
    returns = [expected_return(policy) for policy in policies]
    env = make_mdp(transitions=transitions, rewards=rewards, initial=initial, sigma=0.1)
    env.reset(seed=0)
    worst, best = policies[np.argmin(returns)], policies[np.argmax(returns)]
    played = [episode(env, lambda step, state: worst[step, state]) for _ in range(3000)]
    regret = np.mean([steps[-1][2]["cumulative_regret"] for steps in played])
    earned = np.mean([sum(reward for _, reward, _ in steps) for steps in played])
    assert regret == pytest.approx(max(returns) - min(returns), abs=0.03)
    assert earned == pytest.approx(min(returns), abs=0.03)
    assert {episode(env, lambda step, state: best[step, state])[-1][2]["cumulative_regret"] for _ in range(50)} == {0}


@pytest.mark.parametrize(
    ("transitions", "rewards"),
    [
        (np.ones((1, 3, 1)), [[0.5, 0, -1e12]]),
        (np.eye(2)[:, None].repeat(2, axis=1), [[0.5, 0], [1e12, -1e12]]),  # in a state that is never reached
        (np.ones((1, 2, 1)), [[1e13 + 0.5, 1e13]]),
    ],
)
def test_a_huge_reward_elsewhere_hides_no_regret(transitions, rewards):
    env = make_mdp(transitions=transitions, rewards=rewards, episode_length=100)
    assert episode(env, lambda *_: 1)[-1][2]["cumulative_regret"] == 100 * 0.5


def test_a_huge_reward_elsewhere_blurs_no_mean_and_hides_no_invalid_bound():
    by_next_state = np.where(STAY_OR_MOVE, [[[0.1], [0.3]], [[0.7], [0.9]]], -1e15)[None]
    instance = MDPInstance(
        STAY_OR_MOVE, by_next_state, episode_length=2, offline_rewards=[[0.1, 0], [0.7, 0.9]], bias_bound=0.1
    )
    assert instance.rewards.tolist() == [[0.1, 0.3], [0.7, 0.9]]
    assert instance.invalid_arms == ("1",)


def test_an_env_is_one_mdp_and_one_log_until_the_problem_seed_changes():
    env, twin = make_mdp(problem_seed=3), make_mdp()
    first = env.reset(seed=0)[1]["offline_data"]
    assert first == env.reset(seed=1)[1]["offline_data"] == log_of(env) != log_of(twin)
    twin.reset(options={"problem_seed": 3})
    assert log_of(twin).transitions() == first.transitions()
    assert episode(env, lambda *_: 0, seed=5) == episode(twin, lambda *_: 0, seed=5) != episode(env, lambda *_: 0)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_envs_carry_the_log(mode):
    envs = gym.make_vec(MDP_ID, 2, vectorization_mode=mode, scenario="mdp-loose")
    _, infos = envs.reset(seed=0)
    for _ in range(12):
        observations, *_ = envs.step(np.array([0, 1]))
    envs.close()
    assert infos["offline_counts"].sum(axis=(1, 2)).tolist() == [20_000] * 2
    assert infos["offline_data"][1] == log_of(make_mdp(scenario="mdp-loose"))
    assert observations[:, 0].tolist() == [1, 1]


@pytest.mark.parametrize(("scenario", "share"), [("mdp-aligned", 0), ("mdp-tight", 0.1), ("mdp-loose", 0.3)])
def test_a_family_keeps_its_bounds_and_the_same_online_mdp(scenario, share):
    instance = make_mdp(scenario=scenario, problem_seed=4).unwrapped.instance
    distance = abs(instance.offline.transitions - instance.online.transitions).sum(axis=-1) / 2
    assert distance.max() == pytest.approx(share)  # some two rows have no state in common
    assert instance.invalid_arms == ()
    assert ((instance.transitions > 0).sum(axis=-1) == 3).all()
    assert (instance.rewards == make_mdp(scenario="mdp-broken", problem_seed=4).unwrapped.instance.rewards).all()


def test_patchy_replaces_a_fifth_of_the_pairs_and_a_small_bound_is_invalid():
    instance = make_mdp(scenario="mdp-patchy", transition_bound=0.01).unwrapped.instance
    changed = instance.offline.mean_rewards[0] != instance.rewards
    assert changed.sum() == 8
    assert instance.invalid_arms == tuple(str(action) for action in np.flatnonzero(changed.any(axis=0)))


def test_bias_scale_leaves_a_missing_bound_missing():
    info = make_mdp(scenario="mdp-loose", bias_scale=2).reset()[1]
    assert (info["bias_bound"][0, 0], info["transition_bound"][0, 0]) == (0.6, 0.6)
    info = make_mdp(**TWO_STATES, bias_scale=0).reset()[1]
    assert (info["bias_bound"][0, 0], info["transition_bound"][0, 0]) == (np.inf, 1)


def test_a_simulated_log_is_whole_episodes_of_the_offline_mdp():
    offline = np.array([[[0.8, 0.2], [0.3, 0.7]], [[0, 1], [1, 0]]])
    env = make_mdp(**TWO_STATES, offline_transitions=offline, offline_episodes=20_000, log_epsilon=0.2)
    info = env.reset()[1]
    log = info["offline_data"].transitions()
    assert (log.observations[:, 0] == np.tile([0, 1, 2], 20_000)).all()
    assert (log.terminated == (log.observations[:, 0] == 2)).all()
    assert (log.observations[1:] == log.next_observations[:-1])[~log.terminated[:-1]].all()
    # At the first step, to move is the best action, so its probability is 0.8 + 0.2/2.
    assert log.actions[::3].mean() == pytest.approx(0.9, abs=0.01)
    assert log.propensities[::3] == pytest.approx(np.where(log.actions[::3], 0.9, 0.1))
    moved = (log.observations[:, 1] == 0) & (log.actions == 1)
    assert log.next_observations[moved, 1].mean() == pytest.approx(0.7, abs=0.01)
    assert log.rewards[moved].std() == pytest.approx(0.5, abs=0.01)
    assert info["offline_transition_counts"][0, 1].tolist() == np.bincount(log.next_observations[moved, 1]).tolist()
    assert info["offline_sample_means"][0, 1] == pytest.approx(log.rewards[moved].mean(), abs=1e-12)


def test_a_huge_log_pickles_small_and_gives_a_subsample_or_a_refusal():
    data = pickle.loads(pickle.dumps(log_of(make_mdp(offline_episodes=10**9))))
    assert len(data) == 10**10
    assert len(pickle.dumps(data)) < 200_000
    with pytest.raises(ValueError, match=r"10,000,000,000 transitions.*max_rows"):
        data.transitions()
    some = data.transitions(max_rows=1005)
    assert (len(some), some.terminated.sum()) == (1000, 100)


@pytest.mark.parametrize("scenario", ["mdp-tight", "riverswim", "bikes"])
def test_a_log_given_as_transitions_is_the_same_log(scenario):
    info = make_mdp(scenario=scenario).reset()[1]
    log = info["offline_data"].transitions()
    again = make_mdp(scenario=scenario, offline_log=log, bias_bound=1, transition_bound=1).reset()[1]
    assert again["offline_data"].transitions() == log
    assert (again["offline_transition_counts"] == info["offline_transition_counts"]).all()
    assert again["offline_sample_means"] == pytest.approx(info["offline_sample_means"])


def test_a_log_of_bare_states_gets_its_steps_from_its_episodes():
    log = {"observations": [0, 1, 0], "actions": [1, 0, 0], "rewards": [0, 1, 3], "next_observations": [1, 1, 0]}
    by_step = np.broadcast_to(STAY_OR_MOVE, (3, 2, 2, 2))
    info = make_mdp(**TWO_STATES | {"transitions": by_step}, offline_log=log | {"truncated": [0, 1, 1]}).reset()[1]
    assert np.argwhere(info["offline_counts"]).tolist() == [[0, 0, 0], [0, 0, 1], [1, 1, 0]]
    assert info["offline_sample_means"][0, 0, 0] == 3


def test_a_frozen_lake_that_has_become_slippery():
    dry = gym.make("FrozenLake-v1", is_slippery=False)
    env = make_mdp(transitions=gym.make("FrozenLake-v1"), offline_transitions=dry.unwrapped.P, log_epsilon=0)
    instance = env.unwrapped.instance
    log = log_of(env).transitions()
    assert env.observation_space.nvec.tolist() == [101, 16]
    assert (log.rewards.reshape(-1, 100).sum(axis=1) == 1).all()
    # The best chance of the goal within the env's 100 steps is known to be 74%.
    env.reset(seed=0)
    returns = [sum(step[1] for step in episode(env, lambda *place: instance.gaps[place].argmin())) for _ in range(400)]
    assert set(returns) == {0, 1}
    assert np.mean(returns) == pytest.approx(0.74, abs=0.06)


def test_the_logging_policy_does_not_stall_where_that_costs_nothing():
    def goals(log_epsilon):
        dry = gym.make("FrozenLake-v1", is_slippery=False)
        env = make_mdp(transitions=gym.make("FrozenLake-v1"), offline_transitions=dry, log_epsilon=log_epsilon)
        log = log_of(env).transitions()
        return log.next_observations[log.rewards == 1, 0]

    assert goals(0).tolist() == [6] * 2000  # the shortest way
    assert len(goals(0.1)) / 2000 == pytest.approx(0.89, abs=0.025)


def test_a_log_starts_where_its_own_lake_does():
    def starts(**arguments):
        log = log_of(make_mdp(transitions=gym.make("FrozenLake-v1"), episode_length=2, **arguments)).transitions()
        return set(log.observations[::2, 1])

    moved = gym.make("FrozenLake-v1", desc=["FFFF", "FHSH", "FFFH", "HFFG"])
    assert starts(offline_transitions=moved) == starts(offline_transitions=moved, initial=np.eye(16)[2]) == {6}
    assert starts(offline_transitions=gym.make("FrozenLake-v1"), initial=np.eye(16)[2]) == {2}


def test_a_taxi_is_its_table_unless_it_has_a_rule_of_its_own():
    taxi = gym.make(TAXI, is_rainy=True)
    taxi.reset(seed=1)
    state = taxi.unwrapped.s
    played = MDPInstance(taxi, episode_length=2)
    assert taxi.unwrapped.s == state
    table = MDPInstance(taxi.unwrapped.P, episode_length=2, initial=taxi.unwrapped.initial_state_distrib)
    assert (table.transitions == played.transitions).all()
    with pytest.raises(ValueError, match=r"state 0 ends some episodes and not others\. Give an initial"):
        MDPInstance(taxi.unwrapped.P, episode_length=2)
    with pytest.raises(ValueError, match="has a rule that its table P lacks"):
        MDPInstance(gym.make(TAXI, fickle_passenger=True))


def test_a_slippery_cliff_pays_one_of_its_own_rewards():
    cliff = gym.make("CliffWalking-v1", is_slippery=True)
    env = make_mdp(transitions=cliff, offline_transitions=cliff, episode_length=1, log_epsilon=1)
    info = env.reset(seed=0)[1]
    # From the start, "down" meets a wall twice and the cliff once, and each leads back to the start.
    steps = [episode(env, lambda *_: 2)[0] for _ in range(600)]
    assert {(*observation, reward) for observation, reward, _ in steps} == {(1, 36, -1), (1, 36, -100)}
    assert np.mean([reward == -100 for _, reward, _ in steps]) == pytest.approx(1 / 3, abs=0.06)
    assert set(info["offline_data"].transitions().rewards) == {-1, -100}
    assert info["sigma"] == pytest.approx(99 * np.sqrt(2 / 9))


def test_an_env_may_be_a_table_alone_or_start_at_random():
    class TableAlone(gym.Env):
        P = gym.make("FrozenLake-v1", is_slippery=False).unwrapped.P

    class StartsAtRandom(TableAlone):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.state = int(self.np_random.integers(2))
            return self.state, {}

        def step(self, action):
            _, self.state, reward, terminated = self.P[self.state][action][0]
            return self.state, reward, terminated, False, {}

    assert MDPInstance(TableAlone(), episode_length=6).transitions[0, 1, 4] == 1
    initial = [0.5, 0.5] + [0] * 14
    assert MDPInstance(StartsAtRandom(), episode_length=6, initial=initial).initial.tolist() == initial
    with pytest.raises(ValueError, match=r"starts at random.*Give initial"):
        MDPInstance(StartsAtRandom(), episode_length=6)


def test_the_shortest_time_limit_holds():
    lake = gym.wrappers.TimeLimit(gym.make("FrozenLake-v1", max_episode_steps=7), 50)
    assert MDPInstance(lake).episode_length == 7


@pytest.mark.parametrize("name", ["offline_log", "offline_rewards", "rewards"])
def test_a_table_alone_is_not_attached_to_a_random_mdp(name):
    log = {"observations": [0], "actions": [1], "rewards": [9], "next_observations": [1]}
    with pytest.raises(ValueError, match=f"{name} needs the MDP that it belongs to: give transitions"):
        make_mdp(**{name: log if name == "offline_log" else np.zeros((10, 4))})


def test_the_cliffs_goal_ends_the_costs():
    env = make_mdp(transitions=gym.make("CliffWalking-v1"), episode_length=20)
    steps = episode(env, lambda *place: env.unwrapped.instance.gaps[place].argmin())
    assert sum(reward for _, reward, _ in steps) == -13


def test_a_log_that_stops_at_the_goal_shows_that_the_goal_is_free():
    log = pd.DataFrame({"observations": [[3, 35]], "actions": 2, "rewards": -1, "next_observations": [[4, 47]]})
    info = make_mdp(
        transitions=gym.make("CliffWalking-v1"), episode_length=20, offline_log=log.assign(terminated=True)
    ).reset()[1]
    assert info["offline_transition_counts"][47, :, 47].tolist() == [1] * 4
    assert info["offline_sample_means"][[35, 47], 2].tolist() == [-1, 0]


def test_a_given_log_stays_with_its_own_mdp():
    env = make_mdp(scenario="mdp-tight", problem_seed=3, offline_log=log_of(make_mdp(problem_seed=3)).transitions())
    env.reset(options={"problem_seed": 4})
    assert (env.unwrapped.instance.rewards == make_mdp(problem_seed=3).unwrapped.instance.rewards).all()


def test_riverswim_has_the_value_of_osbands_chain():
    instance = make_mdp(scenario="riverswim").unwrapped.instance
    assert instance.transitions[[0, 2, 5], 1] == pytest.approx(
        np.array([[0.4, 0.6, 0, 0, 0, 0], [0, 0.05, 0.6, 0.35, 0, 0], [0, 0, 0, 0, 0.4, 0.6]])
    )
    values = np.zeros(6)
    for _ in range(20):
        values = (instance.rewards + instance.transitions @ values).max(axis=1)
    assert values[0] == pytest.approx(3.40, abs=0.005)


def test_the_default_reward_range_does_not_give_away_the_best_mean():
    def ranges(**arguments):
        env = make_mdp(**arguments)
        return np.array([env.reset(options={"problem_seed": seed})[1]["reward_range"] for seed in range(30)]).T

    for lowest, highest in ranges(**TWO_STATES), ranges(scenario="riverswim"):
        assert lowest.max() < 0 < 1 < highest.min()
        assert np.ptp((highest - 1) / (highest - lowest)) > 0.2  # so no fixed share can be taken off again
    assert ranges(**TWO_STATES | {"rewards": [[0.1, -1e6], [1, 0]]})[1].max() < 2
    assert np.unique(ranges(scenario="mdp-tight")).tolist() == [0, 1]


def test_the_depot_against_a_day_worked_out_by_hand():
    # On each of January's 11 days off, the first slot had under 75 rentals and the second about 150.
    instance = depot(month=1, log_month=2, working_day=False)
    assert instance.rewards[0, 0, 3] == pytest.approx((-0.4 * 7 - 0.5 - 0.15 * 7 + 4.8) / 12)
    assert instance.rewards[1, 9, 1] == pytest.approx((1 - 0.4 * 2 - 0.5 - 0.15 * 9 + 4.8) / 12)
    assert instance.transitions[1, 9, 1, 9] == 1
    assert len({(task.problem, task.site) for task in bike_tasks()}) == 52


BAD_LOG = {"observations": [[0, 2]], "actions": [0], "rewards": [1], "next_observations": [[1, 0]]}
ENDS_AT_TIMES = {0: {0: [(1, 1, 0, True)], 1: [(1, 1, 0, False)]}, 1: {0: [(1, 0, 0, False)], 1: [(1, 0, 0, False)]}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"transitions": 0.9 * STAY_OR_MOVE}, r"transitions\[0, 0\] must add up to 1, not 0.9"),
        ({"offline_transitions": 2 * STAY_OR_MOVE - 0.5}, r"offline_transitions\[0, 0, 1\] is negative"),
        ({"transitions": np.full((2, 2, 4), 0.25)}, r"transitions has the shape \(2, 2, 4\)"),
        (
            {"rewards": np.zeros((3, 2))},
            r"shape \(3, 2\), but must have \(states, actions\) = \(2, 2\)",
        ),
        ({"offline_rewards": np.zeros((4, 2, 2))}, "step axis has the length 4, but an episode has 3"),
        ({"rewards": [[0, np.nan], [0, 0]]}, r"rewards\[0, 1\] is NaN"),
        ({"rewards": [[0, 1], [0]]}, "rows of one length"),
        ({"rewards": None}, "transitions need rewards"),
        ({"rewards": STAY_OR_MOVE, "episode_length": None}, r"If that is R\[s, a, s′\], give rewards\[None\]"),
        ({"log_epsilon": 0.1}, "for a log of simulated episodes"),
        ({"transitions": gym.wrappers.ClipReward(gym.make("FrozenLake-v1"), 0, 0.5), "rewards": None}, "ClipReward"),
        ({"episode_length": None}, "give episode_length"),
        ({"initial": [0.5, 0.2]}, "initial must add up to 1"),
        ({"bias_bound": [1, 2, 3]}, r"bias_bound must be one number, or have the shape \(2, 2\)"),
        ({"transition_bound": -1}, "transition_bound is negative"),
        ({"bias_bound": "oracle"}, "only a simulated log"),
        ({"reward_range": (0, 0.5)}, "enclose the mean rewards"),
        ({"offline_episodes": 5}, "needs offline_transitions"),
        ({"offline_log": BAD_LOG}, "row 0 of the log has the state 2, which does not exist"),
        ({"offline_log": BAD_LOG | {"actions": [0, 1]}}, r"actions has the shape \(2,\), .* = \(1,\)"),
        ({"offline_log": BAD_LOG | {"observations": [[0, 1]], "next_observations": [[0, 0]]}}, "one step later"),
        ({"offline_log": BAD_LOG | {"ended": [1]}}, "unknown offline_log key 'ended'"),
        ({"offline_log": BAD_LOG | {"state": [1]}}, "two columns for observations"),
        ({"offline_log": BAD_LOG | {"observations": [[0, 1], [1]]}}, "observations must hold numbers, in rows of one"),
        ({"offline_log": BAD_LOG | {"actions": [[0, 1], [1]]}}, "actions must hold numbers, in rows of one length"),
        ({"arms": 2}, "arms must be a list of the arms' names"),
        ({"arms": "up"}, "arms must be a list of the arms' names"),
        ({"transitions": np.full((2, 3, 3), 1 / 3), "rewards": np.zeros((3, 2))}, "with the action first"),
        ({"offline_log": [0, 1]}, "must be a Minari dataset"),
        ({"scenario": "mdp-tight"}, "beside a scenario"),
        ({"n_states": 3}, "for the random scenarios"),
        ({"transitions": gym.make("CartPole-v1"), "rewards": None}, "no table P"),
        ({"transitions": {0: {0: [(1, 5, 0, False)]}}, "rewards": None}, "must list"),
        ({"transitions": {0: {0: [(1, 0, 0, False)], 1: []}}, "rewards": None}, r"\[0, 1\] must add up to 1, not 0"),
        ({"transitions": ENDS_AT_TIMES, "rewards": None}, "state 1 ends some episodes and not others"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make_mdp(**TWO_STATES | arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_states": 10**5},
        {"transitions": np.broadcast_to(1e-5, (10**5, 2, 10**5)), "rewards": [[0, 0]], "episode_length": 2},
        {"transitions": np.full((1, 2000, 1), 1), "rewards": np.zeros((1, 2000)), "episode_length": 10_000},
    ],
)
def test_a_table_past_the_limit_is_refused_before_it_is_made(arguments):
    tracemalloc.start()
    with pytest.raises(ValueError, match="limit of 10,000,000"):
        make_mdp(**arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_a_family_of_ones_own_and_a_scenario_in_the_wrong_env():
    env = make_mdp(scenario=lambda rng: MDPInstance(STAY_OR_MOVE, rng.random((2, 2)), episode_length=2), sigma=2)
    first = env.unwrapped.instance.rewards
    assert env.reset(options={"problem_seed": 1})[1]["sigma"] == 2
    assert (env.unwrapped.instance.rewards != first).all()
    with pytest.raises(ValueError, match="it is for OfflineBiasedMDP-v0"):
        make(scenario="riverswim")
