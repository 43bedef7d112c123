"""Adapters for reductions and selection."""

from tests.conformance.kernels import NotOffered


def reduction(kernel):
    def adapter(k, x, axes=(), *, keepdims=1, noop_with_empty_axes=0):
        dim = tuple(map(int, axes))
        if not dim and noop_with_empty_axes:
            x, dim, keepdims = x[..., None], (-1,), 0
        if kernel in ("max", "min") and any(x.shape[d] == 0 for d in dim):
            raise NotOffered("the extreme of no elements")
        return getattr(k, kernel)(x, dim or None, keepdim=bool(keepdims))

    return adapter


def position(kernel):
    def adapter(k, x, *, axis=0, keepdims=1, select_last_index=0):
        if select_last_index:
            raise NotOffered("the last index of a tie")
        return getattr(k, kernel)(x, axis, keepdim=bool(keepdims))

    return adapter


def top_k(k, x, count, *, axis=-1, largest=1, sorted=1):
    return k.topk(x, count.item(), axis, largest=bool(largest))


OPERATORS = {
    "ArgMax": position("argmax"),
    "ArgMin": position("argmin"),
    "ReduceLogSumExp": reduction("logsumexp"),
    "ReduceMax": reduction("max"),
    "ReduceMean": reduction("mean"),
    "ReduceMin": reduction("min"),
    "ReduceProd": reduction("prod"),
    "ReduceSum": reduction("sum"),
    "TopK": top_k,
}
