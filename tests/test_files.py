import csv
import io
import subprocess
import sys

import pandas as pd
import pytest

from topodask.files import atomic_path, csv_text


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
    assert done.stderr.endswith("GB of memory, and the limit is 3.1 GB\n")  # less what the libraries map


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1", "\r=1", " =1"])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_csv_keeps_text_that_looks_like_a_formula_as_text(text, dtype):
    table = pd.DataFrame({text: pd.Series([text, "a=b"], dtype=dtype), "x": [-1.5, 2], "n": [-3, 4]})
    table.index = pd.Index([text, "plain"], name=text)
    before = table.copy()
    rows = list(csv.reader(io.StringIO(csv_text(table), newline="")))
    safe = f"'{text}"
    assert rows == [[safe, safe, "x", "n"], [safe, safe, "-1.5", "-3"], ["plain", "a=b", "2.0", "4"]]
    pd.testing.assert_frame_equal(table, before)


def test_csv_of_harmless_cells_is_what_pandas_writes():
    table = pd.DataFrame({"label": ["a", None, "c,d"], "p": [-1e-9, 0.123456789, float("nan")]})
    assert csv_text(table, index=False, float_format="%.6g") == table.to_csv(index=False, float_format="%.6g")


def test_a_carriage_return_starts_no_row():
    text = csv_text(pd.DataFrame({"note": ["a\r=1+1"]}), index=False)
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["note"], ["a\r=1+1"]]
