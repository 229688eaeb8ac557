import json

import matplotlib.image
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import topodask as td
from topodask.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(main, ["covariance", *line.split()])


def test_netcdf_holds_the_matrix_its_labels_and_its_divergences(command):
    result = command("e7 --L 0.8 --LAy -0.1 L2x=0.2 --observer 0 -0.1 0 --lmax 4 --fields TE --out é.nc")
    assert result.exit_code == 0, result.output
    space = td.manifold("E7", L=0.8, LAy=-0.1, L2x=0.2, observer=(0, -0.1, 0))
    forward, reverse = td.kl_divergence(space, lmax=4, fields="TE")
    with xr.open_dataset("é.nc", auto_complex=True) as stored:
        xr.testing.assert_allclose(stored.covariance, td.covariance(space, lmax=4, fields="TE"))
        assert td.Manifold.from_dict(json.loads(stored.covariance.attrs["manifold"])) == space
        assert (stored.kl_forward, stored.kl_reverse) == pytest.approx((forward, reverse))
    assert f"{forward:.4g}" in result.output
    assert matplotlib.image.imread("é.png").std() > 0.05


def test_npy_is_in_cmbtopologys_order(command, shared, tmp_path):
    reference = np.load(shared / "reference" / "e2.npz")
    case = json.loads(str(reference["case"]))
    (tmp_path / "cosmology.yaml").write_text(json.dumps(case["cosmology"]))
    (tmp_path / "e2.yaml").write_text(json.dumps({"name": "E2", **case["manifold"]}))
    assert command("e2.yaml --cosmology cosmology.yaml --lmax 8 --normalize --out e2.npy").exit_code == 0
    deviation = np.sqrt(np.repeat(reference["cl"][2:9], 2 * np.arange(2, 9) + 1))
    assert abs(np.load("e2.npy") - reference["covariance"] / np.outer(deviation, deviation)).max() < 0.015


def test_own_generators_come_from_a_file_and_nothing_is_written_unasked(command, tmp_path):
    (tmp_path / "mine.yaml").write_text("generators: [[0.9, 0, 0], [0, 0.9, 0], [0, 0, 9e-1]]")
    assert (
        command("mine.yaml --lmax 4").output.splitlines()[1]
        == command("E1 --L=0.9 --lmax 4").output.splitlines()[1]
    )
    assert [path.name for path in tmp_path.iterdir()] == ["mine.yaml"]


def test_files_are_replaced_only_on_request(command, tmp_path):
    (tmp_path / "c.png").write_text("mine")
    assert "exists already" in command("E18 --lmax 2 --out c.npy").output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert command("E18 --lmax 2 --normalize --out c.npy --overwrite").exit_code == 0
    np.testing.assert_allclose(np.load("c.npy"), np.eye(5), atol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("E19 --L 1", "allowed: E1"),
        ("E3 --L 1 --Ly 2", "parameter of E3"),
        ("E1 --L -1", "L (in L_LSS) must be"),
        ("E1 --L", "with its value"),
        ("E1 0.5", "with its value"),
        ("E1 --L 1 --L 2", "twice"),
        ("E1 --L 1 --lmax 101 --out c.nc", "from 2 to 100"),
        ("E1 --L 1 --out c.txt", ".nc, .npy"),
        ("E1 --L 1 --out absent/c.nc", "does not exist"),
        ("E1 --L 1 --normalize", "--out"),
        ("E1 --L 1 --cosmology absent.ini", "absent.ini"),
        ("absent.yaml", "cannot read"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, tmp_path, line, message):
    result = command(line)
    assert result.exit_code == 1
    assert message in result.output
    assert len(result.output.splitlines()) == 1
    assert not list(tmp_path.iterdir())
