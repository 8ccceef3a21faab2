import json

import pytest
from helpers import make

from agents.benchmark import benchmark, load_result


def test_the_demo_shows_a_log_that_helps_and_one_that_misleads(cli, tmp_path):
    done = cli("demo", "--runs", 100, "--out", tmp_path, "--json")
    document = json.loads(done.out)
    helps, misleads = (
        {agent: row["mean_regret"] for agent, row in document[route].items()}
        for route in ("flights-lga-atl", "flights-lga-den")
    )
    assert max(helps["warm-thompson"], helps["ada-min-ucb"], helps["auto-ucb"]) < helps["ada-ucb"]
    assert max(misleads["ada-ucb"], misleads["ada-min-ucb"], misleads["auto-ucb"]) < misleads["warm-thompson"]

    named = benchmark(make(scenario="flights-lga-den"), list(misleads), runs=100)  # a label is what was played
    assert misleads == pytest.approx({agent: regret.mean() for agent, regret in named.regret.items()})

    (row,) = [line for line in done.err.splitlines() if line.startswith("ada-min-ucb  ")]
    assert "(hindsight)" in row
    assert row.split()[-4::2] == [f"{helps['ada-min-ucb']:.1f}", f"{misleads['ada-min-ucb']:.1f}"]

    folder = tmp_path / "run-001"
    assert load_result(folder / "flights-lga-den.json").regret["auto-ucb"].mean() == pytest.approx(misleads["auto-ucb"])
    assert "picked to illustrate" in (folder / "report.html").read_text(encoding="utf-8")
    assert len(list(folder.rglob("events.*"))) == 8
