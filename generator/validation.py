"""Runs a model over part of a document, and words Pydantic's errors as problems."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kernloom.generator import models
from kernloom.generator.documents import Document, KeyPath
from kernloom.runtime.errors import suggest

M = TypeVar("M", bound=models.Model)

_MODEL_OF_SECTION: dict[object, type[models.Model]] = {
    "kernels": models.KernelSpec,
    "inputs": models.InputSpec,
    "params": models.ParamSpec,
    "options": models.OptionSpec,
    "precision": models.PrecisionSpec,
    "variants": models.VariantSpec,
    "tilings": models.TilingSpec,
    "cases": models.CaseSpec,
}
_EXPECTED = {
    "string_type": ("text", "quote it"),
    "int_type": ("an integer", "write digits only"),
    "bool_type": ("true or false", "write one of the two"),
    "list_type": ("a list", "write it as [a, b]"),
    "dict_type": ("a mapping", "write `key: value` lines, indented under it"),
    "model_type": ("a mapping", "write `key: value` lines, indented under it"),
}


def validate(model: type[M], data: Any, document: Document) -> M | None:
    """The model, or None once the document has been told why not."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        for detail in error.errors():
            path = detail["loc"]
            if path[-1:] == ("[key]",) and detail["type"] == "spec":  # Pydantic's mark for a name
                path = path[:-1]
            document.report(path, *_reword(detail, path))
        return None


def known_part(model: type[models.Model], data: Any) -> Any:
    """`data` without the keys that the model does not know."""
    return (
        {key: value for key, value in data.items() if key in model.model_fields}
        if isinstance(data, dict)
        else data
    )


def _keys_allowed_at(path: KeyPath) -> list[str]:
    if len(path) == 1:
        return list(models.FamilySpec.model_fields)
    model = _MODEL_OF_SECTION.get(path[-3]) if len(path) in (3, 5, 7) else None
    return list(model.model_fields) if model else ["all", "any", "not"]


def _reword(detail: ErrorDetails, path: KeyPath) -> tuple[str, str]:
    kind, context, given = detail["type"], detail.get("ctx", {}), detail["input"]
    shown = "nothing" if given is None else repr(given)[:40]
    if kind == "spec":
        return context["message"], context["suggestion"]
    if kind == "extra_forbidden":
        return f"unknown key {repr(path[-1])[:70]}", suggest(path[-1], _keys_allowed_at(path))
    if kind == "missing":
        hint = "add `version: 1`" if path == ("version",) else "add it"
        return f"the key '{path[-1]}' is missing", hint
    if path == ("version",) and isinstance(given, str):
        return f"expected a number, got the text {shown}", "write `version: 1`"
    if path == ("version",):
        return f"version {shown} is unknown", "write `version: 1`, which this release reads"
    if kind == "literal_error":
        offered = re.split(", | or ", context["expected"].replace("'", ""))
        return f"{shown} is not offered", suggest(given if isinstance(given, str) else "", offered)
    if kind in _EXPECTED and given is not None:
        return f"expected {_EXPECTED[kind][0]}, got {shown}", _EXPECTED[kind][1]
    if given is None or (kind in ("too_short", "string_too_short") and not given):
        return "it is empty", "fill it in"
    if kind == "string_too_long":
        return (
            f"it is longer than {context['max_length']:,} characters",
            "move parts into kernels of their own",
        )
    return detail["msg"][0].lower() + detail["msg"][1:], "see `kernloom schema`"
