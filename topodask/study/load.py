"""Reading a study from a file, a preset's name or a mapping, and writing its resolved form."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..yaml_files import read_yaml, yaml_text
from .presets import preset_path
from .spec import Study
from .values import with_defaults

StudySource = str | os.PathLike[str] | Mapping[str, Any] | Study

# What these keys hold is a name, even if it is typed as 1.10, 007 or no.
_NAMES = ("name", "description", "dataset", "classes", "test", "baseline", "source", "group")


def load_study(source: StudySource) -> Study:
    """Read and check a study: a YAML file, a preset's name, or a mapping with a study file's keys."""
    if isinstance(source, Study):
        return source
    if isinstance(source, Mapping):
        return Study.checked(dict(source), "study", folder=Path.cwd())
    path = study_file(source)
    given = read_yaml(path, names=_NAMES)
    if not isinstance(given, dict):
        raise InputError(f"{source} is not a study file; `topodask init` writes one to start from")
    return Study.checked(with_defaults(given, name=path.stem), str(source), folder=path.parent)


def study_file(source: str | os.PathLike[str]) -> Path:
    """The file that a path or a preset's name stands for. A file of that name comes first."""
    path = Path(source).expanduser()
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path.absolute()
    return preset_path(str(source))


def dump_study(study: Study) -> str:
    """The resolved study as YAML, which reads back to the same study."""
    return yaml_text(study.model_dump(mode="json", exclude_none=True))
