"""The backend of the networks: one task, on a GPU worker if the cluster has any."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import dask
import dask.array as da
import distributed
import numpy as np

from ...aliases import Array, Arrays
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import transfer_functions
from ...files import digest
from ...resources import GPU, current_capacity, current_client, current_worker
from ...skies import schema
from ...sphere.spectra import measured_spectra
from ..classifier import Design
from ..networks.loading import load_keras, register_layers, registered_layers, require_gpu
from ..networks.progress import Progress
from ..networks.spool import Spool
from .job import Fit, Job
from .kinds import KINDS, load
from .rows import coefficients
from .workers import compute_with_model, stop_if_cancelled, task

logger = logging.getLogger(__name__)

_WINDOW_BYTES = 2**27
_MOST_HANDED_BYTES = 2**29


class _Training:
    """The task. It makes the skies `alm` itself, a window at a time, unless it is handed their blocks.

    To ask the cluster for them it would have to give up its place, and Dask would then take its worker for
    idle until the training ends, and leave other tasks waiting there.
    """

    def __init__(self, job: Job, alm: da.Array | None, *, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self.kind, self.design, self.folder = job.kind, job.design, job.checkpoint_folder()
        self.alm, self.own = alm, job.own
        self.layers = registered_layers() if job.own else None
        self.cosmology = job.cosmology
        masks = job.trained, ~(job.trained | job.tested), job.scored
        self.parts = job.truth, *map(np.flatnonzero, masks)

    def __call__(self, *blocks: Array) -> Fit:
        load_keras()
        if self.on_gpu:
            require_gpu()
        from ..networks.fit import Parts, fit

        scratch = worker.local_directory if (worker := current_worker()) else None
        with Spool(self.design.sky_shape, scratch) as spool:
            for block in blocks if self.alm is None else self._windows(self.alm):
                spool.append(block)
            spectra, parts = _spectra(self.cosmology, self.design), Parts(*self.parts)
            model, arrays, folder = self._untrained(spectra)
            trained = fit(model, self.design, spectra, spool, parts, folder, self._after_epoch)
            measured = [measured_spectra(alm) for _, alm in spool.pieces(parts.scored, 1)]
            return Fit(trained.arrays | arrays, *trained[1:], spectra=np.concatenate(measured))

    def _untrained(self, spectra: Array) -> tuple[Any, Arrays, Path]:
        """The model, what else it takes to build it again, and its checkpoint's folder."""
        if not self.own:
            return load(KINDS[self.kind].classifier).untrained(self.design, spectra), {}, self.folder()
        from ..networks.own import first_built, without_numbering

        register_layers(self.layers)
        (model, text), folder = first_built(cloudpickle.loads(self.own), self.design, spectra), self.folder()
        # A function that was edited must not go on from its earlier self.
        name = f"{self.kind}-{digest([folder.name, without_numbering(text)])[:20]}"
        return model, {"architecture": np.frombuffer(text.encode(), np.uint8)}, folder.with_name(name)

    def _windows(self, alm: da.Array) -> Iterator[Array]:
        """Runs of whole blocks, each few enough to hold in memory."""
        count = max(1, _WINDOW_BYTES // (alm.itemsize * int(np.prod(alm.chunksize))))
        for start in range(0, alm.numblocks[0], count):
            yield alm.blocks[start : start + count].compute(scheduler="sync" if current_worker() else None)

    def _after_epoch(self, progress: Progress) -> None:
        accuracy = progress.history["validation_accuracy"][-1]
        logger.info("%s: epoch %d, validation accuracy %.1f%%", self.kind, progress.epochs, 100 * accuracy)
        stop_if_cancelled(self.kind)


def _is_for_the_cluster(alm: da.Array) -> bool:
    """Whether the skies lie on the cluster already, or are slow to make and few enough to hold."""
    summed = any(name.startswith(f"{schema.SIMULATE_TASK}-modes") for name in alm.dask.layers)
    return bool(distributed.futures_of(alm)) or (summed and alm.nbytes <= _MOST_HANDED_BYTES)


def _spectra(cosmology: Cosmology, design: Design) -> Any:
    return transfer_functions(cosmology, design.lmax, design.fields).spectra().diagonal().T.copy()


def network(job: Job) -> Fit:
    notes, client, on_gpu = [], current_client(), current_capacity().gpu
    if job.design.settings["fresh_rotations"] and not schema.is_rotated(job.skies):
        notes.append("the training skies were rotated afresh, but the scores are those of unrotated skies")
    resources = {GPU: 1}
    if not on_gpu:
        cost = KINDS[job.kind].cost(job.design, len(job.truth))
        resources = current_capacity().resources_for(job.kind, cost, "lower width, lmax or batch_size")
    alm = coefficients(job.skies, job.design.lmax)
    if client is None:
        fit = _Training(job, alm, on_gpu=False)()
    else:
        if not on_gpu:
            logger.warning("%s trains on a CPU worker, as this cluster has no GPU workers", job.kind)
        blocks = alm.to_delayed().ravel().tolist() if _is_for_the_cluster(alm) else []
        work = _Training(job, None if blocks else alm, on_gpu=on_gpu)
        with dask.annotate(resources=resources):
            # After a hyphen, the dashboard would drop a word with a digit.
            training = task(f"train_{job.kind}", work, *blocks)
        fit = compute_with_model(training)
    return fit._replace(notes=[*fit.notes, *notes])
