"""Rewrite the leaderboard's part on classic control. A stopped call resumes from the runs in results/control."""

import argparse
from functools import partial

from _environment import ROOT
from _tables import share_with_margin, table, write_part

from agents.benchmark.jobs import Cell
from agents.benchmark.lineup import entrants
from agents.benchmark.records import Runs, estimate
from agents.benchmark.runner import Study
from agents.benchmark.store import held_store
from offline_bandit_env.scenarios import make_env

# By learner: its number of runs, and the scenario and the shift of each column.
SYSTEMS = {
    "sac": (5, [("pendulum-gravity", 0), ("pendulum-gravity", 0.4), ("pendulum-torque", 1)]),
    "dqn": (10, [("cartpole-length", 0), ("cartpole-length", 1.7), ("cartpole-force", 1)]),
}


def lineup(learner: str) -> list[str]:
    return [learner, f"{learner}[log=prefill]", f"{learner}[log=auto]"]


def table_of(learner: str, results: dict[str, Runs]) -> str:
    def text(row: str, column: str) -> str:
        result = results[column]
        agent = row.strip("`")
        if agent not in result.records:
            return f"{result.settings['reference_return']:,.0f}"
        regret = estimate(result.regret[agent])
        share = "" if agent == learner else f" ({share_with_margin(result, agent, learner)})"
        return f"{regret.mean:,.0f} ±{regret.high - regret.mean:,.0f}{share}"

    return table("Agent", [*(f"`{agent}`" for agent in lineup(learner)), "The reference return"], list(results), text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=-1)
    cells = {
        learner: {
            f"`{scenario}`, shift {shift:g}": Cell(
                partial(make_env, scenario, shift=shift), entrants(lineup(learner)), runs, stored=True
            )
            for scenario, shift in columns
        }
        for learner, (runs, columns) in SYSTEMS.items()
    }
    with held_store(ROOT / "results" / "control") as store:
        study = Study([cell for columns in cells.values() for cell in columns.values()], store)
        study.play(parser.parse_args().jobs, progress="Runs")
    results = {learner: {name: study.runs[cell] for name, cell in own.items()} for learner, own in cells.items()}
    write_part("control.py", [table_of(learner, own) for learner, own in results.items()])
