"""The node tests of the `onnx` package, as NumPy arrays and plain attributes."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests


@dataclass
class Case:
    name: str
    operator: str
    attributes: dict
    inputs: list  # in the operator's order, with None for one that the case leaves out
    expected: list  # likewise
    rtol: float
    atol: float

    @property
    def dtypes(self):
        arrays = (*self.inputs, *self.expected)
        return {array.dtype.name for array in arrays if isinstance(array, np.ndarray)}


@cache
def node_cases():
    """Without the `_expanded` ones, which repeat a case as a graph of other operators."""
    with np.errstate(all="ignore"):  # ONNX computes its expected values as it loads
        tests = load_model_tests(kind="node")
    return [_case(test) for test in tests if "_expanded" not in test.name]


def _case(test):
    (node,), ((inputs, outputs),) = test.model.graph.node, test.data_sets
    return Case(
        test.name.removeprefix("test_"),
        node.op_type,
        {each.name: _value(onnx.helper.get_attribute_value(each)) for each in node.attribute},
        _in_order(node.input, inputs),
        _in_order(node.output, outputs),
        test.rtol,
        test.atol,
    )


def _in_order(names, values):
    values = iter(values)
    return [_value(next(values)) if name else None for name in names]


def _value(value):
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value, order="C")
    return value.decode() if isinstance(value, bytes) else value
