"""An MLP with dropout, split over processes, gives what one process does.

    torchrun --nproc-per-node 2 examples/tensor_parallel.py

Each process holds a slice of the hidden features. A random value depends only on the seed and on
its position, so each draws just its own slice of the dropout mask.
"""

from __future__ import annotations

import os
from typing import NamedTuple

import torch
import torch.distributed as dist

import kernloom as kl

TOKENS, WIDTH, HIDDEN = 63, 128, 510  # a shard need not be aligned to anything
DROPOUT, SEED = 0.1, 2024


class Mlp(NamedTuple):
    up: torch.Tensor  # [hidden, width]
    bias: torch.Tensor  # [hidden]
    down: torch.Tensor  # [width, hidden]
    first: int = 0  # of its hidden features, among all

    def shard(self, rank: int, count: int) -> Mlp:
        start, end = (len(self.up) * n // count for n in (rank, rank + 1))
        return Mlp(self.up[start:end], self.bias[start:end], self.down[:, start:end], start)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The results of all the shards add up to the whole's."""
        hidden = kl.linear(x, self.up, self.bias, activation="gelu")
        # Positions count in row-major order, so with the features first a shard is one run of them.
        kept = kl.dropout(hidden.T, DROPOUT, seed=SEED, offset=self.first * len(x))
        return kl.linear(kept.T, self.down)


def model_and_input(device: str) -> tuple[Mlp, torch.Tensor]:
    """The same in every process."""
    like = torch.empty(0, device=device)
    shapes = (HIDDEN, WIDTH), (HIDDEN,), (WIDTH, HIDDEN), (TOKENS, WIDTH)
    up, bias, down, x = (
        kl.normal(shape, std=0.1, seed=seed, like=like) for seed, shape in enumerate(shapes)
    )
    return Mlp(up, bias, down), x


def main() -> torch.Tensor:
    """In a process group."""
    gpus = torch.cuda.device_count()
    device = f"cuda:{int(os.environ['LOCAL_RANK']) % gpus}" if gpus else "cpu"
    mlp, x = model_and_input(device)
    y = mlp.shard(dist.get_rank(), dist.get_world_size()).forward(x)
    dist.all_reduce(y)

    whole = mlp.forward(x)
    torch.testing.assert_close(y, whole)
    error = (y - whole).abs().max()
    print(f"rank {dist.get_rank()} on {device} agrees with one process, to {error:.1e}\n", end="")
    return y


if __name__ == "__main__":
    dist.init_process_group("gloo")  # unlike NCCL, it needs no GPU for each process
    main()
    dist.destroy_process_group()
