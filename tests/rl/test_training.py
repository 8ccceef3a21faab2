import copy
import json
import pickle
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import make, make_contextual, play
from polars.testing import assert_frame_equal
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents.benchmark import benchmark
from agents.benchmark.jobs import run_seeds
from agents.rl import SB3Agent, SharedArmPolicy, SharedArmQPolicy, load_agent, training
from agents.rl import agent as rl_agent
from agents.rl.training import Training

SAMPLE = Path(__file__).parent.parent / "samples" / "model-v1"


def short_env(**arguments):
    return make(**{"scenario": "mixed", "horizon": 20} | arguments).unwrapped


def blanked(env, columns):
    keep = np.append(np.tile(~np.isin(range(5), columns), 4), True)
    return gym.wrappers.TransformObservation(env, lambda observation: observation * keep, env.observation_space)


@pytest.mark.slow
def test_ppo_learns_and_logs_its_regret(cli, tmp_path):
    done = cli("train", "--horizon", 20, "--steps", 50_000, "--out", tmp_path)
    assert "evaluation regret" in done.err
    result = benchmark(short_env(), {"ppo": f"rl:{tmp_path}", "uniform": "uniform"}, runs=150)
    assert result.regret["ppo"].mean() < 0.5 * result.regret["uniform"].mean()
    events = EventAccumulator(str(tmp_path / "run-001/tensorboard")).Reload()
    assert {"eval/regret", "rollout/regret", "rollout/ep_rew_mean"} <= set(events.Tags()["scalars"])
    assert events.Scalars("eval/regret")[-1].value < events.Scalars("eval/regret")[0].value


@pytest.mark.parametrize("columns", [(2, 3, 4), (0, 1)], ids=["offline", "online"])
@pytest.mark.slow
def test_the_stored_version_1_model_opens_and_needs_both_sources(columns):
    env = make(scenario="mixed", horizon=200)
    agent = load_agent(SAMPLE)
    whole, partial = (benchmark(e, {"ppo": agent}, runs=60).regret["ppo"] for e in (env, blanked(env, columns)))
    loss = partial - whole
    assert loss.mean() > 2 * loss.std(ddof=1) / np.sqrt(len(loss))


@pytest.mark.parametrize("network", ["shared", "mlp"])
@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "dqn"])
@pytest.mark.slow
def test_an_interrupted_run_reloads_and_takes_the_same_actions(algorithm, network, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "TRAINING_ENVS", 8)
    monkeypatch.setattr(training, "EVALUATION_ROUNDS", 1)
    monkeypatch.setattr(training, "MAX_STEPS_BETWEEN_CHECKPOINTS", 2_500)

    def press_ctrl_c(steps, regret):
        if steps:
            raise KeyboardInterrupt

    run = Training(short_env(), algorithm, network, 10**6, 0, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run.run(press_ctrl_c)
    assert json.loads((run.folder / "model.json").read_text())["steps"] >= 2_500
    for seed in range(3):
        assert play(short_env(), load_agent(tmp_path), seed) == play(short_env(), SB3Agent(run.model), seed)


@pytest.mark.parametrize(("algorithm", "policy"), [(PPO, SharedArmPolicy), (DQN, SharedArmQPolicy)])
def test_the_shared_network_follows_the_arms_when_they_swap_places(algorithm, policy):
    model = algorithm(policy, short_env(), seed=0)
    rng = np.random.default_rng(0)
    arms = rng.random((50, 4, 5))
    straight, swapped = (np.hstack([blocks.reshape(50, 20), np.ones((50, 1))]) for blocks in (arms, arms[:, ::-1]))
    choices = model.predict(straight, deterministic=True)[0]
    assert set(choices) == {0, 1, 2, 3}
    assert (model.predict(swapped, deterministic=True)[0] == 3 - choices).all()


def test_any_model_is_an_agent_even_with_normalised_observations():
    envs = VecNormalize(make_vec_env(short_env, seed=0))
    model = PPO("MlpPolicy", envs, n_steps=64, seed=0).learn(64)
    agent = SB3Agent(model, deterministic=True)
    env = short_env()
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        agent.reset(info, seed=seed)
        assert agent.act(observation) == model.predict(envs.normalize_obs(observation), deterministic=True)[0]
    with pytest.raises(ValueError, match="horizon of 20, but the env has 30"):
        benchmark(short_env(horizon=30), [agent])
    with pytest.raises(ValueError, match="trained for 4 arms, but the env has 3"):
        benchmark(short_env(n_arms=3), [agent])


@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize(
    "model",
    [
        lambda: load_agent(SAMPLE).policy,
        lambda: DQN(SharedArmQPolicy, short_env(), seed=0),
        lambda: RecurrentPPO("MlpLstmPolicy", short_env(), seed=0),
    ],
)
def test_runs_side_by_side_are_those_played_one_at_a_time(model, batch, monkeypatch):
    monkeypatch.setattr(rl_agent, "NOISE_AT_ONCE", 30)
    agent = SB3Agent(model())
    together, singly = (benchmark(env, [agent], runs=6, batch=batch) for env in (short_env(), gym.Wrapper(short_env())))
    assert "many runs at once" in together.records["SB3Agent"].why_not_compiled
    np.testing.assert_equal(together.regret, singly.regret)
    assert_frame_equal(together.to_frame(), singly.to_frame())
    np.testing.assert_allclose(together.records["SB3Agent"].mean_pulls, singly.records["SB3Agent"].mean_pulls)


def test_a_subclass_that_acts_by_itself_is_not_bypassed():
    class Contrary(SB3Agent):
        def act(self, observation):
            return 1

    class Proxy:
        act = Contrary.act

        def __getattr__(self, name):
            return getattr(load_agent(SAMPLE), name)

    result = benchmark(make(horizon=10), [Contrary(load_agent(SAMPLE).policy), Proxy], runs=2)
    assert [*result.regret["Contrary"], *result.regret["Proxy"]] == pytest.approx([3] * 4)


def test_the_shared_network_plays_other_arms_and_horizons_and_says_so(cli):
    done = cli(
        "run", "--scenario", "aligned", "--n-arms", 7, "--horizon", 50, "--agents", f"rl:{SAMPLE},uniform", "--json"
    )
    assert "was trained with K = 4 and T = 200" in done.err
    network, uniform = (row["mean_regret"] for row in json.loads(done.out)["agents"].values())
    assert network < uniform / 2
    assert next(iter(json.loads(done.out)["agents"])).startswith("rl:")


def test_train_takes_the_logs_that_run_takes(cli, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("group,seconds\n" + "a,1\na,2\nb,5\nb,7\n" * 5)
    problem = [
        "--offline",
        log,
        "--online",
        log,
        "--bias-bound",
        1,
        "--goal",
        "min",
        "--reward",
        "seconds",
        "--arm",
        "group",
    ]
    done = cli("train", *problem, "--horizon", 10, "--steps", 1, "--out", tmp_path)
    assert "will memorise its best arm" in done.err
    played = json.loads(cli(*shlex.split(done.out.splitlines()[-1])[1:], "--json").out)["settings"]
    trained = json.loads((tmp_path / "run-001/model.json").read_text())
    assert {key: trained[key] for key in ("n_arms", "goal", "online_log")} == {
        "n_arms": 2,
        "goal": "min",
        "online_log": played["online_log"],
    }


def test_a_recurrent_model_forgets_at_each_reset():
    agent = SB3Agent(RecurrentPPO("MlpLstmPolicy", short_env(), seed=0), deterministic=True)
    for weights in agent.policy.parameters():  # large enough for the hidden state to matter
        weights.data *= 8
    first = play(short_env(), agent, 1)
    assert play(short_env(), agent, 1) == first


def test_a_recurrent_model_samples_or_follows_predict_through_an_episode():
    model = RecurrentPPO("MlpLstmPolicy", short_env(horizon=200), seed=0)
    env = short_env(horizon=200)
    assert np.bincount(play(env, SB3Agent(model), 0)[0]).tolist() == pytest.approx([50] * 4, abs=25)
    for weights in model.policy.parameters():  # large enough for the hidden state to matter
        weights.data *= 8
    observation = env.reset(seed=0)[0]
    hidden = None
    for arm in play(short_env(horizon=200), SB3Agent(model, deterministic=True), 0)[0]:
        expected, hidden = model.predict(observation, hidden, deterministic=True)
        assert arm == expected
        observation = env.step(arm)[0]


def test_a_model_of_stacked_frames_plays_on_the_env_that_it_was_trained_on():
    stacked = gym.wrappers.FrameStackObservation(short_env(), 3)
    agent = SB3Agent(PPO("MlpPolicy", stacked, seed=0))
    result = benchmark(stacked, [agent], runs=1)
    assert result.regret["SB3Agent"][0] == play(stacked, agent, result.seeds[0])[1]
    with pytest.raises(ValueError, match=r"shape \(3, 21\), but the env gives \(21,\)"):
        benchmark(short_env(), [agent], runs=1)


def test_nan_weights_are_refused(tmp_path):
    shutil.copy(SAMPLE / "model.json", tmp_path)
    with np.load(SAMPLE / "weights.npz") as weights:
        np.savez(tmp_path / "weights.npz", **{name: array * np.nan for name, array in weights.items()})
    with pytest.raises(ValueError, match="weights are NaN"):
        load_agent(tmp_path)


def test_training_evaluation_and_benchmark_seeds_are_apart():
    last_training_seed = (training.MAX_TRAINING_SEED + 1) * training.TRAINING_ENVS - 1
    assert last_training_seed < training.FIRST_EVALUATION_SEED < run_seeds(0, 1)[0] - 10**6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--agents", "rl:nowhere"], "no trained model at nowhere"),
        (["train", "--algo", "pop", "--out", "unused"], "did you mean 'ppo'"),
        (["train", "--steps", 0, "--out", "unused"], "steps"),
    ],
)
def test_misfits_are_refused_with_the_reason(cli, arguments, cause):
    done = cli(*arguments)
    assert done.status == 2
    assert cause in done.err


def test_loading_never_unpickles(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    shutil.copy(SAMPLE / "model.json", tmp_path)
    np.savez(tmp_path / "weights.npz", weight=np.array([Trap()]))
    with pytest.raises(ValueError, match="cannot load the model"):
        load_agent(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_without_the_extra_train_says_how_to_install_it_and_run_works(tmp_path):
    code = "import sys; sys.modules.update(stable_baselines3=None, torch=None); from agents.cli import main; main()"
    train, run = (
        subprocess.run([sys.executable, "-c", code, *arguments, "--out", tmp_path], capture_output=True, text=True)
        for arguments in (["train"], ["run", "--agents", "min-ucb", "--runs", "2", "--horizon", "10"])
    )
    assert (train.returncode, run.returncode) == (2, 0)
    assert 'pip install ".[rl]"' in train.stderr


def test_stock_ppo_learns_a_problem_with_contexts():
    env = make_contextual(online_parameters=[[0, 3], [0, -3]], horizon=50)
    with warnings.catch_warnings(action="error"):
        check_env(env)
    agent = SB3Agent(PPO("MlpPolicy", env, n_steps=256, seed=0).learn(1024), deterministic=True)
    together, singly = (
        benchmark(each, [agent], runs=5, batch=9).regret["SB3Agent"] for each in (env, gym.Wrapper(env))
    )
    assert np.array_equal(together, singly)
    assert together.mean() < 0.2 * 50 * 3 / 2**0.5  # what a random arm loses


def test_train_takes_contexts(cli, tmp_path):
    assert "need the network mlp" in cli("train", "--scenario", "digits", "--network", "shared", "--out", tmp_path).err
    cli("train", "--scenario", "flights-by-time", "--horizon", 20, "--steps", 1, "--out", tmp_path)
    assert load_agent(tmp_path).hindsight_on(make_contextual(scenario="flights-by-time").unwrapped)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_stored_model_plays_the_weights_in_its_folder(version):
    folder = SAMPLE.with_name(f"model-v{version}")
    env = make(scenario="figure-1", horizon=20) if version == 4 else make_contextual(scenario="flights-by-time")
    agent = load_agent(folder, deterministic=True)
    agent.reset(env.reset(seed=0)[1], seed=0)
    observations = np.random.default_rng(0).normal(0, 3, (200, *env.observation_space.shape))
    with np.load(folder / "weights.npz") as weights:  # the stock network has two layers of tanh
        values = observations
        for layer in ("mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2"):
            values = np.tanh(values @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"])
        expected = (values @ weights["action_net.weight"].T + weights["action_net.bias"]).argmax(axis=1)
    assert len(set(expected)) > 1
    assert [agent.act(observation) for observation in observations] == expected.tolist()


def test_a_deep_copy_shares_the_model_and_nothing_else():
    class Counting(SB3Agent):
        def __init__(self, model):
            super().__init__(model)
            self.model = model
            self.rewards = []

    env = short_env()
    agent = Counting(RecurrentPPO("MlpLstmPolicy", env, seed=0))
    observation, info = env.reset(seed=0)
    agent.reset(info, seed=0)
    agent.act(observation)
    twin = copy.deepcopy(agent)
    assert (type(twin), twin.model, twin.policy) == (Counting, agent.model, agent.policy)
    assert twin.rewards is not agent.rewards
    assert [twin.act(observation) for _ in range(30)] == [agent.act(observation) for _ in range(30)]


def test_a_pickled_agent_keeps_its_normaliser():
    envs = VecNormalize(make_vec_env(short_env, seed=0))
    agent = SB3Agent(PPO("MlpPolicy", envs, n_steps=64, seed=0).learn(64), deterministic=True)
    twin = copy.deepcopy(pickle.loads(pickle.dumps(agent)))
    assert play(short_env(), twin, 0) == play(short_env(), agent, 0)
