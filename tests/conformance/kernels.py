"""What an adapter works with.

An adapter takes `Kernels`, then the operator's inputs and attributes, so one that it does not know
is an error. NumPy only makes views in it: all arithmetic on the data is kernloom's.
"""

from functools import partial

import kernloom as kl


class NotOffered(Exception):
    """Raised for what a case asks for, or returned for one of its outputs; never for an answer.
    The message is a row of docs/conformance.md."""


class Kernels:
    """kernloom's public calls on a backend, from NumPy arrays and back to them."""

    def __init__(self, backend):
        self.call = backend.call

    def __getattr__(self, name):
        return partial(self.call, getattr(kl, name))

    # The arrays of these calls lie inside another object.

    def concat(self, arrays, dim):
        return self.call(lambda *arrays: kl.concat(arrays, dim), *arrays)

    def quantized_values(self, x, format, **settings):
        return self.call(lambda x, **given: kl.quantize(x, format, **given).values, x, **settings)

    def dequantize(self, **fields):
        return self.call(lambda **given: kl.dequantize(kl.Quantized(**given)), **fields)
