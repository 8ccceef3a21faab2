"""The `offline_log` argument of an MDP: arrays of transitions, a file of them, or a Minari dataset."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from offline_bandit_env.checks import MAX_MAGNITUDE, Flags, Floats, Integers, floats, is_frame, unknown_name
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

    @property
    def is_last(self) -> Flags:
        """Whether each row is marked as the last of an episode."""
        return self.flags("terminated") | self.flags("truncated")

    @property
    def has_steps(self) -> bool:
        """Whether an observation is (step, state), and not a state alone."""
        return bool(self.columns["observations"].shape[1] == 2)

    def moves(self, online: Model) -> tuple[Integers, Integers, Integers]:
        """The states, actions and next states."""
        _, n_states, n_actions, _ = online.outcomes.shape
        return (
            self.indices("state", self.columns["observations"][:, -1], n_states),
            self.indices("action", self.columns["actions"], n_actions),
            self.indices("next state", self.columns["next_observations"][:, -1], n_states),
        )


def read_transitions(given: object, online: Model, initial: Floats, episode_length: int) -> Transitions:
    """Checked against the online MDP, whose episodes start as in `initial`. An observation may be a state alone."""
    log = _log_of(given, online)
    _check_order(log, online, initial)
    log = _without_resets(log, online, initial)
    steps = _steps(log, episode_length, len(online.outcomes))
    states, actions, next_states = log.moves(online)
    moves_on = (next_states != states) | (log.columns["rewards"] != 0)
    is_left = np.isin(next_states, states[moves_on])
    is_start = initial[next_states] > 0
    in_end = log.flags("terminated") & online.ends[next_states]
    is_early = log.flags("terminated") & (steps + 1 < episode_length)
    # The longest episodes may have met the log's own time limit, as "done" includes that.
    if log.has_steps or not is_start[log.is_last].all():
        is_early &= steps < steps.max(initial=0)
    # The log's own MDP may have other ends, such as a hole that has since been filled.
    log.refuse(
        is_early & ~in_end & (is_start | is_left),
        f"ends an episode in state {{}}, which ends none. {_TRUE_STATE}. If the episode was only cut short, mark "
        "the row as truncated",
        next_states,
    )
    log.refuse(
        moves_on & np.isin(states, next_states[is_early]),
        "goes on from state {}, in which episodes end. If it is a reset, leave such rows out",
        states,
    )
    steps %= episode_length  # where all steps are alike, a longer episode counts as several
    terminated = is_early | (in_end & ~is_left) | (steps + 1 == episode_length)
    leads_on = np.zeros(len(steps), dtype=bool)
    leads_on[:-1] = (steps[1:] == steps[:-1] + 1) & (states[1:] == next_states[:-1])
    return Transitions(
        observations=np.column_stack([steps, states]),
        actions=actions,
        rewards=log.columns["rewards"],
        next_observations=np.column_stack([steps + 1, next_states]),
        terminated=terminated,
        truncated=(log.is_last | ~leads_on) & ~terminated,
        propensities=read_propensities(log.columns.get("propensities", np.full(len(steps), np.nan)), len(steps)),
    )


def _log_of(given: object, online: Model) -> _Log:
    layers, n_states, n_actions, _ = online.outcomes.shape
    places = None
    place_name: Callable[[int], str] = "row {:,} of the log".format
    if is_minari_dataset(given):
        given = from_minari(given, n_actions, n_states)
    if isinstance(given, Transitions):
        given = vars(given)
    elif isinstance(given, str | os.PathLike):
        given, places, place_name = _read_file(given, layers)
    elif is_frame(given):
        # As lists, since a cell may hold (step, state).
        given = {heading: np.asarray(given[heading]).tolist() for heading in _used_headings(given.columns, layers)}
    if not isinstance(given, Mapping):
        raise ValueError(_FORMS)
    headings = {_field_of(heading): heading for heading in _used_headings(given, layers)}
    columns = {name: _column(name, given[heading]) for name, heading in headings.items()}
    rows = listed_rows(len(columns["rewards"]), None)
    for name, values in columns.items():
        if len(values) != rows:
            raise ValueError(f"the log has {rows:,} rewards, but its {name} have {len(values):,} rows")
    if "done" in columns:
        columns.setdefault("truncated" if "terminated" in columns else "terminated", columns.pop("done"))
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


def _read_file(path: str | os.PathLike[str], layers: int) -> tuple[dict[str, Floats], Integers, Callable[[int], str]]:
    """The columns by heading, each row's line, and a line's name. Any format of a bandit's log is read."""
    from offline_bandit_env.logs.tables import LINE, open_table  # Polars is slow to load

    with open_table(path, FIELDS) as table:
        headings = _used_headings(table.columns.values(), layers)
        keys = {key: key for key, heading in table.columns.items() if heading in headings}
        rows = table.numbers(table.cells(list(keys)), keys, unclear="Give a frame")
    columns = {table.columns[key]: rows[key].to_numpy() for key in keys}
    return columns, rows[LINE].to_numpy().astype(np.int64), table.at


def _field_of(heading: object) -> str:
    """Empty for an unknown heading."""
    return FIELDS.get("_".join(words_of(str(heading))), "")


def _used_headings(headings: Iterable[HeadingT], layers: int) -> list[HeadingT]:
    """Another column is left out, unless it may be a misspelt one, or the ends or steps that are needed."""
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
    is_complete = not missing and layers == 1 and ("terminated" in used or "done" in used)
    for heading in unknown:
        if not is_complete or difflib.get_close_matches(str(heading).lower(), _SPELLINGS.keys() - {*used, "done"}):
            raise unknown_name("offline_log key", heading, _SPELLINGS)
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


def _check_order(log: _Log, online: Model, initial: Floats) -> None:
    """Without steps, only the order of the rows shows which are resets, and how far an episode has come."""
    states, _, next_states = log.moves(online)
    by_step = len(online.outcomes) > 1
    if log.has_steps or not (by_step or log.is_last.any()):
        return
    is_gap = np.zeros(len(states), dtype=bool)
    is_gap[1:] = ~log.is_last[:-1] & (states[1:] != next_states[:-1])
    if not by_step and is_gap.mean() <= 0.5:  # an episode may start unmarked, as the first of each env does
        is_gap &= (initial[states] == 0) & (states != states[0])
    log.refuse(
        is_gap,
        "starts in state {}, which the row before it did not reach. Put the rows of each env together, as "
        "swapaxes(0, 1) does before arrays of (steps, envs) are flattened, and mark a row before a gap as truncated",
        states,
    )


def _without_resets(log: _Log, online: Model, initial: Floats) -> _Log:
    """After an episode's end, Gymnasium's autoreset spends a step on going from its last observation to a first one."""
    states, actions, next_states = log.moves(online)
    to_first = log.columns["next_observations"][:, 0] == 0 if log.has_steps else initial[next_states] > 0
    is_reset = to_first & (log.columns["rewards"] == 0)
    # One of the MDP's ends from which the log never plays on needs no flag.
    in_end = online.ends[next_states] & ~np.isin(next_states, states[~is_reset])
    log = log._replace(columns={"terminated": in_end.astype(float)} | log.columns)
    lasts = np.flatnonzero(log.is_last[:-1])
    is_joined = states[lasts + 1] == next_states[lasts]
    chances = initial[next_states[lasts]]  # that an episode just happens to start where the last one ended
    resets = lasts[is_joined & (is_reset & ~log.is_last)[lasts + 1]] + 1
    has_resets = log.has_steps or _is_systematic(len(resets), chances)

    # In the mode SameStep, the last row itself jumps to the next start. With one start, only the jumps show that.
    if not log.has_steps and chances.all():
        is_chain = is_joined.sum() > 1 and _is_systematic(is_joined.sum(), chances)
        is_jump = online.transitions.max(axis=0)[states, actions, next_states] == 0
        lasts_jump = is_jump[lasts].sum() > 2 * is_jump[lasts + 1].sum() + 1
        if (is_chain and not has_resets) or (lasts_jump and (is_chain or is_joined.all())):
            problem = f"ends an episode in state {{}}, and the log's episodes end where the next start. {_TRUE_STATE}"
            log.refuse(log.is_last, problem, next_states)
    if not has_resets:
        return log
    kept = {name: np.delete(values, resets, axis=0) for name, values in log.columns.items()}
    return log._replace(columns=kept, places=np.delete(log.places, resets))


def _is_systematic(count: int, chances: Floats) -> bool:
    """Whether so many of some events are at least half of them, and 4 standard deviations more than chance gives."""
    return bool(2 * count >= len(chances) and count > chances.sum() + 4 * np.sqrt(abs(chances @ (1 - chances))))


def _steps(log: _Log, episode_length: int, layers: int) -> Integers:
    """Each row's place in its episode."""
    if log.has_steps:
        steps = log.indices("step", log.columns["observations"][:, 0], episode_length)
        is_wrong = log.columns["next_observations"][:, 0] != steps + 1
        log.refuse(is_wrong, "must lead to one step later; an observation is (step, state)")
        return steps
    rows = len(log.places)
    starts = episode_starts(log.is_last)
    steps = np.arange(rows) - starts.repeat(np.diff(starts, append=rows))
    log.refuse(
        (steps >= episode_length) & (layers > 1),
        f"is past the {episode_length:,} steps of an episode, and this MDP depends on the step. Give observations as "
        "(step, state), or mark each episode's last row as terminated or truncated",
    )
    return steps
