"""Install the project with all its extras, then run every check. Other arguments go to pytest.

With --quick, only ruff and the tests that are not marked as slow are run.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from _environment import ROOT, TORCH, call, install
from manual import build_site

QUICK = ["-m", "not slow"]

if __name__ == "__main__":
    install("[rl,minari,cluster,docs,dev]", TORCH)
    call("ruff", "check", cwd=ROOT)
    call("ruff", "format", "--check", cwd=ROOT)
    if "--quick" not in sys.argv:
        with ThreadPoolExecutor() as beside:
            types = beside.submit(call, "mypy", cwd=ROOT)
            call("lint-imports", cwd=ROOT)
            build_site()
            types.result()
    arguments = [part for given in sys.argv[1:] for part in (QUICK if given == "--quick" else [given])]
    call("pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal", *arguments, cwd=ROOT)
