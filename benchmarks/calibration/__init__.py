"""Fits the costs that a contraction's default choice rests on, to times of seeded shapes."""
