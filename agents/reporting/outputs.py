"""The folder that a benchmark leaves."""

from pathlib import Path

from agents.reporting.events import write_events
from agents.reporting.plots import encode_figure, regret_figure
from agents.reporting.report import Entry, write_report
from agents.reporting.tables import caption
from agents.results.outcome import FILE_NAME, Outcome, encode_result
from agents.storage import new_run_folder, write_atomically


def save_run(result: Outcome, out: Path, command: str | None = None) -> Path:
    """Save into a new numbered folder under `out`, the numbers first. Returns that folder."""
    folder = new_run_folder(out)
    write_atomically(folder / FILE_NAME, encode_result(result))
    write_atomically(folder / "regret.png", encode_figure(regret_figure(result), "png"))
    write_events(result, folder / "tensorboard")
    write_report(folder, caption(result), [Entry({}, FILE_NAME, result)], command or _as_python(result))
    return folder


def _as_python(result: Outcome) -> str:
    arguments = {name: f"{name}={value!r}" for name, value in result.settings.items()}
    wrapped = (
        [f"# It was wrapped in {', then '.join(result.settings['wrappers'])}"] if arguments.pop("wrappers", "") else []
    )
    run = [arguments.pop(name) for name in ("runs", "seed", "batch")]
    options = {label: record.options for label, record in result.records.items()}
    return "\n".join(
        [
            f"env = gymnasium.make('OfflineBiasedBandit-v0', {', '.join(arguments.values())})",
            *wrapped,
            f"agents.benchmark.benchmark(env, {list(options)}, {', '.join(run)})",
            *(f"# {label!r} had the options {given}" for label, given in options.items() if given),
        ]
    )
