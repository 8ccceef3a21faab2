"""The read-out in words and tables, for a reader who is no statistician."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from agents.live.records import Readout
from agents.reporting.report import Note, Plot, Report, Section, Table, notes
from agents.reporting.wording import named, probability_text
from offline_bandit_env.logs.periods import dates_of


def readout_report(readout: Readout, name: str, draw: Callable[[Readout], Sequence[Plot]] = lambda _: ()) -> Report:
    """The verdict and the arms of the log called `name`, then of each segment. `draw` gives the plots of each."""

    def section(heading: str, part: Readout, scope: Sequence[str] = ()) -> Section:
        verdict = Note(_headline(part), "verdict")
        return Section(heading, [verdict, *notes(_verdict(part)), *_arms_tables(part), *notes(scope), *draw(part)])

    sections = [section("", readout, _scope(readout))]
    if readout.log:
        sections.append(Section("What the old log contributed", notes(_old_log(readout))))
    sections += [section(f"{readout.by}: {segment}", part) for segment, part in readout.segments.items()]
    sections.append(Section("How to read this", notes(_glossary(readout))))
    direction = ", where lower is better" if readout.goal == "min" else ""
    return Report(f"Read-out of {name}: {readout.metric}{direction}", sections)


def cap_in_words(cap: float | None) -> list[str]:
    """Says so if the rewards were capped."""
    if cap is None or cap == math.inf:
        return []
    return [f"The verdict is about capped means: any reward above {cap:,g} counts as {cap:,g}."]


def is_proved_worse(readout: Readout, arm: str) -> bool:
    """Whether the arm's whole interval lies on the worse side of the control."""
    return readout.arms[arm].low > 0 if readout.goal == "min" else readout.arms[arm].high < 0


def _strata(readout: Readout) -> str:
    """What the arms are compared within, if anything."""
    strata = [("period", readout.periods), (str(readout.by), len(readout.segments))]
    return " and ".join(name for name, count in strata if count > 1)


def _arms_tables(readout: Readout) -> list[Table]:
    """The first has what a manager needs. Rates are in percent, and their differences in percentage points."""
    unit = 100 if readout.binary else 1
    percent = "%" if readout.binary else ""
    points = " points" if readout.binary else ""
    decimals = _decimals(readout, unit)

    def shown(value: float, sign: str = "", ending: str = "") -> str:
        return "n/a" if math.isnan(value) else f"{unit * value:{sign},.{decimals}f}{ending}"

    counted = readout.pulls_are.capitalize()
    rows = []
    for name, arm in readout.arms.items():
        row = {"Arm": name, counted: f"{arm.count:,}", "Mean": shown(arm.mean, ending=percent)}
        interval = "" if math.isnan(arm.low) else f" ({shown(arm.low, '+')} to {shown(arm.high, '+')})"
        row["Lift"] = "control" if name == readout.control else _lift_in_percent(readout, name)
        if _strata(readout):
            row["Adjusted mean"] = shown(readout.adjusted_means[name], ending=percent)
        row["Difference"] = "" if name == readout.control else shown(arm.lift, "+", points) + interval
        if not readout.doubts:
            row["Probability of being best"] = probability_text(arm.chance_best)
            if readout.log:
                row["With the old log"] = probability_text(readout.chances_best_with_log[name])
            row["Expected loss"] = shown(arm.expected_loss, ending=points)
        rows.append(row)
    first = ["Arm", counted, "Mean", "Lift"]
    second = ["Arm", *(heading for heading in rows[0] if heading not in first)]
    return [Table(headings, [[row[heading] for heading in headings] for row in rows]) for headings in (first, second)]


def _lift_in_percent(readout: Readout, arm: str) -> str:
    lift, low, high = readout.relative_lifts[arm]
    if math.isnan(lift):
        return "n/a"
    return f"{lift:+.1%}" if math.isnan(low) else f"{lift:+.1%} ({low:+.1%} to {high:+.1%})"


def _decimals(readout: Readout, unit: float) -> int:
    """Enough for the narrowest interval or, without one, for the largest mean."""
    arms = readout.arms.values()
    widths = [unit * (arm.high - arm.low) for arm in arms if arm.high > arm.low]
    means = [unit * abs(arm.mean) for arm in arms if arm.count and arm.mean]
    scale = min(widths) if widths else max(means, default=1)
    return min(max(0, 2 - math.floor(math.log10(3 * scale))), 12)


def _headline(readout: Readout) -> str:
    if readout.doubts:
        return "No verdict is given until the doubts below are settled."
    if readout.winner is not None:
        return f"The winner is “{readout.winner}”."
    choice = "" if readout.recommended is None else f" If you must choose now, choose “{readout.recommended}”."
    if readout.beats_control:
        verb = "beats" if len(readout.beats_control) == 1 else "beat"
        names = " and ".join(f"“{arm}”" for arm in readout.beats_control)
        return f"{names} {verb} “{readout.control}”, but there is no winner yet.{choice}"
    return f"There is no winner yet.{choice}"


def _verdict(readout: Readout) -> list[str]:
    """What follows the headline."""
    if readout.doubts:
        return [f"{doubt}." for doubt in readout.doubts]
    lines = _grounds(readout) + [
        f"Where {readout.by} is {segment}, “{arm}” is proved worse than “{readout.control}”."
        for segment, part in readout.segments.items()
        for arm in part.arms
        if is_proved_worse(part, arm)
    ]
    if readout.winner is not None:
        return lines
    if not any(arm.count for arm in readout.arms.values()):
        return [*lines, "No window has closed yet." if readout.open_pulls else "There are no new data yet."]
    if not readout.beats_control:
        lines.append(f"No arm has been proved better than “{readout.control}”.")
    if not readout.more_traffic:
        return [*lines, f"No arm leads clearly enough to tell how many more {readout.pulls_are} a winner will need."]
    waiting = " Those that may still convert will count towards that." if readout.open_pulls else ""
    return [
        *lines,
        f"If today's gaps are real, a winner needs about {readout.more_traffic:,} more {readout.pulls_are}, split "
        f"evenly. Early gaps are often larger than the true ones.{waiting}",
    ]


def _grounds(readout: Readout) -> list[str]:
    """How sure the recommendation is, and what it would bring."""
    arm = readout.recommended
    if arm is None:
        return []
    if readout.winner is not None:
        action = "Keep it" if arm == readout.control else "Ship it"
        lines = [
            f"{action}. The new data prove it better than every other arm, by a test that names a wrong winner in at "
            f"most {100 * readout.alpha:.3g}% of experiments."
        ]
    else:
        probability = probability_text(readout.chances_best_with_log[arm])
        has_new_data = any(figures.count for figures in readout.arms.values())
        source = "the new data"
        if readout.log:
            source = "the old log and the new data together" if has_new_data else "the old log alone"
        lines = [
            f"By {source}, “{arm}” is the best arm with a probability of {probability}. "
            "That is an estimate, not a proof."
        ]
        leader = max(readout.arms, key=lambda name: np.nan_to_num(readout.arms[name].chance_best))
        if readout.arms[leader].chance_best > readout.arms[arm].chance_best and readout.log:
            lines.append(f"The new data alone lean to “{leader}”, but are still too few to outweigh the old log.")
    if arm != readout.control:
        lines += _change(readout, arm)
    return lines


def _change(readout: Readout, arm: str) -> list[str]:
    """From the control to the arm: in percent, or else in the metric's own units."""
    lift, low, high = readout.relative_lifts[arm]
    form = ".1%"
    if math.isnan(low):
        figures = readout.arms[arm]
        lift, low, high = figures.lift, figures.low, figures.high
        form = ".3g"
    if math.isnan(low):
        return []
    change = f"{abs(lift):{form}} {'higher' if lift > 0 else 'lower'} with “{arm}” than"
    if f"{abs(lift):{form}}" == f"{0:{form}}":
        change = f"the same with “{arm}” as"
    return [
        f"In the new data, {readout.metric} is {change} with “{readout.control}”. The true change lies between "
        f"{low:+{form}} and {high:+{form}}, with {100 - 100 * readout.alpha:.4g}% confidence."
    ]


def _scope(readout: Readout) -> list[str]:
    """What the verdict is about."""
    lines = []
    if readout.first_period:
        ends = list(dict.fromkeys([readout.first_period, readout.last_period]))
        # Which part of 03/04/2026 is the day cannot be told from two dates, so only bare numbers are rewritten.
        days = dates_of(ends)
        span = " to ".join(map(str, days if days and ends[0].isdecimal() else ends))
        lines.append(f"The data are from {span}." if days else f"The data are from the periods {span}.")
    lines += cap_in_words(readout.cap)
    if _strata(readout):
        lines.append(
            f"Arms are compared within each {_strata(readout)}, so a lift can differ from the gap between two means. "
            "The adjusted means are those to expect if all arms had had the same mix of traffic."
        )
    if readout.open_pulls:
        lines.append(f"{readout.open_pulls:,} recent {readout.pulls_are} may still convert, and are not counted yet.")
    return lines


def _old_log(readout: Readout) -> list[str]:
    log = readout.log
    assert log is not None
    leader = f", in which “{log['favourite']}” did best" if log["favourite"] else ""
    lines = [f"The old log has {log['samples']:,} {readout.pulls_are}{leader}."]
    if any(arm.count for arm in readout.arms.values()) and not readout.doubts:
        lines[0] += f" Given the new data, it still applies with a probability of {probability_text(log['trust'])}."
    without = log["more_traffic_without"]
    if log["hastened_the_winner"]:
        lines.append(
            "It brought the verdict sooner: the new data alone would not name a winner yet. So the winner's interval, "
            "which owes nothing to the log, may still include 0."
        )
    elif readout.winner is not None:
        lines.append("By now, the new data would name the same winner without it.")
    elif readout.more_traffic and without and without != readout.more_traffic:
        needed = f"{without:,} more {readout.pulls_are}, not {readout.more_traffic:,}"
        lines.append(f"Without it, a winner would need about {needed}.")
        if without < readout.more_traffic:
            lines[-1] += (
                " That is the price of a log that misled. To drop it now, having seen this, would weaken the proof."
            )
    if log["missing_arms"]:
        lines.append(f"It has nothing on {named(*log['missing_arms'])}.")
    contradicted = log["contradicted_arms"]
    if contradicted:
        lines.append(f"On {named(*contradicted)}, the new data lie further from it than its bias bound allows.")
    lines.append(
        "An old log can hasten or delay the verdict, but cannot make a wrong winner likelier. It plays no part in the "
        "lifts or the expected losses."
    )
    return lines


def _glossary(readout: Readout) -> list[str]:
    within = f", in the same {_strata(readout)}" if _strata(readout) else ""
    lines = [
        f"An arm is one of the versions under test. Its lift is its change against “{readout.control}” in "
        f"percent{within}. The difference is the same change in the metric's own units."
    ]
    if readout.doubts:
        return [*lines, "Confidence intervals and probabilities are left out while there is a doubt."]
    lines += [
        "The ranges in brackets are confidence intervals. With a probability of at least "
        f"{100 - 100 * readout.alpha:.4g}%, every true value stays in its range, however often you look.",
        "The probability of being best is a guide for a choice that cannot wait. It is no proof, and no traffic share.",
        "The expected loss is how far that arm's mean is likely to fall short of the best arm's.",
    ]
    if any(math.isnan(lift.estimate) and readout.arms[arm].count for arm, lift in readout.relative_lifts.items()):
        lines.append("A lift in percent needs a control whose mean is above 0. Otherwise it is n/a.")
    if readout.segments:
        lines.append(f"The intervals of the {len(readout.segments):,} segments are wider, so that they hold jointly.")
    return lines
