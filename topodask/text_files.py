"""Reading the small text files that users write."""

import codecs
import os
from pathlib import Path

from .errors import InputError

MAX_BYTES = 4 * 10**6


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
