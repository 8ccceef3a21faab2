"""A result as users hold it: the numbers, and a way to see them."""

import os
from typing import TYPE_CHECKING

from agents.results.outcome import Outcome, read_outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(Outcome):
    """The outcome of `benchmark`. Run i of every agent used `seeds[i]`."""

    def plot(self) -> "Figure":
        """The regret curves with their bands."""
        from agents.reporting.plots import regret_figure  # Matplotlib is slow to load

        return regret_figure(self)


def load_result(path: str | os.PathLike[str]) -> Result:
    """Open a result's file or folder. A folder of several runs gives the latest."""
    return Result(**vars(read_outcome(path)))
