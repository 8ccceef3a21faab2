"""Runs through the Gymnasium API: one at a time for any agent and any wrapped env, or side by side for a network."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from agents.adapter import seeded_globally
from agents.core import Agent, Network
from agents.custom import Learner
from agents.engine.learner_loop import play_learner
from agents.engine.metrics import MeasuredRun, Metrics, Place, Schedule
from offline_bandit_env.core import GymEnv, offline_env_in, wrappers_of

NewAgent = Callable[[int], Agent]  # for the run of a seed


def run_gym_loop(
    env: GymEnv, example: Agent, new_agent: NewAgent, schedule: Schedule, seeds: Sequence[int], place: Place
) -> Metrics:
    # Gymnasium's normalisers learn across episodes, which would make a run depend on those before it.
    normalisers = [vars(each) for each in wrappers_of(env) if isinstance(each, NormalizeObservation | NormalizeReward)]
    given = [dict(attributes) for attributes in normalisers]
    metrics = Metrics(offline_env_in(env), len(seeds), schedule)
    try:
        for run, seed in enumerate(seeds):
            for attributes, first in zip(normalisers, given, strict=True):
                attributes.update(copy.deepcopy(first | {"env": None}), env=first["env"])
            place.seed = seed
            place.round = 0
            with _repeatable(example, seed), offline_env_in(env).one_run(seed):
                agent = new_agent(seed)
                measured = MeasuredRun(env, schedule.checkpoints.tolist(), place, metrics, run)
                if isinstance(agent, Learner):
                    play_learner(agent, measured)
                else:
                    _play(agent, measured, schedule)
                    metrics.dropped_logs += bool(getattr(agent, "dropped_arms", ()))
                    _note_recommendation(agent, metrics, run)
    finally:
        for attributes, first in zip(normalisers, given, strict=True):
            attributes.update(first)
    return metrics


@contextmanager
def _repeatable(example: Agent, seed: int) -> Iterator[None]:
    """A learner may import torch too late for seeding. It gets one thread, as a small network is slower on more."""
    with ExitStack() as restore:
        if isinstance(example, Learner) and find_spec("torch"):
            torch = import_module("torch")
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        with seeded_globally(seed % 2**32):
            yield


def _play(agent: Agent, run: MeasuredRun, schedule: Schedule) -> None:
    """The agent gets its rewards at once, after each batch, or as a wrapper lets them arrive."""
    observation = run.first_observation
    agent.reset(run.first_info, seed=run.place.seed)
    has_stopped = getattr(agent, "has_stopped", None) if schedule.identify else None
    defer = getattr(agent, "defer", None)
    observe = getattr(agent, "observe", None) if run.spec.episodic else None
    if observe is None and not hasattr(agent, "update"):
        raise ValueError("the agent has observe(), which is for an MDP; in a bandit it needs update(action, reward)")
    if observe is None and run.spec.kind == "control":
        raise ValueError("here an agent needs observe(observation, action, reward, next_observation, terminated)")
    pending: deque[tuple[int, float]] = deque()
    for t in range(1, run.horizon + 1):
        run.place.round = t
        ends_batch = t % schedule.batch == 0
        action = agent.act(observation)
        latest, reward, terminated, truncated, info = run.step(action)
        if observe:
            observe(observation, action, float(reward), latest, terminated)
        else:
            pending += info.get("arrived", [(action, float(reward))])
            if defer and (schedule.batch > 1 or "arrived" in info):
                defer(action)
        while ends_batch and pending:
            agent.update(*pending.popleft())
        if has_stopped and has_stopped():
            run.stop(info)
            return
        if (terminated or truncated) and t < run.horizon:
            latest, _ = run.reset()
        if ends_batch or not run.spec.observes_rewards:  # or else it waits with the rewards
            observation = latest


def _note_recommendation(agent: Agent, metrics: Metrics, run: int) -> None:
    if hasattr(agent, "recommend") and "simple_regret" in metrics.spec.metrics:
        arm = agent.recommend()
        if not (isinstance(arm, int | np.integer) and 0 <= arm < len(metrics.action_counts[run])):
            raise ValueError(f"recommend() must give the number of an arm, not {arm!r:.80}")
        metrics.recommended[run] = arm


def run_side_by_side(env: GymEnv, network: Network, schedule: Schedule, seeds: Sequence[int], place: Place) -> Metrics:
    """For a plain bandit, and an agent that learns from observations alone. A call of it then serves every run."""
    inner = offline_env_in(env)
    observes_rewards = inner.problem_spec.observes_rewards
    metrics = Metrics(inner, len(seeds), schedule)
    envs = [copy.copy(inner) for _ in seeds]
    place.seed = seeds[0]
    place.round = 0
    observations, infos = zip(*(own.reset(seed=seed) for own, seed in zip(envs, seeds, strict=True)), strict=True)
    seen = np.array(observations)
    for run, own in enumerate(envs):
        metrics.start_run(run, own.current_draw)
    with network.playing_many(infos, seeds) as act:
        for reached, mark in enumerate(schedule.checkpoints.tolist()):
            while place.round < mark:
                place.round += 1
                steps = [own.step(action) for own, action in zip(envs, act(seen).tolist(), strict=True)]
                metrics.suboptimal_steps += [info["regret"] != 0 for *_, info in steps]
                if place.round % schedule.batch == 0 or not observes_rewards:
                    seen = np.array([observation for observation, *_ in steps])
            metrics.curves[:, reached] = [info["cumulative_regret"] for *_, info in steps]
            for run, own in enumerate(envs):
                metrics.action_counts[run], metrics.reward_totals[run] = own.pull_statistics()
            metrics.pulls[reached] = np.bincount(metrics.columns.ravel(), metrics.action_counts.ravel())
    return metrics
