import subprocess
import sys
import textwrap
import time

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import data_equivalence
from helpers import make, make_contextual, make_mdp
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_checker import check_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents import learner, make_agent
from agents.benchmark import benchmark, load_result
from agents.engine import learner_loop
from agents.rl import RegretCallback, SB3Agent
from agents.rl.from_log import BalancedBuffer, fill
from agents.studies import run_suite
from offline_bandit_env import to_minari
from offline_bandit_env.wrappers import DelayedRewards

ENVS = {
    "ada-min-ucb": lambda: make(scenario="tight", horizon=120, offline_counts=30),
    "auto-lin-ucb": lambda: make_contextual(scenario="digits", horizon=60, offline_counts=20, log_epsilon=0.3),
    "auto-ucbvi": lambda: make_mdp(scenario="mdp-tight", horizon=105, offline_episodes=20),
}


@learner
def as_built_in(env, steps, seed, name="ucbvi"):
    observation, info = env.reset()
    env.reset(seed=99)  # as Stable-Baselines3 does, which must not change the run
    agent = make_agent(name)
    agent.reset(info, seed)
    while True:
        action = agent.act(observation)
        following, reward, terminated, _, _ = env.step(action)
        if info["kind"] == "mdp":
            agent.observe(observation, action, reward, following, terminated)
        else:
            agent.update(action, reward)
        observation = env.reset()[0] if terminated else following


@learner
def at_random(env, steps, seed, stop=None, bad_step=None):
    env.reset()
    for step in range(1, (stop or steps) + 1):
        if env.step(-1 if step == bad_step else np.random.randint(env.action_space.n))[2]:  # noqa: NPY002
            env.reset()


@pytest.mark.parametrize("name", ENVS)
def test_a_learner_that_plays_an_agents_actions_has_its_regret(name):
    result = benchmark(gym.Wrapper(ENVS[name]()), {"learner": as_built_in(name=name), "agent": name}, runs=2)
    assert data_equivalence(result.curve("learner"), result.curve("agent"), exact=True)
    assert sum(pulls[-1] for pulls in result.pulls("learner").values()) == result.settings["horizon"]
    assert result.replay("learner", 0).regret[-1] == result.regret["agent"][0]


@pytest.mark.parametrize("name", ENVS)
def test_its_env_is_ordinary_shows_no_truth_and_has_the_log_in_its_spaces(name):
    seen = {}

    @learner
    def looks_around(env, steps, seed):
        check_env(env)
        seen.update(env=env, seed=seed, reset=env.reset()[1], step=env.step(0))
        at_random().learn(env, steps, seed)

    benchmark(ENVS[name](), [looks_around], runs=1, seed=5000)
    env = seen["env"]
    assert env.unwrapped is env
    assert {name for name in dir(env) if name[0] != "_"} == {name for name in dir(gym.Env) if name[0] != "_"} | {
        "action_space",
        "observation_space",
        "record",
        "evaluate",
    }
    assert seen["step"][2:] == (name != "auto-ucbvi", False, {})
    assert seen["seed"] < 2**32
    log = seen["reset"]["offline_data"].transitions()
    assert len(log) == seen["reset"]["offline_counts"].sum()
    assert all(map(env.observation_space.contains, [*log.observations, *log.next_observations]))
    assert all(map(env.action_space.contains, log.actions))


@pytest.mark.slow
def test_stock_scripts_are_stopped_at_the_horizon_and_repeat_in_workers():
    @learner
    def ppo(env, steps, seed):
        PPO("MlpPolicy", env, n_steps=64).learn(steps)  # with no seed of its own

    state = torch.get_rng_state()
    here, in_workers = (benchmark(ENVS["auto-ucbvi"](), [ppo, at_random], runs=2, jobs=jobs) for jobs in (1, 2))
    assert here.to_frame().equals(in_workers.to_frame())
    assert sum(pulls[-1] for pulls in here.pulls("ppo").values()) == 105
    assert torch.equal(state, torch.get_rng_state())


def test_a_stopped_learner_goes_on_and_gets_tensorboard(tmp_path, monkeypatch):
    played = []
    play = learner_loop.LearnerEnv.__init__

    def stop_at_the_third_run(env, run, seed):
        played.append(seed - 2**31)
        if played == [0, 0, 1, 2]:
            raise KeyboardInterrupt
        play(env, run, seed)

    monkeypatch.setattr(learner_loop.LearnerEnv, "__init__", stop_at_the_third_run)
    with pytest.raises(KeyboardInterrupt):
        benchmark(make(horizon=50), [at_random], runs=4, out=tmp_path)
    folder = benchmark(make(horizon=50), [at_random], runs=4, out=tmp_path).folder
    assert played == [0, 0, 1, 2, 1, 2, 3]  # the first run and the last stored one are played again, as checks
    last = EventAccumulator(str(folder / "tensorboard/at_random")).Reload().Scalars("regret/mean")[-1]
    assert last.value == pytest.approx(load_result(folder).regret["at_random"].mean())


def test_a_long_run_says_how_far_it_is(monkeypatch, capsys):
    clock = iter(range(10**6))
    monkeypatch.setattr(learner_loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(clock))}))
    monkeypatch.setattr(learner_loop, "_last_report", -time.monotonic())
    benchmark(make(horizon=10), [at_random], runs=1)
    assert not capsys.readouterr().err
    benchmark(make(horizon=10), [at_random], runs=1, progress=True)
    assert "at_random is at step 3 of 10 in a run" in capsys.readouterr().err


def test_a_learner_plays_a_suite():
    result = run_suite(tasks="bikes", agents=[at_random], runs=1, horizon=12, jobs=1)
    assert len(result.regret["at_random"]) == 52
    assert result.regret["at_random"].min() > 0


@learner
def never_resets(env, steps, seed):
    env.reset()
    env.step(0)
    env.step(0)


@learner
def always_resets(env, steps, seed):
    while True:
        env.reset()
        env.step(0)


def evaluating_on(outer):
    @learner
    def evaluates(env, steps, seed):
        env.reset()
        outer.reset()
        env.step(0)

    return benchmark(outer, [evaluates])


@learner
def in_processes(env, steps, seed):
    __import__("pickle").dumps(env)


@learner
def with_the_callback(env, steps, seed):
    PPO("MlpPolicy", env).learn(steps, RegretCallback())


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: benchmark(make(), [at_random(stop=7)]), "returned after step 7, but must take all 10,000.*at_random"),
        (lambda: benchmark(make_mdp(), [at_random(bad_step=13)]), "action -1 .*agent at_random, .*in round 13"),
        (lambda: benchmark(make(), [never_resets]), r"call env.reset\(\) before each episode.*in round 2"),
        (lambda: benchmark(make_mdp(), [always_resets]), "reset episodes before they had ended"),
        (lambda: evaluating_on(make_contextual()), "reset or stepped from outside"),
        (lambda: benchmark(make(), [evaluating_on]), "add @learner"),
        (lambda: benchmark(make_mdp(), ["dqn[log=prefill,max_rows=5]"]), "an episode of the log has 10 rows"),
        (lambda: to_minari(make(), "log"), "ends in its version"),
        (lambda: benchmark(make(), [in_processes]), "cannot be copied"),
        (lambda: benchmark(make(), [at_random], batch=5), "batch is not for at_random"),
        (lambda: benchmark(DelayedRewards(make(), 3), [at_random]), "cannot play delayed rewards"),
        (lambda: at_random(stp=3), "no option 'stp'; it has stop, bad_step"),
        (lambda: at_random().act(None), "is a learner, which owns its loop"),
        (lambda: learner(lambda env: None), r"a function of \(env, steps, seed\)"),
        (lambda: make_agent("dqn"), "give its name to benchmark"),
        (lambda: benchmark(make(), ["dqn[log=clone]"]), "unknown log 'clone'"),
        (lambda: benchmark(make(), ["ppo[width=0.5]"]), "width must be a whole number"),
        (lambda: benchmark(make(), ["ppo[tau=1]"]), "ppo has no option 'tau'"),
        (lambda: benchmark(make(), ["ppo[gamma=2]"]), "gamma must be .*at most 1"),
        (lambda: benchmark(make(), ["sac"]), r"sac cannot play the actions Discrete\(4\)"),
        (lambda: benchmark(make_mdp(), ["mon-ucb"]), "does not play an MDP"),
        (lambda: benchmark(make_mdp(), ["artificial-replay"]), "does not play an MDP"),
        (lambda: benchmark(make(), ["dqn[width=1000000]"]), "width must be .*4,096"),
        (lambda: benchmark(make(), ["ppo[n_steps=1000000000]"]), "n_steps must be .*1,000,000"),
        (lambda: benchmark(make(), ["ppo[ent_coef=inf]"]), "ent_coef must be .*at most 100"),
        (lambda: benchmark(make_mdp(), [with_the_callback]), "RegretCallback needs the regret .*learner's env hides"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()


def test_without_torch_or_minari_the_error_names_the_extra():
    code = """
        import sys
        sys.modules.update(stable_baselines3=None, minari=None)
        from agents.benchmark import benchmark
        from offline_bandit_env import OfflineBiasedMDPEnv, to_minari
        for call in (lambda env: benchmark(env, ["dqn"]), lambda env: to_minari(env, "log-v0")):
            try:
                call(OfflineBiasedMDPEnv())
            except (ValueError, ImportError) as error:
                print(error)
    """
    first, second = subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True).splitlines()
    assert 'extra "rl"' in first
    assert 'extra "minari"' in second


@pytest.mark.slow
def test_each_use_of_the_log_does_what_it_says():
    # The log favours arm 0, which is now far the worse. Each pull of it costs 1.
    env = make(online_means=[0, 1], offline_means=[2, 1], offline_counts=[3000, 300], sigma=0.5, horizon=400)
    quick = "offline_steps=60,online_steps=200,learning_rate=0.01,width=16"
    agents = {use: f"dqn[log={use},{quick}]" for use in ("ignore", "prefill", "finetune", "balanced", "auto")}
    agents |= {"clone": "ppo[log=clone,n_steps=512]", "ppo": "ppo[n_steps=512]"}
    regret = {label: values[0] for label, values in benchmark(env, agents, runs=1).regret.items()}
    assert regret["prefill"] > 380
    assert max(regret["ignore"], regret["finetune"], regret["auto"]) < 100
    assert regret["clone"] == pytest.approx(400 * 10 / 11, abs=30)
    assert regret["ppo"] == pytest.approx(200, abs=35)


def test_a_right_log_helps_and_auto_keeps_it():
    env = make_mdp(scenario="mdp-aligned", episode_length=3, horizon=300)
    agents = [
        "dqn[online_steps=60]",
        *(f"dqn[log={use},online_steps=60,offline_steps=300]" for use in ("prefill", "auto")),
    ]
    cold, prefilled, auto = (values[0] for values in benchmark(env, agents, runs=1).regret.values())
    assert max(auto, prefilled) < 0.6 * cold


def test_the_balanced_buffer_draws_half_from_the_log_and_a_truncated_row_is_not_done():
    env = make_mdp(scenario="riverswim", offline_counts=20)
    log = env.reset()[1]["offline_data"].transitions()
    online, offline = (ReplayBuffer(1000, env.observation_space, env.action_space) for _ in range(2))
    buffer = BalancedBuffer(online, offline)
    fill(offline, log)
    buffer.add(np.zeros(2), np.zeros(2), np.zeros(1), np.array(7.0), np.zeros(1), [{}])
    assert (buffer.sample(64).rewards == 7).sum() == 32
    assert offline.dones.sum() == (log.observations[:, 0] == 19).sum() < log.truncated.sum()


@pytest.mark.filterwarnings("error")
def test_stable_baselines3_checks_and_trains_on_the_mdp_as_it_is():
    env = make_mdp(horizon=30)
    check_env(env.unwrapped)
    models = {"dqn": DQN("MlpPolicy", env).learn(120), "ppo": PPO("MlpPolicy", env, n_steps=64).learn(64)}
    frozen = {name: SB3Agent(model, deterministic=True) for name, model in models.items()}
    result = benchmark(env, frozen, runs=1)
    for name, model in models.items():
        played = result.replay(name).to_frame()
        actions, _ = model.predict(played.select("step", "state").to_numpy(), deterministic=True)
        assert played["arm"].cast(int).to_list() == actions.tolist()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_log_goes_to_minari_and_comes_back_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for name, arguments in {"episodes": {"offline_episodes": 30}, "samples": {"offline_counts": 2}}.items():
        env = make_mdp(**arguments)
        to_minari(env, f"shop/{name}-v0")
        again = make_mdp(scenario="mdp-loose", offline_log=minari.load_dataset(f"shop/{name}-v0"))
        assert again.reset()[1]["offline_data"].transitions() == env.reset()[1]["offline_data"].transitions()
    digits = make_contextual(scenario="digits", offline_counts=25, log_epsilon=0.3)
    log = digits.reset(seed=3)[1]["offline_data"]
    again = make_contextual(features=np.eye(10, 64), labels=range(10), offline_log=to_minari(digits, "digits-v0"))
    assert again.reset()[1]["offline_data"] == log
    assert to_minari(make(), "arms-v0", max_rows=40).total_steps == 40
    with pytest.raises(ValueError, match="already exists"):
        to_minari(digits, "digits-v0")
    code = "import sys, minari; sys.modules['offline_bandit_env'] = None; "
    code += "print(len(minari.load_dataset(sys.argv[1])[0]))"
    assert subprocess.check_output([sys.executable, "-c", code, "shop/episodes-v0"], text=True) == "10\n"


def test_a_large_log_is_not_copied_for_each_episode_and_cannot_be_changed():
    @learner
    def keeping(env, steps, seed):
        counts = []
        for _ in range(steps // 2):
            counts.append(env.reset()[1]["offline_transition_counts"])
            env.step(0)
            env.step(0)
        assert np.shares_memory(counts[1], counts[2])
        with pytest.raises(ValueError, match="read-only"):
            counts[1][0] = 7

    env = make_mdp(scenario="mdp-tight", n_states=100, episode_length=2, horizon=6)
    assert len(benchmark(env, [keeping], runs=1).regret["keeping"]) == 1
    env.reset(seed=0)
    assert np.shares_memory(*(env.reset()[1]["offline_transition_counts"] for _ in range(2)))
    gym.utils.env_checker.check_env(env.unwrapped, skip_render_check=True)
