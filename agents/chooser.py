"""Who takes the next step: a policy from the log, or a learner that ignores the log."""

import math
from typing import TYPE_CHECKING, NamedTuple, SupportsFloat

import numpy as np

from agents.core import Flags, Floats

if TYPE_CHECKING:
    from offline_bandit_env import Transitions

CONTRADICTION = 3.0  # standard errors
ALLOWANCE = 2.0  # standard deviations of a return
# The first trial comes after so many steps, before which a network has learnt little, or after so many episodes.
FIRST_TRIAL_STEPS = 300
FIRST_TRIAL_EPISODES = 40
# The spread of the log's returns counts as at least this share of their size, or as one over the number of episodes.
LEAST_SPREAD = 0.05
BRIEF_TURN = 20  # steps. So few may be a run of bad luck, and cost little to repeat


class _Record(NamedTuple):
    rewards: Floats  # the mean at each step of an episode, which is 0 once it has terminated
    spread: float  # the standard deviation of a return
    episodes: int
    is_cut: bool  # whether the longest one had not terminated, so that nothing is known of later steps

    @classmethod
    def of(cls, rewards: Floats, terminated: Flags, is_last: Flags) -> "_Record":
        starts = np.flatnonzero(np.append(True, is_last[:-1]))
        lengths = np.diff(starts, append=len(rewards))
        totals = np.bincount(np.arange(len(rewards)) - starts.repeat(lengths), rewards)
        cut_lengths = np.sort(lengths[~terminated[starts + lengths - 1]])
        means = totals / (len(starts) - cut_lengths.searchsorted(np.arange(len(totals)), side="right"))
        least_spread = max(LEAST_SPREAD, 1 / len(starts)) * abs(means).sum()
        spread = max(np.add.reduceat(rewards, starts).std(), least_spread)
        return cls(means, float(spread), len(starts), len(means) in cut_lengths)

    def expected(self, step: int, terminated: bool, reward: float) -> float:
        """Of a step that earned `reward`, with all that its end forgoes."""
        if step >= len(self.rewards):
            return reward if self.is_cut else 0.0
        return float(self.rewards[step:].sum() if terminated else self.rewards[step])


class LogChooser:
    """Chooses, step by step, between a policy that was trained on the log and a learner that starts from nothing.

    It judges both by what they earn online, and needs nothing of the spaces or of the library. The log's policy acts
    first. The learner gets a trial each time that the steps have doubled, and at once if the log's policy earns
    clearly less than the log did. A trial lasts until the learner has fallen too far behind the log's policy, so a
    better learner usually goes on for good. Let the learner learn from every step, whoever takes it.

    Args:
        log: The offline log, as `transitions()` gives it, with rewards in the units that `observe` gets.
    """

    def __init__(self, log: "Transitions") -> None:
        if not hasattr(log, "rewards"):
            raise ValueError(f"LogChooser needs the arrays of info['offline_data'].transitions(), not {log!r:.80}")
        self._promise = _Record.of(log.rewards, log.terminated, log.terminated | log.truncated) if len(log) else None
        self._follows_log = False
        self._is_contradicted = False
        self._retrial_shortfall = math.inf  # of a learner's episode, beyond which the log's policy gets another turn
        self._allowance = 0.0  # the shortfall that ends the learner's turn
        self._steps = 0
        self._episode_steps = 0
        self._episode_shortfall = 0.0  # against the log
        if self._promise:
            self._begin_turn(True, self._promise)

    @property
    def follows_log(self) -> bool:
        """Whether the log's policy should take the next step. With an empty log, it never should."""
        return self._follows_log

    @property
    def is_contradicted(self) -> bool:
        """Whether the log's policy has earned clearly less than the log did. The learner should then explore afresh."""
        return self._is_contradicted

    def observe(self, reward: SupportsFloat, terminated: bool, truncated: bool) -> None:
        """Learn from one step, whoever took it.

        Args:
            reward: The step's reward.
            terminated: Whether the step ended the episode.
            truncated: Whether a time limit ended the episode there.
        """
        if self._promise is None:
            return
        has_ended = bool(terminated or truncated)
        reward = float(reward)
        step = self._episode_steps
        self._steps += 1
        self._episode_steps = 0 if has_ended else step + 1
        if step == 0:
            self._episodes += 1
            self._episode_shortfall = 0.0
        if self._episodes == 0:  # the rest of an episode that the other one began says nothing of either
            return
        self._shortfall += self._standard.expected(step, terminated, reward) - reward
        self._episode_shortfall += self._promise.expected(step, terminated, reward) - reward
        if self._follows_log:
            self._rows.append((reward, bool(terminated), has_ended))
            self._judge_log(self._promise, has_ended)
        else:
            self._judge_learner(self._promise, has_ended)

    def _judge_log(self, promise: _Record, has_ended: bool) -> None:
        error = promise.spread * math.sqrt(self._episodes * (1 + self._episodes / promise.episodes))
        is_contradicted = self._shortfall > CONTRADICTION * error
        has_settled = self._steps >= FIRST_TRIAL_STEPS or self._episodes >= FIRST_TRIAL_EPISODES
        if is_contradicted or (has_ended and has_settled and self._steps >= self._next_change):
            self._is_contradicted |= is_contradicted
            # A part of one episode may have been a bad start, and is too little to hold the learner to.
            was_cut_off = self._episodes == 1 and not has_ended
            self._retrial_shortfall = CONTRADICTION * promise.spread if was_cut_off else math.inf
            if is_contradicted and len(self._rows) < BRIEF_TURN:
                self._retrial_shortfall = 0.0
            # What the log's policy fell short by is room for the learner to gain, so it may spend as much on learning.
            self._allowance = ALLOWANCE * promise.spread + max(self._shortfall, 0)
            self._begin_turn(False, _Record.of(*map(np.array, zip(*self._rows, strict=True))))

    def _judge_learner(self, promise: _Record, has_ended: bool) -> None:
        does_no_better = has_ended and self._episode_shortfall > self._retrial_shortfall
        deserves_another_turn = does_no_better and self._steps >= self._next_change
        if self._shortfall > self._allowance or deserves_another_turn:
            self._begin_turn(True, promise)

    def _begin_turn(self, follows_log: bool, standard: _Record) -> None:
        self._follows_log = follows_log
        self._standard = standard  # which the one who acts is held to
        self._next_change = 2 * self._steps  # after which the one who rests may get a turn
        self._shortfall = 0.0
        self._episodes = 0
        self._rows: list[tuple[float, bool, bool]] = []
