"""From shares to one user's arm."""

import hashlib
import json
import math
from collections.abc import Mapping
from functools import lru_cache


def assign(shares: Mapping[str, float], salt: list[object], ticket: str | int) -> tuple[str, float]:
    """A race of exponential clocks, so that few tickets change their arm when the shares move a little.

    An arm's clock is the hash of the JSON list of the salt, the ticket and the arm's name.
    """
    weights = {arm: share for arm, share in shares.items() if share > 0} or dict.fromkeys(shares, 1.0)
    start, winner, earliest = json.dumps([*salt, ticket])[:-1].encode(), "", math.inf
    for arm, weight in weights.items():
        digest = hashlib.sha256(start + _ending(arm)).digest()
        if (time := -math.log((int.from_bytes(digest[:6]) + 0.5) / 2**48) / weight) < earliest:
            winner, earliest = arm, time
    return winner, weights[winner] / math.fsum(weights.values())


@lru_cache(maxsize=4096)
def _ending(arm: str) -> bytes:
    return f", {json.dumps(arm)}]".encode()
