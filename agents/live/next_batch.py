"""The next batch of a live experiment that is kept in two logs, and its verdict so far."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from agents.adapter import may_read_bound
from agents.bandit.auto import AutoUCB
from agents.bandit.top_two import AutoTopTwo
from agents.core import LogBelief
from agents.live.doubts import STRAY_SHARE, doubts_about_counts
from agents.live.experiment import Experiment
from agents.live.reports import cap_in_words
from agents.live.shares import horizon_of, live_agent
from agents.live.summary import more_traffic
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import NO_BOUND, amount, named, probability_text, quoted_arm
from offline_bandit_env import Log
from offline_bandit_env.checks import BiasBound, parse_spec
from offline_bandit_env.logs.options import quoted


class NextBatch(Experiment):
    _is_for_next = True

    def __init__(self, old: Log | None, new: Log | None, bias_bound: BiasBound | None, **keywords: Any) -> None:
        super().__init__(old, bias_bound, online_log=new, **keywords)
        self._old = old
        self._new = new
        self._has_bound = bias_bound is not None
        self._agent = live_agent(self._data.settings.agent)
        self._agent_name = keywords.get("agent") or parse_spec(self._data.settings.agent)[0]
        self._belief = self.log_belief() if old and isinstance(self._agent, AutoUCB | AutoTopTwo) else None

    def document(self) -> dict[str, object]:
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
        shares = self.probabilities()
        pulls = self.allocation()
        rows = [[arm, f"{shares[arm]:.1%}", f"{pulls[arm]:,}"] for arm in sorted(shares, key=lambda arm: -shares[arm])]
        lines = [*self._verdict_in_words(), *cap_in_words(self._data.settings.cap)]
        table = Table(["Arm", "Share of traffic", self._state.pulls_are.capitalize()], rows)
        return Report("", [Section("", [table, *notes(lines)])], list(self._warnings()))

    def _verdict_in_words(self) -> Iterator[str]:
        winner = self.winner()
        if self.doubts:
            yield "No winner is named, and the shares may be wrong, until an option settles each doubt."
        elif winner is None:
            if self._old and self._belief:
                yield _belief_in_words(self._belief, self._old, bool(self._data.online.sizes.any()))
            yield self._held_up() or self._out_of_reach() or "No winner yet."
        elif self._online_winner() is None:
            yield f"Winner by the old log alone: {named(winner)}. Once there are online rewards, they decide."
            yield "This rests wholly on V: if a mean has moved further, it may be wrong."
        else:
            level = f"{100 * self._data.settings.alpha:.3g}%"
            yield f"Winner: {named(winner)}. This test names a wrong winner in at most {level} of experiments."
            favoured = self.arms[self._data.online.means.argmax()]
            if favoured != winner and self._new and "period" in self._new.columns:
                option = f"--period {quoted(self._new.columns['period'])}"
                yield f"The totals favour {named(favoured)}, which had better periods, but {option} reverses the order."

    def _held_up(self) -> str | None:
        pulls = dict(zip(self.arms, self._data.online.sizes, strict=True))
        strays = [arm for arm in pulls if pulls[arm] < STRAY_SHARE * max(pulls.values())]
        if not strays or len(pulls) - len(strays) < 2:
            return None
        without = replace(self._state, removed=strays).analysis_set()
        if without.winner is None or doubts_about_counts(without):
            return None
        listed = ", ".join(f"{named(arm)} ({self._state.pulls_are}: {pulls[arm]:,.0f})" for arm in strays[:10])
        kept = shlex.quote(",".join(map(quoted_arm, without.arms)))
        return f"No winner yet. The verdict is held up by {listed}. To leave that out, give --arms {kept}"

    def _out_of_reach(self) -> str | None:
        data = self._data
        shares = np.array(list(self.probabilities().values()))
        if data.settings.aim != "reward" or shares.min() >= 0.5 / len(shares):
            return None
        if (more_traffic(data, shares) or math.inf) <= horizon_of(data) - data.online.sizes.sum():
            return None
        return "No winner yet, and a verdict is out of reach, as these shares seek reward. For one, give --aim winner."

    def _warnings(self) -> Iterator[str]:
        seeks_winner = self._data.settings.aim == "winner"
        if self._old and not self._has_bound and may_read_bound(self._agent):
            yield NO_BOUND
        if seeks_winner and self._has_bound:
            yield "with --aim winner, V bears on the verdict alone. The shares learn the drift from the log."
        if contradicted := self.contradicted_arms():
            effect = "" if seeks_winner else ", so the log of those arms is ignored. V may be too small for others too"
            yield f"the online rewards contradict V on {named(*contradicted)}{effect}."


def _belief_in_words(belief: LogBelief, log: Log, has_rewards: bool) -> str:
    ends = [round(float(f"{worth:.2g}")) for worth in (belief.worth.min(), belief.worth.max())]
    pulls = " to ".join(f"{end:,}" for end in sorted(set(ends)))
    size = f"The old log counts for about as much as {pulls} new {log.detail.pulls_are} per arm."
    own = amount(belief.arm_drift, log.binary)
    drift = f"In it, an arm moves by about {own} against the others from one period to the next."
    if math.isnan(belief.common_drift):
        drift = "It was read as one period, so how far the arms drift is a guess."
        if time_columns := [split.heading for split in log.detail.splits if split.kind == "time"]:
            drift += f" To measure that, give --period {quoted(time_columns[0])}."
    trust = f"with a probability of {probability_text(belief.trust)}"
    if not has_rewards:
        return f"{size} {drift} Until there are new data, it is assumed to apply still, {trust}."
    shift = f"all arms have moved together by {amount(belief.shift, log.binary)}, which changes no decision"
    return f"{size} {drift} Given the new data, it still applies {trust}. Since the log, {shift}."
