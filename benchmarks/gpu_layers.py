"""Rows on the GPU: softmax, norms, and the example specs of a training step."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

import kernloom
from benchmarks.gpu_case import (
    BF16,
    EXAMPLES,
    F32,
    LARGE,
    Case,
    Shape,
    indices,
    label,
    units_of,
    wide,
)

HIDDEN = (32768, 4096)


def softmax(
    kl: Any,
    shape: Shape,
    dim: int = -1,
    dtype: torch.dtype = BF16,
    floor: float = 0.97,
    kernel: str = "softmax",
) -> Case:
    theirs = getattr(torch, kernel)
    return Case(
        label(kernel if dim == -1 else f"{kernel} over {dim} of", shape, dtype),
        (shape,),
        lambda x: getattr(kl, kernel)(x, dim),
        lambda x: theirs(x, dim),
        dtype,
        floor,
        units=units_of(dtype, 16),
    )


def rms_norm(kl: Any, shape: Shape, dtype: torch.dtype = BF16) -> Case:
    return Case(
        label("rms_norm", shape, dtype),
        (shape, shape[-1:]),
        lambda x, weight: kl.rms_norm(x, weight),
        lambda x, weight: F.rms_norm(x, shape[-1:], weight, 1e-6),
        dtype,
    )


def layer_norm(kl: Any, shape: Shape, dtype: torch.dtype = BF16) -> Case:
    return Case(
        label("layer_norm", shape, dtype),
        (shape, shape[-1:], shape[-1:]),
        lambda *arrays: kl.layer_norm(*arrays),
        lambda x, *weights: F.layer_norm(x, shape[-1:], *weights),
        dtype,
    )


def add_rms_norm(kl: Any, shape: Shape, dtype: torch.dtype = BF16) -> Case:
    def formula(x: Any, residual: Any, weight: Any) -> Any:
        h = wide(x) + residual
        return F.rms_norm(h, shape[-1:], wide(weight), 1e-6).to(x.dtype), h.to(x.dtype)

    return Case(
        label("add_rms_norm", shape, dtype),
        (shape, shape, shape[-1:]),
        lambda *arrays: kl.add_rms_norm(*arrays),
        formula,
        dtype,
    )


def cross_entropy(kl: Any, shape: Shape, dtype: torch.dtype = BF16) -> Case:
    return Case(
        label("cross_entropy", shape, dtype),
        (shape, indices(shape[1], shape[0])),
        lambda *arrays: kl.cross_entropy(*arrays),
        F.cross_entropy,
        dtype,
    )


def group_norm(kl: Any, shape: Shape, dtype: torch.dtype = BF16) -> Case:
    return Case(
        label("group_norm", shape, dtype),
        (shape, shape[1:2], shape[1:2]),
        lambda x, *weights: kl.group_norm(x, 32, *weights),
        lambda x, *weights: F.group_norm(x, 32, *weights),
        dtype,
    )


def cases(kl: Any) -> list[Case]:
    return [
        softmax(kl, (131072, 1024)),
        rms_norm(kl, HIDDEN),
        layer_norm(kl, (131072, 768)),
        softmax(kl, LARGE, floor=1.6),
        softmax(kl, (1024, 131072), floor=1.6),
        *_training(kl),
        add_rms_norm(kl, HIDDEN),
        cross_entropy(kl, (4096, 32000)),
        group_norm(kl, (16, 320, 64, 64)),
        # Other shapes of the same kinds: odd, short, few and long, and across memory.
        softmax(kl, (4096, 50257)),
        softmax(kl, (2097152, 64)),
        softmax(kl, (600000, 197)),
        softmax(kl, (8, 128256), dtype=F32),
        softmax(kl, (16, 4194304)),
        softmax(kl, (512, 262144), 0),
        softmax(kl, LARGE, 0),
        softmax(kl, (32, 21, 512, 512), 1),
        rms_norm(kl, (16384, 5120)),
        rms_norm(kl, (1048576, 128)),
        layer_norm(kl, (65536, 1001)),
        layer_norm(kl, (8192, 12288), F32),
    ]


def _training(kl: Any) -> list[Case]:
    training = kernloom.load(EXAMPLES / "training.yaml")
    logits, features, parameters = (4096, 50257), HIDDEN[-1:], (8192, 8192)

    def adamw(weight: Any, grad: Any, m: Any, v: Any) -> Any:
        m.lerp_(wide(grad), 0.1)
        v.lerp_(wide(grad).square(), 0.001)
        update = 1e-3 / (1 - 0.9**10) * m / ((v / (1 - 0.999**10)).sqrt() + 1e-8)
        return weight.copy_(wide(weight) * (1 - 1e-5) - update), m, v

    def block(dropout: Any) -> Any:
        def formula(x: Any, residual: Any, weight: Any, bias: Any) -> Any:
            h = dropout(wide(x)) + residual
            return F.layer_norm(h, features, wide(weight), wide(bias)).to(x.dtype), h.to(x.dtype)

        return formula

    def our_mask(x: Any) -> Any:
        return x * (kl.uniform(x.shape, seed=1, like=x) >= 0.1) / 0.9

    def rms_norm_fp8(x: Any, weight: Any) -> Any:
        y = F.rms_norm(wide(x), features, wide(weight), 1e-6)
        scale = y.abs().amax(-1, keepdim=True).div(448).clamp(min=2**-126)
        return (y / scale).to(torch.float8_e4m3fn) if x.dtype is BF16 else y / scale, scale

    return [
        Case(
            label("user's cross_entropy", logits),
            (logits, indices(logits[1], logits[0])),
            training.cross_entropy,
            lambda x, labels: F.cross_entropy(wide(x), labels, reduction="none"),
        ),
        Case(
            label("user's adamw", parameters),
            (
                parameters,
                parameters,
                lambda: torch.randn(parameters, device="cuda"),
                lambda: torch.rand(parameters, device="cuda") + 0.1,
            ),
            lambda weight, grad, m, v: training.adamw(
                weight, grad, m, v, step=10, out=(weight, m, v)
            ),
            adamw,
        ),
        Case(
            label("user's dropout_add_layer_norm", HIDDEN),
            (HIDDEN, HIDDEN, features, features),
            lambda *arrays: training.dropout_add_layer_norm(*arrays, seed=1),
            block(lambda x: F.dropout(x, 0.1)),
            exact=block(our_mask),
        ),
        Case(
            label("user's rms_norm_fp8", HIDDEN),
            (HIDDEN, features),
            training.rms_norm_fp8,
            rms_norm_fp8,
        ),
    ]
