"""Random numbers against a NumPy Philox4x32-10, and against the distributions that they claim."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import kernloom as kl
from tests.numerics import FLOATS, NUMPY, assert_close, assert_same, every_value, exact, round_to
from tests.sampling import sample, without_emulator

NAMES = ["random_bits", "uniform", "normal", "bernoulli"]
SEED = 0xFEDCBA9876543210
COUNT, MILLION = 4096, 1 << 20
EPS = float(np.finfo(np.float32).eps)

# Where seed 0 has the words 0 and 0xffffffff, found by search.
LOWEST, HIGHEST = 5_992_377_491, 6_153_212_237

# Random123's known answers: counter, key and result.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def philox(counter, key):
    (a, b, c, d), (k0, k1) = np.array(np.broadcast_arrays(*counter), np.uint64), key
    word = np.uint64(2**32)
    for _ in range(10):
        high0, low0 = divmod(a * np.uint64(0xD2511F53), word)
        high1, low1 = divmod(c * np.uint64(0xCD9E8D57), word)
        a, b, c, d = high1 ^ b ^ np.uint64(k0), low1, high0 ^ d ^ np.uint64(k1), low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return np.stack([a, b, c, d], -1).astype(np.uint32)


def words(shape, seed, offset=0):
    count, (first, skip) = int(np.prod(shape)), divmod(offset, 4)
    high, low = divmod(first + np.arange(count // 4 + 2, dtype=np.int64), 2**32)
    blocks = philox((low, high, 0, 0), (seed % 2**32, seed >> 32))
    return blocks.ravel()[skip : skip + count].reshape(shape)


def unit_uniform(shape, seed, offset=0):
    return (words(shape, seed, offset) >> 8) * 2.0**-24


def draw(backend, name, shape, *args, **kwargs):
    """`like` gives only the kind and the device, so its shape and dtype are not the result's."""
    return backend.call(getattr(kl, name), shape, *args, like=np.zeros(3, np.int8), **kwargs)


def draw_extremes(backend, name, *args, **kwargs):
    """What the words 0 and 0xffffffff give."""
    return [
        draw(backend, name, (COUNT,), *args, seed=0, offset=at - at % 4, **kwargs)[at % 4]
        for at in (LOWEST, HIGHEST)
    ]


def test_the_reference_gives_the_known_answers():
    for counter, key, result in KNOWN_ANSWERS:
        assert philox(counter, key).tolist() == result
    assert [words((), 0, at) for at in (LOWEST, HIGHEST)] == [0, 2**32 - 1]


def test_the_first_block_is_the_known_answer(backend):
    assert draw(backend, "random_bits", (COUNT,), seed=0)[:4].tolist() == KNOWN_ANSWERS[0][2]


@pytest.mark.parametrize("seed", [1, 2**32, SEED, 2**64 - 1])
def test_bits_at_any_offset(backend, seed):
    """The low word of the counter carries at 2^34."""
    for offset in (0, 1, 2, 3, 2**32 - 7, 2**34 - 8, 2**34 - 1001, 2**63 - 2, 2**64 - COUNT):
        result = draw(backend, "random_bits", (COUNT,), seed=seed, offset=offset)
        assert_same(result, words(COUNT, seed, offset))


@without_emulator
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (7,), (5, 3, 67)])
def test_elements_are_counted_in_row_major_order(backend, shape):
    assert_same(draw(backend, "random_bits", shape, seed=SEED, offset=3), words(shape, SEED, 3))


def test_uniform(backend):
    """These bounds are exact in every dtype, and the fma is exact in f64."""
    narrow = [name for name in FLOATS if name != "f64"]
    for dtype in sample(backend, narrow, ["f32", "f16", "bf16", "f8e4m3"], ["f32", "bf16"]):
        for low, high in ((0, 1), (-3, 7), (-6, -5)):
            single = (unit_uniform(COUNT, SEED, 5) * (high - low) + low).astype(np.float32)
            below = np.nextafter(np.float32(high), np.float32(low))
            if dtype != "f32":
                values = exact(every_value(NUMPY[dtype]))
                below = values[values < high].max()
            expected = np.minimum(round_to(exact(single), NUMPY[dtype]), below)
            result = draw(backend, "uniform", (COUNT,), low, high, seed=SEED, offset=5, dtype=dtype)
            assert_same(result, expected.astype(np.float64).astype(NUMPY[dtype]))


def test_uniform_stays_inside_bounds_that_the_dtype_lacks(backend):
    for dtype in sample(backend, FLOATS, ["f32", "f16", "bf16", "f64"], ["f32", "bf16"]):
        for low, high in ((0, 1), (0.1, 0.3), (0.7, 1.1), (-1.1, -0.7), (90, 128), (-1, 0)):
            least, most = map(float, draw_extremes(backend, "uniform", low, high, dtype=dtype))
            assert low <= least < most < high, dtype


@without_emulator
def test_uniform_between_equal_bounds(backend):
    assert_same(draw(backend, "uniform", (COUNT,), 2, 2, seed=0), np.full(COUNT, 2, np.float32))


@without_emulator
def test_f64_uniform_adds_random_low_bits(backend):
    result = draw(backend, "uniform", (MILLION,), seed=SEED, dtype="f64")
    high_bits, low_bits = np.divmod(result * 2**24, 1)
    assert_same(high_bits / 2**24, unit_uniform(MILLION, SEED))
    assert is_uniform(low_bits) and is_uniform(result * 2**32 % 1)
    assert is_uncorrelated(low_bits, result, range(-8, 9))


def quantile(word):
    return special.ndtri((word + 0.5) / 2**32)


def test_normal(backend):
    z = quantile(words(16 * COUNT, SEED, 6))
    for dtype in sample(backend, FLOATS, ["f32", "bf16", "f64"], ["f32"]):
        for mean, std in ((0, 1), (-3, 0.1), (5, 20), (1.5, 0)):
            result = draw(backend, "normal", z.shape, mean, std, seed=SEED, offset=6, dtype=dtype)
            rounding = 0 if (mean, std) == (0, 1) else EPS * (abs(mean) + abs(std * z))
            assert result.dtype == NUMPY[dtype]
            assert_close(result, mean + std * z, 2e-6 * std + rounding)


def test_normal_of_the_extreme_words(backend):
    result = np.array(draw_extremes(backend, "normal"))
    assert_close(result, quantile(np.array([0, 2**32 - 1])), 2e-6)


def test_bernoulli(backend):
    u = unit_uniform(COUNT, SEED, 7)
    for dtype in sample(backend, NUMPY, ["f32", "bool", "i64"], ["bool"]):
        for p in (0.5, 0.01, float(u[9]), float(u[9]) + 2**-24):
            result = draw(backend, "bernoulli", (COUNT,), p, seed=SEED, offset=7, dtype=dtype)
            assert_same(result, (u < p).astype(np.float32).astype(NUMPY[dtype]))


def test_bernoulli_at_its_endpoints(backend):
    for p, expected in ((0, [0, 0]), (1, [1, 1]), (1e-30, [1, 0]), (1 - 2**-24, [1, 0])):
        assert draw_extremes(backend, "bernoulli", p, dtype="bool") == expected


@without_emulator
@pytest.mark.parametrize("p_shape", [(64, 64), (64, 1)])
def test_bernoulli_of_an_array(backend, p_shape):
    p = np.random.default_rng(0).random(p_shape, np.float32)
    expected = unit_uniform((64, 64), SEED) < p
    assert_same(draw(backend, "bernoulli", (64, 64), p, seed=SEED), expected.astype(np.float32))


def test_defaults():
    u = unit_uniform(COUNT, 3)
    assert_same(kl.random_bits((COUNT,), seed=3), words(COUNT, 3))
    assert_same(kl.uniform((COUNT,), seed=3), u.astype(np.float32))
    assert_same(kl.bernoulli((COUNT,), seed=3), (u < 0.5).astype(np.float32))
    assert_close(kl.normal((COUNT,), seed=3), quantile(words(COUNT, 3)), 2e-6)
    result = kl.uniform((COUNT,), seed=3, like=torch.zeros(1, dtype=torch.float64))
    assert_same(result.numpy(), u.astype(np.float32))


@without_emulator
@pytest.mark.parametrize(("name", "dtype"), [*((name, None) for name in NAMES), ("uniform", "f64")])
def test_a_shard_is_a_slice_of_the_whole(backend, name, dtype):
    start = 2**34 - 100_000
    whole = draw(backend, name, (300_000,), seed=SEED, offset=start, dtype=dtype)
    for first, count in ((0, COUNT), (1, COUNT), (99_998, COUNT), (170_003, 129_997)):
        shard = draw(backend, name, (count,), seed=SEED, offset=start + first, dtype=dtype)
        assert_same(shard, whole[first : first + count])


@pytest.mark.parametrize("view", [lambda a: a[1::2, 2::3], lambda a: a.T], ids=["sliced", "T"])
def test_a_strided_out_is_filled_in_row_major_order(backend, view):
    expected = np.full((66, 70), -1, np.float32)
    memory = backend.put(expected.copy())
    out = view(memory)
    assert kl.uniform(seed=SEED, offset=1, out=out) is out
    view(expected)[...] = unit_uniform(tuple(out.shape), SEED, 1)
    assert_same(backend.get(memory), expected)


@without_emulator
def test_out_gives_the_dtype(backend):
    out = backend.put(np.zeros(COUNT, np.float16))
    kl.uniform((COUNT,), seed=SEED, out=out)
    assert_same(backend.get(out), draw(backend, "uniform", (COUNT,), seed=SEED, dtype="f16"))


def test_seed_and_offset_may_be_arrays(backend):
    cases = [
        (np.array([2**62 + 5], np.int64), np.array([2**34 - 3], np.int64)),
        (np.array(SEED, np.uint64), 2**63 + 1),
        (SEED, np.array([[9]], np.int32)),
    ]
    for seed, offset in sample(backend, cases, cases, cases[:1]):
        expected = words(COUNT, np.asarray(seed).item(), np.asarray(offset).item())
        assert_same(draw(backend, "random_bits", (COUNT,), seed=seed, offset=offset), expected)


def is_uniform(u):
    return stats.kstest(u, "uniform").pvalue > 1e-3


def has_rate(events, p):
    return stats.binomtest(int(events.sum()), events.size, p).pvalue > 1e-4


def is_normal(z):
    """The Kolmogorov-Smirnov test barely sees the tails, so they are counted too."""
    tails = [has_rate(side * z > 3.5, special.ndtr(-3.5)) for side in (1, -1)]
    return is_uniform(special.ndtr(z.astype(np.float64))) and all(tails)


def has_fair_bits(bits):
    return all(has_rate(bits >> place & 1, 0.5) for place in range(32))


def is_uncorrelated(a, b, lags):
    a, b = (stats.zscore(values.astype(np.float64)) for values in (a, b))
    return all(abs((a * np.roll(b, lag)).mean()) < 0.005 for lag in lags)


@without_emulator
def test_bits_are_fair(backend):
    bits = draw(backend, "random_bits", (MILLION,), seed=1)
    assert has_fair_bits(bits)
    bits[::100] |= 1 << 17
    assert not has_fair_bits(bits)


@without_emulator
def test_uniform_is_uniform(backend):
    u = draw(backend, "uniform", (MILLION,), seed=2)
    assert is_uniform(u)
    assert not is_uniform(u**1.01)


@without_emulator
def test_normal_is_normal(backend):
    z = draw(backend, "normal", (MILLION,), seed=3)
    assert is_normal(z)
    assert not any(is_normal(biased) for biased in (z + 0.01, z * 1.02, z.clip(-3.5, None)))


@without_emulator
@pytest.mark.parametrize("p", [0.05, 0.5, 0.9])
def test_bernoulli_has_its_rate(backend, p):
    assert has_rate(draw(backend, "bernoulli", (MILLION,), p, seed=4), p)
    assert not has_rate(draw(backend, "bernoulli", (MILLION,), p + 0.004, seed=4), p)


@without_emulator
def test_draws_and_seeds_are_uncorrelated(backend):
    u, other = (draw(backend, "uniform", (MILLION,), seed=seed) for seed in (0, 1))
    assert is_uncorrelated(u, u, range(1, 65)) and is_uncorrelated(u, other, range(-4, 5))
    u[32::64] = u[::64]
    assert not is_uncorrelated(u, u, range(1, 65))


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_graph_replays_with_new_seeds_and_offsets(name):
    kernel = getattr(kl, name)
    seed, offset = (torch.zeros(1, dtype=torch.int64, device="cuda") for _ in range(2))
    out = kernel((COUNT,), seed=seed, offset=offset, like=seed)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(seed=seed, offset=offset, out=out)
    for new_seed, new_offset in ((5, 0), (5, 3), (2**40, 2**34 - 2)):
        seed.fill_(new_seed)
        offset.fill_(new_offset)
        graph.replay()
        expected = kernel((COUNT,), seed=new_seed, offset=new_offset, like=seed)
        assert_same(out.cpu().numpy(), expected.cpu().numpy())


@pytest.mark.parametrize("backend", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize(
    ("name", "args", "dtype"),
    [
        ("random_bits", (), "u32"),
        ("bernoulli", (0.3,), "bool"),
        *(("uniform", (-0.7, 1.9), dtype) for dtype in ("f16", "bf16", "f32", "f64")),
    ],
)
def test_the_gpu_equals_the_cpu(backend, name, args, dtype):
    shape, options = (MILLION + 3,), {"seed": SEED, "offset": 2**34 - 5, "dtype": dtype}
    expected = getattr(kl, name)(shape, *args, **options)
    assert_same(draw(backend, name, shape, *args, **options), expected)


OUT = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("call", "built_in", "message"),
    [
        (lambda: kl.bernoulli((4,), 1.5, seed=0), ValueError, r"bernoulli: .*\bp\b"),
        (lambda: kl.bernoulli((4,), -0.1, seed=0), ValueError, r"bernoulli: .*\bp\b"),
        (lambda: kl.bernoulli((4,), np.nan, seed=0), ValueError, r"bernoulli: .*\bp\b"),
        (lambda: kl.bernoulli((3,), OUT, seed=0), ValueError, r"bernoulli: .*\bp\b"),
        (lambda: kl.bernoulli((1,), OUT, seed=0), ValueError, r"bernoulli: .*\bp\b"),
        (lambda: kl.normal((4,), 0, -1, seed=0), ValueError, "normal: .*std"),
        (lambda: kl.uniform((4,), 2, 1, seed=0), ValueError, "uniform: .*high"),
        (lambda: kl.uniform((4,), seed=-1), ValueError, "uniform: .*seed"),
        (lambda: kl.uniform((4,), seed=2**64), ValueError, "uniform: .*seed"),
        (lambda: kl.uniform((4,), seed=0, offset=-1), ValueError, "uniform: .*offset"),
        (lambda: kl.uniform((4,), seed=0, offset=2**64), ValueError, "uniform: .*offset"),
        (lambda: kl.uniform((4,), seed=np.arange(2)), ValueError, "uniform: .*seed"),
        (lambda: kl.uniform((4,), seed=1.5), (TypeError, ValueError), "uniform: .*seed"),
        (lambda: kl.uniform((4,), seed=OUT[:1]), (TypeError, ValueError), "uniform: .*seed"),
        (lambda: kl.uniform(seed=0), (TypeError, ValueError), "uniform: .*shape"),
        (lambda: kl.uniform((2, -1), seed=0), ValueError, "uniform: .*shape"),
        (lambda: kl.uniform((5,), seed=0, out=OUT), ValueError, "uniform: out"),
        (lambda: kl.uniform(seed=0, dtype="f16", out=OUT), TypeError, "uniform: out"),
        (lambda: kl.normal((4,), seed=0, dtype="i32"), TypeError, "normal: .*i32"),
        (lambda: kl.random_bits(seed=0, out=OUT), TypeError, "random_bits: .*u32"),
    ],
)
def test_errors(call, built_in, message):
    with pytest.raises(built_in, match=message) as caught:
        call()
    assert isinstance(caught.value, kl.KernloomError)
