"""Adapters for attention and rope."""

from math import prod
from pathlib import Path

from onnx import TensorProto, numpy_helper

import kernloom as kl
from tests.conformance.kernels import NotOffered


def split_heads(x, heads):
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) if x.ndim == 3 else x


def join_heads(y, like):
    return y.swapaxes(1, 2).reshape(*like.shape[:2], -1) if like.ndim == 3 else y


def alignment(is_causal, left, right, lead):
    """A query's own key is `lead` keys further on in ONNX than it is from the bottom right."""
    if lead == 0:
        causal = "bottom_right" if is_causal else False
    else:
        causal, right = False, 0 if is_causal else right
    window = (None if left < 0 else left - lead, None if right < 0 else right + lead)
    return {"causal": causal, "window": window if window != (None, None) else None}


def attention(
    k,
    query,
    key,
    value,
    mask=None,
    past_key=None,
    past_value=None,
    lengths=None,
    *,
    is_causal=0,
    left_window_size=-1,
    right_window_size=-1,
    q_num_heads=None,
    kv_num_heads=None,
    scale=None,
    softcap=None,
    softmax_precision=TensorProto.FLOAT,
    qk_matmul_output_mode=0,
):
    if softmax_precision == TensorProto.DOUBLE:
        raise NotOffered("attention in f64")
    queries = split_heads(query, q_num_heads)
    keys, values = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    past = 0 if past_key is None else past_key.shape[2]
    if past_key is not None:
        keys, values = k.concat([past_key, keys], 2), k.concat([past_value, values], 2)

    # ONNX hides the keys past the end of a mask. Without lengths, its queries follow the past.
    seen, end = keys.shape[2] if mask is None else mask.shape[-1], past + queries.shape[2]
    if is_causal and lengths is None and past:
        seen = min(seen, end)
    lead = end - seen if lengths is None else 0
    if is_causal and lead and not past:
        aligned = alignment(False, left_window_size, right_window_size, 0) | {"causal": "top_left"}
    else:
        aligned = alignment(is_causal, left_window_size, right_window_size, lead)
    y = k.attention(
        queries,
        keys[:, :, :seen],
        values[:, :, :seen],
        mask=None if mask is None else mask[(None,) * (4 - mask.ndim)][..., :seen],
        scale=scale,
        softcap=softcap,
        kv_lengths=lengths,
        **aligned,
    )
    return join_heads(y, query), keys, values, NotOffered("attention's scores or weights")


def flex_attention(k, *arrays, scale=None, score_mod=None, prob_mod=None):
    """A `score_mod` is a graph. Its name picks the argument or the spec that says the same."""
    if arrays[0].dtype == "float64":
        raise NotOffered("attention in f64")
    if prob_mod:
        raise NotOffered("attention's scores or weights")
    if not score_mod:
        return k.attention(*arrays, scale=scale)
    constants = {each.name: numpy_helper.to_array(each) for each in score_mod.initializer}
    match score_mod.name.removeprefix("score_mod_"):
        case "causal_mask":
            return k.attention(*arrays, scale=scale, causal="top_left")
        case "soft_cap":
            return k.attention(*arrays, scale=scale, softcap=constants["cap"].item())
        case "bias":
            offset = {"bias": constants["bias"].item()}
        case "relative_positional":
            offset = {"slope": 1.0}
    spec = kl.load(Path(__file__).with_name("scores.yaml"))
    return k.call(spec.offset_attention, *arrays, scale=scale, **offset)


def rope(k, x, cos, sin, positions=None, *, interleaved=0, num_heads=None, rotary_embedding_dim=0):
    if positions is None:  # each token has a row of its own
        positions = k.arange(prod(cos.shape[:2]), like=x).reshape(cos.shape[:2])
    pairs = rotary_embedding_dim // 2 or cos.shape[-1]
    tables = (table.reshape(-1, pairs) for table in (cos, sin))
    heads = split_heads(x, num_heads)
    return join_heads(k.rope(heads, *tables, interleaved=bool(interleaved), positions=positions), x)


OPERATORS = {"Attention": attention, "FlexAttention": flex_attention, "RotaryEmbedding": rope}
