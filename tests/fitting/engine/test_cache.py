import os
import subprocess
import sys
from pathlib import Path

import amplearn.fitting

SCRIPT = """
import pandas as pd
from amplearn.fitting import fit
from numba.core import event

with event.install_recorder("numba:run_pass") as passes:
    fits = fit(pd.DataFrame({"deck": [1, 3, 3], "gain": [100, 50, 50], "loss": 0}), "baseline", seed=0)
print(len(passes.buffer), fits.loc[0, "log_likelihood"])
"""


def test_a_second_run_compiles_nothing_and_nothing_is_stored_in_the_installation(tmp_path):
    def run():
        environment = os.environ | {"AMPLEARN_CACHE": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).split()

    (first_passes, first), (second_passes, second) = run(), run()
    assert int(first_passes) > 0
    assert (second_passes, second) == ("0", first)
    assert not list(Path(amplearn.fitting.__file__).parent.rglob("*.nbi"))


def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    from amplearn.fitting.compiler.cache import load_module

    (tmp_path / "file").touch()
    monkeypatch.setenv("AMPLEARN_CACHE", str(tmp_path / "file"))
    assert load_module("answer = 6 * 7").answer == 42
