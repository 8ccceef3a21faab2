"""Regret in Stable-Baselines3's own log."""

from stable_baselines3.common.callbacks import BaseCallback


class RegretCallback(BaseCallback):
    """A Stable-Baselines3 callback that logs the regret during training.

    It records "rollout/regret", the mean regret of the episodes that ended since the last log entry. Use it as in
    `model.learn(steps, callback=RegretCallback())`.

    Args:
        verbose: The verbosity level that every Stable-Baselines3 callback takes. This one prints nothing itself.
    """

    def _on_step(self) -> bool:
        for done, info in zip(self.locals["dones"], self.locals["infos"], strict=True):
            if not done:
                continue
            if "cumulative_regret" not in info:
                raise ValueError(
                    "RegretCallback needs the regret in each step's info, which a learner's env hides. Leave it out "
                    "there, as the benchmark logs the regret itself"
                )
            self.logger.record_mean("rollout/regret", info["cumulative_regret"])
        return True
