import subprocess
import sys
import textwrap

import gymnasium as gym
import numpy as np
import pytest
from helpers import make, make_mdp
from sb3_contrib import RecurrentPPO

from agents import learner
from agents.benchmark import benchmark
from agents.rl import SB3Agent

QUICK = "offline_steps=200,online_steps=20,learning_rate=0.01,width=32"


def regret_of(env, agent):
    return benchmark(env, {"agent": agent}, runs=1).regret["agent"][0]


@pytest.mark.parametrize(
    ("penalties", "limit"), [([-1000], 10), ([-1000, -200, -50, -15, -4], 25), ([], 10)], ids=["one", "graded", "a pit"]
)
def test_great_penalties_do_not_hide_the_other_rewards(penalties, limit):
    rng = np.random.default_rng(0)
    rewards = np.vstack([rng.permuted(np.tile([0, 0.3, 0.6, 1], (5, 1)), axis=1), [-1000] * 4])
    transitions = np.tile([0.2] * 5 + [0], (6, 4, 1))
    worst = rewards.argmin(axis=1)
    for state, penalty in enumerate(penalties):
        rewards[state, worst[state]] = penalty
    if not penalties:
        transitions[0, worst[0]] = np.eye(6)[5]
    tables = {"transitions": transitions, "rewards": rewards, "offline_rewards": rewards}
    env = make_mdp(**tables, episode_length=4, offline_episodes=500, horizon=200)
    # A choice among the other actions at random would cost about 100.
    assert regret_of(env, f"dqn[log=prefill,{QUICK},warm_eps=0,exploration_final_eps=0]") < limit


def test_nor_does_it_without_a_log():
    # The second state is never reached. Any action but the last costs at least 0.4.
    stay = np.tile(np.eye(2)[:, None], (1, 4, 1))
    rewards = [[0, 0.3, 0.6, 1], [-1000, 0, 0, 0]]
    env = make_mdp(transitions=stay, rewards=rewards, episode_length=2, sigma=0.1, horizon=400)
    assert regret_of(env, "dqn[online_steps=200,width=16,learning_rate=0.01]") < 50


@pytest.mark.parametrize("trap", [True, False], ids=["a trap", "a toll"])
def test_a_penalty_still_outweighs_what_an_episode_can_earn(trap):
    # Action 1 leads to state 1. That is a trap one time in five, or it pays 1 a step after a toll.
    transitions = np.tile(np.eye(2)[:, None], (1, 2, 1))
    transitions[0, 1] = [0.8, 0.2] if trap else [0, 1]
    rewards = [[0, 1], [-1000, -1000]] if trap else [[0, -1000], [1, 1]]
    tables = {"transitions": transitions, "rewards": rewards, "offline_rewards": rewards}
    env = make_mdp(**tables, episode_length=6, sigma=0.1, offline_episodes=100, log_epsilon=1, horizon=12)
    assert regret_of(env, f"dqn[log=prefill,{QUICK},target_steps=20,warm_eps=0,exploration_final_eps=0]") < 20


@pytest.mark.parametrize("log", ["ignore", "prefill"])
def test_a_bandits_rewards_may_lie_far_from_zero(log):
    means = 1000 + np.array([0, 0, 1, 0])
    env = make(online_means=means, offline_means=means, offline_counts=50, sigma=0.25, horizon=300)
    assert regret_of(env, f"dqn[log={log},{QUICK},online_steps=100]") < 60  # at random, it would be 225


def test_auto_keeps_a_right_log_under_a_time_limit():
    # The log's episodes earn far more than two steps can, which is no shortfall.
    tables = {"transitions": np.ones((1, 2, 1)), "rewards": [[0, 1]], "offline_rewards": [[0, 1]]}
    env = make_mdp(**tables, episode_length=10, sigma=0.1, offline_episodes=50, horizon=78, max_episode_steps=2)
    assert regret_of(env, f"dqn[log=auto,{QUICK},target_steps=20,exploration_final_eps=0]") == 0


@learner
def restarts(env, steps, seed, after=1, times=10**6):
    for _ in range(times):
        env.reset()
        for _ in range(after):
            env.step(0)
    env.reset()
    while True:
        if env.step(0)[2]:
            env.reset()


def test_few_steps_may_lie_in_abandoned_episodes_however_many_those_are():
    rewards = np.zeros((200, 1, 2))
    rewards[100:, 0, 1] = 1  # action 0 loses 1 in each step of an episode's second half
    env = make_mdp(transitions=np.ones((1, 2, 1)), rewards=rewards, horizon=1000)
    with pytest.raises(ValueError, match="hold 200 of the run's 1,000 steps"):
        regret_of(env, restarts(after=100))
    assert regret_of(env, restarts(times=30)) == 4 * 100 + 70


def test_a_learner_that_imports_torch_itself_repeats():
    code = """
        from agents import learner
        from agents.benchmark import benchmark
        from offline_bandit_env import OfflineBiasedBanditEnv

        @learner
        def late(env, steps, seed):
            import torch
            for arm in torch.randint(2, (steps,)).tolist():
                env.reset()
                env.step(arm)

        env = OfflineBiasedBanditEnv(online_means=[0, 1], horizon=2000)
        for _ in range(2):
            print(benchmark(env, [late], runs=1).regret["late"][0])
    """
    first, second = subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True).split()
    assert first == second


@pytest.mark.parametrize("seeds", [[None, None], [1, 2]])
def test_a_learners_own_wrappers_draw_from_the_runs_seed(seeds):
    @learner
    def sticky(env, steps, seed, given=None):
        env = gym.wrappers.StickyAction(env, 0.5)
        env.reset(seed=given)
        for step in range(steps):
            if env.step(step % 4)[2]:
                env.reset()

    first, second = (regret_of(make_mdp(horizon=200), sticky(given=seed)) for seed in seeds)
    assert first == second


def test_a_learners_env_fills_one_entry_of_a_vector_env_at_most():
    @learner
    def vectorised(env, steps, seed, entries=1):
        makers = [lambda: gym.wrappers.RecordEpisodeStatistics(env)] * entries
        envs = gym.vector.SyncVectorEnv(makers, autoreset_mode="SameStep")
        envs.reset()
        while True:
            envs.step(np.zeros(entries, dtype=int))

    env = make_mdp(horizon=40)
    assert regret_of(env, vectorised) == regret_of(env, restarts(times=0))
    with pytest.raises(ValueError, match="in several entries of a vector env"):
        regret_of(env, vectorised(entries=4))


@pytest.mark.parametrize("limit", [None, 4])
def test_a_recurrent_model_starts_each_episode_of_an_mdp_afresh(limit):
    env = gym.wrappers.FlattenObservation(make_mdp(horizon=100, max_episode_steps=limit))
    model = RecurrentPPO("MlpLstmPolicy", env, seed=0, policy_kwargs={"lstm_hidden_size": 16})
    for weights in model.policy.parameters():  # large enough for the hidden state to matter
        weights.data *= 8

    @learner
    def predicts(env, steps, seed):
        while True:
            observation, hidden, has_ended = env.reset()[0], None, False
            while not has_ended:
                action, hidden = model.predict(observation, hidden, deterministic=True)
                observation, _, terminated, truncated, _ = env.step(int(action))
                has_ended = terminated or truncated

    assert regret_of(env, SB3Agent(model, deterministic=True)) == regret_of(env, predicts)
