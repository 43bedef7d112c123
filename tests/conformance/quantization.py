"""Adapters for casts and quantization. ONNX packs and unpacks the narrow codes, so these also check
the stored format of a `Quantized` against ONNX's."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from tests.conformance.kernels import NotOffered

FORMATS = {
    "int4": "q4",
    "int2": "q2",
    "float4_e2m1fn": "fp4",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
}
UNDER_A_BYTE = ("int4", "uint4", "int2", "float4_e2m1fn")
ONE = np.ones((), np.float32)


def packed(codes):
    return np.frombuffer(numpy_helper.from_array(codes).raw_data, np.uint8).copy()


def unpacked(values, dtype, shape):
    element = helper.np_dtype_to_tensor_dtype(dtype)
    return numpy_helper.to_array(helper.make_tensor("", element, shape, values.tobytes(), raw=True))


def decoded(k, codes, scale=ONE):
    layout = {"format": FORMATS[codes.dtype.name], "block": None, "shape": (codes.size,)}
    y = k.dequantize(values=packed(codes), scales=scale, dtype=scale.dtype, **layout)
    return y.reshape(codes.shape)


def widened(k, x):
    """Codes of less than a byte in a dtype that kernloom has."""
    if byte := {"int4": np.int8, "uint4": np.uint8}.get(x.dtype.name):
        return k.unpack_nibbles(packed(x).view(byte))[: x.size].reshape(x.shape)
    if x.dtype.name == "int2":
        return k.cast(decoded(k, x), "i8")
    return decoded(k, x) if x.dtype.name == "float4_e2m1fn" else x


def cast(k, x, like=None, *, to=None, saturate=1):
    dtype = like.dtype if to is None else helper.tensor_dtype_to_np_dtype(to)
    if dtype.name in UNDER_A_BYTE:
        raise NotOffered("a cast to less than a byte")
    if dtype.name == "float8_e4m3fn" and not saturate:
        raise NotOffered("f8e4m3 that overflows to NaN")
    if dtype.name == "float8_e5m2" and saturate:  # kernloom's, like PyTorch's, overflows
        largest = float(ml_dtypes.finfo(dtype).max)
        x = k.clamp(x, -largest, largest)
    return k.cast(widened(k, x), dtype)


def quantize(k, x, scale, zero_point=None, *, axis=1, block_size=0, output_dtype=None):
    dtype = helper.tensor_dtype_to_np_dtype(output_dtype) if output_dtype else zero_point.dtype
    if dtype.name in ("int8", "uint8"):
        return k.quantize_affine(x, scale, zero_point, dtype, dim=axis if scale.ndim else None)
    if dtype.name not in FORMATS or any(zero_point.ravel().tolist()):
        raise NotOffered("affine codes of other than 8 bits")
    block, scale = (x.shape[-1], scale[:, None]) if scale.ndim else (None, scale)
    settings = {"block": block, "scale": scale, "full_range": dtype.name.startswith("int")}
    return unpacked(k.quantized_values(x, FORMATS[dtype.name], **settings), dtype, x.shape)


def dequantize(k, x, scale, zero_point=0, *, axis=1, block_size=0):
    if x.dtype.name.startswith("float"):
        return decoded(k, x, scale)
    x, zero_point = widened(k, x), widened(k, zero_point)
    return k.dequantize_affine(x, scale, zero_point, scale.dtype, dim=axis if scale.ndim else None)


OPERATORS = {
    "Cast": cast,
    "CastLike": cast,
    "DequantizeLinear": dequantize,
    "QuantizeLinear": quantize,
}
