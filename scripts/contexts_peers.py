"""Play Vowpal Wabbit and MABWiser on exported episodes. contexts.py runs this in their own environment."""

import itertools
import json
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from numpy.typing import NDArray
from vowpalwabbit import Workspace

Floats: TypeAlias = NDArray[np.float64]
LEARNING_RATES = (0.03, 0.1, 0.3, 1, 3, 10)
GAMMA_SCALES = (10, 100, 1000, 10_000)
LOG_ROWS = (20, 200, 2000)
FIRST_STAGE_EPISODES = 3


class Episode(NamedTuple):
    contexts: Floats
    rewards: Floats  # this and the next have one row per round and one column per arm
    regrets: Floats
    log_contexts: Floats
    log_actions: NDArray[np.int64]
    log_rewards: Floats


class Peer(NamedTuple):
    # (episode, *setting) reads the log, and returns an iterator that plays the rounds and yields their arms.
    start: Callable[..., Iterator[int]]
    grid: list[tuple[float, ...]]  # the values to try for each part of the setting


def features_text(context: Floats) -> str:
    """A name that is a number would be its own hash, and `--cb_explore` would give neighbouring ones one weight."""
    return " ".join(f"x{place}:{value}" for place, value in enumerate(context.tolist()) if value)


def warm_cb(episode: Episode, learning_rate: float) -> Iterator[int]:
    """It takes a label for each row, and shows itself only the reward of the arm that it pulls."""
    n_arms = episode.rewards.shape[1]
    logged = episode.log_rewards == 1
    phases = (
        f"--warm_start {logged.sum()} --interaction {len(episode.contexts)} --warm_start_update --interaction_update"
    )
    method = "--cb_explore_adf --cb_type mtr --epsilon 0.0125 --choices_lambda 8 --lambda_scheme 2"
    workspace = Workspace(f"--warm_cb {n_arms} {method} {phases} --learning_rate {learning_rate} --quiet")
    for context, label in zip(episode.log_contexts[logged], episode.log_actions[logged], strict=True):
        workspace.learn(f"{label + 1} | {features_text(context)}")

    def play_round(context: Floats, rewards: Floats) -> int:
        example = workspace.parse(f"{rewards.argmax() + 1} | {features_text(context)}")
        workspace.learn(example)
        arm: int = example.get_multiclass_prediction() - 1
        workspace.finish_example(example)
        return arm

    return map(play_round, episode.contexts, episode.rewards)


def square_cb(episode: Episode, learning_rate: float, gamma_scale: float) -> Iterator[int]:
    """`--warm_cb` cannot read a log of single pulls, so there the usual learner reads the log first."""
    n_arms = episode.rewards.shape[1]
    rng = np.random.default_rng(0)
    options = f"--learning_rate {learning_rate} --squarecb --gamma_scale {gamma_scale}"
    workspace = Workspace(f"--cb_explore {n_arms} --cb_type mtr {options} --quiet")
    for row in rng.permutation(len(episode.log_actions)):
        label = f"{episode.log_actions[row] + 1}:{-episode.log_rewards[row]}:{1 / n_arms}"
        workspace.learn(f"{label} | {features_text(episode.log_contexts[row])}")

    def play_round(context: Floats, rewards: Floats) -> int:
        features = features_text(context)
        probabilities = workspace.predict(f"| {features}")
        arm = min(int(np.cumsum(probabilities).searchsorted(rng.random())), n_arms - 1)
        workspace.learn(f"{arm + 1}:{-rewards[arm]}:{probabilities[arm]} | {features}")
        return arm

    return map(play_round, episode.contexts, episode.rewards)


def lin_ucb(episode: Episode, alpha: float) -> Iterator[int]:
    policy = MAB(list(range(episode.rewards.shape[1])), LearningPolicy.LinUCB(alpha=alpha))
    policy.fit(episode.log_actions, episode.log_rewards, episode.log_contexts)

    def play_round(context: Floats, rewards: Floats) -> int:
        arm: int = policy.predict(context[None])
        policy.partial_fit([arm], [rewards[arm]], context[None])
        return arm

    return map(play_round, episode.contexts, episode.rewards)


def on_table(start: Callable[..., Iterator[int]], episode: Episode, log_rows: float, *setting: float) -> Iterator[int]:
    """With so many rows of the log, and with standardised features beside a constant, as MABWiser has no intercept."""
    contexts = np.vstack([episode.contexts, episode.log_contexts])
    sds = contexts.std(axis=0)
    standardised = (contexts - contexts.mean(axis=0)) / np.where(sds > 0, sds, 1) / math.sqrt(len(sds))
    online, offline = np.split(np.column_stack([standardised, np.ones(len(contexts))]), [len(episode.contexts)])
    rows = slice(int(log_rows))
    log = offline[rows], episode.log_actions[rows], episode.log_rewards[rows]
    return start(Episode(online, episode.rewards, episode.regrets, *log), *setting)


def regret_of(peer: Peer, episode: Episode, setting: tuple[float, ...]) -> float:
    arms = list(peer.start(episode, *setting))
    return float(episode.regrets[range(len(arms)), arms].sum())


def best_setting(peer: Peer, episodes: list[Episode]) -> tuple[float, ...]:
    """Every setting plays the first few episodes, and the best sixth of them play all."""

    def ranked(settings: list[tuple[float, ...]], played: list[Episode]) -> list[tuple[float, ...]]:
        if len(settings) == 1:
            return settings
        return sorted(settings, key=lambda setting: sum(regret_of(peer, each, setting) for each in played))

    settings = ranked(list(itertools.product(*peer.grid)), episodes[:FIRST_STAGE_EPISODES])
    return ranked(settings[: math.ceil(len(settings) / 6)], episodes)[0]


def check_uses_context(name: str, peer: Peer) -> None:
    """One of two features is 1, and the arm of that number earns 1. A blind player errs in half of the rounds."""
    contexts = np.eye(2)[np.random.default_rng(0).integers(2, size=300)]
    logged = contexts[:50]
    episode = Episode(
        contexts=contexts,
        rewards=contexts,
        regrets=1 - contexts,
        log_contexts=logged.repeat(2, axis=0),
        log_actions=np.tile([0, 1], len(logged)),
        log_rewards=logged.ravel(),
    )
    mistakes = regret_of(peer, episode, best_setting(peer, [episode]))
    if mistakes > 0.1 * len(contexts):
        raise RuntimeError(f"{name} does not use its context: {mistakes:.0f} mistakes in {len(contexts)} easy rounds")


def measure(peer: Peer, folder: Path) -> dict[str, object]:
    def episodes(kind: str) -> list[Episode]:
        return [Episode(**np.load(file)) for file in sorted(folder.glob(f"{kind}-*"))]

    setting = best_setting(peer, episodes("tuning"))
    return {"setting": setting, "regret": [regret_of(peer, episode, setting) for episode in episodes("run")]}


def peers_for(scenario: str) -> dict[str, Peer]:
    vowpal_wabbit = f"Vowpal Wabbit {version('vowpalwabbit')}"
    mabwiser = f"MABWiser {version('mabwiser')}"
    if scenario == "table":
        return {
            vowpal_wabbit: Peer(partial(on_table, square_cb), [LOG_ROWS, LEARNING_RATES[1:5], GAMMA_SCALES]),
            mabwiser: Peer(partial(on_table, lin_ucb), [LOG_ROWS, (0.1, 0.3, 1)]),
        }
    own = Peer(warm_cb, [LEARNING_RATES]) if scenario == "digits" else Peer(square_cb, [LEARNING_RATES, GAMMA_SCALES])
    return {vowpal_wabbit: own, mabwiser: Peer(lin_ucb, [(0.3, 1, 3)])}


def main(folder: Path, scenario: str) -> None:
    peers = peers_for(scenario)
    for name, peer in peers.items():
        check_uses_context(name, peer)
    print(json.dumps({name: measure(peer, folder) for name, peer in peers.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
