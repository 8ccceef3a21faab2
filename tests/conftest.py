import gc
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import importing_from
from hypothesis import settings

from agents.cli import main
from offline_bandit_env import read_log

# The tests run side by side, and torch's spinning threads would starve one another.
os.environ["OMP_NUM_THREADS"] = "1"
# Nor is a core free for a command's workers. The tests of workers ask for them.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
# Some tests kill a worker, which Dask may go on trying to reach, by default for half a minute.
os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "5s"
os.environ.update(importing_from(Path(__file__).parent / "startup"))
gc.set_threshold(100_000)  # as in a command: Numba and torch make millions of objects
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The manual's pages take longest, and at the end would leave the other cores idle."""
    items.sort(key=lambda item: item.path.name != "test_docs.py")


def pytest_pyfunc_call():
    """A changed variable starts new workers, and this one changes with each test."""
    del os.environ["PYTEST_CURRENT_TEST"]


@pytest.fixture
def blank_plots(monkeypatch):
    """For tests that look at no plot of a report, where drawing them would take most of the time."""
    monkeypatch.setattr("agents.benchmark.pages.encode_figure", lambda *_: b"")


@pytest.fixture
def always_compiled(monkeypatch):
    """The compiled loop takes runs however short, and the Gymnasium loop stays plain Python, to compare with."""
    monkeypatch.setenv("OFFLINE_BANDIT_COMPILE", "always")
    monkeypatch.setattr("agents.adapter.pays", lambda *_: False)


@pytest.fixture(autouse=True)
def compiled_where_that_is_tested(request):
    if request.path.parent.name == "engine" or "both_loops" in request.node.name:
        request.getfixturevalue("always_compiled")


@pytest.fixture
def cli(capsys):
    """Run `offline-bandit` in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return call


@pytest.fixture
def read(tmp_path):
    def call(text, encoding="utf-8", **options):
        path = tmp_path / "log [1].csv"
        path.write_bytes(text.encode(encoding))
        return read_log(path, **options)

    return call
