"""Kernels that read or write at indices held in an array."""

from itertools import product

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import INTEGERS, NUMPY, any_bits, assert_same, assert_same_bits
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled

READS = ["embedding", "gather", "index_select"]
WRITES = ["scatter", "index_copy"]
KERNELS = READS + WRITES


def reference(name, *args):
    """PyTorch's result on the elements' bits."""
    x, *rest = args if name != "embedding" else (args[1], 0, args[0])
    dim, index, *source = rest

    def bits(array):
        return torch.from_numpy(np.array(array, x.dtype, order="C").view(f"i{x.itemsize}"))

    index = torch.from_numpy(index.astype(np.int64, order="C"))
    if name == "embedding":
        return bits(x)[index].numpy().view(x.dtype)
    return getattr(torch, name)(bits(x), dim, index, *map(bits, source)).numpy().view(x.dtype)


def arguments(name, shape=(120, 16), dim=0, count=24, dtype="f32", index_dtype="i64"):
    """A call with `count` indices along `dim`. Those that write have no duplicates."""
    rng, x = np.random.default_rng(0), any_bits(shape, dtype)
    moved = list(shape)
    moved[dim] = count
    keys = rng.random(shape if name in ("gather", "scatter") else shape[dim])
    axis = dim if keys.ndim > 1 else 0
    picks = np.arange(count) if name in WRITES else rng.integers(0, shape[dim], count)
    index = keys.argsort(axis).take(picks, axis).astype(NUMPY[index_dtype])
    if name == "embedding":
        return [index, x]
    return [x, dim, index, *[any_bits(moved, dtype, 1)] * (name in WRITES)]


def index_in(name, args):
    return args[0 if name == "embedding" else 2]


def check(backend, name, *args):
    before = [np.copy(arg) for arg in args]
    assert_same_bits(backend.call(getattr(kl, name), *args), reference(name, *args))
    for arg, old in zip(args, before, strict=True):
        assert_same_bits(np.asarray(arg), old)


@pytest.mark.parametrize("name", KERNELS)
def test_rows(backend, name):
    check(backend, name, *arguments(name))


@sampled("name, dtype", product(KERNELS, NUMPY), 64)
def test_every_dtype_keeps_its_bits(backend, name, dtype):
    check(backend, name, *arguments(name, dtype=dtype))


@sampled("name, dtype", product(KERNELS, INTEGERS), 52)
def test_every_index_dtype(backend, name, dtype):
    """Offsets do not fit the narrow dtypes, and the unsigned ones use their top bit."""
    rows = {"i8": 128, "u8": 256}.get(dtype, 2500)
    check(backend, name, *arguments(name, (rows, 16), count=rows, index_dtype=dtype))


@sampled("name, dim", product(KERNELS[1:], [0, 1, -1]), 15)
def test_any_dim(backend, name, dim):
    check(backend, name, *arguments(name, (11, 37, 13), dim, count=9))


@sampled("name, layout", product(KERNELS, LAYOUTS[1:]), 14)
def test_any_layout(backend, name, layout):
    args = [laid_out(a, layout) if np.ndim(a) else a for a in arguments(name)]
    check(backend, name, *args)


@sampled("name, width", product(["embedding", "index_copy"], [1, 7, 24, 1030, 4096]), 19)
def test_row_widths(backend, name, width):
    check(backend, name, *arguments(name, (30, width), dtype="bf16"))


@sampled("name", KERNELS, 6)
def test_more_than_65535_indices(backend, name):
    rows = 70_000 if name in WRITES else 1
    check(backend, name, *arguments(name, (rows, 2), count=70_000))


@pytest.mark.parametrize("shape", [(), (2, 3, 4), (2, 0)])
@gpu_and("emulator")
def test_ids_of_any_shape(backend, shape):
    ids, table = np.random.default_rng(0).integers(0, 120, shape), any_bits((120, 16))
    assert_same_bits(backend.call(kl.embedding, ids, table), table[ids])


@sampled("name", ["gather", "scatter"], 4)
def test_the_index_may_be_smaller_than_the_arrays(backend, name):
    args = arguments(name)
    args[2] = args[2][:20, :8].copy()
    check(backend, name, *args)


@sampled("name", ["gather", "scatter"], 4)
def test_a_broadcast_index(backend, name):
    args = arguments(name)
    args[2] = np.broadcast_to(args[2][:, :1], args[2].shape)
    check(backend, name, *args)


@sampled("dtype, number", [("f32", -np.inf), ("i64", 2**63 - 1), ("f64", 0.1), ("bool", True)], 5)
def test_scatter_of_a_number(backend, dtype, number):
    x, dim, index, _ = arguments("scatter", dtype=dtype)
    expected = reference("scatter", x, dim, index, np.full(index.shape, number, x.dtype))
    assert_same_bits(backend.call(kl.scatter, x, dim, index, number), expected)


@pytest.mark.parametrize("name", KERNELS)
def test_no_indices(backend, name):
    check(backend, name, *arguments(name, count=0))


@pytest.mark.parametrize("name", WRITES)
def test_of_duplicate_indices_one_wins(backend, name):
    x, dim, index, source = arguments(name)
    index[...] = 5
    result = backend.call(getattr(kl, name), x, dim, index, source)
    assert (result[5].view("u4") == source.view("u4")).any(0).all()
    assert_same_bits(np.delete(result, 5, 0), np.delete(x, 5, 0))


@pytest.mark.parametrize("name", WRITES)
def test_in_place_needs_no_temporary(backend, name):
    x, *rest = arguments(name)
    kernel, target, others = getattr(kl, name), backend.put(x.copy()), list(map(backend.put, rest))
    assert kl.explain(kernel, target, *others, out=target).workspace_bytes == 0
    assert kernel(target, *others, out=target) is target
    assert_same_bits(backend.get(target), reference(name, x, *rest))


@pytest.mark.parametrize("name", WRITES)
def test_explain_counts_only_the_updated_elements(name):
    x, *rest = arguments(name, count=2)
    assert kl.explain(getattr(kl, name), x, *rest, out=x).bytes < x.nbytes


@sampled("name", KERNELS, 6)
def test_a_strided_out_is_filled_and_nothing_else(backend, name):
    args = arguments(name)
    moved = reference(name, *args)
    expected = any_bits((len(moved), 24), seed=2)
    canvas = backend.put(expected.copy())
    getattr(kl, name)(*map(backend.put, args), out=canvas[:, 4:-4])
    expected[:, 4:-4] = moved
    assert_same_bits(backend.get(canvas), expected)


@pytest.mark.parametrize("name", READS)
def test_out_may_be_the_array_that_is_read(backend, name):
    args = arguments(name, count=120)
    expected, args = reference(name, *args), list(map(backend.put, args))
    x = args[name == "embedding"]
    getattr(kl, name)(*args, out=x)
    assert_same_bits(backend.get(x), expected)


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("count", [24, 120])
def test_the_source_may_overlap_an_update_in_place(backend, name, count):
    x, dim, index, _ = arguments(name, count=count)
    target = backend.put(x.copy())
    source = target if count == len(x) else target[:count]
    getattr(kl, name)(target, dim, backend.put(index), source, out=target)
    assert_same_bits(backend.get(target), reference(name, x, dim, index, x[:count]))


def check_bad_index(backend, name, args, bad):
    """Replaces one index. Its read gives 0 or its write is skipped, and the others still work."""
    kernel, index = getattr(kl, name), index_in(name, args)
    at = (3, 5)[: index.ndim]
    expected = reference(name, *args)
    if name in READS:
        expected[at] = 0
    else:
        target = (int(index[at]), *at[1:])
        expected[target] = args[0][target]
    index[at] = bad

    margins = any_bits((len(expected) + 2, 16), seed=2)
    if name in WRITES:
        margins[1:-1] = args[0]
    canvas, args = backend.put(margins.copy()), list(map(backend.put, args))
    out = canvas[1:-1]
    if name in WRITES:
        args[0] = out
    with pytest.raises(IndexError, match=name) as caught:
        kernel(*args, out=out)
        kl.synchronize()
    assert isinstance(caught.value, kl.KernloomError)
    kl.synchronize()  # it is raised once
    margins[1:-1] = expected
    assert_same_bits(backend.get(canvas), margins)


@pytest.mark.parametrize("name", KERNELS)
def test_a_bad_index_touches_nothing(backend, name):
    for bad in (120, -1, 2**32 + 1, 2**62, -(2**63)):
        check_bad_index(backend, name, arguments(name), bad)
    check(backend, name, *arguments(name))


@sampled("name, dtype", product(KERNELS, ["i8", "i32", "u32", "u64"]), 22)
def test_a_bad_index_with_every_bit_set(backend, name, dtype):
    """As an unsigned byte, -1 would be a row of this array."""
    args = arguments(name, index_dtype=dtype)
    args[name == "embedding"] = any_bits((300, 16))
    check_bad_index(backend, name, args, ~NUMPY[dtype].type(0))


@pytest.mark.parametrize("name", KERNELS)
def test_every_index_into_an_empty_array_is_bad(backend, name):
    args = arguments(name)
    args[name == "embedding"] = any_bits((0, 16))
    with pytest.raises(IndexError, match=name):
        backend.call(getattr(kl, name), *args)
        kl.synchronize()


@pytest.mark.gpu
def test_a_later_call_reports_a_bad_index():
    table, ids = torch.ones(3, 4, device="cuda"), torch.tensor([3], device="cuda")
    kl.embedding(ids, table)
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="embedding"):
        kl.add(table, 1)
    assert kl.add(table, 1).sum().item() == 24


@pytest.mark.gpu
def test_offsets_past_2_to_the_31():
    rows = 2**21 + 8
    table = torch.zeros(rows, 1024, dtype=torch.uint8, device="cuda")
    index = torch.tensor([rows - 1, 5], dtype=torch.int32, device="cuda")
    values = any_bits((2, 1024), "u8")
    kl.index_copy(table, 0, index, torch.from_numpy(values).cuda(), out=table)
    for result in (
        table[index.long()],
        kl.embedding(index, table),
        kl.index_select(table, 0, index),
        kl.gather(table, 0, index[:, None].expand(2, 1024)),
    ):
        assert_same(result.cpu().numpy(), values)


X, ROWS, GRID = np.zeros((4, 6), np.float32), np.arange(2), np.zeros((2, 6), np.int64)


@pytest.mark.parametrize(
    ("kernel", "args", "error", "word"),
    [
        ("embedding", (X, X), TypeError, "ids"),
        ("embedding", (ROWS > 0, X), TypeError, "ids"),
        ("embedding", (ROWS, X[0]), ValueError, "table"),
        ("gather", (X, 2, GRID), IndexError, "dim"),
        ("gather", (X, 0, ROWS), ValueError, "index"),
        ("gather", (X[:, :5], 0, GRID), ValueError, "index"),
        ("gather", (X, 0, X), TypeError, "index"),
        ("index_select", (X, -3, ROWS), IndexError, "dim"),
        ("index_select", (X, 0, GRID), ValueError, "index"),
        ("scatter", (X, 0, ROWS, X), ValueError, "index"),
        ("scatter", (X, 0, GRID, X[:1]), ValueError, "src"),
        ("scatter", (X[:, :5], 0, GRID, X), ValueError, "index"),
        ("scatter", (X.astype(np.int8), 0, GRID, 128), ValueError, "src"),
        ("scatter", (X, 0, GRID, X.astype(np.float64)), TypeError, "src"),
        ("index_copy", (X, 0, ROWS, X), ValueError, "source"),
        ("index_copy", (X, 0, ROWS, X[:2, :5]), ValueError, "source"),
        ("index_copy", (X, 0, GRID, X[:2]), ValueError, "index"),
        ("index_copy", (X, 0, ROWS, X[:2].astype(np.float64)), TypeError, "source"),
    ],
)
def test_bad_arguments(kernel, args, error, word):
    assert_refused(kernel, args, {}, error, word)
