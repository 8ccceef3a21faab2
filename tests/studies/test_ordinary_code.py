"""Whichever way an agent's code reaches a setting, an edit is computed again and the same code is reused."""

import json
import os
import subprocess
import sys

import pytest

AGENT = """
class Mine:
    def reset(self, info, seed=None): pass
    def act(self, observation): return int(arm())
    def update(self, action, reward): pass
"""
# Each defines arm(), which gives ARM, or else an agent of its own that pulls it.
SOURCES = {
    "lambda_beside_it": "from types import SimpleNamespace as N\nC = N(arm=ARM, f=lambda t: 0.1)\narm = lambda: C.arm",
    "function_in_object": "from types import SimpleNamespace as N\nC = N(f=lambda: ARM)\ndef arm(): return C.f()",
    "bound_method": "class C:\n def __init__(s, a): s.a = a\n def get(s): return s.a\narm = C(ARM).get",
    "late_import": "def arm():\n from helper import CHOICE\n return CHOICE",
    "late_submodule": "def arm():\n from package import part\n return part.CHOICE",
    "module_in_object": "import helper\nclass C:\n def __init__(s): s.m = helper\ndef arm(): return C().m.CHOICE",
    "member_by_text": "import helper\ndef arm(): return getattr(helper, 'CHOICE')",
    "dict_of_attributes": "class D(dict): __getattr__ = dict.get\nC = D(arm=ARM)\ndef arm(): return C.arm",
    "strict_dict": "class D(dict): __getattr__ = dict.__getitem__\nC = D(arm=ARM)\ndef arm(): return C.arm",
    "decorator_object": (
        "import functools\nclass Plus:\n def __init__(s, f, n): functools.update_wrapper(s, f); s.n = n\n"
        " def __call__(s): return s.__wrapped__() + s.n\narm = Plus(lambda: 0, ARM)"
    ),
    "library_closure": "from stable_baselines3.common.utils import constant_fn\nF = constant_fn(ARM)\n"
    "def arm(): return F(0)",
    "setter": "class C:\n @property\n def a(s): return s._a\n @a.setter\n def a(s, v): s._a = v + ARM\n"
    "def arm():\n c = C(); c.a = 0\n return c.a",
    "seed_of_generator": "import numpy as np\nRNG = np.random.default_rng(ARM)\n"
    "def arm(): return RNG.bit_generator.seed_seq.entropy",
    "global_like_attribute": "import time\nreal = time.time()\ndef arm(): return (ARM).real",
    "data_class": "from dataclasses import *\n@dataclass(frozen=True)\nclass C:\n a: int = ARM\n"
    " b: list = field(default_factory=list)\ndef arm(): return C().a",
    "made_class": "import dataclasses\nC = dataclasses.make_dataclass('C', [], namespace={'a': lambda s: ARM})\n"
    "def arm(): return C().a()",
    "named_tuple": "import typing\nclass C(typing.NamedTuple):\n a: int = ARM\ndef arm(): return C().a",
    "abstract_class": "import abc, typing\nT = typing.TypeVar('T')\nclass C(abc.ABC, typing.Generic[T]):\n"
    " @classmethod\n def a(c): return ARM\ndef arm(): return C.a()",
    "logger": "import logging\nLOG = logging.getLogger(__name__)\ndef arm():\n LOG.debug('x')\n return ARM",
    "global_generator": "from random import choice, random\ndef arm(): return choice([ARM + 0 * random()])",
    "enumeration": "import enum\nclass E(enum.IntEnum):\n A = 5\n def a(s): return ARM\nC = E.A\narm = lambda: C.a()",
    "words": "WORDS = {'a', 'b', 'c', 'd'}\ndef arm(): return ARM * ('a' in WORDS) * ('a' in {'a', 'b', 'c'})",
    "list_in_itself": "L = [ARM]\nL.append(L)\ndef arm(): return L[1][0]",
    "cached": "import functools\n@functools.cache\ndef arm(): return ARM",
    "dispatch": "import functools\n@functools.singledispatch\ndef f(x): return ARM\ndef arm(): return f(1)",
    "frame": "import pandas as pd\nF = pd.DataFrame({'n': ['x'], 'a': [ARM]})\ndef arm(): return pd.concat([F]).a[0]",
    "plot": "import matplotlib.pyplot as plt, pandas as pd\ndef arm(): return ARM or 0 and plt.plot(pd.read_csv('a'))",
    "progress_bar": "from tqdm import tqdm, trange\ndef arm(): return sum(trange(ARM + 1, disable=True))",
    "network": "import torch\nNET = torch.nn.Linear(1, 1, bias=False)\ntorch.nn.init.constant_(NET.weight, ARM)\n"
    "@torch.no_grad()\ndef arm(): return NET(torch.ones(1)).item()",
    "unseeded_until_reset": "import numpy as np\narm = lambda: ARM\n" + AGENT + " " * 4 + "def __init__(self): "
    "self.rng = np.random.default_rng()",
    "decorated_learner": "from agents import learner\n@learner\ndef Mine(env, steps, seed):\n"
    " for _ in range(steps): env.reset(); env.step(ARM)",
    "decorated_policy": "from agents import joint_policy\n@joint_policy\ndef Mine(state, t, rng): return ARM",
}
# Each case is played twice: as part of the script, and from a module.
SCRIPT = """
def main():
    import importlib, json, pathlib, sys
    import polars as pl
    from agents.studies import run_suite

    sites = pl.DataFrame(dict(problem="p", site=[1, 1, 2, 2], arm=[*"abab"], n=30, mean=[1.0, 0] * 2, sd=1.0))
    found = {}
    for name in sys.argv[1:]:
        exec(pathlib.Path(f"case_{name}.py").read_text(), globals())
        for place, agent in [("script", Mine), ("module", importlib.import_module(f"case_{name}").Mine)]:
            suite = run_suite(sites, {"a": agent}, reference="uniform", horizon=2, runs=1, jobs=1, out=place + name)
            found.setdefault(name, []).append([suite.regret["a"][0] / 2, suite.settings["reused"]])
    print(json.dumps(found))

import agents.studies.pages
agents.studies.pages.write_suite_outputs = lambda *arguments: None  # drawing would take most of the time
main()
"""


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """What three processes found, of which the first had the arm 0 and the others the arm 1."""
    folder = tmp_path_factory.mktemp("code")
    (folder / "package").mkdir()
    found = []
    for call, arm in enumerate([0, 1, 1]):
        for name, source in SOURCES.items():
            text = source if "Mine" in source else f"{source}\n{AGENT}"
            (folder / f"case_{name}.py").write_text(text.replace("ARM", str(arm)))
        for file in ("helper.py", "package/part.py"):
            (folder / file).write_text(f"CHOICE = {arm}")
        command = [sys.executable, "-B", "-c", SCRIPT, *SOURCES]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": str(call)}, stdout=subprocess.PIPE
        )
        found.append(json.loads(done.stdout))
    return found


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.slow
def test_an_edited_agent_is_computed_again_and_an_unchanged_one_is_not(calls, name):
    assert [found[name] for found in calls] == [[[0, 0]] * 2, [[1, 0]] * 2, [[1, 2]] * 2]
