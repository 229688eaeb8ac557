"""Table 4 in the cvnn package, which needs Keras 2 and so runs in an environment of its own.

python cvnn_peer.py compare IN.npz OUT.npz    outputs and gradients for the given weights and images
python cvnn_peer.py time BATCH STEPS          CPU seconds of one training step at full size
"""

import os
import sys
import time

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
from cvnn import layers

STAGES = [
    [(32, 3), (32, 3)],
    [(64, 3), (64, 2)],
    [(128, 3), (64, 1), (128, 3)],
    [(256, 3), (128, 1), (256, 3)],
    [(512, 3), (256, 1), (512, 3), (256, 1), (512, 3)],
]


def table_4(side, width):
    model = tf.keras.Sequential([layers.ComplexInput(input_shape=(side, side, 1))])
    for stage, convolutions in enumerate(STAGES, 1):
        for number, (filters, size) in enumerate(convolutions, 1):
            name = f"conv{stage}_{number}"
            model.add(layers.ComplexConv2D(round(filters * width), size, activation="cart_relu", name=name))
        model.add(layers.ComplexAvgPooling2D((2, 2)))
    model.add(layers.ComplexFlatten())
    model.add(layers.ComplexDense(64, activation="cart_relu", name="dense1"))
    model.add(layers.ComplexDense(4, activation="softmax_real_with_abs", name="dense2"))
    return model


def compare(source, target):
    given = np.load(source)
    model, variables = table_4(given["images"].shape[1], float(given["width"])), {}
    for layer in (layer for layer in model.layers if layer.trainable_weights):
        real, imaginary, *biases = layer.trainable_weights
        variables |= {f"{layer.name}/kernel": [real, imaginary], f"{layer.name}/bias": biases}
    for name, pair in variables.items():
        for variable, value in zip(pair, given[name].reshape(2, *pair[0].shape), strict=True):
            variable.assign(value)
    with tf.GradientTape() as tape:
        probabilities = model(given["images"])
        loss = -tf.reduce_sum(tf.math.log(probabilities) * given["targets"])
    gradients = {
        name: np.reshape(pair, given[name].shape) for name, pair in tape.gradient(loss, variables).items()
    }
    np.savez(target, probabilities=probabilities, **gradients)


def time_steps(batch, steps):
    batch, steps, model = int(batch), int(steps), table_4(207, 1)
    model.compile(tf.keras.optimizers.SGD(0.002), "sparse_categorical_crossentropy")
    images = (
        np.random.default_rng(0).standard_normal((batch * steps, 207, 207, 2), np.float32).view(np.complex64)
    )
    truth = np.arange(len(images)) % 4
    model.fit(images[:batch], truth[:batch], batch_size=batch, verbose=0)
    start = time.process_time()
    model.fit(images, truth, batch_size=batch, verbose=0)
    print((time.process_time() - start) / steps)


if __name__ == "__main__":
    {"compare": compare, "time": time_steps}[sys.argv[1]](*sys.argv[2:])
