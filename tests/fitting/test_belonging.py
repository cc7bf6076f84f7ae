import numpy as np
import pandas as pd
import pytest

from amplearn.core.errors import InputError
from amplearn.fitting import read_fits, regressors
from amplearn.fitting.trialwise import refuse_other_trials


def test_a_session_may_be_cut_short():
    values = pd.DataFrame({"subject": "a", "model": "qsl", "p_chosen": [np.exp(-1)] * 4})
    fits = pd.DataFrame({"subject": ["a"], "model": "qsl", "log_likelihood": -10.0})
    refuse_other_trials(values, fits)
    refuse_other_trials(values, fits.assign(trials=10))
    for other in fits.assign(trials=4), fits.assign(trials=10, log_likelihood=-2.0):
        with pytest.raises(InputError, match=r"scores -4\.00"):
            refuse_other_trials(values, other)


def test_published_fits_belong_to_their_own_group_only(real_data):
    fits = read_fits(real_data / "li2020/controls_published_fits.csv")
    own, other = (regressors(real_data / f"li2020/{group}.csv", fits, "qsl") for group in ("controls", "smokers"))
    refuse_other_trials(own, fits)
    with pytest.raises(InputError, match="--other-trials"):
        refuse_other_trials(other, fits)
