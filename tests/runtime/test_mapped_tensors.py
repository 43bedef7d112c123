"""A tensor that is mapped from a file may start at any byte, as GPT-2's published weights do."""

import pytest
import torch

import kernloom as kl


@pytest.mark.parametrize("offset", [1, 2, 3])
def test_a_tensor_off_its_elements_alignment_is_read_and_written(offset):
    memory = bytearray(offset + 24)
    x = torch.frombuffer(memory, dtype=torch.float32, offset=offset)
    assert x.data_ptr() % 4
    x.copy_(torch.arange(6))
    assert kl.add(x, x).tolist() == [0, 2, 4, 6, 8, 10]
    evens = x[::2]
    assert kl.add(evens, x[1::2], out=evens) is evens
    assert x.tolist() == [1, 1, 5, 3, 9, 5]
    assert memory[:offset] == bytes(offset)
