"""Every feature through the API and the command line, at a small, a usual and a ten times larger size.

Each measurement is a process of its own on one core, with compiled kernels already cached. The API's time is that of
the call alone, after a small one has loaded the libraries. The command's time is all of it: start-up, files, figures
and report. Inputs are drawn afresh for each run, so that nothing can be tuned to them.
"""

import os
import secrets
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from amplearn.agents.choice import Model, get_model
from amplearn.experiments import learn
from amplearn.fitting import simulate_people

GROVER_PEOPLE = get_model("qsl").with_bounds(gain_weight=(0, 0.2), loss_weight=(0, 0.2), b1=(0, 0.05), b2=(0.3, 0.7))
ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "LOKY_MAX_CPU_COUNT"], "1")
# A child inherits its parent's peak memory, so a small process stands in between.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
assert status == 0 or (status == 1 and "posterior" in sys.argv)  # unconverged chains are flagged, and still timed
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
API = """
import time
from amplearn import experiments, fitting
from amplearn.experiments import studies
def call(n, seed):
    {call}
call({small}, {seed} + 1)
began = time.process_time()
call({size}, {seed})
print(time.process_time() - began)
"""


class Feature(NamedTuple):
    """In `call` and `command`, n is the size.

    `people-n.csv` holds n sessions, `fits-n.csv` their parameters, and `trained-n` a run of n hopping learners.
    """

    name: str
    unit: str
    small: int
    usual: int
    call: str
    command: str
    people: Model = GROVER_PEOPLE


def _learn(agent, task, backend, usual, length="trials", runs=100, **options):
    settings = {length: runs, **options}
    return Feature(
        f"learn: {', '.join([agent, task, backend, *(f'{k} {v}' for k, v in options.items())])}",
        f"learners x {runs} {length}",
        max(usual // 10, 1),
        usual,
        f"experiments.learn({agent!r}, {task!r}, agents=n, backend={backend!r}, seed=seed, **{settings})",
        f"learn --agent {agent} --task {task} --backend {backend} --agents {{n}} "
        + " ".join(f"--{name} {value}" for name, value in settings.items()),
    )


def _on_agent(name, small, usual, arguments, flags):
    call = f"experiments.{name}(f'trained-{{n}}', {arguments}, seed=seed)"
    return Feature(
        f"{name}: {flags.split('--backend ')[1].split()[0]}",
        "learners",
        small,
        usual,
        call,
        f"{name} trained-{{n}} {flags}",
    )


def _study(name, function, option, unit, small, usual):
    call = f"studies.{function}({option}=n, seed=seed)"
    return Feature(f"reproduce {name}", unit, small, usual, call, f"reproduce {name} --{option} {{n}}")


def _on_people(name, small, usual, call, command):
    files = {"DATA": "people-{n}.csv", "FITS": "fits-{n}.csv"}
    for word, file in files.items():
        call, command = call.replace(word, f"f'{file}'"), command.replace(word, file)
    return Feature(name, "people", small, usual, call, command)


PAIR, PAIR_FLAGS = ["qsl", "pvl-delta-tic"], "--model qsl --model pvl-delta-tic"
FEATURES = [
    Feature("demo", "learners", 10, 100, "experiments.demo(agents=n, seed=seed)", "demo --agents {n}"),
    Feature("check", "problems a kind", 1, 8, "experiments.check(problems=n, seed=seed)", "check --problems {n}"),
    _learn("hopping", "invasion", "reference", 1000),
    _learn("classical", "grid", "reference", 100, "episodes"),
    _learn("hopping", "gym:FrozenLake-v1", "reference", 20, "episodes"),
    _learn("q-learning", "grid", "reference", 100, "episodes"),
    _learn("hybrid", "lock", "aer", 20, runs=100),
    _learn("grover", "iowa", "aer", 100),
    _learn("hopping", "invasion", "aer", 100),
    _learn("hopping", "invasion", "aer", 10, runs=10, size=3, forward=0.2),
    _learn("hopping", "grid", "aer", 2, runs=50, edges="all"),
    _learn("hopping", "invasion", "fake:fez", 50, runs=20),
    _on_agent("evaluate", 10, 100, "trials=100, backend='aer'", "--trials 100 --backend aer"),
    _on_agent("measure", 10, 100, "backend='fake:fez', shots=1024", "--backend fake:fez --shots 1024"),
    Feature(
        "sweep",
        "seeds x 3 settings",
        1,
        10,
        "experiments.sweep({'damping': [0, 0.1, 0.5]}, seeds=n, agent='hopping', task='invasion', seed=seed)",
        "sweep --vary damping=0,0.1,0.5 --seeds {n}",
    ),
    _study("grover-landscape", "grover_landscape", "agents", "learners", 40, 400),
    _study("ps-invasion", "ps_invasion", "agents", "learners", 6, 60),
    _study("ps-interaction", "ps_interaction", "agents", "pairs", 6, 60),
    _study("ps-reflecting", "ps_reflecting", "deliberations", "deliberations", 400, 4000),
    _study("trotter", "trotter_error", "problems", "problems", 10, 100),
    _study("hybrid", "hybrid_learning", "agents", "learners", 4, 40),
    _study("gym", "gym_comparison", "episodes", "episodes", 3, 10),
    _on_people("replay: aer", 5, 50, "experiments.replay(DATA, FITS)", "replay DATA --params FITS"),
    _on_people(
        "replay: fake:fez",
        2,
        20,
        "experiments.replay(DATA, FITS, backend='fake:fez', shots=1024)",
        "replay DATA --params FITS --backend fake:fez --shots 1024",
    ),
    _on_people("data check", 1, 500, "fitting.read_trials(DATA)", "data check DATA"),
    _on_people("fit: orl", 1, 50, "fitting.fit(DATA, 'orl', seed=seed)", "fit DATA --model orl"),
    _on_people("fit: qspp", 1, 5, "fitting.fit(DATA, 'qspp', seed=seed)", "fit DATA --model qspp"),
    _on_people("regressors", 1, 500, "fitting.regressors(DATA, FITS)", "regressors DATA --params FITS"),
    _on_people("compare: 2 models", 1, 5, f"fitting.compare(DATA, {PAIR}, seed=seed)", f"compare DATA {PAIR_FLAGS}"),
    _on_people(
        "posterior: orl", 2, 10, "fitting.posterior(DATA, 'orl', seed=seed)", "posterior DATA --model orl"
    )._replace(people=get_model("orl").narrow()),
    _on_people(
        "validate simulate",
        5,
        50,
        "fitting.simulate_fits(DATA, FITS, seed=seed)",
        "validate simulate DATA --params FITS",
    ),
    _on_people(
        "validate parameters: orl",
        3,
        10,
        "fitting.recover_parameters('orl', people=n, seed=seed)",
        "validate parameters --model orl --people {n}",
    ),
    _on_people(
        "validate models: 2 models",
        1,
        2,
        f"fitting.recover_models({PAIR}, people=n, seed=seed)",
        f"validate models {PAIR_FLAGS} --people {{n}}",
    ),
    _on_people(
        "validate noise: 2 models",
        1,
        2,
        f"fitting.noise_control(DATA, {PAIR}, scheme=1, seed=seed)",
        f"validate noise DATA {PAIR_FLAGS} --scheme 1",
    ),
]


def measure(arguments, folder):
    """A process's output, CPU seconds and peak memory in MB."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, *arguments]
    *printed, seconds, peak = subprocess.check_output(launch, cwd=folder, env=os.environ | ONE_CORE, text=True).split()
    return printed, float(seconds), int(peak) / 2 ** (20 if sys.platform == "darwin" else 10)


def _write_people(learner, folder, people, seed):
    trials, parameters = simulate_people(learner, people=people, seed=seed)
    trials.to_csv(folder / f"people-{people}.csv", index=False)
    parameters.assign(model=learner.name).to_csv(folder / f"fits-{people}.csv", index=False)


def _rows(feature, sizes, folder, seed):
    command = [str(Path(sys.executable).with_name("amplearn"))]
    for label in sizes:
        size = {"small": feature.small, "usual": feature.usual, "large": 10 * feature.usual}[label]
        if "people-" in feature.command:
            for people in {feature.small, size}:
                _write_people(feature.people, folder, people, seed)
        if "trained-" in feature.command:
            for learners in {feature.small, size}:
                if not (trained := folder / f"trained-{learners}").exists():
                    with redirect_stdout(sys.stderr):
                        learn("hopping", "invasion", agents=learners, seed=seed).save(trained)
        script = API.format(call=feature.call, small=feature.small, size=size, seed=seed)
        printed, _, api_memory = measure([sys.executable, "-c", script], folder)
        seeded = ["--seed", str(seed)] * ("seed" in feature.call)
        _, seconds, memory = measure(command + feature.command.format(n=size).split() + seeded, folder)
        row = {"feature": feature.name, "unit": feature.unit, "size": size, "api_s": float(printed[-1])}
        row |= {"api_mb": round(api_memory), "command_s": seconds, "command_mb": round(memory)}
        print(*row.values(), file=sys.stderr)
        yield row


def run(only="", sizes=("small", "usual", "large")):
    """A row for each size of each feature whose name contains `only`."""
    seed = secrets.randbits(31)
    with TemporaryDirectory() as folder:
        chosen = (feature for feature in FEATURES if only in feature.name)
        return pd.DataFrame([row for feature in chosen for row in _rows(feature, sizes, Path(folder), seed)])
