"""What a body has besides its inputs' elements: indices, coordinates, random numbers, checks."""

import numpy as np
import pytest

import kernloom as kl
from tests.generator.support import kernel, only_problem
from tests.numerics import assert_close, assert_same, small_integers


@pytest.fixture
def load(write_spec):
    return lambda *args, **keys: kl.load(write_spec(kernel(*args, **keys))).f


def test_coordinates_and_sizes(backend, load):
    f = load("x + index(0) * 10000 + index(-1) * size(-2) + index() % 7")
    x = small_integers((3, 5, 12)).transpose(0, 2, 1)
    first, _, last = np.indices(x.shape)
    expected = x + first * 10000 + last * 12 + np.arange(x.size).reshape(x.shape) % 7
    assert_same(backend.call(f, x), expected.astype(np.float32))


def test_an_index_may_be_computed_and_come_from_another_lookup(backend, load):
    f = load("x[order[at + 1]] - x[0]", "[x, order: integers, at: integers]")
    x, order = small_integers((4, 9)), np.random.default_rng(0).integers(0, 9, (1, 6), np.int16)
    at = np.array([[0, 4, 2]], np.uint8)
    assert_same(backend.call(f, x, order, at), x[:, order[0, at[0] + 1]] - x[:, :1])


def test_an_input_that_is_read_at_an_index_is_not_overwritten_early(backend, load):
    f = load("x + x[size(0) - 1 - index(0)]", dim=0)
    x = small_integers((3000, 8))
    array = backend.put(x.copy())
    f(array, out=array)
    assert_same(backend.get(array), x + x[::-1])


def test_a_branch_that_is_not_taken_raises_nothing(backend, load):
    body = """if far:
        assert x > 100, "unreached"
        return x[100]
    return x - (x[index(-1) - 1] if index(-1) > 0 and x[index(-1) - 1] != 0 else 0)"""
    f = load(body.replace("\n    ", "\n"), options="{far: false}")
    x = small_integers((5, 24))
    assert_same(backend.call(f, x), np.diff(x, prepend=np.float32(0)))
    kl.synchronize()


def test_a_chain_of_comparisons_stops_at_its_first_false_link(backend, load):
    f = load("x * (0 < index(-1) <= x[index(-1) - 1])")
    x = small_integers((5, 24))
    before = np.pad(x, [(0, 0), (1, 0)], constant_values=-1)[:, :-1]
    assert_same(backend.call(f, x), x * (np.arange(24) <= before))
    kl.synchronize()


def test_a_computed_index_on_odd_rows(backend, load):
    """Vectors run on into the next row, where every operand starts afresh."""
    f = load("x[index(-1) + shift] * rows + columns + index(-2)", "[x, rows, columns, shift: i64]")
    x, rows, columns = small_integers((7, 15)), small_integers((7, 1), seed=1), small_integers(13)
    rest = columns + np.arange(7, dtype=np.float32)[:, None]
    arrays = [backend.put(each) for each in (x, rows, columns)]
    out = backend.put(np.empty((7, 13), np.float32))
    assert_same(backend.get(f(*arrays, 2, out=out)), x[:, 2:] * rows + rest)

    zeros = np.zeros_like(x)
    for shift, read in ((3, np.c_[x, zeros][:, 3:16]), (-1, np.c_[zeros, x][:, 14:27]), (2**32, 0)):
        with pytest.raises(IndexError, match="an index into x is out of range"):
            backend.call(lambda n: (f(*arrays, n, out=out), kl.synchronize()), shift)
        assert_same(backend.get(out), read * rows + rest)


def test_an_input_that_is_assigned_into_must_be_an_array(load):
    f = load("assert True, 'always'\nx[0] = x + v\nx", "[x, v]")
    assert_same(f(np.float32([1]), 2.0), np.float32([3]))
    with pytest.raises(TypeError, match="x is indexed, so it must be an array"):
        f(1.0, np.float32([1]))


def test_a_body_may_update_a_cache_and_give_another_result(backend, load):
    f = load("cache[slot] = 2 * x\nreturn x + 1, cache", "[x, slot: integers, cache]", dim=0)
    x, slot, cache = small_integers((2, 16)), np.array([[5], [1]]), small_integers((7, 16), seed=1)
    expected = cache.copy()
    expected[slot[:, 0]] = 2 * x
    other, updated = backend.call(f, x, slot, cache)
    assert_same(other, x + 1)
    assert_same(updated, expected)


def test_each_draw_is_independent_and_the_first_is_the_librarys(load):
    f = load("return x + uniform(), x + uniform(), x + normal(1, 2)")
    first, second, third = f(np.zeros(200_000, np.float32), seed=9, offset=2)
    assert_same(first, kl.uniform(200_000, seed=9, offset=2))
    assert np.abs(np.corrcoef([first, second, third]) - np.eye(3)).max() < 0.01
    assert_close(np.array([third.mean(), third.std()]), [1, 2], 0.02)


def test_an_assertion_that_fails_is_an_error_with_its_text(backend, load):
    message = 'x must be positive */ "really"'
    f = load(f"assert x > 0, {message!r}\nlog(x)")
    x = np.ones(1000, np.float32)
    assert_same(backend.call(f, x), 0 * x)
    x[999] = -1
    with pytest.raises(ValueError, match=r'^f: x must be positive \*/ "really"'):
        backend.call(f, x)
        kl.synchronize()
    kl.synchronize()


def test_numbers_are_held_to_their_bounds(load):
    f = load(
        "clamp(x, low, high)",
        params="{low: {default: 0.0, min: -1}, high: {default: 1.0, min: low}}",
    )
    x = np.float32([-3, 3])
    assert_same(f(x, -1.0, -1.0), np.float32([-1, -1]))
    with pytest.raises(ValueError, match=r"f: low must be at least -1, but is -2"):
        f(x, -2.0, 1.0)
    with pytest.raises(ValueError, match=r"f: high must be at least low, but is 0\.25"):
        f(x, 0.5, 0.25)


def test_bits_and_neighbouring_values(backend, load):
    f = load("return next_up(x, f16), from_bits(to_bits(x, f16) ^ 0x8000, f16)")
    x = np.arange(65536, dtype=np.uint16).view(np.float16)
    following, negated = backend.call(f, x)
    with np.errstate(all="ignore"):
        assert_same(following, np.nextafter(x, np.float16(np.inf)))
    assert_same(negated, -x)


def test_the_usual_softmax_takes_one_pass(load):
    one, two = (
        load(f"exp(x) / sum(exp(x - {shift}(x)))", pattern="row") for shift in ("max", "min")
    )
    x = np.zeros((4, 4096), np.float32)
    assert [kl.explain(f, x, variant="multi_cube").launches for f in (one, two)] == [3, 5]


def test_a_top_kernel_ranks_by_its_body(backend, load):
    x, weight = small_integers((5, 300)), small_integers(300, seed=1)
    values, places = backend.call(
        load("abs(x * weight)", "[x, weight]", pattern="top"), x, weight, 7
    )
    order = np.argsort(-abs(x * weight), 1, kind="stable")[:, :7]
    assert_same(places, order)
    assert_same(values, np.take_along_axis(abs(x * weight), order, 1))


def test_an_input_for_each_row_must_lack_the_row(load):
    f = load("sum(x) * scale", "[x, scale: per_row]", pattern="reduce", dim=-1)
    x, scale = small_integers((4, 4)), np.float32([1, 2, 3, 4])
    assert_same(f(x, scale), x.sum(1) * scale)
    assert_same(f(x, scale[None], 0), x.sum(0) * scale)
    with pytest.raises(ValueError, match=r"scale has an element for each row.*\(4, 4\)"):
        f(x, x)


@pytest.mark.parametrize(
    ("arguments", "key", "words"),
    [
        ({"body": "x[argmax(x)]", "pattern": "row"}, "body", "cannot depend on a fold"),
        ({"body": "x[0] = sum(x)\nx", "pattern": "row"}, "body", "only a map kernel's"),
        ({"body": "sum(x) + index()", "pattern": "reduce"}, "body", "`index()` outside a fold"),
        ({"body": "assert x > 0, 'no'\nsum(x)", "pattern": "row"}, "body", "only a map kernel can"),
        ({"body": "x + uniform()", "params": "{seed: 1}"}, "body", "need the name 'seed'"),
        ({"body": "x + uniform()", "functions": "[offset]"}, "body", "need the name 'offset'"),
        ({"body": "x[0] = 1\nx + 1"}, "body", "can only be returned"),
        ({"body": "x, x", "pattern": "top"}, "body", "gives one value"),
        ({"body": "x", "inputs": "[x, y: per_row]"}, "inputs.y", "has no rows"),
        ({"body": "x", "dim": 0}, "dim", "has no `dim`"),
        ({"body": "x", "params": "{a: {default: 1, min: b}}"}, "params.a.min", "no input or param"),
        ({"body": "x", "rule": "shape.contiguous"}, "rule", "only built-in kernels"),
    ],
)
def test_mistakes(write_spec, arguments, key, words):
    problem = only_problem(write_spec(kernel(**arguments)))
    assert problem.key == f"kernels.f.{key}"
    assert words in problem.message
