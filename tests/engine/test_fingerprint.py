import importlib
import sys

import pandas as pd
import pytest

from agents.compiler import fingerprint as fingerprints
from agents.compiler.fingerprint import Survey, fingerprint

PACKAGE = """
SCALE, CACHE = 2, {{}}
class Model:
    weight = {weight}
def make_index(bonus):
    return lambda arm: CACHE.setdefault(arm, SCALE * bonus * Model.weight)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def call(weight):
        (folder / "vendor.py").write_text(PACKAGE.format(weight=weight))
        sys.modules.pop("vendor", None)
        importlib.invalidate_caches()
        fingerprints.files_digest.cache_clear()
        return importlib.import_module("vendor")

    yield call
    sys.modules.pop("vendor", None)


def test_an_installed_class_is_not_followed_into_its_package():
    def table():
        return pd.DataFrame()

    assert set(Survey(table).code) == {table, pd, pd.DataFrame}


def test_installed_code_counts_by_its_files_constants_and_closures_but_not_its_caches(install):
    vendor = install(weight=1)
    first = fingerprint(vendor.make_index(1))
    vendor.make_index(1)(0)
    assert fingerprint(vendor.make_index(1)) == first
    assert fingerprint(vendor.make_index(2)) != first
    vendor.SCALE = 3
    assert fingerprint(vendor.make_index(1)) != first
    assert fingerprint(install(weight=1).make_index(1)) == first
    assert fingerprint(install(weight=2).make_index(1)) != first
