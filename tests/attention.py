"""Attention written out in PyTorch, and the check against it."""

import math
from functools import partial

import numpy as np
import torch

import kernloom as kl
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.patterns.attention import choice
from kernloom.runtime.shortcuts import Shortcuts

GPU_VARIANTS = ("unit", "mma", "multi_rows", "specialized")


def arrays(dtype, batch, heads, queries, keys, size, key_heads=None, value_size=None, seed=0):
    """Random normal q, k and v."""
    generator = np.random.default_rng(seed)
    cache = (batch, key_heads or heads, keys)
    shapes = (batch, heads, queries, size), (*cache, size), (*cache, value_size or size)
    return [generator.standard_normal(shape).astype(DTYPES[dtype].numpy) for shape in shapes]


def _tensor(array, dtype):
    return torch.from_numpy(np.ascontiguousarray(array, np.float64)).to(dtype)


def _product(a, b):
    """As a GPU's library has it. On some CPUs, PyTorch's 16-bit one lets NaN into other rows."""
    wide = torch.promote_types(a.dtype, torch.float32)
    return (a.to(wide) @ b.to(wide)).to(a.dtype)


def _visible(batch, queries, keys, causal, window, kv_lengths):
    lengths = torch.tensor([keys] * batch if kv_lengths is None else kv_lengths.tolist())
    lengths = lengths.view(-1, 1, 1, 1)
    own = torch.arange(queries)[:, None] + (0 if causal == "top_left" else lengths - queries)
    ahead = torch.arange(keys) - own
    left, right = (math.inf if reach is None else reach for reach in window or (None, None))
    return (torch.arange(keys) < lengths) & (-ahead <= left) & (ahead <= (0 if causal else right))


def written_out(dtype, q, k, v, *, causal=False, mask=None, scale=None, window=None, **others):
    """The result and the log-sum-exp, with every step in `dtype`. `change` takes the scores."""
    q, k, v = (_tensor(each, dtype) for each in (q, k, v))
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    if (lengths := others.get("kv_lengths")) is not None:
        is_past = torch.arange(k.shape[2]) >= torch.tensor(lengths.tolist())[:, None]
        v = torch.where(is_past[:, None, :, None], 0, v)
    scores = _product(q, k.mT) * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap := others.get("softcap"):
        scores = softcap * torch.tanh(scores / softcap)
    scores = others.get("change", lambda same: same)(scores)
    visible = _visible(len(q), *scores.shape[2:], causal, window, lengths)
    if mask is not None and mask.dtype == bool:
        visible = visible & torch.from_numpy(mask.copy())
    elif mask is not None:
        scores = scores + _tensor(mask, dtype)
    scores = scores.masked_fill(~visible, -math.inf)
    is_hidden = (scores == -math.inf).all(-1, keepdim=True)
    result = _product(scores.softmax(-1), v).masked_fill(is_hidden, 0)
    return result.double().numpy(), scores.double().logsumexp(-1).numpy()


def assert_close(result, q, k, v, **settings):
    """NaN where f64 has it, and elsewhere at most twice plain PyTorch's error in the same dtype."""
    result, lse = result if isinstance(result, tuple) else (result, None)
    exact, exact_lse = written_out(torch.float64, q, k, v, **settings)
    plain, _ = written_out(getattr(torch, result.dtype.name), q, k, v, **settings)
    assert result.shape == exact.shape
    ours, is_number = result.astype(np.float64), ~np.isnan(exact)
    np.testing.assert_array_equal(np.isnan(ours), ~is_number)
    error, allowed = (np.abs(each - exact)[is_number].max(initial=0) for each in (ours, plain))
    assert math.isfinite(allowed), "PyTorch fails on this, so it cannot be the measure"
    assert error <= 2 * allowed, f"{error:.3g} is {error / allowed:.2f} times PyTorch's error"
    assert (lse is not None) == settings.get("return_lse", False)
    if lse is not None:
        assert lse.dtype == np.float32
        # The scores are in f32, though a body's functions may be cheap for 16 bits.
        is_cheap = result.itemsize == 2 and settings.keys() & {"softcap", "change"}
        tolerance = 1e-4 if is_cheap else 4e-6
        np.testing.assert_allclose(lse, exact_lse, rtol=tolerance, atol=tolerance)


def check(backend, q, k, v, **settings):
    result = backend.call(kl.attention, q, k, v, **settings)
    assert_close(result, q, k, v, **settings)
    return result


def forcing(monkeypatch, tiling):
    """Runs calls with the first of their variant's blueprints that `tiling` accepts."""

    def ranked(rank, *arguments):
        return [next(filter(tiling, rank(*arguments)))]

    monkeypatch.setattr(vars(kl.attention)["_kernel"], "_calls", {})
    monkeypatch.setattr(vars(kl.attention)["_kernel"], "_shortcuts", Shortcuts())
    monkeypatch.setattr(choice, "rank", partial(ranked, choice.rank))
