"""The next batch of a live experiment that is kept in two logs, and its verdict so far."""

import math
import shlex
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from agents.adapter import may_read_bound
from agents.bandit.auto import AutoUCB, LogBelief
from agents.bandit.top_two import AutoTopTwo
from agents.live.doubts import STRAY_SHARE, Verdict, undated_shares
from agents.live.experiment import Experiment
from agents.live.reports import cap_in_words
from agents.live.shares import horizon_of, live_agent
from agents.live.summary import more_traffic
from agents.registry import parse_spec
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import NO_BOUND, amount, named, probability_text, quoted_arm
from offline_bandit_env import Log
from offline_bandit_env.checks import BiasBound
from offline_bandit_env.logs.options import quoted


class NextBatch(Experiment):
    """An experiment that is started afresh from its logs for each batch, and explains its shares and its verdict."""

    def __init__(self, old: Log | None, new: Log | None, bias_bound: BiasBound | None, **keywords: Any) -> None:
        super().__init__(old, bias_bound, online_log=new, **keywords)
        self._old = old
        self._new = new
        self._has_bound = bias_bound is not None
        self._data = self._state.analysis_set()
        self._agent = live_agent(self._data.settings.agent)
        self._agent_name = keywords.get("agent") or parse_spec(self._data.settings.agent)[0]
        self._belief = self.log_belief() if old and isinstance(self._agent, AutoUCB | AutoTopTwo) else None
        doubt = new and self.winner() and undated_shares(self._data, new)
        if doubt:
            self._state.doubts.append(doubt)
            warnings.warn(doubt, stacklevel=2)

    def document(self) -> dict[str, object]:
        """The shares and the verdict, for JSON."""
        document: dict[str, object] = {
            "allocation": self.allocation(),
            "probabilities": self.probabilities(),
            "winner": self.winner(),
            "contradicted_arms": self.contradicted_arms(),
            "agent": self._agent_name,
            "aim": self._data.settings.aim,
            "goal": self._data.settings.goal,
            "cap": self._data.settings.cap,
            "doubts": self.doubts,
            "winner_rests_on_bound": self.winner() is not None and self._online_winner() is None,
        }
        if self._belief:
            document["log"] = self._belief._asdict() | {"worth": dict(zip(self.arms, self._belief.worth, strict=True))}
        return document

    def report(self) -> Report:
        """Each arm's share, the largest first, and the verdict in words."""
        shares = self.probabilities()
        pulls = self.allocation()
        rows = [[arm, f"{shares[arm]:.1%}", f"{pulls[arm]:,}"] for arm in sorted(shares, key=lambda arm: -shares[arm])]
        lines = self._verdict_in_words() + cap_in_words(self._data.settings.cap)
        if self._old and self._belief and not (self.doubts or self.winner()):
            lines.insert(0, _belief_in_words(self._belief, self._old, bool(self._data.online.sizes.any())))
        table = Table(["Arm", "Share of traffic", self._state.pulls_are.capitalize()], rows)
        return Report("", [Section("", [table, *notes(lines)])], self._warnings())

    def _verdict_in_words(self) -> list[str]:
        winner = self.winner()
        if self.doubts:
            return ["No winner is named, and the shares may be wrong, until an option settles each doubt."]
        if winner is None:
            return [self._held_up() or self._out_of_reach() or "No winner yet."]
        if self._online_winner() is None:
            return [
                f"Winner by the old log alone: {named(winner)}. This rests wholly on V: if a mean has moved further, "
                "it may be wrong. Once there are online rewards, they decide."
            ]
        level = f"{100 * self._data.settings.alpha:.3g}%"
        lines = [f"Winner: {named(winner)}. This test names a wrong winner in at most {level} of experiments."]
        favoured = self.arms[self._data.online.means.argmax()]
        if favoured != winner and self._new and "period" in self._new.columns:
            lines.append(
                f"The totals favour {named(favoured)}, which had its traffic in better periods. Comparing within each, "
                f"as by --period {quoted(self._new.columns['period'])}, reverses the order."
            )
        return lines

    def _held_up(self) -> str | None:
        """Says which arms with next to no traffic stand in the way of a verdict among the others."""
        pulls = dict(zip(self.arms, self._data.online.sizes, strict=True))
        strays = [arm for arm in pulls if pulls[arm] < STRAY_SHARE * max(pulls.values())]
        if not strays or len(pulls) - len(strays) < 2:
            return None
        without = Verdict(replace(self._state, removed=strays).analysis_set())
        if without.winner is None or without.doubts:
            return None
        listed = ", ".join(f"{named(arm)} ({self._state.pulls_are}: {pulls[arm]:,.0f})" for arm in strays[:10])
        kept = shlex.quote(",".join(map(quoted_arm, without.data.arms)))
        return f"No winner yet. The verdict is held up by {listed}. To leave that out, give --arms {kept}"

    def _out_of_reach(self) -> str | None:
        """Says so if the shares starve an arm, and would bring no winner within the horizon."""
        data = self._data
        shares = np.array(list(self.probabilities().values()))
        if data.settings.aim != "reward" or shares.min() >= 0.5 / len(shares):
            return None
        if (more_traffic(data, shares) or math.inf) <= horizon_of(data) - data.online.sizes.sum():
            return None
        return (
            "No winner yet, and at these shares a verdict is out of reach. They aim at reward, not at proof. For a "
            "verdict, give --aim winner."
        )

    def _warnings(self) -> list[str]:
        found = []
        seeks_winner = self._data.settings.aim == "winner"
        if self._old and not self._has_bound and may_read_bound(self._agent):
            found.append(NO_BOUND)
        if seeks_winner and self._has_bound:
            found.append("with --aim winner, V bears on the verdict alone. The shares learn the drift from the log.")
        contradicted = self.contradicted_arms()
        if contradicted:
            effect = "" if seeks_winner else ", so the log of those arms is ignored. V may be too small for others too"
            found.append(f"the online rewards contradict V on {named(*contradicted)}{effect}.")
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
