"""The pages are run as they stand, each in an empty folder. A text block is the output of the block before it."""

import doctest
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import pytest
from _tables import PAGES_WITH_EXCERPTS, with_excerpts

from agents import make_agent
from agents.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```\n+(?=([^\n]*))', re.MULTILINE | re.DOTALL)
TOLERANCE = re.compile(r"(?:These figures|The figures of `(.+?)`) may differ by up to (\d+)")
NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
OUR_COMMANDS = re.compile(r"(offline-bandit [^\n|&;$]*\n)+")
# The test command has installed everything and runs this test, and TensorBoard would serve for ever.
NOT_RUN = re.compile(r"(?m)^(python3 scripts/test\.py|pip install|tensorboard).*\n")


def blocks(page):
    return [block for block in BLOCK.findall(page.read_text(encoding="utf-8")) if block[0] != "math"]


def run_command(line):
    """In this process, as its start would take longer than most commands."""
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(line)[1:])
    assert stop.value.code == 0, line


def run_shell(code):
    if OUR_COMMANDS.fullmatch(code):
        for line in code.splitlines():
            run_command(line)
        return
    with socket.create_server(("127.0.0.1", 0)) as unused:
        code = code.replace("8786", str(unused.getsockname()[1]))
    code = code.replace("scripts/", f'"{ROOT}"/scripts/')
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = subprocess.Popen(["bash", "-e", "-c", code], env=variables, start_new_session=True)
    try:
        assert shell.wait(timeout=400) == 0, code
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def name_of(page):
    return str(page.relative_to(ROOT))


def is_shown_right(shown, printed, next_line):
    """Three dots stand for any text that the page leaves out. Numbers are exact, unless it states a tolerance."""
    if stated := TOLERANCE.match(next_line):
        label, tolerance = stated[1] or "", int(stated[2])
        for row, found in zip(shown.splitlines(), printed.splitlines(), strict=False):
            if row.startswith(label) and NUMBER.sub("", row).split() == NUMBER.sub("", found).split():
                expected, numbers = ([*map(float, NUMBER.findall(line))] for line in (row, found))
                assert numbers == pytest.approx(expected, abs=tolerance), printed
                printed = printed.replace(found, row)
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots")
def test_every_code_block_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, title, code, next_line in blocks(page):
        printed = capfd.readouterr().out
        if title:
            Path(title).write_text(code, encoding="utf-8")
        elif language == "text":
            assert is_shown_right(code, printed, next_line), printed
        elif language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            assert language == "sh"
            run_shell(NOT_RUN.sub("", code))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_file_to_save_is_named_in_the_text(page):
    """Neither GitHub nor the site shows a block's title."""
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert [title for _, title, *_ in blocks(page) if title and f"`{title}`" not in text] == []


@pytest.mark.parametrize("page", PAGES_WITH_EXCERPTS, ids=name_of)
def test_every_excerpt_has_the_figures_of_its_full_table(page):
    text = page.read_text(encoding="utf-8")
    blanked = re.sub(r"(?<=\| )\d\.\d\d( [±(][^|]*)? (?=\|)", "", text)
    assert blanked != text
    assert with_excerpts(blanked) == text


@pytest.mark.parametrize("scenario", ["figure-2", "patchy", "misleading", "seasons"])
def test_the_script_of_min_ucb_pulls_the_same_arms_as_the_agent(scenario, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ((_, _, script, _),) = blocks(ROOT / "docs/agents/min-ucb.md")
    exec(script.partition("\nenv = ")[0], namespace := {})
    env = gym.make("OfflineBiasedBandit-v0", scenario=scenario, horizon=2000)
    agent = make_agent("min-ucb")
    observation, info = env.reset(seed=1)
    agent.reset(info, seed=1)
    arms = []
    for _ in range(2000):
        arms.append(agent.act(observation))
        agent.update(arms[-1], env.step(arms[-1])[1])
    assert namespace["min_ucb"](env, seed=1) == arms
