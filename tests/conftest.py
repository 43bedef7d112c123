import os
import sys
import textwrap
from pathlib import Path
from zlib import crc32

import pytest
import torch
from hypothesis import HealthCheck, settings

import kernloom as kl
from kernloom.generator.tables import BUILT_IN
from kernloom.runtime.kernel import forget_all_calls
from kernloom.runtime.patterns import map_tiles, map_walks, reduce, reduce_teams, row_teams
from kernloom.runtime.patterns.contract import sliding_share
from tests import initcheck
from tests.backends import HAS_GPU, Gpu, Host

os.environ.setdefault("KERNLOOM_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "test-cache"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.pop("KERNLOOM_EMULATE", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--features", default="", help="test only what these feature flags select")


def pytest_configure(config):
    if features := config.getoption("--features"):
        try:
            sys.modules["kernloom.generated"] = kl.load(BUILT_IN, features=features)
        except kl.KernloomError as error:
            raise pytest.UsageError(str(error)) from None


def pytest_collection_modifyitems(config, items):
    if not HAS_GPU:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """With --features, a test that needs something left out is skipped. Otherwise it fails."""
    try:
        return (yield)
    except (Exception, pytest.fail.Exception) as error:
        if item.config.getoption("--features") and "was left out" in repr(error) + str(error):
            pytest.skip("needs features that are not selected")
        raise


@pytest.fixture(autouse=os.environ.get("SANITIZING") == "initcheck")
def visible_to_initcheck(monkeypatch):
    initcheck.store_without_tensor_maps(monkeypatch)
    initcheck.fill_before_repacking(monkeypatch)


@pytest.fixture
def blocks_of_either_size(request, monkeypatch):
    """Tests have small arrays, so every other one gets the threads that large ones would."""
    if crc32(request.node.nodeid.encode()) % 2:
        monkeypatch.setattr(map_walks, "spread_out", lambda walk, _: walk)
        monkeypatch.setattr(map_tiles, "elements_per_thread", lambda *_: 1000)
        monkeypatch.setattr(reduce, "narrowed", lambda rows, _: rows)
        monkeypatch.setattr(reduce_teams, "spare_lanes", lambda *_: 1)
        monkeypatch.setattr(row_teams, "for_brief_columns", lambda *_: None)
        monkeypatch.setattr(sliding_share, "results_per_thread", lambda *_: 64)
        forget_all_calls()


@pytest.fixture(params=["cpu", "emulator", *[pytest.param("gpu", marks=pytest.mark.gpu)] * HAS_GPU])
def backend(request, monkeypatch, blocks_of_either_size):
    if request.param == "emulator":
        monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    return Gpu() if request.param == "gpu" else Host(request.param)


@pytest.fixture
def forgetful_compiler(monkeypatch, tmp_path_factory):
    """Inductor's cache would outlive a change to a planner."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    torch.compiler.reset()


@pytest.fixture
def write_spec(tmp_path):
    """Writes a family around the text of its kernels, which then start on line 5."""

    def write(kernels, dtypes="[f16, bf16, f32]", family="mine", head=""):
        path = tmp_path / f"{family}.yaml"
        body = textwrap.indent(textwrap.dedent(kernels).strip("\n"), "  ")
        text = f"version: 1\nfamily: {family}\ndtypes: {dtypes}\n{head}kernels:\n{body}\n"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def only_tiling(monkeypatch):
    """Leaves a kernel one variant with tiles, and that one tiling."""
    changed = []

    def keep(function, variant, tiling):
        changed.append(kernel := vars(function)["_kernel"])
        recipes = {variant: kernel.record.recipes[variant]._replace(tilings=(tiling,))}
        monkeypatch.setattr(kernel, "record", kernel.record._replace(recipes=recipes))
        kernel.forget_calls()

    yield keep
    for kernel in changed:
        kernel.forget_calls()
