"""Tools to plan a live A/B test or bandit experiment, allocate its traffic, and read it out with always-valid tests."""

from importlib import import_module
from typing import TYPE_CHECKING

from agents.live.experiment import Experiment, readout
from agents.live.summary import ArmReadout, Readout

if TYPE_CHECKING:
    from agents.live.advice import advise_bound
    from agents.live.planning import Plan, plan

__all__ = ["ArmReadout", "Experiment", "Plan", "Readout", "advise_bound", "plan", "readout"]
# These need SciPy and Rich, which a worker that only assigns users should not wait for.
_ON_FIRST_USE = {"advise_bound": "advice", "Plan": "planning", "plan": "planning"}


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
