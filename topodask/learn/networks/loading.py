"""Loading Keras, without TensorFlow's notices."""

import importlib.util
import os
import re
import socket
import sys
import tempfile
import threading

import cloudpickle

from ...errors import TopodaskError

_STDERR = 2
_NOTICE = re.compile(rb"^(I0000 |WARNING: All log messages before absl).*\n", re.MULTILINE)

_loading = threading.Lock()


def require_keras() -> None:
    if importlib.util.find_spec("keras") is None:
        raise TopodaskError("the networks need Keras: pip install 'topodask[networks]', or 'topodask[gpu]'")


def load_keras() -> None:
    """Call this before Keras is imported."""
    require_keras()
    # TensorFlow takes oneDNN only on CPUs with AVX-512, though it makes others up to four times as fast.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    with _loading:
        if "keras" not in sys.modules:
            _import_quietly()


def registered_layers() -> bytes | None:
    """The user's own, which a worker does not know: it gets a notebook's classes without their decorators."""
    keras = sys.modules.get("keras")
    return cloudpickle.dumps(dict(keras.saving.get_custom_objects())) if keras else None


def register_layers(layers: bytes | None) -> None:
    load_keras()
    import keras

    for name, layer in cloudpickle.loads(layers).items() if layers else ():
        package, _, plain = name.rpartition(">")
        if package:
            keras.saving.register_keras_serializable(package, plain)(layer)


def require_gpu() -> None:
    """Refuse to train on the CPU of a worker that was given a GPU."""
    load_keras()
    import keras

    from .layers import has_gpu

    if not has_gpu():
        install = "jax[cuda12]" if keras.backend.backend() == "jax" else ".[gpu]"
        raise TopodaskError(
            f"{keras.backend.backend()} finds no GPU on {socket.gethostname()}, where this task was given"
            f" one: install its CUDA build in a new environment, with pip install '{install}', and see that"
            " `nvidia-smi` works there. To train on CPUs, remove the profile's `gpu:` section, or set"
            " `gpus: 0` under `local:`"
        )


def _import_quietly() -> None:
    """TensorFlow's C++ prints some notices before it reads its log level. All other lines are passed on."""
    with os.fdopen(os.dup(_STDERR), "wb") as terminal, tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), _STDERR)
        try:
            import keras  # noqa: F401
        finally:
            os.dup2(terminal.fileno(), _STDERR)
            printed.seek(0)
            terminal.write(_NOTICE.sub(b"", printed.read()))
