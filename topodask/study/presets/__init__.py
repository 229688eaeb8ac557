"""The studies that ship with topodask, as the YAML files beside this one."""

from pathlib import Path

from ...errors import one_of

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def preset_path(name: str) -> Path:
    """The file of a preset."""
    return PRESETS[one_of("study (a file, or a preset)", name, PRESETS)]
