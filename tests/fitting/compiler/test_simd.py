import math
import re

import numba
import numpy as np
import pytest

from amplearn.agents.choice import get_model
from amplearn.fitting.compiler import simd as lanes
from amplearn.fitting.compiler.program import trace
from amplearn.fitting.compiler.simd import LANES, cos, exp, load, log, sin, sqrt, store


@numba.njit
def _all_five(x, out):
    for row in range(len(x)):
        value = load(x, row)
        for index, result in enumerate((exp(value), log(value), sin(value), cos(value), sqrt(value))):
            store(out[index], row, result)


def computed(x):
    rows = np.resize(np.array(x, dtype=float), (math.ceil(len(x) / LANES), LANES))
    out = np.empty((5, *rows.shape))
    _all_five(rows, out)
    return dict(zip(["exp", "log", "sin", "cos", "sqrt"], out.reshape(5, -1)[:, : len(x)], strict=True))


def test_exp_is_as_exact_as_its_argument():
    x = np.concatenate([np.linspace(-700, 700, 20001), np.linspace(-1, 1, 20001)])
    assert (abs(computed(x)["exp"] / np.exp(x) - 1) < 1e-15 + 1.5e-16 * abs(x)).all()


def test_log_and_sqrt():
    x = np.concatenate([np.geomspace(1e-300, 1e300, 20001), np.linspace(0.5, 2, 20001)])
    np.testing.assert_allclose(computed(x)["log"], np.log(x), rtol=1e-15)
    np.testing.assert_array_equal(computed(x)["sqrt"], np.sqrt(x))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_waves(name):
    x = np.concatenate([np.linspace(-1e5, 1e5, 20001), np.linspace(-7, 7, 20001)])
    np.testing.assert_allclose(computed(x)[name], getattr(np, name)(x), rtol=0, atol=1e-15)


def test_special_values():
    x = [0, -np.inf, np.inf, np.nan, -1000, 1e300]
    np.testing.assert_array_equal(computed(x)["exp"], [1, 0, np.inf, np.nan, 0, np.inf])
    np.testing.assert_array_equal(computed([1, *x[:5]])["log"], [0, -np.inf, np.nan, np.inf, np.nan, np.nan])


@pytest.mark.parametrize("name", ["qspp", "vpp-decay-tdc"])
def test_the_compiled_model_has_vector_arithmetic_only_and_calls_no_library(name):
    scope = vars(lanes) | {"inf": math.inf, "nan": math.nan}
    exec(trace(get_model(name)).source, scope)
    score = numba.njit("void(f8[:, ::1], f8[:, ::1], u1[:, ::1], f8[:, ::1], f8[:, ::1])")(scope["score"])
    code = score.inspect_llvm(score.signatures[0])
    operands = re.findall(r"= f(?:add|sub|mul|div)(?: contract)? (<\d+ x double>|double)", code)
    assert set(operands) == {f"<{LANES} x double>"}
    assert len(operands) > 100
    assert not re.search(r"call .*@(llvm\.)?(exp|log|sin|cos|pow)\b", code)
