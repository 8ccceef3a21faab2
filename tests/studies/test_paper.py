import json
import math

import pytest

from agents.benchmark import load_result

# Mean and standard deviation of the final regret over 2,000 runs of an independent implementation,
# rounded to 0.1. Keys are the figure, the log's size and V; values are for min-ucb, ucbs and hucb1.
WITH_LOG = {
    (1, 10000, 0.1): [(0.9, 0.0), (0.9, 0.0), (2999.7, 0.0)],
    (1, 10000, 0.2): [(369.6, 98.7), (593.7, 235.3), (2999.7, 0.0)],
    (1, 10000, 0.3): [(427.3, 64.0), (2737.0, 220.2), (2999.7, 0.0)],
    (1, 10000, 0.4): [(425.4, 64.3), (2999.7, 0.0), (2999.7, 0.0)],
    (1, 10000, 0.5): [(427.1, 64.8), (2999.7, 0.0), (2999.7, 0.0)],
    (1, 10000, 0.6): [(425.5, 63.6), (2999.7, 0.0), (2999.7, 0.0)],
    (2, 1000, 0.1): [(239.3, 71.9), (244.5, 76.9), (1319.4, 782.3)],
    (2, 2000, 0.1): [(73.4, 61.7), (73.0, 61.5), (2500.1, 659.6)],
    (2, 3000, 0.1): [(10.3, 22.8), (10.2, 22.7), (2917.2, 272.8)],
    (2, 1000, 0.3): [(378.6, 57.9), (838.5, 91.5), (1319.4, 782.3)],
    (2, 2000, 0.3): [(386.9, 57.2), (1114.7, 117.9), (2500.1, 659.6)],
    (2, 3000, 0.3): [(393.6, 61.1), (1348.5, 142.7), (2917.2, 272.8)],
}
WITHOUT_LOG = {"pure-ucb": (370.7, 58.9), "ucb1": (135.9, 37.8), "thompson": (90.8, 49.4)}


@pytest.mark.slow
def test_the_paper_command(cli, tmp_path):
    report = json.loads(cli("paper", "--json", "--runs", 200, "--jobs", 1, "--out", tmp_path).out)
    assert len(report["regret"]) == 72
    for row in report["regret"]:
        with_log = WITH_LOG[row["figure"], row["offline_size"], row["bias_bound"]]
        mean, deviation = (dict(zip(["min-ucb", "ucbs", "hucb1"], with_log, strict=True)) | WITHOUT_LOG)[row["agent"]]
        error = math.hypot(row["standard_error"], deviation / math.sqrt(2000))
        assert row["mean_regret"] == pytest.approx(mean, abs=4 * error + 0.05), row

    # By the figures above: 15% over pure-ucb, level with ucbs in 2a, and over pure-ucb in 2b.
    differing = [claim["claim"][:9] for claim in report["claims"] if not claim["holds"]]
    assert differing == ["Figure 1:", "Figure 2a", "Figure 2b"]

    folder = tmp_path / "run-001"
    for name in ("figure-1", "figure-2", "bounds", "proposition-3-1"):
        assert (folder / f"{name}.png").stat().st_size > 10_000
        assert b"/Type3" not in (folder / f"{name}.pdf").read_bytes()
    assert load_result(folder / "figure-1-size-10000-bound-0.1.json").regret["min-ucb"] == pytest.approx(0.9)
