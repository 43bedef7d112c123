"""Users' contract kernels with projections and coordinates."""

import numpy as np
import pytest
from scipy import ndimage

import kernloom as kl
from tests.backends import ROOT
from tests.generator.support import kernel
from tests.numerics import assert_close, assert_same, gaussian, unit
from tests.products import integers, shared_out
from tests.sampling import gpu_and, one_host, without_emulator

WINDOW = "i * stride + r * dilation - padding"
GEOMETRY = "{taps: 3, stride: 1, padding: 0, dilation: 1}"


@pytest.fixture(scope="module")
def examples():
    return kl.load(ROOT / "examples" / "windows.yaml")


@pytest.fixture
def contract(write_spec):
    def load(body, inputs, output="[i]", **keys):
        text = kernel(body, inputs, pattern="contract", output=output, **keys)
        return kl.load(write_spec(text, "[f16, f32, f64, i32]")).f

    return load


@pytest.fixture
def sliding(contract):
    """A fold over the windows of x's last dimension."""

    def load(body, boundary="zero"):
        inputs = f"{{x: {{axes: [{WINDOW}], boundary: {boundary}}}}}"
        return contract(body, inputs, geometry=GEOMETRY, sizes="{r: taps}")

    return load


def read(x, at, outside=0):
    """Along the last dimension, in f64. Positions outside give `outside`, or else the edge."""
    found = np.float64(x)[..., np.clip(at, 0, x.shape[-1] - 1)]
    return found if outside is None else np.where((at >= 0) & (at < x.shape[-1]), found, outside)


def positions(size, taps=3, stride=1, padding=0, dilation=1):
    starts = np.arange(-padding, size + padding - (taps - 1) * dilation, stride)
    return starts[:, None] + np.arange(taps) * dilation


@shared_out("shape", [(3, 5), (4, 2)], [(3, 5)], [(4, 2)])
def test_dilate(backend, examples, shape):
    image, element = integers((2, 13, 20)) - 9, integers(shape, seed=1)
    expected = [
        ndimage.grey_dilation(each, structure=element, mode="constant", cval=-np.inf)
        for each in image
    ]
    assert_same(backend.call(examples.dilate, image, element), np.stack(expected))


@shared_out("radius", [2, (1, 9)], [(1, 9)], [2])
def test_gaussian_blur(backend, examples, radius):
    image = gaussian((2, 13, 8))
    value, size = (
        ndimage.gaussian_filter(np.float64(each), 1.5, mode="nearest", radius=radius, axes=(1, 2))
        for each in (image, abs(image))
    )
    result = backend.call(examples.gaussian_blur, image, radius=radius, sigma=1.5)
    terms = np.prod(2 * np.broadcast_to(radius, 2) + 1)  # in each of the two sums
    assert_close(result, value, (2 * unit(image.dtype) + terms * np.finfo(np.float32).eps) * size)


CAUSAL = [(4, None), (1, "multi_stage"), (3, "specialized"), (2, "direct"), (-2, None)]


@shared_out("dilation, variant", CAUSAL, CAUSAL[::4], CAUSAL[2::2])
def test_causal_conv(backend, examples, dilation, variant):
    """A negative dilation looks ahead instead."""
    x, weight = integers((2, 70, 40), "f16"), integers((24, 3, 40), "f16", 1)
    windows = read(x.swapaxes(1, 2), np.arange(70)[:, None] + np.arange(-2, 1) * dilation)
    result = backend.call(examples.causal_conv, x, weight, dilation=dilation, variant=variant)
    assert_close(result, np.einsum("bctr,orc->bto", windows, np.float64(weight)))


def test_causal_conv_runs_on_tensor_cores(examples, monkeypatch):
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    x, weight = np.empty((8, 4096, 256), np.float16), np.empty((256, 3, 256), np.float16)
    plan = kl.explain(examples.causal_conv, x, weight, dilation=4)
    assert plan.variant in ("specialized", "ping_pong", "strips")
    assert plan.workspace_bytes == 0


OUTSIDE = {"zero": 0, "clamp": None, "identity": np.nan}
SPARSE = {"taps": 4, "stride": 2, "padding": 5, "dilation": 2}


@shared_out("boundary", OUTSIDE, ["clamp", "identity"], ["zero", "identity"])
def test_each_boundary(backend, sliding, boundary):
    """A term that is left out is not one of x = 0: it adds no 1, and is not counted."""
    f, x = sliding("sum(x + 1), max(x), prod(x), count()", boundary), -abs(integers((3, 21))) - 2
    windows = read(x, positions(21, **SPARSE), OUTSIDE[boundary])
    expected = (
        np.nansum(windows + 1, -1),
        np.nanmax(windows, -1),
        np.nanprod(windows, -1),
        (~np.isnan(windows)).sum(-1),
    )
    for result, value in zip(backend.call(f, x, **SPARSE), expected, strict=True):
        np.testing.assert_array_equal(result, value)


@gpu_and("cpu")
def test_a_window_that_lies_wholly_outside_gives_the_identity(backend, sliding):
    f, x = sliding("sum(x), min(x), mean(x)", "identity"), np.float32([5, 7])
    sums, least, means = backend.call(f, x, taps=2, padding=2)
    assert_same(sums, np.float32([0, 5, 12, 7, 0]))
    assert_same(least, np.float32([np.inf, 5, 5, 7, np.inf]))
    assert_same(means, np.float32([np.nan, 5, 6, 7, np.nan]))


@one_host("emulator")
def test_argmax_numbers_the_taps_and_takes_the_first(backend, contract):
    """Taps outside keep their numbers. Small integers give many ties."""
    inputs = "{x: {axes: [i + r - 1, j + s - 1], boundary: identity}}"
    f = contract("argmax(x)", inputs, "[i, j]", sizes="{r: 3, s: 4}")
    x = integers((2, 9, 12)) - 9
    x[0, 0, 0], x[1, :3, :4] = np.nan, -np.inf
    windows, is_inside = (
        np.lib.stride_tricks.sliding_window_view(
            np.pad(each, [(0, 0), (1, 1), (1, 1)], constant_values=outside), (3, 4), (1, 2)
        ).reshape(2, 9, 11, 12)
        for each, outside in ((x, -np.inf), (np.ones(x.shape, bool), False))
    )
    expected = np.where(windows.max(-1) == -np.inf, is_inside.argmax(-1), windows.argmax(-1))
    assert_same(backend.call(f, x), expected)


@one_host("cpu")
def test_two_passes_leave_out_the_same_terms(backend, sliding):
    f, x = sliding("top = max(x)\nsum((top - x) ** 2) + count()", "identity"), integers((3, 21)) - 9
    windows = read(x, positions(21, 5, padding=2), np.nan)
    expected = np.nansum((np.nanmax(windows, -1, keepdims=True) - windows) ** 2 + 1, -1)
    assert_close(backend.call(f, x, taps=5, padding=2), expected)


@shared_out(
    "a, b, d",
    [(2, -3, 5), (7, 1, 3), (-3, 40, 2), (4, 0, 2), (3, 1, 1)],
    [(2, -3, 5), (4, 0, 2)],
    [(-3, 40, 2)],
)
def test_a_quotient_rounds_down_and_its_phase_is_the_remainder(backend, contract, a, b, d):
    f = contract(
        "sum(x * (index(r) + 1)), phase(i)",
        "{x: [(i * a + b) // d + r]}",
        geometry="{a: null, b: null, d: null}",
        sizes="{i: 18, r: 2}",
    )
    x, (starts, rests) = integers((3, 21)), np.divmod(np.arange(18) * a + b, d)
    sums, phases = backend.call(f, x, a=a, b=b, d=d)
    assert_close(sums, read(x, starts[:, None] + np.arange(2)) @ [1, 2])
    assert phases.tolist() == [rests.tolist()] * 3


@one_host("emulator")
def test_a_tap_under_the_division_gives_a_transposed_convolution(backend, contract):
    f = contract(
        "sum(x * weight if phase(r) == 0 else 0)",
        "{x: [c, (i - r) // stride], weight: [c, o, r]}",
        "[o, i]",
        geometry="{stride: 2}",
        sizes="{i: (extent - 1) * stride + size(r)}",
    )
    x, weight, expected = integers((2, 3, 7)), integers((3, 4, 5), seed=1), np.zeros((2, 4, 23))
    for n in range(7):
        expected[..., 3 * n : 3 * n + 5] += np.einsum("bc,cor->bor", x[..., n], weight)
    assert_close(backend.call(f, x, weight, stride=3), expected)


@one_host("cpu")
def test_two_projected_inputs_have_a_boundary_each(backend, contract):
    inputs = (
        "{a: {axes: [i + r - 1], boundary: identity}, b: {axes: [i + r - shift], boundary: clamp}}"
    )
    f = contract("sum(abs(a - b))", inputs, "[shift, i]", sizes="{r: 3, shift: 4, i: extent}")
    a, b, at = integers((2, 16)), integers((13,), seed=1), positions(16, padding=1)
    shifted = read(b, at + 1 - np.arange(4)[:, None, None], None)
    assert_close(backend.call(f, a, b), np.nansum(abs(read(a, at, np.nan)[:, None] - shifted), -1))


@without_emulator
def test_geometry_is_given_for_each_direction(backend, contract):
    f = contract(
        "sum(x) + 100 * stride[0] + 1000 * stride[-1] + 10000 * extent[1] + size(s) * index(i)",
        "{x: [i * stride + r, c, j * stride + s]}",
        "[c, j, i]",
        geometry="{stride: 1, taps: 2}",
        sizes="{r: taps, s: taps}",
    )
    x = integers((9, 3, 13))
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (0, 2))[::3, :, ::2]
    expected = windows.sum((3, 4)).transpose(1, 2, 0) + 132_300 + 3 * np.arange(3)
    assert_close(backend.call(f, x, stride=(3, 2), taps=[2, 3]), expected)


@pytest.mark.parametrize(
    "geometry",
    [{}, {"padding": 1}, {"stride": 4}, {"taps": 11}, {"taps": 1, "padding": 3}, SPARSE],
    ids=str,
)
def test_an_axis_without_a_size_is_as_long_as_fits(sliding, geometry):
    """An empty batch compiles nothing."""
    result = sliding("sum(x)")(np.ones((0, 11), np.float32), **geometry)
    assert result.shape == (0, len(positions(11, **geometry)))


@pytest.mark.parametrize(
    ("projection", "count"),
    [
        ("i - r", 13),
        ("i + r + 2", 7),
        ("i // 2 + r", 18),
        ("(i - 1) // 3 + r - 1", 37),
        ("i + size(r) - r", 8),
    ],
)
def test_windows_reach_as_far_past_the_end_as_before_the_start(contract, projection, count):
    f = contract("sum(x)", f"{{x: [{projection}]}}", sizes="{r: 3}")
    assert f(np.ones((0, 11), np.float32)).shape == (0, count)


@without_emulator
@pytest.mark.parametrize("stride", [1, 3])
def test_a_projection_needs_no_folded_axis(backend, contract, stride):
    f, x = contract("sum(x)", "{x: [i * stride]}", geometry="{stride: 1}"), integers((3, 20))
    assert_same(backend.call(f, x, stride=stride), x[:, ::stride])


@gpu_and("cpu")
def test_a_fold_of_no_taps(backend, sliding, contract):
    f = contract("sum(x * w) + 1", "{x: [i + r], w: [r]}", sizes="{i: extent}")
    assert_same(backend.call(f, integers((2, 5)), integers(0)), np.ones((2, 5), np.float32))
    with pytest.raises(ValueError, match=r"\br\b.*size 0"):
        backend.call(sliding("max(x)"), integers((2, 5)), taps=0)


@gpu_and("cpu")
def test_an_axis_that_moves_nothing_keeps_its_size(backend, sliding, contract):
    x, f = integers((2, 5)), sliding("sum(x), count() + dilation[0]")
    sums, counts = backend.call(f, x, dilation=0)
    assert_same(sums, 3 * x)
    assert (counts == 3).all()
    f = contract("sum(x)", "{x: [i + r]}", sizes="{r: 0, i: extent}")
    assert_same(backend.call(f, x), np.zeros_like(x))
    f = contract("sum(x)", "{x: [i * 0 + r]}", sizes="{r: extent, i: 3}")
    assert_same(backend.call(f, x), x.sum(-1, keepdims=True).repeat(3, -1))


def test_a_product_repeats_taps_that_coincide(backend, contract):
    f = contract("sum(x * w)", "{x: [i + r * 0, c], w: [o, c]}", "[i, o]", sizes="{r: 3}")
    x, w = integers((40, 16), "f16"), integers((24, 16), "f16", 1)
    assert_close(backend.call(f, x, w), 3 * np.float64(x) @ np.float64(w).T)


def test_coordinates_need_no_projection(backend, contract):
    body = "sum(a * b if index(k) <= index(m) else 0) + size(k) * index(n)"
    f = contract(body, "{a: [m, k], b: [k, n]}", "[m, n]")
    a, b = integers((2, 13, 20)), integers((20, 12), seed=1)
    assert_close(backend.call(f, a, b), np.tril(a) @ b + 20 * np.arange(12))


X = np.ones((2, 5), np.float32)


@pytest.mark.parametrize(
    ("x", "kwargs", "error", "words"),
    [
        (X, {"taps": 6}, ValueError, r"no window.*\bx\b"),
        (X, {"stride": 0}, ValueError, "must rise with i"),
        (X, {"stride": -1}, ValueError, "must rise with i"),
        (X, {"taps": -1}, ValueError, "taps"),
        (X, {"stride": (1, 2)}, ValueError, "stride"),
        (X, {"padding": 2**31}, ValueError, "padding"),
        (X, {"stride": 1.5}, TypeError, "stride"),
        (X, {"stride": None}, TypeError, "stride"),
        (X[:, :0], {"padding": 2}, ValueError, "x has size 0"),
        (X[0, 0, ...], {}, ValueError, "x must have the axes"),
        (1.0, {}, TypeError, "array"),
        (X, {"out": X.copy()}, ValueError, "out"),
        (X, {"variant": "mma"}, ValueError, "mma"),
    ],
)
def test_bad_calls(sliding, x, kwargs, error, words):
    with pytest.raises(error, match=f"^f: .*{words}") as caught:
        sliding("sum(x)")(x, **kwargs)
    assert isinstance(caught.value, kl.KernloomError)


def test_bad_calls_of_a_quotient(contract):
    f = contract("sum(x)", "{x: [i * a * a * a // d]}", geometry="{a: 1, d: null}", sizes="{i: 4}")
    with pytest.raises(TypeError, match="'d'"):
        f(X)
    for d in (0, -2):
        with pytest.raises(ValueError, match="divisor d must be positive"):
            f(X, d=d)
    with pytest.raises(ValueError, match="reaches too far"):
        f(X, a=2**30, d=1)


def test_an_input_must_have_the_size_that_a_projection_gives_an_axis(contract):
    f = contract("sum(x * w) + y", "{x: [i + r], w: [r], y: [i]}")
    with pytest.raises(ValueError, match=r"axis i has size 3, but 5 in y"):
        f(X, X[0, :3], X)


@pytest.mark.parametrize(
    ("body", "x", "words"),
    [
        ("max(x + w)", "[c, i + r]", "sum of products"),
        ("sum(x * w)", "{axes: [c, i + r - 1], boundary: clamp}", "zeros outside"),
        ("sum(x * w)", "[c, i // 2 + r]", r"output \* stride"),
        ("sum(x * w) + index(i)", "[c, i + r]", "coordinates"),
    ],
)
def test_tiles_say_why_they_cannot_follow(contract, body, x, words):
    f = contract(body, f"{{x: {x}, w: [o, c, r]}}", "[o, i]")
    arrays = integers((16, 40), "f16"), integers((16, 16, 3), "f16")
    assert kl.explain(f, *arrays).variant == "direct"
    with pytest.raises(ValueError, match=f"'unit'.*{words}"):
        f(*arrays, variant="unit")
