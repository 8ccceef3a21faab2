"""Results as pages, CSV and LaTeX. Users' text stays text in each."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from agents.reporting.report import Report
from agents.storage import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau varphi chi psi omega Delta"
)
_LATEX = str.maketrans(
    {
        **{letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθκλμνξπρστφχψωΔ", _GREEK.split(), strict=True)},
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # after \\, these would start an option
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)


def write_page(path: Path, report: Report) -> None:
    write_atomically(path, report.html(whole_page=True).encode())


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Save rows with a column for each of their keys, so that no cell is a formula."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _csv_cell(value) for key, value in row.items()} for row in rows)
    write_atomically(path, text.getvalue().encode())


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"  # a spreadsheet would run it
    return "" if value != value else value


def csv_text(cell: str) -> str:
    return cell[1:] if _csv_cell(cell[1:]) == cell else cell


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
