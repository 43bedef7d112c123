"""Matrix products on the GPU, against cuBLAS and cuBLASLt. Sizes are named as MxNxK."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import product_check
from benchmarks.gpu_case import BF16, F32, PREFIXES, Shape, compiled_late, label, times
from benchmarks.gpu_timing import ROUNDS, capture, replay, rotation
from benchmarks.product_check import Arithmetic, Expected, product
from benchmarks.results import OURS, Race, summarise
from kernloom import Quantized

CUBE = (4096, 4096, 4096)
_STEEPEST_SLOPES = {"gelu": 1.13, "relu": 1, "silu": 1.1}


@dataclass(frozen=True)
class Product:
    name: str
    sizes: Shape  # of the result, then the terms of each sum
    floor: float
    inputs: Callable[[], Sequence[Any]]
    ours: Callable[..., Any]
    eager: Callable[..., Any]
    expected: Callable[..., Expected]  # given the inputs in f64
    fused: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # further peers
    peer_inputs: Callable[[], Sequence[Any]] | None = None  # if they cannot read ours

    @property
    def flops(self) -> int:
        return 2 * torch.Size(self.sizes).numel()


def cases(kl: Any) -> list[Product]:
    return [
        *(linear(kl, (side,) * 3, 0.97) for side in (1024, 2048, 4096, 8192)),
        linear(kl, (4096, 14336, 4096), 0.97),
        fused_linear(kl, (8192, 4096, 1024), 0.97, "gelu"),
        linear(kl, (4096, 50257, 768), 3),
        linear(kl, (128, 8192, 8192), 0.95),
        linear(kl, (16, 14336, 4096), 1),
        linear(kl, (1, 4096, 4096), 1.1),
        _q4_linear(kl, (1, 14336, 4096), 2.9),
        _q4_linear(kl, (16, 14336, 4096), 2.5),
        _fp8_matmul(kl, CUBE, 0.85),
        _tf32_linear(kl, CUBE, 0.85),
        linear(kl, CUBE, 0.85, F32),
        # Other shapes and dtypes of the same kinds.
        matmul(kl, CUBE, 0.9),
        matmul(kl, (32, 1024, 1024, 1024), 0.9),
        linear(kl, (4096, 4096, 4095), 0.9),
        linear(kl, (128, 128, 65536), 0.9),
        linear(kl, (64, 4096, 4096), 0.9),
        _i8_matmul(kl, CUBE, 0.85),
        linear(kl, CUBE, 0.85, torch.float64),
    ]


def _normal(*shapes: Shape, dtype: torch.dtype = BF16) -> Callable[[], list[Any]]:
    return lambda: [torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes]


def _arithmetic(dtype: torch.dtype) -> Arithmetic:
    wide = {F32: product_check.TRUE_F32, torch.float64: product_check.TRUE_F64}
    return wide.get(dtype, product_check.TENSOR_CORES)


def linear(kl: Any, sizes: Shape, floor: float, dtype: torch.dtype = BF16) -> Product:
    m, n, k = sizes
    return Product(
        label("linear", sizes, dtype),
        sizes,
        floor,
        _normal((m, k), (n, k), dtype=dtype),
        lambda x, weight: kl.linear(x, weight),
        F.linear,
        _by_rows(_arithmetic(dtype)),
    )


def matmul(kl: Any, sizes: Shape, floor: float, dtype: torch.dtype = BF16) -> Product:
    *batch, m, n, k = sizes
    return Product(
        f"{PREFIXES[dtype]}{'batched ' * len(batch)}matmul {times(sizes)}",
        sizes,
        floor,
        _normal((*batch, m, k), (*batch, k, n), dtype=dtype),
        lambda a, b, **options: kl.matmul(a, b, **options),
        torch.matmul,
        lambda a, b: product(a, b, _arithmetic(dtype)),
    )


def _by_rows(arithmetic: Arithmetic) -> Callable[..., Expected]:
    return lambda x, weight: product(x, weight.T, arithmetic)


def fused_linear(
    kl: Any, sizes: Shape, floor: float, activation: str, dtype: torch.dtype = BF16
) -> Product:
    (m, n, k), activate = sizes, getattr(F, activation)

    def formula(x: Any, weight: Any, bias: Any) -> Any:
        return activate(F.linear(x, weight, bias))

    def epilogue(x: Any, weight: Any, bias: Any) -> Any:
        """cuBLASLt's own, which has only relu and the cheaper tanh form of gelu."""
        return torch._addmm_activation(bias, x, weight.T, use_gelu=activation == "gelu")

    def expected(x: Any, weight: Any, bias: Any) -> Expected:
        values, noise = product(x, weight.T, _arithmetic(dtype))
        return Expected(activate(values + bias), _STEEPEST_SLOPES[activation] * noise)

    library = {} if activation == "silu" else {"library epilogue": epilogue}
    return Product(
        label(f"linear + bias + {activation}", sizes, dtype),
        sizes,
        floor,
        _normal((m, k), (n, k), (n,), dtype=dtype),
        lambda x, weight, bias: kl.linear(x, weight, bias, activation=activation),
        formula,
        expected,
        fused={"torch.compile": compiled_late(formula), **library},
    )


def _q4_linear(kl: Any, sizes: Shape, floor: float) -> Product:
    dense = linear(kl, sizes, floor)

    def inputs() -> list[Any]:
        x, weight = dense.inputs()
        return [x, kl.quantize(weight, "q4", block=128)]

    return Product(
        f"q4 linear, blocks of 128, against bf16, {times(sizes)}",
        sizes,
        floor,
        inputs,
        dense.ours,
        dense.eager,
        _by_rows(product_check.ROUNDED_WEIGHTS),
        peer_inputs=dense.inputs,
    )


def _tf32_linear(kl: Any, sizes: Shape, floor: float) -> Product:
    def eager(x: Any, weight: Any) -> Any:
        torch.set_float32_matmul_precision("high")
        try:
            return F.linear(x, weight)
        finally:
            torch.set_float32_matmul_precision("highest")

    return Product(
        f"tf32 linear {times(sizes)}",
        sizes,
        floor,
        linear(kl, sizes, floor, F32).inputs,
        lambda x, weight: kl.linear(x, weight, tf32=True),
        eager,
        _by_rows(product_check.TF32),
    )


def _fp8_matmul(kl: Any, sizes: Shape, floor: float) -> Product:
    """b is column-major, the one layout that cuBLASLt takes."""
    m, n, k = sizes

    def inputs() -> list[Any]:
        a, b = (each.to(torch.float8_e4m3fn) for each in _normal((m, k), (n, k))())
        return [a, b.T, *(torch.full((), scale, device="cuda") for scale in (0.3, 1.7))]

    return Product(
        f"fp8 scaled_matmul {times(sizes)}",
        sizes,
        floor,
        inputs,
        lambda *arrays: kl.scaled_matmul(*arrays, dtype="bf16"),
        lambda *arrays: torch._scaled_mm(*arrays, out_dtype=BF16),
        lambda a, b, a_scale, b_scale: product(a * a_scale, b * b_scale, product_check.FP8),
    )


def _i8_matmul(kl: Any, sizes: Shape, floor: float) -> Product:
    """b is column-major, the one layout in which cuBLASLt is fast."""
    m, n, k = sizes

    def codes(*shape: int) -> Any:
        return torch.randint(-128, 128, shape, device="cuda", dtype=torch.int8)

    return Product(
        f"i8 matmul {times(sizes)}",
        sizes,
        floor,
        lambda: [codes(m, k), codes(n, k).T],
        lambda a, b: kl.matmul(a, b, dtype="i32"),
        torch._int_mm,
        lambda a, b: product(a, b, product_check.INTEGERS),
    )


def in_f64(operand: Any) -> Any:
    """A q4 weight is decoded here, so that the check relies on no kernel of ours."""
    if not isinstance(operand, Quantized):
        return operand.double()
    signed, scales = operand.values.view(torch.int8), operand.scales.double()
    codes = torch.stack([signed << 4 >> 4, signed >> 4], -1).reshape(*scales.shape, -1)
    return (codes * scales[..., None]).flatten(-2)


def check(result: Any, expected: Expected) -> None:
    eps = torch.finfo(result.dtype).eps if result.is_floating_point() else 0
    expected.check(result.double(), eps)


def bytes_of(*operands: Any) -> int:
    return sum(
        each.values.nbytes + each.scales.nbytes if isinstance(each, Quantized) else each.nbytes
        for each in operands
    )


def rehearse(case: Product, is_small: bool = False) -> None:
    """A small case has the memory to load the kernels of its check as well."""

    def call_each() -> None:
        arrays = case.inputs()
        result = case.ours(*arrays)
        peer_arrays = case.peer_inputs() if case.peer_inputs else arrays
        for peer in (case.eager, *case.fused.values()):
            peer(*peer_arrays)
        if is_small:
            check(result, case.expected(*map(in_f64, arrays)))

    # PyTorch keeps cuDNN's fastest plans for each thread. Those found on a busy GPU must not count.
    with ThreadPoolExecutor(1, initializer=torch.cuda.synchronize) as thread:
        thread.submit(call_each).result()


def race(case: Product, rounds: int = ROUNDS) -> Race:
    torch.manual_seed(0)
    first = case.inputs()
    result = case.ours(*first)
    check(result, case.expected(*map(in_f64, first)))
    moved = bytes_of(*first, result)
    sets = peer_sets = rotation(first, case.inputs, moved)
    if case.peer_inputs:
        first = case.peer_inputs()
        peer_sets = rotation(first, case.peer_inputs, bytes_of(*first, result))
    if (dtype := case.eager(*first).dtype) != result.dtype:
        raise AssertionError(f"the result is {result.dtype}, not {dtype}")

    graphs = {OURS: capture(case.ours, sets)}
    for name, peer in {"eager": case.eager, **case.fused}.items():
        graphs[name] = capture(peer, peer_sets)
    return summarise(case.name, replay(graphs, rounds), case.floor, moved, case.flops)
