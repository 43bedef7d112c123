"""One token of a Llama at batch 1, on random weights, against PyTorch in bf16.

Every contender has a static cache and joined weights, and is replayed from a CUDA graph. The cache
is full when they are timed, so that kernloom gains nothing by skipping its empty end.

`python -m benchmarks.gpu_decoder` times kernloom alone.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import click
import torch
import torch.nn.functional as F

import kernloom
from benchmarks.gpu_case import BF16, EXAMPLES, F32
from benchmarks.gpu_timing import Graph, capture, replay
from benchmarks.results import OURS, Job, Race, summarise

_FLOORS = {"bf16": 1.0, "q4": 1.3}
_BLOCK = 128  # codes to a scale
_EPS, _ROPE_BASE = 1e-5, 5e5

# Takes a token, and the length of the text with it, as arrays of one element. Gives the logits.
Decoder = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Sizes:
    """By default those of Llama 3.2 1B."""

    layers: int = 16
    width: int = 2048
    hidden: int = 8192  # a multiple of the width
    key_heads: int = 8
    head_size: int = 64
    vocabulary: int = 128256
    context: int = 1024


LLAMA_1B = Sizes()


class Layer(NamedTuple):
    attention_gain: Any
    qkv: Any
    output: Any
    mlp_gain: Any
    gate_up: Any
    down: Any
    keys: Any  # [key head, position, channel]
    values: Any


class Model(NamedTuple):
    embedding: Any
    layers: list[Layer]
    gain: Any
    head: Any
    cos: Any
    sin: Any

    def with_matrices(self, change: Callable[[Any], Any]) -> Model:
        names = ("qkv", "output", "gate_up", "down")
        layers = [
            layer._replace(**{name: change(getattr(layer, name)) for name in names})
            for layer in self.layers
        ]
        return self._replace(layers=layers, head=change(self.head))

    def to(self, dtype: torch.dtype) -> Model:
        """A copy with a cache of its own. The tables stay in f32."""
        layers = [Layer(*(each.to(dtype, copy=True) for each in layer)) for layer in self.layers]
        embedding, gain, head = (each.to(dtype) for each in (self.embedding, self.gain, self.head))
        return Model(embedding, layers, gain, head, self.cos, self.sin)


def random_model(sizes: Sizes, device: str) -> Model:
    torch.manual_seed(0)
    normal = partial(torch.randn, device=device, dtype=BF16)
    width, cache_shape = sizes.width, (sizes.key_heads, sizes.context, sizes.head_size)

    def matrix(rows: int, depth: int) -> Any:
        return normal(rows, depth) * depth**-0.5

    def gain() -> Any:
        return 1 + normal(width) / 8

    layers = [
        Layer(
            gain(),
            matrix(width + 2 * sizes.key_heads * sizes.head_size, width),
            matrix(width, width),
            gain(),
            matrix(2 * sizes.hidden, width),
            matrix(width, sizes.hidden),
            normal(cache_shape),
            normal(cache_shape),
        )
        for _ in range(sizes.layers)
    ]
    speeds = _ROPE_BASE ** (-torch.arange(0, sizes.head_size, 2, device=device) / sizes.head_size)
    angles = torch.arange(sizes.context, device=device)[:, None] * speeds
    tied = matrix(sizes.vocabulary, width)
    return Model(tied, layers, gain(), tied, angles.cos(), angles.sin())


def ours(kl: Any, model: Model) -> Decoder:
    """For a `folded` model. A layer is eight calls."""
    llama = kernloom.load(EXAMPLES / "llama.yaml")
    key_heads, _, size = model.layers[0].keys.shape
    width = len(model.gain)
    cos, sin = model.cos[:, None], model.sin[:, None]

    def halves(heads: Any) -> Any:
        return heads.view(key_heads, -1, 2, size // 2)

    def attend(layer: Layer, x: Any, length: Any) -> Any:
        qkv = kl.linear(kl.rms_norm(x, layer.attention_gain, eps=_EPS), layer.qkv)
        q, k, v = map(halves, qkv[0].split([width, key_heads * size, key_heads * size]))
        rotated, caches = torch.empty_like(q), (halves(layer.keys), halves(layer.values))
        pairs = (*q.chunk(2, dim=-2), *k.chunk(2, dim=-2))
        llama.rotate_and_store(*pairs, v, *caches, cos, sin, length, out=(rotated, *caches))
        q = rotated.view(1, -1, 1, size)
        return kl.attention(q, layer.keys[None], layer.values[None], kv_lengths=length).view_as(x)

    def decode(token: Any, length: Any) -> Any:
        x = kl.embedding(token, model.embedding)
        for layer in model.layers:
            x = kl.linear(attend(layer, x, length), layer.output, residual=x)
            gate, up = kl.linear(x, layer.gate_up).view(2, -1, width)
            hidden = llama.normed_swiglu(gate, up, x, eps=_EPS)
            x = kl.linear(hidden.view(1, -1), layer.down, residual=x)
        return kl.linear(kl.rms_norm(x, model.gain, eps=_EPS), model.head)

    return decode


def folded(model: Model) -> Model:
    """The same function, with each MLP's gain in its weights. Its norm is then one factor."""
    layers = [
        each._replace(mlp_gain=torch.ones_like(each.mlp_gain), gate_up=each.gate_up * each.mlp_gain)
        for each in model.layers
    ]
    return model._replace(layers=layers)


def _norm(x: Any, gain: Any) -> Any:
    return F.rms_norm(x, gain.shape, gain, _EPS)


def _layer(
    product: Callable[..., Any], layer: Layer, x: Any, update: Any, length: Any, cos: Any, sin: Any
) -> tuple[Any, Any]:
    """It leaves its last sum to the next layer, where that fuses with the norm."""
    key_heads, context, size = layer.keys.shape
    x, position = x + update, length - 1

    def rotated(heads: Any) -> Any:
        (a, b), c, s = heads.chunk(2, dim=-1), cos[position], sin[position]
        return torch.cat([a * c - b * s, b * c + a * s], dim=-1).to(x.dtype)

    qkv = product(_norm(x, layer.attention_gain), layer.qkv)[0]
    parts = qkv.split([x.numel(), key_heads * size, key_heads * size])
    q, k, v = (each.view(key_heads, -1, size) for each in parts)
    layer.keys[:, position], layer.values[:, position] = rotated(k), v
    scores = (rotated(q) @ layer.keys.mT).float() * size**-0.5  # a group's queries are its rows
    scores = scores.masked_fill(torch.arange(context, device=x.device) > position, -torch.inf)
    x = x + product((scores.softmax(-1).to(x.dtype) @ layer.values).view_as(x), layer.output)
    gate, up = product(_norm(x, layer.mlp_gain), layer.gate_up).chunk(2, dim=-1)
    return x, product(F.silu(gate) * up, layer.down)


def _logits(x: Any, update: Any, gain: Any, head: Any) -> Any:
    return F.linear(_norm(x + update, gain), head)


def _reduced(x: Any, weight: Any) -> Any:
    """A product that torch.compile generates itself, and so can fuse with its neighbours."""
    return (x[:, None].float() * weight.float()).sum(-1).to(x.dtype)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    options = {"max_autotune_pointwise": True, "coordinate_descent_tuning": True}
    return torch.compile(function, dynamic=False, fullgraph=True, options=options)


def pytorch(model: Model, compile: bool = False, product: Callable[..., Any] = F.linear) -> Decoder:
    """One compiled layer serves for all."""
    run, logits = map(_compiled, (_layer, _logits)) if compile else (_layer, _logits)
    nothing = torch.zeros_like(model.embedding[:1])

    def decode(token: Any, length: Any) -> Any:
        x, update = F.embedding(token, model.embedding), nothing
        for layer in model.layers:
            x, update = run(product, layer, x, update, length, model.cos, model.sin)
        return logits(x, update, model.gain, model.head)

    return decode


def check(decoders: Mapping[str, Decoder], model: Model) -> None:
    """Against f32, at most twice the error of eager bf16. In a full cache the newest key counts for
    little, so a text's first tokens come before."""
    lengths = torch.tensor([1, 2, 3, 4, len(model.cos)], device=model.cos.device)[:, None]
    tokens = torch.randint_like(lengths, len(model.embedding))

    def logits(decode: Decoder) -> Any:
        steps = zip(tokens, lengths, strict=True)
        return torch.cat([decode(token.clone(), length.clone()) for token, length in steps])

    exact = logits(pytorch(model.to(F32)))
    plain = (logits(pytorch(model.to(BF16))) - exact).abs().max().item()
    for name, decode in decoders.items():
        error = (logits(decode) - exact).abs().max().item()
        assert error <= 2 * plain, f"{name}'s error is {error:.3g}, and eager's {plain:.3g}"


def prepared(kl: Any, model: Model, weights: str) -> tuple[Model, Model]:
    """The model as kernloom runs it, and the dense one that it must agree with."""
    own = folded(model.to(BF16))
    if weights == "bf16":
        return own, model
    own = own.with_matrices(
        lambda each: kl.quantize(each, weights, block=_BLOCK, scale_dtype="f16")
    )
    return own, own.with_matrices(lambda each: kl.dequantize(each, "f32"))


def _bytes_read(model: Model) -> int:
    arrays = [model.head, *(each for layer in model.layers for each in layer)]
    return sum(
        each.nbytes if torch.is_tensor(each) else each.values.nbytes + each.scales.nbytes
        for each in arrays
    )


def step(library: Any, decode: Decoder, token: Any, length: Any) -> tuple[Any, Any]:
    """All that a loop of greedy decoding repeats."""
    return library.argmax(decode(token, length), dim=-1), library.add(length, 1)


def jobs(kl: Any) -> list[Job]:
    return [Job(_name(weights), partial(race, kl, weights)) for weights in _FLOORS]


def _name(weights: str) -> str:
    return f"a token of a 1B decoder{f', {weights} against bf16' * (weights != 'bf16')}"


def _graph(library: Any, decode: Decoder, model: Model) -> Graph:
    inputs = [torch.tensor([n], device=model.cos.device) for n in (0, len(model.cos))]
    return capture(partial(step, library, decode), [inputs])


def _our_graph(kl: Any, model: Model, weights: str) -> tuple[Graph, int]:
    """Checked, and with the bytes that it reads for a token."""
    own, dense = prepared(kl, model, weights)
    decode = ours(kl, own)
    check({OURS: decode}, dense)
    return _graph(kl, decode, own), _bytes_read(own)


def race(kl: Any, weights: str) -> Race:
    model = random_model(LLAMA_1B, "cuda")
    graph, moved = _our_graph(kl, model, weights)
    compiled = {
        "torch.compile, with cuBLAS": pytorch(model.to(BF16), compile=True),
        "torch.compile, with reductions": pytorch(model.to(BF16), compile=True, product=_reduced),
    }
    peers = {"eager": pytorch(model.to(BF16)), **compiled}
    check(peers, model)

    graphs = {name: _graph(torch, decode, model) for name, decode in peers.items()}
    rounds = replay({OURS: graph, **graphs})
    rounds["torch.compile"] = min([rounds.pop(name) for name in compiled], key=median)
    return summarise(_name(weights), rounds, _FLOORS[weights], moved)


def _launch_times(graph: Graph) -> list[tuple[str, float]]:
    """Of the last token. Launches overlap, so each counts from its predecessor's end to its own."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    kernels = (each for each in profile.events() if each.device_type.name == "CUDA")
    ends = sorted((each.time_range.end, each.name) for each in kernels)
    times = [(name, end - before) for (before, _), (end, name) in pairwise(ends)]
    return times[-(len(ends) // graph.calls) :]


@click.command()
@click.option("--launches", type=click.IntRange(0), default=0, help="List so many of the last.")
def main(launches: int) -> None:
    """Check and time kernloom's decoder, without its peers."""
    if not torch.cuda.is_available():
        raise click.ClickException("this needs a GPU")
    model = random_model(LLAMA_1B, "cuda")
    graphs = {weights: _our_graph(kernloom, model, weights) for weights in _FLOORS}
    for weights, (graph, moved) in graphs.items():
        seconds = median(replay({OURS: graph})[OURS])
        rates = f"{1 / seconds:.0f} tokens/s, {moved / seconds / 1e12:.2f} TB/s"
        click.echo(f"{weights}: {seconds * 1e6:.0f} µs, {rates}")
    for weights, (graph, _) in graphs.items() if launches else ():  # a profiler slows what follows
        for name, microseconds in _launch_times(graph)[-launches:]:
            click.echo(f"{weights:4} {microseconds:6.1f} µs  {name[:100]}")


if __name__ == "__main__":
    main()
