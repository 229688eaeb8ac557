import json
import subprocess
import sys

import camb
import numpy as np
import pytest
from scipy.special import spherical_jn

import topodask as td
from topodask.cosmology.transfer import transfer_functions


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


@pytest.mark.parametrize(
    "k_times_diameter",
    [
        4 * np.pi * np.sqrt([4, 5, 6]),  # shells of a cube with L = 0.5, where Δ_18 sets in
        np.array(
            [640, 1200, 2400, 4000]
        ),  # where the late ISW term is much of a small torus's low multipoles
    ],
)
def test_transfer_functions_against_the_line_of_sight_integral(k_times_diameter):
    cosmology, ell = td.Cosmology(), np.arange(2, 21)[:, None]
    k = k_times_diameter / cosmology.lss_diameter
    background = camb.get_background(camb.set_params(**cosmology.to_dict()))
    times = np.append(np.linspace(100, 600, 500), np.linspace(602, background.tau0 - 1e-3, 8000))
    sources = background.get_time_evolution(k, times, ["T_source"])[..., 0]
    expected = np.trapezoid(
        sources * spherical_jn(ell[..., None], k[:, None] * (background.tau0 - times)), times
    )
    found = transfer_functions(cosmology, 20).at(k)[0, 2:] / np.sqrt(cosmology.primordial_power(k)) / 2.7255e6
    np.testing.assert_allclose(found, expected, atol=5e-6, rtol=2e-3)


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
        (power_law(np.array([1e-6, 0.1, 0.01, 1])), "must rise"),
        (power_law(np.geomspace(1e-6, 1, 9)) * [1, 1e9], "about 2e-9"),
        (np.ones(5), "two columns"),
        ("no such file", "cannot read no such file"),
    ],
)
def test_a_bad_table_is_refused(table, message):
    with pytest.raises(td.InputError, match=message):
        td.Cosmology(primordial=table)


def test_a_table_does_not_silently_replace_the_tilt():
    with pytest.raises(td.InputError, match="replaces ns"):
        td.Cosmology(ns=1, primordial=power_law(np.geomspace(1e-6, 1, 9)))


ROWS = [[1e-5, 2.5e-9], [0.05, 2.1e-9], [1, 2e-9]]


@pytest.mark.parametrize(
    "content",
    [
        b"k,P\n1e-5,2.5e-9\n0.05,2.1e-9\n1,2e-9\n,\n",
        b'My spectrum\r\n\r\n"k (1/Mpc)";"P"\r\n"1,0E-05";"2,5E-09"\r\n0,05;2,1E-09\r\n1;2E-09\r\n;\r\n',
        b"# caf\xe9\n  0.1D-04   0.25D-08\n  0.5D-01   0.21D-08 # pivot\n  0.1D+01   0.2D-08\n",
        "k\tP\n1e-5\t2,5e-9\n0,05\t2,1e-9\n1\t2e-9\n".encode("utf-16"),
        b"1, 2e-9\n0.05, 2.1e-9\n1e-5, 2.5e-9",
    ],
    ids=["csv", "a German spreadsheet", "Fortran", "Unicode text", "falling"],
)
def test_a_table_as_people_save_it(tmp_path, content):
    (tmp_path / "table").write_bytes(content)
    assert td.Cosmology(primordial=tmp_path / "table").to_dict()["primordial"] == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1e-5 2e-9\n0,05,2,1e-9\n1 2e-9", "line 2 is '0,05,2,1e-9'"),
        ("1e-5 2e-9 1e-10\n1 2e-9 1e-10", "two columns.*line 1"),
        ("1e-5 2e-9\nk P\n1 2e-9", "line 2"),
        ("# k [h/Mpc]  P\n1e-5 2e-9\n1 2e-9", "multiply k by h"),
        ("k P\nNA 2e-9\n1e-5 2e-9\n1 2e-9", "line 2 is 'NA 2e-9'"),
        ("k P\n", "two columns"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    (tmp_path / "table").write_text(text)
    with pytest.raises(td.InputError, match=message):
        td.Cosmology(primordial=tmp_path / "table")


def test_details_at_their_defaults_leave_the_identity_of_stored_skies_alone():
    # As format 1 stored it.
    expansion = {"H0": 67.32117, "ombh2": 0.0223828, "omch2": 0.1201075, "tau": 0.05430842}
    expansion |= {"mnu": 0.06, "nnu": 3.044, "TCMB": 2.7255}
    cosmology = td.Cosmology(
        re_delta_redshift=0.5, neutrino_hierarchy="Degenerate", num_massive_neutrinos=1.0
    )
    assert cosmology.expansion == expansion | {"YHe": None}
    assert cosmology.to_dict() == expansion | {"As": 2.100549e-9, "ns": 0.9660499, "nrun": 0.0}
    skies = td.simulate({"cover": td.manifold("E18")}, n=2, lmax=4, seed=1, cosmology=cosmology)
    assert skies["parent"].values.tolist() == [-1673845903622636803, -5002724325404786044]


def test_details_are_stored_and_key_the_transfer_functions():
    cosmology = td.Cosmology(re_delta_redshift=2.5, num_massive_neutrinos=3)
    assert td.Cosmology.from_dict(json.loads(json.dumps(cosmology.to_dict()))) == cosmology
    assert repr(cosmology) == "Cosmology(num_massive_neutrinos=3, re_delta_redshift=2.5)"
    assert cosmology.expansion == td.Cosmology().expansion | {
        "num_massive_neutrinos": 3,
        "re_delta_redshift": 2.5,
    }
    with pytest.raises(td.InputError, match="give one or the other"):
        td.Cosmology(neutrino_hierarchy="normal", num_massive_neutrinos=3)


def test_distances_do_not_depend_on_what_camb_ran_before(tmp_path, monkeypatch):
    program = (
        "import camb, topodask as td\n"
        "if {}: camb.get_transfer_functions(camb.set_params(H0=67.32117, ombh2=0.0223828, omch2=0.1201075))\n"
        "print(td.Cosmology().lss_diameter)"
    )
    found = set()
    for ran_before in (False, True):
        monkeypatch.setenv("TOPODASK_CACHE", str(tmp_path / str(ran_before)))
        found.add(subprocess.check_output([sys.executable, "-c", program.format(ran_before)]))
    assert len(found) == 1
