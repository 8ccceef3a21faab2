"""Regret in TensorBoard for people with their own training loop."""

import os
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium

from agents.storage import new_run_folder


class RegretLogger(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Writes each finished episode's regret against the steps taken so far.

    Every wrapper gets its own numbered run under `folder`, so the envs of a vector env do not mix.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], folder: str | os.PathLike[str]) -> None:
        super().__init__(env)
        self._folder = Path(folder)
        self._writer: Any = None
        self._steps = 0

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if terminated or truncated:
            self._write(info["cumulative_regret"])
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
        super().close()

    def _write(self, regret: float) -> None:
        from agents.reporting.events import add_scalars, open_writer  # TensorBoard is slow to load

        # Opened late, because a vector env makes a spare copy that never steps.
        self._writer = self._writer or open_writer(new_run_folder(self._folder))
        add_scalars(self._writer, {"episode/regret": regret}, self._steps)
        self._writer.flush()
