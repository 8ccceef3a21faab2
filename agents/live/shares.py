"""From a policy that picks one arm at a time to shares of a batch."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from agents.benchmark.specs import resolve_agents
from agents.engine.arguments import Stream
from agents.engine.compiler import compile_for
from agents.policies.agent import Policy, agent_generator
from agents.policies.rules import Moves
from agents.policies.state import State
from offline_bandit_env.checks import Floats, Integers

MIN_STEPS, STEPS_AN_ARM = 2_000, 10


def live_agent(spec: str) -> Policy:
    if not isinstance(spec, str) or ":" in spec or len(lineup := resolve_agents(spec)) != 1:
        raise ValueError(f"a live experiment takes the name of one built-in agent, not {spec!r}")
    (agent,) = lineup.values()
    if not isinstance(agent, Policy) or not agent.to_rules().moves.tally:
        raise ValueError(f"{spec} depends on the order of single rewards, which a live experiment does not keep")
    return agent


def resume(agent: Policy, info: dict[str, Any], sizes: Floats, means: Floats, seed: int) -> tuple[State, Generator]:
    """The state in which these online statistics would have left the agent."""
    rng = agent_generator(seed)
    state = agent.to_rules().start(info, rng)
    state.pulls[:] = state.counts[:] = sizes
    state.means[:], state.totals[:] = means, means * sizes
    return state, rng


def planned_shares(agent: Policy, state: State, rng: Generator, batch: int) -> Floats:
    """Let a resumed agent hand out the batch in slices, each counted as pulled though no reward is in."""
    bound = np.where(state.offline_counts > 0, state.bias_bound, 0)
    facts = np.column_stack([state.counts, state.totals, state.offline_counts, state.offline_means, bound])
    steps, slices = max(MIN_STEPS, STEPS_AN_ARM * len(facts)), np.zeros(len(facts))
    arguments = state, Stream.of(rng), float(state.pulls.sum()), steps, batch / steps, slices
    compile_for(_planner(agent.to_rules().moves), type(agent), *arguments)(*arguments)
    # Arms of which the same is known get exactly the same share.
    kinds: dict[tuple[float, ...], int] = {}  # np.unique would turn a Ctrl-C into a TypeError
    twins = [kinds.setdefault(tuple(row), len(kinds)) for row in facts.tolist()]
    return np.asarray((np.bincount(twins, slices) / np.bincount(twins))[twins] / slices.sum())


@cache
def _planner(moves: Moves) -> Callable[..., None]:
    choose, defer = moves.choose, moves.defer

    def plan(state: State, rng: Generator, played: float, steps: int, stride: float, slices: Floats) -> None:
        for arm in range(len(slices)):
            if state.pulls[arm] > 0:
                defer(state, arm, 0.0)  # brings what the policy keeps up to date
        for step in range(steps):
            arm = choose(state, None, int(played + step * stride) + 1, rng)
            defer(state, arm, stride)
            slices[arm] += 1

    return plan


def with_floor(shares: Floats, floor: float) -> Floats:
    """Raise every share to `floor`, at the cost of the others in proportion."""
    raised = np.zeros(len(shares), dtype=bool)
    while not raised.all():
        scaled = np.where(raised, floor, shares * (1 - floor * raised.sum()) / (shares[~raised].sum() or 1))
        if not (scaled < floor).any():
            return scaled
        raised |= scaled < floor
    return np.full(len(shares), 1 / len(shares))


def whole_pulls(shares: Floats, batch: int, rng: Generator) -> Integers:
    """Round down, and give what is left to the largest remainders; `rng` orders equal ones."""
    exact = np.round(shares * batch, 6)
    pulls = np.floor(exact).astype(np.int64)
    pulls[np.lexsort((rng.random(len(shares)), pulls - exact))[: batch - pulls.sum()]] += 1
    return pulls
