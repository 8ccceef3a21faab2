"""Studies that combine many benchmarks, namely suites of tasks and the results of parameter sweeps."""

from agents.studies.aggregates import Aggregate, Statistic
from agents.studies.result import StudyResult
from agents.studies.scores import Score, SuiteResult
from agents.studies.store import load_study, load_sweep
from agents.studies.suite import run_suite
from agents.studies.tuning import Tuning

__all__ = [
    "Aggregate", "Score", "Statistic", "StudyResult", "SuiteResult", "Tuning", "load_study", "load_sweep", "run_suite",
]  # fmt: skip
