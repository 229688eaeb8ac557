import os
import subprocess
import sys
import time

import numpy as np
import pytest

from topodask.cache import cached_arrays, checkpoints_folder
from topodask.errors import InputError, TopodaskError
from topodask.learn.checkpoint import Checkpoint


def test_of_many_processes_one_computes(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    program = (
        "import os, time, numpy; from topodask.cache import cached_arrays\n"
        "print(cached_arrays('test', 1, lambda: time.sleep(0.5) or {'by': numpy.array(os.getpid())})['by'])"
    )
    runs = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in range(4)]
    answers = {int(run.communicate()[0]) for run in runs}
    assert len(answers) == 1
    assert answers <= {run.pid for run in runs}


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-30], lambda data: data[:500] + b"?" + data[501:], lambda _: b""]
)
def test_a_damaged_cache_entry_is_computed_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    cached_arrays("test", 1, lambda: {"values": np.zeros(200)})
    (entry,) = tmp_path.glob("test/*.npz")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached_arrays("test", 1, lambda: {"values": np.ones(200)})["values"].all()


def entry(key, value=0.0):
    """An entry of 80 kB, which holds `value` if it had to be computed."""
    return cached_arrays("test", key, lambda: {"values": np.full(10_000, value)})["values"][0]


FAILURES = {
    "read-only": "os.chmod('test', 0o555); os.getuid() or os.seteuid(65534)",  # root may write anywhere
    "full": "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))",
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_cache_that_takes_nothing_is_still_read_and_does_not_stop_the_work(tmp_path, monkeypatch, failure):
    monkeypatch.setenv("TOPODASK_CACHE", ".")
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o755)
    program = f"""
import os, resource, numpy
from topodask.cache import cached_arrays
entry = lambda key, value: cached_arrays('test', key, lambda: {{'x': numpy.full(1000, value)}})['x'][0]
entry(0, 1), entry(0, 1)
{FAILURES[failure]}
print(entry(0, 2), entry(1, 3), entry(1, 4))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "1 3 4\n"
    assert done.stderr.count("\n") == done.stderr.count("cannot write to the cache") == 1
    assert len(list((tmp_path / "test").iterdir())) == 1


def test_a_cache_that_cannot_be_made_does_not_stop_the_work(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path / "file" / "cache"))
    assert entry("a", 1) == 1


def test_a_cache_without_locks_works(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    monkeypatch.setattr("fcntl.flock", unsupported)
    assert [entry("a", 1), entry("a", 2)] == [1, 1]


def test_the_least_recently_used_go_first_and_only_our_own(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    monkeypatch.setenv("TOPODASK_CACHE_GB", "0.00025")  # three entries
    kept = [
        "test/" + "0" * 32 + ".npz",
        "checkpoints/mine/state.npz",
        f"checkpoints/cvnn-{'1' * 20}/state.npz",
    ]
    given_up = f"checkpoints/cvnn-{'2' * 20}/state.npz"
    for name, days in zip([*kept, given_up], [99, 99, 2, 99], strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(300_000))
        os.utime(tmp_path / name, (0, time.time() - days * 86_400))
    for key in "abcad":
        entry(key, 1)
        time.sleep(0.02)  # a file's time is coarse
    assert [entry(key, 2) for key in "acdb"] == [1, 1, 1, 2]
    assert len(list(tmp_path.glob("test/*.topodask.npz"))) == 3
    assert [name for name in [*kept, given_up] if (tmp_path / name).exists()] == kept


def test_an_entry_beyond_the_bound_pushes_no_other_out(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    monkeypatch.setenv("TOPODASK_CACHE_GB", "0.0001")
    entry("a", 1)
    assert cached_arrays("test", "large", lambda: {"values": np.ones(20_000)})["values"].all()
    assert entry("a", 2) == 1
    monkeypatch.setenv("TOPODASK_CACHE_GB", "lots")
    with pytest.raises(InputError, match="TOPODASK_CACHE_GB"):
        entry("a")


def test_many_processes_may_evict_each_others_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    monkeypatch.setenv("TOPODASK_CACHE_GB", "0.00002")
    program = (
        "import sys, numpy; from topodask.cache import cached_arrays\n"
        "for key in numpy.random.default_rng(int(sys.argv[1])).integers(6, size=150).tolist():\n"
        "    assert (cached_arrays('test', key, lambda: {'x': numpy.full(1000, key)})['x'] == key).all()"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", program, str(n)], stderr=subprocess.PIPE) for n in range(4)
    ]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * 4
    assert sum(path.stat().st_size for path in tmp_path.glob("test/*")) <= 20_000


def test_a_checkpoint_in_a_cache_that_takes_nothing_does_not_stop_a_training(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path / "file"))
    in_cache = Checkpoint(checkpoints_folder() / "training", np.ones(1))
    in_cache.save_if_due(dict)
    assert in_cache.restore() is None
    in_cache.remove()
    with pytest.raises(TopodaskError, match="cannot write the checkpoint"):
        Checkpoint(tmp_path / "file" / "chosen", np.ones(1)).save_if_due(dict)


def test_a_finished_training_removes_only_its_checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path, np.ones(1))
    checkpoint.save_if_due(dict)
    (tmp_path / "notes.txt").touch()
    checkpoint.remove()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
