"""A small call of every built-in kernel. The sizes that may vary are those that hold `n`."""

import inspect
from typing import Any, NamedTuple

import torch

import kernloom as kl


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def call(*args, **kwargs):
    return Call(args, kwargs)


class Maker:
    """Makes the same tensors for the same `n`."""

    def __init__(self, device="cpu", n=11):
        self.device, self.n, self._random = device, n, torch.Generator().manual_seed(n)

    def floats(self, *shape):
        return (torch.rand(shape, generator=self._random) * 0.75 + 0.25).to(self.device)

    def below(self, limit, *shape, dtype=torch.int64):
        return torch.randint(limit, shape, generator=self._random, dtype=dtype).to(self.device)

    def matrix(self):
        return self.floats(self.n, 16)

    def transposed(self):
        return self.floats(16, self.n).T

    def images(self):
        return self.floats(2, self.n + 3, 2 * self.n, 4).permute(0, 3, 1, 2)

    def heads(self, count=4):
        return self.floats(2, self.n, count, 16).transpose(1, 2)

    def quantized(self):
        values, scales = self.below(256, self.n, 8, dtype=torch.uint8), self.floats(self.n, 2)
        return kl.Quantized(
            values=values, scales=scales, format="q4", block=8, shape=(self.n, 16), dtype="f32"
        )


def _random(m, *numbers):
    return call((m.n, 5), *numbers, like=m.floats(3), seed=m.n, offset=2**40)


def _convolution(m, rank):
    x, weight = m.floats(2, 4, m.n, *[5] * (rank - 1)), m.floats(6, 2, *[3] * rank)
    return call(x, weight, m.floats(6), stride=2, padding=1, groups=2, activation="relu")


def _into_rows(m):
    return torch.arange(3, device=m.device)[:, None].expand(3, 16)


_SPECIAL = {
    "acosh": lambda m: call(m.transposed() + 1),  # opcheck takes a NaN for a difference
    "adaptive_avg_pool2d": lambda m: call(m.images(), (3, 2)),
    "arange": lambda m: call(2, 3 * m.n, 3, like=m.floats(3)),
    "attention": lambda m: call(
        m.heads(), m.heads(2), m.heads(2), causal=True, scale=0.3, window=(5, None), return_lse=True
    ),
    "avg_pool2d": lambda m: call(m.images(), 3, stride=2, padding=1),
    "batch_norm": lambda m: call(m.images(), m.floats(4), m.floats(4)),
    "bernoulli": lambda m: _random(m, 0.3),
    "cast": lambda m: call(m.transposed(), torch.bfloat16),
    "causal_mask": lambda m: call((m.n, m.n + 1), like=m.floats(3)),
    "clamp": lambda m: call(m.matrix(), -float("inf"), 1),
    "concat": lambda m: call([m.matrix(), m.floats(3, 16), m.transposed()]),
    "conv1d": lambda m: _convolution(m, 1),
    "conv2d": lambda m: _convolution(m, 2),
    "conv3d": lambda m: _convolution(m, 3),
    "cross_entropy": lambda m: call(m.matrix(), m.below(16, m.n)),
    "dequantize": lambda m: call(m.quantized()),
    "dequantize_affine": lambda m: call(m.below(99, m.n, 16, dtype=torch.int8), 0.5, 3),
    "dropout": lambda m: call(m.matrix(), 0.25, seed=2**64 - 1, offset=m.n),
    "embedding": lambda m: call(m.below(7, 2, m.n), m.floats(7, 16)),
    "full": lambda m: call([m.n, 3], True, like=m.floats(3)),
    "gather": lambda m: call(m.matrix(), 1, m.below(16, m.n, 3)),
    "group_norm": lambda m: call(m.images(), 2, m.floats(4)),
    "im2col": lambda m: call(m.images(), (3, 2), dilation=2),
    "index_copy": lambda m: call(m.matrix(), 0, _into_rows(m)[:, 0], m.floats(3, 16)),
    "index_select": lambda m: call(m.matrix(), 1, m.below(16, m.n)),
    "interpolate": lambda m: call(m.images(), (3 * m.n, 7), mode="bilinear"),
    "layer_norm": lambda m: call(m.matrix(), m.floats(16), m.floats(16)),
    "linear": lambda m: call(m.matrix(), m.floats(24, 16), m.floats(24), activation=kl.gelu),
    "linspace": lambda m: call(0, 2.5, m.n, like=m.floats(3)),
    "masked_fill": lambda m: call(m.matrix(), m.floats(16) > 0.7, -1.0),
    "matmul": lambda m: call(m.floats(3, m.n, 16), m.floats(16, m.n + 1)),
    "max_pool2d": lambda m: call(m.images(), 3, stride=2, ceil_mode=True),
    "normal": lambda m: _random(m, 1, 0.5),
    "ones": lambda m: call(m.n, dtype="i32", like=m.floats(3)),
    "pad": lambda m: call(m.matrix(), (1, 2, 3, 0), "reflect"),
    "permute": lambda m: call(m.images(), [3, 0, 2, 1]),
    "pixel_unshuffle": lambda m: call(m.floats(2, 3, 2 * m.n, 4), 2),
    "quantize": lambda m: call(m.matrix(), "q4", block=8, scale_dtype=torch.float16),
    "quantize_affine": lambda m: call(m.matrix(), m.floats(16), 3, "i8", dim=1),
    "random_bits": _random,
    "repeat_kv": lambda m: call(m.heads(), 3),
    "rope": lambda m: call(m.heads(), m.floats(64, 8), m.floats(64, 8), start=m.n),
    "scaled_matmul": lambda m: call(
        m.below(99, m.n, 16, dtype=torch.int8),
        m.below(99, 16, 24, dtype=torch.int8),
        m.floats(m.n),
        0.5,
        dtype=torch.float32,
    ),
    "scatter": lambda m: call(m.matrix(), 0, _into_rows(m), m.floats(3, 16)),
    "sequence_mask": lambda m: call(m.below(9, m.n), m.n + 2),
    "slice": lambda m: call(m.matrix(), 0, 1, -2, 2),
    "topk": lambda m: call(m.matrix(), 3),
    "uniform": lambda m: _random(m, -1.0, 2.0),
    "unpack_nibbles": lambda m: call(m.below(256, m.n, 8, dtype=torch.uint8)),
    "where": lambda m: call(m.floats(16) > 0.7, m.transposed(), 0),
    "zeros": lambda m: call((m.n, 0), like=m.floats(3)),
}


def record_of(name):
    return getattr(kl, name)._kernel.record


NAMES = [name for name in kl.generated.__all__ if record_of(name).name == name]


def example(name, maker):
    if name in _SPECIAL:
        return _SPECIAL[name](maker)
    record, parameters = record_of(name), inspect.signature(getattr(kl, name)).parameters.values()
    makes = maker.transposed if "f32" in record.dtypes else lambda: maker.below(9, maker.n, 16)
    arrays = [makes() for each in parameters if each.default is each.empty]
    return call(*arrays, dim=1) if record.pattern == "reduce" else call(*arrays)


def tensors_of(result):
    if isinstance(result, kl.Quantized):
        return [result.values, result.scales]
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_same(actual, expected):
    """To the bit, and in the same layout."""
    assert type(actual) is type(expected)
    if isinstance(expected, kl.Quantized):
        assert actual._layout == expected._layout
    torch.testing.assert_close(
        tensors_of(actual), tensors_of(expected), rtol=0, atol=0, equal_nan=True, check_stride=True
    )
