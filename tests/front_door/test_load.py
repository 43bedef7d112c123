import numpy as np
import pytest

import kernloom as kl
from tests.backends import run_python
from tests.generator.support import BLOCKS, kernel, snapshot

X = np.float32([[3, 4], [-5, 12]])


def test_a_file():
    blocks = kl.load(str(BLOCKS))
    assert blocks.leaky_gate(X, -X, slope=0.5).tolist() == [[-4.5, -8], [-25, -72]]
    assert blocks.l2_norm(X, dim=1).tolist() == [5, 13]
    with pytest.raises(AttributeError, match="did you mean 'l2_norm'"):
        blocks.l2norm  # noqa: B018


def test_a_folder_is_one_set_and_is_left_untouched(write_spec, tmp_path):
    write_spec(kernel("twice(x) + 1"))
    write_spec(kernel("x * 2", name="twice"), family="other").rename(tmp_path / "Other.YML")
    for litter in ("._mine.yaml", ".#mine.yaml", "mine.yaml~", "notes.txt"):
        (tmp_path / litter).write_bytes(b"\xff")
    before = snapshot(tmp_path)
    module = kl.load(tmp_path)
    assert module.__all__ == ["f", "twice"]
    np.testing.assert_array_equal(module.f(X), 2 * X + 1)
    assert snapshot(tmp_path) == before


def test_loading_an_edited_file_keeps_both_versions(write_spec):
    old, new = (kl.load(write_spec(kernel(body))) for body in ("x + 1", "x + 2"))
    np.testing.assert_array_equal(new.f(X), X + 2)
    np.testing.assert_array_equal(old.f(X), X + 1)


def test_a_path_may_start_at_home(write_spec, tmp_path, monkeypatch):
    write_spec(kernel("x"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert kl.load("~/mine.yaml").__all__ == ["f"]
    with pytest.raises(kl.SpecError, match="cannot be read"):
        kl.load("~no-such-user/mine.yaml")


@pytest.mark.parametrize(
    ("path", "features", "culprit"), [(3, None, "path"), (BLOCKS, 3, "features")]
)
def test_arguments_of_the_wrong_type(path, features, culprit):
    with pytest.raises(kl.KernloomError, match=f"load: {culprit} must"):
        kl.load(path, features=features)


def test_the_package_lists_its_names_and_suggests_them():
    name = max(kl.generated.__all__, key=len)  # of whichever kernels --features selects
    assert {"load", "SpecError", "explain", name} <= {*dir(kl)}
    with pytest.raises(AttributeError, match=f"did you mean '{name}'"):
        getattr(kl, f"{name}q")


def test_calling_a_kernel_imports_no_heavy_library():
    script = """
        import sys
        import kernloom as kl
        assert "numpy" not in sys.modules
        import numpy as np
        print(kl.add(np.float32([1, 2]), 1))
        print(sorted({"pydantic", "jinja2", "yaml", "click", "torch", "jax"} & {*sys.modules}))
    """
    assert run_python(script).splitlines() == ["[2. 3.]", "[]"]
