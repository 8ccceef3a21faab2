"""The pages are run as they stand, each in an empty folder. A text block is the output of the block before it."""

import doctest
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The figures of one depend on the processor, and those of the other on NumPy's version.
FIGURES_VARY = [ROOT / "docs/tutorials/rl.md", ROOT / "docs/tutorials/experiment.md"]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def blocks(page):
    return [block for block in BLOCK.findall(page.read_text(encoding="utf-8")) if block[0] != "math"]


def run_shell(code):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        code = code.replace("8786", str(unused.getsockname()[1]))
    # The test command is what runs this test.
    code = re.sub(r"python3 scripts/test\.py.*", "", code).replace("scripts/", f'"{ROOT}"/scripts/')
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = subprocess.Popen(["bash", "-e", "-c", code], env=variables, start_new_session=True)
    try:
        assert shell.wait(timeout=400) == 0, code
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def name_of(page):
    return str(page.relative_to(ROOT))


def is_shown_right(shown, printed, page):
    """Three dots stand for any text that the page leaves out."""
    if page in FIGURES_VARY:
        shown, printed = (re.sub(r"[-+\d.,]*\d|─+", "0", text) for text in (shown, printed))
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
@pytest.mark.slow
def test_every_code_block_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, title, code in blocks(page):
        printed = capfd.readouterr().out
        if title:
            Path(title).write_text(code, encoding="utf-8")
        elif language == "text":
            assert is_shown_right(code, printed, page), printed
        elif language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            assert language == "sh"
            run_shell(code)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_file_to_save_is_named_in_the_text(page):
    """Neither GitHub nor the site shows a block's title."""
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert [title for _, title, _ in blocks(page) if title and f"`{title}`" not in text] == []
