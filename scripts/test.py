"""Install the project with all its extras, then run every check. Other arguments go to pytest.

With --quick, only ruff and the tests that are not marked as slow are run.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from _environment import ROOT, TORCH, call, install
from manual import build_site

QUICK = ["-m", "not slow"]


def check_types_and_manual() -> None:
    call("lint-imports", "--no-logo", cwd=ROOT)
    call("mypy", cwd=ROOT)
    build_site()


if __name__ == "__main__":
    install("[rl,minari,cluster,docs,dev]", TORCH)
    call("ruff", "check", cwd=ROOT)
    call("ruff", "format", "--check", cwd=ROOT)
    arguments = [part for given in sys.argv[1:] for part in (QUICK if given == "--quick" else [given])]
    with ThreadPoolExecutor() as beside:
        checks = None if "--quick" in sys.argv else beside.submit(check_types_and_manual)
        call("pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal", *arguments, cwd=ROOT)
    if checks and checks.exception():
        sys.exit("The tests passed, but the check of the imports, the types or the manual failed, as shown above.")
