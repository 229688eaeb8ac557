"""The networks beside plain Keras on a GPU, and `cvnn` beside the cvnn package on a CPU.

python benchmarks/networks.py keras [--skies 2000] [--width 1] [--lmax L]    meant for a GPU
python benchmarks/networks.py cvnn PYTHON                                    a Python that has the package
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import cpu_seconds, show

import topodask as td
from topodask.learn.networks.network import CVNN, as_pairs, require_keras
from topodask.learn.networks.spool import Spool
from topodask.learn.training.kinds import KINDS, check_options, load
from topodask.learn.training.rows import coefficients
from topodask.sphere.harmonics import from_real, real_size

require_keras()  # the peers get the same settings of TensorFlow

import keras  # noqa: E402

from topodask.learn.networks import fit  # noqa: E402

EPOCHS = 5
CVNN_PRODUCTS = 5.5e9  # real multiplications in one sky's forward pass; training takes three times as many


def wall_seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def plain_keras(kind, skies, options):
    """Seconds a sky for `fit` in float32, on inputs that were formed beforehand and lie in host memory."""
    design = check_options(kind, **options).design(4, 50, "T")
    whole = load(KINDS[kind].classifier).untrained(design, np.ones((1, design.lmax + 1)))
    formed = whole.get_layer("image" if kind == "resnet" else "sequence").output
    alm = coefficients(skies, design.lmax)[:4096].compute()
    inputs = keras.Model(whole.input, formed).predict(as_pairs(alm), verbose=0)
    model, truth = keras.Model(formed, whole.output), np.arange(len(alm)) % 4
    model.compile(keras.optimizers.Adam(1e-5), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(inputs, truth, batch_size=32, verbose=0)
    return wall_seconds(lambda: model.fit(inputs, truth, batch_size=32, epochs=2, verbose=0)) / (2 * len(alm))


def ours(kind, skies, options):
    """Seconds a sky in `td.train`'s epochs after the first, with their validation and checkpoints."""
    starts, run_epoch = [], fit.run_epoch
    fit.run_epoch = lambda *arguments: starts.append(time.perf_counter()) or run_epoch(*arguments)
    model = td.train(skies, kind, epochs=EPOCHS, learning_rate=1e-5, **options)
    fit.run_epoch = run_epoch
    print(f"{kind}: {model.notes[0]}")
    return (starts[-1] - starts[1]) / ((EPOCHS - 2) * (model.training_rows // 32 * 32))


def beside_keras(n, **options):
    with tempfile.TemporaryDirectory() as folder:
        td.save(
            td.simulate(dict.fromkeys("abcd", td.manifold("E18")), n=n, lmax=50, seed=1),
            Path(folder, "skies"),
        )
        skies = td.open_dataset(Path(folder, "skies"))
        for kind in ("cnn1d", "resnet"):
            peer = plain_keras(kind, skies, options)
            for precision in ("float32", "mixed_bfloat16"):
                seconds = ours(kind, skies, options | {"precision": precision})
                show(f"{kind}, {precision}, a sky ({1 / seconds:,.0f} a second)", seconds, peer, "plain fit")


def beside_the_package(python, batch, steps=1):
    script = Path(__file__).parents[1] / "tests" / "learn" / "cvnn_peer.py"
    printed = subprocess.run(
        [python, script, "time", str(batch), str(steps)], check=True, stdout=subprocess.PIPE
    )
    show(f"cvnn, a step of {batch} skies", cvnn_step(batch, steps), float(printed.stdout.split()[-1]), "cvnn")
    square = np.ones((2048, 2048), np.float32)
    products = cpu_seconds(lambda: square @ square) / 2048**3 * 3 * CVNN_PRODUCTS * batch
    show("  Table 4's products, taken directly at the speed of sgemm", products)


def cvnn_step(batch, steps):
    design = check_options("cvnn", batch_size=batch).design(4, 19, "T")
    rows = np.arange(batch * steps)
    trainer = fit.compile_logits(CVNN.untrained(design, np.ones((1, 20))), design, steps)
    with Spool(design.sky_shape) as spool:
        spool.append(from_real(np.random.default_rng(0).standard_normal((len(rows), 1, real_size(19)))))

        def epoch():
            batches = fit.batches(design, spool, fit.Parts(rows % 4, rows, rows, rows), 0)
            trainer.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0)

        return cpu_seconds(epoch, repeats=2) / steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    peers = parser.add_subparsers(dest="peer", required=True)
    plain, package = peers.add_parser("keras"), peers.add_parser("cvnn")
    plain.add_argument("--skies", type=int, default=2000, help="a class")
    plain.add_argument("--width", type=float)
    plain.add_argument("--lmax", type=int)
    package.add_argument("python")
    package.add_argument("--batch", type=int, default=32)
    given = parser.parse_args()
    if given.peer == "keras":
        beside_keras(given.skies, width=given.width, lmax=given.lmax)
    else:
        beside_the_package(given.python, given.batch)
