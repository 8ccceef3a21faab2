import base64
import csv
import re

import numpy as np
import pytest
from helpers import make

from agents.benchmark import benchmark
from agents.benchmark.latex import latex_regret_table
from agents.benchmark.records import AgentRecord, Entry, Runs
from agents.reporting.report import Note, Plot, Report, Section, Table

LABELS = ["=1+1", "<b>", "[red]", "$x$", "50%_a&b", "ε-greedy"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    benchmark(make(horizon=40), dict.fromkeys(LABELS, "uniform"), runs=2, out=out)
    return out / "run-001"


def test_the_page_is_self_contained_and_escapes_labels(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "horizon=40" in page
    assert re.search(r"numpy \d", page)


def test_the_page_shows_the_saved_plot_and_each_plot_has_a_pdf(folder):
    assert base64.b64encode((folder / "regret.png").read_bytes()) in (folder / "report.html").read_bytes()
    assert {file.name for file in (folder / "plots").iterdir()} == {"curves.pdf", "pulls.pdf"}


def test_text_stays_text_in_every_part_of_a_report():
    text = '<b>"[red]\x1b'
    blocks = [Note(text), Table([text], [Note(text), [text]]), Plot(text, b"", text)]
    report = Report(text, [Section(text, blocks)], [text])
    assert report.text().count(r'<b>"[red]\x1b') == 7  # a terminal leaves out the plot
    assert report.html().count("&lt;b&gt;&#34;") == 9
    assert "<b>" not in report.html(whole_page=True)


def test_no_csv_cell_is_a_formula(folder):
    with (folder / "table.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["agent"] for row in rows} == {"'=1+1", *LABELS[1:]}
    assert float(rows[0]["mean_regret"]) == pytest.approx(9)


def test_latex_is_escaped(folder):
    first_cells = {line.split(" & ")[0] for line in (folder / "table.tex").read_text().splitlines()}
    assert first_cells >= {r"\textless{}b\textgreater{}", "{[}red{]}", r"\$x\$", r"50\%\_a\&b", r"$\varepsilon$-greedy"}


def test_the_latex_table_marks_the_best_its_ties_and_an_invalid_bound():
    def cell(invalid, **regrets):
        records = {
            name: AgentRecord({}, None, "", None, 0, {"regret": np.array(runs, float)}, {})
            for name, runs in regrets.items()
        }
        return Runs("", {}, {}, [1, 2, 3], np.arange(3), records, [], invalid)

    def regret_table(swept, results):
        return latex_regret_table([Entry(values, "", result) for values, result in zip(swept, results, strict=True)])

    # With three runs, the margin is 4.303 standard errors. Paired with a, b is 1 ± 7.5 behind and c is exactly 2.
    results = [cell([], a=[9, 10, 11], b=[7, 11, 15], c=[11, 12, 13]), cell(["0"], a=[5] * 3, b=[4] * 3, c=[4] * 3)]
    lines = regret_table([{"x_y": 1}, {"x_y": 2}], results).splitlines()
    assert lines[4] == r"X y & 1 & 2$^\ast$ \\"
    assert lines[6:9] == [
        r"a & $\mathbf{10.0} \pm 2.5$ & $5.00 \pm 0.00$ \\",
        r"b & ${}^\dagger 11.0 \pm 9.9$ & $\mathbf{4.00} \pm 0.00$ \\",
        r"c & $12.0 \pm 2.5$ & $\mathbf{4.00} \pm 0.00$ \\",
    ]
    settings_down = regret_table([{"x": x} for x in range(4)], results * 2).splitlines()
    assert settings_down[4] == r"X & a & b & c \\"
    assert settings_down[7].startswith(r"1$^\ast$ & $5.00")
