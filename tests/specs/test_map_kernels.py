"""Every map kernel in every dtype, element by element. docs/kernels.md states these bounds."""

import ml_dtypes
import numpy as np
import pytest
import torch

import kernloom as kl
from kernloom.runtime.inspection import record_of
from tests.backends import HAS_GPU
from tests.numerics import (
    EXACT,
    FLOATS,
    NUMPY,
    assert_between,
    assert_close,
    assert_same,
    exact,
    is_float,
    round_to,
    sample_inputs,
)
from tests.sampling import ALIKE, SIGNED, UNSIGNED, one_host, one_in, taking_turns
from tests.specs import references

ULPS = 8
CHEAP_ERROR = 1e-4  # relative, before rounding to 16 or 8 bits

RECORDS = {
    record.name: record
    for record in (record_of(getattr(kl, name)) for name in kl.generated.__all__)
}
OWN_TESTS = {
    "where",
    "masked_fill",
    "nan_to_num",
    "is_normal",
    "is_subnormal",
    "floor_divide",
    "trunc_divide",
    "cast",
}


def pairs(names, keep=lambda dtype: True):
    return [
        (name, dtype)
        for name in names
        if name in RECORDS
        for dtype in RECORDS[name].dtypes
        if keep(NUMPY[dtype])
    ]


def float_pairs(table):
    """Integers are left to ON_INTEGERS, unless the kernel turns them into floats."""
    return [
        (n, d) for n, d in pairs(table) if is_float(NUMPY[d]) or n not in references.ON_INTEGERS
    ]


# An approximation must hold for all of f16 and of bf16. The others' values are ordinary f32s.
ALIKE_IF_INEXACT = (("f8e4m3", "f8e5m2", *SIGNED, *UNSIGNED, "bool"),)
# Overflow, the lowest value and long shifts meet C++'s promotions differently at each width.
BY_WIDTH = {
    *("abs", "mul", "pow", "floor_divide", "trunc_divide", "remainder", "fmod"),
    *("bitwise_left_shift", "bitwise_right_shift"),
}
# These are the approximations of math_policies.cuh, from which the other kernels are made.
APPROXIMATIONS = {"reciprocal", "exp", "expm1", "log", "log1p", "tanh", "erfc", "gelu"}
WHOLE = (*SIGNED, *UNSIGNED, "bool")


def f32_and_one_more(cases):
    return taking_turns(cases, [[dtype for dtype in NUMPY if dtype != "f32"]])


def a_float_and_an_integer(cases):
    return taking_turns(cases, [FLOATS, WHOLE])


def each_precision(cases):
    """f32, f64 and a half, or both halves for an approximation. Other dtypes only now and then."""
    cases = taking_turns(cases, [("f16", "bf16")], APPROXIMATIONS)
    others = [case for case in cases if case[1] in ALIKE_IF_INEXACT[0]]
    return [case for case in cases if case not in others] + others[::5]


def over(cases, alike=ALIKE, in_full=(), without_gpu=list):
    """Each case costs a host a compile. A GPU takes all of them, and the emulator one in 17.
    On the fast CPU the kernels, but for those `in_full`, take turns at dtypes that are `alike`.
    A machine without a GPU narrows both shares again."""
    on_cpu = taking_turns(cases, alike, in_full)
    shares = {
        "cpu": on_cpu if HAS_GPU else without_gpu(on_cpu),
        "emulator": one_in(3, cases[::17]),
        "gpu": cases * HAS_GPU,
    }
    rows = [
        pytest.param(backend, *case, marks=[pytest.mark.gpu] * (backend == "gpu"))
        for backend, share in shares.items()
        for case in share
    ]
    return pytest.mark.parametrize("backend, name, dtype", rows, indirect=["backend"])


def inputs_for(name, dtype):
    return sample_inputs(NUMPY[dtype], sum(not spec.is_param for spec in RECORDS[name].inputs))


def compute_type(dtype):
    return np.float64 if dtype == "f64" else np.float32


def run(backend, name, dtype, inputs):
    """The result, and the inputs as the kernel sees them: integers first become f32."""
    result = backend.call(getattr(kl, name), *inputs)
    assert result.dtype == (NUMPY[dtype] if is_float(NUMPY[dtype]) else np.float32)
    references.erf.is_precise = references.erfc.is_precise = dtype == "f64"
    return result, [round_to(exact(array), compute_type(dtype)) for array in inputs]


def tolerance(size, result, dtype):
    info = np.finfo(compute_type(dtype))
    relative = CHEAP_ERROR if result.itemsize < 4 else ULPS * EXACT(info.eps)
    # A subnormal factor has few digits, and may be multiplied by an input of some hundreds.
    return np.where(
        np.isfinite(size), relative * abs(size) + 1024 * EXACT(info.smallest_subnormal), 0
    )


def test_every_map_kernel_and_dtype_has_a_reference():
    tables = ("ROUNDED_ONCE", "FEW_ULPS", "BACKWARD_STABLE")
    covered = {pair for table in tables for pair in float_pairs(getattr(references, table))}
    covered |= {
        *pairs(references.ON_MODERATE_INPUTS, is_float),
        *pairs(references.PREDICATES),
        *pairs(OWN_TESTS),
    }
    covered |= set(pairs(references.ON_INTEGERS, lambda dtype: not is_float(dtype)))
    families = ("unary", "activation", "elementwise", "scalar", "cast")  # the rest have own files
    assert covered == set(
        pairs(name for name, record in RECORDS.items() if record.family.name in families)
    )


@over(float_pairs(references.ROUNDED_ONCE), without_gpu=f32_and_one_more)
@np.errstate(all="ignore")
def test_correctly_rounded(backend, name, dtype):
    inputs = inputs_for(name, dtype)
    if name == "copysign" and dtype in ("f16", "f8e4m3", "f8e5m2"):
        inputs[1][np.isnan(exact(inputs[1]))] = np.nan  # a GPU drops NaN's sign in widening these
    result, seen = run(backend, name, dtype, inputs)
    value = references.ROUNDED_ONCE[name](*seen)
    # The reference's own rounding can move a tie of f64's; an fma's can be cancelled into view.
    size = abs(seen[0] * seen[1]) + abs(seen[2]) if name == "fma" else abs(value)
    slack = np.where(np.isfinite(size), size * np.finfo(EXACT).eps, 0) * (
        dtype == "f64" or name == "fma"
    )
    low, high = (round_to(value + sign * slack, compute_type(dtype)) for sign in (-1, 1))
    assert_between(result, low, high, inputs)


@over(float_pairs(references.FEW_ULPS), ALIKE_IF_INEXACT, without_gpu=each_precision)
@np.errstate(all="ignore")
def test_within_a_few_ulps(backend, name, dtype):
    inputs = inputs_for(name, dtype)
    result, seen = run(backend, name, dtype, inputs)
    value = references.FEW_ULPS[name](*seen)
    slack = tolerance(value, result, dtype)
    assert_between(result, value - slack, value + slack, inputs)


@over(float_pairs(references.BACKWARD_STABLE), ALIKE_IF_INEXACT, without_gpu=each_precision)
@np.errstate(all="ignore")
def test_backward_stable(backend, name, dtype):
    inputs = inputs_for(name, dtype)
    result, (x,) = run(backend, name, dtype, inputs)
    shift = 2 * EXACT(np.finfo(compute_type(dtype)).eps)
    values = [references.BACKWARD_STABLE[name](x * (1 + sign * shift)) for sign in (-1, 1)]
    slack = tolerance(values[0], result, dtype)
    assert_between(result, np.minimum(*values) - slack, np.maximum(*values) + slack, inputs)


@over(pairs(references.ON_MODERATE_INPUTS, is_float), ALIKE_IF_INEXACT, without_gpu=each_precision)
@np.errstate(all="ignore")
def test_on_moderate_inputs(backend, name, dtype):
    inputs = inputs_for(name, dtype)
    moderate = np.logical_and.reduce([~(abs(exact(array)) > 500) for array in inputs])
    inputs = [array[moderate] for array in inputs]
    result, seen = run(backend, name, dtype, inputs)
    formula, size = references.ON_MODERATE_INPUTS[name]
    value, slack = formula(*seen), tolerance(size(*seen), result, dtype)
    if name == "swiglu":
        slack += tolerance(0, result, dtype) * abs(seen[1])
    assert_between(result, value - slack, value + slack, inputs)


@over(pairs(references.PREDICATES), without_gpu=a_float_and_an_integer)
@np.errstate(all="ignore")
def test_predicates(backend, name, dtype):
    inputs = inputs_for(name, dtype)
    expected = references.PREDICATES[name](*map(exact, inputs))
    assert_same(backend.call(getattr(kl, name), *inputs), expected)


@over(pairs(references.ON_INTEGERS, lambda dtype: not is_float(dtype)), in_full=BY_WIDTH)
def test_integers_are_exact_and_wrap(backend, name, dtype):
    inputs = inputs_for(name, dtype)
    values = list(map(references.ON_INTEGERS[name], *(array.tolist() for array in inputs)))
    expected = np.array([value % 2**64 for value in values], np.uint64).astype(NUMPY[dtype])
    assert_same(backend.call(getattr(kl, name), *inputs), expected)


@over(pairs(["floor_divide", "trunc_divide"], is_float))
@np.errstate(all="ignore")
def test_float_quotients_are_numpys(backend, name, dtype):
    a, b = inputs_for(name, dtype)
    wide = [array.astype(compute_type(dtype)) for array in (a, b)]
    expected = exact(
        np.floor_divide(*wide) if name == "floor_divide" else np.trunc(np.divide(*wide))
    )
    assert_between(backend.call(getattr(kl, name), a, b), expected, expected, (a, b))


@over(pairs(["where", "masked_fill"]), in_full=["where"])
def test_selection_by_mask(backend, name, dtype):
    a, b = sample_inputs(NUMPY[dtype], 2)
    mask = np.random.default_rng(0).random(a.shape) < 0.5
    arguments = (mask, a, b) if name == "where" else (b, mask, a)
    assert_same(backend.call(getattr(kl, name), *arguments), np.where(mask, a, b))


@over(pairs(["is_normal", "is_subnormal"]), alike=())
@np.errstate(all="ignore")
def test_normal_and_subnormal_are_of_the_stored_dtype(backend, name, dtype):
    (x,) = inputs_for(name, dtype)
    size, tiny = abs(exact(x)), float(ml_dtypes.finfo(x.dtype).smallest_normal)
    expected = (
        np.isfinite(size) & (size >= tiny) if name == "is_normal" else (size > 0) & (size < tiny)
    )
    assert_same(backend.call(getattr(kl, name), x), expected)


@over(pairs(["nan_to_num"]), alike=())
def test_nan_to_num(backend, name, dtype):
    (x,) = inputs_for(name, dtype)
    top = float(ml_dtypes.finfo(x.dtype).max)
    assert_close(
        backend.call(kl.nan_to_num, x), np.nan_to_num(exact(x), nan=0, posinf=top, neginf=-top)
    )
    assert_close(
        backend.call(kl.nan_to_num, x, 1, 2, 3), np.nan_to_num(exact(x), nan=1, posinf=2, neginf=3)
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(
            (name, {})
            for name in [
                "relu6",
                "hardsigmoid",
                "hardswish",
                "logsigmoid",
                "silu",
                "gelu",
                "mish",
                "selu",
                "softsign",
            ]
        ),
        ("gelu", {"approximate": "tanh"}),
        ("leaky_relu", {"negative_slope": 0.3}),
        ("hardtanh", {"min_val": -2, "max_val": 0.5}),
        ("hardshrink", {"lambd": 1.5}),
        ("softshrink", {"lambd": 1.5}),
        ("softplus", {"beta": 3, "threshold": 4}),
        ("elu", {"alpha": 0.7}),
        ("celu", {"alpha": 0.7}),
        ("threshold", {"threshold": 0.5, "value": -4}),
    ],
)
@one_host("cpu")
def test_activations_take_pytorchs_arguments(backend, name, arguments):
    x = np.linspace(-8, 8, 1001)
    expected = getattr(torch.nn.functional, name)(torch.from_numpy(x), **arguments).numpy()
    np.testing.assert_allclose(
        backend.call(getattr(kl, name), x, **arguments), expected, rtol=1e-13, atol=1e-14
    )
