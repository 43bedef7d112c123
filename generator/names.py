"""The words that a spec may use: as names of its own, and for dtypes."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import PydanticCustomError

from kernloom.runtime.dtypes import DTYPES, SPELLINGS, Category
from kernloom.runtime.errors import suggest

RELAXED_F32 = "flex32"

DTYPE_GROUPS = {
    "floats": [name for name, dtype in DTYPES.items() if dtype.is_float],
    "integers": [name for name, dtype in DTYPES.items() if dtype.category is Category.INTEGER],
    "signed": [name for name, dtype in DTYPES.items() if dtype.is_signed_integer],
    "all": list(DTYPES),
}


def invalid(message: str, suggestion: str) -> PydanticCustomError:
    """An error that `validation` turns into a problem as it stands."""
    return PydanticCustomError("spec", "{message}", {"message": message, "suggestion": suggestion})


def _name(pattern: str, rule: str, *reserved: str) -> Callable[[str], str]:
    def check(name: str) -> str:
        if not re.fullmatch(pattern, name) or len(name) > 64:
            raise invalid(
                f"{name[:70]!r} is not a valid name", f"use up to 64 {rule}, starting with a letter"
            )
        if name in reserved:
            raise invalid(f"the name '{name}' is reserved", f"try '{name}_'")
        return name

    return check


def _dtype(*extras: str) -> Callable[[Any], str]:
    def check(name: Any) -> str:
        word = str(name).lower()
        if word in extras:
            return word
        if not isinstance(name, str) or word not in SPELLINGS:
            raise invalid(f"unknown dtype {repr(name)[:40]}", suggest(word, [*DTYPES, *extras]))
        return SPELLINGS[word].name

    return check


def _listing(*words: str) -> Any:
    return Field(json_schema_extra={"enum": list(words)})


_ASCII = "ASCII letters, digits and underscores"

check_word = _name("[A-Za-z][A-Za-z0-9_]*", _ASCII)

# Families and kernels: they become files, modules and functions.
PublicName = Annotated[
    str,
    AfterValidator(
        _name("[a-z][a-z0-9_]*", f"lower-case {_ASCII}", *keyword.kwlist, "cuda", "annotations")
    ),
]
# Inputs, params, options and results.
check_argument = _name("[A-Za-z][A-Za-z0-9_]*", _ASCII, *keyword.kwlist, "out", "variant")
ArgumentName = Annotated[str, AfterValidator(check_argument)]
FlagName = Annotated[
    str, AfterValidator(_name("[a-z][a-z0-9_-]*", "lower-case letters, digits, - and _"))
]

DTypeName = Annotated[str, BeforeValidator(_dtype()), _listing(*DTYPES)]
InputDType = Annotated[
    str, BeforeValidator(_dtype("floats", "integers")), _listing(*DTYPES, "floats", "integers")
]
DTypeSet = Annotated[
    str,
    BeforeValidator(_dtype(RELAXED_F32, *DTYPE_GROUPS)),
    _listing(*DTYPES, RELAXED_F32, *DTYPE_GROUPS),
]
