"""The experiments of Cheung and Lyu (ICML 2024, Section 5), and that section's claims checked against them."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from agents.benchmark.jobs import MAX_RUNS, Cell
from agents.benchmark.lineup import entrants
from agents.benchmark.records import Estimate, Runs, estimate
from agents.benchmark.runner import Study
from agents.reporting.report import Report, Section, Table, notes
from offline_bandit_env import OfflineBiasedBanditEnv, theory
from offline_bandit_env.checks import whole_number

HORIZON = 10_000
PAPER_AGENTS = ("min-ucb", "pure-ucb", "ucbs", "hucb1")
AGENTS = (*PAPER_AGENTS, "ucb1", "thompson")
# The text's "aligns" and "does not significantly impact" are read as: within this share.
ALIGNED = 0.1


class Setting(NamedTuple):
    """One point of the paper's figures."""

    figure: int
    offline_size: int
    bias_bound: float  # of the three worse arms

    def env(self) -> OfflineBiasedBanditEnv:
        """The figure's instance, with this log size and bound."""
        bound = [0.4 if self.figure == 1 else 0.3, *[self.bias_bound] * 3]
        scenario = f"figure-{self.figure}"
        return OfflineBiasedBanditEnv(scenario, offline_counts=self.offline_size, bias_bound=bound, horizon=HORIZON)


FIGURE_1 = [Setting(1, 10_000, tenths / 10) for tenths in range(1, 7)]
FIGURE_2A = [Setting(2, size, 0.1) for size in (1000, 2000, 3000)]
FIGURE_2B = [Setting(2, size, 0.3) for size in (1000, 2000, 3000)]


class Claim(NamedTuple):
    """A sentence of the paper, and whether our numbers bear it out."""

    claim: str
    holds: bool
    evidence: str


class Reproduction(NamedTuple):
    """The outcome of `reproduce`."""

    results: dict[Setting, Runs]
    pair: dict[str, Runs]  # on the instances P and Q of Proposition 3.1
    claims: list[Claim]

    def document(self) -> dict[str, object]:
        """The mean regrets and the claims, for JSON."""
        rows = []
        for setting, result in self.results.items():
            for agent in AGENTS:
                mean, error, _, _ = estimate(result.regret[agent])
                rows.append({**setting._asdict(), "agent": agent, "mean_regret": mean, "standard_error": error})
        return {"regret": rows, "claims": [claim._asdict() for claim in self.claims]}

    def report(self) -> Report:
        """The mean regrets beside the theorems' bounds, and each claim with its evidence."""
        rows = []
        for setting, result in self.results.items():
            estimates = [estimate(result.regret[agent]) for agent in AGENTS]
            regrets = [f"{regret.mean:,.1f} ± {regret.high - regret.mean:.1f}" for regret in estimates]
            bounds = [f"{bound:,.1f}" for bound in regret_bounds(setting)]
            rows.append([f"{setting.figure}", f"{setting.offline_size:,}", f"{setting.bias_bound}", *regrets, *bounds])
        lines = []
        for claim in self.claims:
            lines += [f"{'holds' if claim.holds else 'differs':8}{claim.claim}", f"{'':10}{claim.evidence}"]
        table = Table(["Figure", "Log", "V", *AGENTS, "Lower", "Upper"], rows)
        title = f"Mean regret of {len(self.pair['P'].seeds):,} runs, with the 95% margin, and the bounds for min-ucb"
        return Report(title, [Section("", [table]), Section("", notes(lines))])


def reproduce(runs: int, seed: int, jobs: int) -> Reproduction:
    """Play every experiment of the paper, and check its claims."""
    whole_number("runs", runs, 2, MAX_RUNS)  # the claims need intervals
    agents = entrants(AGENTS)
    figures = {setting: Cell(setting.env(), agents, runs, seed) for setting in [*FIGURE_1, *FIGURE_2A, *FIGURE_2B]}
    # HUCB1 trusts the log, and UCB1 ignores it.
    envs = [OfflineBiasedBanditEnv(instance, horizon=HORIZON) for instance in theory.impossibility_pair(HORIZON)]
    cells = [Cell(env, entrants("hucb1,ucb1"), runs, seed) for env in envs]
    study = Study([*figures.values(), *cells])
    study.play(jobs, progress="Figures")
    results = {setting: study.runs[cell] for setting, cell in figures.items()}
    pair = {name: study.runs[cell] for name, cell in zip("PQ", cells, strict=True)}
    return Reproduction(results, pair, _check_claims(results, pair))


def regret_bounds(setting: Setting) -> tuple[float, float]:
    """Theorem 4.7 for C = 1 and p = 1/2 at its best ε, and equation (30)."""
    instance = setting.env().instance
    lower = max(theory.regret_lower_bound(instance, HORIZON, epsilon=step / 100) for step in range(1, 101))
    return lower, theory.regret_upper_bound(instance, HORIZON)


def _check_claims(results: dict[Setting, Runs], pair: dict[str, Runs]) -> list[Claim]:
    def means(agent: str, settings: Iterable[Setting]) -> str:
        return f"{agent} " + ", ".join(f"{results[setting].regret[agent].mean():,.0f}" for setting in settings)

    def below(agent: str, others: Iterable[str], settings: Iterable[Setting]) -> bool:
        return all(results[setting].compare(agent, other).high < 0 for other in others for setting in settings)

    def change(agent: str, first: Setting, second: Setting) -> Estimate:
        return estimate(results[second].regret[agent] - results[first].regret[agent])

    def steady(settings: list[Setting]) -> bool:
        regrets = [results[setting].regret["min-ucb"].mean() for setting in settings]
        return bool(max(regrets) <= (1 + ALIGNED) * min(regrets))

    def aligns(text: str, settings: list[Setting]) -> Claim:
        excess = [results[s].regret["min-ucb"].mean() / results[s].regret["pure-ucb"].mean() - 1 for s in settings]
        evidence = "min-ucb against pure-ucb: " + ", ".join(f"{share:+.0%}" for share in excess)
        return Claim(text, all(abs(share) <= ALIGNED for share in excess), evidence)

    def outperforms(text: str, settings: list[Setting]) -> Claim:
        evidence = "; ".join(means(agent, settings) for agent in PAPER_AGENTS[:3])
        return Claim(text, below("min-ucb", PAPER_AGENTS[1:], settings), evidence)

    tight = FIGURE_1[:1]
    loose = FIGURE_1[2:]
    return [
        Claim(
            "Figure 1: with a small V, MIN-UCB and UCBS do well",
            below("min-ucb", ["pure-ucb", "hucb1"], tight) and below("ucbs", ["pure-ucb", "hucb1"], tight),
            "; ".join(means(agent, tight) for agent in PAPER_AGENTS),
        ),
        aligns("Figure 1: with a large V, MIN-UCB aligns with PURE-UCB", loose),
        Claim("Figure 1: a looser V then leaves MIN-UCB unaffected", steady(loose), means("min-ucb", loose)),
        Claim(
            "Figure 1: with a large V, UCBS and HUCB do worse than MIN-UCB",
            below("min-ucb", ["ucbs", "hucb1"], loose),
            "; ".join(means(agent, loose) for agent in ("ucbs", "hucb1")),
        ),
        outperforms("Figure 2a: MIN-UCB outperforms the others at every log size", FIGURE_2A),
        outperforms("Figure 2b: MIN-UCB outperforms the others at every log size", FIGURE_2B),
        Claim(
            "Figure 2a: with a small V, a larger log helps more",
            all(change("min-ucb", smaller, larger).high < 0 for smaller, larger in pairwise(FIGURE_2A)),
            means("min-ucb", FIGURE_2A),
        ),
        Claim(
            "Figure 2b: with a large V, the log's size matters little", steady(FIGURE_2B), means("min-ucb", FIGURE_2B)
        ),
        aligns("Figure 2b: with a large V, MIN-UCB aligns with PURE-UCB", FIGURE_2B),
        Claim(
            "Proposition 3.1: a policy that trusts the log wins on P and loses on Q",
            pair["P"].compare("hucb1", "ucb1").high < 0 < pair["Q"].compare("hucb1", "ucb1").low,
            "; ".join(
                f"{name}: hucb1 {result.regret['hucb1'].mean():,.0f}, ucb1 {result.regret['ucb1'].mean():,.0f}"
                for name, result in pair.items()
            ),
        ),
    ]
