from itertools import product

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.backends import HAS_GPU
from tests.numerics import (
    EXACT,
    FLOATS,
    INTEGERS,
    NUMPY,
    assert_between,
    assert_same,
    bf16,
    every_value,
    exact,
    is_float,
    round_to,
    sample_inputs,
)
from tests.sampling import MINIFLOATS, sampled


def near_ties(source, target):
    """The points halfway between the target's values, and the source's values on either side."""
    grid = np.unique(exact(every_value(target)))
    grid = grid[np.isfinite(grid)]
    ties = np.concatenate([(grid[1:] + grid[:-1]) / 2, [1.5 * grid[-1] - 0.5 * grid[-2]]])
    if is_float(source):
        ties = ties.astype(source)
        return np.concatenate(
            [
                ties,
                np.nextafter(ties, source.type(np.inf)),
                np.nextafter(ties, source.type(-np.inf)),
            ]
        )
    ties = ties[(ties > np.iinfo(source).min) & (ties < np.iinfo(source).max)].astype(source)
    return np.concatenate([ties, ties + source.type(1), ties - source.type(1)])


def is_routine(source, target):
    """A minifloat is decoded and then cast as an f32, and C++ itself casts between integers."""
    return (source in MINIFLOATS and target != "f32") or {source, target} <= {*INTEGERS}


PAIRS = list(product(NUMPY, NUMPY))
HOST_PAIRS = [pair for n, pair in enumerate(PAIRS) if n % 4 == 0 or not is_routine(*pair)]
if not HAS_GPU:  # f32 holds every narrow integer too, so those pairs are nearly as routine
    NARROW = ("bool", "i8", "u8", "i16", "u16")
    PLAIN = [pair for pair in HOST_PAIRS if is_routine(*pair) or pair[0] in NARROW]
    HOST_PAIRS = [pair for pair in HOST_PAIRS if pair not in PLAIN] + PLAIN[::3]


@sampled("source, target", PAIRS, on_hosts=HOST_PAIRS)
@np.errstate(all="ignore")
def test_every_pair(backend, source, target):
    (x,), wanted = sample_inputs(NUMPY[source], 1), NUMPY[target]
    if is_float(wanted) and wanted.itemsize <= 2 and x.itemsize >= 4:
        x = np.concatenate([x, near_ties(x.dtype, wanted)])
    result = backend.call(kl.cast, x, target)
    assert result.dtype == wanted

    if is_float(wanted):
        assert_between(result, exact(x), exact(x), [x])
        assert (np.signbit(exact(result)) == np.signbit(exact(x)))[~np.isnan(exact(x))].all()
    elif is_float(x.dtype) and target != "bool":
        info = np.iinfo(wanted)
        assert_same(
            result,
            np.clip(np.trunc(np.nan_to_num(exact(x))), EXACT(info.min), EXACT(info.max)).astype(
                wanted
            ),
        )
    else:
        assert_same(result, x.astype(wanted))


@pytest.mark.parametrize("target", FLOATS)
@np.errstate(all="ignore")
def test_the_reference_rounds_as_numpy_and_ml_dtypes_do(target):
    (x,) = sample_inputs(NUMPY["f32"], 1)
    x = x[~(abs(x) > 448)] if target == "f8e4m3" else x  # ml_dtypes does not saturate
    np.testing.assert_array_equal(round_to(exact(x), NUMPY[target]), exact(x.astype(NUMPY[target])))


def test_bf16_rounds_to_even_and_keeps_nan(backend):
    x = np.array([1 + 2**-8, 1 + 3 * 2**-8, 3.14, 0], np.float32)
    x.view(np.uint32)[3] = 0x7F800001
    assert_same(backend.call(kl.cast, x, "bf16"), np.array([1, 1.015625, 3.140625, np.nan], bf16))


def test_any_nonzero_byte_is_true(backend):
    x = np.array([0, 1, 2, 255], np.uint8)
    mask = backend.put(x).view(bool if backend.name != "gpu" else torch.bool)
    assert_same(backend.get(kl.cast(mask, "i32")), np.array([0, 1, 1, 1], np.int32))
