"""Faults that other kernel libraries have had."""

import numpy as np
import pytest
from numpy import inf, nan

import kernloom as kl
from tests.numerics import assert_same
from tests.sampling import one_host


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("clamp", (f32(nan, -1, 2), 0, 1), f32(nan, 0, 1)),
        ("clamp", (f32(nan, -1, 2), None, 1), f32(nan, -1, 1)),
        ("clamp", (f32(nan, -1, 2), 0), f32(nan, 0, 2)),
        ("remainder", (i32(-7, 7), i32(2, -2)), i32(1, -1)),
        ("floor_divide", (i32(-7, 7), i32(2, -2)), i32(-4, -4)),
        ("div", (i32(-7, 7), i32(2, -2)), f32(-3.5, -3.5)),
        ("pow", (f32(-2, -2, -2, 0), f32(2, 3, 0.5, 0)), f32(4, -8, nan, 1)),
        ("tanh", (f32(100, -100),), f32(1, -1)),
        ("gelu", (f32(12, -14), "tanh"), f32(12, -0.0)),
        ("softplus", (f32(100),), f32(100)),
        ("softplus", (f32(20), 5), f32(20)),
        (
            "logaddexp",
            (f32(inf, -inf, inf, 3e38), f32(inf, -inf, -inf, 3e38)),
            f32(inf, -inf, inf, 3e38),
        ),
        ("lerp", (f32(1e10, 1e10), f32(1, 1), f32(0, 1)), f32(1e10, 1)),
        ("swiglu", (f32(3e38, -3e38, nan), f32(1, 1, 0)), f32(3e38, 0, nan)),
        ("max", (f32(3, nan, 5, nan),), np.float32(nan)),
        ("argmin", (f32(3, nan, 5, nan),), np.int64(1)),
        ("argmax", (f32(1, 5, 5),), np.int64(1)),
        ("argmax", (f32(-inf, -inf),), np.int64(0)),
        ("argmin", (f32(inf),), np.int64(0)),
        ("lt", (f32(1, 2), 2, "f16"), np.float16([1, 0])),
    ],
)
@one_host("cpu")
def test_known_answers(backend, name, arguments, expected):
    assert_same(backend.call(getattr(kl, name), *arguments), expected)


@one_host("cpu")  # the hosts share their maths
def test_zeros_keep_their_sign(backend):
    for name in ["sqrt", "expm1", "log1p", "tanh", "erf", "sin", "trunc", "silu"]:
        for dtype in (np.float16, np.float32):
            result = backend.call(getattr(kl, name), np.array([0.0, -0.0], dtype))
            assert np.signbit(result).tolist() == [False, True], (name, dtype)


def test_aliases_are_the_same_kernel():
    assert (kl.is_nan, kl.hard_swish, kl.modulo, kl.variance) == (
        kl.isnan,
        kl.hardswish,
        kl.remainder,
        kl.var,
    )
