"""Whether a network is tested on the problem that it was trained on.

A problem is recorded as the env arguments that state its truth. A table is too large for that, and is known only if it
is a built-in scenario. Stored models hold these records, so a change here needs a new format version.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from stable_baselines3.common.vec_env import VecEnv

from offline_bandit_env.core import OfflineEnv, Streams
from offline_bandit_env.scenarios import ALL_SCENARIOS

ProblemArguments: TypeAlias = dict[str, object]

TRUTH_ARGUMENTS = ("online_means", "online_parameters", "transitions", "rewards")  # an instance has them as attributes
OWN_TABLE: ProblemArguments = {"scenario": None}
DRAWS = 20  # a scenario that repeats no problem in so many is taken to draw a new one for each run


def problems_of(env: OfflineEnv) -> list[ProblemArguments] | None:
    """The env's one problem; none if each run has a new one, and None if it draws from among a few."""
    return _problems_drawn(lambda streams: env.draw_problem(streams).instance, env.given_arguments)


def problems_played_in(envs: VecEnv) -> list[ProblemArguments] | None:
    """Those of its first env, and the current one of each, which a wrapper may have chosen or changed."""
    given = envs.get_attr("given_arguments")
    drawn = _problems_drawn(lambda streams: envs.env_method("draw_problem", streams, indices=0)[0].instance, given[0])
    return None if drawn is None else [*drawn, *map(_arguments_of, envs.get_attr("instance"), given)]


def was_trained_on(trained_on: list[ProblemArguments] | None, env: OfflineEnv) -> bool | None:
    """Whether the env's problem is among those, or None if the arguments cannot tell."""
    tested = problems_of(env)
    if tested == []:
        return False
    if tested is None or trained_on is None:
        return None
    (problem,) = tested
    if problem != OWN_TABLE and problem in trained_on:
        return True
    # A user's table may share rows with any other.
    tables = [trained for trained in trained_on if "scenario" in trained]
    may_overlap = "scenario" in problem and tables and OWN_TABLE in (problem, *tables)
    return None if may_overlap else False


def _problems_drawn(draw: Callable[[Streams], object], given: Mapping[str, object]) -> list[ProblemArguments] | None:
    distinct: list[ProblemArguments] = []
    for seed in range(DRAWS):
        problem = _arguments_of(draw(Streams.of(seed)), given)
        if problem not in distinct:
            distinct.append(problem)
    if len(distinct) == DRAWS:
        return []
    return distinct if len(distinct) == 1 else None


def _arguments_of(instance: object, given: Mapping[str, object]) -> ProblemArguments:
    arrays = {name: getattr(instance, name, None) for name in TRUTH_ARGUMENTS}
    truth: ProblemArguments = {name: array.tolist() for name, array in arrays.items() if array is not None}
    scenario = str(given.get("scenario"))
    return truth or ({"scenario": scenario} if scenario in ALL_SCENARIOS else OWN_TABLE)
