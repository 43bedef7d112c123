"""Fits the costs that the default choice of a tiling rests on, to times of seeded shapes."""

from benchmarks.calibration.heads import Heads
from benchmarks.calibration.layers import Layer
from benchmarks.calibration.shapes import Shape

Contraction = Shape | Layer
Case = Contraction | Heads
