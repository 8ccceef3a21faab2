"""A log to and from a dataset of Minari, the Farama Foundation's format for offline RL."""

import json
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete, MultiDiscrete

from offline_bandit_env.checks import whole_number
from offline_bandit_env.core import GymEnv, OfflineEnv, offline_env_in
from offline_bandit_env.data import Transitions, episode_starts, learner_space, listed_rows, rows_of

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

MAX_EPISODES = 100_000  # each is a group of its own in the file, which takes milliseconds
MAX_SPEC_NUMBERS = 10**6  # in an array of the env's spec, which Minari reads each time it lists the dataset


def to_minari(env: GymEnv, dataset_id: str, *, max_rows: int | None = None) -> "MinariDataset":
    """Save an env's offline log as a local Minari dataset, for offline reinforcement learning, and return that.

    `minari.load_dataset` opens it without this package. Each step's info holds its "propensity", and the dataset's
    `recover_environment` makes the env again. If the export fails or is interrupted, nothing is left. This function
    needs the extra `minari`.

    Args:
        env: Any of the three envs. A bandit gives the log of its latest reset, or that of the seed 0 before any reset.
        dataset_id: A name that ends in a version, such as "shop/last-season-v0". It must not exist yet.
        max_rows: The largest number of rows to save, as a random subsample of whole episodes. None saves them all.

    Raises:
        ValueError: If there would be no episodes, or more than 100,000. Each row of a bandit's log is one episode.
    """
    try:
        import minari
        from minari.data_collector import EpisodeBuffer
        from minari.storage import get_dataset_path
    except ModuleNotFoundError as error:
        advice = 'to_minari needs the extra "minari": in the project\'s folder, run  pip install ".[minari]"'
        raise ModuleNotFoundError(advice, name=error.name) from error
    from rich.console import Console
    from rich.progress import Progress

    inner = offline_env_in(env)
    # Minari takes any folder named "data" for a dataset's own.
    if not re.fullmatch(r"((?!data/)[-\w]{2,}/)*[-\w]+-v\d+", str(dataset_id)):
        raise ValueError(
            f"a Minari dataset's id ends in its version, as in 'shop/last-season-v0', not {dataset_id!r}. A namespace "
            "has two characters or more, and is not 'data'"
        )
    folder = get_dataset_path(dataset_id)
    if not folder.is_absolute():
        raise ValueError("Minari needs MINARI_DATASETS_PATH to be an absolute path")
    log = inner.current_draw.info["offline_data"].transitions(max_rows)
    starts = episode_starts(log.terminated | log.truncated)
    whole_number("the log's episodes, which max_rows can make fewer,", len(starts), 1, MAX_EPISODES)
    episodes = [slice(*ends) for ends in zip(starts, [*starts[1:], len(log)], strict=True)]
    env_spec = _spec_of(inner)
    with _removed_on_failure(folder), Progress(console=Console(stderr=True)) as progress, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is (set to )?None")  # of the author and other facts that we lack
        shown = progress.track(episodes, description="Saving episodes")
        return minari.create_dataset_from_buffers(
            dataset_id,
            (EpisodeBuffer(**_minari_fields(rows_of(log, rows))) for rows in shown),
            env=env_spec,
            observation_space=learner_space(inner),
            action_space=inner.action_space,
            description=f"The offline log of {inner.problem_spec.env_id}",
        )


@contextmanager
def _removed_on_failure(folder: Path) -> Iterator[None]:
    """Half a dataset would block its id, or break Minari's list. The namespaces that were made for it go too."""
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        yield
    except BaseException:
        for path in new:
            if path == folder or not any(path.glob("*/")):  # another process may have saved there since
                shutil.rmtree(path, ignore_errors=True)
        raise


def _spec_of(env: OfflineEnv) -> EnvSpec | None:
    """With the env's own arguments if they make its problem again, and else with an MDP's tables."""
    given = env.spec.kwargs if env.spec else {**env.given_arguments, "horizon": env.horizon}
    try:
        arguments = json.loads(json.dumps(given, default=_listed))
        again = type(env)(**arguments)
        is_same = True
        if env.problem_spec.episodic:  # it may have been given another problem_seed since it was made
            is_same = all(map(np.array_equal, again.current_draw.params, env.current_draw.params))
    except (TypeError, ValueError):
        is_same = False
    if not is_same and hasattr(env.instance, "online_arguments"):
        arguments = env.instance.online_arguments() | {"horizon": env.horizon}
    elif not is_same:
        warnings.warn("JSON cannot hold this env's arguments, so the dataset cannot recover it", stacklevel=3)
        return None
    return replace(gymnasium.spec(env.problem_spec.env_id), kwargs=arguments)


def _listed(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic) or value.size > MAX_SPEC_NUMBERS:
        raise TypeError(f"a spec cannot hold {value!r:.80}")
    return value.tolist()


def _minari_fields(episode: Transitions) -> dict[str, object]:
    return {
        "observations": np.concatenate([episode.observations, episode.next_observations[-1:]]),
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminations": episode.terminated,
        "truncations": episode.truncated,
        "infos": {"propensity": np.append(np.nan, episode.propensities)},
    }


def is_minari_dataset(log: object) -> TypeGuard["MinariDataset"]:
    """Told without importing Minari."""
    return hasattr(log, "iterate_episodes")


def from_minari(dataset: "MinariDataset", n_actions: int, n_states: int | None = None) -> Transitions:
    """Its episodes end to end. Its spaces must be those of an env of these sizes."""
    declared = [("actions", dataset.action_space, n_actions)]
    space = dataset.observation_space
    if n_states and isinstance(space, Discrete | MultiDiscrete):  # a Box says nothing of the number of states
        declared.append(("states", space[-1] if isinstance(space, MultiDiscrete) else space, n_states))
    for name, found, size in declared:
        if not isinstance(found, Discrete) or (found.start, found.n) != (0, size):
            raise ValueError(f"the Minari dataset's space of {name} is {found}, and this env's is {Discrete(size)}")
    listed_rows(dataset.total_steps, None)
    episodes = [_arrays_of(episode) for episode in dataset.iterate_episodes()]
    if not episodes:
        raise ValueError("the Minari dataset has no episodes")
    return Transitions(**{name: np.concatenate([arrays[name] for arrays in episodes]) for name in episodes[0]})


def _arrays_of(episode: "EpisodeData") -> dict[str, np.ndarray]:
    if not isinstance(episode.observations, np.ndarray):
        raise ValueError("the Minari dataset's observations must be states, or rows of (step, state)")
    is_last = np.arange(len(episode)) == len(episode) - 1
    propensities = (episode.infos or {}).get("propensity", np.full(len(episode), np.nan))
    return {
        "observations": episode.observations[:-1],
        "actions": episode.actions,
        "rewards": episode.rewards,
        "next_observations": episode.observations[1:],
        "terminated": episode.terminations,
        "truncated": is_last & ~episode.terminations,
        "propensities": propensities[-len(episode) :],  # an episode's first info is that of its reset
    }
