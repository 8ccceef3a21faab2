"""Logs of toy-text envs as people keep them, for the MDP env's `offline_log`."""

import copy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import make_mdp

# On the dry lake: right and down into the hole 5; along the top and down to the goal; and one step that is cut off.
WALKS = {
    "observations": [0, 1, 0, 1, 2, 6, 10, 14, 0],
    "actions": [2, 1, 2, 2, 1, 1, 1, 2, 1],
    "rewards": [0, 0, 0, 0, 0, 0, 0, 1, 0],
    "next_observations": [1, 5, 1, 2, 6, 10, 14, 15, 4],
    "terminated": [0, 1, 0, 0, 0, 0, 0, 1, 0],
}


def dry_lake(**arguments):
    return gym.make("FrozenLake-v1", is_slippery=False, **arguments)


def info_of(log, episode_length=8):
    return make_mdp(transitions=dry_lake(), episode_length=episode_length, offline_log=log).reset()[1]


def test_a_log_that_ends_early_is_listed_as_the_env_would_play_it():
    env = make_mdp(transitions=dry_lake(), episode_length=8, offline_log=WALKS)
    observation, info = env.reset(seed=0)
    log = info["offline_data"].transitions()
    assert (len(info["offline_data"]), len(log)) == (9, 8 + 8 + 1)
    assert log.truncated.tolist() == [False] * 16 + [True]
    for row, action in enumerate(log.actions):
        assert observation.tolist() == log.observations[row].tolist()
        observation, reward, terminated, *_ = env.step(action)
        assert observation.tolist() == log.next_observations[row].tolist()
        assert (reward, terminated) == (log.rewards[row], log.terminated[row])
        if terminated:
            observation, _ = env.reset()
    assert info_of(log)["offline_data"].transitions() == log


def test_max_rows_counts_the_steps_after_an_early_end():
    many = {name: np.tile(column[:8], 2000) for name, column in WALKS.items()}
    data = info_of(many, episode_length=5000)["offline_data"]
    some = data.transitions(max_rows=12_000)
    assert (len(some), some.terminated.sum()) == (10_000, 2)
    assert set(some.actions[100:200]) == {0, 1, 2, 3}
    with pytest.raises(ValueError, match=r"20,000,000 transitions.*max_rows"):
        data.transitions()


USUAL = "state,action,reward,next_state,done\n0,1,0,4,False\n4,2,0.5,5,True\n0,2,0,1,False\n"


@pytest.mark.parametrize(
    "text",
    [
        USUAL,
        USUAL.replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;;;\r\n",
        "Walks of May\n\n" + USUAL.replace("next_state", "Next State").replace("True", "1").replace("False", "0"),
        "day,state,action,reward,next_state,done\nMon,0,1,0,4,no\nMon,4,2,0.5,5,yes\nTue,0,2,0,1,no\n",
        ",obs,action,reward,next_obs\n0,0,1,0,4\n1,4,2,0.5,5\n2,0,2,0,1\n",  # with an index, and no flag at the hole
    ],
)
def test_a_file_with_the_usual_headings(text, tmp_path):
    path = tmp_path / "walks.csv"
    path.write_bytes(text.encode())
    data = info_of(path, episode_length=3)["offline_data"]
    log = data.transitions()
    assert log.next_observations.tolist() == [[1, 4], [2, 5], [3, 5], [1, 1]]
    assert log.rewards.tolist() == [0, 0.5, 0, 0]
    assert (log.terminated.tolist(), log.truncated.tolist()) == ([0, 0, 1, 0], [0, 0, 0, 1])
    if text == USUAL:
        assert info_of(pd.read_csv(path), episode_length=3)["offline_data"] == data


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.5", "half", "line 3: the column 'reward' needs a number; found 'half'"),
        ("0.5", "", "line 3 has no reward"),
        ("0.5", '"1,500"', "line 3: cannot tell a decimal mark"),
        ("0.5", "0,5", "line 3: has more cells than the header"),
        ("5,True", "0,True", "line 3 ends an episode in state 0, which ends none"),  # the state after the reset
        ("0,2,0,1,", "0,2,0,1,False\n1,2,0,2,False\n2,2,0,3,True\n0,2,0,1,True\n0,1,0,4,", "line 7 ends an .* state 1"),
        ("0,2,0,1,", "0,2,0,1,False\n1,1,0,5,False\n5,2,0,6,", "line 6 goes on from state 5, in which episodes end"),
        ("0,2,0,1,", "0,2,0,1,False\n2,2,0,3,", "line 5 starts in state 2, which the row before it did not reach"),
    ],
)
def test_a_wrong_row_is_named(old, new, cause, tmp_path):
    path = tmp_path / "walks.csv"
    path.write_text(USUAL.replace(old, new))
    with pytest.raises(ValueError, match=cause):
        info_of(path)


def walked(env, steps, copies=1, mode="NextStep"):
    """Every step of random walks in a vector env, by time, and whether each is a real one if there is one walk."""
    envs = gym.vector.SyncVectorEnv([lambda: copy.deepcopy(env)] * copies, autoreset_mode=mode)
    observation, _ = envs.reset(seed=0)
    rows = []
    for action in np.random.default_rng(0).integers(4, size=(steps, copies)):
        next_observation, reward, terminated, truncated, _ = envs.step(action)
        rows += zip(observation, action, reward, next_observation, terminated, truncated, strict=True)
        observation = next_observation
    log = pd.DataFrame(rows, columns=[*WALKS, "truncated"])
    return log, ~(log.terminated | log.truncated).shift(fill_value=False)


def test_the_rows_of_an_autoreset_are_left_out():
    log, is_real = walked(dry_lake(max_episode_steps=8), 400)
    assert log.truncated.sum() > 10
    info = info_of(log)
    assert len(info["offline_data"]) == is_real.sum()
    assert info["offline_data"] == info_of(log[is_real])["offline_data"]
    assert not info["offline_transition_counts"][[5, 7, 11, 12, 15], :, 0].any()
    as_done = log.drop(columns=["terminated", "truncated"]).assign(done=log.terminated | log.truncated)
    assert info_of(as_done)["offline_data"].transitions() == info["offline_data"].transitions()


def test_so_are_those_of_a_log_with_no_flags_and_of_the_mdp_envs_own_steps():
    log, is_real = walked(dry_lake(), 200)
    assert len(info_of(log.drop(columns=["terminated", "truncated"]))["offline_data"]) == is_real.sum() < 200
    log, _ = walked(make_mdp(scenario="mdp-tight"), 33)
    assert len(make_mdp(scenario="mdp-tight", offline_log=log).reset()[1]["offline_data"]) == 30


def test_a_log_may_be_of_a_lake_with_other_holes():
    log, is_real = walked(dry_lake(desc=["SFHF", "FFFH", "FFFH", "HFFG"]), 400)
    counts = info_of(log[is_real], episode_length=100)["offline_transition_counts"]
    assert counts[2, :, 2].tolist() == [1] * 4  # the old hole keeps the agent
    assert counts[5, :, [4, 9, 6, 1]].diagonal().all()  # and the new one does not


def starts_anywhere():
    return dry_lake(desc=["SSSS"] * 4, max_episode_steps=5)


def test_resets_are_left_out_where_an_episode_may_start_in_any_state():
    log, is_real = walked(starts_anywhere(), 120)
    for rows in log, log[is_real]:
        assert len(make_mdp(transitions=starts_anywhere(), offline_log=rows).reset()[1]["offline_data"]) == 100


@pytest.mark.parametrize("lake", [starts_anywhere, lambda: dry_lake(desc=["SFFF"] + ["FFFF"] * 3, max_episode_steps=5)])
def test_the_logs_of_a_vector_env_are_read_or_refused_by_row(lake):
    by_time, _ = walked(lake(), 62, copies=4)
    with pytest.raises(ValueError, match=r"row \d+ of the log starts in state .* each env together"):
        make_mdp(transitions=lake(), offline_log=by_time)
    by_env = by_time.iloc[np.arange(248).reshape(62, 4).T.ravel()]
    assert len(make_mdp(transitions=lake(), offline_log=by_env).reset()[1]["offline_data"]) == 4 * 52
    with pytest.raises(ValueError, match=r"row \d*[49] of the log ends an episode .*final_obs"):
        make_mdp(transitions=lake(), offline_log=walked(lake(), 60, mode="SameStep")[0])


def test_a_misspelt_column_is_named_and_done_may_stand_beside_terminated():
    log, _ = walked(dry_lake(max_episode_steps=4), 100)
    with pytest.raises(ValueError, match="'trunc'; did you mean 'truncated'"):
        info_of(log.rename(columns={"truncated": "trunc"}))
    with_done = log.drop(columns="truncated").assign(done=log.terminated | log.truncated, time=0)
    assert info_of(with_done)["offline_data"].transitions() == info_of(log)["offline_data"].transitions()
    with pytest.raises(ValueError, match=r"in rows of one length$"):
        info_of(WALKS | {"actions": [[0, 1], [1]]})


def test_a_short_log_may_be_of_a_lake_whose_holes_and_goal_have_gone():
    filled = dry_lake(desc=["SFFF", "FFFF", "FFFF", "GFFF"])
    info = make_mdp(transitions=filled, offline_log=WALKS).reset()[1]
    assert len(info["offline_data"]) == 9
    assert info["offline_transition_counts"][5, :, 5].tolist() == [1] * 4
    expert = {name: column[2:8] * 3 for name, column in WALKS.items()}
    assert make_mdp(transitions=filled, offline_log=expert).reset()[1]["offline_sample_means"][14, 2] == 1


@pytest.mark.parametrize("episode_length", [4, 9])
def test_an_export_is_read_back_with_other_holes_and_longer_episodes(episode_length):
    old = dry_lake(desc=["SFHF", "FFFH", "FFFH", "HFFG"])
    info = make_mdp(transitions=dry_lake(), offline_transitions=old, episode_length=4, log_epsilon=1).reset()[1]
    again = info_of(info["offline_data"].transitions(), episode_length)
    assert (again["offline_transition_counts"] == info["offline_transition_counts"])[[0, 1, 2, 4, 5, 6, 9]].all()
    assert len(again["offline_data"]) == 8000
