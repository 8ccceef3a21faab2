"""Benchmarks that compare agents on paired seeds, with confidence intervals, plots and replays."""

from agents.benchmark.replay import Replay
from agents.benchmark.result import Result, load_result
from agents.benchmark.runner import benchmark
from agents.benchmark.tensorboard import RegretLogger

__all__ = ["RegretLogger", "Replay", "Result", "benchmark", "load_result"]
