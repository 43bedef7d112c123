"""Shorthands for writing specs, generating from them and running the command."""

import json

import pytest
from click.testing import CliRunner

import kernloom as kl
from kernloom._cli import main
from kernloom.generator import catalog, render
from kernloom.generator.selection import select
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.errors import BackendError
from tests.backends import ROOT

BLOCKS = ROOT / "examples" / "blocks.yaml"


def kernel(body, inputs="[x]", name="f", pattern="map", **keys):
    """A kernel's YAML. As a file's first, its body starts on line 7."""
    lines = [
        f"{name}:",
        "  body: |",
        *(f"    {line}" for line in body.split("\n")),
        f"  pattern: {pattern}",
        f"  inputs: {inputs}",
        *(f"  {key}: {value}" for key, value in keys.items()),
    ]
    return "\n".join(lines) + "\n"


def quoted(text):
    return json.dumps(text, ensure_ascii=True)


def problems_of(path):
    with pytest.raises(kl.SpecError) as caught:
        kl.load(path)
    return caught.value.problems


def only_problem(path):
    problems = problems_of(path)
    assert len(problems) == 1, problems
    assert problems[0].file == str(path)
    return problems[0]


def files_of(path, features=None):
    return render.package(select(catalog.load([path]), features))


def snapshot(folder):
    """Everything under a folder, hidden files and empty folders included."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def command(*arguments, exit_code=0):
    """What `kernloom` prints. An exception that would be a traceback fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def skip_without_nvrtc():
    try:
        nvrtc.version()
    except BackendError:
        pytest.skip("needs NVRTC")
