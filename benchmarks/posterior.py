"""Whether `posterior` finds a manifold that is injected.

python benchmarks/posterior.py E3 [FAMILY ...]    an off-axis sky with T and E, searched in these families
python benchmarks/posterior.py E6 [FAMILY ...]

The draws are kept in runs/posterior, so a run that is stopped goes on.
"""

import json
import sys
import time

import dask
import numpy as np

import topodask as td
from topodask.inference.shapes.results import samples_of

LMAX, NOISE, CLONE_DISTANCE = 10, 2, [0.6, 1.15]
# Each observer is within the places that the prior keeps, so its coordinates can be compared.
TRUTHS = {
    "E3": td.manifold("E3", Lx=0.8, Lz=0.6, observer=(0.25, 0.08, 0)),
    "E6": td.manifold("E6", Lx=0.56, Ly=0.68, Lz=0.44, observer=(0.08, 0.24, 0.16)),
}

if __name__ == "__main__":
    dask.config.set(scheduler="sync")
    truth, families = TRUTHS[sys.argv[1]], sys.argv[2:] or sys.argv[1:2]
    made = td.rotate(td.simulate({"sky": truth}, n=1, lmax=LMAX, fields="TE", seed=1), seed=2)
    sky = td.observe(made, td.Instrument(noise_uk_arcmin=NOISE), seed=3)
    exact = td.evidence(sky, truth).log_bayes_factor.values[0]
    print(f"{truth}, nearest clone {truth.nearest_clone:.3f}: ln B {exact:.1f}")
    true_values = dict(truth.parameters) | {
        f"observer_{axis}": x for axis, x in zip("xyz", truth.observer, strict=True)
    }
    for name in families:
        prior, start = (
            td.default_priors()[name] | {"clone_distance": {"uniform": CLONE_DISTANCE}},
            time.process_time(),
        )
        found = td.posterior(sky, prior, seed=1, checkpoint=f"runs/posterior/{truth.name}.jsonl")
        summary = {key: found[key].item() for key in ("log_bayes_factor", "error", "converged", "draws")}
        print(name, json.dumps(summary), f"{time.process_time() - start:.0f} CPU s", flush=True)
        samples = samples_of(found, name)
        for key in (key for key in samples if key in true_values and name == truth.name):
            mean = np.average(samples[key], weights=samples["weight"])
            spread = np.sqrt(np.average((samples[key] - mean) ** 2, weights=samples["weight"]))
            print(f"  {key} = {mean:.4f} ± {spread:.4f}, truly {true_values[key]:g}", flush=True)
