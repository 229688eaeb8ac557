"""Keeps one broken TLS connection from breaking all the others. Every process of a cluster imports this.

OpenSSL has one queue of errors a thread, and blames any connection for what it finds there. With a recent
OpenSSL, such as conda's 3.6, Python leaves a broken pipe in that queue. So when one peer hangs up, a
scheduler, worker or client would lose every connection that it has.
"""

import contextlib
import ssl

_UNUSED_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _forget_errors() -> None:
    # Python has no call for ERR_clear_error, but it makes that call when it refuses a list of ciphers.
    with contextlib.suppress(ssl.SSLError):
        _UNUSED_CONTEXT.set_ciphers("none")


class _Socket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        super().do_handshake(block)
        _forget_errors()  # a handshake succeeds even if its last message meets a broken pipe

    def close(self) -> None:
        super().close()
        _forget_errors()  # Tornado closes a socket as soon as it fails, before it turns to another


ssl.SSLContext.sslsocket_class = _Socket
