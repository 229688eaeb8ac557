"""Reading the YAML files that users write."""

import os
from pathlib import Path
from typing import Any

from .errors import InputError


def read_yaml(path: str | os.PathLike[str]) -> Any:
    """Parse a user's YAML file. Keys stay text, and one given twice is refused."""
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            seen = []
            for key, _ in node.value:
                if key.value in seen:
                    raise InputError(f"{path}, line {key.start_mark.line + 1}: {key.value!r} is given twice")
                seen.append(key.value)
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    key.tag = self.DEFAULT_SCALAR_TAG  # a class may be called 0.10, 007 or no
            return node

    try:
        return yaml.load(Path(path).read_bytes(), Loader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
