"""The env that `run` and `train` play."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli.logs import Reader
from agents.cli.options import parse_bound
from agents.cli.output import warn
from agents.reporting.wording import NO_BOUND
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.logs.log import goal_for
from offline_bandit_env.scenarios import make_env

LogNoise = Annotated[float | None, typer.Option(help="For digits: the share of the log's labels that are wrong.")]
LogEpsilon = Annotated[
    float | None, typer.Option(help="For digits and the MDPs: the logging policy's probability of a random action.")
]
OnlineLog = Annotated[Path | None, typer.Option(metavar="FILE", help="The log to resample online rewards from.")]


def env_of(
    scenario: str | None,
    offline: Path | None,
    online: Path | None,
    read: Reader,
    bound: str | None,
    goal: str | None,
    **arguments: object,
) -> OfflineEnv:
    """From a scenario's name or from two logs. The other keywords are the env's."""
    if offline and not online:
        raise ValueError("--offline needs --online, the log that online rewards come from. With one log, use advise")
    old, new = read.pair(offline, online)
    arguments.update(bias_bound=parse_bound(bound), goal=goal_for(goal, new, old))
    env = make_env(scenario, offline_log=old, online_log=new, **arguments)
    if offline and bound is None:
        warn(NO_BOUND)
    return env
