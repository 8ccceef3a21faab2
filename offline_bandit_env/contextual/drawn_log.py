"""A log that each run draws afresh: from held-out rows of a table, from its other domains, or from a given log."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from offline_bandit_env.checks import Floats, Integers, counts_per_arm, real_number, unknown_name, whole_number
from offline_bandit_env.contextual import problem
from offline_bandit_env.contextual.problem import MAX_CONTEXTS, ContextualInstance, Rows, check_table_size
from offline_bandit_env.core import replaced
from offline_bandit_env.data import epsilon_greedy
from offline_bandit_env.logs.periods import sorted_by_time


class Split(NamedTuple):
    offline: Integers
    online: Integers
    n_rows: int  # of the table


def split_by_domain(domains: object, online_domain: object, ordered: bool) -> Split:
    """The log has the other domains or, if `ordered`, the earlier ones."""
    if domains is None or online_domain is None or isinstance(domains, str):
        raise ValueError("give both domains, with one for each row, and online_domain, the one to play")
    cells = np.asarray(domains, dtype=object).reshape(-1)
    by_row = [str(domain) for domain in problem.names_by_row("domains", cells, len(cells))]
    names = tuple(sorted_by_time(list(dict.fromkeys(by_row))))
    online = problem.position_of(online_domain, names)
    if online is None:
        raise unknown_name("online_domain", online_domain, names)
    position = {name: place for place, name in enumerate(names)}
    positions = np.array([position[name] for name in by_row])
    offline = np.flatnonzero(positions < online if ordered else positions != online)
    if not len(offline):
        raise ValueError(f"{names[online]!r} is the {'first' if ordered else 'only'} domain, so none is left for a log")
    return Split(offline, np.flatnonzero(positions == online), len(cells))


def with_drawn_log(
    instance: ContextualInstance,
    rng: Generator,
    offline_counts: ArrayLike | None = None,
    log_noise: float | None = None,
    log_epsilon: float | None = None,
    split: Split | None = None,
    shipped_features: Callable[[], Floats] | None = None,
) -> ContextualInstance:
    """The instance with a log of that size and quality. With `shipped_features`, the log pickles without them."""
    if instance.means is not None and not instance.offline_counts.any():
        rows = _held_out(len(instance.means), rng, offline_counts, split)
        return _with_log_of(instance, rows, rng, log_noise or 0.0, log_epsilon, shipped_features)
    if (log_noise, log_epsilon, split) != (None, None, None):
        raise ValueError("domains, log_noise and log_epsilon simulate a log, for a table of labels that has none")
    if instance.offline_parameters is None:
        return _subsampled(instance, rng, offline_counts)
    counts = counts_per_arm(offline_counts, len(instance.arms))
    check_table_size("the log", int(counts.sum()), instance.n_features)
    return replaced(instance, offline_counts=counts)


def _held_out(n_rows: int, rng: Generator, offline_counts: object, split: Split | None) -> Split:
    """A log that is larger than the rows that it may use repeats them."""
    usual_size = n_rows // 4 if split is None else len(split.offline)
    size = whole_number("offline_counts", usual_size if offline_counts is None else offline_counts, 0, MAX_CONTEXTS)
    if split is None:
        offline, online = np.split(rng.permutation(n_rows), [min(size, n_rows // 2)])
    elif split.n_rows == n_rows:
        offline = rng.permutation(split.offline)
        online = split.online
    else:
        raise ValueError(f"domains has {split.n_rows:,} values, but the table has {n_rows:,} rows")
    if size and not len(offline):
        raise ValueError("a table of one row has none to spare for a log")
    return Split(np.resize(offline, size), online, n_rows)


def _with_log_of(
    table: ContextualInstance,
    rows: Split,
    rng: Generator,
    log_noise: float,
    log_epsilon: float | None,
    shipped_features: Callable[[], Floats] | None,
) -> ContextualInstance:
    assert table.features is not None
    assert table.means is not None
    size = len(rows.offline)
    n_arms = len(table.arms)
    check_table_size("the log", size * (n_arms if log_epsilon is None else 1), table.n_features)
    is_wrong = rng.random(size) < real_number("log_noise", log_noise, 0, 1)
    old_means = table.means[rows.offline]
    old_means[is_wrong] = np.roll(old_means[is_wrong], 1, axis=1)
    actions = None
    propensities = None
    if log_epsilon is not None:
        is_best = old_means == old_means.max(axis=1, keepdims=True)
        policy = epsilon_greedy(is_best, real_number("log_epsilon", log_epsilon, 0, 1))
        actions = rng.multinomial(1, policy).argmax(axis=1)
        propensities = policy[np.arange(size), actions]
        old_means = old_means[np.arange(size), actions]
    rewards = _rewards(table, old_means, rng)
    log = partial(_held_out_rows, shipped_features or table.features.view, rows.offline, actions, rewards)
    return replaced(
        table,
        features=table.features[rows.online],
        means=table.means[rows.online],
        offline_counts=np.full(n_arms, size) if actions is None else np.bincount(actions, minlength=n_arms),
        offline_log=log if shipped_features else log(),
        offline_propensities=propensities,
    )


def _rewards(table: ContextualInstance, means: Floats, rng: Generator) -> NDArray[np.generic]:
    if table.reward_law == "gaussian":
        return rng.normal(means, table.sigma)
    is_certain = ((means == 0) | (means == 1)).all()
    return means.astype(bool) if is_certain else rng.random(means.shape) < means


def _held_out_rows(
    features: Callable[[], Floats], rows: Integers, actions: Integers | None, rewards: NDArray[np.generic]
) -> Rows:
    """Without `actions`, each context is logged with the reward of every arm."""
    if actions is None:
        actions = np.tile(np.arange(rewards.shape[1]), len(rows))
        rows = rows.repeat(rewards.shape[1])
    return Rows(features()[rows], actions, rewards.ravel().astype(float))


def _subsampled(instance: ContextualInstance, rng: Generator, offline_counts: object) -> ContextualInstance:
    log = instance.offline_log() if callable(instance.offline_log) else instance.offline_log
    assert log is not None
    size = whole_number("offline_counts, as a subsample of the log,", offline_counts, 0, len(log.actions))
    kept = np.sort(rng.choice(len(log.actions), size, replace=False))
    propensities = instance.offline_propensities
    return replaced(
        instance,
        offline_counts=np.bincount(log.actions[kept], minlength=len(instance.arms)),
        offline_log=Rows(log.contexts[kept], log.actions[kept], log.rewards[kept]),
        offline_propensities=None if propensities is None else propensities[kept],
    )
