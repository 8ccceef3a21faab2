"""The state of an episode for a person to look at. It shows the true means."""

import numpy as np
from numpy.typing import NDArray

from offline_bandit_env.checks import Floats
from offline_bandit_env.instance import Instance

MAX_NAMED_ARMS = 24


def render_text(
    title: str, instance: Instance, offline_sample_means: Floats, pulled: list[int], totals: list[float]
) -> str:
    rows = [("arm", "true mean", "pulls", "online mean", "log size", "log mean", "V")]
    for arm, name in enumerate(instance.arms):
        pulls, logged = pulled[arm], instance.offline_counts[arm]
        online = f"{totals[arm] / pulls:.4g}" if pulls else "-"
        offline = f"{offline_sample_means[arm]:.4g}" if logged else "-"
        truth, bound = f"{instance.online_means[arm]:.4g}", f"{instance.bias_bound[arm]:.4g}"
        rows.append((name, truth, f"{pulls:,}", online, f"{logged:,}", offline, bound))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([title, *("  ".join(map(str.rjust, row, widths)) for row in rows)]) + "\n"


def render_image(
    title: str, instance: Instance, offline_sample_means: Floats, pulled: list[int], totals: list[float]
) -> NDArray[np.uint8]:
    # Imported here because most envs never draw, and Matplotlib is slow to load.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.8), dpi=100, layout="constrained")
    means, counts = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    arms, pulls = np.arange(len(instance.arms)), np.array(pulled)
    logged, tried = instance.offline_counts > 0, pulls > 0
    reach = np.where(np.isfinite(instance.bias_bound), instance.bias_bound, np.nan)
    means.errorbar(arms[logged] - 0.15, offline_sample_means[logged], reach[logged], fmt="s", label="log ± V")
    means.plot(arms[tried] + 0.15, np.array(totals)[tried] / pulls[tried], "o", label="online")
    means.plot(arms, instance.online_means, "k_", markersize=18, label="true")
    means.set(title=title, ylabel="Mean reward")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    counts.bar(arms, pulls, color="tab:orange")
    counts.set(ylabel="Pulls", ylim=(0, max(1, pulls.max()) * 1.05))
    if len(arms) <= MAX_NAMED_ARMS:
        counts.set_xticks(arms, [name[:16] for name in instance.arms], parse_math=False)
    image, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return np.frombuffer(image, dtype=np.uint8).reshape(height, width, 4)[..., :3].copy()
