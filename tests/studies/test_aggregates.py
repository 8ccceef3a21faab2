"""The aggregates that sweeps and suites share, on regrets that are given outright."""

import json
import math
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from intervals import aggregate_coverage, lognormal_regrets

from agents.benchmark.latex import latex_names
from agents.benchmark.records import AgentRecord, Entry, Runs
from agents.studies import StudyResult, load_study, pages
from agents.studies.plots import tasks_figure

SAMPLES = Path(__file__).parent.parent / "samples"
# The reference's means are 2, 10 and 4, so the shares are 0.5 1 1.5 3, 0.1 0.2 0.3 0.4, and 2 2 2 2.
BY_HAND = {"a": [[1, 2, 3, 6], [1, 2, 3, 4], [8, 8, 8, 8]], "b": [[1, 2, 2, 3], [10, 10, 5, 15], [4, 4, 4, 4]]}


def study_of(regrets, shared_seeds=False):
    """`regrets` has a row for each task, by label. The last agent is the reference."""
    entries = []
    for task, rows in enumerate(zip(*regrets.values(), strict=True)):
        first = 0 if shared_seeds else 1000 * task
        records = {
            label: AgentRecord({}, None, "compiled", None, 0, {"regret": np.array(row, dtype=float)}, {})
            for label, row in zip(regrets, rows, strict=True)
        }
        runs = Runs("", {"runs": len(rows[0])}, {}, range(first, first + len(rows[0])), np.array([1]), records, [], [])
        entries.append(Entry({"task": task}, "", runs))
    return StudyResult(entries, list(regrets)[-1], {})


def test_the_aggregates_by_hand():
    study = study_of(BY_HAND)
    mean, iqm, median = study.aggregate("a")
    assert mean == pytest.approx((1.5 + 0.25 + 2) / 3)
    assert median == pytest.approx(1.5)
    assert iqm == pytest.approx((0.4 + 0.5 + 1 + 1.5 + 2 + 2) / 6)
    assert mean.low < mean < mean.high
    assert study.shares["a"][:, 1].tolist() == [0.1, 0.2, 0.3, 0.4]
    # Of 16 pairs, with ties as half, a wins 3.5 + 2 + 0.5 + 0 in the first task, all in the second, none in the third.
    assert study.probability_of_improvement("a", "b") == pytest.approx((6 / 16 + 1 + 0) / 3)
    assert pickle.loads(pickle.dumps(mean)).high == mean.high


def test_the_profile_is_the_fraction_of_runs_within_each_share():
    line = study_of(BY_HAND).plot_profiles().axes[0].lines[0]
    shares = np.array([0.5, 1, 1.5, 3, 0.1, 0.2, 0.3, 0.4, 2, 2, 2, 2])
    assert line.get_ydata() == pytest.approx([np.mean(shares <= threshold) for threshold in line.get_xdata()])
    assert 0 < line.get_ydata()[0] < line.get_ydata()[-1]


def test_a_task_on_which_the_reference_has_no_regret_is_left_out_and_the_table_says_so():
    study = study_of({"a": [*BY_HAND["a"], [5, 5, 5, 5]], "b": [*BY_HAND["b"], [0, 0, 0, 0]]})
    assert study.aggregate("a").mean == pytest.approx(1.25)
    assert "Tasks on which b has no regret are left out, 1 in all" in repr(study)
    nothing = study_of({"a": [[1, 2]], "b": [[0, 0]]})
    assert "b, has no regret on any task" in repr(nothing)
    with pytest.raises(ValueError, match="no regret on any task"):
        nothing.aggregate("a")


def test_a_task_on_which_the_reference_has_negative_regret_gets_no_dot():
    regret = {"a": np.array([1.0, 3, 5]), "b": np.array([2.0, -1, 20])}
    dots = tasks_figure(regret, "b", {"a": (0.4, 0.2, 0.8)}).axes[0].collections[0]
    assert dots.get_offsets()[:, 0].tolist() == [0.5, 0.25]


def test_odd_cases_have_an_honest_interval_or_none():
    assert math.isnan(study_of({"a": [[1], [2]], "b": [[2], [2]]}).aggregate("a").mean.high)
    rare = study_of({"a": [[1, 1, 1]], "b": [[0, 0, 3]]}).aggregate("a").mean
    assert (rare, rare.low, rare.high) == (1, 0, math.inf)
    sweeping = study_of({"a": [[1, 1, 2]], "b": [[3, 4, 5]]}).probability_of_improvement("a", "b")
    assert (sweeping, sweeping.low) == (1, pytest.approx(0.2924, abs=1e-4))  # the exact interval for 3 of 3
    uneven = study_of({"a": [[1, 3], [2, 2, 50]], "b": [[2, 2], [4, 4, 4]]})
    assert uneven.aggregate("a").mean == pytest.approx(0.75)
    with pytest.raises(ValueError, match="unknown agent 'c'"):
        uneven.aggregate("c")


def test_copies_of_a_cell_on_the_same_seeds_do_not_narrow_the_interval():
    own, base = np.random.default_rng(0).lognormal(0, 0.3, (2, 1, 50))

    def margin(copies, shared_seeds):
        mean = study_of({"a": own.repeat(copies, 0), "b": base.repeat(copies, 0)}, shared_seeds).aggregate("a").mean
        return mean.high - mean

    ratio = own.mean() / base.mean()
    delta_method = 2.01 * (own - ratio * base).std(ddof=1) / math.sqrt(50) / base.mean()
    assert margin(16, shared_seeds=True) == pytest.approx(delta_method, rel=0.1)
    assert margin(16, shared_seeds=False) == pytest.approx(delta_method / 4, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("shared_seeds", [True, False])
def test_the_intervals_cover_with_ten_runs(monkeypatch, shared_seeds):
    monkeypatch.setattr("agents.studies.aggregates.MOST_RESAMPLES", 200)
    assert aggregate_coverage(lognormal_regrets(0.7, shared_seeds), 10, shared_seeds, studies=200).min() >= 0.92


def test_an_agents_text_is_shortened_for_a_heading_and_its_options_go_to_a_note():
    labels = ["gapq:GapQ[bonus=0.5,prior=0.002]", "dqn", "dqn[log=auto]", "a:Same", "b:Same", "Ours: 5% [new]"]
    by_label, notes = latex_names(labels)
    names = list(by_label.values())
    assert names == ["GapQ", "dqn", "dqn (log = auto)", "a:Same", "b:Same", r"Ours: 5\% {[}new{]}"]
    assert notes == ["GapQ has bonus = 0.5, prior = 0.002."]


def test_the_table_of_aggregates_marks_the_best_and_what_does_not_differ_significantly(tmp_path):
    noise = np.tile([[-1.0, 1], [1, -1]], 20)
    study = study_of({"best_%": 4 + noise, "close": 4.1 - noise, "far": 10 + noise})
    (tmp_path / "table.tex").write_text(table := pages._latex_aggregates(study, []))
    means = [line.split(" & ")[1].partition(r" \pm")[0] for line in table.splitlines() if " & $" in line]
    assert means == [r"$\mathbf{0.40}", r"${}^\dagger 0.41", "$1.00"]
    assert r"$\dagger$: not significantly different from the best" in table
    if shutil.which("pdflatex"):
        paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", paper], cwd=tmp_path, capture_output=True, check=True)


def test_a_stored_study_opens_with_its_reference_and_its_tuning(tmp_path):
    folder = shutil.copytree(SAMPLES / "study-v1", tmp_path / "study")
    study = load_study(folder)
    stored = json.loads((folder / "study.json").read_text())
    assert study.reference == "Base"
    assert study.tuning["Ours"].chosen == stored["tuning"]["Ours"]["chosen"]
    assert study.aggregate("Ours").mean == pytest.approx(stored["aggregates"]["Ours"]["mean"]["value"])
    assert load_study(folder, reference="Ours").aggregate("Ours").mean == pytest.approx(1)
    with pytest.raises(ValueError, match="unknown reference 'ours'"):
        load_study(folder, reference="ours")
    (folder / "study.json").write_text(json.dumps(stored | {"version": 2}))
    with pytest.raises(ValueError, match="format version 2"):
        load_study(folder)
    (folder / "study.json").unlink()  # as release 0.3 left a sweep
    assert load_study(folder).reference == "Ours"
