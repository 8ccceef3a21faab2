"""Compare agents on paired seeds."""

from agents.benchmark.result import Result, load_result
from agents.benchmark.runner import benchmark
from agents.reporting.regret_logger import RegretLogger

__all__ = ["RegretLogger", "Result", "benchmark", "load_result"]
