"""The rounds of one run, as plain functions for the compiler."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

from numpy.random import Generator

from agents.policies.rounds import NAN_INDEX, Round
from agents.policies.state import State
from agents.policies.streaks import LeadLine
from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.rewards import RewardModel, draw_noise, reward_of

# A longer look ahead is renewed less often, but gives a higher ceiling.
LOOK_AHEAD = 64
REGRET, BEST_PULLS, REACHED = range(3)


class World(NamedTuple):
    """All of a run that the policy does not see."""

    rewards: RewardModel
    noise: Generator
    checkpoints: Integers
    curve: Floats
    tallies: Floats  # REGRET, BEST_PULLS and REACHED, carried from block to block
    pending_arms: Integers  # one slot for each round of a batch
    pending_rewards: Floats


# (state, rng, world, arm, t, limit): pull the arm after round t, from once to `limit` times. Returns how often.
Pull: TypeAlias = Callable[[State, Generator, World, int, int, int], int]


@cache
def block_player(rules: Round, lead_line: LeadLine | None, batched: bool) -> Callable[..., int]:
    choose = rules.choose
    pull = _batched(rules) if batched else _while_leading(rules, lead_line) if lead_line else _single(rules)

    def play(state: State, rng: Generator, world: World, t: int, end: int) -> int:
        """Play the rounds after t, up to `end`. Returns the last round played."""
        regret, best_pulls, reached = world.tallies[REGRET], world.tallies[BEST_PULLS], int(world.tallies[REACHED])
        choice = choose(state, t + 1, rng)
        while choice > NAN_INDEX:
            # A loop for each streak of one arm lets the processor begin a round before the last is decided.
            arm, gap = choice, world.rewards.gaps[choice]
            limit = 1  # an arm that is only being explored seldom holds its lead
            while True:
                pulls = pull(state, rng, world, arm, t, limit)
                t += pulls
                if gap == 0:
                    best_pulls += pulls
                else:
                    for _ in range(pulls):  # added one by one, to round as the env does
                        regret += gap
                if t == world.checkpoints[reached]:
                    world.curve[reached] = regret
                    reached += 1
                choice = choose(state, t + 1, rng) if t < end else NAN_INDEX
                if choice != arm:
                    break
                limit = min(LOOK_AHEAD, end - t, world.checkpoints[reached] - t)
        world.tallies[REGRET], world.tallies[BEST_PULLS], world.tallies[REACHED] = regret, best_pulls, reached
        return t

    return play


def _next_reward(world: World, arm: int) -> float:
    return reward_of(world.rewards, arm, draw_noise(world.rewards, world.noise, None))


def _single(rules: Round) -> Pull:
    observe = rules.observe

    def pull(state: State, rng: Generator, world: World, arm: int, t: int, limit: int) -> int:
        observe(state, arm, _next_reward(world, arm))
        return 1

    return pull


def _batched(rules: Round) -> Pull:
    defer, observe = rules.defer, rules.observe

    def pull(state: State, rng: Generator, world: World, arm: int, t: int, limit: int) -> int:
        defer(state, arm, 1.0)
        slot = t % len(world.pending_arms)
        world.pending_arms[slot], world.pending_rewards[slot] = arm, _next_reward(world, arm)
        if slot == len(world.pending_arms) - 1:
            for pending in range(slot + 1):
                observe(state, world.pending_arms[pending], world.pending_rewards[pending])
        return 1

    return pull


def _while_leading(rules: Round, lead_line: LeadLine) -> Pull:
    tally = rules.tally

    def pull(state: State, rng: Generator, world: World, arm: int, t: int, limit: int) -> int:
        line, slope = lead_line(state, arm, t + 1, t + limit, rng) if limit > 1 else (0.0, 0.0)
        total, pulls = state.totals[arm], 0
        while True:
            total += _next_reward(world, arm)
            line += slope
            pulls += 1
            if pulls == limit or not total > line:  # a line of NaN proves nothing
                break
        tally(state, arm, state.counts[arm] + pulls, total)
        return pulls

    return pull
