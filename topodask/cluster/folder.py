"""The folder through which a running cluster is found, reached and cleaned up."""

import json
import logging
import os
import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from ..errors import InputError
from ..files import atomic_path, digest
from ..locks import HeldError, Lock
from .jobs import OwnJobs
from .settings import ClusterError

if TYPE_CHECKING:
    from distributed import Security

logger = logging.getLogger(__name__)


def state_folder() -> Path:
    """Where clusters keep their addresses, keys and logs. The compute nodes must see it too."""
    return Path(os.environ.get("TOPODASK_STATE") or platformdirs.user_state_dir("topodask")).absolute()


class ClusterFolder:
    """One cluster's files. Its scheduler's process holds `lock` for as long as it lives."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.scheduler_file = path / "scheduler.json"
        self.settings_file = path / "workers.json"  # Dask's configuration
        self.log = path / "scheduler.log"
        self.keys = path / "keys"
        self.lock = Lock(path / "lock")
        self.workers = OwnJobs(path / "worker-jobs.json")
        self.drivers = OwnJobs(path / "driver-jobs.json")  # those that `submit` queued for its study

    @classmethod
    def named(cls, name: str) -> ClusterFolder:
        """The folder of the cluster with this name."""
        if not re.fullmatch(r"\w[\w-]*", name):
            raise InputError(f"name: a cluster's name may hold only letters, digits, _ and -, not {name!r}")
        return cls(state_folder() / name)

    @classmethod
    def of_study(cls, out: str | os.PathLike[str]) -> ClusterFolder:
        """The folder of the cluster that is started for the study in `out`."""
        return cls.named(f"run-{digest(str(Path(out).resolve()))[:12]}")

    @classmethod
    def running(cls) -> list[ClusterFolder]:
        """Every cluster of this user that is up."""
        folders = (cls(path.parent) for path in sorted(state_folder().glob("*/scheduler.json")))
        return [folder for folder in folders if folder.contact()]

    def is_held(self) -> bool:
        """Whether a scheduler's process is alive: starting, serving or stopping."""
        return self.lock.holder() is not None

    def published(self) -> dict[str, Any] | None:
        """What a scheduler last wrote of itself: `address`, `host`, `pid` and its dashboard's place."""
        try:
            return json.loads(self.scheduler_file.read_bytes())
        except FileNotFoundError:
            return None

    def contact(self) -> dict[str, Any] | None:
        """`published`, if that scheduler is still alive."""
        return contact if (contact := self.published()) and self.is_held() else None

    def publish(self, contact: dict[str, Any]) -> None:
        """Write the scheduler's file, which Dask's own `scheduler_file=` reads too."""
        with atomic_path(self.scheduler_file) as temporary:
            temporary.touch(mode=0o600)  # it holds the dashboard's secret
            temporary.write_text(json.dumps(contact, indent=2))

    def make_keys(self) -> None:
        """Make a new certificate and its key, which only this user can read."""
        from distributed import Security

        fresh = Security.temporary()
        self.keys.mkdir(mode=0o700)
        for name, text in (("certificate.pem", fresh.tls_ca_file), ("key.pem", fresh.tls_scheduler_key)):
            (self.keys / name).touch(mode=0o600)
            (self.keys / name).write_text(str(text))

    def tls_settings(self) -> dict[str, Any]:
        """Dask's configuration for mutual TLS with this cluster's certificate."""
        certificate, key = str(self.keys / "certificate.pem"), str(self.keys / "key.pem")
        settings = {"distributed.comm.require-encryption": True, "distributed.comm.tls.ca-file": certificate}
        for role in ("scheduler", "worker", "client"):
            settings |= {
                f"distributed.comm.tls.{role}.cert": certificate,
                f"distributed.comm.tls.{role}.key": key,
            }
        return settings

    def security(self) -> Security:
        """The same, as the object that a client takes."""
        import dask
        from distributed import Security

        with dask.config.set(self.tls_settings()):
            return Security()

    def clear(self) -> None:
        """Remove the address and the keys and cancel the workers' jobs. The caller holds the lock."""
        self.scheduler_file.unlink(missing_ok=True)
        shutil.rmtree(self.keys, ignore_errors=True)
        try:
            self.workers.cancel()
        except ClusterError as error:
            # The work is done all the same. The record stays, so the next sweep tries again.
            logger.warning("Cannot cancel the workers' jobs, which end without a scheduler: %s", error)

    def sweep(self, timeout: float) -> bool:
        """Wait for the scheduler's process to end, then `clear` what it left. False if it lives on."""
        if not self.path.is_dir():
            return True
        try:
            with self.lock.held(patience=timeout):
                self.clear()
        except HeldError:
            return False
        return True


def last_line(log: Path) -> str:
    """A log's last line of text, which is where a failed process says why."""
    lines = log.read_text(errors="replace").strip().splitlines() if log.is_file() else []
    errors = [line for line in lines if re.search(r"Error\b|error:|not found|No such file", line)]
    return (errors or lines or ["it wrote no log"])[-1].strip()[:300]


if __name__ == "__main__":  # a driver's job ends with this, however the driver ended
    ClusterFolder(Path(sys.argv[1])).sweep(timeout=20)
