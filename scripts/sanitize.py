"""Runs the tests of every schedule on the GPU, under each of compute-sanitizer's tools."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
_FAMILIES = """
attention conv creation example_specs fused indexing normalization pooling quantization random
resample rope shape softmax topk
"""
TESTS = (
    *(f"tests/runtime/test_{name}_layouts.py" for name in ("map", "reduce", "row")),
    *(f"tests/specs/test_{name}.py" for name in _FAMILIES.split()),
    *(f"tests/runtime/test_{name}_variants.py" for name in ("attention", "contract", "conv")),
    "tests/runtime/test_projections.py",
    "tests/generator/test_attention_specs.py",
    "tests/generator/test_derived_values.py",
)


def is_clean(tool: str, file: str) -> bool:
    # cuda-python probes for driver functions, and the misses would count as errors.
    sanitizer = [
        "compute-sanitizer",
        "--tool",
        tool,
        "--report-api-errors",
        "no",
        "--error-exitcode",
        "9",
    ]
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu", file]
    # One allocation to a tensor, or a stray access would land in the same pooled block.
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "SANITIZING": tool}
    run = subprocess.run(
        [*sanitizer, *tests], env=environment, capture_output=True, text=True, check=False
    )
    lines = (run.stdout + run.stderr).splitlines()
    print(
        f"{tool} {file}:",
        *(lines[:60] if run.returncode else []),
        *lines[-2:],
        sep="\n  ",
        flush=True,
    )
    return run.returncode == 0


if __name__ == "__main__":
    if not shutil.which("compute-sanitizer"):
        sys.exit("compute-sanitizer was not found; it comes with the CUDA Toolkit")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [pool.submit(is_clean, tool, file) for tool in TOOLS for file in TESTS]
    sys.exit(not all(run.result() for run in runs))
