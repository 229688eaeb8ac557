import dask
import numpy as np
import pytest
from dask.core import get_dependencies
from distributed import Client
from distributed.protocol import pickle

import topodask as td
from topodask.skies import recipes, schema
from topodask.skies.recipes import choose_method, make_recipe
from topodask.sphere.harmonics import to_real

TORUS, SMALL, COVER = td.manifold("E1", L=0.9), td.manifold("E1", L=0.1), td.manifold("E18")
SLAB = td.manifold("E16", L=1)
PAPER = {"method": "modes", "power_fraction": 0.99}
CASES = {
    "cover": (COVER, {}),
    "cholesky": (TORUS, {}),
    "modes": (SMALL, PAPER),
    "list": ([TORUS, COVER, SMALL], {"fields": "TE"}),
    "list of modes": ([SMALL, COVER, td.manifold("E2", L=0.1)], {"fields": "TE", **PAPER}),
}


def simulate(classes, **options):
    return td.simulate(classes, **{"n": 5, "lmax": 4, "seed": 1} | options)


def assert_same_skies(found, expected):
    np.testing.assert_array_equal(found.parent, expected.parent)
    np.testing.assert_array_equal(found.manifold, expected.manifold)
    scale = abs(expected.alm.values).max(axis=(0, -1), keepdims=True)
    np.testing.assert_allclose(found.alm.values / scale, expected.alm.values / scale, atol=1e-5)


def test_the_dataset_is_lazy_and_in_the_standard_form():
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        skies = simulate(
            {"a": TORUS, "b": SMALL, "c": COVER}, n={"a": 2, "b": 3, "c": 1}, method={"b": "modes"}
        )
    assert skies.label.values.tolist() == list("aabbbc")
    methods = {label: record["method"] for label, (record,) in schema.provenance(skies).items()}
    assert methods == {"a": "cholesky", "b": "modes", "c": "spectra"}
    alm, ell, m = skies.alm.values, skies.ell.values, skies.m.values
    assert (alm.shape, alm.dtype) == ((6, 15), np.complex64)
    assert not alm[:, ell < 2].any()
    assert not alm[:, m == 0].imag.any()
    assert alm[:, ell >= 2].all()


@pytest.mark.parametrize("case", CASES)
def test_a_sky_depends_on_its_seed_class_and_number_alone(case, monkeypatch):
    manifolds, options = CASES[case]
    few = simulate({"it": manifolds}, n=23, **options).compute(scheduler="synchronous")
    monkeypatch.setattr(schema, "block_size", lambda *_: 7)
    monkeypatch.setattr(recipes, "_SLAB_SECONDS", 1e-4)
    many = simulate({"other": COVER, "it": manifolds}, n=30, **options).compute(scheduler="threads")
    assert_same_skies(many.isel(sample=slice(30, 53)), few)


def test_a_cluster_gives_the_same_skies():
    skies = simulate({"a": TORUS, "b": SMALL, "c": COVER}, power_fraction={"b": 0.99})
    expected = skies.compute(scheduler="synchronous")
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        assert_same_skies(skies.compute(), expected)


def test_classes_seeds_and_members_of_a_list_share_no_random_numbers():
    first = simulate({"a": COVER, "b": COVER}, n=2000)
    other_seed, other_manifold = simulate({"a": COVER}, n=2000, seed=2), simulate({"a": TORUS}, n=2000)
    pairs = simulate({"a": [COVER, COVER]}, n=4000)
    assert len(np.unique(schema.join([first, other_seed, other_manifold, pairs]).parent)) == 12_000
    groups = np.split(first.alm.values, 2) + [pairs.alm.values[start::2] for start in (0, 1)]
    real = np.hstack([to_real(alm) for alm in [*groups, other_seed.alm.values, other_manifold.alm.values]])
    across = np.kron(1 - np.eye(6), np.ones((21, 21)))
    assert abs(np.corrcoef(real.T) * across).max() < 5 / np.sqrt(2000)


def test_each_sky_of_a_list_is_of_the_manifold_that_it_names():
    skies = simulate({"it": [td.manifold("E1", L=0.02), COVER, COVER]}, n=1100)  # past one block
    power = (abs(skies.alm.values) ** 2).sum(axis=1)
    assert skies.manifold.values[:4].tolist() == [0, 1, 2, 0]
    np.testing.assert_array_equal(power < 600, skies.manifold == 0)  # a tiny torus lacks large scales


def test_the_factor_is_one_task_and_the_graph_holds_no_array():
    graph = dict(simulate({"a": TORUS, "b": TORUS}, n=10_000, lmax=100).alm.data.dask)
    assert sum(str(key).startswith("factor-covariance") for key in graph) == 1
    assert len(pickle.dumps(graph)) < 50_000


def test_a_large_mode_sum_is_cut_up_and_added_in_a_tree():
    graph = dict(simulate({"a": td.manifold("E1", L=0.5)}, n=1000, lmax=100, **PAPER).alm.data.dask)
    assert sum(key[0].startswith("sum-modes") for key in graph) > 20
    assert max(len(get_dependencies(graph, key)) for key in graph) <= 5
    assert len(pickle.dumps(graph)) < 100_000


def test_auto_prefers_the_exact_method():
    assert choose_method(TORUS, lmax=100) == choose_method([COVER, SLAB], lmax=2) == "cholesky"
    assert choose_method(TORUS, lmax=101) == choose_method(TORUS, lmax=8, power_fraction=0.99) == "modes"
    assert choose_method(COVER, lmax=300, method="cholesky") == "spectra"


def test_estimates_grow_with_the_work_but_memory_does_not():
    few, many = (make_recipe(SMALL, lmax=30, **PAPER).cost(n) for n in (2048, 20_480))
    assert many.seconds == pytest.approx(10 * few.seconds)
    assert many.memory == few.memory
    assert make_recipe(TORUS, lmax=100).cost(1).memory > 8 * 10197**2 / 48


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        (TORUS, {}, "classes must map names"),
        ({}, {}, "classes must map names"),
        ({"a": "E1"}, {}, "must be a manifold"),
        ({"a": []}, {}, "must be a manifold"),
        ({1: TORUS}, {}, "name must be printable"),
        ({"a": TORUS}, {"n": 0}, "n of 'a' must be a whole number from 1"),
        ({"a": TORUS, "b": COVER}, {"n": {"a": 1}}, "n .*'b'"),
        ({"a": TORUS}, {"seed": None}, "seed must be"),
        ({"a": TORUS}, {"lmax": 301}, "lmax must be a whole number from 2 to 300"),
        ({"a": TORUS}, {"lmax": 101, "method": "cholesky"}, "lmax must be from 2 to 100"),
        ({"a": TORUS}, {"method": "mode"}, "did you mean 'modes'"),
        ({"a": TORUS}, {"method": {"b": "modes"}}, "'b' is not a class"),
        ({"a": TORUS}, {"fields": "E"}, "fields"),
        ({"a": TORUS}, {"cosmology": {"H0": 70}}, "cosmology must be"),
        ({"a": TORUS}, {"power_fraction": 99}, "power_fraction must be"),
        ({"a": TORUS}, {"power_fraction": 0.99, "method": "cholesky"}, "power_fraction needs"),
        ({"a": td.manifold("E1", L=0.01)}, PAPER, "without modes"),
        ({"a": SLAB}, {"method": "modes"}, "not compact"),
        ({"a": SLAB}, {"lmax": 200}, "not compact"),
        ({"a": td.manifold("E1", L=50)}, {"lmax": 300, **PAPER}, "wavevectors"),
        ({"a": TORUS}, {"n": 10**7, "lmax": 100, **PAPER}, "core-hours"),
    ],
)
def test_bad_input_is_refused(classes, options, message):
    with pytest.raises(td.InputError, match=message):
        simulate(classes, **options)
