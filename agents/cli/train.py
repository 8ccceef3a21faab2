"""`offline-bandit train`."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agents.cli import options
from agents.cli.logs import Reader, as_flags, reads_whole_logs
from agents.cli.options import ArmCount, Bound, Json, Seed
from agents.cli.output import json_document, say, warn
from agents.cli.run import OnlineLog, env_of

SCENARIO_HELP = "A name from `list`, or module:function; by default mixed."
NETWORK_HELP = "shared, which treats the arms alike, or the stock mlp. By default shared, and mlp with contexts."


@reads_whole_logs
def train(
    out: Annotated[Path, typer.Option(help="Save the model in a new numbered folder here.")],
    algo: Annotated[str, typer.Option(help="ppo, a2c or dqn.")] = "ppo",
    network: Annotated[str | None, typer.Option(help=NETWORK_HELP)] = None,
    scenario: Annotated[str | None, typer.Option(help=SCENARIO_HELP)] = None,
    offline: options.OfflineLog = None,
    online: OnlineLog = None,
    horizon: Annotated[int, typer.Option(help="Rounds in an episode.")] = 200,
    n_arms: ArmCount = None,
    bias_bound: Bound = None,
    steps: Annotated[int, typer.Option(help="Env steps to train for, rounded up to a whole rollout.")] = 2_000_000,
    seed: Seed = 0,
    goal: options.Goal = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
    json: Json = False,
) -> None:
    """Train a Stable-Baselines3 baseline."""
    from agents.rl.training import Training

    if not (scenario or offline or online):
        scenario = "mixed"
    with json_document(json) as document:
        given = {"sigma": sigma, "horizon": horizon, "n_arms": n_arms}
        env = env_of(scenario, offline, online, read, bias_bound, goal, **given)
        training = Training(env, algo, network, steps, seed, out)
        warning = training.hindsight_warning(scenario or "a pair of logs")
        if warning:
            warn(warning)
        try:
            training.run(partial(_report, steps))
        except KeyboardInterrupt:
            print(f"Interrupted. The latest weights are in {training.folder}", file=sys.stderr)
            raise
        document.update(training.description, out=training.folder)
        say(f"Trained for {document['seconds']:.0f} s and saved in {training.folder}. To compare:")
        problem = {"scenario": scenario, "offline": offline, "online": online, "bias_bound": bias_bound, **given}
        problem["goal"] = goal
        flags = as_flags({**problem, **read.options, "agents": f"rl:{training.folder},min-ucb"})
        say(shlex.join(["offline-bandit", "run", *flags]))


def _report(steps: int, done: int, regret: float) -> None:
    print(f"{min(done / steps, 1):4.0%}  {done:>11,} steps  evaluation regret {regret:.2f}", file=sys.stderr)
