"""Progress on standard error."""

from rich import progress
from rich.console import Console


class Progress:
    """A bar in a terminal; in a log file or a pipe, a line at each quarter."""

    def __init__(self, total: int, description: str) -> None:
        self._total = total
        self._description = description
        self._done = 0
        self._console = Console(stderr=True)
        self._bar = None
        if self._console.is_terminal or self._console.is_jupyter:
            self._bar = progress.Progress(console=self._console, transient=True)
            self._task = self._bar.add_task(description, total=total)
            self._bar.start()

    def reach(self, done: int) -> None:
        if self._bar:
            self._bar.update(self._task, completed=done)
        elif 4 * done // self._total > 4 * self._done // self._total:
            self._console.out(f"{self._description}: {done / self._total:.0%}", highlight=False)
        self._done = done

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
