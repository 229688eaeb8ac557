"""Reading the small text files that users write."""

import codecs
import os
import re
from pathlib import Path

from .errors import InputError, brief

MAX_BYTES = 4 * 10**6

# A row starts with a number. If that is damaged, it still ends in a power such as 2e-9.
_ROW = re.compile(r"[-+−]?(?:[.,]?\d|nan\b|inf\b)|[^=]*\d[ed]-\d+$", re.IGNORECASE)
_PADDING = " \t,;"


def read_text(path: str | os.PathLike[str], *, errors: str = "strict") -> str:
    """A file of up to `MAX_BYTES`, in UTF-8 or, if its first bytes say so, UTF-16."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 10**6} MB, the most for a file of settings")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    not_text = InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors)
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return text


def read_numbers(path: str | os.PathLike[str], columns: int | None = None) -> tuple[str, list[list[float]]]:
    """The last line of a table's header, and its rows. Each has so many `columns`, or the first's."""
    rows: list[list[float]] = []
    header = ""
    # Only comments and titles can hold a character that is not ASCII.
    for number, line in enumerate(read_text(path, errors="replace").splitlines(), 1):
        content = line.partition("#")[0].replace('"', "").strip()
        if not rows and not _ROW.match(content.strip(_PADDING)):
            header = line.strip() or header
        elif content := content.strip(_PADDING):
            rows.append(_numbers(content))
            if not rows[-1] or len(rows[-1]) != (columns or len(rows[0])):
                raise InputError(f"{path}, line {number} is {brief(content)}")
    return header, rows


def _numbers(row: str) -> list[float]:
    """Empty if a cell is no number. A comma divides the columns if nothing else does, and else is decimal."""
    cells = [cell.strip(",") for cell in row.replace(";", " ").split() if cell != ","]
    if len(cells) == 1:
        cells = row.split(",")
    try:
        return [float(cell.lower().replace(",", ".").replace("d", "e")) for cell in cells]  # Fortran has 1d-5
    except ValueError:
        return []
