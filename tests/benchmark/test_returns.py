import itertools
import json
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from helpers import TAXI, Corridor, make, make_contextual, make_control, make_mdp
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents import learner
from agents.benchmark import RegretLogger, benchmark, load_result
from agents.studies import load_sweep, run_suite

pytestmark = pytest.mark.filterwarnings("ignore:.*share an object")  # as a Corridor's observations do
POLICIES = {
    "CartPole-v1": lambda observation: int(observation[2] > 0),  # falls early
    "Acrobot-v1": lambda observation: 2 * int(observation[5] > 0),  # reaches the goal late
    "Pendulum-v1": lambda observation: -observation[2:].clip(-2, 2),  # runs into the time limit
}


@learner
def fixed(env, steps, seed, name="CartPole-v1"):
    while True:
        observation, _ = env.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, _ = env.step(POLICIES[name](observation))


@learner
def scripted(env, steps, seed, actions="1"):
    env.reset()
    for action in itertools.cycle(str(actions)):
        if env.step(int(action))[2]:
            env.reset()


class Leaning:
    def reset(self, info, seed):
        self.steps = 0

    def act(self, observation):
        return POLICIES["CartPole-v1"](observation)

    def observe(self, observation, action, reward, next_observation, terminated):
        self.steps += 1


def carried_returns(name, seed, steps):
    """By a plain loop: each step's, or NaN in the episode that is cut."""
    env = gym.make(name)
    observation, _ = env.reset(seed=seed)
    carried = []
    rewards = []
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = env.step(POLICIES[name](observation))
        rewards.append(reward)
        if terminated or truncated:
            carried += [sum(rewards)] * len(rewards)
            rewards = []
            observation, _ = env.reset()
    return np.array(carried + [np.nan] * len(rewards))


@pytest.mark.parametrize("name", POLICIES)
def test_a_fixed_policy_has_the_return_of_a_plain_loop(name):
    env = make_control(online_env=name, horizon=2100, reference_return=7)
    result = benchmark(env, {"fixed": fixed(name=name)}, runs=2)
    carried = np.array([carried_returns(name, seed, 2100) for seed in result.seeds])
    assert result.mean_return["fixed"] == pytest.approx(np.nanmean(carried, axis=1))
    assert result.final_return["fixed"] == pytest.approx(np.nanmean(carried[:, -210:], axis=1))
    assert result.regret["fixed"] == pytest.approx(7 - np.nanmean(carried, axis=1))
    assert result.curve("fixed", "return")[0][0] == pytest.approx(carried[:, 0].mean())


def test_returns_by_hand_and_tables_rank_by_them():
    env = make_control(online_env=lambda: Corridor(2), horizon=10)
    # The slow one's episodes have 5 steps and 2. Its last three steps end none.
    result = benchmark(env, {"slow": scripted(actions="0001111000"), "quick": scripted}, runs=2)
    assert result.mean_return["slow"] == pytest.approx([(5 * -5 + 2 * -2) / 7] * 2)
    assert result.final_return["slow"].tolist() == [-2, -2]
    assert result.curve("slow")[0].tolist() == [-5] * 5 + [-2] * 5
    assert result.to_frame().select("agent", "mean_return").row(0) == ("quick", -2)
    assert result.compare("slow", "quick").mean == pytest.approx(-15 / 7)
    assert "Regret" not in str(result)
    assert "10 steps" in str(result)
    with pytest.raises(ValueError, match="no reference_return"):
        _ = result.regret
    with pytest.raises(ValueError, match="no episode ended within 10 steps"):
        benchmark(env, [scripted(actions="0")])
    with pytest.raises(ValueError, match="no episode ended within 8 steps"):
        benchmark(env, [scripted(actions="1100000000")])


@learner
def choosy(env, steps, seed):
    """It tries to drop each episode in which the pendulum starts low."""
    while True:
        observation, _ = env.reset()
        if observation[0] < 0:
            env.step(POLICIES["Pendulum-v1"](observation))
            observation, _ = env.reset()
        truncated = False
        while not truncated:
            observation, _, _, truncated, _ = env.step(POLICIES["Pendulum-v1"](observation))


@learner
def restless(env, steps, seed):
    while True:
        env.step(POLICIES["Pendulum-v1"](env.reset()[0]))


def test_no_learner_gains_by_resetting_early():
    env = make_control(online_env="Pendulum-v1", horizon=1000)
    returns = benchmark(env, [choosy, restless, fixed(name="Pendulum-v1")], runs=3).mean_return
    assert returns["choosy"].tolist() == returns["restless"].tolist() == returns["fixed"].tolist()


def test_a_class_with_observe_plays_in_workers_and_replays(monkeypatch):
    monkeypatch.setitem(gym.registry, "Own-v0", replace(gym.spec("CartPole-v1"), id="Own-v0"))  # as no worker has it
    env = make_control(online_env="Own-v0", horizon=300)
    result = benchmark(env, [Leaning, fixed], runs=3, jobs=2)
    assert result.mean_return["Leaning"].tolist() == result.mean_return["fixed"].tolist()
    replay = result.replay("Leaning")
    assert (replay.agent.steps, replay.run) == (300, result.mean_return["Leaning"].argmin())
    assert replay.to_frame()["reward"].sum() == replay.plot().axes[0].lines[0].get_ydata().sum() == 300
    with pytest.raises(ValueError, match=r"does not play OfflineBiasedEnv-v0. Use a learner"):
        benchmark(env, ["ucb1"])


def test_a_learner_gets_the_online_envs_info():
    @learner
    def masked(env, steps, seed):
        _, info = env.reset()
        for _ in range(steps):
            _, reward, terminated, truncated, info = env.step(env.action_space.sample(info["action_mask"]))
            assert reward != -10  # which an action that the mask forbids would cost
            if terminated or truncated:
                _, info = env.reset()

    assert benchmark(make_control(online_env=TAXI, horizon=1000), [masked], runs=1).mean_return["masked"] >= -200


class OldFashioned(Corridor):
    """It draws from the global generator, takes only small seeds, and says when it has arrived."""

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, np.random.random(), terminated, truncated, {"arrived": terminated}  # noqa: NPY002


def test_an_envs_own_habits_disturb_neither_the_run_nor_its_evaluation():
    @learner
    def evaluates(env, steps, seed):
        env.evaluate(lambda observation: 1)
        scripted().learn(env, steps, seed)

    result = benchmark(make_control(online_env=OldFashioned, horizon=12), [evaluates, scripted], runs=1)
    assert result.mean_return["evaluates"] == result.mean_return["scripted"]
    assert len(result.replay("scripted").rewards) == 12


def test_an_mdp_has_returns_in_both_loops():
    tables = {"transitions": np.ones((1, 2, 1)), "rewards": [[1, 3]], "offline_rewards": [[1, 3]]}
    env = make_mdp(**tables, episode_length=4, sigma=0, horizon=42)
    result = benchmark(env, ["offline-vi", scripted(actions="0")], runs=1)
    assert [values[0] for values in result.mean_return.values()] == [12, 4]
    assert "2 actions, 1 states, 42 steps" in str(result)
    assert "Mean return" in str(result)
    env = make_mdp(horizon=1234)
    compiled, plain = (benchmark(each, ["ucbvi"], runs=2) for each in (env, gym.Wrapper(env)))
    assert compiled.to_frame().drop("loop").equals(plain.to_frame().drop("loop"))
    # The two loops cut the runs into other jobs, so the mean over runs may round otherwise.
    assert compiled.curve("ucbvi", "return")[0] == pytest.approx(plain.curve("ucbvi", "return")[0], rel=1e-14)


@learner
def recording(env, steps, seed):
    for step in range(steps):
        if step == 4:
            env.record("cost $", np.float32(seed % 2))
        env.record("cost $", float("nan"))
        if seed % 2:
            env.record("odd", step)
        env.reset()
        env.step(0)


def test_a_learners_own_curves_are_stored_plotted_and_in_tensorboard(tmp_path):
    folder = benchmark(make(horizon=10), [recording, "ucb1"], runs=4, out=tmp_path).folder
    result = load_result(folder)
    mean, low, _ = result.curve("recording", "cost $")
    np.testing.assert_array_equal(mean, [np.nan] * 3 + [0.5] * 7)
    assert low[-1] == pytest.approx(0.5 - 3.182 * np.std([0, 1, 0, 1], ddof=1) / 2, abs=1e-3)
    assert result.curve("recording", "odd")[0].tolist() == [*range(1, 10), 9]
    points = EventAccumulator(str(folder / "tensorboard/recording")).Reload().Scalars("cost $/mean")
    assert [(point.step, point.value) for point in points] == [(step, 0.5) for step in range(4, 11)]
    assert (folder / "plots/curves_odd.pdf").exists()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (lambda: make(online_means=[0, 5], sigma=1e-9, horizon=6), 5),
        (lambda: make_contextual(features=np.eye(2), labels=[[0, 2], [0, 2]], sigma=1e-9, horizon=6), 2),
        (lambda: make_mdp(transitions=np.ones((1, 2, 1)), rewards=[[1, 3]], episode_length=2, sigma=0, horizon=6), 6),
        (lambda: make_control(online_env=Corridor, horizon=6), -4),
        (lambda: make_control(online_env=Corridor, horizon=6, max_episode_steps=3), -3),
    ],
)
def test_evaluate_plays_a_copy(env, expected):
    @learner
    def evaluates(env, steps, seed):
        env.reset()
        for _ in range(steps):
            assert env.evaluate(lambda observation: 1, episodes=8) is None
            if any(env.step(1)[2:4]):
                env.reset()

    result = benchmark(env(), [evaluates], runs=2)
    assert result.curve("evaluates", "evaluation_return")[0] == pytest.approx([expected] * 6)


@pytest.mark.parametrize(
    "env", [lambda: make(scenario="tight", horizon=60), lambda: make_contextual(scenario="digits", horizon=60)]
)
def test_evaluating_changes_no_step_of_a_run(env):
    @learner
    def follows_what_it_sees(env, steps, seed, evaluates=False):
        reward = 0
        for _ in range(steps):
            observation, _ = env.reset()
            if evaluates:
                env.evaluate(lambda observation: 0, episodes=3)
            reward = env.step(int(100 * abs(reward) + 10 * observation.sum()) % 4)[1]

    regret = benchmark(env(), {"with": follows_what_it_sees(evaluates=True), "without": follows_what_it_sees}, 2).regret
    assert regret["with"].tolist() == regret["without"].tolist()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda env: env.record("regret", 1), "other than 'regret'"),
        (lambda env: env.record("loss", np.ones(2)), "a point of the curve 'loss' must be one number"),
        (lambda env: [env.record(str(name), 0) for name in range(101)], "recorded curves must be .*100"),
        (lambda env: env.evaluate(lambda: 0), r"a function of \(observation\)"),
    ],
)
def test_mistakes_in_a_curve_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        benchmark(make(), [learner(lambda env, steps, seed: mistake(env))])


def test_wrappers_convert_a_log_of_dicts():
    def as_dict():
        space = gym.spaces.Dict(cell=Corridor().observation_space, side=gym.spaces.Discrete(2))
        return gym.wrappers.TransformObservation(Corridor(2), lambda cell: {"cell": cell, "side": 1}, space)

    @learner
    def flattening(env, steps, seed):
        log = gym.wrappers.FlattenObservation(env).reset()[1]["offline_data"].transitions()
        env.record("sum", log.next_observations.sum(axis=0) @ [100, 10, 1])
        scripted().learn(env, steps, seed)

    env = make_control(online_env=as_dict, logging_policy=lambda *_: 1, offline_episodes=1, horizon=4)
    assert benchmark(env, [flattening], runs=1).curve("flattening", "sum")[0][-1] == 302


def test_the_regret_logger_writes_returns(tmp_path):
    env = RegretLogger(make_control(online_env=Corridor), tmp_path)
    env.reset()
    for action in (0, 1, 1, 1, 1):
        env.step(action)
    (point,) = EventAccumulator(str(tmp_path / "run-001")).Reload().Scalars("episode/return")
    assert (point.step, point.value) == (5, -5)


OWN = """
from helpers import Corridor
from agents import learner

def corridor():
    return Corridor({length})

@learner
def onwards(env, steps, seed):
    env.reset()
    while True:
        if any(env.step(1)[2:4]):
            env.reset()
"""


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    def write(length):
        (tmp_path / "own_walk.py").write_text(OWN.format(length=length))
        monkeypatch.delitem(sys.modules, "own_walk", raising=False)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    write(4)
    return write


def test_run_plays_a_users_env_and_writes_its_report(cli, tmp_path, own_module):
    options = "--online-env", "own_walk:corridor", "--agents", "own_walk:onwards", "--horizon", 20
    shown = json.loads(cli("run", *options, "--out", tmp_path / "out", "--json").out)
    assert (shown["agents"]["own_walk:onwards"]["mean_return"], shown["settings"]["runs"]) == (-4, 5)
    folder = tmp_path / "out/run-001"
    assert "Mean return" in (folder / "report.html").read_text()
    assert r"\mathbf{-4.00}" in (folder / "table.tex").read_text()
    assert (
        EventAccumulator(str(folder / "tensorboard/own_walk_onwards")).Reload().Scalars("return/mean")[-1].value == -4
    )
    with pytest.raises(ValueError, match="give that env as env="):
        load_result(folder).replay("own_walk:onwards")


@pytest.mark.usefixtures("blank_plots")
def test_a_sweep_reuses_its_cells_until_the_env_is_edited(cli, tmp_path, own_module):
    (tmp_path / "s.toml").write_text(
        'online_env = "own_walk:corridor"\nhorizon = [20, 40]\nagents = "own_walk:onwards"'
    )
    for length, reused in [(4, 0), (4, 2), (5, 0)]:
        own_module(length)
        shown = json.loads(cli("sweep", tmp_path / "s.toml", "--out", tmp_path, "--jobs", 1, "--json").out)
        assert shown["reused"] == reused
        assert load_sweep(tmp_path)["mean_return"].to_list() == [-length] * 2


@pytest.mark.slow
def test_the_control_suite_scores_a_learner(own_module, tmp_path, monkeypatch):
    monkeypatch.setattr("offline_bandit_env.control.data.LOGGED_EPISODES", 1)  # the learner reads no log
    own = "own_walk:onwards"
    result = run_suite(tasks="cartpole", agents=[own], reference=own, runs=1, horizon=200, jobs=1, out=tmp_path)
    regret = dict(zip(result.tasks, result.regret[own], strict=True))
    assert regret["cartpole-length", "shift 0"] == pytest.approx(500 - 9.4, abs=0.5)  # always to push one way
    assert len(regret) == 5
    with pytest.raises(ValueError, match="sac cannot play the actions Discrete"):
        run_suite(tasks="cartpole", agents="sac")
