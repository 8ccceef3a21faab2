import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import NormalizeReward, TransformReward
from helpers import make, play

from agents import make_agent
from agents.benchmark import benchmark, load_result
from offline_bandit_env.wrappers import ChangingMeans, DelayedRewards


def quiet(horizon=4):
    return make(online_means=[1, 3], sigma=1e-12, horizon=horizon)


def test_rewards_and_observations_arrive_late_and_regret_does_not():
    env = DelayedRewards(quiet(), 2)
    first, _ = env.reset(seed=0)
    observations, rewards, _, _, infos = zip(*map(env.step, [0, 1, 1, 0]), strict=True)
    assert rewards == pytest.approx((0, 0, 1, 3 + 3 + 1))
    assert [[arm for arm, _ in info["arrived"]] for info in infos] == [[], [], [0], [1, 1, 0]]
    assert [info["cumulative_regret"] for info in infos] == [2, 2, 2, 4]
    assert [np.array_equal(seen, first) for seen in observations] == [True, True, False, False]


def test_an_agent_learns_each_delayed_reward_for_its_own_arm():
    class Listener:
        def reset(self, info, seed=None):
            self.t, self.heard = 0, []

        def act(self, observation):
            self.t += 1
            return self.t % 2

        def update(self, action, reward):
            self.heard.append((self.t, action, round(reward)))

    agent = benchmark(DelayedRewards(quiet(), 1), [Listener], runs=1).replay("Listener").agent
    assert agent.heard == [(2, 1, 3), (3, 0, 1), (4, 1, 3), (4, 0, 1)]


def test_no_delay_changes_no_run():
    env = make(scenario="tight", horizon=200)
    plain, wrapped = (benchmark(one, ["min-ucb"], runs=3).regret["min-ucb"] for one in (env, DelayedRewards(env, 0)))
    assert plain.tolist() == wrapped.tolist()


@pytest.mark.parametrize("means", [{3: [9, 3]}, lambda t, first: first + np.array([8 * (t >= 3), 0])])
def test_regret_is_against_each_rounds_best_arm(means):
    env = ChangingMeans(quiet(), means)
    for _ in range(2):  # the next episode starts from the first means
        env.reset(seed=0)
        _, rewards, _, _, infos = zip(*map(env.step, [0, 1, 1, 0]), strict=True)
        assert rewards == pytest.approx((1, 3, 3, 9))
        assert [info["cumulative_regret"] for info in infos] == [2, 2, 8, 8]


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped version")
def test_the_wrappers_pass_gymnasiums_checker():
    check_env(DelayedRewards(ChangingMeans(quiet(50), {2: [0, 1]}), 3), skip_render_check=True)


def test_a_result_records_its_wrappers(tmp_path):
    benchmark(DelayedRewards(ChangingMeans(quiet(), {2: [0, 1]}), 3), ["ucb1"], runs=2, out=tmp_path)
    expected = ['ChangingMeans(means={"2": [0.0, 1.0]})', "DelayedRewards(delay=3)"]
    assert load_result(tmp_path).settings["wrappers"] == expected


@pytest.mark.parametrize("wrap", [NormalizeReward, lambda env: TransformReward(env, abs)])
def test_delayed_rewards_cannot_be_scaled_as_a_sum(wrap):
    with pytest.raises(ValueError, match="put it inside DelayedRewards"):
        benchmark(wrap(DelayedRewards(quiet(), 1)), ["ucb1"], runs=1)


@pytest.mark.parametrize(
    ("wrapper", "argument", "cause"),
    [
        (DelayedRewards, -1, "delay must be from 0"),
        (DelayedRewards, 1.5, "delay must be a whole number"),
        (ChangingMeans, [1, 2], "means must be a dict"),
        (ChangingMeans, {5: [1, 2]}, "a round of means must be from 1 to the limit of 4"),
        (ChangingMeans, {2: [1]}, r"means\[2\] has length 1"),
        (ChangingMeans, lambda t, first: [np.nan, 0], r"changed means\[0\] is NaN"),
        (ChangingMeans, lambda t: [0, 0], "a function of the round and the first means"),
    ],
)
def test_bad_wrappers(wrapper, argument, cause):
    with pytest.raises(ValueError, match=cause):
        benchmark(wrapper(quiet(), argument), ["ucb1"], runs=1)


@pytest.mark.filterwarnings("ignore:the agent reads σ")
def test_a_normaliser_learns_nothing_from_earlier_runs():
    def normalised():
        return NormalizeReward(make(scenario="tight", horizon=200))

    env = normalised()
    result = benchmark(env, {"first": "ucb1", "second": "ucb1"}, runs=3)
    alone = [play(normalised(), make_agent("ucb1"), seed)[1] for seed in result.seeds]
    assert result.regret["first"].tolist() == result.regret["second"].tolist() == alone
    assert env.return_rms.count < 1
