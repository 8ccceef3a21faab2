"""Regret in TensorBoard: the curves of a benchmark, and the episodes of a user's own training loop."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import SupportsFloat

import gymnasium
from gymnasium.core import ActType, ObsType
from gymnasium.utils import RecordConstructorArgs

from agents.benchmark.records import Entry, Runs
from agents.reporting.events import EventFile
from agents.reporting.wording import describe
from agents.storage import file_name, new_run_folder, to_json
from offline_bandit_env.core import Info

MEAN = "regret/mean"
# TensorBoard sorts tags as if "_" were "/", and these must come after the mean.
LOW = "regret_uncertainty/low"
HIGH = "regret_uncertainty/high"
MAX_CELLS_WITH_CURVES = 100  # a larger sweep has only the final regret, which is all that HParams shows
# Settings that are words, or as often words as numbers.
_TEXT_COLUMNS = {"agent", "agent.level", "agent.log", "scenario", "reward_law", "goal"}
_TEXT_COLUMNS |= {"offline_log", "online_log", "bias_bound", "transition_bound"}


class CurveWriter:
    """A TensorBoard run for each agent, with the round as the step."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, EventFile] = {}

    def write(self, result: Runs, only_missing: bool = False, last_point_only: bool = False) -> None:
        """Replace each agent's curve with that of the runs so far."""
        taken = set[str]()
        for label, record in result.records.items():
            folder = self._folder / file_name(label, taken)
            is_new = not any(folder.glob("events.*"))
            if only_missing and not is_new:
                continue
            if is_new or label not in self._files:
                self._files[label] = EventFile(folder)
            events = self._files[label]
            if is_new:
                settings = {"agent": label, **result.settings} | {f"agent.{k}": v for k, v in record.options.items()}
                trial = f"{folder.name} {uuid.uuid4().hex[:6]}"  # HParams averages all rows that share an id
                events.add_hparams(dict(_hparam(key, value) for key, value in settings.items()), trial)
                events.add_band("Regret", "Mean cumulative regret, 95% band", MEAN, LOW, HIGH)
            events.restart()
            points = list(zip(result.rounds.tolist(), *result.curve(label), strict=True))
            for t, mean, low, high in points[-1:] if last_point_only else points:
                events.add_scalars({MEAN: mean, LOW: low, HIGH: high} if len(result.seeds) > 1 else {MEAN: mean}, t)
            events.flush()


def write_cells(folder: Path, entries: Sequence[Entry]) -> None:
    """A TensorBoard run for each agent in each of a sweep's cells, unless an earlier sweep wrote it."""
    for swept, file, result in entries:
        cell_folder = folder / "tensorboard" / f"{file_name(describe(swept) or 'cell', set())} {Path(file).stem[:8]}"
        CurveWriter(cell_folder).write(result, only_missing=True, last_point_only=len(entries) > MAX_CELLS_WITH_CURVES)


def _hparam(name: str, value: object) -> tuple[str, str | float]:
    """A column and its value. HParams cannot sort numbers among text, so the column's name fixes its type."""
    if isinstance(value, int | float) and name not in _TEXT_COLUMNS:
        return name, value
    text = value if isinstance(value, str) else to_json(value)[:500]
    return (name if name in _TEXT_COLUMNS else f"{name} (text)"), text


class RegretLogger(gymnasium.Wrapper[ObsType, ActType, ObsType, ActType], RecordConstructorArgs):
    """A Gymnasium wrapper that logs regret to TensorBoard, for your own training loop.

    It writes each finished episode's regret as "episode/regret", against the number of steps so far.

    Args:
        env: One of this package's envs, which may be wrapped.
        folder: The folder for the logs. Each wrapper gets its own numbered run there, so that the envs of a vector env
            do not mix.
    """

    def __init__(self, env: gymnasium.Env[ObsType, ActType], folder: str | os.PathLike[str]) -> None:
        RecordConstructorArgs.__init__(self, folder=os.fspath(folder))
        super().__init__(env)
        self._folder = Path(folder)
        self._events: EventFile | None = None
        self._steps = 0

    def step(self, action: ActType) -> tuple[ObsType, SupportsFloat, bool, bool, Info]:
        """Step the env, and log the regret if the episode ends.

        Args:
            action: The action for the wrapped env.

        Returns:
            The wrapped env's `(observation, reward, terminated, truncated, info)`.
        """
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if terminated or truncated:
            self._write(info["cumulative_regret"])
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        """Close the env. Any later episode starts a new TensorBoard run."""
        self._events = None
        super().close()

    def _write(self, regret: float) -> None:
        if self._events is None:  # opened late, because a vector env makes a spare copy that never steps
            self._events = EventFile(new_run_folder(self._folder))
        self._events.add_scalars({"episode/regret": regret}, self._steps)
        self._events.flush()
