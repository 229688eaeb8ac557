import math
import tracemalloc

import healpy as hp
import numpy as np
import pytest
from scipy.signal import correlate

from topodask.learn.features import squared_norm
from topodask.learn.networks.network import as_pairs
from topodask.learn.networks.spool import Spool
from topodask.learn.training.kinds import check_options

keras = pytest.importorskip("keras")

from topodask.learn.networks import architectures, fit, layers, plans, saliency  # noqa: E402


def output_of(model, layer, alm):
    return np.array(keras.Model(model.input, model.get_layer(layer).output)(as_pairs(alm)))


def whitened(alm, lmax, lmin, ordering="lm"):
    """One sky's coefficients as (field, coefficient), the slow way."""
    pairs = [(ell, m) for ell in range(lmin, lmax + 1) for m in range(ell + 1)]
    pairs.sort(key=lambda pair: pair if ordering == "lm" else pair[::-1])
    columns = [alm[:, hp.Alm.getidx(lmax, ell, m)] * math.sqrt(ell + 1) for ell, m in pairs]
    return np.transpose(columns) * np.c_[[1, 3]][: len(alm)]


@pytest.fixture
def weightless(new_network):
    """Make full-size networks without allocating their weights."""
    with keras.StatelessScope(initialize_variables=False):
        yield new_network
    keras.backend.clear_session(free_memory=False)  # or the next model built would allocate them


def test_cnn1d_is_table_3(weightless):
    model = weightless("cnn1d")
    assert model.count_params() == 174_329_796
    assert model.get_layer("conv4").output.shape == (None, 2652, 256)
    assert [model.get_layer(f"conv{n}").count_params() for n in (1, 2, 3)] == [128, 10304, 57472]


def test_cvnn_is_table_4(weightless):
    model = weightless("cvnn")
    assert model.count_params() == 9_319_880
    sides = [layer.output.shape[1] for layer in model.layers if len(layer.output.shape) == 4][1:]
    assert sides == [207, 186, 184, 182, 91, 89, 88, 44, 42, 42, 40, 20, 18, 18, 16, 8, 6, 6, 4, 4, 2, 1]


def test_cvnn_gives_the_same_from_the_whole_image(new_network, random_alm, monkeypatch):
    skies, cropped = as_pairs(random_alm(2, 19)), new_network("cvnn", 19, width=0.03)
    monkeypatch.setattr(plans, "cvnn_view", lambda design: ("valid", 207))
    whole = new_network("cvnn", 19, width=0.03)
    sides = [layer.output.shape[1] for layer in whole.layers if len(layer.output.shape) == 4][2:]
    assert sides == [
        207,
        205,
        203,
        101,
        99,
        98,
        49,
        47,
        47,
        45,
        22,
        20,
        20,
        18,
        9,
        7,
        7,
        5,
        5,
        3,
        1,
    ]  # Table 4
    np.testing.assert_allclose(cropped(skies), whole(skies), rtol=1e-4)


def test_resnet_is_resnet_50_with_the_papers_head(weightless):
    model = weightless("resnet")
    assert model.get_layer("image").output.shape == (None, 207, 207, 3)
    assert model.count_params() == 23_587_712 + 2049 * 64 + 65 * 32 + 33 * 4


@pytest.mark.slow
def test_the_base_reads_and_reproduces_keras_own_resnet_50(new_network, tmp_path):
    theirs = keras.applications.ResNet50(include_top=False, weights=None, input_shape=(33, 33, 3))
    theirs.save_weights(tmp_path / "base.weights.h5")
    model = new_network("resnet", lmax=7, weights=tmp_path / "base.weights.h5")
    fit.load_base(model, str(tmp_path / "base.weights.h5"))
    images = np.random.default_rng(0).standard_normal((2, 33, 33, 3), np.float32)
    np.testing.assert_allclose(
        model.get_layer(architectures.BASE)(images), theirs(images), rtol=1e-4, atol=1e-5
    )
    assert {weight.path.split("/")[0] for weight in model.trainable_weights} == {"dense1", "dense2", "logits"}


@pytest.mark.parametrize("ordering", ["lm", "ml"])
@pytest.mark.parametrize("layout", ["appended", "interleaved", "channels"])
def test_the_layouts_of_the_1d_network(new_network, random_alm, ordering, layout):
    alm = random_alm(1, 4, "TE")
    model = new_network("cnn1d", 4, "TE", width=0.01, ordering=ordering, layout=layout, norm=True)
    a = whitened(alm[0], 4, 0, ordering).T
    pairs = np.stack([a.real, a.imag], axis=1)
    expected = {
        "appended": np.concatenate([a.real, a.imag]),
        "interleaved": pairs.reshape(-1, 2),
        "channels": pairs.swapaxes(1, 2).reshape(-1, 4),
    }[layout]
    (found,) = output_of(model, "sequence", alm)
    np.testing.assert_allclose(found[:-1], expected, rtol=1e-5)
    norms = squared_norm(alm[0]) * [1, 9] / (5 / 3 + 7 / 4 + 9 / 5)
    np.testing.assert_allclose(found[-1], norms.repeat(expected.shape[1] // 2), rtol=1e-5)


@pytest.mark.parametrize(("fields", "ordering"), [("T", "ml"), ("TE", "lm")])
def test_the_image_is_the_whitened_outer_product(new_network, random_alm, fields, ordering):
    alm = random_alm(1, 4, fields)
    a = whitened(alm[0], 4, 2, ordering).ravel()
    image, model = np.outer(a, a.conj()), new_network("cvnn", 4, fields, width=0.01, ordering=ordering)
    np.testing.assert_allclose(
        output_of(model, "image", alm)[0], np.dstack([image.real, image.imag]), atol=1e-4
    )
    three = layers.OuterProduct(modulus=True)(output_of(model, "whiten", alm))[0]
    np.testing.assert_allclose(three, np.dstack([abs(image), image.real, image.imag]), atol=1e-4)


# From 32 channels on it takes Winograd's method, here with whole tiles and with parts of them.
@pytest.mark.parametrize(
    ("side", "size", "channels"), [(5, 3, 3), (10, 3, 32), (13, 3, 32), (3, 3, 32), (11, 2, 32)]
)
def test_the_complex_convolution_is_complex_arithmetic(side, size, channels):
    rng, layer = np.random.default_rng(1), layers.ComplexConv2D(2, size, relu=False, seed=1)
    images = rng.standard_normal((3, side, side, 2 * channels)).view(complex)
    image, found = images[1], np.array(layer(np.concatenate([images.real, images.imag], axis=-1)))[1]
    kernel = layer.kernel.numpy()[0] + 1j * layer.kernel.numpy()[1]
    expected = np.dstack([correlate(image, kernel[..., unit].conj(), "valid") for unit in range(2)])
    np.testing.assert_allclose(found, np.dstack([expected.real, expected.imag]), atol=1e-5)


def test_gradients_match_finite_differences(new_network, random_alm):
    logits, alm = architectures.without_softmax(new_network("cnn1d", 3, width=0.05)), random_alm(3, 3)
    step = alm * 0.1  # the biases start at zero, so this direction crosses no kink
    change = np.array(logits(as_pairs(alm + step)) - logits(as_pairs(alm - step))) / 2
    gradients = saliency.input_gradients(logits, alm, np.array([3, 0, 1]), 2)
    expected = change[range(3), [3, 0, 1]] - change.mean(axis=1)
    np.testing.assert_allclose((gradients * as_pairs(step)).sum(axis=(1, 2, 3)), expected, rtol=1e-3)


def test_keras_can_save_the_estimator(new_network, random_alm, tmp_path):
    model, skies = new_network("cvnn", 3, width=0.05), as_pairs(random_alm(2, 3))
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "model.keras")(skies), model(skies), rtol=1e-5
    )


def epoch_of(alm, epoch, **settings):
    design, rows = check_options("cnn1d", batch_size=8, **settings).design(2, 4, "T"), np.arange(len(alm))
    with Spool(alm.shape[1:]) as spool:
        spool.append(alm[:10])
        spool.append(alm[10:])
        found = list(fit.batches(design, spool, fit.Parts(rows, rows[4:], rows[:4], rows[:4]), epoch))
    skies, rows = (np.concatenate(part) for part in zip(*found, strict=True))
    return skies.view(np.complex64)[..., 0], rows


def test_an_epoch_is_a_new_shuffle_of_the_training_rows(random_alm):
    alm = random_alm(68, 4)
    (skies, first), (_, second) = epoch_of(alm, 0), epoch_of(alm, 1)
    np.testing.assert_array_equal(skies, alm[first])
    assert sorted(first) == sorted(second) == list(range(4, 68))
    assert np.mean(first == second) < 0.2


def test_fresh_rotations_are_uniform_and_differ_by_epoch(random_alm):
    alm = random_alm(1, 4).repeat(2004, axis=0)
    first, second = (epoch_of(alm, epoch, fresh_rotations=True)[0][:, 0] for epoch in (0, 1))
    power = hp.alm2cl(alm[0, 0].astype(complex))
    np.testing.assert_allclose(hp.alm2cl(first[7].astype(complex)), power, rtol=1e-4)
    np.testing.assert_allclose(np.mean(abs(first) ** 2, axis=0), power[hp.Alm.getlm(4)[0]], rtol=0.15)
    assert abs(first - second).max(axis=1).min() > 0.01


def test_streaming_holds_a_few_megabytes_of_a_large_spool(random_alm):
    design, block = check_options("cnn1d").design(2, 50, "T"), random_alm(500, 50)
    rows = np.arange(20 * len(block))
    with Spool(block.shape[1:]) as spool:
        tracemalloc.start()
        for _ in range(20):
            spool.append(block)
        count = sum(
            len(truth) for _, truth in fit.batches(design, spool, fit.Parts(rows, rows, rows, rows), 0)
        )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert count == 9984
    assert peak < 0.25 * 20 * block.nbytes
