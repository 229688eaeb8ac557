"""pyproject.toml, constraints.txt, environment.yml and the source agree on what topodask needs."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def ranges(lines):
    return {canonicalize_name(each.name): each.specifier for each in map(Requirement, lines)}


DECLARED = ranges(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["networks"])


def test_every_library_that_is_imported_is_declared():
    modules = set()
    for path in ROOT.glob("topodask/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    libraries = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"topodask"}
    provided = {
        library
        for library, packages in packages_distributions().items()
        if DECLARED.keys() & map(canonicalize_name, packages)
    }
    assert not libraries - provided - DECLARED.keys()


def test_each_library_has_a_floor_and_a_pin_in_its_range():
    pins = ranges(line for line in (ROOT / "constraints.txt").read_text().splitlines() if line[0] != "#")
    for name, allowed in DECLARED.items():
        (pin,) = pins[name]
        assert pin.version in allowed, name
        assert ">=" in str(allowed), name


def test_all_ask_for_one_python():
    python = (ROOT / ".python-version").read_text().strip()
    assert PROJECT["requires-python"] == f">={python}"
    assert f"python={python}" in yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
