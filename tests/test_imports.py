"""Imports go only the way that the table in docs/architecture.md says."""

import ast
import sys

import pytest

from tests.backends import ROOT

LIBRARIES = ("numpy", "ml_dtypes")
# What starts a compiler, a driver or a clock, or reads a tuning file.
IMPURE = tuple(
    f"kernloom.runtime.{part}"
    for part in (
        "backends",
        "binding",
        "example_calls",
        "inspection",
        "kernel",
        "tuning",
        "wrappers",
    )
)
RUNTIME = ("kernloom.runtime", "kernloom.__version__", *LIBRARIES)
SPEC_LIBRARIES = ("jinja2", "pydantic", "pydantic_core", "yaml")
GENERATOR = ("kernloom.generator", "kernloom.specs", *SPEC_LIBRARIES, *RUNTIME)

# A file or a folder, what it may import, and what of that it may not. The first that fits holds.
LAYERS = [
    ("generated", ("kernloom.runtime.wrappers",), ()),
    ("generator/export", GENERATOR, ()),
    ("generator", GENERATOR, (*IMPURE, "kernloom.generator.export")),
    ("runtime/arrays/cupy.py", (*RUNTIME, "cupy"), ()),
    ("runtime/arrays/jax.py", (*RUNTIME, "jax"), ()),
    ("runtime/arrays/torch.py", (*RUNTIME, "torch"), ()),
    ("runtime/arrays/torch_guards.py", (*RUNTIME, "torch"), ()),
    ("runtime/backends", (*RUNTIME, "cuda", "platformdirs"), ("kernloom.runtime.patterns",)),
    ("runtime/patterns", RUNTIME, IMPURE),
    ("runtime/rules", RUNTIME, IMPURE),
    ("runtime/tile", RUNTIME, (*IMPURE, "kernloom.runtime.patterns")),
    ("runtime/tracing", (*RUNTIME, "torch"), ()),
    ("runtime", RUNTIME, ()),
]


def imported_by(source):
    """Dotted names, those imported inside functions too. Only generated code has relative ones."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def forbidden_imports(path, source):
    allowed, barred = next(rule for place, *rule in LAYERS if path.is_relative_to(ROOT / place))
    names = (name for name in imported_by(source) if not is_within(name, sys.stdlib_module_names))
    return [name for name in names if is_within(name, barred) or not is_within(name, allowed)]


@pytest.mark.parametrize("folder", ["generated", "generator", "runtime"])
def test_imports_go_one_way(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    found = {path: forbidden_imports(path, path.read_text(encoding="utf-8")) for path in paths}
    assert paths
    assert {str(path): names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("runtime/kernel.py", "def f():\n    import yaml"),
        ("runtime/kernel.py", "from kernloom import generator"),
        ("runtime/arrays/numpy.py", "import torch"),
        ("runtime/patterns/map.py", "from kernloom.runtime.backends import driver"),
        ("generator/render.py", "from kernloom.runtime import backends"),
        ("generated/unary.py", "from kernloom.runtime.kernel import Kernel"),
    ],
)
def test_an_import_against_the_grain_is_found(path, line):
    assert len(forbidden_imports(ROOT / path, line)) == 1
