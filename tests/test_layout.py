import ast
import graphlib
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


def modules():
    """Each source file's dotted name, and the modules that it imports anywhere, for type checking too."""
    paths = {
        ".".join(("amplearn", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
        for layer in LAYERS
        for path in (ROOT / layer).rglob("*.py")
    }
    exports = {
        f"{package}.{alias.name}": f"{package}.{line.module or alias.name}"
        for package, path in paths.items()
        if path.with_suffix(".pyi").exists()
        for line in ast.parse(path.with_suffix(".pyi").read_text()).body
        for alias in line.names
    }

    def home(name):
        return exports.get(name) or (name if name in paths else name.rpartition(".")[0])

    return {name: {home(used) for used in imported(path)} & paths.keys() - {name} for name, path in paths.items()}


def test_no_files_import_each_other_in_a_cycle():
    graph = modules()
    assert "amplearn.backends.base" in graph["amplearn.backends.run"]
    graphlib.TopologicalSorter(graph).prepare()


def test_devices_know_nothing_of_ibm():
    used = {used for name, own in modules().items() if name.startswith("amplearn.backends.device") for used in own}
    assert [name for name in used if name.startswith("amplearn.backends.ibm")] == []
