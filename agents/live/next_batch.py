"""The next batch of a live experiment that is kept in two logs, and its verdict so far."""

import math
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypedDict

from agents.adapter import may_read_bound
from agents.bandit.auto import AutoUCB, LogBelief
from agents.bandit.top_two import AutoTopTwo
from agents.live.experiment import Experiment
from agents.live.reports import cap_in_words
from agents.live.settings import MOVED_SHARES, aim_and_agent
from agents.live.shares import live_agent
from agents.registry import parse_spec
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import NO_BOUND, amount, named, probability_text, quoted_arm
from offline_bandit_env import Log
from offline_bandit_env.checks import BiasBound
from offline_bandit_env.logs.log import UNNAMED_PULLS, goal_for, quoted

STRAY_SHARE = 0.01  # an arm with less than this share of the busiest arm's pulls may be a fault of the logging
UNEVEN = 1.1  # pulls in this ratio did not come from even shares


class Keywords(TypedDict):
    """Those that go to `Experiment` as they are."""

    min_share: float
    batch: int
    horizon: int | None
    sigma: float | None
    alpha: float
    seed: int
    goal: str | None
    cap: float | None
    split: str | None
    accept: Sequence[str]


@dataclass(frozen=True)
class NextBatch:
    """An `Experiment`'s arguments, from which its shares and its verdict are worked out on first use."""

    offline: Log | None
    online: Log | None
    bias_bound: BiasBound | None
    arms: Sequence[str] | None
    aim: str | None
    agent: str | None
    keywords: Keywords

    def document(self) -> dict[str, object]:
        """The shares and the verdict, for JSON."""
        experiment = self._experiment
        document: dict[str, object] = {
            "allocation": experiment.allocation(),
            "probabilities": experiment.probabilities(),
            "winner": experiment.winner(),
            "contradicted_arms": experiment.contradicted_arms(),
            "agent": self.agent or parse_spec(self._agent)[0],
            "aim": self._aim,
            "goal": goal_for(self.keywords["goal"], self.online, self.offline),
            "cap": self.keywords["cap"],
            "doubts": experiment.doubts,
            "winner_rests_on_bound": experiment.winner() is not None and not self._has_rewards,
        }
        if self._belief:
            sample_sizes = dict(zip(experiment.arms, self._belief.worth, strict=True))
            document["log"] = self._belief._asdict() | {"worth": sample_sizes}
        return document

    def report(self) -> Report:
        """Each arm's share, the largest first, and the verdict in words."""
        shares = self._experiment.probabilities()
        pulls = self._experiment.allocation()
        rows = [[arm, f"{shares[arm]:.1%}", f"{pulls[arm]:,}"] for arm in sorted(shares, key=lambda arm: -shares[arm])]
        lines = []
        if self.offline and self._belief and not (self._experiment.doubts or self._experiment.winner()):
            lines.append(_belief_in_words(self._belief, self.offline, self._has_rewards))
        lines += self._verdict()
        lines += cap_in_words(self.keywords["cap"])
        table = Table(["Arm", "Share of traffic", self._pulls_are.capitalize()], rows)
        return Report("", [Section("", [table, *notes(lines)])], self._warnings())

    @property
    def _log_lacks_bound(self) -> bool:
        return self.offline is not None and self.bias_bound is None

    @property
    def _aim(self) -> str:
        return aim_and_agent(self.aim, self.agent, self.offline is not None, self.bias_bound is not None)[0]

    @property
    def _agent(self) -> str:
        return aim_and_agent(self.aim, self.agent, self.offline is not None, self.bias_bound is not None)[1]

    @property
    def _pulls_are(self) -> str:
        return next((log.detail.pulls_are for log in (self.online, self.offline) if log and log.arms), UNNAMED_PULLS)

    @cached_property
    def _experiment(self) -> Experiment:
        return self._start(self.arms)

    @cached_property
    def _belief(self) -> LogBelief | None:
        if self.offline and isinstance(live_agent(self._agent), AutoUCB | AutoTopTwo):
            return self._experiment.log_belief()
        return None

    @property
    def _has_rewards(self) -> bool:
        return any(self._online_pulls().values())

    def _start(self, arms: Sequence[str] | None) -> Experiment:
        start = partial(
            Experiment, self.offline, self.bias_bound, arms=arms, aim=self.aim, agent=self.agent, **self.keywords
        )
        experiment = start(online_log=self.online)
        if self.online and experiment.winner() and self._hides_moved_shares(self.online):
            doubt = (
                f"{self.online.source} has no periods, and its arms had unequal shares. If those moved, totals can "
                f"favour a worse arm. Add a column of dates, or give --accept {MOVED_SHARES} if they never did"
            )
            warnings.warn(doubt, stacklevel=2)
            with warnings.catch_warnings(action="ignore"):
                return start(online_log=replace(self.online, doubts=(doubt,)))
        return experiment

    def _hides_moved_shares(self, log: Log) -> bool:
        """This command moves the shares, and a log of one period cannot show what that did."""
        is_settled = MOVED_SHARES in self.keywords["accept"] or self.keywords["split"] or "period" in log.columns
        if is_settled or len(set(log.detail.whole_periods)) > 1 or not log.counts.any():
            return False
        counts = log.counts[log.counts > STRAY_SHARE * log.counts.max()]
        return len(counts) < 2 or bool(counts.max() > UNEVEN * counts.min() + 3 * math.sqrt(counts.sum()))

    def _online_pulls(self) -> dict[str, int]:
        logged = dict(zip(self.online.arms, self.online.counts, strict=True)) if self.online else {}
        return {arm: int(logged.get(arm, 0)) for arm in self._experiment.arms}

    def _verdict(self) -> list[str]:
        winner = self._experiment.winner()
        if winner is not None and not self._has_rewards:
            return [
                f"Winner by the old log alone: {named(winner)}. This rests wholly on V: if a mean has moved further, "
                "it may be wrong. Once there are online rewards, they decide."
            ]
        if winner is not None:
            alpha = self.keywords["alpha"]
            level = f"This test names a wrong winner in at most {100 * alpha:.3g}% of experiments."
            return [f"Winner: {named(winner)}. {level}", *self._against_the_totals(winner)]
        if self._experiment.doubts:
            return ["No winner is named, and the shares may be wrong, until an option settles each doubt."]
        obstacle = self._held_up()
        if obstacle:
            return [f"No winner yet. {obstacle}"]
        shares = self._experiment.probabilities()
        is_starving = self._aim == "reward" and min(shares.values()) < 0.5 / len(shares)
        if is_starving and not self._experiment.verdict_in_reach():
            return [
                "No winner yet, and at these shares a verdict is out of reach. They aim at reward, not at proof. For a "
                "verdict, give --aim winner."
            ]
        return ["No winner yet."]

    def _against_the_totals(self, winner: str) -> list[str]:
        """Explains a winner that does not have the best plain mean."""
        found = self._experiment.readout()
        sign = -1 if found.goal == "min" else 1
        favoured = max(found.arms, key=lambda arm: sign * found.arms[arm].mean)
        if favoured == winner or not self.online or "period" not in self.online.columns:
            return []
        return [
            f"The totals favour {named(favoured)}, which had its traffic in better periods. Comparing within each, as "
            f"by --period {quoted(self.online.columns['period'])}, reverses the order."
        ]

    def _held_up(self) -> str | None:
        """Says which arms with next to no traffic stand in the way of a verdict among the others."""
        pulls = self._online_pulls()
        strays = [arm for arm in pulls if pulls[arm] < STRAY_SHARE * max(pulls.values())]
        others = [arm for arm in pulls if arm not in strays]
        if not strays or len(others) < 2:
            return None
        with warnings.catch_warnings(action="ignore"):
            if self._start(others).winner() is None:
                return None
        listed = ", ".join(f"{named(arm)} ({self._pulls_are}: {pulls[arm]:,})" for arm in strays[:10])
        kept = shlex.quote(",".join(map(quoted_arm, others)))
        return f"The verdict is held up by {listed}. To leave that out, give --arms {kept}"

    def _warnings(self) -> list[str]:
        found = []
        if self._log_lacks_bound and may_read_bound(live_agent(self._agent)):
            found.append(NO_BOUND)
        contradicted = self._experiment.contradicted_arms()
        if self._aim == "winner" and self.bias_bound is not None:
            found.append("with --aim winner, V bears on the verdict alone. The shares learn the drift from the log.")
        if contradicted and self._aim == "winner":
            found.append(f"the online rewards contradict V on {named(*contradicted)}.")
        elif contradicted:
            found.append(
                f"the online rewards contradict V on {named(*contradicted)}, so the log of those arms is "
                "ignored. V may be too small for the others too."
            )
        return found


def _belief_in_words(belief: LogBelief, log: Log, has_rewards: bool) -> str:
    least = f"{_rounded(belief.worth.min()):,}"
    most = f"{_rounded(belief.worth.max()):,}"
    pulls = most if least == most else f"{least} to {most}"
    size = f"The old log counts for about as much as {pulls} new {log.detail.pulls_are} per arm."
    own = amount(belief.arm_drift, log.binary)
    drift = f"In it, an arm moves by about {own} against the others from one period to the next."
    if math.isnan(belief.common_drift):
        drift = "It was read as one period, so how far the arms drift is a guess."
        time_columns = [split.heading for split in log.detail.splits if split.kind == "time"]
        if time_columns:
            drift += f" To measure that, give --period {quoted(time_columns[0])}."
    trust = probability_text(belief.trust)
    if not has_rewards:
        return (
            f"{size} {drift} Until there are new data, it is assumed to apply still, with a probability of {trust}. "
            "The first batches test that."
        )
    return (
        f"{size} {drift} Given the new data, it still applies with a probability of {trust}. Since the log, all arms "
        f"have moved together by {amount(belief.shift, log.binary)}, which changes no decision."
    )


def _rounded(size: float) -> int:
    return round(float(f"{size:.2g}"))
