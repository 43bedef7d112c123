"""Two processes of this test, which meet in a file and talk over loopback."""

import runpy

import numpy as np
import torch
import torch.nn.functional as F

from tests.backends import ROOT, output_of, start_python
from tests.generator.support import kernel
from tests.specs.test_random import unit_uniform

EXAMPLE = ROOT / "examples" / "tensor_parallel.py"

WORKER = """
    import os, runpy, torch, torch.distributed as dist
    from torch.distributed._functional_collectives import all_reduce
    import kernloom as kl

    rank, meeting_place = int(os.environ["LOCAL_RANK"]), "file://" + os.path.abspath("group")
    dist.init_process_group("gloo", meeting_place, rank=rank, world_size=2)
    y = runpy.run_path(os.environ["EXAMPLE"])["main"]()

    sent = [None, None]
    if rank == 0:  # the other process sees neither the spec nor the weight
        weight = kl.Quantized(
            values=torch.tensor([[3, 255]]).byte(), scales=torch.tensor(0.5),
            format="q8", block=None, shape=(1, 2), dtype="f32",
        )
        sent = [kl.load("mine.yaml").f, weight]
    dist.broadcast_object_list(sent)
    f, weight = sent
    x = all_reduce(torch.tensor([2.0, 1]), "sum", dist.group.WORLD)  # not yet waited for
    torch.save([y.cpu(), kl.linear(x, weight, activation=f)], f"{rank}.pt")
    dist.destroy_process_group()
"""


def whole_mlp():
    """In f64, by PyTorch and the tests' own Philox."""
    example = runpy.run_path(str(EXAMPLE))
    mlp, x = example["model_and_input"]("cpu")
    up, bias, down, x = (each.double() for each in (*mlp[:3], x))
    hidden = F.gelu(F.linear(x, up, bias))
    kept = np.float32(example["DROPOUT"]) <= unit_uniform(tuple(hidden.T.shape), example["SEED"]).T
    return F.linear(hidden * torch.from_numpy(kept) / (1 - example["DROPOUT"]), down).float()


def test_two_processes_equal_one_and_share_kernels(write_spec, tmp_path):
    write_spec(kernel("x + 100"))
    workers = [
        start_python(WORKER, tmp_path, LOCAL_RANK=rank, EXAMPLE=EXAMPLE, GLOO_SOCKET_IFNAME="lo")
        for rank in range(2)
    ]
    try:
        for rank, worker in enumerate(workers):
            assert f"rank {rank} on" in output_of(worker)
    finally:
        for worker in workers:
            worker.kill()
    expected = whole_mlp()
    for rank in range(2):
        y, product = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(y, expected)
        assert product.tolist() == [(4 * 3 + 2 * -1) * 0.5 + 100]
