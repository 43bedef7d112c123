import copy
import inspect
import io
import pickle

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.generator.support import kernel

X = np.float32([[3, 4], [-5, 12]])
CODES = {"format": "q8", "block": None, "shape": (2,), "dtype": "f32"}


def revived(value):
    return pickle.loads(pickle.dumps(value))


def test_a_built_in_kernel_is_pickled_by_its_public_name():
    for name in kl.generated.__all__ * inspect.isfunction(kl.add):  # not so with --features
        assert revived(getattr(kl, name)) is getattr(kl, name)
    assert b"generated" not in pickle.dumps(kl.add)


def test_a_loaded_kernel_outlives_its_files(write_spec, tmp_path):
    twice = kernel("x * 2", name="twice")
    files = write_spec(kernel("twice(x) + 1")), write_spec(twice, family="other")
    stored = pickle.dumps(kl.load(tmp_path, features="kernel-mine dtype-f32").f)
    for file in files:
        file.unlink()
    f = pickle.loads(stored)
    np.testing.assert_array_equal(f(X), 2 * X + 1)
    assert kl.explain(f, X).kernel == "f"
    assert list(inspect.signature(f).parameters) == ["x", "out", "variant"]
    with pytest.raises(kl.KernloomError, match="dtype-f16"):
        f(X.astype("float16"))


def test_a_loaded_module_and_its_kernels_stay_together(write_spec):
    mine = kl.load(write_spec(kernel("x + 1")))
    module, f = revived((mine, mine.f))
    assert module.f is f is revived(mine.f) is revived(f)
    assert copy.deepcopy([mine, mine.f]) == [mine, mine.f]


def test_unpickling_does_not_change_what_a_name_means(write_spec):
    stored = pickle.dumps(kl.load(write_spec(kernel("x + 10"))).f)
    current = kl.load(write_spec(kernel("x + 1")))
    old = pickle.loads(stored)
    assert kl.runtime.functions.function_of("f")._kernel is current.f._kernel is not old._kernel


def test_a_quantized_array_is_stored_as_its_fields():
    q = kl.Quantized(values=torch.tensor([3, 255]).byte(), scales=torch.tensor(0.5), **CODES)
    torch.save(q, file := io.BytesIO())
    with torch.serialization.safe_globals([kl.Quantized]):
        saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for each in (revived(q), copy.deepcopy(q), saved):
        assert each.values is not q.values
        assert {**vars(each), "values": each.values.tolist()} == {
            "values": [3, 255],
            "scales": 0.5,
            **CODES,
        }
    assert b"runtime" not in pickle.dumps(q)


def test_a_pickle_whose_fields_disagree_is_refused():
    q = kl.Quantized(values=np.uint8([3, 255]), scales=np.float32(0.5), **CODES)
    with pytest.raises(kl.KernloomError, match="values must have shape"):
        pickle.loads(pickle.dumps(q).replace(b"q8", b"q4"))
