"""What a live experiment found, in plain sentences."""

import math

from agents.policies.auto import LogBelief
from offline_bandit_env import Log
from offline_bandit_env.logs.log import quoted


def belief_in_words(belief: LogBelief, log: Log, has_rewards: bool) -> str:
    own = f"an arm drifts by about {belief.arm_drift:.2g}"
    drift = f"From period to period, {own} on its own, and all arms by {belief.common_drift:.2g} together."
    if math.isnan(belief.common_drift):
        drift = f"The old log was read as one period, so auto-ucb assumes that {own}."
        for heading in [split.heading for split in log.detail.splits if split.is_time][:1]:
            drift += f" To measure that, give --period {quoted(heading)}."
    least, most = f"{belief.worth.min():,.0f}", f"{belief.worth.max():,.0f}"
    worth = most if least == most else f"{least} to {most}"
    news = f"Since the log, all arms have moved by {belief.shift:+.2g}."
    if not has_rewards:
        news = "The first batches test it, and the longer the horizon, the more evenly they are split."
    return (
        f"{drift} Up to that drift, the log holds with a chance of {belief.trust:.0%}, and is worth {worth} new "
        f"samples an arm. {news}"
    )
