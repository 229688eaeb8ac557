import pytest

from topodask import InputError
from topodask.errors import one_of, whole_number
from topodask.yaml_files import read_yaml, yaml_text


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "study.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(tmp_path / "study.yaml", **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_editors_save_it(read, encoding):
    assert read("é: 1e5\r\n0.10: a\r\nno: b\r\n".encode(encoding)) == {"é": 100_000, "0.10": "a", "no": "b"}


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("070", 70),
        ("08", 8),
        ("1_000", 1000),
        ("2e-9", 2e-9),
        ("1:30", "1:30"),
        ("12:00:00", "12:00:00"),
        ("2024-13-01", "2024-13-01"),
        ("=", "="),
        ("[yes, No, ON, off, true, 'no', n]", [True, False, True, False, True, "no", "n"]),
        ("[100,200,500]", [100, 200, 500]),
        ("[0,0, 0.3]", [0, 0, 0.3]),
        ("[[1,0,0], [0,1,0]]", [[1, 0, 0], [0, 1, 0]]),
        ("{a: 1,2: b}", {"a": 1, "2": "b"}),
        ("{forest, cnn1d}", {"forest": None, "cnn1d": None}),
    ],
)
def test_a_value_is_what_it_looks_like(read, typed, value):
    assert repr(read(f"key: {typed}")["key"]) == repr(value)


def test_names_stay_as_typed(read):
    found = read("Name: 1.10\nclasses: [007, no, 1e5]\ntest:\nn: 010", names=["name", "classes", "test"])
    assert found == {"Name": "1.10", "classes": ["007", "no", "1e5"], "test": None, "n": 10}


def test_merges(read):
    found = read("a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {<<: [*b, *a], z: 4, '<<x': 5}")
    assert found["c"] == {"x": 1, "y": 3, "z": 4, "<<x": 5}


def nested_aliases(form):
    lines = [f"a{i + 1}: &a{i + 1} {form.format(', '.join([f'*a{i}'] * 9))}" for i in range(12)]
    return "\n".join(["a0: &a0 {x: y}", *lines])


BAD = {
    "line 2: 'a' is given twice": "a: 1\na: 2",
    "line 2: 'y' is given twice": "a: &a {x: 1}\nb: {<<: *a, y: 1, y: 2}",
    "line 2 has a tab": "a:\n\tb: 1",
    "line 1 has a tab or a no-break space": "a:\xa01\nb: 2",
    "save it as UTF-8": b"\xe9: 1",
    "line 2: YAML forbids the character U.0007": "a: 1\nb: \a",
    "line 2: '3,500' is read as two values": "a: 1\nb: {n: 3,500}",
    "'3,500' is read": "{n: 3, 500, m: 1}",
    "'0,5' is read": "{L: 0,5}",
    "'L=0,5' is read": "{L=0,5: E1}",
    "'1,000' is read": "[1,000]",
    "'2,500' is read": "[0.5, 2,500]",
    "'0,6' is read": "[1, 0,6]",
    "starts with { or . in quotes": "{L}: 1",
    "remove %YAML 1.1": "%YAML 1.1\n---\na: 070",
    "another document": "a: 1\n---\nb: 2",
    "not valid YAML": "a: !!python/name:os.getcwd",
    "not valid YAML: Exceeds": "a: " + "9" * 5000,
    "larger than 4 MB": "#" * (4 * 10**6 + 1),
    "more than 32 levels": "[" * 100_000,
    "inside its own anchor": "&a [*a]",
    "32 levels": "\n".join(["- &a0 []", *(f"- &a{i + 1} [*a{i}]" for i in range(40))]),
    "aliases repeat more": nested_aliases("[{}]"),
    "aliases repeat": nested_aliases("{{<<: [{}]}}"),
    "undefined alias": "a: *" + "x" * 5000,
}


@pytest.mark.parametrize("message", BAD)
def test_bad_yaml_gets_a_short_line_with_the_cause(read, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(BAD[message])
    assert len(str(refusal.value).splitlines()) == 1
    assert len(str(refusal.value)) < 900


def test_what_is_written_reads_back_in_its_order(read):
    texts = ["no", "1e5", "070", "1:30", "2024-01-01", "<<", "=", "", "a: b", "{L}", "é\n", "3,500", "null"]
    numbers = [1e-9, 1e22, 0, 500, True, *range(100)]
    values = {"z": texts, "a": {text: text for text in texts}, "once": numbers, "twice": numbers}
    assert repr(read(yaml_text(values))) == repr(values)


def test_a_refusal_names_a_comma_and_never_echoes_a_huge_value():
    with pytest.raises(InputError, match="not '3,500'; write a number without commas"):
        whole_number("n", "3,500", 1)
    with pytest.raises(InputError) as refusal:
        one_of("class", [list(range(1000))] * 100, map(str, range(1000)))
    assert len(str(refusal.value)) < 500
    assert len(str(InputError(f"n must be a number, not {'x' * 10**6}; lower it"))) < 900
