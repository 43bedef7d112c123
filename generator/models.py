"""The spec format. Each model takes its short forms too, and refuses keys that it does not know."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from kernloom.generator.names import (
    ArgumentName,
    DTypeName,
    DTypeSet,
    FlagName,
    InputDType,
    PublicName,
    check_argument,
    check_word,
    invalid,
)
from kernloom.runtime.layout import MAX_RANK
from kernloom.runtime.patterns.contract.expressions import MAX_INTEGER

MAX_BODY_CHARACTERS = 8000
MAX_EXPRESSION_CHARACTERS = 160
MAX_OPERANDS = 24  # inputs, results and what a body derives: their strides fill a launch's 4 KiB


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, data: Any) -> Any:
        """`params:` with nothing under it is as if it were not there."""
        if not isinstance(data, dict):
            return data
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {key: item for key, item in data.items() if item is not None or key not in optional}


def _short_form(expand: Callable[[Any], Any], accepted: Any) -> BeforeValidator:
    """Anything but a mapping goes through `expand` first."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict) else expand(value), accepted
    )


def _named(items: Any) -> Any:
    """`[x, cond: bool]` is short for `{x: null, cond: bool}`."""
    if not isinstance(items, list):
        raise invalid("expected a list of names", "write it as [x, y]")
    named: dict[Any, Any] = {}
    for item in items:
        entries = (
            item
            if isinstance(item, dict)
            else {item if isinstance(item, str) else repr(item): None}
        )
        for name, value in entries.items():
            if name in named:
                raise invalid(f"'{name}' is listed twice", "rename one")
            named[name] = value
    return named


class GateSpec(Model):
    """A condition on the feature flags."""

    flag: FlagName | None = None
    all: list[Gate] | None = None
    any: list[Gate] | None = None
    not_: Gate | None = Field(None, alias="not")

    @model_validator(mode="after")
    def _has_one_operator(self) -> GateSpec:
        if sum(part is not None for part in (self.flag, self.all, self.any, self.not_)) != 1:
            raise invalid(
                "a gate takes exactly one of all, any and not", "nest them: {all: [a, {not: b}]}"
            )
        return self

    def holds(self, flags: frozenset[str]) -> bool:
        if self.all is not None:
            return all(gate.holds(flags) for gate in self.all)
        if self.any is not None:
            return any(gate.holds(flags) for gate in self.any)
        return not self.not_.holds(flags) if self.not_ else self.flag in flags

    def flags(self) -> Iterator[str]:
        if self.flag:
            yield self.flag
        for gate in self.all or self.any or ([self.not_] if self.not_ else []):
            yield from gate.flags()


Gate = Annotated[
    GateSpec,
    _short_form(
        lambda gate: {"all" if isinstance(gate, list) else "flag": gate}, str | list[Any] | GateSpec
    ),
]


def _number(value: Any) -> Any:
    if value is not None and not isinstance(value, int | float):
        hint = (
            "write a number such as 0.5, 1e-5 or .inf, or null for none; words belong in `options`"
        )
        raise invalid(f"expected a number, got {repr(value)[:40]}", hint)
    return value


def _bound(value: Any) -> Any:
    return value if isinstance(value, str) else _number(value)


class Bounded(Model):
    """A number outside these is refused. Each is a number, or the name of an input or param."""

    min: Annotated[int | float | str | None, BeforeValidator(_bound)] = None
    max: Annotated[int | float | str | None, BeforeValidator(_bound)] = None


def _expression(value: Any) -> Any:
    return str(value) if type(value) is int and abs(value) <= MAX_INTEGER else value


Axes = Annotated[list[ArgumentName], Field(max_length=MAX_RANK)]
Expression = Annotated[
    str, Field(max_length=MAX_EXPRESSION_CHARACTERS), BeforeValidator(_expression, str | int)
]
Integer = Annotated[int, Field(ge=-MAX_INTEGER, le=MAX_INTEGER)]


def _dimension(text: str) -> str:
    return check_argument(text.strip()) if text.strip().isidentifier() else text


class InputSpec(Bounded):
    dtype: InputDType | None = Field(
        None, description="A dtype of its own, or any of a group: exempt from promotion."
    )
    optional: bool = False
    per_row: bool = Field(False, description="It lacks `dim`, as a label does.")
    axes: list[Annotated[Expression, AfterValidator(_dimension)]] | None = Field(
        None,
        max_length=MAX_RANK,
        description="Its last dimensions: projections, or axes of a contraction or scores.",
    )
    boundary: Literal["zero", "clamp", "identity"] | None = Field(
        None, description="What a projection reads outside the input. The default is zero."
    )

    @property
    def projections(self) -> list[str]:
        return [each for each in self.axes or () if not each.isidentifier()]

    @property
    def is_loose(self) -> bool:
        return self.dtype in ("floats", "integers")


def _expand_input(text: Any) -> dict[str, Any]:
    """`optional per_row f32` is short for three keys, and a list for the axes."""
    if isinstance(text, list):
        return {"axes": text}
    words = text.split() if isinstance(text, str) else [text]
    flags = {word: True for word in ("optional", "per_row") if word in words}
    rest = [word for word in words if not isinstance(word, str) or word not in flags]
    return {**flags, "dtype": " ".join(rest) if len(rest) > 1 else next(iter(rest), None)}


class ParamSpec(Bounded):
    default: Annotated[bool | int | float | None, BeforeValidator(_number)]
    dtype: DTypeName | None = None


def _choices(values: Any) -> Any:
    """Checks every item, since Pydantic would give an error for each member of the union."""
    if not isinstance(values, list) or {type(value) for value in values} not in (
        {str},
        {int},
        {bool},
    ):
        raise invalid(
            "an option's choices are all words or all integers",
            "write [first, second], true or false",
        )
    if len(set(values)) < len(values) or any(
        isinstance(n, int) and not -(2**31) < n < 2**31 for n in values
    ):
        raise invalid("a choice is repeated or is too large", "list each once, and within 32 bits")
    return [check_word(value) if isinstance(value, str) else value for value in values]


class OptionSpec(Model):
    choices: Annotated[list[str | int | bool], BeforeValidator(_choices)] | None = Field(
        None, description="The first is the default. Without choices, the option is a dtype."
    )
    dtype: DTypeName | None = Field(None, description="The default of a dtype option.")

    @model_validator(mode="after")
    def _is_one_kind(self) -> OptionSpec:
        if self.choices and self.dtype:
            raise invalid("an option has either choices or a dtype", "keep one")
        return self

    @property
    def default(self) -> str | int | bool | None:
        return self.choices[0] if self.choices else self.dtype


def _expand_option(value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"choices": [value, not value]}
    return {} if value == "dtype" else {"choices": [] if value is None else value}


class PrecisionSpec(Model):
    """How a reduction treats one input dtype."""

    input: DTypeName
    vector: Literal[1, 2, 4, 8, 16, 32] | None = None
    accumulator: DTypeName | None = None


def _counts(least: int, most: int) -> Any:
    return Field(min_length=least, max_length=most)


Count = Annotated[int, Field(ge=1, le=1 << 14)]
# One for both of the fold's inputs, or one each.
Pair = Annotated[
    list[str],
    _counts(2, 2),
    BeforeValidator(
        lambda value: [value] * 2 if isinstance(value, str) else value, str | list[str]
    ),
]


class TilingSpec(Model):
    size: Annotated[list[Count], _counts(3, 3)] = Field(
        description="Of a stage: rows, columns, and depth in bytes."
    )
    warps: Annotated[list[Count], _counts(2, 3)] = Field(
        description="That share a stage: along the rows, the columns and the depth."
    )
    stages: Count = 1
    cluster: Annotated[list[Count], _counts(2, 2)] = [1, 1]
    teams: Count = Field(1, description="Of those warps, which take tiles in turn.")


class VariantSpec(Model):
    """All but `when` compose a variant of a contract kernel."""

    when: Gate | None = None
    pipeline: str | None = None
    loader: Pair | None = None
    order: Pair = ["row", "row"]
    instruction: str | None = None
    scheduler: Literal["grid", "persistent"] = "grid"
    store: Literal["direct", "staged"] = "direct"
    tilings: Annotated[list[TilingSpec], _counts(1, 64)] | None = None

    @property
    def is_composed(self) -> bool:
        return bool(self.model_fields_set - {"when"})


class CaseSpec(Model):
    """An example call."""

    shapes: dict[
        str, Annotated[list[Annotated[int, Field(ge=1, lt=2**40)]], Field(max_length=MAX_RANK)]
    ]
    settings: dict[str, Any] = Field({}, description="Options, and arguments such as `dim`.")


Names = list[str | dict[str, Any]] | dict[str, Any]


class KernelSpec(Model):
    doc: str = ""
    pattern: Literal["map", "reduce", "row", "top", "contract", "attention"]
    inputs: Annotated[
        dict[ArgumentName, Annotated[InputSpec, _short_form(_expand_input, Any)]],
        _short_form(_named, Names),
    ]
    output: Axes | None = Field(None, description="Of a contract kernel. Other axes are folded.")
    geometry: dict[ArgumentName, Integer | None] = Field(
        {}, description="Integers for the projections, with their defaults; null has none."
    )
    sizes: dict[ArgumentName, Expression] = Field({}, description="Of axes in projections.")
    params: dict[
        ArgumentName,
        Annotated[
            ParamSpec,
            _short_form(lambda value: {"default": value}, float | bool | ParamSpec | None),
        ],
    ] = Field({}, description="Run-time numbers, with their defaults.")
    options: dict[
        ArgumentName,
        Annotated[
            OptionSpec,
            _short_form(_expand_option, list[str | int] | bool | Literal["dtype"] | OptionSpec),
        ],
    ] = Field({}, description="Compile-time choices.")
    functions: list[ArgumentName] = Field(
        [], max_length=4, description="Arguments that take a map kernel, for the body to call."
    )
    results: Annotated[dict[ArgumentName, DTypeName | None], _short_form(_named, Names)] = Field(
        {}, description="Names for the results, each with a dtype of its own if need be."
    )
    body: str = Field(min_length=1, max_length=MAX_BODY_CHARACTERS)
    dtypes: Annotated[list[DTypeSet], Field(min_length=1)] | None = Field(
        None, description="Narrows the family's."
    )
    precision: list[PrecisionSpec] = []
    variants: Annotated[
        dict[str, Annotated[VariantSpec, _short_form(lambda gate: {"when": gate}, Any)]],
        _short_form(_named, Names),
    ] = Field({}, description="Narrows the pattern's variants, gates them, or composes new ones.")
    aliases: list[PublicName] = []
    private: bool = Field(False, description="Only for other bodies to call.")
    when: Gate | None = None
    cases: list[CaseSpec] = []
    dim: int | None = Field(None, ge=-MAX_RANK, lt=MAX_RANK, description="The default of `dim`.")
    rule: str | None = Field(
        None, pattern=r"^[a-z]+\.[a-z][a-z0-9_]*$", description="Built-in kernels only."
    )
    helpers: list[PublicName] = Field([], description="Private kernels that the rule runs.")

    @property
    def folds(self) -> bool:
        return self.pattern in ("reduce", "row", "contract")

    @property
    def operands(self) -> dict[str, InputSpec]:
        """The inputs that the body is given. Beside queries, keys and values, none is promoted."""
        if self.pattern != "attention":
            return self.inputs
        return {
            name: each if each.dtype else each.model_copy(update={"dtype": "floats"})
            for name, each in list(self.inputs.items())[3:]
        }

    @property
    def directions(self) -> int:
        """How many projected dimensions an input has, at most."""
        return max((len(each.projections) for each in self.inputs.values()), default=0)

    def varies(self, name: str) -> bool:
        """Whether an input differs along what a fold runs over."""
        each = self.inputs[name]
        if self.pattern == "contract":
            return not set(each.axes or ()) <= set(self.output or ())
        return not each.per_row


class FamilySpec(Model):
    """A file of kernels."""

    version: Literal[1]
    family: PublicName
    doc: str = ""
    dtypes: list[DTypeSet] = Field(min_length=1)
    implies: list[FlagName] = Field([], description="Flags that the family's own flag turns on.")
    features: dict[FlagName, list[FlagName]] = Field(
        {}, description="Further flags, and what each implies."
    )
    when: Gate | None = None
    kernels: dict[PublicName, KernelSpec] = Field(min_length=1)


class FeatureTable(Model):
    default: list[str]
    default_dtype: str
    all_unless_named: list[str]
    implies: dict[str, list[str]]


class VariantTable(Model):
    variants: dict[str, VariantSpec]


class PrecisionTable(Model):
    reductions: dict[str, PrecisionSpec]
