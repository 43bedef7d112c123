"""Every variant and tiling of attention, on scores and values that strain an online softmax."""

import re
from math import prod

import ml_dtypes
import numpy as np
import pytest

import kernloom as kl
from benchmarks.calibration import Heads
from kernloom.generator.tables import BUILT_IN
from kernloom.runtime import tuning
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.device import H100, like_h100
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.inspection import record_of
from kernloom.runtime.layout import dense_view
from kernloom.runtime.patterns.attention import choice
from kernloom.runtime.patterns.attention.blueprint import Part
from kernloom.runtime.plan import Request
from kernloom.runtime.tuning import tuner
from tests.attention import GPU_VARIANTS, arrays, assert_close, check, forcing
from tests.backends import HAS_GPU, SANITIZING, count_changes
from tests.generator.support import skip_without_nvrtc
from tests.sampling import gpu_and, in_turn

DTYPE_OF = dict.fromkeys(GPU_VARIANTS, "bf16") | {"f64_mma": "f32"}
STRAINED = [
    *((variant, "bf16", False) for variant in GPU_VARIANTS),
    ("specialized", "f16", True),
    ("unit", "f32", True),
    ("f64_mma", "f32", False),
]
if HAS_GPU:
    STRAINED = [
        (variant, dtype, is_split)
        for variant in GPU_VARIANTS
        for dtype in ("bf16", "f16", "f32")[: 2 + (variant == "unit")]
        for is_split in (False, True)
    ]
    STRAINED += [("f64_mma", "f32", is_split) for is_split in (False, True)]


def strains(dtype):
    """Keys are visited last to first, so peaks that rise are at the start."""
    q, k, v = arrays(dtype, 1, 1, 40, 700, 32)
    wide, like = q.astype(np.float32), lambda values: values.astype(q.dtype)
    ramp = np.linspace(8, 0, 700)[:, None]
    largest = float(ml_dtypes.finfo(q.dtype).max)
    for spread in (4, 16, 64):
        yield like(wide * spread), k, v
    yield like(wide + 3), like(k - np.float32(3)), v  # every score far below 0
    yield like(abs(wide)), like(k + ramp), v
    yield like(abs(wide)), like(k - ramp), v
    yield q, k, like(np.sign(v + np.float32(2)) * largest / 2)
    yield like(abs(wide)), like(k + ramp), like(v * np.float32(largest / 8))
    if dtype != "f16":
        yield like(wide * 4), k, like(v * np.float32(1e-30))


def run_strained(backend, variant, dtype):
    for q, k, v in strains(dtype):
        check(backend, q, k, v, variant=variant)

    # One key outweighs the rest by far, and its value must come through.
    q, k, v = arrays(dtype, 1, 1, 40, 700, 32)
    q[..., 0], k[..., 0] = 4, 0
    for height in (20, 24, 30, 60):
        k[:, :, 5, 0] = height
        check(backend, q, k, v, variant=variant)

    # Scores whose last place is far above 1, which PyTorch's 16 bits cannot tell apart or hold.
    huge = 60_000 if dtype == "f16" else 1e18
    q[...], k[...] = 0, 0
    q[..., 0], k[..., 0], k[:, :, [5, 600], 0] = huge, huge / 2, huge
    pair = v[:, :, [5, 600]].astype(np.float64).mean(2, keepdims=True).astype(v.dtype)
    result = backend.call(kl.attention, q, k, v, variant=variant)
    np.testing.assert_array_equal(result, np.broadcast_to(pair, result.shape))


@gpu_and("emulator")
@pytest.mark.parametrize(("variant", "dtype", "is_split"), STRAINED)
def test_any_finite_input(backend, monkeypatch, variant, dtype, is_split):
    forcing(monkeypatch, lambda each: (each.splits > 1) == is_split)
    run_strained(backend, variant, dtype)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_any_finite_input_on_the_cpu(backend, dtype):
    run_strained(backend, "blocked", dtype)


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("variant", [None, "unit"][: 1 + HAS_GPU])
def test_light_keys_count_after_a_heavy_one(backend, monkeypatch, is_split, variant):
    """In f32, each block of them adds less than the last place of the sum so far."""
    forcing(monkeypatch, lambda each: backend.name == "cpu" or (each.splits > 1) == is_split)
    q, k, v = arrays("f32", 1, 1, 16, 4096 if backend.name == "emulator" else 65536, 32)
    q[..., 0], k[..., 0], k[:, :, -1, 0] = 32**0.5, 0, 21
    check(backend, q, k, v, variant=variant)
    check(backend, q, k[:, :, ::-1].copy(), v + 3, variant=variant)


@gpu_and("emulator")
@pytest.mark.parametrize("variant", GPU_VARIANTS)
@pytest.mark.parametrize("is_split", in_turn([True, False], 0))
def test_wholly_hidden_blocks(backend, monkeypatch, variant, is_split):
    """Each row has its own run of keys, beside which the mask is as low as it can be."""
    forcing(monkeypatch, lambda each: (each.splits > 1) == is_split)
    q, k, v = arrays("bf16", 2, 3, 30, 601, 20, key_heads=1, value_size=24)
    first = np.arange(30)[:, None] * 20
    is_kept = (np.arange(601) >= first) & (np.arange(601) < first + 1 + np.arange(30)[:, None] ** 2)
    lengths = np.array([601, 590])
    k[1, :, 590:] = v[1, :, 590:] = np.nan
    for low in (-np.inf, ml_dtypes.finfo(q.dtype).min, -1e4):
        mask = np.where(is_kept, np.float32(-300), np.float32(low)).astype(q.dtype)[None, None]
        mask[:, :, 7] = -np.inf
        settings = {"mask": mask, "kv_lengths": lengths, "variant": variant}
        check(backend, q, k, v, **settings)
        check(backend, q, k, v, window=(300, 4), **settings)


def planned(dtype, shape, device=H100, tiling=None, **settings):
    batch, heads, key_heads, queries, keys, size = shape
    cache = dense_view(DTYPES[dtype], (batch, key_heads, keys, size))
    inputs = (dense_view(DTYPES[dtype], (batch, heads, queries, size)), cache, cache, *[None] * 3)
    defaults = {"variant": None, "causal": False, "scale": None, "window": None}
    settings = defaults | {"return_lse": False} | settings
    return plan_untuned(
        record_of(kl.attention), Request(inputs, settings, None, device, tiling=tiling)
    )


def _tilings():
    """Each variant's, without the number of stages, heads or splits."""
    cases = []
    for variant, dtype in DTYPE_OF.items():
        for size in (64, 128, 256) if HAS_GPU else (32,):
            names = planned(dtype, (1, 2, 2, 420, 470, size), variant=variant).tilings
            plain = sorted({name for name in names if "splits" not in name})
            step = 1 if HAS_GPU else 3 if variant == "specialized" else len(plain)
            cases += [(variant, size, name) for name in plain[::step]]
    return cases


@gpu_and("emulator")
@pytest.mark.parametrize(("variant", "size", "name"), _tilings())
def test_every_tiling(backend, monkeypatch, variant, size, name):
    forcing(monkeypatch, lambda each: each.name == name)
    q, k, v = arrays(DTYPE_OF[variant], 1, 2, 420, 470, size)
    check(backend, q, k, v, causal="bottom_right", window=(150, 0), variant=variant)
    check(backend, k, q, q, causal="bottom_right", variant=variant)


@gpu_and("emulator")
@pytest.mark.parametrize("rows", in_turn([192, 64, 128, 256], 0))
@pytest.mark.parametrize("pack", in_turn([3, 1], 0))
def test_blocks_that_draw_many_tiles_give_the_same_bits(backend, monkeypatch, rows, pack):
    forcing(monkeypatch, lambda each: (each.tiling.rows, each.pack, each.splits) == (rows, pack, 1))
    batch = 200 if backend.name == "gpu" else 70
    q, k, v = arrays("f16", batch, 3, 130, 130, 16, key_heads=1)
    lengths = np.random.default_rng(0).integers(0, 131, batch)
    lengths[8:] *= backend.name == "gpu"  # which keeps the emulator quick
    settings = {"causal": True, "kv_lengths": backend.put(lengths), "variant": "specialized"}
    given = [*map(backend.put, (q, k, v))]
    assert kl.explain(kl.attention, *given, **settings).launches == 2
    first = kl.attention(*given, **settings)
    assert_close(backend.get(first), q, k, v, causal=True, kv_lengths=lengths)
    if backend.name == "gpu":
        assert count_changes(lambda: kl.attention(*given, **settings), first) == 0


@gpu_and("emulator")
@pytest.mark.parametrize("pack", [1, 2, 3])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("waves", in_turn([1, 2], 0))
def test_the_last_packs_are_tiled_in_their_own_way(backend, monkeypatch, pack, causal, waves):
    """Planned for a small device, on which few heads make several waves."""
    q, k, v = arrays("bf16", 3, pack, 430 // pack, 430 // pack, 16, key_heads=1)
    q, k, v = (np.concatenate([each] * waves) for each in (q, k, v))
    small = {"multiprocessors": 4 if causal else 5, "cache_bytes": 0}
    rank = choice.rank
    monkeypatch.setattr(
        choice,
        "rank",
        lambda problem, *rest: rank(
            problem._replace(device=problem.device._replace(**small)), *rest
        ),
    )
    forcing(
        monkeypatch,
        lambda each: (
            (each.tiling.rows, each.pack, each.splits) == (192, pack, 1)
            and 0 < each.tail.packs < each.packs + causal
            and each.tail.is_longest_first == causal
        ),
    )
    check(backend, q, k, v, causal=causal, variant="specialized")


PROMPT, DECODING = (4, 16, 16, 4096, 4096, 128), (1, 32, 8, 1, 8192, 128)


def test_the_default_suits_the_device():
    assert planned("bf16", PROMPT).variant == planned("f16", DECODING).variant == "specialized"
    assert planned("f32", PROMPT).variant == "f64_mma"
    assert planned("f32", PROMPT, like_h100("sm_89")).variant == "unit"
    assert planned("f32", PROMPT, like_h100("sm_89"), variant="f64_mma").variant == "f64_mma"
    with pytest.raises(ValueError, match="only f32"):
        planned("bf16", PROMPT, variant="f64_mma")
    assert planned("bf16", PROMPT, like_h100("sm_80")).variant in ("mma", "multi_rows")
    assert planned("bf16", PROMPT, like_h100("sm_75")).variant == "unit"
    with pytest.raises(ValueError, match="Hopper"):
        planned("bf16", PROMPT, like_h100("sm_80"), variant="specialized")
    no_keys = (1, 1, 1, 4, 0, 32)
    assert planned("bf16", no_keys, variant="multi_rows").variant == "multi_rows"
    with pytest.raises(ValueError, match="empty"):
        planned("bf16", no_keys, variant="specialized")


def test_decoding_fills_the_device_and_reads_each_key_once():
    plan = planned("bf16", DECODING)
    assert "4 heads" in plan.tiling
    assert plan.launches[0].blocks > H100.multiprocessors * 0.9


@pytest.mark.parametrize(("batch", "length"), [(2, 2048), (7, 1000), (1, 4096), (3, 3000)])
def test_lower_tiles_fill_the_last_wave_and_add_none(batch, length):
    waves = {}
    for each in Heads(batch, 32, 32, length, length, 128).blueprints():
        if each.tail.packs:
            whole = each._replace(tail=Part())
            more = each._replace(tail=each.tail._replace(packs=each.tail.packs + 1))
            waves[each.name] = [-(-one.items // each.at_once) for one in (whole, each, more)]
    assert waves
    assert all(before == after < more for before, after, more in waves.values())


@pytest.mark.parametrize("size", [16, 64, 80, 128])
def test_a_multiprocessor_has_room_for_just_the_blocks_that_are_planned(size):
    """An H100's has 228 KiB, of which the driver keeps 1 for each block."""
    plans = Heads(40, 8, 8, 130, 1024, size, variants="specialized").blueprints()
    assert {each.resident for each in plans} == ({1, 2, 3} if size <= 64 else {1, 2})
    for each in plans:
        assert (228 << 10) // (each.shared_bytes + 1024) == each.resident, each.name


@pytest.mark.parametrize(("batch", "most"), [(5, 2), (8, 2), (9, 3), (12, 3)])
def test_three_blocks_share_a_multiprocessor_only_if_two_are_too_few(batch, most):
    plans = Heads(batch, 32, 32, 1, 2048, 64, variants="specialized").blueprints()
    assert max(each.resident for each in plans if each.splits == 1) == most


@pytest.mark.parametrize("size", [64, 80, 96, 128])
@pytest.mark.parametrize("is_token_major", [False, True])
def test_lines_that_two_heads_share_do_not_leave_l2_first(size, is_token_major):
    case = Heads(8, 32, 32, 1, 2048, size, variants="specialized", is_token_major=is_token_major)
    source = case.plans()[0].launches[0].program.source
    _, keys, values = re.findall(r"IS_STREAMED = (\w+)", source)
    assert keys == values == ("false" if is_token_major and size in (80, 96) else "true")


@gpu_and("emulator")
@pytest.mark.parametrize("resident", in_turn([3, 2, 1], 0))
def test_shallow_rings_go_round_for_tile_after_tile(backend, monkeypatch, resident):
    monkeypatch.setattr(choice, "_spreads_evenly", lambda _: True)  # the emulator's call is small
    forcing(
        monkeypatch,
        lambda each: (each.tiling.rows, each.resident, each.sides[1].stages) == (64, resident, 2),
    )
    q, k, v = arrays("bf16", 120 if backend.name == "gpu" else 1, 8, 2, 700, 64)
    check(backend, q, k, v, variant="specialized")


def test_workspace_does_not_grow_with_the_square_of_the_length():
    for length in (1000, 30_000, 1_000_000):
        shape = (1, 1, 1, length, length, 64)
        assert sum(planned("bf16", shape, causal=True).workspaces) < 64 << 20
        assert planned("bf16", shape, causal=True).flops < 0.51 * 4 * prod(shape)


@pytest.mark.parametrize(
    ("arch", "dtype", "size"),
    [
        ("sm_75", "f16", 256),
        ("sm_75", "f32", 256),
        ("sm_80", "bf16", 128),
        ("sm_80", "f32", 40),
        ("sm_120", "f16", 72),
        ("sm_90a", "bf16", 64),
        ("sm_90a", "f16", 256),
    ],
)
def test_it_compiles_for_real_gpus(arch, dtype, size):
    skip_without_nvrtc()
    for launch in planned(dtype, (*PROMPT[:5], size), like_h100(arch)).launches:
        log = nvrtc.compile_program(launch.program, arch, "--ptxas-options=-v").log
        assert not re.search("warning|C75", log)  # ptxas's notes that it has serialised wgmma
        if arch == "sm_90a":
            assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}


@gpu_and("emulator")
@pytest.mark.skipif(SANITIZING, reason="it times graphs")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_tuner_holds_every_variant_to_unit(backend, monkeypatch, tmp_path):
    monkeypatch.setattr(tuner, "path_of", lambda _: tmp_path / "tuning.json")
    monkeypatch.setattr(tuning, "_winners", {})
    queries, keys = (300, 1500) if backend.name == "gpu" else (3, 40)
    given = [*map(backend.put, arrays("bf16", 1, 1, queries, keys, 32))]
    features = (
        "full"
        if backend.name == "gpu"
        else "kernel-attention dtype-bf16 attention-unit attention-mma"
    )
    attention = kl.load(BUILT_IN / "attention.yaml", features=features).attention
    found = kl.tune(attention, *given)
    assert {each.variant for each in found.timings} == {*kl.variants(attention)} & {*GPU_VARIANTS}
    assert kl.explain(attention, *given).tiling == found.winner.tiling


def test_flags_gate_the_variants():
    subset = kl.load(BUILT_IN / "attention.yaml", features="kernel-attention attention-multi-rows")
    assert kl.variants(subset.attention) == ["blocked", "multi_rows"]
    with pytest.raises(ValueError, match="add attention-unit"):
        subset.attention(*arrays("f32", 1, 1, 2, 2, 8), variant="unit")
    assert {*kl.variants(kl.attention)} == {"blocked", *DTYPE_OF}
