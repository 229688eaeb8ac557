"""A dashboard that only its owner can open.

TLS does not cover Dask's HTTP port, which every user of the machine can reach. Its pages show logs and call
stacks, run benchmarks on the workers and, depending on what is installed and configured, relay connections
and retire workers. So they are all served under a secret path, and nothing is served outside it.
"""

import secrets
from typing import Any

from distributed import Scheduler
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import RequestHandler

from ..dask_internals import route_http_through

EXTENSION = "secret-path"


class SecretPath(Router):
    """Hands a request for /SECRET/PAGE to Dask as one for /PAGE, and refuses any other.

    It is a scheduler's extension, not a plugin, so that it is in place before the first request is read.
    Dask's own `http_prefix` will not do: a redirection gives it away, and it breaks pages behind a proxy.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.secret = secrets.token_hex(16)
        self.pages = route_http_through(scheduler, self)

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> HTTPMessageDelegate | None:
        given, _, page = request.path.removeprefix("/").partition("/")
        if not secrets.compare_digest(given.encode(), self.secret.encode()):
            return self.pages.get_handler_delegate(request, _Refusal)
        request.path = f"/{page}"
        return self.pages.find_handler(request, **options)


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("Open the dashboard's whole address, as topodask printed it.")


def status_page(scheduler: Scheduler) -> str:
    """The path of the dashboard's first page."""
    return f"/{scheduler.extensions[EXTENSION].secret}/status"
