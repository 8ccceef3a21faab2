"""Compare agents on paired seeds."""

from agents.benchmark.replay import Replay
from agents.benchmark.result import Result, load_result
from agents.benchmark.runner import benchmark
from agents.reporting.regret_logger import RegretLogger

__all__ = ["RegretLogger", "Replay", "Result", "benchmark", "load_result"]
