import pickle

import cloudpickle
import dask.array as da
import healpy as hp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import topodask as td
from topodask.skies import schema
from topodask.sphere.rotation import euler_to_matrix


def assert_turned_by_their_angles(rotated, parents):
    originals = dict(zip(parents.parent.values, parents.alm.values.astype(complex), strict=True))
    for row, parent, angles in zip(
        rotated.alm.values, rotated.parent.values, schema.angles_of(rotated), strict=True
    ):
        expected = np.atleast_2d(originals[parent].copy())
        for field in expected:
            hp.rotate_alm(field, *angles)
        np.testing.assert_allclose(np.atleast_2d(row), expected, atol=1e-5)


def blank(count):
    alm = da.zeros((count, 6), dtype=np.complex64, chunks=(1024, 6))
    return schema.class_dataset(alm, "blank", {"seed": 0})


@pytest.mark.parametrize("fields", ["T", "TE"])
def test_stored_angles_give_the_rows_through_several_rotations(toys, fields):
    skies = toys(n=11, fields=fields)
    once = td.rotate(skies, copies=3, seed=2)
    fixed = td.rotate(once, angles=(0.3, 1.0, -2.0))
    again = td.rotate(fixed, copies=2, seed=2)
    assert not toys.drawn
    for rotated in (once, fixed, again):
        assert rotated.alm.dtype == np.complex64
        assert_turned_by_their_angles(rotated, skies)
    assert again["copy"].values.tolist() == list(range(6)) * 22


def test_fixed_angles_once_or_for_each_sky(toys):
    skies = toys()
    for angles in ((0.1, 0.2, 0.3), np.random.default_rng(0).normal(size=(40, 3))):
        rotated = td.rotate(skies, angles=angles)
        np.testing.assert_array_equal(schema.angles_of(rotated), np.broadcast_to(angles, (40, 3)))
        assert_turned_by_their_angles(rotated, skies)


def test_a_rotation_depends_only_on_seed_parent_and_copy(toys):
    skies = toys()
    whole = td.rotate(skies, copies=3, seed=5).compute()
    for part in (skies.isel(sample=[31, 2]), skies.chunk(sample=3, lm=4).isel(sample=[31, 2]).compute()):
        xr.testing.assert_allclose(
            td.rotate(part, copies=2, seed=5), whole.isel(sample=[93, 94, 6, 7]), atol=1e-5
        )
    assert not np.isin(td.rotate(skies, copies=3, seed=6).psi, whole.psi).any()
    assert len(np.unique(whole.psi)) == 120


@pytest.mark.parametrize("twice", [False, True])
def test_rotations_are_uniform_and_independent(twice):
    rotated = td.rotate(blank(4000), copies=1 if twice else 5, seed=1)
    if twice:
        rotated = td.rotate(rotated, seed=1)
    matrices = euler_to_matrix(schema.angles_of(rotated))
    for sample in (matrices, matrices[1:] @ matrices[:-1].transpose(0, 2, 1)):
        turn = np.arccos((np.trace(sample, axis1=1, axis2=2) - 1) / 2)
        assert stats.kstest(turn, lambda x: (x - np.sin(x)) / np.pi).pvalue > 1e-3
        for entry in sample.reshape(-1, 9).T:
            assert stats.kstest(entry, stats.uniform(-1, 2).cdf).pvalue > 1e-4


def test_the_graph_does_not_hold_the_skies_angles():
    rotated = td.rotate(blank(200_000), seed=1)
    graph = cloudpickle.dumps(rotated.alm.data.dask, pickle.HIGHEST_PROTOCOL)
    assert len(graph) < 200_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "seed"),
        ({"seed": 1, "angles": (0, 0, 0)}, "not both"),
        ({"seed": -1}, "seed"),
        ({"seed": 1, "copies": 0}, "copies"),
        ({"seed": 1, "copies": 10**12}, "memory"),
        ({"angles": (0, 0, 0), "copies": 2}, "copies"),
        ({"angles": (0, np.nan, 0)}, "finite"),
        ({"angles": (0, 1)}, "angles"),
        ({"angles": "abc"}, "angles"),
    ],
)
def test_bad_options_are_named(toys, options, message):
    with pytest.raises(td.InputError, match=message):
        td.rotate(toys(), **options)
