"""Images, references and error bounds for the kernels that slide windows."""

from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import kernloom as kl
from tests.numerics import NUMPY, assert_close, exact, is_float
from tests.products import arbitrary, dtype_and_options, integers, sum_error

LAYOUTS = ["last", "first", "misaligned", "cropped", "reversed"]


def is_channels_last(x, count=2):
    """Of an array with `count` dimensions after its channels."""
    return np.moveaxis(x, -count - 1, -1).flags.c_contiguous


def stored(x, layout, count=2):
    """All but "first" are channels-last. A GPU's "reversed" is CuPy's: avoid bf16 and f8."""
    if layout == "first":
        return x.copy()
    moved = np.moveaxis(x, -count - 1, -1)
    if layout == "last":
        view = np.empty(moved.shape, x.dtype)
    elif layout == "misaligned":
        view = np.ones(x.size + 1, x.dtype)[1:].reshape(moved.shape)
    elif layout == "cropped":
        view = np.ones([n + 8 for n in moved.shape], x.dtype)[tuple(map(slice, moved.shape))]
    else:
        view = np.flip(np.empty(moved.shape, x.dtype), tuple(range(x.ndim - 1)))
    view[...] = moved
    return np.moveaxis(view, -1, -count - 1)


def unwritten(shape, dtype, layout="last"):
    """For plans. Its pages are never touched, so it may be large."""
    if layout == "first" or len(shape) < 3:
        return np.empty(shape, dtype)
    return np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), dtype), -1, 1)


def framed(backend, x, filler, layout="last", count=2):
    """A view of x on the backend with `filler` all around, the array that holds both, and where."""
    margins = [*[1] * (x.ndim - count - 1), 8, *[2] * count]
    memory = np.full([n + 2 * m for n, m in zip(x.shape, margins, strict=True)], filler, x.dtype)
    window = tuple(slice(m, m + n) for n, m in zip(x.shape, margins, strict=True))
    memory[window] = x
    memory = backend.put(stored(memory, layout, count))
    return memory[window], memory, window


def assert_writes_only_out(backend, call, expected, dtype, layout="last", count=2, error=0):
    """`call` is given an `out` that is cropped from a larger array."""
    out, memory, window = framed(backend, np.full(expected.shape, 99, dtype), 99, layout, count)
    assert call(out) is out
    whole, allowed = exact(np.full(tuple(memory.shape), 99)), np.zeros(tuple(memory.shape))
    whole[window], allowed[window] = expected, error
    assert_close(backend.get(memory), whole, allowed)


def each_of(value, count=2):
    return [value] * count if isinstance(value, int) else list(value)


def pairs_of(padding, spans):
    if isinstance(padding, str):
        return [((n - 1) // 2, n // 2) if padding == "same" else (0, 0) for n in spans]
    return [each_of(each) for each in each_of(padding, len(spans))]


def spans_of(taps, dilation):
    return [(n - 1) * d + 1 for n, d in zip(taps, each_of(dilation, len(taps)), strict=True)]


def as_f64(x):
    return torch.from_numpy(np.array(x, np.float64, order="C"))


def padded(x, taps, padding, dilation):
    """PyTorch's convolutions pad both ends alike."""
    pairs = pairs_of(padding, spans_of(taps, dilation))
    return functional.pad(x, [n for pair in reversed(pairs) for n in pair])


def convolved(x, weight, bias=None, residual=None, stride=1, padding=0, dilation=1, groups=1):
    """By PyTorch in f64: the sum before any activation, and the sum of its terms' magnitudes."""
    count, x, weight = weight.ndim - 2, as_f64(x), as_f64(weight)
    x, convolve = padded(x, weight.shape[2:], padding, dilation), getattr(torch, f"conv{count}d")
    value, size = (
        convolve(a, b, stride=stride, dilation=dilation, groups=groups).numpy()
        for a, b in ((x, weight), (x.abs(), weight.abs()))
    )
    bias = None if bias is None else np.reshape(bias, (-1, *[1] * count))
    for term in (np.asarray(each, np.float64) for each in (bias, residual) if each is not None):
        value, size = value + term, size + abs(term)
    return value, size


class Layer(NamedTuple):
    channels: int
    filters: int
    image: tuple = (9, 11)
    taps: tuple = (3, 3)
    stride: Any = 1
    padding: Any = 1
    dilation: Any = 1
    groups: int = 1
    batch: tuple = (2,)
    layout: str = "last"

    @property
    def kernel(self):
        return getattr(kl, f"conv{len(self.taps)}d")

    @property
    def geometry(self):
        return {key: getattr(self, key) for key in ("stride", "padding", "dilation", "groups")}

    @property
    def shapes(self):
        each = self.channels // self.groups
        return (*self.batch, self.channels, *self.image), (self.filters, each, *self.taps)

    def arrays(self, dtype, fill=integers):
        """x and the weight."""
        return [
            stored(fill(shape, dtype, seed), self.layout, len(self.taps))
            for seed, shape in enumerate(self.shapes)
        ]

    def error(self, dtype, tf32=False):
        """Relative to the terms' magnitudes. In f64, the reference may err as much."""
        return sum_error(dtype, prod(self.shapes[1][1:]), tf32) * (1 + (dtype == "f64"))

    def __str__(self):
        changed = [
            "x".join(map(str, value)) if key in ("image", "taps") else f"{key}={value}"
            for key, value in self._asdict().items()
            if value != self._field_defaults.get(key)
        ]
        return ",".join(changed).replace(" ", "")


def random_layer(seed, count=2):
    rng = np.random.default_rng([seed, count])

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def several(*choices):
        return tuple(pick(*choices) for _ in range(count))

    groups, each, filters = pick(
        *[(1, pick(1, 3, 8, 24, 40, 64, 96), pick(1, 5, 16, 24, 72))] * 3,
        (pick(2, 3), pick(2, 8, 16, 20, 64), pick(3, 8, 32)),
        (pick(5, 8, 32), 1, pick(1, 1, 2, 3)),
    )
    taps = several(1, 2, 3, 3, *[4, 5] * (count < 3))
    stride, dilation = pick(1, 2, several(1, 2, 3)), pick(1, 1, 2, several(1, 2, 3))
    uneven = tuple(zip(several(0, 1, 4), several(0, 2, 3), strict=True))
    padding = pick(0, 1, several(0, 1, 3), uneven, "same", "valid")
    spans = spans_of(taps, dilation)
    image = tuple(
        max(span - sum(pair), 1) + int(rng.integers((70, 13, 5)[count - 1]))
        for span, pair in zip(spans, pairs_of(padding, spans), strict=True)
    )
    geometry = (image, taps, 1 if padding == "same" else stride, padding, dilation, groups)
    batch, layout = pick((), (1,), (2,), (3,)), pick("last", "first", *LAYOUTS)
    return Layer(groups * each, groups * filters, *geometry, batch, layout)


def check_conv(backend, layer, precision, **options):
    """Small integers show a misplaced element, and arbitrary values a lost digit."""
    dtype, implied = dtype_and_options(precision)
    for fill, error in ((integers, 0), (arbitrary, layer.error(dtype, precision == "tf32"))):
        x, weight = layer.arrays(dtype, fill)
        result = backend.call(layer.kernel, x, weight, **layer.geometry, **implied, **options)
        value, size = convolved(x, weight, **layer.geometry)
        assert result.dtype == NUMPY[dtype]
        assert_close(result, value, error * size)
    return result


def check_special_values(backend, layer, dtype, **options):
    """NaN and infinity reach just the windows that hold them, and no NaN beside a view gets in."""
    (x, weight), count = layer.arrays(dtype), len(layer.taps)
    x[(0, 0, *(n // 2 for n in layer.image))] = x[(-1,) * x.ndim] = np.nan
    x[(-1, -1, *[0] * count)], weight[(0, -1, *[0] * count)] = np.inf, -np.inf
    value = convolved(x, weight, **layer.geometry)[0]
    assert np.isfinite(value).any()
    views = [framed(backend, each, np.nan, layer.layout, count)[0] for each in (x, weight)]
    assert_close(backend.get(layer.kernel(*views, **layer.geometry, **options)), value)


def windows_of(shape, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    """For rows and for columns: each window's positions inside, and how many lie in the padded."""
    taps, dilations = each_of(kernel_size), each_of(dilation)
    strides, spans = each_of(stride or kernel_size), spans_of(taps, dilation)
    for size, span, step, apart, (before, after) in zip(
        shape[-2:], spans, strides, dilations, pairs_of(padding, spans), strict=True
    ):
        starts = list(range(-before, size + after - span + 1 + (step - 1) * ceil_mode, step))
        if ceil_mode and starts and starts[-1] >= size:
            starts.pop()
        reads = [np.arange(start, start + span, apart) for start in starts]
        yield [(at[(at >= 0) & (at < size)], (at < size + after).sum()) for at in reads]


def folded(x, fold, rows, columns):
    """`fold` is given each window's elements, along the last dimension, and its nominal area."""
    found = [
        fold(x[..., i[:, None], j].reshape(*x.shape[:-2], len(i) * len(j)), height * width)
        for (i, height), (j, width) in product(rows, columns)
    ]
    return np.stack(found, -1).reshape(*x.shape[:-2], len(rows), len(columns))


def max_pooled(x, *args, **geometry):
    least = -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min
    windows = windows_of(x.shape, *args, **geometry)
    return folded(exact(x), lambda each, _: each.max(-1, initial=least), *windows)


@np.errstate(invalid="ignore")
def averaged(x, rows, columns, counts_padding=False):
    """The means, and their error: half an eps for each addition, and two for the division."""

    def mean(window, area):
        return window.sum(-1) / (area if counts_padding else window.shape[-1])

    terms = prod(max(len(at) for at, _ in each) for each in (rows, columns))
    eps = np.finfo(np.float64 if x.dtype == np.float64 else np.float32).eps
    value, size = (folded(each, mean, rows, columns) for each in (exact(x), abs(exact(x))))
    return value, (terms / 2 + 2) * eps * size


def avg_pooled(x, *args, count_include_pad=True, **geometry):
    return averaged(x, *windows_of(x.shape, *args, **geometry), count_include_pad)


def adaptively_pooled(x, output_size):
    sides = [
        [(np.arange(i * size // n, -(-(i + 1) * size // n)), 0) for i in range(n)]
        for size, wanted in zip(x.shape[-2:], each_of(output_size), strict=True)
        for n in [wanted or size]
    ]
    return averaged(x, *sides)
