"""Which bias bound to give an old log, and how much regret the log then saves."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from agents.benchmark.runner import MAX_RUNS
from agents.live.drift import advise_bound, split_drift
from agents.live.worth import NEGLIGIBLE, Saving, Worth, arms_within_noise, log_worth, worth_figure
from agents.reporting.plots import encode_figure
from agents.reporting.report import Report, Section, Table, notes
from agents.reporting.wording import amount
from agents.storage import new_run_folder, write_atomically
from offline_bandit_env import Log
from offline_bandit_env.checks import MAX_HORIZON, BiasBound, check_goal, resolve_bound, whole_number
from offline_bandit_env.logs.log import mirrored


class Drift(NamedTuple):
    """How a log moved from period to period, and the bound that covers its next move."""

    advised_bound: dict[str, float]
    coverage: float
    sizes: dict[str, float]  # the standard deviations of the common drift and of the arm-specific one


@dataclass(frozen=True)
class Advice:
    """The outcome of `advise_on`."""

    log: Log
    goal: str
    drift: Drift | None
    bound: dict[str, float]  # the one simulated
    bound_was_given: bool
    savings: Worth
    close_arms: list[str]  # the best of the log, if they are within noise of each other

    def document(self) -> dict[str, object]:
        """The numbers, for JSON."""
        savings = self.savings
        document: dict[str, object] = {}
        if self.drift:
            document.update(
                advised_bound=self.drift.advised_bound, coverage=self.drift.coverage, drift=self.drift.sizes
            )
        return document | {
            "bias_bound": self.bound,
            "arms_within_noise": self.close_arms,
            "horizon": savings.horizon,
            "goal": self.goal,
            "agent": "ada-min-ucb" if self.bound_was_given else "auto-ucb",
            "saving": self._saving_of_next._asdict(),
            "saving_with_bound": savings.at_own_bound._asdict(),
            "saving_ends_at": savings.ends_at,
            "too_small": [{"share_of_bound": share, **at._asdict()} for share, at in savings.understated.items()],
            "curve": [{"bias_bound": bound, **at._asdict()} for bound, at in savings.curve.items()],
        }

    def report(self) -> Report:
        """Each arm's bound, and what the log saves with it."""
        saving = self._saving_of_next
        use = "with this V" if self.bound_was_given else "with no V"
        lines = [
            f"Over {self.savings.horizon:,} {self.log.detail.pulls_are}, the worse arms cost an experiment that "
            f"ignores the log about {saving.regret_without_log:,.1f} in total reward. The log, as next --aim reward "
            f"uses it {use}, saves {_share(saving)} of that."
        ]
        if self.drift:
            lines += _drift_in_words(self.drift, self.log.binary)
        if not self.bound_was_given:
            lines.append(f"With the advised V, the log saves {_share(self.savings.at_own_bound)}, if that V holds.")
            if self.savings.at_own_bound.share <= saving.share:
                lines[-1] += " That is no more than with no V, so give none."
        elif self.savings.without_bound:
            lines.append(f"With no V, it saves {_share(self.savings.without_bound)}, if it drifts as it did before.")
        lines += [_end_of_saving(self.savings), _cost_of_a_small_bound(self.savings)]
        warnings = []
        if self.close_arms:
            names = ", ".join(self.close_arms[:10])
            warnings.append(f"the log's best {len(self.close_arms)} arms are within noise of each other: {names}")
        return Report("", [Section("", [self._table(), *notes(lines)])], warnings)

    def save_plot(self, out: Path) -> Path:
        """Draw the saving against V into a new numbered folder, and return the file."""
        path = new_run_folder(out) / "worth.png"
        write_atomically(path, encode_figure(worth_figure(self.savings), "png"))
        return path

    @property
    def _saving_of_next(self) -> Saving:
        """That of the agent that `next` would use, given the same options."""
        if self.bound_was_given or self.savings.without_bound is None:
            return self.savings.at_own_bound
        return self.savings.without_bound

    def _table(self) -> Table:
        bounds = {}
        if self.drift:
            bounds["Advised V"] = self.drift.advised_bound
        if self.bound_was_given:
            bounds["Your V"] = self.bound
        rows = [
            [name, f"{count:,}", f"{mean:.4g}" if count else "", *(f"{bound[name]:.3g}" for bound in bounds.values())]
            for name, count, mean in zip(self.log.arms, self.log.counts, self.log.means, strict=True)
        ]
        return Table(["Arm", self.log.detail.pulls_are.capitalize(), "Mean", *bounds], rows)


def measure_drift(log: Log, coverage: float, sigma: float | None) -> Drift:
    """From a log that was read with its periods."""
    return Drift(advise_bound(log, coverage=coverage, sigma=sigma), coverage, split_drift(log, sigma))


def advise_on(
    log: Log,
    drift: Drift | None,
    bias_bound: BiasBound | None,
    *,
    goal: str,
    horizon: int | None,
    sigma: float | None,
    runs: int,
    seed: int,
    jobs: int,
) -> Advice:
    """Simulate experiments that start from the log, with `bias_bound` or else the bound advised for its drift."""
    whole_number("runs", runs, 2, MAX_RUNS)
    chosen = drift.advised_bound if drift and bias_bound is None else bias_bound
    if chosen is None:
        raise ValueError("advice needs the log's drift, or a bias bound to try")
    bound = resolve_bound(chosen, log.arms, log.means)
    if horizon is None:
        horizon = min(int(log.counts.sum()), MAX_HORIZON)
    maximised = mirrored(log) if check_goal(goal) == "min" else log
    return Advice(
        log=log,
        goal=goal,
        drift=drift,
        bound=dict(zip(log.arms, bound, strict=True)),
        bound_was_given=bias_bound is not None,
        savings=log_worth(maximised, bound, drift.sizes if drift else None, horizon, sigma, runs, seed, jobs),
        close_arms=arms_within_noise(maximised, sigma),
    )


def _share(saving: Saving) -> str:
    return f"{saving.share:.0%} ({saving.low:.0%} to {saving.high:.0%})"


def _drift_in_words(drift: Drift, is_of_rates: bool) -> list[str]:
    return [
        f"From one period to the next, an arm moves by about {amount(drift.sizes['arm_specific'], is_of_rates)} "
        f"against the others. All arms together move by {amount(drift.sizes['common'], is_of_rates)}, which changes "
        "no decision. The savings suppose that the next period is like these. A new market or season can move further.",
        "V is an optional promise, given as --bias-bound, that no arm's mean has moved further than that since the "
        f"log. Each advised V holds with a probability of {100 * drift.coverage:.3g}%.",
    ]


def _end_of_saving(savings: Worth) -> str:
    if savings.ends_at == 0:
        return f"Whatever V you give, the log saves less than {NEGLIGIBLE:.0%}."
    if savings.ends_at == math.inf:
        return f"Every V that was tried, up to {max(savings.curve):.2g}, saves more than {NEGLIGIBLE:.0%}."
    return f"With a V above roughly {savings.ends_at:.2g}, the log saves less than {NEGLIGIBLE:.0%}."


def _cost_of_a_small_bound(savings: Worth) -> str:
    losses = []
    for share, at in savings.understated.items():
        bound = f"a V that is {share:.0%} as large" if share else "V = 0"
        losses.append(f"{(1 - at.share) * at.regret_without_log:,.1f} with {bound}")
    own = savings.at_own_bound
    return (
        "If the means move as far as V allows, the loss is "
        f"{(1 - own.share) * own.regret_without_log:,.1f} with this V, {' and '.join(losses)}."
    )
