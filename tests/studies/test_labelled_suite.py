"""A suite on a table of labels and domains."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from agents.cli import app
from agents.studies import run_suite
from offline_bandit_env.contextual.domains import read_domains
from offline_bandit_env.datasets import rentals
from offline_bandit_env.suites import rental_tasks

TEXT = """site,age,smoker,colour,outcome
Köln,31.5,yes,red,ill
Köln,40,no,none,well
Bonn,1250.25,no,blue,well
Bonn,22,yes,red,ill
"""
FEATURES = [[31.5, 1, 0, 0, 1], [40, 0, 0, 1, 0], [1250.25, 0, 1, 0, 0], [22, 1, 0, 0, 1]]
SAVED = {
    "plain": TEXT.encode(),
    "Excel in German": TEXT.replace(",", ";")
    .replace("1250", "1'250")
    .replace(".", ",")
    .replace("'", ".")
    .encode("cp1252"),
    "Unicode text": TEXT.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "with a title and a trailing comma": ("Patients\n\n" + TEXT.replace("\n", ",\n") + "\n").encode("utf-8-sig"),
    "with TRUE and FALSE": TEXT.replace("yes", "TRUE").replace(",no,", ",FALSE,").encode(),
    "with row numbers": "".join(f"{row or ''},{line}\n" for row, line in enumerate(TEXT.splitlines())).encode(),
}


def read(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    return read_domains(tmp_path / "t.csv", "site", "outcome", None, None)


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_is_saved(tmp_path, way):
    features, labels, domains = read(tmp_path, SAVED[way])
    assert features.tolist() == FEATURES
    assert (labels, domains) == (["ill", "well", "well", "ill"], ["Köln", "Köln", "Bonn", "Bonn"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("blue,well", "blue,Well", "the column 'outcome' has 'well' and 'Well'"),
        ("Bonn,22", "Bonn.,22", "the column 'site' has 'Bonn' and 'Bonn.'"),
        ("40", "", "line 3: the column 'age' has no value"),
        ("40", "NA", "line 3: the column 'age' has no value"),
        ("40", "None", "line 3: the column 'age' has no value"),
        ("40", "4o", "line 3: the column 'age' needs a number; found '4o'"),
        ("40", "1e99", "line 3: the column 'age' is beyond the limit"),
        ("blue", "", "line 4: the column 'colour' has no value"),
        ("blue,well", "blue,", "line 4: the column 'outcome' has no value"),
        ("site", "place", "unknown column 'site'"),
        (TEXT, "site,outcome\na,b\n", "needs rows, and a feature"),
    ],
)
def test_a_fault_is_refused_by_its_row_and_column(tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, TEXT.replace(old, new).encode())


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("application_id", lambda row: 7 * row**2), ("Nr", lambda row: 10_060 - row), ("note", "called {} times".format)],
)
def test_ids_and_free_text_are_no_features(tmp_path, heading, cell):
    """The rows are sorted by their label, so an id would tell it. The incomes are distinct too, and stay."""
    rows = [f"{'ab'[row % 2]},{cell(row)},{1000 + 37 * row % 101},{int(row < 30)}\n" for row in range(60)]
    with pytest.warns(UserWarning, match=f"left out the column '{heading}'"):
        features, _, _ = read(tmp_path, "".join([f"site,{heading},income,outcome\n", *rows]).encode())
    assert features.tolist() == [[1000 + 37 * row % 101] for row in range(60)]


def years():
    """The label is the sign of x, but for 2021, which has the opposite."""
    x = np.random.default_rng(0).normal(size=600)
    year = np.repeat([2021, 2019, 2020], 200)
    return pd.DataFrame({"year": year, "x": 1e4 * x + 5e6, "label": (x > 0) != (year == 2021)})


def test_each_domain_comes_online_in_turn_and_a_wrong_log_does_little_harm():
    agents = ["auto-lin-ucb", "warm-lin-ucb", "uniform"]
    result = run_suite(years(), agents, domain="year", label="label", ordered=True, runs=10, jobs=1)
    assert [site for _, site in result.tasks] == ["2020", "2021"]
    assert result.regret["uniform"] == pytest.approx([100, 100], abs=8)
    assert result.regret["auto-lin-ucb"][0] < result.regret["lin-ucb"][0]
    assert result.regret["auto-lin-ucb"][1] < 20 < 100 < result.regret["warm-lin-ucb"][1]


def test_the_command_needs_both_columns(tmp_path):
    years().to_csv(tmp_path / "t.csv")
    command = ["suite", str(tmp_path / "t.csv"), "--domain", "year", "--agents", "auto-lin-ucb", "--runs", "2"]
    assert "its label column" in str(CliRunner().invoke(app, command).exception)
    assert "t.csv: 3 tasks, 200 rounds" in CliRunner().invoke(app, [*command, "--label", "label", "--jobs", "1"]).output


def test_the_rentals_are_the_hours_of_2011_by_month():
    features, labels, months = rentals()
    # The first row of the source: 16 rentals from midnight on a dry Saturday in January.
    assert (features[0].tolist(), labels[0], months[0]) == ([1, *[0] * 9, 0.24, 0.81, 0, 0], 0, "January")
    assert (features.shape, set(labels)) == ((8645, 14), {0, 1, 2, 3})
    tasks = rental_tasks()
    assert (len(tasks), tasks[0].site, tasks[0].arguments["offline_counts"]) == (
        11,
        "February",
        months.count("January"),
    )
