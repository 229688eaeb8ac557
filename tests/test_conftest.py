"""The test run's own guards, tried on a small project that has this conftest.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REMEMBERS = """
import os, pathlib

def test_through_the_cache():
    entry = pathlib.Path(os.environ["TOPODASK_CACHE"], "transfer", "entry")
    if not entry.exists():
        print("computed")
        entry.parent.mkdir(parents=True)
        entry.write_text(pathlib.Path("topodask/cosmology/delta.py").read_text())
    assert entry.read_text() == "right"
"""


@pytest.fixture
def project(tmp_path):
    for folder in ("tests", "topodask/cosmology"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path / "tests")
    return tmp_path


def run_tests(project, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "TOPODASK_TEST_SKIPS"}
    return subprocess.run(
        [sys.executable, "-m", "pytest", "--capture=no", "--continue-on-collection-errors", "tests"],
        cwd=project,
        env=inherited | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables,
        capture_output=True,
        text=True,
    ).stdout


def test_no_warm_cache_hides_a_change_in_the_physics(project):
    (project / "tests/test_it.py").write_text(REMEMBERS)
    (physics := project / "topodask/cosmology/delta.py").write_text("right")
    (users := project / "users-cache/transfer").mkdir(parents=True)
    (users / "entry").write_text("right")

    cold, warm = (run_tests(project, TOPODASK_CACHE=str(users.parent)) for _ in range(2))
    assert ["computed" in output for output in (cold, warm)] == [True, False]
    assert "1 passed" in warm
    physics.write_text("wrong")
    assert "1 failed" in run_tests(project, TOPODASK_CACHE=str(users.parent))


def test_a_skip_fails_unless_its_reason_is_listed(project):
    (project / "tests/test_module.py").write_text("import pytest\npytest.importorskip('no_such_library')")
    (project / "tests/test_it.py").write_text(
        "import pytest\n"
        "def test_listed(): pytest.skip('no GPU')\n"
        "def test_unlisted(): pytest.skip('no SLURM')\n"
        "@pytest.mark.skipif(True, reason='no browser')\n"
        "def test_marked(): pass\n"
    )
    assert " 4 skipped " in run_tests(project)
    strict = run_tests(project, TOPODASK_TEST_SKIPS="no GPU")
    assert " 1 failed, 1 skipped, 2 errors " in strict
    assert "Unexpected skip: no SLURM" in strict
