import numpy as np

from topodask.archives import DamagedArchiveError, read_archive


def test_no_flipped_bit_changes_what_is_read(tmp_path):
    path, arrays = tmp_path / "a.npz", {"long": np.arange(900.0), "short": np.arange(3), "last": np.ones(2)}
    np.savez(path, **arrays)
    whole, refused = path.read_bytes(), 0
    for place in (*range(200), 5000, *range(len(whole) - 600, len(whole))):  # all but most of the numbers
        for bit in range(8):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
            try:
                found = read_archive(path)
            except DamagedArchiveError:
                refused += 1
                continue
            assert found.keys() == arrays.keys()
            assert all(np.array_equal(found[name], arrays[name]) for name in arrays)
    assert refused > 3000
