"""A report's figures as files, in a folder where the user may keep pictures too."""

import base64
import hashlib
import json
import logging
from pathlib import Path

from ..files import atomic_path, write_json
from .canvas import Picture

logger = logging.getLogger(__name__)

RECORD = ".figures.json"  # the name and the hash of each figure that topodask wrote

Record = set[tuple[str, str]]


def write_figures(page: Path, pictures: list[Picture]) -> None:
    """Write the figures of the `page` that is about to be replaced to the folder `figures` beside it.

    Only a file that topodask wrote, and that is unchanged since, is replaced or removed.
    """
    folder, record_path = page.with_name("figures"), page.with_name(RECORD)
    folder.mkdir(parents=True, exist_ok=True)
    wanted = {f"{picture.name}.png": picture.png for picture in pictures}
    wanted |= {f"{picture.name}.pdf": picture.pdf for picture in pictures if picture.pdf}
    recorded = _read_record(record_path)
    # Without a record, the earlier page shows which are its own, since it holds each of them.
    earlier_page = page.read_bytes() if page.is_file() else b""
    names = wanted.keys() | {name for name, _ in recorded}

    ours: Record = set()
    for path in (path for path in folder.iterdir() if path.name in names):
        png = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
        entry = (path.name, _hash(png))
        if entry in recorded or (path.name in wanted and _is_shown(png, wanted[path.name], earlier_page)):
            ours.add(entry)
        elif wanted.pop(path.name, None) is not None:
            logger.warning("%s is not as topodask wrote it, so it is kept; the report has its own", path)

    written = {(name, _hash(png)) for name, png in wanted.items()}
    write_json(record_path, sorted(ours | written))  # true whenever the process is killed
    for name, png in wanted.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_bytes(png)
    for name in {name for name, _ in ours} - wanted.keys():
        (folder / name).unlink()
    write_json(record_path, sorted(written))


def _is_shown(png: bytes, new: bytes, earlier_page: bytes) -> bool:
    return png == new or b';base64,%b"' % base64.b64encode(png) in earlier_page


def _hash(png: bytes) -> str:
    return hashlib.sha256(png).hexdigest()


def _read_record(path: Path) -> Record:
    try:
        return {(name, digest) for name, digest in json.loads(path.read_bytes())}
    except FileNotFoundError, ValueError, TypeError:
        return set()
