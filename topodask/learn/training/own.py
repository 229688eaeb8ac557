"""What a user hands to `train` in place of a kind: an object, or the path by which it is imported."""

import __future__

import annotationlib
import functools
import hashlib
import importlib.util
import inspect
import operator
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from ...errors import InputError, brief

SCIKIT, KERAS = "scikit-learn", "keras"

_imported_as: dict[str, str] = {}  # the hash of each module's file


class Own(NamedTuple):
    kind: str  # SCIKIT or KERAS
    model: Any  # an unfitted classifier, or a function of (shape, classes) that gives a Keras model
    name: str

    def pickled(self) -> bytes:
        try:
            return cloudpickle.dumps(self.model)
        except NameError as error:  # cloudpickle evaluates annotations
            raise InputError(
                f"kind: an annotation in this model cannot be evaluated ({error}); quote it"
            ) from error


def is_own(kind: object) -> bool:
    return not isinstance(kind, str) or "." in kind or ":" in kind


def own_model(given: Any, arguments: dict[str, Any] | None = None) -> Own:
    """`arguments` go to a class or a function, or are set on a classifier."""
    from sklearn.base import clone, is_classifier

    found, arguments = _imported(given) if isinstance(given, str) else given, arguments or {}
    if type(found).__module__.startswith("keras"):
        raise InputError(
            "kind: give a function of (shape, classes) that builds the Keras model, not the model"
        )
    try:
        if inspect.isclass(found) or not (hasattr(found, "fit") or _needs_two(found, arguments)):
            found, arguments = found(**arguments), {}
        if not hasattr(found, "fit"):
            _signature(found).bind((1, 1), 2, **arguments)
            return Own(KERAS, functools.partial(found, **arguments), getattr(found, "__name__", repr(found)))
        if is_classifier(found):
            model = clone(found).set_params(**arguments)
            return Own(SCIKIT, model, " ".join(repr(model).split()))
        problem = "it is no classifier"
    except (TypeError, ValueError, AttributeError) as error:
        problem = str(error)
    raise InputError(
        "kind must be a name, a scikit-learn classifier, or a function of (shape, classes) that builds a"
        f" Keras model, not {brief(given)}: {problem}"
    )


def _signature(function: Any) -> inspect.Signature:
    """Its annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def _needs_two(function: Any, arguments: dict[str, Any]) -> bool:
    parameters = _signature(function).parameters.values()
    return any(
        each.default is each.empty and each.kind < each.VAR_POSITIONAL and each.name not in arguments
        for each in parameters
    )


def module_of(path: str) -> ModuleType:
    """The module of "package.module:name", "package.module.name" or "folder/file.py:name"."""
    place = _parts(path)[0]
    return _file_module(Path(place).expanduser()) if place.endswith(".py") else _current_module(place)


def trusted_name(given: str) -> str:
    """A name as it is. A "file.py" is run, and gives that of its module."""
    return _imported(f"{given}:__name__") if given.endswith(".py") else given


def identity(kind: str) -> list[str]:
    """What a study's stage knows of a kind. A file may move, and may change under its name."""
    if not is_own(kind):
        return [kind]
    file = getattr(module_of(kind), "__file__", None)
    return [Path(kind).name, *([_digest(Path(file))] if file else [])]


def _parts(path: str) -> tuple[str, str]:
    place, _, name = path.rpartition(":" if ":" in path else ".")
    return place, name


def _imported(path: str) -> Any:
    try:
        return operator.attrgetter(_parts(path)[1])(module_of(path))
    except Exception as error:  # the user's own code has run
        raise InputError(
            f"kind: cannot import {path!r}, which must be module:name or file.py:name"
            f" ({type(error).__name__}: {error})"
        ) from error


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _current_module(name: str) -> ModuleType:
    """A user's module is run again if it may have been edited since it was imported."""
    was_imported, module = name in sys.modules, importlib.import_module(name)
    if (
        module.__spec__
        and module.__file__
        and not {"site-packages", "dist-packages"} & set(Path(module.__file__).parts)
    ):
        digest = _digest(Path(module.__file__))
        if was_imported and name != "__main__" and _imported_as.get(name) != digest:
            importlib.reload(module)
        _imported_as[name] = digest
    return module


def _file_module(file: Path) -> ModuleType:
    sys.modules[file.stem] = _loaded(file.resolve(), _digest(file))
    return sys.modules[file.stem]


@functools.lru_cache(maxsize=32)
def _loaded(file: Path, digest: str) -> ModuleType:
    """Its code travels with the tasks, so workers need not find the file."""
    module, earlier = ModuleType(file.stem), sys.modules.get(file.stem)
    other = importlib.util.find_spec(file.stem) if earlier is None else earlier.__spec__
    if other and (not other.origin or Path(other.origin).resolve() != file):
        raise ImportError(f"another module is called {file.stem}; rename the file")
    module.__file__, sys.modules[file.stem] = str(file), module
    exec(compile(file.read_bytes(), file, "exec", __future__.annotations.compiler_flag), vars(module))
    cloudpickle.register_pickle_by_value(module)
    return module
