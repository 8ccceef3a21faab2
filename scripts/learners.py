"""Measure the learners: `tables` and `control` for the leaderboard, and `overhead` for what their env costs."""

import argparse
import time
from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium
from _tables import Row, play, row_of, rows_of, save
from stable_baselines3 import DQN, SAC

from agents import learner
from agents.benchmark import benchmark
from offline_bandit_env.core import GymEnv, Info
from offline_bandit_env.scenarios import make_env

DQNS = ["dqn", *(f"dqn[log={use}]" for use in ("prefill", "finetune", "balanced", "auto"))]
LEARNERS = [*DQNS, "ppo", "ppo[log=clone]"]
TUNED_ON_DIGITS = ["dqn[learning_rate=0.006,exploration_fraction=0.1,exploration_final_eps=0.02]", "ppo[n_steps=64]"]
MDPS = {name: {"scenario": name} for name in ("mdp-tight", "mdp-broken", "bikes")}
DIGITS: dict[str, Any] = {"scenario": "digits"}
OTHER_LOGS = {f"digits, noise {noise}": DIGITS | {"log_noise": noise} for noise in (0.25, 0.5, 1)}
OTHER_LOGS["digits, one arm per row"] = DIGITS | {"log_epsilon": 0.3}
RUNS = 10


def scenario_rows() -> Iterator[Row]:
    results = play(MDPS, [*LEARNERS, "auto-ucbvi", "ucbvi", "warm-ucbvi"], RUNS)
    results |= play({"digits": DIGITS}, [*LEARNERS, *TUNED_ON_DIGITS, "auto-lin-ucb", "lin-ucb", "warm-lin-ucb"], RUNS)
    yield from rows_of(results, "dqn")
    others = play(OTHER_LOGS, ["dqn[log=prefill]", "dqn[log=auto]", "auto-lin-ucb", "warm-lin-ucb"], RUNS)
    for problem, result in others.items():  # the log does not change what comes online, so `dqn` is not played again
        for agent, regret in result.regret.items():
            yield row_of(problem, agent, regret, results["digits"].regret["dqn"])


def control_rows(name: str, runs: int, shifts: list[tuple[str, float]]) -> Iterator[Row]:
    problems = {f"{scenario}, shift {shift}": {"scenario": scenario, "shift": shift} for scenario, shift in shifts}
    return rows_of(play(problems, [name, f"{name}[log=prefill]", f"{name}[log=auto]"], runs), name)


class _Stopwatch(gymnasium.Wrapper[object, object, object, object]):
    """Adds up the time spent inside the env."""

    seconds = 0.0

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, Info]:
        start = time.process_time()
        outcome = self.env.step(action)
        self.seconds += time.process_time() - start
        return outcome

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        start = time.process_time()
        outcome = self.env.reset(seed=seed, options=options)
        self.seconds += time.process_time() - start
        return outcome


def overhead(scenario: str, algorithm: type[DQN | SAC], horizon: int) -> Row:
    """All that a run takes but the algorithm's own work, as a share of that work."""
    learning = []

    @learner
    def timed(env: GymEnv, steps: int, seed: int) -> None:
        start = time.process_time()
        stopwatch = _Stopwatch(env)
        algorithm("MlpPolicy", stopwatch, seed=seed).learn(steps)
        learning.append(time.process_time() - start - stopwatch.seconds)

    env = make_env(scenario, horizon=horizon)
    start = time.process_time()
    benchmark(env, [timed], 1)
    share = (time.process_time() - start) / sum(learning) - 1
    return {"scenario": scenario, "algorithm": algorithm.__name__, "added_time": share}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tables", "control", "overhead"])
    what = parser.parse_args().what
    if what == "tables":
        save("learners", scenario_rows())
    elif what == "control":
        pendulum = control_rows("sac", 5, [("pendulum-gravity", 0), ("pendulum-gravity", 0.4), ("pendulum-torque", 1)])
        cartpole = control_rows("dqn", 10, [("cartpole-length", 0), ("cartpole-length", 1.7), ("cartpole-force", 1)])
        save("control", [*pendulum, *cartpole])
    else:
        of_dqn = [overhead(scenario, DQN, 5000) for scenario in ("tight", "digits", "mdp-tight")]
        save("speed-learners", [*of_dqn, overhead("pendulum-gravity", SAC, 3000)])
