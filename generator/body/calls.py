"""Binds a kernel's arguments for its body: to the launch's, or to a call's in another body."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kernloom.generator.body.builder import (
    ACCUMULATOR,
    INDEX,
    KERNEL_TYPE,
    TRUTH,
    Builder,
    category_of,
)
from kernloom.generator.body.graph import BodyError, Node, Op
from kernloom.generator.body.values import (
    DTypeValue,
    FunctionValue,
    Maybe,
    Multiplied,
    Scope,
    Value,
    WordOption,
    as_dtype,
    as_node,
)
from kernloom.generator.models import InputSpec, KernelSpec, OptionSpec, ParamSpec
from kernloom.runtime import rules
from kernloom.runtime.dtypes import Category, TypeTerm
from kernloom.runtime.errors import suggest
from kernloom.runtime.patterns.contract.expressions import EXTENT


class Callee(NamedTuple):
    name: str
    kernel: KernelSpec
    library: Library  # where its own calls are looked up


class Library:
    """The kernels that a body may call. A kernel that failed validation is None."""

    def __init__(
        self, kernels: Mapping[str, KernelSpec | None], built_ins: Callable[[], Library] | None
    ) -> None:
        self._kernels = kernels
        self._built_ins = built_ins  # read only if a body needs them

    def own(self, name: str) -> Callee | None:
        if name not in self._kernels:
            return None
        if (kernel := self._kernels[name]) is None:
            raise BodyError(f"`{name}` has problems of its own", "fix those first")
        return Callee(name, kernel, self)

    def built_in(self, name: str) -> Callee | None:
        return self._built_ins().own(name) if self._built_ins else None

    def names(self) -> list[str]:
        return [*self._kernels, *(self._built_ins().names() if self._built_ins else ())]


def positional_names(kernel: KernelSpec) -> list[str]:
    """The arguments that may be passed by position, those without a default first."""
    required = [name for name, spec in kernel.inputs.items() if not spec.optional]
    optional = [name for name, spec in kernel.inputs.items() if spec.optional]
    if kernel.pattern != "map":
        return [*required, *optional]
    demanded = [name for name, option in kernel.options.items() if option.default is None]
    return [
        *required,
        *demanded,
        *optional,
        *kernel.params,
        *(name for name in kernel.options if name not in demanded),
    ]


def input_type(build: Builder, spec: InputSpec) -> TypeTerm:
    """Any float computes as the promoted inputs do, and any integer in i64."""
    if spec.dtype == "floats":
        return build.join([KERNEL_TYPE], Category.FLOAT)
    return TypeTerm(("i64" if spec.dtype == "integers" else spec.dtype or "T",))


def _predefined(kernel: KernelSpec) -> dict[str, Value]:
    return {"T": DTypeValue("T"), **({"acc": DTypeValue("A")} if kernel.folds else {})}


def param_type(build: Builder, param: ParamSpec) -> TypeTerm:
    """Without a dtype, a param is a number of its default's category beside the inputs."""
    if param.dtype:
        return TypeTerm((param.dtype,))
    return build.join([], Category.FLOAT if param.default is None else category_of(param.default))


def outermost_scope(build: Builder, kernel: KernelSpec) -> tuple[dict[str, Node], Scope]:
    """The nodes of a kernel's inputs and params, and the scope that its body starts in."""
    inputs: dict[str, Node] = {}
    scope: dict[str, Value] = _predefined(kernel)

    def declare(name: str, term: TypeTerm, optional: bool, varies: bool) -> None:
        node = inputs[name] = build.node(Op.INPUT, term, value=name, varies=varies)
        scope[name] = Maybe(node, build.node(Op.PRESENT, TRUTH, value=name)) if optional else node

    for name, spec in kernel.operands.items():
        # A contraction's products would overflow in the inputs' own dtype.
        is_widened = kernel.pattern == "contract" and not spec.dtype
        term = ACCUMULATOR if is_widened else input_type(build, spec)
        declare(name, term, spec.optional, kernel.varies(name))
    if kernel.pattern == "attention":
        scope |= dict.fromkeys(list(kernel.inputs)[:3], Multiplied())
        scope["score"] = build.node(Op.SCORE, build.join([], Category.FLOAT), varies=True)
    scope |= {name: FunctionValue(name) for name in kernel.functions}
    for name in (*kernel.geometry, EXTENT) if kernel.directions else ():
        each = tuple(
            build.node(Op.GEOMETRY, INDEX, value=(name, n)) for n in range(kernel.directions)
        )
        scope.setdefault(name, each if len(each) > 1 else each[0])
    for name, param in kernel.params.items():
        declare(name, param_type(build, param), param.default is None, varies=False)
    for name, option in kernel.options.items():
        if option.choices is None:
            scope[name] = DTypeValue(f"?{name}")
        elif isinstance(option.default, str):
            scope[name] = WordOption(name, tuple(map(str, option.choices)))
        else:
            scope[name] = build.node(
                Op.OPTION, TRUTH if isinstance(option.default, bool) else INDEX, value=name
            )
    return inputs, scope


def inner_scope(
    build: Builder, callee: Callee, args: Sequence[Value], keywords: Mapping[str, Value]
) -> Scope:
    """The scope that a called body starts in."""
    kernel, positional = callee.kernel, positional_names(callee.kernel)
    if kernel.pattern in ("top", "contract", "attention") or (
        kernel.rule and not getattr(rules.find(kernel.rule), "is_transparent", 0)
    ):
        raise BodyError(
            f"`{callee.name}` rearranges its arrays, so a body cannot call it",
            "call it from Python",
        )
    usage = f"call it as {callee.name}({', '.join(positional)})"
    if len(args) > len(positional):
        raise BodyError(f"`{callee.name}` takes at most {len(positional)} arguments", usage)
    given = dict(zip(positional, args, strict=False))
    known = [*kernel.inputs, *kernel.params, *kernel.options]
    for name, value in keywords.items():
        if name not in known or name in given:
            raise BodyError(
                f"`{callee.name}` has no argument '{name}' left to set", suggest(name, known)
            )
        given[name] = value

    def number(name: str, value: Value, dtype: str | None, optional: bool) -> Value:
        if optional and isinstance(value, Maybe):
            return Maybe(build.cast(value.node, dtype), value.is_present) if dtype else value
        if value is None:
            if optional:
                return None
            raise BodyError(f"`{callee.name}` needs the argument '{name}'", usage)
        return build.cast(as_node(value, name), dtype) if dtype else as_node(value, name)

    scope: dict[str, Value] = _predefined(kernel)
    for name, spec in kernel.inputs.items():
        dtype = None if spec.is_loose else spec.dtype
        scope[name] = number(name, given.get(name), dtype, spec.optional)
    for name, param in kernel.params.items():
        default = None if param.default is None else build.literal(param.default)
        scope[name] = number(name, given.get(name, default), param.dtype, param.default is None)
    for name, option in kernel.options.items():
        scope[name] = _option(build, name, option, given.get(name))
    scope |= dict.fromkeys(kernel.functions, FunctionValue(None))
    return scope


def _option(build: Builder, name: str, option: OptionSpec, value: Value) -> Value:
    if option.choices is None:
        return DTypeValue(option.dtype if value is None and option.dtype else as_dtype(value, name))
    if value is None:
        choice = option.choices[0]
        return choice if isinstance(choice, str) else build.literal(choice)
    if isinstance(value, WordOption) and set(value.choices) <= set(option.choices):
        others = tuple(str(word) for word in option.choices if word not in value.choices)
        return WordOption(value.name, value.choices, others)
    if (
        isinstance(value, Node)
        and value.op is not Op.LITERAL
        and not isinstance(option.default, str)
    ):
        return value
    given = value.value if isinstance(value, Node) and value.op is Op.LITERAL else value
    if given not in option.choices:
        word = given if isinstance(given, str) else ""
        raise BodyError(
            f"that is not a choice of `{name}`", suggest(word, map(str, option.choices))
        )
    return value


def declared_results(
    build: Builder, kernel: KernelSpec, returned: tuple[Node, ...]
) -> tuple[Node, ...]:
    """What a body returned, in the dtypes that `results` gives."""
    if not kernel.results:
        return returned
    if len(returned) != len(kernel.results):
        message = (
            f"the body gives {len(returned)} results, but `results` names {len(kernel.results)}"
        )
        raise BodyError(message, "make them agree")
    dtypes = kernel.results.values()
    return tuple(
        build.cast(node, dtype) if dtype else node
        for node, dtype in zip(returned, dtypes, strict=True)
    )
