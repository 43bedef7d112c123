"""Spec files as bytes and as YAML."""

import codecs
import inspect
import json
import math

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import kernloom as kl
from tests.generator.support import BLOCKS, files_of, kernel, only_problem, problems_of

SPEC = """\
version: 1
family: mine
dtypes: [f16, f32]
kernels:
  f:
    doc: Café ± 1.
    pattern: map
    inputs: [x]
    params: {eps: 0.00001}
    body: |
      y = x + eps
      return y * y
"""


def save(folder, content):
    path = folder / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


SAVED_FORMS = {
    "bom": SPEC.encode("utf-8-sig"),
    "crlf": SPEC.replace("\n", "\r\n"),
    "cr": SPEC.replace("\n", "\r"),
    "utf-16-le": codecs.BOM_UTF16_LE + SPEC.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + SPEC.encode("utf-16-be"),
    "utf-32": SPEC.encode("utf-32"),
    "no last newline": SPEC.rstrip(),
    "trailing spaces": SPEC.replace("\n", "  \n"),
    "document marks": f"%YAML 1.2\n---\n# a comment\n{SPEC}...\n",
    "empty second document": f"{SPEC}---\n",
    "other dtype spellings": SPEC.replace("[f16, f32]", "[F16, float32]"),
    "exponent without a dot": SPEC.replace("0.00001", "1e-5"),
    "long forms": SPEC.replace("[x]", "{x: {optional: false}}").replace(
        "0.00001", "{default: 1.0e-5}"
    ),
    "empty keys": f"{SPEC}    options:\n    aliases:\ndoc:\n",
    "json": json.dumps(yaml.safe_load(SPEC)),
    "sorted keys": yaml.safe_dump(yaml.safe_load(SPEC)),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_generate_identical_code(tmp_path, form):
    expected = files_of(save(tmp_path, SPEC))
    assert "Café ± 1." in expected["mine.py"]
    assert files_of(save(tmp_path, SAVED_FORMS[form])) == expected


DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(20))
UNREADABLE = {
    "cp1252": (SPEC.encode("cp1252"), 6, "save it as UTF-8"),
    "utf-16 without a bom": (SPEC.replace("é ±", "").encode("utf-16-le"), 1, "U+0000"),
    "control character": (SPEC.replace("Café", "\x1b"), 6, "U+001B"),
    "tab": (SPEC.replace("    pattern", "\tpattern"), 7, "indent with spaces"),
    "no-break space": (SPEC.replace("    pattern", "\xa0   pattern"), 7, "no-break space"),
    "no-break space after a key": (SPEC.replace("version: ", "version:\xa0"), 1, "no-break"),
    "markdown fence": (f"```yaml\n{SPEC}```\n", 1, "Markdown fence"),
    "colon in text": (SPEC.replace("Café", "Note: this"), 6, "quote text"),
    "open bracket": (SPEC.replace("[x]", "[x"), 9, "from line 8"),
    "empty": ("", 1, "start with `version: 1`"),
    "list": ("- a\n", 1, "a spec is a mapping"),
    "two documents": (f"{SPEC}---\n{SPEC}", 14, "its own file"),
    "python tag": (SPEC.replace("Café ± 1.", "!!python/name:os.getcwd ''"), 6, "tag"),
    "list as a key": (SPEC + "[a]: b\n", 13, "a key must be a plain name"),
    "merged number": (SPEC + "<<: 1\n", 13, "merges mappings only"),
    "unknown alias": (SPEC + "when: *gate\n", 13, "*gate names no finished anchor"),
    "circular alias": (SPEC + "when: &a {not: *a}\n", 13, "*a names no finished anchor"),
    "too large": (SPEC + "#" * 2**20, 1, "larger than 1 MiB"),
    "too deep": (SPEC + "when: " + "[" * 1000 + "]" * 1000, 13, "more than 32 deep"),
    "too deep by aliases": (
        f"a: &a {'[' * 20}{']' * 20}\nb: {'[' * 20}*a{']' * 20}",
        2,
        "more than 32 deep",
    ),
    "doubling aliases": (DOUBLING, 15, "more than 100,000 values"),
    "aliases of long text": (
        f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 100}]",
        2,
        "more than 100,000 values",
    ),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_unreadable_files(tmp_path, case):
    content, line, words = UNREADABLE[case]
    problem = only_problem(save(tmp_path, content))
    assert problem.line == line
    assert words in str(problem)


@pytest.mark.parametrize("name", ["absent.yaml", "x" * 5000, "."], ids=["absent", "long", "empty"])
def test_paths_without_specs(tmp_path, name):
    assert only_problem(tmp_path / name).suggestion == "check the path"


def test_plain_words_stay_words(write_spec):
    path = write_spec(
        kernel("no + on + off + yes", "[no, on, off]", params="{yes: 1}", options="{n: [off, on]}")
    )
    parameters = inspect.signature(kl.load(path).f).parameters
    assert list(parameters)[:5] == ["no", "on", "off", "yes", "n"]
    assert parameters["n"].default == "off"


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1e-5", 0.00001),
        ("1E3", 1000.0),
        (".5", 0.5),
        ("-2.", -2.0),
        ("010", 10),
        ("1_000", 1000),
        ("0xff", 255),
        ("-.inf", -math.inf),
        (".nan", math.nan),
        ("True", True),
        ("~", None),
    ],
)
def test_numbers(write_spec, text, number):
    f = kl.load(write_spec(kernel("x", params=f"{{p: {text}}}"))).f
    assert repr(inspect.signature(f).parameters["p"].default) == repr(number)


def test_a_repeated_key_names_both_lines(tmp_path):
    problem = only_problem(save(tmp_path, SPEC + "    pattern: reduce\n"))
    assert (problem.line, problem.key) == (13, "kernels.f.pattern")
    assert "first stands on line 7" in problem.message


def test_own_keys_beat_merged_ones_and_earlier_merges_later_ones(write_spec):
    path = write_spec(
        kernel("x", name="a", params="&a {block: 32, p: 1}")
        + kernel("x", name="b", params="&b {p: 2, q: 2}")
        + kernel("x", params="{<<: [*a, *b], block: 64}")
    )
    parameters = inspect.signature(kl.load(path).f).parameters
    assert [parameters[name].default for name in ("block", "p", "q")] == [64, 1, 2]


def test_lines_are_right_with_crlf_and_utf_16(tmp_path):
    text = SPEC.replace("y * y", "y * z").replace("\n", "\r\n")
    assert [problem.line for problem in problems_of(save(tmp_path, text.encode("utf-16")))] == [12]


@settings(max_examples=150)
@given(
    st.integers(0, len(BLOCKS.read_text())),
    st.integers(0, 12),
    st.text("\n\t :-,[]{}&*!|>'\"#%?<x1(", max_size=3),
)
def test_a_damaged_file_generates_or_gives_a_located_problem(tmp_path, start, length, inserted):
    whole = BLOCKS.read_text().replace("gelu", "tanh").replace("sigmoid", "exp")
    text = whole[:start] + inserted + whole[start + length :]
    try:
        assert "__init__.py" in files_of(save(tmp_path, text))
    except kl.SpecError as error:
        for problem in error.problems:
            assert 1 <= problem.line <= text.count("\n") + 1
            assert problem.suggestion
