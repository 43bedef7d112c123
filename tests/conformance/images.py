"""Adapters for convolution, pooling and resampling."""

from functools import partial

from tests.conformance.kernels import NotOffered

RESIZE_MODES = {
    ("nearest", "asymmetric", "floor"): {"mode": "nearest"},
    ("nearest", "half_pixel", "round_prefer_floor"): {"mode": "nearest-exact"},
    ("linear", "half_pixel", "round_prefer_floor"): {"mode": "bilinear"},
    ("linear", "align_corners", "round_prefer_floor"): {"mode": "bilinear", "align_corners": True},
    ("cubic", "half_pixel", "round_prefer_floor"): {"mode": "bicubic"},
    ("cubic", "align_corners", "round_prefer_floor"): {"mode": "bicubic", "align_corners": True},
}


def geometry(x, *, kernel_shape, strides=None, dilations=None, pads=None, auto_pad="VALID"):
    count = len(kernel_shape)
    strides, dilations = strides or [1] * count, dilations or [1] * count
    pads = pads or [0] * 2 * count
    padding = list(zip(pads[:count], pads[count:], strict=True))
    if auto_pad != "VALID":
        sides = zip(x.shape[2:], kernel_shape, strides, dilations, strict=True)
        totals = [max((taps - 1) * gap - (n - 1) % step, 0) for n, taps, step, gap in sides]
        order = {"SAME_UPPER": 1, "SAME_LOWER": -1}[auto_pad]
        padding = [(total // 2, total - total // 2)[::order] for total in totals]
    return {"stride": strides, "dilation": dilations, "padding": padding}


def conv(k, x, weight, bias=None, *, group=1, **window):
    return getattr(k, f"conv{x.ndim - 2}d")(x, weight, bias, groups=group, **geometry(x, **window))


def causal_conv(k, x, weight, bias=None, past=None, *, activation="none", dilation=1):
    if x.shape[-1] == 0:
        raise NotOffered("a convolution without a window")
    reach = (weight.shape[-1] - 1) * dilation
    padded = k.pad(x, (reach, 0)) if past is None else k.concat([past, x], -1)
    source, before = (x, reach) if past is None else (padded, 0)
    window = {"padding": [(before, 0)], "dilation": dilation, "groups": len(weight)}
    activation = {"none": None, "silu": "silu", "swish": "silu"}[activation]
    y = k.conv1d(source, weight, bias, activation=activation, **window)
    return y, padded[..., x.shape[-1] :]


def pool(kernel, x, *, kernel_shape, ceil_mode=0, **window):
    if x.ndim > 4:
        raise NotOffered("pooling in three dimensions")
    window = geometry(x, kernel_shape=kernel_shape, **window)
    if x.ndim == 4:
        return kernel(x, kernel_shape, ceil_mode=bool(ceil_mode), **window)
    window = {name: [0 if name == "padding" else 1, *each] for name, each in window.items()}
    one_row = kernel(x[:, :, None], [1, *kernel_shape], ceil_mode=bool(ceil_mode), **window)
    return one_row[:, :, 0]


def average_pool(k, x, *, count_include_pad=0, **window):
    return pool(partial(k.avg_pool2d, count_include_pad=bool(count_include_pad)), x, **window)


def max_pool(k, x, *, storage_order=0, **window):
    return pool(k.max_pool2d, x, **window), NotOffered("a pool's indices")


def sides(values, axes=range(4)):
    """Of scales or sizes, those of the height and the width."""
    return None if values is None else tuple(values[axes.index(dim)].item() for dim in (2, 3))


def resize(
    k,
    x,
    roi=None,
    scales=None,
    sizes=None,
    *,
    axes=range(4),
    mode="nearest",
    coordinate_transformation_mode="half_pixel",
    nearest_mode="round_prefer_floor",
    keep_aspect_ratio_policy="stretch",
    antialias=0,
    cubic_coeff_a=-0.75,
    exclude_outside=0,
    extrapolation_value=0.0,
):
    if antialias or exclude_outside or cubic_coeff_a != -0.75:
        raise NotOffered("other filters for resizing")
    settings = RESIZE_MODES.get((mode, coordinate_transformation_mode, nearest_mode))
    if not settings or keep_aspect_ratio_policy != "stretch":
        raise NotOffered("other coordinates for resizing")
    # Between two pixels, nearest-exact takes the later and ONNX the earlier: the later in a mirror.
    step = -1 if settings["mode"] == "nearest-exact" and sizes is not None else 1
    y = k.interpolate(x[..., ::step, ::step], sides(sizes, axes), sides(scales, axes), **settings)
    return y[..., ::step, ::step]


OPERATORS = {
    "AveragePool": average_pool,
    "CausalConvWithState": causal_conv,
    "Conv": conv,
    "GlobalAveragePool": lambda k, x: k.adaptive_avg_pool2d(x, 1),
    "GlobalMaxPool": lambda k, x: pool(k.max_pool2d, x, kernel_shape=x.shape[2:]),
    "MaxPool": max_pool,
    "Resize": resize,
    "Upsample": lambda k, x, scales, mode: k.interpolate(x, None, sides(scales), mode),
}
