"""Locks between nodes. Another node is played by its lock's file, since its kernel's lock need not show."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from topodask import locks
from topodask.locks import HeldError, Lock

THERE = "process 1 on another-node"


@pytest.fixture
def lock(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2)
    monkeypatch.setattr(locks, "_LEAST_PATIENCE_SECONDS", 0.1)
    return Lock(tmp_path / "lock")


@pytest.fixture
def no_kernel_locks(monkeypatch):
    def unsupported(*arguments):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr(fcntl, "fcntl", unsupported)
    monkeypatch.setattr(fcntl, "flock", unsupported)


def is_taken(lock):
    try:
        with lock.held():
            return True
    except HeldError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this kind of lock")
def test_it_is_a_byte_range_lock_which_gpfs_shows_everywhere(lock):
    program = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with lock.held():
        assert lock.holder() == f"process {os.getpid()} on {socket.gethostname()}"
        assert not is_taken(lock)  # not even by this process, and the look has not freed it
        refused = subprocess.run([sys.executable, "-c", program, lock.path], capture_output=True, text=True)
    assert f"Errno {errno.EAGAIN}" in refused.stderr
    assert (lock.holder(), is_taken(lock)) == (None, True)


@pytest.mark.parametrize("skew", [0, -3600, 3600])
def test_a_living_owner_on_another_node_keeps_it_whatever_its_clock(lock, skew, monkeypatch):
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.5)  # so that a busy machine cannot miss three
    lock.path.write_text(THERE)
    ended = threading.Event()

    def beat():
        while not ended.wait(0.05):
            os.utime(lock.path, (time.time() + skew,) * 2)

    threading.Thread(target=beat).start()
    try:
        with pytest.raises(HeldError, match=THERE), lock.held():
            pass
    finally:
        ended.set()
    assert lock.path.read_text() == THERE


def test_a_dead_owner_on_another_node_keeps_it_for_its_lease(lock):
    lock.path.write_text(THERE)
    written = lock.path.stat().st_mtime
    assert lock.holder() == THERE
    assert is_taken(lock)
    assert time.time() - written > locks.LEASE_SECONDS


def test_a_dead_owner_on_this_node_frees_it_at_once(lock):
    lock.path.write_text(f"process 1 on {socket.gethostname()}")
    assert lock.holder() is None


def test_it_works_where_the_kernel_has_no_locks(lock, no_kernel_locks):
    with lock.held():
        assert lock.holder()
        assert not is_taken(lock)
    assert (lock.holder(), is_taken(lock)) == (None, True)


@pytest.mark.parametrize(
    ("handler", "stop"), [("default_int_handler", signal.SIGINT), ("SIG_IGN", signal.SIGTERM)]
)
def test_an_owner_that_lost_it_stops_and_leaves_the_new_claim(lock, handler, stop):
    program = f"""
import pathlib, signal, sys, time
from topodask import locks
signal.signal(signal.SIGINT, signal.{handler})
locks.BEAT_SECONDS, path = 0.05, pathlib.Path(sys.argv[1])
with locks.Lock(path).held():
    path.write_text({THERE!r})
    time.sleep(60)
"""
    done = subprocess.run([sys.executable, "-c", program, lock.path], capture_output=True, text=True)
    assert done.returncode == -stop
    assert f"{THERE} took" in done.stderr
    assert lock.path.read_text() == THERE
