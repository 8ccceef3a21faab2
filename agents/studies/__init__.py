"""Many benchmarks put together. Suites of real tasks are public; sweeps and the paper are commands."""

from agents.results.scores import Score, SuiteResult
from agents.studies.suite import run_suite

__all__ = ["Score", "SuiteResult", "run_suite"]
