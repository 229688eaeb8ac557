"""What every test run has: a cache and a state folder of its own, and in CI no unexpected skip."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[1]
CAMB_KINDS = ("distances", "transfer")  # the slow entries, which alone are kept between runs
KEPT_SECONDS = 86400


def kept_folder():
    """Where runs keep CAMB's output. Its name changes with the source and the libraries that make that."""
    package = ROOT / "topodask"
    used = ("cosmology/*.py", "sphere/harmonics.py", "sphere/fields.py", "cache.py", "versions.py")
    sources = sorted(path for pattern in used for path in package.glob(pattern))
    key = [path.read_bytes() for path in sources] + [version(name) for name in ("camb", "numpy", "scipy")]
    return ROOT / ".test_cache" / hashlib.sha256(repr(key).encode()).hexdigest()[:16]


KEPT = kept_folder()

# As topodask sets it, since tests import Keras first. Otherwise a worker would round unlike this process.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # the tests are the same on a machine with a GPU

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def copy_camb_entries(source, target):
    for kind in CAMB_KINDS:
        with contextlib.suppress(OSError):  # what is not copied is computed
            shutil.copytree(source / kind, target / kind, dirs_exist_ok=True)


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return  # xdist's workers inherit the environment, as subprocesses do
    own = Path(tempfile.mkdtemp(prefix="topodask-tests-"))
    os.environ.update(TOPODASK_CACHE=str(own / "cache"), TOPODASK_STATE=str(own / "state"))
    copy_camb_entries(KEPT, own / "cache")

    @config.add_cleanup
    def keep_camb_entries():
        if kept_folder() == KEPT:  # an edit during the run would mix two physics
            copy_camb_entries(own / "cache", KEPT)
        shutil.rmtree(own, ignore_errors=True)
        for other in KEPT.parent.glob("*"):
            if other != KEPT and time.time() - other.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(other, ignore_errors=True)


def fail_if_unexpected_skip(report):
    """$TOPODASK_TEST_SKIPS, where it is set, lists the only reasons to skip, one a line."""
    expected = os.environ.get("TOPODASK_TEST_SKIPS")
    if expected is not None and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1].removeprefix("Skipped: ")
        if reason not in expected.splitlines():
            report.outcome, report.longrepr = "failed", f"Unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_unexpected_skip((yield))


@pytest.fixture(scope="session")
def shared():
    """The folder of outside reference values and real skies, which users do not have."""
    folder = ROOT.parent / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def threads_for_a_cluster(monkeypatch):
    """A command runs on Dask's threads, and starts no cluster."""
    stand_in = contextlib.nullcontext(SimpleNamespace(dashboard_link="none"))
    monkeypatch.setattr("topodask.cluster.connect.connect", lambda cluster, out: stand_in)


@pytest.fixture
def first_physics(monkeypatch):
    """For what format 1 does by itself. Its files hold that version, to which nothing is added otherwise."""
    monkeypatch.setattr("topodask.versions.PHYSICS_VERSION", 1)
