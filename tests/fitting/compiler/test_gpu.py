"""The GPU's kernels against the processor's. Without a GPU they run in Numba's simulator, a Python thread a chain."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import get_model, model_names
from amplearn.core.errors import InputError
from amplearn.fitting import fit, log_likelihood, read_trials
from amplearn.fitting.compiler.engine import Engine
from amplearn.fitting.compiler.program import trace
from amplearn.fitting.inference.smc import sample_batch
from amplearn.fitting.likelihood import sessions_of
from amplearn.fitting.sampling import sample_posteriors
from tests.agents.choice.loops import session

HAS_EXTRA = importlib.util.find_spec("cupy") is not None
PEOPLE = pd.concat([session(1, 3, "a"), session(2, 5, "b")])


def results(gpu):
    models = map(get_model, model_names()[:17])
    posteriors = sample_posteriors(PEOPLE, "baseline", seed=1, effort=1e-4, draws=5, gpu=gpu).values()
    model = get_model("qsl")
    engine = Engine(model, trace(model), list(sessions_of(read_trials(PEOPLE)).values()), gpu=gpu)
    keys = np.array([[1], [2]], dtype=np.uint64)
    by_trials = sample_batch(engine, np.arange(2), keys, n=32, steps=2, draws=0, by_trials=True)
    return {
        "scores": [log_likelihood(model, session(0, 20), model.draw(5, seed=0), gpu=gpu) for model in models],
        "fits": fit(
            PEOPLE, get_model("pvl-decay-tic").with_fixed(rate=0.5, loss_weight=1), seed=1, effort=0.01, gpu=gpu
        )["log_likelihood"],
        "evidence": [value for p in posteriors for value in (*p.replicates, *p.first_half_replicates)],
        "by_trials": by_trials.log_evidence,
        "draws": [posterior.draws for posterior in posteriors],
    }


def test_likelihood_search_and_sampler_agree_with_the_processor(tmp_path):
    environment = os.environ | ({} if HAS_EXTRA else {"NUMBA_ENABLE_CUDASIM": "1"})
    subprocess.run([sys.executable, "-W", "ignore", "-m", __name__, tmp_path / "gpu.npz"], env=environment, check=True)
    found = np.load(tmp_path / "gpu.npz")
    # Both devices draw the same random numbers, so even the sampler agrees to rounding.
    for name, expected in results(gpu=False).items():
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=1e-6, err_msg=name)


@pytest.mark.skipif(HAS_EXTRA, reason="the GPU extra is installed")
def test_without_the_extra_the_gpu_is_refused_before_any_work():
    with pytest.raises(InputError, match=r"\[gpu\]"):
        fit(PEOPLE, "baseline", gpu=True)


if __name__ == "__main__":
    np.savez(sys.argv[1], **results(gpu=True))
