"""Reading the YAML files that users write, and writing YAML that reads back.

The language is YAML 1.2, so `070` is 70, `1e5` is a number and `1:30` is text. Keys and dates stay text, and
yes, no, on and off are switches.
"""

import io
import itertools
import os
import re
from collections.abc import Collection
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter

from .errors import InputError, brief
from .text_files import read_text

MAX_DEPTH = 32
MAX_REPEATED = 10**6
"""The characters that all the aliases of a file may stand for."""

_TEXT, _SWITCH, _EMPTY, _MERGE, _DATE, _EQUALS_SIGN = (
    f"tag:yaml.org,2002:{name}" for name in ("str", "bool", "null", "merge", "timestamp", "value")
)
_SWITCH_WORDS = {case(word) for word in ("yes", "no", "on", "off") for case in (str, str.title, str.upper)}
_TOO_DEEP = f"more than {MAX_DEPTH} levels are nested, or an alias lies inside its own anchor"


def read_yaml(path: str | os.PathLike[str], *, names: Collection[str] = ()) -> Any:
    """Parse a user's file. Under the keys in `names`, a value or a list of values stays text as typed."""
    text, yaml = read_text(path), YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    try:
        if (root := yaml.compose(text)) is None:
            return None
        if yaml.version == (1, 1):
            raise _problem(root, "the file is read as YAML 1.2; remove %YAML 1.1")
        for node in _distinct_nodes(root):
            _settle(node, names)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if isinstance(error, MaxDepthExceededError):
            raise InputError(f"{path}{line}: {_TOO_DEEP}") from None
        cause = error.problem if type(error) is MarkedYAMLError else f"not valid YAML: {error.problem}"
        raise InputError(f"{path}{line}: {cause}{_unseen_space(text)}") from None
    except ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        raise InputError(
            f"{path}, line {number}: YAML forbids the character U+{error.character:04X}"
        ) from None
    except (ValueError, LookupError, AssertionError) as error:  # as from `!!int x` or `%YAML 1.3`
        raise InputError(f"{path}: not valid YAML: {error}") from None


def _unseen_space(text: str) -> str:
    """The likely cause of an error that the eye cannot find, as the end of its message."""
    if found := re.search(r"^ *\t|(^ *|:)\xa0", text, re.MULTILINE):
        number = text.count("\n", 0, found.end()) + 1
        return f"; line {number} has a tab or a no-break space where YAML needs a plain space"
    return ""


def _problem(node: Node, message: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=message, problem_mark=node.start_mark)


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return list(itertools.chain.from_iterable(node.value))
    return node.value if isinstance(node, SequenceNode) else []


def _distinct_nodes(root: Node) -> list[Node]:
    """Each node once, after those inside it. What aliases would blow up is refused before it is built."""
    found: dict[int, Node] = {}
    repeated = 0

    def visit(node: Node, depth: int) -> None:
        nonlocal repeated
        if depth > MAX_DEPTH:
            raise _problem(node, _TOO_DEEP)
        if id(node) in found:
            repeated += 1 + (len(node.value) if isinstance(node, ScalarNode) else 0)
            if repeated > MAX_REPEATED:
                raise _problem(node, f"aliases repeat more than {MAX_REPEATED:,} characters")
        for child in _children(node):
            visit(child, depth + 1)
        found[id(node)] = node

    visit(root, 1)
    return list(found.values())


def _settle(node: Node, names: Collection[str]) -> None:
    """Decide what is text and what a switch, and refuse what is ambiguous."""
    if isinstance(node, MappingNode):
        _settle_keys(node, names)
        _refuse_cut_value(node)
    elif isinstance(node, SequenceNode):
        _refuse_cut_item(node)
    elif node.tag in (_DATE, _EQUALS_SIGN):
        node.tag = _TEXT
    elif _unquoted(node) in _SWITCH_WORDS:
        node.tag = _SWITCH


def _settle_keys(mapping: MappingNode, names: Collection[str]) -> None:
    seen = set()
    for key, value in mapping.value:
        if not isinstance(key, ScalarNode):
            raise _problem(key, "a key must be text; put text that starts with { or [ in quotes")
        if key.value in seen:
            raise _problem(key, f"{brief(key.value)} is given twice")
        seen.add(key.value)
        if key.tag != _MERGE:
            key.tag = _TEXT  # a class may be called 0.10, 007 or no
        if key.value.lower() in names:
            for name in value.value if isinstance(value, SequenceNode) else [value]:
                if isinstance(name, ScalarNode) and name.tag != _EMPTY:
                    name.tag = _TEXT


def _unquoted(node: Node) -> str:
    return node.value if isinstance(node, ScalarNode) and node.style is None else ""


def _cut_number(before: Node, after: Node) -> MarkedYAMLError:
    return _problem(
        after,
        f"{brief(f'{before.value},{after.value}')} is read as two values, since a comma divides them;"
        " write a number without commas, as in 3500 or 0.5, and put a space after a comma that divides",
    )


def _refuse_cut_value(mapping: MappingNode) -> None:
    """{n: 3,500} is {n: 3, 500: null}, and {L=0,5: E1} is {L=0: null, 5: E1}."""
    if not mapping.flow_style:
        return
    for (earlier_key, earlier_value), (key, value) in itertools.pairwise(mapping.value):
        before = earlier_key if earlier_value.value == "" else earlier_value
        has_lone_key = "" in (earlier_value.value, value.value)
        if has_lone_key and _unquoted(before)[-1:].isdigit() and _unquoted(key)[:1].isdigit():
            raise _cut_number(before, key)


def _refuse_cut_item(sequence: SequenceNode) -> None:
    """[100,200] is two numbers, but [1,000] and [0,5, 0,6] give themselves away."""
    if not sequence.flow_style:
        return
    pairs = list(itertools.pairwise(sequence.value))
    gaps = [after.start_mark.index - before.end_mark.index for before, after in pairs]
    spaces_divide = any(
        gap > len(",") and before.end_mark.line == after.start_mark.line
        for gap, (before, after) in zip(gaps, pairs, strict=True)
    )
    uses_points = any("." in _unquoted(item) for item in sequence.value)
    for gap, (before, after) in zip(gaps, pairs, strict=True):
        joined = f"{_unquoted(before)},{_unquoted(after)}"
        if gap != len(",") or not re.fullmatch(r"[-+]?\d+,\d[\d.eE+-]*", joined):
            continue
        has_leading_zero = re.search(r",0\d", joined)
        may_be_thousands = re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}(\.\d*)?", joined)
        if has_leading_zero or (spaces_divide and (may_be_thousands or not uses_points)):
            raise _cut_number(before, after)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        return self.represent_scalar(_TEXT, text, style="'" if text in _SWITCH_WORDS else None)


_Representer.add_representer(str, _Representer.represent_text)


def yaml_text(values: Any) -> str:
    """Plain values as YAML, in their own order."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 110
    yaml.dump(values, stream)
    return stream.getvalue()
