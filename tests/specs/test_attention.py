"""What `kl.attention` promises, with the variant that a call gets by default."""

import ml_dtypes
import numpy as np
import pytest
import torch

import kernloom as kl
from tests.attention import arrays, assert_close, check
from tests.backends import SANITIZING, assert_refused
from tests.sampling import sampled

BF16 = ml_dtypes.bfloat16


def column(values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, -1, 1)


@sampled("dtype", ["f32", "bf16", "f16"], step=2)
def test_a_prompt_agrees_with_pytorch(backend, dtype):
    q, k, v = arrays(dtype, 2, 2, 150, 150, 64)
    check(backend, q, k, v)
    check(backend, q, k, v, causal=True)
    check(backend, q, k, v, scale=0.3, window=(40, 7))
    check(backend, q, k, v, causal=True, window=(0, None))


def test_the_reference_agrees_with_pytorchs_own_attention():
    q, k, v = arrays("f32", 2, 4, 9, 13, 8, key_heads=2)
    theirs = torch.nn.functional.scaled_dot_product_attention(
        *(torch.from_numpy(each).double() for each in (q, k, v)), is_causal=True, enable_gqa=True
    )
    assert_close(theirs.float().numpy(), q, k, v, causal="top_left")


SIZES = [(72, 72), (1, 3), (32, 32), (256, 256), (80, 80), (96, 96), (192, 128), (128, 128)]


@sampled("size, value_size", [*SIZES, (16, 256), (100, 50), (255, 17)], on_hosts=SIZES[:4])
def test_any_head_size(backend, size, value_size):
    q, k, v = arrays("f16", 1, 2, 70, 130, size, value_size=value_size)
    check(backend, q, k, v, causal="bottom_right", return_lse=True)


@sampled("heads, key_heads", [(6, 2), (7, 1), (8, 2), (71, 1), (260, 1)], on_hosts=[(6, 2), (7, 1)])
def test_heads_share_their_keys(backend, heads, key_heads):
    for queries in (1, 3, 100) if backend.name == "gpu" else (3,):
        q, k, v = arrays("bf16", 2, heads, queries, 200, 32, key_heads)
        check(backend, q, k, v, causal="bottom_right")


def test_a_fully_hidden_row_gives_zeros(backend):
    mask = np.array([[True, True], [False, False]]).reshape(1, 1, 2, 2)
    zeros = column([0, 0])
    result, lse = backend.call(
        kl.attention, zeros, zeros, column([1, 3]), mask=mask, return_lse=True
    )
    assert result.ravel().tolist() == [2, 0]
    np.testing.assert_allclose(lse.ravel(), [np.log(2), -np.inf], rtol=1e-6)


def test_unequal_lengths_need_a_corner(backend):
    given = column([0, 0]), column([0, 0, 0]), column([1, 3, 5])
    assert backend.call(kl.attention, *given, causal="top_left").ravel().tolist() == [1, 2]
    assert backend.call(kl.attention, *given, causal="bottom_right").ravel().tolist() == [2, 3]
    assert backend.call(kl.attention, *given, window=(0, 0)).ravel().tolist() == [3, 5]
    with pytest.raises(ValueError, match=r"top_left.*bottom_right"):
        backend.call(kl.attention, *given, causal=True)


MASKS = [
    ((2, 1, 1, 131), bool),
    ((1, 1, 70, 130), BF16),
    ((2, 2, 70, 130), bool),
    ((1, 2, 70, 131), np.float32),
    ((2, 1, 70, 1), np.float64),
    ((1, 1, 1, 1), bool),
]


@sampled("shape, dtype", MASKS, on_hosts=MASKS[:4])
def test_masks_broadcast(backend, shape, dtype):
    q, k, v = arrays("bf16", 2, 2, 70, max(shape[3], 130), 32)
    noise = np.random.default_rng(1).standard_normal(shape)
    mask = noise > -0.5 if dtype is bool else np.where(noise < -1, -np.inf, noise).astype(BF16)
    check(backend, q, k, v, mask=mask.astype(dtype), causal="top_left")


@sampled("dtype", ["f32", "bf16", "f16"], on_hosts=["f32", "bf16"])
def test_softcap_comes_before_the_mask(backend, dtype):
    q, k, v = arrays(dtype, 1, 2, 70, 130, 32)
    mask = (3 * np.random.default_rng(1).standard_normal((1, 1, 70, 130))).astype(q.dtype)
    for softcap in (2.0, 50):
        check(backend, q, k, v, softcap=softcap, mask=mask, scale=1.0, return_lse=True)


def test_a_scale_may_be_zero_or_negative(backend):
    q, k, v = arrays("bf16", 1, 2, 70, 70, 32)
    for scale in (0, -0.4, 1e-25):
        check(backend, q, k, v, scale=scale, causal=True)


@sampled("dtype, index", [("f32", np.int64), ("bf16", np.int32), ("f16", np.uint8)], step=2)
def test_keys_past_a_length_never_matter(backend, dtype, index):
    q, k, v = arrays(dtype, 5, 4, 3, 255, 32, key_heads=2)
    lengths = np.array([255, 0, 1, 64, 131], index)
    for batch, length in enumerate(lengths):
        k[batch, :, length:], v[batch, :, length:] = np.nan, np.nan
    for settings in ({}, {"causal": True}, {"causal": "top_left"}, {"window": (70, 1)}):
        check(backend, q, k, v, kv_lengths=lengths, return_lse=True, **settings)

    for bad in (-1, 256):
        lengths = np.array([1, 1, bad, 1, 1], index if index is not np.uint8 else np.int16)
        with pytest.raises(IndexError, match=r"attention.*kv_lengths"):
            backend.call(kl.attention, q, k, v, kv_lengths=lengths, return_lse=True)
            kl.synchronize()


def test_nan_reaches_only_the_rows_that_see_it(backend):
    q, k, v = arrays("bf16", 2, 2, 150, 150, 64)
    q[0, 0, 7, 3] = k[0, 1, 100, 0] = v[1, 0, 0, 5] = np.nan
    k[1, 1, 20] = np.inf
    result = check(backend, q, k, v, causal=True)
    assert not np.isnan(result[0, 1, :100].astype(np.float32)).any()


def test_views_need_no_copy_and_the_result_keeps_their_layout(backend):
    fused = np.random.default_rng(0).standard_normal((2, 150, 3, 2, 64)).astype(BF16)
    q, k, v = (fused[:, :, n].transpose(0, 2, 1, 3) for n in range(3))
    assert check(backend, q, k, v, causal=True).transpose(0, 2, 1, 3).flags.c_contiguous
    shared = [np.broadcast_to(each[:1, :1], each.shape) for each in (k, v)]
    check(backend, q, *shared)
    check(backend, q, k[:1], v[:1])
    for keys in ((k, v), shared):
        assert kl.explain(kl.attention, *map(backend.put, (q, *keys))).workspace_bytes == 0


def test_any_strides_and_mixed_dtypes(backend):
    q, k, v = arrays("f16", 2, 2, 150, 150, 64)
    shifted = np.concatenate([q[..., :1], q], axis=3)[..., 1:]
    transposed = np.ascontiguousarray(k.swapaxes(2, 3)).swapaxes(2, 3)
    check(backend, shifted, transposed, v[:, :, ::-1])
    check(backend, np.broadcast_to(q[:1], q.shape), k, v)
    assert check(backend, q.astype(np.float32), k, v).dtype == np.float32


def test_out_may_be_strided_or_overlap_an_input(backend):
    q, k, v = arrays("bf16", 2, 2, 150, 150, 64)
    spaced = np.full((2, 2, 150, 128), 7, BF16)
    on_device = backend.put(spaced)
    lse = backend.put(np.empty((2, 150, 2), np.float32).swapaxes(1, 2))
    outs = on_device[..., 1::2], lse
    given = [backend.put(each.copy()) for each in (q, k, v)]
    assert kl.attention(*given, return_lse=True, out=outs)[1] is lse
    spaced = backend.get(on_device)
    assert_close((spaced[..., 1::2], backend.get(lse)), q, k, v, return_lse=True)
    assert (spaced[..., ::2] == 7).all()
    assert_close(backend.get(kl.attention(*given, out=given[2])), q, k, v)


@sampled("dtype", [np.float32, BF16], step=2)
def test_empty_arrays(backend, dtype):
    def run(queries, keys, size, value_size, batch=1):
        shapes = (queries, size), (keys, size), (keys, value_size)
        given = (np.ones((batch, 1, *shape), dtype) for shape in shapes)
        return backend.call(kl.attention, *given, return_lse=True)

    assert [each.shape for each in run(0, 3, 1, 1)] == [(1, 1, 0, 1), (1, 1, 0)]
    assert run(2, 3, 1, 1, batch=0)[0].shape == (0, 1, 2, 1)
    assert [each.ravel().tolist() for each in run(1, 0, 1, 1)] == [[0], [-np.inf]]
    result, lse = run(1, 4, 0, 1)
    np.testing.assert_allclose([result.item(), lse.item()], [1, np.log(4)], rtol=1e-6)
    np.testing.assert_allclose(run(1, 4, 1, 0)[1].item(), 1 + np.log(4), rtol=1e-6)


Q, K = np.zeros((2, 4, 3, 8), np.float32), np.zeros((2, 2, 5, 8), np.float32)
WIDE = np.zeros((2, 2, 5, 257), np.float32)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "word"),
    [
        ((Q[0], K, K), {}, ValueError, "batch, heads, seq, dim"),
        ((Q, 1.0, K), {}, TypeError, "k must be an array"),
        ((Q, K, None), {}, TypeError, "v must be an array"),
        ((Q.astype(np.float64), K, K), {}, TypeError, "cast"),
        ((Q, K, K.astype(np.int8)), {}, TypeError, "cast"),
        ((Q, K, K[:, :, :4]), {}, ValueError, "length"),
        ((Q[:1], K, K), {}, ValueError, "batch"),
        ((Q[:, :3], K, K), {}, ValueError, "divide"),
        ((Q, K[..., :4], K), {}, ValueError, "head size"),
        ((Q, K, WIDE), {}, ValueError, "256"),
        ((Q, *[np.broadcast_to(K[:, :, :1], (2, 2, 2**30, 8))] * 2), {}, ValueError, "limits"),
        ((np.broadcast_to(Q[:1, :1], (2**20, 2**20, 3, 8)), K[:1], K[:1]), {}, ValueError, "tiles"),
        ((Q, K, K), {"causal": "bottom"}, ValueError, "bottom_right"),
        ((Q, K, K), {"causal": 2}, TypeError, "causal"),
        ((Q, K, K), {"window": 3}, TypeError, "pair"),
        ((Q, K, K), {"window": (-1, 0)}, ValueError, "window"),
        ((Q, K, K), {"window": (1.5, 0)}, TypeError, "window"),
        ((Q, K, K), {"mask": np.ones((3, 5), bool)}, ValueError, "4 dimensions"),
        ((Q, K, K), {"mask": np.ones((1, 2, 3, 5), bool)}, ValueError, "broadcast"),
        ((Q, K, K), {"mask": np.ones((1, 1, 3, 5), np.uint8)}, TypeError, "bools"),
        ((Q, K, K), {"mask": True}, TypeError, "bools"),
        ((Q, K, K), {"scale": float("nan")}, ValueError, "scale"),
        ((Q, K, K), {"scale": np.float16("inf")}, ValueError, "scale"),
        ((Q, K, K), {"scale": -(10**400)}, ValueError, "scale"),
        ((Q, K, K), {"scale": "1"}, TypeError, "scale"),
        ((Q, K, K), {"softcap": 0}, ValueError, "softcap"),
        ((Q, K, K), {"kv_lengths": 5}, TypeError, "kv_lengths"),
        ((Q, K, K), {"kv_lengths": np.ones(2)}, TypeError, "integers"),
        ((Q, K, K), {"kv_lengths": np.ones(3, int)}, ValueError, "batch"),
        ((Q, K, K), {"return_lse": True, "out": Q.copy()}, TypeError, "tuple of 2"),
        ((Q, K, K), {"out": (Q.copy(), Q[..., 0].copy())}, TypeError, "return_lse"),
        ((Q, K, K), {"variant": "mma"}, ValueError, "f32"),
    ],
)
def test_bad_arguments_are_refused(args, kwargs, error, word):
    assert_refused("attention", args, kwargs, error, word)


@pytest.mark.gpu
@pytest.mark.skipif(SANITIZING, reason="graphs need the caching allocator")
@pytest.mark.parametrize("batch", [1, 40])
def test_one_graph_serves_a_growing_cache(batch):
    given = arrays("f16", batch, 16, 1, 3000, 64, key_heads=8)
    q, k, v = (torch.from_numpy(each).cuda() for each in given)
    cache = torch.full((2, *k.shape), torch.nan, dtype=k.dtype, device="cuda")
    lengths = torch.zeros(batch, dtype=torch.int32, device="cuda")
    kl.attention(q, *cache, kv_lengths=lengths, causal=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kl.attention(q, *cache, kv_lengths=lengths, causal=True)
    for length in (1, 65, 1000, 3000):
        cache[0, :, :, :length], cache[1, :, :, :length] = k[:, :, :length], v[:, :, :length]
        lengths.fill_(length)
        graph.replay()
        assert_close(result.cpu().numpy(), given[0], *(each[:, :, :length] for each in given[1:]))


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["specialized", "mma", "unit"])
@pytest.mark.parametrize(("batch", "heads"), [(70_000, 1), (1, 70_000)])
def test_more_batches_or_heads_than_a_grids_side(variant, batch, heads):
    q, k, v = arrays("f16", batch, heads, 2, 3, 8)
    result = kl.attention(*(torch.from_numpy(each).cuda() for each in (q, k, v)), variant=variant)
    assert_close(result.cpu().numpy(), q, k, v)


@pytest.mark.gpu
@pytest.mark.skipif(SANITIZING, reason="it takes 13 GB")
@pytest.mark.parametrize("variant", ["specialized", "mma", "unit"])
def test_offsets_past_two_to_the_31(variant):
    q = torch.zeros((2**17 + 1, 2, 64, 128), dtype=torch.float16, device="cuda")
    v = torch.zeros_like(q)
    given = arrays("f16", 1, 2, 64, 64, 128)
    q[-1:], v[-1:] = torch.from_numpy(given[0]), torch.from_numpy(given[2])
    result = kl.attention(q, v, v, variant=variant)
    assert_close(result[-1:].cpu().numpy(), given[0], given[2], given[2])
    assert not result[:-1].any()
