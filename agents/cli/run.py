"""`offline-bandit run`."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, reads_logs
from agents.cli.options import NO_BOUND, Arms, Bound, Jobs, Json, Runs, Seed, parse_bound
from agents.cli.output import json_document, print_table, say, warn
from offline_bandit_env import OfflineBiasedBanditEnv

DEFAULT_AGENTS = "ada-min-ucb,min-ucb,pure-ucb,ucbs,hucb1,ucb1,thompson"
EPISODES_CHECKED = 200


@reads_logs
def run(
    context: typer.Context,
    scenario: Annotated[str | None, typer.Option(help="A name from `list`, or module:function.")] = None,
    offline: options.OfflineLog = None,
    online: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The log to resample online rewards from.")
    ] = None,
    agents: options.Agents = DEFAULT_AGENTS,
    runs: Runs = 100,
    horizon: Annotated[int | None, typer.Option(help="Rounds in a run; by default the scenario's.")] = None,
    bias_bound: Bound = None,
    n_arms: Arms = None,
    batch: Annotated[int, typer.Option(help="Rounds between updates of the agents.")] = 1,
    seed: Seed = 0,
    jobs: Jobs = 1,
    out: Annotated[Path | None, typer.Option(help="Save the results in a new numbered folder here.")] = None,
    goal: options.Goal = "max",
    *,
    read: Reader,
    sigma: options.Sigma = None,
    json: Json = False,
) -> None:
    """Compare agents on a scenario, or on your own two logs."""
    from agents.benchmark import benchmark
    from agents.reporting.tables import HEADINGS, caption, direction, footnotes, text_rows
    from agents.results.outcome import summary_by_agent, summary_rows
    from agents.storage import check_writable

    with json_document(json) as document:
        if offline and not online:
            raise ValueError(
                "--offline needs --online, the log that online rewards come from. With one log, use advise"
            )
        offline_log, online_log = read.pair(offline, online)
        env = OfflineBiasedBanditEnv(
            scenario,
            offline_log=offline_log,
            online_log=online_log,
            horizon=horizon,
            bias_bound=parse_bound(bias_bound),
            n_arms=n_arms,
            sigma=sigma,
            goal=goal,
        )
        if offline and bias_bound is None:
            warn(NO_BOUND)
        if out:
            check_writable(out)
        result = benchmark(env, agents, runs, seed, jobs, batch=batch, progress=True)
        say(caption(result))
        print_table(HEADINGS, text_rows(summary_rows(result)))
        for note in footnotes(result):
            say(note)
        if online:
            say(direction(goal))
        _warn_of_invalid_bound(env, result.seeds[:EPISODES_CHECKED])
        document.update(agents=summary_by_agent(result), settings=result.settings, goal=goal)
        if out:
            from agents.reporting.outputs import save_run

            document["out"] = save_run(result, out, command=context.obj)
            say(f"Saved in {document['out']}. Open its report.html, or run: tensorboard --logdir {out}")


def _warn_of_invalid_bound(env: OfflineBiasedBanditEnv, seeds: list[int]) -> None:
    arms: set[str] = set()
    for seed in seeds:
        env.reset(seed=seed)
        arms.update(env.instance.invalid_arms)
    if arms:
        names = [name for name in env.instance.arms if name in arms]
        warn(
            f"the bias bound is invalid: the true shift exceeds V on {len(names)} of {len(env.instance.arms)} arms "
            f"({', '.join(names[:10])}). An agent that heeds V may settle on a wrong arm."
        )
