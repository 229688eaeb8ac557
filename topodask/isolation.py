"""Calling a function in a process of its own, for libraries that may end a process or seize its GPU."""

import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .errors import InputError

_PATIENCE_SECONDS = 600
_ANSWER = "answer.json"


def call_isolated(function: str, *arguments: Any, library: str) -> Any:
    """Call "module:name" in an empty folder, without a GPU. Arguments and result are what JSON holds.

    An InputError there is raised here, and so are the last words of a `library` that ends the process.
    """
    environment = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "CUDA_VISIBLE_DEVICES": "-1",
    }
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [sys.executable, "-m", __name__, function],
                input=json.dumps(arguments),
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                cwd=folder,
                env=os.environ | environment,
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{library} gives no answer within {_PATIENCE_SECONDS} s") from None
        if not Path(folder, _ANSWER).exists():
            # Fortran follows its cause with a backtrace.
            cause = re.split("Error termination|Backtrace", done.stdout + done.stderr)[0]
            raise InputError(f"{library} stops: {' '.join(cause.replace('ERROR STOP', '').split())}")
        answer = json.loads(Path(folder, _ANSWER).read_bytes())
    if "refusal" in answer:
        raise InputError(answer["refusal"])
    return answer["result"]


if __name__ == "__main__":
    try:
        outcome = {"result": pkgutil.resolve_name(sys.argv[1])(*json.load(sys.stdin))}
    except InputError as refusal:
        outcome = {"refusal": str(refusal)}
    Path(_ANSWER).write_text(json.dumps(outcome), "utf-8")
