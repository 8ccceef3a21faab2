import dataclasses
import doctest
import inspect
import re

import pytest
import surface

from offline_bandit_env import ControlInstance


def public_callables():
    for module in surface.MODULES:
        for name, value in surface._exports(module):
            if callable(value) and name not in (*surface.NOT_CALLED, "Transitions"):  # whose fields have comments
                yield value, f"{module}.{name}"
            for member, found in surface._members(value):
                if inspect.isfunction(found) or inspect.ismethod(found):
                    yield found, f"{module}.{name}.{member}"


PATHS = list(public_callables())
CALLABLES = dict(PATHS)  # an inherited method appears once


def documented(value):
    section = inspect.cleandoc(inspect.getdoc(value) or "").partition("\nArgs:\n")[2].partition("\n\n")[0]
    fields = [field.name for field in dataclasses.fields(value)] if value is ControlInstance else []  # with comments
    return fields or re.findall(r"^ {4}\**(\w+): \S", section, re.MULTILINE)


def documented_elsewhere(value):
    """In the text, by a base class, or by a public function or class that the docstring names in backticks."""
    named = re.findall(r"`([\w.]+)`", inspect.getdoc(value))
    siblings = [other for other, path in PATHS if any(path.endswith(f".{name}") for name in named)]
    others = *getattr(value, "__mro__", ())[1:], *siblings
    in_words = re.findall(r"`(\w+)`", " ".join(inspect.getdoc(other) or "" for other in (value, *siblings)))
    return {*in_words, *(name for other in others for name in documented(other))}


@pytest.mark.parametrize("value", CALLABLES, ids=CALLABLES.values())
def test_each_parameter_is_documented_in_order_or_elsewhere(value):
    assert inspect.getdoc(value)
    parameters = [name for name in inspect.signature(value).parameters if name != "self" and name[0] != "_"]
    own = documented(value)
    assert own == [name for name in parameters if name in own or name not in documented_elsewhere(value)]


def test_the_examples_show_their_true_output():
    runner = doctest.DocTestRunner(verbose=False)
    for value, name in CALLABLES.items():
        runner.run(doctest.DocTestParser().get_doctest(inspect.getdoc(value), {}, name, None, None))
    assert runner.tries > 0
    assert runner.failures == 0
