"""The experiments of Cheung and Lyu (ICML 2024, Section 5): their figures, and that section's claims checked."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from agents.benchmark.jobs import MAX_RUNS, Cell
from agents.benchmark.lineup import entrants
from agents.benchmark.plots import draw_curves
from agents.benchmark.records import Runs, estimate
from agents.benchmark.runner import Study
from agents.benchmark.store import write_runs
from agents.reporting.plots import add_legend, draw_band, encode_figure, finish_axes, new_figure
from agents.reporting.report import Report, Section, Table, notes
from agents.storage import write_atomically
from offline_bandit_env import OfflineBiasedBanditEnv, theory
from offline_bandit_env.checks import whole_number

HORIZON = 10_000
PAPER_AGENTS = ("min-ucb", "pure-ucb", "ucbs", "hucb1")
AGENTS = (*PAPER_AGENTS, "ucb1", "thompson")
# The text's "aligns" and "does not significantly impact" are read as: within this share.
ALIGNED = 0.1
REGRET = "Regret, with 95% interval"
BOUND = "Bias bound V of the worse arms"


class Setting(NamedTuple):
    figure: int
    offline_size: int
    bias_bound: float  # of the three worse arms

    def env(self) -> OfflineBiasedBanditEnv:
        bound = [0.4 if self.figure == 1 else 0.3, *[self.bias_bound] * 3]
        scenario = f"figure-{self.figure}"
        return OfflineBiasedBanditEnv(scenario, offline_counts=self.offline_size, bias_bound=bound, horizon=HORIZON)

    def regret_bounds(self) -> tuple[float, float]:
        """Theorem 4.7 for C = 1 and p = 1/2 at its best ε, and equation (30)."""
        instance = self.env().instance
        lower = max(theory.regret_lower_bound(instance, HORIZON, epsilon=step / 100) for step in range(1, 101))
        return lower, theory.regret_upper_bound(instance, HORIZON)


FIGURE_1 = [Setting(1, 10_000, tenths / 10) for tenths in range(1, 7)]
FIGURE_2A = [Setting(2, size, 0.1) for size in (1000, 2000, 3000)]
FIGURE_2B = [Setting(2, size, 0.3) for size in (1000, 2000, 3000)]


class Claim(NamedTuple):
    claim: str
    holds: bool
    evidence: str


class Reproduction:
    """Making it plays every experiment of the paper."""

    def __init__(self, runs: int, seed: int, jobs: int) -> None:
        self._runs = whole_number("runs", runs, 2, MAX_RUNS)  # the claims need intervals
        cells = {each: Cell(each.env(), entrants(AGENTS), runs, seed) for each in [*FIGURE_1, *FIGURE_2A, *FIGURE_2B]}
        # On the instances P and Q of Proposition 3.1, HUCB1 trusts the log, and UCB1 ignores it.
        envs = [OfflineBiasedBanditEnv(instance, horizon=HORIZON) for instance in theory.impossibility_pair(HORIZON)]
        pair = [Cell(env, entrants("hucb1,ucb1"), runs, seed) for env in envs]
        study = Study([*cells.values(), *pair])
        study.play(jobs, progress="Figures")
        self._results = {setting: study.runs[cell] for setting, cell in cells.items()}
        self._pair = {name: study.runs[cell] for name, cell in zip("PQ", pair, strict=True)}

    def document(self) -> dict[str, object]:
        rows = []
        for setting, result in self._results.items():
            for agent in AGENTS:
                mean, error, _, _ = estimate(result.regret[agent])
                rows.append({**setting._asdict(), "agent": agent, "mean_regret": mean, "standard_error": error})
        return {"regret": rows, "claims": [claim._asdict() for claim in _claims(self._results, self._pair)]}

    def report(self) -> Report:
        rows = []
        for setting, result in self._results.items():
            regrets = [f"{mean:,.1f} ± {high - mean:.1f}" for mean, _, _, high in map(estimate, result.regret.values())]
            bounds = [f"{bound:,.1f}" for bound in setting.regret_bounds()]
            rows.append([*(f"{value:,}" for value in setting), *regrets, *bounds])
        lines = []
        for claim in _claims(self._results, self._pair):
            lines += [f"{'holds' if claim.holds else 'differs':8}{claim.claim}", f"{'':10}{claim.evidence}"]
        table = Table(["Figure", "Log", "V", *AGENTS, "Lower", "Upper"], rows)
        title = f"Mean regret of {self._runs:,} runs, with the 95% margin, and the bounds for min-ucb"
        return Report(title, [Section("", [table]), Section("", notes(lines))])

    def save(self, folder: Path) -> None:
        for setting, result in self._results.items():
            write_runs(folder / "figure-{}-size-{}-bound-{}.json".format(*setting), result)
        for name, figure in _figures(self._results, self._pair):
            for file_type in ("png", "pdf"):
                write_atomically(folder / f"{name}.{file_type}", encode_figure(figure, file_type))


def _claims(results: dict[Setting, Runs], pair: dict[str, Runs]) -> Iterator[Claim]:
    def regrets(settings: list[Setting], agent: str = "min-ucb") -> list[float]:
        return [float(results[setting].regret[agent].mean()) for setting in settings]

    def means(settings: list[Setting], *agents: str) -> str:
        return "; ".join(
            f"{agent} " + ", ".join(f"{mean:,.0f}" for mean in regrets(settings, agent)) for agent in agents
        )

    def below(settings: list[Setting], agent: str, *others: str) -> bool:
        return all(results[setting].compare(agent, other).high < 0 for other in others for setting in settings)

    def steady(text: str, settings: list[Setting]) -> Claim:
        return Claim(text, max(regrets(settings)) <= (1 + ALIGNED) * min(regrets(settings)), means(settings, "min-ucb"))

    def aligns(text: str, settings: list[Setting]) -> Claim:
        excess = np.divide(regrets(settings), regrets(settings, "pure-ucb")) - 1
        evidence = "min-ucb against pure-ucb: " + ", ".join(f"{share:+.0%}" for share in excess)
        return Claim(text, all(abs(excess) <= ALIGNED), evidence)

    tight = FIGURE_1[:1]
    holds = all(below(tight, agent, "pure-ucb", "hucb1") for agent in ("min-ucb", "ucbs"))
    yield Claim("Figure 1: with a small V, MIN-UCB and UCBS do well", holds, means(tight, *PAPER_AGENTS))
    loose = FIGURE_1[2:]
    yield aligns("Figure 1: with a large V, MIN-UCB aligns with PURE-UCB", loose)
    yield steady("Figure 1: a looser V then leaves MIN-UCB unaffected", loose)
    holds = below(loose, "min-ucb", "ucbs", "hucb1")
    yield Claim("Figure 1: with a large V, UCBS and HUCB do worse than MIN-UCB", holds, means(loose, "ucbs", "hucb1"))

    for letter, settings in [("a", FIGURE_2A), ("b", FIGURE_2B)]:
        text = f"Figure 2{letter}: MIN-UCB outperforms the others at every log size"
        yield Claim(text, below(settings, *PAPER_AGENTS), means(settings, *PAPER_AGENTS[:3]))
    by_size = [results[setting].regret["min-ucb"] for setting in FIGURE_2A]
    holds = all(estimate(larger - smaller).high < 0 for smaller, larger in pairwise(by_size))
    yield Claim("Figure 2a: with a small V, a larger log helps more", holds, means(FIGURE_2A, "min-ucb"))
    yield steady("Figure 2b: with a large V, the log's size matters little", FIGURE_2B)
    yield aligns("Figure 2b: with a large V, MIN-UCB aligns with PURE-UCB", FIGURE_2B)

    holds = pair["P"].compare("hucb1", "ucb1").high < 0 < pair["Q"].compare("hucb1", "ucb1").low
    regret = {name: result.regret for name, result in pair.items()}
    evidence = [
        f"{name}: hucb1 {of['hucb1'].mean():,.0f}, ucb1 {of['ucb1'].mean():,.0f}" for name, of in regret.items()
    ]
    yield Claim("Proposition 3.1: a policy that trusts the log wins on P and loses on Q", holds, "; ".join(evidence))


def _figures(results: dict[Setting, Runs], pair: dict[str, Runs]) -> Iterator[tuple[str, Figure]]:
    bounds = [setting.bias_bound for setting in FIGURE_1]
    figure = new_figure(12, 4)
    panels = figure.subplots(1, 3, sharey=True)
    lines = _draw_trend(panels[0], bounds, [results[setting] for setting in FIGURE_1], AGENTS)
    finish_axes(panels[0], "1a: T = 10,000", BOUND, REGRET)
    for axes, letter, setting in zip(panels[1:], "bc", (FIGURE_1[1], FIGURE_1[5]), strict=True):
        draw_curves(axes, results[setting])
        finish_axes(axes, f"1{letter}: V = {setting.bias_bound}", "Round", "")
    add_legend(figure, lines, columns=6)
    yield "figure-1", figure

    figure = new_figure(9, 4)
    for axes, letter, settings in zip(figure.subplots(1, 2, sharey=True), "ab", (FIGURE_2A, FIGURE_2B), strict=True):
        sizes = [setting.offline_size for setting in settings]
        lines = _draw_trend(axes, sizes, [results[setting] for setting in settings], AGENTS)
        finish_axes(axes, f"2{letter}: V = {settings[0].bias_bound}", "Offline samples per arm", REGRET)
    add_legend(figure, lines, columns=6)
    yield "figure-2", figure

    figure = new_figure(7.5, 4)
    axes = figure.subplots()
    lower, upper = zip(*map(Setting.regret_bounds, FIGURE_1), strict=True)
    lines = {"Upper bound (30)": draw_band(axes, bounds, [upper] * 3, 1, "s")}
    lines |= _draw_trend(axes, bounds, [results[setting] for setting in FIGURE_1], ["min-ucb"])
    lines["Lower bound, Theorem 4.7"] = draw_band(axes, bounds, [lower] * 3, 2, "^")
    axes.set_yscale("symlog", linthresh=1)
    axes.set_ylim(-0.1, 2 * max(upper))
    finish_axes(axes, "Figure 1's instance, between the bounds", BOUND, REGRET)
    add_legend(figure, lines, columns=3)
    yield "bounds", figure

    figure = new_figure(9, 4)
    titles = ("Instance P: the log is right", "Instance Q: the same log is wrong")
    for axes, title, result in zip(figure.subplots(1, 2), titles, pair.values(), strict=True):
        lines = draw_curves(axes, result)
        finish_axes(axes, title, "Round", REGRET)
    add_legend(figure, {"hucb1 trusts the log": lines["hucb1"], "ucb1 ignores it": lines["ucb1"]}, columns=2)
    yield "proposition-3-1", figure


def _draw_trend(axes: Axes, x: Sequence[float], results: Sequence[Runs], agents: Iterable[str]) -> dict[str, Line2D]:
    lines = {}
    for position, agent in enumerate(agents):
        band = np.array([[edge[-1] for edge in result.curve(agent)] for result in results]).T
        lines[agent] = draw_band(axes, x, band, position, marker="o")
    axes.set_xticks(x)
    return lines
