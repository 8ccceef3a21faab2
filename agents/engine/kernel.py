"""The rounds of one run, as plain functions for the compiler."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from numpy.random import Generator

from agents.engine.streaks import LeadLine
from agents.policies.rules import NO_ARM, Moves
from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.episode import Dynamics

# A longer look ahead is renewed less often, but gives a higher ceiling.
LOOK_AHEAD = 64
REGRET, BEST_PULLS, REACHED = range(3)


class Ledger(NamedTuple):
    """All of a run that the policy does not see."""

    world: Any
    noise: Any  # the env's generator
    checkpoints: Integers
    curve: Floats
    tallies: Floats  # REGRET, BEST_PULLS and REACHED, carried from block to block
    pending_arms: Integers  # one slot for each round of a batch
    pending_rewards: Floats


# (ledger, context, arm): the reward of one pull, whose regret is booked.
Earn: TypeAlias = Callable[[Ledger, Any, int], float]
# (state, rng, ledger, context, arm, t, limit): pull the arm after round t, 1 to `limit` times. Returns how often.
Pull: TypeAlias = Callable[[Any, Generator, Ledger, Any, int, int, int], int]


@cache
def block_player(moves: Moves, dynamics: Dynamics, lead_line: LeadLine | None, batched: bool) -> Callable[..., int]:
    choose, (context_of, reward_of, regret_of) = moves.choose, dynamics

    def earn(ledger: Ledger, context: Any, arm: int) -> float:
        regret = regret_of(ledger.world, context, arm)
        ledger.tallies[REGRET] += regret
        ledger.tallies[BEST_PULLS] += regret == 0
        return reward_of(ledger.world, context, arm, ledger.noise)

    if batched:
        pull = _batched(moves, earn)
    else:
        pull = _while_leading(moves, earn, context_of, lead_line) if lead_line else _single(moves, earn)

    def play(state: Any, rng: Generator, ledger: Ledger, t: int, end: int) -> int:
        """Play the rounds after t, up to `end`. Returns the last round played."""
        reached = int(ledger.tallies[REACHED])
        context = context_of(ledger.world, t + 1, ledger.noise)
        choice = choose(state, context, t + 1, rng)
        while choice > NO_ARM:
            # A loop for each streak of one arm lets the processor begin a round before the last is decided.
            arm, limit = choice, 1  # an arm that is only being explored seldom holds its lead
            while choice == arm:
                t += pull(state, rng, ledger, context, arm, t, limit)
                if t == ledger.checkpoints[reached]:
                    ledger.curve[reached] = ledger.tallies[REGRET]
                    reached += 1
                choice = NO_ARM
                if t < end:
                    context = context_of(ledger.world, t + 1, ledger.noise)
                    choice = choose(state, context, t + 1, rng)
                    limit = min(LOOK_AHEAD, end - t, ledger.checkpoints[reached] - t)
        ledger.tallies[REACHED] = reached
        return t

    return play


def _single(moves: Moves, earn: Earn) -> Pull:
    observe = moves.observe

    def pull(state: Any, rng: Generator, ledger: Ledger, context: Any, arm: int, t: int, limit: int) -> int:
        observe(state, arm, earn(ledger, context, arm))
        return 1

    return pull


def _batched(moves: Moves, earn: Earn) -> Pull:
    defer, observe = moves.defer, moves.observe

    def pull(state: Any, rng: Generator, ledger: Ledger, context: Any, arm: int, t: int, limit: int) -> int:
        defer(state, arm, 1.0)
        slot = t % len(ledger.pending_arms)
        ledger.pending_arms[slot], ledger.pending_rewards[slot] = arm, earn(ledger, context, arm)
        if slot == len(ledger.pending_arms) - 1:
            for pending in range(slot + 1):
                observe(state, ledger.pending_arms[pending], ledger.pending_rewards[pending])
        return 1

    return pull


def _while_leading(moves: Moves, earn: Earn, context_of: Callable[..., Any], lead_line: LeadLine) -> Pull:
    tally: Any = moves.tally

    def pull(state: Any, rng: Generator, ledger: Ledger, context: Any, arm: int, t: int, limit: int) -> int:
        line, slope = lead_line(state, arm, t + 1, t + limit, rng) if limit > 1 else (0.0, 0.0)
        total, squares, pulls = state.totals[arm], state.squares[arm], 0
        while True:
            reward = earn(ledger, context, arm)
            total, squares, line, pulls = total + reward, squares + reward * reward, line + slope, pulls + 1
            if pulls == limit or not total > line:  # a line of NaN proves nothing
                break
            context = context_of(ledger.world, t + pulls + 1, ledger.noise)
        tally(state, arm, state.counts[arm] + pulls, total, squares)
        return pulls

    return pull
