"""Numbers and phrases that several reports share."""

import math
from collections.abc import Callable, Mapping

NO_BOUND = "without --bias-bound, V is infinite, and agents that heed V ignore the offline log"
WHAT_REGRET_IS = "Regret is the expected reward lost against always making the best choice, so lower is better."


def number(value: float, scale: float, sign: str = "") -> str:
    """`value` with the decimals that give `scale` three digits, and at least one."""
    decimals = min(max(1, 2 - math.floor(math.log10(scale))), 12) if scale > 0 else 1
    return f"{value:{sign},.{decimals}f}"


def interval(low: float, high: float, text: Callable[[float], str]) -> str:
    return "n/a" if math.isnan(high) else f"{text(low)} to {text(high)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in settings.items())


def heading_of(key: str) -> str:
    """As "Offline counts" for offline_counts. An agent's option stays as it is written."""
    return key.replace("_", " ").capitalize() if key.isidentifier() else key


def describe_versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{library} {version}" for library, version in versions.items())


def named(*arms: str) -> str:
    return ", ".join(f"“{arm}”" for arm in arms[:10]) + (", …" if len(arms) > 10 else "")


def quoted_arm(arm: str) -> str:
    return '"{}"'.format(arm.replace('"', '""')) if {",", '"'} & set(arm) else arm


def probability_text(probability: float) -> str:
    if math.isnan(probability):
        return "n/a"
    if probability < 0.005:
        return "<1%"
    if probability > 0.995:
        return ">99%"
    return f"{probability:.0%}"


def amount(difference: float, is_of_rates: bool) -> str:
    """A difference of two means, to two digits. One of rates is in percentage points."""
    return f"{100 * difference:.2g} points" if is_of_rates else f"{difference:.2g}"
