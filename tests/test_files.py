import subprocess
import sys

import numpy as np
import pytest

from topodask import InputError
from topodask.errors import whole_number
from topodask.files import atomic_path, cached_arrays, read_yaml


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")

    def fail():
        with atomic_path(tmp_path / "file") as temporary:
            temporary.write_text("new")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_of_many_processes_one_computes(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path))
    program = (
        "import os, time, numpy; from topodask.files import cached_arrays\n"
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "study.yaml").write_text("é: 1e5\r\n0.10: a\r\nno: b\r\n", encoding)
    found = read_yaml(tmp_path / "study.yaml")
    assert list(found) == ["é", "0.10", "no"]
    assert whole_number("n", found["é"], 1) == 100_000


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: 1\na: 2", "line 2: 'a' is given twice"),
        (b"a:\n\tb: 1", "line 2"),
        (b"\xe9: 1", "save it as UTF-8"),
    ],
)
def test_ambiguous_yaml_names_the_cause(tmp_path, data, message):
    (tmp_path / "study.yaml").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "study.yaml")


def test_work_past_a_cap_on_address_space_is_refused():
    tilted = "--L 0.9 --alpha 77 --beta 68 --gamma 13 --lmax 100 --fields TE"
    script = f'ulimit -v 4000000; exec "$0" -m topodask covariance E1 {tilted}'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True, timeout=120)
    assert done.stderr.endswith("GB of memory, and the limit is 4.1 GB\n")
