import errno
import json
import os

import ml_dtypes
import numpy as np
import pytest
import torch

import kernloom as kl
from kernloom.runtime import tuning
from kernloom.runtime.errors import BackendError
from kernloom.runtime.kernel import forget_all_calls
from kernloom.runtime.tuning import comparison, tuner
from kernloom.runtime.tuning.meters import HostMeter
from kernloom.runtime.tuning.rig import Rig
from tests.backends import output_of, run_python, start_python

X = np.random.default_rng(0).standard_normal((6, 300), np.float32)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# A promise to users: files like this one must keep working. Add to it, but change nothing.
VERSION_1 = """{
  "version": 1,
  "device": "emulated H100",
  "entries": [
    {"kernel": "sum", "inputs": ["f32[6,300]"], "settings": {"dim": 1},
     "variant": "per_unit", "tiling": "", "microseconds": 12.5},
    {"kernel": "sum", "inputs": ["f32[299,6] strides[1,300] offset[4]"],
     "settings": {"dim": [0], "keepdim": true, "dtype": "f16"},
     "variant": "multi_cube", "tiling": "", "microseconds": 20.1},
    {"kernel": "linear", "inputs": ["f16[2,256]", "u8[24,128]", "f32[24,2]"],
     "settings": {"activation": "gelu",
                  "weight": {"format": "q4", "block": 128, "shape": [24, 256], "dtype": "f16"}},
     "variant": "unit", "tiling": "", "microseconds": 7.0}
  ]
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Tuning files are each test's own, while compiled kernels stay shared."""
    shared = tuning.path_of
    for module in (tuning, tuner):
        monkeypatch.setattr(module, "path_of", lambda device: tmp_path / shared(device).name)
    restart()
    yield tmp_path
    restart()


@pytest.fixture
def path(folder, monkeypatch):
    """The emulator's file. It has variants that differ, as a GPU does."""
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    return folder / "emulated-h100.json"


def restart():
    tuning._winners.clear()
    forget_all_calls()


def entries(path):
    return json.loads(path.read_text())["entries"]


def write(path, *changes):
    content = json.loads(VERSION_1)
    content["entries"] = [content["entries"][0] | each for each in changes]
    path.write_text(json.dumps(content))


def variant_of(*args, **kwargs):
    return kl.explain(kl.sum, *args, **kwargs).variant


@pytest.fixture
def rigged(monkeypatch):
    """Sets the seconds that variants seem to take, and gives each one's number of runs."""

    def rig(seconds, broken=None):
        bind, counts = Rig.bind, {}

        def bind_and_label(self, plan):
            def run():
                counts[plan.variant] = counts.get(plan.variant, 0) + 1
                (broken or {}).get(plan.variant, real)()
                return seconds.get(plan.variant, 1e-3)

            real = bind(self, plan)
            return run

        monkeypatch.setattr(Rig, "bind", bind_and_label)
        monkeypatch.setattr(HostMeter, "time", lambda self, runs: [run() for run in runs])
        return counts

    return rig


def test_the_winner_is_stored_and_explained(backend, folder):
    x, out = backend.put(X), backend.put(np.full(6, 7, np.float32))
    found = kl.tune(kl.sum, x, 1, out=out)
    assert len(found.timings) == (1 if backend.name == "cpu" else 4)
    assert found.winner is found.timings[0]
    assert all(0 < each.seconds < 10 and not each.problem for each in found.timings)
    assert found.device == kl.explain(kl.sum, x, 1).device
    assert variant_of(x, 1) == variant_of(x, 1, out=out) == found.winner.variant
    assert [each["variant"] for each in entries(found.path)] == [found.winner.variant]
    assert f"{found.winner.variant} " in str(found)
    assert (backend.get(out) == 7).all()


def test_calls_use_the_winner_at_once_and_only_where_it_won(path, rigged):
    default, before = variant_of(X, 1), kl.sum(X, 1)
    rigged({"per_unit": 1e-4})
    assert kl.tune(kl.sum, X, 1).winner.variant == "per_unit" != default
    assert kl.sum(X, 1).tobytes() == kl.sum(X, 1, variant="per_unit").tobytes() != before.tobytes()
    assert variant_of(X, 1, variant="per_cube") == "per_cube"
    assert variant_of(X[:5], 1) == variant_of(X, 1, keepdim=True) == default
    assert kl.explain(kl.mean, X, 1).variant == default


def test_tuning_again_replaces_the_entry_and_keeps_the_others(path, rigged):
    write(path, {"kernel": "mean", "note": "mine"})
    rigged(seconds := {"per_unit": 1e-4})
    kl.tune(kl.sum, X, 1)
    seconds["multi_cube"] = 5e-5
    found = kl.tune(kl.sum, X, 1)
    assert [each.variant for each in found.timings if each.is_default] != ["per_unit"]
    kept = [(each["variant"], each.get("note")) for each in entries(path)]
    assert kept == [("per_unit", "mine"), ("multi_cube", None)]


def test_a_hopeless_candidate_is_not_timed_again(path, rigged):
    counts = rigged({"per_unit": 1, "multi_cube": 4e-3})
    kl.tune(kl.sum, X, 1)
    assert counts["per_unit"] == 1
    assert counts["multi_cube"] == 2  # its first run may have been cold
    assert counts["per_cube"] > 4


def fail():
    raise BackendError("it did not compile")


@pytest.mark.parametrize(
    ("run", "problem"), [(lambda: None, "differs from .* in 6 elements"), (fail, "did not compile")]
)
def test_a_broken_candidate_is_reported_and_never_stored(path, rigged, run, problem):
    rigged({"per_unit": 1e-6, "multi_cube": 5e-4}, broken={"per_unit": run})
    with pytest.warns(RuntimeWarning, match=f"sum: per_unit .*{problem}"):
        found = kl.tune(kl.sum, X, 1)
    assert found.winner.variant == entries(path)[0]["variant"] == "multi_cube"


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_results_are_compared_with_their_nans(dtype):
    def different(*values, noise=0.0):
        reference = np.array([1, np.nan, np.inf, 0], dtype)
        return comparison.count_different(np.array(values, dtype), reference, noise)

    assert different(1 + float(ml_dtypes.finfo(dtype).eps), -np.nan, np.inf, -0.0) == 0
    assert different(np.nan, 1, -np.inf, 0.5) == 4
    assert different(1, np.nan, np.inf, 0.5, noise=0.5) == 0
    assert comparison.largest(np.array([-2, np.nan, np.inf], dtype)) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda put: (kl.softmax, put(np.where(X > 3, np.nan, X).astype(ml_dtypes.bfloat16))),
        lambda put: (kl.topk, put(X), 3),
        lambda put: (kl.add, put(X.T), 1),
        lambda put: (kl.quantize, put(X), "q4"),
        lambda put: (kl.sum, put(X[:0]), 1),
    ],
    ids=["nan", "two results", "a number", "a rule", "empty"],
)
def test_every_pattern_can_be_tuned(backend, call):
    arguments = call(backend.put)
    winner = kl.tune(*arguments).winner
    assert winner.variant in (None, kl.explain(*arguments).variant)


@pytest.mark.parametrize("arrays", ["torch", "jax.numpy"])
def test_a_winner_serves_every_array_library(path, rigged, arrays):
    rigged({"per_unit": 1e-4})
    kl.tune(kl.sum, pytest.importorskip(arrays).asarray(X.copy()), 1)
    assert variant_of(X, 1) == "per_unit"


def test_users_kernels_of_one_name_are_told_apart(path, rigged, write_spec):
    def load(body):
        return kl.load(write_spec(f"sum: {{pattern: reduce, inputs: [x], body: {body}}}")).sum

    rigged({"per_unit": 1e-4})
    kl.tune(load("sum(x)"), X, 1)
    assert kl.explain(load("sum(x)"), X, 1).variant == "per_unit"
    assert kl.explain(load("sum(x * x)"), X, 1).variant == variant_of(X, 1) != "per_unit"


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((kl.sum, X), {"variant": "per_unit"}, ValueError, "^sum: variant"),
        ((kl.sum, X, 2), {}, IndexError, "^sum: dim"),
        ((kl.sum,), {}, TypeError, "^sum: missing"),
        (("sum", X), {}, TypeError, "expected a kernel"),
    ],
)
def test_refusals(folder, arguments, keywords, error, message):
    with pytest.raises(error, match=message) as caught:
        kl.tune(*arguments, **keywords)
    assert isinstance(caught.value, kl.KernloomError)
    assert not [*folder.iterdir()]


def test_a_file_of_version_1(path, request):
    if request.config.getoption("--features"):
        pytest.skip("a subset is loaded as a user's kernels are")
    path.write_text(VERSION_1)
    assert variant_of(X, 1) == "per_unit"
    for dtype in ("f16", "float16", np.float16, torch.float16):
        assert variant_of(X[:, 1:].T, [0], keepdim=True, dtype=dtype) == "multi_cube"
    x, weight = np.ones((2, 256), np.float16), np.ones((24, 256), np.float16)
    weight = kl.quantize(weight, "q4", block=128)
    for activation in ("gelu", kl.gelu):
        assert kl.explain(kl.linear, x, weight, activation=activation).variant == "unit"
    assert kl.explain(kl.linear, x, weight, activation="relu").variant != "unit"


@pytest.mark.parametrize("change", [{"variant": "gone"}, {"tiling": "gone"}, {"variant": None}])
def test_an_entry_that_names_nothing_leaves_it_to_the_heuristic(path, change):
    write(path, change)
    assert variant_of(X, 1) == "per_plane"
    np.testing.assert_allclose(kl.sum(X, 1), X.sum(1), atol=1e-4)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (VERSION_1.replace('"version": 1', '"version": 2').encode(), "its version is 2"),
        (VERSION_1[:200].encode(), "damaged"),
        (VERSION_1.replace('"multi_cube"', "[]").encode(), "entry 2 has no valid 'variant'"),
        (b"", "damaged"),
        (b"\x80\x81\x82\x83", "damaged"),
        (b"[" * 100000, "damaged"),
        (b"[]", "no version"),
        (b'{"version": 1}', "no list of entries"),
        (b'{"version": 1, "entries": [3]}', "entry 1"),
    ],
    ids=range(9),
)
def test_an_unusable_file_costs_one_warning_and_is_set_aside(path, content, reason):
    path.write_bytes(content)
    earlier = path.with_name(f"{path.name}.ignored-1")
    earlier.write_text("earlier")
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        assert variant_of(X, 1) == variant_of(X[:5], 1) == "per_plane"
        assert path.read_bytes() == content
        kl.tune(kl.sum, X, 1)
    assert len(caught) == 1
    assert len(entries(path)) == 1
    assert earlier.read_text() == "earlier"
    assert path.with_name(f"{path.name}.ignored-2").read_bytes() == content


def test_a_full_disk_keeps_the_old_file_and_the_winner_in_this_process(path, rigged, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_text(VERSION_1)
    rigged({"multi_cube": 1e-4})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(RuntimeWarning, match="only this process"):
        assert kl.tune(kl.sum, X, 1).path is None
    assert variant_of(X, 1) == "multi_cube"
    assert path.read_text() == VERSION_1
    assert not [*path.parent.glob("*.partial")]


def test_processes_share_a_file_and_a_new_one_reads_it(tmp_path):
    environment = {"KERNLOOM_CACHE_DIR": tmp_path / "cache", "KERNLOOM_EMULATE": 1}
    script = """
        from kernloom.runtime.device import EMULATOR
        from kernloom.runtime.tuning import path_of, store
        for rows in range({first}, 100, 4):
            call = dict(kernel="sum", inputs=[f"f32[{{rows}},300]"], settings=dict(dim=1))
            store.save(path_of(EMULATOR), EMULATOR.name, dict(call, variant="per_unit", tiling=""))
            assert store.load(path_of(EMULATOR))
    """
    writers = [start_python(script.format(first=first), **environment) for first in range(4)]
    assert [output_of(writer) for writer in writers] == [""] * 4
    assert len(entries(tmp_path / "cache" / "tuning" / "emulated-h100.json")) == 100
    script = """
        import numpy, kernloom as kl
        print(kl.explain(kl.sum, numpy.ones((6, 300), "float32"), 1).variant)
    """
    assert run_python(script, **environment) == "per_unit\n"


def test_a_call_that_was_never_tuned_imports_nothing_for_it():
    script = """
        import sys, numpy, kernloom
        kernloom.neg(numpy.float32([1, 2]))
        print([name for name in sys.modules if "tuning." in name or name == "tqdm"])
    """
    assert run_python(script) == "[]\n"


@pytest.fixture
def narrow(monkeypatch):
    """Leaves a kernel only some variants, since all their tilings would be slow to compile."""

    def keep(kernel, *names):
        record = vars(kernel)["_kernel"].record
        kept = tuple(name for name in record.variants if name in names)
        monkeypatch.setattr(vars(kernel)["_kernel"], "record", record._replace(variants=kept))
        return kernel

    return keep


def test_a_product_is_tuned_over_variants_and_tilings(backend, narrow):
    linear = narrow(kl.linear, "direct", "blocked", "mma")
    x, weight = (backend.put(np.resize(X, (n, 256)).astype(ml_dtypes.bfloat16)) for n in (40, 48))
    found = kl.tune(linear, x, weight, activation=kl.tanh)
    assert len(found.timings) > len({each.variant for each in found.timings}) == 2
    assert len(found.refusals) == 1

    last = [each for each in found.timings if each.tiling and not each.is_default][-1]
    content = json.loads(found.path.read_text())
    content["entries"][0] |= {"variant": last.variant, "tiling": last.tiling}
    found.path.write_text(json.dumps(content))
    restart()
    explained = kl.explain(linear, x, weight, activation="tanh")
    assert (explained.variant, explained.tiling) == (last.variant, last.tiling)


def test_a_slow_reference_never_beats_a_default_that_differs(path, narrow, rigged):
    matmul, x = narrow(kl.matmul, "direct", "mma"), np.ones((256, 256), np.float16)
    rigged({"direct": 1}, broken={"mma": lambda: None})
    with pytest.warns(RuntimeWarning, match="differs from direct"):
        assert kl.tune(matmul, x, x).winner is None
    assert not path.exists()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["tf32", "fp8", "q4"])
def test_short_products_pass_the_check(narrow, kind):
    for kernel in (kl.linear, kl.scaled_matmul):
        narrow(kernel, "direct", "unit", "specialized", "streaming")
    x, weight = torch.randn(2, 256, 2048, device="cuda")
    if kind == "tf32":
        kl.tune(kl.linear, x, weight, tf32=True)
    elif kind == "q4":
        kl.tune(kl.linear, x[:8].bfloat16(), kl.quantize(weight.bfloat16(), "q4", block=128))
    else:
        a, b, scale = x.to(torch.float8_e4m3fn), weight.to(torch.float8_e4m3fn), x.new_ones(())
        kl.tune(kl.scaled_matmul, a, b.T, scale, scale, dtype="bf16")


@pytest.mark.gpu
def test_times_are_the_gpus_own_on_the_callers_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a result read from another stream would come too early
        x = torch.randn(4096, 4096, device="cuda")
        found = kl.tune(kl.sum, x, 1)
    assert 2e10 < x.nbytes / found.winner.seconds < 2e13


@pytest.mark.gpu
def test_tuning_is_refused_during_a_capture():
    x = torch.ones(64, 64, device="cuda")
    kl.sum(x, 1)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        kl.sum(x, 1)
        with pytest.raises(ValueError, match="cannot be captured"):
            kl.tune(kl.sum, x, 1)
