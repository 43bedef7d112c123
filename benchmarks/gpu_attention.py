"""Attention on the GPU, against cuDNN, PyTorch's other fused kernels, and FlexAttention.

A case is named by its batch, its heads over its key heads, its lengths and its head size. It is
bf16 unless it says otherwise. Flops count only the scores that a query sees.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import kernloom
from benchmarks.gpu_case import BF16, EXAMPLES, F16, F32, PREFIXES
from benchmarks.gpu_timing import ROUNDS, capture, replay, rotation
from benchmarks.results import OURS, Job, Race, summarise

_FLOOR, _CAUSAL_FLOOR, _DECODING_FLOOR, _OTHER_KINDS_FLOOR = 1.1, 1.2, 0.97, 0.9
_CHECKED_QUERIES = 256  # at each end
_LONG_PROMPT = 1024  # from here on, FlashAttention is far behind cuDNN

Contenders = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Attention:
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False
    dtype: torch.dtype = BF16
    deviation: int = 1  # of the scores
    is_token_major: bool = False  # the arrays are views of [batch, seq, heads, dim]
    # At most one of these.
    mask: torch.dtype | None = None
    window: int = 0
    softcap: float = 0
    alibi: bool = False

    @property
    def name(self) -> str:
        heads = f"{self.heads}{f'/{self.key_heads}' * (self.key_heads < self.heads)}"
        lengths = f"{f'{self.queries}x' * (self.queries != self.keys)}{self.keys}"
        notes = {
            "causal": self.causal,
            f"deviation {self.deviation}": self.deviation > 1,
            "token-major": self.is_token_major,
            f"{'bool' if self.mask is torch.bool else 'additive'} mask": self.mask,
            f"window {self.window}": self.window,
            "softcap": self.softcap,
            "ALiBi": self.alibi,
        }
        dtype = PREFIXES[self.dtype]
        plain = f"{dtype}attention b{self.batch} h{heads} {lengths} d{self.size}"
        return ", ".join([plain, *(note for note, holds in notes.items() if holds)])

    def inputs(self) -> list[Any]:
        def normal(heads: int, length: int) -> Any:
            x = torch.randn((self.batch, length, heads, self.size), device="cuda", dtype=self.dtype)
            return (
                x.transpose(1, 2) if self.is_token_major else x.view(-1, heads, length, self.size)
            )

        q = normal(self.heads, self.queries).mul_(self.deviation)
        arrays = [q, normal(self.key_heads, self.keys), normal(self.key_heads, self.keys)]
        if self.mask:
            noise = torch.randn((self.batch, 1, self.queries, self.keys), device="cuda")
            arrays.append(noise > -1 if self.mask is torch.bool else noise.to(self.mask))
        return arrays

    def sees(self, query: Any, key: Any) -> Any:
        is_near = query - key <= (self.window or self.queries)
        return is_near & (key <= query) if self.causal else is_near

    def changed(self, score: Any, slope: Any, query: Any, key: Any) -> Any:
        if self.softcap:
            return self.softcap * torch.tanh(score / self.softcap)
        return score - (slope * (key - query).abs()).to(score.dtype) if self.alibi else score


PROMPT = Attention(4, 16, 16, 4096, 4096, 128)
LONG = Attention(2, 32, 8, 8192, 8192, 128, causal=True)
SHORT = Attention(16, 32, 32, 1024, 1024, 64, causal=True)
DECODING = Attention(32, 32, 8, 1, 8192, 128)


def cases() -> list[tuple[Attention, float]]:
    causal = replace(PROMPT, causal=True)
    like_the_targets = (
        replace(PROMPT, dtype=F16),
        replace(LONG, dtype=F16, is_token_major=True),
        replace(PROMPT, size=64),
        Attention(32, 16, 16, 512, 512, 128),
        Attention(1, 8, 8, 2048, 2048, 128, causal=True),
        Attention(3, 28, 4, 3001, 3001, 128, causal=True),
    )
    decoding = (
        replace(DECODING, batch=1),
        replace(DECODING, batch=1, keys=131072),
        Attention(8, 32, 32, 1, 2048, 64, is_token_major=True),
        Attention(16, 28, 4, 4, 4096, 128),
    )
    other_kinds = (
        *(replace(PROMPT, size=size) for size in (32, 72, 80, 96, 256)),
        replace(causal, size=256),
        Attention(64, 12, 12, 197, 197, 64),
        *(replace(PROMPT, deviation=deviation) for deviation in (4, 16, 64)),
        replace(LONG, deviation=16),
        replace(PROMPT, mask=BF16),
        replace(PROMPT, mask=torch.bool),
        replace(LONG, window=1024),
        replace(causal, softcap=30),
        replace(causal, alibi=True),
        Attention(2, 16, 16, 2048, 2048, 64, dtype=F32),
        Attention(2, 16, 16, 2048, 2048, 128, dtype=F32),
        Attention(32, 16, 16, 256, 256, 128),
    )
    return [
        (PROMPT, _FLOOR),
        (LONG, _CAUSAL_FLOOR),
        (SHORT, _CAUSAL_FLOOR),
        *((case, _DECODING_FLOOR) for case in (DECODING, *decoding)),
        *((case, 1.0) for case in like_the_targets),
        *((case, _OTHER_KINDS_FLOOR) for case in other_kinds),
    ]


def jobs(kl: Any) -> list[Job]:
    return [
        Job(case.name, partial(race, kl, case, floor), partial(rehearse, kl, case))
        for case, floor in cases()
    ]


def _slopes(case: Attention) -> Any:
    return 2 ** (-8 / case.heads * torch.arange(1, case.heads + 1, device="cuda"))


def ours(kl: Any, case: Attention) -> Callable[..., Any]:
    settings: dict[str, Any] = {"causal": case.causal}
    if case.alibi:
        return partial(
            kernloom.load(EXAMPLES / "scores.yaml").alibi, slopes=_slopes(case), **settings
        )
    settings |= {"window": (case.window or None, None), "softcap": case.softcap or None}
    return lambda q, k, v, mask=None, **others: kl.attention(
        q, k, v, mask=mask, **settings, **others
    )


def fused(case: Attention, backend: SDPBackend) -> Callable[..., Any]:
    def run(*arrays: Any) -> Any:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*arrays, is_causal=case.causal, enable_gqa=True)

    return run


def _peers(case: Attention) -> Contenders:
    if case.window or case.softcap or case.alibi:
        slopes = _slopes(case)
        blocks = create_block_mask(
            lambda _, __, query, key: case.sees(query, key), None, None, case.queries, case.keys
        )

        def change(score: Any, _: Any, head: Any, query: Any, key: Any) -> Any:
            return case.changed(score, slopes[head], query, key)

        compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
        flex = partial(compiled, score_mod=change, block_mask=blocks, enable_gqa=True)
        return {"FlexAttention": flex}
    if case.dtype is F32:
        return {"eager": fused(case, SDPBackend.EFFICIENT_ATTENTION)}
    peers = {"cuDNN": fused(case, SDPBackend.CUDNN_ATTENTION)}
    if case.queries < max(case.keys, _LONG_PROMPT):
        peers["FlashAttention"] = fused(case, SDPBackend.FLASH_ATTENTION)
    return peers


def check(case: Attention, result: Any, arrays: list[Any]) -> None:
    """Against f64, at most twice plain PyTorch's error. It takes both ends of each axis."""
    query = torch.arange(case.queries, device="cuda")
    query = torch.cat([query[:_CHECKED_QUERIES], query[-_CHECKED_QUERIES:]])
    key, slopes = torch.arange(case.keys, device="cuda"), _slopes(case)

    def written_out(dtype: torch.dtype, end: int) -> Any:
        q, k, v, *masks = (array[end, end] for array in arrays)
        scores = q[query].to(dtype) @ k.to(dtype).T * case.size**-0.5
        scores = case.changed(scores, slopes[end], query[:, None], key)
        is_seen = case.sees(query[:, None], key)
        for mask in (each[query] for each in masks):
            is_seen = is_seen & mask if mask.dtype is torch.bool else is_seen
            scores = scores if mask.dtype is torch.bool else scores + mask
        return scores.masked_fill(~is_seen, -torch.inf).softmax(-1) @ v.to(dtype)

    exact, plain = (
        torch.stack([written_out(dtype, end) for end in (0, -1)])
        for dtype in (torch.float64, case.dtype)
    )
    found = torch.stack([result[end, end, query] for end in (0, -1)])
    error, allowed = ((each - exact).abs().max().item() for each in (found, plain))
    assert error <= 2 * allowed, f"the error is {error:.3g}, and plain PyTorch's {allowed:.3g}"


def flops(case: Attention) -> int:
    query, key = (torch.arange(n, device="cuda") for n in (case.queries, case.keys))
    return 4 * case.batch * case.heads * case.size * int(case.sees(query[:, None], key).sum())


def rehearse(kl: Any, case: Attention, is_small: bool = False) -> None:
    """A small case has the memory to load the kernels of its check as well."""
    arrays = case.inputs()
    result = ours(kl, case)(*arrays)
    for peer in _peers(case).values():
        peer(*arrays)
    if is_small:
        check(case, result, arrays)


def race(kl: Any, case: Attention, floor: float, rounds: int = ROUNDS) -> Race:
    torch.manual_seed(0)
    first, run = case.inputs(), ours(kl, case)
    result = run(*first)
    check(case, result, first)
    moved = sum(array.nbytes for array in (*first, result))
    sets = rotation(first, case.inputs, moved)
    graphs = {name: capture(each, sets) for name, each in {OURS: run, **_peers(case)}.items()}
    work = flops(case) if case.queries == case.keys else 0  # decoding is bound by its bytes
    return summarise(case.name, replay(graphs, rounds), floor, moved * (not work), work)
