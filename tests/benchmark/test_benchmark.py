import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import make
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from agents import MinUCB
from agents.benchmark import benchmark, jobs, load_result

SAMPLES = Path(__file__).parent.parent / "samples"


class Always:
    def __init__(self, arm=1):
        self.arm, self.received = arm, []

    def reset(self, info, seed=None):
        self.received.append(set(info))

    def act(self, observation):
        return self.arm

    def update(self, action, reward):
        self.received.append(type(reward))


@pytest.fixture(scope="module")
def result():
    return benchmark(make(scenario="tight", horizon=500), ["min-ucb", "thompson"], runs=30)


def test_regret_share_and_curve_of_a_fixed_arm():
    result = benchmark(make(horizon=200), {"worse": Always(1), "best": Always(0)}, runs=3)
    table = result.to_frame()
    assert table["agent"].to_list() == ["best", "worse"]
    assert table["difference"].to_list() == pytest.approx([0, 60])
    assert table["best_arm_share"].to_list() == [1, 0]
    assert result.curve("worse")[0] == pytest.approx(0.3 * result.rounds)


def test_an_agent_gets_the_reset_info_and_rewards_but_no_regret():
    spy = benchmark(make(horizon=2), [Always], runs=1).replay("Always").agent
    keys = {"offline_data", "offline_counts", "offline_sample_means", "bias_bound", "sigma", "horizon", "reward_law"}
    assert spy.received == [keys | {"kind"}, float, float]


@pytest.mark.slow
def test_the_paired_interval_agrees_with_scipy(result):
    expected = stats.ttest_rel(result.regret["min-ucb"], result.regret["thompson"]).confidence_interval()
    comparison = result.compare("min-ucb", "thompson")
    assert (comparison.low, comparison.high) == pytest.approx(tuple(expected))


def test_a_band_pooled_from_unequal_pieces_agrees_with_scipy():
    result = benchmark(make(scenario="tight", horizon=500), ["min-ucb"], runs=30)
    _, low, high = result.curve("min-ucb")
    expected = stats.ttest_1samp(result.regret["min-ucb"], 0).confidence_interval()
    assert (low[-1], high[-1]) == pytest.approx(tuple(expected))


def test_seeds_never_overlap_and_more_runs_extend_fewer():
    assert jobs.run_seeds(0, jobs.MAX_RUNS)[-1] < jobs.run_seeds(1, 1)[0]
    assert jobs.run_seeds(3, 10)[:4] == jobs.run_seeds(3, 4)


def test_agents_by_text():
    labels = ["min-ucb[level=log-t,level_scale=2]", "agents:MinUCB[delta=0.1]"]
    env = make(scenario="figure-2", horizon=500)
    by_text = benchmark(env, ", ".join(labels), runs=2)
    by_object = benchmark(env, {"a": MinUCB(level="log-t", level_scale=2), "b": MinUCB(delta=0.1)}, runs=2)
    assert list(by_text.regret) == labels
    assert np.array_equal(list(by_text.regret.values()), list(by_object.regret.values()))
    assert set(by_text.to_frame()["level"]) == {"2 ln t", "ln(4Kt³/0.1)"}


@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots")
def test_a_second_run_into_a_folder_leaves_the_first_whole(tmp_path):
    env = make(horizon=100, bias_bound="inf")
    first = benchmark(env, {"../a": "min-ucb", "..|a": "thompson"}, runs=3, out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    benchmark(env, ["ucb1"], runs=1, out=tmp_path)
    assert {path: path.read_bytes() for path in before} == before
    assert load_result(tmp_path / "run-001").to_frame().equals(first.to_frame())
    assert list(load_result(tmp_path).regret) == ["ucb1"]
    assert len({path.parent for path in tmp_path.glob("run-*/tensorboard/*/events*")}) == 3


@pytest.mark.usefixtures("blank_plots")
def test_tensorboard_reads_the_curve_the_band_and_the_settings(tmp_path):
    result = benchmark(make(horizon=100, bias_bound=np.inf), ["thompson"], runs=5, out=tmp_path)
    events = EventAccumulator(str(tmp_path / "run-001/tensorboard/thompson")).Reload()
    tags = ["regret/mean", "regret_uncertainty/low", "regret_uncertainty/high"]
    assert min(events.Tags()["scalars"], key=lambda tag: tag.replace("_", "/")) == "regret/mean"  # TensorBoard's order
    for tag, edge in zip(tags, result.curve("thompson"), strict=True):
        assert [point.step for point in events.Scalars(tag)] == list(range(1, 101))
        assert [point.value for point in events.Scalars(tag)] == pytest.approx(edge, rel=1e-6)
    session = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(session).hparams
    assert (hparams["bias_bound"].string_value, hparams["runs"].number_value) == ("inf", 5)
    assert events.PluginTagToContent("custom_scalars")


@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots")
def test_each_column_of_hparams_has_one_type_over_all_the_runs_of_a_folder(tmp_path):
    cases = [(0.1, 1), (np.inf, [1, 2, 1, 2]), ("5%", 2)]
    for bound, sigma in cases:
        benchmark(make(horizon=9, bias_bound=bound, sigma=sigma), ["uniform"], runs=1, out=tmp_path)
    columns = {}
    for folder in sorted(tmp_path.glob("run-*/tensorboard/uniform")):
        session = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        for name, value in metadata.parse_session_start_info_plugin_data(session).hparams.items():
            columns.setdefault(name, []).append(getattr(value, value.WhichOneof("kind")))
    assert columns["bias_bound"] == ["0.1", "inf", "5%"]
    assert (columns["sigma"], columns["sigma (text)"]) == ([1, 2], ["[1, 2, 1, 2]"])


@pytest.mark.usefixtures("blank_plots")
def test_two_output_folders_get_a_row_each_in_hparams(tmp_path):
    groups = set()
    for out in (tmp_path / "a/results", tmp_path / "b/results"):
        benchmark(make(horizon=9), ["uniform"], runs=2, out=out)
        session = EventAccumulator(str(out / "run-001/tensorboard/uniform")).Reload().PluginTagToContent("hparams")
        groups.add(metadata.parse_session_start_info_plugin_data(session[metadata.SESSION_START_INFO_TAG]).group_name)
    assert len(groups) == 2


@pytest.mark.parametrize(("field", "value"), [("regret", [1, 2]), ("curve_mean", [1]), ("regret", [1, None, 3])])
def test_a_result_with_damaged_arrays_is_refused(tmp_path, field, value):
    document = json.loads((SAMPLES / "result-v1.json").read_text())
    document["agents"]["uniform"][field] = value
    (tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"cannot read the result.*'uniform'"):
        load_result(tmp_path)


def test_labels_stay_text_in_the_plot_and_its_pdf_has_no_type_3_font(tmp_path):
    figure = benchmark(make(horizon=9), {r"$\oops$": "uniform", "_hidden": "uniform"}, runs=2).plot()
    assert {text.get_text() for text in figure.legends[0].get_texts()} == {r"$\oops$", "_hidden"}
    figure.savefig(tmp_path / "figure.pdf")
    assert b"/CIDFontType2" in (pdf := (tmp_path / "figure.pdf").read_bytes())
    assert b"/Type3" not in pdf


def test_a_stored_version_1_result_opens():
    result = load_result(SAMPLES / "result-v1.json")
    assert result.regret["uniform"] == pytest.approx([4.5] * 3)  # 15 of 20 pulls lose 0.3
    assert result.settings["scenario"] == "figure-1"
    assert result.curve("min-ucb")[0][-1] == pytest.approx(0.9)
    assert result.to_frame().row(1, named=True).items() >= {("simple_regret", None), ("agent", "uniform")}
    assert not result.partial
    for lacking in (lambda: result.pulls("uniform"), lambda: result.simple_regret):
        with pytest.raises(ValueError, match="did not record pulls, simple regret"):
            lacking()


def test_a_stored_version_2_result_opens():
    with pytest.warns(UserWarning, match="partial: it has 2 of 3 runs"):
        result = load_result(SAMPLES / "result-v2.json")
    assert result.regret["uniform"] == pytest.approx([4.5] * 2)
    assert [pulls[-1] for pulls in result.pulls("uniform").values()] == [5] * 4
    assert (result.partial, result.invalid_arms, len(result.simple_regret["uniform"])) == (True, ["0"], 2)
    assert result.env_id == "OfflineBiasedBandit-v0"


def test_a_stored_version_3_result_opens():
    result = load_result(SAMPLES / "result-v3.json")  # three rounds on arms whose means are 1, 0.5 and 0 in any context
    assert result.env_id == "OfflineBiasedContextualBandit-v0"
    assert result.regret["uniform"].tolist() == [1.5, 1.5]
    assert result.to_frame()["best_arm_share"].to_list() == pytest.approx([1 / 3])
    with pytest.raises(ValueError, match="no simple regret"):
        _ = result.simple_regret


def test_the_median_and_the_95th_percentile():
    class Steps(Always):
        """Run i pulls the worse arm i times."""

        def reset(self, info, seed=None):
            self.left = seed - jobs.run_seeds(0, 1)[0]

        def act(self, observation):
            self.left -= 1
            return int(self.left >= 0)

    row = benchmark(make(online_means=[1, 0], horizon=30), [Steps], runs=21).to_frame().row(0, named=True)
    assert (row["median_regret"], row["p95_regret"]) == (10, 19)


def test_pulls_are_counted_by_arm_on_one_instance_and_by_rank_in_a_family():
    fixed = benchmark(make(online_means=[0, 1, 0.5], horizon=200), [Always(2)], runs=3)
    np.testing.assert_equal(fixed.pulls("Always"), {"0": 0, "1": 0, "2": fixed.rounds})
    drawn = benchmark(make(scenario="aligned", sigma=1e-6, n_arms=60, horizon=200), ["pure-ucb"], runs=5)
    final = {name: pulls[-1] for name, pulls in drawn.pulls("pure-ucb").items()}
    assert final == {"rank 1": 141, "ranks 50 to 60": 11} | {f"rank {rank}": 1 for rank in range(2, 50)}


def test_simple_regret_is_that_of_the_best_well_tried_arm_or_of_the_agents_own_choice():
    class Plan(Always):
        def reset(self, info, seed=None):
            self.arms = [0] * 6 + [1] * 3 + [2]

        def act(self, observation):
            return self.arms.pop()

    class Stubborn(Plan):
        def recommend(self):
            return self.arm

    env = make(online_means=[0, 0.25, 1], sigma=1e-6, horizon=10)
    result = benchmark(env, {"plan": Plan(), "stubborn": Stubborn(0)}, runs=2)
    np.testing.assert_equal(result.simple_regret, {"plan": [0.75] * 2, "stubborn": [1] * 2})
    with pytest.raises(ValueError, match="must give the number of an arm, not -1"):
        benchmark(env, [Stubborn(-1)], runs=1)


def test_unreadable_results_are_refused(tmp_path):
    file = tmp_path / "result.json"
    with pytest.raises(ValueError, match="no benchmark result at"):
        load_result(tmp_path)
    for content, cause in [
        ("{", "cannot read"),
        (json.dumps({"format": "offline-bandit-result", "version": 99}), "99"),
    ]:
        file.write_text(content)
        with pytest.raises(ValueError, match=cause):
            load_result(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"runs": 0}, "runs"),
        ({"runs": 10**9}, "limit of 1,000,000"),
        ({"seed": -1}, "seed"),
        ({"jobs": 0}, "jobs"),
        ({"agents": []}, "no agents"),
        ({"agents": ["ucb1", "ucb1"]}, "twice"),
        ({"agents": [object()]}, r"lacks reset\(\), act\(\), update\(\)"),
        ({"agents": ["ucb1[level"]}, "cannot read"),
        ({"agents": ["agents:Missing"]}, "cannot load"),
        ({"env": gym.make("CartPole-v1")}, "OfflineBiasedBandit-v0"),
        ({"env": gym.wrappers.TimeLimit(make(), 5)}, "ended the episode at round 5"),
        ({"out": Path(__file__) / "below-a-file"}, "output folder"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        benchmark(**{"env": make(), "agents": ["ucb1"]} | arguments)
