import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from topodask.learn.networks.network import as_pairs, copied_weights, fetched

PEER = os.environ.get("TOPODASK_CVNN_PYTHON")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PEER, reason="TOPODASK_CVNN_PYTHON names no Python with cvnn"),
]


def test_outputs_and_gradients_are_those_of_the_cvnn_package(new_network, random_alm, tmp_path):
    import keras

    # At ℓmax=20 the last image is 2 × 2, so the order of flattening is tested too.
    model, rng = new_network("cvnn", lmax=20, width=0.125), np.random.default_rng(0)
    for weight in model.weights:
        if weight.name == "bias":
            weight.assign(rng.normal(0, 0.1, weight.shape))
    skies, targets = as_pairs(random_alm(2, 20)) / 3, np.eye(4, dtype=np.float32)[[1, 3]]
    images = keras.Model(model.input, model.get_layer("image").output).predict_on_batch(skies)
    assert model.get_layer("dense1").kernel.shape == (2, 2 * 2 * 64, 64)
    given = {"images": images.view(np.complex64), "targets": targets, "width": 0.125}
    np.savez(tmp_path / "in.npz", **given, **fetched(copied_weights(model)))
    script = Path(__file__).with_name("cvnn_peer.py")
    subprocess.run([PEER, script, "compare", "in.npz", "out.npz"], check=True, cwd=tmp_path)
    expected = np.load(tmp_path / "out.npz")

    def loss(weights):
        return -keras.ops.sum(keras.ops.log(model.stateless_call(weights, [], skies)[0]) * targets)

    assert np.ptp(expected["probabilities"]) > 0.05
    np.testing.assert_allclose(model.predict_on_batch(skies), expected["probabilities"], atol=1e-5)
    gradients = keras.ops.grad(loss)(
        [keras.ops.convert_to_tensor(w.numpy()) for w in model.trainable_variables]
    )
    for weight, gradient in zip(model.trainable_variables, gradients, strict=True):
        size = abs(expected[weight.path]).max()
        assert size > 0
        np.testing.assert_allclose(gradient, expected[weight.path], atol=1e-3 * size, err_msg=weight.path)
