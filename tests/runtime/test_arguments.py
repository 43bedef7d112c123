"""Promotion, numbers that stand for arrays, and what a call refuses."""

from itertools import product

import numpy as np
import pytest
import torch

import kernloom as kl
from kernloom.runtime import kernel
from tests.numerics import NUMPY, assert_same, bf16

X = np.ones((2, 3), np.float32)


def planned_dtype(function, *operands):
    """Which `out` the call accepts tells its result's dtype, without a compile."""
    shape = np.broadcast_shapes(*map(np.shape, operands))
    for dtype in NUMPY.values():
        try:
            kl.explain(function, *operands, out=np.empty(shape, dtype))
        except TypeError as error:
            if "out must have dtype" not in str(error):
                raise
        else:
            return dtype.name
    raise AssertionError("no dtype is accepted")


def as_torch(operand):
    is_array = isinstance(operand, np.ndarray)
    return (
        torch.empty(operand.shape, dtype=getattr(torch, operand.dtype.name))
        if is_array
        else operand
    )


@pytest.mark.parametrize("first", NUMPY)
def test_promotion_is_pytorchs(first):
    a = np.zeros(2, NUMPY[first])
    for dtype, shape in product(NUMPY.values(), [(2,), ()]):
        b = np.zeros(shape, dtype)
        try:
            expected = torch.result_type(as_torch(a), as_torch(b))
        except RuntimeError:
            with pytest.raises(TypeError, match=r"no common dtype.*`cast`"):
                kl.explain(kl.add, a, b)
        else:
            assert f"torch.{planned_dtype(kl.add, a, b)}" == str(expected), (first, dtype, shape)


@pytest.mark.parametrize("dtype", ["bool", "u8", "i32", "bf16", "f64"])
@pytest.mark.parametrize("number", [True, 1, 1.0])
def test_a_number_promotes_as_in_pytorch(dtype, number):
    a = np.zeros(2, NUMPY[dtype])
    assert f"torch.{planned_dtype(kl.add, number, a)}" == str(
        torch.result_type(number, as_torch(a))
    )


def test_mixed_dtypes_are_converted_before_the_arithmetic(backend):
    assert_same(backend.call(kl.add, np.uint8([200]), np.int8([100])), np.int16([300]))
    assert_same(backend.call(kl.add, np.float16([2048]), np.array([1], bf16)), np.float32([2049]))
    assert_same(backend.call(kl.div, np.int32([-7, 7]), np.int8([2, -2])), np.float32([-3.5, -3.5]))


def test_a_number_is_neither_narrowed_nor_widens_the_result(backend):
    assert_same(backend.call(kl.mul, np.float16([0.001]), np.float64(1e5)), np.float16([100.0625]))
    assert_same(backend.call(kl.sub, 5, np.float32([1, 2])), np.float32([4, 3]))
    assert_same(backend.call(kl.add, np.float32([0]), 1e300), np.float32([np.inf]))
    assert_same(backend.call(kl.add, np.uint64([1]), 2**64 - 2), np.uint64([2**64 - 1]))
    assert_same(backend.call(kl.add, np.int64([0]), -(2**63)), np.int64([-(2**63)]))


def test_comparisons_with_a_number_out_of_range(backend):
    assert_same(backend.call(kl.eq, np.uint8([1]), 257), [False])
    assert_same(backend.call(kl.gt, np.uint8([0]), -1), [True])
    assert_same(backend.call(kl.eq, np.float16([0.1, np.inf]), 0.1), [True, False])
    assert_same(backend.call(kl.eq, np.float16([np.inf]), 1e5), [False])


def test_a_0d_array_out_of_range(backend):
    assert_same(backend.call(kl.div, np.int8([100]), np.array(200, np.int32)), np.float32([0.5]))
    assert_same(backend.call(kl.eq, np.uint8([1]), np.array(257)), [False])
    assert_same(backend.call(kl.gt, np.uint8([0]), np.array(-1, np.int8)), [True])


def test_a_number_does_not_change_where_a_body_wraps(write_spec):
    spec = write_spec("over: {pattern: map, inputs: [a, b], body: a + a > b}", "[u8]")
    over = kl.load(spec).over
    assert over(np.uint8([200]), 255).tolist() == [False]
    with pytest.raises(ValueError, match="over: b: the number does not fit in u8"):
        over(np.uint8([200]), 256)


def test_a_threshold_is_rounded_like_the_data(backend):
    assert_same(backend.call(kl.hardshrink, np.array([0.1], bf16), 0.1), np.array([0], bf16))


@pytest.mark.parametrize(
    ("dtype", "fits", "too_far"),
    [("u8", 255, 256), ("u8", 0, -1), ("i8", -128, -129), ("i64", 2**63 - 1, 2**63)],
)
def test_a_number_is_never_wrapped(dtype, fits, too_far):
    zero = np.zeros(1, NUMPY[dtype])
    assert kl.add(zero, fits).tolist() == [fits]
    with pytest.raises(ValueError, match=f"add: b: the number does not fit in {dtype}"):
        kl.add(zero, too_far)


def test_a_0d_array_may_stand_for_a_param(backend):
    result = backend.call(kl.leaky_relu, np.float16([-8, 8]), np.array(0.25, np.float32))
    assert_same(result, np.float16([-2, 8]))


@pytest.mark.parametrize(
    "spelling", ["f16", "F16", "float16", "half", np.float16, np.dtype("f2"), torch.float16]
)
def test_spellings_of_a_dtype(spelling):
    assert kl.cast(X, spelling).dtype == np.float16


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    ("call", "built_in", "message"),
    [
        (
            lambda: kl.add(X, X.T),
            ValueError,
            r"add: the shapes of a \(2, 3\) and b \(3, 2\) do not",
        ),
        (
            lambda: kl.add(X, [1, 2, 3]),
            TypeError,
            "add: b: expected an array or a real number, got list",
        ),
        (
            lambda: kl.add(X, 1j),
            TypeError,
            "add: b: expected an array or a real number, got complex",
        ),
        (lambda: kl.add(X, None), TypeError, "add: b must be given"),
        (lambda: kl.add(1, 2), TypeError, "add: at least one argument must be an array"),
        (lambda: kl.add(X, torch.ones(3)), TypeError, "a is a NumPy array.*b is a PyTorch array"),
        (lambda: kl.exp(X.astype(complex)), TypeError, "exp: x: unsupported dtype 'complex128'"),
        (lambda: kl.exp(X.astype(object)), TypeError, "exp: x: unsupported dtype 'object'"),
        (
            lambda: kl.gelu(X.astype(int)),
            TypeError,
            r"gelu: x: expected one of f\d\d.*got i64.*`cast`",
        ),
        (lambda: kl.gelu(X, "tan"), ValueError, "gelu: approximate: 'tan' is not.*'tanh'"),
        (lambda: kl.where(X, X, X), TypeError, "where: cond: expected bool, got f32"),
        (lambda: kl.elu(X, X), ValueError, "elu: alpha must be a number or a 0-d array"),
        (
            lambda: kl.cast(X, "f61"),
            TypeError,
            "cast: dtype: unsupported dtype 'f61'; did you mean",
        ),
        (lambda: kl.cast(X, 16), TypeError, "cast: dtype: expected a dtype"),
        (
            lambda: kl.neg(X, out=np.empty(6, "f4")),
            ValueError,
            r"neg: out must have shape \(2, 3\)",
        ),
        (lambda: kl.neg(X, out=np.empty((2, 3))), TypeError, "neg: out must have dtype f32"),
        (lambda: kl.neg(X, out=read_only(X)), ValueError, "neg: out is a read-only"),
        (lambda: kl.neg(X, out=3), TypeError, "neg: out must be an array"),
        (lambda: kl.neg(X, out=(X, X)), TypeError, "neg: out must be an array"),
        (lambda: kl.neg(torch.ones(3), out=torch.ones(1).expand(3)), ValueError, "overlaps itself"),
        (lambda: kl.neg(X, variant="tiled"), ValueError, "neg: variant 'tiled' needs an input"),
        (lambda: kl.sum(X, variant="per_plan"), ValueError, "sum: variant: .*'per_plane'"),
        (lambda: kl.sum(X, 2), IndexError, "sum: dim must be from -2 to 1, but is 2"),
        (lambda: kl.sum(X, (1, -1)), ValueError, "sum: dim .* names a dimension twice"),
        (lambda: kl.sum(X, "rows"), TypeError, "sum: dim must be None, an integer or"),
        (lambda: (kl.var(X, 0), kl.var(X, False)), TypeError, "var: dim must be None, an"),
        (lambda: kl.sum(X, dtype=np.floating), TypeError, "sum: dtype: unsupported dtype"),
        (lambda: kl.sum(X, {0}), TypeError, "sum: dim cannot be a set"),
        (lambda: kl.sum(X, torch.tensor(0)), TypeError, "sum: dim cannot be a Tensor"),
        (lambda: kl.sum(X, acc="bool"), TypeError, "sum: acc must be an integer or a float"),
        (lambda: kl.explain(np.add, X, X), TypeError, "expected a kernel"),
        (lambda: kl.explain(kl.add, X), TypeError, "add: missing a required argument"),
        (lambda: (kl.gelu, kl.gleu), AttributeError, "no kernel 'gleu'; did you mean 'gelu'"),
    ],
)
def test_errors_name_the_kernel_and_the_argument(call, built_in, message):
    with pytest.raises(built_in, match=message) as caught:
        call()
    assert isinstance(caught.value, kl.KernloomError)


def test_a_stored_call_does_not_hide_a_refusal():
    out = np.empty_like(X)
    kl.neg(X, out=out)
    with pytest.raises(ValueError, match="read-only"):
        kl.neg(X, out=read_only(out))


def test_several_results(backend, write_spec):
    both = kl.load(write_spec("both: {pattern: map, inputs: [a, b], body: 'a + b, a - b'}")).both
    a, b = backend.put(np.float32([5, 7])), backend.put(np.float32([1, 2]))
    assert both(a, b, out=(b, a)) == (b, a)
    assert_same(backend.get(b), np.float32([6, 9]))
    assert_same(backend.get(a), np.float32([4, 5]))
    with pytest.raises(ValueError, match="the arrays in out overlap each other"):
        both(a, b, out=(a, a))
    with pytest.raises(TypeError, match="out must be a tuple of 2 arrays"):
        both(a, b, out=a)


@pytest.mark.parametrize("sequence", [tuple, list])
def test_a_setting_is_refused_even_after_one_that_it_equals(backend, sequence):
    q = backend.put(np.ones((1, 1, 4, 16), np.float16))
    kl.attention(q, q, q, window=sequence((1, 0)))
    with pytest.raises(TypeError, match="attention: window"):
        kl.attention(q, q, q, window=sequence((1.0, 0)))
    kl.sum(q, sequence((0, 1)))
    with pytest.raises(TypeError, match="sum: dim"):
        kl.sum(q, sequence((0, True)))


def test_stored_calls_are_bounded(monkeypatch):
    monkeypatch.setattr(kernel, "MAX_STORED_CALLS", 8)
    for size in range(1, 30):
        assert_same(kl.neg(np.ones(size, np.float32)), np.full(size, -1, np.float32))
    assert len(kl.neg._kernel._calls) <= 8


def test_explain_counts_without_running():
    x = np.broadcast_to(np.float32(1), (1 << 20, 1 << 20))
    plan = kl.explain(kl.sum, x, 1)
    assert (plan.kernel, plan.bytes, plan.flops) == ("sum", 4 + (4 << 20), 1 << 40)
    assert "sum_kernel" in plan.source
    assert f"variant    {plan.variant}" in str(plan)
