import csv
import signal
import subprocess
import sys

import numpy as np
import pytest

import topodask as td
from topodask.skies.io import export

PAUSED_EXPORT = """
import select, sys, numpy as np, topodask as td
from topodask.skies.io import export

def blocks(skies):
    yield skies.alm.values[:1]
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0.05)[0]:  # a signal is handled only between calls
        pass
    yield skies.alm.values[1:]

export._blocks = blocks
td.export(td.as_skies(np.ones((2, 6), complex)), sys.argv[1], format="npy")
"""


def paused_export(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", PAUSED_EXPORT, path], **pipes)
    assert process.stdout.readline()
    return process


@pytest.fixture
def skies():
    return td.as_skies(np.ones((2, 6), complex), ["=1+1", "plain"])


def test_a_terminated_export_leaves_nothing(tmp_path):
    with paused_export(tmp_path / "new" / "folder") as process:
        assert list(tmp_path.rglob("alm.npy"))
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_the_next_export_clears_a_killed_one_but_no_live_one_and_no_users_folder(skies, tmp_path):
    (tmp_path / ".mine.partial").mkdir()
    with paused_export(tmp_path / "live") as live:
        with paused_export(tmp_path / "killed") as killed:
            killed.kill()
        td.export(skies, tmp_path / "next.npy")
        live.communicate(b"\n")
    assert np.load(tmp_path / "live" / "alm.npy").shape == (2, 6)
    assert {path.name for path in tmp_path.iterdir()} == {".mine.partial", "live", "next.npy"}


def test_a_file_that_appears_during_an_export_is_kept(skies, tmp_path, monkeypatch):
    def blocks(skies):
        (tmp_path / "skies.npy").write_text("mine")
        yield skies.alm.values

    monkeypatch.setattr(export, "_blocks", blocks)
    with pytest.raises(td.InputError, match="exists already"):
        td.export(skies, tmp_path / "skies.npy")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_label_is_no_formula(skies, tmp_path):
    td.export(skies.assign_coords({"@x": ("sample", [-1.5, 2])}), tmp_path / "out", format="npy")
    with (tmp_path / "out" / "skies.csv").open() as file:
        assert [(row["label"], row["'@x"]) for row in csv.DictReader(file)] == [
            ("'=1+1", "-1.5"),
            ("plain", "2.0"),
        ]
