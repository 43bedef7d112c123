"""Checks a call of an attention kernel, and describes it."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from numbers import Rational, Real
from typing import Any, NamedTuple

from kernloom.runtime import signature
from kernloom.runtime.checks import check_flag, checked_size, integer
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import BOOL, F32, U64_INDEX, UNSIGNED, Category, DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, suggest
from kernloom.runtime.layout import Shape, View, memory_order
from kernloom.runtime.patterns.attention_names import AXES, CORNERS, OWN_INPUTS
from kernloom.runtime.patterns.operands import Operand, result_view, stored
from kernloom.runtime.plan import Argument, Request
from kernloom.runtime.records import Record
from kernloom.runtime.signature import Signature

MAX_HEAD_SIZE = 256
MAX_EXTENT = 1 << 29  # so that a position plus a window's reach fits in 32 bits
# The softmax can apply a scale by itself, if its products neither overflow nor vanish.
_PLAIN_SCALES = 2.0**-60, 2.0**60
_LARGEST_SCALE = 2.0**127


class Window(NamedTuple):
    """How far a query sees to each side of its own key."""

    left: int
    right: int
    is_aligned_to_end: bool  # the last query's own key is the last; else the first's is the first


class Problem(NamedTuple):
    device: Device
    dtype: DType
    signature: Signature
    arrays: tuple[View, ...]  # q, k and v
    inputs: tuple[Operand, ...]  # the body's, along the axes of the scores
    mask: Operand
    lengths: Operand
    results: tuple[View, ...]
    window: Window
    scale: float
    keeps_products: bool  # nothing but the scale and a bool mask comes before the softmax
    is_regular: bool  # as the Request has it

    @property
    def extents(self) -> Shape:
        """Of the scores."""
        return (*self.arrays[0].shape[:3], self.arrays[1].shape[2])

    @property
    def group(self) -> int:
        """The heads that share their keys."""
        return self.extents[1] // self.arrays[1].shape[1]

    @property
    def key_rows(self) -> int:
        """The keys of all batches and heads."""
        return self.extents[0] * self.arrays[1].shape[1] * self.extents[3]

    @property
    def head_size(self) -> int:
        return self.arrays[0].shape[3]

    @property
    def value_size(self) -> int:
        return self.arrays[2].shape[3]

    @property
    def has_lengths(self) -> bool:
        return self.lengths.argument is not None

    def seen(self, first: int, last: int) -> int:
        """The keys that some query from `first` to `last` sees, at the full length."""
        *_, queries, keys = self.extents
        left, right, is_aligned_to_end = self.window
        shift = (keys - queries) * is_aligned_to_end
        return max(min(last + shift + right + 1, keys) - max(first + shift - left, 0), 0)

    def most_seen(self, run: int) -> int:
        """By a run of queries, of those at the end and in the middle."""
        queries = self.extents[2]
        ends = (queries, min(queries, self.extents[3]), min(queries // 2 + run, queries))
        return max(self.seen(max(end - run, 0), end - 1) for end in ends)

    def mean_seen(self, run: int = 1) -> float:
        """By a run of queries, from a sample of them."""
        runs = -(-self.extents[2] // run)
        count = min(runs, 8)
        starts = ((2 * n + 1) * runs // (2 * count) * run for n in range(count))
        last = self.extents[2] - 1
        return sum(self.seen(start, min(start + run - 1, last)) for start in starts) / count

    @property
    def flops(self) -> int:
        scores = prod(self.extents[:3]) * self.mean_seen()
        return round(2 * scores * (self.head_size + self.value_size))


def problem_of(record: Record, request: Request) -> Problem:
    settings, count = request.settings, len(OWN_INPUTS)
    arrays = _arrays(record, request)
    own = record._replace(inputs=record.inputs[:3])
    dtype = signature.promoted_dtype(own, request._replace(inputs=arrays))
    types = _signature(record, request, dtype)
    extents = (*arrays[0].shape[:3], arrays[1].shape[2])

    assert record.scoring
    given = list(zip(record.inputs, request.inputs, strict=True))[count:]
    inputs = tuple(
        _along_axes(spec.name, element, argument, axes, extents, slot)
        for slot, ((spec, argument), element, axes) in enumerate(
            zip(given, types.elements, record.scoring.axes, strict=True), count
        )
    )
    mask = _mask(request.inputs[3], extents)
    lengths = _lengths(request.inputs[4], extents)
    scale = _scale(settings["scale"], arrays[0].shape[3])
    absent = {spec.name for spec, argument in given if argument is None}
    idle_without = record.scoring.idle_without
    return Problem(
        request.device,
        dtype,
        types,
        arrays,
        inputs,
        mask,
        lengths,
        _results(request, dtype, arrays),
        _window(settings, extents, lengths.argument is not None),
        scale,
        idle_without is not None
        and absent.issuperset(idle_without)
        and mask.dtype is BOOL
        and _PLAIN_SCALES[0] <= scale <= _PLAIN_SCALES[1],
        request.is_regular,
    )


def _signature(record: Record, request: Request, dtype: DType) -> Signature:
    """Of the body, which has none of the pattern's own inputs."""
    count = len(OWN_INPUTS)
    types = signature.resolve(
        record._replace(inputs=record.inputs[count:]),
        request._replace(inputs=request.inputs[count:]),
        dtype,
        results=(dtype,),
    )
    fitters = tuple(
        each._replace(
            position=each.position + count,
            other=None if each.other is None else each.other + count,
        )
        for each in types.fitters
    )
    return types._replace(fitters=fitters)


def _arrays(record: Record, request: Request) -> tuple[View, ...]:
    names = [spec.name for spec in record.inputs[:3]]
    arrays = []
    for name, array in zip(names, request.inputs, strict=False):
        if not isinstance(array, View):
            raise ArgumentTypeError(f"{name} must be an array")
        if len(array.shape) != 4:
            raise ArgumentValueError(
                f"{name} must be [batch, heads, seq, dim], but has shape {array.shape}"
            )
        signature.offered(record, name, array.dtype)
        if array.shape[3] > MAX_HEAD_SIZE or any(n > MAX_EXTENT for n in array.shape):
            raise ArgumentValueError(
                f"{name} has shape {array.shape}; the limits are {MAX_HEAD_SIZE} for the last "
                f"dimension and {MAX_EXTENT:,} for the others"
            )
        arrays.append(array)

    q, k, v = (array.shape for array in arrays)
    for holds, first, second, rule in (
        (k[:3] == v[:3], 1, 2, "must have the same batch, heads and length"),
        (k[0] in (1, q[0]), 0, 1, "must have the same batch, or the keys one for all"),
        (not (q[1] % k[1] if k[1] else q[1]), 1, 0, "must have heads that divide the queries'"),
        (q[3] == k[3], 0, 1, "must have the same head size"),
    ):
        if not holds:
            shown = (f"{names[n]} {arrays[n].shape}" for n in (first, second))
            raise ArgumentValueError(f"{' and '.join(shown)} {rule}")
    return tuple(arrays)


def _along_axes(
    name: str,
    dtype: DType,
    argument: Argument,
    axes: tuple[str, ...] | None,
    extents: Shape,
    slot: int,
) -> Operand:
    """Without `axes`, it broadcasts against the scores."""
    if not isinstance(argument, View):
        return stored(dtype, argument, extents, slot)
    shape = argument.shape
    named = AXES[max(len(AXES) - len(shape), 0) :] if axes is None or not shape else axes
    wanted = tuple(extents[AXES.index(axis)] for axis in named)
    if len(shape) != len(named) or any(
        n not in (1, full) for n, full in zip(shape, wanted, strict=True)
    ):
        raise ArgumentValueError(
            f"{name} must broadcast to [{', '.join(named)}], here {wanted}, but has shape {shape}"
        )
    steps = dict(zip(named, argument.strides_in(shape), strict=True))
    return Operand(dtype, argument, tuple(steps.get(axis, 0) for axis in AXES), slot)


def _mask(mask: Argument, extents: Shape) -> Operand:
    if mask is None:
        return stored(BOOL, None, extents, 3)
    if not isinstance(mask, View) or mask.dtype.category is Category.INTEGER:
        raise ArgumentTypeError(
            "mask must be an array of bools, which keeps where true, or of floats, which are "
            f"added; got {mask.dtype if isinstance(mask, View) else 'a number'}"
        )
    if len(mask.shape) != len(AXES):
        raise ArgumentValueError(
            f"mask must have 4 dimensions, [{', '.join(AXES)}], but has shape {mask.shape}"
        )
    return _along_axes("mask", mask.dtype, mask, AXES, extents, 3)


def _lengths(lengths: Argument, extents: Shape) -> Operand:
    if lengths is None:
        return stored(BOOL, None, extents, 4)
    if not isinstance(lengths, View) or lengths.dtype.category is not Category.INTEGER:
        found = lengths.dtype if isinstance(lengths, View) else "a number"
        raise ArgumentTypeError(f"kv_lengths must be an array of integers, not {found}")
    if lengths.shape != extents[:1]:
        raise ArgumentValueError(
            f"kv_lengths must have shape {extents[:1]}, the batch, but has {lengths.shape}"
        )
    dtype = U64_INDEX if lengths.dtype is UNSIGNED[8] else lengths.dtype
    return _along_axes("kv_lengths", dtype, lengths, AXES[:1], extents, 4)


def _scale(scale: Any, head_size: int) -> float:
    if scale is None:
        return float(max(head_size, 1) ** -0.5)
    if not isinstance(scale, Real) or isinstance(scale, bool):
        raise ArgumentTypeError(f"scale must be a number or None, not a {type(scale).__name__}")
    exact: Any = scale if isinstance(scale, Rational) else float(scale)  # a ratio may overflow
    if not abs(exact) <= _LARGEST_SCALE:
        raise ArgumentValueError(f"scale must lie within ±{_LARGEST_SCALE:.2g}, but is {scale}")
    return float(scale)


def _window(settings: Mapping[str, Any], extents: Shape, has_lengths: bool) -> Window:
    causal, window, (*_, queries, keys) = settings["causal"], settings["window"], extents
    if isinstance(causal, str) and causal not in CORNERS:
        raise ArgumentValueError(f"causal: {causal!r} is not offered; {suggest(causal, CORNERS)}")
    if causal not in CORNERS:
        check_flag("causal", causal)
        if causal and queries != keys and not has_lengths:
            raise ArgumentValueError(
                f"causal=True is ambiguous for {queries} queries and {keys} keys; pass "
                "'top_left', as PyTorch has it, or 'bottom_right', as for a cache of earlier keys"
            )
    if window is not None and not (isinstance(window, tuple) and len(window) == 2):
        raise ArgumentTypeError(f"window must be a pair (left, right), not {window!r}")
    everything = max(queries, keys)
    left, right = (
        everything if reach is None else min(integer("window", reach, 0), everything)
        for reach in window or (None, None)
    )
    return Window(left, 0 if causal else right, causal != "top_left")


def _results(request: Request, dtype: DType, arrays: tuple[View, ...]) -> tuple[View, ...]:
    q, gives_lse = arrays[0], request.settings["return_lse"]
    check_flag("return_lse", gives_lse)
    if request.outs and len(request.outs) != 1 + gives_lse:
        wanted = "a tuple of 2 arrays, with" if gives_lse else "an array, without"
        raise ArgumentTypeError(f"out must be {wanted} return_lse")
    shape = checked_size((*q.shape[:3], arrays[2].shape[3]), dtype.size)
    averages = result_view(request, 0, dtype, shape, memory_order(q.shape, [q]))
    return (averages, result_view(request, 1, F32, shape[:3], None)) if gives_lse else (averages,)
