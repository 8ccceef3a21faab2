"""An agent's text, `name[option=value]`, and the options that it leaves unsaid."""

import dataclasses
import re
from collections.abc import Mapping

from agents.registry import make_agent

# By the format version in which they changed, the defaults before it. An option that came with that version has the
# value at which the agent plays as it did without it. Results and experiments share their version numbers.
_DEFAULTS_BEFORE: dict[int, dict[str, dict[str, object]]] = {
    3: {"auto-ucb": {"rounds_left": False, "level_scale": 1.0, "ageing": 0.0, "new_arm_spread": 0.0}},
    4: {name: {"rounds_left": False, "level_scale": 1.0} for name in ("ada-ucb", "ada-min-ucb")},
}


def parse_spec(spec: str) -> tuple[str, dict[str, object]]:
    """The name, and the options that the text gives."""
    match = re.fullmatch(r"([^\[\]]+)(?:\[([^\[\]]*)\])?", spec.strip(", "))
    if not match:
        raise ValueError(f"cannot read the agent {spec!r}; write name or name[option=value,option=value]")
    return match[1].strip(), dict(_option(text, spec) for text in (match[2] or "").split(",") if text)


def spec_text(name: str, options: Mapping[str, object]) -> str:
    """The inverse of `parse_spec`."""
    pairs = [f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in options.items()]
    return f"{name}[{','.join(pairs)}]" if pairs else name


def resolved_spec(spec: str) -> str:
    """A built-in policy's text with all its options in order, which no later change of a default can move."""
    name, options = parse_spec(spec)
    resolved = dataclasses.asdict(make_agent(name, **options))
    return spec_text(name, dict(sorted(resolved.items())))


def upgraded_spec(spec: str, version: int) -> str:
    """The resolved text of the policy that `spec` named in a document of that format version."""
    name, options = parse_spec(spec)
    return resolved_spec(spec_text(name, earlier_defaults(name, version) | options))


def earlier_defaults(name: str, version: int) -> dict[str, object]:
    """The agent's defaults in that format version, where they differ from today's."""
    defaults: dict[str, object] = {}
    for changed_in, before in _DEFAULTS_BEFORE.items():
        if version < changed_in:
            defaults = before.get(name, {}) | defaults
    return defaults


def _option(text: str, spec: str) -> tuple[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError(f"cannot read {text!r} in the agent {spec!r}; write option=value")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    try:
        return key, int(value) if value.lstrip("-").isdigit() else float(value)
    except ValueError:
        return key, value.strip("'\"")
