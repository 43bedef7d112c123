"""Frees the leading size of a case: finds the sizes that its plan serves, and how it changes.

The planner is asked for some hundred sizes, with its choice of code held still. A size is served if
its plan differs from the case's only in numbers, and those numbers follow `formulas`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from itertools import combinations
from math import ceil
from random import Random
from typing import NamedTuple, cast

from kernloom.generator.export import formulas
from kernloom.generator.export.outlines import Outline, lie_alike, planned
from kernloom.runtime.device import Device
from kernloom.runtime.errors import KernloomError
from kernloom.runtime.example_calls import quantized_views
from kernloom.runtime.intake import QUANTIZED
from kernloom.runtime.layout import Shape, View, dense_view, memory_order
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.quantized import Layout
from kernloom.runtime.records import Record

_MOST_ELEMENTS = 2**31 - 2**23  # in an array: beyond them, indices take wider code
_MULTIPLES = (2, 4, 8, 16)  # a vector has at most so many elements
_NEIGHBOURS, _SCATTERED = 16, 32  # sizes to probe
_MOST_CHOSEN = 6  # of more arrays, all grow or none
_SHAPE = "shape"  # the setting of a kernel that has no array to take its size from


class Route(NamedTuple):
    """A plan, and the leading sizes that it serves."""

    device: Device
    sizes: range
    outline: Outline


class Leading(NamedTuple):
    """The first dimension of a call's first array, and of those that must grow with it."""

    size: int
    positions: tuple[int, ...]

    def resized(self, request: Request, size: int) -> Request:
        inputs, settings = list(request.inputs), dict(request.settings)
        for position in self.positions:
            view = inputs[position]
            assert isinstance(view, View)
            order = memory_order(view.shape, [view])
            inputs[position] = dense_view(view.dtype, (size, *view.shape[1:]), order)
        if not self.positions:
            settings[_SHAPE] = (size, *_shape_of(request)[1:])
        if isinstance(layout := settings.get(QUANTIZED), Layout):
            layout = settings[QUANTIZED] = layout._replace(shape=(size, *layout.shape[1:]))
            inputs[:2] = quantized_views(layout)
        return request._replace(inputs=tuple(inputs), settings=settings)


def _shape_of(request: Request) -> Shape:
    shape = request.settings.get(_SHAPE) or ()
    return shape if isinstance(shape, tuple) else (shape,)


def leading_of(record: Record, request: Request) -> Leading | None:
    """The fewest arrays grow that make a result grow: in a product of squares, only the first."""
    arrays = {n: each.shape for n, each in enumerate(request.inputs) if isinstance(each, View)}
    if isinstance(layout := request.settings.get(QUANTIZED), Layout):
        arrays = {0: layout.shape}
    if not arrays and (shape := _shape_of(request)):
        return Leading(shape[0], ())
    firsts = {position: shape[0] for position, shape in arrays.items() if shape}
    if not firsts:
        return None
    size = next(iter(firsts.values()))
    first, *others = (position for position in firsts if firsts[position] == size)
    choices = [
        Leading(size, (first, *chosen))
        for count in range(len(others) + 1)
        if len(others) <= _MOST_CHOSEN or count in (0, len(others))
        for chosen in combinations(others, count)
    ]
    shape, accepted = planned(record, request).results[0].shape, []
    for leading in choices if size > 1 else ():
        with suppress(KernloomError):
            if planned(record, leading.resized(request, 2 * size)).results[0].shape != shape:
                return leading
            accepted.append(leading)
    return next(iter(accepted), choices[0])


def routes(record: Record, request: Request, plan: Plan, leading: Leading | None) -> list[Route]:
    """The first is the case's. Planners drop a dimension of 1, so that size may have its own."""
    outline, size = Outline.of(request, plan), leading.size if leading else 0
    frozen = Route(request.device, range(size, size + 1), outline)
    if leading is None or size < 2 or not plan.launches:
        return [frozen]
    skeleton = outline.skeleton

    @cache
    def probe(grows_gpu: bool, n: int) -> list[int] | None:
        held = _held_still(leading.resized(request, n), plan, Fraction(n, size) if grows_gpu else 1)
        found = outline if n == size else _outline(record, held)
        return found.sizes if found and found.skeleton == skeleton else None

    grown = [*(request.inputs[position] for position in leading.positions), *plan.results]
    largest = max(1, *(view.size for view in grown if isinstance(view, View)))
    end = max(size, _MOST_ELEMENTS * size // largest) + 1
    offers = [range(1, end), range(2, end), *(range(step, end, step) for step in _MULTIPLES)]
    # A tiling can be asked for. Other choices weigh the work against the GPU, so that grows too.
    probes = [partial(probe, False)] * bool(plan.tiling) + [partial(probe, True)]
    found = (_freed(frozen, each, offer) for offer in offers if size in offer for each in probes)
    route = next(filter(None, found), frozen)
    if route.sizes[:2] == range(2, 4):
        single = _outline(record, leading.resized(request, 1))
        if single and _take_the_same_arrays(
            single, route.outline.with_sizes(lambda each: each.at(1))
        ):
            return [route, Route(request.device, range(1, 2), single)]
    return [route]


def _outline(record: Record, request: Request) -> Outline | None:
    try:
        return Outline.of(request, planned(record, request))
    except KernloomError:
        return None


def _held_still(request: Request, plan: Plan, growth: Fraction | int) -> Request:
    device = request.device
    multiprocessors = device.multiprocessors * growth
    return request._replace(
        settings={**request.settings, "variant": plan.variant},
        tiling=plan.tiling or None,
        device=device._replace(
            # Rounding would move a heuristic's thresholds, but a tiling needs an integer.
            multiprocessors=ceil(multiprocessors) if plan.tiling else cast(int, multiprocessors),
            cache_bytes=ceil(device.cache_bytes * growth),
        ),
    )


Probe = Callable[[int], list[int] | None]


def _freed(frozen: Route, probe: Probe, offer: range) -> Route | None:
    """A route for as much of `offer` as it can serve, around the case's size."""
    size, step = frozen.sizes[0], offer.step

    def holds(n: int) -> bool:
        return n in offer and probe(n) is not None

    sides = (range(size + way, size + way * (_NEIGHBOURS + 1), way) for way in (-step, step))
    neighbours = next((side for side in sides if all(map(holds, side))), None)
    if neighbours is None:
        return None
    least, most = (_furthest(holds, size, end, step) for end in (offer[0], offer[-1]))
    probed = {size, *neighbours, *_sample(range(least, most + 1, step))}
    while True:
        # The range stops short of any size that fails.
        failed = [n for n in probed if not holds(n)]
        low = max((n for n in failed if n < size), default=0)
        high = min((n for n in failed if n > size), default=most + 1)
        served = sorted(n for n in probed if low < n < high)
        rows = [probe(n) or [] for n in served]
        found = formulas.fit([dict(zip(served, c, strict=True)) for c in zip(*rows, strict=True)])
        if found is None:
            return None
        sizes = range(served[0], served[-1] + 1, step)
        telling = {
            n - n % step + shift for n in formulas.edges(found, sizes[-1]) for shift in (0, step)
        }
        if not (unseen := {n for n in telling - probed if n in sizes}):
            break
        probed |= unseen
    in_order = iter(found)
    return Route(frozen.device, sizes, frozen.outline.with_sizes(lambda _: next(in_order)))


def _furthest(holds: Callable[[int], bool], good: int, end: int, step: int) -> int:
    """By bisection, from a size that holds towards `end`."""
    if holds(end):
        return end
    while abs(end - good) > step:
        middle = (good + end) // (2 * step) * step
        good, end = (middle, end) if holds(middle) else (good, middle)
    return good


def _sample(sizes: range) -> Iterator[int]:
    """The smallest, the largest, and some of every order of magnitude."""
    yield from (*sizes[:_NEIGHBOURS], *sizes[-2:])
    random = Random(0)
    for n in range(_SCATTERED):
        yield sizes[int(len(sizes) ** ((n + random.random()) / _SCATTERED)) - 1]


def _take_the_same_arrays(one: Outline, other: Outline) -> bool:
    return all(lie_alike(a.view, b.view) for a, b in zip(one.arrays, other.arrays, strict=True))
