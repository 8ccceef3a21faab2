"""The rounds of one run, as plain functions for the compiler."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from numpy.random import Generator

from agents.engine.streaks import Shortcut, Terms
from agents.policies.rules import NO_ARM, Moves
from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.episode import Dynamics

# A longer look ahead is renewed less often, but gives a higher ceiling.
LOOK_AHEAD = 64
REGRET, WORSE_PULLS, REACHED = range(3)


class Ledger(NamedTuple):
    """All of a run that the policy does not see."""

    world: Any
    noise: Any  # the env's generator
    checkpoints: Integers
    curve: Floats
    tallies: Floats  # REGRET, WORSE_PULLS and REACHED, carried from block to block
    pending_arms: Integers  # one slot for each round of a batch
    pending_rewards: Floats
    terms: Terms


# (ledger, context, arm): the reward of one pull, whose regret is booked.
Earn: TypeAlias = Callable[[Ledger, Any, int], float]
# (state, rng, ledger, context, arm, t, limit): pull the arm after round t, 1 to `limit` times. Returns how often.
Pull: TypeAlias = Callable[[Any, Generator, Ledger, Any, int, int, int], int]


@cache
def block_player(moves: Moves, dynamics: Dynamics, shortcut: Shortcut | None, batched: bool) -> Callable[..., int]:
    context_of, reward_of, regret_of = dynamics

    def earn(ledger: Ledger, context: Any, arm: int) -> float:
        regret = regret_of(ledger.world, context, arm)
        if regret != 0:
            ledger.tallies[REGRET] += regret
            ledger.tallies[WORSE_PULLS] += 1
        return reward_of(ledger.world, context, arm, ledger.noise)

    if shortcut and not batched:
        choose, pull = _screened(moves, shortcut), _while_leading(moves, earn, context_of, shortcut)
    else:
        choose, pull = _plain(moves), (_batched if batched else _single)(moves, earn)

    def play(state: Any, rng: Generator, ledger: Ledger, t: int, end: int) -> int:
        """Play the rounds after t, up to `end`. Returns the last round played."""
        reached = int(ledger.tallies[REACHED])
        context = context_of(ledger.world, t + 1, ledger.noise)
        choice = choose(state, ledger, context, t + 1, rng)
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
                    choice = choose(state, ledger, context, t + 1, rng)
                    limit = min(LOOK_AHEAD, end - t, ledger.checkpoints[reached] - t)
        ledger.tallies[REACHED] = reached
        return t

    return play


def _plain(moves: Moves) -> Callable[..., int]:
    own = moves.choose

    def choose(state: Any, ledger: Ledger, context: Any, t: int, rng: Generator) -> int:
        return own(state, context, t, rng)

    return choose


def _screened(moves: Moves, shortcut: Shortcut) -> Callable[..., int]:
    own, sure_leader = moves.choose, shortcut.sure_leader

    def choose(state: Any, ledger: Ledger, context: Any, t: int, rng: Generator) -> int:
        arm = sure_leader(state, ledger.terms, t)
        return own(state, context, t, rng) if arm == NO_ARM else arm

    return choose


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


def _while_leading(moves: Moves, earn: Earn, context_of: Callable[..., Any], shortcut: Shortcut) -> Pull:
    tally: Any = moves.tally
    refresh, _, lead_line = shortcut

    def pull(state: Any, rng: Generator, ledger: Ledger, context: Any, arm: int, t: int, limit: int) -> int:
        line, slope = lead_line(state, ledger.terms, arm, t + 1, t + limit) if limit > 1 else (0.0, 0.0)
        total, squares, pulls = state.totals[arm], state.squares[arm], 0
        while True:
            reward = earn(ledger, context, arm)
            total, squares, line, pulls = total + reward, squares + reward * reward, line + slope, pulls + 1
            if pulls == limit or not total > line:  # a line of NaN proves nothing
                break
            context = context_of(ledger.world, t + pulls + 1, ledger.noise)
        tally(state, arm, state.counts[arm] + pulls, total, squares)
        refresh(state, ledger.terms, arm)
        return pulls

    return pull
