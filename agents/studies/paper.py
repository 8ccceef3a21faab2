"""The experiments of Cheung and Lyu (ICML 2024, Section 5), and that section's claims checked against them."""

from collections.abc import Iterable
from typing import NamedTuple

from agents.benchmark import Result, benchmark
from agents.reporting.progress import with_progress
from agents.results.statistics import Estimate, estimate
from offline_bandit_env import Instance, OfflineBiasedBanditEnv, theory

HORIZON = 10_000
PAPER_AGENTS = ("min-ucb", "pure-ucb", "ucbs", "hucb1")
AGENTS = (*PAPER_AGENTS, "ucb1", "thompson")
# The text's "aligns" and "does not significantly impact" are read as: within this share.
ALIGNED = 0.1


class Setting(NamedTuple):
    figure: int
    offline_size: int
    bias_bound: float  # of the three worse arms

    def env(self) -> OfflineBiasedBanditEnv:
        bound = [0.4 if self.figure == 1 else 0.3, *[self.bias_bound] * 3]
        scenario = f"figure-{self.figure}"
        return OfflineBiasedBanditEnv(scenario, offline_counts=self.offline_size, bias_bound=bound, horizon=HORIZON)


FIGURE_1 = [Setting(1, 10_000, tenths / 10) for tenths in range(1, 7)]
FIGURE_2A = [Setting(2, size, 0.1) for size in (1000, 2000, 3000)]
FIGURE_2B = [Setting(2, size, 0.3) for size in (1000, 2000, 3000)]


class Claim(NamedTuple):
    claim: str
    holds: bool
    evidence: str


def run_figures(runs: int, seed: int, jobs: int) -> dict[Setting, Result]:
    settings = [*FIGURE_1, *FIGURE_2A, *FIGURE_2B]
    results = (benchmark(setting.env(), AGENTS, runs, seed, jobs) for setting in settings)
    return dict(zip(settings, with_progress(results, len(settings), "Figures"), strict=True))


def run_impossibility(runs: int, seed: int, jobs: int) -> dict[str, Result]:
    """HUCB1, which trusts the log, and UCB1, which ignores it, on the pair of Proposition 3.1."""

    def play(pair: Instance) -> Result:
        env = OfflineBiasedBanditEnv(lambda _: pair, horizon=HORIZON)
        return benchmark(env, ["hucb1", "ucb1"], runs, seed, jobs)

    return dict(zip("PQ", map(play, theory.impossibility_pair(HORIZON)), strict=True))


def regret_bounds(setting: Setting) -> tuple[float, float]:
    """Theorem 4.7 for C = 1 and p = 1/2 at its best ε, and equation (30)."""
    instance = setting.env().instance
    lower = max(theory.regret_lower_bound(instance, HORIZON, epsilon=step / 100) for step in range(1, 101))
    return lower, theory.regret_upper_bound(instance, HORIZON)


def check_claims(results: dict[Setting, Result], pair: dict[str, Result]) -> list[Claim]:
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

    tight, loose = FIGURE_1[:1], FIGURE_1[2:]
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
            all(change("min-ucb", *FIGURE_2A[step : step + 2]).high < 0 for step in (0, 1)),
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
