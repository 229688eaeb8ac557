"""Every public name documents its parameters, and has an example that runs."""

import doctest
import inspect
import re

import pytest

import topodask as td

PUBLIC = [name for name in td.__all__ if not name.endswith("Error") and name != "plot"]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_described(name):
    public = getattr(td, name)
    text = inspect.getdoc(public)
    assert "Examples\n--------" in text
    if inspect.isclass(public) and "Attributes\n" in text:
        return  # a result, which users do not make
    section = re.split(r"\n\n\w+\n-+\n", text.partition("Parameters\n----------\n")[2])[0]
    described = re.findall(r"\w+", " ".join(re.findall(r"^\S.*", section, re.MULTILINE)))
    assert sorted(described) == sorted(inspect.signature(public).parameters)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(td, name), name, globs={"td": td}):
        runner.run(example)
    assert runner.tries
    assert not runner.failures
