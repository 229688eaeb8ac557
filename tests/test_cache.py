import subprocess
import sys

import numpy as np
import pytest

from topodask.cache import cached_arrays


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
