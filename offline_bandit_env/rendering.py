"""The state of an episode for a person to look at. It shows the true means."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offline_bandit_env.checks import Floats

MAX_LABELLED_ARMS = 24


class Scene(NamedTuple):
    """What an env renders. Each sequence, and each array of the info, holds one value per arm."""

    title: str
    arms: Sequence[str]
    true_means: Floats
    pulls: Sequence[int]
    totals: Sequence[float]  # of the online rewards
    info: Mapping[str, Floats]

    def text(self) -> str:
        rows = [("arm", "true mean", "pulls", "online mean", "log size", "log mean", "V")]
        for arm, name in enumerate(self.arms):
            pulls = self.pulls[arm]
            logged = self.info["offline_counts"][arm]
            online = f"{self.totals[arm] / pulls:.4g}" if pulls else "-"
            offline = f"{self.info['offline_sample_means'][arm]:.4g}" if logged else "-"
            bound = f"{self.info['bias_bound'][arm]:.4g}"
            rows.append((name, f"{self.true_means[arm]:.4g}", f"{pulls:,}", online, f"{logged:,}", offline, bound))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([self.title, *("  ".join(map(str.rjust, row, widths)) for row in rows)]) + "\n"

    def image(self) -> NDArray[np.uint8]:
        # Imported here because most envs never draw, and Matplotlib is slow to load.
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6.4, 4.8), dpi=100, layout="constrained")
        means, counts = figure.subplots(2, sharex=True, height_ratios=[2, 1])
        arms = np.arange(len(self.arms))
        logged = np.flatnonzero(self.info["offline_counts"])
        bounds = np.nan_to_num(self.info["bias_bound"][logged], posinf=np.nan)
        means.errorbar(logged - 0.15, self.info["offline_sample_means"][logged], bounds, fmt="s", label="log ± V")
        tried = np.flatnonzero(self.pulls)
        means.plot(tried + 0.15, np.take(self.totals, tried) / np.take(self.pulls, tried), "o", label="online")
        means.plot(arms, self.true_means, "k_", markersize=18, label="true")
        means.set(title=self.title, ylabel="Mean reward")
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        counts.bar(arms, self.pulls, color="tab:orange")
        counts.set(ylabel="Pulls", ylim=(0, max(1, *self.pulls) * 1.05))
        if len(arms) <= MAX_LABELLED_ARMS:
            counts.set_xticks(arms, [name[:16] for name in self.arms], parse_math=False)
        image, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
        return np.frombuffer(image, dtype=np.uint8).reshape(height, width, 4)[..., :3].copy()
