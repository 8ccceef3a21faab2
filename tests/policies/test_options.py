import pytest

from agents import agent_names, make_agent
from agents.storage import resolved_spec, upgraded_spec
from offline_bandit_env.checks import parse_spec


@pytest.mark.parametrize("spec", [*agent_names(), "min-ucb[level=log-t,level_scale=1e-05]", " ada-ucb[anytime=True] "])
def test_a_resolved_text_gives_every_option_and_the_same_agent(spec):
    name, given = parse_spec(spec)
    assert parse_spec(resolved_spec(spec)) == (name, vars(make_agent(name, **given)))


@pytest.mark.parametrize(
    ("spec", "version", "meant"),
    [
        ("auto-ucb", 2, {"rounds_left": False, "level_scale": 1, "ageing": 0, "new_arm_spread": 0}),
        ("auto-ucb", 3, {"rounds_left": True, "level_scale": 0.8, "ageing": 6, "new_arm_spread": 2}),
        ("ada-ucb", 1, {"rounds_left": False, "level_scale": 1}),
        ("ada-min-ucb[level_scale=2]", 3, {"rounds_left": False, "level_scale": 2, "guard": False}),
    ],
)
def test_what_a_text_meant_in_an_earlier_version(spec, version, meant):
    assert parse_spec(upgraded_spec(spec, version))[1] == {"anytime": False, **meant}
