"""Which period a live experiment's next record belongs to.

Arms can be compared only while their shares stand still, as the base rate may move. So a period ends when they change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agents.live.statistics import Statistics

# Single rewards can change the shares after each one, and a period must hold enough of them to compare the arms.
SINGLE_REWARDS_PER_ARM = 25
GROWTH = 0.005  # and this share of all the rewards, so that the periods stay few
EXPECTED_PULLS = 10  # an arm that should have had this many pulls, and has no record, is still to be recorded


@dataclass
class OpenPeriod:
    """The latest period. The fields' names are part of the stored format."""

    name: str | None = None  # as the user gave it, which may be ""; None before the first record
    shares: dict[str, float] | None = None  # those handed out last before it began
    arms: list[str] = field(default_factory=list)  # those with a record, the latest last
    pulls: int = 0

    def add(self, arm: str, count: int) -> None:
        """Note one record of `count` pulls."""
        if arm in self.arms:
            self.arms.remove(arm)
        self.arms.append(arm)
        self.pulls += count

    def ends_before(self, arm: str, count: int, shares: Mapping[str, float] | None, online: Statistics) -> bool:
        """Whether a record with this period's name begins a new one. `shares` are the latest that were handed out."""
        if count == 1 and self.pulls < max(SINGLE_REWARDS_PER_ARM * len(online.squares), GROWTH * online.counts.sum()):
            return False
        if not self.name and arm in self.arms[:-1]:
            return True  # the next round of records, whoever set its shares
        if shares == self.shares:
            return False
        if self.name or self.shares is None:
            return arm in self.arms and len(self.arms) > 1
        # The shares may have been worked out between two records of one batch.
        expected = [name for name, share in self.shares.items() if share * self.pulls >= EXPECTED_PULLS]
        awaited = [name for name in expected if name not in self.arms]
        return not awaited or (arm not in awaited and len(self.arms) > 1)
