"""The arguments `offline_log` and `online_log`: a bandit made from people's own logs."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from offline_bandit_env.bandit.data import Recipe
from offline_bandit_env.bandit.problem import Instance, check_subsample, pooled_means
from offline_bandit_env.checks import Floats, counts_per_arm
from offline_bandit_env.distributions import DISTRIBUTIONS, Pool, check_reward_law
from offline_bandit_env.logs import read_log
from offline_bandit_env.logs.log import UNKNOWN_NOISE, Log, aligned, mirrored, samples_of
from offline_bandit_env.logs.periods import are_in_time_order

MAX_PICKLED_SAMPLES = 50_000
_FileVersion = tuple[str, int, int]  # path, time of last change, size


def logged_problem(
    offline_log: object, online_log: object, given: Mapping[str, ArrayLike], mirror: bool
) -> tuple[Instance, Recipe, Pool | None]:
    """The first log is the dataset. The second, or else `online_means`, is the truth, perhaps as a pool of rewards."""
    if "offline_means" in given or (online_log is not None and "online_means" in given):
        raise ValueError("offline_means or online_means cannot be given beside a log, which sets it")
    if online_log is None and "online_means" not in given:
        raise ValueError("offline_log needs online_log or online_means, from which the online rewards come")
    offline = _read(offline_log, mirror)
    online = _read(online_log, mirror)
    logs = [log for log in (offline, online) if log is not None]
    arms = _playable_arms(offline, online) if online else logs[0].arms
    reward_law = check_reward_law(given.get("reward_law") or _reward_law(logs, online))
    pool = _pool(online, arms) if reward_law == "empirical" else None
    if reward_law == "bernoulli" and not all(log.binary for log in logs):
        raise ValueError("reward_law 'bernoulli' needs logs whose rewards are all 0 or 1")
    log = _recorded(offline, arms, None if mirror else _version(offline_log))
    sizes = log.counts.sum(axis=0)
    counts = counts_per_arm(given.get("offline_counts", sizes), len(arms))
    # One number for all arms leaves those with no log cold.
    if sizes.any() and not np.iterable(given.get("offline_counts")):
        counts = np.where(sizes > 0, counts, 0)
    check_subsample(counts, sizes, arms)
    sigma = given.get("sigma")
    if sigma is None and reward_law != "bernoulli":
        sigma = _noise_scale(offline)
    instance = Instance(
        aligned(online, online.means, arms) if online else given["online_means"],
        pooled_means(log.counts, log.means).clip(*DISTRIBUTIONS[reward_law].support),
        counts,
        arms=arms,
        reward_law=reward_law,
        sigma=sigma,
    )
    if mirror and not online:
        instance = replace(instance, online_means=1 - instance.online_means)
    return instance, log, pool


def name_of_log(source: object) -> str:
    if isinstance(source, Log):
        return source.source
    return str(source) if isinstance(source, str | os.PathLike) else "the DataFrame"


def _pool(online: Log | None, arms: tuple[str, ...]) -> Pool:
    if online is None or online.detail.events is None:
        raise ValueError("reward_law 'empirical' needs an online_log with a row for each event")
    samples = [np.sort(samples_of(online, arm)) for arm in arms]  # so that a lucky round is lucky on every arm
    return Pool(np.concatenate(samples), np.cumsum([0, *map(len, samples)]))


def _recorded(log: Log | None, arms: tuple[str, ...], version: _FileVersion | None) -> Recipe:
    if log is None or not log.arms:
        return Recipe(np.zeros((1, len(arms)), dtype=np.int64), np.zeros((1, len(arms))), "bernoulli")
    counts = aligned(log, log.period_counts, arms)
    totals = aligned(log, log.period_totals, arms)
    # Vector envs send the samples with each reset, so those of a large file go as its path.
    source = version if version and counts.sum() > MAX_PICKLED_SAMPLES else log
    samples = partial(_samples, source, arms) if log.detail.events else None
    reward_law = "bernoulli" if log.binary else "empirical"
    means = totals / np.maximum(counts, 1)
    return Recipe(counts, means, reward_law, recorded=samples, in_time_order=are_in_time_order(log.periods))


def _samples(source: Log | _FileVersion, arms: tuple[str, ...], arm: int) -> Floats:
    return samples_of(source if isinstance(source, Log) else _read_file(source), arms[arm])


def _playable_arms(offline: Log | None, online: Log) -> tuple[str, ...]:
    rewarded = {arm for arm, count in zip(online.arms, online.counts, strict=True) if count}
    logged = dict.fromkeys((offline.arms if offline else ()) + online.arms)
    arms = tuple(arm for arm in logged if arm in rewarded)
    if len(arms) < 2:
        raise ValueError(f"the online log needs rewards for at least 2 arms, and has them for {len(arms)}")
    if offline and offline.arms and not set(offline.arms) & set(arms):
        raise ValueError(f"the logs share no arm: the offline log has {offline.arms[:5]}, the online log {arms[:5]}")
    if absent := [arm for arm in logged if arm not in rewarded]:
        warnings.warn(f"left out, as the online log has no rewards for them: {', '.join(absent[:10])}", stacklevel=2)
    return arms


def _reward_law(logs: list[Log], online: Log | None) -> str:
    if all(log.binary for log in logs):
        return "bernoulli"
    if online and online.detail.events:
        return "empirical"
    if online:
        warnings.warn("the online log has no single rewards to resample, so they are drawn as normal", stacklevel=2)
    return "gaussian"


def _noise_scale(offline: Log | None) -> float:
    """From the offline log alone: agents see σ, and must learn nothing of the online pool from it."""
    if offline and offline.noise_sd > 0:
        return offline.noise_sd
    if offline and offline.shape != "events" and math.isnan(offline.noise_sd) and (offline.counts > 1).any():
        raise ValueError(f"{offline.source}: {UNKNOWN_NOISE}")
    warnings.warn("the offline log shows no noise, so sigma is 1; give --sigma (sigma= in Python)", stacklevel=2)
    return 1.0


def _version(source: object) -> _FileVersion | None:
    if not isinstance(source, str | os.PathLike) or not Path(source).is_file():
        return None
    status = Path(source).stat()
    return str(Path(source).absolute()), status.st_mtime_ns, status.st_size


def _read(source: object, mirror: bool) -> Log | None:
    if source is None:
        return None
    version = _version(source)
    log = _read_file(version) if version else read_log(source)
    return mirrored(log) if mirror else log


@lru_cache(maxsize=4)
def _read_file(version: _FileVersion) -> Log:
    """Kept, so that a vector env reads a file once, and its forked workers never touch Polars' threads."""
    if _version(version[0]) != version:
        raise ValueError(f"{version[0]} has changed since the env read it")
    return read_log(version[0])
