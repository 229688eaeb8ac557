import json
import os
import ssl
import subprocess
import sys
import time
import urllib.request

import psutil
import pytest
from distributed import Client, Event, Security, wait

import topodask as td
from topodask.cluster.folder import ClusterFolder
from topodask.cluster.gpus import local_gpus
from topodask.cluster.profile import LocalWorkers
from topodask.resources import current_capacity

SCRIPT = """
import json, os, signal, sys, psutil, topodask as td

def threads():
    import camb, numba, numpy, threadpoolctl, xgboost
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()] + [numba.get_num_threads()]

print("the script runs", file=sys.stderr)
with td.connect(sys.argv[1]) as client:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    hosts = [each.laddr.ip for one in family for each in one.net_connections() if each.status == "LISTEN"]
    (pid,) = client.run(os.getpid).values()
    os.kill(pid, signal.SIGINT)  # as a notebook's interrupt does
    assert client.submit(os.getpid).result() == pid
    seen = {"hosts": hosts, "pools": client.submit(threads).result(), "own": os.environ["OMP_NUM_THREADS"]}
    print(json.dumps(seen | client.get_metadata("topodask")))
"""


@pytest.fixture
def profile(tmp_path):
    path = tmp_path / "one.yaml"
    path.write_text("local: {workers: 1, threads: 1, memory: 2GB}\ndashboard_port: 0\n")
    return path


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\necho "GPU 0: A100 (UUID: GPU-a)"; echo "GPU 1: A100 (UUID: GPU-b)"'
    )
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_plain_script_gets_loopback_ports_and_one_thread_budget(tmp_path, profile):
    (tmp_path / "script.py").write_text(SCRIPT)
    greedy = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "2")
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py", profile], capture_output=True, text=True, env=greedy
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("the script runs") == 1
    seen = json.loads(done.stdout)
    assert len(seen["hosts"]) >= 5  # scheduler, dashboard, nanny, worker and its HTTP port
    assert set(seen["hosts"]) == {"127.0.0.1"}
    assert len(seen["pools"]) >= 3
    assert set(seen["pools"]) == {1}
    assert seen["own"] == "2"  # the script's own environment is as it was
    assert (seen["workers"], seen["memory"], seen["gpu"]) == (1, 2 * 10**9, False)


@pytest.mark.parametrize(
    ("visible", "most", "given"),
    [
        (None, None, ["0", "1"]),
        (None, 1, ["0"]),
        (None, 0, []),
        ("3, GPU-8932f937,-1,2", None, ["3", "GPU-8932f937"]),
        ("0,1,2,3", None, ["0", "1", "2"]),
        ("", None, []),
    ],
)
def test_which_gpus_the_workers_get(two_gpus, monkeypatch, visible, most, given):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert local_gpus(LocalWorkers(workers=3, gpus=most)) == given


def test_each_gpu_shows_to_one_worker(two_gpus, profile):
    profile.write_text("local: {workers: 3, threads: 1}\ndashboard_port: 0\n")
    with td.connect(profile) as client:
        visible = client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
        workers = client.scheduler_info()["workers"]
        seen = {visible[address]: worker["resources"] for address, worker in workers.items()}
        assert seen == {"0": {"GPU": 1}, "1": {"GPU": 1}, "-1": {}}
        assert current_capacity().gpu
    assert "CUDA_VISIBLE_DEVICES" not in os.environ


def test_the_commands_workers_are_forked_with_their_own_threads_and_libraries(
    topodask, profile, tmp_path, monkeypatch
):
    (tmp_path / "preload.py").write_text(
        "import json, os, sys, threadpoolctl\n"
        "pools = [pool['num_threads'] for pool in threadpoolctl.threadpool_info()]\n"
        "print(json.dumps([pools, 'topodask.study.run' in sys.modules]), file=open('seen.json', 'w'))\n"
    )
    profile.write_text(
        profile.read_text() + f"dask: {{distributed.worker.preload: ['{tmp_path}/preload.py']}}"
    )
    (tmp_path / "study.yaml").write_text("seed: 1\ndatasets: {a: {lmax: 4, n: 4, classes: {cover: E18}}}")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    assert not topodask("run", "study.yaml", "--out", "out", "--cluster", profile).stderr
    pools, was_imported = json.loads((tmp_path / "seen.json").read_text())
    assert (set(pools), was_imported) == ({1}, sys.platform == "linux")


def test_a_worker_near_its_limit_hands_back_what_was_freed(profile, until):
    def fragment():
        arrays = [bytearray(b"x") * (10**5 if number % 2 else 10**7) for number in range(200)]
        return arrays[1::2]  # each pins the gigabyte's next piece

    with td.connect(profile) as client:
        kept = client.submit(fragment)
        wait(kept)
        until(
            lambda: client.submit(lambda: psutil.Process().memory_info().rss, pure=False).result() < 8e8, 20
        )


def test_a_task_that_kills_every_worker_fails_in_one_line(profile):
    profile.write_text(profile.read_text() + "dask: {distributed: {scheduler: {allowed-failures: 1}}}")
    with (
        pytest.raises(td.TopodaskError, match="2 workers died while running doomed"),
        td.connect(profile) as client,
    ):
        client.submit(os._exit, 1, key="doomed").result()


def test_a_quick_task_does_not_wait_behind_a_long_one(profile):
    profile.write_text("local: {workers: 2, threads: 1}\ndashboard_port: 0\n")
    with td.connect(profile) as client:
        busy, started, release = min(client.nthreads()), Event(), Event()
        data = client.submit(bytes, 10**7, workers=[busy])
        client.gather([client.submit(len, data, pure=False, workers=[busy]) for _ in range(20)])
        long = client.submit(lambda: started.set() or release.wait(), workers=[busy])
        started.wait()
        assert client.submit(len, data).result(timeout=60) == 10**7
        assert not long.done()
        release.set()


def test_a_task_does_not_wait_on_a_worker_that_once_had_the_least_to_do(profile):
    profile.write_text(
        "local: {workers: 2, threads: 1}\ndashboard_port: 0\n"
        "dask: {distributed.scheduler.default-task-durations: {other: 1h}}"
    )
    with td.connect(profile) as client:
        (busy, free), started, release = sorted(client.nthreads()), Event(), Event()
        data = client.submit(bytes, 10, workers=[busy])
        wait(data)
        other = client.submit(lambda: started.wait() and time.sleep(1), key="other", workers=[free])
        long = client.submit(lambda: started.set() or release.wait(), workers=[busy])
        started.wait()
        assert client.submit(len, data).result(timeout=60) == 10
        assert other.done()
        assert not long.done()
        release.set()


def test_a_lasting_cluster(topodask, profile, until):
    started = topodask("cluster", "start", profile).stdout
    folder = ClusterFolder.named("default")
    contact = folder.contact()
    port = contact["dashboard_port"]
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in started
    assert "Workers:   1" in topodask("cluster", "status").stdout
    assert "running already" in topodask("cluster", "start", profile, check=False).stderr
    secrets = (folder.scheduler_file, folder.keys, *folder.keys.iterdir())
    assert [path.stat().st_mode & 0o077 for path in secrets] == [0, 0, 0, 0]

    # By name, by address and by file; a client that leaves stops nothing.
    for target in ("default", contact["address"], folder.scheduler_file):
        with td.connect(target) as client:
            assert client.submit(abs, -1).result() == 1
            assert client.dashboard_link in started
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(client.dashboard_link) as page:
        assert b"Dask" in page.read()

    # The later tasks go first, for their priority alone.
    with td.connect("default") as low, td.connect("default", priority=5) as high:

        def arrived(*futures):
            known = low.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
            return all(future.key in known for future in futures)

        gate = low.submit(lambda: Event("go").wait())
        until(lambda: arrived(gate))  # two clients' messages may overtake each other
        clock = lambda *_: time.monotonic()  # noqa: E731
        first, second = low.map(clock, range(3), [gate] * 3), high.map(clock, range(3, 6), [gate] * 3)
        until(lambda: arrived(*first, *second))
        Event("go").set()
        wait(second)
        assert max(high.gather(second)) < min(low.gather(first))

    # No certificate, and a certificate of one's own that trusts the scheduler's.
    stranger = Security.temporary()
    stranger.tls_ca_file = folder.security().tls_ca_file
    for address, security in (
        (contact["address"].replace("tls", "tcp"), None),
        (contact["address"], stranger),
    ):
        with pytest.raises((OSError, ssl.SSLError)):
            Client(address, security=security, timeout=1)
    assert "certificate verify failed" in until(
        lambda: "certificate" in (text := folder.log.read_text()) and text
    )

    family = [server := psutil.Process(contact["pid"]), *server.children(recursive=True)]
    assert "Stopped" in topodask("cluster", "stop").stdout
    assert not folder.keys.exists()
    until(lambda: not any(one.is_running() and one.status() != "zombie" for one in family))
    assert "No cluster" in topodask("cluster", "status").stdout
    with pytest.raises(td.TopodaskError, match="cluster default is not running"):
        td.connect("default")


def test_a_missing_sbatch(tmp_path, monkeypatch, state):
    profile = tmp_path / "site.yaml"
    profile.write_text("slurm: {cores: 1, memory: 1GB, interface: lo}\ndashboard_port: 0\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(td.TopodaskError, match=r"`sbatch` is not on the PATH.*Log: .*scheduler\.log"):
        td.connect(profile)
    assert not list(state.glob("*/keys"))
