"""The `offline_log` argument of an MDP: arrays of transitions, a file of them, or a Minari dataset."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from offline_bandit_env.checks import MAX_MAGNITUDE, Flags, Floats, Integers, is_frame, shaped, unknown_name
from offline_bandit_env.data import Transitions, episode_starts, listed_rows, read_propensities
from offline_bandit_env.logs.vocabulary import words_of
from offline_bandit_env.mdp.model import Model
from offline_bandit_env.minari import from_minari, is_minari_dataset

# Each field of `Transitions`, with its other usual headings.
_SPELLINGS = {
    "observations": ("observation", "obs", "state", "states"),
    "actions": ("action",),
    "rewards": ("reward",),
    "next_observations": ("next_observation", "next_obs", "next_state", "next_states"),
    "terminated": ("terminations", "terminal", "terminals"),
    "truncated": ("truncations", "timeout", "timeouts"),
    "done": ("dones",),  # stands in for the first of those two that the log lacks
    "propensities": ("propensity",),
}
FIELDS = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
NEEDED = ("observations", "actions", "rewards", "next_observations")
_FORMS = (
    f"offline_log must be a Minari dataset, what transitions() gives, or a file, dict or frame of {', '.join(NEEDED)}"
)
_TRUE_STATE = "A last row needs the state that it reached (final_obs), and not that of the next reset"
HeadingT = TypeVar("HeadingT")


class _Walks:
    def __init__(self, columns: dict[str, Floats], places: Integers, place_name: Callable[[int], str], mdp: Model):
        _, n_states, n_actions, _ = mdp.outcomes.shape
        self.columns = columns
        self.places = places  # each row's number as the user counts it
        self.place_name = place_name
        self.has_steps = columns["observations"].shape[1] == 2  # or else an observation is a state alone
        self.states = self.indices("state", columns["observations"][:, -1], n_states)
        self.actions = self.indices("action", columns["actions"], n_actions)
        self.next_states = self.indices("next state", columns["next_observations"][:, -1], n_states)
        self.rewards = columns["rewards"]
        self.refuse(np.isnan(self.rewards), "has no reward; fill it in, or drop the row", self.rewards)
        self.refuse(abs(self.rewards) > MAX_MAGNITUDE, "has the reward {}, which is beyond the limit", self.rewards)
        no_flags = np.zeros(len(places))
        self.terminated = self.indices("terminated flag", columns.get("terminated", no_flags), 2) == 1
        self.is_last = self.terminated | (self.indices("truncated flag", columns.get("truncated", no_flags), 2) == 1)

    def refuse(self, is_wrong: Flags, problem: str, values: Floats | Integers) -> None:
        """Raise an error at the first row that is wrong. Its entry of `values` fills the braces in `problem`."""
        if is_wrong.any():
            row = is_wrong.argmax()
            raise ValueError(f"{self.place_name(self.places[row])} {problem.format(f'{values[row]:g}')}")

    def indices(self, kind: str, values: Floats, size: int) -> Integers:
        exists = np.isin(values, np.arange(size))
        self.refuse(~exists, f"has the {kind} {{}}, which does not exist; they are 0 to {size - 1}", values)
        return values.astype(np.int64)


def read_transitions(given: object, online: Model, initial: Floats, episode_length: int) -> Transitions:
    """Checked against the online MDP, whose episodes start as in `initial`. An observation may be a state alone."""
    log = _log_of(given, online)
    _check_order(log, online, initial)
    log = _without_resets(log, online, initial)
    steps = _steps(log, episode_length, len(online.outcomes))
    moves_on = (log.next_states != log.states) | (log.rewards != 0)
    is_left = np.isin(log.next_states, log.states[moves_on])
    is_start = initial[log.next_states] > 0
    in_end = log.terminated & online.ends[log.next_states]
    is_early = log.terminated & (steps + 1 < episode_length)
    # The longest episodes may have met the log's own time limit, as "done" includes that.
    if log.has_steps or not is_start[log.is_last].all():
        is_early &= steps < steps.max(initial=0)
    # The log's own MDP may have other ends, such as a hole that has since been filled.
    problem = f"ends an episode in state {{}}, which ends none. {_TRUE_STATE}. If it was cut short, mark it truncated"
    log.refuse(is_early & ~in_end & (is_start | is_left), problem, log.next_states)
    problem = "goes on from state {}, in which episodes end. If it is a reset, leave such rows out"
    log.refuse(moves_on & np.isin(log.states, log.next_states[is_early]), problem, log.states)
    steps %= episode_length  # where all steps are alike, a longer episode counts as several
    terminated = is_early | (in_end & ~is_left) | (steps + 1 == episode_length)
    leads_on = np.zeros(len(steps), dtype=bool)
    leads_on[:-1] = (steps[1:] == steps[:-1] + 1) & (log.states[1:] == log.next_states[:-1])
    return Transitions(
        observations=np.column_stack([steps, log.states]),
        actions=log.actions,
        rewards=log.rewards,
        next_observations=np.column_stack([steps + 1, log.next_states]),
        terminated=terminated,
        truncated=(log.is_last | ~leads_on) & ~terminated,
        propensities=read_propensities(log.columns.get("propensities", np.full(len(steps), np.nan)), len(steps)),
    )


def _log_of(given: object, online: Model) -> _Walks:
    layers, n_states, n_actions, _ = online.outcomes.shape
    lines = None
    place_name: Callable[[int], str] = "row {:,} of the log".format
    if is_minari_dataset(given):
        given = from_minari(given, n_actions, n_states)
    if isinstance(given, Transitions):
        given = vars(given)
    elif isinstance(given, str | os.PathLike):
        given, lines, place_name = _read_file(given, layers)
    elif is_frame(given):  # as lists, since a cell may hold (step, state)
        given = {heading: np.asarray(given[heading]).tolist() for heading in given.columns}
    if not isinstance(given, Mapping):
        raise ValueError(_FORMS)
    headings = used_headings(given, layers)
    rows = listed_rows(len(shaped("the log's rewards", given[headings["rewards"]], ("rows",))), None)
    columns = {name: _column(name, given[heading], rows) for name, heading in headings.items()}
    if "done" in columns:
        columns.setdefault("truncated" if "terminated" in columns else "terminated", columns.pop("done"))
    if {columns["observations"].shape[1], columns["next_observations"].shape[1]} not in ({1}, {2}):
        raise ValueError("the log's observations and next_observations must both be (step, state), or states alone")
    return _Walks(columns, np.arange(rows) if lines is None else lines, place_name, online)


def _read_file(path: str | os.PathLike[str], layers: int) -> tuple[dict[str, Floats], Integers, Callable[[int], str]]:
    """The columns by heading, each row's line, and a line's name. Any format of a bandit's log is read."""
    from offline_bandit_env.logs.tables import LINE, open_table  # Polars is slow to load

    with open_table(path, FIELDS) as table:
        headings = used_headings(table.columns.values(), layers).values()
        keys = {key: key for key, heading in table.columns.items() if heading in headings}
        rows = table.numbers(table.cells(list(keys)), keys)
    columns = {table.columns[key]: rows[key].to_numpy() for key in keys}
    return columns, rows[LINE].to_numpy().astype(np.int64), table.at


def used_headings(headings: Iterable[HeadingT], layers: int) -> dict[str, HeadingT]:
    """By field. Another column is left out, unless it may be a misspelt one, or the ends or steps that are needed."""
    used: dict[str, HeadingT] = {}
    unknown = []
    for heading in headings:
        name = FIELDS.get("_".join(words_of(str(heading))), "")
        if name in used:
            raise ValueError(f"the log has two columns for {name}: {used[name]!r} and {heading!r}")
        if name:
            used[name] = heading
        elif heading not in ("", "Unnamed: 0"):  # the index that pandas saves
            unknown.append(heading)
    missing = [name for name in NEEDED if name not in used]
    is_complete = not missing and layers == 1 and ("terminated" in used or "done" in used)
    for heading in unknown:
        if not is_complete or difflib.get_close_matches(str(heading).lower(), _SPELLINGS.keys() - {*used, "done"}):
            raise unknown_name("offline_log key", heading, _SPELLINGS)
    if missing:
        raise ValueError(f"the log has no {missing[0]}; it needs {', '.join(NEEDED)}")
    return used


def _column(name: str, values: object, rows: int) -> Floats:
    if "observations" not in name:
        return shaped(f"the log's {name}", values, ("rows",), rows=rows)
    observations = shaped(f"the log's {name}", values, ("rows",), ("rows", "2"), rows=rows)
    return observations if observations.ndim == 2 else observations[:, None]


def _check_order(log: _Walks, online: Model, initial: Floats) -> None:
    """Without steps, only the order of the rows shows which are resets, and how far an episode has come."""
    by_step = len(online.outcomes) > 1
    if log.has_steps or not (by_step or log.is_last.any()):
        return
    is_gap = np.zeros(len(log.states), dtype=bool)
    is_gap[1:] = ~log.is_last[:-1] & (log.states[1:] != log.next_states[:-1])
    if not by_step and is_gap.mean() <= 0.5:  # an episode may start unmarked, as the first of each env does
        is_gap &= (initial[log.states] == 0) & (log.states != log.states[0])
    advice = "Put the rows of each env together, and mark a row before a gap as truncated"
    log.refuse(is_gap, f"starts in state {{}}, which the row before it did not reach. {advice}", log.states)


def _without_resets(log: _Walks, online: Model, initial: Floats) -> _Walks:
    """After an episode's end, Gymnasium's autoreset spends a step on going from its last observation to a first one."""
    to_first = log.columns["next_observations"][:, 0] == 0 if log.has_steps else initial[log.next_states] > 0
    is_reset = to_first & (log.rewards == 0)
    # One of the MDP's ends from which the log never plays on needs no flag.
    in_end = online.ends[log.next_states] & ~np.isin(log.next_states, log.states[~is_reset])
    log = _Walks({"terminated": in_end.astype(float)} | log.columns, log.places, log.place_name, online)
    lasts = np.flatnonzero(log.is_last[:-1])
    is_joined = log.states[lasts + 1] == log.next_states[lasts]
    chances = initial[log.next_states[lasts]]  # that an episode just happens to start where the last one ended
    resets = lasts[is_joined & (is_reset & ~log.is_last)[lasts + 1]] + 1
    has_resets = log.has_steps or _is_systematic(len(resets), chances)

    # In the mode SameStep, the last row itself jumps to the next start. With one start, only the jumps show that.
    if not log.has_steps and chances.all():
        is_chain = is_joined.sum() > 1 and _is_systematic(is_joined.sum(), chances)
        is_jump = online.transitions.max(axis=0)[log.states, log.actions, log.next_states] == 0
        lasts_jump = is_jump[lasts].sum() > 2 * is_jump[lasts + 1].sum() + 1
        if (is_chain and not has_resets) or (lasts_jump and (is_chain or is_joined.all())):
            problem = f"ends an episode in state {{}}, and the log's episodes end where the next start. {_TRUE_STATE}"
            log.refuse(log.is_last, problem, log.next_states)
    if not has_resets:
        return log
    kept = {name: np.delete(values, resets, axis=0) for name, values in log.columns.items()}
    return _Walks(kept, np.delete(log.places, resets), log.place_name, online)


def _is_systematic(count: int, chances: Floats) -> bool:
    """Whether so many of some events are at least half of them, and 4 standard deviations more than chance gives."""
    return bool(2 * count >= len(chances) and count > chances.sum() + 4 * np.sqrt(abs(chances @ (1 - chances))))


def _steps(log: _Walks, episode_length: int, layers: int) -> Integers:
    if log.has_steps:
        steps = log.indices("step", log.columns["observations"][:, 0], episode_length)
        is_wrong = log.columns["next_observations"][:, 0] != steps + 1
        log.refuse(is_wrong, "is of step {}, and must lead to one step later; an observation is (step, state)", steps)
        return steps
    starts = episode_starts(log.is_last)
    steps = np.arange(len(log.places)) - starts.repeat(np.diff(starts, append=len(log.places)))
    problem = "is past the {} steps of an episode. Give observations as (step, state), or mark each episode's last row"
    log.refuse((steps >= episode_length) & (layers > 1), problem, steps)
    return steps
