import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import CONTEXTUAL_ID, MDP_ID, TABULAR, indices_after, make, make_contextual, make_mdp, reset_info

from agents import MinUCB, agent_names, index_policy, learner, make_agent
from agents.benchmark import benchmark

K_ARMED = agent_names(make())
LINEAR = ["auto-lin-ucb", "lin-min-ucb", "lin-ucb", "lin-greedy", "lin-thompson", "warm-lin-ucb", "lin-arrow-cb"]


def count_reward(state, arm, reward):
    state.memory[arm]["sum"] += reward


def start_at_ten(state):
    state.memory["sum"] = 10


@index_policy(start=start_at_ten, learn=count_reward, memory=["sum"], weight=2.0)
def weighted_sum(state, arm, t, rng):
    return state.options["weight"] * state.memory[arm]["sum"] + t


def env_for(name):
    if name in TABULAR:
        return make_mdp(scenario="mdp-patchy", n_states=3, episode_length=3)
    return make_contextual(scenario="linear-tight") if name in LINEAR else make(scenario="patchy", horizon=200)


def actions_taken(env, agent, seed, duplicate=lambda agent: agent):
    """In 60 steps. At the start and at the 20th, a duplicate takes the agent's place."""
    observation, info = env.reset(seed=seed)
    agent.reset(info, seed=seed)
    actions = []
    for t in range(60):
        if t in (0, 20):
            agent = duplicate(agent)
        actions.append(agent.act(observation))
        following, reward, terminated, _, _ = env.step(actions[-1])
        agent.observe(observation, actions[-1], reward, following, terminated)
        observation = env.reset()[0] if terminated else following
    return actions


def pickled(agent):
    return pickle.loads(pickle.dumps(agent))


@pytest.mark.parametrize("name", agent_names())
def test_a_reset_forgets_the_last_run(name):
    env = env_for(name)
    agent = make_agent(name)
    first = actions_taken(env, agent, 1)
    actions_taken(env, agent, 2)
    assert actions_taken(env, pickled(agent), 1) == first


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize("name", [*agent_names(), "weighted_sum"])
def test_a_duplicate_made_within_a_run_goes_on_as_the_agent_would_have(name, duplicate):
    env = env_for(name)
    agent = weighted_sum() if name == "weighted_sum" else make_agent(name)
    assert actions_taken(env, agent, 1, duplicate) == actions_taken(env, agent, 1)


def test_a_deep_copy_learns_apart_from_the_agent():
    agent = weighted_sum()
    indices_after(agent, reset_info([0, 0], [0, 0], [0, 0]), [(0, 1), (1, 2)])
    twin = copy.deepcopy(agent)
    twin.update(0, 5)
    assert (twin.act(None), agent.act(None)) == (0, 1)


@learner
def idle(env, steps, seed, widths=(8,)):
    pass


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_duplicate_of_a_learner_has_its_own_options(duplicate):
    agent = idle(widths=[4, 4])
    twin = duplicate(agent)
    twin.widths.append(2)
    assert (type(twin), twin.widths, agent.widths) == (idle, [4, 4, 2], [4, 4])


def test_each_env_lists_the_agents_that_play_it():
    assert agent_names(MDP_ID) == agent_names(make_mdp()) == TABULAR
    assert agent_names(CONTEXTUAL_ID) == [*K_ARMED, *LINEAR]
    assert agent_names() == [*K_ARMED, *LINEAR, *TABULAR]


@pytest.mark.parametrize(
    ("agent", "make_env", "advised"),
    [
        (make_agent("ucbvi"), make, "auto-ucb"),
        (make_agent("lin-ucb"), make, "auto-ucb"),
        (make_agent("psrl"), make_contextual, "auto-lin-ucb"),
        (make_agent("mon-ucb"), make_mdp, "auto-ucbvi"),
        (make_agent("lin-arrow-cb"), make_mdp, "auto-ucbvi"),
        (weighted_sum(), make_mdp, "auto-ucbvi"),
    ],
)
def test_an_agent_in_another_kind_of_env_names_one_that_plays_it(agent, make_env, advised):
    env = make_env()
    assert advised in agent_names(env)
    with pytest.raises(ValueError, match=rf"does not play .* such as {advised}\b"):
        agent.reset(env.reset()[1])
    with pytest.raises(ValueError, match="does not play"):
        benchmark(env, [agent], runs=1)


def test_an_option_may_be_called_plays():
    agent = index_policy(lambda state, arm, t, rng: state.options["plays"], plays=3)()
    assert indices_after(agent, reset_info([0, 0], [0, 0], [0, 0]), [(0, 1), (1, 2)]) == [3, 3]


def test_an_info_written_by_hand_may_leave_out_its_kind():
    info = reset_info([0, 0], [0, 0], [0, 0])
    del info["kind"]
    assert indices_after(weighted_sum(), info, [(0, 1), (1, 2)]) == [25, 27]


@pytest.mark.parametrize("name", agent_names())
@pytest.mark.slow
def test_ties_favour_no_arm(name):
    info = reset_info([0] * 3, [0] * 3, [math.inf] * 3, samples=[np.empty(0)] * 3)
    observation = None
    if name in LINEAR:
        info |= {"kind": "contextual", "n_features": 1}
        observation = [1.0]
    elif name in TABULAR:
        _, info = make_mdp(transitions=np.ones((1, 3, 1)), rewards=[[0, 0, 1]], episode_length=1).reset()
        observation = [0, 0]
    agent = make_agent(name)
    choices = []
    for seed in range(600):
        agent.reset(info, seed=seed)
        for arm in range(3):
            agent.observe(observation, arm, 1.0, observation, False)
        choices.append(agent.act(observation))
    assert np.bincount(choices) == pytest.approx([200] * 3, abs=46)  # 4 standard deviations


def test_an_agent_and_an_env_with_one_seed_share_no_stream():
    draws = []

    @index_policy(pull_each_arm_first=False)
    def noting(state, arm, t, rng):
        draws.append(rng.standard_normal())
        return 0

    agent = noting()
    env = make(online_means=[0, 0], sigma=1)
    agent.reset(env.reset(seed=7)[1], seed=7)
    noise = [env.step(agent.act(None))[1] for _ in range(100)]
    assert not set(draws) & {*noise, *np.random.default_rng(7).standard_normal(200)}


def test_a_users_policy_has_options_hooks_and_memory():
    agent = pickle.loads(pickle.dumps(weighted_sum(weight=3)))
    assert indices_after(agent, reset_info([0, 0], [0, 0], [0, 0]), [(0, 1), (1, 2), (0, 4)]) == [49, 40]


def test_deferred_pulls_spread_a_batch_and_count_once():
    agent = MinUCB()
    agent.reset(reset_info([0] * 4, [0] * 4, [math.inf] * 4), seed=0)
    arms = []
    for _ in range(100):
        arms.append(agent.act(None))
        agent.defer(arms[-1])
    for arm in arms:
        agent.update(arm, 0.0)
    assert np.bincount(arms).tolist() == [25] * 4
    agent.act(None)
    assert agent.indices == pytest.approx([math.sqrt(2 * math.log(4 * 4 * 101**3) / 25)] * 4)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: make_agent("minucb"), "did you mean 'min-ucb'"),
        (lambda: make_agent("min-ucb", deltas=1), "no option 'deltas'"),
        (lambda: make_agent("min-ucb", delta=2), "delta must be"),
        (lambda: make_agent("min-ucb", level="cubic"), "unknown level 'cubic'"),
        (lambda: make_agent("ucb1", delta=0.1), "no effect"),
        (lambda: make_agent("epsilon-greedy", epsilon="lots"), "epsilon must be"),
        (lambda: make_agent("ada-ucb", anytime="no"), "anytime must be true or false"),
        (lambda: agent_names("OfflineBiasedBandits-v0"), "did you mean 'OfflineBiasedBandit-v0'"),
        (lambda: MinUCB().act(None), "before reset"),
        (lambda: MinUCB().reset({}), "'offline_counts' is missing"),
        (lambda: indices_after(MinUCB(), make().reset()[1], [(-1, 0)]), "out of range"),
        (lambda: indices_after(MinUCB(), make().reset()[1], [(0, math.nan)]), "finite"),
        (lambda: index_policy(lambda arm: 0), r"function of \(state, arm, t, rng\)"),
        (lambda: index_policy(lambda *four: 0, learn=lambda state: 0), r"function of \(state, arm, reward\)"),
        (lambda: weighted_sum(weight="heavy"), "weight must be a number"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import agents", {"numba", "torch", "offline_bandit_env"}),
        ("import offline_bandit_env", {"numba", "torch", "agents", "matplotlib", "polars"}),
        ("from agents.cli import app; app(['list'], standalone_mode=False)", {"numba", "torch", "polars"}),
    ],
)
def test_light_imports_stay_light(code, unwanted):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    assert not unwanted & set(subprocess.check_output(command, text=True).split())
