"""Writing a package to a folder."""

import errno
import itertools
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kernloom.generator import output
from kernloom.generator.export.folder import exported_files
from kernloom.generator.render import BANNER
from kernloom.runtime.errors import OutputError
from tests.backends import run_python
from tests.generator.support import BLOCKS, command, files_of, kernel, snapshot


@pytest.fixture
def out(tmp_path):
    return tmp_path / "deep" / "out"


def generate(specs, out, *more, exit_code=0):
    return command("generate", "--specs", specs, "--out", out, *more, exit_code=exit_code)


def test_output_depends_on_neither_hash_seed_nor_place(tmp_path):
    for name, seed in (("a", 1), ("b", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.yaml").write_bytes(BLOCKS.read_bytes())
        script = "from kernloom._cli import main; main(['generate', '--specs', '.'])"
        run_python(script, cwd=tmp_path / name, PYTHONHASHSEED=seed)
    first, second = (snapshot(tmp_path / name / "generated") for name in "ab")
    assert "cuda/blocks.cu" in first
    assert first == second


def test_unchanged_files_are_not_touched(write_spec, out):
    generate(write_spec(kernel("x")), out)
    before = (out / "__init__.py").stat()
    assert "1 kernel, 2 files changed" in generate(write_spec(kernel("-x")), out)
    after = (out / "__init__.py").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_stale_files_go_and_foreign_ones_stay(write_spec, out):
    generate(write_spec(kernel("x"), family="old"), out)
    foreign = {"notes.py": b"# mine\n", "cuda/hand.cu": b"", "data.txt": b"\xff"}
    for name, content in foreign.items():
        (out / name).write_bytes(content)
    generate(write_spec(kernel("x"), family="new"), out)
    after = snapshot(out)
    assert after.keys() == {*foreign, "README.md", "__init__.py", "new.py", "cuda", "cuda/new.cu"}
    assert foreign.items() <= after.items()


@pytest.mark.parametrize("name", ["__init__.py", "README.md", "mine.py", "cuda/mine.cu", "cuda"])
def test_a_foreign_file_is_never_overwritten(write_spec, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("precious")
    before = snapshot(out)
    message = generate(write_spec(kernel("x")), out, exit_code=1)
    assert "nothing was written" in message
    assert name in message
    assert snapshot(out) == before


def test_out_cannot_be_a_file(write_spec):
    path = write_spec(kernel("x"))
    before = path.read_bytes()
    assert "nothing was written" in generate(path, path, exit_code=1)
    assert path.read_bytes() == before


def test_a_broken_spec_leaves_the_folder_as_it_was(write_spec, out):
    generate(write_spec(kernel("x")), out)
    before = snapshot(out)
    path = write_spec(kernel("-x") + kernel("y", name="g"))
    assert generate(path, out, exit_code=1).startswith(f"{path}:12: kernels.g.body: unknown name")
    assert snapshot(out) == before


@pytest.mark.parametrize("is_first", [True, False], ids=["new folder", "earlier output"])
@pytest.mark.parametrize(
    ("owner", "step", "failure", "raised"),
    [
        (Path, "write_bytes", OSError(errno.ENOSPC, "No space left on device"), OutputError),
        (os, "replace", OSError(errno.EACCES, "Permission denied"), OutputError),
        (os, "replace", KeyboardInterrupt(), KeyboardInterrupt),
    ],
    ids=["full disk", "locked file", "interrupt"],
)
def test_a_failure_at_any_step_changes_nothing(
    write_spec, tmp_path, out, monkeypatch, is_first, owner, step, failure, raised
):
    if not is_first:
        generate(write_spec(kernel("x"), family="old"), out)
    files = files_of(write_spec(kernel("x")))
    before, real = snapshot(tmp_path), getattr(owner, step)

    def fail_once_after(successes):
        calls = itertools.count()

        def stand_in(*arguments):
            if next(calls) == successes:
                raise failure
            return real(*arguments)

        return stand_in

    for successes in range(20):
        monkeypatch.setattr(owner, step, fail_once_after(successes))
        try:
            output.write(files, out)
            break
        except raised:
            assert snapshot(tmp_path) == before
    assert successes >= len(files)
    assert snapshot(out) == {"cuda": None, **{name: text.encode() for name, text in files.items()}}


def files_in(folder):
    """As `output.write` takes them."""
    found = snapshot(folder).items()
    return {name: content for name, content in found if content and not name.startswith(".")}


def package(version, *families):
    names = [name for each in families for name in (f"cuda/{each}.cu", f"{each}.py")]
    return {name: f"{BANNER} {version}".encode() for name in (*names, "__init__.py")}


def export(version, *families):
    contents = {"cubin": version.encode(), "ptx": f"{BANNER} {version}".encode()}
    return {f"f32/{each}.{kind}": contents[kind] for each in families for kind in contents}


def is_killed_at(step, work):
    """Does the work in a child, which is killed instead of making that rename."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    steps, real = itertools.count(), os.replace
    os.replace = lambda *paths: (
        signal.raise_signal(signal.SIGKILL) if next(steps) == step else real(*paths)
    )
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize(("files", "own"), [(package, []), (export, [exported_files])])
def test_a_kill_never_mixes_two_versions_and_the_next_run_recovers(out, files, own):
    old, new = files("old", "gone", "kept"), files("new", "kept", "added")
    for step in itertools.count():
        output.write(old, out, *own)
        if not is_killed_at(step, lambda: output.write(new, out, *own)):
            break
        left = files_in(out).items()
        assert left <= old.items() or left <= new.items()
        output.write(new, out, *own)
        assert {name: content for name, content in snapshot(out).items() if content} == new
        shutil.rmtree(out)
    assert step == len(old) + len(new)


def test_writers_at_once_take_turns(out):
    versions = [package(str(n), "shared", f"own{n}") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda files: output.write(files, out), versions * 4))
    assert files_in(out) in versions


def test_check_lists_what_is_out_of_date_and_writes_nothing(write_spec, out):
    path = write_spec(kernel("x"))
    assert "mine.py: missing" in generate(path, out, "--check", exit_code=1)
    assert not out.parent.exists()

    generate(path, out)
    wrapper = (out / "mine.py").read_bytes()
    (out / "mine.py").write_bytes(wrapper.replace(b"\n", b"\r\n"))  # as git checks out on Windows
    assert "up to date" in generate(path, out, "--check")

    (out / "old.py").write_bytes(wrapper)
    (out / "mine.py").write_bytes(wrapper + b"# edited\n")
    (out / "cuda" / "mine.cu").unlink()
    before = snapshot(out)
    listed = generate(path, out, "--check", exit_code=1).splitlines()[1:]
    assert sorted(listed) == ["  cuda/mine.cu: missing", "  mine.py: differs", "  old.py: stale"]
    assert snapshot(out) == before


def test_check_reports_a_folder_that_it_cannot_read(write_spec, tmp_path):
    path = write_spec(kernel("x"))
    assert "Error: " in generate(path, tmp_path / ("x" * 300), "--check", exit_code=1)


def test_bytecode_of_a_changed_module_is_dropped(write_spec, out):
    generate(write_spec(kernel("x + 1")), out)
    bytecode = out / "__pycache__" / "mine.cpython-311.pyc"
    bytecode.parent.mkdir()
    bytecode.touch()
    generate(write_spec(kernel("x + 2")), out)
    assert not bytecode.exists()
