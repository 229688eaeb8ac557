"""These fail without topodask.cluster.openssl only on a recent OpenSSL, which .ci/conda has."""

import contextlib
import os
import select
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

import topodask as td
from topodask.cluster import openssl


def connected_pair(security):
    near, far = socket.socketpair()
    with ThreadPoolExecutor(1) as pool:  # its queue of errors is not ours
        peer = pool.submit(security.get_connection_args("client")["ssl_context"].wrap_socket, far)
        own = security.get_listen_args("scheduler")["ssl_context"].wrap_socket(near, server_side=True)
    own.setblocking(False)
    return own, peer.result()


def test_a_broken_pipe_is_not_blamed_on_another_connection():
    security = Security.temporary()
    (healthy, _its_peer), (broken, peer) = connected_pair(security), connected_pair(security)
    peer.close()
    select.select([broken], [], [])
    with contextlib.suppress(OSError):
        broken.send(b"anyone there?")
    broken.close()
    with pytest.raises(ssl.SSLWantReadError):  # nothing to read yet, and nothing wrong
        healthy.recv(1)


def test_a_killed_worker_takes_no_other_connection_with_it(tmp_path, until):
    (profile := tmp_path / "two.yaml").write_text("local: {workers: 2, threads: 1}\ndashboard_port: 0")
    with td.connect(profile) as client:
        (doomed, pid), (spared, spared_pid) = client.run(os.getpid).items()
        kept = client.submit(os.getpid, workers=[spared])
        busy = client.map(abs, range(300))
        os.kill(pid, signal.SIGKILL)
        until(lambda: doomed not in client.nthreads())
        assert client.gather(busy) == list(range(300))
        assert kept.result(timeout=60) == client.run(os.getpid)[spared] == spared_pid
        assert client.submit(lambda: ssl.SSLContext.sslsocket_class.__module__).result() == openssl.__name__
