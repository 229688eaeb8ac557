import subprocess
import sys

import pytest

from topodask.files import atomic_path


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")

    def fail():
        with atomic_path(tmp_path / "file") as temporary:
            temporary.write_text("new")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_work_past_a_cap_on_address_space_is_refused():
    tilted = "--L 0.9 --alpha 77 --beta 68 --gamma 13 --lmax 100 --fields TE"
    script = f'ulimit -v 4000000; exec "$0" -m topodask covariance E1 {tilted}'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True, timeout=120)
    assert done.stderr.endswith("GB of memory, and the limit is 4.1 GB\n")
