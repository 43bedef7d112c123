"""Runs every variant of every pattern on the GPU, under each of compute-sanitizer's tools.

A plain run comes first. It compiles the kernels, and finds what each test launches and how much.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click

import kernloom
from kernloom import generated
from kernloom.runtime.device import CPU_VARIANT
from kernloom.runtime.inspection import record_of

ROOT = Path(__file__).parents[1]
PLAIN = "plain"
TOOLS = {"memcheck": 4, "racecheck": 6, "initcheck": 3, "synccheck": 3}  # shares of the cores
MOST_WORK = 30_000_000  # of a test, in about the bytes that it moves
_FAMILIES = """
attention conv creation example_specs fused indexing normalization pooling quantization random
resample rope shape softmax topk
"""
TESTS = (
    *(f"tests/runtime/test_{name}_layouts.py" for name in ("map", "reduce", "row")),
    *(f"tests/specs/test_{name}.py" for name in _FAMILIES.split()),
    *(
        f"tests/runtime/test_{name}_variants.py"
        for name in ("attention", "contract", "conv", "grouped", "strips")
    ),
    "tests/runtime/test_projections.py",
    "tests/generator/test_attention_specs.py",
    "tests/generator/test_derived_values.py",
)

Pair = tuple[str, str]  # a pattern and a variant


class Test(NamedTuple):
    name: str
    has_passed: bool
    work: int
    launched: frozenset[Pair]


class Orders(NamedTuple):
    """What tests/sanitizing.py is to run."""

    is_whole: bool
    tests: Sequence[str] | None = None  # in order; otherwise it chooses
    required: int = 0  # the first so many ignore the deadline
    deadline: float = math.inf


class Run(NamedTuple):
    is_clean: bool
    tests: list[Test]

    @property
    def launched(self) -> Counter[Pair]:
        return Counter(pair for test in self.tests if test.has_passed for pair in test.launched)


def every_pair() -> list[Pair]:
    public = (getattr(kernloom, name) for name in generated.__all__)
    records = [record_of(each) for each in public if hasattr(each, "_kernel")]
    pairs = {(record.pattern, variant) for record in records for variant in record.variants}
    return sorted(pair for pair in pairs if pair[1] != CPU_VARIANT)


def in_rounds(tests: Sequence[Test], most_work: float) -> list[list[Test]]:
    """Each round has one more test for every pair. One that is too large is a last resort."""
    waiting, rounds = [test for test in tests if test.has_passed and test.launched], []
    # The larger a test, the more tiles and stages it reaches.
    waiting.sort(key=lambda test: (max(test.work, most_work), -test.work))
    while waiting:
        covered: set[Pair] = set()
        taken = []
        for test in waiting:
            if not test.launched <= covered:
                covered |= test.launched
                taken.append(test)
        rounds.append(taken)
        waiting = [test for test in waiting if test.work <= most_work and test not in taken]
    return rounds


def _is_clean(tool: str, folder: str) -> bool:
    # cuda-python probes for driver functions, and the misses would count as errors.
    sanitizer = f"compute-sanitizer --tool {tool} --report-api-errors no --error-exitcode 9"
    pytest = "-m pytest -q -p no:cacheprovider -p tests.sanitizing -m gpu --tb=short"
    command = [*sanitizer.split() * (tool != PLAIN), sys.executable, *pytest.split(), *TESTS]
    environment = {
        **os.environ,
        # One allocation to a tensor, or a stray access would land in the same pooled block.
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
        "OMP_NUM_THREADS": "1",
        "SANITIZING": tool,
        "SANITIZING_FOLDER": folder,
    }
    process = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False
    )
    if process.returncode:
        lines = (process.stdout + process.stderr).splitlines()
        click.echo("\n  ".join([f"{tool} failed:", *lines[:60], *lines[60:][-20:]]))
    return process.returncode == 0


def run(tool: str, processes: int, orders: Orders) -> Run:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(processes) as pool:
        Path(folder, "orders.json").write_text(json.dumps(orders._asdict()))
        is_clean = all(list(pool.map(_is_clean, [tool] * processes, [folder] * processes)))
        notes = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.test"))]
    tests = [
        Test(
            each["test"], each["has_passed"], each["work"], frozenset(map(tuple, each["launched"]))
        )
        for each in notes
    ]
    left = f", {len(orders.tests) - len(tests)} not reached" if orders.tests else ""
    verdict = "clean" if is_clean else "FAILED"
    click.echo(f"{tool}: {verdict}, {len(tests)} tests in {time.monotonic() - start:.0f} s{left}")
    for test in tests:
        if not test.has_passed:
            click.echo(f"  failed: {test.name}")
    return Run(is_clean, tests)


def problems_of(runs: dict[str, Run], pairs: Sequence[Pair]) -> list[str]:
    problems = [f"{tool} was not clean" for tool, each in runs.items() if not each.is_clean]
    for pattern, variant in pairs:
        if tools := [tool for tool in TOOLS if not runs[tool].launched[pattern, variant]]:
            problems.append(f"{pattern} {variant} was never launched under {', '.join(tools)}")
    return problems


@click.command()
@click.option("--all", "is_whole", is_flag=True, help="Every case of every test, however large.")
@click.option(
    "--seconds",
    default=75.0,
    show_default=True,
    help="After this long under the tools, start only tests that a variant still needs.",
)
def main(is_whole: bool, seconds: float) -> None:
    """Run every variant of every pattern under compute-sanitizer's four tools."""
    if not shutil.which("compute-sanitizer"):
        raise click.ClickException(
            "compute-sanitizer was not found; it comes with the CUDA Toolkit"
        )
    cores, pairs = min(len(os.sched_getaffinity(0)), sum(TOOLS.values())), every_pair()
    plain, orders = run(PLAIN, cores, Orders(is_whole)), Orders(is_whole)
    if not is_whole:
        if not (rounds := in_rounds(plain.tests, MOST_WORK)):
            raise click.ClickException("no test launched a kernel on a GPU")
        names = [test.name for each in rounds for test in each]
        too_large = sum(test.work > MOST_WORK and test.name not in names for test in plain.tests)
        click.echo(f"{too_large} tests are too large for the tools")
        orders = Orders(is_whole, names, len(rounds[0]), time.time() + seconds)
    with ThreadPoolExecutor(len(TOOLS)) as pool:
        futures = {
            tool: pool.submit(run, tool, max(1, cores * share // sum(TOOLS.values())), orders)
            for tool, share in TOOLS.items()
        }
    runs = {tool: future.result() for tool, future in futures.items()}

    click.echo(f"\n{'the tests that launched':48}" + "".join(f"{tool:>11}" for tool in TOOLS))
    for pair in pairs:
        counts = "".join(f"{each.launched[pair]:11}" for each in runs.values())
        click.echo(f"{' '.join(pair):48}{counts}")
    if problems := problems_of({PLAIN: plain, **runs}, pairs):
        raise click.ClickException("\n".join(problems))


if __name__ == "__main__":
    main()
