"""How long an experiment will take, by simulating its shares and the rule that names the winner."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agents.bandit.evidence import Contrast, plain_evidence
from agents.bandit.top_two import outlook_in
from agents.live.analysis import AnalysisSet, contrast, winner_test
from agents.live.settings import Settings, aim_and_agent
from agents.live.shares import next_shares
from agents.live.state import ExperimentState
from agents.live.statistics import reset_info
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import named
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import MAX_COUNT, BiasBound, Floats, real_number, whole_number
from offline_bandit_env.logs.log import goal_for

MAX_PLANNED_ARMS = 100
EVEN_RUNS = 2000
ADAPTIVE_RUNS = 150  # each of which works out its own shares
# Far into an experiment, looks and changes of the shares are these parts of its length apart.
LOOK_GROWTH = 0.01
SHARES_GROWTH = 0.05
PLANNED_SLICES = 200  # in which an agent hands out a batch
PATIENCE = 10  # adaptive shares are followed for this many times an even split's median
RESOLUTION = 1e-12  # a smaller relative lift is lost when real rewards are added up
_TRAFFIC_LABELS = {"even": "An even split", "winner": "--aim winner, the default", "reward": "--aim reward"}


class Plan(NamedTuple):
    """The number of batches that an experiment needs, as `plan` estimates it.

    Attributes:
        batches: The number by which half of the experiments have named the best arm as the winner.
        batches_80: The number by which four in five have done so, which is a power of 80%.
        batches_to_beat_control: The number by which half have shown that arm to beat the control.
        reward_lost: The mean reward lost to the worse arms, until the verdict or the end of the simulation.
        batches_simulated: The length of the simulation. A number that exceeds it is None, which takes an `aim`.
    """

    batches: int | None
    batches_80: int | None
    batches_to_beat_control: int | None
    reward_lost: float
    batches_simulated: int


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
        lift: The minimum detectable effect, which is the absolute difference by which the best arm is better. With an
            offline log, that arm is the log's best. With None, the arms differ as the log suggests.
        n_arms: The number of arms, including the control. None means those of the offline log, or else two.
        batch: The number of pulls between two looks, over all arms.
        sigma: The standard deviation of a reward. With None, rewards are 0 and 1, or as in the offline log.
        seed: The seed of the simulation.
        aim: "reward" or "winner" for the adaptive shares of that aim. None means an even split.
    """
    old = None if offline_log is None else read_log(offline_log)
    settings = Settings(min_share=min_share, batch=batch, sigma=sigma, alpha=alpha, seed=seed, goal=goal_for(goal, old))
    planner = Planner(settings, rate, lift, n_arms, old, bias_bound)
    return planner.even_split if aim is None else planner.with_aim(aim)


class Planner:
    """Simulates the experiment that the arguments of `plan` describe. Its means are oriented, so higher is better."""

    def __init__(
        self,
        settings: Settings,
        rate: float | None,
        lift: float | None,
        n_arms: int | None,
        old: Log | None,
        bias_bound: BiasBound | None,
    ) -> None:
        if old is None and (rate is None or lift is None):
            raise ValueError("give a rate and a lift, or an old log to take them from")
        if old is None and bias_bound is not None:
            raise ValueError("a bias bound is about the old log, so it needs one")
        if n_arms is None:
            n_arms = len(old.arms) if old else 2
        n_arms = whole_number("n_arms", n_arms, 2, MAX_PLANNED_ARMS)
        arms = list(old.arms) if old else [str(arm) for arm in range(n_arms)]
        if n_arms != len(arms):
            raise ValueError(f"the old log has {len(arms)} arms, so n_arms cannot be {n_arms}")
        self._state = ExperimentState.of_logs(settings.checked(), arms, old, None, bias_bound)
        self._has_bound = bias_bound is not None
        self._start = self._state.analysis_set()
        self._sigma = self._start.settings.sigma  # None for rewards of 0 and 1
        if self._sigma is None and not self._start.offline.binary:
            self._sigma = reset_info(self._start.offline, self._start.offline, None)["sigma"]
        self._means = _planned_means(self._start, rate, lift)
        self._true_means = 1 - self._means if settings.goal == "min" else self._means
        if self._sigma is None and not ((self._means >= 0) & (self._means <= 1)).all():
            rates = f"{self._true_means.min():g} and {self._true_means.max():g}"
            raise ValueError(f"the rates {rates} must lie from 0 to 1; for other rewards, give --sigma")
        self._least_pulls = _least_pulls(self._means, self._sigma)

    @cached_property
    def even_split(self) -> Plan:
        """The plan for equal shares."""
        runs = _Runs(self._start, self._means, self._sigma, EVEN_RUNS)
        batch = self._start.settings.batch
        for look, _ in runs.looks(first=int(self._least_pulls / batch)):
            runs.play_up_to(np.full(len(self._means), look * batch // len(self._means)), look)
        return runs.plan(look)

    def with_aim(self, aim: str, report: Callable[[int], None] = lambda percent: None) -> Plan:
        """The plan for the shares that `next` would give. `report` gets the percent done."""
        aim, agent = aim_and_agent(aim, None, bool(self._start.offline.sizes.any()), self._has_bound)
        settings = self._start.settings._replace(aim=aim, agent=agent, sigma=self._sigma)
        if math.isclose(settings.min_share * len(self._means), 1):
            return self.even_split
        runs = _Runs(self._start, self._means, self._sigma, ADAPTIVE_RUNS)
        rng = np.random.default_rng([settings.seed, 1])
        even_batches = self.even_split.batches
        assert even_batches is not None
        growth = SHARES_GROWTH if even_batches < 100 else 4 * SHARES_GROWTH
        last_look = PATIENCE * even_batches
        shares = np.zeros((ADAPTIVE_RUNS, len(self._means)))
        due = np.zeros_like(shares)  # the pulls so far, before they are rounded
        planned_until = 0
        for look, batches in runs.looks(last=last_look):
            is_running = np.isinf(runs.won)
            if look > planned_until:
                served = max(batches, 1 + int(growth * (look - 1)))
                planned_until = look - batches + served
                for run in np.flatnonzero(is_running):
                    own = settings._replace(batch=served * settings.batch, seed=int(rng.integers(2**32)))
                    online = replace(runs.online, counts=runs.online.counts[run], totals=runs.online.totals[run])
                    so_far = self._start._replace(settings=own, online=online, pulled=online)
                    shares[run] = next_shares(so_far, None, PLANNED_SLICES)
            due += is_running[:, None] * shares * batches * settings.batch
            runs.play_up_to(np.rint(due), look)
            report(int(100 * math.log(look, max(look, last_look))))  # the shares change ever more seldom
        return runs.plan(look)

    def report(self, plans: Mapping[str, Plan]) -> Report:
        """How long a verdict takes on an even split, and under each aim."""
        rows = []
        for traffic, found in plans.items():
            limit = f"over {found.batches_simulated:,}"
            batches = [limit if count is None else f"{count:,}" for count in (found.batches, found.batches_80)]
            rows.append([_TRAFFIC_LABELS[traffic], *batches, f"{found.reward_lost:,.0f}"])
        arms = self._start.arms
        best = int(self._means.argmax())
        others = sorted({f"{mean:.4g}" for mean in np.delete(self._true_means, best)}, key=float)
        against = others[0] if len(others) == 1 else f"{others[0]} to {others[-1]}"
        name = "the best" if arms[best].isdecimal() else f"{named(arms[best])}, the old log's leader,"
        lines = [
            f"This supposes {len(arms)} arms, of which {name} has a true mean of {self._true_means[best]:.4g}, against "
            f"{against}. A batch is {self._start.settings.batch:,} {self._state.pulls_are}.",
            "The reward lost, in clicks, orders or whatever a reward counts, is what the worse arms cost on average, "
            "until the verdict or the last batch shown.",
        ]
        if len(arms) > 2:
            lines.append(
                "To beat only one other arm, such as the control, takes a median of "
                f"{self.even_split.batches_to_beat_control:,} batches on an even split."
            )
        if plans["reward"].batches is None:
            lines.append(
                "Shares that aim at reward starve the worse arms, so a verdict may never come. --min-share helps."
            )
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
        raise ValueError(f"a lift of {lift:g} is lost in the rounding of a mean of {rate:g}; subtract that level first")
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


class _Runs:
    """Simulated experiments, which are the first axis of `online`. Their rewards are of one period."""

    def __init__(self, start: AnalysisSet, means: Floats, sigma: float | None, runs: int) -> None:
        self._start = start
        self._means = means
        self._sigma = sigma
        self._best = int(means.argmax())
        self._wins = winner_test(start, self._best)
        self._rng = np.random.default_rng(start.settings.seed)
        counts = np.zeros((runs, 1, len(means)))
        self.online = replace(start.online, periods=[""], counts=counts, totals=counts.copy(), binary=not sigma)
        self.won = np.full(runs, np.inf)  # the batch after which each named the best arm
        self._beat = np.full(runs, np.inf)  # and after which that arm beat the control
        self._lost = np.zeros(runs)

    def looks(self, first: int = 1, last: float = math.inf) -> Iterator[tuple[int, int]]:
        """The batch of each look, and the batches since the one before, until nineteen runs in twenty have a winner."""
        look = 0
        while look < last and np.isfinite(self.won).mean() < 0.95:
            batches = max(1 + int(LOOK_GROWTH * look), first - look)
            look += batches
            yield look, batches

    def play_up_to(self, pulls: Floats, look: int) -> None:
        """Bring each run's arms to so many pulls, and then look."""
        visitors = pulls - self.online.sizes
        if self._sigma:
            self.online.totals[:, 0] += self._rng.normal(visitors * self._means, self._sigma * np.sqrt(visitors))
        else:
            self.online.totals[:, 0] += self._rng.binomial(visitors.astype(np.int64), self._means)
        self.online.counts[:, 0] += visitors
        self._lost += np.isinf(self.won) * (visitors @ (self._means.max() - self._means))
        seen = contrast(self.online, self._best, self._sigma)
        self.won[np.isinf(self.won) & self._wins(seen)] = look
        control = self._start.control if self._start.control != self._best else int(self._best == 0)
        evidence = plain_evidence(Contrast(seen.gap[:, control], seen.size[:, control], seen.noise[:, control]))
        has_beaten = (evidence >= math.log(len(self._means) / self._start.settings.alpha)) | np.isfinite(self.won)
        self._beat[np.isinf(self._beat) & has_beaten] = look

    def plan(self, last_look: int) -> Plan:
        """What the runs so far show."""
        batches = _look_by(self.won, 0.5), _look_by(self.won, 0.8), _look_by(self._beat, 0.5)
        return Plan(*batches, reward_lost=float(self._lost.mean()), batches_simulated=last_look)


def _look_by(looks: Floats, share: float) -> int | None:
    look = np.sort(looks)[math.ceil(share * len(looks)) - 1]
    return int(look) if np.isfinite(look) else None
