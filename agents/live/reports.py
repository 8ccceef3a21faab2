"""The read-out in words and tables, for a reader who is no statistician."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from agents.live.summary import Readout
from agents.reporting.report import Note, Plot, Report, Section, Table, notes
from agents.reporting.wording import named, probability_text


def readout_report(readout: Readout, name: str, draw: Callable[[Readout], Sequence[Plot]] = lambda _: ()) -> Report:
    """The verdict and the arms of the log called `name`, then of each segment. `draw` gives the plots of each."""

    def section(heading: str, part: Readout, scope: Iterable[str] = ()) -> Section:
        verdict = Note(_headline(part), "verdict")
        return Section(heading, [verdict, *notes(_verdict(part)), *_arms_tables(part), *notes(scope), *draw(part)])

    sections = [section("", readout, _scope(readout))]
    if readout.log:
        sections.append(Section("What the old log contributed", notes(_old_log(readout, readout.log))))
    sections += [section(f"{readout.by}: {segment}", part) for segment, part in readout.segments.items()]
    sections.append(Section("How to read this", notes(_glossary(readout))))
    direction = ", where lower is better" if readout.goal == "min" else ""
    return Report(f"Read-out of {name}: {readout.metric}{direction}", sections)


def cap_in_words(cap: float | None) -> list[str]:
    if cap is None or cap == math.inf:
        return []
    return [f"The verdict is about capped means: any reward above {cap:,.12g} counts as {cap:,.12g}."]


def is_proved_worse(readout: Readout, arm: str) -> bool:
    return readout.arms[arm].low > 0 if readout.goal == "min" else readout.arms[arm].high < 0


def _strata(readout: Readout) -> str:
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
    better = named(*readout.beats_control)
    so_far = f", but {better} proved better than “{readout.control}”" if better else ""
    return f"There is no winner yet{so_far}.{choice}"


def _verdict(readout: Readout) -> Iterator[str]:
    if readout.doubts:
        yield from (f"{doubt}." for doubt in readout.doubts)
        return
    if readout.recommended is not None:
        yield _grounds(readout, readout.recommended)
        yield from _change(readout, readout.recommended)
    for segment, part in readout.segments.items():
        for arm in part.arms:
            if is_proved_worse(part, arm):
                yield f"Where {readout.by} is {segment}, “{arm}” is proved worse than “{readout.control}”."
    if not _has_new_data(readout):
        yield "No window has closed yet." if readout.open_pulls else "There are no new data yet."
    elif readout.winner is None:
        if not readout.beats_control:
            yield f"No arm has been proved better than “{readout.control}”."
        if readout.more_traffic:
            needed = f"about {readout.more_traffic:,} more {readout.pulls_are}, split evenly"
            yield f"If today's gaps are real, a winner needs {needed}. Early gaps are often larger than the true ones."
        else:
            yield f"No arm leads clearly enough to tell how many more {readout.pulls_are} a winner will need."


def _has_new_data(readout: Readout) -> bool:
    return any(arm.count for arm in readout.arms.values())


def _grounds(readout: Readout, arm: str) -> str:
    if readout.winner is not None:
        action = "Keep it" if arm == readout.control else "Ship it"
        test = f"a test that names a wrong winner in at most {100 * readout.alpha:.3g}% of experiments"
        return f"{action}. The new data prove it better than every other arm, by {test}."
    source = "the new data"
    if readout.log:
        source = "the old log and the new data together" if _has_new_data(readout) else "the old log alone"
    probability = f"a probability of {probability_text(readout.chances_best_with_log[arm])}"
    return f"By {source}, “{arm}” is the best arm with {probability}. That is an estimate, not a proof."


def _change(readout: Readout, arm: str) -> Iterator[str]:
    lift, low, high = readout.relative_lifts[arm]
    form = ".1%"
    if math.isnan(low):
        _, _, lift, low, high, _, _ = readout.arms[arm]
        form = ".3g"
    if arm != readout.control and not math.isnan(low):
        change = f"{abs(lift):{form}} {'higher' if lift > 0 else 'lower'} with “{arm}” than with “{readout.control}”"
        interval = f"between {low:+{form}} and {high:+{form}}, with {100 - 100 * readout.alpha:.4g}% confidence"
        yield f"In the new data, {readout.metric} is {change}. The true change lies {interval}."


def _scope(readout: Readout) -> Iterator[str]:
    periods = readout.course.periods
    if any(periods):
        span = f"periods {periods[0]} to {periods[-1]}" if len(periods) > 1 else f"period {periods[0]}"
        yield f"The data are from the {span}."
    yield from cap_in_words(readout.cap)
    if _strata(readout):
        yield f"Arms are compared within each {_strata(readout)}, so a lift can differ from the gap between two means."
        yield "The adjusted means are those to expect if all arms had had the same mix of traffic."
    if readout.open_pulls:
        yield f"{readout.open_pulls:,} recent {readout.pulls_are} may still convert, and will be counted later."


def _old_log(readout: Readout, log: dict[str, Any]) -> Iterator[str]:
    leader = f", in which “{log['favourite']}” did best" if log["favourite"] else ""
    yield f"The old log has {log['samples']:,} {readout.pulls_are}{leader}."
    if _has_new_data(readout) and not readout.doubts:
        yield f"Given the new data, it still applies with a probability of {probability_text(log['trust'])}."
    needed = readout.more_traffic
    without = log["more_traffic_without"]
    if log["hastened_the_winner"]:
        yield "It brought the verdict sooner. The winner's interval owes nothing to it, and so may still include 0."
    elif readout.winner is not None:
        yield "By now, the new data would name the same winner without it."
    elif needed and without and without != needed:
        yield f"Without it, a winner would need about {without:,} more {readout.pulls_are}, not {needed:,}."
        if without < needed:
            yield "That is the price of a log that misled. To drop it now, having seen this, would weaken the proof."
    if log["missing_arms"]:
        yield f"It has nothing on {named(*log['missing_arms'])}."
    if log["contradicted_arms"]:
        yield f"On {named(*log['contradicted_arms'])}, the new data lie further from it than its bias bound allows."
    yield "An old log cannot make a wrong winner likelier, and plays no part in the lifts or the expected losses."


def _glossary(readout: Readout) -> Iterator[str]:
    within = f", in the same {_strata(readout)}" if _strata(readout) else ""
    yield f"An arm is one of the versions under test. Its lift is its change against “{readout.control}”{within}."
    yield "The lift is in percent, which needs a control above 0. The difference is in the metric's own units."
    if readout.doubts:
        yield "Confidence intervals and probabilities are left out while there is a doubt."
        return
    level = f"With a probability of at least {100 - 100 * readout.alpha:.4g}%"
    yield f"The ranges in brackets are confidence intervals. {level}, all of them hold, however often you look."
    if readout.segments:
        yield f"The intervals of the {len(readout.segments):,} segments are wider, so that they hold jointly."
    yield "The probability of being best guides a choice that cannot wait. It is no proof, and no traffic share."
    yield "The expected loss is how far that arm's mean is likely to fall short of the best arm's."
