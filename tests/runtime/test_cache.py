import errno
import logging
import os

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime.backends import cache
from tests.backends import output_of, run_python, start_python

CALL = """
    import logging, numpy, kernloom
    logging.basicConfig(level="INFO")
    print(kernloom.neg(numpy.float32([1, 2])))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNLOOM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(ingredient, payload=b"built"):
    return cache.fetch("test", ".bin", [ingredient], lambda: payload)


def test_a_second_process_compiles_nothing_unless_the_entry_is_cut(folder):
    assert "compiled neg" in run_python(CALL)
    assert run_python(CALL) == "[-1. -2.]\n"
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:5000])
    printed = run_python(CALL)
    assert "is damaged" in printed
    assert printed.endswith("[-1. -2.]\n")
    assert run_python(CALL) == "[-1. -2.]\n"


def test_eight_processes_share_an_empty_cache(folder):
    for printed in [output_of(process) for process in [start_python(CALL) for _ in range(8)]]:
        assert printed.endswith("[-1. -2.]\n")
        assert "damaged" not in printed
    assert len(list(folder.iterdir())) == 1


def test_entries_are_keyed_by_content_and_private(folder):
    assert [fetch("a", b"1"), fetch("a", b"2"), fetch("b", b"3")] == [b"1", b"1", b"3"]
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


def test_an_entry_under_anothers_name_is_not_trusted(folder):
    fetch("a", b"1"), fetch("b", b"2")
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    assert (fetch("a", b"3"), fetch("b", b"4")) == (b"3", b"4")


def test_a_folder_that_others_can_write_is_not_read(folder):
    fetch("a", b"planted")
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="others can write to it"):
        assert fetch("a") == b"built"


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file")
    with pytest.warns(RuntimeWarning, match="cannot be created.*KERNLOOM_CACHE_DIR"):
        assert fetch("a") == b"built"


@pytest.mark.parametrize(
    ("step", "code"), [("tempfile.mkstemp", errno.EROFS), ("os.replace", errno.ENOSPC)]
)
def test_a_read_only_or_full_folder(folder, monkeypatch, step, code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(step, fail)
    with pytest.warns(RuntimeWarning, match=os.strerror(code)):
        assert fetch("a") == b"built"
    assert not list(folder.iterdir())


def test_pruning_drops_the_least_recently_used_and_spares_other_files(folder):
    for name in "abc":
        fetch(name, bytes(1000))
    (folder / "notes.txt").write_bytes(bytes(5000))
    entries = cache.entries()
    for age, entry in enumerate(entries):
        os.utime(entry, (1000 - age, 1000 - age))
    cache.prune(2500)
    assert sorted(folder.iterdir()) == [*entries[:2], folder / "notes.txt"]


def test_new_sizes_and_params_compile_nothing(folder, write_spec, caplog):
    spec = write_spec("shift: {pattern: map, inputs: [x], params: {by: 1.0}, body: x + by}")
    shift = kl.load(spec).shift
    with caplog.at_level(logging.INFO, "kernloom"):
        for size in (100, 1000, 1001):
            assert shift(np.zeros(size, np.float32), by=size).tolist() == [size] * size
    assert len(caplog.records) == 1
