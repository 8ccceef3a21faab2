"""A log to and from a dataset of Minari, the Farama Foundation's format for offline RL."""

import json
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete, MultiDiscrete

from offline_bandit_env import data
from offline_bandit_env.checks import unknown_name, whole_number
from offline_bandit_env.core import GymEnv, OfflineEnv, offline_env_in
from offline_bandit_env.data import Transitions, mapped, rows_of

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

MAX_EPISODES = 100_000  # each is a group of its own in the file, which takes milliseconds
MAX_SPEC_NUMBERS = 10**6  # in an array of the env's spec, which Minari reads each time it lists the dataset


def to_minari(env: GymEnv, dataset_id: str, *, max_rows: int | None = None) -> "MinariDataset":
    """Save an env's offline log as a local Minari dataset, for offline reinforcement learning, and return that.

    Each step's info holds its "propensity". An export that fails leaves nothing. This needs the extra `minari`.

    Args:
        env: One of ours. A bandit gives the log of its latest reset, or that of the seed 0 before any reset.
        dataset_id: A name that ends in a version, such as "shop/last-season-v0". It must not exist yet.
        max_rows: The most rows to save, as a random subsample of whole episodes. The limit is 100,000 episodes.
    """
    with _needing_the_extra():
        import minari
        from minari.data_collector import EpisodeBuffer
        from minari.storage import get_dataset_path
    from rich.console import Console
    from rich.progress import Progress

    inner = offline_env_in(env)
    # Minari takes any folder named "data" for a dataset's own.
    if not re.fullmatch(r"((?!data/)[-\w]{2,}/)*[-\w]+-v\d+", str(dataset_id)):
        rule = "It ends in its version, and a namespace has two characters or more and is not 'data'"
        raise ValueError(f"{dataset_id!r} is no Minari id, as 'shop/last-season-v0' is. {rule}")
    folder = get_dataset_path(dataset_id)
    if not folder.is_absolute():
        raise ValueError("Minari needs MINARI_DATASETS_PATH to be an absolute path")
    log = inner.current_draw.info["offline_data"].transitions(max_rows)
    if not len(log):
        raise ValueError("the env's log is empty")
    starts = data.episode_starts(log.terminated | log.truncated)
    whole_number("the log's episodes, which max_rows can make fewer,", len(starts), 1, MAX_EPISODES)
    episodes = np.split(np.arange(len(log)), starts[1:])
    env_spec = _spec_of(inner)
    with _removed_on_failure(folder), Progress(console=Console(stderr=True)) as progress, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is (set to )?None")  # of the author and other facts that we lack
        shown = progress.track(episodes, description="Saving episodes")
        return minari.create_dataset_from_buffers(
            dataset_id,
            (EpisodeBuffer(**_minari_fields(rows_of(log, rows))) for rows in shown),
            env=env_spec,
            observation_space=data.learner_space(inner),
            action_space=inner.action_space,
            jpeg_encoding=False,  # which would change the images
            description=f"The offline log of {inner.problem_spec.env_id}",
        )


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = 'Minari needs the extra "minari": in the project\'s folder, run  pip install ".[minari]"'
        raise ModuleNotFoundError(advice, name=error.name) from error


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
    choices = [env.spec.kwargs if env.spec else env.given_arguments]
    if hasattr(env.instance, "online_arguments"):
        choices.append(env.instance.online_arguments())
    for given in choices:
        with suppress(TypeError, ValueError):
            arguments = json.loads(json.dumps(given | {"horizon": env.horizon}, default=_listed))
            again = type(env)(**arguments).current_draw.params
            # An MDP may have been given another problem_seed since it was made.
            if not env.problem_spec.episodic or all(map(np.allclose, again, env.current_draw.params)):
                return replace(gymnasium.spec(env.problem_spec.env_id), kwargs=arguments)
    warnings.warn("JSON cannot hold this env's arguments, so the dataset cannot recover it", stacklevel=3)
    return None


def _listed(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic) or value.size > MAX_SPEC_NUMBERS:
        raise TypeError(f"a spec cannot hold {value!r:.80}")
    return value.tolist()


def _minari_fields(episode: Transitions) -> dict[str, object]:
    seen = mapped(
        lambda before, after: np.concatenate([before, after[-1:]]), episode.observations, episode.next_observations
    )
    return {
        "observations": seen,
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminations": episode.terminated,
        "truncations": episode.truncated,
        "infos": {"propensity": np.append(np.nan, episode.propensities)},
    }


def is_minari_dataset(log: object) -> TypeGuard["MinariDataset"]:
    return hasattr(log, "iterate_episodes")


def from_minari(dataset: "MinariDataset", n_actions: int, n_states: int | None = None) -> Transitions:
    declared = [("actions", dataset.action_space, n_actions)]
    space = dataset.observation_space
    if n_states and isinstance(space, Discrete | MultiDiscrete):  # a Box says nothing of the number of states
        declared.append(("states", space[-1] if isinstance(space, MultiDiscrete) else space, n_states))
    for name, found, size in declared:
        if not isinstance(found, Discrete) or (found.start, found.n) != (0, size):
            raise ValueError(f"the Minari dataset's space of {name} is {found}, and this env's is {Discrete(size)}")
    log = transitions_of(dataset)
    if not isinstance(log.observations, np.ndarray):
        raise ValueError("the Minari dataset's observations must be states, or rows of (step, state)")
    return log


def load_minari(dataset_id: str) -> "MinariDataset":
    with _needing_the_extra():
        import minari
    if dataset_id not in minari.list_local_datasets():
        raise unknown_name("local Minari dataset", dataset_id, minari.list_local_datasets())
    return minari.load_dataset(dataset_id)


def transitions_of(dataset: "MinariDataset") -> Transitions:
    whole_number("the steps of the Minari dataset", dataset.total_steps, 1, data.MAX_LISTED)
    return data.concatenated([_episode_of(episode) for episode in dataset.iterate_episodes()])


def _episode_of(episode: "EpisodeData") -> Transitions:
    is_last = np.arange(len(episode)) == len(episode) - 1
    propensities = (episode.infos or {}).get("propensity", np.full(len(episode), np.nan))
    return Transitions(
        observations=mapped(lambda rows: rows[:-1], episode.observations),
        actions=episode.actions,
        rewards=episode.rewards,
        next_observations=mapped(lambda rows: rows[1:], episode.observations),
        terminated=episode.terminations,
        truncated=is_last & ~episode.terminations,
        propensities=propensities[-len(episode) :],  # an episode's first info is that of its reset
    )
