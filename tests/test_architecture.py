"""Imports run one way, the public names are fixed, and start-up stays light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import bayesfold as bf

SOURCE = Path(bf.__file__).parent
LAYERS = {
    "model": 1,
    "observations": 2,
    "laws": 2,
    "integrate": 3,
    "eliminate": 4,
    "questions": 5,
    "beliefs": 6,
    "io": 7,
    "report": 7,
    "cli": 8,
}
DOORS = {
    "Belief",
    "Groups",
    "Hypotheses",
    "Information",
    "LeaveOneOut",
    "Modelled",
    "Reported",
    "UpdateTable",
}  # their methods reach files and plots at the point of use


def imports(node):
    """The package's modules that a tree imports when it runs, but for the public classes."""
    if isinstance(node, ast.ClassDef) and node.name in DOORS:
        return
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom | ast.Import):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for name in (prefix + alias.name for alias in node.names):
            yield from [each for each in (name, prefix[:-1]) if each in MODULES][:1]
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def name_of(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in SOURCE.rglob("*.py")}
GRAPH = {
    name: set(imports(ast.parse(path.read_text(encoding="utf-8"))))
    for name, path in MODULES.items()
}


def layer_of(module):
    return [*module.split("."), ""][1]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_only_to_lower_layers(layer):
    wrong = [
        (module, other)
        for module, others in GRAPH.items()
        for other in others
        if layer_of(module) == layer != layer_of(other)
        and LAYERS.get(layer_of(other), 0) >= LAYERS[layer]
    ]
    assert wrong == []


def test_no_import_runs_in_a_circle():
    order = list(graphlib.TopologicalSorter(GRAPH).static_order())
    assert order.index("bayesfold.model.expression") < order.index("bayesfold.beliefs.belief")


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


def test_an_update_from_a_csv_file_imports_nothing_that_it_leaves_unused(tmp_path):
    (tmp_path / "m.toml").write_text('prior = "r ~ LogNormal(0, 1)"\nlikelihood = "k ~ Poisson(r)"')
    (tmp_path / "d.csv").write_text("k\n3\n1\n")
    command = [sys.executable, "-X", "importtime", "-m", "bayesfold", "update", "m.toml", "d.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = {line.rpartition(" ")[2] for line in done.stderr.splitlines()}
    unused = {"matplotlib", "scipy.stats", "scipy.optimize", "charset_normalizer", "unittest"}
    assert "polars" in loaded
    assert not loaded & {*unused, "numpy.f2py.f2py2e"}
