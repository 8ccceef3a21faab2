"""Markdown tables, and the parts of the leaderboard that scripts write."""

from collections.abc import Callable, Iterable

from _environment import ROOT

from agents.benchmark.records import Runs, estimate
from agents.studies import Score

LEADERBOARD = ROOT / "docs" / "leaderboard.md"
END = "<!-- The script's part ends here. -->"


def table(corner: str, rows: Iterable[str], columns: list[str], text: Callable[[str, str], str]) -> str:
    lines = [[corner, *columns], ["---", *["--:"] * len(columns)]]
    lines += [[row, *(text(row, column) for column in columns)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def with_interval(score: Score) -> str:
    return f"{score.ratio:.2f} ({score.low:.2f} to {score.high:.2f})"


def share_with_margin(result: Runs, agent: str, reference: str) -> str:
    """The ratio of two mean regrets, with its paired 95% margin by the delta method."""
    own = result.regret[agent]
    base = result.regret[reference]
    ratio = own.mean() / base.mean()
    return f"{ratio:.2f} ±{estimate(own - ratio * base).high / base.mean():.2f}"


def write_part(command: str, sections: Iterable[str]) -> None:
    """Replace the part of the leaderboard that this command wrote."""
    start = f"<!-- scripts/{command} writes this part. -->"
    before, _, rest = LEADERBOARD.read_text(encoding="utf-8").partition(start)
    _, _, after = rest.partition(END)
    LEADERBOARD.write_text("\n\n".join([before + start, *sections, END + after]), encoding="utf-8")
