"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from offline_bandit_env import Log
from offline_bandit_env.checks import BiasBound, values_by_arm

Document = dict[str, object]  # what a command returns, for --json
Seed = Annotated[int, typer.Option(help="The same seed gives the same numbers.")]
Jobs = Annotated[int, typer.Option(help="Processes to use; -1 for all cores. It changes no number.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
_AGENTS_HELP = "Between commas: name, name[option=value], module:Class or rl:DIR. By default, those that suit."
Agents = Annotated[str | None, typer.Option(help=_AGENTS_HELP)]
RunCount = Annotated[int, typer.Option(help="Episodes for each agent, on paired seeds.")]
RunsThatSuit = Annotated[int | None, typer.Option(help="Paired runs of each agent; 100, or 5 on a Gymnasium env.")]
ArmCount = Annotated[int | None, typer.Option("--n-arms", help="Arms of a random scenario; 4 by default.")]
_BOUND_HELP = "How far an arm's mean may have moved since the log: 0.05, 5%, inf, or one per arm as A=0.1,B=5%."
Bound = Annotated[str | None, typer.Option("--bias-bound", metavar="V", help=_BOUND_HELP)]
Sigma = Annotated[float | None, typer.Option(help="The standard deviation of one reward, if the log lacks it.")]
_GOAL_HELP = "Whether more reward is better, or less. A gain such as clicks needs none."
Goal = Annotated[str | None, typer.Option(metavar="max|min", help=_GOAL_HELP)]
Cap = Annotated[float | None, typer.Option(help="Count any larger reward as this much. inf vouches for no cap.")]
Alpha = Annotated[float, typer.Option(help="The largest probability of a wrong verdict.")]
Split = Annotated[str | None, typer.Option(metavar="even|A=0.9,B=0.1", help="The planned shares, to check counts by.")]
Accept = Annotated[list[str] | None, typer.Option(metavar="DOUBT", help="Accept a doubt, such as changing-lift.")]
MinShare = Annotated[float, typer.Option(help="The least share of any arm.")]
_ARMS_HELP = "The arms in play, between commas or repeated; by default those of the new log."
ArmNames = Annotated[list[str] | None, typer.Option("--arms", help=_ARMS_HELP)]
OfflineLog = Annotated[Path | None, typer.Option("--offline", metavar="FILE", help="The old log.")]


def parse_arms(texts: list[str] | None, *logs: Log | None) -> list[str] | None:
    """The names in --arms. One with a comma stays whole if it is quoted, or if a log has it."""
    if not texts:
        return None
    logged = {arm for log in logs if log for arm in log.arms}
    with_commas = sorted((arm for arm in logged if "," in arm), key=len, reverse=True)
    whole_names = "".join(f"{re.escape(arm)}|" for arm in with_commas)
    name = re.compile(rf'(^|,)(\s*)(?:"((?:[^"]|"")*)"|({whole_names}[^,]*?))\s*(?=,|$)')
    arms: list[str] = []
    for text in texts:
        found = name.findall(text)
        names = [quoted.replace('""', '"') or bare for _, _, quoted, bare in found]
        is_spaced = [bool(space) for comma, space, _, _ in found if comma]
        is_unknown = any(space and bare and bare not in logged for _, space, _, bare in found)
        if is_unknown and len(texts) > 1 and all(is_spaced) and '"' not in text:
            names = [text.strip()]
        elif is_unknown and (len(set(is_spaced)) > 1 or logged):
            raise ValueError(
                f"--arms {text!r} has unknown arms after a comma and a space, which may be parts of one name. Put such "
                "a name in double quotes, or leave out the spaces between names"
            )
        arms += names
    return arms


def parse_bound(text: str | None) -> BiasBound | None:
    if text is None or not {",", "="} & set(text):
        return text
    if re.fullmatch(r"\d+,\d+%?", text):
        raise ValueError(f"--bias-bound {text} could be one number or two; write decimals with a point, as in 0.05")
    return values_by_arm("--bias-bound", text) if "=" in text else text.split(",")
