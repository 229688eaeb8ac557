"""The warm-up must compile the very kernels that the stages then call."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import json, sys, dask, numba.core.event as events, topodask as td
from topodask.study import warm_up

class Calls(events.Listener):
    compiled = []
    def on_start(self, event): self.compiled.append(event.data["dispatcher"].py_func.__name__)
    def on_end(self, event): pass

for call in (warm_up._peaks, warm_up._rotations, warm_up._orientations, warm_up._forest):
    call()
warm_up._covariance(td.Cosmology())
warm_up._mode_sum(td.Cosmology())

events.register("numba:compile", Calls())
classes = {"a": {"manifold": "E1", "L": 0.1, "method": "modes"}, "b": {"manifold": "E1", "L": 0.5}}
experiment = {"rotation": "random", "bayes_limit": {"n": 4}, "models": {"forest": {"n_estimators": 2}}}
dataset = {"lmax": 6, "n": 20, "classes": classes}
study = {"seed": 1, "datasets": {"a": dataset}, "experiments": {"b": experiment}}
with dask.config.set(scheduler="sync"):
    td.run(study, sys.argv[1], quiet=True)
print(json.dumps(Calls.compiled))
"""


@pytest.mark.slow
def test_no_slow_kernel_is_left_for_the_stages(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "compiled"))
    compiled = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path / "out"]))
    slow = {"_integrate", "_rotate", "grow", "_fill_strip", "spherical_bessel", "_scan", "_sum_degrees"}
    assert "_sum_over_m" in compiled  # a quick one, which shows that compilations are seen
    assert not slow & set(compiled)
