"""How long an experiment will take, by simulating its shares and the rule that names the winner."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from agents.bandit.evidence import Contrast, plain_evidence
from agents.bandit.top_two import outlook_in
from agents.live.analysis import AnalysisSet, contrast, winner_test
from agents.live.experiment import Experiment
from agents.live.settings import aim_and_agent
from agents.live.shares import next_shares
from agents.live.statistics import Statistics, reset_info
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import named
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import MAX_COUNT, BiasBound, Flags, Floats, real_number, whole_number

MAX_PLANNED_ARMS = 100
EVEN_RUNS = 2000
ADAPTIVE_RUNS = 150  # each of which works out its own shares
LOOK_GROWTH = 0.01  # far into an experiment, its looks are this part of its length apart
SHARES_GROWTH = 0.05  # and its changes of the shares
PLANNED_SLICES = 200  # in which an agent hands out a batch
PATIENCE = 10  # adaptive shares are followed for this many times an even split's median
RESOLUTION = 1e-12  # a smaller relative lift is lost when real rewards are added up
# The pulls due by a look. It takes its batch, the batches since the last, the runs, and which of those go on.
Traffic: TypeAlias = Callable[[int, int, Statistics, Flags], Floats | int]
_TRAFFIC_LABELS = {"even": "An even split", "winner": "--aim winner, the default", "reward": "--aim reward"}


class Plan(NamedTuple):
    """The number of batches that an experiment needs, as `plan` estimates it."""

    batches: int | None  #: The number by which half of the experiments have named the best arm as the winner.
    batches_80: int | None  #: The number by which four in five have done so, which is a power of 80%.
    batches_to_beat_control: int | None  #: The number by which half have shown that arm to beat the control.
    reward_lost: float  #: The mean reward lost to the worse arms, until the verdict or the end of the simulation.
    batches_simulated: int  #: The simulation's length. With an `aim`, a number above that would exceed it is None.


def plan(
    rate: float | None = None,
    lift: float | None = None,
    n_arms: int | None = None,
    batch: int = 1000,
    *,
    goal: str | None = None,
    sigma: float | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    offline_log: object = None,
    bias_bound: BiasBound | None = None,
    aim: str | None = None,
    min_share: float = 0.0,
) -> Plan:
    """Estimate by simulation how long an `Experiment` with these keywords will take to name a winner.

    This is the power analysis of its test. Give `rate` and `lift`, or an `offline_log` to take them from.

    Args:
        rate: The baseline, which is the mean reward of all arms but the best. None means the offline log's mean.
        lift: The minimum detectable effect, as the best arm's absolute lead. None means the gaps that the log suggests.
        n_arms: The number of arms, including the control. None means those of the offline log, or else two.
        batch: The number of pulls between two looks, over all arms.
        sigma: The standard deviation of a reward. With None, rewards are 0 and 1, or as in the offline log.
        aim: "reward" or "winner" for the adaptive shares of that aim. None means an even split.
    """
    old = None if offline_log is None else read_log(offline_log)
    keywords = {"min_share": min_share, "batch": batch, "sigma": sigma, "alpha": alpha, "seed": seed, "goal": goal}
    planner = Planner(rate, lift, n_arms, old, bias_bound=bias_bound, **keywords)
    return planner.even_split if aim is None else planner.with_aim(aim)


class Planner(Experiment):
    """An experiment that has yet to start, and simulates its course. Its means are oriented, so higher is better."""

    def __init__(
        self, rate: float | None, lift: float | None, n_arms: int | None, old: Log | None, **keywords: Any
    ) -> None:
        self._has_bound = keywords["bias_bound"] is not None
        if old is None and (rate is None or lift is None):
            raise ValueError("give a rate and a lift, or an old log to take them from")
        if old is None and self._has_bound:
            raise ValueError("a bias bound is about the old log, so it needs one")
        if old and not old.arms:
            raise ValueError(f"{old.source} has no rows to plan from; leave it out, and give a rate and a lift")
        if n_arms is None:
            n_arms = len(old.arms) if old else 2
        n_arms = whole_number("n_arms", n_arms, 2, MAX_PLANNED_ARMS)
        if old and n_arms != len(old.arms):
            raise ValueError(f"the old log has {len(old.arms)} arms, so n_arms cannot be {n_arms}")
        super().__init__(old, arms=None if old else map(str, range(n_arms)), **keywords)
        self.goal = self._data.settings.goal
        self._sigma = self._data.settings.sigma  # None for rewards of 0 and 1
        if self._sigma is None and not self._data.offline.binary:
            self._sigma = reset_info(self._data.offline, self._data.offline, None)["sigma"]
        self._means = _planned_means(self._data, rate, lift)
        self._true_means = 1 - self._means if self.goal == "min" else self._means
        if self._sigma is None and not ((self._means >= 0) & (self._means <= 1)).all():
            rates = f"{self._true_means.min():g} and {self._true_means.max():g}"
            raise ValueError(f"the rates {rates} must lie from 0 to 1; for other rewards, give --sigma")

    @cached_property
    def even_split(self) -> Plan:
        batch = self._data.settings.batch
        first = int(_least_pulls(self._means, self._sigma) / batch)
        return self._simulate(EVEN_RUNS, lambda look, *_: look * batch // len(self.arms), first=first)

    def with_aim(self, aim: str, report: Callable[[int], None] = lambda percent: None) -> Plan:
        """The plan for the shares that `next` would give. `report` gets the percent done."""
        aim, agent = aim_and_agent(aim, None, bool(self._data.offline.sizes.any()), self._has_bound)
        settings = self._data.settings._replace(aim=aim, agent=agent, sigma=self._sigma)
        if math.isclose(settings.min_share * len(self.arms), 1):
            return self.even_split
        rng = np.random.default_rng([settings.seed, 1])
        even_batches = self.even_split.batches
        assert even_batches is not None
        growth = SHARES_GROWTH if even_batches < 100 else 4 * SHARES_GROWTH
        last = PATIENCE * even_batches
        shares = np.zeros((ADAPTIVE_RUNS, len(self.arms)))
        due = np.zeros_like(shares)  # the pulls so far, before they are rounded
        planned_until = 0

        def pulls_by(look: int, batches: int, runs: Statistics, is_running: Flags) -> Floats:
            nonlocal planned_until, due
            if look > planned_until:
                served = max(batches, 1 + int(growth * (look - 1)))
                planned_until = look - batches + served
                for run in np.flatnonzero(is_running):
                    own = settings._replace(batch=served * settings.batch, seed=int(rng.integers(2**32)))
                    online = replace(runs, counts=runs.counts[run], totals=runs.totals[run])
                    so_far = replace(self._data, settings=own, online=online, pulled=online)
                    shares[run] = next_shares(so_far, None, PLANNED_SLICES)
            due += is_running[:, None] * shares * batches * settings.batch
            report(int(100 * math.log(look, max(look, last))))  # the shares change ever more seldom
            return np.rint(due)

        return self._simulate(ADAPTIVE_RUNS, pulls_by, last=last)

    def _simulate(self, n_runs: int, pulls_by: Traffic, first: int = 1, last: float = math.inf) -> Plan:
        """From the batch `first` to the batch `last`, or until nineteen runs in twenty have a winner."""
        data = self._data
        best = int(self._means.argmax())
        control = data.control if data.control != best else int(best == 0)
        wins = winner_test(data, best)
        rng = np.random.default_rng(data.settings.seed)
        counts = np.zeros((n_runs, 1, len(self.arms)))  # each run is one period
        runs = replace(data.online, periods=[""], counts=counts, totals=counts.copy(), binary=not self._sigma)
        won = np.full(n_runs, np.inf)  # the batch after which each named the best arm
        beat = np.full(n_runs, np.inf)  # and after which that arm beat the control
        lost = np.zeros(n_runs)
        look = 0
        while look < last and np.isfinite(won).mean() < 0.95:
            batches = max(1 + int(LOOK_GROWTH * look), first - look)
            look += batches
            pulls = pulls_by(look, batches, runs, np.isinf(won)) - runs.sizes
            if self._sigma:
                runs.totals[:, 0] += rng.normal(pulls * self._means, self._sigma * np.sqrt(pulls))
            else:
                runs.totals[:, 0] += rng.binomial(pulls.astype(np.int64), self._means)
            runs.counts[:, 0] += pulls
            lost += np.isinf(won) * (pulls @ (self._means.max() - self._means))
            seen = contrast(runs, best, self._sigma)
            won[np.isinf(won) & wins(seen)] = look
            evidence = plain_evidence(Contrast(seen.gap[:, control], seen.size[:, control], seen.noise[:, control]))
            has_beaten = (evidence >= math.log(len(self.arms) / data.settings.alpha)) | np.isfinite(won)
            beat[np.isinf(beat) & has_beaten] = look
        return Plan(_look_by(won, 0.5), _look_by(won, 0.8), _look_by(beat, 0.5), float(lost.mean()), look)

    def report(self, plans: Mapping[str, Plan]) -> Report:
        rows = []
        for traffic, found in plans.items():
            limit = f"over {found.batches_simulated:,}"
            batches = [limit if count is None else f"{count:,}" for count in (found.batches, found.batches_80)]
            rows.append([_TRAFFIC_LABELS[traffic], *batches, f"{found.reward_lost:,.0f}"])
        best = int(self._means.argmax())
        others = sorted({f"{mean:.4g}" for mean in np.delete(self._true_means, best)}, key=float)
        against = others[0] if len(others) == 1 else f"{others[0]} to {others[-1]}"
        name = "the best" if self.arms[best].isdecimal() else f"{named(self.arms[best])}, the old log's leader,"
        lines = [
            f"This supposes {len(self.arms)} arms, of which {name} has a true mean of {self._true_means[best]:.4g}, "
            f"against {against}. A batch is {self._data.settings.batch:,} {self._state.pulls_are}.",
            "The reward lost, in clicks, orders or whatever a reward counts, is what the worse arms cost on average, "
            "until the verdict or the last batch shown.",
        ]
        if len(self.arms) > 2:
            median = f"a median of {self.even_split.batches_to_beat_control:,} batches"
            lines.append(f"To beat only one other arm, such as the control, takes {median} on an even split.")
        if plans["reward"].batches is None:
            lines.append("Shares that seek reward starve some arms, so a verdict may never come. --min-share helps.")
        table = Table(["Traffic", "Batches to a winner, median", "With 80% certainty", "Reward lost"], rows)
        return Report("", [Section("", [table, *notes(lines)])])


def _planned_means(start: AnalysisSet, rate: float | None, lift: float | None) -> Floats:
    offline = start.offline
    minimises = start.settings.goal == "min"
    outlook = outlook_in(reset_info(offline, offline, start.settings.sigma))
    is_logged = offline.sizes > 0
    if rate is None:
        level = float(offline.totals.sum() / max(offline.sizes.sum(), 1))
    else:
        level = 1 - real_number("rate", rate) if minimises else real_number("rate", rate)
    if lift is None:
        return np.asarray(level + is_logged * (outlook.means - np.average(outlook.means, weights=is_logged + 1e-300)))
    if real_number("lift", lift) == 0 or (lift < 0 and not minimises):
        raise ValueError(f"lift must be above 0, not {lift:g}; if lower is better, give --goal min")
    if abs(lift) < RESOLUTION * abs(level):
        mean = 1 - level if minimises else level
        raise ValueError(f"a lift of {lift:g} is lost in the rounding of a mean of {mean:g}; subtract that level first")
    best = np.where(is_logged, outlook.means, -np.inf).argmax() if is_logged.any() else len(is_logged) - 1
    return np.asarray(level + abs(lift) * (np.arange(len(is_logged)) == best))


def _least_pulls(means: Floats, sigma: float | None) -> float:
    """No verdict is likely before the best arm's expected z² against its closest rival is a half."""
    gap = means.max() - np.sort(means)[-2]
    variance = sigma**2 if sigma else (means * (1 - means)).max()
    if gap == 0:
        raise ValueError("no arm leads in the old log, so give the lift to plan for, as --lift")
    if not 50 * len(means) * variance < MAX_COUNT * gap**2:
        raise ValueError(f"a lift of {gap:g} would need more than the limit of {MAX_COUNT:,} pulls")
    return float(len(means) * variance / gap**2)


def _look_by(looks: Floats, share: float) -> int | None:
    look = np.sort(looks)[math.ceil(share * len(looks)) - 1]
    return int(look) if np.isfinite(look) else None
