"""The figure of the page "Figures", from that page's own example."""

import contextlib
import re
import tempfile
from pathlib import Path

here, names = Path(__file__).resolve().parent, {}
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec(re.search(r"```python\n(.*?)```", (here.parent / "figures.md").read_text(), re.DOTALL)[1], names)
names["figure"].savefig(here / "manifolds.png", dpi=110)
