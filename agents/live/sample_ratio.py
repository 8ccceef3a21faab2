"""A sample ratio mismatch: counts that the planned split cannot explain, as when one arm's logging loses users."""

import numpy as np
from scipy.special import chdtrc

from agents.live.settings import Split
from agents.live.statistics import Statistics
from agents.reporting.wording import named

LEVEL = 0.001  # strict, as the test runs at every look
_REMEDY = "Find the cause, or correct or omit --split"


def sample_ratio_doubt(statistics: Statistics, arms: list[str], removed: list[str], split: Split) -> str | None:
    """Pearson's test among the arms in play, and any that were planned and never seen."""
    counts = dict(zip(arms, statistics.sizes.tolist(), strict=True))
    if isinstance(split, str):
        split = dict.fromkeys(arms, 1.0)
    unplanned = [arm for arm in arms if counts[arm] and not split.get(arm)]
    if unplanned:
        return f"{named(*unplanned)} had traffic, which --split does not plan for. {_REMEDY}"
    planned = {arm: share for arm, share in split.items() if share and arm not in (*removed, *statistics.omitted_arms)}
    observed = np.array([counts.get(arm, 0.0) for arm in planned])
    if len(planned) < 2 or not observed.any():
        return None
    expected = observed.sum() * np.array(list(planned.values())) / sum(planned.values())
    excess = (observed - expected) ** 2 / expected
    if chdtrc(len(planned) - 1, excess.sum()) >= LEVEL:
        return None
    short = int(np.where(observed < expected, excess, -1).argmax())
    return (
        f"a sample ratio mismatch: “{list(planned)[short]}” has {observed[short] / observed.sum():.2%} of the "
        f"traffic, where --split plans {expected[short] / observed.sum():.2%}. Users may be missing from its log. "
        f"{_REMEDY}"
    )
