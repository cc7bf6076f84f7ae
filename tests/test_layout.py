import ast
from pathlib import Path

import pytest

LAYERS = ["core", "qcircuits", "backends", "agents", "fitting", "experiments"]
ROOT = Path(__file__).parents[1]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    names = {name for path in (ROOT / layer).rglob("*.py") for name in imported(path)}
    used = {name.split(".")[1] for name in names if name.startswith("amplearn.")}
    assert layer in used
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])
    assert not {name.split(".")[0] for name in names} & {*LAYERS, "tests", "benchmarks"}
