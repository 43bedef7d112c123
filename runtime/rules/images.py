"""What the rules of convolution, pooling and resampling share: where windows lie, and layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from kernloom.runtime.checks import check_choice
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import Shape
from kernloom.runtime.patterns.contract.projections import per_direction
from kernloom.runtime.rules.windows import Window, expect_rank


class Sliding(NamedTuple):
    """Windows over the last dimensions of `x`, with an item for each of those."""

    sizes: Shape
    taps: Shape
    stride: Shape
    dilation: Shape
    before: Shape = ()  # the padding
    after: Shape = ()

    @classmethod
    def of(cls, x: Window, taps: Shape, stride: Any, padding: Any, dilation: Any) -> Sliding:
        count = len(taps)
        sizes = spatial_sizes(x, count)
        steps = (
            per_direction("stride", stride, count, 1),
            per_direction("dilation", dilation, count, 1),
        )
        return cls(sizes, taps, *steps)._padded(padding)

    @property
    def spans(self) -> Shape:
        return tuple((n - 1) * step + 1 for n, step in zip(self.taps, self.dilation, strict=True))

    @property
    def padded(self) -> Shape:
        return tuple(map(sum, zip(self.before, self.sizes, self.after, strict=True)))

    @property
    def geometry(self) -> dict[str, Any]:
        """As the specs name it."""
        return {
            "kernel_size": self.taps,
            "stride": self.stride,
            "padding": self.before,
            "dilation": self.dilation,
        }

    def _padded(self, padding: Any) -> Sliding:
        count = len(self.taps)
        if isinstance(padding, str):
            check_choice("padding", padding, ("same", "valid"))
            if padding == "same" and max(self.stride) > 1:
                raise ArgumentValueError(f"padding 'same' needs a stride of 1, not {self.stride}")
            totals = [(span - 1) * (padding == "same") for span in self.spans]
            pairs: Sequence[Any] = [(total // 2, total - total // 2) for total in totals]
        elif isinstance(padding, tuple) and len(padding) == count:
            pairs = padding
        elif isinstance(padding, tuple) and (len(padding) != 1 or isinstance(padding[0], tuple)):
            raise ArgumentValueError(
                f"padding must be an integer, or have an integer or a pair (before, after) "
                f"for each of {count} dimensions, not {padding!r}"
            )
        else:
            pairs = per_direction("padding", padding, count, 0)
        before, after = zip(*(per_direction("padding", each, 2, 0) for each in pairs), strict=True)
        return self._replace(before=before, after=after)

    def outputs(self, name: str, ceil_mode: bool = False) -> Shape:
        """With `ceil_mode`, the last window may reach past the padding, but starts before it."""
        counts = []
        for size, before, padded, span, stride in zip(
            self.sizes, self.before, self.padded, self.spans, self.stride, strict=True
        ):
            count = (padded - span + (stride - 1) * ceil_mode) // stride + 1
            counts.append(count - (ceil_mode and (count - 1) * stride >= before + size))
        if any(count < 1 for count in counts):
            raise ArgumentValueError(
                f"{name} spans {self.spans} with a dilation of {self.dilation}, "
                f"but x is only {self.padded} with its padding"
            )
        return tuple(counts)


def spatial_sizes(x: Window, count: int) -> Shape:
    """Of [batch, channels, ...], which may lack the batch."""
    expect_rank("x", x, count + 1, count + 2)
    if 0 in (sizes := x.shape[-count:]):
        raise ArgumentValueError(f"x has shape {x.shape}, so its images are empty")
    return sizes


def order_like(x: Window, count: int) -> list[int] | None:
    """A result's dimensions, innermost first, if `x` lies channels-last."""
    channels = x.rank - count - 1
    pitch = abs(x.strides[channels])
    others = [abs(x.strides[d]) for d in range(channels + 1, x.rank) if x.shape[d] > 1]
    if not (others and 0 < pitch <= min(others)):
        return None
    return channels_last(x.rank, count)


def channels_last(rank: int, count: int) -> list[int]:
    """The dimensions, innermost first, with `count` of them after the channels."""
    channels = rank - count - 1
    return [channels, *(d for d in reversed(range(rank)) if d != channels)]
