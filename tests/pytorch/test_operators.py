"""Every kernel's operators, and their fake implementations."""

import pytest
import torch

import kernloom as kl
from kernloom.runtime.binding import plan_call
from kernloom.runtime.inspection import described
from tests.backends import HAS_GPU, ROOT
from tests.pytorch.calls import NAMES, Maker, assert_same, example, record_of, tensors_of
from tests.sampling import one_in

ON_THE_CPU = {"attention", "quantize"}  # where each call costs a C++ compile


def without_running(graph, _):
    """A back end that gives empty results, from the formulas of their sizes and strides."""
    inputs = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
    results = [node.meta["example_value"] for node in graph.graph.output_node().args[0]]

    def run(*arguments):
        pairs = zip(inputs, arguments, strict=True)
        values = {each.node.expr: n for each, n in pairs if isinstance(each, torch.SymInt)}

        def settled(sizes):
            return [n if type(n) is int else int(n.node.expr.subs(values)) for n in sizes]

        return [
            torch.empty_strided(settled(each.shape), settled(each.stride()), dtype=each.dtype)
            for each in results
        ]

    return run


def assert_traced_as_planned(names, sizes, dynamic):
    kernels = [getattr(kl, name) for name in names]

    @torch.compile(backend=without_running, fullgraph=True, dynamic=dynamic)
    def run_all(calls):
        pairs = zip(kernels, calls, strict=True)
        return [tensors_of(kernel(*args, **kwargs)) for kernel, (args, kwargs) in pairs]

    for n in sizes:
        calls = [example(name, Maker(n=n)) for name in names]
        with torch._dynamo.config.patch(error_on_recompile=True):
            traced = run_all(calls)
        for kernel, call, results in zip(kernels, calls, traced, strict=True):
            record, found, _ = described(kernel, *call)
            planned = plan_call(record, found.request).results
            assert [(str(each.dtype), each.shape, each.stride()) for each in results] == [
                (f"torch.{each.dtype.library_name}", each.shape, each.strides) for each in planned
            ], record.name


def _kind(name):
    """Kernels of one kind take the same path through the planners."""
    record = record_of(name)
    return record.pattern, record.ruled, record.settings, len(record.inputs), record.result_count


ONE_OF_EACH_KIND = [*{_kind(name): name for name in NAMES}.values()]


@pytest.mark.parametrize("part", one_in(2, range(4)))
def test_one_graph_serves_every_size(part):
    assert_traced_as_planned(ONE_OF_EACH_KIND[part::4], (11, 28, 45), dynamic=True)


def test_the_other_kernels_are_traced():
    others = [name for name in NAMES if name not in ONE_OF_EACH_KIND]
    assert_traced_as_planned(one_in(4, others), (11,), dynamic=False)


class OperatorCalls(torch.fx.Interpreter):
    """Puts each of a graph's operators through opcheck, with the arguments that it gets."""

    checked = 0

    def call_function(self, target, args, kwargs):
        if getattr(target, "namespace", None) == "kernloom":
            tensors, numbers, form, *outs = args
            plain = list(tensors), list(numbers), form, *map(list, outs)
            assert set(torch.library.opcheck(target, plain).values()) == {"SUCCESS"}
            self.checked += 1
        return super().call_function(target, args, kwargs)


def assert_operators_pass(kernel, args, kwargs):
    """Both that which returns its results, and that which fills `out`."""
    expected, out = kernel(*args, **kwargs), kernel(*args, **kwargs)
    for each in tensors_of(out):
        each.zero_()
    graphs = []

    def keep(graph, _):
        graphs.append((graph, arguments := []))
        return lambda *given: arguments.extend(given) or graph(*given)

    @torch.compile(backend=keep, fullgraph=True)
    def both():
        return kernel(*args, **kwargs), kernel(*args, **kwargs, out=out)

    returned, filled = both()
    assert_same(returned, expected)
    assert_same(out, expected)
    assert all(a is b for a, b in zip(tensors_of(filled), tensors_of(out), strict=True))
    ((graph, arguments),) = graphs
    calls = OperatorCalls(graph)
    calls.run(*arguments)
    assert calls.checked == 2


@pytest.mark.parametrize(
    ("name", "device"),
    [(name, "cpu") for name in NAMES if name in ON_THE_CPU]
    + [pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in NAMES * HAS_GPU],
)
def test_opcheck(name, device):
    assert_operators_pass(getattr(kl, name), *example(name, Maker(device)))


def test_opcheck_of_a_loaded_kernel(device):
    maker, training = Maker(device), kl.load(ROOT / "examples" / "training.yaml")
    arrays = maker.matrix(), maker.matrix(), maker.floats(16), maker.floats(16)
    assert_operators_pass(training.dropout_add_layer_norm, arrays, {"seed": 7})
