import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from helpers import make, make_contextual, make_mdp

from agents import learner
from agents.benchmark import benchmark


def bandit():
    return make(scenario="tight", horizon=60, offline_counts=5)


def digits():
    return make_contextual(scenario="digits", horizon=20, offline_counts=20)


def mdp():
    return make_mdp(scenario="mdp-tight", horizon=40, offline_episodes=3)


class InCents(gym.RewardWrapper):
    def reward(self, reward):
        return 100 * reward - 7


class LessTheLast(gym.RewardWrapper):
    last = 0.0

    def reward(self, reward):
        change = reward - self.last
        self.last = reward
        return change


class Negative(gym.ObservationWrapper):
    def observation(self, observation):
        return -observation


class DoublesInItsStep(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, 2 * reward, *rest


class DoublesTheLogToo(DoublesInItsStep):
    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return observation, info | {name: 2 * info[name] for name in ("offline_sample_means", "bias_bound", "sigma")}


class MirrorsInItsStep(gym.Wrapper):
    def step(self, action):
        return self.env.step(3 - action)


class CopiesTheInfo(gym.Wrapper):
    def reset(self, **arguments):
        return copy.deepcopy(self.env.reset(**arguments))


def mirrored_actions(env):
    return wrappers.TransformAction(env, lambda action: 3 - action, env.action_space)


def stacked(env):
    return wrappers.FrameStackObservation(env, 2)


def info_of_a_learner(env, wrap=lambda env: env, reads_log=True):
    seen = {}

    @learner
    def reads(env, steps, seed):
        env = wrap(env)
        info = env.reset()[1]
        seen.update(info, log=info["offline_data"].transitions() if reads_log else None)
        while True:
            if env.step(0)[2]:
                env.reset()

    benchmark(env, [reads], runs=1)
    return seen


@pytest.fixture(params=["around the benchmark's env", "inside the learner"])
def behind(request):
    if request.param == "inside the learner":
        return lambda wrap, **arguments: info_of_a_learner(mdp(), wrap, **arguments)
    return lambda wrap, **arguments: info_of_a_learner(wrap(mdp()), **arguments)


def test_a_learner_gets_the_log_in_the_wrapped_spaces(behind):
    plain = info_of_a_learner(mdp())["log"]
    info = behind(lambda env: Negative(InCents(wrappers.FlattenObservation(env))))
    for name in ("observations", "next_observations"):
        steps, states = getattr(plain, name).T
        assert np.array_equal(getattr(info["log"], name), -np.hstack([np.eye(11)[steps], np.eye(10)[states]]))
    assert info["log"].rewards == pytest.approx(100 * plain.rewards - 7)
    assert (info["sigma"], *info["reward_range"]) == pytest.approx((50, -7, 93))


@pytest.mark.parametrize(
    ("wrap", "cause"),
    [
        (wrappers.NormalizeObservation, "NormalizeObservation changes the observations"),
        (wrappers.NormalizeReward, "NormalizeReward changes the rewards"),
        (LessTheLast, "LessTheLast changes the rewards"),
        (stacked, "FrameStackObservation changes the observations"),
        (mirrored_actions, "TransformAction changes the actions"),
    ],
)
def test_only_a_learner_that_reads_the_log_is_refused_where_it_cannot_be_converted(behind, wrap, cause):
    with pytest.raises(ValueError, match=cause):
        behind(wrap)
    assert behind(wrap, reads_log=False)["horizon"] == 40


@pytest.mark.parametrize(
    ("problem", "wrap", "name"),
    [
        (bandit, wrappers.NormalizeReward, "ada-min-ucb"),
        (bandit, InCents, "auto-ucb"),
        (bandit, InCents, "mon-ucb"),
        (bandit, DoublesInItsStep, "min-ucb"),
        (digits, wrappers.NormalizeObservation, "auto-lin-ucb"),
        (mdp, wrappers.FlattenObservation, "auto-ucbvi"),
        (mdp, MirrorsInItsStep, "auto-ucbvi"),
        (mdp, lambda env: InCents(CopiesTheInfo(env)), "auto-ucbvi"),
        (bandit, lambda env: InCents(CopiesTheInfo(env)), "auto-ucb"),
    ],
)
def test_an_agent_is_refused_a_log_that_does_not_fit(problem, wrap, name):
    with pytest.raises(ValueError, match="the offline log that this agent reads cannot be changed to fit"):
        benchmark(wrap(problem()), [name], runs=1)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("problem", "wrap", "name"),
    [
        (bandit, InCents, "ucb1"),  # it gets σ in cents
        (mdp, InCents, "ucbvi"),
        (digits, Negative, "warm-lin-ucb"),  # a regression's fit does not depend on the features' signs
        (bandit, wrappers.NormalizeObservation, "min-ucb"),  # it reads no observation
        (bandit, DoublesTheLogToo, "min-ucb"),
    ],
)
def test_a_mere_change_of_units_changes_no_regret(problem, wrap, name):
    plain, wrapped = (benchmark(env, [name], runs=2).regret[name] for env in (gym.Wrapper(problem()), wrap(problem())))
    assert wrapped == pytest.approx(plain)


def test_a_wrapper_of_a_known_kind_hides_no_other():
    with pytest.raises(ValueError, match="a wrapper changes the rewards"):
        info_of_a_learner(InCents(DoublesInItsStep(mdp())))


class SeedsEachReset(gym.Wrapper):
    seeds = itertools.count()

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=next(self.seeds), options=options)


@pytest.mark.parametrize(("problem", "name"), [(mdp, "ucbvi"), (bandit, "ucb1")])
def test_a_wrapper_that_seeds_each_reset_changes_no_run(problem, name):
    env = problem()
    plain, seeded = (benchmark(wrap(env), [name], runs=2).regret[name] for wrap in (gym.Wrapper, SeedsEachReset))
    assert seeded.tolist() == plain.tolist()
    env.reset(seed=1)
    first = env.step(0)[1]
    env.reset(seed=1)  # outside a benchmark, seeds count again
    assert env.step(0)[1] == first


def test_a_wrapper_cannot_change_the_mdp_within_a_run():
    class DrawsEachEpisode(SeedsEachReset):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(options={"problem_seed": next(self.seeds)})

    with pytest.raises(ValueError, match="a run plays one MDP"):
        benchmark(DrawsEachEpisode(mdp()), ["ucbvi"], runs=1)
