"""From a policy that picks one arm at a time to shares of a batch."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from agents.adapter import PolicyAgent, agent_generator, may_read_bound
from agents.bandit.adaptive import AdaMinUCB, contradicts_bound
from agents.bandit.arms import UNIT_CONTEXT, ArmsStateT, Select
from agents.bandit.auto import AutoUCB, belief_of
from agents.compiler.native import compile_for
from agents.core import LogBelief, Stream
from agents.live.analysis import AnalysisSet
from agents.live.settings import GUARDED_AGENT
from agents.live.statistics import reset_info
from agents.registry import make_agent
from offline_bandit_env.checks import Flags, Floats, Integers, parse_spec

MIN_SLICES = 2_000  # in which a batch is handed out
SLICES_PER_ARM = 10  # if that gives more
HORIZON_FACTOR = 10  # an unknown horizon is this many times the traffic up to the end of the next batch
COLD_SHARE = 0.5  # the most that arms with no data take together, while others have data
GUARD_SHARE = 0.25  # of its shares, which another agent that trusts V must give too
FIRST_SHARE = 0.02  # of the traffic, split evenly, so that every arm appears in the new log


def live_agent(spec: str) -> PolicyAgent[Any]:
    if not isinstance(spec, str) or ":" in spec:
        raise ValueError(f"a live experiment takes the name of one built-in agent, not {spec!r}")
    name, options = parse_spec(spec)
    agent = make_agent(name, **options)
    if not agent.to_policy().resumes_from_totals:
        raise ValueError(f"{spec} depends on the order of single rewards, which a live experiment does not keep")
    return agent


def next_shares(data: AnalysisSet, winner: int | None = None, least_slices: int = MIN_SLICES) -> Floats:
    settings = data.settings
    if winner is not None:
        return with_floor(np.eye(1, len(data.arms), winner)[0], settings.min_share)
    shares = agent_shares(data, least_slices)
    cold = data.offline.sizes + data.online.sizes == 0
    cold_share = shares[cold].sum()
    if not cold.all() and cold_share > COLD_SHARE:
        shares[cold] *= COLD_SHARE / cold_share
        shares[~cold] = (1 - COLD_SHARE) * agent_shares(data, least_slices, ~cold)
    if settings.guard:
        shares = with_floor(shares, _guard_floors(data, least_slices))
    return with_floor(shares, settings.min_share)


def agent_shares(data: AnalysisSet, least_slices: int = MIN_SLICES, among: Flags | None = None) -> Floats:
    """The agent's own shares, among some arms or all. An arm that contradicts its bias bound is planned without one."""
    if np.isfinite(data.bound).any():
        data = replace(data, bound=np.where(np.isin(data.arms, contradicted_arms(data)), math.inf, data.bound))
    if among is not None:
        if among.sum() == 1:
            return np.ones(1)
        offline = data.offline.of_arms(among)
        data = replace(data, offline=offline, online=data.online.of_arms(among), bound=data.bound[among])
    return _planned_shares(live_agent(data.settings.agent), data, least_slices)


def _guard_floors(data: AnalysisSet, least_slices: int) -> Floats:
    """The least shares, with which no old log and no V can hide an arm for ever."""
    floors = (data.pulled.sizes == 0) * FIRST_SHARE / len(data.arms)
    agent = live_agent(data.settings.agent)
    if np.isfinite(data.bound).any() and may_read_bound(agent) and not getattr(agent, "guard", False):
        guarded = replace(data, settings=data.settings._replace(agent=GUARDED_AGENT))
        floors = np.maximum(floors, GUARD_SHARE * agent_shares(guarded, least_slices))
    return np.asarray(floors)


def contradicted_arms(data: AnalysisSet) -> list[str]:
    state, _ = resume(AdaMinUCB(), data)
    return [name for arm, name in enumerate(data.arms) if contradicts_bound(state.arms, arm)]


def belief_about_log(data: AnalysisSet) -> LogBelief | None:
    agent = live_agent(data.settings.agent)
    state, _ = resume(agent if isinstance(agent, AutoUCB) else AutoUCB(anytime=True), data)
    belief = belief_of(state)
    if belief is not None and data.settings.goal == "min":
        return belief._replace(shift=-belief.shift)
    return belief


def horizon_of(data: AnalysisSet) -> float:
    settings = data.settings
    played = float(data.online.sizes.sum() + settings.batch)
    return HORIZON_FACTOR * played if settings.horizon is None else max(settings.horizon, played)


def resume(agent: PolicyAgent[ArmsStateT], data: AnalysisSet) -> tuple[ArmsStateT, Generator]:
    rng = agent_generator(data.settings.seed)
    info = reset_info(data.offline, data.online, data.settings.sigma)
    state = agent.to_policy().init({**info, "bias_bound": data.bound, "horizon": horizon_of(data)}, rng)
    sizes, means = data.online.adjusted()
    state.arms.pulls[:] = sizes
    state.arms.counts[:] = sizes
    state.arms.means[:] = means
    state.arms.totals[:] = means * sizes
    return state, rng


def _planned_shares(agent: PolicyAgent[ArmsStateT], data: AnalysisSet, least_slices: int) -> Floats:
    """Let the agent hand out the batch in slices, each counted as pulled though no reward is in."""
    state, rng = resume(agent, data)
    arms = state.arms
    bound = np.where(arms.offline_counts > 0, arms.bias_bound, 0)
    facts = np.column_stack([arms.counts, arms.totals, arms.offline_counts, arms.offline_means, bound])
    steps = max(least_slices, SLICES_PER_ARM * len(facts))
    slices = np.zeros(len(facts))
    policy = agent.to_policy()
    arguments = state, UNIT_CONTEXT, Stream.of(rng), float(arms.pulls.sum()), steps, data.settings.batch / steps, slices
    compile_for(_planner(policy.select, policy.defer), True, *arguments)(*arguments)
    # Arms of which the same is known get exactly the same share.
    kinds: dict[tuple[float, ...], int] = {}  # np.unique would turn a Ctrl-C into a TypeError
    twins = [kinds.setdefault(tuple(row), len(kinds)) for row in facts.tolist()]
    return np.asarray((np.bincount(twins, slices) / np.bincount(twins))[twins] / slices.sum())


@cache
def _planner(select: Select[ArmsStateT], defer: Callable[[ArmsStateT, int, float], None]) -> Callable[..., None]:
    def plan(
        state: ArmsStateT, observation: Floats, rng: Generator, played: float, steps: int, stride: float, slices: Floats
    ) -> None:
        for arm in range(len(slices)):
            if state.arms.pulls[arm] > 0:
                defer(state, arm, 0.0)  # brings what the policy keeps up to date
        for step in range(steps):
            arm = select(state, observation, int(played + step * stride) + 1, rng)
            defer(state, arm, stride)
            slices[arm] += 1

    return plan


def with_floor(shares: Floats, floor: float | Floats) -> Floats:
    raised = np.zeros(len(shares), dtype=bool)
    while not raised.all():
        rest = shares[~raised].sum()
        scaled = np.where(raised, floor, shares * (1 - (floor * raised).sum()) / (rest if rest else 1))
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
