import base64

import pytest

from topodask.report.canvas import Picture
from topodask.report.figure_files import RECORD, write_figures


@pytest.fixture
def write(tmp_path):
    """Writes figures with these contents, and returns what the folder then holds."""

    def write(**contents):
        write_figures(tmp_path / "report.html", [Picture(name, "", png) for name, png in contents.items()])
        return {path.stem: path.read_bytes() for path in (tmp_path / "figures").iterdir()}

    return write


def test_only_our_own_unchanged_figures_are_replaced_or_removed(write, tmp_path, caplog):
    write(redrawn=b"1", dropped=b"2", retouched=b"3", retouched_and_dropped=b"4")
    mine = {"mine": b"x", "copy": b"2", "retouched": b"y", "retouched_and_dropped": b"z", "taken": b"t"}
    for name, png in mine.items():
        (tmp_path / "figures" / f"{name}.png").write_bytes(png)
    for _ in range(2):
        assert write(redrawn=b"5", retouched=b"6", taken=b"7") == mine | {"redrawn": b"5"}
    assert "taken.png is not as topodask wrote it" in caplog.text


@pytest.mark.parametrize("record", [None, b"", b"[1]"])
def test_without_a_record_the_earlier_page_tells_and_nothing_is_removed(write, tmp_path, record):
    write(redrawn=b"one", dropped=b"two", retouched=b"three")
    (tmp_path / "figures" / "retouched.png").write_bytes(b"mine")
    images = [base64.b64encode(png) for png in (b"one", b"two", b"three")]
    (tmp_path / "report.html").write_bytes(
        b"".join(b'<img src="data:image/png;base64,%b">' % x for x in images)
    )
    (tmp_path / RECORD).unlink()
    if record is not None:
        (tmp_path / RECORD).write_bytes(record)
    assert write(redrawn=b"new", retouched=b"new") == {
        "redrawn": b"new",
        "dropped": b"two",
        "retouched": b"mine",
    }
