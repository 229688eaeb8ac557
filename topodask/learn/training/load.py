"""`load_model`."""

import os
from collections.abc import Collection, Iterable

from ...errors import InputError
from ..density import Density
from ..posterior_scores import PosteriorScores
from . import model_file
from .kinds import KINDS
from .model import Model
from .own import trusted_name
from .parameter_model import ParameterModel


def load_model(path: str | os.PathLike[str], *, trusted: str | Iterable[str] = ()) -> Model | ParameterModel:
    """Read a saved model. Nothing in the file is run.

    Parameters
    ----------
    path
        A file that `Model.save` wrote.
    trusted
        The classes and functions, or their modules, that a scikit-learn model of your own may import; or a
        "file.py" that holds them, which is run. Without this, a model that needs any is refused.

    Returns
    -------
    Model or ParameterModel
        It predicts as it did when it was saved.

    Examples
    --------
    >>> classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    >>> skies = td.simulate(classes, n=50, lmax=6, seed=1)
    >>> model = td.train(skies, "forest", n_estimators=10)
    >>> model.save("forest.model")
    >>> td.load_model("forest.model").classes
    ('torus', 'cover')
    """
    return read_model(path, set(map(trusted_name, [trusted] if isinstance(trusted, str) else trusted)))


def read_model(path: str | os.PathLike[str], trusted: Collection[str] | None) -> Model | ParameterModel:
    """None trusts all, for a study that has just trained the model from its own code."""
    with model_file.read(path) as (record, arrays):
        if (kind := record["model"]["kind"]) not in KINDS:
            raise InputError(f"{path} holds a model of the unknown kind {kind!r}; upgrade topodask")
        density = Density.from_arrays(arrays) if "posterior" in record else None
        model = Model.from_parts(record, arrays)
        if trusted is not None:
            model.classifier.require_trusted(trusted)
        if density is None:
            return model
        own = record["posterior"]
        return ParameterModel(tuple(own["targets"]), PosteriorScores.from_dict(own["scores"]), model, density)
