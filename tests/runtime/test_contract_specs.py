"""Users' contract kernels: any axes, any fold, any epilogue, and variants of their own."""

import numpy as np
import pytest

import kernloom as kl
from tests.numerics import assert_close, assert_same, computing, exact, gaussian, unit
from tests.products import (
    GENERAL,
    VARIANTS,
    arbitrary,
    assert_product,
    integers,
    operands,
    shared_out,
    sum_error,
    wide_product,
)
from tests.sampling import gpu_and, in_turn, one_host, sampled, without_emulator

DTYPES = "[f16, bf16, f32, f64, i8, i32]"
MATRICES = "{a: [m, k], b: [k, n]}"
SIZE = (37, 45, 51)


@pytest.fixture
def contract(write_spec):
    def load(body, inputs=MATRICES, output="[m, n]", **keys):
        keys = {"pattern": "contract", "inputs": inputs, "output": output, **keys}
        lines = ["f:", *(f"  {key}: {value}" for key, value in keys.items()), "  body: |"]
        lines += [f"    {line}" for line in body.split("\n")]
        return kl.load(write_spec("\n".join(lines), DTYPES)).f

    return load


def pairs(a, b):
    """Views that broadcast to [m, k, n]."""
    return exact(a)[:, :, None], exact(b)[None]


EINSUMS = [
    "bmk,bkn->bmn",  # a batch axis
    "mjk,kjn->mn",  # two folded axes, in different orders
    "mk,kn->nm",  # a transposed output
    "bmk,nk->mnb",  # two axes of rows, apart in the output
    "k,k->",  # an empty output
    "mbk,nbk->bnm",  # a batch axis within the others
    "mk,kn,k->mn",  # three inputs in the fold
    "mkk,kn->mn",  # a diagonal
    "mk,n->mn",  # an input in the fold that lacks the folded axis
    "mjk,kn->mn",  # a folded axis that only one input has
    "mk,mk->m",  # neither rows nor columns
    "bmk,jnk->bjmn",  # two axes of rows, and two of columns
    "mk->m",  # one input
    "kk->",  # a trace
    "mmk,nk->mn",  # a diagonal that is kept
]
EXTENTS = {"b": 3, "j": 5, "m": 24, "n": 40, "k": 32}


@shared_out(
    "formula",
    EINSUMS,
    cpu=[EINSUMS[0], *EINSUMS[2::2], EINSUMS[7]],
    emulator=EINSUMS[1:6:2] + EINSUMS[9::2],
)
def test_axes_take_any_roles(backend, contract, formula):
    given, output = formula.split("->")
    axes = dict(zip("xyz", given.split(","), strict=False))
    inputs = ", ".join(f"{name}: [{', '.join(each)}]" for name, each in axes.items())
    f = contract(f"sum({' * '.join(axes)})", f"{{{inputs}}}", f"[{', '.join(output)}]")
    arrays = [
        integers([EXTENTS[axis] for axis in each], "f16", seed)
        for seed, each in enumerate(axes.values())
    ]
    result = backend.call(f, *arrays)
    assert result.dtype == np.float16
    assert_close(result, np.einsum(formula, *(x.astype(np.float64) for x in arrays)))


@one_host("emulator")
def test_leading_dimensions_broadcast_as_batches(backend, contract):
    f = contract("sum(a * b) + bias", "{a: [m, k], b: [k, n], bias: [n]}")
    a, b = integers((2, 1, 24, 32), "f16"), integers((3, 32, 40), "f16", 1)
    bias = integers((2, 3, 40), "f16", 2)
    assert_close(backend.call(f, a, b, bias), wide_product(a, b)[0] + exact(bias)[:, :, None])


@one_host("emulator")
def test_an_epilogue(backend, contract):
    f = contract("silu(sum(a * w) + bias)", "{a: [m, k], w: [n, k], bias: [n]}")
    a, w, bias = (gaussian(s, "bf16", n, std=0.5) for n, s in enumerate([(72, 48), (40, 48), 40]))
    value, size = wide_product(a, w.T)
    value, size = value + exact(bias), size + abs(exact(bias))
    value /= 1 + np.exp(-value)
    error = 1.1 * sum_error("bf16", 48) * size + unit(a.dtype) * abs(value)  # silu's slope is less
    assert_close(backend.call(f, a, w, bias), value, error)


@without_emulator
def test_an_input_without_a_folded_axis_may_be_absent_a_number_or_of_size_1(backend, contract):
    f = contract(
        "y = sum(a * b)\nreturn y if bias is None else y + bias",
        "{a: [m, k], b: [k, n], bias: {axes: [n], optional: true, dtype: f32}}",
    )
    a, b = operands(SIZE, "bf16")
    value = wide_product(a, b)[0]
    assert_close(backend.call(f, a, b), value)
    for bias in (integers(45) + np.float32(1 / 512), np.float32([3]), 0.5):
        assert_same(backend.call(f, a, b, bias), np.float32(value + bias))


SEMIRINGS = [
    (variant, fold)
    for variant in VARIANTS
    if variant in GENERAL and variant != "blocked"
    for fold in ("min", "max")
]
DEFAULTS = [(None, "min"), (None, "max")]


@shared_out("variant, fold", DEFAULTS + SEMIRINGS, DEFAULTS, SEMIRINGS[::4] + SEMIRINGS[3::4])
def test_min_plus_and_max_plus(backend, contract, variant, fold):
    """All sums are on one side of 0, so padding a ragged depth with zeros would win the fold."""
    f, sign = contract(f"{fold}(a + b)"), 1 if fold == "min" else -1
    for size in [SIZE, *in_turn([(131, 67, 3), (5, 7, 203)], fold == "max")]:
        a, b = (sign * (1 + abs(x)) for x in operands(size, "f32", fill=gaussian))
        a[a * sign > 2] = a[1] = b[:, 2] = sign * np.inf
        a[3, -1], b[0, 4] = np.nan, np.nan
        expected = getattr(np, fold)(a[:, :, None] + b, 1)
        assert_same(backend.call(f, a, b, variant=variant), expected)


@sampled("dtype, fold", [("i8", "max"), ("i32", "min"), ("bf16", "min"), ("f64", "max")], 3)
def test_semirings_in_other_dtypes(backend, contract, dtype, fold):
    """The sums of bytes do not wrap, and nor does an integer's identity when it is padding."""
    a, b = operands(SIZE, dtype, fill=arbitrary)
    if dtype == "i32":
        a, b = abs(a // 4), abs(b // 4)
    result = backend.call(contract(f"{fold}(a + b)"), a, b)
    left, right = pairs(a, b)
    expected = getattr(np, fold)(left + right, 1)
    if dtype.startswith("i"):
        np.testing.assert_array_equal(exact(result), expected)
    else:
        assert_close(result, expected, computing(a.dtype).eps * abs(expected))


BODIES = {
    "sum(abs(a - b))": lambda a, b: abs(a - b).sum(1),
    "sum(a * b + 1)": lambda a, b: (a * b + 1).sum(1),
    "max(minimum(a, b) - 9)": lambda a, b: (np.minimum(a, b) - 9).max(1),
    "sum((a + 2) * (b - 1))": lambda a, b: ((a + 2) * (b - 1)).sum(1),
    "sum(a * b) - 2 * max(a * b) + sum(a * a)": lambda a, b: (
        (a * b).sum(1) - 2 * (a * b).max(1) + (a * a).sum(1)
    ),
}


@sampled("body", BODIES)
def test_any_term(backend, contract, body):
    """For most of these, a term of two zeros is not the fold's identity."""
    a, b = operands(SIZE, "f16")
    assert_close(backend.call(contract(body), a, b), BODIES[body](*pairs(a, b)))


@gpu_and("emulator")
@pytest.mark.parametrize("size", [SIZE, (16, 16, 4112)])
def test_mean_divides_by_the_whole_depth(backend, contract, size):
    a, b = operands(size, "f16")
    value = wide_product(a, b)[0] / size[2]
    result = backend.call(contract("mean(a * b)"), a, b, dtype="f32")
    assert_close(result, value, unit(result.dtype) * abs(value))


@gpu_and("cpu")
def test_params_in_the_term_and_the_epilogue(backend, contract):
    f = contract("gain * sum(maximum(a - b, margin))", params="{margin: 1.0, gain: 2.0}")
    a, b = operands(SIZE, "f32")
    left, right = pairs(a, b)
    assert_close(backend.call(f, a, b), 2 * np.maximum(left - right, 1).sum(1))
    result = backend.call(f, a, b, margin=-2, gain=0.5)
    assert_close(result, np.maximum(left - right, -2).sum(1) / 2)


def test_several_results(backend, contract):
    f = contract("y = sum(a * b)\nreturn y, y > 0, 2 * y", results="[value, positive, twice: f32]")
    a, b = operands((72, 88, 104), "bf16")
    value, positive, twice = backend.call(f, a, b)
    expected = wide_product(a, b)[0]
    assert_product(value, a, b)
    assert_same(positive, expected > 0)
    assert_same(twice, np.float32(2 * expected))


@gpu_and("emulator")
def test_a_gated_pair_of_products(backend, contract):
    f = contract("relu(sum(x * gate)) * sum(x * up)", "{x: [m, k], gate: [n, k], up: [n, k]}")
    x, gate, up = (integers((rows, 48), "bf16", seed) for seed, rows in enumerate([24, 40, 40]))
    expected = np.maximum(wide_product(x, gate.T)[0], 0) * wide_product(x, up.T)[0]
    assert_close(backend.call(f, x, gate, up), expected)


@gpu_and("cpu")
def test_products_of_bytes_do_not_wrap(backend, contract):
    a, b = operands(SIZE, "i8", fill=arbitrary)
    result = backend.call(contract("sum(a * b)"), a, b)
    assert result.dtype == np.int32
    assert_product(result, a, b)


@gpu_and("emulator")
def test_tf32_out_and_variant(backend, contract):
    f, (a, b) = contract("sum(a * b)"), operands((48, 48, 48), "f32", "rc")
    array = backend.put(a.copy())
    assert f(array, backend.put(b), tf32=True, out=array, variant="mma") is array
    assert_product(backend.get(array), a, b)


def test_a_sum_of_products_is_planned_as_matmul_is(contract, monkeypatch):
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    a = np.zeros((4096, 4096), np.float16)
    mine, ours = (kl.explain(f, a, a) for f in (contract("sum(a * b)"), kl.matmul))
    assert (mine.variant, mine.grid, mine.block) == (ours.variant, ours.grid, ours.block)
    assert mine.variant not in GENERAL


def test_tensor_cores_refuse_other_semirings(contract):
    with pytest.raises(ValueError, match=r"^f: .*\bmma\b") as caught:
        contract("min(a + b)")(*operands(SIZE, "f16"), variant="mma")
    assert isinstance(caught.value, kl.KernloomError)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([(2, 5), (4, 3), (3,)], ["left", "right", "depth"]),
        ([(2, 1), (5, 3), (3,)], ["left", "right", "depth"]),
        ([(2, 5), (5, 3), (4,)], ["right", "bias", "across"]),
        ([(2, 5), (5, 1), (4,)], ["right", "bias", "across"]),
        ([(5,), (5, 3), (3,)], ["left"]),
        ([(2, 2, 5), (3, 5, 3), (3,)], ["left", "right"]),
    ],
)
def test_sizes_that_disagree_are_named(contract, shapes, words):
    inputs = "{left: [down, depth], right: [depth, across], bias: [across]}"
    f = contract("sum(left * right) + bias", inputs, "[down, across]")
    with pytest.raises(ValueError, match=r"^f: ") as caught:
        f(*map(integers, shapes))
    assert isinstance(caught.value, kl.KernloomError)
    assert [word for word in words if word not in str(caught.value)] == []


def test_a_diagonal_must_be_square(contract):
    with pytest.raises(ValueError, match=r"^f: .*\bside\b"):
        contract("sum(a)", "{a: [side, side]}", "[]")(integers((3, 4)))


FUNCTIONS = """
mapped: {pattern: map, inputs: [x], functions: [activation], body: activation(x - 1) + 1}
reduced: {pattern: reduce, inputs: [x], functions: [inner, outer], body: outer(sum(inner(x)))}
contracted:
  pattern: contract
  inputs: {a: [m, k], b: [k, n]}
  output: [m, n]
  functions: [activation]
  body: 2 * activation(sum(a * b))
cubed: {pattern: map, inputs: [x], body: x * x * x}
"""


@gpu_and("cpu")
def test_any_pattern_may_take_functions(backend, write_spec):
    mine, (a, b) = kl.load(write_spec(FUNCTIONS)), operands(SIZE, "f32")
    assert_same(backend.call(mine.mapped, a), a)
    assert_same(backend.call(mine.mapped, a, activation=kl.relu), np.maximum(a, 1))
    result = backend.call(mine.reduced, a, 1, inner=mine.cubed, outer="relu")
    assert_same(result, np.maximum((a * a * a).sum(1), 0))
    assert_same(backend.call(mine.contracted, a, b, activation=kl.abs), 2 * abs(a @ b))
    with pytest.raises(kl.KernloomError, match=r"^reduced: .*\bouter\b"):
        mine.reduced(a, outer=kl.add)


def own_variant(size, warps, stages, pieces="multi_stage, loader: async, instruction: mma"):
    tiling = f"{{size: {size}, warps: {warps}, stages: {stages}}}"
    return f"{{mine: {{pipeline: {pieces}, tilings: [{tiling}]}}}}"


@shared_out("columns", [64, 96, 128, 192], emulator=[96, 128])
def test_wgmma_with_two_warps_along_the_columns(backend, contract, columns):
    pieces = "specialized, loader: tma, instruction: wgmma"
    f = contract("sum(a * b)", variants=own_variant([64, columns, 128], [4, 2], 3, pieces))
    a, b = operands((1088, 192, 64), "f16")  # too many rows to be transposed
    assert_product(backend.call(f, a, b, variant="mine"), a, b)


def test_an_empty_axis_has_no_least_term(contract):
    with pytest.raises(kl.KernloomError, match="the axis k has size 0"):
        contract("min(a + b)")(*operands((2, 3, 0), "f32"))


@shared_out(
    "size, warps, stages",
    tilings := [([64, 64, 64], [2, 2], 3), ([32, 128, 128], [1, 4], 2), ([128, 32, 32], [2, 1], 5)],
    emulator=tilings[:2],
)
def test_a_variant_of_its_own(backend, contract, size, warps, stages):
    f = contract("sum(a * b)", variants=own_variant(size, warps, stages))
    a, b = operands((144, 176, 208), "bf16")
    assert "mine" in kl.variants(f)
    assert_product(backend.call(f, a, b, variant="mine"), a, b)
    plan = kl.explain(f, backend.put(a), backend.put(b), variant="mine")
    assert (plan.variant, plan.block[0]) == ("mine", 32 * warps[0] * warps[1])


@pytest.mark.parametrize(
    ("size", "warps", "stages", "reason"),
    [([128, 128, 128], [2, 4], 8, "shared memory"), ([128, 128, 64], [8, 8], 2, "threads")],
)
def test_a_variant_that_the_device_cannot_run(backend, contract, size, warps, stages, reason):
    f = contract("sum(a * b)", variants=own_variant(size, warps, stages))
    with pytest.raises(ValueError, match=rf"^f: .*\bmine\b.*{reason}") as caught:
        backend.call(f, *operands((256, 256, 2048), "bf16"), variant="mine")
    assert isinstance(caught.value, kl.KernloomError)
