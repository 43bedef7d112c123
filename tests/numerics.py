"""Test data, and element-by-element comparison with exact values. Nothing here uses kernloom."""

import ml_dtypes
import numpy as np

EXACT = np.longdouble
bf16 = ml_dtypes.bfloat16

FLOATS = {
    "f16": np.float16,
    "bf16": bf16,
    "f32": np.float32,
    "f64": np.float64,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
}
INTEGERS = {
    f"{sign}{bits}": np.dtype(f"{sign}{bits // 8}").type
    for sign in "iu"
    for bits in (8, 16, 32, 64)
}
NUMPY = {name: np.dtype(cls) for name, cls in {**FLOATS, **INTEGERS, "bool": np.bool_}.items()}


def is_float(dtype):
    return np.dtype(dtype).type in FLOATS.values()


def exact(array):
    with np.errstate(invalid="ignore"):
        return (array.astype(np.float64) if is_float(array.dtype) else array).astype(EXACT)


def round_to(values, dtype):
    """Exact values rounded once to a float dtype's grid, to nearest even, and kept exact."""
    info = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        _, exponent = np.frexp(values)
        step = np.ldexp(EXACT(1), np.maximum(exponent - 1, int(info.minexp)) - int(info.nmant))
        rounded = np.rint(values / step) * step
    largest = EXACT(float(info.max))
    beyond = largest if np.dtype(dtype) == NUMPY["f8e4m3"] else np.inf
    return np.where(np.abs(rounded) > largest, np.copysign(beyond, values), rounded)


def assert_between(result, low, high, inputs=()):
    """Each element is a rounding of some value in [low, high], and NaN exactly where they are."""
    assert result.shape == np.shape(low)
    got, low, high = exact(result), round_to(low, result.dtype), round_to(high, result.dtype)
    is_right = np.where(np.isnan(low), np.isnan(got), (low <= got) & (got <= high))
    if not is_right.all():
        at = tuple(np.argwhere(~is_right)[0])
        given = [np.broadcast_to(array, result.shape)[at] for array in inputs]
        raise AssertionError(
            f"{(~is_right).sum()} of {is_right.size} are wrong; the first, at {at} for {given}, "
            f"is {got[at]!r} and not within [{low[at]!r}, {high[at]!r}]"
        )


def assert_close(result, expected, tolerance=0):
    """Within an absolute `tolerance` of the exact value, before the result's own rounding."""
    expected = np.asarray(expected, EXACT)
    with np.errstate(invalid="ignore"):
        slack = np.where(np.isfinite(expected), tolerance, 0)
    assert_between(result, expected - slack, expected + slack)


def assert_same(result, expected):
    expected = np.asarray(expected)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if is_float(expected.dtype):
        result, expected = exact(result), exact(expected)
    np.testing.assert_array_equal(result, expected)


def every_value(dtype):
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def special_values(dtype):
    if dtype == np.bool_:
        return np.array([False, True])
    if not is_float(dtype):
        info = np.iinfo(dtype)
        small = [n for n in (*range(-9, 10), 15, 16, 31, 32, 33, 63, 64, 100) if n >= info.min]
        return np.array([*small, info.min, info.min + 1, info.max - 1, info.max], dtype)
    info = ml_dtypes.finfo(dtype)
    limits = [float(value) for value in (info.max, info.smallest_normal, info.smallest_subnormal)]
    magnitudes = np.array(
        [0, 0.5, 1, 1.5, 2, 2.5, 3, 6, 7, 10, 20, 88, 100, *limits, np.inf, np.nan]
    )
    with np.errstate(all="ignore"):
        return np.concatenate([magnitudes, -magnitudes]).astype(dtype)


def random_values(dtype, count, seed=0):
    """Half are ordinary; the rest are arbitrary bit patterns."""
    rng = np.random.default_rng(seed)
    if dtype == np.bool_:
        return rng.random(count) < 0.5
    bits = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    ordinary = rng.standard_normal(count) * rng.choice([0.1, 1, 4, 30], count)
    return np.where(
        rng.random(count) < 0.5,
        bits,
        (ordinary if is_float(dtype) else ordinary.astype(int)).astype(dtype),
    )


def sample_inputs(dtype, arity):
    """One input: every value of a type of up to 16 bits. More: all mixes of the special values."""
    if arity == 1 and dtype.itemsize <= 2 and dtype != np.bool_:
        return [every_value(dtype)]
    grid = np.meshgrid(*[special_values(dtype)] * arity)
    return [
        np.concatenate([axis.ravel(), random_values(dtype, 3001, seed)])
        for seed, axis in enumerate(grid)
    ]


def small_integers(shape, dtype=np.float32, seed=0):
    """Data whose sums are exact in any order, so a misplaced element cannot hide in rounding."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def any_bits(shape, dtype="f32", seed=0):
    """Arbitrary bit patterns. Of floats, some are NaNs with a payload."""
    dtype, count = NUMPY[dtype], int(np.prod(shape))
    data = np.random.default_rng(seed).integers(0, 256, count * dtype.itemsize, np.uint8)
    return (data & 1 if dtype == np.bool_ else data).view(dtype).reshape(shape)


def assert_same_bits(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(result.view(bits), expected.view(bits))


ULPS = 16


def gaussian(shape, dtype="f32", seed=0, mean=0, std=1):
    return np.random.default_rng(seed).normal(mean, std, shape).astype(NUMPY[dtype])


def computing(dtype):
    return np.finfo(np.float64 if dtype == np.float64 else np.float32)


def unit(dtype):
    """The error allowed before rounding to `dtype`, relative to the size of the terms."""
    return ULPS * float(computing(dtype).eps) if dtype.itemsize >= 4 else 1e-4
