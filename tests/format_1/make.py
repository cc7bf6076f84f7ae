"""Write stored.zip: run folders and ledgers of format 1, and the jobs that the stand-in held for them.

Run it as a script in a checkout of commit 127c982, with that checkout's code and root on the path. The data are
made up. `test_format_1.py` repeats these commands with today's code.
"""

import json
import os
import shutil
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path

LOOP = "--agents 4 --trials 5 --backend ibm"
FIT = "trials.csv --model evl-delta-tic --seed 1"
ON_IBM = {  # each command, and the number of jobs that finish before one waits
    "replay": ("replay trials.csv --params fits.csv --backend ibm", 0),
    "hopping": (f"learn --agent hopping --task invasion --damping 0.1 {LOOP}", 2),
    "grover": (f"learn --agent grover --task iowa {LOOP}", 3),
    "grid": (f"learn --agent controlled --task grid {LOOP}", 1),
    "sweep": ("sweep --agent hopping --vary damping=0,0.5 --agents 3 --trials 2 --backend ibm", 2),
    "check": ("check --problems 1 --shots 10 --backend ibm", 1),
}
FINISHED = {
    "demo": "demo --agents 2 --trials 3",
    "learn": "learn --agent classical --task bandit --agents 3 --trials 5",
    "sweep-local": "sweep --agent classical --vary damping=0,0.5 --agents 3 --trials 5",
    "fit": f"fit {FIT} --budget 0.1",
    "compare": f"compare {FIT} --model baseline --budget 0.1",
    "posterior": f"posterior {FIT} --draws 200 --budget 0.1 --no-pool",
    "regressors": "regressors trials.csv --params fits.csv",
    "simulate": "validate simulate trials.csv --params fits.csv --runs 5",
    "study": "reproduce ps-reflecting",
}
SCRIPT = """
from amplearn.experiments import learn
learn("hopping", "invasion", agents=3, trials=5, backend="ibm")
"""


def main():
    import numpy as np
    import pandas as pd

    from amplearn.backends import get_backend
    from amplearn.experiments import learn
    from amplearn.experiments.cli import main as amplearn
    from amplearn.qcircuits import Stopped
    from tests.backends.ibm.stand_in import StandIn

    archive, folder, ibm = Path(__file__).resolve().with_name("stored.zip"), Path(tempfile.mkdtemp()), StandIn()
    os.environ.update(ibm.environment(), XDG_DATA_HOME=str(folder / "data"))
    os.chdir(folder)
    rng = np.random.default_rng(0)
    trials = pd.MultiIndex.from_product([["a", "b"], range(1, 13)], names=["subject", "trial"]).to_frame(index=False)
    trials.assign(deck=np.tile([1, 2, 3, 4], 6), gain=100, loss=rng.choice([0, 250], 24)).to_csv(
        "trials.csv", index=False
    )
    fit = {"eta": 0.1, "alpha": 0.5, "gain_weight": 0.3, "loss_weight": 0.2, "b1": 0.1, "b2": 0.5}
    pd.DataFrame({"subject": ["a", "b"], "model": "qsl", **fit}).to_csv("fits.csv", index=False)

    def hold_after(jobs):
        ibm.hold = False
        ibm.fault("POST /jobs", lambda serve: (setattr(ibm, "hold", True), serve())[1], skip=jobs)

    for name, (command, finished) in ON_IBM.items():
        hold_after(finished)
        assert amplearn([*command.split(), "--no-wait", "--out", f"runs/{name}"]) == 0
    hold_after(2)
    try:
        learn("hopping", "invasion", agents=3, trials=5, backend=get_backend("ibm", wait=False))
    except Stopped:
        Path("jobs.json").write_text(json.dumps([asdict(job) | {"properties": None} for job in ibm.jobs]))
    for name, command in FINISHED.items():
        assert amplearn([*command.split(), "--out", f"runs/{name}"]) in (0, 1)
        Path("runs", name, "report.html").write_text("<html></html>")

    with zipfile.ZipFile(archive, "w", zipfile.ZIP_LZMA) as stored:
        for path in sorted(Path().rglob("*")):
            small = path.suffix == ".csv" and path.stat().st_size < 4000
            if small or path.suffix in (".json", ".sqlite", ".html"):
                stored.write(path)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
