"""What is particular to each array library, on the host. test_gpu.py has the device's side."""

import gc
from functools import partial

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import kernloom as kl
from tests.backends import DLPackOnly, run_python
from tests.numerics import NUMPY, assert_same, bf16, small_integers

jax = pytest.importorskip("jax")


def test_byte_order_counts_even_after_a_native_call():
    assert_same(kl.add(np.float32([1, 2]), 1), np.float32([2, 3]))
    swapped = np.array([1, 2], ">f4")
    assert_same(kl.add(swapped, 1), np.float32([2, 3]))
    assert kl.add(swapped, 1, out=swapped) is swapped
    assert swapped.tolist() == [2, 3]


def test_a_field_of_a_packed_record():
    records = np.array([(9, 1), (9, 2), (9, 3)], "u1,f4")
    assert_same(kl.sum(records["f1"]), np.float32(6))
    kl.neg(records["f1"], out=records["f1"])
    assert records.tolist() == [(9, -1), (9, -2), (9, -3)]


def test_a_masked_array_is_refused_even_after_a_plain_one():
    kl.sum(np.array([1.0, 100]))
    with pytest.raises(TypeError, match="sum: x: a masked array would lose its mask"):
        kl.sum(np.ma.array([1.0, 100], mask=[0, 1]))


def test_a_read_only_file_mapping(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    assert_same(kl.neg(np.load(tmp_path / "x.npy", mmap_mode="r")), np.float32([-1, -2]))


@pytest.mark.parametrize("dtype", NUMPY)
def test_a_tensor_gives_a_tensor(dtype):
    x = torch.arange(6).reshape(2, 3).to(getattr(torch, NUMPY[dtype].name)).T
    result = kl.cast(x, "f32")
    torch.testing.assert_close(result, x.float(), rtol=0, atol=0, check_stride=True)


def test_lazy_negation_is_kept():
    negated = torch.tensor([1 + 2j]).conj().imag
    kl.cast(torch.tensor([1 + 2j]).imag, "f32")
    assert kl.cast(negated, "f32").tolist() == [-2]
    kl.abs(torch.tensor([-5.0]), out=negated)
    assert negated.tolist() == [5]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda: kl.neg(torch.eye(2).to_sparse()),
        lambda: kl.neg(torch.eye(2).to_sparse_csr()),
        lambda: kl.neg(torch.ones(2, device="meta")),
        lambda: kl.neg(torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])),
        lambda: torch.vmap(kl.neg)(torch.ones(2, 2)),
    ],
)
def test_a_tensor_without_memory_is_refused(call):
    with pytest.raises(TypeError, match="neg: x: "):
        call()


def test_a_mode_that_makes_fake_tensors_is_refused():
    x = torch.ones(2)
    kl.neg(x)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(TypeError, match="fake"):
        kl.neg(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_out", [False, True])
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    ("name", "trace"),
    [
        ("torch.jit.trace", torch.jit.trace),
        ("make_fx", lambda function, x: make_fx(function)(x)),
        ("make_fx", lambda function, x: make_fx(function, pre_dispatch=True)(x)),
    ],
)
def test_a_tracer_that_would_miss_the_launch_is_refused_after_a_call(name, trace, shape, has_out):
    x = torch.ones(shape)
    negate = partial(kl.neg, out=torch.empty(shape) if has_out else None)
    assert torch.equal(negate(x), -x)
    with FlopCounterMode(display=False):  # a mode that only watches
        assert torch.equal(negate(x), -x)
    with pytest.raises(TypeError, match=f"neg: x: {name}.* cannot record kernels"):
        trace(lambda tensor: negate(tensor), x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: kl.neg(x),
        lambda x: kl.neg(torch.ones(2), out=x),
        lambda x: kl.linear(torch.ones(2, 2), x),
        lambda x: kl.concat([x, x]),
        lambda x: kl.softmax(x, x.ndim - 1),
    ],
)
def test_symbolic_trace_is_refused(call):
    with pytest.raises(kl.KernloomError, match=r"torch\.fx\.symbolic_trace cannot record kernels"):
        torch.fx.symbolic_trace(call)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "transform",
    [
        torch.func.functionalize,
        torch.func.grad,
        lambda function: lambda x: torch.func.jvp(function, (x,), (x,)),
    ],
)
def test_a_transform_that_wraps_the_result_is_refused(transform):
    captured = torch.ones(2)
    with pytest.raises(TypeError, match=r"neg: .* inside a torch\.func transform"):
        transform(lambda x: (x * kl.neg(captured)).sum())(torch.ones(2))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_tangent_is_never_dropped_silently():
    x = torch.ones(2)
    with forward_ad.dual_level():
        assert kl.neg(x).tolist() == [-1, -1]
        with pytest.raises(ValueError, match="neg: x: the tensor has a forward-mode tangent"):
            kl.neg(forward_ad.make_dual(x, x))


@pytest.mark.filterwarnings("error")
def test_broadcast_arrays_are_read_without_a_warning():
    a, b = np.broadcast_arrays(np.float32([[1], [2]]), np.float32([10, 20]))
    assert_same(kl.add(a, b), np.float32([[11, 21], [12, 22]]))


def test_a_gradient_is_never_dropped_silently():
    weight = torch.nn.Parameter(torch.ones(2))
    with torch.no_grad():
        assert kl.neg(weight).tolist() == [-1, -1]
    with pytest.raises(ValueError, match="neg: x: the tensor requires a gradient"):
        kl.neg(weight)


def test_autograd_notices_that_out_was_written():
    x, weight = torch.ones(2), torch.ones(2, requires_grad=True)
    loss = (x * weight).sum()
    kl.neg(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_in_inference_mode():
    with torch.inference_mode():
        x = torch.ones(2)
        assert kl.neg(x, out=x).tolist() == [-1, -1]


@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_jax(platform):
    device, x = jax.devices(platform)[0], small_integers((300, 2000), bf16)
    on_device = jax.device_put(x, device)
    result = kl.add(on_device, on_device[0])
    assert isinstance(result, jax.Array)
    assert result.devices() == {device}
    assert_same(np.asarray(result), x + x[0])
    assert_same(np.asarray(kl.sum(on_device, dtype="f32")), x.astype(np.float32).sum())
    assert_same(np.asarray(kl.argmax(on_device, 1)), x.argmax(1).astype(np.int32))
    assert kl.neg(on_device[:0]).shape == (0, 2000)

    first, second = kl.add(on_device[0, 0], 1), kl.add(on_device[0, 0], 2)
    assert (float(first), float(second)) == (x[0, 0] + 1, x[0, 0] + 2)
    assert float(jax.numpy.zeros((), bf16, device=device)) == 0


@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_jax_result_is_committed_only_if_an_input_is_and_needs_no_transfer(platform):
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        free = jax.numpy.asarray(np.float32(2))
    placed = jax.device_put(np.float32(3), device)
    with jax.transfer_guard("disallow_explicit"):
        results = [kl.add(free, free), kl.add(free, 5), kl.add(free, placed)]
    assert [result.committed for result in results] == [False, False, True]
    assert [result.devices() for result in results] == [{device}] * 3
    assert [float(result) for result in results] == [4, 7, 5]
    with jax.default_device(device):
        assert float(jax.numpy.zeros((), np.float32)) == 0


def test_jax_refusals():
    x = jax.device_put(np.float32([1, 2]), jax.devices("cpu")[0])
    with pytest.raises(ValueError, match="out is a read-only JAX array"):
        kl.neg(x, out=x)
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(kl.neg)(x)
    with pytest.raises(ValueError, match="neg: x: the array is offloaded to pinned_host"):
        kl.neg(jax.device_put(x, x.sharding.with_memory_kind("pinned_host")))
    with pytest.raises(TypeError, match=r"neg: x: expected a jax\.Array, got Ref"):
        kl.neg(jax.new_ref(x))
    with pytest.raises(TypeError, match="cast: the result is i64, which JAX would narrow"):
        kl.cast(x, "i64")
    with jax.enable_x64(True):
        assert_same(np.asarray(kl.add(kl.cast(x, "i64"), 2**32)), np.int64([2**32 + 1, 2**32 + 2]))
        assert kl.argmax(x).dtype == np.int64


def test_any_dlpack_producer_gets_numpy_back():
    x = torch.tensor([[1, 2], [3, 4]], dtype=torch.bfloat16)
    result = kl.sub(DLPackOnly(x.T), DLPackOnly(x))
    del x
    gc.collect()
    assert_same(result, np.array([[0, 1], [-1, 0]], bf16))

    memory = np.float32([1, 2])
    out = DLPackOnly(memory)
    assert kl.neg(DLPackOnly(memory[::-1]), out=out) is out
    assert memory.tolist() == [-2, -1]
    with pytest.raises(TypeError, match="neg: x: unsupported DLPack dtype"):
        kl.neg(DLPackOnly(torch.ones(2, dtype=torch.complex64)))


def test_no_library_is_imported_for_anothers_array():
    printed = run_python("""
        import sys, numpy, kernloom
        kernloom.neg(numpy.ones(2, "f4"))
        print(*{name.partition(".")[0] for name in sys.modules})
    """)
    assert not {"torch", "jax", "cupy", "cuda"} & set(printed.split())
