"""Fits the costs that a contraction's default choice rests on, to times of seeded shapes."""

from benchmarks.calibration.layers import Layer
from benchmarks.calibration.shapes import Shape

Case = Shape | Layer
