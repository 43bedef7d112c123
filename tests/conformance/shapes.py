"""Adapters for the operators that make, move and index elements."""

from math import prod

import numpy as np

from tests.conformance.kernels import NotOffered

PAD_MODES = {"edge": "replicate", "wrap": "circular"}


def from_the_start(indices):
    if (indices < 0).any():
        raise NotOffered("negative indices")
    return indices


def gather(k, x, indices, *, axis=0):
    slices = k.index_select(x, axis, from_the_start(indices).reshape(-1))
    return slices.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis:][1:])


def scatter(k, x, indices, updates, *, axis=0, reduction="none"):
    if reduction != "none":
        raise NotOffered("a scatter that reduces")
    return k.scatter(x, axis, from_the_start(indices), updates)


def expand(k, x, shape):
    return k.contiguous(np.broadcast_to(x, np.broadcast_shapes(x.shape, shape.tolist())))


def pad(k, x, pads, value=None, axes=None, *, mode="constant"):
    dims = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes.tolist()]
    sides = dict(zip(dims, pads.reshape(2, -1).T.tolist(), strict=True))
    amounts = [n for dim in reversed(range(x.ndim)) for n in sides.get(dim, (0, 0))]
    return k.pad(x, amounts, PAD_MODES.get(mode, mode), 0 if value is None else value)


def slices(k, x, starts, ends, axes=None, steps=None):
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    for cut in zip(axes, starts, ends, steps, strict=True):
        x = k.slice(x, *map(int, cut))
    return x


def space_to_depth(k, x, *, blocksize, mode="DCR"):
    """DCR puts a pixel's place in its block before the channel; CRD, like PyTorch, after it."""
    y = k.pixel_unshuffle(x, blocksize)
    if mode == "CRD":
        return y
    places = y.reshape(*x.shape[:2], blocksize**2, prod(y.shape[2:]))
    return k.transpose(places, 1, 2).reshape(y.shape)


def arange(k, start, limit, delta):
    return k.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype, like=start)


def constant_of_shape(k, shape, *, value):
    return k.full(shape.tolist(), value.item(), dtype=value.dtype, like=shape)


OPERATORS = {
    "Concat": lambda k, *arrays, axis: k.concat(arrays, axis),
    "ConstantOfShape": constant_of_shape,
    "Expand": expand,
    "Gather": gather,
    "GatherElements": lambda k, x, indices, axis=0: k.gather(x, axis, from_the_start(indices)),
    "Identity": lambda k, x: k.copy(x),
    "Pad": pad,
    "Range": arange,
    "Scatter": scatter,
    "ScatterElements": scatter,
    "Slice": slices,
    "SpaceToDepth": space_to_depth,
    "Transpose": lambda k, x, perm=None: k.permute(x, perm or list(range(x.ndim))[::-1]),
    "Trilu": lambda k, x, diagonal=0, upper=1: (k.triu if upper else k.tril)(x, int(diagonal)),
}
