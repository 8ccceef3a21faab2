"""The name of each built-in agent."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from agents.adapter import PolicyAgent
from agents.bandit import adaptive, auto, greedy, kl_ucb, lucb, monotone, thompson, top_two, ucb
from agents.linear.arrow import LinArrowCB
from agents.linear.ucb import AutoLinUCB, LinGreedy, LinMinUCB, LinThompson, LinUCB, WarmLinUCB
from agents.tabular.auto import AutoUCBVI
from agents.tabular.psrl import PSRL
from agents.tabular.ucbvi import UCBVI, MinUCBVI, OfflineVI, WarmUCBVI

AgentT = TypeVar("AgentT")
POLICIES: dict[str, type[PolicyAgent[Any]]] = {
    "auto-ucb": auto.AutoUCB,
    "ada-min-ucb": adaptive.AdaMinUCB,
    "min-ucb": ucb.MinUCB,
    "pure-ucb": ucb.PureUCB,
    "ucbs": ucb.UCBS,
    "hucb1": ucb.HUCB1,
    "ucb1": ucb.UCB1,
    "ada-ucb": adaptive.AdaUCB,
    "kl-ucb-transfer": kl_ucb.KLUCBTransfer,
    "thompson": thompson.Thompson,
    "warm-thompson": thompson.WarmThompson,
    "power-thompson": thompson.PowerThompson,
    "anchor-thompson": thompson.AnchorThompson,
    "robust-thompson": thompson.RobustThompson,
    "mon-ucb": monotone.MonUCB,
    "artificial-replay": monotone.ArtificialReplay,
    "arrow-cb": greedy.ArrowCB,
    "epsilon-greedy": greedy.EpsilonGreedy,
    "offline-greedy": greedy.OfflineGreedy,
    "uniform": greedy.Uniform,
    "auto-top-two": top_two.AutoTopTwo,
    "lucb": lucb.LUCB,
    "lucb-h": lucb.LUCBH,
    "auto-lin-ucb": AutoLinUCB,
    "lin-min-ucb": LinMinUCB,
    "lin-ucb": LinUCB,
    "lin-greedy": LinGreedy,
    "lin-thompson": LinThompson,
    "warm-lin-ucb": WarmLinUCB,
    "lin-arrow-cb": LinArrowCB,
    "auto-ucbvi": AutoUCBVI,
    "min-ucbvi": MinUCBVI,
    "ucbvi": UCBVI,
    "psrl": PSRL,
    "warm-ucbvi": WarmUCBVI,
    "offline-vi": OfflineVI,
}
# These need torch, so they are loaded by name and are not among `agent_names()`.
LEARNERS = {
    "dqn": "DQN of Stable-Baselines3, with log=ignore, prefill, finetune, balanced or auto",
    "sac": "SAC of Stable-Baselines3, for continuous actions, with the same uses of the log",
    "off-policy": "sac or dqn, as the env's actions need",
    "ppo": "PPO of Stable-Baselines3, with log=ignore or clone",
}
_K_ARMED_WITHOUT_LOG = "pure-ucb", "ucb1", "ada-ucb", "thompson", "epsilon-greedy", "uniform", "lucb"
WITHOUT_LOG = *_K_ARMED_WITHOUT_LOG, "lin-ucb", "lin-greedy", "lin-thompson", "ucbvi", "psrl"  # which ignore the log
IDENTIFIERS = "auto-top-two,lucb,lucb-h"


def agent_names(env: object = None) -> list[str]:
    """Return the names that `make_agent` accepts: all, or those that play `env`, which is an env or its id."""
    if env is None:
        return list(POLICIES)
    from offline_bandit_env.scenarios import make_env, scenario_names  # Gymnasium is slow to load

    kind = make_env(scenario_names(env)[0]).problem_spec.kind
    return [name for name, policy in POLICIES.items() if kind in policy.plays]


def make_agent(name: str, /, **options: object) -> PolicyAgent[Any]:
    """Make the built-in agent of that `name`, with the `options` of its class. Call its `reset` before it acts."""
    if name in list(LEARNERS):
        raise ValueError(f"{name} is a learner, which owns its loop; give its name to benchmark()")
    if name not in agent_names():
        nearest = difflib.get_close_matches(str(name).lower(), POLICIES)
        hint = f"did you mean {' or '.join(map(repr, nearest))}?" if nearest else f"choose from {', '.join(POLICIES)}"
        raise ValueError(f"unknown agent {name!r}; {hint}")
    return with_options(name, POLICIES[name], options)


def with_options(name: str, agent_class: Callable[..., AgentT], options: dict[str, object]) -> AgentT:
    known = list(inspect.signature(agent_class).parameters)
    if unknown := [option for option in options if option not in known]:
        raise ValueError(f"{name} has no option {unknown[0]!r}; it has {', '.join(known) or 'none'}")
    return agent_class(**options)
