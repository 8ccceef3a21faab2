"""Which period a live experiment's next record belongs to.

Arms can be compared only while their shares stand still, as the base rate may move. So a period ends when they change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

# Single rewards can change the shares after each one, and a period must hold enough of them to compare the arms.
SINGLE_REWARDS_PER_ARM = 25
EXPECTED_PULLS = 10  # an arm that should have had this many pulls, and has no record, is still to be recorded


@dataclass
class OpenPeriod:
    """The latest period. The fields' names are part of the stored format."""

    name: str | None = None  # as the user gave it, which may be ""; None before the first record
    shares: dict[str, float] | None = None  # those handed out last before it began
    records: dict[str, int] = field(default_factory=dict)  # how many each arm has had
    pulls: int = 0

    def add(self, arm: str, count: int) -> None:
        """Note one record of `count` pulls."""
        self.records[arm] = self.records.get(arm, 0) + 1
        self.pulls += count

    def ends_before(self, arm: str, count: int, shares: Mapping[str, float] | None, n_arms: int) -> bool:
        """Whether a record with this period's name begins a new one. `shares` are the latest that were handed out."""
        if count == 1 and self.pulls < SINGLE_REWARDS_PER_ARM * n_arms:
            return False
        comes_again = arm in self.records and len(self.records) > 1
        if comes_again and not self.name and count > 1 and max(self.records.values()) == 1:
            return True  # the next round of batches, whoever set its shares
        if shares == self.shares:
            return False
        if self.name or self.shares is None:
            return comes_again
        # The shares may have been worked out between two records of one batch.
        expected = [name for name, share in self.shares.items() if share * self.pulls >= EXPECTED_PULLS]
        awaited = [name for name in expected if name not in self.records]
        return not awaited or (arm not in awaited and len(self.records) > 1)
