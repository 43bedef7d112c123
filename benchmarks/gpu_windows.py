"""Pooling, resampling and unfolding on the GPU, in f16. Images are named as PyTorch shapes them."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.gpu_case import F16, IMAGE_PREFIXES, Case, Shape, images, times

_FLOOR = 0.95


def windowed(
    kl: Any,
    kernel: str,
    about: str,
    shape: Shape,
    *,
    dtype: torch.dtype = F16,
    channels_last: bool = True,
    **settings: Any,
) -> Case:
    """The two libraries take the same arguments."""
    theirs = getattr(F, {"im2col": "unfold"}.get(kernel, kernel))
    layout = ", channels first" * (not channels_last)
    return Case(
        f"{IMAGE_PREFIXES[dtype]}{kernel} {about}, {times(shape)}{layout}",
        (images(shape, dtype, channels_last),),
        lambda x: getattr(kl, kernel)(x, **settings),
        lambda x: theirs(x, **settings),
        dtype,
        _FLOOR,
    )


def cases(kl: Any) -> list[Case]:
    case = partial(windowed, kl)
    planes, features = (128, 64, 112, 112), (32, 256, 64, 64)
    halving: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}
    return [
        case("max_pool2d", "3x3/2", planes, **halving),
        case("max_pool2d", "3x3/2", planes, channels_last=False, **halving),
        case("avg_pool2d", "2x2/2", planes, kernel_size=2),
        case("adaptive_avg_pool2d", "to 1x1", (512, 2048, 7, 7), output_size=1),
        *(
            case("interpolate", f"{mode} by 2", features, scale_factor=2, mode=mode)
            for mode in ("nearest", "bilinear", "bicubic")
        ),
        case("im2col", "3x3", (64, 64, 56, 56), channels_last=False, kernel_size=3, padding=1),
    ]
