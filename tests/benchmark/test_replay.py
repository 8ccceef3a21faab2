import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import make

from agents import MinUCB
from agents.benchmark import benchmark, load_result
from offline_bandit_env.wrappers import DelayedRewards

SAMPLES = Path(__file__).parent.parent / "samples"


class Mine(MinUCB):
    pass


def test_a_delayed_reward_stands_beside_its_own_pull():
    env = make(scenario="mixed", horizon=50)
    prompt, late = (benchmark(each, ["uniform"], runs=1).replay("uniform") for each in (env, DelayedRewards(env, 7)))
    assert prompt.to_frame().equals(late.to_frame())


def test_the_worst_run_round_by_round():
    result = benchmark(make(scenario="tight", horizon=60), ["ucb1"], runs=9)
    replay = result.replay("ucb1")
    frame = replay.to_frame()
    assert frame["cumulative_regret"][-1] == result.regret["ucb1"].max()
    assert replay.seed == result.seeds[replay.run]
    assert frame["index_0"].null_count() == 4  # the opening pulls
    rewards = frame[:49].filter(arm="2")["reward"]
    assert frame["index_2"][49] == pytest.approx(rewards.mean() + math.sqrt(2 * math.log(50) / len(rewards)))
    assert [panel.get_ylabel() for panel in replay.plot().axes][::2] == ["Pulls", "Index"]


def test_an_agent_with_no_index_in_batches():
    result = benchmark(make(horizon=60), ["epsilon-greedy"], runs=3, batch=7)
    replay = result.replay("epsilon-greedy", 1)
    assert replay.to_frame().columns == ["round", "arm", "reward", "cumulative_regret"]
    assert (replay.regret[-1], len(replay.plot().axes)) == (result.regret["epsilon-greedy"][1], 2)


def test_a_loaded_result_rebuilds_what_is_built_in_and_asks_for_the_rest(tmp_path):
    agents = {"bold": "min-ucb[level=log-t]", "mine": Mine(level_scale=0.01)}
    fresh = benchmark(make(scenario="mixed", n_arms=3, bias_bound="inf", horizon=90), agents, runs=4, out=tmp_path)
    loaded = load_result(tmp_path)
    assert np.array_equal(*(result.replay("bold").actions for result in (fresh, loaded)))
    with pytest.raises(ValueError, match="give that agent as agent="):
        loaded.replay("mine")
    assert loaded.replay("mine", agent=agents["mine"]).regret[-1] == fresh.regret["mine"].max()
    with pytest.raises(ValueError, match="is not the one that made this result"):
        loaded.replay("mine", agent="uniform")
    own = benchmark(make(scenario=lambda rng: make().unwrapped.instance, horizon=9), ["uniform"], runs=1)
    with pytest.raises(ValueError, match="give that env as env="):
        pickle.loads(pickle.dumps(own)).replay("uniform")


@pytest.mark.parametrize("sample", ["result-v2-auto-ucb.json", "result-v3-ada-ucb.json", "result-v4.json"])
def test_a_stored_result_replays_with_the_options_that_it_was_played_with(sample):
    result = load_result(SAMPLES / sample)
    for label, regrets in result.regret.items():
        assert [result.replay(label, run).regret[-1] for run in range(2)] == pytest.approx(regrets)


def test_a_version_2_result_gets_the_options_that_came_later(tmp_path):
    document = json.loads((SAMPLES / "result-v3-ada-ucb.json").read_text()) | {"version": 2}
    for fields in document["agents"].values():
        fields |= fields.pop("metrics")
        del fields["options"]["rounds_left"]
    (tmp_path / "result.json").write_text(json.dumps(document))
    result = load_result(tmp_path)
    assert result.replay("ada-ucb").regret[-1] == pytest.approx(result.regret["ada-ucb"].max())


def test_a_version_3_result_of_auto_ucbvi_explores_to_the_end():
    result = load_result(SAMPLES / "result-v3-auto-ucbvi.json")
    replays = [result.replay("auto-ucbvi", run) for run in range(2)]
    assert [replay.regret[-1] for replay in replays] == pytest.approx(result.regret["auto-ucbvi"])
    assert not replays[0].agent.rounds_left


def test_a_result_on_the_earlier_riverswim_opens_and_is_not_replayed_on_todays():
    result = load_result(SAMPLES / "result-v3-riverswim.json")
    assert result.regret["min-ucbvi"].tolist() == [0, 0]  # so the regret would not tell the two chains apart
    with pytest.raises(ValueError, match="earlier riverswim"):
        result.replay("min-ucbvi")


def test_a_result_of_a_linear_agent_that_did_not_scale_opens_and_is_not_replayed():
    file = SAMPLES / "result-v3-auto-lin-ucb.json"
    result = load_result(file)
    stored = json.loads(file.read_text())["agents"]["auto-lin-ucb"]
    assert result.regret["auto-lin-ucb"].tolist() == stored["metrics"]["regret"]
    with pytest.raises(ValueError, match="auto-lin-ucb did not yet scale its features"):
        result.replay("auto-lin-ucb")


def test_a_stored_name_is_never_imported(tmp_path):
    document = json.loads((SAMPLES / "result-v4.json").read_text())
    document["agents"]["ada-ucb"]["policy"] = "agents:AdaUCB"
    (tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="give that agent as agent="):
        load_result(tmp_path).replay("ada-ucb")


@pytest.mark.slow
def test_a_loaded_result_rebuilds_a_built_in_learner(tmp_path):
    fresh = benchmark(make(horizon=12), {"net": "dqn[width=4,batch_size=2]"}, runs=1, out=tmp_path)
    assert load_result(tmp_path).replay("net").regret[-1] == fresh.regret["net"][0]


def test_bad_replays():
    with pytest.raises(ValueError, match=r"release 0\.1\.0"):
        load_result(SAMPLES / "result-v1.json").replay("uniform")
    result = benchmark(make(horizon=20), ["uniform"], runs=3)
    with pytest.raises(ValueError, match="run"):
        result.replay("uniform", 3)
    with pytest.raises(ValueError, match="with 20 rounds"):
        result.replay("uniform", env=make())
    with pytest.raises(ValueError, match="up to 1,000,000 rounds"):
        benchmark(make(horizon=10**6 + 1), ["min-ucb"], runs=1).replay("min-ucb")


def test_a_stored_result_with_no_regret_opens():
    result = load_result(SAMPLES / "result-v4-control.json")
    assert result.mean_return["pushing"].tolist() == [10, 10]  # CartPole falls in ten steps on both seeds
    assert result.curve("pushing", "odd seed")[0][-1] == 0.5


def test_a_version_3_run_of_the_earlier_auto_dqn_is_not_replayed(tmp_path):
    document = json.loads((SAMPLES / "result-v3-ada-ucb.json").read_text())
    document["agents"]["ada-ucb"] |= {"policy": "dqn", "options": {"log": "auto"}}
    (tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="judged the log by an earlier rule"):
        load_result(tmp_path).replay("ada-ucb")
