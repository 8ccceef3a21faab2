import copy
import pickle
from dataclasses import replace
from functools import partial

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from helpers import TAXI, Corridor, make_control
from scipy.ndimage import map_coordinates
from stable_baselines3.common.env_checker import check_env as check_for_sb3

from offline_bandit_env import ControlInstance, scenario_names, to_minari

NESTED = spaces.Dict(
    place=spaces.Box(-1, 1, (2,)), parts=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 5])])
)


class Sampling(gym.Env):
    """It shows random values of a space, for three steps."""

    def __init__(self, observation_space=NESTED, action_space=NESTED):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = copy.deepcopy(action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 3, False, {}


IMAGES = partial(Sampling, spaces.Box(0, 255, (32, 32, 3), np.uint8))


def log_of(env, **options):
    return env.reset(options=options)[1]["offline_data"].transitions()


@pytest.mark.filterwarnings("ignore")  # the advice on Pendulum's and CartPole's own spaces
@pytest.mark.parametrize("scenario", scenario_names("OfflineBiasedEnv-v0"))
def test_both_checkers_pass(scenario):
    env = make_control(scenario=scenario, offline_episodes=2)
    check_env(env.unwrapped)
    check_for_sb3(env)


@pytest.mark.parametrize("online", ["CartPole-v1", "Pendulum-v1", TAXI, gym.spec("Blackjack-v1"), Sampling])
def test_its_steps_are_the_online_envs(online):
    own = online() if callable(online) else gym.make(online)
    env = make_control(online_env=online, offline_episodes=1)
    assert (env.observation_space, env.action_space) == (own.observation_space, own.action_space)
    own.action_space.seed(0)
    seed = 7
    ended = True
    for _ in range(450):
        if ended:
            (observation, info), expected = env.reset(seed=seed), own.reset(seed=seed)
            assert data_equivalence((observation, {key: info[key] for key in expected[1]}), expected, exact=True)
            seed = None
        action = own.action_space.sample()
        step = env.step(action)
        assert data_equivalence(step, own.step(action), exact=True)
        ended = step[2] or step[3]


def test_the_online_env_gets_its_options_and_a_problem_seed_draws_another_log():
    env = make_control(online_env="CartPole-v1", offline_episodes=3)
    first = log_of(env)
    assert env.reset(seed=1, options={"low": 0.01, "high": 0.01})[0] == pytest.approx([0.01] * 4)
    assert log_of(env) == first != log_of(env, problem_seed=1)
    assert log_of(env) == log_of(make_control(online_env="CartPole-v1", offline_episodes=3, problem_seed=1))
    assert log_of(pickle.loads(pickle.dumps(env))) == log_of(env)


def test_the_log_is_of_the_source_env_and_the_logging_policy():
    forwards = {"offline_env": lambda: Corridor(3, reward=2), "logging_policy": lambda observation, rng: 1}
    log = log_of(make_control(online_env=Corridor, offline_episodes=2, **forwards))
    assert log.observations.tolist() == [[0], [1], [2]] * 2  # though the env writes them all into one array
    assert log.next_observations.tolist() == [[1], [2], [3]] * 2
    assert (log.rewards.tolist(), log.terminated.tolist()) == ([2] * 6, [False, False, True] * 2)
    noisy = log_of(make_control(online_env=Corridor, offline_episodes=500, log_epsilon=0.4, **forwards))
    assert noisy.actions.mean() == pytest.approx(0.8, abs=0.03)
    assert len(log_of(make_control(online_env=Corridor))) == 0


@pytest.mark.filterwarnings("ignore:JSON cannot hold")
@pytest.mark.parametrize("online", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", Sampling, IMAGES])
def test_a_log_goes_to_minari_and_back_the_same(online, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = make_control(online_env=online, offline_episodes=3)
    dataset = to_minari(env, "log-v0")
    for given in (dataset, "log-v0", log_of(env), vars(log_of(env))):
        assert log_of(make_control(online_env=online, offline_log=given)) == log_of(env)
    if isinstance(online, str):
        assert log_of(minari.load_dataset("log-v0").recover_environment()) == log_of(env)
    with pytest.raises(ValueError, match=r"the observation_space of the Minari dataset is .* env's is Discrete.16"):
        make_control(online_env="FrozenLake-v1", offline_log=dataset)


def test_one_flag_for_both_ends_does_not_make_the_time_limit_terminal():
    log = log_of(make_control(online_env="Pendulum-v1", offline_episodes=2))
    columns = {"obs": log.observations, "action": log.actions[:, 0], "next_obs": log.next_observations}
    given = columns | {"reward": log.rewards, "done": log.truncated}
    assert log_of(make_control(online_env="Pendulum-v1", offline_log=given)) == log


def cartpole_log(**changes):
    log = log_of(make_control(online_env="CartPole-v1", offline_episodes=6))
    return replace(log, **{name: change(log) for name, change in changes.items()})


def with_row(name, row, value):
    def change(log):
        array = getattr(log, name).astype(float)
        array[row] = value
        return array

    return {name: change}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (with_row("actions", 4, 2), r"in row 4, the log's action is 2.0, which lies outside Discrete\(2\)"),
        (with_row("actions", 4, 0.5), "in row 4, the log's action is 0.5"),
        (with_row("observations", 7, 9), "in row 7, the log's observation is .*outside Box"),
        (with_row("rewards", 3, np.nan), "in row 3, the log's reward is nan"),
        (with_row("terminated", 3, 2), "in row 3, the log's terminated flag is 2"),
        (with_row("observations", 5, 0), "row 4 of the log does not lead to the next row's observation"),
        ({"observations": lambda log: log.observations[:, :3]}, r"have the shape \(\d+, 3\), but must have \(\d+, 4\)"),
        ({"actions": lambda log: log.actions[1:]}, "the log's actions have the shape"),
        ({"terminated": lambda log: log.truncated}, "does not lead to the next row's observation"),
        ({"next_observations": lambda log: np.roll(log.observations, -1, 0)}, "just where the next one starts"),
    ],
)
def test_a_log_that_does_not_fit_is_refused_by_row(changes, cause):
    with pytest.raises(ValueError, match=cause):
        make_control(online_env="CartPole-v1", offline_log=cartpole_log(**changes))


ONE_ENV = Corridor()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            {"online_env": lambda: gym.make("CartPole-v1", max_episode_steps=5), "offline_log": ...},
            "row 5 .* past the 5",
        ),
        ({"online_env": "CartPole-v1", "offline_env": "Acrobot-v1"}, "the observation_space of offline_env is Box"),
        ({"online_env": "Pendulum-v1", "horizon": 100}, "no episode ended within 100 steps"),
        ({"online_env": lambda: Corridor(10**6), "horizon": 500}, "no episode ended within 500 steps"),
        ({"online_env": lambda: Sampling(spaces.Text(3))}, "the observation space has a Text"),
        ({"online_env": lambda: Sampling(NESTED, spaces.Dict(a=spaces.Sequence(NESTED)))}, "action .* a Sequence"),
        ({"online_env": "CartPol-v1"}, "cannot make the online_env: .*Did you mean: `CartPole`"),
        ({"online_env": ONE_ENV}, "a function that makes a new env"),
        ({"online_env": lambda: ONE_ENV}, "must make a new env at each call"),
        ({"online_env": Corridor, "logging_policy": lambda observation: 0}, r"a function of \(observation, rng\)"),
        ({"online_env": "CartPole-v1", "logging_policy": lambda *_: 5}, "logging_policy gave 5, not of Discrete"),
        ({"online_env": "Pendulum-v1", "logging_policy": lambda *_: 0.5}, "logging_policy gave 0.5, not of Box"),
        ({"online_env": "Pendulum-v1", "logging_policy": lambda *_: [3.0]}, "in row 0, .* clip or correct it"),
        ({"online_env": Corridor, "offline_episodes": 10**7}, "the steps of the log's episodes must be"),
        ({"online_env": Corridor, "offline_log": ..., "log_epsilon": 0.1}, "give offline_log, or any of"),
        ({"online_env": Corridor, "offline_log": 3}, "offline_log must be a Minari dataset"),
        ({"online_env": Corridor, "shift": 1}, "shift is for a simulated family"),
        ({"online_env": Corridor, "scenario": "cartpole-force"}, "not both"),
        ({"offline_env": "CartPole-v1"}, "give online_env, or name a scenario"),
        ({"scenario": "pendulum-torque", "shift": 2}, "shift must be a number from 0 to 1"),
        ({"scenario": "mdp-tight"}, "it is for OfflineBiasedMDP-v0"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make_control(**{name: cartpole_log() if value is ... else value for name, value in arguments.items()})


def test_a_logging_policy_cannot_change_the_log():
    def centring(observation, rng):
        observation -= 9
        return 1

    log = log_of(make_control(online_env=Corridor, logging_policy=centring, offline_episodes=1))
    assert log.observations.ravel().tolist() == [0, 1, 2, 3]


def test_a_scenario_passes_its_render_mode_on():
    assert (
        make_control(scenario="cartpole-force", offline_episodes=0, render_mode="rgb_array").render_mode == "rgb_array"
    )
    lake = make_control(online_env="FrozenLake-v1", render_mode="ansi")
    lake.reset()
    assert "FHFH" in lake.render()


def test_a_family_draws_its_online_env_with_its_log():
    env = make_control(scenario=lambda rng: ControlInstance(partial(Corridor, reward=rng.random())))
    rewards = []
    for seed in (1, 2, 1):
        env.reset(options={"problem_seed": seed})
        rewards.append(env.step(1)[1])
    assert rewards[0] == rewards[2] != rewards[1]


def first_step(scenario, shift, state, action):
    env = make_control(scenario=scenario, shift=shift, offline_episodes=0).unwrapped.instance.online_env()
    env.reset(seed=0)
    env.unwrapped.state = np.array(state)
    return env.step(action)[0]


def test_a_shift_moves_the_physics_as_stated():
    # Pendulum's velocity gains 0.05(1.5 g sin θ + 3u).
    assert first_step("pendulum-gravity", 0.4, [np.pi / 2, 0], [0.0])[2] == pytest.approx(0.05 * 1.5 * 14)
    assert first_step("pendulum-torque", 0.25, [0, 0], [9.0])[2] == pytest.approx(0.05 * 3 * 1)
    assert first_step("pendulum-torque", 1, [0, 0], [2.0])[2] == pytest.approx(-0.3)
    # Upright and at rest, the cart gains 0.02·F/1.025 whatever the length l, and the pole 0.75/l of that, backwards.
    speed = 0.02 * 10 / 1.025
    assert first_step("cartpole-length", 1.7, [0] * 4, 1) == pytest.approx([0, speed, 0, -0.75 * speed / 1.35])
    assert first_step("cartpole-force", 1, [0] * 4, 1) == pytest.approx([0, -speed, 0, 1.5 * speed])


def best_return(gravity, torque):
    """Of value iteration's policy, on a grid of starts."""

    def step(angle, velocity, action):
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * velocity**2 + 0.001 * (torque * action) ** 2
        velocity = np.clip(velocity + 0.05 * (1.5 * gravity * np.sin(angle) + 3 * torque * action), -8, 8)
        return angle + 0.05 * velocity, velocity, cost

    def action_costs(values, angle, velocity):
        angle, velocity, cost = step(angle, velocity, actions[:, None])
        place = [angle % (2 * np.pi) * 96 / (2 * np.pi), (velocity + 8) * 5]
        return cost + map_coordinates(np.vstack([values, values[:1]]), place, order=1, mode="nearest")

    actions = np.linspace(-2, 2, 5)
    grid = np.reshape(np.meshgrid(np.arange(96) * 2 * np.pi / 96, np.linspace(-8, 8, 81), indexing="ij"), (2, -1))
    values = np.zeros((96, 81))
    for _ in range(120):
        values = action_costs(values, *grid).min(axis=0).reshape(96, 81)
    angle, velocity = np.reshape(np.meshgrid(np.linspace(-3.1, 3.1, 60), np.linspace(-0.8, 0.8, 5)), (2, -1))
    total = 0
    for _ in range(200):
        angle, velocity, cost = step(angle, velocity, actions[action_costs(values, angle, velocity).argmin(axis=0)])
        total -= cost.mean()
    return total


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "shift", "gravity", "torque"),
    [("gravity", 0, 10, 1), ("gravity", 0.5, 15, 1), ("torque", 0.25, 10, 0.5)],
)
def test_the_pendulums_reference_is_near_the_best(scenario, shift, gravity, torque):
    env = make_control(scenario=f"pendulum-{scenario}", shift=shift, offline_episodes=0)
    assert env.unwrapped.instance.reference_return == pytest.approx(best_return(gravity, torque), abs=20)


@pytest.mark.parametrize(("scenario", "shift"), [("length", 0), ("length", 9), ("force", 0.45), ("force", 1)])
def test_cartpoles_reference_never_drops_the_pole(scenario, shift):
    env = make_control(scenario=f"cartpole-{scenario}", shift=shift, offline_episodes=0)
    assert env.unwrapped.instance.reference_return == 500


def test_a_file_of_arrays_is_no_minari_id_and_opens_as_the_error_says(tmp_path):
    log = make_control(online_env=Corridor, offline_episodes=3, horizon=200).reset(seed=0)[1]["offline_data"]
    np.savez(file := tmp_path / "log.npz", **vars(log.transitions()))
    with pytest.raises(ValueError, match=r"as numpy\.load gives"):
        make_control(online_env=Corridor, offline_log=str(file))
    with np.load(file) as arrays:
        again = make_control(online_env=Corridor, offline_log=arrays).reset()[1]["offline_data"]
    assert again.transitions().terminated.sum() == 3
