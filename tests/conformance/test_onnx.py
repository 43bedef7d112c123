"""ONNX's node tests, judged by ONNX's own comparison, and counted against docs/conformance.md."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx.backend.test.runner import Runner

from tests.backends import ROOT
from tests.conformance import (
    attention,
    elementwise,
    images,
    layers,
    quantization,
    reductions,
    shapes,
)
from tests.conformance.cases import node_cases
from tests.conformance.kernels import Kernels, NotOffered
from tests.sampling import gpu_and, one_host

FAMILIES = {
    module.__name__.rpartition(".")[2]: module.OPERATORS
    for module in (attention, elementwise, images, layers, quantization, reductions, shapes)
}
OTHER_DTYPES = {"float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "uint2", "object"}
RELEASES = ("1.24", "1.23")  # a count in the docs is the first's, then in brackets the second's


def run(case, adapter, kernels):
    """Every output that kernloom has is compared, also where another makes the case a skip."""
    if case.dtypes & OTHER_DTYPES or any(isinstance(each, list) for each in case.inputs):
        raise NotOffered("other types")
    results = adapter(kernels, *case.inputs, **case.attributes)
    results = iter([results] if isinstance(results, np.ndarray) else results)
    pairs = [(each, next(results)) for each in case.expected]
    pairs = [(expected, result) for expected, result in pairs if expected is not None]
    for expected, result in pairs:
        if not isinstance(result, NotOffered):
            Runner.assert_similar_outputs([expected], [result], case.rtol, case.atol)
    for _, result in pairs:
        if isinstance(result, NotOffered):
            raise result


def table(heading):
    """The cells of the table under a heading of the docs, without its head."""
    text = (ROOT / "docs" / "conformance.md").read_text(encoding="utf-8")
    section = text.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def count(cell, release):
    assert release in RELEASES, f"docs/conformance.md has no counts for onnx {release}"
    return int(re.findall(r"\d+", cell)[-RELEASES.index(release)])


def documented_results(on_gpu):
    rows = table("Results on the CPU") + table("Results on a GPU") * on_gpu
    return {row[0]: row[1:4] for row in rows}


def documented_failures(*places):
    rows = [row for row in table("Failures") if row[1] in places]
    return [name for row in rows for name in re.findall(r"\w+", row[0])]


@one_host("cpu")
@pytest.mark.parametrize("family", FAMILIES)
def test_node_cases(backend, family):
    adapters, passed, skipped, failed = FAMILIES[family], 0, Counter(), {}
    for case in node_cases():
        if case.operator not in adapters:
            continue
        try:
            run(case, adapters[case.operator], Kernels(backend))
            passed += 1
        except NotOffered as reason:
            skipped[str(reason)] += 1
        except Exception as error:
            failed[case.name] = f"{case.name}: {type(error).__name__}: {error}"
    counts = [passed, len(failed), skipped.total()]
    print("{} on {}: {} passed, {} failed, {} skipped".format(family, backend.name, *counts))

    release, on_gpu = onnx.__version__.rpartition(".")[0], backend.name != "cpu"
    known = documented_failures(f"onnx {release}", "GPU" if on_gpu else "CPU")
    if faults := [text for name, text in failed.items() if name not in known]:
        pytest.fail("\n\n".join(faults), pytrace=False)
    reasons = {row[1]: count(row[2], release) for row in table("Skips") if row[0] == family}
    assert dict(skipped) == {reason: n for reason, n in reasons.items() if n}
    assert counts == [count(cell, release) for cell in documented_results(on_gpu)[family]]


@gpu_and("emulator")
def test_attention_that_fails_is_nearer_the_exact_result_than_onnx_is(backend):
    cases = [case for case in node_cases() if case.name in documented_failures("GPU")]
    assert cases
    for case in cases:
        result, *_ = attention.attention(Kernels(backend), *case.inputs, **case.attributes)
        wide = (torch.from_numpy(each).double() for each in case.inputs)
        is_causal = bool(case.attributes.get("is_causal"))
        value = F.scaled_dot_product_attention(*wide, is_causal=is_causal).numpy()
        unit = np.spacing(value.astype(np.float16))
        assert (
            np.max(abs(result - value) / unit) < 0.9 < np.max(abs(case.expected[0] - value) / unit)
        )


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("release", RELEASES)
def test_the_docs_add_up(release, on_gpu):
    *rows, total = (
        [count(cell, release) for cell in row] for row in documented_results(on_gpu).values()
    )
    assert np.sum(rows, 0).tolist() == total
    assert len(documented_failures(f"onnx {release}", "GPU" if on_gpu else "CPU")) == total[1]
    assert sum(count(row[2], release) for row in table("Skips")) == total[2]


def test_the_docs_list_the_operators():
    listed = {row[0]: row[4].split() for row in table("Results on the CPU")[:-1]}
    assert listed == {family: sorted(adapters) for family, adapters in FAMILIES.items()}
