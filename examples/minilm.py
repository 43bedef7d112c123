"""all-MiniLM-L6-v2 embeds a batch of sentences of different lengths."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
import pretrained
import torch
from transformers import BertConfig, BertModel

import kernloom as kl

NAME = "sentence-transformers/all-MiniLM-L6-v2"
CONFIG = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
MOST_TOKENS = 256  # as sentence-transformers cuts a sentence for this model
SENTENCES = (
    "A man is playing a guitar.",
    "Someone strums a few chords on stage.",
    "The kernel reads each element from memory only once.",
    "This GPU code makes a single pass over the data.",
)

blocks = kl.load(Path(__file__).with_name("blocks.yaml"))


class MiniLM:
    def __init__(self, reference: Any, dtype: torch.dtype) -> None:
        self.config, self.weights = reference.config, pretrained.arrays_of(reference, dtype)

    def __call__(self, tokens: Any, mask: Any) -> Any:
        """A unit vector for each row of tokens. The mask is 0 on the padding at a row's end."""
        words, places, kinds = (
            self.weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        x = kl.add(kl.embedding(tokens, words), kl.add(places[: tokens.shape[1]], kinds[0]))
        x, lengths = self.norm("embeddings", x), kl.sum(mask, dim=1)
        for n in range(self.config.num_hidden_layers):
            x = self.layer(f"encoder.layer.{n}", x, lengths)
        total = kl.matmul(kl.cast(mask, x.dtype)[:, None], x, dtype="f32")[:, 0]
        return kl.div(total, blocks.l2_norm(total, dim=1, keepdim=True))

    def layer(self, name: str, x: Any, lengths: Any) -> Any:
        def by_head(array: Any) -> Any:
            return array.unflatten(-1, (self.config.num_attention_heads, -1)).transpose(1, 2)

        q, k, v = (self.linear(f"{name}.attention.self.{n}", x) for n in ("query", "key", "value"))
        y = kl.attention(by_head(q), by_head(k), by_head(v), kv_lengths=lengths)
        x = self.linear(f"{name}.attention.output.dense", y.transpose(1, 2).view_as(x), residual=x)
        x = self.norm(f"{name}.attention.output", x)
        y = self.linear(f"{name}.intermediate.dense", x, activation=kl.gelu)
        return self.norm(f"{name}.output", self.linear(f"{name}.output.dense", y, residual=x))

    def linear(self, name: str, x: Any, **epilogue: Any) -> Any:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return kl.linear(x, weight, bias, **epilogue)

    def norm(self, name: str, x: Any) -> Any:
        weight, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return kl.layer_norm(x, weight, bias, eps=self.config.layer_norm_eps)


@pretrained.command
@click.argument("sentences", nargs=-1)
def main(sentences: tuple[str, ...], dtype: torch.dtype, **source: Any) -> None:
    """Print how alike the SENTENCES are, and check their embeddings against transformers."""
    reference = pretrained.load(BertModel, CONFIG, NAME, ["hidden_act"], **source)
    sentences = sentences or SENTENCES
    batch = pretrained.tokenizer_of(reference)(
        [*sentences], padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
    )
    tokens, mask = batch.input_ids, batch.attention_mask

    vectors = MiniLM(reference, dtype)(tokens.to(pretrained.DEVICE), mask.to(pretrained.DEVICE))
    for sentence, cosines in zip(sentences, kl.linear(vectors, vectors).tolist(), strict=True):
        click.echo(" ".join(f"{each:5.2f}" for each in cosines) + f"  {sentence}")

    def embed(reference: Any) -> Any:
        states = reference(tokens, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1) / mask.sum(1, True))

    pretrained.check(vectors, reference, embed, dtype)


if __name__ == "__main__":
    main()
