"""The bytes that each kind of work sends between workers and through the driver, by the hosts' own counters.

python benchmarks/traffic.py PROFILE    on a login node, with `minimum_jobs` workers on a node each

On the site of `.ci/slurm start-site` files do not cross the network, so all that does is Dask's.
"""

import sys
import tempfile

import numpy as np
import psutil

import topodask as td
from topodask.cluster.profile import load_profile

CLASSES = {f"L={L}": td.manifold("E1", L=L) for L in (0.05, 0.1, 0.5)} | {"cover": td.manifold("E18")}


def sent_and_received():
    links = [
        link
        for name, link in psutil.net_io_counters(pernic=True).items()
        if name.startswith(("eth", "ib", "en"))
    ]
    return np.sum([(link.bytes_sent, link.bytes_recv) for link in links], axis=0)


def measure(client, name, work):
    def counters():
        return np.array([sent_and_received(), sum(client.run(sent_and_received).values())])

    before = counters()
    result = work()
    (sent, received), (sent_by_nodes, _) = (counters() - before) / 1e6
    print(f"{name:<44}{sent_by_nodes - received:>10.1f}{received:>10.1f}{sent:>10.1f}", flush=True)
    return result


def main(client, folder):
    print(f"{'MB':<44}{'workers':>10}{'to driver':>10}{'from it':>10}")
    drawn = td.simulate(CLASSES, n=5000, lmax=30, seed=1)
    skies = measure(
        client,
        f"save {drawn.alm.nbytes / 1e6:.0f} MB of Cholesky skies",
        lambda: td.save(drawn, f"{folder}/a"),
    )
    summed = td.simulate({"torus": CLASSES["L=0.5"]}, n=2000, lmax=30, seed=1, power_fraction=0.99)
    measure(
        client, f"save {summed.alm.nbytes / 1e6:.0f} MB of mode sums", lambda: td.save(summed, f"{folder}/b")
    )
    rotated = td.rotate(skies, seed=1)
    measure(client, "save the first, rotated", lambda: td.save(rotated, f"{folder}/c"))
    for kind, settings in {"forest": {"n_estimators": 350}, "xgboost": {"n_estimators": 2}}.items():
        model = measure(
            client,
            f"train {kind} on those",
            lambda kind=kind, given=settings: td.train(rotated, kind, **given),
        )
        size = sum(array.nbytes for array in model.classifier.arrays.values()) / 1e6
        measure(
            client, f"predict them, with a model of {size:.1f} MB", lambda model=model: model.predict(rotated)
        )
    few = rotated.isel(sample=slice(10_000, 10_512))
    measure(client, "evidence of 512, against a cube", lambda: td.evidence(few, CLASSES["L=0.5"]).compute())


if __name__ == "__main__":
    with td.connect(sys.argv[1]) as connection, tempfile.TemporaryDirectory(dir=".") as scratch:
        connection.wait_for_workers(load_profile(sys.argv[1]).slurm.minimum_jobs)
        main(connection, scratch)
