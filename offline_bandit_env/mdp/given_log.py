"""The `offline_log` argument of an MDP: arrays of transitions, a file of them, or a Minari dataset."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from offline_bandit_env.arrays import floats, is_frame, read_propensities
from offline_bandit_env.checks import MAX_MAGNITUDE, Flags, Floats, Integers, unknown_name
from offline_bandit_env.logs.vocabulary import words_of
from offline_bandit_env.mdp.model import Model
from offline_bandit_env.minari_datasets import is_minari_dataset, minari_arrays
from offline_bandit_env.transitions import Transitions, episode_starts, listed_rows

# Each field of `Transitions`, with its other usual headings.
_SPELLINGS = {
    "observations": ("observation", "obs", "state", "states"),
    "actions": ("action",),
    "rewards": ("reward",),
    "next_observations": ("next_observation", "next_obs", "next_state", "next_states"),
    "terminated": ("terminations", "terminal", "terminals", "done", "dones"),
    "truncated": ("truncations", "timeout", "timeouts"),
    "propensities": ("propensity",),
}
FIELDS = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
NEEDED = ("observations", "actions", "rewards", "next_observations")
_FORMS = (
    f"offline_log must be a Minari dataset, what transitions() gives, or a file, dict or frame of {', '.join(NEEDED)}"
)
HeadingT = TypeVar("HeadingT")


class _Log(NamedTuple):
    """Columns of numbers with one length, by the names of the fields of `Transitions`."""

    columns: dict[str, Floats]
    places: Integers  # each row's number as the user counts it
    place_name: Callable[[int], str]

    def refuse(self, is_wrong: Flags, problem: str, values: Floats | Integers | None = None) -> None:
        """Raise an error at the first row that is wrong. Its entry of `values` fills the braces in `problem`."""
        if is_wrong.any():
            row = is_wrong.argmax()
            found = "" if values is None else f"{values[row]:g}"
            raise ValueError(f"{self.place_name(self.places[row])} {problem.format(found)}")

    def indices(self, kind: str, values: Floats, size: int) -> Integers:
        """Whole numbers below `size`."""
        exists = np.isin(values, np.arange(size))
        self.refuse(~exists, f"has the {kind} {{}}, which does not exist; they are 0 to {size - 1}", values)
        return values.astype(np.int64)

    def flags(self, name: str) -> Flags:
        """False where the log lacks that column."""
        return self.indices(f"{name} flag", self.columns.get(name, np.zeros(len(self.places))), 2).astype(bool)


def read_transitions(given: object, online: Model, initial: Floats, episode_length: int) -> Transitions:
    """Checked against the online MDP, whose episodes start as in `initial`. An observation may be a state alone."""
    layers, n_states, n_actions, _ = online.outcomes.shape
    log = _without_resets(_log_of(given, online), online.ends, initial)
    steps = _steps(log, episode_length, layers)
    actions = log.indices("action", log.columns["actions"], n_actions)
    states = log.indices("state", log.columns["observations"][:, -1], n_states)
    next_states = log.indices("next state", log.columns["next_observations"][:, -1], n_states)
    is_last = log.flags("terminated") | log.flags("truncated")
    # An end after as many steps as the env's may be a time limit, as "done" includes those.
    is_early = log.flags("terminated") & (steps + 1 < episode_length)
    in_end = log.flags("terminated") & online.ends[next_states]
    moves_on = (next_states != states) | (log.columns["rewards"] != 0)
    # The log's own MDP may have further ends, such as a hole that has since been filled.
    in_old_end = in_end.any() & ~np.isin(next_states, states[moves_on]) & (initial[next_states] == 0)
    log.refuse(
        is_early & ~in_end & ~in_old_end,
        "ends an episode in state {}, which ends none. A last row needs the state that it reached, and not that of "
        "the next reset. If the episode was only cut short, mark the row as truncated",
        next_states,
    )
    log.refuse(
        moves_on & np.isin(states, next_states[in_end]),
        "goes on from state {}, in which episodes end. If it is a reset, leave such rows out",
        states,
    )
    steps %= episode_length  # where all steps are alike, a longer episode counts as several
    terminated = is_early | in_end | (steps + 1 == episode_length)
    leads_on = np.zeros(len(steps), dtype=bool)
    leads_on[:-1] = (steps[1:] == steps[:-1] + 1) & (states[1:] == next_states[:-1])
    return Transitions(
        observations=np.column_stack([steps, states]),
        actions=actions,
        rewards=log.columns["rewards"],
        next_observations=np.column_stack([steps + 1, next_states]),
        terminated=terminated,
        truncated=(is_last | ~leads_on) & ~terminated,
        propensities=read_propensities(log.columns.get("propensities", np.full(len(steps), np.nan)), len(steps)),
    )


def _log_of(given: object, online: Model) -> _Log:
    layers, n_states, n_actions, _ = online.outcomes.shape
    used = partial(_used_headings, layers=layers)
    places = None
    place_name: Callable[[int], str] = "row {:,} of the log".format
    if is_minari_dataset(given):
        given = minari_arrays(given, n_actions, n_states)
    elif isinstance(given, Transitions):
        given = vars(given)
    elif isinstance(given, str | os.PathLike):
        from offline_bandit_env.mdp.log_file import read_columns  # which loads Polars

        given, places, place_name = read_columns(given, FIELDS, used)
    elif is_frame(given):
        # As lists, since a cell may hold (step, state).
        given = {heading: np.asarray(given[heading]).tolist() for heading in used(given.columns)}
    if not isinstance(given, Mapping):
        raise ValueError(_FORMS)
    columns = {_field_of(heading): _column(_field_of(heading), given[heading]) for heading in used(given)}
    rows = listed_rows(len(columns["rewards"]), None)
    for name, values in columns.items():
        if len(values) != rows:
            raise ValueError(f"the log has {rows:,} rewards, but its {name} have {len(values):,} rows")
    widths = columns["observations"].shape[1], columns["next_observations"].shape[1]
    if widths not in ((1, 1), (2, 2)):
        raise ValueError(
            "the log's observations and next_observations must both be rows of (step, state), or both states alone, "
            f"but have {widths[0]:,} and {widths[1]:,} numbers a row"
        )
    log = _Log(columns, np.arange(rows) if places is None else places, place_name)
    rewards = columns["rewards"]
    log.refuse(np.isnan(rewards), "has no reward; fill it in, or drop the row")
    log.refuse(abs(rewards) > MAX_MAGNITUDE, f"has the reward {{}}, beyond the limit of ±{MAX_MAGNITUDE:g}", rewards)
    return log


def _field_of(heading: object) -> str:
    """Empty for an unknown heading."""
    return FIELDS.get("_".join(words_of(str(heading))), "")


def _used_headings(headings: Iterable[HeadingT], layers: int) -> list[HeadingT]:
    """Another column may say where episodes end, or give the step. It is left out only where neither is needed."""
    used: dict[str, HeadingT] = {}
    unknown = []
    for heading in headings:
        name = _field_of(heading)
        if name in used:
            raise ValueError(f"the log has two columns for {name}: {used[name]!r} and {heading!r}")
        if name:
            used[name] = heading
        elif heading not in ("", "Unnamed: 0"):  # the index that pandas saves
            unknown.append(heading)
    missing = [name for name in NEEDED if name not in used]
    if unknown and (missing or layers > 1 or "terminated" not in used):
        raise unknown_name("offline_log key", unknown[0], _SPELLINGS)
    if missing:
        raise ValueError(f"the log has no {missing[0]}; {_FORMS}")
    return list(used.values())


def _column(name: str, values: object) -> Floats:
    """Observations have a second axis."""
    label = f"the log's {name}"
    if "observations" not in name:
        return floats(label, values, ("rows",))
    if np.iterable(values) and np.iterable(next(iter(values), None)):
        return floats(label, values, ("rows", "2"))
    return floats(label, values, ("rows",))[:, None]


def _without_resets(log: _Log, ends: Flags, initial: Floats) -> _Log:
    """After an episode's end, Gymnasium's autoreset spends a step on going from its last observation to a first one."""
    observations = log.columns["observations"]
    next_observations = log.columns["next_observations"]
    firsts = [0] if observations.shape[1] == 2 else np.flatnonzero(initial)  # steps, or else states
    is_reset = (log.columns["rewards"] == 0) & np.isin(next_observations[:, 0], firsts)
    # One of the MDP's ends from which the log never plays on needs no flag.
    seen_ends = np.setdiff1d(np.flatnonzero(ends), observations[~is_reset, -1])
    terminated = log.flags("terminated") | np.isin(next_observations[:, -1], seen_ends)
    is_last = terminated | log.flags("truncated")
    is_reset &= ~is_last
    is_reset[:1] = False
    is_reset[1:] &= is_last[:-1] & (observations[1:] == next_observations[:-1]).all(axis=1)
    if np.isin(observations[is_reset, 0], firsts).all():  # those may as well be the first steps of episodes
        is_reset[:] = False
    columns = log.columns | {"terminated": terminated.astype(float)}
    kept = {name: values[~is_reset] for name, values in columns.items()}
    return log._replace(columns=kept, places=log.places[~is_reset])


def _steps(log: _Log, episode_length: int, layers: int) -> Integers:
    """Each row's place in its episode."""
    if log.columns["observations"].shape[1] == 2:
        steps = log.indices("step", log.columns["observations"][:, 0], episode_length)
        is_wrong = log.columns["next_observations"][:, 0] != steps + 1
        log.refuse(is_wrong, "must lead to one step later; an observation is (step, state)")
        return steps
    rows = len(log.places)
    starts = episode_starts(log.flags("terminated") | log.flags("truncated"))
    steps = np.arange(rows) - starts.repeat(np.diff(starts, append=rows))
    log.refuse(
        (steps >= episode_length) & (layers > 1),
        f"is past the {episode_length:,} steps of an episode, and this MDP depends on the step. Give observations as "
        "(step, state), or mark each episode's last row as terminated or truncated",
    )
    return steps
