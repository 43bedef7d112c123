"""GPT-2 continues a text, with a KV cache, and on a GPU from a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import click
import pretrained
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import kernloom as kl

NAME = "openai-community/gpt2"
FIXED = ["activation_function", "scale_attn_weights", "scale_attn_by_inverse_layer_idx"]
LARGEST_CODES, BLOCK = {"q8": 127, "q4": 7}, 32


class GPT2:
    def __init__(self, reference: Any, dtype: torch.dtype, format: str | None = None) -> None:
        self.config = config = reference.config
        self.weights = pretrained.arrays_of(reference.transformer, dtype)
        for name in matrices(reference):
            matrix = kl.transpose(self.weights[name], 0, 1)
            self.weights[name] = kl.quantize(matrix, format, block=BLOCK) if format else matrix
        heads = config.n_head, config.n_embd // config.n_head
        shape = config.n_layer, 2, config.n_positions, *heads
        self.cache = torch.empty(shape, dtype=dtype, device=pretrained.DEVICE)

    def __call__(self, tokens: Any, positions: Any) -> Any:
        """Adds tokens to the cache, and gives the logits of the next."""
        words, places = self.weights["wte.weight"], self.weights["wpe.weight"]
        length = kl.add(positions[-1:], 1)
        x = kl.add(kl.embedding(tokens, words), kl.embedding(positions, places))
        for n, cache in enumerate(self.cache):
            qkv = self.linear(f"h.{n}.attn.c_attn", self.norm(f"h.{n}.ln_1", x))
            qkv = qkv.view(len(tokens), 3, *cache.shape[2:]).transpose(0, 1)
            kl.index_copy(cache, 1, positions, qkv[1:], out=cache)
            q, k, v = (each.transpose(0, 1)[None] for each in (qkv[0], *cache))
            y = kl.attention(q, k, v, causal="bottom_right", kv_lengths=length)
            x = self.linear(f"h.{n}.attn.c_proj", y.transpose(1, 2).view_as(x), residual=x)
            y = self.linear(f"h.{n}.mlp.c_fc", self.norm(f"h.{n}.ln_2", x), activation=kl.gelu_tanh)
            x = self.linear(f"h.{n}.mlp.c_proj", y, residual=x)
        return kl.linear(self.norm("ln_f", x[-1:]), words, dtype="f32")

    def linear(self, name: str, x: Any, **epilogue: Any) -> Any:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return kl.linear(x, weight, bias, **epilogue)

    def norm(self, name: str, x: Any) -> Any:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return kl.layer_norm(x, weight, bias, eps=self.config.layer_norm_epsilon)


def matrices(reference: Any) -> dict[str, Any]:
    """Those of the layers, which GPT-2 stores as [in, out]."""
    arrays = reference.transformer.h.state_dict(prefix="h.")
    return {name: array for name, array in arrays.items() if array.ndim == 2}


def generate(model: GPT2, prompt: list[int]) -> Iterator[tuple[int, Any]]:
    """Each likeliest next token, and the logits that it was picked from."""
    positions = torch.arange(len(prompt), device=pretrained.DEVICE)
    logits = model(torch.tensor(prompt, device=pretrained.DEVICE), positions)
    token, position = kl.argmax(logits, dim=-1), positions[-1:].clone()
    yield token.item(), logits

    def step() -> Any:
        """What changes stays on the device, so one graph serves at every length."""
        logits = model(token, kl.add(position, 1, out=position))
        kl.argmax(logits, dim=-1, out=token)
        return logits

    for logits in repeat(step):
        yield token.item(), logits.clone()


def repeat(step: Callable[[], Any]) -> Iterator[Any]:
    yield step()  # which compiles its kernels
    while pretrained.DEVICE == "cpu":
        yield step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    while True:
        graph.replay()
        yield result


def round_matrices(reference: Any, dtype: torch.dtype, format: str) -> None:
    """Gives the reference the weights that codes should stand for, by PyTorch's own arithmetic."""
    for matrix in matrices(reference).values():
        for block in matrix.copy_(matrix.to(dtype)).split(BLOCK):
            scales = block.abs().amax(0) / LARGEST_CODES[format]
            block.copy_((block / scales).nan_to_num().round() * scales)


@pretrained.command
@click.argument("prompt", default="Alan Turing theorized that computers would one day become")
@click.option("--tokens", "count", type=click.IntRange(1), default=32, help="How many to add.")
@click.option("--quantize", type=click.Choice([*LARGEST_CODES]), help="The layers' format.")
def main(prompt: str, count: int, quantize: str | None, dtype: torch.dtype, **source: Any) -> None:
    """Continue PROMPT with GPT-2, and check every step's logits against transformers."""
    reference = pretrained.load(GPT2LMHeadModel, GPT2Config(), NAME, FIXED, **source)
    tokenizer, limit = pretrained.tokenizer_of(reference), reference.config.n_positions
    given = tokenizer.encode(prompt, add_special_tokens=False) or [tokenizer.eos_token_id]
    if len(given) + count > limit:
        raise click.UsageError(f"{len(given)} tokens and {count} more exceed the model's {limit}")

    model = GPT2(reference, dtype, quantize)
    tokens, logits = zip(*islice(generate(model, given), count), strict=True)
    click.echo(prompt + (tokenizer.decode(tokens) if reference.name_or_path else f" {tokens}"))

    def all_at_once(reference: Any) -> Any:
        return reference(torch.tensor([[*given, *tokens[:-1]]])).logits[0, -count:]

    if quantize:
        round_matrices(reference, dtype, quantize)
    pretrained.check(torch.cat(logits), reference, all_at_once, dtype)


if __name__ == "__main__":
    main()
