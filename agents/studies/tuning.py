"""The search for each agent's best options, apart from the other agents', on seeds that no study reports."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from agents.benchmark.jobs import MAX_TUNING_RUNS, Cell
from agents.benchmark.lineup import AgentSpec, Entrant
from agents.benchmark.records import Runs, shared_goal
from agents.benchmark.runner import Study
from agents.benchmark.store import held_store
from agents.reporting.wording import describe
from offline_bandit_env.checks import Floats, parse_spec, spec_text, whole_number
from offline_bandit_env.core import GymEnv

MAX_CELLS = 100_000
Options: TypeAlias = dict[str, Any]


class Tuning(NamedTuple):
    """The search for one agent's options."""

    chosen: Options  #: The options that won, by name.
    tried: list[tuple[Options, float]]  #: Each setting with its figure on the tuning seeds, the best first.
    edges: list[str]  #: The options whose chosen number is the lowest or the highest of several.
    method: str  #: A sentence on what was played, and on what the figures are.


class Trial(NamedTuple):
    """A cell whose agents may still gain options."""

    name: str
    env: GymEnv | Callable[[], GymEnv]
    specs: Mapping[str, AgentSpec]
    run_settings: Mapping[str, Any]


class Search:
    """The grids of a `[tune]` table, which may be empty. Its cells are kept if there is a folder `out`."""

    def __init__(self, tune: object, labels: Sequence[str], out: Path | None) -> None:
        if not isinstance(tune, Mapping):
            raise ValueError(f"tune must be a table, with keys such as {labels[0]}.option, not {tune!r:.80}")
        self._out = out
        self._entrants: dict[tuple[object, str], Entrant] = {}
        self._run_settings = {}
        self.problems: object = None  # on which a suite is to tune
        self.grids: defaultdict[str, dict[str, list[Any]]] = defaultdict(dict)
        for key, value in tune.items():
            label, _, option = str(key).rpartition(".")
            if isinstance(value, Mapping):
                self._add_grid(key, value, labels)
            elif label:
                self._add_grid(label, {option: value}, labels)
            elif key == "runs":
                self._run_settings["runs"] = whole_number("the runs of tune", value, 1, MAX_TUNING_RUNS)
            elif key == "problems":
                self.problems = value
            else:
                takes = f"tune takes runs, and grids such as {labels[0]}.option, but not the key {key!r}"
                raise ValueError(f"{takes}. In a file, a sweep's own keys go above [tune]")
        if tune and not self.grids:
            raise ValueError(f"tune has no grid; give one as {labels[0]}.option = [...]")

    def _add_grid(self, label: str, options: Mapping[str, object], labels: Sequence[str]) -> None:
        if label not in labels:
            raise ValueError(f"tune has a grid for {label!r}, which is not one of the agents: {', '.join(labels)}")
        for name, given in options.items():
            values = list(given) if isinstance(given, list | tuple | range | np.ndarray) else [given]
            if not values:
                raise ValueError(f"the grid {label}.{name} must list at least one value")
            values = [value.item() if isinstance(value, np.generic) else value for value in values]
            self.grids[label][name] = list({repr(value): value for value in values}.values())

    def entrants(self, specs: Mapping[str, AgentSpec], tuning: Mapping[str, Tuning]) -> dict[str, Entrant]:
        """With the chosen options. Until there are any, the grids' first stand in, so that faults show at once."""
        options = {label: {name: values[0] for name, values in grid.items()} for label, grid in self.grids.items()}
        options |= {label: found.chosen for label, found in tuning.items()}
        return {label: self._entrant(spec, options.get(label, {})) for label, spec in specs.items()}

    def cell(self, trial: Trial, tuning: Mapping[str, Tuning]) -> Cell:
        agents = self.entrants(trial.specs, tuning)
        return Cell(trial.env, agents, **trial.run_settings, name=trial.name, stored=bool(self._out))

    def run(
        self, trials: Sequence[Trial], unit: str | Floats, play: Callable[[Study], None], where: str
    ) -> dict[str, Tuning]:
        """Each agent's setting of the lowest mean regret over the trials.

        `unit` has a number for each trial, or is the label of the reference, whose regret is the unit.
        """
        n_settings = sum(math.prod(map(len, grid.values())) for grid in self.grids.values())
        whole_number("the number of settings times that of tasks", n_settings * len(trials), 1, MAX_CELLS)
        settings: dict[str, list[Options]] = {unit: [{}]} if isinstance(unit, str) else {}
        for label, grid in self.grids.items():
            settings[label] = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        # A setting has cells of its own, so that a wider grid reuses them.
        cells = {
            label: [[self._tuning_cell(trial, label, options) for trial in trials] for options in settings[label]]
            for label in settings
        }
        with held_store(self._out / "tuning") if self._out else nullcontext() as store:
            study = Study([cell for rows in cells.values() for row in rows for cell in row], store)
            play(study)
        goal = shared_goal(study.runs.values())
        means = {
            label: np.array([[study.runs[cell].records[label].metrics[goal].mean() for cell in row] for row in rows])
            for label, rows in cells.items()
        }
        units, measure = _units(unit, means, goal)
        method = _method(next(iter(study.runs.values())), where, measure)
        tuning = {}
        for label, grid in self.grids.items():
            figures = (means[label][:, units > 0] / units[units > 0]).mean(axis=1)
            order = np.argsort(-figures if goal == "mean_return" else figures, kind="stable")
            tried = [(settings[label][place], float(figures[place])) for place in order]
            chosen = tried[0][0]
            tuning[label] = Tuning(chosen, tried, [name for name in grid if _is_edge(chosen[name], grid[name])], method)
        return tuning

    def _tuning_cell(self, trial: Trial, label: str, options: Options) -> Cell:
        name = f"the tuning of {spec_text(label, options)}{' on ' * bool(trial.name)}{trial.name}"
        try:
            agents = {label: self._entrant(trial.specs[label], options)}
            run_settings = {**trial.run_settings, **self._run_settings}
            return Cell(trial.env, agents, **run_settings, name=name, stored=bool(self._out), is_tuning=True)
        except ValueError as error:
            raise ValueError(f"{error} (in {name})") from error

    def _entrant(self, spec: AgentSpec, options: Options) -> Entrant:
        key = spec if isinstance(spec, str) else id(spec), describe(options)
        if key not in self._entrants:
            self._entrants[key] = Entrant(_with_options(spec, options))
        return self._entrants[key]


def _units(unit: str | Floats, means: Mapping[str, Floats], goal: str) -> tuple[Floats, str]:
    """Each trial's, and the words for a figure in them. A reference that is tuned too counts with its best."""
    measure = f"mean {goal.removeprefix('mean_').replace('_', ' ')}"
    if not isinstance(unit, str):
        return unit, measure if (unit == 1).all() else f"{measure} in standard deviations of the reward"
    units = means[unit].min(axis=0)
    if goal == "mean_return" or not (units > 0).any():
        return np.ones(len(units)), measure
    return units, f"{measure} as a share of that of {unit}"


def _method(example: Runs, where: str, measure: str) -> str:
    runs = f"{len(example.seeds):,} runs on seeds that are not reported"
    return f"Each setting played {runs}, {where}. The winner has the best {measure}."


def _is_edge(chosen: object, values: Sequence[object]) -> bool:
    numbers = [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    return len(numbers) > 1 and chosen in (min(numbers), max(numbers))


def _with_options(spec: AgentSpec, options: Options) -> AgentSpec:
    if isinstance(spec, str):
        return text_with_options(spec, options)
    if not options:
        return spec
    if not callable(spec) or (hasattr(spec, "act") and not isinstance(spec, type)):
        raise ValueError(f"an object of {type(spec).__name__} cannot be tuned; give its class")
    return partial(spec, **options)


def text_with_options(spec: str, options: Options) -> str:
    for name, value in options.items():
        if name in parse_spec(spec)[1]:
            raise ValueError(f"the option {name} of {spec} is given twice")
        if not isinstance(value, str | int | float) or re.search(r"[\[\],=]", f"{name}{value}"):
            raise ValueError(f"the option {name} of {spec} must be a number, true, false or a word, not {value!r:.80}")
        spec = f"{spec[:-1]},{name}={value}]" if spec.endswith("]") else f"{spec}[{name}={value}]"
    return spec
