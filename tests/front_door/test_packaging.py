import zipfile

import pytest

from tests.backends import ROOT, run_python
from tests.generator.support import BLOCKS


def test_the_wheel_runs_and_generates_outside_the_checkout(tmp_path, monkeypatch):
    build = pytest.importorskip("hatchling.build")
    monkeypatch.chdir(ROOT)
    site = tmp_path / "site"
    with zipfile.ZipFile(tmp_path / build.build_wheel(str(tmp_path))) as wheel:
        names = wheel.namelist()
        wheel.extractall(site)
    assert len(names) == len({*names})
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"kernloom"}
    assert "kernloom/py.typed" in names
    assert not [name for name in names if "__pycache__" in name]

    script = f"""
        import sys
        import numpy as np
        import kernloom as kl
        from kernloom._cli import main

        print(kl.add(np.float32([1, 2]), 1))
        main(["generate", "--specs", {str(BLOCKS)!r}, "--out", "mine"], standalone_mode=False)
        import mine
        print(mine.l2_norm(np.float32([3, 4])))
        files = [m.__file__ for name, m in sys.modules.items() if name.startswith("kernloom")]
        print([file for file in files if not file.startswith({str(site)!r})])
    """
    printed = run_python(script, cwd=tmp_path, PYTHONPATH=site).splitlines()
    assert printed[0] == "[2. 3.]"
    assert printed[2:] == ["5.0", "[]"]
