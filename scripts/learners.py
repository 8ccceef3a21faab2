"""Measure the learners: `tables` rewrites their part of the leaderboard, and `examples` plays those of the manual."""

import argparse
import importlib.util
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple, SupportsFloat

import gymnasium
from _environment import ROOT
from _tables import table, write_part
from joblib import Parallel, delayed
from stable_baselines3 import DQN, PPO, SAC

from agents import learner
from agents.benchmark import benchmark
from agents.benchmark.lineup import AgentSpec
from agents.benchmark.records import estimate
from offline_bandit_env.core import GymEnv, Info
from offline_bandit_env.scenarios import make_env

DQNS = ["dqn", *(f"dqn[log={use}]" for use in ("prefill", "finetune", "balanced", "auto"))]
LEARNERS = [*DQNS, "ppo", "ppo[log=clone]"]
TABULAR = ["auto-ucbvi", "ucbvi", "warm-ucbvi"]
LINEAR = ["auto-lin-ucb", "lin-ucb", "warm-lin-ucb"]
TUNED_ON_DIGITS = ["dqn[learning_rate=0.006,exploration_fraction=0.1,exploration_final_eps=0.02]", "ppo[n_steps=64]"]
ON_OTHER_LOGS = ["dqn[log=prefill]", "dqn[log=auto]", "auto-lin-ucb", "warm-lin-ucb"]


class Problem(NamedTuple):
    arguments: dict[str, object]
    agents: list[str]


PROBLEMS = {
    **{name: Problem({"scenario": name}, LEARNERS + TABULAR) for name in ("mdp-tight", "mdp-broken", "bikes")},
    "digits": Problem({"scenario": "digits"}, LEARNERS + TUNED_ON_DIGITS + LINEAR),
}
OTHER_LOGS = {
    "Noise 0.25": Problem({"scenario": "digits", "log_noise": 0.25}, ON_OTHER_LOGS),
    "Noise 0.5": Problem({"scenario": "digits", "log_noise": 0.5}, ON_OTHER_LOGS),
    "Noise 1": Problem({"scenario": "digits", "log_noise": 1}, ON_OTHER_LOGS),
    "No noise, one arm per row, ε = 0.3": Problem({"scenario": "digits", "log_epsilon": 0.3}, ON_OTHER_LOGS),
}


def measure(arguments: dict[str, object], agent: AgentSpec, runs: int) -> str:
    regret = estimate(benchmark(make_env(**arguments), {"agent": agent}, runs).regret["agent"])
    text = f"{regret.mean:,.0f} ±{regret.high - regret.mean:,.0f}"
    print(arguments, agent, text, file=sys.stderr, flush=True)
    return text


def table_of(problems: dict[str, Problem], runs: int) -> str:
    cells = [(name, agent) for name, problem in problems.items() for agent in problem.agents]
    work = (delayed(measure)(problems[name].arguments, agent, runs) for name, agent in cells)
    measured = dict(zip(cells, Parallel(-1, batch_size=1)(work), strict=True))
    rows = {f"`{agent}`": agent for _, agent in cells}
    return table("Agent", rows, list(problems), lambda row, name: measured.get((name, rows[row]), ""))


@learner
def stock_ppo(env: GymEnv, steps: int, seed: int) -> None:
    PPO("MlpPolicy", env, seed=seed).learn(steps)


def print_examples(runs: int) -> None:
    page = (ROOT / "docs/agents/learners.md").read_text(encoding="utf-8")
    examples: dict[str, tuple[str, AgentSpec]] = {"stock_ppo": ("mdp-tight", stock_ppo)}
    if importlib.util.find_spec("d3rlpy"):
        examples["d3rlpy_dqn"] = "digits", "my_d3rlpy:d3rlpy_dqn"
    with tempfile.TemporaryDirectory() as folder:
        for name, code in re.findall(r'```python title="(.+?)"\n(.*?)```', page, re.DOTALL):
            Path(folder, name).write_text(code, encoding="utf-8")
        sys.path.append(folder)
        for name, (scenario, agent) in examples.items():
            print(f"| `{name}` | `{scenario}` | {measure({'scenario': scenario}, agent, runs)} |", flush=True)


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
    parser.add_argument("what", choices=["tables", "examples"])
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    if options.what == "tables":
        caption = f"Each figure is the mean regret of {options.runs} runs with its 95% margin."
        write_part(
            "learners.py",
            [
                caption,
                table_of(PROBLEMS, options.runs),
                "These are other logs of `digits`.",
                table_of(OTHER_LOGS, options.runs),
            ],
        )
    else:
        print_examples(options.runs)
        for scenario in ("tight", "digits", "mdp-tight"):
            print_share_of_the_env(scenario, DQN, 5000)
        print_share_of_the_env("pendulum-gravity", SAC, 3000)
