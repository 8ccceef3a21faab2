"""Results as LaTeX tables that a paper can take as they are."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from agents.benchmark.records import Entry, Runs, summary_by_agent
from agents.benchmark.tables import HINDSIGHT_MARKS, measured, step_word, subject
from agents.reporting.exports import latex_table, latex_text
from agents.reporting.wording import heading_of, number

MARKS = r"Bold: the best. $\dagger$: not significantly different from the best (paired 95\% interval)."
_INVALID = r"$\ast$: some true shift exceeds the bias bound $V$."
_SPEC = re.compile(r"(?:[a-z_][\w.]*:)?([\w-]+)(?:\[(\w+=[^\[\]]*)\])?")  # module:name[option=value]


def latex_regret_table(entries: Sequence[Entry], remarks: Sequence[str] = ()) -> str:
    """Whichever are more, settings or agents, run down the page. The `remarks` are LaTeX."""
    swept, _, results = zip(*entries, strict=True)
    keys = [latex_text(heading_of(key)) for key in swept[0]]
    agents, left_out = latex_names(list(results[0].records))
    settings = [[latex_text(str(value)) for value in values.values()] for values in swept]
    if not keys:
        keys = ["Scenario"]
        settings = [[latex_text(subject(result))] for result in results]
    for names, result in zip(settings, results, strict=True):
        if result.invalid_arms:
            names[-1] += r"$^\ast$"
    cells = [_cells(result) for result in results]
    runs = " or ".join(f"{runs:,}" for runs in sorted({len(result.seeds) for result in results}))
    horizons = {result.rounds[-1] for result in results}
    length = f" of {horizons.pop():,} {step_word(results[0])}s" if len(horizons) == 1 else ""
    notes = [rf"Mean {measured(results[0])} of {runs} runs{length} $\pm$ its 95\% margin.", MARKS]
    if any(result.invalid_arms for result in results):
        notes.append(_INVALID)
    notes += [*left_out, *remarks]
    if len(results) >= len(agents):
        rows = [[*keys, *agents], *([*names, *row] for names, row in zip(settings, cells, strict=True))]
        return latex_table(rows, len(keys), notes)
    heading = [", ".join(keys) if swept[0] else "Agent", *map(", ".join, settings)]
    return latex_table([heading, *zip(agents, *cells, strict=True)], 1, notes)


def latex_names(labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """A label that is an agent's text loses its module, and its options unless they tell it from another.

    The second list has notes that give the options which were left out.
    """
    parts = [match.groups("") if (match := _SPEC.fullmatch(label)) else (label, "") for label in labels]
    namesakes = Counter(name for name, _ in parts)
    names = []
    notes = []
    for label, (name, options) in zip(labels, parts, strict=True):
        spaced = options.replace(",", ", ").replace("=", " = ")
        if parts.count((name, options)) > 1:
            names.append(label)
        elif options and namesakes[name] > 1:
            names.append(f"{name} ({spaced})")
        else:
            names.append(name)
            notes += [f"{name} has {spaced}."] if options else []
    return list(map(latex_text, names)), list(map(latex_text, notes))


def latex_estimate(mean: float, margin: float, scale: float, is_best: bool, is_tied: bool) -> str:
    text = number(mean, scale).replace(",", "{,}")
    if is_best:
        text = rf"\mathbf{{{text}}}"
    elif is_tied:
        text = rf"{{}}^\dagger {text}"
    width = number(margin, scale).replace(",", "{,}").replace("inf", r"\infty")
    return f"${text}$" if math.isnan(margin) else rf"${text} \pm {width}$"


def _cells(result: Runs) -> Iterator[str]:
    rows = summary_by_agent(result)
    means = {label: row[f"mean_{measured(result)}"] for label, row in rows.items()}
    best = next(iter(means.values()))
    scale = max(map(abs, means.values()))
    for label, record in result.records.items():
        row = rows[label]
        is_tied = row["difference_low"] <= 0 <= row["difference_high"]
        text = latex_estimate(means[label], row["high"] - means[label], scale, means[label] == best, is_tied)
        yield text + HINDSIGHT_MARKS[record.hindsight]
