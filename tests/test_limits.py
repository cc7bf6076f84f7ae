"""Input past a limit is refused within little memory and CPU time."""

import json
import subprocess
import sys

import pytest

CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from amplearn.experiments.cli import main
for command in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as error, contextlib.redirect_stdout(io.StringIO()):
        status = main(command.split())
    print(json.dumps([status, error.getvalue()]))
"""
REFUSALS = {
    "learn --agent grover --task invasion --size 65": "64",
    "learn --agent hopping --size 3000 --agents 1": "2,048",
    "learn --agent hopping --size 20 --backend aer:statevector": "40 qubits",
    "learn --agent hopping --size 8 --forward 1 --backend aer:density-matrix": "density matrix",
    "learn --agent hopping --size 2000 --agents 1 --backend aer": "300,000",
    "learn --agent hopping --size 32 --agents 1 --backend fake:fez": "62",
    "learn --agent hopping --size 100 --agents 1 --forward 1 --time 1e6": "Shorten the time",
    "learn --agents 2000000": "1,000,000",
    "learn --agent classical --size 1000 --agents 1000": "67,108,864",
    "learn --trials 100000000": "10,000,000",
    "sweep --vary damping=0,1 --seeds 1000000": "100,000",
    "check --shots 10000000000": "1,000,000,000",
    "data check huge.csv": "500",
    "data check long.csv": "10,000",
    "data check crowd.csv": "100,000",
    "fit short.csv --model orl --effort 1000": "100",
    "validate parameters --model orl --people 1000000": "10,000,000",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_refusals_under_a_cap_on_memory_and_time(tmp_path):
    header = "subject,deck,gain,loss\n"
    (tmp_path / "short.csv").write_text(header + "a,1,100,0\na,4,50,0\n" * 10)
    (tmp_path / "long.csv").write_text(header + "a,1,100,0\na,4,50,0\n" * 5001)
    (tmp_path / "crowd.csv").write_text(header + "".join(f"p{i},1,100,0\np{i},4,50,0\n" for i in range(100_001)))
    with (tmp_path / "huge.csv").open("w") as file:
        file.write(header)
        file.truncate(5 * 10**9)  # sparse, so it takes no room
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, *REFUSALS], cwd=tmp_path, text=True)
    answers = dict(zip(REFUSALS, map(json.loads, printed.splitlines()), strict=True))
    assert {c: a for c, a in answers.items() if a[0] != 2 or REFUSALS[c] not in a[1]} == {}
