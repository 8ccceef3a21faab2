"""Play Vowpal Wabbit and MABWiser on exported episodes. contexts.py runs this in their own environment."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from vowpalwabbit import Workspace

Play = Callable[[Any, float], Iterator[Any]]  # yields None once the log is read, and then each round's arm


def _features(context: Any) -> str:
    return " ".join(f"{place}:{value}" for place, value in enumerate(context.tolist()) if value)


def warm_cb(episode: Any, learning_rate: float) -> Iterator[Any]:
    """It takes a label for each row, and shows itself only the reward of the arm that it pulls."""
    n_arms, logged = episode["rewards"].shape[1], episode["log_rewards"] == 1
    phases = (
        f"--warm_start {logged.sum()} --interaction {len(episode['contexts'])} --warm_start_update --interaction_update"
    )
    method = "--cb_explore_adf --cb_type mtr --epsilon 0.0125 --choices_lambda 8 --lambda_scheme 2"
    workspace = Workspace(f"--warm_cb {n_arms} {method} {phases} --learning_rate {learning_rate} --quiet")
    for context, label in zip(episode["log_contexts"][logged], episode["log_actions"][logged], strict=True):
        workspace.learn(f"{label + 1} | {_features(context)}")
    yield None
    for context, rewards in zip(episode["contexts"], episode["rewards"], strict=True):
        example = workspace.parse(f"{rewards.argmax() + 1} | {_features(context)}")
        workspace.learn(example)
        yield example.get_multiclass_prediction() - 1
        workspace.finish_example(example)


def cb_explore(episode: Any, learning_rate: float) -> Iterator[Any]:
    """`--warm_cb` cannot read a log of single pulls, so there the usual ε-greedy learner reads the log first."""
    n_arms, rng = episode["rewards"].shape[1], np.random.default_rng(0)
    workspace = Workspace(f"--cb_explore {n_arms} --cb_type mtr --epsilon 0.05 --learning_rate {learning_rate} --quiet")
    for row in rng.permutation(len(episode["log_actions"])):
        label = f"{episode['log_actions'][row] + 1}:{-episode['log_rewards'][row]}:{1 / n_arms}"
        workspace.learn(f"{label} | {_features(episode['log_contexts'][row])}")
    yield None
    for context, rewards, draw in zip(episode["contexts"], episode["rewards"], rng.random(10**5), strict=False):
        chances = workspace.predict(f"| {(features := _features(context))}")
        arm = min(int(np.cumsum(chances).searchsorted(draw)), n_arms - 1)
        workspace.learn(f"{arm + 1}:{-rewards[arm]}:{chances[arm]} | {features}")
        yield arm


def lin_ucb(episode: Any, alpha: float) -> Iterator[Any]:
    policy = MAB(list(range(episode["rewards"].shape[1])), LearningPolicy.LinUCB(alpha=alpha))
    policy.fit(episode["log_actions"], episode["log_rewards"], episode["log_contexts"])
    yield None
    for context, rewards in zip(episode["contexts"], episode["rewards"], strict=True):
        arm = policy.predict(context[None])
        policy.partial_fit([arm], [rewards[arm]], context[None])
        yield arm


def regret_and_rate(play: Play, file: Path, setting: float) -> tuple[float, float]:
    episode = dict(np.load(file))
    rounds = play(episode, setting)
    next(rounds)
    start, arms = time.perf_counter(), list(rounds)
    rate = len(arms) / (time.perf_counter() - start)
    return float(episode["regrets"][range(len(arms)), arms].sum()), rate


def tuned(play: Play, settings: list[float], folder: Path) -> dict[str, Any]:
    def regret(setting: float) -> float:
        return sum(regret_and_rate(play, file, setting)[0] for file in folder.glob("tuning-*"))

    best = min(settings, key=regret)
    regrets, rates = zip(*(regret_and_rate(play, file, best) for file in sorted(folder.glob("run-*"))), strict=True)
    return {"setting": best, "regret": regrets, "rate": max(rates)}


if __name__ == "__main__":
    episodes, has_labels = Path(sys.argv[1]), sys.argv[2] == "digits"
    peers = {
        f"Vowpal Wabbit {version('vowpalwabbit')}": (
            warm_cb if has_labels else cb_explore,
            [0.01, 0.03, 0.1, 0.3, 1, 3],
        ),
        f"MABWiser {version('mabwiser')}": (lin_ucb, [0.3, 1.0, 3.0]),
    }
    print(json.dumps({name: tuned(play, settings, episodes) for name, (play, settings) in peers.items()}))
