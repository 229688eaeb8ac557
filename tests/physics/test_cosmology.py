import json

import camb
import numpy as np
import pytest
from scipy.special import spherical_jn

import topodask as td
from topodask.physics.transfer import transfer_functions


def test_spectra_are_cambs_own_at_high_accuracy():
    parameters = camb.set_params(
        **td.Cosmology().to_dict(), lmax=100, DoLensing=False, NonLinear="NonLinear_none"
    )
    parameters.max_eta_k = 6000
    parameters.set_accuracy(AccuracyBoost=2.5, lAccuracyBoost=2.5, lSampleBoost=50)
    tt, ee, _, te = camb.get_results(parameters).get_unlensed_scalar_cls(100, "muK", raw_cl=True)[2:].T
    spectra = transfer_functions(td.Cosmology(), 100, "TE").spectra()[..., 2:]
    np.testing.assert_allclose(spectra[0, 0], tt, rtol=2e-3)
    np.testing.assert_allclose(spectra[1, 1], ee, rtol=5e-3)
    assert abs((spectra[0, 1] - te) / np.sqrt(tt * ee)).max() < 2e-3


def test_the_last_scattering_surface():
    assert td.Cosmology().lss_diameter == pytest.approx(27_739, abs=1)  # from an independent prototype


def test_transfer_functions_against_the_line_of_sight_integral():
    # CAMB's own table has zeros for ℓ ≥ 18 at the first two wavenumbers, which a cube of L = 0.5 holds.
    cosmology, ell = td.Cosmology(), np.arange(2, 21)[:, None]
    k = 4 * np.pi / cosmology.lss_diameter * np.sqrt([4, 5, 6])
    background = camb.get_background(camb.set_params(**cosmology.to_dict()))
    times = np.append(np.linspace(100, 600, 500), np.linspace(602, background.tau0 - 1e-3, 800))
    sources = background.get_time_evolution(k, times, ["T_source"])[..., 0]
    expected = np.trapezoid(
        sources * spherical_jn(ell[..., None], k[:, None] * (background.tau0 - times)), times
    )
    found = transfer_functions(cosmology, 20).at(k)[0, 2:] / np.sqrt(cosmology.primordial_power(k)) / 2.7255e6
    assert abs(expected[16, 1]) > 8e-4
    np.testing.assert_allclose(found, expected, atol=3e-5, rtol=2e-3)


@pytest.mark.parametrize("value", [-1, np.nan, "high", True, 6732])
def test_a_bad_parameter_is_named(value):
    with pytest.raises(td.InputError, match="H0 must be a finite number, at least 20, at most 150"):
        td.Cosmology(H0=value)


def test_an_unknown_parameter_suggests_the_nearest():
    with pytest.raises(td.InputError, match="did you mean 'ombh2'"):
        td.Cosmology.from_dict({"ombh": 0.02})


def power_law(k):
    return np.column_stack([k, td.Cosmology().primordial_power(k)])


def test_a_tabulated_power_law_is_the_power_law(tmp_path):
    rows = "".join(f"{k:.17g}\t{power:.17g}\r\n" for k, power in power_law(np.geomspace(1e-6, 1, 9)))
    (tmp_path / "spectre é.txt").write_text(f"\ufeff# k P\r\n{rows}", "utf-8")
    tabulated = td.Cosmology(primordial=tmp_path / "spectre é.txt")
    assert td.Cosmology.from_dict(json.loads(json.dumps(tabulated.to_dict()))) == tabulated
    torus = td.manifold("E1", L=0.8)
    assert td.kl_divergence(torus, 6, cosmology=tabulated) == pytest.approx(
        td.kl_divergence(torus, 6), rel=1e-4
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (power_law(np.geomspace(1e-3, 1, 9)), "must cover"),
        (power_law(np.geomspace(1, 1e-6, 9)), "must rise"),
        (power_law(np.geomspace(1e-6, 1, 9)) * [1, 1e9], "about 2e-9"),
        (np.ones(5), "two columns"),
        ("no such file", "two columns"),
    ],
)
def test_a_bad_table_is_refused(table, message):
    with pytest.raises(td.InputError, match=message):
        td.Cosmology(primordial=table)


def test_a_table_does_not_silently_replace_the_tilt():
    with pytest.raises(td.InputError, match="replaces ns"):
        td.Cosmology(ns=1, primordial=power_law(np.geomspace(1e-6, 1, 9)))


@pytest.fixture
def ini(tmp_path):
    """Writes a CAMB file that starts with `first` and takes all else from a second file."""
    parameters = camb.set_params(H0=70, ombh2=0.022, omch2=0.12, tau=0.06, As=2e-9, ns=0.96)
    camb.write_ini(parameters, tmp_path / "base.ini")

    def write(first, line_end="\n"):
        path = tmp_path / "ma cosmologie é.ini"
        path.write_text(f"{first}\nDEFAULT(base.ini)\n", "utf-8", newline=line_end)
        return path

    return write


def test_an_ini_file_as_windows_saves_it(ini):
    found = td.Cosmology.from_ini(ini("\ufeffhubble = 65\npivot_scalar = 0.002", "\r\n"))
    assert (found.H0, found.ombh2, found.tau, found.mnu) == pytest.approx((65, 0.022, 0.06, 0.06), rel=1e-3)
    assert found.primordial_power(np.array(0.002)) == pytest.approx(2e-9)


@pytest.mark.parametrize(
    ("line", "message"),
    [("omk = 0.01", "curved"), ("w = -0.9", "w = -0.9 is not supported"), ("hubble = big", "hubble")],
)
def test_an_ini_file_with_other_physics_is_refused(ini, line, message):
    with pytest.raises(td.InputError, match=message):
        td.Cosmology.from_ini(ini(line))


def test_plancks_ini_file_gives_the_default(shared):
    found = td.Cosmology.from_ini(shared / "data" / "planck_2018_acc.ini").to_dict()
    assert found == pytest.approx(td.Cosmology().to_dict() | {"YHe": 0.2454006}, rel=1e-3)
