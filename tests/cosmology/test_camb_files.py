"""Each file that reaches CAMB takes a second or two, so one file tries several things."""

import camb
import numpy as np
import pytest

import topodask as td
from topodask.cosmology import camb_files

BASE = {
    **{"get_scalar_cls": "T", "get_transfer": "F", "l_max_scalar": 400},
    **{"hubble": 67.5, "ombh2": 0.022, "omch2": 0.122, "omnuh2": 0.00064, "omk": 0, "helium_fraction": 0.245},
    **{"massless_neutrinos": 2.046, "massive_neutrinos": 1, "nu_mass_fractions": 1},
    **{"scalar_amp": 2e-9, "scalar_spectral_index": 0.96},
    **{"reionization": "T", "re_use_optical_depth": "T", "re_optical_depth": 0.06},
}


@pytest.fixture
def ini(tmp_path):
    """Writes a CAMB file of some lines, which takes all else from a second file."""
    (tmp_path / "base.ini").write_text("".join(f"{key} = {value}\n" for key, value in BASE.items()))

    def write(*lines, name="mine.ini", **how):
        (tmp_path / name).write_text("\n".join([*lines, "DEFAULT(base.ini)\n"]), **how)
        return tmp_path / name

    return write


def test_a_file_as_people_type_it_with_any_accuracy_and_output(ini, monkeypatch):
    monkeypatch.setenv("BARYONS", "0.023")
    typed = ["hubble\t= 65 km/s/Mpc  # was 67,5", "ombh2 = $(BARYONS)", "scalar_amp = 2.2d-9", "[a title]"]
    output = [
        "get_scalar_cls = F",
        "l_max_scalar = 13,000",
        "accuracy_boost = 9",
        "accurate_reionization = F",
    ]
    no_tensors = ["get_tensor_cls = T", "initial_ratio(1) = 0", "tensor_spectral_index(1) = 0"]
    lines = [*typed, *output, *no_tensors, "pivot_scalar = 0.002", "scalar_nrun = 0.01"]
    found = td.Cosmology.from_ini(
        ini(*lines, name="ma cosmologie é.ini", encoding="utf-8-sig", newline="\r\n")
    )
    assert (found.H0, found.ombh2, found.tau) == (65, 0.023, 0.06)
    assert found.mnu == pytest.approx(0.00064 * 93.1, rel=2e-3)
    power = found.primordial_power(0.002 * np.exp([0, 1]))
    assert power * 1e9 == pytest.approx([2.2, 2.2 * np.exp(-0.04 + 0.01 / 2)])
    assert found.expansion.keys() == td.Cosmology().expansion.keys()


def test_the_redshift_of_reionization_gives_its_optical_depth(ini):
    path = ini("re_use_optical_depth = F", "re_redshift = 11", "re_delta_redshift = 1.5")
    found = td.Cosmology.from_ini(path)
    z = np.linspace(0, 25, 2000)
    background = camb.get_background(camb.read_ini(str(path), no_validate=True))
    opacity = background.get_background_redshift_evolution(z, ["opacity"])["opacity"]
    assert found.tau == pytest.approx(-np.trapezoid(opacity, background.conformal_time(z)), abs=2e-4)
    assert found.re_delta_redshift == 1.5


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            "omnuh2 = 0; massive_neutrinos = 0; massless_neutrinos = 3.046; reionization = F",
            {"mnu": 0, "nnu": 3.046, "tau": 0},
        ),
        (
            "omnuh2 = 0.003; massive_neutrinos = 3; massless_neutrinos = 0.046; re_ionization_frac = 1",
            {"num_massive_neutrinos": 3, "re_ionization_frac": 1},
        ),
        (
            "omnuh2 = 0.001; nu_mass_eigenstates = 2; massive_neutrinos = 2,1; massless_neutrinos = 0.046;"
            "nu_mass_fractions = 0.425 0.575",
            {"neutrino_hierarchy": "normal"},
        ),
        (
            "massless_neutrinos = 2.8; re_helium_redshift = 3",
            {"nnu": 3.8, "standard_neutrino_neff": 3.8, "re_helium_redshift": 3},
        ),
    ],
    ids=["massless", "three masses", "a hierarchy", "heated"],
)
def test_details_are_held_and_give_cambs_own_background(ini, lines, expected):
    path = ini(*lines.split(";"))
    found = td.Cosmology.from_ini(path)
    assert {name: getattr(found, name) for name in expected} == expected
    background = camb.get_background(camb.read_ini(str(path), no_validate=True))
    assert found.lss_diameter == pytest.approx(2 * (background.tau0 - background.tau_maxvis), abs=0.5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hubble = 67,9", "hubble = '67,9' is not a number that CAMB reads whole"),
        ("scalar_amp(1) = 2.1 e-9", "reads whole"),
        ("scalar_amp = 2*1.05e-9", "reads whole"),
        ("omch2 = 12/100", "reads whole"),
        ("omnuh2 = ,001", "reads whole"),
        ("nu_mass_degeneracies = 1,015", "reads whole"),
        ("hubble = big", "hubble = 'big'"),
        ("hubble: 70", "line 1: CAMB skips 'hubble: 70'"),
        ("H0 = 70", "CAMB skips the key H0; a file sets this through hubble"),
        ("Omch2 = 0.1", "through omch2"),
        ("hubble = 70\nhubble = 71", "line 2: 'hubble' is given twice"),
        ("DEFAULT(mine.ini)", "names itself"),
        ("INCLUDE(absent.ini)", "cannot read .*absent.ini"),
        ("omk = 0.01", "omk = 0.01 is curved"),
        ("w = -0.9", "w = -0.9 is not supported"),
        ("wa = 2", "wa = 2 is not supported"),
        ("dark_energy_model = EarlyQuintessence", "dark_energy_model = EarlyQuintessence is not"),
        ("use_tabulated_w = T", "use_tabulated_w = T is not"),
        # These reach CAMB. On the first its Fortran ends the process.
        ("reionization = maybe", 'CAMB stops: .*"reionization"'),
        ("get_tensor_cls = T\ninitial_ratio(1) = 0.1\ntensor_spectral_index(1) = 0", "adds tensor modes"),
        ("RECFAST_Hswitch = F\ncs2_lam = 0.5", r"ini: RECFAST_Hswitch = F is not supported: .* in EE at ℓ"),
        ("initial_condition = 2", "ini: initial_condition = 2 is not supported"),
    ],
)
def test_a_refusal_names_the_key(ini, line, message):
    with pytest.raises(td.InputError, match=message) as refusal:
        td.Cosmology.from_ini(ini(line))
    assert "\n" not in str(refusal.value)


def test_the_comparison_is_kept_by_the_content_of_every_file(ini, monkeypatch):
    path = ini()
    first = td.Cosmology.from_ini(path)
    monkeypatch.setattr(camb_files, "call_isolated", lambda *_, **__: {"H0": 50})
    assert td.Cosmology.from_ini(ini("# a remark")) == first
    base = path.with_name("base.ini")
    base.write_text(base.read_text().replace("67.5", "50"))
    assert td.Cosmology.from_ini(path).H0 == 50


def test_plancks_file_gives_the_cosmology_that_format_1_stored_for_it(shared):
    found = td.Cosmology.from_ini(shared / "data" / "planck_2018_acc.ini").to_dict()
    assert found == td.Cosmology().to_dict() | {"YHe": 0.2454006, "mnu": 0.060026, "nnu": 3.046}
