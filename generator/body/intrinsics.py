"""The functions that a body may call without a kernel behind them, and its subscripts."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence

from kernloom.generator.axes import Axes
from kernloom.generator.body.builder import INDEX, Builder
from kernloom.generator.body.graph import BodyError, Node, Op
from kernloom.generator.body.primitives import (
    CONVERSIONS,
    FOLDS,
    FUNCTIONS,
    LIMITS,
    NORMAL_QUANTILE,
)
from kernloom.generator.body.values import Value, as_dtype, as_node, shown
from kernloom.generator.models import KernelSpec
from kernloom.runtime.dtypes import TypeTerm
from kernloom.runtime.errors import suggest
from kernloom.runtime.layout import MAX_RANK
from kernloom.runtime.patterns.attention_names import AXES

# Each function, and how many arguments it may have.
NAMES: dict[str, tuple[int, ...]] = {
    **{name: (primitive.arity,) for name, primitive in FUNCTIONS.items()},
    **dict.fromkeys((*FOLDS, *LIMITS, "size", "phase", NORMAL_QUANTILE.name), (1,)),
    **dict.fromkeys(("cast", *CONVERSIONS), (2,)),
    **dict.fromkeys(("count", "random_bits"), (0,)),
    "where": (3,),
    "index": (0, 1),
}

_ALONG_AXIS = {"index": Op.COORDINATE, "size": Op.SIZE, "phase": Op.PHASE}

# The params that a kernel gains if its body draws random numbers.
RANDOM_PARAMS = ("seed", "offset")


def wrong_arguments(name: str) -> BodyError:
    counts = NAMES[name]
    return BodyError(
        f"`{name}` takes {' or '.join(map(str, counts))} argument{'s' * (counts != (1,))}",
        "the call's `dim` says what is folded" if name in FOLDS else "pass them by position",
    )


class Intrinsics:
    def __init__(self, build: Builder, kernel: KernelSpec, inputs: dict[str, Node]) -> None:
        """`kernel` is the outermost. Its `inputs` gain the seed and offset once they are needed."""
        self.build, self._kernel, self._inputs = build, kernel, inputs
        self._streams: dict[Hashable, int] = {}

    def call(self, name: str, arguments: Sequence[tuple[Value, ast.expr]], site: Hashable) -> Node:
        build = self.build
        if (name in FOLDS or name == "count") and not self._kernel.folds:
            raise BodyError(
                f"`{name}` folds a row, which the {self._kernel.pattern} pattern lacks",
                "use `pattern: reduce` or `pattern: row`",
            )
        if len(arguments) not in NAMES[name]:
            raise wrong_arguments(name)
        dtype = ""
        if name in (*LIMITS, *CONVERSIONS, "cast"):
            *arguments, (value, text) = arguments
            dtype = as_dtype(value, shown(text))
        nodes = [v if isinstance(v, Node) else as_node(v, shown(text)) for v, text in arguments]

        if name in FUNCTIONS:
            return build.apply(FUNCTIONS[name], *nodes)
        if name in FOLDS:
            return build.fold(name, *nodes)
        if name in LIMITS:
            return build.limit(name, dtype)
        if name in CONVERSIONS:
            return build.convert(name, nodes[0], dtype)
        match name:
            case "cast":
                return build.cast(nodes[0], dtype)
            case "where":
                return build.where(*nodes)
            case "count":
                return build.node(Op.COUNT, INDEX)
            case "index":
                dimension = _dimension(name, nodes[0]) if nodes else None
                return build.node(Op.COORDINATE, INDEX, value=dimension, varies=True)
            case "size":
                return build.node(Op.SIZE, INDEX, value=_dimension(name, nodes[0]))
            case "random_bits":
                return self._draw(site)
        word = build.cast(build.whole("the word", nodes[0]), "u32")
        return build.node(NORMAL_QUANTILE, TypeTerm(("f32",)), word)

    def takes_axis(self, name: str) -> bool:
        has_axes = self._kernel.pattern in ("contract", "attention")
        return name == "phase" or (name in _ALONG_AXIS and has_axes)

    def along_axis(self, name: str, arguments: Sequence[ast.expr]) -> Node:
        """Axes are no values, so they may share their names with any."""
        layout, op = Axes(self._kernel), _ALONG_AXIS[name]
        is_attention = self._kernel.pattern == "attention"
        known = layout.divided if op is Op.PHASE else AXES if is_attention else layout.named
        if not known:
            raise BodyError("`phase` needs a projection that divides an axis", "write one with //")
        axis = arguments[0].id if len(arguments) == 1 and isinstance(arguments[0], ast.Name) else ""
        if axis not in known:
            what = "an axis that a projection divides" if op is Op.PHASE else "an axis"
            raise BodyError(f"`{name}` needs the name of {what}", suggest(axis, known))
        if is_attention:  # 64 bits would take longer than the rest of a score
            return self.build.node(op, TypeTerm(("i32",)), value=axis, varies=True)
        moved_by = {Op.SIZE: (), Op.COORDINATE: (axis,)}.get(op, layout.divided.get(axis, ()))
        varies = not set(moved_by) <= set(self._kernel.output or ())
        return self.build.node(op, INDEX, value=axis, varies=varies)

    def lookup(self, array: Node, index: Node, guard: Node) -> Node:
        """It is made only where `guard` holds."""
        if guard.passes:
            raise BodyError("a read at an index cannot depend on a fold", "move it before the `if`")
        guards = [] if guard.op is Op.LITERAL else [guard]
        place = self._index(array, index)
        return self.build.node(Op.LOOKUP, array.type, place, *guards, value=array.value)

    def scatter(self, array: Node, index: Node, value: Node) -> Node:
        index = self._index(array, index)
        if self._kernel.pattern != "map" or self._kernel.inputs[array.value].optional:
            raise BodyError(
                "only a map kernel's required inputs can be assigned into", "return a new value"
            )
        if array.type.at_least:  # any float, beside inputs that may be integers
            value = self.build.promote(value, array.type)
        elif value.type != array.type:
            value = self.build.cast(value, array.type.bases[0])
        return self.build.node(Op.SCATTER, array.type, value, index, value=array.value, varies=True)

    def _index(self, array: Node, index: Node) -> Node:
        spec = self._kernel.inputs.get(array.value) if array.op is Op.INPUT else None
        if spec is None or spec.per_row:
            raise BodyError(
                "only an input that has `dim` can be indexed, and be assigned into only once",
                "index the input itself, and compute with the result",
            )
        if index.passes:
            raise BodyError(
                "an index cannot depend on a fold", "select with `where(index() == ...)`"
            )
        return self.build.cast(self.build.whole("an index", index), "i64")

    def _draw(self, site: Hashable) -> Node:
        """Each place that draws has a stream of its own, so draws are independent."""
        kernel = self._kernel
        for name in RANDOM_PARAMS:
            if name in (*kernel.inputs, *kernel.params, *kernel.options, *kernel.functions):
                raise BodyError(f"random numbers need the name '{name}'", "rename that argument")
            self._inputs[name] = self.build.node(Op.INPUT, TypeTerm(("u64",)), value=name)
        stream = self._streams.setdefault(site, len(self._streams))
        keys = (self._inputs[name] for name in RANDOM_PARAMS)
        return self.build.node(Op.DRAW, TypeTerm(("u32",)), *keys, value=stream, varies=True)


def _dimension(name: str, node: Node) -> int:
    if node.op is not Op.LITERAL or type(node.value) is not int or abs(node.value) > MAX_RANK:
        raise BodyError(
            f"`{name}` needs the number of a dimension", f"write `{name}(-1)` for the last"
        )
    return node.value
