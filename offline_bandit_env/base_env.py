"""What the two envs share: seeding, the checks of a step, and the books of an episode."""

import hashlib
import operator
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from offline_bandit_env.checks import whole_number
from offline_bandit_env.episode import Episode


class Streams(NamedTuple):
    """All the randomness of an episode."""

    rng: np.random.Generator  # for the instance
    noise_state: list[int]
    samples_seed: int  # for the log's samples

    @classmethod
    def of(cls, seed: int) -> "Streams":
        rng = private_generator(seed)
        # Drawn first, so that the noise depends on the seed alone and not on the scenario.
        words = rng.bit_generator.random_raw(5).tolist()
        return cls(rng, words[:4], words[4])


class BanditEnv(gymnasium.Env[Any, Any]):
    given_arguments: dict[str, Any]  # for results
    _instance: Any

    def __init__(self, n_arms: int, horizon: int) -> None:
        self._n_arms, self._horizon = n_arms, horizon
        self.action_space = gymnasium.spaces.Discrete(n_arms)
        self._noise = np.random.Generator(np.random.SFC64(0))  # NumPy's fastest
        self._t: int | None = None

    @property
    def instance(self) -> Any:
        """The truth of the current episode; before the first reset, one draw of the scenario."""
        return self._instance

    @property
    def horizon(self) -> int:
        """The rounds of an episode."""
        return self._horizon

    @property
    def redraws_its_arms(self) -> bool:
        """Whether an arm's rank among the true means differs from reset to reset. With contexts it has none."""
        return False

    @property
    def has_contexts(self) -> bool:
        return False

    def draw_episode(self, streams: Streams, own: Any = None) -> Episode:
        """What a reset draws, leaving the env as it is. `own` is an instance to play in place of its own."""
        raise NotImplementedError

    def tallies(self) -> tuple[list[int], list[float], int]:
        """Each arm's pulls in this episode and its total reward, and the pulls that had a regret."""
        return self._pulls, self._totals, self._worse_pulls

    def __copy__(self) -> Self:
        """An env of the same problem, whose episodes are its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _t=None, _np_random=None, _noise=np.random.Generator(np.random.SFC64(0)))
        return twin

    def _begin(self, seed: int | None, options: dict[str, Any] | None) -> dict[str, Any]:
        seed = None if seed is None else whole_number("seed", seed, 0, 2**128)
        super().reset(seed=seed)
        if not isinstance(options := options or {}, Mapping):
            raise ValueError(f"options must be a dict, such as {{'instance': instance}}, not {options!r:.80}")
        if unknown := [name for name in options if name != "instance"]:
            warnings.warn(f"reset() ignores the options {unknown}; give settings to gym.make()", stacklevel=3)
        own = self._own_problem(options["instance"]) if "instance" in options else None
        episode = self.draw_episode(Streams.of(int.from_bytes(self.np_random.bytes(16)) if seed is None else seed), own)
        episode.restart(self._noise)
        self._instance, self._world, self._dynamics = episode.instance, episode.world, episode.dynamics
        self._pulls, self._totals = [0] * self._n_arms, [0.0] * self._n_arms
        self._t, self._regret, self._worse_pulls = 0, 0.0, 0
        return episode.info

    def _own_problem(self, instance: object) -> Any:
        raise NotImplementedError

    def _pull(self, action: Any) -> tuple[int, float, int, dict[str, Any]]:
        """Returns the arm, its reward, the round and the step's info."""
        if self._t is None:
            raise ValueError("step() was called before reset()")
        if self._t == self._horizon:
            raise ValueError(f"step() was called after the episode ended at round {self._t:,}; call reset()")
        try:
            arm = operator.index(action)
        except TypeError:
            raise ValueError(f"the action must be one integer, not {action!r:.80}") from None
        if not 0 <= arm < self._n_arms:
            raise ValueError(f"action {arm} is out of range: the arms are 0 to {self._n_arms - 1}")
        # The world holds all that a round's context decides.
        reward = self._dynamics.reward(self._world, None, arm, self._noise)
        gap = self._dynamics.regret(self._world, None, arm)
        self._t += 1
        self._regret += gap
        self._worse_pulls += gap != 0
        self._pulls[arm] += 1
        self._totals[arm] += reward
        return arm, reward, self._t, {"regret": gap, "cumulative_regret": self._regret}


def private_generator(seed: int) -> np.random.Generator:
    """Agents get the seed too. Hashed, it starts a stream that no usual generator with that seed shares."""
    digest = hashlib.sha256(f"env {seed}".encode()).digest()
    return np.random.Generator(np.random.PCG64(np.frombuffer(digest[::-1], "<u4")))
