"""Reads a YAML file into plain data that remembers its lines.

PyYAML parses; the data is built here, to bound it before Pydantic sees it, to refuse repeated keys,
and to read scalars as YAML 1.2 does, where `no` is a word and `1e-5` a number.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kernloom.runtime.errors import SpecError, SpecProblem

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # once aliases are expanded
_CHARACTERS_PER_VALUE = 100  # long text counts as several, or aliases could multiply it freely

KeyPath = tuple[str | int, ...]
Report = Callable[[KeyPath, str, str], None]  # a problem: its place, a message and a suggestion

_TOO_DEEP = (f"nested more than {MAX_DEPTH} deep", "flatten it")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,39}")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,16}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SPECIAL_FLOAT = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)


class Node(NamedTuple):
    """A value, and where it and its parts stand."""

    value: Any
    line: int
    parts: dict[str | int, tuple[int, Node]]  # the line of each key, and its value
    values: int = 1
    depth: int = 1
    keeps_lines: bool = False  # a `|` block, whose line n is the file's `line + n`


@dataclass
class Document:
    """A file's data, and the problems found in it so far."""

    file: str
    root: Node
    problems: list[SpecProblem] = field(default_factory=list)
    text: str = ""

    def report(self, path: KeyPath, message: str, suggestion: str = "", text_line: int = 0) -> None:
        """Notes a problem at the deepest part of `path` that is in the file."""
        line, node = self.root.line, self.root
        for step in path:
            if step not in node.parts:
                break
            line, node = node.parts[step]
        if text_line:
            line = node.line + (text_line if node.keeps_lines else 0)
        self.problems.append(SpecProblem(self.file, line, _dotted(path), message, suggestion))


def _dotted(path: KeyPath) -> str:
    return ".".join(str(step) if str(step).isprintable() else repr(step) for step in path)[:200]


def read(path: Path) -> Document:
    """Raises SpecError if the file cannot be read as YAML at all."""
    return parse(str(path), _decode(path, _Composer(str(path))))


def parse(file: str, text: str) -> Document:
    composer = _Composer(file)
    try:
        return Document(file, composer.compose(yaml.parse(text, _LOADER)), composer.problems, text)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, composer) from None


def _decode(path: Path, composer: _Composer) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise composer.fatal(1, f"cannot be read: {error.strerror}", "check the path") from None
    if len(raw) > MAX_BYTES:
        raise composer.fatal(
            1, f"the file is larger than {MAX_BYTES >> 20} MiB", "split it into several families"
        )
    encoding = next((name for bom, name in _BOMS if raw.startswith(bom)), "utf-8-sig")
    try:
        text = raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise composer.fatal(line, "the file is not valid Unicode", "save it as UTF-8") from None
    if stray := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        message = f"the character U+{ord(stray.group()):04X} is not allowed"
        raise composer.fatal(line, message, "remove it, and save the file as UTF-8")
    return text


def _syntax_error(error: yaml.MarkedYAMLError, text: str, composer: _Composer) -> SpecError:
    lines = text.rstrip("\n").split("\n")
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    if re.match(r" *\t", lines[line - 1]):
        return composer.fatal(line, "a tab is used to indent", "indent with spaces")
    if lines[line - 1].startswith("```"):
        return composer.fatal(line, "a Markdown fence is not YAML", "remove the line")
    # YAML reads a no-break space as text, and so stumbles only on the line after.
    for near in (max(line - 1, 1), line):
        if re.match(r" *(\w+:)?\xa0", lines[near - 1]):
            return composer.fatal(near, "there is a no-break space", "use ordinary spaces")
    if "nesting depth" in str(error.problem):  # libyaml's scanner runs ahead, and has a limit too
        return composer.fatal(line, *_TOO_DEEP)
    context = (
        f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    )
    hint = (
        "check indentation and brackets, and quote text that contains ': ' or starts with a symbol"
    )
    return composer.fatal(line, f"invalid YAML: {error.problem}{context}", hint)


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    if _SPECIAL_FLOAT.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else text


class _Composer:
    def __init__(self, file: str) -> None:
        self.problems: list[SpecProblem] = []
        self._file = file
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._events: Iterator[Any] = iter(())

    def fatal(self, line: int, message: str, suggestion: str, path: KeyPath = ()) -> SpecError:
        return SpecError(
            [*self.problems, SpecProblem(self._file, line, _dotted(path), message, suggestion)]
        )

    def compose(self, events: Iterator[Any]) -> Node:
        self._events = events
        root = Node(None, 1, {})
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, ())
                if root.value is not None and node.value is not None:
                    raise self.fatal(
                        node.line,
                        "a second document follows `---`",
                        "put each family in its own file",
                    )
                root = root if node.value is None else node
        return root

    def _node(self, event: Any, path: KeyPath) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = f"the alias *{event.anchor} names no finished anchor"
                raise self.fatal(line, message, "define it earlier, and not around the alias", path)
            node = self._anchors[str(event.anchor)]
            self._admit(node.values, len(path) + node.depth, line, path)
            return node

        before = self._values
        length = len(event.value) if isinstance(event, yaml.ScalarEvent) else 0
        self._admit(1 + length // _CHARACTERS_PER_VALUE, len(path) + 1, line, path)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self.fatal(line, f"the tag {event.tag} is not supported", "remove it", path)
        if isinstance(event, yaml.ScalarEvent):
            is_plain = not event.style and event.tag is None
            node = Node(
                _scalar(event.value) if is_plain else event.value,
                line,
                {},
                self._values - before,
                keeps_lines=event.style == "|",
            )
        else:
            collect = (
                self._sequence if isinstance(event, yaml.SequenceStartEvent) else self._mapping
            )
            value, parts = collect(path)
            depth = 1 + max((part.depth for _, part in parts.values()), default=0)
            node = Node(value, line, parts, self._values - before, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _admit(self, values: int, depth: int, line: int, path: KeyPath) -> None:
        self._values += values
        if depth > MAX_DEPTH:
            raise self.fatal(line, *_TOO_DEEP, path[:4])
        if self._values > MAX_VALUES:
            message = f"the file holds more than {MAX_VALUES:,} values once aliases are expanded"
            raise self.fatal(line, message, "use fewer aliases, or split the file", path[:4])

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _sequence(self, path: KeyPath) -> tuple[Any, dict[str | int, tuple[int, Node]]]:
        items = [self._node(event, (*path, index)) for index, event in enumerate(self._children())]
        parts: dict[str | int, tuple[int, Node]] = {}
        for index, item in enumerate(items):
            parts[index] = (item.line, item)
            # The models turn lists of names into mappings, and then report by name.
            if isinstance(item.value, str):
                parts[item.value] = parts[index]
            elif isinstance(item.value, dict) and len(item.value) == 1:
                parts |= item.parts
        return [item.value for item in items], parts

    def _mapping(self, path: KeyPath) -> tuple[Any, dict[str | int, tuple[int, Node]]]:
        own: dict[str | int, tuple[int, Node]] = {}
        merged: dict[str | int, tuple[int, Node]] = {}
        for event in self._children():
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                raise self.fatal(
                    line,
                    "a key must be a plain name",
                    "quote text that starts with a bracket",
                    path,
                )
            key = event.value
            node = self._node(next(self._events), (*path, key))
            if key == "<<":
                sources = (
                    [node.parts[i][1] for i in range(len(node.value))]
                    if isinstance(node.value, list)
                    else [node]
                )
                if not all(isinstance(source.value, dict) for source in sources):
                    raise self.fatal(line, "`<<` merges mappings only", "write `<<: *anchor`", path)
                for source in sources:
                    merged |= {
                        name: part for name, part in source.parts.items() if name not in merged
                    }
            elif key in own:
                message = f"the key '{key}' is repeated; it first stands on line {own[key][0]}"
                self.problems.append(
                    SpecProblem(self._file, line, _dotted((*path, key)), message, "keep one")
                )
            else:
                own[key] = (line, node)
        parts = merged | own
        return {key: node.value for key, (_, node) in parts.items()}, parts
