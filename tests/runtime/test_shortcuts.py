"""A frequent call goes without its key. Whatever the key would have noticed is still noticed."""

from types import SimpleNamespace

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import kernloom as kl
from kernloom.runtime import kernel, shortcuts
from kernloom.runtime.backends import host
from tests.numerics import small_integers

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request):
    return torch.from_numpy(small_integers((8, 8))).to(request.param)


@pytest.fixture
def warm(monkeypatch):
    """Repeats calls until they need no key, and returns their results from then."""
    monkeypatch.setattr(shortcuts, "MISSES_PER_SHORTCUT", 1)
    kernel.forget_all_calls()

    def repeat(*calls):
        for call in calls * 3:
            call()
        with monkeypatch.context() as patch:
            patch.delattr(kernel.Kernel, "_run_by_key")
            return [call() for call in calls]

    yield repeat
    kernel.forget_all_calls()


def assert_equal(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def test_calls_that_take_turns_all_get_shortcuts(warm, x):
    parts = [x[:rows] for rows in range(2, 9)]
    results = warm(*(lambda part=part: kl.sub(part, x[0]) for part in parts))
    assert_equal(results, [part - x[0] for part in parts])


@pytest.mark.parametrize(
    "changed",
    [
        lambda y: y + 1,
        lambda y: y.T,
        lambda y: y[:1],
        lambda y: y.double(),
        lambda y: y._neg_view(),
        lambda y: torch.cat([y[0, :1], y.flatten()])[1:].view(8, 8),  # out of alignment
        lambda y: 3.0,
    ],
)
def test_another_operand_is_noticed(warm, x, changed):
    y = x.flip(0)
    warm(lambda: kl.sub(x, y))
    assert_equal(kl.sub(x, changed(y)), x - changed(y))


def test_one_tensor_may_stand_twice(warm, x):
    assert_equal(warm(lambda: kl.sub(x, x)), [torch.zeros_like(x)])
    assert_equal(kl.sub(x, x.flip(0)), x - x.flip(0))


def test_numbers_are_read_and_checked_anew(warm, x):
    small = x.to(torch.int8)
    warm(lambda: kl.sub(small, 2))
    assert_equal(kl.sub(small, 3), small - 3)
    with pytest.raises(ValueError, match="sub: b: the number does not fit in i8"):
        kl.sub(small, 300)


def test_another_setting_is_noticed(warm, x):
    warm(lambda: kl.sum(x, (0,)))
    assert_equal(kl.sum(x, (1,)), x.sum(1))
    warm(lambda: kl.sum(x, (0,)))
    with pytest.raises(TypeError, match="sum: dim must be"):
        kl.sum(x, (False,))


def test_out_is_noticed_and_checked_for_overlap(warm, x):
    y, out = x.flip(0), torch.empty_like(x)
    warm(lambda: kl.sub(x.T, y))
    assert kl.sub(x.T, y, out=out) is out
    warm(lambda: kl.sub(x.T, y, out=out))
    expected, version = x.T - y, x._version
    assert_equal(kl.sub(x.T, y, out=x), expected)
    assert x._version > version


def test_a_change_to_the_emulator_is_noticed(warm, monkeypatch):
    x, devices, backend = torch.ones(8), [], host.backend
    warm(lambda: kl.neg(x))
    monkeypatch.setattr(host, "backend", lambda device: devices.append(device) or backend(device))
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    assert_equal(kl.neg(x), -x)
    assert [device.arch for device in devices] == ["emulator"]


def test_a_negation_is_noticed_inside_a_subclass_s_dispatch(monkeypatch, x):
    monkeypatch.setattr(shortcuts, "MISSES_PER_SHORTCUT", 1)
    kernel.forget_all_calls()
    negated = x._neg_view()

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            return [kl.neg(each) for each in (x, x, x, negated)][-1]

    assert_equal(torch.Tensor._make_wrapper_subclass(Wrapper, x.shape).sin(), x)


@pytest.mark.parametrize("guard", [None, SimpleNamespace(), SimpleNamespace(check=lambda *_: True)])
def test_a_guard_that_has_gone_or_become_lax_is_not_used(monkeypatch, x, guard):
    monkeypatch.setattr(shortcuts, "MISSES_PER_SHORTCUT", 1)
    monkeypatch.setattr(torch._C._dynamo.guards, "TensorGuards", guard and (lambda *_, **__: guard))
    kernel.forget_all_calls()
    for each in (x, x, x, x.view(4, 16), x.double()):
        assert_equal(kl.neg(each), -each)


def freed(x):
    x = x.clone()
    x.untyped_storage().resize_(0)
    return x


def with_a_tangent(x):
    with forward_ad.dual_level():
        kl.neg(forward_ad.make_dual(x, x))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: kl.neg(x.requires_grad_()), "requires a gradient"),
        (lambda x: kl.neg(x.to_sparse()), "no strided memory"),
        (lambda x: kl.neg(freed(x)), "no strided memory"),
        (lambda x: kl.neg(torch.nested.nested_tensor([*x])), "no strided memory"),
        (lambda x: torch.vmap(kl.neg)(x[None]), "no strided memory"),
        (lambda x: torch.vmap(kl.neg)(torch.nested.nested_tensor([x, x])), "no strided memory"),
        (lambda x: torch.jit.trace(lambda y: kl.neg(y), x), "torch.jit.trace cannot record"),
        (lambda x: make_fx(lambda y: kl.neg(y))(x), "make_fx .* cannot record"),
        (lambda x: make_fx(lambda y: kl.neg(y), pre_dispatch=True)(x), "make_fx .* cannot record"),
        (with_a_tangent, "forward-mode tangent"),
    ],
)
def test_what_is_refused_is_still_refused(warm, x, call, words):
    warm(lambda: kl.neg(x))
    with pytest.raises(kl.KernloomError, match=f"neg: x: .*{words}"):
        call(x)


def test_gradients_that_are_turned_on_are_noticed(warm, x):
    weight = torch.nn.Parameter(x)
    with torch.no_grad():
        assert_equal(warm(lambda: kl.neg(weight)), [-x])
    with pytest.raises(ValueError, match="neg: x: the tensor requires a gradient"):
        kl.neg(weight)
