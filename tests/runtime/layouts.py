"""Arrays with awkward strides, for property tests."""

import numpy as np
from hypothesis import strategies as st

from tests.numerics import small_integers

shapes = (
    st.lists(st.sampled_from([1, 2, 3, 4, 8, 17, 32, 67]), max_size=4)
    .map(tuple)
    .filter(lambda s: np.prod(s) < 40_000)
)


@st.composite
def views(draw, shape, dtype, may_broadcast=True):
    """Permuted, sliced, reversed, offset or broadcast, in any mix."""
    rank = len(shape)
    order = draw(st.permutations(range(rank)))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, -1, *[0] * may_broadcast])) for _ in shape]
    margins = [draw(st.sampled_from([0, 0, 0, 1, 8])) for _ in shape]
    padded = [
        max(n * abs(step), 1) + margin
        for n, step, margin in zip(shape, steps, margins, strict=True)
    ]
    lead = draw(st.sampled_from([0, 0, 1, 4]))
    flat = small_integers(lead + int(np.prod(padded)), dtype, draw(st.integers(0, 9)))
    whole = flat[lead:].reshape([padded[d] for d in order]).transpose(np.argsort(order))
    view = whole[(*(slice(None, None, step or None) for step in steps), ...)]
    view = view[(*(slice(n if step else 1) for n, step in zip(shape, steps, strict=True)), ...)]
    return view if view.shape == shape else np.broadcast_to(view, shape)


LAYOUTS = ["dense", "transposed", "strided", "misaligned", "reversed"]


def laid_out(x, layout):
    """The same elements in other memory. A GPU's "reversed" is CuPy's: avoid bf16 and f8."""
    if layout == "dense":
        view = np.empty(x.shape, x.dtype)
    elif layout == "transposed":
        view = np.empty(x.shape, x.dtype, order="F")
    elif layout == "strided":
        view = np.ones((*x.shape[:-1], 2 * x.shape[-1] + 1), x.dtype)[..., 1::2]
    elif layout == "misaligned":
        view = np.ones(x.size + 1, x.dtype)[1:].reshape(x.shape)
    else:
        view = np.flip(np.empty(x.shape, x.dtype))
    view[...] = x
    return view
