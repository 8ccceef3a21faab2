"""What the measuring scripts share. Their runs are kept in results/, so a stopped script resumes."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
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

PAGES_WITH_EXCERPTS = ROOT / "docs" / "leaderboard.md", ROOT / "docs" / "speed.md"
TABLES = ROOT / "docs" / "tables"
EXCERPT = re.compile(r"(<!-- From (\S+), .*? -->\n\n)((?:\|.*\n)+)")
Row = dict[str, Any]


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


def row_of(problem: str, agent: str, regret: Floats, reference: Floats) -> Row:
    """The mean regret, and its share of the reference's, with a paired 95% interval by the delta method."""
    mean, _, _, high = estimate(regret)
    share = mean / reference.mean()
    margin = estimate(regret - share * reference).high / reference.mean()
    shares = {"share": share, "share_low": share - margin, "share_high": share + margin}
    return {"problem": problem, "agent": agent, "runs": len(regret), "regret": mean, "margin": high - mean, **shares}


def rows_of(results: Mapping[str, Runs], reference: str) -> Iterator[Row]:
    for problem, result in results.items():
        for agent, regret in result.regret.items():
            yield row_of(problem, agent, regret, result.regret[reference])


def suite_rows(problem: str, result: SuiteResult, kept: list[bool]) -> Iterator[Row]:
    """Each agent's score on some of the suite's tasks."""
    problems = np.array(result.tasks)[kept, 0].tolist()
    for agent, regret in result.regret.items():
        share, low, high = share_of(regret[kept], result.regret[result.reference][kept], problems)
        yield {"problem": problem, "agent": agent, "share": share, "share_low": low, "share_high": high}


def save(name: str, rows: Iterable[Row]) -> None:
    """Write a full table, and bring the manual's excerpts up to date."""
    table = pl.DataFrame(list(rows), infer_schema_length=None)
    table.write_csv(TABLES / f"{name}.csv", float_precision=3)
    print(table.write_csv(float_precision=3), flush=True)
    for page in PAGES_WITH_EXCERPTS:
        page.write_text(with_excerpts(page.read_text(encoding="utf-8")), encoding="utf-8")


def with_excerpts(page: str) -> str:
    """Fill in each marked table of the page. Its first column names agents, and its headings name problems."""
    return EXCERPT.sub(lambda found: found[1] + _filled(found[3], TABLES / found[2]), page)


def _filled(excerpt: str, path: Path) -> str:
    cells = {(row["agent"], row["problem"]): _share_text(row) for row in pl.read_csv(path).iter_rows(named=True)}
    heading, rule, *lines = excerpt.splitlines()
    _, *problems = (cell.strip("` ") for cell in heading.strip("|").split("|"))
    filled = [heading, rule]
    for agent in (line.split("|")[1].strip() for line in lines):
        shares = (cells[agent.strip("`"), problem] for problem in problems)
        filled.append(f"| {agent} | {' | '.join(shares)} |")
    return "\n".join(filled) + "\n"


def _share_text(row: Row) -> str:
    share, low, high = row["share"], row.get("share_low"), row.get("share_high")
    if low is None or high is None:
        return f"{share:.2f}"
    if math.isclose(share - low, high - share, abs_tol=0.003):
        return f"{share:.2f} ±{high - share:.2f}"
    return f"{share:.2f} ({low:.2f}–{high:.2f})"
