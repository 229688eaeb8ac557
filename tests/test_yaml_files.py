import pytest

from topodask import InputError
from topodask.errors import whole_number
from topodask.yaml_files import read_yaml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "study.yaml").write_text("é: 1e5\r\n0.10: a\r\nno: b\r\n", encoding)
    found = read_yaml(tmp_path / "study.yaml")
    assert list(found) == ["é", "0.10", "no"]
    assert whole_number("n", found["é"], 1) == 100_000


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: 1\na: 2", "line 2: 'a' is given twice"),
        (b"a:\n\tb: 1", "line 2"),
        (b"\xe9: 1", "save it as UTF-8"),
    ],
)
def test_ambiguous_yaml_names_the_cause(tmp_path, data, message):
    (tmp_path / "study.yaml").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "study.yaml")
