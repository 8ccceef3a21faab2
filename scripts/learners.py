"""Measure the learners: `tables` and `control` rewrite parts of the leaderboard, and `examples` plays the manual's."""

import argparse
import importlib.util
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
from _environment import ROOT
from _tables import play, regret_table, share_with_margin, table, with_margin, write_part
from stable_baselines3 import DQN, PPO, SAC

from agents import learner
from agents.benchmark import benchmark
from agents.benchmark.lineup import AgentSpec
from offline_bandit_env.core import GymEnv, Info
from offline_bandit_env.scenarios import make_env

DQNS = ["dqn", *(f"dqn[log={use}]" for use in ("prefill", "finetune", "balanced", "auto"))]
LEARNERS = [*DQNS, "ppo", "ppo[log=clone]"]
TUNED_ON_DIGITS = ["dqn[learning_rate=0.006,exploration_fraction=0.1,exploration_final_eps=0.02]", "ppo[n_steps=64]"]
MDPS = {name: {"scenario": name} for name in ("mdp-tight", "mdp-broken", "bikes")}
DIGITS: dict[str, Any] = {"scenario": "digits"}
OTHER_LOGS = {f"Noise {noise}": DIGITS | {"log_noise": noise} for noise in (0.25, 0.5, 1)}
OTHER_LOGS["No noise, one arm per row, ε = 0.3"] = DIGITS | {"log_epsilon": 0.3}
RUNS = 10


def scenario_sections() -> list[str]:
    results = play(MDPS, [*LEARNERS, "auto-ucbvi", "ucbvi", "warm-ucbvi"], RUNS)
    results |= play({"digits": DIGITS}, [*LEARNERS, *TUNED_ON_DIGITS, "auto-lin-ucb", "lin-ucb", "warm-lin-ucb"], RUNS)
    others = play(OTHER_LOGS, ["dqn[log=prefill]", "dqn[log=auto]", "auto-lin-ucb", "warm-lin-ucb"], RUNS)
    caption = f"Each figure is the mean regret of {RUNS} runs with its 95% margin."
    return [caption, regret_table(results), "These are other logs of `digits`.", regret_table(others)]


def control_table(name: str, runs: int, shifts: list[tuple[str, float]]) -> str:
    problems = {f"`{scenario}`, shift {shift}": {"scenario": scenario, "shift": shift} for scenario, shift in shifts}
    agents = [name, f"{name}[log=prefill]", f"{name}[log=auto]"]
    results = play(problems, agents, runs)

    def text(agent: str, column: str) -> str:
        share = "" if agent == name else f" ({share_with_margin(results[column], agent, name)})"
        return with_margin(results[column].regret[agent]) + share

    return table("Agent", agents, results, text)


@learner
def stock_ppo(env: GymEnv, steps: int, seed: int) -> None:
    PPO("MlpPolicy", env, seed=seed).learn(steps)


def print_examples() -> None:
    page = (ROOT / "docs/agents/learners.md").read_text(encoding="utf-8")
    examples: dict[str, tuple[str, AgentSpec]] = {"stock_ppo": ("mdp-tight", stock_ppo)}
    if importlib.util.find_spec("d3rlpy"):
        examples["d3rlpy_dqn"] = "digits", "my_d3rlpy:d3rlpy_dqn"
    with tempfile.TemporaryDirectory() as folder:
        for name, code in re.findall(r'```python title="(.+?)"\n(.*?)```', page, re.DOTALL):
            Path(folder, name).write_text(code, encoding="utf-8")
        sys.path.append(folder)
        for name, (scenario, agent) in examples.items():
            regret = benchmark(make_env(scenario), {name: agent}, RUNS).regret[name]
            print(f"| `{name}` | `{scenario}` | {with_margin(regret)} |", flush=True)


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


def print_share_of_the_env(scenario: str, algorithm: type[DQN | SAC], horizon: int) -> None:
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
    print(f"On {scenario}, the log, the env's steps and the measuring add {share:.1%} to a stock {algorithm.__name__}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tables", "control", "examples"])
    what = parser.parse_args().what
    if what == "tables":
        write_part("learners.py", scenario_sections())
    elif what == "control":
        pendulum = control_table("sac", 5, [("pendulum-gravity", 0), ("pendulum-gravity", 0.4), ("pendulum-torque", 1)])
        cartpole = control_table("dqn", 10, [("cartpole-length", 0), ("cartpole-length", 1.7), ("cartpole-force", 1)])
        write_part("learners.py control", [pendulum, cartpole])
    else:
        print_examples()
        for scenario in ("tight", "digits", "mdp-tight"):
            print_share_of_the_env(scenario, DQN, 5000)
        print_share_of_the_env("pendulum-gravity", SAC, 3000)
