import numpy as np
import pytest
from scipy import stats

from topodask.theory.normals import normal_pairs, normals, philox


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [  # Philox4x32-10's known answers, published with Random123
        (0, (0, 0, 0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (
            0x299F31D0_A4093822,
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_published_answers(key, counter, expected):
    assert philox(np.uint64(key), *map(np.uint64, counter)) == expected


def test_numbers_are_normal_into_the_tails():
    values = normals(2**64 - 1, 2001, range(1000)).ravel()
    assert stats.kstest(values[:200_000], "norm").pvalue > 1e-3
    assert values.var() == pytest.approx(1, abs=4 * np.sqrt(2 / values.size))
    assert stats.binomtest(int((abs(values) > 4).sum()), values.size, 2 * stats.norm.sf(4)).pvalue > 1e-3


@pytest.mark.parametrize("power", [1, 2])
def test_addresses_skies_and_keys_are_independent(power):
    across_rows = np.vstack([normals(key, 20, range(20_000)) for key in (0, 1, 2**32)])
    across_skies = normals(0, 20_000, range(60)).T
    for values in (across_rows, across_skies):
        assert abs(np.corrcoef(values**power) - np.eye(60)).max() < 5 / np.sqrt(20_000)


def test_a_number_depends_on_its_address_and_sky_alone():
    addresses = np.random.default_rng(0).integers(-50, 50, (900, 3))
    whole = normal_pairs(7, addresses, range(41))
    for skies in (range(1), range(3, 4), range(5, 40), range(6, 41)):
        np.testing.assert_array_equal(normal_pairs(7, addresses[::-3], skies), whole[::-3][..., skies])
