"""Every agent's regret on a few seeds, as first recorded. A change to any is a change to users' results.

To record a new agent, run this file as a script. It leaves the known ones as they are.
"""

import json
from pathlib import Path

import gymnasium as gym
import pytest

from agents import agent_names
from agents.benchmark import benchmark
from offline_bandit_env import OfflineBiasedBanditEnv, OfflineBiasedContextualBanditEnv, OfflineBiasedMDPEnv

SAMPLE = Path(__file__).parents[1] / "samples/regrets.json"
UNTUNED = "rounds_left=false,level_scale=1"
FIRST = f"{UNTUNED},ageing=0,new_arm_spread=0"  # as released in 0af517a
AGENTS = [
    *agent_names(),
    f"ada-ucb[{UNTUNED}]",
    f"ada-min-ucb[{UNTUNED}]",
    f"ada-min-ucb[guard=true,anytime=true,{UNTUNED}]",
    f"auto-ucb[{FIRST}]",
    f"auto-ucb[anytime=true,{FIRST}]",
    "auto-ucbvi[rounds_left=false]",
]
ENVS = {
    "mixed": OfflineBiasedBanditEnv("mixed", horizon=150),
    "seasons": OfflineBiasedBanditEnv("seasons", horizon=150, n_arms=20, offline_counts=80),
    "flights-lga-den": OfflineBiasedBanditEnv("flights-lga-den", horizon=150),
    "linear-tight": OfflineBiasedContextualBanditEnv("linear-tight", horizon=80),
    "mdp-tight": OfflineBiasedMDPEnv("mdp-tight", horizon=300, n_states=4, episode_length=4),
}


def regrets_of(agent):
    """Played step by step, which needs no compiling. Other tests hold the compiled loop to this one."""
    return {
        f"{name}, batch {batch}": benchmark(gym.Wrapper(env), [agent], runs=2, batch=batch).regret[agent].tolist()
        for name, env in ENVS.items()
        if agent.partition("[")[0] in agent_names(env)
        for batch in ([1] if name == "mdp-tight" else [1, 7])
    }


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.slow
def test_the_regrets_are_as_recorded(agent):
    recorded = json.loads(SAMPLE.read_text())[agent]
    assert regrets_of(agent) == {case: pytest.approx(regrets, rel=1e-9) for case, regrets in recorded.items()}


if __name__ == "__main__":
    known = json.loads(SAMPLE.read_text())
    known |= {agent: regrets_of(agent) for agent in AGENTS if agent not in known}
    lines = (f"{json.dumps(agent)}: {json.dumps(regrets)}" for agent, regrets in known.items())
    SAMPLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
