"""Time a user's loop and `benchmark`, in steps a second. speed.py runs this beside River."""

import json
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from river.bandit import UCB

from agents import make_agent
from agents.benchmark import benchmark

HORIZON = 10_000
EPISODES = 20
RUNS = 20  # of a benchmark
PROBLEMS: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "mixed, K = 4": ("Bandit", {"scenario": "mixed"}, ["min-ucb", "auto-ucb", "River"]),
    "mixed, K = 100": ("Bandit", {"scenario": "mixed", "n_arms": 100}, ["min-ucb", "auto-ucb", "River"]),
    "linear-tight": ("ContextualBandit", {"scenario": "linear-tight"}, ["auto-lin-ucb"]),
    "mdp-tight": ("MDP", {"scenario": "mdp-tight"}, ["auto-ucbvi"]),
}


def play(env: Any, name: str, seed: int) -> None:
    observation, info = env.reset(seed=seed)
    if name == "env.step alone":
        for t in range(HORIZON):
            if env.step(t % 2)[2]:
                env.reset()
    elif name == "River":
        policy, arms = UCB(delta=1, seed=seed), list(range(env.action_space.n))
        for _ in range(HORIZON):
            arm = policy.pull(arms)
            policy.update(arm, env.step(arm)[1])
    else:
        agent = make_agent(name)
        agent.reset(info, seed=seed)
        is_mdp = "episode_length" in info
        for _ in range(HORIZON):
            action = agent.act(observation)
            latest, reward, terminated, _, _ = env.step(action)
            agent.observe(observation, action, reward, latest, terminated) if is_mdp else agent.update(action, reward)
            observation = env.reset()[0] if terminated and is_mdp else latest


def rate(episode: Callable[[int], object]) -> float:
    """A loop that needs over three seconds for its episodes plays fewer."""
    seconds: list[float] = []
    while len(seconds) < EPISODES and sum(seconds) < 3:
        seconds.append(timeit.timeit(partial(episode, len(seconds)), timer=time.process_time, number=1))
    return HORIZON * len(seconds) / sum(seconds)


if __name__ == "__main__":
    rates = []
    for problem, (kind, arguments, names) in PROBLEMS.items():
        env = gymnasium.make(f"offline_bandit_env:OfflineBiased{kind}-v0", horizon=HORIZON, **arguments)
        benchmark(env, names[:2], 100)  # loads Numba and the loops
        rates += [(problem, name, rate(partial(play, env, name))) for name in ["env.step alone", *names]]
        for name in names[:2]:
            rates.append((problem, f"{name} in benchmark", RUNS * rate(partial(benchmark, env, [name], RUNS))))
    print(json.dumps(rates))
