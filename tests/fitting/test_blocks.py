import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import get_model
from amplearn.fitting import trialwise as blocks
from tests.fitting.reading.samples import people


@pytest.mark.parametrize("chunk", [5, 1000])
def test_means_by_block_and_group(monkeypatch, chunk):
    monkeypatch.setattr(blocks, "_CHUNK_TRIALS", chunk)
    trials = people("a", "b", "failed", group=np.repeat(["x", "y", "y"], 12))
    trials = trials.assign(deck=trials["deck"].where(trials["subject"] == "a", 1)).drop(index=[22, 23])
    # Each parameter is a share of what is left: (0.1, 0.3, 0.3, 0.3) for a, and a quarter each for b.
    fits = pd.DataFrame([[0.1, 1 / 3, 0.5], [0.25, 1 / 3, 0.5], [np.nan] * 3], columns=get_model("baseline").names)
    fits = fits.assign(subject=["a", "b", "failed"], model="baseline", log_likelihood=[-1, -1, np.nan])
    table = blocks.choices_by_block(trials, fits).fillna({"group": "all"}).set_index(["group", "first_trial", "deck"])

    columns = ["last_trial", "subjects", "observed", "predicted"]
    assert table.loc[("all", 1, "A"), columns].tolist() == pytest.approx([10, 2, (0.2 + 1) / 2, (0.1 + 0.25) / 2])
    assert table.loc[("all", 1, "A"), "standard_error"] == pytest.approx(0.4)
    assert table.loc[("all", 11, "D"), columns].tolist() == pytest.approx([12, 1, 0.5, 0.3])
    assert table.loc[("y", 1, "B"), columns].tolist() == pytest.approx([10, 1, 0, 0.25])
