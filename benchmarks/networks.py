"""`cvnn` beside the cvnn package, on a CPU.

python benchmarks/networks.py PYTHON    a Python that has the package
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
from timing import cpu_seconds, show

from topodask.learn.networks.loading import load_keras
from topodask.learn.networks.network import CVNN
from topodask.learn.networks.spool import Spool
from topodask.learn.training.kinds import check_options
from topodask.sphere.harmonics import from_real, real_size

load_keras()  # the peer gets the same settings of TensorFlow

from topodask.learn.networks import fit  # noqa: E402

CVNN_PRODUCTS = 5.5e9  # real multiplications in one sky's forward pass; training takes three times as many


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
    parser.add_argument("python")
    parser.add_argument("--batch", type=int, default=32)
    given = parser.parse_args()
    beside_the_package(given.python, given.batch)
