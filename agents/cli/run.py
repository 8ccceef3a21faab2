"""The commands that play one env: `run` and `train`, and `list`, which names what they take."""

import shlex
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agents.cli import options
from agents.cli.command import say, show, warn
from agents.cli.logs import Reader, as_flags, reads_whole_logs
from agents.cli.options import ArmCount, Bound, Document, Jobs, Seed, parse_bound
from agents.registry import IDENTIFIERS, LEARNERS, POLICIES
from agents.reporting.report import Report, Section, Table
from agents.reporting.wording import NO_BOUND
from offline_bandit_env.core import OfflineEnv
from offline_bandit_env.logs.log import goal_for
from offline_bandit_env.scenarios import ENVS, is_control, make_env

if TYPE_CHECKING:
    from agents.benchmark import Result
    from agents.benchmark.jobs import Cell

_DRAWING_MODULES = "agents.benchmark.pages", "matplotlib.backends.backend_pdf", "jinja2"  # which are slow to load
LogNoise = Annotated[float | None, typer.Option(help="For digits: the share of the log's labels that are wrong.")]
LogEpsilon = Annotated[float | None, typer.Option(help="The share of random actions in a simulated log.")]
OnlineEnv = Annotated[str | None, typer.Option(metavar="ID", help="Any Gymnasium env to play, or module:function.")]
OfflineEnvName = Annotated[str | None, typer.Option(metavar="ID", help="The env to simulate the log on.")]
LoggingPolicy = Annotated[str | None, typer.Option(help="module:function of (observation, rng); by default random.")]
OnlineLog = Annotated[Path | None, typer.Option(metavar="FILE", help="The log to resample online rewards from.")]
SCENARIO_HELP = "A name from `list`, or module:function; by default mixed."
NETWORK_HELP = "shared, which treats the arms alike, or the stock mlp. By default shared, and mlp with contexts."


def list_names() -> Document:
    """Show the agents and the scenarios."""
    agents = {name: str(policy.__doc__).splitlines()[0].rstrip(".") for name, policy in POLICIES.items()}
    lists = {"agents": agents, "learners": LEARNERS}
    for prefix, env in zip(("", "contextual_", "mdp_", "control_"), ENVS.values(), strict=True):
        lists[f"{prefix}scenarios"] = {name: scenario.summary for name, scenario in env.scenarios.items()}
    headings = [("Agent", "Rule"), ("Learner", "Rule")]
    headings += [(kind, "Instance") for kind in ("Scenario", "With contexts", "With states", "Classic control")]
    tables = [Table(pair, [*rows.items()], text_columns=2) for pair, rows in zip(headings, lists.values(), strict=True)]
    show(Report("", [Section("", tables)]))
    return {**lists}


@reads_whole_logs
def run(
    context: typer.Context,
    scenario: Annotated[str | None, typer.Option(help="A name from `list`, or module:function.")] = None,
    offline: Annotated[Path | None, typer.Option(metavar="FILE", help="The old log, or a Minari id.")] = None,
    online: OnlineLog = None,
    online_env: OnlineEnv = None,
    offline_env: OfflineEnvName = None,
    logging_policy: LoggingPolicy = None,
    offline_episodes: Annotated[int | None, typer.Option(help="The episodes of a simulated log.")] = None,
    reference_return: Annotated[float | None, typer.Option(help="The return to measure regret from.")] = None,
    shift: Annotated[float | None, typer.Option(help="The size of a simulated scenario's shift; 0 is none.")] = None,
    shift_kind: Annotated[str | None, typer.Option(help="What shifts in an MDP: both, rewards or transitions.")] = None,
    agents: options.Agents = None,
    runs: options.RunsThatSuit = None,
    horizon: Annotated[int | None, typer.Option(help="Steps in a run; by default the scenario's.")] = None,
    bias_bound: Bound = None,
    n_arms: ArmCount = None,
    log_noise: LogNoise = None,
    log_epsilon: LogEpsilon = None,
    batch: Annotated[int, typer.Option(help="Rounds between updates of the agents.")] = 1,
    identify: Annotated[bool, typer.Option("--identify", help="End a run once the best arm is identified.")] = False,
    seed: Seed = 0,
    jobs: Jobs = 1,
    out: Annotated[Path | None, typer.Option(help="Save the results in a new numbered folder here.")] = None,
    goal: options.Goal = None,
    *,
    read: Reader,
    sigma: options.Sigma = None,
) -> Document:
    """Compare agents on a scenario, on your own two logs, or on any Gymnasium env."""
    from agents.benchmark.jobs import Cell
    from agents.benchmark.lineup import entrants
    from agents.benchmark.records import summary_by_agent

    given: dict[str, object] = {"horizon": horizon, "n_arms": n_arms, "log_noise": log_noise}
    given |= {"offline_episodes": offline_episodes, "reference_return": reference_return}
    given |= {"log_epsilon": log_epsilon, "shift": shift, "shift_kind": shift_kind}
    envs = {"online_env": online_env, "offline_env": offline_env, "logging_policy": logging_policy}
    env = env_of(scenario, offline, online, read, bias_bound=bias_bound, goal=goal, sigma=sigma, **given, **envs)
    if agents is None:
        agents = IDENTIFIERS if identify else env.problem_spec.default_agents
    cell = Cell(env, entrants(agents), runs, seed, batch, identify, stored=out is not None)
    result = _play_and_show(cell, jobs, out, context.obj)
    if out:
        say(f"Saved in {result.folder}. Open its report.html, or run: tensorboard --logdir {out}")
    else:
        say("Nothing was saved. For a report, plots and TensorBoard logs, add --out DIR.")
    saved = {"out": result.folder} if out else {}
    return {"agents": summary_by_agent(result), "settings": result.settings, "goal": goal or "max", **saved}


def _play_and_show(cell: "Cell", jobs: int, out: Path | None, command: str) -> "Result":
    """The table comes first, while a second process draws. If the benchmark is stopped, it has the runs so far."""
    from agents.benchmark.executor import SideProcess
    from agents.benchmark.runner import played_alone, write_report
    from agents.benchmark.tables import result_report

    result = None
    with closing(SideProcess()) as painter:
        if out:
            painter.start(*_DRAWING_MODULES)
        try:
            with played_alone(cell, jobs, out, progress=True) as result:
                painter.call(write_report, result, command)
                show(result_report(result))
                if not painter.succeeded():
                    write_report(result, command)
        except BaseException as error:
            kept = getattr(error, "partial_result", None)
            if kept and result is None:
                show(result_report(kept))
            if kept and not out:
                say("With --out DIR, a stopped run is saved and can go on.")
            elif kept and kept.folder.exists() and not cell.unreadable and not isinstance(error, OSError):
                say(f"Saved in {kept.folder}. The same command resumes from there.")
            raise
    return result


def env_of(scenario: str | None, offline: Path | None, online: Path | None, read: Reader, **given: Any) -> OfflineEnv:
    if offline and is_control(scenario, given):
        return make_env(scenario, offline_log=offline.as_posix(), online_log=online, **given)
    if offline and not online:
        others = "With one log, use advise, and with a Minari dataset give --online-env"
        raise ValueError(f"--offline needs --online, the log that online rewards come from. {others}")
    old, new = read.pair(offline, online)
    given.update(bias_bound=parse_bound(given["bias_bound"]), goal=goal_for(given["goal"], new, old))
    env = make_env(scenario, offline_log=old, online_log=new, **given)
    if offline and given["bias_bound"] is None:
        warn(NO_BOUND)
    return env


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
) -> Document:
    """Train a Stable-Baselines3 baseline."""
    from agents.rl.training import Training

    if not (scenario or offline or online):
        scenario = "mixed"
    given = {"bias_bound": bias_bound, "goal": goal, "sigma": sigma, "horizon": horizon, "n_arms": n_arms}
    env = env_of(scenario, offline, online, read, **given)
    training = Training(env, algo, network, steps, seed, out)
    if warning := training.hindsight_warning(scenario or "a pair of logs"):
        warn(warning)
    try:
        training.run(partial(_report, steps))
    except KeyboardInterrupt:
        print(f"Interrupted. The latest weights are in {training.folder}", file=sys.stderr)
        raise
    say(f"Trained for {training.description['seconds']:.0f} s and saved in {training.folder}. To compare:")
    problem = {"scenario": scenario, "offline": offline, "online": online, **given}
    flags = as_flags({**problem, **read.options, "agents": f"rl:{training.folder},min-ucb"})
    say(shlex.join(["offline-bandit", "run", *flags]))
    return training.description | {"out": training.folder}


def _report(steps: int, done: int, regret: float) -> None:
    print(f"{min(done / steps, 1):4.0%}  {done:>11,} steps  evaluation regret {regret:.2f}", file=sys.stderr)
