"""`offline-bandit paper`."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli.options import Jobs, Json, Runs, Seed
from agents.cli.output import json_document, print_table, say


def paper(
    out: Annotated[Path, typer.Option(help="Save the figures in a new numbered folder here.")] = Path("results/paper"),
    runs: Runs = 100,
    seed: Seed = 0,
    jobs: Jobs = -1,
    json: Json = False,
) -> None:
    """Reproduce the paper's figures, and check its claims."""
    from agents.benchmark.runner import MAX_RUNS
    from agents.results.statistics import estimate
    from agents.storage import check_writable, new_run_folder
    from agents.studies.paper import AGENTS, check_claims, regret_bounds, run_figures, run_impossibility
    from agents.studies.paper_figures import save_paper
    from offline_bandit_env.checks import whole_number

    with json_document(json) as document:
        whole_number("runs", runs, 2, MAX_RUNS)  # the claims need intervals
        check_writable(out)
        results, pair = run_figures(runs, seed, jobs), run_impossibility(runs, seed, jobs)
        rows, document["regret"] = [], []
        for setting, result in results.items():
            cells = [f"{setting.figure}", f"{setting.offline_size:,}", f"{setting.bias_bound}"]
            for agent in AGENTS:
                mean, error, _, high = estimate(result.regret[agent])
                document["regret"].append(
                    {**setting._asdict(), "agent": agent, "mean_regret": mean, "standard_error": error}
                )
                cells.append(f"{mean:,.1f} ± {high - mean:.1f}")
            rows.append([*cells, *(f"{bound:,.1f}" for bound in regret_bounds(setting))])
        say(f"Mean regret of {runs:,} runs, with the 95% margin, and the bounds for min-ucb")
        print_table(["Figure", "Log", "V", *AGENTS, "Lower", "Upper"], rows)
        say()
        claims = check_claims(results, pair)
        for claim in claims:
            say(f"{'holds' if claim.holds else 'differs':8}{claim.claim}")
            say(f"{'':10}{claim.evidence}")
        document.update(claims=[claim._asdict() for claim in claims], out=new_run_folder(out))
        save_paper(results, pair, document["out"])
        say(f"Saved in {document['out']}")
