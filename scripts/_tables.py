"""What the leaderboard's scripts share. Their runs are kept in results/, so a stopped script resumes."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from _environment import ROOT

from agents.benchmark.jobs import Cell
from agents.benchmark.lineup import entrants
from agents.benchmark.records import Runs, estimate
from agents.benchmark.runner import Study
from agents.benchmark.store import held_store
from agents.benchmark.tables import subject
from agents.reporting.wording import describe
from agents.studies import StudyResult, SuiteResult
from agents.studies.scores import share_of
from agents.studies.sweep import run_sweep
from offline_bandit_env.checks import Floats
from offline_bandit_env.scenarios import make_env

LEADERBOARD = ROOT / "docs" / "leaderboard.md"
END = "<!-- The script's part ends here. -->"


def sweep(name: str) -> StudyResult:
    done = run_sweep(ROOT / "scripts" / "studies" / f"{name}.toml", ROOT / "results" / name, -1, None, "")
    if done.failures:
        raise RuntimeError(done.failures)
    return done.study


def by_column(study: StudyResult) -> dict[str, Runs]:
    return {(describe(swept) or subject(runs)).removeprefix("scenario = "): runs for swept, _, runs in study.entries}


def play(problems: Mapping[str, dict[str, Any]], agents: Any, runs: int, make: Any = make_env) -> dict[str, Runs]:
    """Problems that no sweep can cross. One of over 10,000 rounds has a quarter of the runs."""
    cells = {}
    for name, arguments in problems.items():
        own_runs = runs // 4 if arguments.get("horizon", 0) > 10_000 else runs
        cells[name] = Cell(partial(make, **arguments), entrants(agents), own_runs, stored=True)
    with held_store(ROOT / "results" / "problems") as store:
        study = Study(list(cells.values()), store)
        study.play(jobs=-1, progress="Runs")
    return {name: study.runs[cell] for name, cell in cells.items()}


def table(corner: str, rows: Iterable[str], columns: Iterable[str], text: Callable[[str, str], str]) -> str:
    lines = [[corner, *columns], ["---", *("--:" for _ in columns)]]
    lines += [[row, *(text(row, column) for column in columns)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def regret_table(results: Mapping[str, Runs], decimals: int = 0) -> str:
    regret = {(f"`{agent}`", name): of for name, result in results.items() for agent, of in result.regret.items()}
    cells = {key: with_margin(values, decimals) for key, values in regret.items()}
    return table("Agent", dict.fromkeys(agent for agent, _ in cells), results, lambda *key: cells.get(key, ""))


def with_margin(values: Floats, decimals: int = 0) -> str:
    mean, _, _, high = estimate(values)
    return f"{mean:,.{decimals}f} ±{high - mean:,.{decimals}f}"


def score_on(result: SuiteResult, agent: str, kept: list[bool]) -> str:
    problems = np.array(result.tasks)[kept, 0].tolist()
    score = share_of(result.regret[agent][kept], result.regret[result.reference][kept], problems)
    return "{:.2f} ({:.2f} to {:.2f})".format(*score)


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
