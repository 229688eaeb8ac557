"""Every way into a local cluster, temporary or lasting, is shut to whoever lacks its secrets."""

import asyncio
import os
import ssl
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import dask
import pytest
from distributed import Security, get_client, rpc, worker_client

import topodask as td
from topodask.cluster import service
from topodask.cluster.folder import ClusterFolder
from topodask.cluster.scratch import job_lines, private_scratch

# As a site's configuration may, this adds the pages that retire workers.
PROFILE = """
local: {workers: 1, threads: 1}
dashboard_port: 0
dask:
  distributed.scheduler.http.routes:
    [distributed.http.scheduler.api, distributed.http.scheduler.info, distributed.http.proxy]
"""


@pytest.fixture(scope="module", params=["temporary", "lasting"])
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("doors")
    (profile := folder / "one.yaml").write_text(PROFILE)
    if request.param == "temporary":
        with td.connect(profile) as client:
            yield client
    else:
        lasting = ClusterFolder(folder / "cluster")
        process = service.start(profile, lasting, lasting=False)
        with td.connect(lasting.scheduler_file) as client:
            yield client
        service.end(process, lasting)


def identity(address, security, timeout=0.5):
    async def ask():
        connection = security.get_connection_args("client")
        async with rpc(address, connection_args=connection, timeout=timeout) as peer:
            return await peer.identity()

    return asyncio.run(ask())


def status(url, data=None):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data) as page:
            return page.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_scheduler_worker_and_nanny_answer_only_the_certificate(client):
    ((worker, facts),) = client.scheduler_info()["workers"].items()
    stranger = Security.temporary()
    stranger.tls_ca_file = client.security.tls_ca_file  # so that it is the server that refuses
    for address in (client.scheduler.address, worker, facts["nanny"]):
        assert address.startswith("tls://127.0.0.1:")
        for scheme, security in (("tcp", Security(require_encryption=False)), ("tls", stranger)):
            with pytest.raises((OSError, ssl.SSLError)):
                identity(address.replace("tls", scheme), security)
        assert identity(address, client.security, timeout=60)["type"]


def test_tasks_still_reach_the_scheduler(client):
    def nested():
        with worker_client() as inner:
            return inner.submit(abs, -2).result(), get_client().scheduler.address

    assert client.submit(nested).result() == (2, client.scheduler.address)


def test_the_dashboard_answers_only_at_its_secret_address(client):
    root, secret, _ = client.dashboard_link.rsplit("/", 2)
    assert len(secret) == 32
    for page in ("status", "info/main/logs.html", "api/v1"):
        assert status(f"{root}/{secret}/{page}") == 200
        assert status(f"{root}/{page}") == status(f"{root}/{secret[:-1]}/{page}") == 403
    for page in ("", "sitemap.json", "hardware", "status/ws", "eventstream", f"status?{secret}"):
        assert status(f"{root}/{page}") == 403
    assert status(f"{root}/api/v1/retire_workers", b'{"n": 1}') == 403


def test_a_workers_http_port_tells_nothing(client):
    (facts,) = client.scheduler_info()["workers"].values()
    for page in ("metrics", "health", "status"):
        assert status(f"http://127.0.0.1:{facts['services']['dashboard']}/{page}") == 404


def test_no_module_is_imported_from_a_folder_that_others_could_make(client):
    def scratch_folders():
        return [Path(entry) for entry in sys.path if "dask-scratch-space" in entry]

    # The worker's own comes first. Clusters of other tests may have left more.
    for folders in (client.submit(scratch_folders).result(), client.run_on_scheduler(scratch_folders)):
        assert folders[0].is_relative_to(private_scratch())


def scratch_of_a_local_cluster(temporary):
    with dask.config.set({"temporary-directory": str(temporary)}):
        return Path(private_scratch())


def scratch_of_a_job(temporary):
    script = "\n".join([*job_lines(None), 'printf %s "$scratch"'])
    return Path(
        subprocess.check_output(["sh", "-c", script], env=os.environ | {"TMPDIR": temporary}, text=True)
    )


def scratch_in_a_local_directory_of_all_users(temporary):
    temporary.chmod(0o1777)
    script = "\n".join([*job_lines('"$SHARED"'), 'printf %s "$scratch"'])
    return Path(
        subprocess.check_output(["sh", "-c", script], env=os.environ | {"SHARED": temporary}, text=True)
    )


@pytest.mark.parametrize(
    "scratch", [scratch_of_a_local_cluster, scratch_of_a_job, scratch_in_a_local_directory_of_all_users]
)
def test_the_scratch_folder_is_the_users_own(scratch, out):
    out.mkdir()
    first = scratch(out)
    assert scratch(out) == first

    first.rmdir()
    first.symlink_to(tempfile.mkdtemp(dir=out))
    others = [scratch(out)]
    if os.getuid() == 0:  # only root can give a folder away
        first.unlink()
        first.mkdir(mode=0o777)
        os.chown(first, 12345, 12345)
        others.append(scratch(out))
    for folder in others:
        assert folder != first
        assert (folder.parent, folder.stat().st_mode & 0o777) == (out, 0o700)


def test_a_jupyterhubs_link_to_the_dashboard_is_kept(tmp_path):
    (profile := tmp_path / "one.yaml").write_text(
        PROFILE + "  distributed.dashboard.link: /proxy/{port}/status"
    )
    with td.connect(profile) as client:
        _, proxy, port, secret, page = client.dashboard_link.split("/")
        assert (proxy, page) == ("proxy", "status")
        assert status(f"http://127.0.0.1:{port}/{secret}/status") == 200
