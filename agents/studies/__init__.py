"""Studies that combine many benchmarks, namely suites of real tasks and the results of parameter sweeps."""

from agents.studies.scores import Score, SuiteResult
from agents.studies.suite import run_suite
from agents.studies.sweep import load_sweep

__all__ = ["Score", "SuiteResult", "load_sweep", "run_suite"]
