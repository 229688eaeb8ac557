import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, Future, LocalCluster, Worker, get_worker

import topodask as td
from topodask.learn import checkpoint
from topodask.learn.networks.progress import HISTORY, Progress

keras = pytest.importorskip("keras")

from topodask.learn.networks import fit  # noqa: E402

TINY = {"width": 0.1, "epochs": 4, "learning_rate": 0.01, "batch_size": 16}


@pytest.fixture(scope="module")
def skies(toy_skies):
    return toy_skies(200, lmax=4, contrast=5) * np.float32(10)


@pytest.fixture(scope="module")
def model(skies, tmp_path_factory):
    return td.train(skies, "cnn1d", checkpoint=tmp_path_factory.mktemp("checkpoint"), **TINY)


def worker_in_this_process(**options):
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=1, threads_per_worker=1, processes=False, **loopback, **options)


def assert_same_weights(model, other):
    for name, array in model.classifier.arrays.items():
        np.testing.assert_allclose(other.classifier.arrays[name], array, rtol=1e-4, atol=1e-5, err_msg=name)


def test_a_network_learns_and_says_where(model, skies):
    assert model.scores.accuracy > 0.85
    assert (model.scores.rows, model.training_rows) == (60, 480)
    assert td.evaluate(model, model.held_out(skies)).log_loss == pytest.approx(
        model.scores.log_loss, rel=1e-3
    )
    assert isinstance(model.estimator, keras.Model)
    assert model.notes[0].startswith("trained on a")
    assert len(model.seen_parents) == 540  # validation skies chose the epoch, so evaluate refuses them too


def test_a_network_travels_as_arrays(model, skies, tmp_path):
    model.save(tmp_path / "model")
    assert td.load_model(tmp_path / "model").to_dict() == model.to_dict()
    assert model.estimator is not None
    assert b"keras" not in pickle.dumps(model.classifier)


def test_the_best_epoch_is_kept_and_saliency_finds_the_signal(toy_skies, monkeypatch, tmp_path):
    def spoil_the_last(trainer, logits, design, spool, parts, epoch, run=fit.run_epoch):
        if epoch < 5:
            return run(trainer, logits, design, spool, parts, epoch)
        for weight in logits.weights:
            weight.assign(np.zeros(weight.shape))
        return [1.0, 0.5, 1.0, 0.5]

    monkeypatch.setattr(fit, "run_epoch", spoil_the_last)
    skies = toy_skies(200, classes=2, lmax=4, contrast=1).compute() * np.float32(10)
    skies.alm.values[:200, (skies["ell"] == 3) & (skies["m"] == 2)] += 50j
    model = td.train(skies, "cnn1d", checkpoint=tmp_path, **TINY | {"epochs": 6})
    assert model.scores.accuracy > 0.9
    assert model.history["validation_accuracy"][-1] == 0.5
    shares = model.importance["coefficient"]
    top = shares[shares.argmax(...)]
    assert (top["part"], top["ell"], top["m"]) == ("im", 3, 2)
    assert shares.sum() == pytest.approx(1)


def test_an_interrupted_training_resumes_exactly_whatever_the_chunks(model, skies, monkeypatch, tmp_path):
    epochs = []

    def stop_once(trainer, logits, design, spool, parts, epoch, run=fit.run_epoch):
        epochs.append(epoch)
        if len(epochs) == 3:
            raise RuntimeError("stopped")
        return run(trainer, logits, design, spool, parts, epoch)

    monkeypatch.setattr(fit, "run_epoch", stop_once)
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)
    monkeypatch.setattr("topodask.learn.training.networks._WINDOW_BYTES", 20_000)
    with pytest.raises(RuntimeError, match="stopped"):
        td.train(skies, "cnn1d", checkpoint=tmp_path, **TINY)
    resumed = td.train(skies.chunk(sample=37), "cnn1d", checkpoint=tmp_path, **TINY)
    assert epochs == [0, 1, 2, 2, 3]
    assert "resumed after epoch 2" in resumed.notes
    assert_same_weights(model, resumed)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_of_other_skies_or_a_damaged_one_is_not_resumed(tmp_path):
    variables, history = [keras.Variable(np.ones(3, np.float32))], {name: [0.5] for name in HISTORY}

    def epochs(power, into=variables):
        return Progress.restored(checkpoint.Checkpoint(tmp_path, power).restore(), into).epochs

    checkpoint.Checkpoint(tmp_path, np.ones(2)).save_if_due(lambda: Progress(history).state(variables))
    assert epochs(np.ones(2) + 1e-7) == 1
    assert epochs(np.ones(2) * 2) == 0
    assert epochs(np.ones(2), [keras.Variable(np.ones(4, np.float32))]) == 0
    os.truncate(tmp_path / "state.npz", 100)
    assert epochs(np.ones(2)) == 0


def test_training_asks_for_a_gpu_worker_or_says_that_there_is_none(skies, monkeypatch, caplog, tmp_path):
    def no_training(kind, design, spectra, spool, parts, folder, after_epoch):
        np.testing.assert_array_equal(spool.read(np.arange(600))[:, 0], expected)
        worker = get_worker()
        asked.append(worker.state.tasks[worker.get_current_task()].resource_restrictions)
        return fit.Trained({}, {}, [], np.full((len(parts.scored), 3), 1 / 3))

    expected, asked = skies.alm.values, []
    monkeypatch.setattr("topodask.learn.networks.layers.has_gpu", lambda: True)
    monkeypatch.setattr(fit, "fit", no_training)
    with worker_in_this_process() as client:
        td.train(skies, "cnn1d", **TINY)  # one worker both makes the skies and trains
        assert "trains on a CPU worker" in caplog.text
        caplog.clear()

        async def start():
            return await Worker(
                client.scheduler.address,
                resources={"GPU": 1},
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            )

        gpu = client.sync(start)
        td.train(skies.persist(), "cnn1d", **TINY)
        client.sync(gpu.close)
    assert asked == [{}, {"GPU": 1}]
    assert "CPU worker" not in caplog.text


@pytest.mark.parametrize("method", ["cholesky", "modes"])
def test_a_training_keeps_its_place_and_leaves_a_mode_sum_to_the_cluster(method, monkeypatch):
    def no_training(kind, design, spectra, spool, parts, folder, after_epoch):
        np.testing.assert_allclose(spool.read(np.arange(40))[:, 0], expected, atol=1e-4)
        worker = get_worker()
        seen.append(worker.state.tasks[worker.get_current_task()])
        assert seen[0].state == "executing"  # as "long-running", it would have other tasks sent behind it
        assert bool(seen[0].dependencies) == (method == "modes")
        return fit.Trained({}, {}, [], np.full((len(parts.scored), 2), 0.5))

    classes = {"torus": td.manifold("E1", L=0.1), "cover": td.manifold("E18")}
    skies = td.simulate(classes, n=20, lmax=4, seed=1, method=method)
    expected, seen = skies.alm.values, []
    monkeypatch.setattr(fit, "fit", no_training)
    with worker_in_this_process():
        td.train(skies, "cnn1d", **TINY)
    assert len(seen) == 1


def test_a_cancelled_training_frees_its_worker(skies, monkeypatch):
    started, stopped = threading.Event(), threading.Event()

    def endless(*arguments):
        started.set()
        try:
            for _ in range(3000):
                arguments[-1](Progress({name: [0.5] for name in HISTORY}))
                time.sleep(0.01)
        except td.TopodaskError:
            stopped.set()
            raise

    monkeypatch.setattr(fit, "fit", endless)
    with worker_in_this_process() as client, ThreadPoolExecutor(1) as pool:
        pool.submit(td.train, skies, "cnn1d", **TINY)
        assert started.wait(120)
        client.cancel([Future(key, client) for key in list(client.futures) if "train_cnn1d" in key])
        assert stopped.wait(60)


def test_a_gpu_worker_that_finds_none_fails_at_once(skies, monkeypatch):
    monkeypatch.setattr("topodask.learn.networks.layers.has_gpu", lambda: False)
    with (
        worker_in_this_process(resources={"GPU": 1}),
        pytest.raises(td.TopodaskError, match=r"finds no GPU on .* pip install '(\.\[gpu|jax\[cuda12)\]'"),
    ):
        td.train(skies, "cnn1d", epochs=10**6)


def test_tensorflows_notices_stay_out_of_the_terminal():
    program = "from topodask.learn.networks.loading import load_keras; load_keras(); raise SystemExit('mine')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == "mine\n"


def test_unusable_settings_are_refused(skies, tmp_path):
    masked = td.observe(skies, td.Instrument(mask=np.arange(12 * 8**2) > 50), seed=1)
    with pytest.raises(td.InputError, match="turn the mask"):
        td.train(masked, "cvnn", fresh_rotations=True)
    with pytest.raises(td.InputError, match=r"existing \.h5"):
        td.train(skies, "resnet", weights=tmp_path / "absent.h5")
    with pytest.raises(td.InputError, match="lower width, lmax or batch_size"):
        td.train(skies, "resnet", batch_size=10**9)


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_the_training_resumes(skies, tmp_path):
    settings = TINY | {"epochs": 15, "fresh_rotations": True, "checkpoint": tmp_path}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        (pid,) = client.run(os.getpid).values()
        with ThreadPoolExecutor(1) as pool:
            training = pool.submit(td.train, skies, "cnn1d", **settings)
            while not list(tmp_path.glob("*/state.npz")) and not training.done():
                time.sleep(0.01)
            os.kill(pid, signal.SIGKILL)
            disturbed = training.result()
    assert any(note.startswith("resumed after epoch") for note in disturbed.notes)
    assert_same_weights(td.train(skies, "cnn1d", **settings), disturbed)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cnn1d", "resnet", "cvnn"])
def test_every_network_learns_polarization_in_mixed_precision(toy_skies, kind, tmp_path):
    skies = toy_skies(1500, classes=2, lmax=3, fields="TE", contrast=5)
    skies = skies.copy(data={"alm": skies.alm.data * np.float32([[10], [0.05]])})
    settings = {"width": 0.125, "epochs": 6, "learning_rate": 2e-3, "optimizer": "adam", "schedule": "cosine"}
    settings |= {"dropout": 0.1} if kind == "resnet" else {}
    model = td.train(skies, kind, precision="mixed_bfloat16", checkpoint=tmp_path, **settings)
    assert model.scores.accuracy > 0.8
    assert td.evaluate(model, model.held_out(skies)).accuracy == model.scores.accuracy


@pytest.mark.slow
def test_a_frozen_base_stays_as_the_file_has_it(skies, tmp_path):
    from topodask.learn.networks.network import ResNet, copied_weights, fetched
    from topodask.learn.training.kinds import check_options

    settings = TINY | {"width": 0.05, "epochs": 1}
    design = check_options("resnet", seed=9, **settings).design(3, 4, "T")
    base, path = ResNet.untrained(design, np.ones((1, 5))).get_layer("resnet50"), tmp_path / "base.weights.h5"
    base.save_weights(path)
    with pytest.raises(td.InputError, match="base of this width"):
        td.train(skies, "resnet", weights=path, checkpoint=tmp_path, **settings | {"width": 0.1})
    td.train(skies, "resnet", weights=path, checkpoint=tmp_path, **settings).save(tmp_path / "model")
    path.unlink()
    trained = fetched(copied_weights(td.load_model(tmp_path / "model").estimator))
    for name, array in fetched(copied_weights(base)).items():
        np.testing.assert_array_equal(trained[name], array)
