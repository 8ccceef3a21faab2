"""How long an experiment will take, by simulating its shares and the rule that names the winner."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from agents.bandit.evidence import Contrast, plain_evidence, staked_evidence, stakes_of
from agents.bandit.top_two import outlook_in
from agents.live.settings import Settings, aim_and_agent
from agents.live.shares import next_shares
from agents.live.state import AnalysisSet, State
from agents.live.statistics import lacks_noise_estimate, log_info
from agents.live.stopping import forecasts_of
from offline_bandit_env import Log, read_log
from offline_bandit_env.checks import MAX_COUNT, BiasBound, Floats, real_number, whole_number
from offline_bandit_env.logs.log import UNKNOWN_NOISE, goal_for

EVEN_RUNS = 2000
ADAPTIVE_RUNS = 150  # each of which works out its own shares
MAX_ARMS = 100
# Far into an experiment, looks and changes of the shares are these parts of its length apart.
LOOK_GROWTH = 0.01
SHARES_GROWTH = 0.05
SLICES = 200  # in which an agent hands out a batch
PATIENCE = 10  # adaptive shares are followed for this many times an even split's median
RESOLUTION = 1e-12  # a smaller relative lift is lost when real rewards are added up


class _Batches(NamedTuple):
    batches: int | None
    batches_80: int | None
    batches_to_beat_control: int | None


class Plan(_Batches):
    """The number of batches that an experiment needs, as `plan` estimates it.

    A number of batches is None if it exceeds `batches_simulated`, which can happen only with an `aim`.

    Attributes:
        batches: The number by which half of the experiments have named the best arm as the winner.
        batches_80: The number by which four in five have done so, which is a power of 80%.
        batches_to_beat_control: The number by which half have shown that arm to beat the control, if not yet every
            other arm.
        reward_lost: The mean reward lost to the worse arms, until the verdict or the end of the simulation.
        batches_simulated: The length of the simulation.
    """

    reward_lost: float
    batches_simulated: int


class World(NamedTuple):
    """The experiment that is simulated. All is mirrored if the goal is "min", so that higher is better."""

    start: AnalysisSet
    means: Floats
    sigma: float | None  # None for rewards of 0 and 1
    has_bound: bool

    @property
    def best(self) -> int:
        """The arm that should win."""
        return int(self.means.argmax())

    @property
    def true_means(self) -> Floats:
        """As the user would give them."""
        return 1 - self.means if self.start.settings.minimises else self.means


def plan(
    rate: float | None = None,
    lift: float | None = None,
    n_arms: int = 2,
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
    """Estimate by simulation how long an experiment will take to name a winner.

    This is the power analysis, or sample size calculation, for the always-valid test of `Experiment`, with a look after
    each batch. Give `rate` and `lift`, or an `offline_log` to take them from.

    Args:
        rate: The baseline, which is the mean reward of all arms but the best. None means the offline log's mean.
        lift: The minimum detectable effect, which is the absolute difference by which the best arm is better. With an
            offline log, that arm is the log's best. With None, the arms differ as the log suggests.
        n_arms: The number of arms, including the control. An offline log supplies its own.
        batch: The number of pulls between two looks, over all arms.
        goal: "max" if a higher reward is better, or "min" if a lower one is. None is as in `Experiment`.
        sigma: The standard deviation of a reward. With None, rewards are 0 and 1, or as in the offline log.
        alpha: The significance level, which is the largest probability of a wrong winner.
        seed: The seed of the simulation.
        offline_log: An older log for a warm start, as a `Log` or anything that `read_log` takes.
        bias_bound: The bias bound V of that log, in any form that `Experiment` takes. None means no bound.
        aim: "reward" or "winner" for the adaptive shares that `offline-bandit next` gives with that aim. None means an
            even split.
        min_share: The smallest share of the traffic that each arm gets under an `aim`.

    Returns:
        The number of batches until a verdict, and the reward that is lost on the way.
    """
    old = None if offline_log is None else read_log(offline_log)
    settings = Settings(min_share=min_share, batch=batch, sigma=sigma, alpha=alpha, seed=seed, goal=goal_for(goal, old))
    world = world_of(settings, rate, lift, n_arms, old, bias_bound)
    even = simulate_even_split(world)
    return even if aim is None else simulate_aim(world, aim, even)


def world_of(
    settings: Settings,
    rate: float | None,
    lift: float | None,
    n_arms: int,
    old: Log | None,
    bias_bound: BiasBound | None,
) -> World:
    """Check the arguments of `plan`, and work out the true means."""
    n_arms = whole_number("n_arms", n_arms, 2, MAX_ARMS)
    if old is None and (rate is None or lift is None):
        raise ValueError("give a rate and a lift, or an old log to take them from")
    if old is None and bias_bound is not None:
        raise ValueError("a bias bound is about the old log, so it needs one")
    if old is not None and n_arms not in (2, len(old.arms)):
        raise ValueError(f"the old log has {len(old.arms)} arms, so n_arms cannot be {n_arms}")
    arms = list(old.arms) if old else [str(arm) for arm in range(n_arms)]
    whole_number("the number of arms", len(arms), 2, MAX_ARMS)
    settings = settings.checked()
    start = State.of_logs(settings, arms, old, None, bias_bound).analysis_set()
    if lacks_noise_estimate([start.offline], settings.sigma):
        raise ValueError(UNKNOWN_NOISE)
    sigma = settings.sigma
    if sigma is None and not start.offline.binary:
        sigma = log_info(start.offline, start.offline, None)["sigma"]
    world = World(start, _means(start, rate, lift), sigma, bias_bound is not None)
    _check_means(world)
    return world


def _means(start: AnalysisSet, rate: float | None, lift: float | None) -> Floats:
    offline = start.offline
    minimises = start.settings.minimises
    outlook = outlook_in(log_info(offline, offline, start.settings.sigma))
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


def _check_means(world: World) -> None:
    means = world.means
    if world.sigma is None and not ((means >= 0) & (means <= 1)).all():
        rates = f"{world.true_means[means.argmin()]:g} and {world.true_means[world.best]:g}"
        raise ValueError(f"the rates {rates} must lie from 0 to 1; for other rewards, give --sigma")
    gap = means.max() - np.sort(means)[-2]
    variance = world.sigma**2 if world.sigma else (means * (1 - means)).max()
    if gap == 0:
        raise ValueError("no arm leads in the old log, so give the lift to plan for, as --lift")
    if not 50 * len(means) * variance < MAX_COUNT * gap**2:
        raise ValueError(f"a lift of {gap:g} would need more than the limit of {MAX_COUNT:,} pulls")


class _Runs:
    """Simulated experiments, with one row each. Their rewards are of one period."""

    def __init__(self, world: World, runs: int) -> None:
        start = world.start
        self._world = world
        self._rng: Generator = np.random.default_rng(start.settings.seed)
        forecasts = forecasts_of(start.offline, start.bound, start.settings.sigma)
        self._forecast = forecasts[world.best]
        self._stake = float(stakes_of(forecasts)[world.best])
        self.counts = np.zeros((runs, len(world.means)))
        self.totals = np.zeros((runs, len(world.means)))
        self.won = np.full(runs, np.inf)  # the batch after which each named the best arm
        self.beat = np.full(runs, np.inf)  # and after which that arm beat the control
        self._lost = np.zeros(runs)

    def play(self, visitors: Floats, look: int) -> None:
        """Give each run its row of visitors, and then look."""
        world = self._world
        if world.sigma:
            self.totals += self._rng.normal(visitors * world.means, world.sigma * np.sqrt(visitors))
        else:
            self.totals += self._rng.binomial(visitors.astype(np.int64), world.means)
        self.counts += visitors
        self._lost += np.isinf(self.won) * (visitors @ (world.means.max() - world.means))
        seen = self._contrasts()
        alpha = world.start.alpha
        n_arms = len(world.means)
        evidence = np.delete(staked_evidence(seen, self._forecast, self._stake, n_arms), world.best, axis=1)
        self.won[np.isinf(self.won) & (evidence >= -math.log(alpha)).all(axis=1)] = look
        control = world.start.control if world.start.control != world.best else int(world.best == 0)
        against_control = Contrast(seen.gap[:, control], seen.size[:, control], seen.noise[:, control])
        has_beaten = (plain_evidence(against_control) >= math.log(n_arms / alpha)) | np.isfinite(self.won)
        self.beat[np.isinf(self.beat) & has_beaten] = look

    def plan(self, last_look: int) -> Plan:
        """What the runs so far show."""
        found = Plan(_quantile(self.won, 0.5), _quantile(self.won, 0.8), _quantile(self.beat, 0.5))
        found.reward_lost = float(self._lost.mean())
        found.batches_simulated = last_look
        return found

    def _contrasts(self) -> Contrast[Floats]:
        """Of the best arm against each."""
        best = [self._world.best]
        means = self.totals / np.maximum(self.counts, 1)
        both = np.maximum(self.counts[:, best] + self.counts, 1)
        gap = means[:, best] - means
        pooled = (self.totals[:, best] + self.totals) / both
        noise = self._world.sigma**2 if self._world.sigma else pooled * (1 - pooled)
        larger = np.maximum(self.counts[:, best], self.counts) / both
        return Contrast(gap, self.counts[:, best] * self.counts / both, noise + (larger * gap) ** 2 + 1e-100)


def _quantile(looks: Floats, share: float) -> int | None:
    look = np.sort(looks)[math.ceil(share * len(looks)) - 1]
    return int(look) if np.isfinite(look) else None


def _looks(first: int = 1) -> Iterator[tuple[int, int]]:
    """The number of each batch that is followed by a look, and how many batches that look is after the last."""
    look = 0
    while True:
        batches = max(1 + int(LOOK_GROWTH * look), first - look)
        look += batches
        yield look, batches


def simulate_even_split(world: World) -> Plan:
    """Until nineteen in twenty have a verdict."""
    runs = _Runs(world, EVEN_RUNS)
    n_arms = len(world.means)
    for look, _ in _looks(_first_look(world)):
        runs.play(look * world.start.settings.batch // n_arms - runs.counts, look)
        if np.isfinite(runs.won).mean() >= 0.95:
            break
    return runs.plan(look)


def _first_look(world: World) -> int:
    """No verdict is likely before the best arm's expected z² against its closest rival is a half."""
    means = world.means
    variance = world.sigma**2 if world.sigma else (means * (1 - means)).max()
    return int(len(means) * variance / (means.max() - np.sort(means)[-2]) ** 2 / world.start.settings.batch)


def simulate_aim(world: World, aim: str, even: Plan, report: Callable[[int], None] = lambda percent: None) -> Plan:
    """With the shares that `next` would give. `even` is the even split's plan, and `report` gets the percent done."""
    start = world.start
    aim, agent = aim_and_agent(aim, None, bool(start.offline.sizes.any()), world.has_bound)
    settings = start.settings._replace(aim=aim, agent=agent, sigma=world.sigma)
    if math.isclose(settings.min_share * len(world.means), 1):
        return even
    runs = _Runs(world, ADAPTIVE_RUNS)
    rng = np.random.default_rng([settings.seed, 1])
    assert even.batches is not None
    growth = SHARES_GROWTH if even.batches < 100 else 4 * SHARES_GROWTH
    last_look = PATIENCE * even.batches
    shares = np.zeros_like(runs.counts)
    due = np.zeros_like(runs.counts)  # the pulls so far, before they are rounded
    planned_until = 0
    for look, batches in _looks():
        is_running = np.isinf(runs.won)
        if look > planned_until:
            served = max(batches, 1 + int(growth * (look - 1)))
            planned_until = look - batches + served
            for run in np.flatnonzero(is_running):
                own = settings._replace(batch=served * settings.batch, seed=int(rng.integers(2**32)))
                shares[run] = next_shares(_so_far(world, own, runs.counts[run], runs.totals[run]), None, SLICES)
        due += is_running[:, None] * shares * batches * settings.batch
        runs.play(np.rint(due) - runs.counts, look)
        report(int(100 * math.log(look, max(look, last_look))))  # the shares change ever more seldom
        if np.isfinite(runs.won).mean() >= 0.95 or look >= last_look:
            break
    return runs.plan(look)


def _so_far(world: World, settings: Settings, counts: Floats, totals: Floats) -> AnalysisSet:
    online = replace(world.start.online, periods=[""], counts=counts[None], totals=totals[None], binary=not world.sigma)
    return world.start._replace(settings=settings, online=online, pulled=online)
