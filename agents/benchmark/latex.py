"""Results as LaTeX tables that a paper can take as they are."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from agents.benchmark.records import Entry, Runs, summary_by_agent
from agents.benchmark.tables import HINDSIGHT_MARKS, measured, step_word, subject
from agents.reporting.wording import heading_of, number

MARKS = r"Bold: the best. $\dagger$: not significantly different from the best (paired 95\% interval)."
_INVALID = r"$\ast$: some true shift exceeds the bias bound $V$."
_SPEC = re.compile(r"(?:[a-z_][\w.]*:)?([\w-]+)(?:\[(\w+=[^\[\]]*)\])?")  # module:name[option=value]
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau varphi chi psi omega Delta"
)
_NAMED_MARKS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = str.maketrans(
    {
        **{letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθκλμνξπρστφχψωΔ", _GREEK.split(), strict=True)},
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # after \\, these would start an option
        **{mark: f"\\text{name}{{}}" for mark, name in _NAMED_MARKS.items()},
        "\n": " ",
    }
)


def latex_text(text: str) -> str:
    return text.translate(_LATEX)


def latex_table(rows: Sequence[Sequence[str]], text_columns: int, notes: Sequence[str]) -> str:
    """Of cells that are LaTeX already. The first row is the heading. The notes wrap at the table's width."""
    heading, *body = (" & ".join(cells) + r" \\" for cells in rows)
    alignment = "l" * text_columns + "r" * (len(rows[0]) - text_columns)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}. With graphicx, it shrinks to the width of the line if need be.",
            r"{\small\setlength{\tabcolsep}{4pt}\sbox2{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *[r"\toprule", heading, r"\midrule", *body, r"\bottomrule"],
            r"\end{tabular}}%",
            r"\ifdefined\resizebox\ifdim\wd2>\linewidth\sbox2{\resizebox{\linewidth}{!}{\usebox2}}\fi\fi",
            r"\begin{minipage}{\wd2}\usebox2\par\smallskip\footnotesize\raggedright",
            *notes,
            "\\end{minipage}}\n",
        ]
    )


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
        rows = [[*keys, *agents.values()], *([*names, *row] for names, row in zip(settings, cells, strict=True))]
        return latex_table(rows, len(keys), notes)
    heading = [", ".join(keys) if swept[0] else "Agent", *map(", ".join, settings)]
    return latex_table([heading, *zip(agents.values(), *cells, strict=True)], 1, notes)


def latex_names(labels: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """By label, an agent's text without its module and its options, unless those tell it apart; and notes on them."""
    parts = [match.groups("") if (match := _SPEC.fullmatch(label)) else (label, "") for label in labels]
    namesakes = Counter(name for name, _ in parts)
    names = {}
    notes = []
    for label, (name, options) in zip(labels, parts, strict=True):
        spaced = options.replace(",", ", ").replace("=", " = ")
        if parts.count((name, options)) > 1:
            name = label
        elif options and namesakes[name] > 1:
            name = f"{name} ({spaced})"
        elif options:
            notes.append(latex_text(f"{name} has {spaced}."))
        names[label] = latex_text(name)
    return names, notes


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
