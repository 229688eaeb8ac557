"""Where the scheduler of a SLURM cluster listens, so that the nodes can reach it."""

import contextlib
import ipaddress
import os
import socket
from typing import Any

from distributed.utils import get_ip_interface

from ..resources import LOOPBACK
from . import slurm
from .profile import JobOptions
from .settings import ClusterError

_ANY_PORT = 9
_NODES_TRIED = 8
# Whatever a site says of these, the scheduler keeps to mutual TLS and its dashboard to loopback.
_OWN_OPTIONS = ("protocol", "security", "dashboard_address")


def scheduler_place(options: JobOptions) -> dict[str, Any]:
    """The arguments of a `Scheduler` that come from a profile: its `host` or `interface`, and the site's."""
    given = {key: value for key, value in options.scheduler_options.items() if key not in _OWN_OPTIONS}
    if "SLURM_JOB_ID" in os.environ:  # a site describes its login node, and this is a compute node
        given.pop("host", None)
        given.pop("contact_address", None)
        if given.get("interface") not in _interfaces():
            given.pop("interface", None)
    if not given.get("host"):
        interface = given.pop("interface", None) or options.interface
        given["host"] = _address_of(interface) if interface else _reachable_address()
    return ({} if ":" in given["host"] else {"port": 0}) | given


def dashboard_port(options: JobOptions, default: int) -> int:
    """The port of a site's `dashboard_address`, such as ":8790"."""
    port = str(options.scheduler_options.get("dashboard_address")).rpartition(":")[2]
    return int(port) if port.isdigit() else default


def _interfaces() -> list[str]:
    return [name for _, name in socket.if_nameindex()]


def _address_of(interface: str) -> str:
    try:
        return str(get_ip_interface(interface))
    except ValueError:
        raise ClusterError(
            f"{socket.gethostname()} has no interface {interface} with an address; name the one that the"
            f" nodes can reach, of {', '.join(_interfaces())}, in `scheduler_options: {{interface: NAME}}`"
        ) from None


def _reachable_address() -> str:
    """Where the host's name points. On Debian that is loopback, so then the address that faces the nodes."""
    with contextlib.suppress(OSError):
        if not _is_loopback(named := socket.gethostbyname(socket.gethostname())):
            return named
    for node in slurm.patiently(slurm.node_addresses)[:_NODES_TRIED]:
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as unsent:
            unsent.connect((node, _ANY_PORT))  # this only chooses a route
            if not _is_loopback(facing := unsent.getsockname()[0]):
                return facing
    return LOOPBACK  # the only node is this machine


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
