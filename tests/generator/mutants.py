"""Makes mistakes and odd choices in the built-in specs and the examples."""

import copy
import keyword
import math
import re
from functools import cache

import yaml

from kernloom.generator import documents
from kernloom.generator.tables import BUILT_IN
from tests.backends import ROOT

WORD = re.compile(r"\b[A-Za-z_]\w*")
TOKEN = re.compile(r"\w+(?:\.\d+)?|[-+*/%<>=!&|^~]+|\S")

NUMBERS = [
    *(0, 1, -1, 2, 3, 16, 17, -17, 64, 255, 256, 2**31 - 1, 2**31, -(2**31), 2**37, 2**63),
    *(-(2**63), 2**64 - 1, 2**64, 10**39, 0.0, -0.0, 1.0, 0.1, 1e39, 5e-324, 1e308),
    *(math.inf, -math.inf, math.nan, True, False),
]
TEXTS = [
    *("", " ", "\n", "*/", "/* x", '"', "'", '"""', "\\", "a\\\n#error", "??/", "{{ x }}", "{0}"),
    *(
        "%s",
        "é",
        "\uff58",
        "x\u200b",
        "\u202ex",
        "\U0001f600",
        "\0",
        "\x85",
        "\u2028",
        "\x0c",
        "1x",
    ),
    *("a b", "a.b", "a-b", "_", "__x", "x" * 64, "x" * 65, "// ==== f", "kl::family_x", "[key]"),
]
CONTAINERS = [None, [], {}, [None], [[]], [{}], {"x": None}, {"x": {}}, ["x", "x"], [1, 2], [0.5]]
SYNTAX = [
    *"\n\t :-,[]{}&*!|>'\"#%?@`\\\ufeff\xa0",
    *("\n---\n", "\n...\n", "&a ", "*a", "<<: ", "!!str ", "!!int ", "!x ", "? ", "|+\n", ">-\n"),
    *('"\\ud800"', '"\\U00110000"', "%YAML 1.1\n---\n", "%TAG ! x\n", "0x", "1e", "_", ".inf", "~"),
    "!%ff ",
]
STATEMENTS = ['assert {0} > 0, "{1}"', "{0} = {0}[0]", "{0}[0] = 1", "{0} += random_bits()"]
STATEMENTS += ["{0} = sum({0})", "{0} = index()", "{0} = {0} > 0", "{0} = 1", "{0} = {0}, {0}"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "&", "<<", "<", "==", ",", "=", "is", "and"]


@cache
def originals():
    paths = sorted([*BUILT_IN.glob("*.yaml"), *(ROOT / "examples").glob("*.yaml")])
    return [documents.read(path) for path in paths]


@cache
def names():
    """Those that mean something to Python, to the device code, or to the generated files."""
    files = [*(ROOT / "runtime" / "include").glob("*.cuh"), *(ROOT / "generated").glob("*.py")]
    files += (ROOT / "generated" / "cuda").glob("*.cu")
    words = {word for file in files for word in WORD.findall(file.read_text(encoding="utf-8"))}
    return sorted(words)


@cache
def arguments():
    """Those that patterns add, and that bodies predefine."""
    own = "dim keepdim acc dtype k largest tf32 mask scale causal window seed offset like shape"
    predefined = "T score extent size index pi f32 weight q self kernel block format key query"
    return [*own.split(), *predefined.split(), *keyword.kwlist[:8], *keyword.softkwlist]


def places(data):
    """Every container in the data, with each of its keys."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from places(value)


@cache
def entries():
    """Keys and values that are right somewhere."""
    found = [place for each in originals() for place in places(each.root.value["kernels"])]
    by_key = {}
    for parent, key in found:
        by_key.setdefault(key, []).append(parent[key])
    return by_key


def excerpt(rng):
    """One kernel of a family, after the others that it needs."""
    family = copy.deepcopy(rng.choice(originals()).root.value)
    kernels = family["kernels"]
    needed = [rng.choice(list(kernels))]
    for name in needed:
        words = {*WORD.findall(kernels[name]["body"]), *kernels[name].get("helpers", ())}
        needed += [other for other in kernels if other in words and other not in needed]
    return family | {"kernels": {name: kernels[name] for name in needed[::-1]}}


def any_name(rng):
    return rng.choice(rng.choice([names(), names(), arguments(), arguments(), TEXTS]))


def any_value(rng, key):
    kinds = [NUMBERS, TEXTS, CONTAINERS, arguments(), *[entries().get(key, NUMBERS)] * 3]
    return copy.deepcopy(rng.choice(rng.choice(kinds)))


def last_kernel(family):
    return [*family["kernels"].values()][-1]


def replace_value(rng, family):
    parent, key = rng.choice(list(places(family)))
    parent[key] = any_value(rng, key)


def remove_or_repeat(rng, family):
    parent, key = rng.choice(list(places(family)))
    if isinstance(parent, list) and rng.random() < 0.5:
        parent.append(parent[key])
    else:
        del parent[key]


def add_key(rng, family):
    mappings = [parent for parent, _ in places(family) if isinstance(parent, dict)]
    key = str(rng.choice(list(entries())))
    rng.choice(mappings)[key] = any_value(rng, key)


def borrow_from_another_kernel(rng, family):
    key, value = rng.choice(list(last_kernel(excerpt(rng)).items()))
    kernel = last_kernel(family)
    is_joined = type(value) in (dict, list) and type(kernel.get(key)) is type(value)
    if is_joined and rng.random() < 0.7:
        value = kernel[key] | value if isinstance(value, dict) else kernel[key] + value
    kernel[key] = value


def add_argument(rng, family):
    kernel, name, number = last_kernel(family), any_name(rng), rng.choice(NUMBERS)
    dtype = rng.choice(["f16", "f32", "f64", "i8", "u64", "bool"])
    bounded = {"default": rng.choice([1, None]), rng.choice(["min", "max"]): number}
    section, value = rng.choice(
        [
            *(("params", each) for each in (number, {"default": number, "dtype": dtype}, bounded)),
            *(("options", each) for each in ([number], [any_name(rng)], True, "dtype")),
            ("inputs", rng.choice([None, dtype, "optional", "per_row", "optional integers"])),
            ("functions", None),
        ]
    )
    if section == "functions" or isinstance(kernel.get(section), list):
        kernel.setdefault(section, []).append(name if value is None else {name: value})
    else:
        kernel.setdefault(section, {})[name] = value


def add_case(rng, family):
    kernel = last_kernel(family)
    inputs = [each if isinstance(each, str) else next(iter(each)) for each in kernel["inputs"]]
    shape = [rng.choice([1, 3, 64, 4096]) for _ in range(rng.randrange(5))]
    setting = rng.choice([*arguments()[:13], *kernel.get("options", ()), *kernel.get("params", ())])
    shapes = {name: shape for name in inputs if rng.random() < 0.9}
    settings = {setting: any_value(rng, setting)} if rng.random() < 0.7 else {}
    kernel["cases"] = [{"shapes": shapes, "settings": settings}]


def edit_body(rng, family):
    kernel = last_kernel(family)
    body = kernel["body"]
    if rng.random() < 0.3:
        name, message = rng.choice(WORD.findall(body)), ascii(rng.choice(TEXTS))[1:-1]
        kernel["body"] = f"{rng.choice(STATEMENTS).format(name, message)}\n{body}"
        return
    start, end = rng.choice(list(TOKEN.finditer(body))).span()
    donor = last_kernel(excerpt(rng))["body"]
    kinds = [WORD.findall(body), WORD.findall(donor), OPERATORS, NUMBERS, TEXTS, arguments()]
    kernel["body"] = f"{body[:start]}{rng.choice(rng.choice(kinds))}{body[end:]}"


def rename(rng, family):
    """Everywhere, so that the spec still means the same."""
    text = " ".join(f"{name} {each['inputs']} {each['body']}" for name, each in kernels(family))
    old, new = rng.choice([family["family"], *WORD.findall(text)]), any_name(rng)

    def renamed(value):
        if isinstance(value, dict):
            return {
                renamed(key): item if key == "pattern" else renamed(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [renamed(item) for item in value]
        return re.sub(rf"\b{old}\b", lambda _: new, value) if isinstance(value, str) else value

    family.update(renamed(family))


def kernels(family):
    return family["kernels"].items()


def damage(rng, text):
    lines = text.splitlines(keepends=True)
    here, there = rng.randrange(len(lines)), rng.randrange(len(lines))
    match rng.randrange(5):
        case 0:
            lines.insert(there, lines[here])
        case 1:
            lines[here] = rng.choice(["", " ", "  ", "- "]) + lines[here][rng.randrange(3) :]
        case 2:
            lines[here] = lines[here].replace(":", ": &a", 1)
            lines[there] = rng.choice([lines[there].partition(":")[0], "    <<"]) + ": *a\n"
        case _:
            start = rng.randrange(len(lines[here]))
            rest = lines[here][start + rng.randrange(3) :]
            lines[here] = lines[here][:start] + rng.choice(SYNTAX) + rest
    return "".join(lines)


# Each of the first needs a spec that is still in shape; the others can follow anything.
CHANGES = [borrow_from_another_kernel, add_argument, add_case, edit_body, rename]
BLIND_CHANGES = [replace_value, replace_value, remove_or_repeat, add_key]


def mutant(rng):
    family = excerpt(rng)
    if rng.random() < 0.7:
        rng.choice(CHANGES)(rng, family)
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        rng.choice(BLIND_CHANGES)(rng, family)
    style = rng.choice([False, None, True])
    text = yaml.safe_dump(family, sort_keys=False, default_flow_style=style, allow_unicode=True)
    return damage(rng, text) if rng.random() < 0.2 else text
