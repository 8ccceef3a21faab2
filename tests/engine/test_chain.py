import gymnasium as gym
import numpy as np
import pytest
from chain import GO_ON, QUIT, ChainEnv, QLearning
from gymnasium.utils.env_checker import check_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents.benchmark import benchmark, load_result
from agents.benchmark.jobs import Job
from offline_bandit_env.wrappers import DelayedRewards


def test_it_is_an_ordinary_episodic_env():
    env = ChainEnv()
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    steps = [env.step(GO_ON) for _ in range(3)]
    assert [(*observation, terminated) for observation, _, terminated, *_ in steps] == [(1, 0), (2, 0), (3, 1)]
    assert env.reset()[0] == [0]


def test_both_loops_give_the_same_runs_and_the_regret_worked_out_by_hand():
    agents = {"quick": QLearning(), "slow": QLearning(rate=0.3)}
    compiled, stepped = (benchmark(env, agents, runs=8) for env in (ChainEnv(), gym.Wrapper(ChainEnv())))
    assert (compiled.loops["quick"], stepped.loops["quick"]) == ("compiled", "gymnasium")
    # At a rate of 1, the optimism about quitting ends with one try in each of the three states.
    assert compiled.regret["quick"] == pytest.approx([3 * 0.8] * 8)
    assert compiled.pulls("quick")["quit"][-1] == 3
    for label in agents:
        np.testing.assert_allclose(compiled.curve(label), stepped.curve(label), atol=1e-12)
    assert compiled.to_frame().drop("loop").equals(stepped.to_frame().drop("loop"))
    assert compiled.replay("slow").regret[-1] == compiled.regret["slow"].max()


def test_a_stopped_benchmark_goes_on_and_gets_tensorboard_and_a_report(tmp_path, monkeypatch):
    agents = {"slow": QLearning(rate=0.3)}
    play, seen = Job.play, []

    def stop_at_the_third_block(job):
        seen.append(job.seeds)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return play(job)

    monkeypatch.setattr(Job, "play", stop_at_the_third_block)
    with pytest.raises(KeyboardInterrupt):
        benchmark(ChainEnv(), agents, runs=8, out=tmp_path)
    folder = benchmark(ChainEnv(), agents, runs=8, out=tmp_path).folder
    assert [len(seeds) for seeds in seen] == [1, 3, 4, 1, 4]  # the stored last run is played again, as a check

    stored, whole = load_result(folder), benchmark(ChainEnv(), agents, runs=8)
    assert (stored.env_id, stored.regret["slow"].tolist()) == ("Chain-v0", whole.regret["slow"].tolist())
    assert "chain: 2 actions, 4 states, 200 steps, 8 paired runs" in (folder / "report.html").read_text(
        encoding="utf-8"
    )
    last = EventAccumulator(str(folder / "tensorboard/slow")).Reload().Scalars("regret/mean")[-1]
    assert (last.step, last.value) == (200, pytest.approx(whole.regret["slow"].mean()))


def test_what_is_for_bandits_alone_is_refused():
    with pytest.raises(ValueError, match="batch is for bandits"):
        benchmark(ChainEnv(), [QLearning()], batch=5)
    with pytest.raises(ValueError, match="DelayedRewards wraps"):
        DelayedRewards(ChainEnv(), 1)


def past_the_last_action(table, observation, t, rng):
    return 2 if t == 5 else 0


@pytest.mark.filterwarnings("error")  # of a fall back to the Gymnasium loop
@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_an_action_that_does_not_exist_fails_alike_in_both_loops(wrap):
    class Lost(QLearning):
        def to_policy(self):
            return super().to_policy()._replace(select=past_the_last_action)

    with pytest.raises(ValueError, match="not the number of an arm in round 5"):
        benchmark(wrap(ChainEnv()), [Lost()], runs=1)


def test_what_the_compiled_loop_would_bypass_takes_the_gymnasium_loop():
    class Deaf(QLearning):
        def observe(self, *transition):
            pass

    class Rigged(ChainEnv):
        draw_problem = ChainEnv.draw_problem

        def step(self, action):
            return super().step(QUIT)

    assert benchmark(ChainEnv(), [Deaf()], runs=1).loops == {"Deaf": "gymnasium"}
    assert benchmark(Rigged(), [QLearning()], runs=1).regret["QLearning"] == pytest.approx([200 * 0.8])
