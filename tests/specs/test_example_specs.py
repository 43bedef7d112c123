"""The example specs' kernels, against PyTorch, NumPy and SciPy in f64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy import inf, nan
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist

import kernloom as kl
from tests.backends import ROOT
from tests.numerics import NUMPY, ULPS, assert_close, gaussian, unit
from tests.products import integers
from tests.sampling import one_host, one_in, sample, without_emulator
from tests.specs.test_fused import dropout, labels
from tests.specs.test_normalization import ROWS, affine, double, layer_norm, rms_norm, rows
from tests.specs.test_random import EPS, SEED

DTYPES = ["f16", "bf16", "f32"]
ADAMW_DEFAULTS = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01}


@pytest.fixture(scope="module")
def training():
    return kl.load(ROOT / "examples" / "training.yaml")


def test_cross_entropy(backend, training):
    label = labels((2, 6))
    label[0, :4] = 0, 199, -100, -100
    for dtype in sample(backend, DTYPES, one_in(2, ["f32", "f16"]), ["bf16"]):
        logits = gaussian((2, 6, 200), dtype, std=3)
        logits[0, 0, 1:150], logits[0, 3], logits[1, 0, 9] = -inf, nan, nan
        logits[1, 1, label[1, 1]] = -inf
        value = F.cross_entropy(double(logits).mT, torch.tensor(label), reduction="none").numpy()
        loss = backend.call(training.cross_entropy, logits, label)
        assert loss.dtype == np.float32
        assert_close(loss, value, ULPS * EPS * (1 + value) * (label != -100))


@without_emulator
@pytest.mark.parametrize("bad", [200, -1])
def test_cross_entropy_of_a_bad_label(backend, training, bad):
    label = labels((2, 6))
    label[1, 5] = bad
    with pytest.raises(IndexError, match="cross_entropy"):
        backend.call(training.cross_entropy, gaussian((2, 6, 200)), label)
        kl.synchronize()


def adamw_state(dtype):
    weight, grad = gaussian(ROWS, dtype), rows(dtype, seed=1)
    m, v = rows("f32", seed=2), rows("f32", seed=3) ** 2
    weight[:, :20], grad[:, 10:30], m[:, ::2], v[:, ::2] = 0, 0, 0, 0
    return weight, grad, m, v


def adamw(weight, grad, m, v, lr, beta1, beta2, eps, weight_decay, step=1):
    parameter = double(weight)
    parameter.grad = double(grad)
    optimizer = torch.optim.AdamW([parameter], lr, (beta1, beta2), eps, weight_decay)
    state = {"step": torch.tensor(step - 1.0), "exp_avg": double(m), "exp_avg_sq": double(v)}
    optimizer.state[parameter] = state
    optimizer.step()
    return [array.numpy() for array in (parameter, state["exp_avg"], state["exp_avg_sq"])]


def check_adamw(results, weight, grad, m, v, **options):
    """The betas are f32, so 1 - beta is off by up to eps / 4, however small it is."""
    options = ADAMW_DEFAULTS | options
    values = adamw(weight, grad, m, v, **options)
    update, m_size, v_size = adamw(np.zeros(ROWS), abs(grad), abs(m), v, **options)
    slip1, slip2 = (EPS / 4 / (1 - options[beta]) for beta in ("beta1", "beta2"))
    bounds = [
        unit(weight.dtype) * (abs(weight.astype("f8")) - update) - 2 * (slip1 + slip2) * update,
        (ULPS * EPS + slip1) * m_size,
        (ULPS * EPS + slip2) * v_size,
    ]
    assert [result.dtype for result in results] == [weight.dtype, np.float32, np.float32]
    for result, value, bound in zip(results, values, bounds, strict=True):
        assert_close(result, value, bound)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"step": 7},
        {"step": 100_000},
        {"lr": 0.1, "beta1": 0.5, "beta2": 0.75, "eps": 1e-3, "weight_decay": 0.3, "step": 3},
        {"beta1": 0.0, "weight_decay": 0.0},
    ],
)
def test_adamw(backend, training, options):
    for dtype in sample(backend, DTYPES, ["f32", "bf16"], ["bf16"]):
        state = adamw_state(dtype)
        check_adamw(backend.call(training.adamw, *state, **options), *state, **options)


def test_adamw_steps_in_place(backend, training):
    state = weight, _, m, v = [backend.put(array) for array in adamw_state("bf16")]
    assert kl.explain(training.adamw, *state, out=(weight, m, v)).workspace_bytes == 0
    for step in (1, 2, 3):
        before = [backend.get(array).copy() for array in state]
        training.adamw(*state, lr=0.1, step=step, out=(weight, m, v))
        check_adamw([backend.get(array) for array in (weight, m, v)], *before, lr=0.1, step=step)


@pytest.mark.parametrize("options", [{}, {"p": 0.5, "eps": 0.3, "offset": 2**34 - 1001}, {"p": 0}])
def test_dropout_add_layer_norm(backend, training, options):
    for dtype in sample(backend, DTYPES, one_in(2, ["f32", "bf16"]), ["f16"]):
        x, residual, weights = rows(dtype), rows(dtype, seed=5), affine(200, dtype)
        normed, total = backend.call(
            training.dropout_add_layer_norm, x, residual, *weights, seed=SEED, **options
        )
        dropped = dropout(x, options.get("p", 0.1), SEED, options.get("offset", 0))
        wide = dropped + residual.astype(np.float64)
        value, size = layer_norm(wide, *weights, options.get("eps", 1e-5))
        assert normed.dtype == total.dtype == x.dtype
        assert_close(total, wide, 2 * EPS * (abs(dropped) + abs(wide)))
        assert_close(normed, value, unit(x.dtype) * size)


def run_rms_norm_fp8(backend, training, x, weight, **options):
    values, scale = backend.call(training.rms_norm_fp8, x, weight, **options)
    y, size = rms_norm(x, weight, **options)
    expected = np.maximum(size.max(-1, keepdims=True) / 448, np.finfo(np.float32).smallest_normal)
    assert (values.dtype, scale.dtype) == (NUMPY["f8e4m3"], np.float32)
    assert_close(scale, expected, ULPS * EPS * expected)
    assert_close(values, y / expected, unit(values.dtype) * size / expected)


def test_rms_norm_fp8(backend, training):
    for dtype in sample(backend, DTYPES, one_in(2, ["f32", "bf16"]), ["bf16"]):
        x, weight = rows(dtype).reshape(2, 6, 200), gaussian(200, dtype, seed=1)
        x[1, 0], x[1, 1, 199], x[1, 2, 0] = 0, nan, inf
        run_rms_norm_fp8(backend, training, x, weight)
        run_rms_norm_fp8(backend, training, x, weight, eps=0.3)


@without_emulator
def test_rms_norm_fp8_keeps_a_tiny_scale_normal(backend, training):
    run_rms_norm_fp8(backend, training, gaussian((2, 6, 200)), np.full(200, 3e-37, np.float32))


@pytest.fixture(scope="module")
def contractions():
    return kl.load(ROOT / "examples" / "contractions.yaml")


@one_host("cpu")
def test_shortest_paths(backend, contractions):
    rng = np.random.default_rng(0)
    edges = np.where(rng.random((70, 70)) < 0.05, rng.integers(1, 9, (70, 70)), inf).astype("f4")
    np.fill_diagonal(edges, 0)
    found = edges
    for _ in range(7):  # each squaring doubles the edges on a path
        found = backend.call(contractions.shortest_paths, found, found)
    assert found.tolist() == floyd_warshall(np.where(edges == inf, 0, edges)).tolist()


@without_emulator
def test_rbf(backend, contractions):
    x, y = integers((150, 64), "f16", 1) / 4, integers((90, 64), "f16", 2) / 4  # exact norms
    norms = [np.square(each).sum(1) for each in (x, y)]
    value = np.exp(-cdist(x, y, "sqeuclidean") / 64)
    assert_close(backend.call(contractions.rbf, x, y, *norms, gamma=1 / 64), value, 1e-4 * value)


@without_emulator
def test_head_scores(backend, contractions):
    q, k = integers((2, 70, 3, 64), "bf16", 1), integers((2, 90, 3, 64), "bf16", 2)
    value = 5 * np.tanh(np.einsum("bshd,bthd->bhst", np.float64(q), np.float64(k)) / 8 / 5)
    assert_close(backend.call(contractions.head_scores, q, k, cap=5), value, 1e-4 * abs(value))
