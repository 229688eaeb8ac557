"""Check the networks on a GPU: each trains in a Dask GPU worker, in both precisions, beside plain Keras.

python benchmarks/gpu.py                            on a machine with a GPU; it stops after ten minutes
python benchmarks/gpu.py --rehearse --width 0.05    the same steps on a CPU, whose ratios mean nothing

KERAS_BACKEND chooses TensorFlow or JAX. The exit status is 1 if a training fails or a target is missed.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster
from timing import show

import topodask as td
from topodask import background
from topodask.learn.networks.loading import load_keras
from topodask.learn.networks.network import as_pairs
from topodask.learn.training.kinds import KINDS, check_options, load
from topodask.learn.training.rows import coefficients

TARGETS = {"cnn1d": 1.2, "resnet": 2.0, "cvnn": None}  # times plain Keras, which has no complex layers
# Skies a class, for epochs of a second or two on a recent GPU.
SKIES = {"cnn1d": 2560, "resnet": 1280, "cvnn": 1280}
PRECISIONS = ("float32", "mixed_bfloat16")
CLASSES = {f"L={size}": td.manifold("E1", L=size) for size in (0.05, 0.1, 0.5)}
CLASSES["cover"] = td.manifold("E18")
LMAX, BATCH, EPOCHS = 50, 32, 5


def sees_a_gpu():
    load_keras()
    from topodask.learn.networks.layers import has_gpu

    return has_gpu()


def note_epochs():
    """Make this worker note when each epoch starts."""
    from topodask.learn.networks import fit

    fit.starts, run_epoch = [], fit.run_epoch
    fit.run_epoch = lambda *arguments: fit.starts.append(time.perf_counter()) or run_epoch(*arguments)


def last_starts():
    from topodask.learn.networks import fit

    return fit.starts[-EPOCHS:]


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def plain_keras(kind, design, alm):
    """Seconds a sky for `fit` in float32, on inputs that were formed beforehand and lie in host memory."""
    import keras

    whole = load(KINDS[kind].classifier).untrained(design, np.ones((1, design.lmax + 1)))
    formed = whole.get_layer("image" if kind == "resnet" else "sequence").output
    alm = alm[: len(alm) // BATCH * BATCH]
    inputs = keras.Model(whole.input, formed).predict(as_pairs(alm), verbose=0)
    model, truth = keras.Model(formed, whole.output), np.arange(len(alm), dtype=np.int32) % len(CLASSES)
    model.compile(keras.optimizers.Adam(1e-5), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(inputs, truth, batch_size=BATCH, verbose=0)  # which compiles
    start = time.perf_counter()
    model.fit(inputs, truth, batch_size=BATCH, epochs=2, verbose=0)
    return (time.perf_counter() - start) / (2 * len(alm))


def ours(client, kind, skies, options):
    """The model, and the seconds a sky in its epochs after the first, with validation and checkpoints."""
    model = td.train(skies, kind, epochs=EPOCHS, **options)
    starts = client.submit(last_starts, pure=False).result()
    return model, (starts[-1] - starts[1]) / ((EPOCHS - 2) * (model.training_rows // BATCH * BATCH))


def check(client, kind, folder, given):
    """Time one network, and return its faults."""
    options = {"width": given.width, "lmax": given.lmax}
    design = check_options(kind, **options).design(len(CLASSES), given.lmax or LMAX, "T")
    made = td.simulate(CLASSES, n=given.skies or SKIES[kind], lmax=design.lmax, seed=1)
    skies, peer, faults, times = td.save(made, folder / kind), None, [], []
    if TARGETS[kind]:
        alm = client.compute(coefficients(skies, design.lmax))
        peer = client.submit(plain_keras, kind, design, alm, pure=False).result()
    for precision in PRECISIONS:
        start = time.perf_counter()
        model, seconds = ours(client, kind, skies, options | {"precision": precision})
        times.append(seconds)
        show(f"{kind}, {precision}, a sky ({1 / seconds:,.0f} a second)", seconds, peer, "plain fit")
        losses = model.history["loss"]
        print(f"    {model.notes[0]}; the loss went from {losses[0]:.3f} to {losses[-1]:.3f}")
        print(f"    the whole call took {time.perf_counter() - start:.0f} s, most of it to compile")
        if len(losses) < EPOCHS or not losses[-1] < losses[0]:
            faults.append(f"{kind} did not learn in {precision}")
        if not (given.rehearse or "on a GPU" in model.notes[0]):
            faults.append(f"{kind} did not train on the GPU in {precision}")
    print(f"    host memory so far: {client.submit(peak_memory, pure=False).result() / 1e9:.1f} GB at most")
    if peer and not given.rehearse and peer / min(times) < TARGETS[kind]:
        faults.append(f"{kind} is {peer / min(times):.2f}× plain Keras, and the target is {TARGETS[kind]}×")
    return faults


def check_all(client, folder, given):
    if not client.submit(sees_a_gpu, pure=False).result() and not given.rehearse:
        return ['Keras sees no GPU; install ".[gpu]", or JAX for CUDA with KERAS_BACKEND=jax']
    client.submit(note_epochs, pure=False).result()
    return [fault for kind in given.kinds for fault in check(client, kind, folder, given)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kinds", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--skies", type=int, help="a class")
    parser.add_argument("--width", type=float)
    parser.add_argument("--lmax", type=int)
    parser.add_argument("--seconds", type=float, default=590, help="when to give up")
    parser.add_argument("--rehearse", action="store_true", help="go on without a GPU")
    given = parser.parse_args()
    worker = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "memory_limit": 0,
        "resources": {} if given.rehearse else {"GPU": 1},
    }
    private = {"host": "127.0.0.1", "protocol": "tls", "security": True, "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(**worker, **private) as cluster,
        Client(cluster) as client,
    ):
        try:
            faults = background.start(lambda: check_all(client, Path(folder), given)).result(given.seconds)
        except TimeoutError:
            faults = [f"not finished after {given.seconds:g} s; take fewer --kinds at a time"]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
