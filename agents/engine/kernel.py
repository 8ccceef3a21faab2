"""The rounds of one run, as plain functions for the compiler."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from numpy.random import Generator

from agents.engine.compiler import not_inlined
from agents.engine.streaks import Line, Shortcut, Workspace
from agents.policies.rules import NO_ARM, Moves, hold, recall
from offline_bandit_env.checks import Floats, Integers
from offline_bandit_env.episode import Dynamics

REGRET, WORSE_PULLS, REACHED, ROUND, NOTES = range(5)
PULLS, TOTAL = range(2)


class Ledger(NamedTuple):
    """All of a run that the policy does not see."""

    world: Any
    noise: Any  # the env's generator
    checkpoints: Integers
    curve: Floats  # this and the next three are of the scoresheet
    pulls: Floats
    columns: Integers
    tallies: Floats
    notes: Floats  # REGRET, WORSE_PULLS, the checkpoints REACHED and the ROUND, carried from block to block
    work: Workspace
    pending_arms: Integers  # one slot for each round of a batch
    pending_rewards: Floats
    pending_rounds: Floats


# (ledger, context, arm): the reward of one pull, whose regret is booked.
Earn: TypeAlias = Callable[[Ledger, Any, int], float]
# (state, rng, ledger, context, arm, t, limit): pull the arm after round t, 1 to `limit` times. Returns how often.
Pull: TypeAlias = Callable[[Any, Generator, Ledger, Any, int, int, int], int]


@cache
def block_player(moves: Moves, dynamics: Dynamics, shortcut: Shortcut | None, batched: bool) -> Callable[..., int]:
    context_of, reward_of, regret_of = dynamics

    def earn(ledger: Ledger, context: Any, arm: int) -> float:
        _book(ledger, arm, regret_of(ledger.world, context, arm), 1)
        reward = reward_of(ledger.world, context, arm, ledger.noise)
        ledger.tallies[TOTAL, arm] += reward
        return reward

    if shortcut and not batched:
        choose, pull = _screened(shortcut), _while_leading(moves, dynamics, shortcut)
    else:
        choose, pull = _plain(moves), (_batched if batched else _single)(moves, earn)

    def play(state: Any, rng: Generator, ledger: Ledger, t: int, end: int) -> int:
        """Play the rounds after t, up to `end`. Returns the last round played."""
        reached = int(ledger.notes[REACHED])
        while t < end:
            ledger.notes[ROUND] = t + 1
            context = context_of(ledger.world, t + 1, ledger.noise)
            arm = choose(state, ledger, context, t + 1, rng)
            if arm <= NO_ARM:  # with ==, every use of the arm would allow for a negative index
                break
            t += pull(state, rng, ledger, context, arm, t, min(end, ledger.checkpoints[reached]) - t)
            if t == ledger.checkpoints[reached]:
                ledger.curve[reached] = ledger.notes[REGRET]
                for each in range(len(ledger.columns)):
                    ledger.pulls[reached, ledger.columns[each]] += ledger.tallies[PULLS, each]
                reached += 1
        ledger.notes[REACHED] = reached
        return t

    return play


def _plain(moves: Moves) -> Callable[..., int]:
    own = moves.choose

    def choose(state: Any, ledger: Ledger, context: Any, t: int, rng: Generator) -> int:
        return own(state, context, t, rng)

    return choose


def _screened(shortcut: Shortcut) -> Callable[..., int]:
    own = shortcut.choose

    def choose(state: Any, ledger: Ledger, context: Any, t: int, rng: Generator) -> int:
        return own(state, ledger.work, context, t, rng)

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
        hold(state, ledger.pending_rounds[slot])
        if slot == len(ledger.pending_arms) - 1:
            for pending in range(slot + 1):
                recall(state, ledger.pending_rounds[pending])
                observe(state, ledger.pending_arms[pending], ledger.pending_rewards[pending])
        return 1

    return pull


def _while_leading(moves: Moves, dynamics: Dynamics, shortcut: Shortcut) -> Pull:
    """For a problem with no context, and a policy that reads no sum of squares."""
    tally: Any = moves.tally
    lead_line, reward_of, regret_of = shortcut.lead_line, dynamics.reward, dynamics.regret

    @not_inlined
    def streak(world: Any, noise: Generator, arm: int, total: float, lead: Line) -> tuple[float, int]:
        (line, slope, limit), pulls = lead, 0
        while True:
            total, line, pulls = total + reward_of(world, None, arm, noise), line + slope, pulls + 1
            if pulls == limit or not total > line:
                return total, pulls

    def pull(state: Any, rng: Generator, ledger: Ledger, context: Any, arm: int, t: int, limit: int) -> int:
        lead = lead_line(state, ledger.work, arm, t + 1, limit, rng)
        total, pulls = streak(ledger.world, ledger.noise, arm, state.totals[arm], lead)
        tally(state, arm, state.counts[arm] + pulls, total, math.nan)
        _book(ledger, arm, regret_of(ledger.world, context, arm), pulls)
        ledger.tallies[TOTAL, arm] = total
        return pulls

    return pull


def _book(ledger: Ledger, arm: int, regret: float, pulls: int) -> None:
    ledger.tallies[PULLS, arm] += pulls
    if regret != 0:
        ledger.notes[WORSE_PULLS] += pulls
        for _ in range(pulls):  # one by one, to round as the env does
            ledger.notes[REGRET] += regret
