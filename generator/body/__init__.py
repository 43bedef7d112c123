"""The body language: parsed into a typed graph of primitives, and printed as C++."""
