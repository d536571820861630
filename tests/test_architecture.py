"""Imports run one way, the public names are fixed, and start-up stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bayesfold as bf

SOURCE = Path(bf.__file__).parent
LAYERS = {
    "model": 1,
    "observations": 2,
    "integrate": 2,
    "beliefs": 3,
    "io": 4,
    "report": 4,
    "cli": 5,
}
DOORS = {
    "Belief",
    "Groups",
    "Hypotheses",
    "Reported",
    "UpdateTable",
}  # their methods reach files and plots at the point of use


def imports(node):
    """The layers that a tree imports, apart from in the methods of the public classes."""
    if isinstance(node, ast.ClassDef) and node.name in DOORS:
        return
    if isinstance(node, ast.ImportFrom | ast.Import):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for parts in ((prefix + alias.name).split(".") for alias in node.names):
            if parts[0] == "bayesfold" and parts[1:] and parts[1] in LAYERS:
                yield parts[1]
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_only_to_lower_layers(layer):
    wrong = [
        (path.name, other)
        for path in (SOURCE / layer).rglob("*.py")
        for other in imports(ast.parse(path.read_text(encoding="utf-8")))
        if other != layer and LAYERS[other] >= LAYERS[layer]
    ]
    assert wrong == []


def test_public_names():
    classes = {"Accuracy", "Belief", "Groups", "Hypotheses", "Marginal"}
    faults = {"AccuracyWarning", "BayesfoldError", "DataError", "InferenceError", "ModelError"}
    assert set(bf.__all__) == classes | faults | {"load", "read"}
    assert all(getattr(bf, name).__doc__ for name in bf.__all__)


def test_an_answer_needs_only_numpy_and_scipy_special():
    program = (
        "import sys, bayesfold as bf\n"
        "belief = bf.Belief('m ~ Normal(0, 1); s ~ HalfNormal(1)', 'y ~ Normal(m, s)')\n"
        "str(belief.update([1, 2, 4, 3, 1]))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"polars", "matplotlib", "rich", "scipy.stats", "scipy.optimize"} & set(loaded) == set()
