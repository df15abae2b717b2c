"""Makes this package importable as `lbann`, and explains the names that it lacks."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

PACKAGE = "tilewise.lbann"
# A process with this folder on PYTHONPATH gets this package from `import lbann`.
SEARCH_PATH = str(Path(__file__).parent / "_path")

_SCHEMA_FILES = """callbacks datatype layers lbann metrics model objective_functions operators
    optimizers reader trainer training_algorithm transforms weights"""
_CORE_FILES = """callback layer metric model objective_function operator_layers optimizer trainer
    training_algorithm weights"""
# LBANN's modules whose names another module has here.
MERGED = {
    **{f"lbann.{name}_pb2": "lbann.messages" for name in _SCHEMA_FILES.split()},
    **{f"lbann.core.{name}": "lbann" for name in _CORE_FILES.split()},
    "lbann.core.operators": "lbann.ops",
    "lbann.contrib.lc.launcher": "lbann.contrib.launcher",
    "lbann.launcher.openmpi": "lbann.launcher.mpi",
    "lbann.models.subgraph.transformer": "lbann.models.subgraph",
    "lbann.modules.activations": "lbann.modules.functions",
    "lbann.modules.transformations": "lbann.modules.functions",
    **{
        f"lbann.modules.graph.{name}": "lbann.modules.graph"
        for name in ("dense", "sparse", "utils")
    },
}
REMEDIES = {
    **dict.fromkeys(("lbann.torch", "lbann.onnx"), "tilewise.from_torch"),
    **dict.fromkeys(
        ("lbann.launcher.flux", "lbann.launcher.lsf", "lbann.launcher.pjm"),
        "lbann.launcher.make_batch_script, inside a job of that scheduler",
    ),
    **dict.fromkeys(
        ("lbann.contrib.nersc", "lbann.contrib.olcf", "lbann.contrib.riken"),
        "lbann.contrib.launcher, and pass the site's settings",
    ),
    "lbann.contrib.data": "a lbann.util.data.Dataset of your own",
    "lbann.modules.subgraph": "lbann.modules with --split=auto",
}


def explain_missing(name: str) -> str:
    name = name.removeprefix("tilewise.")
    remedy = f"Use {REMEDIES[name]}." if name in REMEDIES else "Its manual lists what it has."
    return f"Tilewise's front end for LBANN has no '{name}'. {remedy}"


def _refuse_attribute(module: str, name: str) -> NoReturn:
    raise AttributeError(explain_missing(f"{module}.{name}"))


class _RefusingFinder:
    """The last of `sys.meta_path`, so it sees only modules that do not exist."""

    def __init__(self, packages: Sequence[str]) -> None:
        self.prefixes = tuple(f"{package}." for package in packages)

    def find_spec(self, name: str, *_others: Any) -> None:
        if name.startswith(self.prefixes):
            # `from a import b` hides this error if its name is that of the real package's a.b.
            raise ModuleNotFoundError(explain_missing(name), name=name.removeprefix("tilewise."))


def register() -> None:
    """Call this once the package has imported all of its modules."""
    modules = {
        name.removeprefix("tilewise."): module
        for name, module in sys.modules.items()
        if f"{name}.".startswith(f"{PACKAGE}.")
    }
    for name, module in modules.items():
        vars(module).setdefault("__getattr__", partial(_refuse_attribute, name))
        # `from a import b` asks the finders only if `a` is a package.
        vars(module).setdefault("__path__", [])
    for name, target in MERGED.items():
        parent, _, child = name.rpartition(".")
        modules[name] = modules[target]
        setattr(modules[parent], child, modules[target])
    sys.modules.update({f"tilewise.{name}": module for name, module in modules.items()})
    packages = [PACKAGE]
    # LBANN itself keeps its name if it was imported first.
    if not hasattr(sys.modules.get("lbann"), "__file__"):
        sys.modules.update(modules)
        packages.append("lbann")
    sys.meta_path.append(_RefusingFinder(packages))
