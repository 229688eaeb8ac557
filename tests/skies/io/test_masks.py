import healpy as hp
import numpy as np
import pytest

import topodask as td
from topodask.skies.instrument.observe import response_of
from topodask.skies.io import ordering

NSIDE = 32
X, Y, Z = hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))
HOLES = np.random.default_rng(0).random(len(Z)) > 0.005
SHAPES = {
    "band": np.abs(Z) > 0.2,
    "thin band": np.abs(Z) > 0.01,
    "tilted band": np.abs(Z + 0.3 * X) > 0.2,
    "bulge and sources": (np.abs(Z) > 0.15 + 0.2 * X.clip(0) ** 2) & HOLES,
    "cap": Z > 0.5,
    "made at nside 16": hp.ud_grade(hp.ud_grade(1.0 * (np.abs(Z + 0.1 * Y) > 0.3), 16), NSIDE) == 1,
}
SKY = np.random.default_rng(1).normal(size=len(Z)) * 500


def nest(values):
    return values[hp.nest2ring(hp.npix2nside(len(values)), np.arange(len(values)))]


def record(mask, **options):
    return td.Instrument(mask=mask, **options).response(8)


def record_of_sky(sky, mask, **options):
    return response_of(td.read_sky(sky, lmax=8, unit="uK", fwhm_arcmin=0, mask=mask, **options))


@pytest.mark.parametrize("kept", SHAPES.values(), ids=SHAPES)
def test_a_mask_is_never_scrambled(kept, tmp_path):
    expected = record(kept)
    assert record(nest(kept), mask_nested=True) == expected
    for either in (kept, nest(kept)):
        assert record_of_sky(nest(SKY), either, nested=True) == expected
    hp.write_map(tmp_path / "nested.fits", nest(kept), nest=True, dtype=bool)
    assert record_of_sky(SKY, tmp_path / "nested.fits") == expected

    hp.write_map(tmp_path / "said ring.fits", nest(kept), dtype=np.int16)
    hp.write_map(tmp_path / "said nested.fits", kept, nest=True, dtype=np.uint8)
    for wrong, nested, message in [
        (nest(kept), True, "looks NESTED, not RING"),
        (tmp_path / "said ring.fits", True, "looks NESTED, not RING"),
        (tmp_path / "said nested.fits", False, "looks RING, not NESTED"),
    ]:
        with pytest.raises(td.InputError, match=f"{message}.*mask_nested"):
            record_of_sky(SKY, wrong)
        assert record_of_sky(SKY, wrong, mask_nested=nested) == expected


def test_beside_a_nested_map_a_mask_of_no_plain_ordering_needs_one():
    with pytest.raises(td.InputError, match="could be NESTED like the map, or RING"):
        record_of_sky(nest(SKY), nest(HOLES), nested=True)
    assert record_of_sky(nest(SKY), nest(HOLES), nested=True, mask_nested=True) == record(HOLES)
    assert record_of_sky(nest(SKY), np.ones(len(Z)), nested=True) is None


def test_masks_that_are_tidy_in_the_wrong_ordering_are_not_misjudged():
    coarse = hp.ud_grade(1.0 * (np.random.default_rng(2).random(192) > 0.3), NSIDE) == 1
    for kept in (coarse, coarse & HOLES, (np.abs(Z - 0.5) > 0.04) & HOLES, Y > 0):
        assert ordering.of_mask(kept) is not True
        assert ordering.of_mask(nest(kept)) is not False


def test_a_file_of_several_masks_needs_a_choice(tmp_path):
    masks = {f"GAL0{share}": np.abs(Z) > 1 - share / 100 for share in (20, 40, 70)}
    hp.write_map(tmp_path / "masks.fits", list(masks.values()), column_names=list(masks), dtype=np.uint8)
    with pytest.raises(td.InputError, match=r"\(--mask-column\) from 0 GAL020, 1 GAL040, 2 GAL070"):
        record(tmp_path / "masks.fits")
    with pytest.raises(td.InputError, match="from 0, 1, 2"):
        record(list(masks.values()))
    for column in ("GAL070", 2):
        assert record(tmp_path / "masks.fits", mask_column=column) == record(masks["GAL070"])
        assert record_of_sky(SKY, tmp_path / "masks.fits", mask_column=column) == record(masks["GAL070"])


def test_columns_that_leave_no_choice(tmp_path):
    kept = 1.0 * SHAPES["band"]
    hp.write_map(tmp_path / "stokes.fits", [kept] * 3)
    hp.write_map(tmp_path / "wmap.fits", [kept, 1.0 * HOLES], column_names=["TEMPERATURE", "N_OBS"])
    hp.write_map(tmp_path / "partial.fits", np.where(kept, 1, hp.UNSEEN), partial=True)
    for name in ("stokes.fits", "wmap.fits", "partial.fits"):
        assert record(tmp_path / name) == record(kept)


def test_real_masks_are_told_from_their_nested_copies(shared):
    paths = sorted((shared / "data").glob("*mask_*.fits"))
    assert len(paths) == 3
    for path in paths:
        kept = hp.read_map(path)
        assert record(path) == record(nest(kept), mask_nested=True)
        with pytest.raises(td.InputError, match="looks NESTED"):
            record(nest(kept))
