import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import topodask as td
from topodask.skies import keys, schema
from topodask.sphere import harmonics


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1))
def test_keys_unscramble_and_unpack(values):
    values = np.array(values, np.uint64)
    np.testing.assert_array_equal(keys.unscramble(keys.scramble(values)), values)
    np.testing.assert_array_equal(keys.PackedKeys.pack(values).unpack(), values)


def test_scramble_is_splitmix64():
    # The first output of the reference generator from the seed 0.
    assert keys.scramble(np.array([0x9E3779B97F4A7C15], np.uint64))[0] == 0xE220A8397B1DCDAF


def test_provenance_follows_concat_and_subsets(toys):
    joined = xr.concat(
        [toys("ab", seed=1), td.rotate(toys("b", seed=2), seed=3).drop_vars(["copy", *schema.ANGLES])],
        "sample",
    )
    found = schema.provenance(joined)
    assert [record["seed"] for record in found["b"]] == [1, 2]
    assert found["b"][1]["rotations"] == [{"seed": 3}]
    assert found["a"][0]["versions"]["numpy"] == np.__version__
    assert schema.provenance(joined.isel(sample=[-1])) == {"b": found["b"][1:]}
    assert len(np.unique(joined.parent)) == 60


def test_a_class_shares_one_text(toys):
    texts = td.rotate(xr.concat([toys("a"), toys("b")], "sample"), copies=2, seed=0).provenance.values
    assert len({id(text) for text in texts}) == 1


def test_validate_gives_the_standard_form(toys):
    skies = toys(fields="TE")
    xr.testing.assert_identical(schema.validate(skies.isel(sample=3)), skies.isel(sample=[3]))
    assert schema.validate(skies.transpose()).alm.dims == ("sample", "field", "lm")
    assert schema.fields_of(schema.validate(skies.sel(field="T"))) == "T"
    assert schema.classes_of(schema.validate(skies.assign_coords(label="mine")))[0] == ["mine"]
    low = schema.validate(schema.truncate(skies, 3))
    np.testing.assert_array_equal(
        harmonics.to_real(low.alm.values), harmonics.to_real(skies.alm.values)[..., :12]
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda skies: skies.alm.values, "as_skies"),
        (lambda skies: skies.drop_vars("parent"), "parent"),
        (lambda skies: skies.isel(sample=[]), "empty"),
        (lambda skies: skies.isel(lm=slice(0, 10)), "healpy's order"),
        (lambda skies: skies.sel(field="E"), "field"),
        (abs, "complex"),
    ],
)
def test_validate_names_the_fault(toys, spoil, message):
    with pytest.raises(td.InputError, match=message):
        schema.validate(spoil(toys(fields="TE")))


def test_own_skies(toys):
    alm = toys(n=3).alm.values
    with_dipole = alm.astype(complex)
    with_dipole[:, 1] = 3000
    skies = td.as_skies(with_dipole, label=list("aaabbb"))
    np.testing.assert_array_equal(skies.alm, alm)
    assert with_dipole[0, 1] == 3000
    assert skies.alm.dtype == np.complex64
    assert td.as_skies(alm[4]).parent.item() == skies.parent[4] != skies.parent[3]
    assert schema.cosmology_of(skies) is None
    assert schema.is_ideal(skies)
    assert td.as_skies(alm[:2], fields="TE").alm.shape == td.as_skies(alm[None, :2]).alm.shape == (1, 2, 15)
    np.testing.assert_allclose(td.as_skies(alm * 1e-6, unit="K_CMB").alm, alm, rtol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda alm: alm.real, "complex"),
        (lambda alm: alm[:, :-1], "14 coefficients"),
        (lambda alm: alm * np.nan, "finite"),
        (lambda alm: alm[:, harmonics.ordering_index(4, "lm")], "order"),
        (lambda alm: alm * 1e-5, "unit='K'"),
        (lambda alm: alm[None], "shape"),
        (lambda alm: alm[:0], "shape"),
    ],
)
def test_own_skies_are_checked(toys, spoil, message):
    with pytest.raises(td.InputError, match=message):
        td.as_skies(spoil(toys(n=3).alm.values))


def test_own_labels_are_checked(toys):
    for label in (["a"], "", [None] * 6):
        with pytest.raises(td.InputError, match="name"):
            td.as_skies(toys(n=3).alm.values, label)
