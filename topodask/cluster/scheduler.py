"""How topodask's schedulers differ from Dask's own."""

from typing import Any

import dask

from ..dask_internals import scheduler_extensions
from . import dashboard
from .scratch import private_scratch


def scheduler_options() -> dict[str, Any]:
    """The arguments of a new `Scheduler`, besides its addresses and its certificate."""
    extensions = scheduler_extensions(stealing=dask.config.get("distributed.scheduler.work-stealing"))
    extensions[dashboard.EXTENSION] = dashboard.SecretPath
    return {"extensions": extensions, "local_directory": private_scratch()}
